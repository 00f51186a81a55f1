"""Writing a handoff, for one recipient or for whichever chat opens it first."""

from dataclasses import dataclass

from ncp_broker.coordination import handoffs
from ncp_broker.coordination.handoffs import UNADDRESSED_HANDOFF_TARGET
from ncp_broker.messaging import messages
from ncp_broker.messaging.deliveries import BROADCAST_TARGET
from ncp_broker.messaging.messages import WAKE_URGENCY_THRESHOLD, OutgoingMessage
from ncp_broker.messaging.routing import normalize_recipient
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.services import message_sending
from ncp_broker.services.actor import Actor
from ncp_broker.services.message_sending import WhisperResult
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.validation import input_validation
from ncp_sidecar import nmp


@dataclass(frozen=True)
class HandoffWriteResult:
    """The message of a handoff."""

    message_id: str
    whisper: WhisperResult | None  # None for an unaddressed handoff, which has no delivery until it is opened


def build_handoff_body(text: str, recipient: str = "") -> nmp.Message:
    """Validate `text` and return the body of a handoff. An empty `recipient` or `*` leaves it unaddressed."""
    input_validation.validate_text("goal, done and next", text, input_validation.MAX_MESSAGE_BYTES)
    target = normalize_recipient(recipient or BROADCAST_TARGET)
    if target == BROADCAST_TARGET:
        target = UNADDRESSED_HANDOFF_TARGET
    return messages.build_message_body("handoff", target, text)


def write_handoff(
    db: DatabaseConnection, actor: Actor, message: OutgoingMessage, supplied_signature: str | None = None
) -> HandoffWriteResult:
    """Store or send `message` as a handoff, which always has enough urgency to wake its recipient.

    A hostile message goes to the user instead, and is not recorded as a handoff.
    """
    signals = message.body.signals
    signals.urgency = max(WAKE_URGENCY_THRESHOLD, signals.urgency)
    if message.body.to_agent == UNADDRESSED_HANDOFF_TARGET and not message.is_hostile:
        message_sending.sign_message(db, actor, message, supplied_signature)
        stored_message = messages.store_message(db, actor.project_id, actor.chat, message, "whoever comes")
        handoffs.create_handoff(db, stored_message.id)
        return HandoffWriteResult(stored_message.id, whisper=None)
    whisper = message_sending.send_whisper(db, actor, message, supplied_signature)
    if whisper.status in (SendStatus.QUEUED, SendStatus.HELD):
        handoffs.create_handoff(db, whisper.message_id)
    return HandoffWriteResult(whisper.message_id, whisper)
