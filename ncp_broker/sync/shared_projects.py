"""The `shared_projects` table: each replicated project's log cursor and rejected entries."""

from typing import NamedTuple

from ncp_broker.store.connection import DatabaseConnection


class LogCursor(NamedTuple):
    """The last log entry that was read, and a checkpoint that detects a replaced log.

    The checkpoint is the last entry that the log had at that exchange, so it also covers the entries that were sent.
    """

    log_position: int = 0
    log_stamp: str = ""  # the server's timestamp of the checkpoint
    checkpoint_position: int = 0  # 0 in a cursor of release 0.1.0, whose checkpoint is at `log_position`


class RejectionSummary(NamedTuple):
    """The number of inbound entries that were rejected, and the reason for the last."""

    rejected_count: int
    last_rejection: str


def reset_shared_project(db: DatabaseConnection, project_id: int) -> None:
    """Mark a project as shared, with its cursor at the start of the log and no rejections."""
    db.execute("INSERT OR REPLACE INTO shared_projects (project) VALUES (?)", (project_id,))


def delete_shared_project(db: DatabaseConnection, project_id: int) -> None:
    """Mark a project as not shared."""
    db.execute("DELETE FROM shared_projects WHERE project = ?", (project_id,))


def get_shared_project_uids(db: DatabaseConnection) -> dict[int, str]:
    """Return the uid of each shared project, keyed by project id."""
    return dict(db.execute("SELECT id, uid FROM shared_projects JOIN projects ON id = project"))


def get_log_cursor(db: DatabaseConnection, project_id: int) -> LogCursor | None:
    """Return a project's cursor, or None if it is not shared."""
    sql = "SELECT log_position, log_stamp, checkpoint_position FROM shared_projects WHERE project = ?"
    return db.fetch_one(LogCursor, sql, (project_id,))


def save_log_cursor(db: DatabaseConnection, project_id: int, cursor: LogCursor) -> None:
    """Store `cursor`. Call it in the transaction that applies the entries before it."""
    sql = "UPDATE shared_projects SET log_position = ?, log_stamp = ?, checkpoint_position = ? WHERE project = ?"
    db.execute(sql, (cursor.log_position, cursor.log_stamp, cursor.checkpoint_position, project_id))


def record_rejected_entry(db: DatabaseConnection, project_id: int, reason: str) -> None:
    """Count a rejected inbound entry, and keep `reason` for `ncp sync status`."""
    sql = "UPDATE shared_projects SET rejected_count = rejected_count + 1, last_rejection = ? WHERE project = ?"
    db.execute(sql, (reason, project_id))


def get_rejection_summary(db: DatabaseConnection, project_id: int) -> RejectionSummary:
    """Return the rejections of a project that is known to be shared."""
    sql = "SELECT rejected_count, last_rejection FROM shared_projects WHERE project = ?"
    (summary,) = db.fetch_all(RejectionSummary, sql, (project_id,))
    return summary
