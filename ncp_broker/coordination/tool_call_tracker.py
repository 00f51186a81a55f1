"""Tracking of a tool call from its before-tool event to its after-tool event, to record what it changed."""

import asyncio
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cachetools

from ncp_broker.chats.chat_records import Chat
from ncp_broker.command_analysis import write_prediction
from ncp_broker.command_analysis.write_prediction import PredictedWrites
from ncp_broker.coordination import edits, uncommitted_edits
from ncp_broker.coordination.edit_attribution import EditAttribution
from ncp_broker.coordination.edits import FileEdit
from ncp_broker.os_compat.paths import resolve_real_path
from ncp_broker.store.database import Store
from ncp_broker.validation.secrets.detection import find_secret
from ncp_broker.worktree import git
from ncp_broker.worktree.project_discovery import (
    Project,
    WorktreePath,
    convert_uri_to_path,
    get_chat_project,
    resolve_worktree_paths,
)
from ncp_broker.worktree.stat_signature import StatSignature, read_stat_signature

_MAX_RUNNING_CALLS = 200
_PATH_LENGTH_LIMIT = 4096
# A call below these limits and without a glob is analyzed on the event loop, which is cheaper than a thread hop.
_INLINE_COMMAND_LENGTH_LIMIT = 1000
_INLINE_FILE_COUNT_LIMIT = 10


@dataclass
class TrackedToolCall:
    """One call of a tool that may change files."""

    predicted_writes: PredictedWrites
    cwd: str
    chat_project: Project
    worktree_paths: list[list[WorktreePath]]  # the result of `resolve_worktree_paths` for each predicted path
    is_shell: bool
    external_paths: list[Path]  # the real paths of those in no repository and outside the chat's project
    started_at: float = field(default_factory=time.time)  # compared with file and commit times, so not injectable
    initial_signatures: dict[WorktreePath, StatSignature | None] = field(default_factory=dict)
    initial_head: str = ""  # set only for a call that commits

    @property
    def target_files(self) -> list[WorktreePath]:
        """The predicted paths, each relative to its innermost repository. The root of a worktree is omitted."""
        return [innermost for innermost, *_outer in self.worktree_paths if innermost.path]


async def analyze_tool_call(chat: Chat, files: Sequence[str], command: str, *cwd_parts: str) -> TrackedToolCall:
    """Predict the writes of a call that edits `files` or runs `command`.

    The call's working directory is that of `chat`, joined with `cwd_parts`.
    """
    if len(command) < _INLINE_COMMAND_LENGTH_LIMIT and "*" not in command and len(files) < _INLINE_FILE_COUNT_LIMIT:
        return _build_tool_call(chat, files, command, cwd_parts)
    return await asyncio.to_thread(_build_tool_call, chat, files, command, cwd_parts)


def _build_tool_call(chat: Chat, files: Sequence[str], command: str, cwd_parts: Sequence[str]) -> TrackedToolCall:
    cwd = os.path.join(convert_uri_to_path(chat.working_directory), *cwd_parts)  # noqa: PTH118
    project = get_chat_project(chat.working_directory)
    writes = write_prediction.predict_writes(files, command, cwd)
    worktree_paths = []
    external_paths = []
    for path in filter(_is_storable_path, writes.paths):
        if resolved_paths := resolve_worktree_paths(path, project):
            worktree_paths.append(resolved_paths)
        elif str(real_path := resolve_real_path(path)).isprintable():
            external_paths.append(real_path)
    return TrackedToolCall(writes, cwd, project, worktree_paths, is_shell=bool(command), external_paths=external_paths)


def _is_storable_path(path: str) -> bool:
    return len(path) < _PATH_LENGTH_LIMIT and path.isprintable() and not find_secret(path)


