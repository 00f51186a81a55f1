"""Recognition of git submodules from git's own files. See gitsubmodules(7) and gitrepository-layout(5)."""

import contextlib
import os
import re
from pathlib import Path

from ncp_sidecar.working_directory import is_non_project_directory

_MAX_CONFIG_BYTES = 1 << 20


def find_superproject_root(repository_root: Path) -> Path | None:
    """Return the root of the outermost repository whose git directory holds `repository_root` under `modules`."""
    for directory in reversed(repository_root.parents):
        if directory.name != "modules" or not (directory.parent / "HEAD").is_file():
            continue
        git_directory = directory.parent
        if (git_directory / "commondir").is_file():  # each linked worktree has its own submodules
            git_directory = git_directory.parent.parent
        root = git_directory.parent if git_directory.name == ".git" else git_directory
        return None if is_non_project_directory(root) else root
    return None


def is_listed_as_submodule(directory: Path, worktree: Path) -> bool:
    """Return whether the `.gitmodules` of `worktree` lists `directory`, which may have a git directory of its own."""
    return directory.relative_to(worktree).as_posix() in _read_config_values(worktree / ".gitmodules", "path")


def find_submodule_directory(repository_root: Path, superproject_root: Path) -> str:
    """Return the path of the submodule `repository_root` in its superproject's worktree, or '' if it is not one."""
    if repository_root == superproject_root or not repository_root.is_relative_to(superproject_root):
        return ""
    if find_superproject_root(repository_root) != superproject_root:
        is_submodule = is_listed_as_submodule(repository_root, superproject_root)
        return repository_root.relative_to(superproject_root).as_posix() if is_submodule else ""
    for value in _read_config_values(repository_root / "config", "worktree"):
        directory = Path(os.path.normpath(repository_root / value))
        if directory.is_relative_to(superproject_root):
            return directory.relative_to(superproject_root).as_posix()
    # It is not checked out in the main worktree. By default, a submodule's name is its path.
    parts = repository_root.relative_to(superproject_root).parts
    return "/".join(parts[parts.index("modules") + 1 :])


def _read_config_values(path: Path, key: str) -> list[str]:
    """Return the values of `key` in every section of a git config file, or none if it cannot be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                text = os.fsdecode(file.read(_MAX_CONFIG_BYTES))
            return [value.strip().strip('"') for value in re.findall(rf"(?mi)^[ \t]*{key}[ \t]*=(.*)", text)]
    return []
