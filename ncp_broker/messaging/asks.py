"""The `asks` table. Each ask ends with one outcome, which a message of type `answer` reports to the asker."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import Chat, ChatState
from ncp_broker.messaging import deliveries, inbox, messages, reply_chains
from ncp_broker.messaging.delivery_states import DeliveryEvent, DeliveryState
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar.errors import ErrorCode, Refusal

CLOSED_RECIPIENT_TIMEOUT_SECONDS = 60

_MAX_TRANSFERRED_ANSWERS = 100


class AskOutcome(StrEnum):
    """The values of `asks.outcome`."""

    ANSWERED = "answered"
    DECLINED = "declined"  # the recipient replied that it will not do it
    REFUSED = "refused"  # the user denied it, its chat link was removed, or the answer was hostile
    BLOCKED = "blocked"
    GONE = "gone"  # the recipient closed
    EXPIRED = "expired"


REPLY_OUTCOMES = (AskOutcome.ANSWERED, AskOutcome.DECLINED)

_DELIVERY_EVENT_BY_OUTCOME = {
    AskOutcome.ANSWERED: DeliveryEvent.ASK_ANSWERED,
    AskOutcome.DECLINED: DeliveryEvent.ASK_ANSWERED,
    AskOutcome.REFUSED: DeliveryEvent.ASK_REFUSED,
    AskOutcome.BLOCKED: DeliveryEvent.ASK_EXPIRED,
    AskOutcome.GONE: DeliveryEvent.ASK_EXPIRED,
    AskOutcome.EXPIRED: DeliveryEvent.ASK_EXPIRED,
}


class Ask(NamedTuple):
    """An ask to one recipient. The asks of a broadcast share their `id`."""

    delivery: int
    id: str
    asker: int
    recipient: int
    delivery_state: DeliveryState
    due_at: float
    outcome: AskOutcome | None
    answer_id: str | None  # the id of the message that reported `outcome`

    @property
    def state(self) -> str:
        """The outcome, or the delivery state while the ask is open."""
        return self.outcome or self.delivery_state


class ReplyResult(NamedTuple):
    """The outcome that a reply gave its ask, and the id of the reply."""

    outcome: AskOutcome
    answer_id: str


_SELECT_ASKS = """
    SELECT a.delivery, m.id, a.asker, d.chat AS recipient, d.state AS delivery_state, a.due_at, a.outcome,
           (SELECT id FROM messages WHERE seq = a.answer) AS answer_id
    FROM asks a JOIN deliveries d ON d.id = a.delivery JOIN messages m ON m.seq = d.message
"""
# The ask ended only because its recipient stopped, and a successor could still answer in time.
_IS_INTERRUPTED = "a.outcome IN ('blocked', 'gone') AND a.due_at > :now"
CHATS_WITH_UNANSWERED_ASKS_SQL = f"""
    SELECT d.chat FROM asks a JOIN deliveries d ON d.id = a.delivery WHERE {_IS_INTERRUPTED}
    UNION ALL SELECT d.chat FROM asks a JOIN deliveries d ON d.id = a.delivery WHERE a.outcome IS NULL
"""


def list_asks_by_id(db: DatabaseConnection, ask_id: str) -> list[Ask]:
    """Return one ask for each recipient of the message `ask_id`."""
    return db.fetch_all(Ask, f"{_SELECT_ASKS} WHERE m.id = ? ORDER BY a.delivery", (ask_id,))


def list_open_asks(db: DatabaseConnection) -> list[Ask]:
    """Return the asks of all projects that have no outcome."""
    return db.fetch_all(Ask, f"{_SELECT_ASKS} WHERE a.outcome IS NULL")


def list_open_asks_for_chat(db: DatabaseConnection, chat: Chat) -> list[Ask]:
    """Return the open asks to `chat`, except those that await the user's approval."""
    return [ask for ask in list_open_asks(db) if _is_delivered_to_chat(ask, chat)]


def list_unanswered_asks(db: DatabaseConnection, chat: Chat) -> list[Ask]:
    """Return the open asks to `chat`, then those that ended only because it stopped."""
    sql = f"{_SELECT_ASKS} WHERE {_IS_INTERRUPTED} AND d.chat = :chat"
    return list_open_asks_for_chat(db, chat) + db.fetch_all(Ask, sql, {"chat": chat.id, "now": db.clock()})


def _is_delivered_to_chat(ask: Ask, chat: Chat) -> bool:
    return ask.recipient == chat.id and ask.delivery_state != DeliveryState.HELD


