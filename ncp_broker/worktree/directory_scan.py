"""Snapshots of the files that a pattern matches, and of the directories to watch for changes to them."""

import collections
import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pathspec
import watchfiles

from ncp_broker.worktree import gitignore, glob_patterns, stat_signature
from ncp_broker.worktree.project_discovery import is_other_worktree
from ncp_broker.worktree.stat_signature import StatSignature

MAX_SCAN_ENTRIES = 5000
MAX_SCAN_DIRECTORIES = 500
SCAN_LIMITS_TEXT = f"{MAX_SCAN_ENTRIES:,} entries or {MAX_SCAN_DIRECTORIES} folders"

# The default filter names node_modules, .git, .venv and similar directories.
UNWATCHED_DIRECTORY_NAMES = frozenset((*watchfiles.DefaultFilter.ignore_dirs, ".ruff_cache"))
_TEMPORARY_FILES = pathspec.GitIgnoreSpec.from_lines(["*.sw?", "*~", ".#*", ".DS_Store", "*.pyc", "*.tmp.*"])


@dataclass
class DirectoryScan:
    """The matching files and the directories to watch, with paths relative to the worktree."""

    stat_signatures: dict[str, StatSignature] = field(default_factory=dict)
    directories: list[str] = field(default_factory=list)
    is_complete: bool = True  # False if the scan stopped at a limit

    def has_same_entries(self, other: DirectoryScan) -> bool:
        """Return whether `other` covers the same files and directories, whatever their signatures."""
        return (
            self.directories == other.directories
            and self.stat_signatures.keys() == other.stat_signatures.keys()
            and self.is_complete == other.is_complete
        )

    def list_changes_since(self, old_scan: DirectoryScan, worktree: Path) -> list[str]:
        """Return the paths that were changed, added or removed since `old_scan`, sorted.

        A file that only one scan lists may merely lie past the other's limit, and is then no change.
        """
        changed_paths = [
            path
            for path in old_scan.stat_signatures.keys() - self.stat_signatures.keys()
            if not stat_signature.read_stat_signature(worktree / path)
        ]
        for path, signature in self.stat_signatures.items():
            old_signature = old_scan.stat_signatures.get(path)
            is_changed = not signature.has_same_content(old_signature) if old_signature else old_scan.is_complete
            if is_changed:
                changed_paths.append(path)
        return sorted(changed_paths)


def is_unwatched(pattern: str) -> bool:
    """Return whether `pattern` passes through one of `UNWATCHED_DIRECTORY_NAMES`."""
    return not UNWATCHED_DIRECTORY_NAMES.isdisjoint(glob_patterns.split_pattern_segments(pattern))


def scan_pattern(worktree: Path, pattern: str, *, include_ignored: bool) -> DirectoryScan:
    """Scan the files of `worktree` that match `pattern`. Git-ignored files count only with `include_ignored`."""
    scan = DirectoryScan()
    if is_unwatched(pattern):
        return scan
    prefix = glob_patterns.get_literal_prefix(pattern)
    # Watch the directory and not the file, because a watch on a file goes silent once the file is replaced.
    scan.directories.append(_find_existing_parent(worktree, prefix))
    if (worktree / prefix).is_dir():
        paths = list(walk_directory(worktree, prefix, scan, _get_max_depth(pattern), include_ignored=include_ignored))
        if glob_patterns.is_glob(pattern):
            paths = [path for path in paths if glob_patterns.contains_pattern(pattern, path)]
    else:
        paths = [prefix] if glob_patterns.is_literal_path(pattern) else []
    for path in paths:
        if signature := stat_signature.read_stat_signature(f"{worktree}/{path}"):
            scan.stat_signatures[path] = signature
    return scan


def _find_existing_parent(worktree: Path, path: str) -> str:
    parents = glob_patterns.list_ancestor_paths(path)[:-1]
    return next((parent for parent in reversed(parents) if (worktree / parent).is_dir()), "")


def _get_max_depth(pattern: str) -> int:
    segments = glob_patterns.split_pattern_segments(pattern)
    has_fixed_depth = glob_patterns.is_glob(pattern) and glob_patterns.RECURSIVE_WILDCARD not in segments
    return pattern.count("/") if has_fixed_depth else MAX_SCAN_DIRECTORIES


def create_baseline_scan(worktree: Path, pattern: str, *, include_ignored: bool) -> DirectoryScan:
    """Scan `pattern`, then sleep if that is needed for the very next write to produce a different signature."""
    scan = scan_pattern(worktree, pattern, include_ignored=include_ignored)
    if any(map(stat_signature.is_recently_changed, scan.stat_signatures.values())):
        time.sleep(stat_signature.TIMESTAMP_RESOLUTION_SECONDS)
    return scan


def walk_directory(
    worktree: Path, start: str, scan: DirectoryScan, max_depth: int, *, include_ignored: bool
) -> Iterator[str]:
    """Yield the files under the directory `start`, breadth first, and update `scan.directories` and `is_complete`.

    Symbolic links to directories and other worktrees of the repository are not entered.
    """
    ancestor_rules = () if include_ignored else gitignore.load_ancestor_ignore_rules(worktree, start)
    pending_directories = collections.deque([(start, ancestor_rules)])
    entry_count = 0
    while pending_directories and len(scan.directories) <= MAX_SCAN_DIRECTORIES:
        directory, rules = pending_directories.popleft()
        if is_other_worktree(worktree / directory, worktree):
            continue
        scan.directories.append(directory)
        if not include_ignored:
            rules += gitignore.load_directory_ignore_rules(worktree, directory)
        with contextlib.suppress(OSError), os.scandir(worktree / directory) as entries:
            for entry in entries:
                entry_count += 1
                if entry_count > MAX_SCAN_ENTRIES:
                    scan.is_complete = False
                    return
                path = f"{directory}/{entry.name}".lstrip("/")
                is_directory = entry.is_dir(follow_symlinks=False)
                if _is_excluded(path, entry.name, rules, is_directory=is_directory):
                    continue
                if not is_directory:
                    yield path
                elif path.count("/") < max_depth:
                    pending_directories.append((path, rules))
    scan.is_complete = not pending_directories


def _is_excluded(path: str, name: str, rules: gitignore.IgnoreRules, *, is_directory: bool) -> bool:
    if name in UNWATCHED_DIRECTORY_NAMES or not path.isprintable() or _TEMPORARY_FILES.match_file(name):
        return True
    return gitignore.is_ignored(f"{path}/" if is_directory else path, rules)


def can_contain_match(worktree: Path, directory: str, pattern: str) -> bool:
    """Return whether a file under `directory` matches `pattern`, or might match past the scan limits."""
    if is_unwatched(directory):
        return False
    scan = DirectoryScan()
    paths = walk_directory(worktree, directory, scan, MAX_SCAN_DIRECTORIES, include_ignored=True)
    return any(glob_patterns.contains_pattern(pattern, path) for path in paths) or not scan.is_complete
