"""Queries over all messages of a project, for the user.

A participant id is a chat's id, `_SYSTEM_PARTICIPANT_ID` or `_UNASSIGNED_PARTICIPANT_ID`.
"""

import itertools
import json
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from ncp_broker.chats.chat_records import SYSTEM_AGENT_NAME, USER_AGENT_NAME
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_sidecar.jsonrpc import JsonObject

ParticipantId = Annotated[int, Field(ge=-1, lt=2**53)]
ParticipantPair = tuple[ParticipantId, ParticipantId]

_SYSTEM_PARTICIPANT_ID = 0
_UNASSIGNED_PARTICIPANT_ID = -1  # the recipient of a message that waits for a chat, or of an unaddressed handoff

_SCANNED_MESSAGES_PER_THREAD = 100
_MAX_MULTI_RECIPIENT_ASKS = 30
_MAX_RECENT_ROUTES = 40
_MAX_RECENT_PREVIEWS = 12
_PREVIEW_CHARACTERS = 200

_MESSAGES_WITH_DELIVERIES = "messages m LEFT JOIN deliveries d ON d.message = m.seq"
_SENDER_ID = f"coalesce(m.sender, {_SYSTEM_PARTICIPANT_ID})"
_RECIPIENT_ID = f"coalesce(d.chat, {_UNASSIGNED_PARTICIPANT_ID})"
_IS_IN_PROJECT = ":project IN (m.project, d.project)"
_IS_BETWEEN_PARTICIPANTS = f"""
    {_SENDER_ID} IN (:first_id, :second_id) AND {_RECIPIENT_ID} = iif({_SENDER_ID} = :first_id, :second_id, :first_id)
"""


class MessageRoute(NamedTuple):
    """A delivered message, with each subagent replaced by its parent chat."""

    id: str
    sender: int | None
    recipient: int


class _Thread(NamedTuple):
    first_id: int
    second_id: int
    last_message_seq: int
    delivery_count: int


class _MessageDelivery(NamedTuple):
    seq: int
    id: str
    type: str
    detail: str | None
    ref: str | None
    created_at: float
    text: str
    is_verified: bool
    sender: int
    recipient: int
    state: str


class _MultiRecipientAsk(NamedTuple):
    sender: int
    sent_at: float
    text: str
    answers_json: str  # an array of [recipient, state, answer seq]


def describe_participant(db: DatabaseConnection, participant_id: int) -> JsonObject:
    """Return the `id` and the displayed `address` of a participant."""
    if participant_id == _SYSTEM_PARTICIPANT_ID:
        return {"id": participant_id, "address": SYSTEM_AGENT_NAME}
    if participant_id == _UNASSIGNED_PARTICIPANT_ID:
        return {"id": participant_id, "address": "whoever comes"}
    agent, address = db.execute("SELECT agent, address FROM chats WHERE id = ?", (participant_id,)).get
    return {"id": participant_id, "address": USER_AGENT_NAME if agent == USER_AGENT_NAME else address}


def list_message_threads(db: DatabaseConnection, project_id: int, limit: int) -> tuple[list[JsonObject], bool]:
    """Return one thread for each pair of participants, newest first, and whether the list is complete.

    Only the newest messages are scanned, in proportion to `limit`.
    """
    scan_limit = limit * _SCANNED_MESSAGES_PER_THREAD
    sql = f"""
        SELECT min(sender, recipient) AS first_id, max(sender, recipient) AS second_id,
               max(seq) AS last_message_seq, count(*) AS delivery_count
        FROM (
            SELECT {_SENDER_ID} AS sender, {_RECIPIENT_ID} AS recipient, m.seq FROM {_MESSAGES_WITH_DELIVERIES}
            WHERE {_IS_IN_PROJECT} ORDER BY m.seq DESC LIMIT {scan_limit}
        ) GROUP BY first_id, second_id ORDER BY last_message_seq DESC
    """
    threads = db.fetch_all(_Thread, sql, {"project": project_id})
    is_complete = len(threads) <= limit and sum(thread.delivery_count for thread in threads) < scan_limit
    return [_describe_thread(db, thread) for thread in threads[:limit]], is_complete


