"""Daily backups of the store, and their rotation."""

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.store import backups
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.home_paths import HomePaths

_BACKUP_INTERVAL_SECONDS = 86_400
_CHECK_INTERVAL_SECONDS = 3600


async def run_backup_scheduler(broker: Broker) -> None:
    """Check hourly whether a daily backup is due, starting after `options.first_backup_delay_seconds`."""
    await anyio.sleep(broker.options.first_backup_delay_seconds)
    while True:
        max_backups = broker.load_user_settings().broker.daily_backups
        # An empty store may have replaced a lost one, whose backups must not be rotated out.
        if max_backups and _has_content(broker.store.event_loop_reader):
            await anyio.to_thread.run_sync(rotate_daily_backups, broker.home, max_backups, broker.store.clock())
        await anyio.sleep(_CHECK_INTERVAL_SECONDS)


def _has_content(db: DatabaseConnection) -> bool:
    return bool(db.execute("SELECT 1 FROM notes UNION ALL SELECT 1 FROM messages LIMIT 1").get)


def rotate_daily_backups(home: HomePaths, max_backups: int, now: float) -> None:
    """Create a backup unless one is within a day of `now`, then keep the newest `max_backups`.

    Old backups are deleted only after the new one is complete, which never happens for a corrupt store.
    """
    with backups.BACKUP_LOCK:
        for temporary_path in home.backup_directory.glob("daily-*.part*"):
            temporary_path.unlink()
        existing_paths = backups.list_backups_by_kind(home, "daily")
        if any(abs(now - path.stat().st_mtime) < _BACKUP_INTERVAL_SECONDS for path in existing_paths):
            return
        new_path = backups.create_backup_path(home, "daily")
        backups.copy_database(home.store_file, new_path)
        older_paths = [path for path in backups.list_backups_by_kind(home, "daily") if path != new_path]
        excess_count = max(0, len(older_paths) + 1 - max_backups)
        for path in older_paths[:excess_count]:
            path.unlink()
