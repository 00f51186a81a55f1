"""The base class of inbound log entries, and the context in which they are applied."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, ConfigDict

from ncp_broker.data_transfer.importer import RecordImporter
from ncp_broker.notes.note_records import NOTE_COLUMNS_SQL, Note
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync.entries import EntryKind, LogEntry, NoteSyncKey, SyncMachine, convert_to_microseconds
from ncp_sidecar.jsonrpc import serialize_json


@dataclass
class InboundContext:
    """The transaction in which one page of the log is applied to a project."""

    db: DatabaseConnection
    project_id: int
    settings: Settings
    last_local_outbox_seq: int  # outbox rows up to this one are local changes; later ones result from this page
    importer: RecordImporter = field(init=False)
    replies: list[tuple[EntryKind, str]] = field(default_factory=list)  # the kind and JSON arguments of each

    def __post_init__(self) -> None:
        self.importer = RecordImporter(
            self.db,
            self.project_id,
            use_current_project=True,
            require_signatures=self.settings.identity.require_signatures,
            source_project_id=self.project_id,
        )

    def add_reply(self, kind: EntryKind, arguments: Sequence[object]) -> None:
        """Send a change in response to this page. Unlike the page's other effects, it stays in the outbox."""
        self.replies.append((kind, serialize_json(arguments)))


class EntryHandler(BaseModel):
    """The validated body of an inbound entry. Each kind of entry has a subclass that applies it."""

    model_config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)

    @classmethod
    def parse_entry(cls, entry: LogEntry) -> Self:
        """Validate `entry`. This is the slow step, so it runs outside the transaction."""
        return cls.model_validate(entry.body)

    def apply_entry(self, context: InboundContext, source: SyncMachine, /) -> None:
        """Apply the entry from the machine `source`. It may arrive twice, and what it references may be erased."""
        raise NotImplementedError


def find_note_by_sync_key(db: DatabaseConnection, project_id: int, key: NoteSyncKey) -> Note | None:
    """Return the local note that `key` identifies, whether or not its id has gained a suffix."""
    sql = f"SELECT {NOTE_COLUMNS_SQL} FROM notes n WHERE n.id IN (?, ?, ?) AND n.project = ? AND n.pipeline = ?"
    for note in db.fetch_all(Note, sql, (*key.candidate_ids, project_id, key.pipeline)):
        if convert_to_microseconds(note.created_at) == key.created_at_microseconds:
            return note
    return None
