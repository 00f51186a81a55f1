"""Attribution of a file change to the chat whose tool made it. It matters only for seconds, so it is not stored."""

import time
from typing import NamedTuple

import cachetools

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import stat_signature
from ncp_broker.worktree.stat_signature import StatSignature

_MAX_TRACKED_PATHS = 5000
_EDIT_TIMEOUT_SECONDS = 30  # a tool that the user denies at its permission prompt sends no after-tool event


class _RunningEdit(NamedTuple):
    chat_id: int
    started_at: float  # by the monotonic clock


class _FinishedEdit(NamedTuple):
    chat_id: int
    signature: StatSignature | None  # of the file as the tool left it


class EditAttribution:
    """The latest edit of each recently edited file, by absolute path."""

    def __init__(self) -> None:
        self._edit_by_path = cachetools.FIFOCache[str, _RunningEdit | _FinishedEdit](_MAX_TRACKED_PATHS)

    def record_edit_start(self, chat: Chat, path: str) -> None:
        """Record that a tool of `chat` is about to write `path`."""
        self._edit_by_path[path] = _RunningEdit(chat.id, time.monotonic())

    def record_edit_end(self, chat: Chat, path: str) -> None:
        """Record that a tool of `chat` has left `path` in its current state."""
        self._edit_by_path[path] = _FinishedEdit(chat.id, stat_signature.read_stat_signature(path))

    def get_last_editor(self, db: DatabaseConnection, path: str) -> Chat | None:
        """Return the chat that produced the current content of `path`, or None if that is unknown."""
        edit = self._edit_by_path.get(path)
        if not edit:
            return None
        chat = chat_records.get_chat_by_id(db, edit.chat_id)
        if isinstance(edit, _FinishedEdit):
            return chat if edit.signature == stat_signature.read_stat_signature(path) else None
        state = chat.get_state(db.clock())
        is_running = state == ChatState.WORKING and time.monotonic() - edit.started_at < _EDIT_TIMEOUT_SECONDS
        return chat if is_running or state == ChatState.WAITING else None
