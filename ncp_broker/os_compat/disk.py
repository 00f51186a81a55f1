"""Durable and atomic file operations."""

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path
from typing import BinaryIO

from ncp_sidecar.errors import ErrorCode, Refusal

# The timestamp that every change to a file updates. On Windows, st_ctime is the creation time.
CHANGE_TIME_ATTRIBUTE = "st_mtime_ns" if sys.platform == "win32" else "st_ctime_ns"

_REPLACE_RETRY_COUNT = 100 if sys.platform == "win32" else 0


def sync_file(path: Path) -> None:
    """Flush the contents of `path` to the storage device."""
    with path.open("r+b") as file:  # Windows syncs only what is open for writing
        if sys.platform == "darwin":  # its fsync stops at the drive's cache
            import fcntl

            with contextlib.suppress(OSError):  # not every file system supports it
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        os.fsync(file.fileno())


def open_and_delete(path: Path) -> BinaryIO:
    """Open `path` for reading. The file is deleted however this process exits."""
    if sys.platform == "win32":
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_TEMPORARY))
    file = path.open("rb")
    path.unlink()
    return file


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` over `target`. Windows refuses while a reader or virus scanner has either open, so it retries."""
    for _ in range(_REPLACE_RETRY_COUNT):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.02)
    source.replace(target)


def read_optional_file(path: Path) -> bytes | None:
    """Return the contents of `path`, or None if it does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refusal(
            f"{path} cannot be read: {error.strerror}. It was not modified. Fix the error and try again.",
            ErrorCode.FILE_ACCESS_FAILED,
        ) from None


def write_file_atomically(path: Path, data: bytes) -> None:
    """Replace the contents of `path` with `data`, following symbolic links and preserving permissions."""
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.new")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        temporary_path.write_bytes(data)
        sync_file(temporary_path)
        if target.exists():
            shutil.copymode(target, temporary_path)
        replace_file(temporary_path, target)
    except OSError as error:
        raise Refusal(
            f"{path} cannot be written: {error.strerror}. Fix the error and try again.", ErrorCode.FILE_ACCESS_FAILED
        ) from None
    finally:
        with contextlib.suppress(OSError):  # it was renamed, or never created
            temporary_path.unlink()
