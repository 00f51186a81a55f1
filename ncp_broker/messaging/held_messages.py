"""Messages that await the user's approval, because their sender is set to ask first."""

from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.messaging import asks, deliveries, messages
from ncp_broker.messaging.asks import AskOutcome
from ncp_broker.messaging.delivery_states import DeliveryEvent
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


class HeldMessage(NamedTuple):
    """A message with at least one held delivery."""

    seq: int
    id: str
    sender: int
    target: str
    text: str
    due_at: float


def list_held_messages(db: DatabaseConnection) -> list[HeldMessage]:
    """Return the held messages of all projects, including overdue ones that have not been expired yet."""
    # SQLite uses the partial index `deliveries_by_due` only if the query repeats its condition.
    sql = """
        SELECT DISTINCT m.seq, m.id, m.sender, m.target, m.text, d.due_at
        FROM deliveries d JOIN messages m ON m.seq = d.message
        WHERE d.state IN ('held', 'queued') AND d.due_at IS NOT NULL AND d.state = 'held'
    """
    return db.fetch_all(HeldMessage, sql)


def get_held_message(db: DatabaseConnection, message_id: str) -> HeldMessage:
    """Return the held message with `message_id`. Raise a `Refusal` if there is none, or if it is overdue."""
    now = db.clock()
    messages_by_id = {message.id: message for message in list_held_messages(db) if message.due_at > now}
    if message_id not in messages_by_id:
        held_ids = ", ".join(messages_by_id) or "none"
        raise Refusal(
            f"No held message has that `id`; its hold may have expired. Held now: {held_ids}.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return messages_by_id[message_id]


def release_held_message(db: DatabaseConnection, message: HeldMessage) -> None:
    """Queue `message` for its recipients, and end its asks to those that are blocked."""
    for delivery in deliveries.approve_held_deliveries(db, message.seq):
        if delivery.chat:
            recipient = chat_records.get_chat_by_id(db, delivery.chat)
            deliveries.notify_recipient(db, recipient)
            asks.end_asks_if_blocked(db, recipient)
        else:
            deliveries.reassign_queued_deliveries(db, delivery.project, delivery.agent)
    sender = chat_records.get_chat_by_id(db, message.sender)
    events.record_event(db, sender.project, "message", f"{message.id} was allowed", message.seq)


def refuse_held_message(db: DatabaseConnection, message: HeldMessage) -> None:
    """Discard `message`, and notify its sender that the user denied it."""
    reason = f"The user did not allow your message {message.id}. Do not send it again."
    _discard_held_message(db, message, DeliveryEvent.HOLD_REFUSED, AskOutcome.REFUSED, reason)


def expire_held_messages(db: DatabaseConnection) -> None:
    """Discard the overdue held messages, and notify their senders."""
    for message in list_held_messages(db):
        if message.due_at <= db.clock():
            reason = (
                f"The user did not allow your message {message.id} in time, so it was not sent. "
                "If it matters, tell the user."
            )
            _discard_held_message(db, message, DeliveryEvent.HOLD_EXPIRED, AskOutcome.EXPIRED, reason)


def refuse_held_messages_between_chats(db: DatabaseConnection, chat: Chat, peer: Chat) -> None:
    """Refuse the held deliveries between two chats whose link was removed, and notify their senders."""
    for message in list_held_messages(db):
        sender = chat_records.get_chat_by_id(db, message.sender)
        if sender.root_chat_id not in (chat.root_chat_id, peer.root_chat_id):
            continue
        if deliveries.refuse_held_deliveries_to_chats(db, message.seq, chat, peer):
            text = f"A line was hung up, so your held message {message.id} did not cross it."
            messages.send_system_message(db, sender, text, message.id)


def _discard_held_message(
    db: DatabaseConnection, message: HeldMessage, event: DeliveryEvent, ask_outcome: AskOutcome, reason: str
) -> None:
    held_asks = asks.list_asks_by_id(db, message.id)
    if held_asks:
        for ask in held_asks:
            if not ask.outcome:
                asks.end_unanswered_ask(db, ask, ask_outcome, reason)
    else:
        deliveries.apply_event_to_message(db, event, message.seq)
        messages.send_system_message(db, chat_records.get_chat_by_id(db, message.sender), reason, message.id)
