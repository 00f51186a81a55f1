"""Path normalization. Within NCP, paths inside a project use `/` on every system."""

import contextlib
import functools
import os
import re
import sys
import unicodedata
from pathlib import Path
from urllib.parse import unquote_to_bytes

_DRIVE_PREFIX = re.compile(r"^/([A-Za-z]):?(?:/|$)")  # /C:/ in a URI, and /c/ in Git Bash


def parse_file_uri(uri: str) -> Path:
    """Return the path that a `file:` URI encodes."""
    text = os.fsdecode(unquote_to_bytes(uri.removeprefix("file://")))
    if sys.platform == "win32" and text:
        text = normalize_separators(text) if text.startswith("/") else f"//{text}"  # a UNC path
    return Path(text or os.sep)


def normalize_separators(path: str) -> str:
    """On Windows, convert `path` to the form `C:/directory/file`. Elsewhere a backslash is part of a name."""
    return _DRIVE_PREFIX.sub(r"\1:/", path).replace("\\", "/") if sys.platform == "win32" else path


def get_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, or absolute if the two are on different drives."""
    return normalize_separators(os.path.relpath(path, start) if path.drive == start.drive else str(path))


def resolve_real_path(path: Path | str) -> Path:
    """Resolve symbolic links in `path`, and give its existing part the case that it has on disk."""
    resolved = Path(os.path.realpath(path))
    if sys.platform == "darwin":  # realpath on macOS keeps the case of its argument
        import fcntl

        for ancestor in (resolved, *resolved.parents):
            with contextlib.suppress(OSError):
                descriptor = os.open(ancestor, os.O_EVTONLY | os.O_NONBLOCK)
                try:
                    buffer = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
                finally:
                    os.close(descriptor)
                path_on_disk = os.fsdecode(buffer.partition(b"\0")[0])
                if fold_path_case(path_on_disk) != fold_path_case(str(ancestor)):  # another name of a hard link
                    return resolved
                return Path(path_on_disk, resolved.relative_to(ancestor))
    return resolved


def fold_path_case(path: str) -> str:
    """Return a key that is equal for all forms of `path` that macOS or Windows treats as one name."""
    return unicodedata.normalize("NFC", path).lower()


@functools.lru_cache(maxsize=256)
def is_case_insensitive(directory: Path) -> bool:
    """Test the file system of `directory`, since every operating system has volumes of both kinds."""
    with contextlib.suppress(OSError, ValueError):
        for path in (directory / ".git", directory, *directory.parents):
            if path.name != path.name.swapcase() and path.exists():
                return path.samefile(path.with_name(path.name.swapcase()))
    return False
