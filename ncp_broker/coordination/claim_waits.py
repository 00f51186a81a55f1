"""Storage of the chats that were refused a claim, and their notification when the conflicting claim ends."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import messages
from ncp_broker.store.connection import DatabaseConnection

_FROM_ENDED_WAITS = """
    FROM claim_waits w CROSS JOIN claims ON claims.id = w.claim CROSS JOIN chats holder ON holder.id = claims.chat
    WHERE holder.closed_at IS NOT NULL OR claims.is_expired
"""


class _EndedWait(NamedTuple):
    chat: int
    claim: int
    holder_address: str
    pattern: str


def register_claim_waits(db: DatabaseConnection, chat: Chat, claim_ids: Iterable[int]) -> None:
    """Record that `chat` waits for each of `claim_ids` to end."""
    sql = "INSERT OR IGNORE INTO claim_waits (claim, chat) VALUES (?, ?)"
    db.executemany(sql, [(claim_id, chat.id) for claim_id in claim_ids])


def delete_claim_wait(db: DatabaseConnection, claim_id: int, chat_id: int) -> None:
    """Delete a wait without notifying its chat."""
    db.execute("DELETE FROM claim_waits WHERE claim = ? AND chat = ?", (claim_id, chat_id))


def has_ended_waits(db: DatabaseConnection) -> bool:
    """Return whether any chat waits for a claim that is no longer active."""
    return bool(db.execute(f"SELECT 1 {_FROM_ENDED_WAITS} LIMIT 1").get)


def notify_ended_waits(db: DatabaseConnection) -> None:
    """Delete the waits for claims that are no longer active, and wake each open chat with one notice per holder."""
    sql = f"SELECT w.chat, w.claim, holder.address AS holder_address, claims.pattern {_FROM_ENDED_WAITS}"
    patterns_by_chat_and_holder = defaultdict[tuple[int, str], list[str]](list)
    for wait in db.fetch_all(_EndedWait, sql):
        patterns_by_chat_and_holder[wait.chat, wait.holder_address].append(wait.pattern)
        delete_claim_wait(db, wait.claim, wait.chat)
    for (chat_id, holder_address), patterns in patterns_by_chat_and_holder.items():
        chat = chat_records.get_chat_by_id(db, chat_id)
        if not chat.closed_at:
            text = f"{holder_address} no longer holds {format_path_list(patterns)}. Call ncp_claim again."
            messages.send_deduplicated_notice(db, chat, text, should_wake=True)
