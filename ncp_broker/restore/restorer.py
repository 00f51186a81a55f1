"""The steps of a restore. A preview performs them all on copies, and discards the result."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import apsw

from ncp_broker.os_compat import disk
from ncp_broker.restore import acknowledgements, change_report, project_matching, project_replacement, sharing, staging
from ncp_broker.restore.change_report import ProjectChange
from ncp_broker.restore.staging import StagedStore, StagingArea
from ncp_broker.services import content_purge, tombstone_replay
from ncp_broker.store import backups, erasure, projects, tombstone_file, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import Tombstone
from ncp_broker.sync import outbox, shared_projects
from ncp_broker.text_formatting import replace_surrogates
from ncp_sidecar import broker_launcher
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject


class RestoreRequest(NamedTuple):
    """What to restore."""

    backup_path: Path
    project_root: str | None = None  # None for the whole store


class RestoreReport(NamedTuple):
    """The effect of a restore."""

    changes: list[ProjectChange] | None  # None if the store could not be read
    lost_identities: list[str]
    previous_store_path: Path | None = None  # None in a preview

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "changes": None if self.changes is None else [change.to_json() for change in self.changes],
            "lost_identities": self.lost_identities,
            "previous": replace_surrogates(self.previous_store_path) if self.previous_store_path else None,
        }


def preview_restore(home: HomePaths, request: RestoreRequest) -> RestoreReport:
    """Return what `restore_backup` would change now. The broker keeps running."""
    with _translate_errors(home), staging.open_staging_area(home) as staging_area:
        backup = _stage_backup(home, staging_area, request)
        _result, report = _build_restored_store(home, staging_area, backup, request)
    return report


def restore_backup(home: HomePaths, request: RestoreRequest) -> RestoreReport:
    """Replace the store with the result of `request`, and keep the previous store as a backup."""
    with _translate_errors(home), staging.open_staging_area(home) as staging_area:
        backup = _stage_backup(home, staging_area, request)
        with broker_launcher.hold_broker_locks(home):
            result, report = _build_restored_store(home, staging_area, backup, request)
            content_purge.purge_deleted_content(result.db, result.home)
            tombstone_file.append_missing_tombstones(home.tombstone_file, tombstones.list_tombstones(result.db))
            result.db.close()
            disk.sync_file(result.home.store_file)
            return report._replace(previous_store_path=backups.replace_store(home, result.home.store_file))


def _stage_backup(home: HomePaths, staging_area: StagingArea, request: RestoreRequest) -> StagedStore:
    """Copy the backup and repeat the later erasures in it. This is slow, and needs no lock on the store."""
    backup = staging_area.stage_backup(request.backup_path)
    _apply_tombstones(backup, tombstone_file.read_tombstones(home.tombstone_file))
    if not request.project_root:
        backup.home.pending_scrub_marker.touch()  # the backup may have been made between an erasure and its purge
        content_purge.purge_deleted_content(backup.db, backup.home)
    return backup


def _build_restored_store(
    home: HomePaths, staging_area: StagingArea, backup: StagedStore, request: RestoreRequest
) -> tuple[StagedStore, RestoreReport]:
    """Return the copy that is to become the store, and how it differs from the store."""
    current = staging_area.stage_current_store()
    _apply_tombstones(backup, tombstone_file.read_tombstones(home.tombstone_file))
    if current:
        _apply_tombstones(current, tombstone_file.read_tombstones(home.tombstone_file))
        _apply_tombstones(backup, tombstones.list_tombstones(current.db))
    shared_uids = sharing.list_shared_uids(home, (current or backup).db)
    with _open_unchecked_transaction(backup.db):
        if current:
            project_matching.align_projects(backup.db, current.db, set() if request.project_root else shared_uids)
        acknowledgements.apply_acknowledgements(backup.db, _list_later_stores(home, request.backup_path))
    previous_records = change_report.list_records(current.db) if current else None
    if request.project_root:
        result = _require_readable_store(home, current)
        with _open_unchecked_transaction(result.db):
            _restore_project(result.db, backup.db, request.project_root, shared_uids)
        result.home.pending_scrub_marker.touch()  # the purge removes the deleted notes from the full-text index
    else:
        result = backup
        with _open_unchecked_transaction(result.db):
            _carry_over_state(result.db, current.db if current else None, shared_uids)
    if not (current and previous_records):
        return result, RestoreReport(changes=None, lost_identities=[])
    changes = change_report.compare_records(previous_records, result.db)
    return result, RestoreReport(changes, change_report.list_lost_identities(current.db, result.db))


def _restore_project(db: DatabaseConnection, backup: DatabaseConnection, root: str, shared_uids: set[str]) -> None:
    backup_project_id, project_id = project_matching.pair_project(backup, db, root)
    shared_projects.delete_shared_project(db, project_id)
    project_ids = project_matching.map_project_ids(backup, db)
    project_replacement.replace_project_records(db, backup, backup_project_id, project_ids)
    if projects.get_project_uid(db, project_id) in shared_uids:
        outbox.start_full_sync(db, project_id)


def _carry_over_state(db: DatabaseConnection, current: DatabaseConnection | None, shared_uids: set[str]) -> None:
    """Add to the backup `db` the state of `current` that a restore must not roll back."""
    project_ids = project_matching.map_project_ids(current, db) if current else {}
    if current:
        _advance_sequences(db, current)
        sharing.carry_over_sync_records(db, current, project_ids)
    sharing.carry_over_outbox(db, current, project_ids)
    sharing.reset_sharing(db, shared_uids)


def _advance_sequences(db: DatabaseConnection, current: DatabaseConnection) -> None:
    """Prevent the reuse of later ids, since a running sidecar's receipt would acknowledge another delivery."""
    last_ids = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    for table_name, last_id in current.execute("SELECT name, seq FROM sqlite_sequence"):
        if last_id > last_ids.get(table_name, 0):
            db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table_name,))
            db.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table_name, last_id))


def _apply_tombstones(store: StagedStore, known_tombstones: list[Tombstone]) -> None:
    if pending_tombstones := tombstone_replay.list_pending_tombstones(store.db, known_tombstones):
        with erasure.open_erasure_transaction(store.db, store.home):
            tombstone_replay.apply_tombstones(store.db, pending_tombstones)


def _list_later_stores(home: HomePaths, backup_path: Path) -> list[Path]:
    """Return the store and the newer backups, which know of acknowledgements even if the store is damaged."""
    created_at = backup_path.stat().st_mtime
    return [home.store_file, *(backup.path for backup in backups.list_backups(home) if backup.created_at > created_at)]


def _require_readable_store(home: HomePaths, current: StagedStore | None) -> StagedStore:
    if not current:
        raise Refusal(
            f"One project cannot be restored, because the store {home.store_file} is missing or unreadable. "
            "Nothing was changed. Omit --project to restore the whole store.",
            ErrorCode.STORE_CORRUPT,
        )
    return current


@contextlib.contextmanager
def _open_unchecked_transaction(db: DatabaseConnection) -> Iterator[None]:
    """Open a transaction with foreign keys disabled, as `RowCopier` and `CascadingDeleter` require."""
    db.pragma("foreign_keys", False)
    with db.open_transaction():
        yield


@contextlib.contextmanager
def _translate_errors(home: HomePaths) -> Iterator[None]:
    try:
        yield
    except (OSError, apsw.FullError, apsw.IOError, apsw.BusyError) as error:
        raise Refusal(
            f"The restore failed ({error}), and the store was not replaced. It needs write access to {home.path}, and "
            "free space there for a copy of the backup and one of the store. Fix the cause and try again.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None
