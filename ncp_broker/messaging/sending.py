"""Storing a whisper or an ask with its deliveries, subject to chat links, reply chains and approval."""

from dataclasses import dataclass, field
from enum import StrEnum

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat, ChatState
from ncp_broker.identity import reputation
from ncp_broker.messaging import asks, deliveries, messages, reply_chains
from ncp_broker.messaging.deliveries import BROADCAST_TARGET
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.messaging.routing import MessageRouter, format_chat_addresses
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal


class SendStatus(StrEnum):
    """What became of a message. The values are stored under idempotency keys."""

    QUEUED = "queued"
    HELD = "held"  # for the user's approval
    HOSTILE = "hostile"  # delivered to the user instead of its target
    EXHAUSTED = "exhausted"  # not stored, because its reply chain has no budget left


@dataclass(frozen=True)
class SendResult:
    """The status, id and recipients of a message."""

    delivery_status: SendStatus
    id: str = ""
    recipients: list[Chat] = field(default_factory=list)  # empty if the message waits for a chat to open


def send_message(
    db: DatabaseConnection, sender: Chat, message: OutgoingMessage, router: MessageRouter, settings: Settings
) -> SendResult:
    """Route `message`, which is already signed, and store it with a delivery for each recipient."""
    recipients = _resolve_recipients(router, message, db.clock())
    check_sender_reputation(db, sender, recipients, settings)
    if not reply_chains.extend_reply_chain(db, sender, message, settings):
        text = f"A chain of messages has used up its budget, so NCP stopped {sender.address} from adding to it."
        messages.send_system_message(db, chat_records.get_or_create_user_chat(db, sender.project), text, message.ref)
        return SendResult(SendStatus.EXHAUSTED)

    if message.is_hostile:
        recipients = [chat_records.get_or_create_user_chat(db, sender.project)]
    if any(not chat.is_in_pipeline(message.pipeline) or chat.project != sender.project for chat in recipients):
        message.pipeline = ""  # a pipeline has no meaning outside its project
    requires_approval = chat_records.get_chat_by_id(db, sender.root_chat_id).requires_approval
    is_held = bool(requires_approval) and not _is_only_user(recipients)

    target = message.body.to_agent
    recipient_label = format_chat_addresses(recipients) or target
    if is_held:
        recipient_label += " (held)"
    stored = messages.store_message(db, sender.project, sender, message, recipient_label)
    due_at = db.clock() + settings.mail.hold_seconds if is_held else stored.expires_at
    if not recipients:
        deliveries.create_delivery_for_agent_name(
            db, stored.seq, sender.project, target, is_held=is_held, due_at=due_at
        )
    for recipient in recipients:
        is_reassignable = router.chat_links.get_link_kind(recipient) == "default"
        delivery_id = deliveries.create_delivery(
            db, stored.seq, recipient, is_held=is_held, due_at=due_at, is_reassignable=is_reassignable
        )
        if message.type == "ask" and not message.is_hostile:
            asks.create_ask(db, delivery_id, sender, recipient, settings)

    if message.is_hostile:
        return SendResult(SendStatus.HOSTILE, stored.id, recipients)
    return SendResult(SendStatus.HELD if is_held else SendStatus.QUEUED, stored.id, recipients)


def _resolve_recipients(router: MessageRouter, message: OutgoingMessage, now: float) -> list[Chat]:
    target = message.body.to_agent
    if message.type == "dissent" and target == BROADCAST_TARGET:
        raise Refusal(
            "A message of type `dissent` cannot have the target `*`. Send it to the author that you disagree with; "
            "see ncp_peers.",
            ErrorCode.INVALID_RECIPIENT,
        )
    if message.type != "ask":
        return router.resolve_whisper_recipients(target)
    recipients = router.resolve_ask_recipients(target)
    if target != BROADCAST_TARGET and recipients[0].get_state(now) == ChatState.BLOCKED:
        raise Refusal(
            f"{asks.format_block_reason(recipients[0])} The ask was not sent. Retry later, or ask another agent; "
            "see ncp_peers.",
            ErrorCode.RECIPIENT_BLOCKED,
        )
    return recipients


def _is_only_user(recipients: list[Chat]) -> bool:
    return [chat.agent for chat in recipients] == [USER_AGENT_NAME]


def check_sender_reputation(db: DatabaseConnection, sender: Chat, recipients: list[Chat], settings: Settings) -> None:
    """Refuse a sender below `whispers.min_author_reputation`. Messages from or to the user are exempt."""
    min_score = settings.whispers.min_author_reputation
    if not min_score or sender.agent == USER_AGENT_NAME or _is_only_user(recipients):
        return
    score = reputation.get_reputation(db, sender.project, sender.agent).score
    if score < min_score:
        raise Refusal(
            f"The message was not sent, because your reputation in this project, {score:.2f}, is below the "
            f"{min_score:.2f} that the user requires of senders. You can still answer asks, write notes, and send "
            "messages to `user`.",
            ErrorCode.REPUTATION_TOO_LOW,
        )
