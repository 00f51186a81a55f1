"""Measurement of NCP's files, and of the text that a project has in the store."""

from pathlib import Path
from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection

_TEXT_SIZE_SQL_BY_TABLE = {
    "notes": "length",  # in characters
    "messages": "octet_length(text)",
    "turns": "octet_length(summary) + octet_length(full_result)",
}


class TextUsage(NamedTuple):
    """The number of a project's rows in one table, and the size of their text."""

    row_count: int
    text_size: int


def measure_project_text(db: DatabaseConnection, project_id: int) -> dict[str, TextUsage]:
    """Return the usage of the project's notes, messages and turns, keyed by table name."""
    usage_by_table = {}
    for table_name, size_sql in _TEXT_SIZE_SQL_BY_TABLE.items():
        sql = f"SELECT count(*), coalesce(sum({size_sql}), 0) FROM {table_name} NOT INDEXED WHERE project = ?"
        row_count, text_size = db.execute(sql, (project_id,)).get
        usage_by_table[table_name] = TextUsage(row_count, text_size)
    return usage_by_table


def measure_directory_size(directory: Path) -> int:
    """Return the total size in bytes of everything under `directory`."""
    return sum(get_file_size(path) for path in directory.rglob("*"))


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it has just been deleted, as a journal may be."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
