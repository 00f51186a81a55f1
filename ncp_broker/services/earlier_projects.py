"""The projects that are no longer at their root, and which of them another project may be."""

import os
import shlex
from enum import StrEnum
from typing import NamedTuple

from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.store import project_contents, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.project_contents import RecordCounts
from ncp_broker.worktree.project_discovery import find_project, format_root
from ncp_sidecar.jsonrpc import JsonObject


class ProjectState(StrEnum):
    """What is at a project's last known path. The values are public."""

    PRESENT = "present"
    MISSING = "missing"
    REPLACED = "replaced"  # by another repository or directory
    NESTED = "nested"  # the path has become part of another project


class ProjectSummary(NamedTuple):
    """A project as `ncp project list` reports it."""

    root: str  # the name that commands take
    path: str
    state: ProjectState
    counts: RecordCounts
    is_shared: bool

    @property
    def merge_command(self) -> str:
        """The command that merges this project into the one in which it is run."""
        quoted_root = f'"{self.root}"' if os.name == "nt" else shlex.quote(self.root)
        return f"ncp project merge {quoted_root}"

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        counts = self.counts._asdict()
        return {"project": self.root, "path": self.path, "state": self.state, **counts, "is_shared": self.is_shared}


def summarize_project(db: DatabaseConnection, record: ProjectRecord) -> ProjectSummary:
    """Return the summary of `record`. This reads the disk."""
    counts = project_contents.count_project_records(db, record.id)
    is_shared = projects.is_project_shared(db, record.id)
    return ProjectSummary(record.root, format_root(record.last_path), get_project_state(record), counts, is_shared)


def get_project_state(record: ProjectRecord) -> ProjectState:
    """Return the state of `record`. This reads the disk."""
    if not record.exists_at_root:
        return ProjectState.REPLACED if os.path.lexists(record.last_path) else ProjectState.MISSING
    return ProjectState.PRESENT if _find_current_root(record) == record.root else ProjectState.NESTED


def list_earlier_projects(db: DatabaseConnection, project_id: int) -> list[ProjectSummary]:
    """Return the projects with records that the project `project_id` may be a continuation of, newest first."""
    records = project_records.list_project_records(db)
    current = next((record for record in records if record.id == project_id), None)
    if not current:
        return []
    summaries = [summarize_project(db, record) for record in records if _may_be_earlier_project(record, current)]
    return [summary for summary in summaries if any(summary.counts) or summary.is_shared]


def _may_be_earlier_project(record: ProjectRecord, current: ProjectRecord) -> bool:
    if record.id == current.id or not current.fingerprint:
        return False
    if current.fingerprint.identity in record.history.former_identities:
        return True  # a clone or a copy of this repository was seen first, and has taken over its project
    if record.last_path.is_relative_to(current.last_path) and record.exists_at_root:
        return _find_current_root(record) == current.root
    return (record.uid in current.history.related_uids or _are_similar(record, current)) and not record.exists_at_root


def _are_similar(record: ProjectRecord, current: ProjectRecord) -> bool:
    """Compare the stored fingerprints, since `record` may have disappeared after `current` was first seen."""
    old = record.fingerprint
    new = current.fingerprint
    assert new
    if old and old.git_directory_id:
        return bool(old.origin and old.origin == new.origin) or not set(old.commits).isdisjoint(new.commits)
    return record.last_path.name == current.last_path.name


def _find_current_root(record: ProjectRecord) -> str | None:
    """Return the root of the project to which the path of `record` belongs now."""
    try:
        project = find_project(record.last_path)
    except OSError, ValueError:
        return record.root
    return project.root if project else None
