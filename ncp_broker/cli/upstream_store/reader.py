"""Locating an upstream store, and reading all its tables as lines of an export. The store is opened read-only."""

import contextlib
import functools
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ncp_broker.cli.jsonl_input import InputLine
from ncp_broker.cli.upstream_store import agent_records
from ncp_broker.cli.upstream_store.database import UpstreamDatabase, UpstreamRow
from ncp_broker.cli.upstream_store.note_records import NoteConverter
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject, serialize_json

_SQLITE_HEADER = b"SQLite format 3\0"


class _TableConversion(NamedTuple):
    """One pass over an upstream table."""

    table: str
    convert_row: Callable[[UpstreamRow], Iterator[JsonObject]]
    order_clause: str = ""


def find_upstream_store(path: Path) -> Path | None:
    """Return the SQLite file that is `path`, or the store in the directory `path`. Return None for any other input."""
    for candidate_path in (path, path / "store.db", path / ".ncp/store.db"):
        with contextlib.suppress(OSError):
            if candidate_path.is_file():
                with candidate_path.open("rb") as file:
                    return candidate_path if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER else None
    return None


def read_upstream_lines(path: Path) -> Iterator[InputLine]:
    """Yield each record, located by its source row. A row that cannot be converted yields a line with an `error`."""
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            connection.text_factory = functools.partial(str, errors="replace")
            connection.execute("BEGIN")
            yield from _convert_tables(UpstreamDatabase(connection))
    except sqlite3.Error as error:
        raise Refusal(
            f"{path} cannot be read: {error}. The records that were already imported are kept.", ErrorCode.FILE_CORRUPT
        ) from None


def _convert_tables(database: UpstreamDatabase) -> Iterator[InputLine]:
    notes = NoteConverter(database)
    chats = agent_records.ChatConverter(database)
    conversions = [  # a record must follow the records that it references
        _TableConversion("identities", agent_records.convert_identity),
        _TableConversion("chunks", notes.convert_chunk, "ORDER BY created_at"),
        _TableConversion("chunks", notes.convert_chunk_references),
        _TableConversion("chunk_edges", notes.convert_edge),
        _TableConversion("turn_records", chats.convert_turn, "ORDER BY created_at"),
        _TableConversion("whispers", chats.convert_whisper, "ORDER BY created_at"),
        _TableConversion("outcomes", notes.convert_outcome),
        _TableConversion("dissent_log", notes.convert_dissent),
        _TableConversion("reputation", agent_records.convert_reputation),
        _TableConversion("memo_entries", notes.convert_memo),
    ]
    for conversion in conversions:
        for row in database.select_rows(conversion.table, conversion.order_clause):
            first_column_value = next(iter(row.values()))
            location = f"{conversion.table} {first_column_value}"
            try:
                for record in conversion.convert_row(row):
                    yield InputLine(location, serialize_json(record))
            except ValueError, TypeError, KeyError, AttributeError:
                message = "The row does not have the format that neural-context-protocol writes."
                yield InputLine(location, "", Refusal(message, ErrorCode.INVALID_RECORD))
    for record in agent_records.aggregate_spending(database):
        yield InputLine("cost_log", serialize_json(record))
