"""Listing of a repository's worktrees from git's own files (see gitrepository-layout)."""

import contextlib
import itertools
import os
from pathlib import Path

from ncp_broker.worktree import pointer_files

_MAX_WORKTREES = 200


def list_worktrees(worktree: Path) -> list[Path]:
    """Return the main and linked worktrees of the repository of `worktree`, or none if it is no repository.

    A linked worktree whose directory was deleted is listed until git prunes it.
    """
    # The usual case needs no `Path` objects, which would cost more than these two calls.
    if os.path.isdir(f"{worktree}/.git") and not os.path.exists(f"{worktree}/.git/worktrees"):  # noqa: PTH110, PTH112
        return [worktree]
    worktrees = []
    with contextlib.suppress(OSError, ValueError):
        git_directory = worktree / ".git"
        if not git_directory.is_dir():
            git_directory = _read_pointer_file(git_directory)
            git_directory = _read_pointer_file(git_directory / "commondir")
        if git_directory.name == ".git":
            worktrees.append(git_directory.parent)
        for entry in itertools.islice((git_directory / "worktrees").iterdir(), _MAX_WORKTREES):
            with contextlib.suppress(OSError, ValueError):
                worktrees.append(_read_pointer_file(entry / "gitdir").parent)
    return worktrees


def _read_pointer_file(file: Path) -> Path:
    """Return the path in `file`, which may be relative to the file's directory."""
    if not file.is_file():  # opening a FIFO would block
        raise FileNotFoundError(file)
    line = pointer_files.read_first_line(file)
    return Path(os.path.normpath(file.parent / line.removeprefix("gitdir: ")))
