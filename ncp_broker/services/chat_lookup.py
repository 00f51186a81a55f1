"""Finding the chat that the user means by a name or an address."""

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.messaging.routing import format_chat_addresses
from ncp_broker.rendering import formatting
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


def list_open_agent_chats(db: DatabaseConnection) -> list[Chat]:
    """Return the open chats of all projects, except the user's own."""
    return [chat for chat in chat_records.list_all_open_chats(db) if chat.agent != USER_AGENT_NAME]


def resolve_chat_name(db: DatabaseConnection, name: str, project_id: int) -> Chat:
    """Return the chat whose address is `name`, or else the only open chat with that agent name.

    Chats in `project_id` take precedence, then chats on this machine. A subagent resolves to its parent.
    """
    open_chats = list_open_agent_chats(db)
    if addressed_chat := chat_records.get_chat_by_address(db, name):
        candidates = [addressed_chat]
    else:
        candidates = [chat for chat in open_chats if chat.agent.lower() == name.lower()]
        candidates = [chat for chat in candidates if chat.project == project_id] or candidates
        candidates = [chat for chat in candidates if not chat.machine] or candidates
    if len(candidates) > 1:
        raise Refusal(
            f"Several chats are named {name}: {format_chat_addresses(candidates)}. Pass one of these addresses.",
            ErrorCode.AMBIGUOUS_NAME,
        )
    if not candidates or candidates[0].agent == USER_AGENT_NAME:
        raise Refusal(
            f"No chat has the name or address {formatting.collapse_whitespace(name)}. "
            f"Open now: {format_chat_addresses(open_chats) or 'none'}.",
            ErrorCode.CHAT_NOT_FOUND,
        )
    return chat_records.get_chat_by_id(db, candidates[0].root_chat_id)
