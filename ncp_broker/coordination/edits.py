"""Storage of the files that each chat changed and the commits that it made, as hooks report them.

The edits and commits of a subagent are stored under its parent.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ncp_broker.chats.chat_records import Chat
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.worktree import glob_patterns
from ncp_broker.worktree.project_discovery import WorktreePath

CLOSED_CHAT_RETENTION_SECONDS = 30 * 86_400


class FileEdit(NamedTuple):
    """A chat's latest edit of a file or a directory."""

    chat: int
    worktree: str
    path: str
    edited_at: float
    is_pending: bool  # not known to have been committed, reverted or transferred


class Commit(NamedTuple):
    """A commit that a chat made."""

    hash: str  # abbreviated
    subject: str


_SELECT_EDITS = "SELECT chat, worktree, path, edited_at, is_pending FROM edits"


def _save_pending_edits(db: DatabaseConnection, edits: Iterable[FileEdit]) -> None:
    sql = "INSERT OR REPLACE INTO edits (chat, worktree, path, edited_at, is_pending) VALUES (?, ?, ?, ?, TRUE)"
    db.executemany(sql, [(edit.chat, edit.worktree, edit.path, edit.edited_at) for edit in edits])


def record_edits(db: DatabaseConnection, chat: Chat, files: Sequence[WorktreePath]) -> None:
    """Record that `chat` has just changed `files`."""
    edits = [
        FileEdit(chat.root_chat_id, file.project.worktree_uri, file.path, db.clock(), is_pending=True) for file in files
    ]
    _save_pending_edits(db, edits)


def list_chat_edits(db: DatabaseConnection, chat: Chat) -> list[FileEdit]:
    """Return the pending and resolved edits of `chat`, newest first."""
    return db.fetch_all(FileEdit, f"{_SELECT_EDITS} WHERE chat = ? ORDER BY edited_at DESC", (chat.root_chat_id,))


def list_pending_edits(db: DatabaseConnection, worktree: str) -> list[FileEdit]:
    """Return the pending edits of all chats in the worktree with the URI `worktree`."""
    return db.fetch_all(FileEdit, f"{_SELECT_EDITS} WHERE worktree = ? AND is_pending", (worktree,))


def list_pending_edits_of_stopped_chats(db: DatabaseConnection, project_id: int) -> list[FileEdit]:
    """Return the pending edits of the project's closed and blocked chats."""
    sql = f"""
        {_SELECT_EDITS} INDEXED BY pending_edits WHERE is_pending
          AND chat IN (SELECT id FROM chats WHERE project = ? AND (closed_at IS NOT NULL OR activity = 'blocked'))
    """
    return db.fetch_all(FileEdit, sql, (project_id,))


def list_pending_edits_of_open_peers(db: DatabaseConnection, chat: Chat) -> list[FileEdit]:
    """Return the pending edits of every open chat other than `chat`, in all projects."""
    sql = f"""
        {_SELECT_EDITS} WHERE is_pending
          AND chat IN (SELECT id FROM chats INDEXED BY open_chats WHERE closed_at IS NULL AND id != ?)
    """
    return db.fetch_all(FileEdit, sql, (chat.root_chat_id,))


def list_peer_edits_at_path(db: DatabaseConnection, chat: Chat, file: WorktreePath) -> list[FileEdit]:
    """Return the pending edits of chats other than `chat` at `file`, at a directory above it, or under it."""
    select = f"{_SELECT_EDITS} INDEXED BY pending_edits WHERE worktree = :worktree AND is_pending AND chat != :chat"
    sql = f"""
        {select} AND path IN (SELECT value FROM json_each(:ancestors))
        UNION ALL {select} AND path BETWEEN :path || '/' AND :path || '/' || char(0x10ffff)
    """
    bindings: NamedBindings = {
        "worktree": file.project.worktree_uri,
        "chat": chat.root_chat_id,
        "path": file.path,
        "ancestors": json.dumps(glob_patterns.list_ancestor_paths(file.path)),
    }
    return db.fetch_all(FileEdit, sql, bindings)


def mark_edits_resolved(db: DatabaseConnection, edits: Sequence[FileEdit]) -> None:
    """Clear `is_pending` of `edits`, except where the chat has edited the path again since they were read."""
    sql = "UPDATE edits SET is_pending = FALSE WHERE (chat, worktree, path, edited_at) = (?, ?, ?, ?)"
    db.executemany(sql, [(edit.chat, edit.worktree, edit.path, edit.edited_at) for edit in edits])


def transfer_edits(db: DatabaseConnection, predecessor: Chat, successor: Chat, cutoff_time: float) -> None:
    """Give `successor` the pending edits that `predecessor` made up to `cutoff_time`."""
    edits = [edit for edit in list_chat_edits(db, predecessor) if edit.is_pending and edit.edited_at <= cutoff_time]
    mark_edits_resolved(db, edits)
    _save_pending_edits(db, [edit._replace(chat=successor.root_chat_id) for edit in edits])


def record_commits(db: DatabaseConnection, chat: Chat, commits: Sequence[Commit]) -> None:
    """Record that `chat` has just made `commits`, which must be ordered oldest first."""
    sql = "INSERT OR IGNORE INTO commits (chat, hash, subject, committed_at) VALUES (?, ?, ?, ?)"
    now = db.clock()
    db.executemany(sql, [(chat.root_chat_id, commit.hash, commit.subject, now) for commit in commits])


def list_chat_commits(db: DatabaseConnection, chat: Chat) -> list[Commit]:
    """Return the commits of `chat`, newest first."""
    sql = "SELECT hash, subject FROM commits WHERE chat = ? ORDER BY rowid DESC"
    return db.fetch_all(Commit, sql, (chat.root_chat_id,))


def delete_expired_rows(db: DatabaseConnection) -> None:
    """Delete the edits and commits of chats that closed more than `CLOSED_CHAT_RETENTION_SECONDS` ago."""
    for table in ("edits", "commits"):
        sql = f"DELETE FROM {table} WHERE chat IN (SELECT id FROM chats WHERE closed_at < ?)"
        db.execute(sql, (db.clock() - CLOSED_CHAT_RETENTION_SECONDS,))
