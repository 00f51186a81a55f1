"""The policy for a tool call that conflicts with another chat's claims or uncommitted edits.

The first attempt is denied. The second is allowed, and the affected chats are notified. Later ones pass silently. A
claim in another worktree causes one warning and no denial.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import conflict_attempts
from ncp_broker.coordination.claims import ClaimConflict
from ncp_broker.coordination.conflict_attempts import AttemptStage
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.coordination.uncommitted_edits import AffectedEdits
from ncp_broker.messaging import messages
from ncp_broker.rendering import conflict_messages
from ncp_broker.store import events
from ncp_broker.store.connection import DatabaseConnection


@dataclass(frozen=True)
class ToolAttempt:
    """One attempt at a tool call. A host's session and each of its subagents are warned separately."""

    chat: Chat
    session_id: str
    subagent_id: str
    command: str
    claim_conflicts: Sequence[ClaimConflict]
    affected_edits: Sequence[AffectedEdits] = ()


@dataclass(frozen=True)
class AttemptDecision:
    """The text for the model. The call is allowed unless `denial_reason` is set."""

    denial_reason: str = ""
    warning: str = ""


def needs_decision(db: DatabaseConnection, attempt: ToolAttempt) -> bool:
    """Return whether `decide_attempt` could have an effect. This only reads, which spares most calls a write."""
    if attempt.affected_edits:
        return True
    return any(
        conflict_attempts.get_conflict_attempt(db, _compute_claim_key(attempt, conflict)).stage != AttemptStage.ALLOWED
        for conflict in attempt.claim_conflicts
    )


def decide_attempt(db: DatabaseConnection, attempt: ToolAttempt) -> AttemptDecision:
    """Deny or allow `attempt`, record the new stage of each conflict, and notify the affected chats."""
    new_conflicts = _get_conflicts_at_stage(db, attempt, AttemptStage.NEW)
    blocking_conflicts = {key: conflict for key, conflict in new_conflicts.items() if not conflict.is_in_other_worktree}
    command_stage = _get_command_stage(db, attempt) if attempt.affected_edits else None
    if blocking_conflicts or command_stage == AttemptStage.NEW:
        return _deny_attempt(db, attempt, blocking_conflicts, is_command_denied=command_stage == AttemptStage.NEW)

    repeated_conflicts = _get_conflicts_at_stage(db, attempt, AttemptStage.DENIED)
    for key in [*new_conflicts, *repeated_conflicts]:
        conflict_attempts.record_conflict_attempt(db, key, AttemptStage.ALLOWED)
    _notify_claim_holders(db, attempt.chat, repeated_conflicts.values())
    if command_stage == AttemptStage.DENIED:
        conflict_attempts.record_conflict_attempt(db, _compute_command_key(attempt), AttemptStage.ALLOWED)
        _notify_editors(db, attempt)
    if not new_conflicts:
        return AttemptDecision()
    return AttemptDecision(warning=conflict_messages.render_other_worktree_warning(list(new_conflicts.values())))


def _compute_claim_key(attempt: ToolAttempt, conflict: ClaimConflict) -> bytes:
    """Return a stored key. The order, nesting and types of its parts must not change."""
    model_id = (attempt.session_id, attempt.subagent_id)
    return conflict_attempts.compute_attempt_key(model_id, conflict.claim.id, conflict.target)


def _compute_command_key(attempt: ToolAttempt) -> bytes:
    """Return a stored key. The order, nesting and types of its parts must not change."""
    model_id = (attempt.session_id, attempt.subagent_id)
    edit_keys = [(edit.chat, edit.worktree, edit.path) for group in attempt.affected_edits for edit in group.edits]
    return conflict_attempts.compute_attempt_key(model_id, attempt.command.strip(), sorted(edit_keys))


def _get_conflicts_at_stage(
    db: DatabaseConnection, attempt: ToolAttempt, stage: AttemptStage
) -> dict[bytes, ClaimConflict]:
    conflict_by_key = {_compute_claim_key(attempt, conflict): conflict for conflict in attempt.claim_conflicts}
    return {
        key: conflict
        for key, conflict in conflict_by_key.items()
        if conflict_attempts.get_conflict_attempt(db, key).stage == stage
    }


def _get_command_stage(db: DatabaseConnection, attempt: ToolAttempt) -> AttemptStage:
    """Return the stage of the git command. A denial does not cover the edits that were made after it."""
    last_attempt = conflict_attempts.get_conflict_attempt(db, _compute_command_key(attempt))
    last_edit_time = max(edit.edited_at for group in attempt.affected_edits for edit in group.edits)
    return AttemptStage.NEW if last_edit_time > last_attempt.attempted_at else last_attempt.stage


def _deny_attempt(
    db: DatabaseConnection, attempt: ToolAttempt, conflicts: dict[bytes, ClaimConflict], *, is_command_denied: bool
) -> AttemptDecision:
    for key in conflicts:
        conflict_attempts.record_conflict_attempt(db, key, AttemptStage.DENIED)
    if is_command_denied:
        conflict_attempts.record_conflict_attempt(db, _compute_command_key(attempt), AttemptStage.DENIED)
    chat = attempt.chat
    events.record_event(db, chat.project, "claim", f"{chat.address} was stopped once, off another's work")
    affected_edits = attempt.affected_edits if is_command_denied else ()
    reason = conflict_messages.render_conflict_denial(db, list(conflicts.values()), affected_edits)
    return AttemptDecision(denial_reason=reason)


def _notify_claim_holders(db: DatabaseConnection, chat: Chat, conflicts: Iterable[ClaimConflict]) -> None:
    paths_by_holder_id = defaultdict[int, list[str]](list)
    for conflict in conflicts:
        paths_by_holder_id[conflict.claim.chat].append(conflict.path)
    for holder_id, paths in paths_by_holder_id.items():
        path_list = format_path_list(list(dict.fromkeys(paths)))
        text = f"{chat.address} was warned of your claim, and is editing {path_list} anyway."
        messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, holder_id), text)


def _notify_editors(db: DatabaseConnection, attempt: ToolAttempt) -> None:
    for group in attempt.affected_edits:
        for editor_id, paths in group.group_paths_by_chat().items():
            text = (
                f"{attempt.chat.address} was warned, and is running `git {group.git_effect.subcommand}` over your "
                f"edits: {format_path_list(paths)}."
            )
            messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, editor_id), text)
