"""Capture of a worktree's diff for a review. It includes untracked files and submodules, and masks all secrets.

Ignored files, and files whose name marks them as holding only secrets, are excluded. Every changed file is
fingerprinted, whether or not the diff shows it.
"""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pathspec

from ncp_broker.coordination import review_paths
from ncp_broker.validation.secrets.detection import find_secret
from ncp_broker.validation.secrets.diff_masking import mask_patch
from ncp_broker.worktree import git, line_checksums, stat_signature
from ncp_broker.worktree.line_checksums import ChecksumsByPath
from ncp_broker.worktree.repository_diff import RepositoryDiff
from ncp_sidecar.errors import ErrorCode, Refusal

MAX_DIFF_CHARACTERS = 512 << 10
MAX_DIFF_FILES = 1000

_SECRET_FILES = pathspec.GitIgnoreSpec.from_lines(
    """
    .env .env.* *.env .envrc !*.example !*.sample !*.template .netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials
    *.pem *.key *.p12 *.pfx *.jks *.keystore *.tfvars *.tfstate id_rsa id_dsa id_ecdsa id_ed25519 .ssh/ .aws/
    credentials.json .credentials.json auth.json secrets.json secrets.yaml secrets.yml secrets.toml
    """.split()
)
_BINARY_PATCH_PATTERN = re.compile(r"^Binary files .* differ$", re.MULTILINE)
_TRUNK_REVISIONS = ("@{upstream}", "origin/HEAD", "main", "master")


@dataclass
class WorktreeDiff:
    """The changes of a worktree since the commit `base`. Each mapping is keyed by path."""

    base: str
    head: str  # '' if the repository has no commit
    patches: dict[str, str] = field(default_factory=dict)
    exclusion_reasons: dict[str, str] = field(default_factory=dict)  # for the changed files that have no patch
    checksums_by_path: ChecksumsByPath = field(default_factory=dict)  # of the files that have a patch
    incompleteness_reasons: dict[str, str] = field(default_factory=dict)  # for the patches that omit some of the change
    fingerprints: dict[str, str] = field(default_factory=dict)  # of all changed files

    @property
    def text(self) -> str:
        """All patches as one text, without a trailing newline."""
        return "".join(self.patches.values()).rstrip("\n")


def capture_diff(worktree: Path, base: str | None, fallback_revisions: Sequence[str] = ()) -> WorktreeDiff:
    """Return the diff against `base`, or by default against HEAD.

    If `base` is not given and everything is committed, return the first non-empty diff against the merge base with one
    of `fallback_revisions` or with the trunk.
    """
    head = git.resolve_commit(worktree)
    try:
        if base:
            return _capture_diff_against(worktree, base, head)
        return _capture_default_diff(worktree, head, fallback_revisions)
    except (git.GitError, OSError) as error:
        raise Refusal(
            f"Cannot capture the diff for the review ({error}), so no ask was sent. "
            "Fix the error, or ask with `kind` set to `question`.",
            ErrorCode.GIT_FAILED,
        ) from None


def _capture_default_diff(worktree: Path, head: str, fallback_revisions: Sequence[str]) -> WorktreeDiff:
    base = head or git.read_git_output(worktree, "hash-object", "-t", "tree", os.devnull)  # the empty tree
    diff = _capture_diff_against(worktree, base, head)
    for revision in (*fallback_revisions, *_TRUNK_REVISIONS):
        if diff.patches:
            break
        merge_base = git.read_git_output(worktree, "merge-base", revision, "HEAD")
        if merge_base and merge_base != head:
            diff = _capture_diff_against(worktree, merge_base, head)
    return diff


def _capture_diff_against(worktree: Path, base: str, head: str) -> WorktreeDiff:
    diff = WorktreeDiff(base, head)
    _add_repository_changes(diff, worktree, "", base)
    for path in _find_oversized_patches(diff.patches):
        del diff.patches[path]
        diff.exclusion_reasons[path] = "too large"
    for path, patch in diff.patches.items():
        diff.patches[path] = mask_patch(patch)
        diff.checksums_by_path[path] = line_checksums.read_line_checksums(worktree, path)
        if diff.patches[path] != patch:
            diff.incompleteness_reasons[path] = "masked lines"
        elif _BINARY_PATCH_PATTERN.search(patch):
            diff.incompleteness_reasons[path] = "binary"
    return diff


