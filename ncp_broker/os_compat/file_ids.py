"""Identification of a file or directory that survives a rename and a reboot."""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# See statx(2). `struct statx` has the same layout on every architecture.
_AT_FDCWD = -100
_STATX_INO = 0x100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_FIELDS = struct.Struct("=I28xQ40xqI")  # stx_mask, stx_ino, and the seconds and nanoseconds of stx_btime


class FileId(NamedTuple):
    """An inode number, which is reused after a deletion, and the birth time that distinguishes its uses.

    The device number is omitted, because it can change at a reboot.
    """

    inode: int
    birth_time_ns: int  # 0 if the file system does not record it


def read_file_id(path: Path | str) -> FileId | None:
    """Return the id of `path`, following links, or None if it is missing or inaccessible."""
    if statx := _load_statx():
        buffer = ctypes.create_string_buffer(_STATX_BYTES)
        if statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_INO | _STATX_BTIME, buffer) == 0:
            mask, inode, seconds, nanoseconds = _STATX_FIELDS.unpack_from(buffer)
            return FileId(inode, seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else 0)
    try:
        status = os.stat(path)  # noqa: PTH116, because building a Path costs more than the system call
    except OSError, ValueError:
        return None
    return FileId(status.st_ino, int(getattr(status, "st_birthtime", 0) * 10**9))


@functools.cache
def _load_statx() -> Callable[..., int] | None:
    """Return libc's `statx`, which is the only source of birth times on Linux, or None where it does not exist."""
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