class ToolCallTracker:
    """Records the edits and commits of tool calls. `call_key` pairs the two events of one call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._running_calls = cachetools.FIFOCache[bytes, TrackedToolCall](_MAX_RUNNING_CALLS)
        self.attribution = EditAttribution()

    async def start_tool_call(self, chat: Chat, call_key: bytes, tool_call: TrackedToolCall) -> None:
        """Capture the state that `finish_tool_call` compares with."""
        # After this edit, git can no longer show whether another chat's earlier edit of the file was committed.
        db = self._store.event_loop_reader
        await self._resolve_edits(
            [edit for file in tool_call.target_files for edit in edits.list_peer_edits_at_path(db, chat, file)]
        )
        if commit_directory := tool_call.predicted_writes.commit_directory:
            tool_call.initial_head = await asyncio.to_thread(git.resolve_commit, commit_directory)
        for file in tool_call.target_files:
            tool_call.initial_signatures[file] = read_stat_signature(file.absolute_path)
            self.attribution.record_edit_start(chat, file.absolute_path)
        self._running_calls[call_key] = tool_call

    def get_running_tool_call(self, call_key: bytes) -> TrackedToolCall | None:
        """Return the call as analyzed at its start. By its end, a shell may have changed its working directory."""
        return self._running_calls.get(call_key)

    async def finish_tool_call(
        self, chat: Chat, call_key: bytes, tool_call: TrackedToolCall, *, has_failed: bool
    ) -> None:
        """Record the files that the call changed and the commits that it made."""
        was_started = self._running_calls.pop(call_key, None) is not None
        for file in tool_call.target_files:
            self.attribution.record_edit_end(chat, file.absolute_path)
        if was_started and tool_call.is_shell:
            changed_files = await self._detect_changed_files(tool_call)
        else:
            changed_files = [] if has_failed else tool_call.target_files
        if changed_files:
            await self._store.run_write_transaction(edits.record_edits, chat, changed_files)
        commit_directory = tool_call.predicted_writes.commit_directory
        if was_started and commit_directory:
            await self._record_commits(chat, commit_directory, tool_call)

    async def resolve_edits_of_stopped_chats(self, project_id: int) -> None:
        """Check those edits against git before they are offered as work, because no hook reports the user's commits."""
        pending_edits = await self._store.run_read_transaction(edits.list_pending_edits_of_stopped_chats, project_id)
        await self._resolve_edits(pending_edits)

    async def _detect_changed_files(self, tool_call: TrackedToolCall) -> list[WorktreePath]:
        changed_files = [
            file
            for file in tool_call.target_files
            if read_stat_signature(file.absolute_path) != tool_call.initial_signatures[file]
        ]
        if tool_call.predicted_writes.has_unknown_writes:
            changed_files += await self._detect_unpredicted_changes(tool_call)
        return changed_files

    async def _detect_unpredicted_changes(self, tool_call: TrackedToolCall) -> list[WorktreePath]:
        """Find a script's or formatter's writes by their timestamps, except for files with a known editor."""
        cwd_paths = resolve_worktree_paths(tool_call.cwd, tool_call.chat_project)
        if not cwd_paths:
            return []
        project = cwd_paths[0].project
        paths = await asyncio.to_thread(
            uncommitted_edits.list_files_changed_since, project.worktree, tool_call.started_at
        )
        files = [WorktreePath(project, path) for path in paths if _is_storable_path(path)]
        db = self._store.event_loop_reader
        return [file for file in files if not self.attribution.get_last_editor(db, file.absolute_path)]

    async def _record_commits(self, chat: Chat, directory: str, tool_call: TrackedToolCall) -> None:
        commits = await asyncio.to_thread(
            uncommitted_edits.list_commits_since, directory, tool_call.initial_head, tool_call.started_at
        )
        if not commits:
            return
        await self._store.run_write_transaction(edits.record_commits, chat, commits)
        if directory_paths := resolve_worktree_paths(directory, tool_call.chat_project):
            worktree = directory_paths[0].project.worktree_uri
            await self._resolve_edits(edits.list_pending_edits(self._store.event_loop_reader, worktree))

    async def _resolve_edits(self, pending_edits: list[FileEdit]) -> None:
        if not pending_edits:
            return
        resolved_edits = await asyncio.to_thread(uncommitted_edits.filter_resolved_edits, pending_edits)
        if resolved_edits:
            await self._store.run_write_transaction(edits.mark_edits_resolved, resolved_edits)
