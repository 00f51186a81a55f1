"""Chats on other machines. Each has a proxy, an ordinary row of `chats`, so links and routing treat it as local."""

import contextlib
import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import (
    MAX_ADDRESS_LENGTH,
    MAX_AGENT_NAME_LENGTH,
    USER_AGENT_NAME,
    Chat,
    ChatActivity,
    ChatIdentity,
)
from ncp_broker.data_transfer.field_types import RecordName
from ncp_broker.services import chat_activity, presence
from ncp_broker.services.chat_activity import BlockReason
from ncp_broker.services.name_authorization import RESERVED_AGENT_NAMES
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync.entries import SyncMachine
from ncp_broker.validation import input_validation
from ncp_sidecar.jsonrpc import JsonObject

HEARTBEAT_TIMEOUT_SECONDS = 60  # without a heartbeat for this long, a machine's chats count as closed
MAX_MACHINE_NAME_LENGTH = 15

_MAX_CHATS_PER_MACHINE = 200
_MAX_LABEL_CHARACTERS = 200

SanitizedLabel = Annotated[
    str, AfterValidator(lambda text: input_validation.sanitize_label(text, _MAX_LABEL_CHARACTERS))
]


class RemoteChat(BaseModel):
    """A chat as another machine describes it."""

    model_config = ConfigDict(defer_build=True)

    address: RecordName
    agent: Annotated[RecordName, Field(max_length=MAX_AGENT_NAME_LENGTH)]
    host: Annotated[str, StringConstraints(pattern=r"^[a-z]{0,20}$")] = ""
    pipeline: Annotated[str, Field(max_length=input_validation.MAX_LABEL_BYTES)] = ""
    title: SanitizedLabel = ""
    model: SanitizedLabel = ""
    state: Literal["working", "idle", "waiting", "blocked"] = "idle"
    parent: RemoteChat | None = None


_REMOTE_CHAT_LIST = TypeAdapter(list[RemoteChat], config=ConfigDict(defer_build=True))


def serialize_chat_identity(db: DatabaseConnection, chat: Chat) -> JsonObject:
    """Return the fields of `RemoteChat` that identify the local `chat` to other machines."""
    fields: JsonObject = {
        "address": USER_AGENT_NAME if chat.agent == USER_AGENT_NAME else chat.address,
        "agent": chat.agent,
        "host": chat.host,
        "pipeline": chat.pipeline,
    }
    if chat.parent:
        fields["parent"] = serialize_chat_identity(db, chat_records.get_chat_by_id(db, chat.parent))
    return fields


def serialize_local_chats(db: DatabaseConnection, project_id: int) -> str:
    """Return the JSON list of this machine's open chats in a project, for its heartbeat."""
    open_chats = chat_records.list_open_chats(db, project_id)
    local_chats = [chat for chat in open_chats if not chat.machine and chat.agent != USER_AGENT_NAME]
    serialized_chats = [
        {
            **serialize_chat_identity(db, chat),
            "title": chat.title,  # never its task, which is the text of a prompt
            "model": chat.model,
            "state": chat.get_state(db.clock()),
        }
        for chat in local_chats[:_MAX_CHATS_PER_MACHINE]
    ]
    return json.dumps(serialized_chats)


def build_proxy_chat_key(project_id: int, machine: SyncMachine, address: str) -> str:
    """Return the key of the proxy for the chat that has `address` on `machine`."""
    return f"remote:{project_id}:{machine.id.replace(':', '')}:{address}"


def get_remote_address(chat: Chat) -> tuple[str, str]:
    """Return the id of the machine of the proxy `chat`, and the chat's address on that machine."""
    _prefix, _project_id, machine_id, address = chat.key.split(":")
    return machine_id, address


def is_chat_on_machine(chat: Chat, machine: SyncMachine) -> bool:
    """Return whether `chat` is the proxy of a chat on `machine`."""
    if not chat.machine:
        return False
    machine_id, _address = get_remote_address(chat)
    return machine_id == machine.id


def get_machine_name(machine: SyncMachine) -> str:
    """Return the name of `machine`, sanitized for use in addresses."""
    return chat_records.sanitize_agent_name(machine.name, MAX_MACHINE_NAME_LENGTH)


