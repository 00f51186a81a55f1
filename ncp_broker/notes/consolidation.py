"""Merging of duplicate notes. A duplicate is only hidden behind its canonical note, so every run can be undone."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ncp_broker.notes import edge_writer
from ncp_broker.notes.disputes import DISPUTED_SEQS_SQL, DISPUTING_SEQS_SQL
from ncp_broker.notes.edge_writer import MergeEdge
from ncp_broker.notes.full_text_search import STOP_WORDS
from ncp_broker.notes.note_records import IS_CURRENT_SQL, NOTE_COLUMNS_SQL, Note, VisibilityScope
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_exact_predicate

_SCAN_BATCH_SIZE = 250
_IGNORED_PREFIXES = ("note:", "fyi:", "fyi,", "reminder:")


class MergePlan(NamedTuple):
    """A note to keep, and the duplicates to hide behind it."""

    canonical_note: Note
    duplicates: list[Note]


class _ScannedNote(NamedTuple):
    seq: int
    pipeline: str
    layer: str
    valid_from: float | None
    valid_to: float | None
    files: str | None
    content: str

    def compute_merge_key(self) -> bytes:
        """Return a digest that is equal for notes that may be merged."""
        content = normalize_for_merge(self.content)
        key = (self.pipeline, self.layer, self.valid_from, self.valid_to, self.files, content)
        return hashlib.blake2b(repr(key).encode(), digest_size=16).digest()


def normalize_for_merge(text: str) -> str:
    """Remove from `text` only what cannot change its meaning. This is far stricter than result deduplication."""
    text = text.strip()
    if "\n" in text:  # it may be code, in which case and indentation are significant
        return "\n".join(line.rstrip() for line in text.splitlines())
    if '"' in text or "`" in text:
        return text
    has_final_punctuation = text.endswith((".", "!")) and text[-2:-1].isalnum()
    words = text[:-1].split() if has_final_punctuation else text.split()
    if words and words[0].lower() in _IGNORED_PREFIXES:
        del words[0]
    # Case distinguishes `-d` from `-D`, `Mb` from `MB` and one identifier from another. It is insignificant at the
    # start of a sentence, and in a text that is all upper case or all title case.
    if text.isupper() or text.istitle():
        words = [_fold_case(word) for word in words]
    elif words:
        words[0] = _fold_case(words[0])
    return " ".join(word for word in words if word != "the")


def _fold_case(word: str) -> str:
    """Return `word` in lower case, unless it may be an identifier or an acronym."""
    if not word.isalpha():
        return word
    if word.istitle() or (word.isupper() and (len(word) > 3 or word.lower() in STOP_WORDS)):
        return word.lower()
    return word


@dataclass
class DuplicateScanner:
    """One pass over a project's notes, in batches, that groups the notes with equal merge keys."""

    project_id: int
    pipeline: str  # '' scans every pipeline
    scanned_count: int = 0
    _last_seq: int = 0
    _seqs_by_merge_key: dict[bytes, list[int]] = field(default_factory=dict)

    def scan_next_batch(self, db: DatabaseConnection) -> bool:
        """Scan the next notes, and return False if there were none left."""
        sql = f"""
            SELECT n.seq, n.pipeline, n.layer, n.valid_from, n.valid_to,
                   (SELECT group_concat(path) FROM note_files WHERE note = n.seq) AS files,
                   (SELECT group_concat(text, '' ORDER BY start) FROM passages WHERE note = n.seq) AS content
            FROM notes n NOT INDEXED
            WHERE n.seq > :last_seq AND n.project = :project AND {build_exact_predicate("n.pipeline")}
            ORDER BY n.seq LIMIT {_SCAN_BATCH_SIZE}
        """
        bindings: NamedBindings = {"last_seq": self._last_seq, "project": self.project_id, "pipeline": self.pipeline}
        notes = db.fetch_all(_ScannedNote, sql, bindings)
        for note in notes:
            self._seqs_by_merge_key.setdefault(note.compute_merge_key(), []).append(note.seq)
            self._last_seq = note.seq
        self.scanned_count += len(notes)
        return bool(notes)

    @property
    def duplicate_groups(self) -> list[list[int]]:
        """The `seq` values of each group of two or more scanned notes."""
        return [group for group in self._seqs_by_merge_key.values() if len(group) > 1]


def plan_merge(db: DatabaseConnection, project_id: int, note_seqs: list[int]) -> MergePlan | None:
    """Choose the canonical note of a duplicate group, or return None if fewer than two of its notes can be merged.

    The order of preference is user-verified, signed, most trusted, newest. Both sides of a dispute, decisions and
    notes that have a correction are never merged.
    """
    pipeline = db.execute("SELECT pipeline FROM notes WHERE seq = ?", (note_seqs[0],)).get or ""
    sql = f"""
        SELECT {NOTE_COLUMNS_SQL} FROM json_each(:note_seqs) CROSS JOIN notes n ON n.seq = value
        WHERE {IS_CURRENT_SQL} AND NOT n.is_disputed AND NOT EXISTS (SELECT 1 FROM decisions WHERE note = n.seq)
          AND NOT EXISTS (SELECT 1 FROM edges WHERE dst = n.seq AND type = 'supersedes')
          AND n.seq NOT IN ({DISPUTED_SEQS_SQL} UNION ALL {DISPUTING_SEQS_SQL})
    """
    scope = VisibilityScope(project_id, pipeline, now=db.clock())
    notes = db.fetch_all(Note, sql, scope.sql_bindings | {"note_seqs": json.dumps(note_seqs)})
    if len(notes) < 2:
        return None
    notes.sort(key=lambda note: (note.is_user_verified, bool(note.signer), note.trust, note.refreshed_at))
    *duplicates, canonical_note = notes
    return MergePlan(canonical_note, duplicates)


def merge_duplicate_groups(
    db: DatabaseConnection, project_id: int, groups: Iterable[list[int]], merged_at: float, *, dry_run: bool
) -> list[MergePlan]:
    """Plan the merge of each group, and apply the plans unless `dry_run`. `merged_at` is the start time of the run."""
    plans = [plan for group in groups if (plan := plan_merge(db, project_id, group))]
    if not dry_run:
        edges = [MergeEdge(plan.canonical_note.seq, duplicate.seq) for plan in plans for duplicate in plan.duplicates]
        edge_writer.insert_merge_edges(db, edges, merged_at)
    return plans


def undo_last_consolidation(db: DatabaseConnection, project_id: int, pipeline: str, *, dry_run: bool) -> int:
    """Restore the notes that the most recent run merged, and return their count."""
    sql = f"""
        WITH merges AS (
            SELECT e.src, e.dst, e.merged_at FROM edges e CROSS JOIN notes n ON n.seq = e.dst
            WHERE e.type = 'absorbs' AND n.project = :project AND {build_exact_predicate("n.pipeline")}
        )
        SELECT src AS canonical_seq, dst AS duplicate_seq FROM merges
        WHERE merged_at = (SELECT max(merged_at) FROM merges)
    """
    edges = db.fetch_all(MergeEdge, sql, {"project": project_id, "pipeline": pipeline})
    if not dry_run:
        edge_writer.delete_merge_edges(db, edges)
    return len(edges)
