"""The writer of the `deliveries` table. Every update applies one of `delivery_states.TRANSITIONS`."""

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME, USER_AGENT_NAME, Chat
from ncp_broker.messaging import inbox
from ncp_broker.messaging.delivery_states import TRANSITIONS, DeliveryEvent, DeliveryState
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_visibility_predicate

BROADCAST_TARGET = "*"

DEADLINES_TOPIC = "deadlines"  # the next deadline of a message may have changed
WAKES_TOPIC = "wakes"  # a chat may be due a wake

_ID_IN_LIST = "id IN (SELECT value FROM json_each(:ids))"

# A successor is a chat that began after the recipient was last seen, and not a sibling that merely reopens first.
# An agent name receives each message once. A delivery to a chat is reassigned only on that chat's machine.
_REASSIGNABLE_TO_SUCCESSOR = f"""
    id IN (
        SELECT min(d.id) FROM deliveries d JOIN messages m ON m.seq = d.message LEFT JOIN chats c ON c.id = d.chat
        WHERE d.project = :project AND d.agent IN (:agent, :wildcard) AND d.state = 'queued' AND d.is_reassignable
          AND (d.chat IS NULL
               OR (c.last_seen_at <= :created_at AND c.closed_at NOT BETWEEN :created_at AND :opened_at))
          AND coalesce(c.machine, '') = '' AND (:machine = '' OR d.chat IS NULL)
          AND (:is_in_all_pipelines OR {build_visibility_predicate("m.pipeline")}) AND m.sender IS NOT :successor
          AND NOT EXISTS (
              SELECT 1 FROM deliveries sibling JOIN chats recipient ON recipient.id = sibling.chat
              WHERE sibling.message = d.message AND sibling.agent = :agent
                AND (recipient.closed_at IS NULL OR sibling.state = 'acknowledged')
          )
          AND NOT EXISTS (SELECT 1 FROM chat_links WHERE chat = :successor AND peer = m.sender AND NOT is_linked)
        GROUP BY d.message
    )
"""


class Delivery(NamedTuple):
    """The message and recipient of a delivery."""

    message: int
    project: int
    agent: str
    chat: int | None


_RETURNING_DELIVERY = "RETURNING message, project, agent, chat"


@functools.cache
def _build_update(event: DeliveryEvent, condition: str, *assignments: str) -> str:
    """Return the UPDATE that applies `event` and `assignments` to the deliveries that match `condition`."""
    source_states, target_state = TRANSITIONS[event]
    if target_state:
        assignments = (f"state = '{target_state}'", *assignments)
    # The states are literals, because SQLite cannot match a binding against the condition of a partial index.
    state_literals = ", ".join(f"'{state}'" for state in source_states)
    state_condition = f"state = {state_literals}" if len(source_states) == 1 else f"state IN ({state_literals})"
    return f"UPDATE deliveries SET {', '.join(assignments)} WHERE {state_condition} AND {condition}"


def get_inbox_topic(chat_id: int) -> tuple[str, int]:
    """Return the topic that is published when the chat receives a message."""
    return "mail", chat_id


def create_delivery(
    db: DatabaseConnection,
    message_seq: int,
    chat: Chat,
    *,
    is_held: bool = False,
    due_at: float | None = None,
    is_reassignable: bool = True,
) -> int:
    """Create a delivery to `chat`, or to its parent if it is a closed subagent, and return its id."""
    if chat.parent and chat.closed_at:
        chat = chat_records.get_chat_by_id(db, chat.parent)
    delivery = Delivery(message_seq, chat.project, chat.agent, chat.id)
    delivery_id = _insert_delivery(db, delivery, is_held=is_held, due_at=due_at, is_reassignable=is_reassignable)
    if not is_held:
        notify_recipient(db, chat)
    return delivery_id


def create_delivery_for_agent_name(
    db: DatabaseConnection, message_seq: int, project_id: int, agent: str, *, is_held: bool, due_at: float | None
) -> None:
    """Create a delivery that waits for a chat named `agent` to open."""
    delivery = Delivery(message_seq, project_id, agent, chat=None)
    _insert_delivery(db, delivery, is_held=is_held, due_at=due_at, is_reassignable=True)


def _insert_delivery(
    db: DatabaseConnection, delivery: Delivery, *, is_held: bool, due_at: float | None, is_reassignable: bool
) -> int:
    sql = """
        INSERT INTO deliveries (message, project, agent, chat, is_reassignable, state, due_at)
        VALUES (?, ?, ?, ?, ?, ?, ?)
    """
    state = DeliveryState.HELD if is_held else DeliveryState.QUEUED
    db.execute(sql, (delivery.message, delivery.project, delivery.agent, delivery.chat, is_reassignable, state, due_at))
    if due_at:
        db.publish_after_commit(DEADLINES_TOPIC)
    return db.last_insert_rowid()


