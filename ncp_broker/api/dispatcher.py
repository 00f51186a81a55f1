"""The steps that every operation shares: parse and validate the arguments, join the chat, and run the handler."""

import contextlib
from typing import Any

from ncp_broker.api import caller_identity
from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.broker import run_cpu_bound
from ncp_broker.api.request_context import Operation, OperationResult, RequestContext
from ncp_broker.messaging import deliveries, inbox
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

# The arguments that can hold an agent name other than the connection's.
_AGENT_NAME_ARGUMENTS = frozenset({"agent_id", "written_by", "from", "nmp"})


async def dispatch_operation(
    context: RequestContext, operation: Operation[Any], raw_arguments: JsonObject
) -> OperationResult:
    """Run `operation` with `raw_arguments`. This sets `context.pipeline`, and for a tool `context.joined_chat`."""
    requires_project = operation.requires_project or context.caller.kind in ("agent", "program")
    if requires_project and not context.project_location.project:
        raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
    is_tool = operation.audience == "agent"
    try:
        arguments: OperationArguments = operation.argument_model.parse_arguments(raw_arguments)
        character_count = sum(len(text) for _name, text, _max_bytes in arguments.iter_text_fields())
        await run_cpu_bound(character_count, arguments.validate_text_fields)
    except Refusal:
        # A failed call still opens the chat and reports its unread messages, if it is clear which chat that is.
        if is_tool and _AGENT_NAME_ARGUMENTS.isdisjoint(raw_arguments):
            with contextlib.suppress(Refusal):
                await _join_chat(context, None)
        raise
    context.pipeline = arguments.pipeline_id or context.pipeline
    if is_tool:
        await _join_chat(context, arguments.requested_agent_name)
    return await operation.handler(context, arguments)


async def _join_chat(context: RequestContext, requested_name: str | None) -> None:
    """Join the caller's chat, and acknowledge the deliveries that its earlier results showed."""
    context.joined_chat = await caller_identity.join_caller_chat(context, requested_name)
    if not context.caller.receipts:
        return
    db = context.store.event_loop_reader
    if delivery_ids := inbox.filter_delivery_ids_by_recipient(db, context.chat, context.caller.receipts):
        await context.store.run_write_transaction(deliveries.acknowledge_deliveries, delivery_ids)
        context.acknowledged_delivery_ids = delivery_ids
