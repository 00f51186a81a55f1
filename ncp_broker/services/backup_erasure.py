"""Erasure from NCP's own backups."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import apsw

from ncp_broker.services.content_purge import ContentPurger
from ncp_broker.store import backups, erasure, idempotency, schema
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureTarget, erase_target, list_record_ids
from ncp_broker.store.page_scrubbing import PageScrubber
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths


class BackupErasureResult(NamedTuple):
    """How many backups held an erased record, and the names of those that could not be cleaned."""

    cleaned_count: int
    unreadable_names: list[str]


def erase_from_backups(home: HomePaths, targets: Sequence[ErasureTarget]) -> BackupErasureResult:
    """Erase `targets` from each backup, and delete pending export files. The caller must hold `BACKUP_LOCK`."""
    if targets:  # a resumed purge erases nothing new, and must not delete the file of a running export
        shutil.rmtree(home.scratch_directory, ignore_errors=True)
    cleaned_count = 0
    unreadable_names = []
    for path in backups.list_backup_files(home):  # the directory also holds copies of hosts' configs
        original_stat = path.stat()
        if original_stat.st_size <= 1:  # a config that SQLite would open as a new database
            continue
        try:
            if _erase_from_database(path, targets):
                cleaned_count += 1
        except (apsw.Error, Refusal) as error:
            is_host_config = isinstance(error, apsw.NotADBError) and path.suffix != ".db"
            if not is_host_config:
                unreadable_names.append(path.name)
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))  # backups are ordered by this time
    return BackupErasureResult(cleaned_count, unreadable_names)


def _erase_from_database(path: Path, targets: Sequence[ErasureTarget]) -> int:
    """Erase in WAL mode, in which the changed pages can be tracked. Return the number of deleted rows.

    NCP scrubs the backups that it makes, and leaves them in rollback mode. One in WAL mode is a plain copy of a store,
    or was being erased from during a crash, so all its pages are scanned.
    """
    with contextlib.closing(DatabaseConnection(path)) as db:
        schema.check_store_format(db)
        if not db.pragma("user_version"):
            raise apsw.CorruptError("The database is empty.")
        is_file_scrubbed = db.pragma("journal_mode") != "wal"
        db.pragma("journal_mode", "wal")
        db.pragma("secure_delete", True)
        db.pragma("temp_store", "memory")
        scrubber = PageScrubber(db, is_file_scrubbed=is_file_scrubbed)
        schema.apply_migrations(db)
        with erasure.disable_foreign_keys(db), db:
            row_count = sum(_erase_and_count(db, target) for target in targets)
            idempotency.erase_results(db, list_record_ids(targets))
        ContentPurger.for_connection(db, scrubber).purge_database()
        db.pragma("journal_mode", "delete")
    return row_count


def _erase_and_count(db: DatabaseConnection, target: ErasureTarget) -> int:
    """Count the deleted rows without the stored results, which the erasure of any chat or project deletes."""
    row_counts = erase_target(db, target)
    return row_counts.total() - row_counts["idempotency_keys"]
