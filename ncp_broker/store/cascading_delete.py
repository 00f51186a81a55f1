"""Deletion of rows together with all the rows that depend on them."""

import collections
from typing import NamedTuple

import apsw

from ncp_broker.store.connection import NamedBindings

type DeletedRowCounts = collections.Counter[str]  # keyed by table name

# The note's `files`, which are indexed with its first passage, for the row `p` of `passages`.
INDEXED_PATHS_SQL = """
    iif(p.start = 0, (SELECT coalesce(group_concat(f.path, ' '), '') FROM note_files f WHERE f.note = p.note), '')
"""


class _ForeignKey(NamedTuple):
    """A column that references another table."""

    table_name: str
    column_name: str
    on_delete: str


class CascadingDeleter:
    """Deletes rows by following the schema's foreign keys, so a new table needs no change here.

    Use it in a transaction with foreign keys disabled, and call `drop_temporary_tables` at the end.
    """

    def __init__(self, db: apsw.Connection, bindings: NamedBindings) -> None:
        self.deleted_row_counts: DeletedRowCounts = collections.Counter()
        self._db = db
        self._bindings = bindings
        self._temporary_tables: list[str] = []
        self._foreign_keys_by_parent: dict[str, list[_ForeignKey]] = collections.defaultdict(list)
        sql = """
            SELECT k."table", t.name, k."from", k.on_delete FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
            WHERE t.type = 'table'
        """
        for parent_table, table_name, column_name, on_delete in db.execute(sql):
            self._foreign_keys_by_parent[parent_table].append(_ForeignKey(table_name, column_name, on_delete))

    def execute_statement(self, sql: str) -> None:
        """Run `sql` with this deleter's bindings."""
        self._db.execute(sql, self._bindings)

    def delete_rows(self, table_name: str, condition: str) -> None:
        """Delete the rows of `table_name` that match the SQL `condition`, and recursively those that reference them."""
        foreign_keys = self._foreign_keys_by_parent[table_name]
        if not foreign_keys:
            self.execute_statement(f"DELETE FROM {table_name} WHERE {condition}")
            self.deleted_row_counts[table_name] += self._db.changes()
            return
        deleted_ids = self._create_id_table()
        self.execute_statement(f"INSERT INTO {deleted_ids} (id) SELECT rowid FROM {table_name} WHERE {condition}")
        row_count = self._db.changes()
        if not row_count:
            return
        self.deleted_row_counts[table_name] += row_count
        self._handle_undeclared_references(table_name, deleted_ids)
        self.execute_statement(f"DELETE FROM {table_name} WHERE rowid IN {deleted_ids}")
        for child_table, column, on_delete in foreign_keys:
            if on_delete == "SET NULL":
                self.execute_statement(f"UPDATE {child_table} SET {column} = NULL WHERE {column} IN {deleted_ids}")
            else:
                self.delete_rows(child_table, f"{column} IN {deleted_ids}")

    def drop_temporary_tables(self) -> None:
        """Drop the tables that held the ids of deleted rows."""
        for table_name in self._temporary_tables:
            self.execute_statement(f"DROP TABLE {table_name}")

    def _create_id_table(self) -> str:
        table_name = f"temp.deleted_ids_{len(self._temporary_tables)}"
        self.execute_statement(f"CREATE TABLE {table_name} (id INTEGER PRIMARY KEY)")
        self._temporary_tables.append(table_name)
        return table_name

    def _handle_undeclared_references(self, table_name: str, deleted_ids: str) -> None:
        """Handle the dependencies that no foreign key declares, before the rows in `deleted_ids` are deleted."""
        if table_name == "notes":
            self.execute_statement(f"""
                INSERT OR IGNORE INTO erased_passages (id, text, paths)
                SELECT p.id, p.text, {INDEXED_PATHS_SQL} FROM passages p WHERE p.note IN {deleted_ids}
            """)
            self.delete_rows("memos", f"seq IN (SELECT memo FROM memo_notes WHERE note IN {deleted_ids})")
            self._delete_orphaned_outcomes(deleted_ids)
            self._reconnect_correction_chains(deleted_ids)
        elif table_name == "turns":
            self._clear_task_labels(deleted_ids)

    def _clear_task_labels(self, deleted_ids: str) -> None:
        """Clear each chat's task label that is the start of a deleted turn's task, apart from whitespace."""
        sql = f"""
            SELECT c.id, c.task, t.task FROM turns t JOIN chats c ON c.id = t.chat
            WHERE t.seq IN {deleted_ids} AND c.task != '' AND t.task != ''
        """
        for chat_id, label, task in list(self._db.execute(sql)):
            if "".join(task.split()).startswith("".join(label.split())):
                self._db.execute("UPDATE chats SET task = '' WHERE id = ?", (chat_id,))

    def _delete_orphaned_outcomes(self, deleted_ids: str) -> None:
        """Delete the outcomes that concern only deleted notes."""
        select_outcomes = "SELECT project, source FROM evidence WHERE kind = 'outcome'"
        if not self._db.execute(f"{select_outcomes} AND note IN {deleted_ids} LIMIT 1").get:
            return  # without scanning the evidence on all other notes
        self.delete_rows(
            "outcomes",
            f"""(project, id) IN (
                {select_outcomes} AND note IN {deleted_ids} EXCEPT {select_outcomes} AND note NOT IN {deleted_ids}
            )""",
        )

    def _reconnect_correction_chains(self, deleted_ids: str) -> None:
        """If A supersedes a deleted note that superseded C, make A supersede C, so that C stays hidden."""
        self.execute_statement(f"""
            WITH RECURSIVE chain (src, dst) AS (
                SELECT src, dst FROM edges
                WHERE dst IN {deleted_ids} AND type = 'supersedes' AND src NOT IN {deleted_ids}
                UNION SELECT c.src, e.dst FROM chain c JOIN edges e ON e.src = c.dst
                WHERE c.dst IN {deleted_ids} AND e.type IN ('supersedes', 'absorbs')
            ) INSERT OR IGNORE INTO edges (src, type, dst, weight)
            SELECT src, 'supersedes', dst, 1 FROM chain WHERE dst NOT IN {deleted_ids}
        """)
