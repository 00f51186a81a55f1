"""Queries over deliveries: the messages that wait for a chat, and those that it may read."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.chats.chat_records import SELF_NAMED_KEY_PREFIX, SYSTEM_AGENT_NAME, Chat
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate
from ncp_sidecar import nmp


class InboxMessage(NamedTuple):
    """A message as one recipient sees it."""

    delivery: int
    is_shown: bool
    id: str
    sender: str
    sender_address: str
    is_sender_ambiguous: bool  # a reply to the sender's name would miss the sender, or reach other chats too
    is_sender_self_named: bool
    is_from_admin: bool  # the sender is an admin, and the recipient is a worker
    type: str
    detail: str | None
    ref: str | None
    confidence: float | None
    created_at: float
    nmp_json: str
    text: str
    signer: str | None = None

    @property
    def body(self) -> nmp.Message:
        """The NMP form of the message, parsed on each access."""
        body = nmp.Message.from_dict(json.loads(self.nmp_json))
        body.content = self.text
        return body


class SentDelivery(NamedTuple):
    """A delivery, with the sender of its message."""

    id: int
    sender: int


# Selects from `deliveries d` and `messages m`, with the bindings of `build_recipient_bindings`.
WAITING_DELIVERY_CONDITION = f"""
    d.chat = :chat AND d.state IN ('queued', 'shown') AND (d.state = 'shown' OR coalesce(d.due_at > :now, TRUE))
    AND {build_inclusive_predicate("m.pipeline")}
"""
_SELECT_WAITING_IDS = f"""
    SELECT d.id FROM deliveries d JOIN messages m ON m.seq = d.message WHERE {WAITING_DELIVERY_CONDITION}
"""
_SELECT_MESSAGES = f"""
    SELECT d.id AS delivery, d.state = 'shown' AS is_shown, m.id,
           coalesce(s.agent, '{SYSTEM_AGENT_NAME}') AS sender,
           coalesce(s.address, '{SYSTEM_AGENT_NAME}') AS sender_address,
           s.project != d.project OR s.parent IS NOT NULL OR s.machine != '' OR (
               SELECT count(*) > 1 FROM chats c
               WHERE c.project = s.project AND c.agent = s.agent AND c.closed_at IS NULL AND c.parent IS NULL
           ) AS is_sender_ambiguous,
           s.key LIKE '{SELF_NAMED_KEY_PREFIX}%' OR s.machine != '' AS is_sender_self_named,
           s.role = 'admin' AND (SELECT role = 'worker' FROM chats WHERE id = d.chat) AS is_from_admin,
           m.type, m.detail, m.ref, m.confidence, m.created_at, m.nmp AS nmp_json, m.text, m.signer
    FROM deliveries d JOIN messages m ON m.seq = d.message LEFT JOIN chats s ON s.id = m.sender
