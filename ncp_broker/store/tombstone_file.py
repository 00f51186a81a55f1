"""The copy of the tombstones outside the store, which outlives a damaged, deleted or replaced store."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from ncp_broker.os_compat import disk
from ncp_broker.store import tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import Tombstone
from ncp_sidecar.errors import Refusal

log = logging.getLogger(__name__)


def read_tombstones(path: Path) -> list[Tombstone]:
    """Return the tombstones in the JSON Lines file `path`. A line that a crash truncated is skipped."""
    lines = (disk.read_optional_file(path) or b"").splitlines()
    return [tombstone for line in lines if (tombstone := _parse_line(line))]


def append_missing_tombstones(path: Path, candidates: Sequence[Tombstone]) -> None:
    """Append those of `candidates` that the file `path` lacks."""
    if candidates:
        saved_tombstones = set(read_tombstones(path))
        _append_tombstones(path, [tombstone for tombstone in candidates if tombstone not in saved_tombstones])


class TombstoneFileWriter:
    """Copies the committed rows of the `tombstones` table to the file. Only its first save reads the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_saved_seq = 0

    def save_new_tombstones(self, db: DatabaseConnection) -> None:
        """Append the tombstones that are new since the last call. After a failure, the next call saves them."""
        new_tombstones = tombstones.list_tombstones(db, self._last_saved_seq)
        save_tombstones = _append_tombstones if self._last_saved_seq else append_missing_tombstones
        try:
            save_tombstones(self._path, new_tombstones)
        except (OSError, Refusal) as error:
            log.warning("%s could not be written: %s", self._path, error)
            return
        self._last_saved_seq = tombstones.get_last_tombstone_seq(db)


def _append_tombstones(path: Path, new_tombstones: Sequence[Tombstone]) -> None:
    if not new_tombstones:
        return
    path.touch(0o600)
    with path.open("a", encoding="ascii") as file:
        # Each line starts with the separator, so that it is never joined to a truncated line.
        file.writelines("\n" + json.dumps(tombstone._asdict()) for tombstone in new_tombstones)
    disk.sync_file(path)


def _parse_line(line: bytes) -> Tombstone | None:
    try:
        fields = json.loads(line)
        return Tombstone(str(fields["kind"]), str(fields["key"]), float(fields["created_at"]), str(fields["detail"]))
    except ValueError, TypeError, KeyError:
        return None
