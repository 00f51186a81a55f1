"""The operations with which the user links chats and changes their settings."""

from typing import Literal

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.api.serializers.chats import serialize_chat_settings
from ncp_broker.services import chat_linking, chat_lookup, chat_settings
from ncp_broker.services.chat_settings import ChatSettingsUpdate
from ncp_broker.store.connection import DatabaseConnection


class ChatLinkArguments(OperationArguments):
    """The names or addresses of the two ends of a chat link."""

    a: str
    b: str | None = None


class ChatSettingsArguments(OperationArguments):
    """A chat's name or address, and the settings to change."""

    address: str
    sending: Literal["automatic", "ask-first"] | None = None
    wake: bool | None = None
    role: Literal["admin", "worker", "none"] | None = None

    def to_settings_update(self) -> ChatSettingsUpdate:
        """Return the requested changes."""
        return ChatSettingsUpdate(
            requires_approval=None if self.sending is None else self.sending == "ask-first",
            may_wake=self.wake,
            role="" if self.role == "none" else self.role,
        )


@define_operation("link", result_description="linked", audience="user", requires_project=False)
async def link_chats(context: RequestContext, arguments: ChatLinkArguments) -> OperationResult:
    """Create a line between two chats."""

    def store_link(db: DatabaseConnection) -> OperationResult:
        chat, peer = chat_linking.link_chats(db, context.project_location.project_id, arguments.a, arguments.b)
        text = f"Drew a line between {chat.address} and {peer.address}."
        return OperationResult(text, {"linked": [chat.address, peer.address]})

    await context.broker.presence.close_dead_chats()
    return await context.run_idempotent_write(store_link)


@define_operation("hangup", result_description="ended", audience="user", requires_project=False)
async def unlink_chats(context: RequestContext, arguments: ChatLinkArguments) -> OperationResult:
    """End one line, or with `all` every line of every open chat."""

    def remove_links(db: DatabaseConnection) -> OperationResult:
        if arguments.a == "all" and not arguments.b:
            pairs = chat_linking.unlink_all_chats(db, context.settings)
        else:
            pairs = [chat_linking.unlink_chats(db, context.project_location.project_id, arguments.a, arguments.b)]
        text = "\n".join(f"Hung up {chat.address} and {peer.address}." for chat, peer in pairs)
        address_pairs = [[chat.address, peer.address] for chat, peer in pairs]
        return OperationResult(text or "There is no line.", {"ended": address_pairs})

    await context.broker.presence.close_dead_chats()
    return await context.run_idempotent_write(remove_links)


@define_operation(
    "chat", result_description="the chat, with its settings and lines", audience="user", requires_project=False
)
async def configure_chat(context: RequestContext, arguments: ChatSettingsArguments) -> OperationResult:
    """Show a chat, and change its settings."""
    settings = context.settings

    def store_settings(db: DatabaseConnection) -> OperationResult:
        chat = chat_lookup.resolve_chat_name(db, arguments.address, context.project_location.project_id)
        chat = chat_settings.update_chat_settings(db, chat, arguments.to_settings_update(), settings)
        links = [
            {"to": peer.address, "is_paused": bool(peer.closed_at or chat.closed_at)}
            for peer in chat_linking.list_linked_peers(db, chat, settings)
        ]
        return OperationResult("", {**serialize_chat_settings(chat, settings, db.clock()), "lines": links})

    await context.broker.presence.close_dead_chats()
    return await context.run_idempotent_write(store_settings)
