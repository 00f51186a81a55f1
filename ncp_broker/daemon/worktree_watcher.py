"""The watcher of claimed, watched and approved files."""

from pathlib import Path
from typing import NamedTuple, override

from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.coordination import claims, file_watches
from ncp_broker.coordination.file_watches import FileWatch, FileWatchChange
from ncp_broker.daemon.directory_watcher import DirectoryWatcher, find_watchable_directories
from ncp_broker.services import file_change_reports
from ncp_broker.services.file_change_reports import AttributedChange
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import convert_uri_to_path


class _WatchPlan(NamedTuple):
    """The directories that the active file watches need.

    Their ancestors are watched too. A directory reports nothing when an ancestor is moved, or when it is deleted while
    it is some process's working directory.
    """

    watches_by_directory: dict[str, list[FileWatch]]
    ancestor_directories: set[str]
    watchable_directories: set[Path]


class WorktreeWatcher(DirectoryWatcher):
    """Rescans the file watches whose directories have changed, and reports the differences."""

    topics = (file_watches.FILE_WATCHES_TOPIC, claims.CLAIMS_TOPIC, chat_records.CHAT_PRESENCE_TOPIC)
    poll_interval_ms = 50

    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._plan = _WatchPlan({}, set(), set())
        self._known_watches: set[FileWatch] = set()

    @override
    async def collect_directories(self) -> set[Path]:
        self._plan = await self._store.run_read_transaction(_build_watch_plan)
        return self._plan.watchable_directories

    @override
    def is_relevant_path(self, path: Path) -> bool:
        parent = str(path.parent)
        if parent in self._plan.watches_by_directory or parent not in self._plan.ancestor_directories:
            return True
        # In a directory that is only an ancestor, the only entry that matters is the next ancestor.
        return str(path) in self._plan.ancestor_directories

    @override
    async def process_changes(self, changed_paths: set[Path], *, is_full_scan: bool) -> None:
        watches_by_directory = self._plan.watches_by_directory
        active_watches = {watch for watches in watches_by_directory.values() for watch in watches}
        affected_watches = active_watches - self._known_watches
        for path in changed_paths:
            affected_watches.update(watches_by_directory.get(str(path), ()))
            affected_watches.update(watches_by_directory.get(str(path.parent), ()))
        self._known_watches = active_watches
        due_watches = list(active_watches if is_full_scan else affected_watches)
        if not due_watches:
            return
        if changes := await self._store.run_read_transaction(file_change_reports.detect_changes, due_watches):
            attributed_changes = [self._attribute_change(change) for change in changes]
            await self._store.run_write_transaction(file_change_reports.report_changes, attributed_changes)

    def _attribute_change(self, change: FileWatchChange) -> AttributedChange:
        db = self._store.event_loop_reader
        attribution = self._broker.edit_conflict_checker.tool_call_tracker.attribution
        worktree = convert_uri_to_path(change.file_watch.worktree)
        editors_by_path = {path: attribution.get_last_editor(db, f"{worktree}/{path}") for path in change.paths}
        return AttributedChange(change, editors_by_path)


def _build_watch_plan(db: DatabaseConnection) -> _WatchPlan:
    watches_by_directory: dict[str, list[FileWatch]] = {}
    unnormalized_ancestors: set[str] = set()
    for watch in file_watches.list_active_file_watches(db):
        unnormalized_ancestors.update(watch.ancestor_directories)
        for directory in watch.watched_directories:
            watches_by_directory.setdefault(str(Path(directory)), []).append(watch)
    ancestor_directories = {str(Path(directory)) for directory in unnormalized_ancestors}
    watchable_directories = find_watchable_directories(map(Path, ancestor_directories.union(watches_by_directory)))
    return _WatchPlan(watches_by_directory, ancestor_directories, watchable_directories)
