"""Creation, listing and checking of the store's backups, and replacement of the store's file."""

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path
from typing import Literal, NamedTuple, Self

import apsw

from ncp_broker.os_compat import disk
from ncp_broker.store import page_scrubbing, schema
from ncp_broker.text_formatting import replace_surrogates
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

# Why a backup was made. It is the prefix of the file's name.
type BackupKind = Literal[
    "store",
    "daily",
    "before-upgrade",
    "before-restore",
    "before-clear-notes",
    "before-clear-messages",
    "before-clear-turns",
]

_DESCRIPTIONS_BY_KIND: dict[BackupKind, str] = {
    "store": "on request",
    "daily": "by the daily schedule",
    "before-upgrade": "before an upgrade",
    "before-restore": "before a restore",
    "before-clear-notes": "before a project's notes were cleared",
    "before-clear-messages": "before a project's messages were cleared",
    "before-clear-turns": "before a project's turns were cleared",
}


class Backup(NamedTuple):
    """A backup's file."""

    path: Path
    kind: BackupKind | None  # None if the user named the file
    created_at: float  # the file's modification time
    size_bytes: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Describe the existing file `path`."""
        kind = next((kind for kind in _DESCRIPTIONS_BY_KIND if path.match(f"{kind}-*.db")), None)
        stat_result = path.stat()
        return cls(path, kind, stat_result.st_mtime, stat_result.st_size)

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "file": replace_surrogates(self.path),
            "bytes": self.size_bytes,
            "made_at": self.created_at,
            "kind": self.kind,
            "description": _DESCRIPTIONS_BY_KIND[self.kind] if self.kind else "",
        }


# Held while copying and while erasing. A copy that began before an erasure would otherwise retain the erased data.
BACKUP_LOCK = threading.RLock()

_WAL_FILE_SUFFIXES = ("-wal", "-shm")


def list_backup_files(home: HomePaths) -> list[Path]:
    """Return every file in the backup directory, whatever its name, oldest first."""
    modification_times = {}
    for path in home.backup_directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # the daily job may be deleting an old backup
            if path.is_file() and not path.name.endswith(_WAL_FILE_SUFFIXES):
                modification_times[path] = path.stat().st_mtime
    return sorted(modification_times, key=lambda path: modification_times[path])


def list_backups(home: HomePaths) -> list[Backup]:
    """Return the copies of the store in the backup directory, newest first."""
    store_copies = []
    for path in reversed(list_backup_files(home)):
        if path.suffix == ".db":
            with contextlib.suppress(FileNotFoundError):
                store_copies.append(Backup.from_path(path))
    return store_copies


def list_backups_by_kind(home: HomePaths, *kinds: BackupKind) -> list[Path]:
    """Return the backups of any of `kinds`, oldest first."""
    return [path for path in list_backup_files(home) if any(path.match(f"{kind}-*.db") for kind in kinds)]


def find_latest_backup(home: HomePaths) -> Path | None:
    """Return the newest backup, ignoring the stores that a restore replaced."""
    paths = list_backups_by_kind(home, *(kind for kind in _DESCRIPTIONS_BY_KIND if kind != "before-restore"))
    return paths[-1] if paths else None


def create_backup_path(home: HomePaths, kind: BackupKind) -> Path:
    """Return an unused path for a backup of `kind`, creating the backup directory if needed."""
    home.backup_directory.mkdir(mode=0o700, exist_ok=True)
    return home.backup_directory / f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.db"


def copy_database(source: Path, target: Path) -> None:
    """Copy one snapshot of `source` to `target` atomically. Writes to `source` may continue meanwhile."""
    temporary_path = target.with_name(f"{target.name}.{os.getpid()}.part")
    with BACKUP_LOCK:
        try:
            temporary_path.touch(0o600)
            with contextlib.closing(open_read_only(source)) as db:
                db.pragma("secure_delete", True)  # the copy inherits it
                db.execute("VACUUM INTO ?", (str(temporary_path),))
            page_scrubbing.scrub_database_file(temporary_path)
            disk.sync_file(temporary_path)
            disk.replace_file(temporary_path, target)
        finally:
            temporary_path.unlink(missing_ok=True)


def check_and_back_up_store(home: HomePaths) -> None:
    """Reject a store that this version must not open, and back up one that is about to be migrated."""
    if not home.store_file.exists():
        return
    if home.store_file.stat().st_size == 0:
        # SQLite treats an empty file as a new database. That is right only if the first broker died while creating it.
        if find_latest_backup(home):
            raise apsw.CorruptError
        return
    with contextlib.closing(open_read_only(home.store_file)) as db:
        schema.check_store_format(db)
        needs_migration = 0 < db.pragma("user_version") < len(schema.STORE_MIGRATIONS)
    if not needs_migration:
        return
    try:
        copy_database(home.store_file, create_backup_path(home, "before-upgrade"))
    except OSError as error:
        raise Refusal(
            f"The store needs a migration, but its backup could not be written: {error.strerror}. "
            f"The store was not modified. Free some space in {home.backup_directory}.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None


def replace_store(home: HomePaths, staged_path: Path) -> Path | None:
    """Make `staged_path` the store, and return the new path of the previous store. No broker may be running."""
    previous_store = _preserve_store(home) if home.store_file.exists() else None
    for suffix in _WAL_FILE_SUFFIXES:
        wal_file = Path(f"{home.store_file}{suffix}")
        if previous_store and wal_file.exists():
            shutil.move(wal_file, f"{previous_store}{suffix}")
        wal_file.unlink(missing_ok=True)
    disk.replace_file(staged_path, home.store_file)
    return previous_store


def check_backup(backup_path: Path) -> None:
    """Raise `Refusal` if `backup_path` is not a store that this version reads, or `apsw.Error` if it is damaged."""
    with contextlib.closing(open_read_only(backup_path)) as db:
        if not db.pragma("application_id"):
            raise Refusal(
                f"{backup_path} is not an NCP backup. For a neural-context-protocol store, use `ncp import`.",
                ErrorCode.FOREIGN_DATABASE,
            )
        schema.check_store_format(db)
        if db.execute("PRAGMA quick_check(1)").get != "ok":
            raise apsw.CorruptError


def _preserve_store(home: HomePaths) -> Path:
    """Save the current store as a backup, even if it is damaged, and return the backup's path."""
    backup_path = create_backup_path(home, "before-restore")
    with contextlib.suppress(apsw.Error), contextlib.closing(apsw.Connection(str(home.store_file))) as db:
        if db.pragma("journal_mode", "delete") == "delete":  # moves the write-ahead log into the main file
            page_scrubbing.scrub_database_file(home.store_file)
    try:
        backup_path.hardlink_to(home.store_file)  # unlike a rename, this leaves no moment without a store
    except OSError:  # the backup directory is on another file system, or on one without hard links
        shutil.copy(home.store_file, backup_path)
        disk.sync_file(backup_path)
    return backup_path


def open_read_only(path: Path) -> apsw.Connection:
    """Open the database at `path`, which may be in any format, without modifying it."""
    db = apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)
    db.set_busy_timeout(10_000)
    return db
