"""Checking a host's tool call against other chats' claims and uncommitted edits, before and after it runs."""

import asyncio
import os
from collections.abc import Sequence

from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import (
    claims,
    conflict_attempts,
    cross_project_claims,
    tool_call_tracker,
    uncommitted_edits,
)
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.claims import ClaimConflict
from ncp_broker.coordination.tool_call_tracker import ToolCallTracker, TrackedToolCall
from ncp_broker.coordination.uncommitted_edits import AffectedEdits
from ncp_broker.hosts.base import HookEvent, HookResponse
from ncp_broker.services import conflict_warnings
from ncp_broker.services.conflict_warnings import ToolAttempt
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.store import projects
from ncp_broker.store.database import Store
from ncp_broker.worktree import directory_scan, glob_patterns
from ncp_broker.worktree.project_discovery import WorktreePath, convert_uri_to_path

_MAX_SEARCHED_DIRECTORIES = 8  # more could exceed a hook's timeout


class EditConflictChecker:
    """Finds the conflicts of each tool event, applies `conflict_warnings` to them, and tracks the call."""

    def __init__(self, store: Store, presence: PresenceTracker) -> None:
        self._store = store
        self._presence = presence
        self.tool_call_tracker = ToolCallTracker(store)

    async def check_before_tool(
        self, chat: Chat, event: HookEvent, *, can_deny: bool, can_add_context: bool
    ) -> HookResponse:
        """Return a denial or a warning for the call, as far as the host supports them. Track it unless it is denied."""
        tool_call = await _analyze_event(chat, event)
        conflicts = await _remove_false_positives(self._find_claim_conflicts(chat, tool_call))
        affected_edits = await self._find_affected_edits(chat, tool_call)
        # The other chat may have been killed, in which case closing it ends the conflict.
        if (conflicts or affected_edits) and await self._presence.close_dead_chats():
            return await self.check_before_tool(chat, event, can_deny=can_deny, can_add_context=can_add_context)
        if not can_add_context:
            conflicts = [conflict for conflict in conflicts if not conflict.is_in_other_worktree]
        response = await self._decide_attempt(chat, event, conflicts, affected_edits) if can_deny else HookResponse()
        if tool_call.predicted_writes and not response.denial_reason:
            await self.tool_call_tracker.start_tool_call(chat, _compute_call_key(event), tool_call)
        return response

    async def check_after_tool(self, chat: Chat, event: HookEvent, *, can_add_context: bool) -> HookResponse:
        """Record what the call changed. Warn of claims in other worktrees, unless the before-tool event did."""
        call_key = _compute_call_key(event)
        tool_call = self.tool_call_tracker.get_running_tool_call(call_key) or await _analyze_event(chat, event)
        await self.tool_call_tracker.finish_tool_call(chat, call_key, tool_call, has_failed=event.has_failed)
        if not can_add_context:
            return HookResponse()
        conflicts = [
            conflict for conflict in self._find_claim_conflicts(chat, tool_call) if conflict.is_in_other_worktree
        ]
        return await self._decide_attempt(chat, event, conflicts)

    def _find_claim_conflicts(self, chat: Chat, tool_call: TrackedToolCall) -> list[ClaimConflict]:
        db = self._store.event_loop_reader
        if not (tool_call.predicted_writes.paths and claims.list_claimed_worktrees(db)):
            return []
        conflicts = []
        for worktree_paths in tool_call.worktree_paths:
            is_file = not os.path.isdir(worktree_paths[0].absolute_path)  # noqa: PTH112
            targets = [_build_claim_target(path, is_file=is_file) for path in worktree_paths]
            checked_project_ids = []
            for path, target in zip(worktree_paths, targets, strict=True):
                if project_id := projects.find_project_id(db, path.project.root):
                    checked_project_ids.append(project_id)
                    conflicts += claims.find_claim_conflicts(db, project_id, chat, [target], is_file=is_file)
            conflicts += cross_project_claims.find_conflicts(db, targets[-1:], checked_project_ids, is_file=is_file)
        for external_path in tool_call.external_paths:
            is_file = not external_path.is_dir()
            target = ClaimTarget(external_path.parent.as_uri(), external_path.name + ("" if is_file else "/"))
            conflicts += cross_project_claims.find_conflicts(db, [target], [], is_file=is_file)
        return [conflict for conflict in conflicts if not conflict.claim.is_shared_with(chat)]

    async def _find_affected_edits(self, chat: Chat, tool_call: TrackedToolCall) -> list[AffectedEdits]:
        git_effects = tool_call.predicted_writes.git_effects
        if not git_effects:
            return []
        return await self._store.run_read_transaction(uncommitted_edits.find_affected_edits, chat, git_effects)

    async def _decide_attempt(
        self,
        chat: Chat,
        event: HookEvent,
        conflicts: Sequence[ClaimConflict],
        affected_edits: Sequence[AffectedEdits] = (),
    ) -> HookResponse:
        attempt = ToolAttempt(chat, event.session_id, event.subagent_id, event.command, conflicts, affected_edits)
        if not conflict_warnings.needs_decision(self._store.event_loop_reader, attempt):
            return HookResponse()
        decision = await self._store.run_write_transaction(conflict_warnings.decide_attempt, attempt)
        return HookResponse(context=decision.warning, denial_reason=decision.denial_reason)


async def _analyze_event(chat: Chat, event: HookEvent) -> TrackedToolCall:
    return await tool_call_tracker.analyze_tool_call(chat, event.files, event.command, event.cwd, event.tool_directory)


def _compute_call_key(event: HookEvent) -> bytes:
    """Return the key that pairs a call's two events. Without a call id from the host, its arguments identify it."""
    return conflict_attempts.compute_attempt_key(event.session_id, event.call_id or (event.files, event.command))


def _build_claim_target(path: WorktreePath, *, is_file: bool) -> ClaimTarget:
    if not path.path:
        return ClaimTarget(path.project.worktree_uri, glob_patterns.RECURSIVE_WILDCARD)
    return ClaimTarget(path.project.worktree_uri, path.path if is_file else f"{path.path}/")


async def _remove_false_positives(conflicts: list[ClaimConflict]) -> list[ClaimConflict]:
    """Drop the conflicts between a directory and a glob, such as `*.py`, that no file in the directory matches."""
    candidates = [
        conflict
        for conflict in conflicts
        if conflict.target.pattern.endswith("/") and glob_patterns.is_glob(conflict.claim.pattern)
    ]
    if not candidates:
        return conflicts
    false_positives = await asyncio.to_thread(_find_false_positives, candidates[:_MAX_SEARCHED_DIRECTORIES])
    return [conflict for conflict in conflicts if conflict not in false_positives]


def _find_false_positives(conflicts: list[ClaimConflict]) -> set[ClaimConflict]:
    return {
        conflict
        for conflict in conflicts
        if not directory_scan.can_contain_match(
            convert_uri_to_path(conflict.target.worktree), conflict.target.pattern.rstrip("/"), conflict.claim.pattern
        )
    }
