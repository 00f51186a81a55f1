"""Storage of written handoffs, and queries for the work that a chat can take over.

A written handoff is a message. An automatic handoff has no record: it consists of the edits, claims and asks of a
stopped chat, so it is always current and costs nothing until it is opened.
"""

from enum import StrEnum
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat, ChatState
from ncp_broker.messaging import asks, messages
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate

UNADDRESSED_HANDOFF_TARGET = ""  # the target of a handoff that any chat may open

HANDOFF_AVAILABILITY_SECONDS = 7 * 86_400
RECENTLY_CLOSED_SECONDS = 2 * 3600


class Handoff(NamedTuple):
    """A row of the `handoffs` table, with fields of its message."""

    message: int
    id: str
    project: int
    sender: int
    created_at: float
    assignee: int | None
    is_waiting: bool

    @property
    def holder(self) -> int:
        """The id of the chat that has the work: the last assignee, or else the author."""
        return self.assignee or self.sender


class HandoffState(StrEnum):
    """The reason why work is available: a handoff was written, or its chat has stopped."""

    WRITTEN = "written"
    BLOCKED = "blocked"
    CLOSED = "closed"


class AvailableHandoff(NamedTuple):
    """Work that a chat can take over from the chat at `address`."""

    id: str  # the id of a written handoff, or else `address`
    address: str
    state: HandoffState
    is_self_named: bool = False  # an agent chose the text of `id`, so hook output must omit it


_FROM_WAITING_HANDOFFS = f"""
    FROM handoffs h INDEXED BY waiting_handoffs CROSS JOIN messages m ON m.seq = h.message
    WHERE h.is_waiting AND m.created_at > :now - {HANDOFF_AVAILABILITY_SECONDS}
      AND NOT EXISTS (SELECT 1 FROM headless_assignments WHERE message = m.seq)
"""
_IS_UNADDRESSED = f"m.target = '{UNADDRESSED_HANDOFF_TARGET}'"
_IS_IN_PIPELINE = build_inclusive_predicate("m.pipeline")
# A condition on the chat `c`.
_HAS_UNFINISHED_WORK = f"""(
    EXISTS (SELECT 1 FROM edits WHERE chat = c.id AND is_pending)
    OR EXISTS (SELECT 1 FROM claims WHERE chat = c.id) OR c.id IN ({asks.CHATS_WITH_UNANSWERED_ASKS_SQL})
)"""


def create_handoff(db: DatabaseConnection, message_id: str) -> None:
    """Record the stored message `message_id` as a waiting handoff."""
    sql = "INSERT INTO handoffs (message, assignee, is_waiting) SELECT seq, NULL, TRUE FROM messages WHERE id = ?"
    db.execute(sql, (message_id,))


def get_handoff(db: DatabaseConnection, message_id: str) -> Handoff | None:
    """Return the handoff of the message `message_id`, or None if that is not a written handoff."""
    sql = """
        SELECT h.message, m.id, m.project, m.sender, m.created_at, h.assignee, h.is_waiting
        FROM messages m JOIN handoffs h ON h.message = m.seq WHERE m.id = ?
    """
    return db.fetch_one(Handoff, sql, (message_id,))


def assign_handoff(db: DatabaseConnection, handoff: Handoff, assignee: Chat, *, is_waiting: bool = False) -> None:
    """Record that `assignee` has opened `handoff`."""
    sql = "UPDATE handoffs SET assignee = ?, is_waiting = ? WHERE message = ?"
    db.execute(sql, (assignee.id, is_waiting, handoff.message))


def mark_handoff_taken(db: DatabaseConnection, message_seq: int) -> None:
    """End the wait of a handoff whose assignee is unknown, as in a backup that preceded its takeover."""
    db.execute("UPDATE handoffs SET is_waiting = FALSE WHERE message = ?", (message_seq,))


def requeue_handoff(db: DatabaseConnection, message_seq: int) -> None:
    """Make a handoff wait again. It keeps its assignee, from which the next chat takes the work over."""
    db.execute("UPDATE handoffs SET is_waiting = TRUE WHERE message = ?", (message_seq,))


def record_remote_takeover(db: DatabaseConnection, handoff: Handoff, assignee: Chat, *, is_waiting: bool) -> None:
    """Apply the state of `handoff` that another machine reports. If it was taken, notify its previous holder."""
    assign_handoff(db, handoff, assignee, is_waiting=is_waiting)
    if is_waiting:
        return
    previous_holder = chat_records.get_chat_by_id(db, handoff.holder)
    if not previous_holder.closed_at:
        text = f"{assignee.address} has taken over the handoff {handoff.id}."
        messages.send_deduplicated_notice(db, previous_holder, text, handoff.id)


def get_recent_handoff_assignees(db: DatabaseConnection, project_id: int, limit: int) -> dict[int, int | None]:
    """Map the sequence numbers of the latest `limit` written handoffs to their assignees, or to None if waiting."""
    sql = """
        SELECT h.message, iif(h.is_waiting, NULL, h.assignee)
        FROM handoffs h CROSS JOIN messages m ON m.seq = h.message
        WHERE m.project = ? ORDER BY h.message DESC LIMIT ?
    """
    return dict(db.execute(sql, (project_id, limit)))


def has_chat_stopped(chat: Chat, now: float) -> bool:
    """Return whether `chat` is closed or blocked at `now`."""
    return chat.get_state(now) in (ChatState.BLOCKED, ChatState.CLOSED)


