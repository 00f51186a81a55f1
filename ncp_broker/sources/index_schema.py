"""The tables of a transcript index. An index is only a cache, so one of another version is emptied, not migrated."""

import contextlib
from pathlib import Path

import apsw

from ncp_broker.notes.full_text_search import FTS_TOKENIZER
from ncp_broker.store.connection import DatabaseConnection

INDEX_VERSION = 3  # increment it with any change to the schema, or to which secrets are masked

_SCHEMA = f"""
    -- One row for each transcript or memory file.
    CREATE TABLE sources (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        project_key TEXT,  -- NULL until the file names its project
        signature TEXT NOT NULL,  -- of the version that was read to its end, otherwise ''
        size_bytes INTEGER NOT NULL,  -- of that version
        cursor TEXT NOT NULL  -- where the next read starts
    ) STRICT;

    -- A project's passage ids are consecutive, starting above `id << 32`.
    CREATE TABLE projects (
        id INTEGER PRIMARY KEY,
        project_key TEXT NOT NULL UNIQUE,
        last_passage_id INTEGER
    ) STRICT;

    CREATE TABLE passages (
        id INTEGER PRIMARY KEY,
        source_id INTEGER NOT NULL,
        digest BLOB NOT NULL,
        role TEXT NOT NULL,
        created_at REAL NOT NULL,
        text TEXT NOT NULL,
        UNIQUE (source_id, digest)
    ) STRICT;

    -- The rowid is the passage's id.
    CREATE VIRTUAL TABLE passage_terms USING fts5 (
        terms, content = '', contentless_delete = 1, tokenize = "{FTS_TOKENIZER}"
    );

    CREATE TABLE pending_maintenance (task TEXT PRIMARY KEY) STRICT;
"""


def open_index_database(path: Path) -> DatabaseConnection:
    """Open the index at `path`. If it is new or has another version, it is replaced by an empty one."""
    path.parent.mkdir(exist_ok=True)
    db = DatabaseConnection(path)
    db.transaction_mode = "IMMEDIATE"
    db.pragma("journal_mode", "wal")
    db.pragma("synchronous", "normal")
    db.pragma("secure_delete", "on")
    if db.pragma("user_version") != INDEX_VERSION:
        _reset_database(db)
        with db:
            db.execute(_SCHEMA)
            db.pragma("user_version", INDEX_VERSION)
        truncate_write_ahead_log(db)  # this also drops the old content from the file
    return db


def _reset_database(db: DatabaseConnection) -> None:
    db.config(apsw.SQLITE_DBCONFIG_RESET_DATABASE, 1)
    db.execute("VACUUM")
    db.config(apsw.SQLITE_DBCONFIG_RESET_DATABASE, 0)


def truncate_write_ahead_log(db: DatabaseConnection) -> None:
    """Checkpoint and empty the log, which may hold deleted text, unless another process is using the index."""
    with contextlib.suppress(apsw.BusyError):
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
