"""Refusal of a note that contains a context or a fetch result, which would nest copies of other records."""

import itertools
import re

from ncp_broker.chats import chat_records
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

# The patterns are not anchored to lines, because the copy may be quoted, reflowed or encoded as JSON.
_NOTE_HEADER = re.compile(r"chunk:(\S{1,128}) by:\S{1,80} age:\S{1,12} trust:\d\.\d\d")
_CONTEXT_START = re.compile(r"\[NCP:CONSCIOUS\](?:[\s>]|\\[rn]){1,20}id:([\w.-]{1,128})")
_CONTEXT_END = "[NCP:BUDGET] pressure:"
_EXCERPT_FIELD = re.compile(r" excerpt:(\d{1,9})-")
_IGNORED_CHARACTERS = re.compile(r"\\[nrt]|[\W_]")

_MAX_CHECKED_HEADERS = 20
_COMPARED_CHARACTERS = 60
_WINDOW_CHARACTERS = 1000  # after a header's first fields: its other fields, and the start of the note's text


def reject_echoed_context(db: DatabaseConnection, scope: VisibilityScope, content: str) -> None:
    """Raise `Refusal` if `content` has a whole context, or a stored note under its own header.

    One quoted line is neither, and nor is text that only imitates a header.
    """
    if _has_whole_context(db, content) or _has_rendered_note(db, scope, content):
        raise Refusal(
            "The note contains a context or a fetch result, whose records are already stored, so nothing was stored. "
            "Write only the new fact, and refer to an existing note by its id.",
            ErrorCode.CONTEXT_ECHOED,
        )


def _has_whole_context(db: DatabaseConnection, content: str) -> bool:
    start = _CONTEXT_START.search(content) if _CONTEXT_END in content else None
    if not start:
        return False
    return bool(_NOTE_HEADER.search(content, start.end()) or chat_records.get_chat_by_address(db, start[1]))


def _has_rendered_note(db: DatabaseConnection, scope: VisibilityScope, content: str) -> bool:
    for header in itertools.islice(_NOTE_HEADER.finditer(content), _MAX_CHECKED_HEADERS):
        note = note_records.get_note_by_id(db, scope, header[1])
        if not note:
            continue
        window = content[header.end() : header.end() + _WINDOW_CHARACTERS]
        excerpt = _EXCERPT_FIELD.search(window.partition("\n")[0])
        offset = int(excerpt[1]) if excerpt else 0
        shown_text = _normalize_text(note_records.get_note_content(db, note)[offset : offset + _COMPARED_CHARACTERS])
        if shown_text and shown_text in _normalize_text(window):
            return True
    return False


def _normalize_text(text: str) -> str:
    """Keep only letters and digits, which indentation, quoting and JSON escapes do not change."""
    return _IGNORED_CHARACTERS.sub("", text)
