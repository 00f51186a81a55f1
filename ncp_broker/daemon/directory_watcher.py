"""The base class of file watchers whose set of directories changes over time."""

import abc
import asyncio
import itertools
import logging
import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import ClassVar

import anyio
import watchfiles
from watchfiles import Change

from ncp_broker.api.broker import Broker
from ncp_broker.os_compat import paths

log = logging.getLogger(__name__)

_DEBOUNCE_MS = 500
_POLLING_RETRY_SECONDS = 5


def find_watchable_directories(directories: Iterable[Path]) -> set[Path]:
    """Replace each missing or unreadable directory by its nearest readable ancestor, which reports its return."""
    return {watchable for directory in directories if (watchable := _find_readable_ancestor(directory))}


def _find_readable_ancestor(directory: Path) -> Path | None:
    existing_directories = filter(os.path.isdir, itertools.chain([directory], directory.parents))
    return next((path for path in existing_directories if os.access(path, os.R_OK)), None)


class _WatchedDirectories:
    """The directories of one watch. macOS reports a change under its real path, whichever path was watched."""

    def __init__(self, directories: set[Path]) -> None:
        self.requested_paths_by_real_path: dict[Path, list[Path]] = {}
        for directory in directories:
            self.requested_paths_by_real_path.setdefault(paths.resolve_real_path(directory), []).append(directory)

    def list_requested_paths(self, event_path: str) -> list[Path]:
        """Return the paths, under the directories as they were requested, that `event_path` stands for."""
        path = Path(event_path)
        parents = self.requested_paths_by_real_path.get(path.parent, ())
        return [*self.requested_paths_by_real_path.get(path, ()), *(parent / path.name for parent in parents)]


class DirectoryWatcher(abc.ABC):
    """Watches directories, non-recursively, and passes the changed paths to `process_changes`.

    Directories are watched and not files, because a watch on a file ends silently when the file is replaced.
    """

    topics: ClassVar[tuple[Hashable, ...]]  # published when the set of directories may have changed
    poll_interval_ms: ClassVar[int]  # the watch's thread wakes this often, even without events

    def __init__(self, broker: Broker, recheck_interval_seconds: float | None = None) -> None:
        self._broker = broker
        self._store = broker.store
        self._recheck_interval_seconds = recheck_interval_seconds  # for the files of `list_polled_files`
        self._changed_paths: set[Path] = set()
        self._needs_full_scan = False
        self._is_polling = False

    @abc.abstractmethod
    async def collect_directories(self) -> set[Path]:
        """Return the directories to watch now."""

    @abc.abstractmethod
    def is_relevant_path(self, path: Path) -> bool:
        """Return whether a change to `path` must be processed."""

    @abc.abstractmethod
    async def process_changes(self, changed_paths: set[Path], *, is_full_scan: bool) -> None:
        """Handle `changed_paths`. `is_full_scan` is set when a watch has started, as earlier changes sent no event."""

    def list_polled_files(self) -> set[Path]:
        """Return the files that may change without an event."""
        return set()

    async def run(self) -> None:
        """Process changes until cancelled, replacing the watch whenever the set of directories changes."""
        with self._store.change_notifier.subscribe_to_topics(*self.topics) as change_event:
            directories = await self.collect_directories()
            async with anyio.create_task_group() as task_group:
                while True:
                    # Cancelling a watch waits up to 5 s for its thread, whereas this event ends it at its next step.
                    stop_event = asyncio.Event()
                    watched_directories = directories
                    if watched_directories:
                        task_group.start_soon(self._watch_directories, watched_directories, stop_event, change_event)
                    try:
                        while directories == watched_directories and not stop_event.is_set():
                            await self._process_pending_changes()
                            await self._wait_for_changes(change_event)
                            directories = await self.collect_directories()
                    finally:
                        stop_event.set()

    async def _process_pending_changes(self) -> None:
        changed_paths = self._changed_paths
        is_full_scan = self._needs_full_scan
        self._changed_paths = set()
        self._needs_full_scan = False
        await self.process_changes(changed_paths, is_full_scan=is_full_scan)

    async def _wait_for_changes(self, change_event: asyncio.Event) -> None:
        with anyio.move_on_after(self._recheck_interval_seconds if self.list_polled_files() else None):
            await change_event.wait()
        if self._recheck_interval_seconds:
            self._changed_paths |= self.list_polled_files()
        change_event.clear()

    async def _watch_directories(
        self, directories: set[Path], stop_event: asyncio.Event, change_event: asyncio.Event
    ) -> None:
        """Collect changed paths until `stop_event` is set. The watch sets it too, if it must be replaced."""

        def request_full_scan() -> None:
            self._needs_full_scan = True
            change_event.set()

        watched = _WatchedDirectories(directories)

        def is_relevant_event(_change: Change, event_path: str) -> bool:
            if Path(event_path) in watched.requested_paths_by_real_path:
                return True
            return any(map(self.is_relevant_path, watched.list_requested_paths(event_path)))

        asyncio.get_running_loop().call_later(self.poll_interval_ms / 1000, request_full_scan)
        try:
            async for events in watchfiles.awatch(
                *watched.requested_paths_by_real_path,
                watch_filter=is_relevant_event,
                recursive=False,
                step=self.poll_interval_ms,
                debounce=_DEBOUNCE_MS,
                force_polling=self._is_polling,
                stop_event=stop_event,
            ):
                for change, event_path in events:
                    changed_paths = watched.list_requested_paths(event_path)
                    self._changed_paths.update(changed_paths)
                    if change != Change.modified and not directories.isdisjoint(changed_paths):
                        stop_event.set()  # a deleted directory has lost its watch, even if it has been recreated
                change_event.set()
        except (OSError, RuntimeError) as error:  # the system's limit on watches, or a deleted directory
            if not isinstance(error, FileNotFoundError):
                await self._fall_back_to_polling(error)
            stop_event.set()
            change_event.set()

    async def _fall_back_to_polling(self, error: Exception) -> None:
        log.warning("watching files by polling, because the watch failed: %s", error)
        if self._is_polling:
            await anyio.sleep(_POLLING_RETRY_SECONDS)
        self._is_polling = True
