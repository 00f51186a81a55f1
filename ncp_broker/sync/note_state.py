"""The state of a note that changes when it is repeated, and the inbound entry that carries only that state."""

from typing import Annotated, Self, override

from pydantic import Field

from ncp_broker.data_transfer.field_types import HexString, NonNegativeCount, RecordName, Timestamp, UnitInterval
from ncp_broker.data_transfer.note_schemas import NoteRecord
from ncp_broker.notes import edge_writer, file_references, note_records
from ncp_broker.notes.file_references import FileReference
from ncp_broker.notes.note_records import Note, NoteSource
from ncp_broker.services import note_confirmation
from ncp_broker.services.note_confirmation import RemoteRepeat
from ncp_broker.sync.entries import LogEntry, NoteSyncKey, SyncMachine
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext, find_note_by_sync_key
from ncp_broker.trust import outcomes
from ncp_broker.validation import input_validation
from ncp_broker.validation.secrets import masking
from ncp_broker.worktree.line_checksums import LineRangeChecksum
from ncp_sidecar.jsonrpc import serialize_json

# A file reference in the log is the JSON array [path, line, checksums, occurrence_count].
_SerializedFileReference = tuple[str, NonNegativeCount, HexString, Annotated[NonNegativeCount, Field(ge=1)]]


class NoteStateEntry(EntryHandler):
    """The fields that `note` and `repeat` entries share. Two states merge to the same result in either order."""

    src: NoteSource = "agent_inferred"
    base_trust: UnitInterval
    refreshed_at: Timestamp
    signer: RecordName | None = None
    signature: str | None = None
    files: list[str] = Field(default_factory=list)
    anchors: list[_SerializedFileReference]  # the field name is part of the log's format
    decision: tuple[list[str], outcomes.DecisionStatus] | None = None  # the tags and the initial outcome

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        state = super().parse_entry(entry)
        paths = [path for path, *_checksum_fields in state.anchors]
        text = serialize_json([state.files, paths, state.decision, state.signature])
        input_validation.validate_size_and_encoding("files, anchors and tags", text, input_validation.MAX_NOTE_BYTES)
        # The writer's store accepted these fields, so a secret is masked as in an import.
        state.files = [masking.mask_secrets(path) for path in state.files]
        state.anchors = [(masking.mask_secrets(anchor[0]), *anchor[1:]) for anchor in state.anchors]
        if state.signature:
            state.signature = masking.mask_secrets(state.signature)
        if state.decision:
            tags, initial_outcome = state.decision
            state.decision = ([masking.mask_secrets(tag) for tag in tags], initial_outcome)
        return state

    def confirm_note(self, context: InboundContext, note: Note) -> None:
        """Merge this state into `note`, which the store already had."""

        def verify_signer() -> str | None:
            """Verify the signature against the text and author that are stored here."""
            record = NoteRecord.model_construct(
                id=note.id,
                pipeline=note.pipeline,
                content=note_records.get_note_content(context.db, note),
                original=note_records.get_raw_content(context.db, note),
                layer=note.layer,
                author=note.author,
                src=self.src,
                signer=self.signer,
                signature=self.signature,
                trust=note.trust,
                base_trust=self.base_trust,
                created_at=note.created_at,
                refreshed_at=self.refreshed_at,
            )
            return context.importer.verify_note_signer(record)

        repeat = RemoteRepeat(self.src, self.base_trust, self.refreshed_at, self.files, self.signature)
        confirmed_note = note_confirmation.confirm_remote_repeat(context.db, note, repeat, verify_signer)
        if confirmed_note.is_user_verified and not note.is_user_verified:  # a model may have corrected it meanwhile
            for source_seq in edge_writer.convert_corrections_to_disputes(context.db, note.seq):
                context.add_reply("edge", [source_seq, "disputes", note.seq])

    def save_details(self, context: InboundContext, note: Note) -> None:
        """Add the file references and the decision to `note`."""
        references = [
            FileReference(path, LineRangeChecksum(line, bytes.fromhex(checksums), occurrence_count))
            for path, line, checksums, occurrence_count in self.anchors
        ]
        file_references.insert_file_references(context.db, note.seq, references)
        if self.decision:
            tags, initial_outcome = self.decision
            outcomes.save_decision(context.db, note, tags, initial_outcome)


class RepeatEntry(NoteStateEntry):
    """A repeat of a note that is earlier in the log."""

    note: NoteSyncKey

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        if note := find_note_by_sync_key(context.db, context.project_id, self.note):
            self.confirm_note(context, note)
            self.save_details(context, note)
