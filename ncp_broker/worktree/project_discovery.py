"""Discovery of a directory's project: its git repository with all worktrees and submodules, or else itself."""

import contextlib
import functools
import os
import stat
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from ncp_broker.os_compat import paths
from ncp_broker.worktree import pointer_files, submodules
from ncp_sidecar.working_directory import is_non_project_directory

NO_PROJECT_MESSAGE = (
    "There is no project here: NCP was started in the home directory or the root directory. "
    "Start the agent in a project's directory; for `ncp`, pass --cwd."
)


@dataclass(frozen=True)
class Project:
    """One worktree of a project."""

    root: str  # where the project is now, which is the same for all of its worktrees
    worktree: Path
    repository: Path | None = field(default=None, compare=False)  # the exact path of `root`; None without git

    @property
    def root_path(self) -> Path:
        """The path of `root`, for a project that was discovered on disk."""
        return self.repository or self.worktree

    @functools.cached_property
    def config_file(self) -> Path:
        """The path of the project's configuration file in this worktree."""
        return self.worktree / ".ncp" / "config.toml"

    @functools.cached_property
    def worktree_uri(self) -> str:
        """The file URI of `worktree`. The store keeps this form, because a URI can encode any path."""
        return self.worktree.as_uri()


class WorktreePath(NamedTuple):
    """A path relative to the worktree of `project`. The worktree itself is ''."""

    project: Project
    path: str

    @property
    def absolute_path(self) -> str:
        """`path` joined to the worktree with a slash."""
        return f"{self.project.worktree}/{self.path}"


class RootPeriod(NamedTuple):
    """The interval, in seconds since the epoch, in which a project had the root `root`."""

    root: str
    started_at: float
    ended_at: float


class _Discovery(NamedTuple):
    """A result of `find_project`, which holds as long as `probed_paths` have `probe_results`."""

    project: Project | None
    probed_paths: list[str]
    probe_results: list[tuple[int, int] | None]


_discoveries_by_directory = LRUCache[Path, _Discovery](256)
_discoveries_lock = threading.Lock()


@functools.lru_cache(maxsize=256)
def convert_uri_to_path(uri: str) -> Path:
    """Return the path of the file URI `uri`, from a cache."""
    return paths.parse_file_uri(uri)


def resolve_worktree_paths(path: str, own_project: Project) -> list[WorktreePath]:
    """Follow the links in the absolute `path`, and express it relative to each repository that contains it.

    The innermost repository comes first, and the list ends with a worktree of `own_project` if it reaches one.
    """
    worktree_paths = []
    with contextlib.suppress(OSError, ValueError):
        real_path = paths.resolve_real_path(path)
        for directory in (real_path, *real_path.parents):
            project = own_project if directory == own_project.worktree else _get_project_at(directory)
            if not project:
                continue
            relative_path = "/".join(real_path.parts[len(directory.parts) :])
            if not relative_path.isprintable():
                continue
            worktree_paths.append(WorktreePath(project, relative_path))
            if project.root == own_project.root:
                break
    return worktree_paths


def resolve_project_path(path: str, project: Project) -> WorktreePath | None:
    """Express the absolute `path` relative to a worktree of `project`, or return None if it is in none."""
    candidates = resolve_worktree_paths(path, project)
    return next((candidate for candidate in candidates if candidate.project.root == project.root), None)


def find_project(directory: Path) -> Project | None:
    """Return the project of `directory`, or None for a directory that cannot be one, such as the home directory."""
    directory = paths.resolve_real_path(directory)
    if is_non_project_directory(directory):
        return None
    project = _find_innermost_repository(directory)
    if not project:
        return Project(format_root(directory), directory)
    while (outer_project := _find_innermost_repository(project.worktree.parent)) and _is_submodule(
        project, outer_project
    ):
        project = outer_project
    if superproject_root := submodules.find_superproject_root(project.root_path):  # a submodule's linked worktree
        return Project(format_root(superproject_root), project.worktree, superproject_root)
    return project


