"""Reads of `disputes` edges, which stand for a model's correction of a user's note and hide nothing.

A dispute is open until either note is superseded. The edge stays, as history.
"""

import json
from typing import NamedTuple

from ncp_broker.notes.note_records import IS_CURRENT_SQL, NOTE_COLUMNS_SQL, Note, VisibilityScope
from ncp_broker.store.connection import DatabaseConnection

_OPEN_DISPUTES_SQL = """
    edges d INDEXED BY dispute_edges WHERE d.type = 'disputes' AND NOT EXISTS (
        SELECT 1 FROM edges s CROSS JOIN notes c ON c.seq = s.src CROSS JOIN notes disputing ON disputing.seq = d.src
        WHERE s.dst IN (d.src, d.dst) AND s.type = 'supersedes'
          AND c.project IN (disputing.project, 0) AND c.pipeline IN (disputing.pipeline, '')
    )
"""
DISPUTED_SEQS_SQL = f"SELECT d.dst FROM {_OPEN_DISPUTES_SQL}"
DISPUTING_SEQS_SQL = f"SELECT d.src FROM {_OPEN_DISPUTES_SQL}"


class Dispute(NamedTuple):
    """A model's note, and the user's note that it would have superseded."""

    disputing_note: Note
    disputed_note: Note


def list_visible_disputes(db: DatabaseConnection, scope: VisibilityScope, note_seqs: set[int]) -> list[Dispute]:
    """Return, newest first, the disputes of the same notes as `note_seqs` whose two notes are current in `scope`."""
    edges = list(db.execute("SELECT src, dst FROM edges INDEXED BY dispute_edges WHERE type = 'disputes'"))
    disputed_seqs = {target for source, target in edges if source in note_seqs or target in note_seqs}
    if not disputed_seqs:
        return []
    edges = sorted((edge for edge in edges if edge[1] in disputed_seqs), reverse=True)
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM json_each(:seqs) CROSS JOIN notes n ON n.seq = value WHERE {IS_CURRENT_SQL}"
    seqs_json = json.dumps(list(disputed_seqs.union(source for source, _target in edges)))
    notes = {note.seq: note for note in db.fetch_all(Note, sql, scope.sql_bindings | {"seqs": seqs_json})}
    return [Dispute(notes[source], notes[target]) for source, target in edges if source in notes and target in notes]


def list_disputing_notes(db: DatabaseConnection, note: Note) -> list[Note]:
    """Return the notes, of any project and pipeline, that have an open dispute of `note`."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.seq IN ({DISPUTING_SEQS_SQL} AND d.dst = ?)"
    return db.fetch_all(Note, sql, (note.seq,))


def list_disputed_notes(db: DatabaseConnection, note: Note) -> list[Note]:
    """Return the notes of which `note` has an open dispute."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.seq IN ({DISPUTED_SEQS_SQL} AND d.src = ?)"
    return db.fetch_all(Note, sql, (note.seq,))
