"""Creation and migration of the store's schema.

`PRAGMA user_version` holds the format version. Migration N is the Nth file of `migrations/`, in name order. A new store
is created from `schema.sql`, which a test keeps equal to the result of all migrations.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import apsw

from ncp_sidecar.errors import ErrorCode, Refusal

_DIRECTORY = Path(__file__).parent
_APPLICATION_ID = int.from_bytes(b"NCP\0")

STORE_MIGRATIONS = [path.read_text("utf-8") for path in sorted(_DIRECTORY.glob("migrations/*.sql"))]


def check_store_format(db: apsw.Connection, migrations: Sequence[str] = STORE_MIGRATIONS) -> None:
    """Raise `Refusal` if `db` belongs to another program or to a newer NCP. The file is only read."""
    is_empty = not db.execute("SELECT count(*) FROM sqlite_schema").get
    if not is_empty and db.pragma("application_id") != _APPLICATION_ID:
        raise Refusal(
            f"{db.filename} is another program's database. Move it, or set NCP_HOME to another directory.",
            ErrorCode.FOREIGN_DATABASE,
        )
    version = db.pragma("user_version")
    if version > len(migrations):
        raise Refusal(
            f"{db.filename} was written by a newer NCP (format {version}; this version reads up to {len(migrations)}), "
            "and was not modified. Upgrade NCP, then restart this agent.",
            ErrorCode.FORMAT_TOO_NEW,
        )


def create_or_migrate_store(db: apsw.Connection) -> None:
    """Bring `db` to the current format. An empty database skips the migrations, which take far longer."""
    if db.pragma("user_version") == 0:
        _run_schema_script(db, (_DIRECTORY / "schema.sql").read_text("utf-8"), len(STORE_MIGRATIONS))
    else:
        apply_migrations(db)


def apply_migrations(db: apsw.Connection, migrations: Sequence[str] = STORE_MIGRATIONS) -> None:
    """Apply the `migrations` that `db` lacks, each in its own transaction."""
    for index in range(db.pragma("user_version"), len(migrations)):
        _run_schema_script(db, migrations[index], index + 1)
    with contextlib.suppress(apsw.BusyError, apsw.FullError, apsw.IOError):  # the next start or erasure retries it
        run_pending_vacuum(db)


def run_pending_vacuum(db: apsw.Connection) -> None:
    """Rewrite the file, if a migration has requested that by creating the table `pending_vacuum`."""
    if not db.table_exists("main", "pending_vacuum"):
        return
    temp_store = db.pragma("temp_store")
    try:
        db.execute("PRAGMA temp_store = file; VACUUM")  # VACUUM copies the whole store, which may not fit in memory
    finally:
        db.pragma("temp_store", temp_store)
    db.execute("DROP TABLE pending_vacuum")


def _run_schema_script(db: apsw.Connection, script: str, version: int) -> None:
    """Commit `script` together with `version`, so that a crash leaves the store at one version or the other."""
    with db:
        db.execute(script)
        db.pragma("application_id", _APPLICATION_ID)
        db.pragma("user_version", version)
