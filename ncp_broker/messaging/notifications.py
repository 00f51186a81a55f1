"""The `notifications` table: how a chat has been alerted to its messages.

Each kind of notification is used at most once for a delivery and a chat, so that none can loop.
"""

import json
from collections.abc import Sequence
from enum import StrEnum

from ncp_broker.chats.chat_records import Chat
from ncp_broker.messaging import asks, inbox
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.messaging.messages import WAKE_URGENCY_THRESHOLD
from ncp_broker.store.connection import DatabaseConnection

HALT_INHIBITION_THRESHOLD = 0.7  # a message with at least this inhibition stops the recipient's next tool call


class NotificationKind(StrEnum):
    """The values of `notifications.kind`."""

    ANNOUNCE = "announce"  # hook output mentioned the message
    HALT = "halt"  # a tool call was stopped
    CONTINUE = "continue"  # a turn was continued at its end
    WAKE = "wake"  # a turn was started in an idle chat
    REPORT = "report"  # the user was notified that a limit prevented a wake
    SKIPPED = "passed over"  # only a marker: the chat read the ask, and ended its turn without answering


_IS_URGENT = f"(m.type IN ('ask', 'answer') OR m.urgency >= {WAKE_URGENCY_THRESHOLD})"
_MESSAGE_CONDITION_BY_KIND = {
    NotificationKind.ANNOUNCE: "TRUE",
    NotificationKind.HALT: f"m.inhibition >= {HALT_INHIBITION_THRESHOLD}",
    NotificationKind.CONTINUE: _IS_URGENT,
    NotificationKind.WAKE: _IS_URGENT,
    NotificationKind.REPORT: _IS_URGENT,
}
_INSERT_NOTIFICATION = "INSERT OR IGNORE INTO notifications (delivery, chat, kind) VALUES (?, ?, ?)"


def list_pending_notifications(
    db: DatabaseConnection, chat: Chat, kind: NotificationKind, *, include_notified: bool = False
) -> list[InboxMessage]:
    """Return the messages that warrant a notification of `kind` to `chat`, by default only those that had none."""
    sql = f"""
        SELECT d.id FROM deliveries d JOIN messages m ON m.seq = d.message
        WHERE {inbox.WAITING_DELIVERY_CONDITION} AND d.state = 'queued' AND {_MESSAGE_CONDITION_BY_KIND[kind]}
    """
    bindings = inbox.build_recipient_bindings(chat, chat.pipeline, db.clock())
    delivery_ids = [delivery_id for (delivery_id,) in db.execute(sql, bindings)]
    if kind == NotificationKind.CONTINUE:  # an ask that was read and left open also continues the turn
        delivery_ids += [ask.delivery for ask in asks.list_open_asks_for_chat(db, chat)]
    if delivery_ids and kind != NotificationKind.ANNOUNCE:
        delivery_ids = _exclude_unlinked_remote_senders(db, chat, delivery_ids)
    if delivery_ids and not include_notified:
        delivery_ids = _exclude_notified_deliveries(db, chat, kind, delivery_ids)
    return inbox.list_messages_by_delivery_ids(db, delivery_ids) if delivery_ids else []


def _exclude_unlinked_remote_senders(db: DatabaseConnection, chat: Chat, delivery_ids: list[int]) -> list[int]:
    """Drop the messages from other machines, which are only announced unless the user has linked their sender."""
    sql = """
        SELECT d.id FROM json_each(?) CROSS JOIN deliveries d ON d.id = value
        JOIN messages m ON m.seq = d.message JOIN chats s ON s.id = m.sender WHERE s.machine != ''
        AND NOT EXISTS (SELECT 1 FROM chat_links WHERE chat = ? AND peer = coalesce(s.parent, s.id) AND is_linked)
    """
    excluded_ids = {delivery_id for (delivery_id,) in db.execute(sql, (json.dumps(delivery_ids), chat.root_chat_id))}
    return [delivery_id for delivery_id in delivery_ids if delivery_id not in excluded_ids]


def _exclude_notified_deliveries(
    db: DatabaseConnection, chat: Chat, kind: NotificationKind, delivery_ids: list[int]
) -> list[int]:
    sql = """
        SELECT value FROM json_each(?)
        WHERE NOT EXISTS (SELECT 1 FROM notifications WHERE delivery = value AND chat = ? AND kind = ?)
    """
    return [delivery_id for (delivery_id,) in db.execute(sql, (json.dumps(delivery_ids), chat.id, kind))]


def record_notifications(
    db: DatabaseConnection, chat: Chat, messages: Sequence[InboxMessage], *kinds: NotificationKind
) -> None:
    """Record that `chat` has had each of `kinds` for each of `messages`."""
    db.executemany(_INSERT_NOTIFICATION, [(message.delivery, chat.id, kind) for message in messages for kind in kinds])


def reset_notifications(db: DatabaseConnection, chat: Chat, kind: NotificationKind) -> None:
    """Allow another notification of `kind` for each unacknowledged message of `chat`."""
    sql = """
        DELETE FROM notifications WHERE chat = :chat AND kind = :kind
        AND delivery IN (SELECT id FROM deliveries WHERE chat = :chat AND state IN ('queued', 'shown'))
    """
    db.execute(sql, {"chat": chat.id, "kind": kind})


def record_skipped_asks(db: DatabaseConnection, chat: Chat) -> None:
    """Mark the asks that `chat` read and left open in its turn. Once they are requeued, their state hides that."""
    rows = [
        (ask.delivery, chat.id, NotificationKind.SKIPPED)
        for ask in asks.list_open_asks_for_chat(db, chat)
        if ask.delivery_state == DeliveryState.ACKNOWLEDGED
    ]
    db.executemany(_INSERT_NOTIFICATION, rows)


def is_ask_skipped(db: DatabaseConnection, ask: asks.Ask) -> bool:
    """Return whether `ask` is queued again after its recipient read it and ended its turn."""
    if ask.state != DeliveryState.QUEUED:
        return False
    sql = "SELECT 1 FROM notifications WHERE delivery = ? AND chat = ? AND kind = ?"
    return bool(db.execute(sql, (ask.delivery, ask.recipient, NotificationKind.SKIPPED)).get)


def delete_expired_rows(db: DatabaseConnection) -> None:
    """Delete the notifications of deliveries that no longer wait, except those of open asks."""
    sql = """
        DELETE FROM notifications WHERE (SELECT state NOT IN ('queued', 'shown') FROM deliveries WHERE id = delivery)
        AND delivery NOT IN (SELECT delivery FROM asks WHERE outcome IS NULL)
    """
    db.execute(sql)
