"""Paginated reading of one record by id: a note, its raw content, a message or a turn."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from ncp_broker.chats import agent_state
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.coordination import reviews
from ncp_broker.messaging import inbox
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.rendering import formatting, tokenizer
from ncp_broker.rendering.token_budget import truncate_to_budget
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import annotate_hits
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

RAW_ID_PREFIX = "raw_"

_SUGGESTED_CONTENT_TOKENS = 64


@dataclass(frozen=True)
class PageableRecord:
    """The full text of a record, with a function that renders its header from extra header fields."""

    render_header: Callable[..., str]
    text: str
    hit: SearchHit | None = None  # set for a note


@dataclass(frozen=True)
class RecordPage:
    """One page of a record. `next_id` is the reference of the following page, or None after the last."""

    rendered_text: str
    text: str
    next_id: str | None
    hit: SearchHit | None


def read_record_page(
    db: DatabaseConnection, scope: VisibilityScope, chat: Chat, reference: str, budget: int
) -> RecordPage:
    """Return a page of at most `budget` tokens. `reference` is an id, or `ID@N` to start at character N."""
    record_id, _, offset = reference.partition("@")
    record = _load_record(db, scope, chat, record_id)
    start = int(offset or 0)
    length = len(record.text)
    if start >= length:
        raise Refusal(
            f"The offset {start} is past the end of {record_id}, which has only {length} characters. "
            "Use a smaller offset.",
            ErrorCode.INVALID_ARGUMENT,
        )

    def get_next_id(page_text: str) -> str | None:
        end = start + len(page_text)
        return f"{record_id}@{end}" if end < length else None

    def render_page(page_text: str) -> str:
        header = record.render_header(excerpt=formatting.format_excerpt_range(start, start + len(page_text), length))
        next_id = get_next_id(page_text)
        footer = formatting.render_footer(next_id=next_id) if next_id else ""
        return header + formatting.indent_text(page_text) + footer

    page_text = truncate_to_budget(record.text[start:], render_page, budget)
    if not page_text:
        suggested_budget = tokenizer.count_tokens(render_page("")) + _SUGGESTED_CONTENT_TOKENS
        raise Refusal(
            f"No content of {record_id} fits in the token budget. Raise `max_tokens` to {suggested_budget} or more.",
            ErrorCode.TOKEN_BUDGET_TOO_SMALL,
        )
    return RecordPage(formatting.join_sections(render_page(page_text)), page_text, get_next_id(page_text), record.hit)


def _load_record(db: DatabaseConnection, scope: VisibilityScope, chat: Chat, record_id: str) -> PageableRecord:
    note = note_records.get_note_by_id(db, scope, record_id.removeprefix(RAW_ID_PREFIX))
    if note and (scope.as_of is None or note.created_at <= scope.as_of):
        return _load_note_record(db, scope, note, prefer_raw=record_id.startswith(RAW_ID_PREFIX))
    if message := inbox.get_visible_message(db, chat, record_id):
        return _load_message_record(db, message)
    if turn_and_text := agent_state.get_turn_by_id(db, chat, scope.pipeline, record_id):
        turn, text = turn_and_text
        return PageableRecord(functools.partial(formatting.render_turn_header, turn, now=db.clock()), text)
    search_method = "`ncp recall WORDS`" if chat.agent == USER_AGENT_NAME else "`query`"
    raise Refusal(
        f"No note, message or turn that you can read has the id {record_id}. Search with {search_method} instead.",
        ErrorCode.RECORD_NOT_FOUND,
    )


def _load_note_record(
    db: DatabaseConnection, scope: VisibilityScope, note: Note, *, prefer_raw: bool
) -> PageableRecord:
    raw_content = note_records.get_raw_content(db, note)
    header_fields = _build_note_header_fields(db, scope, note)
    if raw_content:
        header_fields["raw"] = RAW_ID_PREFIX + note.id
    text = raw_content if raw_content and prefer_raw else note_records.get_note_content(db, note)
    (hit,) = annotate_hits(db, scope, [SearchHit(note, 0, text)])
    return PageableRecord(functools.partial(formatting.render_note_header, hit, scope, **header_fields), text, hit)


def _load_message_record(db: DatabaseConnection, message: InboxMessage) -> PageableRecord:
    ask_id = message.ref if message.type == "answer" else message.id
    review = reviews.get_review_by_id(db, ask_id or "")
    verdict = reviews.get_review_verdict(db, review) if review else None
    render_header = functools.partial(formatting.render_message_header, message, now=db.clock(), verdict=verdict)
    return PageableRecord(render_header, message.text)


def _build_note_header_fields(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> dict[str, object]:
    """Return the header fields for the note's history, edges, files and validity period."""
    canonical_note = note_records.get_canonical_note(db, note)
    list_fields: dict[str, list[str]] = {
        "superseded_by": [correction.id for correction in note_records.list_corrections(db, scope, note)],
        "merged_into": [canonical_note.id] if canonical_note != note else [],
    }
    for edge in note_records.list_outgoing_edges(db, note):
        if edge.type != "disputes":  # the header lists the open ones
            list_fields.setdefault(edge.type, []).append(edge.target_id)
    list_fields["files"] = note_records.list_note_files(db, note)
    fields: dict[str, object] = {name: formatting.format_header_list(items) for name, items in list_fields.items()}
    for name, timestamp in (("valid_from", note.valid_from), ("valid_to", note.valid_to)):
        if timestamp:
            fields[name] = datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return fields
