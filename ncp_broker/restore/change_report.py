"""The comparison of the store with what a restore would make of it."""

import collections
from typing import NamedTuple

from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import JsonObject

type RecordKeysByTable = dict[str, set[tuple[str, str]]]  # the project root and the key of each record

# For each reported table, the columns that identify a record within its project.
_KEY_COLUMNS_BY_TABLE = {
    "notes": "id, pipeline, created_at",
    "messages": "id",
    "turns": "id, pipeline, created_at",
    "memos": "signature, pipeline, created_at",
    "outcomes": "id, created_at",
    "chats": "address",
}


class ProjectChange(NamedTuple):
    """The records of one project that a restore removes and recovers, counted by table."""

    root: str  # '' for the global notes
    lost_counts: dict[str, int]
    recovered_counts: dict[str, int]
    is_shared: bool

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "project": self.root or None,
            "lost": self.lost_counts,
            "recovered": self.recovered_counts,
            "is_shared": self.is_shared,
        }


def list_records(db: DatabaseConnection) -> RecordKeysByTable:
    """Return the keys of the records in `db`, for `compare_records`."""
    return {table_name: _read_record_keys(db, table_name) for table_name in _KEY_COLUMNS_BY_TABLE}


def compare_records(previous_records: RecordKeysByTable, restored: DatabaseConnection) -> list[ProjectChange]:
    """Return the projects whose records in `restored` differ from `previous_records`, in order of root."""
    lost_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    recovered_counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for table_name, previous_keys in previous_records.items():
        restored_keys = _read_record_keys(restored, table_name)
        for root, _key in previous_keys - restored_keys:
            lost_counts[root][table_name] += 1
        for root, _key in restored_keys - previous_keys:
            recovered_counts[root][table_name] += 1
    shared_roots = {
        root
        for project_id, root in projects.list_projects(restored)
        if projects.is_project_shared(restored, project_id)
    }
    return [
        ProjectChange(root, dict(lost_counts[root]), dict(recovered_counts[root]), root in shared_roots)
        for root in sorted(lost_counts.keys() | recovered_counts.keys())
    ]


def list_lost_identities(current: DatabaseConnection, restored: DatabaseConnection) -> list[str]:
    """Return the label, or else the id, of each local identity that only `current` has."""
    restored_ids = {identity_id for (identity_id,) in restored.execute("SELECT id FROM identities")}
    sql = "SELECT id, coalesce(label, id) FROM identities WHERE source_project IS NULL ORDER BY created_at"
    return [name for identity_id, name in current.execute(sql) if identity_id not in restored_ids]


def _read_record_keys(db: DatabaseConnection, table_name: str) -> set[tuple[str, str]]:
    """Name each record's project by its root, which is the same in both stores once they are aligned."""
    sql = f"""
        SELECT (SELECT root FROM projects p WHERE p.id = t.project), json_array({_KEY_COLUMNS_BY_TABLE[table_name]})
        FROM {table_name} t
    """
    return set(db.execute(sql))
