"""The note record, the rules for which notes a reader sees, and lookups of single notes."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_visibility_predicate
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.trust_limits import AGENT_INFERRED_TRUST, USER_VERIFIED_TRUST
from ncp_sidecar.jsonrpc import JsonObject

NoteLayer = Literal["episodic", "procedural", "semantic", "social", "reasoning_trace"]
NoteSource = Literal["agent_inferred", "tool_result", "synthesis", "user_verified", "skill_ref", "subcon_retrieved"]
NoteScope = Literal["pipeline", "project", "global"]
EdgeType = Literal["caused_by", "supersedes", "supports", "contradicts", "refines", "derived_from"]
SharedEdgeType = Literal[EdgeType, "disputes"]  # a model's `supersedes` edge to a user's note is stored as `disputes`
StoredEdgeType = Literal[SharedEdgeType, "absorbs"]  # consolidation makes a note absorb its duplicates, on one machine

BASE_TRUST_BY_SOURCE: dict[NoteSource, float] = {
    "user_verified": USER_VERIFIED_TRUST,
    "tool_result": 0.8,
    "synthesis": 0.7,
    "agent_inferred": AGENT_INFERRED_TRUST,
    "skill_ref": 0.6,
    "subcon_retrieved": 0.55,
}


class Note(NamedTuple):
    """A note's metadata, as `NOTE_COLUMNS_SQL` selects it. The content is stored separately, as passages."""

    seq: int
    id: str
    project: int
    pipeline: str
    layer: NoteLayer
    src: NoteSource
    trust: float
    author: str
    drift: float
    generation: int
    length: int
    created_at: float
    refreshed_at: float
    valid_from: float | None
    valid_to: float | None
    signer: str | None = None
    is_disputed: bool = False

    @property
    def is_user_verified(self) -> bool:
        """Whether the note is the user's, who wrote or confirmed it, directly or through a program."""
        return self.src == "user_verified"

    @property
    def scope(self) -> NoteScope:
        """The widest set of readers that see the note."""
        if self.project == GLOBAL_PROJECT_ID:
            return "global"
        return "pipeline" if self.pipeline else "project"


class NoteEdge(NamedTuple):
    """An edge from some note to the note whose id is `target_id`."""

    type: StoredEdgeType
    target_id: str
    weight: float = 1.0

    def to_json(self) -> JsonObject:
        """Return the edge as JSON results report it."""
        return {"type": self.type, "note": self.target_id, "weight": self.weight}

    def serialize_for_signature(self) -> str:
        """Return the text that is hashed into `signature_uses`. It is a stored format, and must not change."""
        return f"Edge(type={self.type!r}, note={self.target_id!r}, weight={self.weight!r})"


@dataclass(frozen=True)
class VisibilityScope:
    """The project, pipeline and time that determine which notes a reader sees."""

    project: int
    pipeline: str = ""
    as_of: float | None = None  # read the store as it was at this time
    worktree: Path | None = None  # the files against which staleness is checked
    now: float = field(default_factory=time.time)

    @property
    def effective_time(self) -> float:
        """The time at which ages and validity periods are evaluated."""
        return self.now if self.as_of is None else self.as_of

    @property
    def sql_bindings(self) -> NamedBindings:
        """The bindings that the SQL predicates of this module require."""
        # Without `as_of` there is no limit, because a clock that was set back leaves notes dated in the future.
        max_created_at = math.inf if self.as_of is None else self.as_of
        return {
            "project": self.project,
            "pipeline": self.pipeline,
            "effective_time": self.effective_time,
            "max_created_at": max_created_at,
        }

    def compute_age_seconds(self, note: Note) -> float:
        """Return the time since `note` was refreshed, or since it was created if the refresh came later."""
        written_at = note.refreshed_at if note.refreshed_at <= self.effective_time else note.created_at
        return max(0.0, self.effective_time - written_at)


def _build_visible_predicate(alias: str) -> str:
    return f"{alias}.project IN (:project, {GLOBAL_PROJECT_ID}) AND {build_visibility_predicate(f'{alias}.pipeline')}"


def _build_started_predicate(alias: str) -> str:
    """Match visible notes that already exist and whose validity period has started."""
    return (
        f"{_build_visible_predicate(alias)} AND {alias}.created_at <= :max_created_at "
        f"AND coalesce({alias}.valid_from <= :effective_time, TRUE)"
    )


# SQL fragments about a note with the alias `n`. The predicates take `VisibilityScope.sql_bindings`.
NOTE_COLUMNS_SQL = (
    "n.seq, n.id, n.project, n.pipeline, n.layer, n.src, n.trust, n.author, n.drift, n.generation, n.length, "
    "n.created_at, n.refreshed_at, n.valid_from, n.valid_to, n.signer, n.is_disputed"
)
IS_VISIBLE_SQL = _build_visible_predicate("n")
# A correction hides a note only from readers that see the correction, so one pipeline cannot remove a fact from the
# rest of its project.
IS_SUPERSEDED_SQL = f"""EXISTS (
    SELECT 1 FROM edges e JOIN notes c ON c.seq = e.src
    WHERE e.dst = n.seq AND e.type IN ('supersedes', 'absorbs') AND {_build_started_predicate("c")}
)"""
IS_CURRENT_SQL = (
    f"{_build_started_predicate('n')} AND coalesce(n.valid_to > :effective_time, TRUE) AND NOT {IS_SUPERSEDED_SQL}"
)


