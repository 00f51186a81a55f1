"""The operations at the start and the end of an agent's turn: getting its context, and posting its result."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api import note_writes
from ncp_broker.api.argument_models.notes import NoteArguments
from ncp_broker.api.arguments import (
    AgentArguments,
    BoundedList,
    NonNegativeInteger,
    RecordId,
    Timestamp,
    TokenBudget,
    UnitInterval,
)
from ncp_broker.api.caller_identity import authorize_author_name
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.chats.agent_state import AgentState
from ncp_broker.costs.spending import SpendingLimit
from ncp_broker.services import turn_posting
from ncp_broker.services.agent_state_updates import plan_state_update
from ncp_broker.services.context_building import BlockedContext, ContextBuilder, ContextRequest
from ncp_broker.services.turn_posting import PostedTurn, ReportedUsage, TurnReport
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_STATE_FIELDS = {"role", "slot", "intent", "owns", "must_not", "tried", "failed", "goal_version", "drift_score"}


class AgentStateArguments(AgentArguments):
    """The state that an agent may report with either operation."""

    task: str = Field("", description="What you are about to do.")
    role: str | None = Field(None, description="Your part in the work, such as reviewer.")
    slot: str | None = Field(None, description="The step in hand. It is searched for along with the task.")
    intent: str | None = Field(None, description="What the work is for.")
    owns: BoundedList[str] | None = Field(None, description="What the agent is in charge of.")
    must_not: BoundedList[str] | None = Field(None, description="What it must not do.")
    tried: BoundedList[str] | None = Field(None, description="What it has tried.")
    failed: BoundedList[str] | None = Field(None, description="What has failed.")
    goal_version: NonNegativeInteger | None = Field(None, description="The version of the goal.")
    drift_score: UnitInterval | None = Field(None, description="How far it has strayed. Its later notes carry this.")

    @property
    def reported_state(self) -> AgentState:
        """The state fields that the call sets."""
        return self.model_dump(include=_STATE_FIELDS, exclude_none=True)


class GetContextArguments(AgentStateArguments):
    """The arguments of `ncp_get_context`."""

    advertised_fields: ClassVar = ("task", "role", "max_tokens")
    described_fields: ClassVar = ("task",)
    byte_limits: ClassVar = {"task": input_validation.MAX_MESSAGE_BYTES}
    field_name_corrections: ClassVar = {"query": "task"}
    query_fields: ClassVar = ("task", "slot")

    max_tokens: TokenBudget | None = Field(None, description="Default 840.")
    k: NonNegativeInteger | None = Field(None, description="At most this many notes. Default: as many as fit.")
    ctx_used: UnitInterval = Field(
        0, description="The share of its window that the agent has used. The budget shrinks by it."
    )
    steps_completed: NonNegativeInteger = Field(0, description="Shown in the last line, with `steps_total`.")
    steps_total: NonNegativeInteger | None = Field(None, description="The steps of the whole plan.")
    as_of: Timestamp | None = Field(None, description="Give the notes and turns as they stood at this time.")


class PostTurnArguments(AgentStateArguments):
    """The arguments of `ncp_post_turn`."""

    advertised_fields: ClassVar = ("result_summary",)
    byte_limits: ClassVar = {
        "task": input_validation.MAX_MESSAGE_BYTES,
        "result_summary": input_validation.MAX_MESSAGE_BYTES,
        "result_full": input_validation.MAX_NOTE_BYTES,
    }

    result_summary: str = Field(description="A sentence or two.")
    task: str = Field("", description="What the turn was for.")
    result_full: str = Field("", description="The whole result, to be fetched by the turn's id.")
    turn_id: RecordId | None = Field(None, description="The turn's id. Default: a random one.")
    model: str | None = Field(None, description="The model that took the turn.")
    input_tokens: NonNegativeInteger | None = None
    output_tokens: NonNegativeInteger | None = None
    cache_read_tokens: NonNegativeInteger | None = None
    latency_ms: NonNegativeInteger | None = None
    cost_usd: float | None = Field(None, ge=0, le=1e9)
    ack_whisper_ids: BoundedList[str] = Field([], description="Whispers that were shown and are dealt with.")
    memory_chunks: BoundedList[NoteArguments] = Field(
        [], description="Notes to store with the turn, all or none, each with the arguments of `ncp_write_memory`."
    )

    @property
    def reported_usage(self) -> ReportedUsage:
        """The model, tokens, latency and cost of the turn."""
        return ReportedUsage(
            model=self.model,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cache_read_tokens,
            latency_ms=self.latency_ms,
            cost_usd=self.cost_usd,
        )


@define_operation(
    "ncp_get_context",
    result_description="context, chunk_ids, pending_whisper_ids, budget_tokens, unread, session_id, drift, budget",
    requires_project=False,
)
async def get_context(context: RequestContext, args: GetContextArguments) -> OperationResult:
    """Call this first in every task. Gives what the team knows about it, and your mail."""
    request = ContextRequest(
        task=args.task,
        reported_state=args.reported_state,
        max_tokens=args.max_tokens,
        max_notes=args.k,
        window_usage=args.ctx_used,
        steps_completed=args.steps_completed,
        steps_total=args.steps_total,
        as_of=args.as_of,
    )
    builder = ContextBuilder(context.store, context.broker.search, context.broker.current_task_cache)
    result = await builder.build_context(context.actor, request)
    if isinstance(result, BlockedContext):
        return _render_blocked_context(result.spending_limit)
    assembled = result.assembled
    data = {
        "context": assembled.text,
        "chunk_ids": [hit.note.id for hit in assembled.hits],
        "pending_whisper_ids": [message.id for message in assembled.messages],
        "budget_tokens": result.budget_tokens,
        "unread": result.unshown_message_count,
        "session_id": f"{context.pipeline}:{context.chat.agent}".lstrip(":"),
        "drift": result.drift_score,
        **_serialize_spending_limit(result.spending_limit),
    }
    return OperationResult(
        assembled.text, data, shown_messages=assembled.messages, includes_unread_count=True, shown_notes=assembled.hits
    )


@define_operation(
    "ncp_post_turn", result_description="posted, turn_id, chunk_ids, acknowledged_whisper_ids, budget, notices"
)
async def post_turn(context: RequestContext, args: PostTurnArguments) -> OperationResult:
    """Record what you finished, for your later contexts."""
    if not args.result_summary.strip():
        raise Refusal(
            "`result_summary` is blank. Pass the result of the turn in a sentence.", ErrorCode.MISSING_ARGUMENT
        )
    actor = context.actor
    state_update = plan_state_update(context.store.event_loop_reader, actor, args.reported_state, args.task)
    prepared_notes = []
    for note_arguments in args.memory_chunks:
        author = await authorize_author_name(context, note_arguments.written_by)
        prepared_notes.append(await note_writes.prepare_note(context, note_arguments, author))
    intent_similarity = await turn_posting.measure_intent_similarity(
        context.broker.embedder, context.settings, state_update.state.get("intent", ""), args.result_summary
    )
    report = TurnReport(
        summary=args.result_summary,
        state_update=state_update,
        id=args.turn_id,
        task=args.task,
        full_result=args.result_full,
        usage=args.reported_usage,
        intent_similarity=intent_similarity,
        notes=prepared_notes,
        acknowledged_message_ids=args.ack_whisper_ids,
    )
    return await context.run_idempotent_write(lambda db: _render_posted_turn(turn_posting.post_turn(db, actor, report)))


def _render_blocked_context(spending_limit: SpendingLimit) -> OperationResult:
    text = f"This pipeline has reached its ceiling ({spending_limit}), so it gets no context. Stop, and tell the user."
    data = {
        "budget_exceeded": True,
        "context": "",
        "chunk_ids": [],
        "pending_whisper_ids": [],
        **_serialize_spending_limit(spending_limit),
    }
    return OperationResult(text, data)


def _render_posted_turn(turn: PostedTurn) -> OperationResult:
    note_results = [note_writes.build_write_result(result) for result in turn.note_results]
    data = {
        "posted": True,
        "turn_id": turn.id,
        "chunk_ids": [result.note.id for result in turn.note_results],
        "acknowledged_whisper_ids": turn.acknowledged_message_ids,
        "notices": [notice for result in note_results for notice in result.data["notices"]],
        **_serialize_spending_limit(turn.spending_limit),
    }
    return OperationResult("\n".join([f"posted turn:{turn.id}", *(result.text for result in note_results)]), data)


def _serialize_spending_limit(spending_limit: SpendingLimit | None) -> JsonObject:
    return {"budget": spending_limit.to_json()} if spending_limit else {}
