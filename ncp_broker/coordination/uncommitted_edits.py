"""Comparison of recorded edits with the state of git. These functions block, so never call them on the event loop."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ncp_broker.chats.chat_records import Chat
from ncp_broker.command_analysis.git_command_effects import GitCommandEffect
from ncp_broker.coordination import edits
from ncp_broker.coordination.edits import Commit, FileEdit
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_broker.worktree import git, glob_patterns
from ncp_broker.worktree.project_discovery import convert_uri_to_path, find_project
from ncp_broker.worktree.stat_signature import read_stat_signature

# About 20,000 files. In a larger repository, `git status` after each command would cause a noticeable delay.
_MAX_INDEX_BYTES = 2 << 20
_MAX_INSPECTED_FILES = 2000
_FILE_TIMESTAMP_LAG_SECONDS = 0.005  # how far file timestamps may trail the system clock
_MAX_COMMITS_PER_TOOL_CALL = 20
_MAX_SUBJECT_LENGTH = 80


class AffectedEdits(NamedTuple):
    """The uncommitted edits of other chats that a git command would discard, stage or commit."""

    git_effect: GitCommandEffect
    edits: list[FileEdit]

    def group_paths_by_chat(self) -> dict[int, list[str]]:
        """Return the edited paths, keyed by the id of the chat that edited them."""
        paths_by_chat_id = defaultdict[int, list[str]](list)
        for edit in self.edits:
            paths_by_chat_id[edit.chat].append(edit.path)
        return paths_by_chat_id


def _get_statuses_by_edit(worktree: str, worktree_edits: Sequence[FileEdit]) -> dict[FileEdit, set[str]]:
    """Return the git statuses of each edit that is still uncommitted. An edit of a directory can have several."""
    status_by_file = git.get_git_status(convert_uri_to_path(worktree), {edit.path for edit in worktree_edits})
    statuses_by_path = defaultdict[str, set[str]](set)
    for file, status in status_by_file.items():
        for path in glob_patterns.list_ancestor_paths(file):
            statuses_by_path[path].add(status)
    return {edit: statuses_by_path[edit.path] for edit in worktree_edits if edit.path in statuses_by_path}


def filter_resolved_edits(pending_edits: Sequence[FileEdit]) -> list[FileEdit]:
    """Return those of `pending_edits` that were committed or reverted. Outside a repository, none ever is."""
    resolved_edits: list[FileEdit] = []
    for worktree in {edit.worktree for edit in pending_edits}:
        worktree_edits = [edit for edit in pending_edits if edit.worktree == worktree]
        with contextlib.suppress(git.GitError):
            resolved_edits += set(worktree_edits) - _get_statuses_by_edit(worktree, worktree_edits).keys()
    return resolved_edits


def find_affected_edits(db: DatabaseConnection, chat: Chat, effects: Sequence[GitCommandEffect]) -> list[AffectedEdits]:
    """Return each of `effects` that reaches uncommitted edits of open chats other than `chat`, with those edits.

    Git is queried only for the files that those chats changed, so the size of the repository hardly matters.
    """
    peer_edits = edits.list_pending_edits_of_open_peers(db, chat)
    if not peer_edits:
        return []
    results = [AffectedEdits(effect, _filter_affected_edits(effect, peer_edits)) for effect in effects]
    return [result for result in results if result.edits]


def _filter_affected_edits(effect: GitCommandEffect, peer_edits: list[FileEdit]) -> list[FileEdit]:
    try:
        worktree = _find_affected_worktree(effect, peer_edits)
        selected_edits = [
            edit
            for edit in peer_edits
            if convert_uri_to_path(edit.worktree) == worktree and effect.matches_path(str(worktree), edit.path)
        ]
        if not selected_edits:
            return []
        if effect.ambiguous_revision and git.resolve_commit(effect.cwd, effect.ambiguous_revision):
            return []
        statuses_by_edit = _get_statuses_by_edit(selected_edits[0].worktree, selected_edits)
    except git.GitError, OSError, ValueError:  # the command itself will fail too
        return []
    return [edit for edit, statuses in statuses_by_edit.items() if any(map(effect.matches_status, statuses))]


def _find_affected_worktree(effect: GitCommandEffect, peer_edits: list[FileEdit]) -> Path | None:
    if effect.subcommand != "worktree":
        project = find_project(Path(effect.cwd))
        return project.worktree if project else None
    directory = Path(os.path.realpath(effect.cwd))
    if directory.is_dir():
        return directory
    # `git worktree remove` also accepts the last component of a worktree's path.
    worktrees = (convert_uri_to_path(edit.worktree) for edit in peer_edits)
    return next((worktree for worktree in worktrees if worktree.name == directory.name), None)


def list_files_changed_since(worktree: Path, timestamp: float) -> list[str]:
    """Return the uncommitted files that were written or deleted after `timestamp`, or none in a large repository."""
    try:
        if git.get_index_size(worktree) > _MAX_INDEX_BYTES:
            return []
        uncommitted_paths = git.get_git_status(worktree)
    except git.GitError, OSError:
        return []
    changed_paths = []
    for path in itertools.islice(uncommitted_paths, _MAX_INSPECTED_FILES):
        # For a deleted file, the change time of its directory stands in.
        signature = read_stat_signature(worktree / path) or read_stat_signature((worktree / path).parent)
        if signature and signature.changed_ns / 1e9 > timestamp - _FILE_TIMESTAMP_LAG_SECONDS:
            changed_paths.append(path.rstrip("/"))
    return changed_paths


def list_commits_since(directory: str, previous_head: str, timestamp: float) -> list[Commit]:
    """Return the commits after `previous_head` that were made since `timestamp`, oldest first."""
    output = git.read_git_output(
        directory,
        "log",
        "--no-show-signature",
        "--format=%h %s",
        "--first-parent",
        "--reverse",
        f"--max-count={_MAX_COMMITS_PER_TOOL_CALL}",
        f"--since=@{int(timestamp) - 1} +0000",
        f"{previous_head}..HEAD" if previous_head else "HEAD",
        "--",
    )
    commits = []
    for line in filter(None, output.split("\n")):
        commit_hash, _, subject = line.partition(" ")
        commits.append(Commit(commit_hash, input_validation.sanitize_label(subject, _MAX_SUBJECT_LENGTH)))
    return commits
