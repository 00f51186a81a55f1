"""The deadlines of messages: the time to live of a whisper, the hold for approval, and the timeout of an ask."""

from collections import defaultdict

from ncp_broker.chats import chat_records
from ncp_broker.messaging import asks, deliveries, held_messages, messages
from ncp_broker.messaging.deliveries import BROADCAST_TARGET
from ncp_broker.store.connection import DatabaseConnection


def get_next_message_deadline(db: DatabaseConnection) -> float | None:
    """Return when `process_message_deadlines` next has work, or None if nothing has a deadline."""
    deadlines = [asks.get_ask_deadline(db, ask) for ask in asks.list_open_asks(db)]
    sql = "SELECT min(due_at) FROM deliveries WHERE state IN ('held', 'queued') AND due_at IS NOT NULL"
    deadlines.append(db.execute(sql).get)
    return min(filter(None, deadlines), default=None)


def process_message_deadlines(db: DatabaseConnection) -> None:
    """End the overdue holds, asks and whispers, and notify their senders."""
    held_messages.expire_held_messages(db)
    asks.end_overdue_asks(db)
    _expire_whispers(db)


def _expire_whispers(db: DatabaseConnection) -> None:
    recipient_names_by_message: dict[int, set[str]] = defaultdict(set)
    for delivery in deliveries.expire_overdue_deliveries(db):
        recipient_name = "anyone" if delivery.agent == BROADCAST_TARGET else delivery.agent
        recipient_names_by_message[delivery.message].add(recipient_name)
    for message_seq, recipient_names in recipient_names_by_message.items():
        message_id, sender_id = db.execute("SELECT id, sender FROM messages WHERE seq = ?", (message_seq,)).get
        text = f"Your whisper {message_id} expired unread by {', '.join(sorted(recipient_names))}."
        messages.send_system_message(db, chat_records.get_chat_by_id(db, sender_id), text, message_id)
