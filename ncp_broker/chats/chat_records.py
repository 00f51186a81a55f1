"""The `chats` table: the record of each chat, its lookups and its updates."""

import re
import secrets
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, TypedDict, Unpack, cast

from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_sidecar.errors import ErrorCode, Refusal

ChatRole = Literal["", "admin", "worker"]

USER_AGENT_NAME = "user"
SYSTEM_AGENT_NAME = "ncp"
LOCAL_MODEL_AGENT_NAME = "local"  # its chat never closes, and is not listed among the open chats
SELF_NAMED_KEY_PREFIX = "named:"  # starts the key of a chat whose name came from a call's arguments
MAX_AGENT_NAME_LENGTH = 40
MAX_ADDRESS_LENGTH = MAX_AGENT_NAME_LENGTH + 16

CHAT_STATE_TOPIC = "chats"  # a chat opened, closed or changed its state
CHAT_PRESENCE_TOPIC = "chat_presence"  # a chat or a subagent opened or closed

_IDLE_AFTER_SECONDS = 120
_MIN_ADDRESS_SUFFIX_LENGTH = 4


class ChatActivity(StrEnum):
    """What the hooks or the transcript of a chat last reported."""

    UNKNOWN = ""  # no hook has fired
    WORKING = "working"
    IDLE = "idle"
    WAITING = "waiting"  # for the user
    BLOCKED = "blocked"  # by a usage limit or a host error
    CLEARED = "cleared"  # the user cleared the conversation


class ChatState(StrEnum):
    """The state of a chat as peers and the user see it."""

    WORKING = "working"
    IDLE = "idle"
    WAITING = "waiting"
    BLOCKED = "blocked"
    CLOSED = "closed"


class Chat(NamedTuple):
    """A row of the `chats` table. The schema documents the fields."""

    id: int
    key: str
    parent: int | None
    project: int
    working_directory: str
    pipeline: str
    agent: str
    address: str
    host: str
    created_at: float
    opened_at: float
    last_seen_at: float
    closed_at: float | None
    client_id: str
    process: str
    host_process: str
    activity: ChatActivity
    activity_at: float
    block_reason: str
    blocked_until: float | None
    is_greeted: bool
    inbox_socket: str
    transcript: str
    transcript_state: str
    title: str
    task: str
    model: str
    requires_approval: bool
    may_wake: bool | None
    role: ChatRole
    automatic_turn_count: int
    machine: str

    def get_state(self, now: float) -> ChatState:
        """Return the state at `now`. For a chat without hooks, infer it from the time of the last call."""
        if self.closed_at:
            return ChatState.CLOSED
        if not self.activity:
            return ChatState.WORKING if now - self.last_seen_at < _IDLE_AFTER_SECONDS else ChatState.IDLE
        if self.activity == ChatActivity.CLEARED:
            return ChatState.IDLE
        if self.activity == ChatActivity.BLOCKED and self.blocked_until and self.blocked_until <= now:
            return ChatState.IDLE
        return ChatState(self.activity)

    @property
    def root_chat_id(self) -> int:
        """The id of the chat whose links and settings apply: the parent's for a subagent."""
        return self.parent or self.id

    @property
    def cost_account(self) -> tuple[int, str, str]:
        """The project, pipeline and agent under which the chat's costs are counted."""
        return self.project, self.pipeline, self.agent

    @property
    def host_chat_id(self) -> str:
        """The host's own id for the chat."""
        return self.key.partition(":")[2]

    @property
    def is_named_in_call(self) -> bool:
        """Whether the name came from a call's arguments. Such a name is a separate chat in each pipeline."""
        return self.key.startswith(SELF_NAMED_KEY_PREFIX)

    @property
    def is_self_named(self) -> bool:
        """Whether someone other than this machine's user chose the name, which hook output must then omit."""
        return self.is_named_in_call or bool(self.machine)

    def is_in_pipeline(self, pipeline: str) -> bool:
        """Return whether the chat is in `pipeline`. An empty pipeline on either side matches every other."""
        return not pipeline or self.pipeline in ("", pipeline)


