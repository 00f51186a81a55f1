"""The `project_fingerprints` table: what recognizes each project on disk, and where it has been."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ncp_broker.os_compat.file_ids import FileId
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.fingerprints import Fingerprint
from ncp_broker.worktree.project_discovery import RootPeriod, convert_uri_to_path, format_root
from ncp_sidecar.jsonrpc import serialize_json

_MAX_HISTORY_ENTRIES = 16

_SELECT_RECORDS = """
    SELECT id, uid, root, coalesce(fingerprint, 'null'), coalesce(history, '{}')
    FROM projects LEFT JOIN project_fingerprints ON project = id WHERE id
"""


@dataclass
class ProjectHistory:
    """A project's past, oldest first. The field names are a stored format."""

    former_root_uris: list[str] = field(default_factory=list)
    former_identities: list[str] = field(default_factory=list)  # of the directories that a copy or a clone replaced
    departures: list[tuple[str, float]] = field(default_factory=list)  # each root that it left, and when NCP noticed
    related_uids: list[str] = field(default_factory=list)  # the projects that this one may be


@dataclass
class ProjectRecord:
    """A project with its fingerprint. One from release 0.1.0 or from an import has none until it is first seen."""

    id: int
    uid: str
    root: str
    fingerprint: Fingerprint | None
    history: ProjectHistory

    @property
    def last_path(self) -> Path:
        """The path at which the project was last known to be."""
        if self.fingerprint:
            return self.fingerprint.root_path
        if self.history.former_root_uris:
            return convert_uri_to_path(self.history.former_root_uris[-1])
        return Path(self.root)

    @property
    def is_displaced(self) -> bool:
        """Whether another project has taken `last_path`, so that `root` is only a label."""
        return bool(re.search(r"#\d+$", self.root)) and self.root != format_root(self.last_path)

    @property
    def exists_at_root(self) -> bool:
        """Whether the project's repository or directory is at its root. This reads the disk."""
        if self.is_displaced:
            return False
        if self.fingerprint:
            return self.fingerprint.exists_at_root
        return self.last_path.is_absolute() and self.last_path.is_dir()


class StoredSignature(NamedTuple):
    """A project, and the `DiskSignature` at its last observation."""

    project_id: int
    identity: str
    state: str


def find_stored_signature(db: DatabaseConnection, root: str) -> StoredSignature | None:
    """Return the signature of the project at `root`, or None if there is none or it has no fingerprint."""
    sql = """
        SELECT id AS project_id, fingerprint ->> 'identity' AS identity, fingerprint ->> 'state' AS state
        FROM projects JOIN project_fingerprints ON project = id WHERE root = ? AND fingerprint != 'null'
    """
    return db.fetch_one(StoredSignature, sql, (root,))


def list_project_records(db: DatabaseConnection) -> list[ProjectRecord]:
    """Return every project except the global one, newest first."""
    return [_parse_record(*row) for row in db.execute(f"{_SELECT_RECORDS} ORDER BY id DESC")]


def list_root_periods(db: DatabaseConnection, project_id: int) -> list[RootPeriod]:
    """Return each root that a project has had, with the period in which no other project is known to have had it."""
    records = list_project_records(db)
    departures = [(left_at, root, record.id) for record in records for root, left_at in record.history.departures]
    departures += [(math.inf, record.root, record.id) for record in records if record.id == project_id]
    periods = []
    vacated_at_by_root: dict[str, float] = {}
    for left_at, root, owner_id in sorted(departures):
        if owner_id == project_id:
            periods.append(RootPeriod(root, vacated_at_by_root.get(root, -math.inf), left_at))
        vacated_at_by_root[root] = left_at
    return periods


def find_project_record(db: DatabaseConnection, project_id: int) -> ProjectRecord | None:
    """Return the record of a project, or None for the global project or one that no longer exists."""
    row = db.execute(f"{_SELECT_RECORDS} AND id = ?", (project_id,)).get
    return _parse_record(*row) if row else None


def save_project_record(db: DatabaseConnection, record: ProjectRecord) -> None:
    """Store the fingerprint of `record` and the latest part of its history."""
    fingerprint = record.fingerprint._asdict() if record.fingerprint else None
    history = {name: entries[-_MAX_HISTORY_ENTRIES:] for name, entries in vars(record.history).items()}
    sql = "INSERT OR REPLACE INTO project_fingerprints (project, fingerprint, history) VALUES (?, ?, ?)"
    db.execute(sql, (record.id, serialize_json(fingerprint), serialize_json(history)))


def delete_project_record(db: DatabaseConnection, project_id: int) -> None:
    """Delete the fingerprint and the history of a project."""
    db.execute("DELETE FROM project_fingerprints WHERE project = ?", (project_id,))


def _parse_record(project_id: int, uid: str, root: str, fingerprint_json: str, history_json: str) -> ProjectRecord:
    fingerprint = None
    if fields := json.loads(fingerprint_json):
        for name in ("directory_id", "git_directory_id"):
            fields[name] = FileId(*fields[name]) if fields[name] else None
        fingerprint = Fingerprint(**fields | {"commits": tuple(fields["commits"])})
    return ProjectRecord(project_id, uid, root, fingerprint, ProjectHistory(**json.loads(history_json)))
