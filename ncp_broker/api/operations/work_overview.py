"""The operations that show the user a project's handoffs and reviews."""

from ncp_broker.api.arguments import OperationArguments, RecordId
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.reviews import serialize_review_result
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import claims, edits, handoffs, reviews
from ncp_broker.coordination.handoffs import HandoffState
from ncp_broker.coordination.reviews import Review
from ncp_broker.messaging import asks, message_history, messages
from ncp_broker.messaging.asks import Ask
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_MAX_LISTED_ITEMS = 50
_MAX_PREVIEW_LENGTH = 160


class ReadReviewArguments(OperationArguments):
    """The arguments of `review`."""

    id: RecordId


@define_operation("board", result_description="handoffs[], stopped[], reviews[]", audience="user")
async def get_work_overview(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """List the latest handoffs and reviews, and the chats that have stopped with unfinished work."""
    project_id = context.project_location.project_id
    await context.broker.edit_conflict_checker.tool_call_tracker.resolve_edits_of_stopped_chats(project_id)
    user_chat = await context.store.run_write_transaction(chat_records.get_or_create_user_chat, project_id)
    return OperationResult("", await context.store.run_read_transaction(_read_overview, user_chat, context.settings))


def _read_overview(db: DatabaseConnection, user_chat: Chat, settings: Settings) -> JsonObject:
    recent_reviews = reviews.list_recent_reviews(db, user_chat.project, _MAX_LISTED_ITEMS)
    return {
        "handoffs": _serialize_written_handoffs(db, user_chat.project),
        "stopped": [_serialize_stopped_chat(db, chat) for chat in _list_stopped_chats(db, user_chat, settings)],
        "reviews": [_serialize_review_summary(db, review) for review in recent_reviews],
    }


def _serialize_written_handoffs(db: DatabaseConnection, project_id: int) -> list[JsonObject]:
    assignee_id_by_seq = handoffs.get_recent_handoff_assignees(db, project_id, _MAX_LISTED_ITEMS)
    serialized_handoffs = []
    for message in reversed(message_history.describe_messages(db, list(assignee_id_by_seq))):
        assignee_id = assignee_id_by_seq[message["seq"]]
        assignee = message_history.describe_participant(db, assignee_id) if assignee_id else None
        serialized_handoffs.append({**message, "taken_by": assignee})
    return serialized_handoffs


def _list_stopped_chats(db: DatabaseConnection, user_chat: Chat, settings: Settings) -> list[Chat]:
    available_handoffs = handoffs.list_available_handoffs(db, user_chat, "", settings, include_old=True)
    chats = [
        chat_records.get_chat_by_address(db, handoff.address)
        for handoff in available_handoffs[:_MAX_LISTED_ITEMS]
        if handoff.state != HandoffState.WRITTEN
    ]
    return [chat for chat in chats if chat]


def _serialize_stopped_chat(db: DatabaseConnection, chat: Chat) -> JsonObject:
    return {
        "from": message_history.describe_participant(db, chat.id),
        "state": chat.get_state(db.clock()),
        "title": chat.title or chat.task,
        "seen_at": chat.last_seen_at,
        "files": [edit.path for edit in edits.list_chat_edits(db, chat) if edit.is_pending],
        "claims": claims.list_claimed_patterns(db, chat),
    }


def _serialize_review_summary(db: DatabaseConnection, review: Review) -> JsonObject:
    has_open_ask = not all(ask.outcome for ask in asks.list_asks_by_id(db, review.id))
    status_without_verdict = "waiting" if has_open_ask else "unanswered"
    return {
        "id": review.id,
        "round": review.round,
        "sent_at": review.created_at,
        "text": reviews.get_request_preview(db, review, _MAX_PREVIEW_LENGTH),
        "from": message_history.describe_participant(db, review.asker),
        "verdict": reviews.get_review_verdict(db, review) or status_without_verdict,
    }


@define_operation(
    "review", result_description="text, diff, replies[{from, state, text, verdict, findings}]", audience="user"
)
async def read_review(context: RequestContext, arguments: ReadReviewArguments) -> OperationResult:
    """Return one round of a review, with its pinned diff and each reviewer's findings."""
    return OperationResult("", await context.store.run_read_transaction(_read_review_details, arguments.id))


def _read_review_details(db: DatabaseConnection, ask_id: str) -> JsonObject:
    review = reviews.get_review_by_id(db, ask_id)
    if not review:
        raise Refusal(f"No review has the id {ask_id}. It may have been deleted.", ErrorCode.RECORD_NOT_FOUND)
    description, diff = review.split_request_text(messages.get_message_text(db, review.id))
    replies = [_serialize_reply(db, review, ask) for ask in asks.list_asks_by_id(db, review.id)]
    return {**_serialize_review_summary(db, review), "text": description, "diff": diff, "replies": replies}


def _serialize_reply(db: DatabaseConnection, review: Review, ask: Ask) -> JsonObject:
    return {
        "from": message_history.describe_participant(db, ask.recipient),
        "state": ask.state,
        "text": reviews.get_reviewer_comment(db, review, ask.recipient, ask.answer_id),
        **serialize_review_result(db, ask.id, ask.recipient),
    }
