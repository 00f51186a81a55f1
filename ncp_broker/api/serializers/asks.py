"""The operation result that reports the state of an ask to its asker."""

from ncp_broker.api.request_context import OperationResult, RequestContext
from ncp_broker.api.serializers.reviews import serialize_review_result
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME, Chat
from ncp_broker.messaging import asks, inbox, notifications
from ncp_broker.messaging.asks import Ask
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.rendering import formatting, hook_messages
from ncp_broker.rendering.token_budget import UNLIMITED_TOKEN_BUDGET, pack_messages
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject

_AGENT_PENDING_ANSWER_NOTICE = (
    "The answer will come as mail. Carry on meanwhile, or wait for it with ncp_inbox(wait_seconds=50).\n"
)
_USER_PENDING_ANSWER_NOTICE = "Run `ncp inbox` later for the answer.\n"
_SKIPPED_ASK_NOTICE = "It read the ask, and ended its turn without answering."


def build_ask_result(
    db: DatabaseConnection, context: RequestContext, ask_id: str, notices: list[str]
) -> OperationResult:
    """Return the state of the ask `ask_id` for each recipient, then `notices`, then the answers that have arrived."""
    recipient_asks = asks.list_asks_by_id(db, ask_id)
    lines = []
    serialized_asks = []
    answers = []
    for ask in recipient_asks:
        answer = inbox.get_visible_message(db, context.chat, ask.answer_id) if ask.answer_id else None
        fields = _serialize_ask(db, context, ask, answer.text if answer else None)
        serialized_asks.append(fields)
        lines.append(
            formatting.render_header(
                f"ask id:{ask_id}", to=fields["to"], state=fields["state"], verdict=fields.get("verdict")
            )
        )
        if not ask.outcome:
            lines.append(f"{fields['detail']}\n")
        if answer:
            answers.append(answer)
    lines += [formatting.indent_text(notice) for notice in notices]
    if not all(ask.outcome for ask in recipient_asks):
        lines.append(_USER_PENDING_ANSWER_NOTICE if context.is_user else _AGENT_PENDING_ANSWER_NOTICE)

    is_model = not context.is_user and context.caller.results != "json"
    budget = context.settings.budget.read_token_budget if is_model else UNLIMITED_TOKEN_BUDGET
    section = pack_messages(answers, budget, now=db.clock(), split_evenly=True)
    text = formatting.join_sections("".join(lines), section.text)
    return OperationResult(text, {"asks": serialized_asks, "notices": notices}, shown_messages=section.items)


def _serialize_ask(db: DatabaseConnection, context: RequestContext, ask: Ask, answer_text: str | None) -> JsonObject:
    recipient = chat_records.get_chat_by_id(db, ask.recipient)
    fields: JsonObject = {"id": ask.id, "to": recipient.address, "state": ask.state, "answer": None, "detail": None}
    if ask.outcome in asks.REPLY_OUTCOMES:
        fields["answer"] = answer_text
    elif ask.outcome:
        fields["detail"] = answer_text
    else:
        fields["state"], fields["detail"] = _describe_open_ask(db, context, ask, recipient)
    return fields | serialize_review_result(db, ask.id, ask.recipient)


def _describe_open_ask(db: DatabaseConnection, context: RequestContext, ask: Ask, recipient: Chat) -> tuple[str, str]:
    """Return the state to report for `ask`, and an explanation of why it has no answer yet."""
    if ask.delivery_state == DeliveryState.HELD:
        return ask.state, hook_messages.render_approval_notice(ask.id)
    if recipient.agent == LOCAL_MODEL_AGENT_NAME:
        return ask.state, "The model is working on it."
    if context.is_disconnected_from([recipient]):
        return ask.state, hook_messages.SYNC_OFFLINE_NOTICE
    if ask.delivery_state != DeliveryState.QUEUED:
        return ask.state, "It has read the ask."
    expected_delivery = hook_messages.describe_expected_delivery(db, recipient, context.settings)
    if notifications.is_ask_skipped(db, ask):
        return DeliveryState.ACKNOWLEDGED, f"{_SKIPPED_ASK_NOTICE} {expected_delivery}"
    return ask.state, expected_delivery
