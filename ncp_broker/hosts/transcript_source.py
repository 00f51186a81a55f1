"""Discovery and parsing of a host's transcripts and memory files.

Only files that match the host's patterns are opened, and symbolic links are not followed. Only the messages of the user
and the model are extracted, since tool calls and their results contain the contents of files such as `.env`.
"""

import contextlib
import itertools
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

from ncp_broker.worktree import stat_signature
from ncp_broker.worktree.project_discovery import Project, find_project
from ncp_sidecar.jsonrpc import JsonObject

GLOBAL_PROJECT_KEY = ""  # the project key of a memory file that applies to every project

# Transcript formats are private to their hosts, so a line that raises one of these is skipped.
RECORD_PARSE_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)

_MAX_LINE_BYTES = 4 << 20
_BATCH_BYTES = 8 << 20
_PROJECT_KEY_SEARCH_LINES = 50
_CURSOR_CHECKSUM_BYTES = 256
# Matches the elements that hosts insert into a user message: their own notices, and command output.
_INJECTED_ELEMENT_PATTERN = re.compile(r"<([a-z]+[-_][a-z_-]+)>.*?(?:</\1>|\Z)", re.DOTALL)


class TranscriptMessage(NamedTuple):
    """One message of a transcript, or the content of a memory file."""

    role: str  # "user", "assistant" or "memory"
    created_at: float
    text: str

    @classmethod
    def from_content(cls, role: str, timestamp: str, content: Any) -> TranscriptMessage:
        """Build a message from an ISO 8601 `timestamp` and `content`, which is a string or a list of blocks."""
        blocks = [{"text": content}] if isinstance(content, str) else content
        text = "\n".join(block["text"] for block in blocks if "text" in block and not block.get("thought"))
        if role == "user":
            text = _INJECTED_ELEMENT_PATTERN.sub("", text)
        return cls(role, datetime.fromisoformat(timestamp).timestamp(), text)


class TranscriptBatch(NamedTuple):
    """The messages that one call of `read_batch` returns."""

    messages: list[TranscriptMessage]
    cursor: str  # the position at which the next batch starts
    is_reset: bool = True  # earlier batches of this source are obsolete
    is_last: bool = True


class SourceVersion(NamedTuple):
    """A signature that changes whenever a source does, and the source's size."""

    signature: str
    size_bytes: int


class _DirectoryListing(NamedTuple):
    """The matching entries of a directory, which are valid while the directory has `signature`."""

    signature: stat_signature.StatSignature | None
    paths: list[str]


