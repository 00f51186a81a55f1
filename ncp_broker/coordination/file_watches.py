"""Storage of the file watches behind claims, `ncp_inbox` watches and approvals, and the notices that they send.

Each watch stores its last scan. So a change is reported once, even if it happened before the operating system's watch
began or while the broker was down.
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import messages
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import directory_scan, glob_patterns
from ncp_broker.worktree.directory_scan import DirectoryScan
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_broker.worktree.stat_signature import StatSignature
from ncp_sidecar.jsonrpc import serialize_json

FILE_WATCHES_TOPIC = "file_watches"

CLOSED_CHAT_RETENTION_SECONDS = 86_400


class WatchPurpose(StrEnum):
    """The reason for a file watch, which decides what a change causes."""

    CLAIM = "claim"  # notifies the holder of each change by someone else
    WATCH = "watch"  # notifies the chat once, then ends
    APPROVAL = "approval"  # notifies the asker that a review's approval has lapsed, then ends


class FileWatch(NamedTuple):
    """A row of the `file_watches` table, without its scan."""

    id: int
    purpose: WatchPurpose
    chat: int
    worktree: str
    pattern: str
    review: int | None
    directories: str  # a JSON array of paths relative to the worktree, topmost first

    @property
    def watched_directories(self) -> list[str]:
        """The absolute paths of the directories in which a change to a matching file shows."""
        return self._make_absolute(json.loads(self.directories))

    @property
    def ancestor_directories(self) -> list[str]:
        """The absolute paths from the worktree down to the topmost watched directory."""
        directories = json.loads(self.directories)
        return self._make_absolute(glob_patterns.list_ancestor_paths(directories[0])) if directories else []

    def _make_absolute(self, directories: list[str]) -> list[str]:
        worktree = convert_uri_to_path(self.worktree)
        return [f"{worktree}/{directory}".removesuffix("/") for directory in directories]


class FileWatchChange(NamedTuple):
    """A new scan that differs from the stored scan of `file_watch`."""

    file_watch: FileWatch
    scan: DirectoryScan
    paths: list[str]  # the files that were changed, added or removed
    has_exceeded_limit: bool  # the stored scan was complete, and `scan` is not


def scan_watch_target(target: ClaimTarget, purpose: WatchPurpose) -> DirectoryScan:
    """Scan `target`. A claim skips git-ignored files, because build output is noise to it; a watch often awaits it."""
    return directory_scan.create_baseline_scan(
        convert_uri_to_path(target.worktree), target.pattern, include_ignored=purpose != WatchPurpose.CLAIM
    )


def create_file_watch(
    db: DatabaseConnection,
    purpose: WatchPurpose,
    chat: Chat,
    target: ClaimTarget,
    scan: DirectoryScan,
    *,
    claim: int | None = None,
    review: int | None = None,
) -> None:
    """Store a watch with the baseline `scan`. An existing watch keeps its scan, and so any unreported change."""
    sql = """
        INSERT OR IGNORE INTO file_watches (purpose, chat, worktree, pattern, claim, review, directories, scan)
        VALUES (:purpose, :chat, :worktree, :pattern, :claim, :review, :directories, :scan)
    """
    db.execute(
        sql,
        {
            "purpose": purpose,
            "chat": chat.id,
            "worktree": target.worktree,
            "pattern": target.pattern,
            "claim": claim,
            "review": review,
            "directories": serialize_json(scan.directories),
            "scan": _serialize_scan(scan),
        },
    )
    db.publish_after_commit(FILE_WATCHES_TOPIC)


def transfer_file_watches(db: DatabaseConnection, claim_id: int, successor: Chat) -> None:
    """Give the watch of a claim to `successor`.

    The scan is reset to an incomplete, empty one, so that the previous holder's edits are not reported as changes.
    """
    empty_scan = _serialize_scan(DirectoryScan(is_complete=False))
    db.execute("UPDATE file_watches SET chat = ?, scan = ? WHERE claim = ?", (successor.id, empty_scan, claim_id))


def _serialize_scan(scan: DirectoryScan) -> str:
    return serialize_json([scan.stat_signatures, scan.is_complete])


def _load_scan(db: DatabaseConnection, file_watch: FileWatch) -> DirectoryScan | None:
    scan_json = db.execute("SELECT scan FROM file_watches WHERE id = ?", (file_watch.id,)).get
    if not scan_json:
        return None
    signature_arrays, is_complete = json.loads(scan_json)
    signatures = {path: StatSignature._make(array) for path, array in signature_arrays.items()}
    return DirectoryScan(signatures, json.loads(file_watch.directories), is_complete)


def list_active_file_watches(db: DatabaseConnection) -> list[FileWatch]:
    """Return the watches of open chats, except those of expired claims."""
    sql = """
        SELECT w.id, w.purpose, w.chat, w.worktree, w.pattern, w.review, w.directories
        FROM file_watches w CROSS JOIN chats c ON c.id = w.chat LEFT JOIN claims ON claims.id = w.claim
        WHERE c.closed_at IS NULL AND NOT coalesce(claims.is_expired, FALSE)
    """
    return db.fetch_all(FileWatch, sql)


def detect_file_changes(db: DatabaseConnection, watches: Iterable[FileWatch]) -> list[FileWatchChange]:
    """Rescan `watches`, and return a change for each whose files or directories differ from its stored scan."""
    changes = []
    for file_watch in watches:
        old_scan = _load_scan(db, file_watch)
        if not old_scan:
            continue
        new_scan = scan_watch_target(ClaimTarget(file_watch.worktree, file_watch.pattern), file_watch.purpose)
        changed_paths = new_scan.list_changes_since(old_scan, convert_uri_to_path(file_watch.worktree))
        if changed_paths or not new_scan.has_same_entries(old_scan):
            has_exceeded_limit = old_scan.is_complete and not new_scan.is_complete
            changes.append(FileWatchChange(file_watch, new_scan, changed_paths, has_exceeded_limit))
    return changes


def save_scan(db: DatabaseConnection, change: FileWatchChange) -> bool:
    """Store the scan of `change`. Return False if its watch has been deleted since the scan."""
    db.execute(
        "UPDATE file_watches SET directories = ?, scan = ? WHERE id = ?",
        (serialize_json(change.scan.directories), _serialize_scan(change.scan), change.file_watch.id),
    )
    if change.scan.directories != json.loads(change.file_watch.directories):
        db.publish_after_commit(FILE_WATCHES_TOPIC)
    return bool(db.changes())


def delete_file_watch(db: DatabaseConnection, file_watch: FileWatch) -> None:
    """Delete `file_watch` and, if it belongs to a review, that review's other watches."""
    db.execute("DELETE FROM file_watches WHERE id = ? OR review = ?", (file_watch.id, file_watch.review))
    db.publish_after_commit(FILE_WATCHES_TOPIC)


