"""Zeroing of the stale cell copies that SQLite leaves in the unallocated space of b-tree pages.

`PRAGMA secure_delete` zeroes deleted cells and freed pages. But when SQLite rebalances a page, it leaves the old copies
of the cells that it moved, and those outlive their rows. No statement clears them short of rewriting the whole file, so
they are zeroed in the file itself. The page layout is specified at https://sqlite.org/fileformat2.html.
"""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path

import apsw

_CHECKPOINT_FRAME_COUNT = 1000  # SQLite's default, which a hook on the write-ahead log replaces
_PAGES_PER_STEP = 1024

_FILE_HEADER_BYTES = 100
_LOG_HEADER_BYTES = 32
_LOG_SALT_SLICE = slice(16, 24)  # changes whenever the log restarts from its first frame
_FRAME_HEADER_BYTES = 24
_PAGE_NUMBER_STRUCT = struct.Struct(">I")
_PAGE_HEADER_STRUCT = struct.Struct(">BHHH")  # type, first freeblock, cell count, offset of the cell content
_FREEBLOCK_HEADER_STRUCT = struct.Struct(">HH")  # offset of the next freeblock, size
_HEADER_BYTES_BY_PAGE_TYPE = {2: 12, 5: 12, 10: 8, 13: 8}

# An overflow or freelist page starts with a page number. Below this limit its first byte is not a b-tree page type.
MAX_PAGE_COUNT = 2**25 - 1


class PageScrubber:
    """Tracks the pages of a database in WAL mode that hold stale bytes, and zeroes those bytes on request.

    It runs the connection's checkpoints, and inspects the frames of the log before each. So a scrub reads only pages
    that are known to need it. Use it on the connection's thread, outside any transaction.
    """

    def __init__(self, db: apsw.Connection, *, is_file_scrubbed: bool) -> None:
        self._db = db
        self._page_size: int = db.pragma("page_size")
        self._log_path = Path(db.filename_wal)
        self._stale_page_numbers: set[int] = set()
        self._next_scanned_page: int | None = None if is_file_scrubbed else 1
        self._log_salt = b""
        self._inspected_frame_count = 0
        # A crashed process may have left frames. Some of these may be uncommitted, so they are inspected again later.
        self._frame_count = self._get_log_size() // (_FRAME_HEADER_BYTES + self._page_size)
        self._inspect_log()
        self._frame_count = 0
        self._inspected_frame_count = 0
        db.set_wal_hook(self._handle_commit)

    @property
    def stale_page_count(self) -> int:
        """The number of pages that are known to hold stale bytes."""
        return len(self._stale_page_numbers)

    def scan_next_pages(self) -> bool:
        """Inspect some pages that were written before this object existed. Return whether any remain."""
        if self._next_scanned_page is None:
            return False
        first_page = self._next_scanned_page
        with _open_database_file(self._db) as file:
            page_count = _find_stale_pages(file, self._page_size, first_page, self._stale_page_numbers)
        self._next_scanned_page = first_page + page_count if page_count else None
        return bool(page_count)

    def scrub_next_pages(self) -> bool:
        """Empty the log, and zero the stale bytes of some pages. Return whether any remain.

        Raise `apsw.BusyError` if another connection uses the log for longer than the busy timeout.
        """
        self._inspect_log()
        self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        self._frame_count = 0
        page_numbers = list(itertools.islice(self._stale_page_numbers, _PAGES_PER_STEP))
        if page_numbers:
            self._zero_pages(page_numbers)
        self._db.release_memory()  # a cached page would bring its stale bytes back when it is next written
        return bool(self._stale_page_numbers)

    def _zero_pages(self, page_numbers: list[int]) -> None:
        """With the write lock and an empty log, no checkpoint can change a page between its read and its write."""
        self._db.execute("BEGIN IMMEDIATE")
        try:
            if self._get_log_size():
                raise apsw.BusyError("Another connection wrote to the log after the checkpoint.")
            with _open_database_file(self._db) as file:
                _zero_stale_bytes(file, self._page_size, page_numbers)
        finally:
            self._db.execute("ROLLBACK")
        self._stale_page_numbers.difference_update(page_numbers)

    def _handle_commit(self, db: apsw.Connection, _schema_name: str, frame_count: int) -> int:
        self._frame_count = frame_count
        if frame_count >= _CHECKPOINT_FRAME_COUNT:
            self._inspect_log()
            with contextlib.suppress(apsw.Error):  # the commit has succeeded, and the next one retries the checkpoint
                db.wal_checkpoint("main")
        return apsw.SQLITE_OK

    def _get_log_size(self) -> int:
        return self._log_path.stat().st_size if self._log_path.exists() else 0

    def _inspect_log(self) -> None:
        """Record the stale pages among the new frames of the log. If it cannot be read, rescan the whole file."""
        if not self._frame_count:
            return
        try:
            for page_number, page in self._read_new_frames():
                if _find_stale_ranges(page, page_number):
                    self._stale_page_numbers.add(page_number)
        except OSError:
            self._next_scanned_page = 1

    def _read_new_frames(self) -> Iterator[tuple[int, bytes]]:
        """Yield the page number and content of frames, skipping most that a later frame replaces."""
        frame_size = _FRAME_HEADER_BYTES + self._page_size
        with self._log_path.open("rb") as log_file:  # SQLite holds no lock on this file, so closing it releases none
            salt = log_file.read(_LOG_HEADER_BYTES)[_LOG_SALT_SLICE]
            if salt != self._log_salt:
                self._log_salt = salt
                self._inspected_frame_count = 0
            log_file.seek(_LOG_HEADER_BYTES + self._inspected_frame_count * frame_size)
            for first_frame in range(self._inspected_frame_count, self._frame_count, _PAGES_PER_STEP):
                frames = log_file.read(min(_PAGES_PER_STEP, self._frame_count - first_frame) * frame_size)
                offsets = range(0, len(frames) - frame_size + 1, frame_size)
                offsets_by_page = {_PAGE_NUMBER_STRUCT.unpack_from(frames, offset)[0]: offset for offset in offsets}
                for page_number, offset in offsets_by_page.items():
                    yield page_number, frames[offset + _FRAME_HEADER_BYTES : offset + frame_size]
        self._inspected_frame_count = self._frame_count


