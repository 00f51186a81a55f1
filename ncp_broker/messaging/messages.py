"""The `messages` table. Each message is also an NMP message, which carries its signals, trust, budget and trace."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ncp_broker.chats.chat_records import SYSTEM_AGENT_NAME, Chat
from ncp_broker.messaging import deliveries, inbox
from ncp_broker.messaging.delivery_states import DeliveryEvent
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.ids import generate_id
from ncp_sidecar import nmp
from ncp_sidecar.jsonrpc import serialize_json

WhisperType = Literal["share", "request", "alert", "dissent", "nudge", "world_check", "consolidation_ready"]
MessageType = Literal[WhisperType, "ask", "answer", "handoff"]

WAKE_URGENCY_THRESHOLD = 0.7  # a message with at least this urgency wakes an idle chat

_PAYLOAD_TYPE_BY_MESSAGE_TYPE: dict[MessageType, str] = {
    "ask": "task",
    "request": "task",
    "handoff": "task",
    "alert": "alert",
    "dissent": "feedback",
    "world_check": "feedback",
    "nudge": "reflex",
}
WHISPER_TYPE_BY_PAYLOAD_TYPE: dict[str, WhisperType] = {
    "task": "request",
    "alert": "alert",
    "pain": "alert",
    "reflex": "nudge",
}


@dataclass
class OutgoingMessage:
    """A message that is not stored yet. Signing, routing and its reply chain each fill in some fields."""

    type: MessageType
    body: nmp.Message  # `to_agent` is the target, and `content` is the text
    token_count: int = 0
    pipeline: str = ""
    detail: str | None = None  # the kind of an ask, or the outcome that an answer reports
    ref: str | None = None
    confidence: float | None = None
    ttl_seconds: float | None = None
    signer: str | None = None
    signature: str | None = None
    id: str = ""  # set only for a message from another machine
    age_seconds: float = 0  # set only for a message from another machine

    @property
    def is_hostile(self) -> bool:
        """Whether the text is marked as hostile, so that no model may receive it."""
        return self.body.trust_level == nmp.TrustLevel.HOSTILE


class StoredMessage(NamedTuple):
    """The keys of a stored message, with its sender and the end of its time to live."""

    seq: int
    id: str
    sender: int | None
    expires_at: float | None


def build_message_body(message_type: MessageType, target: str, text: str) -> nmp.Message:
    """Return an NMP message with an empty id, which `store_message` replaces with the id of the message."""
    payload_type = _PAYLOAD_TYPE_BY_MESSAGE_TYPE.get(message_type, "response")
    return nmp.Message(text, to_agent=target, payload_type=payload_type, trust_source="ncp", id="")


def store_message(
    db: DatabaseConnection, project_id: int, sender: Chat | None, message: OutgoingMessage, recipient_label: str
) -> StoredMessage:
    """Store `message` without deliveries, and log an event with `recipient_label`. A `sender` of None means NCP."""
    sql = """
        INSERT INTO messages (
            id, project, pipeline, sender, target, type, detail, ref, confidence, created_at, expires_at,
            urgency, inhibition, trace_id, signer, signature, nmp, text
        ) VALUES (
            :id, :project, :pipeline, :sender, :target, :type, :detail, :ref, :confidence, :created_at, :expires_at,
            :urgency, :inhibition, :trace_id, :signer, :signature, :nmp, :text
        )
    """
    body = message.body
    message_id = message.id or generate_id()
    sender_id = sender.id if sender else None
    created_at = db.clock() - message.age_seconds
    expires_at = created_at + message.ttl_seconds if message.ttl_seconds else None
    envelope = replace(
        body, id=body.id or message_id, from_agent=sender.agent if sender else SYSTEM_AGENT_NAME, content=""
    )
    bindings: NamedBindings = {
        "id": message_id,
        "project": project_id,
        "pipeline": message.pipeline,
        "sender": sender_id,
        "target": body.to_agent,
        "type": message.type,
        "detail": message.detail,
        "ref": message.ref,
        "confidence": message.confidence,
        "created_at": created_at,
        "expires_at": expires_at,
        "urgency": body.signals.urgency,
        "inhibition": body.signals.inhibition,
        "trace_id": body.trace_id,
        "signer": message.signer,
        "signature": message.signature,
        "nmp": serialize_json(envelope.to_dict()),
        "text": body.content,
    }
    db.execute(sql, bindings)
    seq = db.last_insert_rowid()
    sender_label = sender.address if sender else SYSTEM_AGENT_NAME
    message_label = " ".join(filter(None, (message.type, message.detail, message_id)))
    events.record_event(db, project_id, "message", f"{sender_label} to {recipient_label}: {message_label}", seq)
    return StoredMessage(seq, message_id, sender_id, expires_at)


def get_stored_message(db: DatabaseConnection, message_id: str) -> StoredMessage | None:
    """Return the message with `message_id` in any project, if there is one."""
    return db.fetch_one(StoredMessage, "SELECT seq, id, sender, expires_at FROM messages WHERE id = ?", (message_id,))


def get_message_pipeline(db: DatabaseConnection, message_id: str) -> str:
    """Return the pipeline of a message, which must exist."""
    return str(db.execute("SELECT pipeline FROM messages WHERE id = ?", (message_id,)).get)


def get_ask_kind(db: DatabaseConnection, ask_id: str) -> str:
    """Return the kind of an ask, or '' if there is no such ask."""
    return str(db.execute("SELECT detail FROM messages WHERE id = ? AND type = 'ask'", (ask_id,)).get or "")


def get_message_text(db: DatabaseConnection, message_id: str | None) -> str:
    """Return the text of a message, or '' if there is no such message."""
    return str(db.execute("SELECT text FROM messages WHERE id = ?", (message_id,)).get or "")


def clear_message_signer(db: DatabaseConnection, identity_id: str) -> None:
    """Mark the messages that `identity_id` signed as unverified."""
    db.execute("UPDATE messages SET signer = NULL WHERE signer = ?", (identity_id,))


def send_system_message(
    db: DatabaseConnection, chat: Chat, text: str, ref: str | None = None, outcome: str | None = None
) -> StoredMessage:
    """Send `text` from NCP to `chat`.

    With an `outcome`, the message is the answer to the ask in `ref`. Without a `ref`, it concerns only this chat, and
    is never reassigned to a successor.
    """
    message_type: MessageType = "answer" if outcome else "alert"
    body = build_message_body(message_type, chat.address, text)
    message = OutgoingMessage(message_type, body, ref=ref, detail=outcome)
    return _deliver_system_message(db, chat, message, is_reassignable=bool(ref))


def send_deduplicated_notice(
    db: DatabaseConnection,
    chat: Chat,
    text: str,
    ref: str | None = None,
    *,
    should_wake: bool = False,
    kind: MessageType = "alert",
) -> None:
    """Send `text` from NCP to this `chat` only, unless the chat is remote or the same text is still queued for it."""
    if chat.machine or inbox.has_queued_system_message(db, chat, text):
        return
    body = build_message_body(kind, chat.address, text)
    if should_wake:
        body.signals.urgency = WAKE_URGENCY_THRESHOLD
    _deliver_system_message(db, chat, OutgoingMessage(kind, body, ref=ref), is_reassignable=False)


def _deliver_system_message(
    db: DatabaseConnection, chat: Chat, message: OutgoingMessage, *, is_reassignable: bool
) -> StoredMessage:
    stored = store_message(db, chat.project, None, message, chat.address)
    delivery_id = deliveries.create_delivery(db, stored.seq, chat, is_reassignable=is_reassignable)
    if chat.machine:  # the broker on that machine sends its own notice
        deliveries.apply_event(db, DeliveryEvent.REMOTE_ACKNOWLEDGED, [delivery_id])
    return stored