def find_project_cached(directory: Path) -> Project | None:
    """Return the result of `find_project` from a cache, if `stat` shows that no `.git` on the way to it has changed."""
    with _discoveries_lock:
        discovery = _discoveries_by_directory.get(directory)
    if discovery and discovery.probe_results == [_probe_path(path) for path in discovery.probed_paths]:
        return discovery.project
    real_directory = paths.resolve_real_path(directory)
    probed_paths = [str(directory), *(f"{path}/.git" for path in (real_directory, *real_directory.parents))]
    probe_results = [_probe_path(path) for path in probed_paths]  # first, so that a concurrent change is noticed
    project = find_project(directory)
    if project and project.repository:
        probe_count = len(real_directory.parts) - len(project.worktree.parts) + 2
        probed_paths = [*probed_paths[:probe_count], str(project.repository)]
        probe_results = [*probe_results[:probe_count], *map(_probe_path, probed_paths[probe_count:])]
    with _discoveries_lock:
        _discoveries_by_directory[directory] = _Discovery(project, probed_paths, probe_results)
    return project


def get_chat_project(directory_uri: str) -> Project:
    """Return the project of a chat's working directory, with an empty root if there is none."""
    directory = convert_uri_to_path(directory_uri)
    return find_project_cached(directory) or Project("", directory)


def resolve_project_root(directory: str) -> str:
    """Return the root of the project in `directory`, which may have been moved or deleted."""
    project = find_project(Path(directory)) if Path(directory).is_dir() else None
    return project.root if project else format_root(paths.resolve_real_path(directory))


def is_other_worktree(directory: Path, worktree: Path) -> bool:
    """Return whether `directory` is another worktree of the repository of `worktree`. A submodule is not."""
    if directory == worktree:
        return False
    try:
        repository = _find_repository_root(directory)
        return repository is not None and repository == _find_repository_root(worktree)
    except OSError, ValueError:
        return False


def _probe_path(path: str) -> tuple[int, int] | None:
    """Return the inode of `path` and, for a file, its modification time. That of a directory changes too often."""
    try:
        status = os.stat(path)  # noqa: PTH116, because building a Path costs more than the system call
    except OSError:
        return None
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns


def _find_innermost_repository(directory: Path) -> Project | None:
    for ancestor in (directory, *directory.parents):
        if is_non_project_directory(ancestor):
            break  # a dotfiles repository must not make everything below the home directory one project
        if project := _get_project_at(ancestor):
            return project
    return None


def _is_submodule(project: Project, outer_project: Project) -> bool:
    if superproject_root := submodules.find_superproject_root(project.root_path):
        outer_root = submodules.find_superproject_root(outer_project.root_path) or outer_project.root_path
        if superproject_root == outer_root:
            return True
    return submodules.is_listed_as_submodule(project.worktree, outer_project.worktree)


def _get_project_at(worktree: Path) -> Project | None:
    repository = _find_repository_root(worktree)
    return Project(format_root(repository), worktree, repository) if repository else None


def _find_repository_root(worktree: Path) -> Path | None:
    """Return the path that all worktrees of the repository share, or None if `worktree` is not a git worktree.

    This reads git's own files (see gitrepository-layout), because running git would cost more than most calls.
    """
    dot_git = worktree / ".git"
    if not _is_regular_file(dot_git):
        return worktree if _is_regular_file(dot_git / "HEAD") else None
    git_directory = worktree / pointer_files.read_first_line(dot_git).removeprefix("gitdir: ")
    if _is_regular_file(git_directory / "commondir"):
        git_directory /= pointer_files.read_first_line(git_directory / "commondir")
    common_directory = paths.resolve_real_path(git_directory)
    return common_directory.parent if common_directory.name == ".git" else common_directory


def _is_regular_file(path: Path) -> bool:
    """Unlike `Path.is_file`, raise on a permission error, or a locked repository would merge into the enclosing one."""
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False


def format_root(path: Path) -> str:
    """Return `path` as valid Unicode, with a backslash escape for each byte that is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")
