"""The effects of a message on trust: a dissent, a reward, or a report of drift."""

import json
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import SYSTEM_AGENT_NAME, Chat
from ncp_broker.messaging import inbox
from ncp_broker.notes import note_records, note_writer
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import drift, evidence, note_impressions


class _FeedbackMessage(NamedTuple):
    """A message that may carry feedback."""

    seq: int
    sender: int
    pipeline: str


class _RewardSubject(NamedTuple):
    """The author whom a reward credits, and the note, if there is one."""

    author: str
    note: Note | None


def apply_feedback(db: DatabaseConnection, message_id: str, settings: Settings) -> bool:
    """Apply the feedback in a message, and return whether it disputes a note.

    Call this when the message is queued. For a held message, that is when the user approves it.
    """
    sql = "SELECT seq, sender, pipeline FROM messages WHERE id = ? AND (ref IS NOT NULL OR type = 'world_check')"
    row = db.fetch_one(_FeedbackMessage, sql, (message_id,))
    if not row:
        return False
    sender = chat_records.get_chat_by_id(db, row.sender)
    message = inbox.get_visible_message(db, sender, message_id)
    assert message, "a sender can always read its own message"
    scope = VisibilityScope(sender.project, row.pipeline or sender.pipeline, now=db.clock())
    note = note_records.get_note_by_id(db, scope, message.ref) if message.ref else None
    if message.type == "dissent" and note:
        _dispute_note(db, sender, note_records.get_canonical_note(db, note), _list_recipient_ids(db, row.seq))
        return True
    if message.type == "world_check":
        _apply_drift_report(db, message.text, _list_recipient_ids(db, row.seq), settings)
    if message.ref and (reward := message.body.signals.reward):
        subject = (
            _RewardSubject(note.author, note) if note else _resolve_message_subject(db, scope, sender, message.ref)
        )
        if subject and not _is_self_reward(sender, subject):
            source = f"{sender.agent.lower()} {message.ref}"
            evidence.insert_evidence(db, sender.project, "reward", source, subject.note, subject.author, reward)
    return False


def _list_recipient_ids(db: DatabaseConnection, message_seq: int) -> list[int]:
    sql = "SELECT chat FROM deliveries WHERE message = ? AND chat"
    return [chat_id for (chat_id,) in db.execute(sql, (message_seq,))]


def _dispute_note(db: DatabaseConnection, dissenter: Chat, note: Note, recipient_ids: list[int]) -> None:
    """Record a dissent. Each agent name counts once against a note, however often it dissents."""
    if evidence.insert_evidence(db, dissenter.project, "dissent", dissenter.agent.lower(), note, note.author, -1):
        note_writer.set_note_disputed(db, note.seq, is_disputed=True)
        informed_chat_ids = [dissenter.id, *recipient_ids]
        note_impressions.notify_note_disputed(db, dissenter.project, dissenter.address, note, informed_chat_ids)


def _apply_drift_report(db: DatabaseConnection, payload: str, recipient_ids: list[int], settings: Settings) -> None:
    """Set each recipient's reported drift, if `payload` is JSON with a `detected_drift` from 0 to 1."""
    try:
        drift_score = float(json.loads(payload)["detected_drift"])
    except ValueError, TypeError, KeyError, RecursionError, OverflowError:
        return
    if 0 <= drift_score <= 1:
        for chat_id in recipient_ids:
            recipient = chat_records.get_chat_by_id(db, chat_id)
            drift.update_state_and_check_drift(db, recipient, settings, drift_score=drift_score)


def _resolve_message_subject(
    db: DatabaseConnection, scope: VisibilityScope, rewarder: Chat, message_id: str
) -> _RewardSubject | None:
    """Return the sender of a rewarded message, with the note that it references unless it disputes that note."""
    message = inbox.get_visible_message(db, rewarder, message_id)
    if not message or message.sender == SYSTEM_AGENT_NAME:
        return None
    if message.ref and message.type != "dissent":
        return _RewardSubject(message.sender, note_records.get_note_by_id(db, scope, message.ref))
    return _RewardSubject(message.sender, note=None)


def _is_self_reward(rewarder: Chat, subject: _RewardSubject) -> bool:
    agent = rewarder.agent.lower()
    return agent == subject.author.lower() or (subject.note is not None and agent == subject.note.author.lower())
