"""Export records of chats, and of their state, turns, edits and commits."""

from typing import Annotated, Any, ClassVar, TypedDict

from pydantic import AfterValidator, Field, TypeAdapter, with_config

from ncp_broker.chats.chat_records import ChatRole
from ncp_broker.data_transfer.column_mappings import CURRENT_PROJECT_PLACEHOLDER, JSON_VALUE_MAPPING, TURN_FOREIGN_KEY
from ncp_broker.data_transfer.export_filters import PROJECT_FILTER_SQL, build_chat_filter, build_reference_filter
from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.field_types import (
    ChatReference,
    NonNegativeCount,
    NoteReference,
    OptionalChatReference,
    PipelineId,
    ProjectReference,
    RecordId,
    RecordName,
    Timestamp,
    UnitInterval,
    require_pattern,
)
from ncp_broker.hosts import transcript_metadata
from ncp_broker.hosts.chat_metadata import ZERO_TOKEN_COUNTS
from ncp_sidecar.jsonrpc import serialize_json


@with_config(defer_build=True)
class _AgentStateJson(TypedDict, total=False):
    """The JSON in `agent_states.state`."""

    role: str
    slot: str
    intent: str
    owns: list[str]
    must_not: list[str]
    tried: list[str]
    failed: list[str]
    goal_version: NonNegativeCount
    drift_score: UnitInterval
    computed_drift: UnitInterval
    cosines: list[float]
    is_alerted: bool


@with_config(extra="forbid", defer_build=True)
class _ChatMetadataJson(TypedDict, total=False):
    """The metadata that was read from a transcript."""

    title: str
    model: str
    tokens: list[int]
    blocked_by: str
    blocked_until: float | None


@with_config(extra="forbid", defer_build=True)
class _TranscriptStateJson(TypedDict, total=False):
    """The JSON in `chats.transcript_state`."""

    facts: _ChatMetadataJson
    offsets: dict[str, int]
    last_usage: list[Any]
    failed_at: float | None
    is_fork: bool


_AGENT_STATE_ADAPTER = TypeAdapter(_AgentStateJson)
_TRANSCRIPT_STATE_ADAPTER = TypeAdapter(_TranscriptStateJson)


def _validate_agent_state(state: dict[str, Any]) -> dict[str, Any]:
    return dict(_AGENT_STATE_ADAPTER.validate_python(state))


def _validate_transcript_state(state: dict[str, Any]) -> dict[str, Any]:
    """Check the JSON's shape, and that the transcript reader can resume from it."""
    try:
        state_json = serialize_json(state)
        _TRANSCRIPT_STATE_ADAPTER.validate_json(state_json, strict=True)
        read_state = transcript_metadata.parse_read_state(state_json)
        read_state.add_usage(read_state.last_usage[0], *ZERO_TOKEN_COUNTS)
    except TypeError, ValueError, LookupError:
        raise ValueError("it is not a transcript state that NCP wrote; omit the field") from None
    return state


class ChatRecord(ExportRecord):
    """A chat, without the columns that describe a running process."""

    kind = "chat"
    table_name = "chats"
    export_filter_sql = PROJECT_FILTER_SQL
    column_by_field: ClassVar = {
        "folder": "working_directory",
        "asks_first": "requires_approval",
        "reading": "transcript_state",
        "seen_at": "last_seen_at",
    }

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    key: str
    parent: OptionalChatReference = None
    address: RecordName
    agent: RecordName
    host: Annotated[str, require_pattern(r"\w{0,20}")] = ""
    machine: Annotated[str, require_pattern(r"[\w.-]{0,20}")] = ""
    folder: str = ""
    title: str = ""
    task: str = ""
    model: str = ""
    role: ChatRole = ""
    asks_first: bool = False
    may_wake: bool | None = None
    reading: Annotated[dict[str, Any], AfterValidator(_validate_transcript_state), JSON_VALUE_MAPPING] = Field(
        default_factory=dict
    )
    created_at: Timestamp
    opened_at: Timestamp
    seen_at: Timestamp
    closed_at: Timestamp | None = None


class AgentStateRecord(ExportRecord):
    """The state that an agent reports about itself."""

    kind = "state"
    table_name = "agent_states"
    export_filter_sql = build_chat_filter("chat")

    chat: ChatReference
    state: Annotated[dict[str, Any], AfterValidator(_validate_agent_state), JSON_VALUE_MAPPING]


class ChatLinkRecord(ExportRecord):
    """One direction of a chat link that differs from the default."""

    kind = "line"
    table_name = "chat_links"
    export_filter_sql = f"{build_chat_filter('chat')} AND {build_chat_filter('peer')}"
    column_by_field: ClassVar = {"other": "peer", "is_drawn": "is_linked"}

    chat: ChatReference
    other: ChatReference
    is_drawn: bool


class TurnRecord(ExportRecord):
    """A turn posted with `ncp_post_turn`."""

    kind = "turn"
    table_name = "turns"
    column_by_field: ClassVar = {"result_summary": "summary", "result_full": "full_result"}

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    id: RecordId
    chat: OptionalChatReference = None
    agent: RecordName
    created_at: Timestamp
    task: str = ""
    summary: Annotated[str, Field(validation_alias="result_summary")]
    full: Annotated[str, Field(validation_alias="result_full")] = ""
    usage: Annotated[dict[str, Any], JSON_VALUE_MAPPING] = Field(default_factory=dict)


class TurnNoteRecord(ExportRecord):
    """A note that was shown during a turn."""

    kind = "turn_note"
    table_name = "turn_notes"
    export_filter_sql = f"{build_reference_filter('turn', 'turns')} AND {build_reference_filter('note', 'notes')}"

    turn: Annotated[tuple[str | None, str, str, str], TURN_FOREIGN_KEY]
    note: NoteReference


class EditRecord(ExportRecord):
    """A file that a chat changed."""

    kind = "edit"
    table_name = "edits"
    export_filter_sql = build_chat_filter("chat")
    column_by_field: ClassVar = {"at": "edited_at"}

    chat: ChatReference
    worktree: str
    path: str
    at: Timestamp
    is_pending: bool


class CommitRecord(ExportRecord):
    """A commit that a chat made."""

    kind = "commit"
    table_name = "commits"
    export_filter_sql = build_chat_filter("chat")
    column_by_field: ClassVar = {"at": "committed_at"}

    chat: ChatReference
    hash: RecordName
    subject: str
    at: Timestamp