def list_online_machines(machines: list[SyncMachine], excluded_machine_id: str) -> list[SyncMachine]:
    """Return the machines with a recent heartbeat, with its age zeroed so that unchanged results compare equal."""
    return [
        machine._replace(seconds_since_heartbeat=0)
        for machine in machines
        if machine.id != excluded_machine_id and machine.seconds_since_heartbeat < HEARTBEAT_TIMEOUT_SECONDS
    ]


def get_or_create_proxy_chat(
    db: DatabaseConnection, project_id: int, machine: SyncMachine, remote_chat: RemoteChat
) -> Chat:
    """Return the proxy of `remote_chat`. A new one is closed until its machine lists it, or its parent is open."""
    parent_id = None
    if remote_chat.parent:
        parent_id = get_or_create_proxy_chat(db, project_id, machine, remote_chat.parent).root_chat_id
    identity = _build_proxy_identity(project_id, machine, remote_chat, parent_id)
    chat = chat_records.get_chat_by_key(db, identity.key) or chat_records.create_chat(db, identity)
    machine_name = get_machine_name(machine)
    if chat.machine == machine_name:
        return chat
    address = f"{remote_chat.address}.{machine_name}"
    if len(address) > MAX_ADDRESS_LENGTH or chat_records.get_chat_by_address(db, address):
        address = chat.address
    chat = chat_records.update_chat(db, chat, machine=machine_name, agent=identity.agent, address=address)
    if parent_id and not chat_records.get_chat_by_id(db, parent_id).closed_at:
        return chat_records.update_chat(db, chat, closed_at=None)
    return chat


def _build_proxy_identity(
    project_id: int, machine: SyncMachine, remote_chat: RemoteChat, parent_id: int | None = None
) -> ChatIdentity:
    agent = remote_chat.agent
    machine_name = get_machine_name(machine)
    if agent.lower() in RESERVED_AGENT_NAMES:  # another machine's user must not have this user's authority
        agent = f"{agent}.{machine_name}"
    return ChatIdentity(
        key=build_proxy_chat_key(project_id, machine, remote_chat.address),
        project=project_id,
        working_directory="",
        agent=agent,
        pipeline=remote_chat.pipeline,
        host=remote_chat.host,
        parent=parent_id,
    )


def update_proxy_chats(db: DatabaseConnection, project_id: int, machines: list[SyncMachine]) -> None:
    """Open and update the proxies of the chats that `machines` list, and close the project's other proxies."""
    listed_chat_ids = set()
    for machine in machines:
        get_or_create_proxy_chat(db, project_id, machine, RemoteChat(address=USER_AGENT_NAME, agent=USER_AGENT_NAME))
        with contextlib.suppress(ValidationError):
            for remote_chat in _REMOTE_CHAT_LIST.validate_json(machine.chats_json)[:_MAX_CHATS_PER_MACHINE]:
                listed_chat_ids.add(_open_proxy_chat(db, project_id, machine, remote_chat))
    open_chats = chat_records.list_open_chats(db, project_id)
    presence.close_chats(db, *(chat for chat in open_chats if chat.machine and chat.id not in listed_chat_ids))


def _open_proxy_chat(db: DatabaseConnection, project_id: int, machine: SyncMachine, remote_chat: RemoteChat) -> int:
    """Open and update the proxy of `remote_chat`, and return its id."""
    chat = get_or_create_proxy_chat(db, project_id, machine, remote_chat)
    if chat.closed_at:
        chat = presence.record_heartbeat(db, _build_proxy_identity(project_id, machine, remote_chat))
    if (chat.title, chat.model, chat.pipeline) != (remote_chat.title, remote_chat.model, remote_chat.pipeline):
        chat = chat_records.update_chat(
            db, chat, title=remote_chat.title, model=remote_chat.model, pipeline=remote_chat.pipeline
        )
    activity = ChatActivity(remote_chat.state)
    if chat.activity != activity:
        block_reason = BlockReason("by its host") if activity == ChatActivity.BLOCKED else None
        chat_activity.set_activity(db, chat, activity, db.clock(), block_reason)
    return chat.id
