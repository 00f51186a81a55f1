"""The versioning of a transcript index."""

import contextlib

import apsw

from ncp_broker.hosts.transcript_source import TranscriptSource
from ncp_broker.sources.indexing_jobs import IndexingJob
from ncp_broker.sources.transcript_index import TranscriptIndex
from ncp_broker.sources.transcript_search import search_transcript_passages

VERSION_1_INDEX = """
    CREATE TABLE sources (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, place TEXT, stamp TEXT NOT NULL, size INTEGER NOT NULL,
        cursor TEXT NOT NULL
    ) STRICT;
    CREATE TABLE places (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, last INTEGER) STRICT;
    CREATE TABLE passages (
        id INTEGER PRIMARY KEY, source INTEGER NOT NULL, digest BLOB NOT NULL, role TEXT NOT NULL, at REAL NOT NULL,
        text TEXT NOT NULL, UNIQUE (source, digest)
    ) STRICT;
    CREATE VIRTUAL TABLE words USING fts5 (terms, content = '', contentless_delete = 1);
    CREATE TABLE chores (name TEXT PRIMARY KEY) STRICT;
    INSERT INTO passages VALUES (1, 1, x'00', 'user', 0, 'a deleted quokka');
    INSERT INTO words (rowid, terms) VALUES (1, 'a deleted quokka');
"""


class MemoryFileSource(TranscriptSource):
    memory_patterns = ("*.md",)


def search_index(index, query):
    return [passage.text for passage in search_transcript_passages(index.db, query, index.list_passage_id_ranges(None))]


def test_an_index_of_release_0_1_is_erased_and_rebuilt_once(tmp_path):
    (tmp_path / "memory.md").write_text("The deploy needs a wombat.")
    index_path = tmp_path / "index.db"
    with contextlib.closing(apsw.Connection(str(index_path))) as db:
        db.pragma("journal_mode", "wal")
        db.execute(VERSION_1_INDEX)
    source = MemoryFileSource(tmp_path, {})

    index = TranscriptIndex(index_path, source)
    with contextlib.closing(index.db):
        assert not any(b"quokka" in path.read_bytes() for path in tmp_path.glob("index.db*"))
        assert index.db.pragma("journal_mode") == "wal"
        index.update_index(None)

    index = TranscriptIndex(index_path, source)
    with contextlib.closing(index.db):
        assert not index.compute_backlog(None)
        assert search_index(index, "wombat") == ["The deploy needs a wombat."]


def test_a_job_keeps_its_stored_format():
    job_json = '["claude",{"CLAUDE_CONFIG_DIR":"/config"},"/index.db",null]'
    assert IndexingJob.from_json(job_json).to_json() == job_json
