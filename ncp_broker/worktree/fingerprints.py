"""The evidence by which a repository or a plain directory is recognized. Collecting it writes nothing."""

import hashlib
import os
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ncp_broker.os_compat.file_ids import FileId, read_file_id
from ncp_broker.worktree import git
from ncp_broker.worktree.project_discovery import convert_uri_to_path

_MAX_WALKED_COMMITS = 1000
_REFLOG_TAIL_BYTES = 1 << 20
# A commit changes one of the first two, and a new remote changes the third.
_STATE_FILES = ("logs/HEAD", "refs/heads", "config")
_REMOTE_URL = re.compile(r"(?:[\w+.-]+://(?:[^/]*@)?([^/:]+)(?::\d*)?/|(?:[^/@]*@)?([^/:\\]{2,}):)(.*)")


class DiskSignature(NamedTuple):
    """What a few `stat` calls reveal about a project's root. Both are '' if the root is missing."""

    identity: str  # is the same after a rename, and differs for a copy or a replacement
    state: str  # changes when the rest of the fingerprint may have


class Fingerprint(NamedTuple):
    """One observation of a project's root. The field names are a stored format."""

    root_uri: str
    identity: str
    state: str
    observed_ns: int  # by the system clock, which file times follow
    directory_id: FileId | None
    git_directory_id: FileId | None = None  # None for a plain directory
    creation_token: int = 0  # a modification time from `git init`, which `mv` and `cp -a` keep and `git clone` does not
    origin: str = ""  # a digest of the main remote's URL, which may contain a password
    commits: tuple[str, ...] = ()  # HEAD, and then ancestors at growing distances
    is_shallow: bool = False
    has_unpushed_commits: bool = False
    is_head_from_clone: bool = False

    @property
    def root_path(self) -> Path:
        """The path that was observed."""
        return convert_uri_to_path(self.root_uri)

    @property
    def exists_at_root(self) -> bool:
        """Whether the observed repository or directory is still at `root_path`."""
        if not self.git_directory_id:  # `git init` does not replace a directory
            return read_file_id(self.root_path) == self.directory_id
        git_directory = _find_git_directory(self.root_path)
        if git_directory and self.git_directory_id.birth_time_ns:
            return read_file_id(git_directory) == self.git_directory_id
        return read_disk_signature(self.root_path).identity == self.identity


def read_disk_signature(root: Path) -> DiskSignature:
    """Return the signature of `root`. This is fast enough for the event loop."""
    git_directory = _find_git_directory(root)
    file_id = read_file_id(git_directory or root)
    if not file_id:
        return DiskSignature("", "")
    identity = f"{file_id.inode}:{file_id.birth_time_ns}"
    if not git_directory:
        return DiskSignature(identity, "")
    state = ":".join([str(_read_modification_time(f"{git_directory}/{name}")) for name in _STATE_FILES])
    return DiskSignature(f"{identity}:{_read_creation_token(git_directory)}", state)


def read_fingerprint(root: Path) -> Fingerprint:
    """Observe `root`. This runs git, and omits the evidence that git cannot supply."""
    signature = read_disk_signature(root)  # first, so that a concurrent commit causes another observation
    fingerprint = Fingerprint(root.as_uri(), signature.identity, signature.state, time.time_ns(), read_file_id(root))
    git_directory = _find_git_directory(root)
    if not git_directory:
        return fingerprint
    commits = _sample_commits(git_directory)
    origin = _read_origin_digest(git_directory, root)
    has_unpushed_commits = bool(commits)
    if commits and origin:
        has_unpushed_commits = bool(_query_git(git_directory, "rev-list", "-1", commits[0], "--not", "--remotes"))
    reflog = _read_reflog(git_directory)
    return fingerprint._replace(
        git_directory_id=read_file_id(git_directory),
        creation_token=_read_creation_token(git_directory),
        origin=origin,
        commits=commits,
        is_shallow=Path(git_directory, "shallow").exists(),
        has_unpushed_commits=has_unpushed_commits,
        is_head_from_clone=b"\tclone: " in reflog and b"\tcommit" not in reflog,
    )


