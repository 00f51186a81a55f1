"""Creating and removing chat links, on behalf of the user or of a chat that hangs up."""

from typing import NamedTuple

from ncp_broker.chats import chat_links
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.messaging import asks, held_messages, messages, routing
from ncp_broker.services import chat_lookup
from ncp_broker.services.actor import Actor
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


class ChatPair(NamedTuple):
    """The two ends of a chat link."""

    chat: Chat
    peer: Chat


def link_chats(db: DatabaseConnection, project_id: int, name: str, peer_name: str | None) -> ChatPair:
    """Link two chats that the user names from the project `project_id`."""
    pair = _resolve_chat_pair(db, project_id, name, peer_name)
    chat_links.save_chat_link(db, pair.chat, pair.peer, is_linked=True)
    return pair


def unlink_chats(db: DatabaseConnection, project_id: int, name: str, peer_name: str | None) -> ChatPair:
    """Remove the link between two chats that the user names from the project `project_id`."""
    pair = _resolve_chat_pair(db, project_id, name, peer_name)
    _remove_link(db, pair.chat, pair.peer)
    return pair


def unlink_all_chats(db: DatabaseConnection, settings: Settings) -> list[ChatPair]:
    """Remove and return every link of every open chat, including the default links."""
    pairs_by_chat_ids = {
        frozenset((chat.id, peer.id)): ChatPair(chat, peer)
        for chat in chat_lookup.list_open_agent_chats(db)
        for peer in list_linked_peers(db, chat, settings)
    }
    for pair in pairs_by_chat_ids.values():
        _remove_link(db, pair.chat, pair.peer)
    return list(pairs_by_chat_ids.values())


def hang_up_peer(db: DatabaseConnection, actor: Actor, peer_name: str) -> list[Chat]:
    """Remove the actor's links to the chats named `peer_name`, notify those chats, and return them."""
    if actor.chat.parent:
        raise Refusal(
            "A subagent cannot end its parent's lines. State in your report why the parent should hang up.",
            ErrorCode.NOT_PERMITTED,
        )
    target = routing.normalize_recipient(peer_name)
    router = actor.create_router(db)
    peers = [
        chat
        for chat in router.find_chats_by_name(target)
        if router.chat_links.get_link_kind(chat)
        and chat.agent != USER_AGENT_NAME
        and chat.root_chat_id != actor.chat.root_chat_id
    ]
    if not peers:
        raise Refusal(f"You have no line to {target}. {router.format_reachable_peers()}", ErrorCode.NO_LINE)
    for peer in peers:
        _remove_link(db, actor.chat, peer)
        messages.send_system_message(
            db, peer, f"{actor.chat.address} has hung up. Only the user can draw that line again."
        )
    return peers


def list_linked_peers(db: DatabaseConnection, chat: Chat, settings: Settings) -> list[Chat]:
    """Return the other end of each link of `chat` that this machine controls, including recently closed peers."""
    links = ChatLinks(db, chat, settings)
    candidates = dict.fromkeys(links.list_visible_chats("") + links.list_linked_chats())
    return [peer for peer in candidates if links.get_link_kind(peer) and not (chat.machine and peer.machine)]


def _resolve_chat_pair(db: DatabaseConnection, project_id: int, name: str, peer_name: str | None) -> ChatPair:
    if not peer_name:
        raise Refusal("A line has two ends. Pass the name or address of a second chat.", ErrorCode.MISSING_ARGUMENT)
    chat = chat_lookup.resolve_chat_name(db, name, project_id)
    peer = chat_lookup.resolve_chat_name(db, peer_name, project_id)
    if chat.id == peer.id:
        raise Refusal(f"Both names refer to {chat.address}. Pass two different chats.", ErrorCode.INVALID_ARGUMENT)
    are_both_remote = bool(chat.machine and peer.machine)
    is_either_remote = bool(chat.machine or peer.machine)
    if are_both_remote or (is_either_remote and chat.project != peer.project):
        raise Refusal(
            "A chat on another machine can have a line only to a chat of the same project on this machine.",
            ErrorCode.NOT_PERMITTED,
        )
    return ChatPair(chat, peer)


def _remove_link(db: DatabaseConnection, chat: Chat, peer: Chat) -> None:
    chat_links.save_chat_link(db, chat, peer, is_linked=False)
    asks.end_asks_between_chats(db, chat, peer)
    held_messages.refuse_held_messages_between_chats(db, chat, peer)
