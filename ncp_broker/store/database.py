"""Transactions on one SQLite file, run on one writer thread and a pool of reader threads."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate

import apsw

from ncp_broker.store import backups
from ncp_broker.store.background_throttle import BackgroundThrottle
from ncp_broker.store.change_notifier import ChangeNotifier
from ncp_broker.store.connection import BUSY_TIMEOUT_SECONDS, Clock, DatabaseConnection, open_reader, open_writer
from ncp_broker.store.page_scrubbing import PageScrubber
from ncp_broker.store.tombstone_file import TombstoneFileWriter
from ncp_broker.store.tombstones import TOMBSTONES_TOPIC
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths

log = logging.getLogger(__name__)

COMMITS_TOPIC = "commits"  # published after every transaction that changed a row

_READER_THREAD_COUNT = 3

_CORRUPT_ERROR = (
    ErrorCode.STORE_CORRUPT,
    "is damaged, and was not modified. Run `ncp restore`, or run `ncp stop` and move the file to start an empty store",
)
_USER_ERRORS: dict[type[apsw.Error], tuple[ErrorCode, str]] = {
    apsw.BusyError: (ErrorCode.STORE_BUSY, "is locked by another program. Close that program and try again"),
    apsw.FullError: (ErrorCode.STORE_FULL, "is on a full disk. Free some space and try again"),
    apsw.ReadOnlyError: (ErrorCode.STORE_READ_ONLY, "is read-only. Make it writable and try again"),
    apsw.CantOpenError: (ErrorCode.STORE_IO_FAILED, "cannot be opened. Check its permissions"),
    apsw.IOError: (ErrorCode.STORE_IO_FAILED, "could not be read or written. Check the disk and try again"),
    apsw.CorruptError: _CORRUPT_ERROR,
    apsw.NotADBError: _CORRUPT_ERROR,
}


class Store:
    """The broker's access to its SQLite file.

    A transaction is one synchronous function that takes a `DatabaseConnection`. It cannot await, so two tasks never
    share a transaction.
    """

    def __init__(
        self, home: HomePaths, clock: Clock = time.time, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    ) -> None:
        self.path = home.store_file
        self.clock = clock
        self.change_notifier = ChangeNotifier()
        self.background_throttle = BackgroundThrottle()
        self.busy_timeout_seconds = busy_timeout_seconds
        self._tombstone_writer = TombstoneFileWriter(home.tombstone_file)
        self.path.parent.mkdir(exist_ok=True)
        with self.translate_errors():
            backups.check_and_back_up_store(home)
            self._writer_connection = open_writer(self.path, clock, busy_timeout_seconds)
            # Use this only on the writer thread. Another program may have written the file since the last broker.
            self.page_scrubber = PageScrubber(self._writer_connection, is_file_scrubbed=False)
            self._tombstone_writer.save_new_tombstones(self._writer_connection)
            # Use this only for indexed lookups, which cost less than switching to a reader thread.
            self.event_loop_reader = open_reader(self.path, clock, busy_timeout_seconds)
        self._reader_state = threading.local()
        self._opened_at = clock()
        self._commit_count = 0
        self._writer_executor = ThreadPoolExecutor(1, "writer")
        self._reader_executor = ThreadPoolExecutor(_READER_THREAD_COUNT, "reader")

    @property
    def data_version(self) -> str:
        """A token that changes with every awaited write that modified a row, and with every restart."""
        return f"{self._opened_at}+{self._commit_count}"

    async def run_read_transaction[**P, T](
        self, query: Callable[Concatenate[DatabaseConnection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` on a reader thread, against one snapshot of the store."""

        def run_query() -> T:
            if not hasattr(self._reader_state, "connection"):
                self._reader_state.connection = open_reader(self.path, self.clock, self.busy_timeout_seconds)
            with self._reader_state.connection as db:
                return query(db, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._reader_executor, run_query)

    async def run_write_transaction[**P, T](
        self, change: Callable[Concatenate[DatabaseConnection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `change` in a transaction on the writer thread, and return its result once the commit is on disk."""

        def run_transaction(db: DatabaseConnection) -> T:
            with db.open_transaction():
                return change(db, *args, **kwargs)

        return await self.run_on_writer(run_transaction)

    async def run_background_step[T](self, step: Callable[[DatabaseConnection], T], *, dry_run: bool = False) -> T:
        """Run one short transaction of a long job after a pause in requests. With `dry_run`, `step` may only read."""
        await self.background_throttle.wait_until_idle()
        if dry_run:
            return await self.run_read_transaction(step)
        return await self.run_write_transaction(step)

    async def run_on_writer[T](self, function: Callable[[DatabaseConnection], T]) -> T:
        """Run `function` on the writer thread outside any transaction. All other writes wait until it returns."""
        loop = asyncio.get_running_loop()
        db = self._writer_connection

        def run_and_publish() -> T:
            db.pending_topics = set()
            previous_change_count = db.total_changes()
            try:
                result = function(db)
            finally:  # `function` may fail after it has committed an erasure
                if TOMBSTONES_TOPIC in db.pending_topics:
                    self._tombstone_writer.save_new_tombstones(db)
            if db.total_changes() != previous_change_count:
                self._commit_count += 1
                if self.change_notifier.has_subscribers(COMMITS_TOPIC):
                    db.publish_after_commit(COMMITS_TOPIC)
            if db.pending_topics:  # published from this thread, because the awaiting task may have been cancelled
                loop.call_soon_threadsafe(self.change_notifier.publish_topics, db.pending_topics)
            return result

        return await loop.run_in_executor(self._writer_executor, run_and_publish)

    def enqueue_write[**P](
        self, change: Callable[Concatenate[DatabaseConnection, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Queue a bookkeeping transaction and return at once.

        It runs before any later write. It is not synced to disk, so a power failure may lose it.
        """
        db = self._writer_connection

        def run_unsynced_transaction() -> None:
            db.pragma("synchronous", "normal")
            try:
                with db:
                    change(db, *args, **kwargs)
            except apsw.Error:
                log.exception("a queued write failed")
            finally:
                db.pragma("synchronous", "full")

        self._writer_executor.submit(run_unsynced_transaction)

    async def flush_writes(self) -> None:
        """Wait until every queued write has run."""
        await self.run_on_writer(lambda db: None)

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise `Refusal` for the SQLite errors that a user can fix. Any other error is a bug, and propagates."""
        try:
            yield
        except apsw.Error as error:
            if type(error) not in _USER_ERRORS:
                raise
            code, explanation = _USER_ERRORS[type(error)]
            raise Refusal(f"NCP's store {self.path} {explanation}.", code) from error

    def close(self) -> None:
        """Cancel queued work, wait for the running write, and checkpoint the write-ahead log."""
        self._writer_executor.shutdown(cancel_futures=True)
        self._reader_executor.shutdown(wait=False, cancel_futures=True)
        with contextlib.suppress(apsw.Error):  # no commit depends on the checkpoint, which only empties the log
            self._writer_connection.set_busy_timeout(100)
            self._writer_connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