def notify_recipient(db: DatabaseConnection, chat: Chat) -> None:
    """Publish that `chat` has a new message. If it has closed, pass its messages to its parent or its successor."""
    db.publish_after_commit(get_inbox_topic(chat.id))
    if chat.closed_at and chat.parent:
        requeue_deliveries(db, chat)
    elif chat.closed_at:
        reassign_queued_deliveries(db, chat.project, chat.agent)
    elif chat.activity:
        db.publish_after_commit(WAKES_TOPIC)
    elif chat.agent == LOCAL_MODEL_AGENT_NAME:
        db.publish_after_commit(LOCAL_MODEL_AGENT_NAME)


def apply_event(db: DatabaseConnection, event: DeliveryEvent, delivery_ids: Sequence[int]) -> None:
    """Apply an `event` that changes only the state to those of `delivery_ids` that are in one of its source states."""
    db.execute(_build_update(event, _ID_IN_LIST), {"ids": json.dumps(delivery_ids)})


def restore_final_state(db: DatabaseConnection, delivery_id: int, state: DeliveryState) -> None:
    """In a backup that is being restored, give a delivery the `state` in which it has ended since."""
    db.execute("UPDATE deliveries SET state = ?1 WHERE id = ?2 AND state != ?1", (state, delivery_id))


def apply_event_to_message(db: DatabaseConnection, event: DeliveryEvent, message_seq: int) -> None:
    """Apply an `event` that changes only the state to the deliveries of a message."""
    db.execute(_build_update(event, "message = ?"), (message_seq,))


def mark_deliveries_shown(db: DatabaseConnection, chat: Chat, delivery_ids: Sequence[int]) -> None:
    """Record that a result showed `delivery_ids` to `chat`. Those that were reassigned meanwhile are unaffected."""
    sql = _build_update(DeliveryEvent.SHOWN, f"chat = :chat AND {_ID_IN_LIST}")
    db.execute(sql, {"chat": chat.id, "ids": json.dumps(delivery_ids)})


def mark_deliveries_unshown(db: DatabaseConnection, delivery_ids: Sequence[int]) -> None:
    """Queue `delivery_ids` again, because the result that showed them never reached the model."""
    apply_event(db, DeliveryEvent.RESULT_LOST, delivery_ids)


def acknowledge_deliveries(db: DatabaseConnection, delivery_ids: Sequence[int]) -> None:
    """Acknowledge those of `delivery_ids` that have been shown."""
    apply_event(db, DeliveryEvent.ACKNOWLEDGED, delivery_ids)


def acknowledge_messages(db: DatabaseConnection, chat: Chat, message_ids: Sequence[str]) -> list[str]:
    """Acknowledge those of `message_ids` that `chat` was shown, and return them even if already acknowledged."""
    message_id_by_delivery_id = inbox.get_shown_message_ids(db, chat, message_ids)
    acknowledge_deliveries(db, list(message_id_by_delivery_id))
    return list(message_id_by_delivery_id.values())


def acknowledge_shown_deliveries(db: DatabaseConnection, chat: Chat) -> None:
    """Acknowledge everything that `chat` has been shown."""
    # SQLite uses the partial index `waiting_by_chat` only if the query repeats its condition.
    db.execute(_build_update(DeliveryEvent.ACKNOWLEDGED, "chat = ? AND state IN ('queued', 'shown')"), (chat.id,))


def expire_overdue_deliveries(db: DatabaseConnection) -> list[Delivery]:
    """Expire and return the queued deliveries whose time to live has elapsed. A shown delivery does not expire."""
    condition = "state IN ('held', 'queued') AND due_at IS NOT NULL AND due_at <= ?"  # matches `deliveries_by_due`
    sql = _build_update(DeliveryEvent.EXPIRED, condition)
    return db.fetch_all(Delivery, f"{sql} {_RETURNING_DELIVERY}", (db.clock(),))


def approve_held_deliveries(db: DatabaseConnection, message_seq: int) -> list[Delivery]:
    """Queue and return the held deliveries of a message. Its time to live replaces the deadline of the hold."""
    sql = _build_update(
        DeliveryEvent.HOLD_APPROVED, "message = ?", "due_at = (SELECT expires_at FROM messages WHERE seq = message)"
    )
    db.publish_after_commit(DEADLINES_TOPIC)
    return db.fetch_all(Delivery, f"{sql} {_RETURNING_DELIVERY}", (message_seq,))


