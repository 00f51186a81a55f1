"""Inbound entries that erase a note, one of its authors, an outcome or a message."""

from typing import override

from ncp_broker.chats import chat_records
from ncp_broker.data_transfer.field_types import RecordId, RecordName
from ncp_broker.store import erasure_targets, projects, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget
from ncp_broker.store.tombstones import RecordKey, Tombstone, TombstoneKind
from ncp_broker.sync import remote_chats, shared_erasures
from ncp_broker.sync.entries import NoteSyncKey, SyncMachine, convert_to_microseconds
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext, find_note_by_sync_key
from ncp_broker.trust import outcomes


class ErasureEntry(EntryHandler):
    """An erasure on another machine. It needs its own transaction, so the replicator runs it before its page."""

    note: NoteSyncKey | None = None
    author: NoteSyncKey | None = None  # of a note, which stays if it has another
    outcome: tuple[RecordId, int] | None = None  # its id, and its creation time in microseconds
    message: tuple[RecordId] | None = None
    machine: RecordName | None = None  # the id of the machine that erased `message`, if another one resends the entry

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        """Record the erasure, even of a record that this machine never had, so that it can be sent again."""
        if note_key := self.note or self.author:
            arguments: list[object] = ["note" if self.note else "author", *note_key]
            pipeline, note_id, created_at_microseconds = note_key
            _insert_tombstone(context, RecordKey(TombstoneKind.NOTE, note_id, pipeline, created_at_microseconds))
        elif self.outcome:
            arguments = ["outcome", *self.outcome]
            outcome_id, created_at_microseconds = self.outcome
            _insert_tombstone(context, RecordKey(TombstoneKind.OUTCOME, outcome_id, "", created_at_microseconds))
        elif self.message:  # it gets no tombstone here, because the erasure is void unless it is the sender's
            arguments = ["message", *self.message, self.machine or source.id]
        else:
            return
        shared_erasures.insert_shared_erasure(context.db, context.project_id, arguments)

    def resolve_erasure_target(
        self, db: DatabaseConnection, project_id: int, source: SyncMachine
    ) -> ErasureTarget | None:
        """Return the local record to erase, if there is one. Only the sender's machine may erase a message."""
        root = projects.get_project_root(db, project_id)
        if self.note and (note := find_note_by_sync_key(db, project_id, self.note)):
            return ErasureTarget(ErasureKind.NOTE, root, note.id, note.pipeline)
        if self.author:
            pipeline, _note_id, author_key = self.author
            note_id = self.author.unsuffixed_id
            target = ErasureTarget(ErasureKind.NOTE_AUTHOR, root, note_id, pipeline, author_key=author_key)
            return target if erasure_targets.has_note_author(db, target) else None
        if self.outcome:
            outcome_id, created_at_microseconds = self.outcome
            created_at = outcomes.find_outcome_creation_time(db, project_id, outcome_id)
            if created_at and convert_to_microseconds(created_at) == created_at_microseconds:
                return ErasureTarget(ErasureKind.OUTCOME, root, outcome_id)
        elif self.message:
            (message_id,) = self.message
            if _is_message_from_machine(db, project_id, message_id, source._replace(id=self.machine or source.id)):
                return ErasureTarget.from_message_ids([message_id])
        return None


def _insert_tombstone(context: InboundContext, key: RecordKey) -> None:
    db = context.db
    if not tombstones.is_record_erased(db, context.project_id, key):
        digest = key.compute_digest(projects.get_project_uid(db, context.project_id))
        tombstones.insert_tombstones(db, [Tombstone(key.kind, digest, db.clock())])


def _is_message_from_machine(db: DatabaseConnection, project_id: int, message_id: str, machine: SyncMachine) -> bool:
    sender_id = db.execute("SELECT sender FROM messages WHERE project = ? AND id = ?", (project_id, message_id)).get
    return bool(sender_id) and remote_chats.is_chat_on_machine(chat_records.get_chat_by_id(db, sender_id), machine)
