"""Inbound log entries for messages from other machines, receipts for messages sent there, and handoff takeovers."""

from typing import Annotated, Literal, Self, override

from pydantic import Field

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import LOCAL_MODEL_AGENT_NAME, USER_AGENT_NAME, Chat
from ncp_broker.coordination import handoffs
from ncp_broker.data_transfer.field_types import NmpMessageJson, RecordId, RecordName, UnitInterval
from ncp_broker.data_transfer.validated_record import mask_transferred_text
from ncp_broker.identity import signatures
from ncp_broker.messaging import asks, deliveries, inbox, message_signatures, messages, sending
from ncp_broker.messaging.asks import Ask, AskOutcome
from ncp_broker.messaging.delivery_states import DeliveryEvent
from ncp_broker.messaging.messages import MessageType, OutgoingMessage, StoredMessage
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.sync import inbound_deliveries, outbox, remote_chats
from ncp_broker.sync.entries import LogEntry, SyncMachine
from ncp_broker.sync.entry_handler import EntryHandler, InboundContext
from ncp_broker.sync.remote_chats import RemoteChat
from ncp_broker.validation import input_validation
from ncp_broker.validation.secrets import masking
from ncp_sidecar import nmp
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import serialize_json

# Hook output includes message ids, so an id must not be able to contain words.
MessageId = Annotated[str, Field(pattern=r"^[a-z][0-9]{15}$")]
ReceiptState = Literal["shown", "acknowledged", "refused", "blocked", "gone", "expired"]

_DELIVERY_EVENT_BY_RECEIPT_STATE: dict[ReceiptState, DeliveryEvent] = {
    "shown": DeliveryEvent.REMOTE_SHOWN,
    "acknowledged": DeliveryEvent.REMOTE_ACKNOWLEDGED,
    "refused": DeliveryEvent.REMOTE_REFUSED,
    "blocked": DeliveryEvent.REMOTE_EXPIRED,
    "gone": DeliveryEvent.REMOTE_EXPIRED,
    "expired": DeliveryEvent.REMOTE_EXPIRED,
}
# A receipt carries only a state, so that no text from another machine appears in a message from NCP.
_FAILURE_TEXT_BY_RECEIPT_STATE: dict[ReceiptState, str] = {
    "refused": "was refused on that machine. It may have no line to you there, and a task needs one that its user drew",
    "blocked": "got no answer, because that chat is blocked",
    "gone": "got no answer, because that chat closed",
    "expired": "expired there, unread or unanswered",
}


