"""Parsing and application of one page of the server's log."""

from collections.abc import Sequence
from typing import NamedTuple

import apsw
from pydantic import ValidationError

from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureTarget
from ncp_broker.store.outbox_position import get_last_outbox_seq
from ncp_broker.sync import message_entries, note_entries, outbox, remote_chats, revived_records, shared_projects
from ncp_broker.sync.author_entries import AuthorEntry
from ncp_broker.sync.entries import EntryKind, LogEntry, LogPage, SyncMachine
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext
from ncp_broker.sync.erasure_entries import ErasureEntry
from ncp_broker.sync.note_state import RepeatEntry
from ncp_sidecar.errors import ErrorCode, Refusal

HANDLER_TYPES_BY_KIND: dict[EntryKind, type[EntryHandler]] = {
    "identity": note_entries.ExportRecordEntry,
    "note": note_entries.NoteEntry,
    "repeat": RepeatEntry,
    "author": AuthorEntry,
    "vector": note_entries.VectorEntry,
    "edge": note_entries.EdgeEntry,
    "dispute": note_entries.DisputeEntry,
    "outcome": note_entries.ExportRecordEntry,
    "evidence": note_entries.EvidenceEntry,
    "erasure": ErasureEntry,
    "message": message_entries.MessageEntry,
    "receipt": message_entries.ReceiptEntry,
    "taking": message_entries.HandoffTakeoverEntry,
}
# How the messaging entries that this machine wrote are read back. None omits them.
_OWN_HANDLER_TYPES_BY_KIND: dict[EntryKind, type[EntryHandler] | None] = {
    "message": revived_records.SentMessageEntry,
    "receipt": None,
    "taking": None,
}


class ParsedEntry(NamedTuple):
    """A validated entry, or the reason for its rejection, with the machine that wrote it."""

    handler: EntryHandler | Refusal
    source_machine: SyncMachine


def parse_log_page(page: LogPage, local_machine_id: str) -> list[ParsedEntry]:
    """Validate the entries of `page`, omitting the receipts and takeovers that this machine wrote."""
    machines_by_id = {
        machine.id: machine._replace(name=remote_chats.get_machine_name(machine)) for machine in page.machines
    }
    parsed_entries = []
    for entry in page.entries:
        handler_type = HANDLER_TYPES_BY_KIND.get(entry.kind)
        if entry.machine_id == local_machine_id and entry.kind in _OWN_HANDLER_TYPES_BY_KIND:
            handler_type = _OWN_HANDLER_TYPES_BY_KIND[entry.kind]
            if not handler_type:
                continue
        source = machines_by_id.get(entry.machine_id) or SyncMachine(entry.machine_id, "unknown", "[]", 0)
        parsed_entries.append(ParsedEntry(_parse_entry(entry, handler_type), source))
    return parsed_entries


def list_erasure_targets(
    db: DatabaseConnection, project_id: int, parsed_entries: Sequence[ParsedEntry]
) -> list[ErasureTarget]:
    """Return the local records that `parsed_entries` erase.

    Erase them before calling `apply_entries`. The order is safe, because the server has emptied every other entry on
    the same subjects.
    """
    targets = [
        handler.resolve_erasure_target(db, project_id, source)
        for handler, source in parsed_entries
        if isinstance(handler, ErasureEntry)
    ]
    return [target for target in targets if target]


def apply_entries(
    db: DatabaseConnection, project_id: int, settings: Settings, parsed_entries: Sequence[ParsedEntry]
) -> None:
    """Apply `parsed_entries` in order. A rejected entry is counted, and does not block the others."""
    context = InboundContext(db, project_id, settings, get_last_outbox_seq(db))
    for handler, source in parsed_entries:
        if isinstance(handler, Refusal):
            _record_rejection(context, source, handler)
            continue
        if revived_records.discard_if_erased(context, handler):
            continue
        try:
            handler.apply_entry(context, source)
            revived_records.repeat_revocation(context, handler)
        except (Refusal, apsw.ConstraintError) as error:
            _record_rejection(context, source, error)
    outbox.delete_replicated_changes(db, project_id, context.last_local_outbox_seq)
    for kind, arguments_json in context.replies:
        outbox.enqueue_change(db, project_id, kind, arguments_json)


def _parse_entry(entry: LogEntry, handler_type: type[EntryHandler] | None) -> EntryHandler | Refusal:
    if not handler_type:
        return Refusal("The entry has an unknown `kind`.", ErrorCode.INVALID_RECORD)
    try:
        return handler_type.parse_entry(entry)
    except ValidationError as error:
        return Refusal(f"The `{entry.kind}` entry has {error.error_count()} invalid fields.", ErrorCode.INVALID_RECORD)
    except Refusal as refusal:
        return refusal


def _record_rejection(context: InboundContext, source: SyncMachine, error: Exception) -> None:
    """Record the first sentence of `error`. The rest is advice for a local caller."""
    first_sentence = str(error).partition(". ")[0].rstrip(".")
    shared_projects.record_rejected_entry(context.db, context.project_id, f"From {source.name}: {first_sentence}.")
