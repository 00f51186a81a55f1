"""Handlers for inbound log entries about notes: the notes themselves, vectors, edges, disputes and evidence."""

from typing import Annotated, Self, override

from pydantic import Field

from ncp_broker.data_transfer.column_mappings import CURRENT_PROJECT_PLACEHOLDER
from ncp_broker.data_transfer.field_types import NonNegativeCount, RecordName
from ncp_broker.data_transfer.note_schemas import NoteRecord
from ncp_broker.data_transfer.validated_record import ValidatedRecord
from ncp_broker.embedding import vector_storage
from ncp_broker.embedding.model_files import MODEL_REVISION
from ncp_broker.embedding.vector_storage import EMBEDDING_DIMENSIONS
from ncp_broker.notes import edge_writer, note_records, note_writer
from ncp_broker.notes.note_records import SharedEdgeType
from ncp_broker.services import note_disputes
from ncp_broker.sync import outbox
from ncp_broker.sync.entries import LogEntry, NoteSyncKey, SyncMachine, convert_to_microseconds
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext, find_note_by_sync_key
from ncp_broker.sync.note_state import NoteStateEntry
from ncp_broker.trust import evidence, note_impressions
from ncp_sidecar.errors import ErrorCode, Refusal


def _validate_as_export_record(entry: LogEntry) -> ValidatedRecord:
    """Validate `entry` like a line of an import, except that it cannot choose its project or chat."""
    return ValidatedRecord({**entry.body, "kind": entry.kind, "project": CURRENT_PROJECT_PLACEHOLDER, "chat": None})


class ExportRecordEntry(EntryHandler):
    """An identity or an outcome, which is imported as it is."""

    validated_record: ValidatedRecord

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        return cls(validated_record=_validate_as_export_record(entry))

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        context.importer.import_record(self.validated_record)


class NoteEntry(NoteStateEntry):
    """A note with its content. The store may already have it."""

    validated_record: ValidatedRecord

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        body = {**entry.body, "validated_record": _validate_as_export_record(entry)}
        return super().parse_entry(entry._replace(body=body))

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        db = context.db
        record = self.validated_record.record
        assert isinstance(record, NoteRecord)
        key = NoteSyncKey(record.pipeline or "", record.id, convert_to_microseconds(record.created_at))
        note = find_note_by_sync_key(db, context.project_id, key)
        if note:
            self.confirm_note(context, note)
        else:
            self._import_new_note(context, key)
        if not self.anchors and not self.decision:
            return
        note = note or find_note_by_sync_key(db, context.project_id, key)
        if note:
            self.save_details(context, note)

    def _import_new_note(self, context: InboundContext, key: NoteSyncKey) -> None:
        """Import the note. If a local note has the same id, the older one keeps it and the other gets a suffix."""
        db = context.db
        local_note = note_records.get_note_in_pipeline(db, context.project_id, key.pipeline, key.id)
        if not local_note:
            context.importer.import_record(self.validated_record)
            return
        local_key = key._replace(created_at_microseconds=convert_to_microseconds(local_note.created_at))
        with db.open_savepoint():  # if the import is refused, the local note keeps its id
            if local_key.created_at_microseconds < key.created_at_microseconds:
                self.validated_record.record = self.validated_record.record.model_copy(update={"id": key.suffixed_id})
            else:
                note_writer.set_note_id(db, local_note.seq, local_key.suffixed_id)
            context.importer.import_record(self.validated_record)


class VectorEntry(EntryHandler):
    """The embedding of one passage. It is ignored if this machine's model or passage boundaries differ."""

    note: NoteSyncKey
    start: NonNegativeCount
    length: NonNegativeCount
    model: str
    vector: Annotated[bytes, Field(min_length=EMBEDDING_DIMENSIONS, max_length=EMBEDDING_DIMENSIONS)]

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        return cls.model_validate({**entry.body, "vector": entry.vector})

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        if self.model != MODEL_REVISION[:8]:
            return
        note = find_note_by_sync_key(context.db, context.project_id, self.note)
        if note:
            vector_storage.insert_remote_vector(context.db, note.seq, self.start, self.length, self.vector)


class EdgeEntry(EntryHandler):
    """An edge between two notes. A correction of a merged note also corrects the note that it was merged into."""

    src: NoteSyncKey
    type: SharedEdgeType
    dst: NoteSyncKey
    weight: Annotated[float, Field(ge=0)]
    may_hide_user_note: bool = False

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        db = context.db
        source_note = find_note_by_sync_key(db, context.project_id, self.src)
        target_note = find_note_by_sync_key(db, context.project_id, self.dst)
        if not source_note or not target_note or source_note == target_note:
            return
        if self.type == "supersedes":
            may_hide = self.may_hide_user_note or source_note.is_user_verified
            for target in {target_note, note_records.get_canonical_note(db, target_note)} - {source_note}:
                note_disputes.apply_remote_correction(
                    db, source.name, source_note, target, self.weight, may_hide_user_note=may_hide
                )
        elif self.type == "disputes":
            note_disputes.apply_remote_dispute(db, source.name, source_note, target_note)
        else:
            edge_writer.insert_edge(db, source_note.seq, self.type, target_note.seq, self.weight)


class DisputeEntry(EntryHandler):
    """The start or end of a dispute. The last entry in the log wins."""

    note: NoteSyncKey
    is_disputed: bool

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        db = context.db
        note = find_note_by_sync_key(db, context.project_id, self.note)
        if not note or note.is_disputed == self.is_disputed:
            return
        if outbox.has_unsent_dispute(db, context.project_id, note.seq, context.last_local_outbox_seq):
            return  # the local change will come later in the log than this entry
        note_writer.set_note_disputed(db, note.seq, is_disputed=self.is_disputed)
        if self.is_disputed:
            note_impressions.notify_note_disputed(db, context.project_id, f"a chat on {source.name}", note, [])


class EvidenceEntry(EntryHandler):
    """Evidence for or against a note, or, without `note`, about an author."""

    note: NoteSyncKey | None
    type: evidence.EvidenceKind
    source: Annotated[str, Field(pattern=r"^[\w.:/# -]{1,200}$")]
    author: RecordName | None
    amount: Annotated[float, Field(ge=-100, le=100)]

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        if context.settings.identity.require_signatures:
            raise Refusal(
                "`identity.require_signatures` is set, and evidence has no signature.", ErrorCode.SIGNATURE_REQUIRED
            )
        note = None
        if self.note:
            note = find_note_by_sync_key(context.db, context.project_id, self.note)
            if not note:
                return
        evidence.insert_evidence(context.db, context.project_id, self.type, self.source, note, self.author, self.amount)
