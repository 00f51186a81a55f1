"""Storage of a chat's attempts at a conflicting tool call, so that the call is denied only once."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.store.connection import DatabaseConnection

type KeyPart = str | int | ClaimTarget | Sequence[KeyPart] | None

RETENTION_SECONDS = 86_400


class AttemptStage(IntEnum):
    """The progress of one conflict. The values are stored in `conflict_attempts.attempt_count`."""

    NEW = 0
    DENIED = 1
    ALLOWED = 2  # whoever had to be notified has been, so later attempts pass silently


class ConflictAttempt(NamedTuple):
    """The stage of a conflict, and the time at which it reached that stage."""

    stage: AttemptStage = AttemptStage.NEW
    attempted_at: float = 0.0


def compute_attempt_key(*parts: KeyPart) -> bytes:
    """Return the key that identifies `parts`. It is a digest, because a command may contain a secret."""
    return hashlib.blake2b(_serialize_key_part(parts).encode(), digest_size=16).digest()


def _serialize_key_part(part: KeyPart) -> str:
    """Return the text that is hashed for `part`. The digests are stored, so this format must not change."""
    if part is None or isinstance(part, str | int):
        return repr(part)
    if isinstance(part, ClaimTarget):
        return f"Target(worktree={part.worktree!r}, pattern={part.pattern!r})"
    items = ", ".join(map(_serialize_key_part, part))
    if isinstance(part, list):
        return f"[{items}]"
    return f"({items},)" if len(part) == 1 else f"({items})"


def get_conflict_attempt(db: DatabaseConnection, key: bytes) -> ConflictAttempt:
    """Return the last attempt that was recorded under `key`, or one at the stage `NEW`."""
    sql = "SELECT attempt_count AS stage, attempted_at FROM conflict_attempts WHERE key = ?"
    return db.fetch_one(ConflictAttempt, sql, (key,)) or ConflictAttempt()


def record_conflict_attempt(db: DatabaseConnection, key: bytes, stage: AttemptStage) -> None:
    """Record that the conflict `key` has now reached `stage`."""
    sql = "INSERT OR REPLACE INTO conflict_attempts (key, attempt_count, attempted_at) VALUES (?, ?, ?)"
    db.execute(sql, (key, stage, db.clock()))


def delete_expired_rows(db: DatabaseConnection) -> None:
    """Delete the attempts that are older than `RETENTION_SECONDS`."""
    db.execute("DELETE FROM conflict_attempts WHERE attempted_at < ?", (db.clock() - RETENTION_SECONDS,))
