"""Detection of claims that cover the same real files from different projects, one of which contains the other."""

from collections.abc import Collection, Iterator, Sequence

from ncp_broker.coordination import claims
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.claims import ClaimConflict
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import glob_patterns
from ncp_broker.worktree.glob_patterns import RECURSIVE_WILDCARD
from ncp_broker.worktree.project_discovery import convert_uri_to_path


def list_overlaps(
    db: DatabaseConnection,
    targets: Sequence[ClaimTarget],
    excluded_project_ids: Collection[int],
    *,
    is_file: bool = False,
) -> list[ClaimConflict]:
    """Return the active and dormant claims outside `excluded_project_ids` whose real paths overlap `targets`.

    Both sides of each result are relative to the outer of their two worktrees. The claim's reason is removed, because
    an agent's words do not reach another project.
    """
    worktrees = claims.list_claimed_worktrees(db)
    return [
        ClaimConflict(overlap.target, overlap.claim._replace(reason=""))
        for target in targets
        if target.worktree  # a named resource belongs to its project
        for worktree in worktrees
        for overlap in _iter_worktree_overlaps(db, target, worktree, excluded_project_ids, is_file=is_file)
    ]


def find_conflicts(
    db: DatabaseConnection,
    targets: Sequence[ClaimTarget],
    excluded_project_ids: Collection[int],
    *,
    is_file: bool = False,
) -> list[ClaimConflict]:
    """Return the results of `list_overlaps` whose claims are active."""
    overlaps = list_overlaps(db, targets, excluded_project_ids, is_file=is_file)
    return [overlap for overlap in overlaps if overlap.claim.is_active]


def _iter_worktree_overlaps(
    db: DatabaseConnection, target: ClaimTarget, worktree: str, excluded_project_ids: Collection[int], *, is_file: bool
) -> Iterator[ClaimConflict]:
    if (prefix := _get_path_prefix(worktree, target.worktree)) is not None:
        outer_target = ClaimTarget(worktree, prefix + target.pattern)
        for claim in claims.list_worktree_claims(db, outer_target, excluded_project_ids, is_file=is_file):
            yield ClaimConflict(outer_target, claim)
    elif prefix := _get_path_prefix(target.worktree, worktree):
        if target.pattern.startswith(prefix):
            inner_pattern = target.pattern.removeprefix(prefix) or RECURSIVE_WILDCARD
        elif not is_file and glob_patterns.can_patterns_overlap(target.pattern, prefix):
            inner_pattern = RECURSIVE_WILDCARD
        else:
            return
        for claim in claims.list_worktree_claims(db, ClaimTarget(worktree, inner_pattern), excluded_project_ids):
            outer_claim = claim._replace(worktree=target.worktree, pattern=prefix + claim.pattern)
            if claims.can_claim_overlap(outer_claim, target):
                yield ClaimConflict(target, outer_claim)


def _get_path_prefix(outer_uri: str, inner_uri: str) -> str | None:
    """Return the path from one directory to the other with a trailing slash, or None unless the first contains it."""
    if not f"{inner_uri}/".startswith(f"{outer_uri.rstrip('/')}/"):
        return None
    relative_path = convert_uri_to_path(inner_uri).relative_to(convert_uri_to_path(outer_uri))
    prefix = "".join(f"{part}/" for part in relative_path.parts)
    return prefix if prefix.isprintable() else None  # no pattern can name such a path
