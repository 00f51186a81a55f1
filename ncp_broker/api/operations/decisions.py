"""The operations that record a decision and find similar ones. A decision is a note with a row in `decisions`."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api import note_writes
from ncp_broker.api.argument_models.notes import NoteArguments
from ncp_broker.api.arguments import AgentArguments, BoundedList, OperationArguments, RecordId, UnitInterval
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.notes import serialize_search_hit
from ncp_broker.notes import note_records
from ncp_broker.search.note_search import SearchQuery
from ncp_broker.services import note_policy, note_writing
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import outcomes
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal

_MAX_PRECEDENTS = 200  # also the number of similar decisions that are filtered by `outcome`


class RecordDecisionArguments(AgentArguments):
    """The arguments of `ncp_record_decision`."""

    advertised_fields: ClassVar = ("decision", "rationale", "alternatives")
    byte_limits: ClassVar = dict.fromkeys(advertised_fields, input_validation.MAX_MESSAGE_BYTES)

    decision: str
    rationale: str
    alternatives: BoundedList[str] = Field([], description="What else was weighed.")
    evidence_refs: BoundedList[str] = Field(
        [], description="What it rests on. It is `derived_from` those that are notes."
    )
    tags: BoundedList[str] = Field([], description="For `ncp precedents --tag`.")
    confidence: UnitInterval | None = Field(None, description="The note's trust. A model's cannot exceed 0.6.")
    outcome: outcomes.DecisionStatus = "pending"
    caused_by: RecordId | None = None
    supersedes: RecordId | None = Field(None, description="The decision that it replaces.")
    signature: str | None = Field(None, description="Over the note's text; see Trust.")

    @property
    def content(self) -> str:
        """The text of the decision's note. Programs sign this text, so its format is fixed."""
        text_by_label = {
            "decision": self.decision,
            "rationale": self.rationale,
            "alternatives": " | ".join(self.alternatives),
            "evidence": " ".join(self.evidence_refs),
            "tags": " ".join(self.tags),
        }
        return "\n".join(f"{label}: {text}" for label, text in text_by_label.items() if text)


class PrecedentsArguments(OperationArguments):
    """The arguments of `precedents`."""

    byte_limits: ClassVar = {"query": input_validation.MAX_MESSAGE_BYTES}
    query_fields: ClassVar = ("query",)

    query: str
    k: int = Field(5, ge=1, le=_MAX_PRECEDENTS)
    tag: str | None = None
    outcome: outcomes.DecisionStatus | None = None


@define_operation(
    "ncp_record_decision", result_description="recorded, chunk_id, decision_id, outcome, verified, notices"
)
async def record_decision(context: RequestContext, args: RecordDecisionArguments) -> OperationResult:
    """Record a choice, and why."""
    if not args.decision.strip() or not args.rationale.strip():
        raise Refusal(
            "`decision` and `rationale` cannot be blank. Pass what was chosen, and why.", ErrorCode.MISSING_ARGUMENT
        )
    input_validation.validate_text("the whole decision", args.content, input_validation.MAX_NOTE_BYTES)
    prepared_note = await note_writes.prepare_note(context, _build_note_arguments(context, args), context.chat.agent)

    def store_decision(db: DatabaseConnection) -> OperationResult:
        write_result = note_writing.store_note(db, prepared_note)
        outcomes.save_decision(db, write_result.note, args.tags, args.outcome)
        result = note_writes.build_write_result(write_result)
        result.data |= {
            "tag_count": len(args.tags),
            "evidence_count": len(args.evidence_refs),
            "recorded": True,
            "decision_id": write_result.note.id,
            "outcome": args.outcome,
        }
        return result

    return await context.run_idempotent_write(store_decision)


@define_operation(
    "precedents",
    result_description="precedents[{chunk_id, content, outcome, succeeded, failed, remark, …}]",
    audience="user",
)
async def find_precedents(context: RequestContext, args: PrecedentsArguments) -> OperationResult:
    """Find similar decisions, with their outcomes."""
    query = await context.broker.search.prepare_query(args.query, context.settings)
    return await context.store.run_read_transaction(_search_decisions, context, args, query)


def _build_note_arguments(context: RequestContext, args: RecordDecisionArguments) -> NoteArguments:
    db = context.store.event_loop_reader
    scope = context.get_visibility_scope()
    source_ids = [reference for reference in args.evidence_refs if note_records.get_note_by_id(db, scope, reference)]
    return NoteArguments.model_validate(
        {
            "content": args.content,
            "layer": "reasoning_trace",
            "base_trust": note_policy.resolve_decision_trust(args.confidence, is_trusted=context.is_trusted_caller),
            "edges": [{"type": "derived_from", "dst": source_id} for source_id in source_ids],
            "caused_by": args.caused_by,
            "supersedes": args.supersedes,
            "signature": args.signature,
        }
    )


def _search_decisions(
    db: DatabaseConnection, context: RequestContext, args: PrecedentsArguments, query: SearchQuery
) -> OperationResult:
    scope = context.get_visibility_scope()
    passage_ids = outcomes.list_decision_passage_ids(db, args.tag)
    max_hits = _MAX_PRECEDENTS if args.outcome else args.k
    precedents = []
    for hit in context.broker.search.find_among_passages(db, scope, query, max_hits, passage_ids):
        outcome = outcomes.get_decision_outcome(db, scope, hit.note)
        if args.outcome and outcome.status != args.outcome:
            continue
        precedents.append(
            {
                **serialize_search_hit(hit),
                **outcome.to_json(),
                "content": note_records.get_note_content(db, hit.note),
                "superseded_by": [note.id for note in note_records.list_corrections(db, scope, hit.note)],
            }
        )
    return OperationResult("", {"precedents": precedents[: args.k]})
