"""Erasure that leaves tombstones, and the repetition of that erasure in a copy of the store that preceded it."""

import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ncp_broker.store import author_erasure, projects, tombstones
from ncp_broker.store.cascading_delete import CascadingDeleter, DeletedRowCounts
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget, erase_target
from ncp_broker.store.note_authors import HAS_UNRECORDED_USER_SQL, MIN_INTERVAL_SECONDS
from ncp_broker.store.tombstones import RecordKey, Tombstone, TombstoneKind
from ncp_sidecar.jsonrpc import serialize_json


class _KeyColumns(NamedTuple):
    """The table of one kind of record, and the SQL for the parts of its `RecordKey`. `{row}` is the row's alias."""

    table_name: str
    name_sql: str
    pipeline_sql: str = "''"
    created_at_sql: str = "{row}.created_at"

    def build_select_list(self, row_alias: str) -> str:
        """Return the expressions for the record's name, pipeline and creation time."""
        return f"{self.name_sql}, {self.pipeline_sql}, {self.created_at_sql}".format(row=row_alias)


# A memo's signature is a digest of its task, from which a short task could be guessed, so its author stands in for it.
_KEY_COLUMNS_BY_KIND = {
    TombstoneKind.CHAT: _KeyColumns("chats", "{row}.address"),
    TombstoneKind.NOTE: _KeyColumns("notes", "{row}.id", "{row}.pipeline"),
    TombstoneKind.MESSAGE: _KeyColumns("messages", "{row}.id", created_at_sql="0"),
    TombstoneKind.TURN: _KeyColumns("turns", "{row}.id", "{row}.pipeline"),
    TombstoneKind.MEMO: _KeyColumns("memos", "{row}.written_by", "{row}.pipeline"),
    TombstoneKind.OUTCOME: _KeyColumns("outcomes", "{row}.id"),
}

# Each author of a note gets a note's tombstone. Otherwise an erased note would pass to the next author in a backup.
_INSERT_DELETED_AUTHORS_SQL = f"""
    INSERT INTO deleted_records (kind, row_id, project, name, pipeline, created_at)
    SELECT '{TombstoneKind.NOTE}', n.seq, n.project, n.id, n.pipeline
"""
_AUTHOR_TRIGGER_SQL_BY_NAME = {
    "collect_deleted_author": f"""AFTER DELETE ON main.note_authors BEGIN
        {_INSERT_DELETED_AUTHORS_SQL}, OLD.created_at FROM notes n WHERE n.seq = OLD.note;
    END""",
    "collect_authors_of_deleted_note": f"""BEFORE DELETE ON main.notes BEGIN
        {_INSERT_DELETED_AUTHORS_SQL}, a.created_at FROM notes n JOIN note_authors a ON a.note = n.seq
        WHERE n.seq = OLD.seq AND a.created_at != n.created_at;
        {_INSERT_DELETED_AUTHORS_SQL}, n.created_at + {MIN_INTERVAL_SECONDS} FROM notes n
        WHERE n.seq = OLD.seq AND {HAS_UNRECORDED_USER_SQL.format(row="n")};
    END""",
}


class _StoredRecord(NamedTuple):
    """A row that a tombstone can stand for."""

    row_id: int
    project_id: int
    key: RecordKey


def erase_target_permanently(db: DatabaseConnection, target: ErasureTarget) -> DeletedRowCounts:
    """Call `erase_target`, and insert a tombstone for the project, or else for each record that was deleted."""
    if target.kind == ErasureKind.PROJECT:
        digests = _list_project_digests(db, projects.require_project_id(db, target.project_root))
        tombstones.insert_tombstones(db, [Tombstone(TombstoneKind.PROJECT, digest, db.clock()) for digest in digests])
        return erase_target(db, target)
    with _collect_deleted_records(db) as deleted_records:
        row_counts = erase_target(db, target)
    now = db.clock()
    for record in deleted_records:
        digests = _list_record_digests(db, record)
        tombstones.insert_tombstones(db, [Tombstone(record.key.kind, digest, now) for digest in digests])
    return row_counts


def repeat_erasures(db: DatabaseConnection, pending_tombstones: Collection[Tombstone]) -> None:
    """Delete the records that `pending_tombstones` stand for. Call it in a transaction with foreign keys disabled."""
    digests = {tombstone.key for tombstone in pending_tombstones}
    kinds = {tombstone.kind for tombstone in pending_tombstones}
    for project_id, root in projects.list_projects(db):
        if digests.intersection(_list_project_digests(db, project_id)):
            erase_target(db, ErasureTarget(ErasureKind.PROJECT, root))
    for kind in _KEY_COLUMNS_BY_KIND:
        if kind in kinds:
            _delete_records(db, kind, _find_erased_records(db, kind, digests))


