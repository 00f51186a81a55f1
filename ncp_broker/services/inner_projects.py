"""Discovery of the separate projects below a chat's directory, whose notes and chats that chat does not see."""

import contextlib
import itertools
import os
from pathlib import Path

from cachetools.func import ttl_cache

from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import replace_surrogates
from ncp_broker.worktree.project_discovery import Project, find_project

_MAX_SCANNED_ENTRIES = 100  # in one directory
_MAX_REGISTERED_PROJECTS = 100
_SCAN_LIFETIME_SECONDS = 60


def list_inner_projects(db: DatabaseConnection, project: Project) -> list[str]:
    """Return the relative paths of other repositories in the worktree: direct children, and any registered one."""
    if not project.root:
        return []
    roots = projects.list_roots_with_prefix(db, f"{project.worktree}{os.sep}", _MAX_REGISTERED_PROJECTS)
    directories = {*_scan_child_repositories(project)}
    directories.update(root for root in map(Path, roots) if root not in directories and _is_separate(root, project))
    return sorted(replace_surrogates(directory.relative_to(project.worktree).as_posix()) for directory in directories)


def has_git_entry(directory: Path) -> bool:
    """Return whether `directory` is the top of a repository, a linked worktree or a submodule."""
    return os.path.lexists(f"{directory}/.git")


@ttl_cache(maxsize=64, ttl=_SCAN_LIFETIME_SECONDS)
def _scan_child_repositories(project: Project) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(project.worktree) as entries:
        children = [Path(entry) for entry in itertools.islice(entries, _MAX_SCANNED_ENTRIES) if entry.is_dir()]
        return [child for child in children if _is_separate(child, project)]
    return []


def _is_separate(directory: Path, project: Project) -> bool:
    """Return whether `directory` is a repository, and neither a submodule nor a worktree of `project`."""
    try:
        inner_project = find_project(directory) if has_git_entry(directory) else None
    except OSError, ValueError:
        return False
    return inner_project is not None and inner_project.root != project.root
