"""Conversion of the outbox's changes to log entries."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.data_transfer import exporter
from ncp_broker.data_transfer.validated_record import mask_transferred_text
from ncp_broker.embedding.model_files import MODEL_REVISION
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync import outbox, remote_chats
from ncp_broker.sync.entries import (
    MAX_PAGE_BYTES,
    EntryKind,
    LogEntry,
    NoteSyncKey,
    build_entry_subject,
    convert_to_microseconds,
)
from ncp_sidecar.jsonrpc import JsonObject

# An absolute, home-relative or parent-relative path, or a URI. It would disclose this machine's directories.
_EXTERNAL_PATH_PATTERN = re.compile(r"\s*(?:[/\\~]|[A-Za-z]:[/\\]|[A-Za-z]+:/)|(?:.*[/\\])?\.\.(?:[/\\]|$)")

_NOTE_RECORD_SQL = exporter.build_record_query(
    "note",
    "WHERE t.project = :project AND t.seq = :key",
    excluded_fields={"project", "chat", "credit", "reads", "is_doubted", "is_disputed"},  # disputes are entries
)
_AUTHOR_RECORD_SQL = exporter.build_record_query(
    "author",
    "WHERE t.note = :note AND CAST(t.created_at * 1000000 AS INTEGER) = :key",
    excluded_fields={"note", "chat"},
)
_OUTCOME_RECORD_SQL = exporter.build_record_query(
    "outcome", "WHERE t.project = :project AND t.id = :key", excluded_fields={"project", "chat"}
)
_IDENTITY_RECORD_SQL = exporter.build_record_query("identity", "WHERE t.id = :key", excluded_fields={"via"})


class OutgoingBatch(NamedTuple):
    """The entries to append, and the last outbox row that they cover."""

    entries: list[LogEntry]
    last_outbox_seq: int = 0


class _MessageRow(NamedTuple):
    """The columns of a message that its entry needs."""

    id: str
    type: str
    detail: str | None
    ref: str | None
    confidence: float | None
    pipeline: str
    signer: str | None
    signature: str | None
    text: str
    sender_id: int | None
    created_at: float
    ttl_seconds: float | None
    nmp_json: str


def build_outgoing_batch(db: DatabaseConnection, project_id: int, machine_id: str) -> OutgoingBatch:
    """Build entries for the oldest changes, up to a page's size. Identical changes produce one entry."""
    builder = _EntryBuilder(db, project_id, machine_id)
    entries: list[LogEntry] = []
    built_changes: set[tuple[EntryKind, str]] = set()
    total_bytes = 0
    last_outbox_seq = 0
    for change in outbox.list_oldest_changes(db, project_id):
        last_outbox_seq = change.seq
        if (change.kind, change.arguments) in built_changes:
            continue
        built_changes.add((change.kind, change.arguments))
        arguments = json.loads(change.arguments)
        entry = _BUILD_METHODS_BY_KIND[change.kind](builder, *arguments)
        if not entry:
            continue
        entries.append(entry)
        if change.kind == "note":
            built_changes.add(("repeat", change.arguments))
            # If the server has the note, it skips the entry, and only a repeat can update its state.
            is_repeated = entry.body["refreshed_at"] != entry.body["created_at"]
            if is_repeated and (repeat_entry := builder.build_repeat_entry(*arguments)):
                entries.append(repeat_entry)
        total_bytes += len(entry.body_json)
        if total_bytes > MAX_PAGE_BYTES:
            break
    return OutgoingBatch(entries, last_outbox_seq)


def _mask_stored_text(body: JsonObject, *field_names: str) -> None:
    """Mask the secrets in those fields of `body`, since the detector that accepted the record may have missed them."""
    for name in field_names:
        if body.get(name) and (masked_text := mask_transferred_text(body[name])) != body[name]:
            body[name] = masked_text
            if body.get("signature"):  # it covers the unmasked text
                body["signature"] = None