def delete_approval_watches(db: DatabaseConnection, chat: Chat) -> None:
    """Delete the watches on the files of every approved review that `chat` asked for."""
    db.execute("DELETE FROM file_watches WHERE chat = ? AND purpose = ?", (chat.id, WatchPurpose.APPROVAL))


def delete_expired_rows(db: DatabaseConnection) -> None:
    """Delete the watches of chats that closed long ago. The watch of a claim is deleted with its claim instead."""
    sql = """
        DELETE FROM file_watches WHERE claim IS NULL AND (SELECT closed_at FROM chats WHERE id = file_watches.chat) < ?
    """
    db.execute(sql, (db.clock() - CLOSED_CHAT_RETENTION_SECONDS,))


def notify_claim_holder(db: DatabaseConnection, chat_id: int, paths: list[str], editor: Chat | None) -> None:
    """Notify a chat that its claimed `paths` were changed by `editor`, which is None if unknown."""
    origin = f"by {editor.address}" if editor else "on disk, and not by an edit of yours that NCP saw"
    text = f"What you have claimed was changed {origin}: {format_path_list(paths)}. Read it again before you edit it."
    messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, chat_id), text)


def notify_watching_chat(db: DatabaseConnection, chat_id: int, paths: list[str]) -> None:
    """Notify and wake a chat because its watched `paths` have changed."""
    text = f"What you were watching has changed: {format_path_list(paths)}. That watch has ended."
    messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, chat_id), text, should_wake=True)


def notify_scan_limit_exceeded(db: DatabaseConnection, file_watch: FileWatch) -> None:
    """Notify the chat of `file_watch` that its pattern now matches more than a scan covers."""
    text = (
        f"{file_watch.pattern} has grown past {directory_scan.SCAN_LIMITS_TEXT}, so you may not hear of a change deep "
        "inside it. Name the folders in it that matter as well."
    )
    messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, file_watch.chat), text)
