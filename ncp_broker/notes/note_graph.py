"""The graph of a project's notes and edges, as `ncp graph` and the dashboard draw it."""

import dataclasses
from typing import NamedTuple

from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import NOTE_COLUMNS_SQL, Note, VisibilityScope
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate

_LABEL_CHARACTERS = 120


class GraphEdge(NamedTuple):
    """An edge between two nodes."""

    source_seq: int
    target_seq: int
    type: str
    weight: float


class GraphNode(NamedTuple):
    """A note at either end of an edge."""

    name: str  # unique in the graph
    note: Note
    label: str  # the start of the content
    is_current: bool


class NoteGraph(NamedTuple):
    """The newest edges of a project, and their nodes."""

    nodes_by_seq: dict[int, GraphNode]
    edges: list[GraphEdge]
    is_complete: bool


def load_note_graph(db: DatabaseConnection, scope: VisibilityScope, max_edges: int) -> NoteGraph:
    """Return up to `max_edges` edges, from the newest notes first. A scope without a pipeline includes them all."""
    sql = f"""
        SELECT e.src AS source_seq, e.dst AS target_seq, e.type, e.weight
        FROM edges e CROSS JOIN notes n ON n.seq = e.src
        WHERE n.project = :project AND {build_inclusive_predicate("n.pipeline")}
          AND coalesce(n.created_at <= :as_of, TRUE)
        ORDER BY e.src DESC LIMIT :limit
    """
    bindings: NamedBindings = {
        "project": scope.project,
        "pipeline": scope.pipeline,
        "as_of": scope.as_of,
        "limit": max_edges + 1,
    }
    rows = db.fetch_all(GraphEdge, sql, bindings)
    edges = rows[:max_edges]
    note_seqs = sorted({seq for edge in edges for seq in (edge.source_seq, edge.target_seq)})
    nodes_by_seq = {seq: _load_node(db, scope, seq) for seq in note_seqs}
    return NoteGraph(nodes_by_seq, edges, is_complete=len(rows) <= max_edges)


def _load_node(db: DatabaseConnection, scope: VisibilityScope, note_seq: int) -> GraphNode:
    (note,) = db.fetch_all(Note, f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.seq = ?", (note_seq,))
    note_scope = dataclasses.replace(scope, pipeline=note.pipeline or scope.pipeline)
    return GraphNode(
        # Programs reuse the same ids in each pipeline, so the id of another pipeline's note is qualified.
        name=note.id if note.pipeline in ("", scope.pipeline) else f"{note.pipeline}/{note.id}",
        note=note,
        label=note_records.get_first_passage(db, note)[:_LABEL_CHARACTERS],
        is_current=note_records.is_note_current(db, note_scope, note),
    )
