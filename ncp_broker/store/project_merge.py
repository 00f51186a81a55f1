"""The transfer of every row of one project to another, with the resolution of conflicting keys."""

from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.project_contents import list_referencing_columns

# The suffix that sync gives a note whose id is taken, and that tombstones and erasure from backups recognize.
_SUFFIXED_ID_SQL = "substr(id, 1, 118) || printf('#%09d', CAST(created_at * 1000000 AS INTEGER) % 1000000000)"
_ID_SCOPE_COLUMNS_BY_TABLE = {"notes": ("pipeline",), "turns": ("pipeline", "agent"), "outcomes": ()}
# For each table of totals, the key columns apart from `project`, and the initial value of each total.
_TOTALS_BY_TABLE = {
    "counters": (("pipeline", "agent", "name"), {"value": 0}),
    "reputations": (("author",), {"alpha": 1, "beta": 1, "observations": 0}),
    "spending": (
        ("pipeline", "agent", "model", "source"),
        dict.fromkeys(("turns", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "usd"), 0),
    ),
}
_PROJECT_KEYED_CHAT_PREFIXES = ("user", "local", "named", "remote")  # the project's id follows these in a chat's key


def merge_project_rows(db: DatabaseConnection, source_id: int, target_id: int) -> None:
    """Move all rows of the project `source_id`, which must not be shared, to `target_id`, and delete it."""
    bindings: NamedBindings = {"source": source_id, "target": target_id}
    for table_name in _ID_SCOPE_COLUMNS_BY_TABLE:
        _rename_conflicting_ids(db, table_name, bindings)
    for table_name in _TOTALS_BY_TABLE:
        _add_conflicting_totals(db, table_name, bindings)
    _delete_outdated_memos(db, bindings)
    _merge_project_keyed_chats(db, source_id, target_id)
    for table_name, column in list_referencing_columns(db, "projects"):
        _replace_references(db, table_name, column, source_id, target_id)
    projects.replace_project_with_alias(db, source_id, target_id)


def prefix_cited_paths(db: DatabaseConnection, project_id: int, directory: str) -> None:
    """Make the paths that a project's notes cite relative to a worktree in which its own is `directory`."""
    sql = """
        UPDATE OR IGNORE file_references SET path = ? || '/' || path
        WHERE note IN (SELECT seq FROM notes WHERE project = ?)
    """
    db.execute(sql, (directory, project_id))


def _replace_references(db: DatabaseConnection, table_name: str, column: str, old_id: int, new_id: int) -> None:
    """Replace `old_id` in `column`. A row that would then duplicate another is deleted."""
    db.execute(f"UPDATE OR IGNORE {table_name} SET {column} = ? WHERE {column} = ?", (new_id, old_id))
    db.execute(f"DELETE FROM {table_name} WHERE {column} = ?", (old_id,))


def _build_key_match(table_name: str, key_columns: tuple[str, ...]) -> str:
    return " AND ".join(f"other.{column} = {table_name}.{column}" for column in key_columns)


def _rename_conflicting_ids(db: DatabaseConnection, table_name: str, bindings: NamedBindings) -> None:
    """Give a suffix to each source record whose id the target has too, until none is left."""
    key_match = _build_key_match(table_name, ("id", *_ID_SCOPE_COLUMNS_BY_TABLE[table_name]))
    condition = f"""
        project = :source AND EXISTS (SELECT 1 FROM {table_name} other WHERE other.project = :target AND {key_match})
    """
    id_sql = _SUFFIXED_ID_SQL
    while rows := db.execute(f"SELECT rowid, id, {id_sql} FROM {table_name} WHERE {condition}", bindings).fetchall():
        for row_id, old_id, new_id in rows:
            db.execute(f"UPDATE OR IGNORE {table_name} SET id = ? WHERE rowid = ?", (new_id, row_id))
            if table_name == "outcomes" and db.changes():
                sql = "UPDATE evidence SET source = ? WHERE project = ? AND kind = 'outcome' AND source = ?"
                db.execute(sql, (new_id, bindings["source"], old_id))
        id_sql = "substr(id, 1, 118) || printf('#%09d', abs(random() % 1000000000))"


def _add_conflicting_totals(db: DatabaseConnection, table_name: str, bindings: NamedBindings) -> None:
    key_columns, initial_values = _TOTALS_BY_TABLE[table_name]
    assignments = ", ".join(
        f"{column} = {table_name}.{column} + other.{column} - {initial_value}"
        for column, initial_value in initial_values.items()
    )
    sql = f"""
        UPDATE {table_name} SET {assignments} FROM {table_name} other
        WHERE {table_name}.project = :target AND other.project = :source AND {_build_key_match(table_name, key_columns)}
    """
    db.execute(sql, bindings)


def _delete_outdated_memos(db: DatabaseConnection, bindings: NamedBindings) -> None:
    """Keep the newer of two results of one task, as recording a task again does."""
    sql = """
        DELETE FROM memos WHERE project IN (:source, :target) AND EXISTS (
            SELECT 1 FROM memos other
            WHERE other.project IN (:source, :target) AND other.pipeline = memos.pipeline
            AND other.signature = memos.signature AND (other.created_at, other.seq) > (memos.created_at, memos.seq)
        )
    """
    db.execute(sql, bindings)


def _merge_project_keyed_chats(db: DatabaseConnection, source_id: int, target_id: int) -> None:
    """Rekey the chats that exist once in each project, such as the user's, or fold them into the target's."""
    for chat_id, key in list(db.execute("SELECT id, key FROM chats WHERE project = ?", (source_id,))):
        key_parts = key.split(":")
        if key_parts[0] in _PROJECT_KEYED_CHAT_PREFIXES and key_parts[1:2] == [str(source_id)]:
            key_parts[1] = str(target_id)
        elif key_parts[0] == "link" and key_parts[-1] == str(source_id):
            key_parts[-1] = str(target_id)
        else:
            continue
        new_key = ":".join(key_parts)
        existing_id = db.execute("SELECT id FROM chats WHERE key = ?", (new_key,)).get
        if not existing_id:
            db.execute("UPDATE chats SET key = ? WHERE id = ?", (new_key, chat_id))
            continue
        for table_name, column in list_referencing_columns(db, "chats"):
            _replace_references(db, table_name, column, chat_id, existing_id)
        db.execute("DELETE FROM chat_links WHERE chat = peer")
        db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))
