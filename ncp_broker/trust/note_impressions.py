"""The `note_impressions` and `turn_notes` tables, which record the notes that each chat was shown.

They determine who is notified when a note is corrected or disputed, and which notes an outcome applies to.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.messaging import messages
from ncp_broker.notes.note_records import NOTE_COLUMNS_SQL, Note
from ncp_broker.search.ranking import SearchHit
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_exact_predicate, build_inclusive_predicate
from ncp_broker.store.projects import GLOBAL_PROJECT_ID

_RETENTION_SECONDS = 7 * 86_400


class _NoteReader(NamedTuple):
    """A chat that was shown a note, and the pipeline in which it last saw it."""

    chat: Chat
    pipeline: str


def record_impressions(db: DatabaseConnection, chat: Chat, pipeline: str, hits: Sequence[SearchHit]) -> None:
    """Record that `chat` was shown `hits`.

    A fallback hit only filled unused budget, so it counts neither as a read nor towards the turn's outcome.
    """
    sql = """
        INSERT INTO note_impressions (note, chat, pipeline, is_in_turn, pending_read_count)
        SELECT seq, :chat, :pipeline, value, value FROM json_each(:is_read_by_seq) CROSS JOIN notes ON seq = key
        WHERE TRUE ON CONFLICT DO UPDATE
        SET pipeline = :pipeline, is_in_turn = is_in_turn OR excluded.is_in_turn,
            pending_read_count = pending_read_count + excluded.pending_read_count
    """
    is_read_by_seq = {hit.note.seq: not hit.is_fallback for hit in hits}
    db.execute(sql, {"chat": chat.id, "pipeline": pipeline, "is_read_by_seq": json.dumps(is_read_by_seq)})


def count_pending_reads(
    db: DatabaseConnection, project_id: int, pipeline: str, *, after_note_seq: int, limit: int
) -> dict[int, int]:
    """Count the uncalibrated reads of up to `limit` notes, keyed by seq. An author's own reads count as zero."""
    sql = f"""
        SELECT i.note, sum(iif(c.agent = n.author, 0, i.pending_read_count))
        FROM note_impressions i INDEXED BY pending_impressions
        CROSS JOIN notes n ON n.seq = i.note CROSS JOIN chats c ON c.id = i.chat
        WHERE i.pending_read_count AND i.note > :after_seq
          AND n.project = :project AND {build_inclusive_predicate("n.pipeline")}
        GROUP BY i.note ORDER BY i.note LIMIT {limit}
    """
    return dict(db.execute(sql, {"after_seq": after_note_seq, "project": project_id, "pipeline": pipeline}))


def clear_pending_reads(db: DatabaseConnection, note_seqs: Sequence[int]) -> None:
    """Record that calibration has counted the reads of `note_seqs`."""
    sql = "UPDATE note_impressions SET pending_read_count = 0 WHERE note IN (SELECT value FROM json_each(?))"
    db.execute(sql, (json.dumps(note_seqs),))


def assign_impressions_to_turn(db: DatabaseConnection, chat: Chat, turn_seq: int) -> None:
    """Attach the notes that `chat` was shown since its previous turn to the turn `turn_seq`."""
    sql = "INSERT INTO turn_notes (turn, note) SELECT ?, note FROM note_impressions WHERE chat = ? AND is_in_turn"
    db.execute(sql, (turn_seq, chat.id))
    db.execute("UPDATE note_impressions SET is_in_turn = FALSE WHERE chat = ? AND is_in_turn", (chat.id,))


def find_turn_seqs_by_id(
    db: DatabaseConnection, chat: Chat, pipeline: str, turn_id: str, *, include_other_agents: bool
) -> list[int]:
    """Return the turns with `turn_id` of the chat's agent, or if it has none and that is allowed, of any agent."""
    sql = f"""
        SELECT seq, agent = :agent FROM turns
        WHERE id = :id AND project = :project AND {build_exact_predicate("pipeline")}
    """
    bindings: NamedBindings = {"agent": chat.agent, "id": turn_id, "project": chat.project, "pipeline": pipeline}
    is_own_by_seq = dict(db.execute(sql, bindings))
    own_seqs = [seq for seq, is_own in is_own_by_seq.items() if is_own]
    if not own_seqs and include_other_agents:
        return list(is_own_by_seq)
    return own_seqs


def list_turn_notes(db: DatabaseConnection, turn_seq: int) -> list[Note]:
    """Return the notes that were shown during a posted turn."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM turn_notes t JOIN notes n ON n.seq = t.note WHERE t.turn = ?"
    return db.fetch_all(Note, sql, (turn_seq,))


def list_latest_turn_notes(db: DatabaseConnection, chat: Chat) -> list[Note]:
    """Return the notes shown during the chat's current turn, or if there are none, during its last posted turn."""
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM note_impressions i JOIN notes n ON n.seq = i.note
        WHERE i.chat = ? AND i.is_in_turn
    """
    if notes := db.fetch_all(Note, sql, (chat.id,)):
        return notes
    sql = "SELECT max(seq) FROM turns WHERE project = ? AND agent = ? AND chat = ?"
    last_turn_seq = db.execute(sql, (chat.project, chat.agent, chat.id)).get
    return list_turn_notes(db, last_turn_seq) if last_turn_seq else []


def notify_note_superseded(db: DatabaseConnection, writer_chat_id: int | None, old_note: Note, new_note: Note) -> None:
    """Notify the readers of `old_note` who can see `new_note`. For other readers, `old_note` remains current."""
    text = f"Note {old_note.id}, which you were shown, is superseded by {new_note.id}. Read that with ncp_fetch."
    for chat, pipeline in _list_open_readers(db, old_note, excluded_chat_ids=[writer_chat_id]):
        if new_note.project in (GLOBAL_PROJECT_ID, chat.project) and new_note.pipeline in ("", pipeline):
            messages.send_deduplicated_notice(db, chat, text, new_note.id)


def notify_note_disputed(
    db: DatabaseConnection, project_id: int, dissenter: str, note: Note, informed_chat_ids: Sequence[int]
) -> None:
    """Notify the project's readers of `note`, except `informed_chat_ids`, that `dissenter` disputes it."""
    text = f"Note {note.id}, which you were shown, is disputed by {dissenter}. Check it before you rely on it."
    for reader in _list_open_readers(db, note, excluded_chat_ids=informed_chat_ids):
        if reader.chat.project == project_id:
            messages.send_deduplicated_notice(db, reader.chat, text, note.id)


def delete_expired_impressions(db: DatabaseConnection) -> None:
    """Delete the impressions of chats that closed more than a week ago."""
    sql = "DELETE FROM note_impressions WHERE chat IN (SELECT id FROM chats WHERE closed_at < ?)"
    db.execute(sql, (db.clock() - _RETENTION_SECONDS,))


def _list_open_readers(
    db: DatabaseConnection, note: Note, *, excluded_chat_ids: Sequence[int | None]
) -> list[_NoteReader]:
    """Return the open chats, other than the user's, that were shown `note`."""
    rows = list(db.execute("SELECT chat, pipeline FROM note_impressions WHERE note = ?", (note.seq,)))
    readers = [
        _NoteReader(chat_records.get_chat_by_id(db, chat_id), pipeline)
        for chat_id, pipeline in rows
        if chat_id not in excluded_chat_ids
    ]
    return [reader for reader in readers if not reader.chat.closed_at and reader.chat.agent != USER_AGENT_NAME]
