"""Every write to the table `edges`."""

from collections.abc import Iterable
from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection


class MergeEdge(NamedTuple):
    """An `absorbs` edge, which hides a duplicate behind its canonical note."""

    canonical_seq: int
    duplicate_seq: int


def insert_edge(db: DatabaseConnection, source_seq: int, edge_type: str, target_seq: int, weight: float) -> bool:
    """Insert an edge, and return whether it is new. An existing edge keeps its weight."""
    sql = "INSERT OR IGNORE INTO edges (src, type, dst, weight) VALUES (?, ?, ?, ?)"
    db.execute(sql, (source_seq, edge_type, target_seq, weight))
    return bool(db.changes())


def delete_edge(db: DatabaseConnection, source_seq: int, edge_type: str, target_seq: int) -> None:
    """Delete an edge. Other machines are not told."""
    db.execute("DELETE FROM edges WHERE src = ? AND type = ? AND dst = ?", (source_seq, edge_type, target_seq))


def convert_corrections_to_disputes(db: DatabaseConnection, note_seq: int) -> list[int]:
    """Keep unverified notes from hiding a note that has become the user's. Return those that now dispute it."""
    sql = """
        DELETE FROM edges WHERE dst = ? AND type IN ('supersedes', 'absorbs')
        AND (SELECT n.src FROM notes n WHERE n.seq = edges.src) != 'user_verified' RETURNING src, type
    """
    source_seqs = [seq for seq, edge_type in list(db.execute(sql, (note_seq,))) if edge_type == "supersedes"]
    for source_seq in source_seqs:
        insert_edge(db, source_seq, "disputes", note_seq, 1)
    return source_seqs


def insert_merge_edges(db: DatabaseConnection, edges: Iterable[MergeEdge], merged_at: float) -> None:
    """Insert `absorbs` edges. `merged_at` is the start time of the consolidation run, which identifies it."""
    sql = "INSERT OR REPLACE INTO edges (src, type, dst, weight, merged_at) VALUES (?, 'absorbs', ?, 1, ?)"
    db.executemany(sql, [(edge.canonical_seq, edge.duplicate_seq, merged_at) for edge in edges])


def delete_merge_edges(db: DatabaseConnection, edges: Iterable[MergeEdge]) -> None:
    """Delete `absorbs` edges.

    Each correction of a canonical note is first copied to its duplicate, or the outdated fact would become current.
    """
    bindings = [edge._asdict() for edge in edges]
    copy_corrections_sql = """
        INSERT OR IGNORE INTO edges (src, type, dst, weight)
        SELECT src, type, :duplicate_seq, weight FROM edges WHERE dst = :canonical_seq AND type = 'supersedes'
    """
    db.executemany(copy_corrections_sql, bindings)
    db.executemany(
        "DELETE FROM edges WHERE src = :canonical_seq AND type = 'absorbs' AND dst = :duplicate_seq", bindings
    )