def _add_repository_changes(diff: WorktreeDiff, worktree: Path, path_prefix: str, base: str) -> None:
    """Add to `diff` the changes since `base` of the repository at `path_prefix`, and of its submodules."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        repository = RepositoryDiff(worktree / path_prefix, base, path_prefix, Path(temporary_directory) / "index")
        _add_file_changes(diff, worktree, repository)
    for path in repository.list_submodule_paths():
        _add_submodule_changes(diff, worktree, path_prefix + path, repository.get_base_submodule_commit(path))


def _add_file_changes(diff: WorktreeDiff, worktree: Path, repository: RepositoryDiff) -> None:
    """Add the changes of `repository` itself to `diff`. If they exceed `MAX_DIFF_FILES`, raise before adding any."""
    untracked_paths = repository.list_untracked_paths()
    _check_file_count(len(untracked_paths))
    repository.create_index_copy([path for path in untracked_paths if not path.endswith("/")])
    changed_paths = repository.list_changed_paths() + [path for path in untracked_paths if path.endswith("/")]
    _check_file_count(len(diff.fingerprints) + len(changed_paths))
    ignored_paths = set(repository.list_ignored_paths()) if changed_paths else set()
    included_paths = []
    excluded_paths = []
    for path in changed_paths:
        worktree_path = repository.path_prefix + path
        escaped_path = review_paths.escape_path(worktree_path)
        # Before the patch is read, so that a write between the two reads makes an approval lapse.
        diff.fingerprints[escaped_path] = review_paths.read_path_fingerprint(worktree, escaped_path)
        if reason := _get_exclusion_reason(worktree, worktree_path, is_ignored=path in ignored_paths):
            diff.exclusion_reasons[escaped_path] = reason
            excluded_paths.append(path)
        else:
            included_paths.append(path)
    for path, patch in repository.read_patches(included_paths, excluded_paths).items():
        diff.patches[repository.path_prefix + path] = patch


def _add_submodule_changes(diff: WorktreeDiff, worktree: Path, path: str, base_commit: str) -> None:
    """Add the changes inside the submodule `path` since `base_commit`, or failing that, its uncommitted changes."""
    directory = worktree / path
    is_checked_out = not directory.is_symlink() and (directory / ".git").exists()
    head = git.resolve_commit(directory) if is_checked_out else ""
    if head and base_commit and base_commit != head and git.resolve_commit(directory, base_commit):
        try:
            _add_repository_changes(diff, worktree, f"{path}/", base_commit)
        except Refusal:  # an upgrade of a dependency may change any number of files
            if any(changed_path.startswith(f"{path}/") for changed_path in diff.fingerprints):
                raise
        else:
            return
    if path in diff.patches:
        diff.incompleteness_reasons[path] = "the commits of a submodule"
    if head:
        _add_repository_changes(diff, worktree, f"{path}/", head)


def _check_file_count(file_count: int) -> None:
    if file_count > MAX_DIFF_FILES:
        raise Refusal(
            f"{file_count:,} files differ, which exceeds the limit of {MAX_DIFF_FILES:,} for a review, so no ask was "
            "sent. Add generated files to .gitignore, or commit a part of the change first.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def _get_exclusion_reason(worktree: Path, path: str, *, is_ignored: bool) -> str | None:
    if path.endswith("/"):
        return "a repository of its own"
    if not path.isprintable():
        return "odd name"
    if _SECRET_FILES.match_file(path.lower()) or find_secret(path):
        return "secret"
    if is_ignored:
        return "ignored"
    signature = stat_signature.read_stat_signature(worktree / path)
    if signature and signature.size > line_checksums.MAX_CHECKSUM_FILE_BYTES:
        return "too large"
    return None


def _find_oversized_patches(patches: dict[str, str]) -> list[str]:
    """Return the paths of the patches that exceed the size limit. Small patches take priority."""
    oversized_paths = []
    total_length = 0
    for path in sorted(patches, key=lambda path: len(patches[path])):
        if total_length + len(patches[path]) > MAX_DIFF_CHARACTERS:
            oversized_paths.append(path)
        else:
            total_length += len(patches[path])
    return oversized_paths
