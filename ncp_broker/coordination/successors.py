"""Storage of the chat that took over the work of each stopped chat."""

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.store.connection import DatabaseConnection


def record_successor(db: DatabaseConnection, predecessor: Chat, successor: Chat) -> None:
    """Record that `successor` has now taken over from `predecessor`, replacing any earlier successor."""
    sql = "INSERT OR REPLACE INTO chat_successors (chat, successor, created_at) VALUES (?, ?, ?)"
    db.execute(sql, (predecessor.id, successor.id, db.clock()))


def get_successor(db: DatabaseConnection, predecessor: Chat) -> Chat | None:
    """Return the chat that took over from `predecessor`, unless `predecessor` has been active since."""
    sql = "SELECT successor FROM chat_successors WHERE chat = ? AND created_at >= ?"
    successor_id = db.execute(sql, (predecessor.id, predecessor.last_seen_at)).get
    return chat_records.get_chat_by_id(db, successor_id) if successor_id else None
