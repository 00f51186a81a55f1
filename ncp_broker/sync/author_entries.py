"""The inbound entry for one author of a repeated note."""

from typing import Self, override

from ncp_broker.data_transfer.column_mappings import CURRENT_PROJECT_PLACEHOLDER
from ncp_broker.data_transfer.note_schemas import NoteAuthorRecord
from ncp_broker.data_transfer.validated_record import ValidatedRecord
from ncp_broker.store import note_authors
from ncp_broker.sync.entries import LogEntry, NoteSyncKey, SyncMachine, convert_to_microseconds
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext, find_note_by_sync_key


class AuthorEntry(EntryHandler):
    """An author of a note that is earlier in the log. It has a subject of its own, so it can be erased alone."""

    note: NoteSyncKey
    record: NoteAuthorRecord

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        placeholder_reference = (CURRENT_PROJECT_PLACEHOLDER, "", "")  # the note is found by its sync key instead
        fields = {**entry.body, "kind": entry.kind, "note": placeholder_reference, "chat": None}
        return cls.model_validate({"note": entry.body.get("note"), "record": ValidatedRecord(fields).record})

    @property
    def author_key(self) -> NoteSyncKey:
        """The key by which an erasure identifies the author."""
        return self.note._replace(created_at_microseconds=convert_to_microseconds(self.record.created_at))

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        note = find_note_by_sync_key(context.db, context.project_id, self.note)
        if not note:
            return
        if note_authors.has_local_author(context.db, note.seq):  # only this store knows the first author's chat
            note_authors.insert_implicit_authors(context.db, note.seq)
        context.importer.import_note_author(note, self.record, chat_id=None)
