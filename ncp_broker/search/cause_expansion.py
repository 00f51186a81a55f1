"""Expansion of search hits along their `caused_by` edges."""

import json

from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import load_first_passage_hits
from ncp_broker.store.connection import DatabaseConnection

_MAX_CAUSES = 3


def attach_causes(db: DatabaseConnection, scope: VisibilityScope, hits: list[SearchHit]) -> None:
    """Set `causes` on each of `hits` whose note has a `caused_by` edge."""
    sql = "SELECT src FROM edges WHERE type = 'caused_by' AND src IN (SELECT value FROM json_each(?))"
    effect_seqs = {seq for (seq,) in db.execute(sql, (json.dumps([hit.note.seq for hit in hits]),))}
    for hit in hits:
        if hit.note.seq in effect_seqs:
            hit.causes = load_first_passage_hits(db, scope, _list_causes(db, scope, hit.note))


def _list_causes(db: DatabaseConnection, scope: VisibilityScope, effect: Note) -> list[Note]:
    """Return the nearest causes of `effect` in breadth-first order, each as its latest revision."""
    visited_notes = [effect]
    for note in visited_notes:  # the list grows during the loop, and serves as the queue
        for edge in note_records.list_outgoing_edges(db, note):
            if edge.type != "caused_by" or len(visited_notes) > _MAX_CAUSES:
                continue
            target = note_records.get_note_by_id(db, scope, edge.target_id)
            if not target:
                continue
            cause = note_records.get_latest_revision(db, scope, target)
            if cause not in visited_notes and note_records.is_note_current(db, scope, cause):
                visited_notes.append(cause)
    return visited_notes[1:]
