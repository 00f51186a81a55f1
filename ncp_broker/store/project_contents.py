"""Queries and updates that span all the tables of one project. Like erasure, they find the tables in the schema."""

from collections.abc import Callable
from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection

_MAX_EVIDENCE_ROWS = 200


class RecordCounts(NamedTuple):
    """The number of a project's records of the kinds that a user would miss."""

    notes: int
    messages: int
    turns: int
    memos: int


class RepositoryEvidence(NamedTuple):
    """What a project's records reveal about its repository."""

    own_commits: list[str]  # made by its chats
    reviewed_commits: list[str]
    cited_paths: list[str]
    last_used_at: float


def count_project_records(db: DatabaseConnection, project_id: int) -> RecordCounts:
    """Count the records of a project."""
    counts = [
        db.execute(f"SELECT count(*) FROM {table_name} WHERE project = ?", (project_id,)).get
        for table_name in RecordCounts._fields
    ]
    return RecordCounts(*counts)


def collect_repository_evidence(db: DatabaseConnection, project_id: int) -> RepositoryEvidence:
    """Return the latest evidence in the records of a project."""

    def list_values(sql: str) -> list[str]:
        return [value for (value,) in db.execute(f"{sql} LIMIT {_MAX_EVIDENCE_ROWS}", (project_id,)) if value]

    last_used_sql = "SELECT coalesce(max(last_seen_at), 0) FROM chats WHERE project = ? AND machine = ''"
    return RepositoryEvidence(
        own_commits=list_values(
            "SELECT hash FROM commits JOIN chats ON id = chat WHERE project = ? ORDER BY committed_at DESC"
        ),
        reviewed_commits=list_values(
            "SELECT base FROM reviews JOIN messages ON seq = message WHERE project = ? ORDER BY seq DESC"
        ),
        cited_paths=list_values("SELECT DISTINCT path FROM notes JOIN file_references ON note = seq WHERE project = ?"),
        last_used_at=db.execute(last_used_sql, (project_id,)).get,
    )


def list_referencing_columns(db: DatabaseConnection, table_name: str) -> list[tuple[str, str]]:
    """Return the table and the column of each foreign key that references `table_name`."""
    sql = """
        SELECT t.name, k."from" FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
        WHERE t.type = 'table' AND k."table" = ?
    """
    return list(db.execute(sql, (table_name,)))


def rewrite_directory_uris(db: DatabaseConnection, project_id: int, convert_uri: Callable[[str], str]) -> None:
    """Apply `convert_uri` to each `worktree` and `working_directory` column in the rows of a project."""
    columns_sql = """
        SELECT t.name, c.name FROM pragma_table_list t, pragma_table_info(t.name) c
        WHERE t.schema = 'main' AND t.type = 'table' AND c.name IN ('worktree', 'working_directory')
    """
    for table_name, column in list(db.execute(columns_sql)):
        condition = _build_ownership_condition(db, table_name)
        select_sql = f"SELECT DISTINCT {column} FROM {table_name} WHERE {column} != '' AND {condition}"
        update_sql = f"UPDATE OR IGNORE {table_name} SET {column} = :new WHERE {column} = :old AND {condition}"
        for (old_uri,) in list(db.execute(select_sql, {"project": project_id})):
            if (new_uri := convert_uri(old_uri)) != old_uri:
                db.execute(update_sql, {"project": project_id, "old": old_uri, "new": new_uri})


def _build_ownership_condition(db: DatabaseConnection, table_name: str) -> str:
    """Return the SQL condition for the rows of `table_name` that belong to the project `:project`."""
    columns_by_parent = dict(db.execute('SELECT "table", "from" FROM pragma_foreign_key_list(?)', (table_name,)))
    if "projects" in columns_by_parent:
        return f"{columns_by_parent['projects']} = :project"
    for parent_table in ("chats", "messages", "notes"):
        if parent_table in columns_by_parent:
            return f"{columns_by_parent[parent_table]} IN (SELECT rowid FROM {parent_table} WHERE project = :project)"
    return "FALSE"