def create_ask(db: DatabaseConnection, delivery_id: int, asker: Chat, recipient: Chat, settings: Settings) -> None:
    """Open an ask for a delivery. It ends at once if `recipient` is blocked."""
    due_at = db.clock() + settings.mail.ask_hours * 3600
    db.execute("INSERT INTO asks (delivery, due_at, asker) VALUES (?, ?, ?)", (delivery_id, due_at, asker.id))
    db.publish_after_commit(deliveries.DEADLINES_TOPIC)
    end_asks_if_blocked(db, recipient)


def reply_to_ask(db: DatabaseConnection, chat: Chat, answer: OutgoingMessage, settings: Settings) -> ReplyResult:
    """Send `answer` for the ask in its `ref`. It needs no chat link, no approval and no budget in its reply chain."""
    ask = _get_answerable_ask(db, chat, answer.ref or "")
    asker = chat_records.get_chat_by_id(db, ask.asker)
    answer.body.to_agent = asker.address
    reply_chains.extend_reply_chain(db, chat, answer, settings)
    recipient = chat_records.get_or_create_user_chat(db, chat.project) if answer.is_hostile else asker
    stored = messages.store_message(db, chat.project, chat, answer, recipient.address)
    is_reassignable = recipient.project == chat.project and settings.lines.default == "project"
    deliveries.create_delivery(db, stored.seq, recipient, is_reassignable=is_reassignable)
    if answer.is_hostile:
        reason = f"The answer of {chat.address} is marked hostile, so it went to the user."
        end_unanswered_ask(db, ask, AskOutcome.REFUSED, reason)
        return ReplyResult(AskOutcome.REFUSED, stored.id)
    outcome = record_answer(db, ask, stored.seq, is_declined=answer.detail == AskOutcome.DECLINED)
    return ReplyResult(outcome, stored.id)


