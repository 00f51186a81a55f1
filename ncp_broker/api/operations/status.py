"""The `status` operation."""

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.status import collect_status


@define_operation(
    "status",
    result_description=(
        "broker, project, notes, disputed, pending_evidence, memos, chats, mail, held, hooks, embedding, …"
    ),
    audience="user",
    requires_project=False,
)
async def get_status(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Report on the broker and on what this project holds. With no project, `notes` counts the whole store."""
    if context.settings.embedding.enabled:
        await context.broker.embedder.wait_for_model()
    await context.broker.presence.close_dead_chats(context.project_location.project_id)
    return OperationResult("", await context.store.run_read_transaction(collect_status, context))
