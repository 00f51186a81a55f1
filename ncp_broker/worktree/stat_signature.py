"""Detection of file changes from `stat` alone, without reading the content."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from ncp_broker.os_compat import disk

# File timestamps advance in steps, so two writes within this interval may leave the same signature.
TIMESTAMP_RESOLUTION_SECONDS = 0.02


class StatSignature(NamedTuple):
    """The `stat` fields that a write changes. It is stored as a JSON array, so keep the field order."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    def has_same_content(self, other: StatSignature) -> bool:
        """Compare with `other`, ignoring `changed_ns`, which also advances on `chmod` or a new hard link."""
        return self.inode == other.inode and self.size == other.size and self.modified_ns == other.modified_ns


def read_stat_signature(path: Path | str) -> StatSignature | None:
    """Return the signature of `path`, or None if it is missing or inaccessible."""
    try:
        status = os.stat(path)  # noqa: PTH116, because building a Path costs more than the system call
    except OSError, ValueError:
        return None
    return StatSignature(status.st_ino, status.st_size, status.st_mtime_ns, getattr(status, disk.CHANGE_TIME_ATTRIBUTE))


def is_recently_changed(signature: StatSignature, seconds: float = TIMESTAMP_RESOLUTION_SECONDS) -> bool:
    """Return whether the file changed within `seconds` of now, by the system clock that file timestamps follow."""
    return abs(time.time() - signature.changed_ns / 1e9) < seconds
