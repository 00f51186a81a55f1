"""Chat links ("lines"), which determine who may message whom. Only the user creates one; either end may remove it."""

from typing import Literal

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.settings import Settings
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection

# A "default" link is implied by the settings, and a "drawn" one was created by the user.
ChatLinkKind = Literal["default", "drawn"]

_CLOSED_CHAT_LINK_TIMEOUT_SECONDS = 86_400


class ChatLinks:
    """The links of one chat, as they were when this object was created."""

    def __init__(self, db: DatabaseConnection, chat: Chat, settings: Settings) -> None:
        self._db = db
        self._chat = chat
        self._is_project_linked_by_default = settings.lines.default == "project"
        sql = "SELECT peer, is_linked FROM chat_links WHERE chat = ?"
        self._is_linked_by_peer_id: dict[int, bool] = dict(db.execute(sql, (chat.root_chat_id,)))

    def get_link_kind(self, peer: Chat) -> ChatLinkKind | None:
        """Return the kind of the link to `peer`, or None if there is none."""
        chat = self._chat
        if USER_AGENT_NAME in (chat.agent, peer.agent) or chat.root_chat_id == peer.root_chat_id:
            return "default"
        if peer.root_chat_id in self._is_linked_by_peer_id:
            is_linked = self._is_linked_by_peer_id[peer.root_chat_id]
            return "drawn" if is_linked and not _have_links_expired(peer, self._db.clock()) else None
        if chat.project != peer.project:
            return None
        is_same_program = bool(chat.client_id) and not chat.host and chat.client_id == peer.client_id
        return "default" if self._is_project_linked_by_default or is_same_program else None

    @property
    def can_reach_new_chats(self) -> bool:
        """Whether a chat that opens later in the project will have a link to this one."""
        return self._is_project_linked_by_default or self._chat.agent == USER_AGENT_NAME

    @property
    def has_removed_links(self) -> bool:
        """Whether a link of this chat was hung up and not created again."""
        return not all(self._is_linked_by_peer_id.values())

    def list_linked_chats(self) -> list[Chat]:
        """Return the chats that the user has linked to this one, including recently closed ones."""
        peers = [
            chat_records.get_chat_by_id(self._db, peer_id)
            for peer_id, is_linked in self._is_linked_by_peer_id.items()
            if is_linked
        ]
        return [peer for peer in peers if not _have_links_expired(peer, self._db.clock())]

    def list_visible_chats(self, pipeline: str) -> list[Chat]:
        """Return the other open chats of the project in `pipeline`, linked or not, then those that the user linked."""
        open_chats = chat_records.list_open_chats(self._db, self._chat.project)
        project_peers = [peer for peer in open_chats if peer.is_in_pipeline(pipeline)]
        linked_peers = [peer for peer in self.list_linked_chats() if not peer.closed_at and peer not in project_peers]
        return [
            peer
            for peer in project_peers + linked_peers
            if peer.id != self._chat.root_chat_id and peer.agent != USER_AGENT_NAME
        ]


def _have_links_expired(chat: Chat, now: float) -> bool:
    return chat.closed_at is not None and now - chat.closed_at > _CLOSED_CHAT_LINK_TIMEOUT_SECONDS


def save_chat_link(db: DatabaseConnection, chat: Chat, peer: Chat, *, is_linked: bool) -> None:
    """Store in both directions that two chats are linked, or that they are not, which overrides a default link."""
    rows = [(chat.root_chat_id, peer.root_chat_id, is_linked), (peer.root_chat_id, chat.root_chat_id, is_linked)]
    db.executemany("INSERT OR REPLACE INTO chat_links (chat, peer, is_linked) VALUES (?, ?, ?)", rows)
    description = f"{chat.address} and {peer.address}: {'drawn' if is_linked else 'hung up'}"
    for project_id in {chat.project, peer.project}:
        events.record_event(db, project_id, "line", description)


def delete_expired_chat_links(db: DatabaseConnection, reopening_chat: Chat) -> None:
    """Delete the links of a chat that was closed for too long, so that reopening does not restore them."""
    if _have_links_expired(reopening_chat, db.clock()):
        db.execute("DELETE FROM chat_links WHERE is_linked AND ? IN (chat, peer)", (reopening_chat.id,))
