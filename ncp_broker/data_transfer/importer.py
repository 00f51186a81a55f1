"""The rules for importing each kind of record. An existing record is left unchanged, so an import can be repeated."""

import re

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME
from ncp_broker.data_transfer.chat_schemas import ChatRecord
from ncp_broker.data_transfer.message_schemas import DeliveryRecord, MessageRecord
from ncp_broker.data_transfer.note_schemas import EdgeRecord, NoteAuthorRecord, NoteRecord
from ncp_broker.data_transfer.row_writer import ColumnValues, RowWriter
from ncp_broker.data_transfer.trust_schemas import (
    EvidenceRecord,
    IdentityRecord,
    MemoRecord,
    OutcomeRecord,
    ReputationRecord,
)
from ncp_broker.data_transfer.validated_record import ValidatedRecord, mask_transferred_text
from ncp_broker.identity import keys, registry, signatures
from ncp_broker.identity.signatures import SignedContent
from ncp_broker.messaging import deliveries, message_signatures
from ncp_broker.messaging.delivery_states import DeliveryState
from ncp_broker.notes import note_listing, note_records, note_signing, note_writer
from ncp_broker.notes.note_records import Note
from ncp_broker.notes.note_writer import TokenizedContent
from ncp_broker.services import identities
from ncp_broker.store import note_authors, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.note_authors import NoteAuthor
from ncp_sidecar.errors import ErrorCode, Refusal

_PROJECT_SCOPED_CHAT_KEY = re.compile(r"^(named|user|local|remote):\d+")  # the number is a project id
_PROXY_CHAT_KEY = re.compile(r"remote:\d+:[^:]*:[^:]+")