def _describe_thread(db: DatabaseConnection, thread: _Thread) -> JsonObject:
    sql = f"SELECT created_at, substr(text, 1, {_PREVIEW_CHARACTERS}) FROM messages WHERE seq = ?"
    sent_at, preview = db.execute(sql, (thread.last_message_seq,)).get
    participants = [describe_participant(db, thread.first_id), describe_participant(db, thread.second_id)]
    return {"ends": participants, "sent_at": sent_at, "text": preview}


def search_messages(
    db: DatabaseConnection, project_id: int, participants: ParticipantPair | None, words: Sequence[str], limit: int
) -> list[int]:
    """Return the `seq` of each message that contains all `words`, ignoring case, newest first."""
    condition, bindings = _build_message_filter(project_id, participants)
    for index, word in enumerate(words):
        condition += f" AND m.text GLOB :word{index}"
        bindings[f"word{index}"] = _build_case_insensitive_glob(word)
    sql = f"SELECT DISTINCT m.seq FROM {_MESSAGES_WITH_DELIVERIES} WHERE {condition} ORDER BY m.seq DESC LIMIT {limit}"
    return [seq for (seq,) in db.execute(sql, bindings)]


def _build_message_filter(project_id: int, participants: ParticipantPair | None) -> tuple[str, NamedBindings]:
    if not participants:
        return _IS_IN_PROJECT, {"project": project_id}
    first_id, second_id = participants
    bindings: NamedBindings = {"project": project_id, "first_id": first_id, "second_id": second_id}
    return f"{_IS_IN_PROJECT} AND {_IS_BETWEEN_PARTICIPANTS}", bindings


def _build_case_insensitive_glob(word: str) -> str:
    """Return a GLOB pattern for texts that contain `word`. LIKE would ignore only the case of ASCII letters."""
    pattern = ""
    for character in word:
        variants = {variant for variant in (character, character.lower(), character.upper()) if len(variant) == 1}
        pattern += f"[{''.join(variants)}]" if len(variants) > 1 or character in "*?[" else character
    return f"*{pattern}*"


def describe_messages(db: DatabaseConnection, message_seqs: Sequence[int]) -> list[JsonObject]:
    """Return the messages, oldest first, each with its state for every recipient."""
    sql = f"""
        SELECT m.seq, m.id, m.type, m.detail, m.ref, m.created_at, m.text, m.signer IS NOT NULL AS is_verified,
               {_SENDER_ID} AS sender, {_RECIPIENT_ID} AS recipient,
               coalesce(
                   a.outcome, d.state, (SELECT 'taken' FROM handoffs WHERE message = m.seq AND assignee), 'waiting'
               ) AS state
        FROM {_MESSAGES_WITH_DELIVERIES} LEFT JOIN asks a ON a.delivery = d.id
        WHERE m.seq IN (SELECT value FROM json_each(?)) ORDER BY m.seq, d.id
    """
    rows = db.fetch_all(_MessageDelivery, sql, (json.dumps(message_seqs),))
    return [_describe_message(db, list(group)) for _seq, group in itertools.groupby(rows, lambda row: row.seq)]


def _describe_message(db: DatabaseConnection, rows: list[_MessageDelivery]) -> JsonObject:
    message = rows[0]
    return {
        "seq": message.seq,
        "id": message.id,
        "type": message.type,
        "detail": message.detail,
        "ref": message.ref,
        "sent_at": message.created_at,
        "text": message.text,
        "verified": message.is_verified,
        "from": describe_participant(db, message.sender),
        "to": [{**describe_participant(db, row.recipient), "state": row.state} for row in rows],
    }


def list_recent_message_previews(db: DatabaseConnection) -> list[JsonObject]:
    """Return the newest messages that chats have sent in any project, with truncated texts."""
    sql = f"SELECT seq FROM messages WHERE sender IS NOT NULL ORDER BY seq DESC LIMIT {_MAX_RECENT_PREVIEWS}"
    messages = describe_messages(db, [seq for (seq,) in db.execute(sql)])
    return [{**message, "text": message["text"][:_PREVIEW_CHARACTERS]} for message in messages]


