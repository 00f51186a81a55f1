"""The operation that summarizes a project, or explains why a context contains the notes that it does."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments, RecordId, TokenBudget
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.notes import serialize_search_hit
from ncp_broker.api.serializers.status import collect_status
from ncp_broker.identity import reputation
from ncp_broker.notes import note_records, note_statistics
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.rendering import context_assembly, ranking_explanation
from ncp_broker.rendering.agent_state_section import AgentStateSection
from ncp_broker.rendering.context_assembly import AssembledContext
from ncp_broker.search.note_search import SearchQuery
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import SearchResults
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal

_NEAREST_NOTE_COUNT = 20
_PLACEHOLDER_ADDRESS = "agent-0000"


class ExplainArguments(OperationArguments):
    """The arguments of `explain`."""

    byte_limits: ClassVar = {"task": input_validation.MAX_MESSAGE_BYTES}
    query_fields: ClassVar = ("task",)

    task: str = ""
    id: RecordId | None = Field(None, description="Explain this note too, however far it is from the task.")
    max_tokens: TokenBudget | None = None


@define_operation(
    "explain",
    result_description="summary[]; with a task, context and notes[{chunk_id, chosen, reason, …}]",
    audience="user",
)
async def explain_context(context: RequestContext, args: ExplainArguments) -> OperationResult:
    """Say what the project holds, or why each note was or was not chosen for a task."""
    task = args.task.strip()
    if task:
        query = await context.broker.search.prepare_query(task, context.settings)
        return await context.store.run_read_transaction(_explain_ranking, context, args, query)
    if args.id:
        raise Refusal("`id` requires `task`. Pass the task for which to explain the note.", ErrorCode.MISSING_ARGUMENT)
    await context.broker.presence.close_dead_chats(context.project_location.project_id)
    return await context.store.run_read_transaction(_summarize_project, context)


def _summarize_project(db: DatabaseConnection, context: RequestContext) -> OperationResult:
    project_id = context.project_location.project_id
    histograms = note_statistics.compute_note_histograms(db, project_id, context.pipeline, db.clock())
    reputations = reputation.get_project_reputations(db, project_id)
    sentences = list(ranking_explanation.render_project_summary(collect_status(db, context), histograms, reputations))
    return OperationResult("\n".join(sentences), {"summary": sentences})


def _explain_ranking(
    db: DatabaseConnection, context: RequestContext, args: ExplainArguments, query: SearchQuery
) -> OperationResult:
    scope = context.get_visibility_scope()
    searcher = context.broker.search
    budget = args.max_tokens or context.settings.budget.context_token_budget
    results = searcher.find_matches(db, scope, query, budget)
    assembled = _assemble_new_chat_context(query, results, scope, budget)
    hits = [*assembled.hits, *searcher.find_nearest_notes(db, scope, query, _NEAREST_NOTE_COUNT)]
    if args.id:
        note = _require_note_in_any_pipeline(db, scope, args.id)
        hits += searcher.find_nearest_notes(db, scope, query, max_hits=1, note=note)
    first_hit_by_seq: dict[int, SearchHit] = {}
    for hit in hits:
        first_hit_by_seq.setdefault(hit.note.seq, hit)
    explainer = ranking_explanation.RankingExplainer(db, scope, results, assembled.hits, context.settings.retrieval)
    notes = [
        {**serialize_search_hit(hit), "relevance": round(hit.relevance, 3), **explainer.explain_hit(hit)}
        for hit in first_hit_by_seq.values()
    ]
    unlisted_count = max(0, note_statistics.count_notes(db, scope.project, "") - len(notes))
    return OperationResult("", {"context": assembled.text, "notes": notes, "further": unlisted_count})


def _assemble_new_chat_context(
    query: SearchQuery, results: SearchResults, scope: VisibilityScope, budget: int
) -> AssembledContext:
    """Assemble the context that a chat without state, turns or messages would get."""
    state_section = AgentStateSection(_PLACEHOLDER_ADDRESS, query.text, state={}, turns=[], claims=[], handoffs=[])
    return context_assembly.assemble_context(
        state_section.build_section(scope.now),
        results,
        messages=[],
        unread_count=0,
        scope=scope,
        budget=budget,
        max_notes=None,
        pressure="low",
    )


def _require_note_in_any_pipeline(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> Note:
    visible_note = note_records.get_note_by_id(db, scope, note_id)
    if visible_note:
        return visible_note
    notes = note_records.list_notes_across_pipelines(db, scope.project, note_id)
    if not notes:
        raise Refusal(
            f"No note in this project has the id {note_id}. `ncp recall` shows ids.", ErrorCode.RECORD_NOT_FOUND
        )
    return notes[0]
