"""Filtered lists of notes for the user, who also sees the notes that agents are no longer shown."""

import itertools
import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ncp_broker.notes import file_references
from ncp_broker.notes.disputes import DISPUTED_SEQS_SQL, DISPUTING_SEQS_SQL
from ncp_broker.notes.note_records import (
    IS_CURRENT_SQL,
    IS_SUPERSEDED_SQL,
    IS_VISIBLE_SQL,
    NOTE_COLUMNS_SQL,
    Note,
    NoteLayer,
    VisibilityScope,
)
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID

NoteStateFilter = Literal["current", "stale", "disputed", "superseded", "all"]

_PREDICATE_BY_STATE: dict[NoteStateFilter, str] = {
    "current": IS_CURRENT_SQL,
    "stale": f"n.seq IN (SELECT note FROM file_references) AND {IS_CURRENT_SQL}",  # the files are checked afterwards
    "disputed": f"(n.is_disputed OR n.seq IN ({DISPUTED_SEQS_SQL} UNION ALL {DISPUTING_SEQS_SQL}))",
    "superseded": f"n.seq IN (SELECT dst FROM edges) AND {IS_SUPERSEDED_SQL}",
    "all": "TRUE",
}
_STALENESS_BATCH_SIZE = 500
_MAX_HISTORY_NOTES = 100


class NoteFilter(NamedTuple):
    """The conditions that a listed note must meet. The defaults match every note."""

    state: NoteStateFilter = "all"
    layer: NoteLayer | None = None
    author: str | None = None
    min_trust: float = 0


class FilterOptions(NamedTuple):
    """The sorted values by which a project's notes can be filtered."""

    authors: list[str]
    pipelines: list[str]


def list_newest_notes(
    db: DatabaseConnection, scope: VisibilityScope, note_filter: NoteFilter, limit: int
) -> list[Note]:
    """Return the newest `limit` visible notes that match `note_filter`."""
    return list_notes_by_seq(db, list(itertools.islice(_iter_matching_seqs(db, scope, note_filter), limit)))


def list_matching_passage_ids(db: DatabaseConnection, scope: VisibilityScope, note_filter: NoteFilter) -> list[int]:
    """Return the passage ids of all visible notes that match `note_filter`."""
    note_seqs = list(_iter_matching_seqs(db, scope, note_filter))
    sql = "SELECT json_group_array(p.id) FROM json_each(?) requested CROSS JOIN passages p ON p.note = requested.value"
    return list(json.loads(db.execute(sql, (json.dumps(note_seqs),)).get))


def list_notes_by_seq(db: DatabaseConnection, note_seqs: list[int]) -> list[Note]:
    """Return the notes in the order of `note_seqs`, regardless of their visibility."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM json_each(?) requested CROSS JOIN notes n ON n.seq = requested.value"
    return db.fetch_all(Note, sql, (json.dumps(note_seqs),))


def list_note_history(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> list[Note]:
    """Return `note` and the visible notes connected to it by corrections, disputes and merges, oldest first."""
    sql = f"""
        WITH RECURSIVE revisions (seq) AS (
            SELECT :seq
            UNION SELECT dst FROM revisions JOIN edges ON src = seq AND type IN ('supersedes', 'absorbs', 'disputes')
            UNION SELECT src FROM revisions JOIN edges ON dst = seq AND type IN ('supersedes', 'absorbs', 'disputes')
            LIMIT {_MAX_HISTORY_NOTES}
        )
        SELECT {NOTE_COLUMNS_SQL} FROM revisions JOIN notes n USING (seq) WHERE {IS_VISIBLE_SQL} ORDER BY n.seq
    """
    return db.fetch_all(Note, sql, scope.sql_bindings | {"seq": note.seq})


def list_filter_options(db: DatabaseConnection, project_id: int) -> FilterOptions:
    """Return the authors and pipelines of the project's notes and of the global notes."""
    sql = f"""
        SELECT json_group_array(DISTINCT author), json_group_array(DISTINCT pipeline) FROM notes NOT INDEXED
        WHERE project IN (?, {GLOBAL_PROJECT_ID})
    """
    authors_json, pipelines_json = db.execute(sql, (project_id,)).get
    return FilterOptions(
        authors=sorted(author for author in json.loads(authors_json) if author),
        pipelines=sorted(pipeline for pipeline in json.loads(pipelines_json) if pipeline),
    )


def _iter_matching_seqs(db: DatabaseConnection, scope: VisibilityScope, note_filter: NoteFilter) -> Iterator[int]:
    """Yield the newest first. Checking staleness reads files, so it is done only as far as the caller iterates."""
    sql = f"""
        SELECT n.seq FROM notes n NOT INDEXED
        WHERE {IS_VISIBLE_SQL} AND coalesce(n.layer = :layer, TRUE) AND coalesce(n.author = :author, TRUE)
          AND n.trust >= :min_trust AND {_PREDICATE_BY_STATE[note_filter.state]}
        ORDER BY n.seq DESC
    """
    bindings = {
        **scope.sql_bindings,
        "layer": note_filter.layer,
        "author": note_filter.author,
        "min_trust": note_filter.min_trust,
    }
    rows = db.execute(sql, bindings)
    while note_seqs := [seq for (seq,) in itertools.islice(rows, _STALENESS_BATCH_SIZE)]:
        if note_filter.state == "stale":
            yield from sorted(file_references.find_stale_files(db, scope, note_seqs), reverse=True)
        else:
            yield from note_seqs
