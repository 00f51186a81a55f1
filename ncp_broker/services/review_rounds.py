"""Requesting a review: choosing the series that a round continues, and pinning its diff."""

from ncp_broker.coordination import diffs, edits, file_watches, reviews
from ncp_broker.coordination.diffs import WorktreeDiff
from ncp_broker.coordination.reviews import FindingStatus, Review, ReviewRound, ReviewVerdict
from ncp_broker.services.actor import Actor
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import git, line_checksums
from ncp_broker.worktree.line_checksums import LineRangeChecksum
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.errors import ErrorCode, Refusal

SERIES_TIMEOUT_SECONDS = 86_400


def prepare_review_round(
    db: DatabaseConnection, actor: Actor, previous_ask_id: str | None = None, base: str | None = None
) -> ReviewRound | None:
    """Capture the diff of the actor's worktree. Return None if there is nothing to pin, as for a review of a plan.

    `previous_ask_id` names the round to continue, which by default is inferred. Unless `base` names a revision, every
    round of a series has the same base, so commits between two rounds stay in the diff. This runs git, so call it in a
    read transaction and not on the event loop.
    """
    worktree = actor.project.worktree
    if not (worktree / ".git").exists():
        return None
    base_commit = _resolve_base(actor, base) if base else None
    previous_review = _find_previous_review(db, actor, previous_ask_id)
    if previous_review and not base_commit:
        base_commit = previous_review.base
    commits = edits.list_chat_commits(db, actor.chat)
    fallback_revisions = [f"{commits[-1].hash}^"] if commits else []  # the parent of the chat's first commit
    diff = diffs.capture_diff(worktree, base_commit, fallback_revisions)

    if previous_review:
        review_round = ReviewRound(
            number=previous_review.round + 1,
            diff=diff,
            previous_review=previous_review,
            last_verdict=reviews.get_review_verdict(db, previous_review),
            finding_statuses=_list_finding_statuses(db, previous_review),
        )
    else:
        review_round = ReviewRound(number=1, diff=diff, previous_review=None, last_verdict=None, finding_statuses=[])
    has_content = diff.patches or diff.exclusion_reasons or review_round.finding_statuses
    return review_round if has_content else None


def record_review_round(db: DatabaseConnection, actor: Actor, ask_id: str, review_round: ReviewRound | None) -> None:
    """Store `review_round` for the sent ask `ask_id`, and stop watching the files of the actor's earlier approvals.

    With no `review_round`, store a review without a diff, which can get a verdict but belongs to no series.
    """
    if review_round:
        file_watches.delete_approval_watches(db, actor.chat)
    else:
        empty_diff = WorktreeDiff(base="", head="")
        review_round = ReviewRound(1, empty_diff, previous_review=None, last_verdict=None, finding_statuses=[])
    reviews.insert_review(db, ask_id, actor.project.worktree_uri, review_round)


def _resolve_base(actor: Actor, base: str) -> str:
    commit = git.resolve_commit(actor.project.worktree, base)
    if not commit:
        raise Refusal(
            "`base` does not name a commit in this repository, so no ask was sent. Pass a branch, a tag or a hash.",
            ErrorCode.INVALID_ARGUMENT,
        )
    return commit


def _find_previous_review(db: DatabaseConnection, actor: Actor, previous_ask_id: str | None) -> Review | None:
    if previous_ask_id:
        review = reviews.get_review_by_id(db, previous_ask_id)
        return review if review and review.base and review.worktree == actor.project.worktree_uri else None
    review = reviews.find_latest_review(db, actor.chat, actor.project.worktree_uri)
    return review if review and _is_series_open(db, actor, review) else None


def _is_series_open(db: DatabaseConnection, actor: Actor, review: Review) -> bool:
    """Return whether the actor is still working on the change that `review` covered."""
    worktree = actor.project.worktree
    if db.clock() - review.created_at > SERIES_TIMEOUT_SECONDS:
        return False
    if git.resolve_commit(worktree) == review.head:
        return True
    if review.head and git.read_git_output(worktree, "merge-base", review.base, "HEAD") != review.base:
        return False  # HEAD no longer descends from the base
    return reviews.get_stored_verdict(db, review) in (ReviewVerdict.CHANGES_REQUESTED, ReviewVerdict.COMMENTED)


def _find_last_answered_round(db: DatabaseConnection, review: Review) -> Review:
    """Return the latest round up to `review` that has a verdict, or else the earliest round."""
    while not reviews.get_stored_verdict(db, review) and review.previous:
        earlier_review = reviews.get_review_by_message(db, review.previous)
        if not earlier_review:
            break
        review = earlier_review
    return review


def _list_finding_statuses(db: DatabaseConnection, previous_review: Review) -> list[FindingStatus]:
    """Describe what changed at each finding of the last answered round. Only the reviewer can call one fixed."""
    review = _find_last_answered_round(db, previous_review)
    worktree = convert_uri_to_path(review.worktree)
    findings = reviews.list_review_findings(db, review)
    pinned_checksums = reviews.get_pinned_checksums(db, review.message, only_in_diff=False)
    paths = {finding.file for finding in findings}
    current_checksums = {path: line_checksums.read_line_checksums(worktree, path) for path in paths}
    unread_paths = paths.intersection(reviews.list_files_without_checksums(db, review.message))
    changed_paths = reviews.list_changed_review_files(db, review.message) if unread_paths else []
    statuses = []
    for finding in findings:
        path = finding.file
        if path in unread_paths:
            description = "file changed" if path in changed_paths else "file unchanged"
        else:
            description = _describe_change(finding.line, pinned_checksums.get(path), current_checksums[path])
        statuses.append(FindingStatus(finding, description))
    return statuses


def _describe_change(line: int, pinned_checksums: bytes | None, current_checksums: bytes | None) -> str:
    if pinned_checksums is None:
        return "no file to compare" if current_checksums is None else "file added"
    if current_checksums is None:
        return "file removed"
    if pinned_checksums == current_checksums:
        return "file unchanged"
    pinned_line = LineRangeChecksum.from_line_checksums(pinned_checksums, line)
    if not pinned_line.line:
        return "file changed"
    current_line = pinned_line.find_current_line(current_checksums)
    return f"line unchanged (now {current_line}), file changed" if current_line else "line changed"
