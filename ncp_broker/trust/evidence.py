"""The `evidence` table: observations for or against notes and authors, which calibration applies once each."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import Note
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate

EvidenceKind = Literal["outcome", "dissent", "reward"]

EVIDENCE_TOPIC = "evidence"

_FROM_PENDING_EVIDENCE = f"""
    FROM evidence e INDEXED BY pending_evidence LEFT JOIN notes n ON n.seq = e.note
    WHERE NOT e.is_applied AND e.project = :project AND {build_inclusive_predicate("coalesce(n.pipeline, '')")}
"""


class Evidence(NamedTuple):
    """One observation about a note, an author or both."""

    seq: int
    kind: EvidenceKind
    note_seq: int | None
    author: str | None  # whose reputation it affects
    amount: float  # in units of an outcome of weight 1; negative if it counts against


def insert_evidence(
    db: DatabaseConnection,
    project_id: int,
    kind: EvidenceKind,
    source: str,
    note: Note | None,
    author: str | None,
    amount: float,
) -> bool:
    """Insert pending evidence. Return False if `source` has already given evidence on the same subject.

    Evidence on a merged note goes to the note that absorbed it.
    """
    note_seq = note_records.get_canonical_note(db, note).seq if note else None
    sql = """
        INSERT OR IGNORE INTO evidence (project, kind, source, note, author, amount, is_applied)
        VALUES (?, ?, ?, ?, ?, ?, FALSE)
    """
    db.execute(sql, (project_id, kind, source, note_seq, author, amount))
    db.publish_after_commit(EVIDENCE_TOPIC)
    return bool(db.changes())


def mark_evidence_applied(db: DatabaseConnection, seqs: Sequence[int]) -> None:
    """Record that calibration has applied the evidence with these `seqs`."""
    sql = "UPDATE evidence SET is_applied = TRUE WHERE seq IN (SELECT value FROM json_each(?))"
    db.execute(sql, (json.dumps(seqs),))


def list_pending_evidence(
    db: DatabaseConnection, project_id: int, pipeline: str, *, after_seq: int, limit: int
) -> list[Evidence]:
    """Return up to `limit` unapplied rows that follow `after_seq`, oldest first."""
    sql = f"""
        SELECT e.seq, e.kind, e.note AS note_seq, e.author, e.amount {_FROM_PENDING_EVIDENCE}
        AND e.seq > :after_seq ORDER BY e.seq LIMIT {limit}
    """
    bindings: NamedBindings = {"project": project_id, "pipeline": pipeline, "after_seq": after_seq}
    return db.fetch_all(Evidence, sql, bindings)


def count_pending_evidence(db: DatabaseConnection, project_id: int, pipeline: str = "") -> int:
    """Count the unapplied rows of `pipeline`, or of the whole project if `pipeline` is ''."""
    sql = f"SELECT count(*) {_FROM_PENDING_EVIDENCE}"
    return int(db.execute(sql, {"project": project_id, "pipeline": pipeline}).get)


def has_self_reported_success(db: DatabaseConnection, note: Note) -> bool:
    """Return whether the note's own author has reported a success for it. Such evidence has no `author`."""
    sql = "SELECT 1 FROM evidence WHERE note = ? AND kind = 'outcome' AND author IS NULL LIMIT 1"
    return bool(db.execute(sql, (note.seq,)).get)
