"""Replacement of one project's records with those in a backup. No other project's records change."""

from collections.abc import Mapping

from ncp_broker.notes import note_writer
from ncp_broker.notes.note_writer import TokenizedContent
from ncp_broker.restore import table_graph
from ncp_broker.restore.row_copier import RowCopier
from ncp_broker.store.cascading_delete import CascadingDeleter
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.jsonrpc import serialize_json

# Every table that a project owns is replaced, except these.
# The rows of these stay as they are, with the rows that they own, and the backup adds only those that are missing. They
# hold acknowledgements, erasures, the state of running agents, money that was spent, and the repository's identity.
_MERGED_TABLES = (
    "chats",
    "messages",
    "spending",
    "counted_responses",
    "counters",
    "project_aliases",
    "project_fingerprints",
    "shared_erasures",
)
# Nothing is copied to these. A note's content never changes, and is copied with its index entries if it is missing.
_EXCLUDED_TABLES = ("passages", "raw_contents", "events", "outbox", "shared_projects")

# Another project depends on the first, and the sync server would deliver the second again.
_RETAINED_MESSAGE_SQL = """EXISTS (
    SELECT 1 FROM deliveries d WHERE d.message = messages.seq
    AND (d.project != messages.project OR d.id IN (SELECT delivery FROM inbound_deliveries))
)"""


def replace_project_records(
    db: DatabaseConnection, backup: DatabaseConnection, backup_project_id: int, project_ids: Mapping[int, int]
) -> None:
    """Make a project in `db` what `backup_project_id` is in `backup`. `project_ids` maps the backup's ids to `db`'s.

    Call it in a transaction with foreign keys disabled. The project must not be shared, or the deletions would be sent.
    """
    project_id = project_ids[backup_project_id]
    copier = RowCopier(backup, db, project_ids)
    backup_conditions = _build_project_conditions(copier, backup_project_id)
    store_conditions = _build_project_conditions(copier, project_id)
    replaced_tables = [name for name in store_conditions if name not in _MERGED_TABLES]
    for table_name in (*replaced_tables, "messages"):
        matching_ids = []
        if copier.tables[table_name].rowid_column:
            matching_ids = copier.list_matching_ids(table_name, backup_conditions[table_name])
        _delete_other_rows(db, table_name, store_conditions[table_name], matching_ids)
    _delete_owned_rows(db, copier, {name: store_conditions[name] for name in replaced_tables})
    backup_conditions["identities"] = f"coalesce(source_project = {backup_project_id:d}, TRUE)"
    copier.copy_rows(backup_conditions, overwritten_tables=replaced_tables, excluded_tables=_EXCLUDED_TABLES)
    for backup_seq, note_seq in copier.get_copied_ids("notes").items():
        if not db.execute("SELECT 1 FROM passages WHERE note = ? LIMIT 1", (note_seq,)).get:
            note_writer.insert_note_content(db, note_seq, _read_note_content(backup, backup_seq))


def _build_project_conditions(copier: RowCopier, project_id: int) -> dict[str, str]:
    """Return the condition for a project's rows in each table that projects own directly."""
    return {
        name: f'"{table.owner.column_name}" = {project_id:d}'
        for name, table in copier.tables.items()
        if table.owner and table.owner.parent_table == "projects" and name not in _EXCLUDED_TABLES
    }


def _delete_other_rows(db: DatabaseConnection, table_name: str, condition: str, retained_ids: list[int]) -> None:
    """Delete the rows that satisfy `condition`, except `retained_ids`, and every row that references them."""
    if retained_ids:
        condition += " AND rowid NOT IN (SELECT value FROM json_each(:retained_ids))"
    if table_name == "messages":
        condition += f" AND NOT {_RETAINED_MESSAGE_SQL}"
    deleter = CascadingDeleter(db, {"retained_ids": serialize_json(retained_ids)})
    deleter.delete_rows(table_name, condition)
    deleter.drop_temporary_tables()


def _delete_owned_rows(db: DatabaseConnection, copier: RowCopier, root_conditions: dict[str, str]) -> None:
    """Delete the rows that those in `root_conditions` own, except a note's content."""
    tables = {name: table for name, table in copier.tables.items() if name not in _EXCLUDED_TABLES}
    for table_name, condition in table_graph.build_owned_row_conditions(tables, root_conditions).items():
        if table_name not in root_conditions:
            _delete_other_rows(db, table_name, condition, [])


def _read_note_content(backup: DatabaseConnection, note_seq: int) -> TokenizedContent:
    sql = """
        SELECT coalesce(
            (SELECT text FROM raw_contents WHERE note = :seq),
            (SELECT group_concat(text, '' ORDER BY start) FROM passages WHERE note = :seq)
        )
    """
    files = [path for (path,) in backup.execute("SELECT path FROM note_files WHERE note = ?", (note_seq,))]
    return TokenizedContent(backup.execute(sql, {"seq": note_seq}).get, files)
