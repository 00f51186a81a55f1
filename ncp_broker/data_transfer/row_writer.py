"""The generic part of an import: converting a record's fields to column values, and inserting them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import apsw

from ncp_broker.data_transfer.column_mappings import (
    CURRENT_PROJECT_PLACEHOLDER,
    JSON_VALUE_MAPPING,
    PROJECT_FOREIGN_KEY,
    ForeignKeyMapping,
    ValueMapping,
)
from ncp_broker.data_transfer.export_record import ColumnMapping, ExportRecord, list_column_mappings
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import serialize_json

type ColumnValues = dict[str, Any]  # keyed by column name


class _InsertStatement(NamedTuple):
    """An INSERT, and the record's columns that it binds before any extra ones."""

    sql: str
    record_columns: list[str]


class RowWriter:
    """Writes records of any kind to their tables. With `use_current_project`, all go into `project_id`."""

    def __init__(self, db: DatabaseConnection, project_id: int, *, use_current_project: bool) -> None:
        self._db = db
        self._project_id = project_id
        self._use_current_project = use_current_project

    def build_row(self, record: ExportRecord) -> ColumnValues:
        """Return the column values of `record`. Raise a `Refusal` if a required reference is not in the store."""
        mappings = list_column_mappings(type(record))
        return {mapping.column_name: self._convert_field(record, mapping) for mapping in mappings}

    def insert_row(
        self, record: ExportRecord, row: ColumnValues, extra_columns: Mapping[str, apsw.Binding] | None = None
    ) -> bool:
        """Insert `row` and `extra_columns` into the table of `record`. Return False if a conflicting row exists."""
        extra_columns = extra_columns or {}
        statement = _build_insert_statement(type(record), tuple(extra_columns))
        values = [row[column] for column in statement.record_columns]
        self._db.execute(statement.sql, [*values, *extra_columns.values()])
        return bool(self._db.changes())

    def resolve_project_id(self, root: str | None) -> int:
        """Return the id of the project that a record names by `root`, registering the project if it is new."""
        if not root:
            return GLOBAL_PROJECT_ID
        if root != CURRENT_PROJECT_PLACEHOLDER and not self._use_current_project:
            return projects.register_project(self._db, root)
        if self._project_id == GLOBAL_PROJECT_ID:
            raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
        return self._project_id

    def _convert_field(self, record: ExportRecord, mapping: ColumnMapping) -> Any:
        value = getattr(record, mapping.attribute_name)
        conversion = mapping.conversion
        if conversion is PROJECT_FOREIGN_KEY:
            return self.resolve_project_id(value)
        if conversion is JSON_VALUE_MAPPING:
            return serialize_json(value)
        if value is None or not isinstance(conversion, ForeignKeyMapping):
            return value
        row_id = self._find_row_id(conversion, value)
        if row_id is None and type(record).model_fields[mapping.attribute_name].is_required():
            raise Refusal(
                f"`{mapping.json_field}` references a {conversion.entity_name} that is not in the store. "
                "Import that record first.",
                ErrorCode.RECORD_NOT_FOUND,
            )
        return row_id

    def _find_row_id(self, foreign_key: ForeignKeyMapping, key: Any) -> int | None:
        key_parts = list(key) if isinstance(key, tuple) else [key]
        if foreign_key.starts_with_project:
            root, *other_parts = key_parts
            key_parts = [self.resolve_project_id(root), *other_parts]
        row_id: int | None = self._db.execute(foreign_key.lookup_sql, key_parts).get
        return row_id


@functools.cache
def _build_insert_statement(record_type: type[ExportRecord], extra_columns: tuple[str, ...]) -> _InsertStatement:
    value_sql_by_column = {}
    for mapping in list_column_mappings(record_type):
        value_sql = mapping.conversion.import_sql if isinstance(mapping.conversion, ValueMapping) else "?"
        if value_sql:
            value_sql_by_column[mapping.column_name] = value_sql
    columns = ", ".join(f'"{column}"' for column in (*value_sql_by_column, *extra_columns))
    values = ", ".join([*value_sql_by_column.values(), *("?" for _column in extra_columns)])
    sql = f"INSERT INTO {record_type.table_name} ({columns}) VALUES ({values}) ON CONFLICT DO NOTHING"
    return _InsertStatement(sql, list(value_sql_by_column))
