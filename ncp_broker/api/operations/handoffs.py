"""The operation that writes, lists and opens handoffs."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from ncp_broker.api.argument_models.messages import OutgoingMessageArguments
from ncp_broker.api.arguments import MissingArgumentError, TokenBudget
from ncp_broker.api.message_preparation import build_outgoing_message
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.whispers import SEND_STATUS_KEY, build_whisper_result, check_send_result
from ncp_broker.coordination.work_transfer import TransferredWork
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.rendering import handoff_section
from ncp_broker.services import handoff_context, handoff_writing, takeover
from ncp_broker.services.takeover import Takeover
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar.jsonrpc import JsonObject


class HandoffArguments(OutgoingMessageArguments):
    """The arguments of `ncp_handoff`. With neither a text nor `open`, the call lists the available handoffs."""

    advertised_fields: ClassVar = ("goal", "done", "next", "to", "open")
    described_fields: ClassVar = ("open",)
    byte_limits: ClassVar = dict.fromkeys(("goal", "done", "next"), input_validation.MAX_MESSAGE_BYTES)

    goal: str = ""
    done: str = ""
    next: str = ""
    to: str = Field("", description="Default: whoever comes.")
    open: str = Field("", description="A handoff's id, or a stopped chat's address.")
    max_tokens: TokenBudget | None = Field(None, description="The budget for opening. Default: a context's.")

    @model_validator(mode="before")
    @classmethod
    def _join_step_lists(cls, raw_arguments: object) -> object:
        """Accept `done` and `next` as lists, in which form models often pass them."""
        if not isinstance(raw_arguments, dict):
            return raw_arguments
        arguments = dict(raw_arguments)
        for name in ("done", "next"):
            if isinstance(arguments.get(name), list):
                arguments[name] = "".join(f"\n- {step}" for step in arguments[name])
        return arguments

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        is_writing = self.handoff_text or self.to
        if is_writing and self.open:
            raise ValueError("Pass `open` to take work over, or `goal`, `done` and `next` to write a handoff, not both")
        if is_writing and not self.goal.strip():
            raise MissingArgumentError("A handoff requires `goal`")
        return self

    @property
    def handoff_text(self) -> str:
        """The text of the message. `done` comes last, because a token budget truncates from the end."""
        sections = {"goal": self.goal, "next": self.next, "done": self.done}
        return "\n".join(f"{name}: {text}" for name, text in sections.items() if text.strip())


@define_operation(
    "ncp_handoff",
    result_description=(
        "handoff_id; on opening also context, files, commits, claims, asks, chunk_ids, taken_by; alone, waiting[]"
    ),
)
async def write_or_open_handoff(context: RequestContext, arguments: HandoffArguments) -> OperationResult:
    """Hand your work on, or `open` another's to take it over."""
    project_id = context.project_location.project_id
    await context.broker.presence.close_dead_chats(project_id)
    if arguments.handoff_text:
        return await _write_handoff(context, arguments)
    await context.broker.edit_conflict_checker.tool_call_tracker.resolve_edits_of_stopped_chats(project_id)
    if arguments.open:
        return await _open_handoff(context, arguments)
    return await _list_handoffs(context)


async def _write_handoff(context: RequestContext, arguments: HandoffArguments) -> OperationResult:
    body = handoff_writing.build_handoff_body(arguments.handoff_text, arguments.to)
    message = await build_outgoing_message(context, arguments, "handoff", body)

    def write_handoff(db: DatabaseConnection) -> OperationResult:
        result = handoff_writing.write_handoff(db, context.actor, message, arguments.signature)
        if not result.whisper:
            text = handoff_section.render_unaddressed_handoff_result(result.message_id)
            return OperationResult(text, {"handoff_id": result.message_id, SEND_STATUS_KEY: SendStatus.QUEUED})
        whisper_result = build_whisper_result(context, result.whisper)
        del whisper_result.data["whisper_id"]
        return OperationResult(whisper_result.text, {"handoff_id": result.message_id, **whisper_result.data})

    return check_send_result(await context.run_idempotent_write(write_handoff))


async def _list_handoffs(context: RequestContext) -> OperationResult:
    available_handoffs = await context.store.run_read_transaction(takeover.list_openable_handoffs, context.actor)
    waiting = [{"id": handoff.id, "from": handoff.address, "state": handoff.state} for handoff in available_handoffs]
    return OperationResult(handoff_section.render_available_handoffs(available_handoffs), {"waiting": waiting})


async def _open_handoff(context: RequestContext, arguments: HandoffArguments) -> OperationResult:
    actor = context.actor
    searcher = context.broker.search
    name = arguments.open.strip().removeprefix("handoff:").removeprefix("id:")
    stored_result = await context.run_idempotent_write(
        lambda db: OperationResult("", _serialize_takeover(takeover.open_handoff(db, actor, name)))
    )
    details = await context.store.run_read_transaction(
        handoff_context.get_handoff_details, actor, _parse_takeover(stored_result.data)
    )
    query = await searcher.prepare_query(handoff_context.build_query_text(details), context.settings)
    token_budget = arguments.max_tokens or context.settings.budget.context_token_budget
    assembled = await context.store.run_read_transaction(
        handoff_context.assemble_handoff_context, actor, details, searcher, query, token_budget
    )
    data = {
        "handoff_id": details.handoff_id,
        "context": assembled.text,
        "files": details.changed_files,
        "commits": details.commits,
        "claims": details.transferred_work.claimed_patterns,
        "asks": details.transferred_work.ask_ids,
        "chunk_ids": [hit.note.id for hit in assembled.hits],
        "taken_by": details.assignee.address if details.assignee else None,
    }
    return OperationResult(
        assembled.text, data, shown_messages=assembled.messages, includes_unread_count=True, shown_notes=assembled.hits
    )


def _serialize_takeover(result: Takeover) -> JsonObject:
    """Return the JSON that is stored under the call's idempotency key. Its shape must not change."""
    work = result.transferred_work
    return {
        "author": result.author_id,
        "message": result.message_id,
        "taker": result.assignee_id,
        "taken": [work.claimed_patterns, work.conflicting_patterns, work.ask_ids, work.pending_answers],
    }


def _parse_takeover(data: JsonObject) -> Takeover:
    claimed_patterns, conflicting_patterns, ask_ids, pending_answers = data["taken"]
    work = TransferredWork(claimed_patterns, conflicting_patterns, ask_ids, pending_answers)
    return Takeover(data["author"], data["message"], data["taker"], work)
