"""Detection of absolute paths in a note that lead into another worktree than the reader's.

The note is marked and not rewritten, because it may be about that worktree.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ncp_broker.notes import file_references
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import linked_worktrees
from ncp_broker.worktree.project_discovery import is_other_worktree

_PATH_START_REGEX = r"(?:(?<=file://)|(?<![\w./~:-]))"
_PATH_END_REGEX = r"(?![\w-]|\.\w)"
_ABSOLUTE_PATH_PATTERN = re.compile(rf"{_PATH_START_REGEX}(?:[A-Za-z]:|~)?/[\w.@+-][\w./@+-]{{0,1000}}+")
_PREFILTER_PATTERN = re.compile(r"/(?<![\w./]/)[^\s/]|:\\|:///")  # much faster than the full pattern


class WorktreeMentionFinder:
    """Finds the other worktrees that notes mention, for one read by a chat in `worktree`."""

    def __init__(self, db: DatabaseConnection, worktree: Path) -> None:
        self._db = db
        self._worktree = worktree

    def find_other_worktrees(self, note_seq: int, text: str) -> list[str]:
        """Return the root of each other worktree, existing or removed, into which a path in `text` leads."""
        if not _PREFILTER_PATTERN.search(text):
            return []
        text = text.replace(os.sep, "/")
        roots = dict.fromkeys([*self._iter_listed_roots(text), *self._iter_cited_roots(note_seq, text)])
        roots.pop(self._worktree.as_posix(), None)
        return list(roots)

    @functools.cached_property
    def _listed_roots(self) -> list[str]:
        """The repository's worktrees, longest first, since one may be inside another."""
        return sorted((path.as_posix() for path in linked_worktrees.list_worktrees(self._worktree)), key=len)[::-1]

    def _iter_listed_roots(self, text: str) -> Iterator[str]:
        text = text.replace("~/", f"{Path.home().as_posix()}/") if "~/" in text else text
        for root in self._listed_roots:
            if root in text:
                text, match_count = re.subn(_PATH_START_REGEX + re.escape(root) + _PATH_END_REGEX, " ", text)
                if match_count:
                    yield root

    def _iter_cited_roots(self, note_seq: int, text: str) -> Iterator[str]:
        """Recognize a worktree that git does not list by a path that ends in one of the note's cited files."""
        absolute_paths = {match[0].rstrip(".") for match in _ABSOLUTE_PATH_PATTERN.finditer(text)}
        if not absolute_paths:
            return
        cited_paths = set(file_references.list_referenced_paths(self._db, note_seq))
        for path in sorted(absolute_paths):
            separator_offsets = (match.start() for match in re.finditer("/", path))
            root = next((path[:offset] for offset in separator_offsets if path[offset + 1 :] in cited_paths), "")
            if root and self._is_unlisted_worktree(root):
                yield root

    def _is_unlisted_worktree(self, root: str) -> bool:
        directory = Path(os.path.realpath(os.path.expanduser(root)))  # noqa: PTH111
        if not os.path.lexists(directory):
            return True
        return root not in self._listed_roots and root[0] != "~" and is_other_worktree(directory, self._worktree)
