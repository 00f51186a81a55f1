"""The policy that decides under which agent name, and so as which chat, a client may act."""

import re
from dataclasses import dataclass

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import (
    LOCAL_MODEL_AGENT_NAME,
    SELF_NAMED_KEY_PREFIX,
    SYSTEM_AGENT_NAME,
    USER_AGENT_NAME,
    Chat,
    ChatIdentity,
)
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.settings import Settings
from ncp_broker.store.database import Store
from ncp_sidecar.errors import ErrorCode, Refusal

RESERVED_AGENT_NAMES = (USER_AGENT_NAME, SYSTEM_AGENT_NAME, LOCAL_MODEL_AGENT_NAME)

_USER_ADDRESS_PATTERN = rf"{USER_AGENT_NAME}-[0-9a-f]{{4,}}"


@dataclass(frozen=True, slots=True)
class NameRequest:
    """A client's request to act as `requested_name`, or as its own chat if that is None."""

    own_identity: ChatIdentity
    requested_name: str | None
    client_id: str
    pipeline: str
    settings: Settings
    is_user: bool = False


async def authorize_name(store: Store, presence: PresenceTracker, request: NameRequest) -> ChatIdentity:
    """Return the identity as which the client acts, or raise `Refusal` if it may not use the name."""
    identity = request.own_identity
    if request.requested_name:
        name = chat_records.sanitize_agent_name(request.requested_name, chat_records.MAX_ADDRESS_LENGTH)
        if name.lower() != identity.agent.lower():
            identity = await _authorize_role(store, presence, request, name)
    agent_name = identity.agent.lower()
    if agent_name in RESERVED_AGENT_NAMES and not (request.is_user and agent_name == USER_AGENT_NAME):
        raise Refusal(
            f"The agent name `{identity.agent}` is reserved. Set another in NCP_AGENT or in the call's arguments.",
            ErrorCode.NAME_UNAVAILABLE,
        )
    return identity


async def _authorize_role(store: Store, presence: PresenceTracker, request: NameRequest, name: str) -> ChatIdentity:
    """Return the identity of the role `name`.

    A role's key does not depend on the connection, so a program that runs again finds its state and its messages.
    """
    db = store.event_loop_reader
    own_identity = request.own_identity
    if addressed_chat := chat_records.get_chat_by_address(db, name):
        return _authorize_address(request, addressed_chat, name)
    if re.fullmatch(_USER_ADDRESS_PATTERN, name.lower()):
        raise _build_name_in_use_error(name)
    own_chat = chat_records.get_chat_by_key(db, own_identity.key)
    if own_chat and (own_chat.requires_approval or ChatLinks(db, own_chat, request.settings).has_removed_links):
        raise Refusal(
            "This chat cannot use another agent name, because one of its lines is hung up or its messages require "
            "approval. Omit the name.",
            ErrorCode.NOT_PERMITTED,
        )

    def is_name_in_use() -> bool:
        return any(
            not chat.machine and not _is_role_of_client(chat, request) and chat.is_in_pipeline(request.pipeline)
            for chat in chat_records.list_open_chats(db, own_identity.project, name)
        )

    if is_name_in_use():
        await store.flush_writes()  # the holder's connection may just have ended
        await presence.close_dead_chats(own_identity.project)
        if is_name_in_use():
            raise _build_name_in_use_error(name)
    return ChatIdentity(
        key=f"{SELF_NAMED_KEY_PREFIX}{own_identity.project}:{name.lower()}:{request.pipeline}",
        project=own_identity.project,
        working_directory=own_identity.working_directory,
        agent=name[: chat_records.MAX_AGENT_NAME_LENGTH],
        pipeline=request.pipeline,
    )


def _authorize_address(request: NameRequest, chat: Chat, address: str) -> ChatIdentity:
    """Allow the address of the client's own chat, or of one of its roles."""
    if chat.key == request.own_identity.key:
        return request.own_identity
    if not _is_role_of_client(chat, request):
        raise _build_name_in_use_error(address)
    return ChatIdentity(chat.key, chat.project, chat.working_directory, chat.agent, chat.pipeline)


def _is_role_of_client(chat: Chat, request: NameRequest) -> bool:
    return chat.client_id == request.client_id and not chat.host


def _build_name_in_use_error(name: str) -> Refusal:
    return Refusal(
        f"`{name}` is another chat's name, so this caller cannot use it. Omit the name, or choose another.",
        ErrorCode.NAME_UNAVAILABLE,
    )
