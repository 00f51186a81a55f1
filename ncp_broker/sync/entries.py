"""The entries of the server's log, and the keys by which they reference notes."""

import hashlib
import json
import re
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from ncp_broker.data_transfer.field_types import RecordId
from ncp_broker.sync.shared_projects import LogCursor
from ncp_sidecar.jsonrpc import JsonObject

EntryKind = Literal[
    "identity",
    "note",
    "repeat",
    "author",
    "vector",
    "edge",
    "dispute",
    "outcome",
    "evidence",
    "erasure",
    "message",
    "receipt",
    "taking",
]

MAX_PAGE_ENTRIES = 250  # local writes wait while a page is applied
MAX_PAGE_BYTES = 4 << 20

# The order of the log resolves conflicts between entries of these kinds, so a machine reads back even its own.
LOG_ORDERED_KINDS: tuple[EntryKind, ...] = ("dispute", "erasure")

_MAX_NOTE_ID_LENGTH = 128
_ID_SUFFIX_PATTERN = re.compile(r"#\d{9}$")


class LogEntry(NamedTuple):
    """One change in the log. The JSON of `body`, including the order of its fields, is a stored format."""

    kind: EntryKind
    body: JsonObject
    subject: str | None = None  # an erasure empties every entry with the same subject
    recipient: str | None = None  # the id of the only machine that reads it
    vector: bytes | None = None
    age_seconds: float = 0.0  # an age and not a timestamp, so that two machines' clocks are never compared
    machine_id: str = ""  # the writer; set only on entries that were read
    dependencies: tuple[str, ...] = ()  # other subjects whose erasure also empties it

    @property
    def body_json(self) -> str:
        """The body as ASCII JSON, which a database of any encoding accepts."""
        return json.dumps(self.body, separators=(",", ":"))

    @property
    def deduplication_key(self) -> bytes:
        """A digest that is the same on every machine, so that the log stores a resent entry once."""
        stable_body = self.body | {"trust": None}  # each machine calibrates trust for itself
        digest_input = json.dumps([self.kind, self.subject, self.recipient, stable_body])
        return hashlib.blake2b(digest_input.encode(), digest_size=16).digest()


class SyncMachine(NamedTuple):
    """A machine that has joined a shared project."""

    id: str
    name: str
    chats_json: str  # its open chats
    seconds_since_heartbeat: float


class LogPage(NamedTuple):
    """The result of one read of the log."""

    entries: list[LogEntry]
    cursor: LogCursor  # after the page, including the entries that were skipped; its checkpoint is the log's head
    machines: list[SyncMachine]


class NoteSyncKey(NamedTuple):
    """A note's identity across machines. It includes the creation time, because programs may choose the same id."""

    pipeline: str
    id: RecordId
    created_at_microseconds: Annotated[int, Field(ge=0, lt=2**62)]

    @property
    def suffixed_id(self) -> str:
        """The id that the note takes if an older note has its `id`."""
        suffix = self._id_suffix
        if self.id.endswith(suffix):
            return self.id
        return self.id[: _MAX_NOTE_ID_LENGTH - len(suffix)] + suffix

    @property
    def unsuffixed_id(self) -> str:
        """The id without any suffix. After a note passes to another author, its suffix is not that of its key."""
        return _ID_SUFFIX_PATTERN.sub("", self.id)

    @property
    def candidate_ids(self) -> list[str]:
        """The three ids that the note may have in the local store."""
        return [self.id, self.suffixed_id, self.id.removesuffix(self._id_suffix)]

    @property
    def subject(self) -> str:
        """The `subject` of the log entries about this note."""
        return build_entry_subject("note", self.pipeline, self.suffixed_id)

    @property
    def _id_suffix(self) -> str:
        return f"#{self.created_at_microseconds % 10**9:09}"


def convert_to_microseconds(timestamp: float) -> int:
    """Truncate a time in seconds to whole microseconds, as the schema's erasure triggers do."""
    return int(timestamp * 1_000_000)


def build_entry_subject(*key_parts: object) -> str:
    """Return the `subject` for the record that `key_parts` identify. It is a stored format."""
    return json.dumps(key_parts)
