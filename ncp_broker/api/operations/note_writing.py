"""The operation that writes a note."""

from ncp_broker.api import note_writes
from ncp_broker.api.argument_models.notes import WriteMemoryArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation


@define_operation(
    "ncp_write_memory",
    result_description="written, chunk_id, folded, trust, scope, verified, raw_ref, notices, disputes",
    requires_project=False,
)
async def write_memory(context: RequestContext, args: WriteMemoryArguments) -> OperationResult:
    """Save a fact for every agent on this project."""
    return await note_writes.write_note(context, args)
