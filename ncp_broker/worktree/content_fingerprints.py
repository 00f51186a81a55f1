"""Fingerprints that change whenever a path's content, type or executable bit does, whatever its size."""

import functools
import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from ncp_broker.worktree import git, stat_signature
from ncp_broker.worktree.stat_signature import StatSignature

MISSING_FINGERPRINT = "missing"

_COARSEST_TIMESTAMP_RESOLUTION_SECONDS = 2


def read_fingerprint(path: Path) -> str:
    """Return the fingerprint of a file, symbolic link or repository. A symbolic link is not followed."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"link:{_hash_strings([str(path.readlink())])}"
        if stat.S_ISREG(mode):
            file_type = "executable" if mode & stat.S_IXUSR else "file"
            return f"{file_type}:{_hash_file(path)}"
        if (path / ".git").exists():
            return f"repository:{_hash_repository(path)}"
    except FileNotFoundError, NotADirectoryError:
        return MISSING_FINGERPRINT
    except OSError, git.GitError:
        return f"unreadable:{stat_signature.read_stat_signature(path)}"
    return MISSING_FINGERPRINT  # git stores neither plain directories nor special files


def combine_fingerprints(directory: Path, paths: Iterable[str]) -> str:
    """Return one fingerprint for the names and contents of `paths`, which are relative to `directory`."""
    return _hash_strings(f"{path}\0{read_fingerprint(directory / path)}" for path in sorted(paths))


def _hash_strings(strings: Iterable[str]) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, strings))).hexdigest()


def _hash_repository(directory: Path) -> str:
    """Hash the checked-out commit and the uncommitted files."""
    output = git.run_git(
        directory, "--git-dir=.git", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"
    )
    uncommitted_paths = {entry[3:] for entry in git.split_nul_separated_paths(output)}  # each entry is "XY path"
    return _hash_strings([git.resolve_commit(directory), combine_fingerprints(directory, uncommitted_paths)])


def _hash_file(path: Path) -> str:
    signature = stat_signature.read_stat_signature(path)
    if not signature or stat_signature.is_recently_changed(signature, _COARSEST_TIMESTAMP_RESOLUTION_SECONDS):
        return _hash_file_content(path)
    return _hash_file_cached(path, signature)


def _hash_file_content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=4096)
def _hash_file_cached(path: Path, _signature: StatSignature) -> str:
    """Hash the file at `path`. `_signature` only serves as part of the cache key."""
    return _hash_file_content(path)
