"""Recording what a chat is doing, as its hooks and its transcript report."""

from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatActivity
from ncp_broker.messaging import asks, deliveries
from ncp_broker.services import presence
from ncp_broker.store.connection import DatabaseConnection


class BlockReason(NamedTuple):
    """Why a chat cannot work, and until when."""

    description: str  # a fixed phrase of NCP's, and never the host's text
    reset_at: float | None = None


def set_activity(
    db: DatabaseConnection,
    chat: Chat,
    activity: ChatActivity,
    activity_at: float,
    block_reason: BlockReason | None = None,
) -> Chat:
    """Record `activity` and return the updated chat. Becoming blocked ends its asks, and idle may trigger a wake.

    Events that waited for the broker to start can arrive in any order, so one older than the last has no effect.
    """
    now = db.clock()
    if activity_at < chat.activity_at <= now:
        return chat
    reason = block_reason or BlockReason("")
    updated_chat = chat_records.update_chat(
        db,
        chat,
        activity=activity,
        activity_at=activity_at,
        block_reason=reason.description,
        blocked_until=reason.reset_at,
    )
    state = updated_chat.get_state(now)
    if state != chat.get_state(now) or not chat.activity:
        description = f"is {state}: {reason.description}" if reason.description else f"is {state}"
        presence.record_chat_event(db, updated_chat, description)
    asks.end_asks_if_blocked(db, updated_chat)
    if activity == ChatActivity.IDLE:
        db.publish_after_commit(deliveries.WAKES_TOPIC)
    return updated_chat