@contextlib.contextmanager
def _collect_deleted_records(db: DatabaseConnection) -> Iterator[list[_StoredRecord]]:
    """Yield a list that, after the block, holds the records that it deleted. A failure must roll back."""
    db.execute("CREATE TABLE temp.deleted_records (kind, row_id, project, name, pipeline, created_at)")
    for kind, columns in _KEY_COLUMNS_BY_KIND.items():
        db.execute(f"""
            CREATE TEMP TRIGGER collect_deleted_{kind} AFTER DELETE ON main.{columns.table_name} BEGIN
                INSERT INTO deleted_records (kind, row_id, project, name, pipeline, created_at)
                VALUES ('{kind}', OLD.rowid, OLD.project, {columns.build_select_list("OLD")});
            END
        """)
    for name, definition in _AUTHOR_TRIGGER_SQL_BY_NAME.items():
        db.execute(f"CREATE TEMP TRIGGER {name} {definition}")
    records: list[_StoredRecord] = []
    yield records
    sql = "SELECT DISTINCT kind, row_id, project, name, pipeline, created_at FROM temp.deleted_records"
    for kind, row_id, project_id, *key_values in db.execute(sql):
        records.append(_StoredRecord(row_id, project_id, RecordKey.from_columns(TombstoneKind(kind), *key_values)))
    for kind in _KEY_COLUMNS_BY_KIND:
        db.execute(f"DROP TRIGGER temp.collect_deleted_{kind}")
    for name in _AUTHOR_TRIGGER_SQL_BY_NAME:
        db.execute(f"DROP TRIGGER temp.{name}")
    db.execute("DROP TABLE temp.deleted_records")


def _list_project_digests(db: DatabaseConnection, project_id: int) -> list[str]:
    return [tombstones.compute_project_digest(uid) for uid in projects.list_project_uids(db, project_id)]


def _list_record_digests(db: DatabaseConnection, deleted_record: _StoredRecord) -> list[str]:
    """Limit the tombstone to the record's project only if an import has left a copy in another, which must stay."""
    key = deleted_record.key
    columns = _KEY_COLUMNS_BY_KIND[key.kind]
    # The condition on `project` lets SQLite use the indexes that start with that column.
    sql = f"""
        SELECT {columns.build_select_list("t")} FROM {columns.table_name} t
        WHERE t.project IN (SELECT id FROM projects WHERE id != ?) AND {columns.name_sql.format(row="t")} = ?
    """
    candidate_rows = list(db.execute(sql, (deleted_record.project_id, key.name)))
    if any(RecordKey.from_columns(key.kind, *key_values) == key for key_values in candidate_rows):
        return [key.compute_digest(uid) for uid in projects.list_project_uids(db, deleted_record.project_id)]
    return [key.compute_digest()]


def _find_erased_records(db: DatabaseConnection, kind: TombstoneKind, digests: set[str]) -> list[_StoredRecord]:
    columns = _KEY_COLUMNS_BY_KIND[kind]
    project_ids = [project_id for (project_id,) in db.execute("SELECT id FROM projects")]
    uids_by_project_id = {project_id: projects.list_project_uids(db, project_id) for project_id in project_ids}
    records = []
    sql = f"SELECT t.rowid, t.project, {columns.build_select_list('t')} FROM {columns.table_name} t"
    if kind == TombstoneKind.NOTE:
        sql += " UNION SELECT seq, project, id, pipeline, a.created_at FROM note_authors a JOIN notes ON seq = note"
        sql += f"""
            UNION SELECT seq, project, id, pipeline, created_at + {MIN_INTERVAL_SECONDS} FROM notes n
            WHERE {HAS_UNRECORDED_USER_SQL.format(row="n")}
        """
    for row_id, project_id, *key_values in db.execute(sql):
        key = RecordKey.from_columns(kind, *key_values)
        if digests.intersection(key.list_digests(uids_by_project_id[project_id])):
            records.append(_StoredRecord(row_id, project_id, key))
    return records


def _delete_records(db: DatabaseConnection, kind: TombstoneKind, records: list[_StoredRecord]) -> None:
    if kind == TombstoneKind.CHAT:
        for record in records:
            root = projects.get_project_root(db, record.project_id)
            erase_target(db, ErasureTarget(ErasureKind.CHAT, root, record.key.name))
    elif kind == TombstoneKind.NOTE:
        author_keys = {(record.row_id, record.key.created_at_microseconds) for record in records}
        deleter = CascadingDeleter(db, {})
        note_seqs = [record.row_id for record in records]
        author_erasure.erase_authors(db, deleter, note_seqs, lambda seq, author: (seq, author.key) in author_keys)
        deleter.drop_temporary_tables()
    elif records:
        deleter = CascadingDeleter(db, {"row_ids": serialize_json([record.row_id for record in records])})
        deleter.delete_rows(_KEY_COLUMNS_BY_KIND[kind].table_name, "rowid IN (SELECT value FROM json_each(:row_ids))")
        deleter.drop_temporary_tables()