class _EntryBuilder:
    """Builds an entry from the current state of a record, or returns None if there is no longer anything to send.

    Each record is looked up within the project, so that no other project's data can leave the machine. The order of
    each body's fields is a stored format, because it is hashed into the deduplication key.
    """

    def __init__(self, db: DatabaseConnection, project_id: int, machine_id: str) -> None:
        self._db = db
        self._project_id = project_id
        self._machine_id = machine_id

    def build_identity_entry(self, identity_id: str) -> LogEntry | None:
        record_json = self._select_by_key(_IDENTITY_RECORD_SQL, identity_id)
        return LogEntry("identity", json.loads(record_json)) if record_json else None

    def build_note_entry(self, note_seq: int) -> LogEntry | None:
        note_key = self._find_note_key(note_seq)
        if not note_key:
            return None
        body = json.loads(self._select_by_key(_NOTE_RECORD_SQL, note_seq))
        _mask_stored_text(body, "content", "original")
        return LogEntry("note", body | self._build_note_details(note_seq), note_key.subject)

    def build_repeat_entry(self, note_seq: int) -> LogEntry | None:
        """Send all the state that a repeat can change, without the content. It replaces this machine's earlier one."""
        note_key = self._find_note_key(note_seq)
        if not note_key:
            return None
        sql = "SELECT src, base_trust, refreshed_at, signer, signature FROM notes WHERE seq = :key"
        src, base_trust, refreshed_at, signer, signature = self._select_by_key(sql, note_seq)
        body = {
            "note": note_key,
            "src": src,
            "base_trust": base_trust,
            "refreshed_at": refreshed_at,
            "signer": signer,
            "signature": signature,
        }
        return LogEntry("repeat", body | self._build_note_details(note_seq), note_key.subject)

    def build_author_entry(self, note_seq: int, author_key: int) -> LogEntry | None:
        """Send one author of a note. Its subject is the one that the note would have if it were the earliest."""
        note_key = self._find_note_key(note_seq)
        record_json = self._db.execute(_AUTHOR_RECORD_SQL, {"note": note_seq, "key": author_key}).get
        if not note_key or not record_json:
            return None
        body = json.loads(record_json)
        body |= {"note": note_key, "files": [path for path in body["files"] if not _EXTERNAL_PATH_PATTERN.match(path)]}
        subject = note_key._replace(created_at_microseconds=author_key).subject
        return LogEntry("author", body, subject, dependencies=(note_key.subject,))

    def build_vector_entry(self, passage_id: int) -> LogEntry | None:
        sql = "SELECT note, start, length(text), vector FROM passages JOIN vectors ON passage = id WHERE id = :key"
        row = self._select_by_key(sql, passage_id)
        if not row:
            return None
        note_seq, start, length, vector = row
        note_key = self._find_note_key(note_seq)
        if not note_key:
            return None
        body = {"note": note_key, "start": start, "length": length, "model": MODEL_REVISION[:8]}
        return LogEntry("vector", body, note_key.subject, vector=vector)

    def build_edge_entry(self, source_seq: int, edge_type: str, target_seq: int) -> LogEntry | None:
        sql = "SELECT weight FROM edges WHERE src = ? AND type = ? AND dst = ?"
        weight = self._db.execute(sql, (source_seq, edge_type, target_seq)).get
        source_key = self._find_note_key(source_seq)
        target_key = self._find_note_key(target_seq)
        if weight is None or not source_key or not target_key:
            return None
        body = {"src": source_key, "type": edge_type, "dst": target_key, "weight": weight}
        target_src = self._select_by_key("SELECT src FROM notes WHERE seq = :key", target_seq)
        if edge_type == "supersedes" and target_src == "user_verified":  # a model's edge would be `disputes`
            body["may_hide_user_note"] = True
        return LogEntry("edge", body, dependencies=(source_key.subject, target_key.subject))

    def build_dispute_entry(self, note_seq: int, nonce: int | None) -> LogEntry | None:
        """Send the note's dispute flag. `nonce` distinguishes a second dispute from a resent first one."""
        note_key = self._find_note_key(note_seq)
        if not note_key:
            return None
        is_disputed = bool(self._select_by_key("SELECT is_disputed FROM notes WHERE seq = :key", note_seq))
        return LogEntry("dispute", {"note": note_key, "is_disputed": is_disputed, "nonce": nonce}, note_key.subject)

    def build_outcome_entry(self, outcome_id: str) -> LogEntry | None:
        record_json = self._select_by_key(_OUTCOME_RECORD_SQL, outcome_id)
        if not record_json:
            return None
        body = json.loads(record_json)
        _mask_stored_text(body, "note")
        return LogEntry(
            "outcome", body, build_entry_subject("outcome", outcome_id, convert_to_microseconds(body["at"]))
        )

    def build_evidence_entry(self, evidence_seq: int) -> LogEntry | None:
        sql = "SELECT note, kind, source, author, amount FROM evidence WHERE project = :project AND seq = :key"
        row = self._select_by_key(sql, evidence_seq)
        if not row:
            return None
        note_seq, kind, source, author, amount = row
        note_key = self._find_note_key(note_seq) if note_seq else None
        if note_seq and not note_key:
            return None
        body = {"type": kind, "source": source, "author": author, "amount": amount, "note": note_key}
        return LogEntry("evidence", body, dependencies=(note_key.subject,) if note_key else ())

    def build_erasure_entry(self, record_kind: str, *key_parts: Any) -> LogEntry:
        if record_kind == "message":
            return self._build_message_erasure_entry(*key_parts)
        if record_kind in ("note", "author"):
            subject = NoteSyncKey(*key_parts).subject
        else:
            subject = build_entry_subject(record_kind, *key_parts)
        return LogEntry("erasure", {record_kind: key_parts}, subject)

    def build_message_entry(self, message_seq: int, delivery_id: int | None) -> LogEntry | None:
        """Send a local chat's message to a remote recipient. Without `delivery_id`, it is an unaddressed handoff."""
        message = self._find_message(message_seq)
        if not (message and message.sender_id):
            return None
        sender = chat_records.get_chat_by_id(self._db, message.sender_id)
        if sender.machine:
            return None
        recipient_machine_id = recipient_address = None
        if delivery_id:
            recipient = self._find_queued_recipient(delivery_id)
            if not (recipient and recipient.machine):
                return None
            recipient_machine_id, recipient_address = remote_chats.get_remote_address(recipient)
        body = {
            "id": message.id,
            "type": message.type,
            "detail": message.detail,
            "ref": message.ref,
            "confidence": message.confidence,
            "pipeline": message.pipeline,
            "signer": message.signer,
            "signature": message.signature,
            "text": message.text,
            "sender": remote_chats.serialize_chat_identity(self._db, sender),
            "to": recipient_address,
            "ttl": message.ttl_seconds,
            "nmp": json.loads(message.nmp_json),
        }
        subject = build_entry_subject("message", message.id, self._machine_id)
        age_seconds = max(0.0, self._db.clock() - message.created_at)
        return LogEntry("message", body, subject, recipient_machine_id, age_seconds=age_seconds)

    def build_receipt_entry(self, message_id: str, sender_machine_id: str, address: str, state: str) -> LogEntry:
        return LogEntry("receipt", {"message": message_id, "to": address, "state": state}, recipient=sender_machine_id)

    def build_takeover_entry(self, message_seq: int, nonce: int | None) -> LogEntry | None:
        """Announce that a local chat of the project has taken a handoff."""
        sql = """
            SELECT m.id, m.sender, h.assignee, h.is_waiting FROM handoffs h JOIN messages m ON m.seq = h.message
            WHERE m.project = :project AND m.seq = :key
        """
        row = self._select_by_key(sql, message_seq)
        if not row:
            return None
        message_id, sender_id, assignee_id, is_waiting = row
        assignee = chat_records.get_chat_by_id(self._db, assignee_id) if assignee_id else None
        if not assignee or assignee.machine or assignee.project != self._project_id:
            return None
        sender = chat_records.get_chat_by_id(self._db, sender_id)
        sender_machine_id = self._machine_id
        if sender.machine:
            sender_machine_id, _address = remote_chats.get_remote_address(sender)
        body = {
            "message": message_id,
            "taker": remote_chats.serialize_chat_identity(self._db, assignee),
            "is_waiting": bool(is_waiting),
            "nonce": nonce,
        }
        return LogEntry("taking", body, dependencies=(build_entry_subject("message", message_id, sender_machine_id),))

    def _build_note_details(self, note_seq: int) -> JsonObject:
        """Return the fields that `note` and `repeat` entries share. Paths outside the project are omitted."""
        paths = self._db.execute("SELECT path FROM note_files WHERE note = ?", (note_seq,))
        details: JsonObject = {"files": [path for (path,) in paths if not _EXTERNAL_PATH_PATTERN.match(path)]}
        sql = "SELECT path, line, hex(checksums), occurrence_count FROM file_references WHERE note = ?"
        details["anchors"] = [
            (path, *checksum_fields)
            for path, *checksum_fields in self._db.execute(sql, (note_seq,))
            if not _EXTERNAL_PATH_PATTERN.match(path)
        ]
        if decision := self._select_by_key("SELECT tags, initial_outcome FROM decisions WHERE note = :key", note_seq):
            tags_json, initial_outcome = decision
            details["decision"] = [json.loads(tags_json), initial_outcome]
        return details

    def _build_message_erasure_entry(self, message_id: str, erasing_machine_id: str | None = None) -> LogEntry:
        """Put the machine that erased the message in the subject, so that it matches only if that machine sent it."""
        machine_id = erasing_machine_id or self._machine_id
        body: JsonObject = {"message": [message_id]}
        if machine_id != self._machine_id:
            body["machine"] = machine_id
        return LogEntry("erasure", body, build_entry_subject("message", message_id, machine_id))

    def _select_by_key(self, sql: str, key: int | str) -> Any:
        """Return the only row of `sql`, or its value if it has one column. Return None if there is no row."""
        return self._db.execute(sql, {"project": self._project_id, "all": False, "key": key}).get

    def _find_note_key(self, note_seq: int) -> NoteSyncKey | None:
        sql = "SELECT pipeline, id, created_at FROM notes WHERE project = :project AND seq = :key"
        row = self._select_by_key(sql, note_seq)
        if not row:
            return None
        pipeline, note_id, created_at = row
        return NoteSyncKey(pipeline, note_id, convert_to_microseconds(created_at))

    def _find_message(self, message_seq: int) -> _MessageRow | None:
        sql = """
            SELECT id, type, detail, ref, confidence, pipeline, signer, signature, text, sender AS sender_id,
                   created_at, expires_at - created_at AS ttl_seconds, nmp AS nmp_json
            FROM messages WHERE project = ? AND seq = ?
        """
        return self._db.fetch_one(_MessageRow, sql, (self._project_id, message_seq))

    def _find_queued_recipient(self, delivery_id: int) -> Chat | None:
        chat_id = self._select_by_key("SELECT chat FROM deliveries WHERE id = :key AND state = 'queued'", delivery_id)
        return chat_records.get_chat_by_id(self._db, chat_id) if chat_id else None


# Keyed by `outbox.kind`. Each method takes the elements of `outbox.arguments`, in order.
_BUILD_METHODS_BY_KIND: dict[EntryKind, Callable[..., LogEntry | None]] = {
    "identity": _EntryBuilder.build_identity_entry,
    "note": _EntryBuilder.build_note_entry,
    "repeat": _EntryBuilder.build_repeat_entry,
    "author": _EntryBuilder.build_author_entry,
    "vector": _EntryBuilder.build_vector_entry,
    "edge": _EntryBuilder.build_edge_entry,
    "dispute": _EntryBuilder.build_dispute_entry,
    "outcome": _EntryBuilder.build_outcome_entry,
    "evidence": _EntryBuilder.build_evidence_entry,
    "erasure": _EntryBuilder.build_erasure_entry,
    "message": _EntryBuilder.build_message_entry,
    "receipt": _EntryBuilder.build_receipt_entry,
    "taking": _EntryBuilder.build_takeover_entry,
}
