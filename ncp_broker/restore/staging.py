"""Scratch copies of the store and of a backup, so that a restore changes nothing until its result is complete."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apsw

from ncp_broker.store import backups
from ncp_broker.store.connection import DatabaseConnection, open_writer
from ncp_sidecar import os_compat
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths


class StagedStore(NamedTuple):
    """A copy in the current format. It has a home of its own, for the files that an erasure keeps beside a store."""

    db: DatabaseConnection
    home: HomePaths


class StagingArea:
    """Makes copies in `home.restore_directory`. `cleanup` closes their connections."""

    def __init__(self, home: HomePaths, cleanup: contextlib.ExitStack) -> None:
        self._home = home
        self._cleanup = cleanup

    def stage_backup(self, backup_path: Path) -> StagedStore:
        """Check and copy the backup at `backup_path`."""
        try:
            backups.check_backup(backup_path)
            return self._stage_database(backup_path, "backup")
        except apsw.FullError, apsw.IOError:
            raise
        except apsw.Error as error:
            raise Refusal(
                f"{backup_path} cannot be restored ({type(error).__name__}), and nothing was changed. "
                "Use another backup.",
                ErrorCode.FILE_CORRUPT,
            ) from None

    def stage_current_store(self) -> StagedStore | None:
        """Copy the store, or return None if it is missing, damaged or not in a format that this version reads."""
        try:
            backups.check_backup(self._home.store_file)
            return self._stage_database(self._home.store_file, "current")
        except apsw.FullError, apsw.BusyError:
            raise
        except apsw.Error, Refusal:
            return None

    def _stage_database(self, path: Path, name: str) -> StagedStore:
        staged_home = HomePaths(self._home.restore_directory / name)
        staged_home.store_file.parent.mkdir(parents=True)
        backups.copy_database(path, staged_home.store_file)
        db = self._cleanup.enter_context(contextlib.closing(open_writer(staged_home.store_file)))
        db.pragma("synchronous", "off")  # the result is synced once, before it replaces the store
        return StagedStore(db, staged_home)


@contextlib.contextmanager
def open_staging_area(home: HomePaths) -> Iterator[StagingArea]:
    """Yield an empty staging area, and delete it afterwards, since `ncp forget` would not erase from its copies."""
    lock_descriptor = os_compat.try_acquire_lock(home.restore_lock_file)
    if lock_descriptor is None:
        raise Refusal("Another `ncp restore` is running. Wait until it ends, and try again.", ErrorCode.STORE_BUSY)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, lock_descriptor)
        cleanup.callback(shutil.rmtree, home.restore_directory, ignore_errors=True)
        shutil.rmtree(home.restore_directory, ignore_errors=True)
        yield StagingArea(home, cleanup)


def delete_abandoned_copies(home: HomePaths) -> None:
    """Delete the staging area of a restore that was killed."""
    if home.restore_directory.exists():
        with contextlib.suppress(Refusal), open_staging_area(home):
            pass
