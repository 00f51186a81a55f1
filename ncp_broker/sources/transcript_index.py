"""Incremental updates of one host's index. It can be rebuilt from the host's files, so it is never exported."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ncp_broker.hosts.transcript_source import (
    RECORD_PARSE_ERRORS,
    SourceVersion,
    TranscriptBatch,
    TranscriptMessage,
    TranscriptSource,
)
from ncp_broker.notes import full_text_search, passage_splitting
from ncp_broker.sources import index_schema
from ncp_broker.validation import input_validation

_MAX_MESSAGE_CHARACTERS = 64 << 10
_PROJECT_DETECTION_BYTES = 16 << 10  # about how much of a new source is read to find its project


@dataclass(frozen=True)
class IndexBacklog:
    """The sources that differ from the index. It is falsy if there are none."""

    deleted_sources: list[str]
    unassigned_sources: dict[str, SourceVersion]  # their project is not known yet
    changed_sources: dict[str, SourceVersion]
    unread_bytes: int  # an estimate

    def __bool__(self) -> bool:
        return bool(self.deleted_sources or self.unassigned_sources or self.changed_sources)


class PassageIdRange(NamedTuple):
    """The ids of one project's passages. They are consecutive, which lets FTS5 skip all other projects."""

    first_id: int
    last_id: int

    @property
    def id_count(self) -> int:
        """The number of ids in the range, including those of deleted passages."""
        return self.last_id - self.first_id + 1


class _IndexedSource(NamedTuple):
    name: str
    project_key: str | None
    signature: str
    size_bytes: int


class _ReadPosition(NamedTuple):
    source_id: int
    project_key: str
    cursor: str