def refuse_held_deliveries_to_chats(db: DatabaseConnection, message_seq: int, chat: Chat, peer: Chat) -> bool:
    """Refuse the held deliveries of a message to `chat`, `peer` and their subagents. Return whether there were any."""
    condition = "message = ? AND (SELECT coalesce(parent, id) FROM chats WHERE id = chat) IN (?, ?)"
    sql = _build_update(DeliveryEvent.HOLD_REFUSED, condition)
    db.execute(sql, (message_seq, chat.root_chat_id, peer.root_chat_id))
    return db.changes() > 0


def requeue_deliveries(db: DatabaseConnection, chat: Chat) -> None:
    """Queue again what a closing `chat` was shown but may never have read. A subagent's deliveries go to its parent."""
    sql = _build_update(DeliveryEvent.RECIPIENT_CLOSED, "chat = :chat", "chat = :root_chat")
    db.execute(sql, {"chat": chat.id, "root_chat": chat.root_chat_id})
    if chat.parent and db.changes():
        notify_recipient(db, chat_records.get_chat_by_id(db, chat.parent))


def reassign_queued_deliveries(db: DatabaseConnection, project_id: int, agent: str) -> None:
    """Assign the deliveries that wait for the name `agent`, or for a closed chat of that name, to its next chat."""
    sql = _build_update(DeliveryEvent.REASSIGNED, _REASSIGNABLE_TO_SUCCESSOR, "chat = :successor", "agent = :agent")
    for successor in chat_records.list_open_chats(db, project_id, None if agent == BROADCAST_TARGET else agent):
        bindings: NamedBindings = {
            "successor": successor.id,
            "project": project_id,
            "agent": successor.agent,
            "wildcard": USER_AGENT_NAME if successor.agent == USER_AGENT_NAME else BROADCAST_TARGET,
            "machine": successor.machine,
            "created_at": successor.created_at,
            "opened_at": successor.opened_at,
            "pipeline": successor.pipeline,
            "is_in_all_pipelines": not (successor.pipeline or successor.is_named_in_call),
        }
        db.execute(sql, bindings)
        if db.changes():
            notify_recipient(db, successor)


def transfer_delivery(db: DatabaseConnection, delivery_id: int, successor: Chat) -> None:
    """Queue a delivery for `successor`, which has taken over the work of its recipient."""
    sql = _build_update(DeliveryEvent.TRANSFERRED, "id = :id", "project = :project", "agent = :agent", "chat = :chat")
    db.execute(sql, {"id": delivery_id, "project": successor.project, "agent": successor.agent, "chat": successor.id})
    notify_recipient(db, successor)


def reserve_deliveries(db: DatabaseConnection, delivery_ids: Sequence[int]) -> None:
    """Set `delivery_ids` aside for a headless run, so that no other chat receives them meanwhile."""
    sql = _build_update(DeliveryEvent.RUN_RESERVED, _ID_IN_LIST, "chat = NULL", "is_reassignable = FALSE")
    db.execute(sql, {"ids": json.dumps(delivery_ids)})


def assign_reserved_delivery(db: DatabaseConnection, delivery_id: int, chat: Chat) -> None:
    """Make `chat`, the chat of a headless run, the recipient of a reserved delivery."""
    sql = _build_update(DeliveryEvent.RUN_ACCEPTED, "id = :id", "chat = :chat")
    db.execute(sql, {"id": delivery_id, "chat": chat.id})


def finish_run_deliveries(db: DatabaseConnection, message_seq: int, chat_id: int | None, *, succeeded: bool) -> None:
    """Acknowledge a message's deliveries to the chat of a headless run that `succeeded`, or else expire them."""
    event = DeliveryEvent.RUN_SUCCEEDED if succeeded else DeliveryEvent.RUN_FAILED
    db.execute(_build_update(event, "message = ? AND chat = ?"), (message_seq, chat_id))


def release_reserved_delivery(db: DatabaseConnection, delivery_id: int, original_chat_id: int | None) -> None:
    """Queue a reserved delivery for its original recipient again, unless its time to live has elapsed."""
    condition = "id = :id AND coalesce(due_at > :now, TRUE)"
    sql = _build_update(DeliveryEvent.RUN_RELEASED, condition, "chat = :chat", "is_reassignable = TRUE")
    bindings: NamedBindings = {"id": delivery_id, "chat": original_chat_id, "now": db.clock()}
    delivery = db.fetch_one(Delivery, f"{sql} {_RETURNING_DELIVERY}", bindings)
    if not delivery:
        return
    reassign_queued_deliveries(db, delivery.project, delivery.agent)
    if original_chat_id:
        notify_recipient(db, chat_records.get_chat_by_id(db, original_chat_id))
