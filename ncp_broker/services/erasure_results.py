"""The results of erasures, and their public and stored JSON forms."""

import collections
from typing import NamedTuple, Self

from ncp_broker.store.erasure_targets import ErasureKind
from ncp_sidecar.jsonrpc import JsonObject

REPORTED_TABLES = ("notes", "chats", "messages", "turns", "memos")


class ErasureSummary(NamedTuple):
    """The effect of an erasure on the store."""

    kind: ErasureKind
    row_counts: dict[str, int]  # keyed by table name
    restored_note_ids: list[str]  # current again, because the erased note had superseded them
    is_replicated: bool

    def add_batches(self, batches: ErasureSummary) -> Self:
        """Return this summary with the effect of the `batches` that were erased before it."""
        row_counts = collections.Counter(self.row_counts) + collections.Counter(batches.row_counts)
        return self._replace(
            row_counts={table: row_counts[table] for table in REPORTED_TABLES if row_counts[table]},
            is_replicated=self.is_replicated or batches.is_replicated,
        )

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "kind": self.kind,
            "erased": self.row_counts,
            "served_again": self.restored_note_ids,
            "is_shared": self.is_replicated,
        }


class ErasurePreview(NamedTuple):
    """The result of a dry run."""

    summary: ErasureSummary
    project_root: str


class ErasureResult(NamedTuple):
    """The result of an erasure. It is stored under the idempotency key, so it must not name what was erased."""

    summary: ErasureSummary
    cleaned_backup_count: int
    unreadable_backup_names: list[str]

    def to_json(self) -> JsonObject:
        """Return the public and stored JSON form."""
        return {
            "backups": self.cleaned_backup_count,
            "unreadable_backups": self.unreadable_backup_names,
            **self.summary.to_json(),
        }

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        """Parse the result of `to_json`."""
        summary = ErasureSummary(ErasureKind(data["kind"]), data["erased"], data["served_again"], data["is_shared"])
        return cls(summary, data["backups"], data["unreadable_backups"])


class ClearResult(NamedTuple):
    """The result of clearing a table, with the backup that undoes it."""

    row_count: int
    backup_path: str

    def to_json(self) -> JsonObject:
        """Return the public and stored JSON form."""
        return {"erased": self.row_count, "backup": self.backup_path}
