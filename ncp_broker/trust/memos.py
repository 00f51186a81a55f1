"""The `memos` table: task results that stay valid while the notes that they depend on are current."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.notes import file_references, note_records
from ncp_broker.notes.note_records import NOTE_COLUMNS_SQL, Note, VisibilityScope
from ncp_broker.store import counters
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_visibility_predicate
from ncp_sidecar.jsonrpc import JsonObject


class NewMemo(NamedTuple):
    """A task result to store."""

    signature: str  # the lookup key, not a cryptographic signature
    task: str
    result_summary: str
    estimated_output_tokens: int  # what a hit saves


class Memo(NamedTuple):
    """A stored task result."""

    seq: int
    signature: str
    task: str
    result_summary: str
    estimated_output_tokens: int
    author: str
    created_at: float
    hit_count: int

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "signature": self.signature,
            "task": self.task,
            "result_summary": self.result_summary,
            "output_tokens_est": self.estimated_output_tokens,
            "written_by": self.author,
            "created_at": self.created_at,
            "hit_count": self.hit_count,
        }


def compute_task_signature(task: str, context: str) -> str:
    """Return the default key of a memo: a digest that ignores case and whitespace. It is a stored format."""
    text = _normalize_text(task)
    if normalized_context := _normalize_text(context):
        text += f"||{normalized_context}"
    return hashlib.sha256(text.encode()).hexdigest()


def save_memo(
    db: DatabaseConnection,
    scope: VisibilityScope,
    memo: NewMemo,
    dependencies: Sequence[Note],
    *,
    author: str,
    chat_id: int,
) -> None:
    """Store `memo`, replacing any with the same signature in the project and pipeline of `scope`."""
    bindings: NamedBindings = {
        "project": scope.project,
        "pipeline": scope.pipeline,
        "signature": memo.signature,
        "task": memo.task,
        "result": memo.result_summary,
        "tokens": memo.estimated_output_tokens,
        "author": author,
        "now": db.clock(),
        "chat": chat_id,
    }
    db.execute("DELETE FROM memos WHERE (project, pipeline, signature) = (:project, :pipeline, :signature)", bindings)
    sql = """
        INSERT INTO memos (
            project, pipeline, signature, task, result_summary, output_tokens_est, written_by, created_at, hit_count,
            chat
        ) VALUES (:project, :pipeline, :signature, :task, :result, :tokens, :author, :now, 0, :chat)
    """
    db.execute(sql, bindings)
    memo_seq = db.last_insert_rowid()
    sql = "INSERT OR IGNORE INTO memo_notes (memo, note) VALUES (?, ?)"
    db.executemany(sql, [(memo_seq, note.seq) for note in dependencies])


def find_memo(db: DatabaseConnection, scope: VisibilityScope, signature: str) -> Memo | None:
    """Return the memo with `signature`, valid or not. A pipeline's memo takes precedence over the project's."""
    sql = f"""
        SELECT seq, signature, task, result_summary, output_tokens_est AS estimated_output_tokens,
               written_by AS author, created_at, hit_count
        FROM memos WHERE project = :project AND {build_visibility_predicate("pipeline")} AND signature = :signature
        ORDER BY pipeline DESC LIMIT 1
    """
    return db.fetch_one(Memo, sql, {"project": scope.project, "pipeline": scope.pipeline, "signature": signature})


def list_memo_dependencies(db: DatabaseConnection, memo: Memo) -> list[Note]:
    """Return the notes that `memo` depends on. A merged note is replaced by the one that absorbed it."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM memo_notes m JOIN notes n ON n.seq = m.note WHERE m.memo = ?"
    return [note_records.get_canonical_note(db, note) for note in db.fetch_all(Note, sql, (memo.seq,))]


def get_invalidation_reason(
    db: DatabaseConnection, scope: VisibilityScope, memo: Memo, dependencies: Sequence[Note], max_age_hours: float
) -> str | None:
    """Return why `memo` is no longer valid, as a clause for the model, or None if it is valid."""
    stale_files_by_seq = file_references.find_stale_files(db, scope, [note.seq for note in dependencies])
    for note in dependencies:
        if not note_records.is_note_current(db, scope, note):
            return f"note {note.id} is superseded or has expired"
        if note.seq in stale_files_by_seq:
            return f"note {note.id} is stale"
        if note.is_disputed:
            return f"note {note.id} is disputed"
    if db.clock() - memo.created_at > max_age_hours * 3600:
        return f"it is over {max_age_hours:g} hours old"
    return None


def record_memo_lookup(db: DatabaseConnection, owner: counters.CounterOwner, hit: Memo | None) -> None:
    """Count a hit on the memo `hit`, or a miss if it is None."""
    if not hit:
        counters.increment_counter(db, owner, "memo_misses")
        return
    counters.increment_counter(db, owner, "memo_hits")
    counters.increment_counter(db, owner, "memo_tokens", hit.estimated_output_tokens)
    db.execute("UPDATE memos SET hit_count = hit_count + 1 WHERE seq = ?", (hit.seq,))


def get_memo_statistics(db: DatabaseConnection, project_id: int, pipeline: str) -> dict[str, int]:
    """Return the lookup totals of `pipeline`, or of the whole project if it is '', in their public JSON form."""
    totals = counters.get_counter_totals(db, project_id, pipeline)
    return {
        "hits": totals.get("memo_hits", 0),
        "misses": totals.get("memo_misses", 0),
        "estimated_tokens_saved": totals.get("memo_tokens", 0),
    }


def _normalize_text(text: str) -> str:
    return " ".join(text.lower().split())
