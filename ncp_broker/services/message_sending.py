"""Preparing and signing a message, and sending a whisper."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ncp_broker.chats.chat_records import Chat
from ncp_broker.messaging import message_signatures, sending
from ncp_broker.messaging.messages import MessageType, OutgoingMessage
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.rendering import tokenizer
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import feedback
from ncp_sidecar import nmp
from ncp_sidecar.errors import ErrorCode, Refusal

_DEFAULT_ALERT_URGENCY = 0.9


@dataclass(frozen=True)
class MessageOptions:
    """What a sender may set on a message of any type."""

    ref: str | None = None
    signals: Mapping[str, float] = field(default_factory=dict)  # overrides for fields of `nmp.Signals`
    max_trust_level: nmp.TrustLevel = nmp.TrustLevel.TRUSTED


@dataclass(frozen=True)
class WhisperResult:
    """What became of a whisper."""

    status: SendStatus
    message_id: str  # empty if `status` is EXHAUSTED
    message: OutgoingMessage
    recipients: list[Chat]  # empty if the whisper waits for a chat to open
    reached_chats: list[Chat]  # the open recipients, whose inboxes now hold the whisper
    reachable_peers: list[Chat]  # alternative recipients, listed only if `reached_chats` is empty
    signature_error: str  # why a supplied signature did not verify
    has_disputed_note: bool


def prepare_message(
    actor: Actor, message_type: MessageType, body: nmp.Message, options: MessageOptions
) -> OutgoingMessage:
    """Apply the defaults and `options` to `body`, and count its tokens, which is slow for a long text."""
    if not body.content.strip():
        raise Refusal(
            "The message text is empty. Write what the recipient should know or do.", ErrorCode.MISSING_ARGUMENT
        )
    if not body.id:  # a body with an id was supplied as an NMP message, and has its own budget and signals
        body.budget.max_tokens = actor.settings.mail.chain_tokens
        if message_type == "alert":
            body.signals.urgency = _DEFAULT_ALERT_URGENCY
    body.signals = replace(body.signals, **options.signals)
    body.trust_level = min(body.trust_level, options.max_trust_level)
    return OutgoingMessage(message_type, body, tokenizer.count_tokens(body.content), actor.pipeline, ref=options.ref)


def sign_message(db: DatabaseConnection, actor: Actor, message: OutgoingMessage, supplied_signature: str | None) -> str:
    """Sign `message`, whose text must be final, or verify `supplied_signature`. Return why that did not verify."""
    body = message.body
    content = message_signatures.build_signed_content(
        author=actor.chat.agent,
        message_type=message.type,
        target=body.to_agent,
        text=body.content,
        pipeline=message.pipeline,
        details=(actor.project_id, message.detail, message.ref, message.confidence, body.signals, body.trust_level),
    )
    result = actor.sign_or_verify_content(db, content, supplied_signature)
    message.signer = result.signer
    message.signature = result.signature
    return result.error


def send_whisper(
    db: DatabaseConnection, actor: Actor, message: OutgoingMessage, supplied_signature: str | None = None
) -> WhisperResult:
    """Sign and send `message`. Unless it is held or diverted, apply its dissent, reward or drift report."""
    router = actor.create_router(db)
    signature_error = sign_message(db, actor, message, supplied_signature)
    result = sending.send_message(db, actor.chat, message, router, actor.settings)
    reached_chats = []
    has_disputed_note = False
    if result.delivery_status == SendStatus.QUEUED:
        reached_chats = [chat for chat in result.recipients if not chat.closed_at]
        has_disputed_note = feedback.apply_feedback(db, result.id, actor.settings)
    return WhisperResult(
        status=result.delivery_status,
        message_id=result.id,
        message=message,
        recipients=result.recipients,
        reached_chats=reached_chats,
        reachable_peers=[] if reached_chats else router.list_reachable_peers(),
        signature_error=signature_error,
        has_disputed_note=has_disputed_note,
    )


def check_send_status(status: SendStatus, *, requires_delivery: bool = False) -> None:
    """Raise a `Refusal` if the message was not sent. Call it after the commit, or it rolls back the user's notice."""
    if status == SendStatus.EXHAUSTED:
        raise Refusal(
            "The message was not sent, because its reply chain has used up its budget. The user has been notified. "
            "Do not continue this chain.",
            ErrorCode.CHAIN_BUDGET_EXHAUSTED,
        )
    if status == SendStatus.HOSTILE and requires_delivery:
        raise Refusal(
            "The message has `trust` set to `hostile`, so it was delivered to the user and no agent was asked.",
            ErrorCode.HOSTILE_MESSAGE,
        )
