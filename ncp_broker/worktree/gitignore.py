"""Evaluation of a worktree's `.gitignore` files without running git."""

import functools
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from ncp_broker.worktree import glob_patterns, stat_signature
from ncp_broker.worktree.stat_signature import StatSignature

_MAX_WILDCARDS_PER_RULE = 4  # each `*` multiplies the worst-case time of a match


class IgnoreFile(NamedTuple):
    """The rules of the `.gitignore` file in `directory`."""

    directory: str
    rules: GitIgnoreSpec


type IgnoreRules = tuple[IgnoreFile, ...]  # from the root of the worktree down


def load_ancestor_ignore_rules(worktree: Path, directory: str) -> IgnoreRules:
    """Return the rules of the directories above `directory`."""
    parents = glob_patterns.list_ancestor_paths(directory)[:-1] if directory else []
    return tuple(ignore_file for parent in parents for ignore_file in load_directory_ignore_rules(worktree, parent))


def load_directory_ignore_rules(worktree: Path, directory: str) -> IgnoreRules:
    """Return the rules of `directory` itself. A `.gitignore` that is not a readable regular file has none."""
    path = worktree / directory / ".gitignore"
    if not path.is_file(follow_symlinks=False):
        return ()
    rules = _parse_ignore_file(path, stat_signature.read_stat_signature(path))
    return (IgnoreFile(directory, rules),) if rules else ()


def is_ignored(path: str, rules: IgnoreRules) -> bool:
    """Return whether `path` is ignored. As in git, the nearest file with a matching rule decides."""
    for ignore_file in reversed(rules):
        relative_path = path[len(ignore_file.directory) :].lstrip("/")
        decision = ignore_file.rules.check_file(relative_path).include
        if decision is not None:
            return decision
    return False


@functools.lru_cache(maxsize=256)
def _parse_ignore_file(path: Path, _signature: StatSignature | None) -> GitIgnoreSpec | None:
    """Parse the file at `path`. `_signature` only serves as part of the cache key."""
    try:
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
        return GitIgnoreSpec.from_lines(
            line for line in lines if line.replace("**/", "*").count("*") <= _MAX_WILDCARDS_PER_RULE
        )
    except OSError, ValueError:
        return None
