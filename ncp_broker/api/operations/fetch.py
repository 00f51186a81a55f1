"""The operation that searches the notes or reads one record."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from ncp_broker.api.arguments import AgentArguments, MissingArgumentError, PagedRecordId, Timestamp, TokenBudget
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.notes import serialize_search_hit
from ncp_broker.notes.note_records import NoteLayer
from ncp_broker.rendering import formatting, record_pagination
from ncp_broker.rendering.context_assembly import format_omitted_count
from ncp_broker.rendering.token_budget import pack_notes
from ncp_broker.search.note_search import SearchQuery
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE

_FOOTER_TOKENS = 14
_UNREAD_NOTICE_TOKENS = 20


class FetchArguments(AgentArguments):
    """The arguments of `ncp_fetch`. `id` takes precedence over `query`."""

    advertised_fields: ClassVar = ("query", "id", "layer", "k", "max_tokens")
    byte_limits: ClassVar = {"query": input_validation.MAX_MESSAGE_BYTES}
    query_fields: ClassVar = ("query",)

    query: str | None = Field(None, description="Plain words or an identifier.")
    id: PagedRecordId | None = Field(
        None, description="A note, message or turn to read. ID@1200 starts at that character."
    )
    layer: Literal[NoteLayer, "any"] | None = None
    k: int = Field(4, ge=1, description="How many notes.")
    max_tokens: TokenBudget | None = None
    as_of: Timestamp | None = Field(None, description="Answer as the store stood at this time.")

    @model_validator(mode="after")
    def _require_query_or_id(self) -> Self:
        if not self.id and not (self.query or "").strip():
            raise MissingArgumentError("Pass `query` to search, or `id` to read one record")
        return self


@define_operation("ncp_fetch", result_description="result, notes; by id also text and next_id", requires_project=False)
async def fetch_records(context: RequestContext, args: FetchArguments) -> OperationResult:
    """Search notes by `query`, or read all of an excerpt by `id`."""
    budget = args.max_tokens or context.settings.budget.read_token_budget
    if context.count_unread_messages():
        budget -= _UNREAD_NOTICE_TOKENS
    if args.id:
        return await _read_record(context, args.id, args.as_of, budget)
    query = await context.broker.search.prepare_query(args.query or "", context.settings)
    return await context.store.run_read_transaction(_search_notes, context, args, query, budget)


async def _read_record(context: RequestContext, record_id: str, as_of: float | None, budget: int) -> OperationResult:
    page = await context.store.run_read_transaction(
        record_pagination.read_record_page, context.get_visibility_scope(as_of), context.chat, record_id, budget
    )
    hits = [page.hit] if page.hit else []
    notes = [serialize_search_hit(hit) | {"content": page.text} for hit in hits]
    data = {"result": page.rendered_text, "notes": notes, "text": page.text, "next_id": page.next_id}
    return OperationResult(page.rendered_text, data, shown_notes=hits)


def _search_notes(
    db: DatabaseConnection, context: RequestContext, args: FetchArguments, query: SearchQuery, budget: int
) -> OperationResult:
    scope = context.get_visibility_scope(args.as_of)
    layer = None if args.layer == "any" else args.layer
    results = context.broker.search.find_matches(db, scope, query, budget, args.k, layer)
    section = pack_notes(results.hits, scope, budget - _FOOTER_TOKENS, args.k)
    omitted_count = format_omitted_count(results, section.items)
    footer = formatting.render_footer(more_notes=omitted_count) if omitted_count else ""
    text = formatting.join_sections(section.text + footer) or _render_no_match(context)
    notes = [serialize_search_hit(hit) | {"score": round(hit.score, 4)} for hit in section.items]
    return OperationResult(text, {"result": text, "notes": notes}, shown_notes=section.items)


def _render_no_match(context: RequestContext) -> str:
    if not context.project_location.project:
        return f"No note matches among the global ones. {NO_PROJECT_MESSAGE}"
    if context.is_user:
        return "No note matches. Try other words, or pass --pipeline-id for a pipeline's notes."
    return "No note matches. Try other words, or find it out and save it with ncp_write_memory."