class TranscriptIndex:
    """The only writer of an index's tables. A `project_keys` parameter of None selects all projects."""

    def __init__(self, path: Path, transcript_source: TranscriptSource) -> None:
        self.transcript_source = transcript_source
        self.db = index_schema.open_index_database(path)

    def compute_backlog(self, project_keys: Sequence[str] | None) -> IndexBacklog:
        """Compare the host's files with the index. Deleted and unassigned sources count for every project."""
        existing_names = self.transcript_source.list_sources()
        sql = "SELECT name, project_key, signature, size_bytes FROM sources"
        indexed_sources = self.db.fetch_all(_IndexedSource, sql)
        new_names = existing_names.difference(source.name for source in indexed_sources)
        unassigned_sources = {name: self.transcript_source.get_version(name) for name in new_names}
        changed_sources = {}
        deleted_sources = []
        unread_bytes = 0
        for source in indexed_sources:
            if source.name not in existing_names:
                deleted_sources.append(source.name)
                continue
            if not (source.project_key is None or project_keys is None or source.project_key in project_keys):
                continue
            version = self.transcript_source.get_version(source.name)
            if version.signature == source.signature:
                continue
            if source.project_key is None:
                unassigned_sources[source.name] = version
            else:
                changed_sources[source.name] = version
            has_grown = version.size_bytes > source.size_bytes
            unread_bytes += version.size_bytes - source.size_bytes if has_grown else version.size_bytes
        for version in unassigned_sources.values():
            unread_bytes += max(version.size_bytes, _PROJECT_DETECTION_BYTES)
        return IndexBacklog(deleted_sources, unassigned_sources, changed_sources, unread_bytes)

    def update_index(self, project_keys: Sequence[str] | None, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Process the backlog of `project_keys`. `should_stop` is checked before each batch."""
        backlog = self.compute_backlog(project_keys)
        self._delete_sources(backlog.deleted_sources)
        for name, version in backlog.unassigned_sources.items():
            self._assign_project(name, version)
        if backlog.unassigned_sources:
            backlog = self.compute_backlog(project_keys)
        # A signature starts with the modification time, so the newest passages get the highest ids.
        for name in sorted(backlog.changed_sources, key=lambda name: backlog.changed_sources[name].signature):
            is_complete = False
            while not (is_complete or should_stop()):
                is_complete = self._index_next_batch(name, backlog.changed_sources[name])

    def _assign_project(self, name: str, version: SourceVersion) -> None:
        """Store the source's project. A source that names none is not read again until it changes."""
        project_key = None
        with contextlib.suppress(OSError, *RECORD_PARSE_ERRORS):
            project_key = self.transcript_source.get_project_key(name)
        sql = """
            INSERT INTO sources (name, project_key, signature, size_bytes, cursor)
            VALUES (:name, :project_key, :signature, 0, '')
            ON CONFLICT DO UPDATE SET project_key = :project_key, signature = :signature
        """
        signature = version.signature if project_key is None else ""
        self.db.execute(sql, {"name": name, "project_key": project_key, "signature": signature})

    def _index_next_batch(self, name: str, version: SourceVersion) -> bool:
        """Index one batch of the source in one transaction, and return whether it was the last."""
        sql = "SELECT id AS source_id, project_key, cursor FROM sources WHERE name = ?"
        position = self.db.fetch_one(_ReadPosition, sql, (name,))
        if not position:
            return True
        try:
            batch = self.transcript_source.read_batch(name, position.cursor)
        except OSError:
            batch = TranscriptBatch([], "")
        read_version = version if batch.is_last else SourceVersion("", 0)
        with self.db:
            self._store_batch(position.source_id, position.project_key, batch)
            sql = "UPDATE sources SET signature = ?, size_bytes = ?, cursor = ? WHERE id = ?"
            self.db.execute(sql, (read_version.signature, read_version.size_bytes, batch.cursor, position.source_id))
        return batch.is_last

    def _store_batch(self, source_id: int, project_key: str, batch: TranscriptBatch) -> None:
        passages_by_digest = _extract_passages(batch.messages)
        if batch.is_reset:
            rows = self.db.execute("SELECT id, digest FROM passages WHERE source_id = ?", (source_id,))
            self._delete_passages([passage_id for passage_id, digest in rows if digest not in passages_by_digest])
        self.db.execute("INSERT OR IGNORE INTO projects (project_key) VALUES (?)", (project_key,))
        sql = "SELECT coalesce(last_passage_id, id << 32) FROM projects WHERE project_key = ?"
        last_id = self.db.execute(sql, (project_key,)).get
        for digest, passage in passages_by_digest.items():
            sql = """
                INSERT OR IGNORE INTO passages (id, source_id, digest, role, created_at, text) VALUES (?, ?, ?, ?, ?, ?)
            """
            self.db.execute(sql, (last_id + 1, source_id, digest, passage.role, passage.created_at, passage.text))
            if self.db.changes():
                last_id += 1
                terms = full_text_search.extract_terms(passage.text).text
                self.db.execute("INSERT INTO passage_terms (rowid, terms) VALUES (?, ?)", (last_id, terms))
        self.db.execute("UPDATE projects SET last_passage_id = ? WHERE project_key = ?", (last_id, project_key))

    def list_passage_id_ranges(self, project_keys: Sequence[str] | None) -> list[PassageIdRange]:
        """Return the id range of each of `project_keys` that has passages."""
        rows = self.db.execute("SELECT project_key, (id << 32) + 1, last_passage_id FROM projects")
        return [
            PassageIdRange(first_id, last_id)
            for project_key, first_id, last_id in rows
            if last_id >= first_id and (project_keys is None or project_key in project_keys)
        ]

    def _delete_sources(self, names: list[str]) -> None:
        for name in names:
            with self.db:
                source_id = self.db.execute("DELETE FROM sources WHERE name = ? RETURNING id", (name,)).get
                rows = self.db.execute("SELECT id FROM passages WHERE source_id = ?", (source_id,))
                self._delete_passages([passage_id for (passage_id,) in rows])

    def _delete_passages(self, passage_ids: list[int]) -> None:
        if not passage_ids:
            return
        for table in ("passages", "passage_terms"):
            sql = f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))"
            self.db.execute(sql, (json.dumps(passage_ids),))
        self.db.execute("INSERT OR IGNORE INTO pending_maintenance (task) VALUES ('compaction')")

    @property
    def needs_compaction(self) -> bool:
        """Whether passages have been deleted since the last compaction."""
        return bool(self.db.execute("SELECT count(*) FROM pending_maintenance").get)

    def compact_index(self) -> None:
        """Remove the terms of deleted passages from FTS5's segments, and their pages from the write-ahead log.

        The result is a single segment, which is also the fastest to search.
        """
        with self.db:
            self.db.execute("INSERT INTO passage_terms (passage_terms) VALUES ('optimize')")
            self.db.execute("DELETE FROM pending_maintenance")
        index_schema.truncate_write_ahead_log(self.db)


def _extract_passages(messages: list[TranscriptMessage]) -> dict[bytes, TranscriptMessage]:
    """Redact and split `messages`. The result is keyed by digest, since hosts write a message more than once."""
    passages_by_digest = {}
    for message in messages:
        redacted_text = input_validation.redact_secrets(message.text[:_MAX_MESSAGE_CHARACTERS]).strip()
        for _offset, text in passage_splitting.split_into_passages(redacted_text):
            if text.strip():
                digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
                passages_by_digest[digest] = TranscriptMessage(message.role, message.created_at, text)
    return passages_by_digest
