"""The `tombstones` table: a record of each erasure and revocation that is in effect in this store.

A tombstone identifies a record by a digest of its id and creation time, never of its content. So it reveals no erased
text, and does not match a later record with the same text or id. A backup contains the tombstones that preceded it, so
the tombstones that it lacks are those that a restore must apply.
"""

import hashlib
import json
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple, Self

from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection

TOMBSTONES_TOPIC = "tombstones"  # published after a transaction that added one

_NOTE_ID_PREFIX_LENGTH = 118  # sync truncates a longer id to make room for its suffix


class TombstoneKind(StrEnum):
    """What a tombstone stands for. The values are a stored format."""

    NOTE = "note"
    MESSAGE = "message"
    CHAT = "chat"
    TURN = "turn"
    MEMO = "memo"
    OUTCOME = "outcome"
    PROJECT = "project"
    REVOCATION = "revocation"


class Tombstone(NamedTuple):
    """One erasure or revocation. The field names are a stored format."""

    kind: str  # a `TombstoneKind`
    key: str  # a digest, or the id of a revoked identity
    created_at: float
    detail: str = ""  # for the revocation of a local identity, JSON with its `public_key` and `label`


class RecordKey(NamedTuple):
    """The identity of a record, which is the same in every backup and export and on every machine."""

    kind: TombstoneKind
    name: str  # the record's id, a chat's address, or a memo's author
    pipeline: str = ""  # for a note, turn or memo
    created_at_microseconds: int = 0  # 0 for a message, whose id is never reused

    @classmethod
    def from_columns(cls, kind: TombstoneKind, name: str, pipeline: str, created_at: float) -> Self:
        """Return the key of a record that was created at `created_at`, in seconds."""
        return cls(kind, name, pipeline, int(created_at * 1_000_000))

    def compute_digest(self, project_uid: str = "") -> str:
        """Return the `key` of a tombstone for every copy of the record, or with `project_uid` for one project's."""
        name = self.name
        if self.kind == TombstoneKind.NOTE:  # sync adds this suffix when an older note has the same id
            name = name.removesuffix(f"#{self.created_at_microseconds % 10**9:09}")[:_NOTE_ID_PREFIX_LENGTH]
        key_json = json.dumps([self.kind, name, self.pipeline, self.created_at_microseconds, project_uid])
        return hashlib.blake2b(key_json.encode(), digest_size=16).hexdigest()

    def list_digests(self, project_uids: Iterable[str]) -> list[str]:
        """Return every `key` that a tombstone of this record may have, in a project with `project_uids`."""
        return [self.compute_digest(uid) for uid in ("", *project_uids)]


def is_record_erased(db: DatabaseConnection, project_id: int, key: RecordKey) -> bool:
    """Return whether the record `key` was erased. The records of a project that was erased as a whole are not."""
    if not db.execute("SELECT 1 FROM tombstones LIMIT 1").get:
        return False
    digests = key.list_digests(projects.list_project_uids(db, project_id))
    return any(db.execute("SELECT 1 FROM tombstones WHERE key = ? LIMIT 1", (digest,)).get for digest in digests)


def compute_project_digest(uid: str) -> str:
    """Return the `key` of the tombstone of the project `uid`."""
    return RecordKey(TombstoneKind.PROJECT, uid).compute_digest()


def is_project_erased(db: DatabaseConnection, uid: str) -> bool:
    """Return whether the project `uid` was erased as a whole."""
    return bool(db.execute("SELECT 1 FROM tombstones WHERE key = ? LIMIT 1", (compute_project_digest(uid),)).get)


def find_revocation_time(db: DatabaseConnection, identity_id: str) -> float | None:
    """Return when an identity was revoked, even if the `identities` table lacks it, or None if it never was."""
    sql = "SELECT min(created_at) FROM tombstones WHERE key = ? AND kind = ?"
    revoked_at: float | None = db.execute(sql, (identity_id, TombstoneKind.REVOCATION)).get
    return revoked_at


def insert_tombstones(db: DatabaseConnection, tombstones: Iterable[Tombstone]) -> None:
    """Insert those of `tombstones` that the table lacks. `Store` saves them to the tombstone file after the commit."""
    sql = "INSERT OR IGNORE INTO tombstones (kind, key, created_at, detail) VALUES (?, ?, ?, ?)"
    db.executemany(sql, tombstones)
    db.publish_after_commit(TOMBSTONES_TOPIC)


def has_tombstone(db: DatabaseConnection, tombstone: Tombstone) -> bool:
    """Return whether `tombstone` is already in effect in this store."""
    sql = "SELECT 1 FROM tombstones WHERE key = ? AND created_at = ?"
    return bool(db.execute(sql, (tombstone.key, tombstone.created_at)).get)


def list_tombstones(db: DatabaseConnection, after_seq: int = 0) -> list[Tombstone]:
    """Return the tombstones whose `seq` exceeds `after_seq`, oldest first."""
    sql = "SELECT kind, key, created_at, detail FROM tombstones WHERE seq > ? ORDER BY seq"
    return db.fetch_all(Tombstone, sql, (after_seq,))


def get_last_tombstone_seq(db: DatabaseConnection) -> int:
    """Return the `seq` of the newest tombstone, or 0 if there is none."""
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM tombstones").get)
