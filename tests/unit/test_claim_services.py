"""Granting, releasing, freeing and expiring claims, warning of conflicts, and starting watches."""

from dataclasses import replace

import pytest

from ncp_broker.command_analysis.git_command_effects import GitCommandEffect
from ncp_broker.coordination import claims, file_watches
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.edits import FileEdit
from ncp_broker.coordination.uncommitted_edits import AffectedEdits
from ncp_broker.messaging import inbox
from ncp_broker.services import claiming, conflict_warnings, presence, watches
from ncp_broker.services.claiming import ClaimRequest
from ncp_broker.services.conflict_warnings import AttemptDecision, ToolAttempt
from ncp_sidecar.errors import ErrorCode, Refusal


@pytest.fixture
def holder(create_actor):
    return create_actor("holder")


@pytest.fixture
def peer(create_actor):
    return create_actor("peer")


def claim_paths(db, actor, *paths):
    return claiming.grant_claims(db, actor, ClaimRequest(claiming.resolve_claim_targets(actor.location, paths)))


def release_paths(db, actor, *paths):
    return claiming.release_claims(db, actor.chat, claiming.resolve_claim_targets(actor.location, paths))


def count_messages(db, actor):
    return inbox.count_waiting_deliveries(db, actor.chat, "")


def build_edit_attempt(db, actor, path):
    targets = claiming.resolve_claim_targets(actor.location, [path])
    conflicts = claims.find_claim_conflicts(db, actor.project_id, actor.chat, targets)
    return ToolAttempt(actor.chat, "session", subagent_id="", command="", claim_conflicts=conflicts)


def test_one_conflict_refuses_all_targets(db, holder, peer):
    claim_paths(db, holder, "src/")
    result = claim_paths(db, peer, "docs/a.md", "src/a.py")
    assert result.granted_patterns == []
    assert [(conflict.path, conflict.claim.chat) for conflict in result.conflicts] == [("src/a.py", holder.chat.id)]
    assert claims.list_chat_claims(db, peer.chat.id) == []


def test_claim_in_other_worktree_does_not_prevent_grant(db, holder, peer):
    claiming.grant_claims(db, holder, ClaimRequest([ClaimTarget("file:///other", "a.py")]))
    result = claim_paths(db, peer, "a.py")
    assert result.granted_patterns == ["a.py"]
    assert len(result.other_worktree_conflicts) == 1


def test_release_notifies_refused_chat(db, holder, peer):
    claim_paths(db, holder, "a.py")
    claim_paths(db, peer, "a.py")
    assert count_messages(db, peer) == 0
    release_paths(db, holder, "a.py")
    assert count_messages(db, peer) == 1


def test_release_ends_only_contained_claims(db, holder):
    claim_paths(db, holder, "src/a.py", "docs/", "port:80")
    result = release_paths(db, holder, "src/", "docs/a.md")
    assert result.released_patterns == ["src/a.py"]
    assert result.kept_patterns == ["docs/", "port:80"]
    assert release_paths(db, holder, "**").kept_patterns == ["port:80"]
    assert claiming.release_claims(db, holder.chat, targets=None).released_patterns == ["port:80"]


def test_claim_expires_at_idle_timeout(db, clock, holder):
    clock.advance_time(seconds=30)
    claim_paths(db, holder, "a.py")
    assert claims.get_next_claim_deadline(db, idle_seconds=60) == clock.now + 60
    clock.advance_time(seconds=59)
    claims.expire_idle_claims(db, idle_seconds=60)
    assert claims.list_claimed_patterns(db, holder.chat) == ["a.py"]
    clock.advance_time(seconds=1)
    claims.expire_idle_claims(db, idle_seconds=60)
    assert claims.list_claimed_patterns(db, holder.chat) == []
    assert count_messages(db, holder) == 1


def test_grant_deletes_only_overlapping_dormant_claims(db, holder, peer):
    claim_paths(db, holder, "a.py", "b.py")
    presence.close_chats(db, holder.chat)
    assert claim_paths(db, peer, "a.py").granted_patterns == ["a.py"]
    assert [claim.pattern for claim in claims.list_chat_claims(db, holder.chat.id)] == ["b.py"]


