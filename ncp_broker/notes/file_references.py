"""The files that a note cites, and every write to the table `file_references`.

Staleness is never stored. It is checked against the reader's own worktree when the note is read, so it is correct in
every worktree and on every branch, and needs no file watch.
"""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import filename_index, line_checksums
from ncp_broker.worktree.line_checksums import LineRangeChecksum
from ncp_broker.worktree.project_discovery import Project, WorktreePath, resolve_project_path

_MAX_CITATIONS = 200

_LINE_RANGE_REGEX = r"(?:(?::|#L|`?,? \(?lines? )([0-9]{1,7})(?:[-–]L?([0-9]{1,7}))?)"
_PATH_CHARACTER_REGEX = r"[0-9A-Za-zÀ-ɏ_./@+\[\]-]"
# A word that contains a dot or a slash, or one like Makefile, with optional line numbers.
_TEXT_CITATION_PATTERN = re.compile(
    rf"(?<!{_PATH_CHARACTER_REGEX})(?={_PATH_CHARACTER_REGEX}{{0,255}}?[./][A-Za-z_(]|[A-Z][a-z]{{1,12}}file\b)"
    rf"((?:{_PATH_CHARACTER_REGEX}|(?<=/)\([\w.-]{{1,40}}\)(?=/)){{3,300}}+)(?:{_LINE_RANGE_REGEX}((?:,[0-9]{{1,7}}){{0,9}}))?"
)
_CITATION_PREFILTER_PATTERN = re.compile(r"[./][A-Za-z_(]")  # much faster than the full pattern
_FILES_ENTRY_PATTERN = re.compile(rf"(.+?)(?:{_LINE_RANGE_REGEX}(?::[0-9]+)?)?", re.DOTALL)


class Citation(NamedTuple):
    """A possible file name in a note, with the cited range of lines. A line number of 0 means none was given."""

    path: str
    first_line: int
    last_line: int


class FileReference(NamedTuple):
    """A file, or some lines of it, as it was when a note cited it. `path` is relative to the worktree."""

    path: str
    checksum: LineRangeChecksum


class _ReferenceRow(NamedTuple):
    note: int
    path: str
    line: int
    checksums: bytes
    occurrence_count: int


def parse_citation(entry: str) -> Citation:
    """Parse a non-blank path that may end in a line number or range, such as `app.py:10-20`."""
    match = _FILES_ENTRY_PATTERN.fullmatch(entry.strip())
    assert match
    path, first_line, last_line = match.groups()
    return Citation(path, int(first_line or 0), int(last_line or 0))


def extract_citations(text: str, files: Sequence[str]) -> list[Citation]:
    """Return the distinct citations in `files` and then in `text`. Whether each names a file is not checked."""
    citations = dict.fromkeys(itertools.chain(map(parse_citation, files), _iter_text_citations(text)))
    return list(itertools.islice(citations, _MAX_CITATIONS))


def has_text_citation(text: str) -> bool:
    """Return whether `extract_citations` would find a citation in `text`."""
    return next(_iter_text_citations(text), None) is not None


def _iter_text_citations(text: str) -> Iterator[Citation]:
    if "file" not in text and not _CITATION_PREFILTER_PATTERN.search(text):
        return
    for match in _TEXT_CITATION_PATTERN.finditer(text):
        word, first_line, last_line, additional_lines = match.groups()
        path = word.lstrip("[@").rstrip(".]")
        yield Citation(path, int(first_line or 0), int(last_line or 0))
        if additional_lines:  # as in `app.py:10,20,30`
            for line in additional_lines.removeprefix(",").split(","):
                yield Citation(path, int(line), 0)


def capture_file_references(
    project: Project, working_directory: Path, citations: list[Citation]
) -> list[FileReference]:
    """Checksum the cited files as they are now. If lines of a file are cited, only those lines are referenced."""
    file_by_cited_path = _resolve_cited_paths(project, working_directory, {citation.path for citation in citations})
    checksums_by_file = {
        file: line_checksums.read_line_checksums(file.project.worktree, file.path)
        for file in set(file_by_cited_path.values())
    }
    references = set()
    for citation in citations:
        file = file_by_cited_path.get(citation.path)
        if file is None:
            continue
        checksums = checksums_by_file[file]
        if checksums is not None:
            checksum = LineRangeChecksum.from_line_checksums(checksums, citation.first_line, citation.last_line)
            references.add(FileReference(file.path, checksum))
    paths_with_lines = {reference.path for reference in references if reference.checksum.line}
    return [reference for reference in references if reference.checksum.line or reference.path not in paths_with_lines]


