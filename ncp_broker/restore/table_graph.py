"""The store's tables and their foreign keys, read from the schema, so that a new table needs no change to a restore.

A table's owner is the table that its first required foreign key references. A project owns its notes, and a note owns
its edges. A row is copied or replaced together with the row that owns it.
"""

import graphlib
from dataclasses import dataclass
from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection


class ForeignKey(NamedTuple):
    """A column that holds the rowid of a row of `parent_table`."""

    column_name: str
    parent_table: str
    is_required: bool
    on_delete: str


@dataclass(frozen=True)
class Table:
    """The parts of a table's definition that copying a row depends on."""

    name: str
    column_names: list[str]
    rowid_column: str | None  # the INTEGER PRIMARY KEY, unless it is also a foreign key
    foreign_keys: list[ForeignKey]  # in column order
    unique_keys: list[list[str]]
    has_rowid: bool

    @property
    def owner(self) -> ForeignKey | None:
        """The foreign key to the table that owns this one, if any does."""
        return next((foreign_key for foreign_key in self.foreign_keys if foreign_key.is_required), None)


def read_tables(db: DatabaseConnection) -> dict[str, Table]:
    """Return the ordinary tables by name, each after the tables that it references."""
    sql = "SELECT name, NOT wr FROM pragma_table_list WHERE schema = 'main' AND type = 'table' ORDER BY name"
    tables = {name: _read_table(db, name, has_rowid=bool(has_rowid)) for name, has_rowid in list(db.execute(sql))}
    parents_by_table = {
        name: [key.parent_table for key in table.foreign_keys if key.parent_table != name]
        for name, table in tables.items()
    }
    return {name: tables[name] for name in graphlib.TopologicalSorter(parents_by_table).static_order()}


def build_owned_row_conditions(tables: dict[str, Table], root_conditions: dict[str, str]) -> dict[str, str]:
    """Return `root_conditions`, which select rows by table name, and conditions for all the rows that those own."""
    conditions: dict[str, str] = {}
    for name, table in tables.items():
        owner = table.owner
        if name in root_conditions:
            conditions[name] = root_conditions[name]
        elif owner and owner.parent_table in conditions:
            owner_ids_sql = f"SELECT rowid FROM {owner.parent_table} WHERE {conditions[owner.parent_table]}"
            conditions[name] = f'"{owner.column_name}" IN ({owner_ids_sql})'
    return conditions


def _read_table(db: DatabaseConnection, name: str, *, has_rowid: bool) -> Table:
    foreign_key_sql = """
        SELECT k."from" AS column_name, k."table" AS parent_table, c."notnull" OR c.pk AS is_required, k.on_delete
        FROM pragma_foreign_key_list(:name) k JOIN pragma_table_info(:name) c ON c.name = k."from" ORDER BY c.cid
    """
    foreign_keys = db.fetch_all(ForeignKey, foreign_key_sql, {"name": name})
    primary_key = _list_names(db, "SELECT name FROM pragma_table_info(?) WHERE pk AND type = 'INTEGER'", name)
    referencing_columns = {foreign_key.column_name for foreign_key in foreign_keys}
    is_rowid_alias = has_rowid and len(primary_key) == 1 and primary_key[0] not in referencing_columns
    index_names = _list_names(db, 'SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial', name)
    return Table(
        name=name,
        column_names=_list_names(db, "SELECT name FROM pragma_table_info(?)", name),
        rowid_column=primary_key[0] if is_rowid_alias else None,
        foreign_keys=foreign_keys,
        unique_keys=[_list_names(db, "SELECT name FROM pragma_index_info(?)", index) for index in index_names],
        has_rowid=has_rowid,
    )


def _list_names(db: DatabaseConnection, sql: str, object_name: str) -> list[str]:
    return [name for (name,) in db.execute(sql, (object_name,))]
