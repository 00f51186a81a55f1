"""Copying of rows between two stores, whose row ids differ."""

import collections
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ncp_broker.restore import table_graph
from ncp_broker.restore.table_graph import ForeignKey, Table
from ncp_broker.store.connection import DatabaseConnection

type Row = dict[str, Any]  # keyed by column name

_PROJECT_ID_IN_CHAT_KEY = re.compile(r"^((?:named|user|local|remote):|link:.*:(?=\d+$))\d+")


class RowCopier:
    """Copies rows from `source` to `target`, and translates each foreign key through the unique keys of its parent.

    Both stores must have the same schema. `project_ids` maps the source's project ids to the target's. Use it in a
    transaction of `target` with foreign keys disabled.
    """

    def __init__(self, source: DatabaseConnection, target: DatabaseConnection, project_ids: Mapping[int, int]) -> None:
        self.tables = table_graph.read_tables(target)
        self._source = source
        self._target = target
        # By table name and source row id, the target's row id for each row that was copied or looked up.
        self._copied_ids: dict[str, dict[int, int]] = collections.defaultdict(dict)
        self._matched_ids: dict[str, dict[int, int]] = collections.defaultdict(dict, projects=dict(project_ids))

    def list_matching_ids(self, table_name: str, condition: str) -> list[int]:
        """Return the ids that the source's rows which satisfy the SQL `condition` have in the target."""
        table = self.tables[table_name]
        rows = (self._translate_row(table, row) for _source_id, row in self._read_rows(table, condition))
        return [target_id for row in rows if row and (target_id := self._find_matching_id(table, row)) is not None]

    def get_copied_ids(self, table_name: str) -> Mapping[int, int]:
        """Return the target's id of each row that was copied, keyed by the source's id."""
        return self._copied_ids[table_name]

    def copy_rows(
        self,
        root_conditions: dict[str, str],
        *,
        overwritten_tables: Collection[str] = (),
        excluded_tables: Collection[str] = (),
    ) -> None:
        """Copy the rows that `root_conditions` select by table name, with all the rows that they own.

        A row that the target already has is skipped with the rows that it owns, unless it is in one of
        `overwritten_tables`. It then keeps its id, so that the references to it from other projects remain valid.
        """
        for table_name, condition in table_graph.build_owned_row_conditions(self.tables, root_conditions).items():
            if table_name in excluded_tables:
                continue
            table = self.tables[table_name]
            owner = None if table_name in root_conditions else table.owner
            for source_id, row in self._read_rows(table, condition):
                if not owner or row[owner.column_name] in self._copied_ids[owner.parent_table]:
                    self._copy_row(table, source_id, row, should_overwrite=table_name in overwritten_tables)

    def _read_rows(self, table: Table, condition: str) -> Iterator[tuple[int, Row]]:
        """Yield each row with its rowid, or 0 if the table has none. A row follows its parent in the same table."""
        columns_sql = ", ".join(f'"{name}"' for name in table.column_names)
        rowid_sql = "rowid" if table.has_rowid else "0"
        sql = f"SELECT {rowid_sql}, {columns_sql} FROM {table.name} WHERE {condition} ORDER BY 1"
        for source_id, *values in self._source.execute(sql):
            yield source_id, dict(zip(table.column_names, values, strict=True))

    def _copy_row(self, table: Table, source_id: int, source_row: Row, *, should_overwrite: bool) -> None:
        row = self._translate_row(table, source_row)
        if not row:
            return
        if table.rowid_column:  # SQLite assigns a new id for NULL
            row[table.rowid_column] = self._find_matching_id(table, row) if should_overwrite else None
        columns_sql = ", ".join(f'"{name}"' for name in row)
        placeholders_sql = ", ".join("?" for _name in row)
        conflict_action = "REPLACE" if should_overwrite else "IGNORE"
        sql = f"INSERT OR {conflict_action} INTO {table.name} ({columns_sql}) VALUES ({placeholders_sql})"
        self._target.execute(sql, list(row.values()))
        if table.has_rowid and self._target.changes():
            self._copied_ids[table.name][source_id] = self._target.last_insert_rowid()

    def _translate_row(self, table: Table, source_row: Row) -> Row | None:
        """Return the row with the target's ids, or None if the target lacks a row that it depends on."""
        row = dict(source_row)
        for foreign_key in table.foreign_keys:
            source_id = row[foreign_key.column_name]
            if source_id is None:
                continue
            target_id = self._translate_id(foreign_key.parent_table, source_id)
            if target_id is None and not _can_be_cleared(table, foreign_key):
                return None
            row[foreign_key.column_name] = target_id
        if table.name == "chats":
            row["key"] = _PROJECT_ID_IN_CHAT_KEY.sub(rf"\g<1>{row['project']}", row["key"])
        return row

    def _translate_id(self, table_name: str, source_id: int) -> int | None:
        for known_ids in (self._copied_ids[table_name], self._matched_ids[table_name]):
            if source_id in known_ids:
                return known_ids[source_id]
        if table_name == "projects":  # a root does not identify a project
            return None
        matching_ids = self.list_matching_ids(table_name, f"rowid = {source_id:d}")
        if not matching_ids:
            return None
        self._matched_ids[table_name][source_id] = matching_ids[0]
        return matching_ids[0]

    def _find_matching_id(self, table: Table, row: Row) -> int | None:
        """Return the id of the target's row that is the same record as `row`, which has the target's ids."""
        # A program may reuse the id of a deleted note. A chat's key denotes the same chat whenever it was created.
        time_columns = ["created_at"] if "created_at" in row and table.name != "chats" else []
        for unique_key in table.unique_keys:
            columns = [*unique_key, *time_columns]
            condition = " AND ".join(f'"{name}" = ?' for name in columns)
            sql = f"SELECT rowid FROM {table.name} WHERE {condition}"
            target_id: int | None = self._target.execute(sql, [row[name] for name in columns]).get
            if target_id is not None:
                return target_id
        return None


def _can_be_cleared(table: Table, foreign_key: ForeignKey) -> bool:
    """Return whether a row outlives its parent. A project's record outlives a writer from another project."""
    is_owned_by_project = table.owner is not None and table.owner.parent_table == "projects"
    is_writer = foreign_key.column_name == "chat" and not foreign_key.is_required and is_owned_by_project
    return is_writer or foreign_key.on_delete == "SET NULL"
