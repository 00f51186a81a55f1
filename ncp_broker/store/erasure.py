"""The transactions in which rows are erased. `services/content_purge.py` then removes their bytes from the files."""

import contextlib
from collections.abc import Iterator

import apsw

from ncp_sidecar.home_paths import HomePaths


@contextlib.contextmanager
def open_erasure_transaction(db: apsw.Connection, home: HomePaths) -> Iterator[None]:
    """Open a transaction for erasing from the store.

    It creates a marker file before it commits, so that the store is purged even after a crash.
    """
    with disable_foreign_keys(db), db:
        yield
        home.pending_scrub_marker.touch()


@contextlib.contextmanager
def open_dry_run_transaction(db: apsw.Connection) -> Iterator[None]:
    """Open a transaction for erasing from the store that is always rolled back."""
    with contextlib.suppress(_RollbackRequestedError), disable_foreign_keys(db), db:
        yield
        raise _RollbackRequestedError


@contextlib.contextmanager
def disable_foreign_keys(db: apsw.Connection) -> Iterator[None]:
    """Disable foreign keys, with which each deleted row would scan every table that references it without an index."""
    db.pragma("foreign_keys", False)
    try:
        yield
    finally:
        db.pragma("foreign_keys", True)


class _RollbackRequestedError(Exception):
    """Rolls back the transaction of a dry run."""