class ChatChanges(TypedDict, total=False):
    """New values for the mutable columns of `chats`."""

    key: str
    project: int
    working_directory: str
    pipeline: str
    agent: str
    address: str
    opened_at: float
    last_seen_at: float
    closed_at: float | None
    client_id: str
    process: str
    host_process: str
    activity: ChatActivity
    activity_at: float
    block_reason: str
    blocked_until: float | None
    is_greeted: bool
    inbox_socket: str
    transcript: str
    transcript_state: str
    title: str
    task: str
    model: str
    requires_approval: bool
    may_wake: bool | None
    role: ChatRole
    automatic_turn_count: int
    machine: str


@dataclass(frozen=True)
class ChatIdentity:
    """What a call or a hook event states about the chat that it comes from."""

    key: str
    project: int
    working_directory: str
    agent: str
    pipeline: str = ""
    host: str = ""
    parent: int | None = None


_SELECT_CHATS = f"SELECT {', '.join(Chat._fields)} FROM chats"
_SELECT_CHAT_BY_KEY = f"{_SELECT_CHATS} WHERE key = ?"
_SELECT_CHAT_BY_ID = f"{_SELECT_CHATS} WHERE id = ?"
_SELECT_OPEN_CHATS = f"""
    {_SELECT_CHATS} INDEXED BY open_chats WHERE closed_at IS NULL AND agent != '{LOCAL_MODEL_AGENT_NAME}'
"""


def sanitize_agent_name(text: str, max_length: int = MAX_AGENT_NAME_LENGTH) -> str:
    """Reduce `text` to one word that cannot be mistaken for another part of a header."""
    name = re.sub(r"[^\w.-]+", "-", text).strip("-.")[:max_length]
    if not name:
        raise Refusal(
            "An agent name must contain a letter or a digit. Use a short name, such as `fixer`.",
            ErrorCode.INVALID_ARGUMENT,
        )
    return name


def get_chat_by_key(db: DatabaseConnection, key: str) -> Chat | None:
    """Return the open or closed chat with `key`, if there is one."""
    return db.fetch_one(Chat, _SELECT_CHAT_BY_KEY, (key,))


def get_chat_by_id(db: DatabaseConnection, chat_id: int) -> Chat:
    """Return the chat with `chat_id`, which must exist."""
    return db.fetch_all(Chat, _SELECT_CHAT_BY_ID, (chat_id,))[0]


def get_chat_by_address(db: DatabaseConnection, address: str) -> Chat | None:
    """Return the open or closed chat with `address`, ignoring case, if there is one."""
    return db.fetch_one(Chat, f"{_SELECT_CHATS} WHERE address = ?", (address,))


def _list_chats(db: DatabaseConnection, sql: str, *bindings: float | str) -> list[Chat]:
    """Return the chats that `sql` selects, in the order in which they opened."""
    return sorted(db.fetch_all(Chat, sql, bindings), key=lambda chat: chat.opened_at)


def list_open_chats(db: DatabaseConnection, project_id: int, agent: str | None = None) -> list[Chat]:
    """Return a project's open chats, named `agent` if given. Subagents are omitted: only an address reaches them."""
    sql = f"{_SELECT_OPEN_CHATS} AND parent IS NULL AND project = ?"
    if agent:
        return _list_chats(db, f"{sql} AND agent = ?", project_id, agent)
    return _list_chats(db, sql, project_id)


def list_all_open_chats(db: DatabaseConnection) -> list[Chat]:
    """Return the open chats of all projects, without subagents."""
    return _list_chats(db, f"{_SELECT_OPEN_CHATS} AND parent IS NULL")


def list_chats_closed_since(db: DatabaseConnection, timestamp: float) -> list[Chat]:
    """Return the chats that closed after `timestamp`, without subagents."""
    # The condition on `project` makes SQLite use the index `chats_by_closing`.
    sql = f"{_SELECT_CHATS} WHERE project IN (SELECT id FROM projects) AND closed_at > ? AND parent IS NULL"
    return _list_chats(db, sql, timestamp)


def list_inactive_chats_with_messages(db: DatabaseConnection) -> list[Chat]:
    """Return the candidates for a wake: open local chats with hooks that are not working and have messages."""
    sql = f"""
        {_SELECT_OPEN_CHATS} AND parent IS NULL AND machine = '' AND activity NOT IN ('', 'working')
        AND EXISTS (SELECT 1 FROM deliveries WHERE chat = chats.id AND state IN ('queued', 'shown'))
    """
    return _list_chats(db, sql)


