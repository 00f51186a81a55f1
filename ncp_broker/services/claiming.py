"""Granting and releasing a chat's claims, and freeing claims on the user's behalf."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import claim_targets, claim_waits, claims, cross_project_claims, file_watches
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.claims import Claim, ClaimConflict
from ncp_broker.coordination.file_watches import WatchPurpose
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import messages
from ncp_broker.rendering import formatting
from ncp_broker.services.actor import Actor
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import glob_patterns
from ncp_broker.worktree.directory_scan import DirectoryScan
from ncp_sidecar.errors import ErrorCode, Refusal

ALL_CLAIMS_SELECTOR = "all"


@dataclass(frozen=True)
class ClaimRequest:
    """The targets that a chat claims together."""

    targets: Sequence[ClaimTarget]
    reason: str = ""
    scans: Mapping[ClaimTarget, DirectoryScan] = field(default_factory=dict)  # from `scan_claim_targets`


@dataclass(frozen=True)
class ClaimResult:
    """The result of a `ClaimRequest`. If there are `conflicts`, nothing was granted."""

    granted_patterns: list[str] = field(default_factory=list)
    conflicts: list[ClaimConflict] = field(default_factory=list)
    other_worktree_conflicts: list[ClaimConflict] = field(default_factory=list)  # these do not prevent a grant


@dataclass(frozen=True)
class ReleaseResult:
    """The patterns that a chat has released, and those that it still holds."""

    released_patterns: list[str]
    kept_patterns: list[str]


def resolve_claim_targets(location: ProjectLocation, paths: Sequence[str]) -> list[ClaimTarget]:
    """Parse `paths` relative to the working directory of `location`. This accesses the file system."""
    assert location.project, "claims require a project"
    return claim_targets.parse_claim_targets(paths, location.project, location.get_base_directory())


def scan_claim_targets(targets: Sequence[ClaimTarget]) -> dict[ClaimTarget, DirectoryScan]:
    """Return the baseline scan of each target that is a path. This blocks, so call it on a worker thread."""
    return {target: file_watches.scan_watch_target(target, WatchPurpose.CLAIM) for target in targets if target.worktree}


def grant_claims(db: DatabaseConnection, actor: Actor, request: ClaimRequest) -> ClaimResult:
    """Grant all targets of `request` or none, so that two chats never each hold half of what both need.

    After a refusal, the actor is notified when a conflicting claim ends.
    """
    chat = actor.chat
    all_conflicts = claims.find_claim_conflicts(db, actor.project_id, chat, request.targets)
    cross_project_overlaps = cross_project_claims.list_overlaps(db, request.targets, [actor.project_id])
    conflicts = [conflict for conflict in all_conflicts if not conflict.is_in_other_worktree]
    conflicts += [overlap for overlap in cross_project_overlaps if overlap.claim.is_active]
    if conflicts:
        claim_waits.register_claim_waits(db, chat, [conflict.claim.id for conflict in conflicts])
        return ClaimResult(conflicts=conflicts)

    chat_records.update_last_seen_time(db, chat)  # the idle timeout of claims counts from this time
    claims.delete_claims(db, [overlap.claim for overlap in cross_project_overlaps])  # these are all dormant
    for target in request.targets:
        _delete_displaced_claims(db, chat, target)
        claim_id = claims.save_claim(db, chat, target, request.reason)
        if target in request.scans:
            file_watches.create_file_watch(db, WatchPurpose.CLAIM, chat, target, request.scans[target], claim=claim_id)
    patterns = [target.pattern for target in request.targets]
    claims.record_claim_event(db, chat, "claimed", patterns)
    return ClaimResult(granted_patterns=patterns, other_worktree_conflicts=all_conflicts)


def _delete_displaced_claims(db: DatabaseConnection, chat: Chat, target: ClaimTarget) -> None:
    """Delete the dormant claims that overlap `target`, so that they cannot become active again beside it."""
    displaced_claims = []
    for claim in claims.list_overlapping_claims(db, chat.project, target):
        is_being_renewed = claim.chat == chat.id and claim.target == target
        if claim.worktree == target.worktree and not claim.is_active and not is_being_renewed:
            displaced_claims.append(claim)
    claims.delete_claims(db, displaced_claims)


def release_claims(db: DatabaseConnection, chat: Chat, targets: Sequence[ClaimTarget] | None) -> ReleaseResult:
    """Release the claims of `chat` that one of `targets` contains, or all of them if `targets` is None."""
    released_claims = [
        claim
        for claim in claims.list_chat_claims(db, chat.id)
        if targets is None or any(_contains_claim(target, claim) for target in targets)
    ]
    claims.delete_claims(db, released_claims)
    released_patterns = [claim.pattern for claim in released_claims]
    if released_patterns:
        claims.record_claim_event(db, chat, "released", released_patterns)
    return ReleaseResult(released_patterns, kept_patterns=claims.list_claimed_patterns(db, chat))


def _contains_claim(target: ClaimTarget, claim: Claim) -> bool:
    """Compare a path only with paths, in any worktree, and a named resource only with resources."""
    if bool(target.worktree) != bool(claim.worktree):
        return False
    return glob_patterns.contains_pattern(
        claims.normalize_pattern(target.pattern, claim.worktree),
        claims.normalize_pattern(claim.pattern, claim.worktree),
    )


def free_claims(
    db: DatabaseConnection, location: ProjectLocation, selectors: Sequence[str], claim_ids: Collection[int] = ()
) -> list[Claim]:
    """Delete and return the active claims that `selectors` or `claim_ids` name, and notify their holders.

    A selector is `ALL_CLAIMS_SELECTOR`, a chat's address or name, or a path.
    """
    active_claims = claims.list_active_claims(db, location.project_id)
    selected_ids = set(claim_ids)
    for selector in selectors:
        selected_ids.update(claim.id for claim in _select_claims(db, location, selector, active_claims))
    freed_claims = [claim for claim in active_claims if claim.id in selected_ids]
    claims.delete_claims(db, freed_claims)

    patterns_by_holder_id = defaultdict[int, list[str]](list)
    for claim in freed_claims:
        patterns_by_holder_id[claim.chat].append(claim.pattern)
    for holder_id, patterns in patterns_by_holder_id.items():
        holder = chat_records.get_chat_by_id(db, holder_id)
        text = f"The user has freed your claims on {format_path_list(patterns)}."
        messages.send_deduplicated_notice(db, holder, text)
        claims.record_claim_event(db, holder, "was relieved by the user of", patterns)
    return freed_claims


def _select_claims(
    db: DatabaseConnection, location: ProjectLocation, selector: str, active_claims: list[Claim]
) -> list[Claim]:
    if selector == ALL_CLAIMS_SELECTOR:
        return active_claims
    chat_claims = [claim for claim in active_claims if _is_holder_named(claim, selector)]
    if chat_claims:
        return chat_claims
    path_claims = [
        claim
        for target in resolve_claim_targets(location, [selector])
        for claim in claims.list_overlapping_claims(db, location.project_id, target)
        if claim.is_active
    ]
    if not path_claims:
        raise Refusal(
            f"No claim matches {formatting.collapse_whitespace(selector)}, so none was freed. "
            "Run `ncp claims` to list the claims.",
            ErrorCode.RECORD_NOT_FOUND,
        )
    return path_claims


def _is_holder_named(claim: Claim, name: str) -> bool:
    address = claim.address.lower()
    agent_name = address.rpartition("-")[0]
    return name.lower() in (address, agent_name)