class TranscriptSource:
    """The reader of one host's sources, each of which is a transcript or a memory file.

    A source's project key is the root of its project, or the host's own name for that project.
    """

    transcript_patterns: ClassVar[tuple[str, ...]] = ()
    memory_patterns: ClassVar[tuple[str, ...]] = ()
    line_markers: ClassVar[tuple[bytes, ...]] = (b"",)  # a line that contains none of these is not parsed

    def __init__(self, host_directory: Path, environment: Mapping[str, str]) -> None:
        self.host_directory = host_directory
        self._listings: dict[tuple[str, str], _DirectoryListing] = {}  # by directory and name pattern

    def list_sources(self) -> set[str]:
        """Return the identifiers of all sources, which by default are file paths."""
        patterns = (*self.transcript_patterns, *self.memory_patterns)
        return {path for pattern in patterns for path in self._expand_pattern(pattern)}

    def _expand_pattern(self, pattern: str) -> list[str]:
        paths = [str(self.host_directory)]
        name_patterns = pattern.split("/")
        for depth, name_pattern in enumerate(name_patterns, 1):
            is_file = depth == len(name_patterns)
            paths = [
                path for directory in paths for path in self._list_directory(directory, name_pattern, is_file=is_file)
            ]
        return paths

    def _list_directory(self, directory: str, name_pattern: str, *, is_file: bool) -> list[str]:
        """Return the matching entries. Every search lists the sources, so an unchanged directory is not rescanned."""
        signature = stat_signature.read_stat_signature(directory)
        listing = self._listings.get((directory, name_pattern))
        if signature and listing and listing.signature == signature:
            return listing.paths
        paths = _scan_directory(directory, name_pattern, is_file=is_file)
        if signature and stat_signature.is_recently_changed(signature):
            signature = None  # another change within the timestamp resolution would be undetectable
        self._listings[directory, name_pattern] = _DirectoryListing(signature, paths)
        return paths

    def get_version(self, source: str) -> SourceVersion:
        """Return the current version of `source`, without reading its content."""
        signature = stat_signature.read_stat_signature(source)
        if not signature:
            return SourceVersion("0:0", 0)
        _inode, size_bytes, modified_at_ns, _changed_at_ns = signature
        return SourceVersion(f"{modified_at_ns}:{size_bytes}", size_bytes)

    def list_project_keys(self, project: Project) -> list[str]:
        """Return the project keys of the sources that a search in `project` covers."""
        return [project.root, GLOBAL_PROJECT_KEY]

    def get_project_key(self, source: str) -> str | None:
        """Return the project key of `source`, or None if it does not record a working directory yet."""
        if source.endswith(".md"):
            return GLOBAL_PROJECT_KEY
        with Path(source).open("rb") as file:
            for line in itertools.islice(read_complete_lines(file), _PROJECT_KEY_SEARCH_LINES):
                with contextlib.suppress(*RECORD_PARSE_ERRORS):
                    if directory := self.parse_working_directory(json.loads(line)):
                        return resolve_project_key(directory)
        return None

    def get_label(self, source: str) -> str:
        """Return the file name of a memory file, or the last 8 characters of a transcript's session id."""
        return Path(source).name if source.endswith(".md") else Path(source).stem[-8:]

    def parse_working_directory(self, record: JsonObject) -> str | None:
        """Return the chat's working directory, if `record` contains it."""
        return None

    def parse_message(self, record: JsonObject) -> TranscriptMessage | None:
        """Return the message of the user or the model, if `record` contains one."""
        return None

    def read_batch(self, source: str, cursor: str) -> TranscriptBatch:
        """Read the messages after `cursor`, or from the start if `cursor` is empty or the file was rewritten."""
        with Path(source).open("rb") as file:
            if source.endswith(".md"):
                text = file.read(_MAX_LINE_BYTES).decode("utf-8-sig", errors="replace")
                message = TranscriptMessage("memory", os.fstat(file.fileno()).st_mtime, text)
                return TranscriptBatch([message], cursor="")
            offset_text, _, _checksum = cursor.partition(":")
            start_offset = int(offset_text or 0)
            if _build_cursor(file, start_offset) != cursor:
                start_offset = 0
            messages, end_offset = self._read_messages(file, start_offset)
            return TranscriptBatch(
                messages,
                _build_cursor(file, end_offset),
                is_reset=start_offset == 0,
                is_last=end_offset - start_offset < _BATCH_BYTES,
            )

    def _read_messages(self, file: BinaryIO, start_offset: int) -> tuple[list[TranscriptMessage], int]:
        """Return the messages in about `_BATCH_BYTES` from `start_offset`, and the offset after the last line read."""
        messages = []
        end_offset = file.seek(start_offset)
        for line in read_complete_lines(file):
            if any(marker in line for marker in self.line_markers):
                with contextlib.suppress(*RECORD_PARSE_ERRORS):
                    if message := self.parse_message(json.loads(line)):
                        messages.append(message)
            end_offset = file.tell()
            if end_offset - start_offset >= _BATCH_BYTES:
                break
        return messages, end_offset


def _scan_directory(directory: str, name_pattern: str, *, is_file: bool) -> list[str]:
    """Return the files, or else the subdirectories, that match `name_pattern`. Return [] after an `OSError`."""
    try:
        with os.scandir(directory) as entries:
            matches = [entry for entry in entries if fnmatchcase(entry.name, name_pattern) and entry.path.isprintable()]
            if is_file:
                return [entry.path for entry in matches if entry.is_file(follow_symlinks=False)]
            return [entry.path for entry in matches if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _build_cursor(file: BinaryIO, offset: int) -> str:
    """Return `offset` with a checksum of the preceding bytes, which detects a rewritten file."""
    checksum_start = file.seek(max(0, offset - _CURSOR_CHECKSUM_BYTES))
    return f"{offset}:{zlib.crc32(file.read(offset - checksum_start))}"


def resolve_project_key(directory: str) -> str:
    """Return the root of the project that contains `directory`, or "/" if it is relative or in no project."""
    project = find_project(Path(directory)) if Path(directory).is_absolute() else None
    return project.root if project else "/"


def read_complete_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines that end in a newline, since the last line may be partly written.

    Of a line over `_MAX_LINE_BYTES`, only the tail is yielded, which is not valid JSON.
    """
    while line := file.readline(_MAX_LINE_BYTES):
        if line.endswith(b"\n"):
            yield line
