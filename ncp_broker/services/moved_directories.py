"""The project of a directory that has moved, for callers that still use its old path."""

from pathlib import Path
from typing import NamedTuple

from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import convert_uri_to_path


class MovedDirectory(NamedTuple):
    """The present path of something that was under a former root of the project `record`."""

    record: ProjectRecord
    path: Path


def find_moved_directory(db: DatabaseConnection, old_path: Path) -> MovedDirectory | None:
    """Return where `old_path` is now, if it was in a project that has since been seen at another root."""
    for record in project_records.list_project_records(db):
        for former_root in map(convert_uri_to_path, reversed(record.history.former_root_uris)):
            if former_root != record.last_path and old_path.is_relative_to(former_root):
                new_path = record.last_path / old_path.relative_to(former_root)
                if record.exists_at_root and new_path.exists():
                    return MovedDirectory(record, new_path)
    return None


def has_moved_from(db: DatabaseConnection, project_id: int, old_path: Path) -> bool:
    """Return whether `old_path` was in the project `project_id`, and has moved with it."""
    moved_directory = find_moved_directory(db, old_path)
    return moved_directory is not None and moved_directory.record.id == project_id


def find_project_of_broken_worktree(db: DatabaseConnection, git_directory: Path) -> ProjectRecord | None:
    """Return the project of a linked worktree whose `.git` file names the missing `git_directory`.

    That file keeps the old path of a moved repository until `git worktree repair` is run.
    """
    if moved_directory := find_moved_directory(db, git_directory):
        return moved_directory.record
    common_directory = git_directory.parent.parent
    root = common_directory.parent if common_directory.name == ".git" else common_directory
    records = [record for record in project_records.list_project_records(db) if record.last_path == root]
    # A repository that exists at its root and does not list the worktree is the less likely owner.
    return min(records, key=lambda record: record.exists_at_root, default=None)
