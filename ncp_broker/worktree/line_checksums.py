"""Recognition of a file's lines without storing their text. A file's checksums are one CRC32 per line, concatenated."""

import functools
import hashlib
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ncp_broker.worktree.stat_signature import StatSignature, is_recently_changed, read_stat_signature

type ChecksumsByPath = dict[str, bytes | None]  # the results of `read_line_checksums`

MAX_CHECKSUM_FILE_BYTES = 4 << 20

_BYTES_PER_LINE = 4
_MAX_RANGE_LINES = 500  # a longer range stands for the whole file
_COARSEST_TIMESTAMP_RESOLUTION_SECONDS = 2


def read_line_checksums(worktree: Path, path: str) -> bytes | None:
    """Return the checksums of the lines of `path`, ignoring line endings.

    Return None if the file is missing, too large, not a regular file, or a link that leaves `worktree`.
    """
    try:
        file = (worktree / path).resolve()
        if not (file.is_relative_to(worktree) and file.is_file()) or file.stat().st_size > MAX_CHECKSUM_FILE_BYTES:
            return None
        return np.fromiter(map(zlib.crc32, file.read_bytes().splitlines()), "<u4").tobytes()
    except OSError:
        return None


class LineRangeChecksum(NamedTuple):
    """The checksums of consecutive lines that started at `line`. With `line` 0, a digest of the whole file."""

    line: int
    checksums: bytes
    occurrence_count: int = 1  # how many times the file contained these lines

    @classmethod
    def from_line_checksums(cls, file_checksums: bytes, first_line: int = 0, last_line: int = 0) -> LineRangeChecksum:
        """Select a range of 1-based lines. A range that is absent, past the end or too long selects the whole file."""
        checksums = b""
        if first_line:
            start = (first_line - 1) * _BYTES_PER_LINE
            checksums = file_checksums[start : max(first_line, last_line) * _BYTES_PER_LINE]
        if not 0 < len(checksums) <= _MAX_RANGE_LINES * _BYTES_PER_LINE:
            return cls(0, hashlib.blake2b(file_checksums, digest_size=16).digest())
        return cls(first_line, checksums, file_checksums.count(checksums))

    def find_current_line(self, file_checksums: bytes | None) -> int | None:
        """Return the line at which the range now starts, 0 for an unchanged whole file, or None if it has changed."""
        if file_checksums is None:
            return None
        if not self.line:
            return 0 if LineRangeChecksum.from_line_checksums(file_checksums) == self else None
        original_offset = (self.line - 1) * _BYTES_PER_LINE
        if file_checksums.startswith(self.checksums, original_offset):
            return self.line
        # A common line such as `return None` has not moved merely because duplicates of it remain.
        if file_checksums.count(self.checksums) < self.occurrence_count:
            return None
        later_offset = file_checksums.find(self.checksums, original_offset)
        earlier_offset = file_checksums.rfind(self.checksums, 0, original_offset + len(self.checksums))
        offsets = [offset for offset in (later_offset, earlier_offset) if offset >= 0]
        return min(offsets, key=lambda offset: abs(offset - original_offset)) // _BYTES_PER_LINE + 1

    def is_present_in_file(self, worktree: Path, path: str) -> bool:
        """Return whether `path` still contains the range. The result is cached, so this usually costs one `stat`."""
        signature = read_stat_signature(f"{worktree}/{path}")
        if not signature:
            return False
        if is_recently_changed(signature, _COARSEST_TIMESTAMP_RESOLUTION_SECONDS):  # the signature is not yet reliable
            return _contains_range(self, worktree, path)
        return _contains_range_cached(self, worktree, path, signature)


def _contains_range(line_range: LineRangeChecksum, worktree: Path, path: str) -> bool:
    return line_range.find_current_line(read_line_checksums(worktree, path)) is not None


@functools.lru_cache(maxsize=8192)
def _contains_range_cached(line_range: LineRangeChecksum, worktree: Path, path: str, _signature: StatSignature) -> bool:
    return _contains_range(line_range, worktree, path)
