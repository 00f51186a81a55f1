"""The text of the results of `ncp_claim`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ncp_broker import text_formatting
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.claims import ClaimConflict
from ncp_broker.coordination.path_lists import MAX_LISTED_PATHS, format_path_list
from ncp_broker.rendering import formatting
from ncp_broker.worktree import directory_scan, glob_patterns
from ncp_broker.worktree.directory_scan import DirectoryScan


def list_grant_notices(
    other_worktree_conflicts: Sequence[ClaimConflict], scans: Mapping[ClaimTarget, DirectoryScan]
) -> list[str]:
    """Return the notices of a grant: overlapping claims in other worktrees, then the limits of what is watched."""
    notices = [
        f"{conflict.claim.address} holds {conflict.claim.pattern} in another worktree."
        for conflict in other_worktree_conflicts[:MAX_LISTED_PATHS]
    ]
    patterns_by_warning = defaultdict[str, list[str]](list)
    for target, scan in scans.items():
        if warning := _get_scan_warning(target.pattern, scan):
            patterns_by_warning[warning].append(target.pattern)
    return notices + [f"{warning}: {format_path_list(patterns)}." for warning, patterns in patterns_by_warning.items()]


def _get_scan_warning(pattern: str, scan: DirectoryScan) -> str | None:
    if directory_scan.is_unwatched(pattern):
        return "NCP never watches node_modules, .git and the like, so you will not hear of changes in"
    if not scan.is_complete:
        return f"Only the first {directory_scan.SCAN_LIMITS_TEXT} are watched for changes in"
    if glob_patterns.is_literal_path(pattern) and not scan.stat_signatures:
        return "There is no such file yet, so check the spelling"
    return None


def render_grant(granted_patterns: Sequence[str], notices: Sequence[str]) -> str:
    """Render a header with `granted_patterns`, and `notices` indented under it."""
    header = formatting.render_header(
        "claimed", paths=formatting.format_header_list(granted_patterns, MAX_LISTED_PATHS)
    )
    return formatting.join_sections(header + formatting.indent_text("\n".join(notices)))


def render_refusal(conflicts: Sequence[ClaimConflict], now: float) -> str:
    """Render each conflict with its holder, age and reason, and then what the refused chat can do."""
    conflict_list = text_formatting.format_truncated_list(
        [_render_conflict(conflict, now) for conflict in conflicts],
        MAX_LISTED_PATHS,
        separator="",
        overflow_format="And {count} more. ",
    )
    return (
        f"{conflict_list}Nothing was claimed. "
        "You will get mail when that is released; meanwhile do other work, or use ncp_ask."
    )


def _render_conflict(conflict: ClaimConflict, now: float) -> str:
    claim = conflict.claim
    header = formatting.render_header(
        f"conflict:{formatting.escape_header_value(conflict.target.pattern)}",
        holder=claim.address,
        claim=formatting.escape_header_value(claim.pattern),
        age=formatting.format_age(now - claim.created_at),
    )
    return header + formatting.indent_text(claim.reason)


def render_release(released_patterns: Sequence[str], kept_patterns: Sequence[str]) -> str:
    """Render a header with both lists, and a hint if the chat holds claims but none matched."""
    text = formatting.render_header(
        "released",
        paths=formatting.format_header_list(released_patterns, MAX_LISTED_PATHS) or "none",
        kept=formatting.format_header_list(kept_patterns, MAX_LISTED_PATHS),
    )
    if kept_patterns and not released_patterns:
        text += "Release a claim by the name that you claimed it under, or all with `*`."
    return formatting.join_sections(text)
