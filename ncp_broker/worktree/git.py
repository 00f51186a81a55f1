"""Git subprocesses. Each call blocks, so never make one on the event loop."""

import itertools
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ncp_broker.os_compat import subprocesses
from ncp_broker.worktree import stat_signature

# Git must neither take the index lock from an agent, nor start a program that the repository's config names.
_GIT_COMMAND = (
    "git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "core.hooksPath="
)  # fmt: skip
_STATUS_ARGUMENTS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
_TIMEOUT_SECONDS = 20
_MAX_ERROR_LENGTH = 400


class GitError(Exception):
    """Git failed or could not be run. For a failure, the message is the cause that its stderr gives."""


def run_git(directory: Path | str, *arguments: str, stdin: bytes = b"", **environment: str) -> bytes:
    """Run git in `directory` with the additional `environment` variables. Return its stdout, or raise `GitError`."""
    try:
        process = subprocess.run(
            [*_GIT_COMMAND, "-C", directory, *arguments],
            input=stdin,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            env=os.environ | {"LANGUAGE": "en"} | environment,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git timed out after {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise GitError(f"git could not be run: {error.strerror}") from None
    if process.returncode:
        raise GitError(_extract_error_cause(process.stderr) or f"git exited with status {process.returncode}")
    return process.stdout


def _extract_error_cause(stderr: bytes) -> str:
    """Return the `error:` and `fatal:` lines of `stderr`, or else all its lines that are not hints or warnings."""
    lines = stderr.decode(errors="replace").splitlines()
    cause_lines = [line for line in lines if line.startswith(("error:", "fatal:"))]
    if not cause_lines:
        cause_lines = [line for line in lines if not line.startswith(("hint:", "warning:"))]
    return " ".join(" ".join(dict.fromkeys(cause_lines)).split())[:_MAX_ERROR_LENGTH]


def read_git_output(directory: Path | str, *arguments: str) -> str:
    """Return git's stdout as stripped text, or '' if git fails."""
    try:
        return run_git(directory, *arguments).decode(errors="replace").strip()
    except GitError:
        return ""


def resolve_commit(directory: Path | str, revision: str = "HEAD") -> str:
    """Return the hash of the commit that `revision` names, or '' if it names none."""
    return read_git_output(directory, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def split_nul_separated_paths(output: bytes) -> list[str]:
    """Split the `output` of a git command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def get_index_path(worktree: Path) -> Path:
    """Return the path of the index file of `worktree`, which may be a linked worktree or a submodule."""
    git_directory = worktree / ".git"
    if not git_directory.is_dir():
        git_directory = worktree / os.fsdecode(run_git(worktree, "rev-parse", "--git-dir")).rstrip("\n")
    return git_directory / "index"


def get_index_size(worktree: Path) -> int:
    """Return the size of the index file in bytes, or 0 if there is none."""
    signature = stat_signature.read_stat_signature(get_index_path(worktree))
    return signature.size if signature else 0


def get_git_status(worktree: Path, paths: Iterable[str] | None = None) -> dict[str, str]:
    """Map each uncommitted file to its two-letter status: that of the index, then that of the worktree.

    With `paths`, only files at or under them are reported, and ignored files are included.
    """
    if paths is None:
        outputs = [run_git(worktree, *_STATUS_ARGUMENTS)]
    else:
        batches = itertools.batched(sorted(paths), subprocesses.MAX_PATH_ARGUMENTS, strict=False)
        outputs = [run_git(worktree, *_STATUS_ARGUMENTS, "--ignored", "--", *batch) for batch in batches]
    # Each entry has the form "XY path".
    return {entry[3:]: entry[:2] for output in outputs for entry in split_nul_separated_paths(output)}
