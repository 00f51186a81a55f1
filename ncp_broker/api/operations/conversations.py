"""The operations with which the user reads the messages between chats."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.messaging import deliveries, message_history
from ncp_broker.messaging.delivery_states import DeliveryEvent
from ncp_broker.store.connection import DatabaseConnection

_DEFAULT_PAGE_SIZE = 50
_MAX_QUERY_WORDS = 20


class ListConversationsArguments(OperationArguments):
    """The arguments of `conversations`."""

    limit: int = Field(_DEFAULT_PAGE_SIZE, ge=1, le=1000)


class ListMessagesArguments(ListConversationsArguments):
    """The arguments of `messages`."""

    query_fields: ClassVar = ("query",)

    between: message_history.ParticipantPair | None = Field(None, description="The ids of the two participants.")
    query: str = ""


@define_operation("conversations", result_description="threads[{ends, sent_at, text}], is_all", audience="user")
async def list_conversations(context: RequestContext, arguments: ListConversationsArguments) -> OperationResult:
    """List the pairs of participants that have exchanged messages."""
    threads, is_complete = await context.store.run_read_transaction(
        message_history.list_message_threads, context.project_location.project_id, arguments.limit
    )
    return OperationResult("", {"threads": threads, "is_all": is_complete})


@define_operation(
    "messages", result_description="messages[{id, from, to[{address, state}], type, text, …}], is_all", audience="user"
)
async def list_messages(context: RequestContext, arguments: ListMessagesArguments) -> OperationResult:
    """List the newest messages that match `between` and `query`. With `between`, mark those to the user as read."""
    project_id = context.project_location.project_id
    words = arguments.query.split()[:_MAX_QUERY_WORDS]

    def read_page(db: DatabaseConnection) -> tuple[OperationResult, list[int]]:
        matching_seqs = message_history.search_messages(db, project_id, arguments.between, words, arguments.limit + 1)
        page_seqs = matching_seqs[: arguments.limit]
        data = {"messages": message_history.describe_messages(db, page_seqs), "is_all": matching_seqs == page_seqs}
        unread_ids = message_history.list_unread_user_deliveries(db, page_seqs) if arguments.between else []
        return OperationResult("", data), unread_ids

    result, unread_delivery_ids = await context.store.run_read_transaction(read_page)
    if unread_delivery_ids:
        await context.store.run_write_transaction(
            deliveries.apply_event, DeliveryEvent.READ_BY_USER, unread_delivery_ids
        )
    return result


@define_operation(
    "opinions", result_description="opinions[{from, text, answers[{from, state, text}]}]", audience="user"
)
async def list_opinions(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """List the asks that went to several chats, with all their answers."""
    opinions = await context.store.run_read_transaction(
        message_history.list_multi_recipient_asks, context.project_location.project_id
    )
    return OperationResult("", {"opinions": opinions})
