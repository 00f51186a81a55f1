"""Detection of a deleted or replaced file."""

import os
from pathlib import Path


class FileIdentity:
    """The device and inode that `path` has at construction."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._original_status = path.stat()

    @property
    def is_same_file(self) -> bool:
        """Whether `path` still refers to the original file."""
        try:
            return os.path.samestat(self._original_status, self.path.stat())
        except FileNotFoundError:
            return False
