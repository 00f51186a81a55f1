"""The policy that decides who is notified of a change to claimed, watched or approved files."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import file_watches, reviews
from ncp_broker.coordination.file_watches import FileWatch, FileWatchChange, WatchPurpose
from ncp_broker.identity import project_records
from ncp_broker.store.connection import DatabaseConnection

type EditorsByPath = dict[str, Chat | None]  # None for a change that no chat is known to have made


class AttributedChange(NamedTuple):
    """A change under one file watch, with the last editor of each changed path."""

    change: FileWatchChange
    editors_by_path: EditorsByPath


def detect_changes(db: DatabaseConnection, watches: Sequence[FileWatch]) -> list[FileWatchChange]:
    """Scan `watches`. For an approval, a path counts as changed only if its content differs, not its stat signature."""
    changes = [
        change
        for change in file_watches.detect_file_changes(db, watches)
        if not _is_project_moving(db, change.file_watch)
    ]
    review_ids = {change.file_watch.review for change in changes if change.file_watch.review}
    paths_by_review = {review_id: reviews.list_changed_review_files(db, review_id) for review_id in review_ids}
    return [
        change._replace(paths=paths_by_review[change.file_watch.review]) if change.file_watch.review else change
        for change in changes
    ]


def report_changes(db: DatabaseConnection, attributed_changes: Sequence[AttributedChange]) -> None:
    """Save the new scans and send the notices: one for each chat and editor, however many files have changed."""
    claimed_paths: dict[tuple[int, Chat | None], set[str]] = collections.defaultdict(set)
    watched_paths: dict[int, set[str]] = collections.defaultdict(set)
    for change, editors_by_path in attributed_changes:
        watch = change.file_watch
        foreign_edits = _exclude_own_edits(db, watch, editors_by_path)
        if not file_watches.save_scan(db, change):
            continue
        is_watch_triggered = watch.purpose == WatchPurpose.WATCH and bool(foreign_edits)
        if change.has_exceeded_limit and not is_watch_triggered:
            file_watches.notify_scan_limit_exceeded(db, watch)
        if watch.purpose == WatchPurpose.CLAIM:
            for path, editor in foreign_edits.items():
                claimed_paths[watch.chat, editor].add(path)
        elif is_watch_triggered:
            watched_paths[watch.chat].update(foreign_edits)
            file_watches.delete_file_watch(db, watch)
        elif watch.review and change.paths:
            reviews.notify_approval_expired(db, watch.review, change.paths)
            file_watches.delete_file_watch(db, watch)
    for (chat_id, editor), paths in claimed_paths.items():
        file_watches.notify_claim_holder(db, chat_id, sorted(paths), editor)
    for chat_id, paths in watched_paths.items():
        file_watches.notify_watching_chat(db, chat_id, sorted(paths))


def _is_project_moving(db: DatabaseConnection, watch: FileWatch) -> bool:
    """Return whether the repository of `watch` has left its root. The watch resumes where it is next seen."""
    record = project_records.find_project_record(db, chat_records.get_chat_by_id(db, watch.chat).project)
    return bool(record and not record.exists_at_root)


def _exclude_own_edits(db: DatabaseConnection, watch: FileWatch, editors_by_path: EditorsByPath) -> EditorsByPath:
    """Drop the edits of the chat that owns `watch`, its parent and its subagents."""
    owner_id = chat_records.get_chat_by_id(db, watch.chat).root_chat_id
    return {path: editor for path, editor in editors_by_path.items() if not editor or editor.root_chat_id != owner_id}
