"""Recognition of the records in an export that were erased after it was written, which an import skips."""

from collections.abc import Hashable

import cachetools

from ncp_broker.data_transfer.chat_schemas import ChatRecord, TurnRecord
from ncp_broker.data_transfer.column_mappings import ForeignKeyMapping
from ncp_broker.data_transfer.export_record import ExportRecord, list_column_mappings
from ncp_broker.data_transfer.message_schemas import DeliveryRecord, MessageRecord
from ncp_broker.data_transfer.note_schemas import NoteAuthorRecord, NoteRecord
from ncp_broker.data_transfer.row_writer import RowWriter
from ncp_broker.data_transfer.trust_schemas import MemoRecord, OutcomeRecord
from ncp_broker.store import tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.tombstones import RecordKey, TombstoneKind

type RecordReference = tuple[str, Hashable]  # the kind of a record, and the value by which other records reference it


@cachetools.cached(cachetools.LRUCache(maxsize=8))
def _get_skipped_references(client_id: str) -> set[RecordReference]:
    """Return the set that all the batches of one client's import share."""
    return set()


class ErasedRecordFilter:
    """Finds the erased records in one batch of the import that the client `client_id` is sending."""

    def __init__(self, db: DatabaseConnection, row_writer: RowWriter, client_id: str) -> None:
        self._db = db
        self._row_writer = row_writer
        self._skipped_references = _get_skipped_references(client_id)
        self._has_tombstones = bool(tombstones.get_last_tombstone_seq(db))

    def should_skip_record(self, record: ExportRecord) -> bool:
        """Return whether `record` was erased, or depends on a record that was skipped."""
        if not self._has_tombstones or not (self._has_tombstone(record) or self._depends_on_skipped_record(record)):
            return False
        self._skipped_references.add((record.kind, _get_reference_value(record)))
        return True

    def _has_tombstone(self, record: ExportRecord) -> bool:
        key = get_tombstone_key(record)
        if not key:
            return False
        root = record.note[0] if isinstance(record, NoteAuthorRecord) else vars(record)["project"]
        return tombstones.is_record_erased(self._db, self._row_writer.resolve_project_id(root), key)

    def _depends_on_skipped_record(self, record: ExportRecord) -> bool:
        if not self._skipped_references:
            return False
        for mapping in list_column_mappings(type(record)):
            if not isinstance(mapping.conversion, ForeignKeyMapping):
                continue
            # Without its chat, a delivery would go to the next chat that has the same name.
            is_required = type(record).model_fields[mapping.attribute_name].is_required()
            reference = (mapping.conversion.entity_name, getattr(record, mapping.attribute_name))
            if (is_required or isinstance(record, DeliveryRecord)) and reference in self._skipped_references:
                return True
        return False


def get_tombstone_key(record: ExportRecord) -> RecordKey | None:
    """Return the key under which an erasure of `record` is recorded, or None if its kind has no tombstones."""
    match record:
        case NoteRecord() | TurnRecord():
            return RecordKey.from_columns(
                TombstoneKind(record.kind), record.id, record.pipeline or "", record.created_at
            )
        case NoteAuthorRecord():
            _root, pipeline, note_id = record.note
            return RecordKey.from_columns(TombstoneKind.NOTE, note_id, pipeline, record.created_at)
        case MemoRecord():
            return RecordKey.from_columns(
                TombstoneKind.MEMO, record.written_by, record.pipeline or "", record.created_at
            )
        case ChatRecord():
            return RecordKey.from_columns(TombstoneKind.CHAT, record.address, "", record.created_at)
        case OutcomeRecord():
            return RecordKey.from_columns(TombstoneKind.OUTCOME, record.id, "", record.at)
        case MessageRecord():
            return RecordKey(TombstoneKind.MESSAGE, record.id)
    return None


def _get_reference_value(record: ExportRecord) -> Hashable:
    match record:
        case NoteRecord():
            return record.project, record.pipeline or "", record.id
        case TurnRecord():
            return record.project, record.pipeline or "", record.agent, record.id
        case MemoRecord():
            return record.project, record.pipeline or "", record.signature
        case ChatRecord():
            return record.address
        case MessageRecord():
            return record.id
        case DeliveryRecord():
            return record.message, record.place
    return None
