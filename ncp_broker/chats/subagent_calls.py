"""The `subagent_calls` table: which subagent makes a tool call, as a hook reported before the call.

This is stored on disk, because a call that lost its subagent in a broker crash would be shown the parent's messages.
"""

from ncp_broker.store.connection import DatabaseConnection

_RETENTION_SECONDS = 86_400


def record_subagent_call(db: DatabaseConnection, call_id: str, chat_key: str) -> None:
    """Record that the subagent with `chat_key` makes the host's tool call `call_id`."""
    sql = "INSERT OR REPLACE INTO subagent_calls (call_id, chat_key, created_at) VALUES (?, ?, ?)"
    db.execute(sql, (call_id, chat_key, db.clock()))


def get_subagent_key_for_call(db: DatabaseConnection, call_id: str) -> str | None:
    """Return the chat key of the subagent that makes the call `call_id`, if a subagent does."""
    chat_key: str | None = db.execute("SELECT chat_key FROM subagent_calls WHERE call_id = ?", (call_id,)).get
    return chat_key


def delete_expired_calls(db: DatabaseConnection) -> None:
    """Delete the records that are older than a day."""
    db.execute("DELETE FROM subagent_calls WHERE created_at < ?", (db.clock() - _RETENTION_SECONDS,))