def list_chats_for_client(db: DatabaseConnection, client_id: str) -> list[Chat]:
    """Return the open chats whose last call came through the client `client_id`."""
    return _list_chats(db, f"{_SELECT_OPEN_CHATS} AND client_id = ?", client_id)


def list_open_subagents(db: DatabaseConnection, chat: Chat) -> list[Chat]:
    """Return the open subagents of `chat` in its project."""
    return _list_chats(db, f"{_SELECT_OPEN_CHATS} AND project = ? AND parent = ?", chat.project, chat.id)


def list_chats_in_host_process(db: DatabaseConnection, host: str, host_process: str) -> list[Chat]:
    """Return the chats that a running host has not ended, the most recently active first."""
    sql = f"{_SELECT_CHATS} WHERE host_process = ? AND host_process != '' AND host = ? AND parent IS NULL"
    return sorted(_list_chats(db, sql, host_process, host), key=lambda chat: -chat.activity_at)


def get_last_hook_times_by_host(db: DatabaseConnection) -> dict[str, float]:
    """Return the time at which each host on this machine last reported an activity."""
    sql = "SELECT host, max(activity_at) FROM chats WHERE activity != '' AND machine = '' GROUP BY host"
    return dict(db.execute(sql))


def update_chat(db: DatabaseConnection, chat: Chat, /, **changes: Unpack[ChatChanges]) -> Chat:
    """Write `changes` to the row of `chat`, and return the row as it then is."""
    if changes:
        assignments = ", ".join(f"{column} = :{column}" for column in changes)
        db.execute(f"UPDATE chats SET {assignments} WHERE id = :id", cast(NamedBindings, {**changes, "id": chat.id}))
    return get_chat_by_id(db, chat.id)


def update_last_seen_time(db: DatabaseConnection, chat: Chat) -> None:
    """Set `last_seen_at` to the current time, without reading the row back."""
    db.execute("UPDATE chats SET last_seen_at = ? WHERE id = ?", (db.clock(), chat.id))


def create_chat(db: DatabaseConnection, identity: ChatIdentity) -> Chat:
    """Create a closed chat, so that the same step opens a new chat and a returning one."""
    sql = """
        INSERT INTO chats (
            id, key, parent, project, working_directory, pipeline, agent, address, host,
            created_at, opened_at, last_seen_at, closed_at
        ) VALUES (
            :id, :key, :parent, :project, :working_directory, :pipeline, :agent, :address, :host,
            :now, :now, :now, :now
        )
    """
    bindings: NamedBindings = {
        "id": db.allocate_row_id("chats"),
        "key": identity.key,
        "parent": identity.parent,
        "project": identity.project,
        "working_directory": identity.working_directory,
        "pipeline": identity.pipeline,
        "agent": identity.agent,
        "address": generate_address(db, identity.agent),
        "host": identity.host,
        "now": db.clock(),
    }
    db.execute(sql, bindings)
    return get_chat_by_id(db, db.last_insert_rowid())


def generate_address(db: DatabaseConnection, agent: str) -> str:
    """Return an unused address: `agent` and a random hexadecimal suffix, which grows at each collision."""
    suffix_length = _MIN_ADDRESS_SUFFIX_LENGTH
    while True:
        address = f"{agent}-{secrets.token_hex(suffix_length)[:suffix_length]}"
        if not get_chat_by_address(db, address):
            return address
        suffix_length += 1


def build_user_identity(project_id: int) -> ChatIdentity:
    """Return the identity of the chat through which the user sends and receives messages in a project."""
    return ChatIdentity(f"{USER_AGENT_NAME}:{project_id}", project_id, "", USER_AGENT_NAME)


def get_or_create_user_chat(db: DatabaseConnection, project_id: int) -> Chat:
    """Return the user's chat in a project. A new one is closed."""
    identity = build_user_identity(project_id)
    return get_chat_by_key(db, identity.key) or create_chat(db, identity)


def get_or_create_local_model_chat(db: DatabaseConnection, project_id: int) -> Chat:
    """Return the local model's chat in a project. A new one is open."""
    identity = ChatIdentity(f"{LOCAL_MODEL_AGENT_NAME}:{project_id}", project_id, "", LOCAL_MODEL_AGENT_NAME)
    return get_chat_by_key(db, identity.key) or update_chat(db, create_chat(db, identity), closed_at=None)
