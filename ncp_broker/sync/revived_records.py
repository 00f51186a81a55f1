"""Recognition of inbound entries that would undo an erasure or a revocation, and the changes that repair the log.

The log has such entries after the server was restored, or if a record was erased while its project was not shared.
"""

from typing import override

from ncp_broker.data_transfer import erased_records
from ncp_broker.data_transfer.note_schemas import NoteRecord
from ncp_broker.data_transfer.trust_schemas import IdentityRecord, OutcomeRecord
from ncp_broker.identity import registry
from ncp_broker.services import identities
from ncp_broker.store import tombstones
from ncp_broker.store.tombstones import RecordKey, TombstoneKind
from ncp_broker.sync.author_entries import AuthorEntry
from ncp_broker.sync.entries import SyncMachine
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext
from ncp_broker.sync.message_entries import MessageEntry
from ncp_broker.sync.note_entries import ExportRecordEntry, NoteEntry


class SentMessageEntry(EntryHandler):
    """A message that this machine sent. It is read back only to find out whether it has been erased since."""

    id: str

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        pass


def discard_if_erased(context: InboundContext, handler: EntryHandler) -> bool:
    """Return whether the entry's record was erased here. If this machine may erase it everywhere, reply with that."""
    key = _get_record_key(handler)
    if not key or not tombstones.is_record_erased(context.db, context.project_id, key):
        return False
    if key.kind == TombstoneKind.NOTE:  # a tombstone stands for one author, and an erased note has one for each
        context.add_reply("erasure", ["author", key.pipeline, key.name, key.created_at_microseconds])
    elif key.kind == TombstoneKind.OUTCOME:
        context.add_reply("erasure", [key.kind, key.name, key.created_at_microseconds])
    elif isinstance(handler, SentMessageEntry):
        context.add_reply("erasure", [key.kind, key.name])
    return True


def repeat_revocation(context: InboundContext, handler: EntryHandler) -> None:
    """If the applied entry has a revoked identity as valid, keep that revoked, and reply with the revocation."""
    record = handler.validated_record.record if isinstance(handler, ExportRecordEntry) else None
    if not isinstance(record, IdentityRecord) or record.revoked_at:
        return
    identity = registry.require_identity(context.db, record.id)
    if revoked_at := identity.revoked_at or tombstones.find_revocation_time(context.db, record.id):
        identities.revoke_identity(context.db, record.id, revoked_at)
        context.add_reply("identity", [record.id])


def _get_record_key(handler: EntryHandler) -> RecordKey | None:
    if isinstance(handler, MessageEntry | SentMessageEntry):
        return RecordKey(TombstoneKind.MESSAGE, handler.id)
    if isinstance(handler, AuthorEntry):
        pipeline, note_id, author_key = handler.author_key
        return RecordKey(TombstoneKind.NOTE, note_id, pipeline, author_key)
    if not isinstance(handler, NoteEntry | ExportRecordEntry):
        return None
    record = handler.validated_record.record
    return erased_records.get_tombstone_key(record) if isinstance(record, NoteRecord | OutcomeRecord) else None
