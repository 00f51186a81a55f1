"""The `outbox` table: the changes of shared projects that have not reached the server.

Triggers fill it in the transaction of each change. A row holds no content, only the keys from which its entry is built.
"""

from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync import shared_erasures, shared_projects
from ncp_broker.sync.entries import MAX_PAGE_ENTRIES, EntryKind

# For each kind, the `arguments` of every record of a project. Each kind references only earlier ones.
_FULL_SYNC_ARGUMENTS_SQL: dict[EntryKind, str] = {
    "identity": "json_array(id) FROM identities WHERE coalesce(source_project = :project, TRUE)",
    "note": "json_array(seq) FROM notes WHERE project = :project ORDER BY seq",
    "author": """
        json_array(note, CAST(a.created_at * 1000000 AS INTEGER)) FROM note_authors a CROSS JOIN notes ON seq = note
        WHERE project = :project
    """,
    "edge": """
        json_array(e.src, e.type, e.dst) FROM edges e JOIN notes n ON n.seq = e.src
        WHERE n.project = :project AND e.type != 'absorbs'
    """,
    "dispute": "json_array(seq, NULL) FROM notes WHERE project = :project AND is_disputed",
    "outcome": "json_array(id) FROM outcomes WHERE project = :project",
    "evidence": "json_array(seq) FROM evidence WHERE project = :project ORDER BY seq",
    "message": """
        json_array(message, NULL) FROM handoffs CROSS JOIN messages ON seq = message
        WHERE is_waiting AND project = :project AND target = ''
    """,
    "vector": """
        json_array(passage) FROM vectors CROSS JOIN passages p ON p.id = passage CROSS JOIN notes n ON n.seq = p.note
        WHERE n.project = :project
    """,
}
# What is sent again only to a server that has lost entries: disputes that override its log, and mail in flight.
_RECOVERY_ARGUMENTS_SQL: dict[EntryKind, str] = {
    "dispute": "json_array(seq, random()) FROM notes WHERE project = :project AND is_disputed",
    "message": """
        json_array(d.message, d.id) FROM deliveries d JOIN chats c ON c.id = d.chat
        WHERE d.state = 'queued' AND c.project = :project AND c.machine != '' ORDER BY d.id
    """,
    "taking": """
        json_array(message, NULL) FROM handoffs CROSS JOIN messages ON seq = message
        WHERE assignee IS NOT NULL AND project = :project
    """,
}


class OutboxRow(NamedTuple):
    """One unsent change."""

    seq: int
    kind: EntryKind
    arguments: str  # JSON: the arguments of the entry builder for `kind`


class OutboxBacklog(NamedTuple):
    """The size and age of a project's unsent changes."""

    change_count: int
    oldest_age_seconds: float


def start_full_sync(db: DatabaseConnection, project_id: int) -> None:
    """Share a project: rewind its log cursor, and enqueue all its records. Both sides store a duplicate once."""
    shared_projects.reset_shared_project(db, project_id)
    # Rows of these kinds that are already queued would be sent before the notes that they reference.
    sql = "DELETE FROM outbox WHERE project = ? AND kind IN ('repeat', 'author', 'edge', 'evidence', 'vector')"
    db.execute(sql, (project_id,))
    for arguments_json in shared_erasures.list_shared_erasures(db, project_id):
        enqueue_change(db, project_id, "erasure", arguments_json)
    _enqueue_selected_changes(db, project_id, _FULL_SYNC_ARGUMENTS_SQL)


def start_log_recovery(db: DatabaseConnection, project_id: int) -> None:
    """Start a full sync with a server whose log has lost entries, as after a restore."""
    start_full_sync(db, project_id)
    _enqueue_selected_changes(db, project_id, _RECOVERY_ARGUMENTS_SQL)


def _enqueue_selected_changes(db: DatabaseConnection, project_id: int, sql_by_kind: dict[EntryKind, str]) -> None:
    for kind, arguments_sql in sql_by_kind.items():
        sql = f"INSERT INTO outbox (project, kind, arguments) SELECT :project, :kind, {arguments_sql}"
        db.execute(sql, {"project": project_id, "kind": kind})


def stop_sharing_project(db: DatabaseConnection, project_id: int) -> None:
    """Discard a project's unsent changes, and record no more."""
    db.execute("DELETE FROM outbox WHERE project = ?", (project_id,))
    shared_projects.delete_shared_project(db, project_id)


def enqueue_change(db: DatabaseConnection, project_id: int, kind: EntryKind, arguments_json: str) -> None:
    """Enqueue a change that no trigger records."""
    db.execute("INSERT INTO outbox (project, kind, arguments) VALUES (?, ?, ?)", (project_id, kind, arguments_json))


def delete_change(db: DatabaseConnection, seq: int) -> None:
    """Discard the unsent change `seq`."""
    db.execute("DELETE FROM outbox WHERE seq = ?", (seq,))


def delete_sent_changes(db: DatabaseConnection, project_id: int, last_sent_seq: int) -> None:
    """Delete a project's changes up to and including `last_sent_seq`."""
    db.execute("DELETE FROM outbox WHERE project = ? AND seq <= ?", (project_id, last_sent_seq))


def delete_replicated_changes(db: DatabaseConnection, project_id: int, last_local_seq: int) -> None:
    """Delete the changes that inbound entries enqueued after `last_local_seq`, so that they are not sent back.

    Messages and receipts are kept, because they are this machine's responses.
    """
    # The unary plus disables the index on `project`, so that SQLite scans only the new rows by `seq`.
    sql = "DELETE FROM outbox WHERE +project = ? AND seq > ? AND kind NOT IN ('message', 'receipt')"
    db.execute(sql, (project_id, last_local_seq))


def list_oldest_changes(db: DatabaseConnection, project_id: int) -> list[OutboxRow]:
    """Return one page of a project's unsent changes, oldest first."""
    sql = f"SELECT seq, kind, arguments FROM outbox WHERE project = ? ORDER BY seq LIMIT {MAX_PAGE_ENTRIES}"
    return db.fetch_all(OutboxRow, sql, (project_id,))


def is_outbox_empty(db: DatabaseConnection, project_id: int) -> bool:
    """Return whether all of a project's changes have been sent."""
    return not db.execute("SELECT 1 FROM outbox WHERE project = ? LIMIT 1", (project_id,)).get


def has_unsent_dispute(db: DatabaseConnection, project_id: int, note_seq: int, last_local_seq: int) -> bool:
    """Return whether a local change to the note's dispute flag, at or before `last_local_seq`, is still unsent."""
    sql = """
        SELECT 1 FROM outbox
        WHERE project = ? AND seq <= ? AND kind = 'dispute' AND arguments ->> 0 = ? AND arguments ->> 1 IS NOT NULL
        LIMIT 1
    """
    return bool(db.execute(sql, (project_id, last_local_seq, note_seq)).get)


def get_outbox_backlog(db: DatabaseConnection, project_id: int) -> OutboxBacklog:
    """Return the number of a project's unsent changes, and the age of the oldest."""
    sql = "SELECT count(*), min(created_at) FROM outbox WHERE project = ?"
    change_count, oldest_created_at = db.execute(sql, (project_id,)).get
    oldest_age_seconds = max(0.0, db.clock() - oldest_created_at) if change_count else 0.0
    return OutboxBacklog(change_count, oldest_age_seconds)
