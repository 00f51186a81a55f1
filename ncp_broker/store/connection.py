"""A SQLite connection with typed row reads, a clock and actions that run at commit."""

import contextlib
import itertools
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import apsw

from ncp_broker.store import schema
from ncp_broker.store.page_scrubbing import MAX_PAGE_COUNT

type Clock = Callable[[], float]  # returns seconds since the epoch
type NamedBindings = dict[str, apsw.Binding]

BUSY_TIMEOUT_SECONDS = 10


class DatabaseConnection(apsw.Connection):
    """A connection to the store. Code that has one reads the time from `clock`, which tests replace."""

    def __init__(
        self, path: Path, clock: Clock = time.time, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    ) -> None:
        super().__init__(str(path))
        self.clock = clock
        self.pending_topics: set[Hashable] = set()
        self._reserved_ids_by_table: dict[str, int] = {}
        self._deferred_statements: list[tuple[str, apsw.Bindings]] = []
        self.set_busy_timeout(round(busy_timeout_seconds * 1000))
        self.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)

    def fetch_all[R: NamedTuple](self, row_type: type[R], sql: str, bindings: apsw.Bindings = ()) -> list[R]:
        """Run `sql` and return its rows. The selected column names must equal the fields of `row_type`, in order."""
        cursor = self.execute(sql, bindings)
        try:
            description = cursor.get_description()
        except apsw.ExecutionCompleteError:  # the query returned no rows
            return []
        column_names = tuple([name for name, _declared_type in description])
        field_names = row_type._fields
        if column_names != field_names:
            cursor.close()
            raise TypeError(f"The query selects {column_names}, but {row_type.__name__} has the fields {field_names}.")
        return list(map(row_type._make, cursor))

    def fetch_one[R: NamedTuple](self, row_type: type[R], sql: str, bindings: apsw.Bindings = ()) -> R | None:
        """Run `sql`, which selects at most one row, and return that row or None."""
        rows = self.fetch_all(row_type, sql, bindings)
        return rows[0] if rows else None

    def reserve_row_ids(self, table_name: str) -> None:
        """Prevent the reuse of the table's current ids. Requests in flight may hold those of rows that get deleted."""
        sql = f"SELECT max(coalesce(max(id), 0), ?) FROM {table_name}"
        reserved_id = self._reserved_ids_by_table.get(table_name, 0)
        self._reserved_ids_by_table[table_name] = self.execute(sql, (reserved_id,)).get

    def allocate_row_id(self, table_name: str) -> int | None:
        """Return an id for a new row that is above all reserved ones, or None if SQLite may choose it."""
        if table_name not in self._reserved_ids_by_table:
            return None
        self.reserve_row_ids(table_name)
        return self._reserved_ids_by_table[table_name] + 1

    def publish_after_commit(self, topic: Hashable) -> None:
        """Notify the subscribers of `topic` once the current transaction has committed."""
        self.pending_topics.add(topic)

    def defer_until_commit(self, sql: str, bindings: apsw.Bindings) -> None:
        """Run `sql` at the end of the current transaction, in one batch with adjacent statements of the same text."""
        self._deferred_statements.append((sql, bindings))

    @contextlib.contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Open a transaction that runs its deferred statements before it commits."""
        self._deferred_statements = []
        with self:
            yield
            for sql, statements in itertools.groupby(self._deferred_statements, lambda statement: statement[0]):
                self.executemany(sql, [bindings for _sql, bindings in statements])
        self._deferred_statements = []

    @contextlib.contextmanager
    def open_savepoint(self) -> Iterator[None]:
        """Open a savepoint. An exception rolls back its changes and discards its deferred statements."""
        statement_count = len(self._deferred_statements)
        try:
            with self:
                yield
        except BaseException:
            del self._deferred_statements[statement_count:]
            raise


def open_writer(
    path: Path, clock: Clock = time.time, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
) -> DatabaseConnection:
    """Open the store at `path` for durable writes, creating or migrating it as needed."""
    db = DatabaseConnection(path, clock, busy_timeout_seconds)
    schema.check_store_format(db)
    db.transaction_mode = "IMMEDIATE"
    db.pragma("journal_mode", "wal")
    db.pragma("synchronous", "full")
    db.pragma("fullfsync", True)  # on macOS a plain fsync stops at the drive's cache
    db.pragma("journal_size_limit", 16 << 20)
    db.pragma("secure_delete", True)  # for every write, since an update or a merge frees a copy of a row too
    db.pragma("max_page_count", MAX_PAGE_COUNT)
    db.pragma("foreign_keys", True)
    db.pragma("temp_store", "memory")  # otherwise each savepoint of a batch writes its pages to a file
    db.pragma("cache_size", -8192)  # a negative size is in KiB
    schema.create_or_migrate_store(db)
    return db


def open_reader(
    path: Path, clock: Clock = time.time, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
) -> DatabaseConnection:
    """Open the store at `path` for queries only."""
    db = DatabaseConnection(path, clock, busy_timeout_seconds)
    db.pragma("query_only", True)
    return db
