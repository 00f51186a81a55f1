"""A wall clock that a test can advance while a broker in another process reads it."""

import time


class OffsetClock:
    """The real wall clock plus an offset, which is stored in the file `offset_path`."""

    def __init__(self, offset_path):
        self._offset_path = offset_path
        offset_path.write_text("0")

    def __call__(self):
        return time.time() + self._read_offset_seconds()

    def advance_time(self, hours=0, *, seconds=0):
        """Add `hours` and `seconds`, which can be negative, to the offset."""
        offset_seconds = self._read_offset_seconds() + hours * 3600 + seconds
        # The rename keeps the broker from reading a partially written file.
        temporary_path = self._offset_path.with_suffix(".new")
        temporary_path.write_text(str(offset_seconds))
        temporary_path.replace(self._offset_path)

    def _read_offset_seconds(self):
        return float(self._offset_path.read_text())