"""
_ORDER_BY_PRIORITY = "ORDER BY m.type = 'alert' DESC, m.urgency DESC, m.seq"


def build_recipient_bindings(chat: Chat, pipeline: str, now: float) -> NamedBindings:
    """Return the bindings of `WAITING_DELIVERY_CONDITION`."""
    return {"chat": chat.id, "pipeline": pipeline, "now": now}


def list_waiting_messages(db: DatabaseConnection, chat: Chat, pipeline: str, limit: int) -> list[InboxMessage]:
    """Return the unacknowledged messages of `chat`: alerts first, then the most urgent, then the oldest."""
    sql = f"""
        {_SELECT_MESSAGES} WHERE d.id IN ({_SELECT_WAITING_IDS} {_ORDER_BY_PRIORITY} LIMIT {limit}) {_ORDER_BY_PRIORITY}
    """
    return db.fetch_all(InboxMessage, sql, build_recipient_bindings(chat, pipeline, db.clock()))


def list_messages_by_delivery_ids(db: DatabaseConnection, delivery_ids: Sequence[int]) -> list[InboxMessage]:
    """Return the messages of `delivery_ids`, in the order of `list_waiting_messages`."""
    sql = f"{_SELECT_MESSAGES} WHERE d.id IN (SELECT value FROM json_each(?)) {_ORDER_BY_PRIORITY}"
    return db.fetch_all(InboxMessage, sql, (json.dumps(delivery_ids),))


def get_visible_message(db: DatabaseConnection, chat: Chat, message_id: str) -> InboxMessage | None:
    """Return a message that `chat` sent or received. For any other message, return None as if it did not exist."""
    sql = f"""
        {_SELECT_MESSAGES} WHERE m.id = :id
          AND (m.sender = :chat OR (d.chat = :chat AND d.state IN ('queued', 'shown', 'acknowledged')))
        ORDER BY d.chat = :chat DESC LIMIT 1
    """
    return db.fetch_one(InboxMessage, sql, {"id": message_id, "chat": chat.id})


def count_waiting_deliveries(db: DatabaseConnection, chat: Chat, pipeline: str) -> int:
    """Count the messages that `list_waiting_messages` would return without a limit."""
    sql = f"SELECT count(*) FROM ({_SELECT_WAITING_IDS})"
    return int(db.execute(sql, build_recipient_bindings(chat, pipeline, db.clock())).get)


def count_waiting_deliveries_by_chat(db: DatabaseConnection, chat_ids: Sequence[int]) -> dict[int, int]:
    """Count the unacknowledged deliveries of each of `chat_ids`, in all pipelines."""
    sql = """
        SELECT c.value, (SELECT count(*) FROM deliveries WHERE chat = c.value AND state IN ('queued', 'shown'))
        FROM json_each(?) c
    """
    return dict(db.execute(sql, (json.dumps(chat_ids),)))


def count_waiting_messages_in_project(db: DatabaseConnection, project_id: int, agent: str | None = None) -> int:
    """Count the messages with an unacknowledged delivery in the project, to `agent` if it is given."""
    sql = """
        SELECT count(DISTINCT message) FROM deliveries
        WHERE project = ? AND state IN ('queued', 'shown') AND coalesce(agent = ?, TRUE)
    """
    return int(db.execute(sql, (project_id, agent)).get)


def filter_delivery_ids_by_recipient(db: DatabaseConnection, chat: Chat, delivery_ids: Sequence[int]) -> list[int]:
    """Return those of `delivery_ids` whose recipient is `chat`."""
    sql = "SELECT id FROM deliveries WHERE chat = ? AND id IN (SELECT value FROM json_each(?))"
    return [delivery_id for (delivery_id,) in db.execute(sql, (chat.id, json.dumps(delivery_ids)))]


def get_shown_message_ids(db: DatabaseConnection, chat: Chat, message_ids: Sequence[str]) -> dict[int, str]:
    """Return those of `message_ids` that `chat` was shown, acknowledged or not, keyed by delivery id."""
    sql = """
        SELECT d.id, m.id FROM messages m JOIN deliveries d ON d.message = m.seq
        WHERE d.chat = ? AND d.state IN ('shown', 'acknowledged') AND m.id IN (SELECT value FROM json_each(?))
    """
    return dict(db.execute(sql, (chat.id, json.dumps(message_ids))))


def find_pending_delivery(db: DatabaseConnection, message_id: str, recipient: Chat) -> SentDelivery | None:
    """Return the delivery of a message to `recipient` if it still waits, or if it is an ask in any state."""
    sql = """
        SELECT d.id, m.sender FROM messages m JOIN deliveries d ON d.message = m.seq
        WHERE m.id = ? AND d.chat = ? AND (d.state IN ('queued', 'shown') OR m.type = 'ask') LIMIT 1
    """
    return db.fetch_one(SentDelivery, sql, (message_id, recipient.id))


def has_queued_system_message(db: DatabaseConnection, chat: Chat, text: str) -> bool:
    """Return whether a message from NCP with this `text` is queued for `chat` and not yet shown."""
    # SQLite uses the partial index `waiting_by_chat` only if the query repeats its condition.
    sql = """
        SELECT 1 FROM deliveries d JOIN messages m ON m.seq = d.message
        WHERE d.chat = ? AND d.state IN ('queued', 'shown') AND d.state = 'queued' AND m.sender IS NULL AND m.text = ?
    """
    return bool(db.execute(sql, (chat.id, text)).get)
