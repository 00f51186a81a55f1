"""The JSON forms of a chat."""

from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.hosts import transcript_metadata
from ncp_broker.messaging import wakes
from ncp_broker.settings import Settings
from ncp_sidecar.jsonrpc import JsonObject


def serialize_chat(chat: Chat, now: float) -> JsonObject:
    """Return the fields of `chat` that its peers may see."""
    return {
        "address": chat.address,
        "agent": chat.agent,
        "state": chat.get_state(now),
        "model": chat.model,
        "role": chat.role,
        "machine": chat.machine,
        "title": chat.title or chat.task,
    }


def serialize_chat_settings(chat: Chat, settings: Settings, now: float) -> JsonObject:
    """Return the fields of `serialize_chat`, and the settings and token counts that only the user sees."""
    token_counts = transcript_metadata.parse_read_state(chat.transcript_state).metadata.token_counts
    return {
        **serialize_chat(chat, now),
        "host": chat.host,
        "blocked_by": chat.block_reason if chat.get_state(now) == ChatState.BLOCKED else None,
        "tokens": dict(zip(("input", "output"), token_counts, strict=False)),
        "sending": "ask-first" if chat.requires_approval else "automatic",
        "wake": wakes.is_wake_enabled(chat, settings),
    }
