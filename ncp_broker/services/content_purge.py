"""Removal of the bytes of deleted rows from a database's files, at a cost that does not depend on its size."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import apsw

from ncp_broker.notes import term_erasure
from ncp_broker.store import schema
from ncp_broker.store.connection import BUSY_TIMEOUT_SECONDS, DatabaseConnection
from ncp_broker.store.page_scrubbing import PageScrubber
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths

_CHECKPOINT_TIMEOUT_SECONDS = 0.05  # a checkpoint blocks all writes while it waits for readers


class StepRunner(Protocol):
    """Runs a function on a database's writer connection, outside any transaction."""

    def __call__[T](self, step: Callable[[DatabaseConnection], T], /) -> T:
        """Return the result of `step`."""


@dataclass(frozen=True)
class ContentPurger:
    """Purges one database in short steps, between which other writes may run."""

    run_step: StepRunner
    scrubber: PageScrubber
    busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    max_reindexed_passages: int | None = None  # bounds the one step that can be long

    @classmethod
    def for_connection(cls, db: DatabaseConnection, scrubber: PageScrubber) -> ContentPurger:
        """Return a purger for a database in WAL mode that has no other writer."""
        return cls(lambda step: step(db), scrubber)

    def purge_store(self, home: HomePaths) -> None:
        """Call `purge_database` if an erasure has marked the store of `home`. Raise `Refusal` if that fails."""
        if not home.pending_scrub_marker.exists():
            return
        try:
            self.purge_database()
        except (apsw.BusyError, apsw.FullError, apsw.IOError) as error:
            cause = "another program is reading it" if isinstance(error, apsw.BusyError) else "its disk may be full"
            raise Refusal(
                "The records are erased, but their text remains in the store's file until it can be overwritten: "
                f"{cause}. Fix the cause. NCP retries every ten minutes, and at each start.",
                ErrorCode.ERASURE_INCOMPLETE,
            ) from None
        home.pending_scrub_marker.unlink()

    def purge_database(self) -> None:
        """Remove deleted content from the full-text index, the write-ahead log and the unallocated space of pages."""
        rebuild = functools.partial(term_erasure.rebuild_index_if_faster, max_passage_count=self.max_reindexed_passages)
        if not self._run_transaction(rebuild) and self._run_transaction(term_erasure.start_merge_if_faster):
            while self._run_transaction(term_erasure.continue_merge):
                pass
        while self._run_transaction(term_erasure.delete_next_terms):
            pass
        self.run_step(schema.run_pending_vacuum)
        self.scrub_pages()

    def scrub_pages(self) -> None:
        """Empty the write-ahead log and zero all stale bytes. Raise `apsw.BusyError` if a reader prevents it."""
        while self.run_step(lambda db: self.scrubber.scan_next_pages()):
            pass
        deadline = time.monotonic() + self.busy_timeout_seconds
        while True:
            try:
                if not self.run_step(self._scrub_next_pages):
                    return
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_CHECKPOINT_TIMEOUT_SECONDS)

    def _scrub_next_pages(self, db: DatabaseConnection) -> bool:
        db.set_busy_timeout(round(_CHECKPOINT_TIMEOUT_SECONDS * 1000))
        try:
            return self.scrubber.scrub_next_pages()
        finally:
            db.set_busy_timeout(round(self.busy_timeout_seconds * 1000))

    def _run_transaction[T](self, change: Callable[[DatabaseConnection], T]) -> T:
        def run_change(db: DatabaseConnection) -> T:
            with db.open_transaction():
                return change(db)

        return self.run_step(run_change)


def purge_deleted_content(db: DatabaseConnection, home: HomePaths) -> None:
    """Purge the store of `home` through `db`, while no broker has it open."""
    ContentPurger.for_connection(db, PageScrubber(db, is_file_scrubbed=False)).purge_store(home)
