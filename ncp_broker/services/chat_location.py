"""Tracking of the directory in which each chat and subagent works, as its hook events report it.

A host's sidecar stays where it was started, so only the events show that a chat has entered another worktree. A chat
follows them within its project and never out of it. Only a change of worktree is written to the store.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatIdentity
from ncp_broker.identity import project_records
from ncp_broker.services import presence
from ncp_broker.services.call_attribution import CallOrigin
from ncp_broker.services.project_resolution import ProjectLocation, resolve_project_location
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.worktree.project_discovery import (
    Project,
    WorktreePath,
    convert_uri_to_path,
    get_chat_project,
    resolve_project_path,
)
from ncp_sidecar.errors import Refusal

_MAX_TRACKED_CHATS = 2000


class DirectoryReport(NamedTuple):
    """The working directory in one event of the chat or subagent `chat_key`."""

    chat_key: str
    directory: str
    reported_at: float = 0
    is_late: bool = False  # it may have been overtaken by a later event


class ChatLocator:
    """Holds the latest directory of each chat, and applies it to the chat's tool calls."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reports_by_chat_key = LRUCache[str, DirectoryReport](_MAX_TRACKED_CHATS)

    async def record_directory(self, report: DirectoryReport, parent_key: str = "") -> None:
        """Move the chat of `report` unless the directory is outside its project. A subagent needs `parent_key`."""
        previous_report = self._reports_by_chat_key.get(report.chat_key)
        if previous_report and report.is_late and report.reported_at < previous_report.reported_at:
            return
        # Without a time, the previous report was loaded from the store.
        if previous_report and previous_report.reported_at and previous_report.directory == report.directory:
            self._reports_by_chat_key[report.chat_key] = report
            return
        db = self._store.event_loop_reader
        chat = chat_records.get_chat_by_key(db, report.chat_key) or chat_records.get_chat_by_key(db, parent_key)
        if not chat or not os.path.isabs(report.directory):  # noqa: PTH117
            return
        stored_worktree = get_chat_project(chat.working_directory).worktree
        project = Project(projects.get_project_root(db, chat.project), stored_worktree)
        path = resolve_project_path(report.directory, project)
        if not path:
            if await self._follow_moved_repository(chat, report.directory):
                await self.record_directory(report, parent_key)
            return
        self._reports_by_chat_key[report.chat_key] = report
        if path.project.worktree != stored_worktree and not chat.closed_at:
            await self._store.run_write_transaction(_save_worktree, chat, report.chat_key, path.project.worktree_uri)

    async def _follow_moved_repository(self, chat: Chat, directory: str) -> bool:
        """Look in `directory` for the chat's repository, if that has left its root. Return whether its root changed."""
        db = self._store.event_loop_reader
        record = project_records.find_project_record(db, chat.project)
        if not record or record.exists_at_root:
            return False
        with contextlib.suppress(Refusal):
            await resolve_project_location(self._store, Path(directory).as_uri())
        return projects.find_project_root(db, chat.project) not in (record.root, None)

    def locate_call(self, location: ProjectLocation, origin: CallOrigin) -> ProjectLocation:
        """Return the sidecar's `location`, moved to the latest directory of `origin` that is in the same project.

        A subagent without a directory of its own works where its parent does.
        """
        if not location.project:
            return location
        for chat_key in filter(None, (origin.subagent_key, origin.chat_key)):
            directory = self._get_directory(chat_key)
            if directory == str(convert_uri_to_path(location.working_directory)):
                break
            if directory and (path := resolve_project_path(directory, location.project)):
                return _move_location(location, path)
        return location

    def _get_directory(self, chat_key: str) -> str:
        """Return the last reported directory, which after a restart of the broker is the stored one, or ''."""
        if chat_key not in self._reports_by_chat_key:
            chat = chat_records.get_chat_by_key(self._store.event_loop_reader, chat_key)
            directory = ""
            if chat and (chat.activity or chat.parent):  # a chat without hooks is where its sidecar is
                directory = str(convert_uri_to_path(chat.working_directory))
            self._reports_by_chat_key[chat_key] = DirectoryReport(chat_key, directory)
        return self._reports_by_chat_key[chat_key].directory


def _move_location(location: ProjectLocation, path: WorktreePath) -> ProjectLocation:
    assert location.project
    if path.project.worktree != location.project.worktree:
        location = location._replace(
            working_directory=path.project.worktree_uri, project=path.project, is_worktree_missing=False
        )
    return location._replace(current_directory=Path(path.absolute_path))


def _save_worktree(db: DatabaseConnection, chat: Chat, chat_key: str, worktree_uri: str) -> None:
    """Store the worktree of `chat_key`. If that is a subagent without a row, `chat` is its parent."""
    if chat.key != chat_key:
        identity = ChatIdentity(chat_key, chat.project, worktree_uri, chat.agent, chat.pipeline, chat.host, chat.id)
        chat = presence.record_heartbeat(db, identity)
    chat_records.update_chat(db, chat, working_directory=worktree_uri)
