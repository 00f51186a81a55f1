"""The `forget` operation, which only the user may call."""

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.messaging.message_history import ParticipantPair
from ncp_broker.services.erasure import ErasureService
from ncp_broker.services.erasure_resolution import ErasureRequest


class ForgetArguments(OperationArguments):
    """The arguments of `forget`."""

    name: str | None = Field(
        None, description="A note's, message's or turn's id, a chat's address, or a project's root (default: this one)."
    )
    between: ParticipantPair | None = Field(None, description="The two participants of a conversation, without `name`.")
    is_project: bool = False
    dry_run: bool = False


@define_operation(
    "forget",
    result_description=(
        "kind, erased{}, served_again[], is_shared; backups, unreadable_backups[], or in a dry run project"
    ),
    audience="user",
    requires_project=False,
)
async def erase_records(context: RequestContext, arguments: ForgetArguments) -> OperationResult:
    """Erase a note, messages, a turn, a chat or a project from the store and from NCP's own backups."""
    broker = context.broker
    service = ErasureService(broker.home, broker.store, broker.search.remove_passages)
    request = ErasureRequest(
        location=context.project_location,
        pipeline=context.pipeline,
        name=arguments.name or "",
        participants=arguments.between,
        is_project=arguments.is_project,
    )
    if arguments.dry_run:
        preview = await service.preview_erasure(request)
        return OperationResult("", {**preview.summary.to_json(), "project": preview.project_root})
    broker.token_usage_buffer.flush_counts()  # while the project that they count for exists
    delete_transcript_indexes = broker.transcript_index_manager.delete_indexes
    result = await service.erase_records(
        request, context.idempotency_key, delete_transcript_indexes, broker.replication_manager.leave_project
    )
    return OperationResult("", result.to_json())