@pytest.mark.parametrize(
    ("selector", "expected_patterns"), [("all", ["a.py", "b.py"]), ("HOLDER", ["a.py"]), ("b.*", ["b.py"])]
)
def test_user_frees_claims_by_selector(db, location, holder, peer, selector, expected_patterns):
    claim_paths(db, holder, "a.py")
    claim_paths(db, peer, "b.py")
    assert [claim.pattern for claim in claiming.free_claims(db, location, [selector])] == expected_patterns
    assert count_messages(db, holder) + count_messages(db, peer) == len(expected_patterns)


def test_unmatched_selector_frees_nothing(db, location, holder):
    claim_paths(db, holder, "a.py")
    with pytest.raises(Refusal) as error:
        claiming.free_claims(db, location, ["a.py", "b.py"])
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND
    assert claims.list_claimed_patterns(db, holder.chat) == ["a.py"]


def test_path_limit_counts_all_items_of_call(location):
    with pytest.raises(Refusal) as error:
        claiming.resolve_claim_targets(location, ["{a,b}" * 7, "{c,d}" * 7])
    assert error.value.code == ErrorCode.LIMIT_EXCEEDED


def test_conflicting_edit_is_denied_once_then_reported_once(db, holder, peer):
    claim_paths(db, holder, "a.py")
    attempt = build_edit_attempt(db, peer, "a.py")
    assert conflict_warnings.decide_attempt(db, attempt).denial_reason
    assert count_messages(db, holder) == 0
    assert conflict_warnings.decide_attempt(db, attempt) == AttemptDecision()
    assert count_messages(db, holder) == 1
    assert not conflict_warnings.needs_decision(db, attempt)
    assert conflict_warnings.decide_attempt(db, replace(attempt, subagent_id="subagent")).denial_reason


def test_claim_in_other_worktree_causes_one_warning(db, holder, peer):
    claiming.grant_claims(db, holder, ClaimRequest([ClaimTarget("file:///other", "a.py")]))
    attempt = build_edit_attempt(db, peer, "a.py")
    decision = conflict_warnings.decide_attempt(db, attempt)
    assert decision.warning
    assert not decision.denial_reason
    assert not conflict_warnings.needs_decision(db, attempt)


def test_git_command_is_denied_again_after_newer_edit(db, clock, holder, peer):
    def is_reset_denied(edited_at):
        edit = FileEdit(holder.chat.id, holder.project.worktree_uri, "a.py", edited_at, is_pending=True)
        affected_edits = AffectedEdits(GitCommandEffect("..", [":/"], subcommand="reset"), [edit])
        attempt = ToolAttempt(peer.chat, "session", "", "git reset --hard", [], [affected_edits])
        return bool(conflict_warnings.decide_attempt(db, attempt).denial_reason)

    assert is_reset_denied(edited_at=clock.now)
    assert not is_reset_denied(edited_at=clock.now)
    clock.advance_time(seconds=1)
    assert is_reset_denied(edited_at=clock.now)


def test_watch_detects_new_file(db, peer):
    started = watches.start_watches(db, peer, watches.scan_watched_paths(peer, ["result.txt"]))
    assert started.patterns == started.unmatched_patterns == ["result.txt"]
    (peer.project.worktree / "result.txt").touch()
    [change] = file_watches.detect_file_changes(db, file_watches.list_active_file_watches(db))
    assert change.paths == ["result.txt"]
    assert file_watches.save_scan(db, change)
    assert file_watches.detect_file_changes(db, file_watches.list_active_file_watches(db)) == []


@pytest.mark.parametrize("path", ["port:80", "node_modules/a.js"])
def test_unwatchable_target_is_refused(peer, path):
    with pytest.raises(Refusal) as error:
        watches.scan_watched_paths(peer, [path])
    assert error.value.code == ErrorCode.INVALID_ARGUMENT
