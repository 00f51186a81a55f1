"""Row access to an upstream store, and the conversion of its names and ids to NCP's syntax."""

import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from ncp_sidecar.errors import ErrorCode, Refusal

UpstreamRow = dict[str, Any]  # a store of an older version lacks the columns that were added later

_MAX_NAME_LENGTH = 40
_MAX_ID_LENGTH = 128


class UpstreamDatabase:
    """An open upstream store, in which a missing table reads as empty."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if "chunks" not in self._table_names:
            raise Refusal(
                "The database is not a neural-context-protocol store: it has no `chunks` table. "
                "For NCP's own backups, use `ncp restore`.",
                ErrorCode.FOREIGN_DATABASE,
            )
        self.file_path = str(connection.execute("PRAGMA database_list").fetchone()["file"])

    def select_rows(self, table: str, clauses: str = "", *bindings: str) -> Iterator[UpstreamRow]:
        """Return the rows of `table`, filtered or sorted by the SQL in `clauses`."""
        if table not in self._table_names:
            return iter(())
        return map(dict, self._connection.execute(f"SELECT * FROM {table} {clauses}", bindings))

    def find_row(self, table: str, column: str, value: str) -> UpstreamRow | None:
        """Return the first row of `table` whose `column` equals `value`."""
        return next(self.select_rows(table, f"WHERE {column} = ?", value), None)


def sanitize_name(value: object) -> str:
    """Convert `value` to a valid agent name."""
    return re.sub(r"[^\w.-]+", "-", str(value)).strip("-.")[:_MAX_NAME_LENGTH] or "agent"


def sanitize_id(value: object) -> str:
    """Convert `value` to a valid record id."""
    return re.sub(r"[^\w.:/#-]", "_", str(value))[:_MAX_ID_LENGTH]