def list_unread_user_deliveries(db: DatabaseConnection, message_seqs: Sequence[int]) -> list[int]:
    """Return the ids of the unacknowledged deliveries of `message_seqs` to the user."""
    sql = f"""
        SELECT id FROM deliveries WHERE message IN (SELECT value FROM json_each(?))
          AND agent = '{USER_AGENT_NAME}' AND state IN ('queued', 'shown')
    """
    return [delivery_id for (delivery_id,) in db.execute(sql, (json.dumps(message_seqs),))]


def list_multi_recipient_asks(db: DatabaseConnection, project_id: int) -> list[JsonObject]:
    """Return the texts that one sender has asked of several chats, in one ask or in many, with each chat's answer."""
    sql = f"""
        SELECT m.sender, max(m.created_at) AS sent_at, m.text,
               json_group_array(json_array(d.chat, coalesce(a.outcome, d.state), a.answer)) AS answers_json
        FROM asks a CROSS JOIN deliveries d ON d.id = a.delivery CROSS JOIN messages m ON m.seq = d.message
        WHERE m.project = ? GROUP BY m.sender, m.text HAVING count(DISTINCT d.chat) > 1
        ORDER BY sent_at DESC LIMIT {_MAX_MULTI_RECIPIENT_ASKS}
    """
    return [_describe_multi_recipient_ask(db, ask) for ask in db.fetch_all(_MultiRecipientAsk, sql, (project_id,))]


def _describe_multi_recipient_ask(db: DatabaseConnection, ask: _MultiRecipientAsk) -> JsonObject:
    answers_by_recipient = {}  # a chat that was asked twice appears once
    for recipient_id, state, answer_seq in json.loads(ask.answers_json):
        answers_by_recipient[recipient_id] = {
            "from": describe_participant(db, recipient_id),
            "state": state,
            "text": db.execute("SELECT text FROM messages WHERE seq = ?", (answer_seq,)).get,
        }
    return {
        "from": describe_participant(db, ask.sender),
        "sent_at": ask.sent_at,
        "text": ask.text,
        "answers": list(answers_by_recipient.values()),
    }


def list_recent_message_routes(db: DatabaseConnection, after_event_seq: int) -> list[MessageRoute]:
    """Return the routes of the newest messages that were delivered after the event `after_event_seq`."""
    sql = f"""
        SELECT DISTINCT m.id, coalesce(s.parent, s.id) AS sender, coalesce(r.parent, r.id) AS recipient
        FROM events e CROSS JOIN messages m ON m.seq = e.message CROSS JOIN deliveries d ON d.message = m.seq
        JOIN chats r ON r.id = d.chat LEFT JOIN chats s ON s.id = m.sender
        WHERE e.seq > ? AND d.state IN ('queued', 'shown', 'acknowledged')
        ORDER BY e.seq DESC LIMIT {_MAX_RECENT_ROUTES}
    """
    return db.fetch_all(MessageRoute, sql, (after_event_seq,))


def list_deletable_message_ids(
    db: DatabaseConnection, project_id: int, participants: ParticipantPair | None = None, message_id: str | None = None
) -> list[str]:
    """Return the ids of the matching messages, except open asks and held messages, whose senders await an outcome."""
    condition, bindings = _build_message_filter(project_id, participants)
    if message_id:
        condition += " AND m.id = :id"
        bindings["id"] = message_id
    sql = f"""
        SELECT DISTINCT m.id FROM {_MESSAGES_WITH_DELIVERIES} WHERE {condition} AND NOT EXISTS (
            SELECT 1 FROM deliveries pending LEFT JOIN asks a ON a.delivery = pending.id
            WHERE pending.message = m.seq AND (pending.state = 'held' OR (a.delivery AND a.outcome IS NULL))
        )
    """
    return [deletable_id for (deletable_id,) in db.execute(sql, bindings)]