def scrub_database_file(path: Path) -> None:
    """Zero all stale bytes of the database at `path`, which must have no write-ahead log."""
    with contextlib.closing(apsw.Connection(str(path))) as db:
        db.execute("BEGIN IMMEDIATE")
        page_size = db.pragma("page_size")
        page_numbers: set[int] = set()
        with _open_database_file(db) as file:
            for first_page in range(1, db.pragma("page_count") + 1, _PAGES_PER_STEP):
                _find_stale_pages(file, page_size, first_page, page_numbers)
            _zero_stale_bytes(file, page_size, sorted(page_numbers))


@contextlib.contextmanager
def _open_database_file(db: apsw.Connection) -> Iterator[apsw.VFSFile]:
    """Open the file through SQLite. Closing an ordinary descriptor would release this process's POSIX locks on it."""
    file = apsw.VFSFile("", db.filename, [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READWRITE, 0])
    try:
        yield file
    finally:
        file.xClose()


def _find_stale_pages(file: apsw.VFSFile, page_size: int, first_page: int, stale_page_numbers: set[int]) -> int:
    """Add the stale pages of one step from `first_page` to `stale_page_numbers`. Return how many pages were read."""
    page_count = max(0, min(_PAGES_PER_STEP, file.xFileSize() // page_size - first_page + 1))
    pages = file.xRead(page_count * page_size, (first_page - 1) * page_size) if page_count else b""
    for page_number, offset in enumerate(range(0, len(pages) - page_size + 1, page_size), first_page):
        if _find_stale_ranges(pages[offset : offset + page_size], page_number):
            stale_page_numbers.add(page_number)
    return page_count


def _zero_stale_bytes(file: apsw.VFSFile, page_size: int, page_numbers: list[int]) -> None:
    file_size = file.xFileSize()
    for page_number in page_numbers:
        offset = (page_number - 1) * page_size
        if 0 <= offset < file_size:
            for stale_range in _find_stale_ranges(file.xRead(page_size, offset), page_number):
                file.xWrite(bytes(len(stale_range)), offset + stale_range.start)
    file.xSync(apsw.SQLITE_SYNC_FULL)


def _find_stale_ranges(page: bytes, page_number: int) -> list[range]:
    """Return the unused parts of a b-tree page that are not zero: the gap before its cells, and its freeblocks."""
    header_offset = _FILE_HEADER_BYTES if page_number == 1 else 0
    page_type, block_offset, cell_count, content_offset = _PAGE_HEADER_STRUCT.unpack_from(page, header_offset)
    if page_type not in _HEADER_BYTES_BY_PAGE_TYPE:
        return []
    unused_ranges = [range(header_offset + _HEADER_BYTES_BY_PAGE_TYPE[page_type] + 2 * cell_count, content_offset)]
    # Freeblocks are chained in ascending order, so this ends even on a damaged page.
    while block_offset and unused_ranges[-1].stop <= block_offset <= len(page) - _FREEBLOCK_HEADER_STRUCT.size:
        next_offset, size = _FREEBLOCK_HEADER_STRUCT.unpack_from(page, block_offset)
        start = block_offset + _FREEBLOCK_HEADER_STRUCT.size
        unused_ranges.append(range(start, max(start, block_offset + size)))
        block_offset = next_offset
    return [
        unused_range
        for unused_range in unused_ranges
        if unused_range and unused_range.stop <= len(page)
        if not page.startswith(bytes(len(unused_range)), unused_range.start)
    ]
