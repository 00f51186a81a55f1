"""Changing the settings that the user keeps for one chat."""

from dataclasses import dataclass

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatChanges, ChatRole
from ncp_broker.messaging import deliveries, messages, wakes
from ncp_broker.rendering import hook_messages
from ncp_broker.services import presence
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class ChatSettingsUpdate:
    """New settings for a chat. None leaves a setting unchanged."""

    requires_approval: bool | None = None
    may_wake: bool | None = None
    role: ChatRole | None = None


def update_chat_settings(db: DatabaseConnection, chat: Chat, update: ChatSettingsUpdate, settings: Settings) -> Chat:
    """Apply `update` and return the updated chat. A chat whose role changes is sent the instructions for it."""
    if chat.machine and (update.requires_approval is not None or update.may_wake is not None):
        raise Refusal(
            f"{chat.address} is on the machine {chat.machine}. Only its user there can set `sending` or `wake`.",
            ErrorCode.NOT_PERMITTED,
        )
    if update.may_wake and not wakes.can_wake_host(chat.host, settings):
        raise Refusal(
            f"{chat.address} cannot be woken, because its host has no way to start a turn in an idle chat.",
            ErrorCode.INVALID_ARGUMENT,
        )
    changes: ChatChanges = {}
    if update.requires_approval is not None:
        changes["requires_approval"] = update.requires_approval
    if update.may_wake is not None:
        changes["may_wake"] = update.may_wake
    if update.role is not None:
        changes["role"] = update.role
    updated_chat = chat_records.update_chat(db, chat, **changes)
    if updated_chat != chat:
        presence.record_chat_event(db, updated_chat, "has new settings")
        db.publish_after_commit(deliveries.WAKES_TOPIC)
    if updated_chat.role != chat.role:
        messages.send_system_message(db, updated_chat, hook_messages.ROLE_INSTRUCTIONS[updated_chat.role])
    return updated_chat
