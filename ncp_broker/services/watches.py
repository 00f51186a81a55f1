"""Starting watches, which notify a chat once when a path changes or appears."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ncp_broker.coordination import claim_targets, file_watches
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.file_watches import WatchPurpose
from ncp_broker.services import claiming
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import directory_scan
from ncp_broker.worktree.directory_scan import DirectoryScan
from ncp_sidecar.errors import ErrorCode, Refusal


@dataclass(frozen=True)
class StartedWatches:
    """The patterns that are now watched."""

    patterns: list[str]
    unmatched_patterns: list[str]  # those that match no file yet, and so may be misspelled


def scan_watched_paths(actor: Actor, paths: Sequence[str]) -> dict[ClaimTarget, DirectoryScan]:
    """Validate `paths` and return the baseline scan of each. This blocks, so call it on a worker thread."""
    return {target: _scan_target(target) for target in claiming.resolve_claim_targets(actor.location, paths)}


def start_watches(db: DatabaseConnection, actor: Actor, scans: Mapping[ClaimTarget, DirectoryScan]) -> StartedWatches:
    """Watch each target of `scans`, the result of `scan_watched_paths`, for the actor."""
    for target, scan in scans.items():
        file_watches.create_file_watch(db, WatchPurpose.WATCH, actor.chat, target, scan)
    return StartedWatches(
        patterns=[target.pattern for target in scans],
        unmatched_patterns=[target.pattern for target, scan in scans.items() if not scan.stat_signatures],
    )


def _scan_target(target: ClaimTarget) -> DirectoryScan:
    pattern = target.pattern[: claim_targets.MAX_QUOTED_PATH_LENGTH]
    if not target.worktree:
        raise Refusal(
            f"`watch` item {pattern} is a named resource and not a path, so nothing is watched. "
            "To wait for a resource, call ncp_claim on it.",
            ErrorCode.INVALID_ARGUMENT,
        )
    if directory_scan.is_unwatched(target.pattern):
        raise Refusal(
            f"`watch` item {pattern} is in a directory that NCP never watches, such as node_modules or .git. "
            "Pass another path.",
            ErrorCode.INVALID_ARGUMENT,
        )
    scan = file_watches.scan_watch_target(target, WatchPurpose.WATCH)
    if not scan.is_complete:
        raise Refusal(
            f"`watch` item {pattern} exceeds the limit of {directory_scan.SCAN_LIMITS_TEXT}, so nothing is watched. "
            "Pass a smaller directory.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return scan
