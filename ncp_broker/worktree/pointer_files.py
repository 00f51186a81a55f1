"""Reading of git's one-line files that contain a path, such as `.git`, `commondir` and `gitdir`."""

import os
from pathlib import Path

_MAX_LINE_BYTES = 4096


def read_first_line(path: Path) -> str:
    """Return the first line of the file `path`, without its line ending. Opening a FIFO blocks, so check for one."""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(_MAX_LINE_BYTES)).rstrip("\r\n")
