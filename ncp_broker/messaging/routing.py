"""Resolving the target of a message to its recipients."""

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME, SYSTEM_AGENT_NAME, USER_AGENT_NAME, Chat
from ncp_broker.messaging.deliveries import BROADCAST_TARGET
from ncp_broker.settings import Settings
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import format_truncated_list
from ncp_sidecar.errors import ErrorCode, Refusal

_RECENTLY_SEEN_SECONDS = 600
_MAX_LISTED_ADDRESSES = 30
_NEW_CHAT_HINT = "A newly opened chat may be unknown to NCP until its first prompt."


class MessageRouter:
    """Resolves targets for one sender in one pipeline, and refuses those that the sender may not reach."""

    def __init__(self, db: DatabaseConnection, sender: Chat, pipeline: str, settings: Settings) -> None:
        self._db = db
        self._sender = sender
        self._pipeline = pipeline
        self._settings = settings
        self.chat_links = ChatLinks(db, sender, settings)

    def list_reachable_peers(self) -> list[Chat]:
        """Return the open chats that the sender has a link to."""
        visible_chats = self.chat_links.list_visible_chats(self._pipeline)
        return [chat for chat in visible_chats if self.chat_links.get_link_kind(chat)]

    def format_reachable_peers(self) -> str:
        """Return a sentence that lists the reachable peers."""
        return format_peer_list(self.list_reachable_peers())

    def find_chats_by_name(self, target: str) -> list[Chat]:
        """Return the chat whose address is `target`, or else the other visible chats with that agent name."""
        if addressed_chat := chat_records.get_chat_by_address(self._db, target):
            return [addressed_chat]
        visible_chats = self.chat_links.list_visible_chats(self._pipeline)
        return [chat for chat in visible_chats if chat.agent.lower() == target.lower()]

    def resolve_whisper_recipients(self, target: str) -> list[Chat]:
        """Return the recipients of a whisper. An empty list means that it waits for a chat to open."""
        if target.lower() == USER_AGENT_NAME:
            return [chat_records.get_or_create_user_chat(self._db, self._sender.project)]
        recipients = self.list_reachable_peers() if target == BROADCAST_TARGET else self._resolve_linked_chats(target)
        if self._pipeline:  # a whisper to a name that is set per call waits for that name in this pipeline
            recipients = [
                chat for chat in recipients if chat.pipeline or not chat.is_named_in_call or chat.address == target
            ]
        if recipients:
            return recipients
        if target.lower() == self._sender.agent.lower():
            return [self._sender]
        if not self.chat_links.can_reach_new_chats:
            raise self._build_no_link_error(target)
        return []

    def resolve_ask_recipients(self, target: str) -> list[Chat]:
        """Return the open chats that an ask goes to: exactly one, unless `target` is `*`."""
        if target.lower() == USER_AGENT_NAME:
            raise Refusal(
                "`to` cannot be `user`. To ask the user, put the question in your reply.", ErrorCode.INVALID_RECIPIENT
            )
        if target.lower() == LOCAL_MODEL_AGENT_NAME:
            return [chat_records.get_or_create_local_model_chat(self._db, self._sender.project)]
        if target != BROADCAST_TARGET:
            return [self._resolve_single_open_chat(target)]
        peers = self.list_reachable_peers()
        if not peers:
            raise Refusal(
                f"The ask was not sent, because no other chat has a line to you. {_NEW_CHAT_HINT} "
                "Continue without an answer.",
                ErrorCode.NO_LINE,
            )
        return peers

    def _resolve_single_open_chat(self, target: str) -> Chat:
        """Among chats of the same name, prefer local ones, then recently seen ones."""
        open_chats = [
            chat for chat in self._resolve_linked_chats(target) if not chat.closed_at and chat.id != self._sender.id
        ]
        if not open_chats:
            raise Refusal(
                f"The ask was not sent, because no other open chat is named {target}. {_NEW_CHAT_HINT} "
                f"{self.format_reachable_peers()}",
                ErrorCode.CHAT_NOT_FOUND,
            )
        candidates = [chat for chat in open_chats if not chat.machine] or open_chats
        now = self._db.clock()
        best_candidates = [
            chat for chat in candidates if now - chat.last_seen_at < _RECENTLY_SEEN_SECONDS
        ] or candidates
        if len(best_candidates) > 1:
            raise Refusal(
                f"Several chats are named {target}: {format_chat_addresses(candidates)}. Set `to` to one address; "
                "see ncp_peers.",
                ErrorCode.AMBIGUOUS_NAME,
            )
        return best_candidates[0]

    def _resolve_linked_chats(self, target: str) -> list[Chat]:
        if target.lower() == SYSTEM_AGENT_NAME:
            raise Refusal(
                f"`{SYSTEM_AGENT_NAME}` does not receive messages. Send it to an agent (see ncp_peers), or to `user`.",
                ErrorCode.INVALID_RECIPIENT,
            )
        named_chats = self.find_chats_by_name(target)
        self._check_target_available(target, named_chats)
        linked_chats = [chat for chat in named_chats if self.chat_links.get_link_kind(chat)]
        if named_chats and not linked_chats:
            raise self._build_no_link_error(named_chats[0].address)
        if any(not chat.is_in_pipeline(self._pipeline) for chat in linked_chats):
            raise Refusal(
                f"The message was not sent, because {target} is in another pipeline. See ncp_peers.",
                ErrorCode.INVALID_RECIPIENT,
            )
        return linked_chats

    def _check_target_available(self, target: str, named_chats: list[Chat]) -> None:
        if LOCAL_MODEL_AGENT_NAME in (target.lower(), *(chat.agent for chat in named_chats)):
            raise Refusal(
                "The local model accepts only questions. Call ncp_ask with `to` set to `local`.",
                ErrorCode.INVALID_RECIPIENT,
            )
        hosts = [chat.host for chat in named_chats if not chat.machine] if named_chats else [target.lower()]
        if any(self._settings.hosts.is_disabled(host) for host in hosts):
            raise Refusal(
                f"The message was not sent, because the user has turned {target} off. {self.format_reachable_peers()}",
                ErrorCode.HOST_DISABLED,
            )
        if any(chat.machine and not projects.is_project_shared(self._db, chat.project) for chat in named_chats):
            raise Refusal(
                f"The message was not sent, because {target} is on another machine and this project is no longer "
                "shared.",
                ErrorCode.NOT_SHARED,
            )

    def _build_no_link_error(self, target: str) -> Refusal:
        own_address = chat_records.get_chat_by_id(self._db, self._sender.root_chat_id).address
        recipient_label = "anyone" if target == BROADCAST_TARGET else target
        peer_address = "ADDRESS" if target == BROADCAST_TARGET else target
        return Refusal(
            f"The message was not sent, because you have no line to {recipient_label}. "
            f"Ask the user to create one with `ncp link {own_address} {peer_address}`.",
            ErrorCode.NO_LINE,
        )


def normalize_recipient(text: str) -> str:
    """Return `text` as a message target: `*`, or a sanitized agent name or address."""
    if text.strip() == BROADCAST_TARGET:
        return BROADCAST_TARGET
    return chat_records.sanitize_agent_name(text, chat_records.MAX_ADDRESS_LENGTH)


def format_chat_addresses(chats: list[Chat], separator: str = ", ") -> str:
    """Join the addresses of `chats`, truncating a long list."""
    addresses = [chat.address for chat in chats]
    return format_truncated_list(
        addresses, _MAX_LISTED_ADDRESSES, separator=separator, overflow_format=separator + "+{count}"
    )


def format_peer_list(peers: list[Chat]) -> str:
    """Return a sentence that offers `peers` as alternative recipients."""
    return f"Here: {format_chat_addresses(peers) or 'nobody else'}."