class RecordImporter:
    """Imports records within one transaction. `source_project_id` is set for records that arrive through sync."""

    def __init__(
        self,
        db: DatabaseConnection,
        project_id: int,
        *,
        use_current_project: bool,
        require_signatures: bool,
        source_project_id: int | None = None,
    ) -> None:
        self._db = db
        self._row_writer = RowWriter(db, project_id, use_current_project=use_current_project)
        self._require_signatures = require_signatures
        self._source_project_id = source_project_id

    def import_record(self, validated_record: ValidatedRecord) -> bool:
        """Store a record, and return False if the store already had it."""
        record = validated_record.record
        row = self._row_writer.build_row(record)
        match record:
            case NoteRecord() if validated_record.tokenized_content:
                return self._import_note(record, validated_record.tokenized_content, row)
            case NoteAuthorRecord():
                (note,) = note_listing.list_notes_by_seq(self._db, [row["note"]])
                return self.import_note_author(note, record, row["chat"])
            case EdgeRecord():
                return self._import_edge(record, row)
            case IdentityRecord():
                return self._import_identity(record, row)
            case ChatRecord():
                return self._import_chat(record, row)
            case MessageRecord():
                return self._import_message(record, row)
            case DeliveryRecord():
                return self._import_delivery(record, row)
            case OutcomeRecord() | EvidenceRecord() | ReputationRecord() | MemoRecord() if self._require_signatures:
                raise _create_signature_error(f"an exported `{record.kind}` record carries none")
        return self._row_writer.insert_row(record, row)

    def import_note_author(self, note: Note, record: NoteAuthorRecord, chat_id: int | None) -> bool:
        """Add an author to `note`, or merge the record into the known one. Return whether the author is new."""
        author = NoteAuthor(
            created_at=record.created_at,
            chat_id=chat_id,
            name=record.author,
            src=record.src,
            base_trust=record.base_trust,
            layer=record.layer,
            drift=record.drift,
            signer=self._verify_author_signer(note, record),
            signature=record.signature,
            files=record.files,
            edge_types=list(record.edge_types),
        )
        if known_author := note_authors.find_author_by_key(self._db, note.seq, author.key):
            note_authors.update_author(self._db, note.seq, known_author, author)
            return False
        note_authors.insert_author(self._db, note.seq, author)
        return True

    def verify_note_signer(self, note: NoteRecord) -> str | None:
        """Return the id of the identity whose signature on `note` is valid, or None if there is none."""
        if not (note.signature or self._require_signatures):
            return None
        content = note_signing.build_signed_note(
            author=note.author,
            raw_content=note.original or note.content,
            pipeline=note.pipeline or "",
            src=note.src,
            layer=note.layer,
            claimed_signer=note.signer,
        )
        return self._verify_signer(content, note.signature)

    def _verify_author_signer(self, note: Note, record: NoteAuthorRecord) -> str | None:
        if not (record.signature or self._require_signatures):
            return None
        content = note_signing.build_signed_note(
            author=record.author,
            raw_content=note_records.get_written_content(self._db, note),
            pipeline=note.pipeline,
            src=record.src,
            layer=record.layer,
            claimed_signer=record.signer,
        )
        return self._verify_signer(content, record.signature)

    def _verify_signer(self, content: SignedContent, signature: str | None) -> str | None:
        """Verify `signature` again, because the `signer` field of a record is untrusted."""
        result = signatures.sign_or_verify_content(self._db, content, signature, can_sign=False, is_required=False)
        if self._require_signatures and not result.signer:
            raise _create_signature_error(result.error or "the record has none")
        return result.signer

    def _import_note(self, note: NoteRecord, content: TokenizedContent, row: ColumnValues) -> bool:
        existing_note = note_records.get_note_in_pipeline(self._db, row["project"], note.pipeline or "", note.id)
        if existing_note:
            stored_content = note_records.get_note_content(self._db, existing_note)
            if stored_content != content.content and mask_transferred_text(stored_content) != content.content:
                raise Refusal(
                    f"A note with different content already has the id {note.id}. Give this record a new `id`.",
                    ErrorCode.ALREADY_EXISTS,
                )
            return False
        row["signer"] = self.verify_note_signer(note)
        self._row_writer.insert_row(note, row, {"length": len(content.content), "digest": content.digest})
        note_writer.insert_note_content(self._db, self._db.last_insert_rowid(), content)
        return True

    def _import_edge(self, edge: EdgeRecord, row: ColumnValues) -> bool:
        if row["src"] == row["dst"]:
            raise Refusal("The `src` and `dst` of an edge must be different notes.", ErrorCode.INVALID_RECORD)
        return self._row_writer.insert_row(edge, row, edge.split_weight())

    def _import_identity(self, identity: IdentityRecord, row: ColumnValues) -> bool:
        if keys.compute_identity_id(identity.public_key) != identity.id:
            raise Refusal("The identity's `id` does not match its `public_key`.", ErrorCode.INVALID_RECORD)
        source_project_id = self._source_project_id
        if not source_project_id and identity.via:
            source_project_id = self._row_writer.resolve_project_id(identity.via)
        revoked_at = identity.revoked_at or tombstones.find_revocation_time(self._db, identity.id)
        # A key from another machine may share its label with a local one.
        if not (source_project_id or revoked_at or registry.find_identity(self._db, identity.id)):
            registry.check_label_available(self._db, identity.label)
        is_new = self._row_writer.insert_row(identity, row, {"source_project": source_project_id})
        if revoked_at:
            identities.revoke_identity(self._db, identity.id, revoked_at)
        return is_new

    def _import_chat(self, chat: ChatRecord, row: ColumnValues) -> bool:
        """Import a chat as closed. It reopens if its host resumes it."""
        key = _PROJECT_SCOPED_CHAT_KEY.sub(rf"\1:{row['project']}", chat.key)
        if chat_records.get_chat_by_key(self._db, key):
            key = f"imported:{chat.address}"
        row["key"] = key
        # Messages to a chat with a `machine` are routed by its proxy key, so any other key makes it local.
        row["machine"] = chat.machine if _PROXY_CHAT_KEY.fullmatch(key) else ""
        if chat.agent == LOCAL_MODEL_AGENT_NAME:
            row["closed_at"] = None
        else:
            row["closed_at"] = chat.closed_at or min(chat.seen_at, self._db.clock())
        return self._row_writer.insert_row(chat, row)

    def _import_message(self, message: MessageRecord, row: ColumnValues) -> bool:
        row["signer"] = None
        sender = chat_records.get_chat_by_id(self._db, row["sender"]) if row["sender"] else None
        if sender and sender.agent != LOCAL_MODEL_AGENT_NAME:
            content = message_signatures.build_signed_content(
                author=sender.agent,
                message_type=message.type,
                target=message.target,
                text=message.text,
                pipeline=message.pipeline or "",
                claimed_signer=message.signer,
            )
            row["signer"] = self._verify_signer(content, message.signature)
        return self._row_writer.insert_row(message, row)

    def _import_delivery(self, delivery: DeliveryRecord, row: ColumnValues) -> bool:
        """Import a delivery unless its message already has one at that index. A shown one is queued again."""
        existing_count = self._db.execute("SELECT count(*) FROM deliveries WHERE message = ?", (row["message"],)).get
        if existing_count > delivery.place:
            return False
        if delivery.state == DeliveryState.SHOWN:
            row["state"] = DeliveryState.QUEUED
        self._row_writer.insert_row(delivery, row)
        if row["state"] == DeliveryState.QUEUED:
            deliveries.reassign_queued_deliveries(self._db, row["project"], delivery.agent)
        self._db.publish_after_commit(deliveries.DEADLINES_TOPIC)
        return True


def _create_signature_error(reason: str) -> Refusal:
    return Refusal(
        f"Signatures are required, but {reason}. "
        "If you trust the record, disable `identity.require_signatures` while you import it.",
        ErrorCode.SIGNATURE_REQUIRED,
    )
