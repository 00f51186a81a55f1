"""The `ncp_record_outcome` tool."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import AgentArguments, BoundedList, RecordId
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.rendering import formatting
from ncp_broker.services import outcome_recording
from ncp_broker.services.outcome_recording import OutcomeReport, RecordedOutcome
from ncp_broker.validation import input_validation


class RecordOutcomeArguments(AgentArguments):
    """The arguments of `ncp_record_outcome`."""

    advertised_fields: ClassVar = ("success", "chunk_ids", "turn_id", "note")
    described_fields: ClassVar = ("chunk_ids",)
    byte_limits: ClassVar = {"note": input_validation.MAX_MESSAGE_BYTES}

    success: bool
    chunk_ids: BoundedList[RecordId] = Field([], description="Default: those you were shown.")
    turn_id: RecordId | None = Field(None, description="A posted turn. It stands for the notes that it was shown.")
    note: str = Field("", description="What happened.")
    decision_id: RecordId | None = Field(None, description="The same as one more of `chunk_ids`.")
    weight: float = Field(1, ge=0, le=100, description="A model's cannot exceed 1.")
    outcome_id: RecordId | None = Field(None, description="One that is sent again under its id counts once.")
    signature: str | None = Field(None, description="See Trust.")


@define_operation("ncp_record_outcome", result_description="recorded, outcome_id, chunk_ids, notices")
async def record_outcome(context: RequestContext, arguments: RecordOutcomeArguments) -> OperationResult:
    """Say whether notes or a decision held up. That moves their trust."""
    note_ids = list(arguments.chunk_ids)
    if arguments.decision_id:
        note_ids.append(arguments.decision_id)
    report = OutcomeReport(
        success=arguments.success,
        note_ids=note_ids,
        turn_id=arguments.turn_id,
        remark=arguments.note,
        weight=arguments.weight,
        outcome_id=arguments.outcome_id,
        signature=arguments.signature,
    )
    return await context.run_idempotent_write(
        lambda db: _render_outcome(outcome_recording.record_outcome(db, context.actor, report))
    )


def _render_outcome(outcome: RecordedOutcome) -> OperationResult:
    notices = []
    if not outcome.is_new:
        notices.append("That id was recorded before.")
    elif not outcome.note_ids:
        notices.append("No note was named or shown, so no trust moves.")
    header = formatting.render_header(
        f"recorded outcome:{outcome.outcome_id}", notes=formatting.format_header_list(outcome.note_ids)
    )
    data = {"recorded": True, "outcome_id": outcome.outcome_id, "chunk_ids": outcome.note_ids, "notices": notices}
    return OperationResult(formatting.join_sections(header + "".join(notices)), data)