def filter_existing_commits(root: Path, hashes: Collection[str]) -> set[str]:
    """Return those of `hashes` that name a commit in the repository at `root`, reachable or not."""
    git_directory = _find_git_directory(root)
    valid_hashes = [commit for commit in hashes if re.fullmatch("[0-9a-f]{7,64}", commit)]
    if not (git_directory and valid_hashes):
        return set()
    lines = _query_git(git_directory, "cat-file", "--batch-check=%(objecttype)", stdin="\n".join(valid_hashes) + "\n")
    return {commit for commit, line in zip(valid_hashes, lines, strict=False) if line == "commit"}


def list_commits_made_here(root: Path) -> list[str]:
    """Return the recent commits that the reflog shows to have been created in the repository, rather than fetched."""
    git_directory = _find_git_directory(root)
    reflog = _read_reflog(git_directory) if git_directory else b""
    return [commit.decode() for commit in re.findall(rb"(?m)^[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\tcommit", reflog)]


def normalize_remote_url(url: str, root: Path) -> str:
    """Return a form of `url` that is the same for every protocol and user. A local path is relative to `root`."""
    if match := _REMOTE_URL.fullmatch(url) if not url.startswith("file://") else None:
        location = f"{(match[1] or match[2]).lower()}/{match[3].lstrip('/')}"
    else:
        location = os.path.normpath(root / url.removeprefix("file://"))
    return location.rstrip("/\\").removesuffix(".git").rstrip("/\\")


def _find_git_directory(root: Path) -> str | None:
    """Return the git directory of `root`, which is `root` itself for a bare repository, or None if it has none."""
    for directory in (f"{root}/.git", str(root)):
        if os.access(f"{directory}/HEAD", os.F_OK) and os.access(f"{directory}/objects", os.F_OK):
            return directory
    return None


def _read_modification_time(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns  # noqa: PTH116, because building a Path costs more than the system call
    except OSError:
        return 0


def _read_creation_token(git_directory: str) -> int:
    """Git never rewrites `description`. An empty template directory leaves it out."""
    description_time = _read_modification_time(f"{git_directory}/description")
    return description_time or _read_modification_time(f"{git_directory}/objects/info")


def _query_git(git_directory: str, *arguments: str, stdin: str = "") -> list[str]:
    """Return git's output lines, or none if it fails. No protocol is allowed, so a partial clone fetches nothing."""
    try:
        output = git.run_git(git_directory, "--git-dir=.", *arguments, stdin=stdin.encode(), GIT_ALLOW_PROTOCOL="")
    except git.GitError:
        return []
    return os.fsdecode(output).splitlines()


def _sample_commits(git_directory: str) -> tuple[str, ...]:
    """Sample a bounded walk, because finding the root commit of a large repository takes seconds."""
    arguments = ("rev-list", "--first-parent", f"--max-count={_MAX_WALKED_COMMITS}")
    commits = _query_git(git_directory, *arguments, "HEAD", "--") or _query_git(git_directory, *arguments, "--all")
    distances = [2**exponent - 1 for exponent in range(len(commits).bit_length())]
    return tuple(dict.fromkeys([*(commits[distance] for distance in distances), *commits[-1:]]))


def _read_origin_digest(git_directory: str, root: Path) -> str:
    """Only `origin`, or else the first remote, counts: unrelated projects share remotes such as `upstream`."""
    lines = _query_git(git_directory, "config", "--local", "--get-regexp", r"^remote\..*\.url$")
    if not lines:
        return ""
    line = next((line for line in lines if line.startswith("remote.origin.url ")), lines[0])
    return hashlib.sha256(os.fsencode(normalize_remote_url(line.partition(" ")[2], root))).hexdigest()


def _read_reflog(git_directory: str) -> bytes:
    try:
        with Path(git_directory, "logs", "HEAD").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _REFLOG_TAIL_BYTES))
            return file.read()
    except OSError:
        return b""