class MessageEntry(EntryHandler):
    """A message from another machine to one recipient. If it is refused, that machine gets a receipt."""

    id: MessageId
    sender: RemoteChat
    to: RecordName | None  # an address on this machine, or None for an unaddressed handoff
    type: MessageType
    detail: Literal["question", "task", "review", "answered", "declined"] | None
    ref: RecordId | None
    confidence: UnitInterval | None
    pipeline: str
    ttl: Annotated[float, Field(gt=0, le=1e9)] | None
    signer: RecordName | None
    signature: str | None
    text: str
    nmp: NmpMessageJson
    age_seconds: float

    @classmethod
    @override
    def parse_entry(cls, entry: LogEntry) -> Self:
        return cls.model_validate(entry.body | {"age_seconds": max(0, entry.age_seconds)})

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        db = context.db
        if self.to is None:
            self._store_unaddressed_handoff(context, source)
        elif not inbound_deliveries.has_inbound_delivery(db, self.id, self.to):
            try:
                with db.open_savepoint():
                    self._deliver_message(context, source, self.to)
            except Refusal:
                receipt = serialize_json([self.id, source.id, self.to, "refused"])
                outbox.enqueue_change(db, context.project_id, "receipt", receipt)

    def _store_unaddressed_handoff(self, context: InboundContext, source: SyncMachine) -> None:
        if self.type == "handoff" and not messages.get_stored_message(context.db, self.id):
            sender = remote_chats.get_or_create_proxy_chat(context.db, context.project_id, source, self.sender)
            self._get_or_store_message(context, sender, "whoever comes")

    def _deliver_message(self, context: InboundContext, source: SyncMachine, address: str) -> None:
        db = context.db
        sender = remote_chats.get_or_create_proxy_chat(db, context.project_id, source, self.sender)
        if self.type == "answer":
            answered_ask = self._find_answered_ask(db, sender, source)
            recipient = chat_records.get_chat_by_id(db, answered_ask.asker)
        else:
            answered_ask = None
            recipient = self._resolve_recipient(context, sender, address)
        stored = self._get_or_store_message(context, sender, recipient.address)
        is_reassignable = context.settings.lines.default == "project" and self.detail != "task"
        delivery_id = deliveries.create_delivery(
            db, stored.seq, recipient, due_at=stored.expires_at, is_reassignable=is_reassignable
        )
        inbound_deliveries.record_inbound_delivery(db, delivery_id, source.id, address)
        if answered_ask:
            asks.record_answer(db, answered_ask, stored.seq, is_declined=self.detail == "declined")
        elif self.type == "ask":
            asks.create_ask(db, delivery_id, sender, recipient, context.settings)

    def _find_answered_ask(self, db: DatabaseConnection, sender: Chat, source: SyncMachine) -> Ask:
        """Return the ask to `sender`, or else to another chat on its machine, from which it may have taken over.

        An ask that ended here without a reply, as while sync was offline, still accepts its answer.
        """
        candidates = [
            ask
            for ask in asks.list_asks_by_id(db, self.ref or "")
            if ask.outcome not in asks.REPLY_OUTCOMES
            and remote_chats.is_chat_on_machine(chat_records.get_chat_by_id(db, ask.recipient), source)
        ]
        if not candidates:
            raise Refusal(f"The `ref` of answer {self.id} is not an unanswered ask.", ErrorCode.ASK_ENDED)
        return next((ask for ask in candidates if ask.recipient == sender.id), candidates[0])

    def _resolve_recipient(self, context: InboundContext, sender: Chat, address: str) -> Chat:
        db = context.db
        if address == USER_AGENT_NAME:
            chat: Chat | None = chat_records.get_or_create_user_chat(db, context.project_id)
        else:
            chat = chat_records.get_chat_by_address(db, address)
        if not chat or chat.machine or chat.project != context.project_id or chat.agent == LOCAL_MODEL_AGENT_NAME:
            raise Refusal(f"No local chat in this project has the address {address}.", ErrorCode.CHAT_NOT_FOUND)
        link_kind = ChatLinks(db, chat, context.settings).get_link_kind(sender)
        if not link_kind or (self.detail == "task" and link_kind != "drawn"):
            raise Refusal(f"{sender.address} has no line to {address} that allows this message.", ErrorCode.NO_LINE)
        sending.check_sender_reputation(db, sender, [chat], context.settings)
        return chat

    def _get_or_store_message(self, context: InboundContext, sender: Chat, recipient_label: str) -> StoredMessage:
        """Store the message once, although it has one entry for each recipient."""
        db = context.db
        if stored := messages.get_stored_message(db, self.id):
            if stored.sender != sender.id:
                raise Refusal(f"A message from another sender has the id {self.id}.", ErrorCode.ALREADY_EXISTS)
            return stored
        message = self._build_validated_message()
        self._verify_signature(context, message)
        stored = messages.store_message(db, context.project_id, sender, message, recipient_label)
        if self.type == "handoff":
            handoffs.create_handoff(db, self.id)
        return stored

    def _build_validated_message(self) -> OutgoingMessage:
        is_review = self.detail == "review"  # its text includes a diff
        max_text_bytes = 2 * input_validation.MAX_NOTE_BYTES if is_review else input_validation.MAX_MESSAGE_BYTES
        input_validation.validate_size_and_encoding("text", self.text, max_text_bytes)
        metadata_json = serialize_json([self.nmp, self.pipeline, self.signature])
        input_validation.validate_size_and_encoding("nmp", metadata_json, 2 * input_validation.MAX_MESSAGE_BYTES)
        # The sender's store accepted the message, so a secret is masked as in an import.
        self.text = mask_transferred_text(self.text)
        self.pipeline = masking.mask_secrets(self.pipeline)
        if self.signature:
            self.signature = masking.mask_secrets(self.signature)
        body = nmp.Message.from_dict(masking.mask_json_object(self.nmp))
        body.content = self.text
        if not self.to:
            body.to_agent = handoffs.UNADDRESSED_HANDOFF_TARGET
        elif not body.to_agent:
            body.to_agent = "anyone"
        message = OutgoingMessage(
            self.type,
            body,
            pipeline=self.pipeline,
            detail=self.detail,
            ref=self.ref,
            confidence=self.confidence,
            ttl_seconds=self.ttl,
            id=self.id,
            age_seconds=self.age_seconds,
        )
        if message.is_hostile:
            raise Refusal(f"Message {self.id} is marked hostile.", ErrorCode.HOSTILE_MESSAGE)
        return message

    def _verify_signature(self, context: InboundContext, message: OutgoingMessage) -> None:
        content = message_signatures.build_signed_content(
            author=self.sender.agent,
            message_type=self.type,
            target=message.body.to_agent,
            text=self.text,
            pipeline=self.pipeline,
            claimed_signer=self.signer,
        )
        is_required = context.settings.identity.require_signatures
        result = signatures.sign_or_verify_content(
            context.db, content, self.signature, can_sign=False, is_required=is_required
        )
        message.signer = result.signer
        message.signature = result.signature


class ReceiptEntry(EntryHandler):
    """The state that a message from this machine has reached for its recipient on another."""

    message: MessageId
    to: RecordName
    state: ReceiptState

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        db = context.db
        recipient_key = remote_chats.build_proxy_chat_key(context.project_id, source, self.to)
        recipient = chat_records.get_chat_by_key(db, recipient_key)
        delivery = inbox.find_pending_delivery(db, self.message, recipient) if recipient else None
        if not recipient or not delivery:
            return
        event = _DELIVERY_EVENT_BY_RECEIPT_STATE[self.state]
        failure_text = _FAILURE_TEXT_BY_RECEIPT_STATE.get(self.state)
        if not failure_text:
            deliveries.apply_event(db, event, [delivery.id])
            return
        reason = f"Your message to {recipient.address} {failure_text}."
        ask = next((ask for ask in asks.list_asks_by_id(db, self.message) if ask.delivery == delivery.id), None)
        if not ask:
            deliveries.apply_event(db, event, [delivery.id])
            messages.send_system_message(db, chat_records.get_chat_by_id(db, delivery.sender), reason, self.message)
        elif not ask.outcome:
            asks.end_unanswered_ask(db, ask, AskOutcome(self.state), reason)


class HandoffTakeoverEntry(EntryHandler):
    """A takeover on another machine. If two machines take the same handoff concurrently, both are notified."""

    message: MessageId
    taker: RemoteChat
    is_waiting: bool

    @override
    def apply_entry(self, context: InboundContext, source: SyncMachine) -> None:
        handoff = handoffs.get_handoff(context.db, self.message)
        if handoff and handoff.project == context.project_id:
            assignee = remote_chats.get_or_create_proxy_chat(context.db, context.project_id, source, self.taker)
            if (handoff.assignee, handoff.is_waiting) != (assignee.id, self.is_waiting):  # a full sync repeats it
                handoffs.record_remote_takeover(context.db, handoff, assignee, is_waiting=self.is_waiting)
