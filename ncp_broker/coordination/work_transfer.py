"""Transfer of a chat's claims, edits and asks to its successor."""

from dataclasses import dataclass, field

from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import USER_AGENT_NAME, Chat
from ncp_broker.coordination import claims, cross_project_claims, edits, file_watches, handoffs, successors
from ncp_broker.coordination.claims import Claim
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import asks, messages
from ncp_broker.settings import Settings
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import convert_uri_to_path


@dataclass
class TransferredWork:
    """The work that a takeover transferred."""

    claimed_patterns: list[str] = field(default_factory=list)
    conflicting_patterns: list[str] = field(default_factory=list)  # not transferred: another chat has claimed them
    ask_ids: list[str] = field(default_factory=list)
    pending_answers: list[str] = field(default_factory=list)  # labels of the answers that now go to the successor


def transfer_work(
    db: DatabaseConnection, predecessor: Chat, successor: Chat, settings: Settings, written_at: float | None = None
) -> TransferredWork:
    """Transfer the work of `predecessor` to `successor`, and notify `predecessor` if it is open.

    A predecessor that has not stopped keeps its asks, and also the claims and edits that it made after `written_at`,
    the time of its handoff.
    """
    now = db.clock()
    has_stopped = handoffs.has_chat_stopped(predecessor, now)
    cutoff_time = written_at if written_at and not has_stopped else now
    work = TransferredWork()
    if predecessor.project == successor.project:
        for claim in claims.list_chat_claims(db, predecessor.id):
            if claim.created_at <= cutoff_time:
                _transfer_claim(db, claim, successor, work)
        if not predecessor.parent:  # a subagent's edits belong to its parent, which keeps them
            edits.transfer_edits(db, predecessor, successor, cutoff_time)
    if has_stopped:
        successor_links = ChatLinks(db, successor, settings)
        work.ask_ids = asks.transfer_asks(db, predecessor, successor, successor_links)
        work.pending_answers = asks.transfer_answers(db, predecessor, successor, successor_links)
        successors.record_successor(db, predecessor, successor)
    events.record_event(db, predecessor.project, "chat", f"{successor.address} took over from {predecessor.address}")
    _notify_predecessor(db, predecessor, successor, work)
    return work


def _transfer_claim(db: DatabaseConnection, claim: Claim, successor: Chat, work: TransferredWork) -> None:
    """Transfer `claim` unless its worktree is missing or a third chat holds its target. Record the result in `work`."""
    if claim.worktree and not convert_uri_to_path(claim.worktree).is_dir():
        claims.delete_claims(db, [claim])
        return
    conflicts = claims.find_claim_conflicts(db, successor.project, successor, [claim.target])
    conflicts += cross_project_claims.find_conflicts(db, [claim.target], [successor.project])
    if any(conflict.claim.chat != claim.chat and not conflict.is_in_other_worktree for conflict in conflicts):
        work.conflicting_patterns.append(claim.format_pattern_for_chat(successor))
        return
    claims.transfer_claim(db, claim, successor)
    file_watches.transfer_file_watches(db, claim.id, successor)
    work.claimed_patterns.append(claim.format_pattern_for_chat(successor))


def _notify_predecessor(db: DatabaseConnection, predecessor: Chat, successor: Chat, work: TransferredWork) -> None:
    if predecessor.closed_at or predecessor.agent == USER_AGENT_NAME:
        return
    text = f"{successor.address} has taken over your work"
    if work.claimed_patterns:
        text += f", with your claims on {format_path_list(work.claimed_patterns)}"
    messages.send_deduplicated_notice(db, predecessor, f"{text}.")