def _get_answerable_ask(db: DatabaseConnection, chat: Chat, ask_id: str) -> Ask:
    ask = next((ask for ask in list_asks_by_id(db, ask_id) if _is_delivered_to_chat(ask, chat)), None)
    if not ask:
        open_ask_ids = ", ".join(open_ask.id for open_ask in list_open_asks_for_chat(db, chat)) or "none"
        raise Refusal(
            f"No ask to you has the id {ask_id}. Open asks: {open_ask_ids}. To answer a whisper, use ncp_emit_whisper.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    if ask.outcome:
        raise Refusal(
            f"The ask {ask_id} has ended as {ask.outcome}. To send a further message, use ncp_emit_whisper.",
            ErrorCode.ASK_ENDED,
        )
    return ask


def record_answer(db: DatabaseConnection, ask: Ask, answer_seq: int, *, is_declined: bool) -> AskOutcome:
    """End `ask` with its recipient's stored reply `answer_seq`, and return the outcome."""
    outcome = AskOutcome.DECLINED if is_declined else AskOutcome.ANSWERED
    _close_ask(db, ask, outcome, answer_seq)
    return outcome


def end_unanswered_ask(db: DatabaseConnection, ask: Ask, outcome: AskOutcome, reason: str) -> None:
    """End `ask`, remove it from its recipient's inbox, and send `reason` to the asker."""
    notice = messages.send_system_message(db, chat_records.get_chat_by_id(db, ask.asker), reason, ask.id, outcome)
    _close_ask(db, ask, outcome, notice.seq)


def _close_ask(db: DatabaseConnection, ask: Ask, outcome: AskOutcome, answer_seq: int) -> None:
    db.execute("UPDATE asks SET outcome = ?, answer = ? WHERE delivery = ?", (outcome, answer_seq, ask.delivery))
    deliveries.apply_event(db, _DELIVERY_EVENT_BY_OUTCOME[outcome], [ask.delivery])


def restore_ask_outcome(db: DatabaseConnection, delivery_id: int, outcome: AskOutcome) -> None:
    """In a backup that is being restored, give an open ask the `outcome` that it has had since."""
    db.execute("UPDATE asks SET outcome = ? WHERE delivery = ? AND outcome IS NULL", (outcome, delivery_id))


def requeue_open_asks(db: DatabaseConnection, chat: Chat) -> None:
    """Put the open asks to `chat` back in its inbox, because its context may no longer contain them."""
    deliveries.apply_event(db, DeliveryEvent.ASK_REPEATED, [ask.delivery for ask in list_open_asks_for_chat(db, chat)])


def transfer_asks(db: DatabaseConnection, predecessor: Chat, successor: Chat, successor_links: ChatLinks) -> list[str]:
    """Pass the unanswered asks of `predecessor` to `successor` if it has a link to the asker. Return their ids."""
    transferred_ids = []
    for ask in list_unanswered_asks(db, predecessor):
        asker = chat_records.get_chat_by_id(db, ask.asker)
        if not successor_links.get_link_kind(asker):
            continue
        if any(sibling.recipient == successor.id for sibling in list_asks_by_id(db, ask.id)):
            continue
        _reopen_ask(db, ask, successor)
        transferred_ids.append(ask.id)
        if asker.id != successor.id:
            text = f"{successor.address} has taken over from {predecessor.address}, and has your ask."
            messages.send_deduplicated_notice(db, asker, text, ask.id)
    return transferred_ids


def _reopen_ask(db: DatabaseConnection, ask: Ask, successor: Chat) -> None:
    """Reopen `ask` for `successor`, and withdraw the notice of its outcome if the asker has not been shown it."""
    if notice_seq := db.execute("SELECT answer FROM asks WHERE delivery = ?", (ask.delivery,)).get:
        deliveries.apply_event_to_message(db, DeliveryEvent.EXPIRED, notice_seq)
    db.execute("UPDATE asks SET outcome = NULL, answer = NULL WHERE delivery = ?", (ask.delivery,))
    deliveries.transfer_delivery(db, ask.delivery, successor)
    db.publish_after_commit(deliveries.DEADLINES_TOPIC)


def transfer_answers(
    db: DatabaseConnection, predecessor: Chat, successor: Chat, successor_links: ChatLinks
) -> list[str]:
    """Pass the unread and future answers of `predecessor` to `successor`. Return a label for each future one."""
    for message in inbox.list_waiting_messages(db, predecessor, "", _MAX_TRANSFERRED_ANSWERS):
        if message.type != "answer":
            continue
        sender = chat_records.get_chat_by_address(db, message.sender_address)
        if sender and successor_links.get_link_kind(sender):
            deliveries.transfer_delivery(db, message.delivery, successor)
    labels = []
    for ask in list_open_asks(db):
        if ask.asker != predecessor.id:
            continue
        recipient = chat_records.get_chat_by_id(db, ask.recipient)
        if successor_links.get_link_kind(recipient):
            db.execute("UPDATE asks SET asker = ? WHERE delivery = ?", (successor.id, ask.delivery))
            labels.append(f"{ask.id} to {recipient.address}")
    return labels


def end_asks_if_blocked(db: DatabaseConnection, chat: Chat) -> None:
    """End the open asks to `chat` if it is blocked, so that their askers stop waiting."""
    if chat.get_state(db.clock()) == ChatState.BLOCKED:
        for ask in list_open_asks_for_chat(db, chat):
            end_unanswered_ask(db, ask, AskOutcome.BLOCKED, format_block_reason(chat))


def format_block_reason(chat: Chat) -> str:
    """Return the notice that `chat` is blocked, with the local time of the reset if that is known."""
    reset_notice = ""
    if chat.blocked_until:
        reset_notice = f" It resets at {datetime.fromtimestamp(chat.blocked_until).astimezone():%Y-%m-%d %H:%M %Z}."
    return f"{chat.address} is blocked: {chat.block_reason}.{reset_notice} ncp_handoff can take over its work."


def end_asks_between_chats(db: DatabaseConnection, chat: Chat, peer: Chat) -> None:
    """Refuse the open asks in either direction between two chats whose link was removed, including subagents'."""
    reason = f"The line between {chat.address} and {peer.address} was hung up. Carry on without it."
    for ask in list_open_asks(db):
        asker = chat_records.get_chat_by_id(db, ask.asker)
        recipient = chat_records.get_chat_by_id(db, ask.recipient)
        if {asker.root_chat_id, recipient.root_chat_id} == {chat.root_chat_id, peer.root_chat_id}:
            end_unanswered_ask(db, ask, AskOutcome.REFUSED, reason)


def get_ask_deadline(db: DatabaseConnection, ask: Ask) -> float:
    """Return when `ask` ends unanswered, which is earlier than `due_at` if its recipient has closed."""
    closed_at = chat_records.get_chat_by_id(db, ask.recipient).closed_at
    if closed_at and ask.delivery_state != DeliveryState.HELD:
        return min(ask.due_at, closed_at + CLOSED_RECIPIENT_TIMEOUT_SECONDS)
    return ask.due_at


def end_overdue_asks(db: DatabaseConnection) -> None:
    """End the open asks whose deadline has passed."""
    for ask in list_open_asks(db):
        if get_ask_deadline(db, ask) > db.clock():
            continue
        recipient = chat_records.get_chat_by_id(db, ask.recipient)
        if recipient.closed_at:
            reason = f"{recipient.address} closed without answering. Ask another; see ncp_peers."
            end_unanswered_ask(db, ask, AskOutcome.GONE, reason)
        else:
            reason = f"{recipient.address} did not answer in time. Ask again if you still need it."
            end_unanswered_ask(db, ask, AskOutcome.EXPIRED, reason)
