"""The operations with which the user browses the notes and confirms one."""

from typing import ClassVar

from pydantic import Field

from ncp_broker.api import caller_identity, note_writes
from ncp_broker.api.arguments import OperationArguments, RecordId, UnitInterval
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.notes import serialize_search_hit
from ncp_broker.notes import note_listing, note_records
from ncp_broker.notes.note_listing import NoteFilter, NoteStateFilter
from ncp_broker.notes.note_records import Note, NoteLayer, VisibilityScope
from ncp_broker.search.note_search import SearchQuery
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import (
    MAX_SEARCH_HITS,
    MIN_RELEVANCE_RATIO,
    annotate_hits,
    load_first_passage_hits,
)
from ncp_broker.services.note_preparation import NoteDraft
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject


class ListNotesArguments(OperationArguments):
    """The arguments of `notes`."""

    byte_limits: ClassVar = {"query": input_validation.MAX_MESSAGE_BYTES}
    query_fields: ClassVar = ("query",)

    query: str = Field("", description="Without it, the newest come first.")
    state: NoteStateFilter = "all"
    layer: NoteLayer | None = None
    author: str | None = None
    least_trust: UnitInterval = 0
    limit: int = Field(50, ge=1, le=MAX_SEARCH_HITS)


class NoteIdArguments(OperationArguments):
    """The arguments of an operation on one note."""

    id: RecordId


@define_operation("notes", result_description="notes[], is_all", audience="user", requires_project=False)
async def list_notes(context: RequestContext, args: ListNotesArguments) -> OperationResult:
    """List or search the notes, superseded ones too."""
    query_text = args.query.strip()
    query = await context.broker.search.prepare_query(query_text, context.settings) if query_text else None
    return await context.store.run_read_transaction(_list_filtered_notes, context, args, query)


@define_operation("note_choices", result_description="authors[], pipelines[]", audience="user", requires_project=False)
async def list_note_filter_options(context: RequestContext, args: OperationArguments) -> OperationResult:
    """List the authors and pipelines that the notes can be filtered by."""
    project_id = context.project_location.project_id
    options = await context.store.run_read_transaction(note_listing.list_filter_options, project_id)
    return OperationResult("", {"authors": options.authors, "pipelines": options.pipelines})


@define_operation(
    "note",
    result_description="the note, whole, with files[], edges[] and history[]",
    audience="user",
    requires_project=False,
)
async def read_note(context: RequestContext, args: NoteIdArguments) -> OperationResult:
    """Read one note, with its corrections and edges."""
    data = await context.store.run_read_transaction(_load_note_details, context.get_visibility_scope(), args.id)
    return OperationResult("", data)


@define_operation("confirm", result_description="as ncp_write_memory", audience="user", requires_project=False)
async def confirm_note(context: RequestContext, args: NoteIdArguments) -> OperationResult:
    """Say a note again as the user. That verifies it, ends any dispute, and ties it to the code as it is now."""
    context.joined_chat = await caller_identity.join_caller_chat(context, None)
    scope = context.get_visibility_scope()
    draft = await context.store.run_read_transaction(_build_confirming_draft, scope, args.id, context.chat.agent)
    return await note_writes.write_draft(context, draft)


def _list_filtered_notes(
    db: DatabaseConnection, context: RequestContext, args: ListNotesArguments, query: SearchQuery | None
) -> OperationResult:
    scope = context.get_visibility_scope()
    note_filter = NoteFilter(args.state, args.layer, args.author, args.least_trust)
    max_hits = args.limit + 1  # the extra one shows whether the list is complete
    if query:
        passage_ids = None
        if note_filter != NoteFilter():
            passage_ids = note_listing.list_matching_passage_ids(db, scope, note_filter)
        hits = context.broker.search.find_among_passages(db, scope, query, max_hits, passage_ids)
        hits = [hit for hit in hits if hit.relevance >= MIN_RELEVANCE_RATIO * hits[0].relevance]
    else:
        hits = load_first_passage_hits(db, scope, note_listing.list_newest_notes(db, scope, note_filter, max_hits))
    notes = [_serialize_listed_note(db, scope, hit) for hit in hits[: args.limit]]
    return OperationResult("", {"notes": notes, "is_all": len(hits) <= args.limit})


def _load_note_details(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> JsonObject:
    note = _require_note(db, scope, note_id)
    (hit,) = annotate_hits(db, scope, [SearchHit(note, 0, note_records.get_note_content(db, note))])
    revisions = load_first_passage_hits(db, scope, note_listing.list_note_history(db, scope, note))
    return {
        **_serialize_listed_note(db, scope, hit),
        "files": note_records.list_note_files(db, note),
        "edges": [edge.to_json() for edge in note_records.list_outgoing_edges(db, note)],
        "history": [_serialize_listed_note(db, scope, revision) for revision in revisions],
    }


def _build_confirming_draft(db: DatabaseConnection, scope: VisibilityScope, note_id: str, author: str) -> NoteDraft:
    """Return a user-verified write that duplicates the note, whose `files` may exceed the limit of one call."""
    note = _require_note(db, scope, note_id)
    latest_revision = note_records.get_latest_revision(db, scope, note)
    if latest_revision != note:
        raise Refusal(
            f"Note {note.id} has been superseded by {latest_revision.id}. Confirm or correct that note instead.",
            ErrorCode.NOTE_SUPERSEDED,
        )
    return NoteDraft(
        content=note_records.get_note_content(db, note),
        author=author,
        layer=note.layer,
        src="user_verified",
        scope=note.scope,
        id=note.id,
        files=note_records.list_note_files(db, note),
        valid_from=note.valid_from,
        valid_to=note.valid_to,
    )


def _require_note(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> Note:
    note = note_records.get_note_by_id(db, scope, note_id)
    if not note:
        raise Refusal(f"No visible note has the id {note_id}. It may have been erased.", ErrorCode.RECORD_NOT_FOUND)
    return note


def _serialize_listed_note(db: DatabaseConnection, scope: VisibilityScope, hit: SearchHit) -> JsonObject:
    note = hit.note
    if note_records.get_latest_revision(db, scope, note) != note:
        state = "superseded"
    elif note_records.is_note_current(db, scope, note):
        state = "current"
    else:
        state = "out of time"
    return {**serialize_search_hit(hit), "state": state, "is_whole": len(hit.text) == note.length}
