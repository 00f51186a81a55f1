"""The changes of one repository since a commit, untracked files included. Nothing is written to the repository."""

import hashlib
import itertools
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ncp_broker.worktree import git

# The user's git config must neither change the format of the diff, hide a submodule, nor run a diff program.
_DIFF_ARGUMENTS = (
    "diff", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv", "--submodule=short",
    "--ignore-submodules=dirty", "-O", os.devnull,
)  # fmt: skip
# A split or sparse index would make git write a shared index or tree objects to the repository.
_CONFIG_ARGUMENTS = ("-c", "core.splitIndex=false", "-c", "index.sparse=false", "-c", "diff.autoRefreshIndex=true")
_SUBMODULE_MODE = "160000"
_SHA1_HEX_LENGTH = 40


@dataclass(frozen=True)
class RepositoryDiff:
    """Compares the working tree in `directory` with `base`. All paths are relative to `directory`."""

    directory: Path
    base: str
    path_prefix: str  # the path of a submodule in the outermost worktree, with a trailing slash; '' for that worktree
    index_copy_path: Path  # the real index belongs to the agents

    def list_untracked_paths(self) -> list[str]:
        """Return the untracked files that git does not ignore. The path of a nested repository ends with a slash."""
        return self._list_files("--others", "--exclude-standard")

    def list_ignored_paths(self) -> list[str]:
        """Return the tracked files that match an ignore rule."""
        return self._list_files("--cached", "--ignored", "--exclude-standard")

    def list_submodule_paths(self) -> list[str]:
        """Return the submodules in the index, whether or not they are checked out."""
        entries = self._list_files("--stage")  # each is "mode object stage\tpath"
        return sorted({entry.partition("\t")[2] for entry in entries if entry.startswith(_SUBMODULE_MODE)})

    def get_base_submodule_commit(self, path: str) -> str:
        """Return the commit of the submodule `path` in `base`, or '' if it was no submodule there."""
        match self._run_git("ls-tree", "-z", self.base, "--", path).split(maxsplit=3):
            case [_mode, b"commit", commit, *_]:
                return commit.decode()
        return ""

    def create_index_copy(self, untracked_paths: list[str]) -> None:
        """Copy the index, and add entries to the copy that make git read `untracked_paths` from the working tree.

        `git add --intent-to-add` would write an object, and refuses paths outside a sparse checkout.
        """
        index_path = git.get_index_path(self.directory)
        if index_path.is_file():
            shutil.copy2(index_path, self.index_copy_path)  # keeps the mtime, by which git finds entries to read again
        if untracked_paths:
            algorithm = "sha1" if len(self.base) == _SHA1_HEX_LENGTH else "sha256"
            empty_blob = hashlib.new(algorithm, b"blob 0\0", usedforsecurity=False).hexdigest()
            entries = os.fsencode("".join(f"100644 {empty_blob}\t{path}\0" for path in untracked_paths))
            self._run_on_index_copy("update-index", "-z", "--index-info", stdin=entries)

    def list_changed_paths(self) -> list[str]:
        """Return the changed files, and the submodules whose commit has changed. Call `create_index_copy` first."""
        output = self._run_on_index_copy(*_DIFF_ARGUMENTS, "--name-only", "-z", self.base, "--")
        return git.split_nul_separated_paths(output)

    def read_patches(self, paths: list[str], excluded_paths: list[str]) -> dict[str, str]:
        """Return the patch of each of `paths`, in git's order. `excluded_paths` are the other changed paths."""
        if not paths:
            return {}
        # A deleted file that is now a directory would also select the excluded files in that directory.
        included_paths = set(paths)
        shadowed_paths = [path for path in excluded_paths if _has_ancestor(path, included_paths)]
        if shadowed_paths:
            self._run_on_index_copy("update-index", "--force-remove", "--", *shadowed_paths)
        prefixes = (f"--src-prefix=a/{self.path_prefix}", f"--dst-prefix=b/{self.path_prefix}")
        output = self._run_on_index_copy(*_DIFF_ARGUMENTS, *prefixes, self.base, "--", *paths)
        text = output.decode(errors="replace").replace("\0", "\ufffd")
        sections = re.split(r"^(?=diff --git )", text, flags=re.MULTILINE)[1:]
        # A file that became a symbolic link has two sections with the same header line.
        sections_by_header = itertools.groupby(sections, key=lambda section: section.partition("\n")[0])
        patches = ["".join(file_sections) for _header, file_sections in sections_by_header]
        if len(patches) != len(paths):
            raise git.GitError("files changed during the capture")
        return dict(zip(paths, patches, strict=True))

    def _list_files(self, *options: str) -> list[str]:
        return git.split_nul_separated_paths(self._run_git("ls-files", "-z", *options))

    def _run_on_index_copy(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._run_git(*arguments, stdin=stdin, GIT_INDEX_FILE=str(self.index_copy_path))

    def _run_git(self, *arguments: str, stdin: bytes = b"", **environment: str) -> bytes:
        if self.path_prefix:  # otherwise git would fall back to the superproject if the submodule's `.git` is invalid
            environment["GIT_DIR"] = ".git"
        return git.run_git(self.directory, *_CONFIG_ARGUMENTS, *arguments, stdin=stdin, **environment)


def _has_ancestor(path: str, candidate_paths: set[str]) -> bool:
    return any(parent.as_posix() in candidate_paths for parent in Path(path).parents)