def get_note_by_id(db: DatabaseConnection, scope: VisibilityScope, note_id: str) -> Note | None:
    """Return the visible note with `note_id`, current or not. If several have it, the narrowest scope wins."""
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.id = :id AND {IS_VISIBLE_SQL}
        ORDER BY n.pipeline DESC, n.project DESC LIMIT 1
    """
    return db.fetch_one(Note, sql, scope.sql_bindings | {"id": note_id})


def get_note_in_pipeline(db: DatabaseConnection, project_id: int, pipeline: str, note_id: str) -> Note | None:
    """Return the note that is stored under exactly this project, pipeline and id."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.id = ? AND n.project = ? AND n.pipeline = ?"
    return db.fetch_one(Note, sql, (note_id, project_id, pipeline))


def list_notes_across_pipelines(db: DatabaseConnection, project_id: int, note_id: str) -> list[Note]:
    """Return the project's notes that have `note_id`, from every pipeline."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.id = ? AND n.project = ?"
    return db.fetch_all(Note, sql, (note_id, project_id))


def find_duplicate_note(
    db: DatabaseConnection,
    scope: VisibilityScope,
    digest: bytes,
    *,
    note_id: str | None,
    valid_from: float | None,
    valid_to: float | None,
) -> Note | None:
    """Return the unsuperseded note with this digest and validity period in exactly the scope's project and pipeline.

    If `note_id` is set, only the note with that id matches, so a writer that requests an id always gets it.
    """
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM notes n INDEXED BY notes_by_digest
        WHERE n.digest = :digest AND n.project = :project AND n.pipeline = :pipeline AND coalesce(n.id = :id, TRUE)
          AND n.valid_from IS :valid_from AND n.valid_to IS :valid_to AND NOT {IS_SUPERSEDED_SQL}
        LIMIT 1
    """
    bindings = {**scope.sql_bindings, "digest": digest, "id": note_id, "valid_from": valid_from, "valid_to": valid_to}
    return db.fetch_one(Note, sql, bindings)


def get_canonical_note(db: DatabaseConnection, note: Note) -> Note:
    """Return the note into which `note` was merged, or `note` itself if it was not merged."""
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM edges e JOIN notes n ON n.seq = e.src
        WHERE e.dst = ? AND e.type = 'absorbs' LIMIT 1
    """
    visited_seqs = {note.seq}
    while True:
        absorbing_note = db.fetch_one(Note, sql, (note.seq,))
        if absorbing_note is None or absorbing_note.seq in visited_seqs:
            return note
        note = absorbing_note
        visited_seqs.add(note.seq)


def list_corrections(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> list[Note]:
    """Return the notes that supersede `note`, newest first. The order is the same on every machine."""
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM edges e JOIN notes n ON n.seq = e.src
        WHERE e.dst = :seq AND e.type = 'supersedes' AND {_build_started_predicate("n")}
        ORDER BY n.created_at DESC, n.id
    """
    return db.fetch_all(Note, sql, scope.sql_bindings | {"seq": note.seq})


def get_latest_revision(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> Note:
    """Return the last note in the chain of corrections that starts at `note`. An imported chain may be a cycle."""
    note = get_canonical_note(db, note)
    visited_seqs = {note.seq}
    while True:
        corrections = list_corrections(db, scope, note)
        if not corrections or corrections[0].seq in visited_seqs:
            return note
        visited_seqs.add(corrections[0].seq)
        note = get_canonical_note(db, corrections[0])


def is_note_current(db: DatabaseConnection, scope: VisibilityScope, note: Note) -> bool:
    """Return whether `note` is visible, within its validity period, and neither superseded nor merged."""
    sql = f"SELECT 1 FROM notes n WHERE n.seq = :seq AND {IS_CURRENT_SQL}"
    return bool(db.execute(sql, scope.sql_bindings | {"seq": note.seq}).get)


def has_edge(db: DatabaseConnection, source: Note, edge_type: StoredEdgeType, target: Note) -> bool:
    """Return whether an edge of `edge_type` leads from `source` to `target`."""
    sql = "SELECT 1 FROM edges WHERE src = ? AND type = ? AND dst = ?"
    return bool(db.execute(sql, (source.seq, edge_type, target.seq)).get)


def get_note_content(db: DatabaseConnection, note: Note) -> str:
    """Return the whole text of `note`, joined from its passages."""
    rows = db.execute("SELECT text FROM passages WHERE note = ? ORDER BY start", (note.seq,))
    return "".join(text for (text,) in rows)


def list_passage_ids(db: DatabaseConnection, note: Note) -> list[int]:
    """Return the ids by which the search indexes know the passages of `note`."""
    return [passage_id for (passage_id,) in db.execute("SELECT id FROM passages WHERE note = ?", (note.seq,))]


def get_first_passage(db: DatabaseConnection, note: Note) -> str:
    """Return the text of the first passage, which for a short note is its whole content."""
    return str(db.execute("SELECT text FROM passages WHERE note = ? AND start = 0", (note.seq,)).get)


def get_raw_content(db: DatabaseConnection, note: Note) -> str | None:
    """Return the content as it was before terminal output was filtered out, or None if nothing was."""
    text: str | None = db.execute("SELECT text FROM raw_contents WHERE note = ?", (note.seq,)).get
    return text


def get_written_content(db: DatabaseConnection, note: Note) -> str:
    """Return the content as it was written, which is what a signature covers."""
    return get_raw_content(db, note) or get_note_content(db, note)


def list_note_files(db: DatabaseConnection, note: Note) -> list[str]:
    """Return the entries that writers of `note` passed as `files`."""
    return [path for (path,) in db.execute("SELECT path FROM note_files WHERE note = ?", (note.seq,))]


def list_outgoing_edges(db: DatabaseConnection, note: Note) -> list[NoteEdge]:
    """Return the edges that start at `note`, whether or not a reader sees their targets."""
    sql = "SELECT e.type, n.id AS target_id, e.weight FROM edges e JOIN notes n ON n.seq = e.dst WHERE e.src = ?"
    return db.fetch_all(NoteEdge, sql, (note.seq,))
