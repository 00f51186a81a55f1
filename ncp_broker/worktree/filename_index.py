"""A cached index of a worktree's files, which resolves a path suffix such as a bare file name."""

import os
import threading
import time
import zlib
from pathlib import Path

import cachetools
import numpy as np

from ncp_broker.worktree import directory_scan, git, glob_patterns, stat_signature
from ncp_broker.worktree.stat_signature import StatSignature

_MAX_CACHED_WORKTREES = 8
_MAX_SENTINEL_DIRECTORIES = 64
_MAX_AGE_SECONDS = 60
# The notes of one batch share a freshness check. Two separate calls are further apart than this.
_RECHECK_INTERVAL_SECONDS = 0.001
# An index that takes longer to build is rebuilt in the background, while calls use the stale one.
_MAX_INLINE_BUILD_SECONDS = 0.05


class _FilenameIndex:
    """The paths of a worktree in one byte string and two arrays. 100,000 paths take 5 MB, and a lookup 0.05 ms."""

    def __init__(self, worktree: Path) -> None:
        started_at = time.monotonic()
        paths = _list_worktree_files(worktree)
        self._joined_paths = b"\0".join(paths) + b"\0"
        self._path_offsets = np.cumsum([0, *(len(path) + 1 for path in paths)])
        self._name_hashes = np.fromiter(map(_hash_file_name, paths), np.uint32)
        self._sentinels = _select_sentinel_directories(worktree, paths)
        self._built_at = time.monotonic()
        self._checked_at = 0.0
        build_seconds = self._built_at - started_at
        self.is_fast_to_build = build_seconds < _MAX_INLINE_BUILD_SECONDS
        self.is_being_rebuilt = False

        # A file that was created during the build may be missing, although its directory's signature includes it.
        newest_signature = next(iter(self._sentinels.values()))
        self._may_be_incomplete = newest_signature is not None and stat_signature.is_recently_changed(
            newest_signature, stat_signature.TIMESTAMP_RESOLUTION_SECONDS + build_seconds
        )

    def is_current(self) -> bool:
        """Return whether the index is recent and no sentinel directory has changed."""
        now = time.monotonic()
        if now - self._checked_at < _RECHECK_INTERVAL_SECONDS:
            return True
        if self._may_be_incomplete or now - self._built_at > _MAX_AGE_SECONDS:
            return False
        for directory, signature in self._sentinels.items():
            if stat_signature.read_stat_signature(directory) != signature:
                return False
        self._checked_at = now
        return True

    def list_paths_with_suffix(self, suffix: bytes) -> list[str]:
        """Return the paths that end with a slash followed by `suffix`."""
        indexes = np.flatnonzero(self._name_hashes == _hash_file_name(suffix)).tolist()
        paths = (self._joined_paths[self._path_offsets[index] : self._path_offsets[index + 1] - 1] for index in indexes)
        return [os.fsdecode(path) for path in paths if path.endswith(b"/" + suffix)]


_index_by_worktree = cachetools.FIFOCache[Path, _FilenameIndex](_MAX_CACHED_WORKTREES)
_cache_lock = threading.Lock()


def resolve_unique_suffixes(worktree: Path, suffixes: list[str]) -> dict[str, str]:
    """Map each of `suffixes` that exactly one file of `worktree` ends with to that file's relative path."""
    index = _get_index(worktree)
    path_by_suffix = {}
    for suffix in suffixes:
        paths = index.list_paths_with_suffix(os.fsencode(suffix))
        if len(paths) == 1:
            path_by_suffix[suffix] = paths[0]
    return path_by_suffix


def _get_index(worktree: Path) -> _FilenameIndex:
    with _cache_lock:
        index = _index_by_worktree.get(worktree)
    if index and (index.is_being_rebuilt or index.is_current()):
        return index
    if not index or index.is_fast_to_build:
        return _rebuild_index(worktree)
    index.is_being_rebuilt = True
    threading.Thread(target=_rebuild_index, args=(worktree,), daemon=True).start()
    return index


def _rebuild_index(worktree: Path) -> _FilenameIndex:
    index = _FilenameIndex(worktree)
    with _cache_lock:
        _index_by_worktree[worktree] = index
    return index


def _hash_file_name(path: bytes) -> int:
    return zlib.crc32(path.rpartition(b"/")[2])


def _select_sentinel_directories(worktree: Path, paths: list[bytes]) -> dict[str, StatSignature | None]:
    """Return the most recently changed directories, newest first, because new files mostly appear in those."""
    parents = map(os.fsdecode, {b"", *(path.rpartition(b"/")[0] for path in paths)})
    directories = {
        f"{worktree}/{ancestor}" for parent in parents for ancestor in glob_patterns.list_ancestor_paths(parent)
    }
    signatures = {directory: stat_signature.read_stat_signature(directory) for directory in directories}

    def get_change_time(directory: str) -> int:
        signature = signatures[directory]
        return signature.changed_ns if signature else 0

    newest_directories = sorted(directories, key=get_change_time, reverse=True)[:_MAX_SENTINEL_DIRECTORIES]
    return {directory: signatures[directory] for directory in newest_directories}


def _list_worktree_files(worktree: Path) -> list[bytes]:
    try:
        output = git.run_git(
            worktree, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--exclude=node_modules"
        )
    except git.GitError:  # the directory is not a repository
        return _list_directory_files(worktree)
    return list(dict.fromkeys(output.split(b"\0")[:-1]))  # git lists a file with a merge conflict three times


def _list_directory_files(directory: Path) -> list[bytes]:
    """Return every file under `directory`, or none past the scan limits, where uniqueness cannot be decided."""
    scan = directory_scan.DirectoryScan()
    max_depth = directory_scan.MAX_SCAN_DIRECTORIES
    paths = list(map(os.fsencode, directory_scan.walk_directory(directory, "", scan, max_depth, include_ignored=True)))
    return paths if scan.is_complete else []
