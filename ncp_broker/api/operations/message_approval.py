"""The operations with which the user allows or denies a held message."""

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.held_messages import serialize_held_messages
from ncp_broker.rendering import formatting
from ncp_broker.services import message_approval
from ncp_broker.store.connection import DatabaseConnection


class MessageApprovalArguments(OperationArguments):
    """The arguments of `allow` and `deny`."""

    id: str | None = Field(None, description="The message's id. Without it, the held messages are listed.")


@define_operation("allow", result_description="allowed; or held[]", audience="user", requires_project=False)
async def allow_message(context: RequestContext, arguments: MessageApprovalArguments) -> OperationResult:
    """Deliver a held message."""
    message_id = arguments.id
    if not message_id:
        return await context.store.run_read_transaction(_list_held_messages)

    def store_approval(db: DatabaseConnection) -> OperationResult:
        message_approval.allow_message(db, message_id, context.settings)
        return OperationResult(f"Sent {message_id}.", {"allowed": message_id})

    return await context.run_idempotent_write(store_approval)


@define_operation("deny", result_description="denied; or held[]", audience="user", requires_project=False)
async def deny_message(context: RequestContext, arguments: MessageApprovalArguments) -> OperationResult:
    """Discard a held message, and notify its sender."""
    message_id = arguments.id
    if not message_id:
        return await context.store.run_read_transaction(_list_held_messages)

    def store_denial(db: DatabaseConnection) -> OperationResult:
        message_approval.deny_message(db, message_id)
        return OperationResult(f"Did not send {message_id}.", {"denied": message_id})

    return await context.run_idempotent_write(store_denial)


def _list_held_messages(db: DatabaseConnection) -> OperationResult:
    held_messages = serialize_held_messages(db)
    sections = [
        f"{message['id']} from {message['from']} to {message['to']}, {message['seconds_left']} s left\n"
        + formatting.indent_text(message["text"])
        for message in held_messages
    ]
    return OperationResult(formatting.join_sections(*sections) or "No message is held.", {"held": held_messages})