def list_unresolved_files(
    project: Project, working_directory: Path, files: Sequence[str], references: list[FileReference]
) -> list[str]:
    """Return the paths in a note's `files` that are not among its `references` and do not exist."""

    def is_resolved(path: str) -> bool:
        if any(f"/{reference.path}".endswith(f"/{path}") for reference in references):
            return True
        base_directories = (project.worktree, working_directory)
        return any(os.path.lexists(os.path.join(base, path)) for base in base_directories)  # noqa: PTH118

    paths = dict.fromkeys(parse_citation(entry).path for entry in files)
    return [path for path in paths if not is_resolved(path)]


def _resolve_cited_paths(project: Project, working_directory: Path, cited_paths: set[str]) -> dict[str, WorktreePath]:
    """Resolve each path against the working directory, else the worktree, else as the suffix of exactly one path."""
    absolute_paths = {}
    for base_directory in (project.worktree, working_directory):  # a later match replaces an earlier one
        for cited_path in cited_paths:
            candidate = os.path.join(base_directory, cited_path)  # noqa: PTH118
            if os.path.isfile(candidate):  # noqa: PTH113
                absolute_paths[cited_path] = candidate
    suffixes = [path for path in cited_paths - absolute_paths.keys() if not path.startswith(("/", "../"))]
    if suffixes:
        for suffix, relative_path in filename_index.resolve_unique_suffixes(project.worktree, suffixes).items():
            absolute_paths[suffix] = f"{project.worktree}/{relative_path}"
    return {
        cited_path: file
        for cited_path, absolute_path in absolute_paths.items()
        if (file := resolve_project_path(absolute_path, project))
    }


def insert_file_references(db: DatabaseConnection, note_seq: int, references: Iterable[FileReference]) -> None:
    """Add `references` to a note. A repeated note keeps its earlier ones, and is fresh where any version matches."""
    sql = "INSERT OR IGNORE INTO file_references (note, path, line, checksums, occurrence_count) VALUES (?, ?, ?, ?, ?)"
    rows = [
        _ReferenceRow(note_seq, path, checksum.line, checksum.checksums, checksum.occurrence_count)
        for path, checksum in references
    ]
    db.executemany(sql, rows)


def list_referenced_paths(db: DatabaseConnection, note_seq: int) -> list[str]:
    """Return the relative paths of the files that a note cites."""
    return [path for (path,) in db.execute("SELECT DISTINCT path FROM file_references WHERE note = ?", (note_seq,))]


def find_stale_files(db: DatabaseConnection, scope: VisibilityScope, note_seqs: Iterable[int]) -> dict[int, list[str]]:
    """Map each stale note among `note_seqs` to its cited files that differ in the scope's worktree.

    No note is stale for a reader without a worktree, or with `as_of`.
    """
    if not scope.worktree or scope.as_of is not None:
        return {}
    sql = """
        SELECT r.note, r.path, r.line, r.checksums, r.occurrence_count
        FROM json_each(?) requested CROSS JOIN file_references r ON r.note = requested.value
    """
    versions_by_range: dict[tuple[int, str, int], list[LineRangeChecksum]] = {}
    for row in db.fetch_all(_ReferenceRow, sql, (json.dumps(list(note_seqs)),)):
        version = LineRangeChecksum(row.line, row.checksums, row.occurrence_count)
        versions_by_range.setdefault((row.note, row.path, row.line), []).append(version)
    stale_paths_by_seq: dict[int, list[str]] = {}
    for (note_seq, path, _line), versions in versions_by_range.items():
        if not any(version.is_present_in_file(scope.worktree, path) for version in versions):
            stale_paths = stale_paths_by_seq.setdefault(note_seq, [])
            if path not in stale_paths:
                stale_paths.append(path)
    return stale_paths_by_seq