def list_available_handoffs(
    db: DatabaseConnection, chat: Chat, pipeline: str, settings: Settings, *, include_old: bool = False
) -> list[AvailableHandoff]:
    """Return the written, then the automatic handoffs that `chat` can take over, each newest first.

    A closed chat is listed for `RECENTLY_CLOSED_SECONDS`, or with `include_old` for as long as a written handoff.
    """
    now = db.clock()
    written_handoffs = _list_unaddressed_handoffs(db, chat, pipeline, now)
    max_closed_seconds = HANDOFF_AVAILABILITY_SECONDS if include_old else RECENTLY_CLOSED_SECONDS
    stopped_chats = _list_stopped_chats_with_work(db, chat, now, max_closed_seconds)
    if not stopped_chats:
        return written_handoffs
    chat_links = ChatLinks(db, chat, settings)
    author_addresses = {handoff.address for handoff in written_handoffs}
    return written_handoffs + [
        AvailableHandoff(peer.address, peer.address, HandoffState(peer.get_state(now)), peer.is_self_named)
        for peer in stopped_chats
        if peer.is_in_pipeline(pipeline) and chat_links.get_link_kind(peer) and peer.address not in author_addresses
    ]


def _list_unaddressed_handoffs(db: DatabaseConnection, chat: Chat, pipeline: str, now: float) -> list[AvailableHandoff]:
    sql = f"""
        SELECT m.id, m.sender {_FROM_WAITING_HANDOFFS}
          AND m.project = :project AND {_IS_UNADDRESSED} AND m.sender != :chat AND {_IS_IN_PIPELINE}
        ORDER BY h.message DESC
    """
    bindings: NamedBindings = {"project": chat.project, "pipeline": pipeline, "chat": chat.root_chat_id, "now": now}
    return [
        AvailableHandoff(message_id, chat_records.get_chat_by_id(db, author_id).address, HandoffState.WRITTEN)
        for message_id, author_id in list(db.execute(sql, bindings))
    ]


def _list_stopped_chats_with_work(
    db: DatabaseConnection, chat: Chat, now: float, max_closed_seconds: float
) -> list[Chat]:
    sql = f"""
        SELECT id FROM chats c
        WHERE project = :project AND parent IS NULL AND id != :chat AND agent != '{USER_AGENT_NAME}'
          AND (closed_at > :now - {max_closed_seconds} OR (closed_at IS NULL AND activity = 'blocked'))
          AND {_HAS_UNFINISHED_WORK}
        ORDER BY last_seen_at DESC
    """
    bindings: NamedBindings = {"project": chat.project, "chat": chat.root_chat_id, "now": now}
    candidates = [chat_records.get_chat_by_id(db, chat_id) for (chat_id,) in list(db.execute(sql, bindings))]
    return [candidate for candidate in candidates if has_chat_stopped(candidate, now)]  # a block may have ended


def find_predecessor_by_name(db: DatabaseConnection, chat: Chat, agent: str) -> Chat | None:
    """Return the chat named `agent` that `chat` most likely means to take over from.

    That is the latest to have written a handoff or just stopped with work, or else the latest that did any work.
    """
    sql = f"""
        WITH candidates AS (
            SELECT id, last_seen_at,
                   coalesce(closed_at, :now) > :now - {RECENTLY_CLOSED_SECONDS} AS is_recent,
                   closed_at IS NOT NULL OR activity = 'blocked' AS has_stopped,
                   activity = 'blocked' OR EXISTS (SELECT 1 FROM edits WHERE chat = c.id) OR {_HAS_UNFINISHED_WORK}
                       AS has_worked,
                   id IN (SELECT m.sender {_FROM_WAITING_HANDOFFS}) AS has_written
            FROM chats c WHERE project = :project AND agent = :agent AND parent IS NULL AND id != :chat
        )
        SELECT id FROM candidates
        ORDER BY has_written OR (is_recent AND has_stopped AND has_worked) DESC, has_written OR has_worked DESC,
                 last_seen_at DESC
        LIMIT 1
    """
    bindings: NamedBindings = {"project": chat.project, "agent": agent, "chat": chat.root_chat_id, "now": db.clock()}
    predecessor_id = db.execute(sql, bindings).get
    return chat_records.get_chat_by_id(db, predecessor_id) if predecessor_id else None


def find_accessible_handoff(db: DatabaseConnection, chat: Chat, pipeline: str, message_id: str) -> int | None:
    """Return the sequence number of the handoff `message_id` if it is unaddressed or is for the name of `chat`."""
    sql = f"""
        SELECT m.seq FROM messages m JOIN handoffs h ON h.message = m.seq
        WHERE m.id = :id AND m.project = :project AND {_IS_IN_PIPELINE}
          AND ({_IS_UNADDRESSED} OR EXISTS (
              SELECT 1 FROM deliveries
              WHERE message = m.seq AND agent = :agent AND is_reassignable
                AND state IN ('queued', 'shown', 'acknowledged')
          ))
    """
    bindings: NamedBindings = {"id": message_id, "project": chat.project, "pipeline": pipeline, "agent": chat.agent}
    message_seq: int | None = db.execute(sql, bindings).get
    return message_seq


def find_waiting_handoff_by_author(db: DatabaseConnection, author: Chat, chat: Chat, pipeline: str) -> str | None:
    """Return the id of the latest waiting handoff of `author` that `chat` may open."""
    sql = f"SELECT m.id {_FROM_WAITING_HANDOFFS} AND m.sender = :author ORDER BY h.message DESC"
    for (message_id,) in list(db.execute(sql, {"author": author.id, "now": db.clock()})):
        if find_accessible_handoff(db, chat, pipeline, message_id):
            return str(message_id)
    return None
