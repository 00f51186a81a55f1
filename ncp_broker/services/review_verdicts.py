"""Answering a review: deciding the verdict of a reply, and recording it."""

from collections.abc import Collection, Sequence

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import file_watches, reviews
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.file_watches import WatchPurpose
from ncp_broker.coordination.reviews import FindingSeverity, PreparedReviewReply, Review, ReviewFinding, ReviewVerdict
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import line_checksums
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar.errors import ErrorCode, Refusal


def decide_verdict(stated_verdict: ReviewVerdict | None, findings: Sequence[ReviewFinding]) -> ReviewVerdict:
    """Return the verdict of a reply. Only `stated_verdict` approves; raise `Refusal` if a finding contradicts that."""
    blocking_count = sum(finding.severity != FindingSeverity.MINOR for finding in findings)
    if stated_verdict == ReviewVerdict.APPROVED and blocking_count:
        raise Refusal(
            f"`verdict` is `approved`, but {blocking_count} of `findings` have the severity `blocker` or `major`, "
            "which is the default. No reply was sent. Set `verdict` to `changes_requested`, or their `severity` to "
            "`minor`.",
            ErrorCode.INVALID_ARGUMENT,
        )
    if stated_verdict:
        return stated_verdict
    return ReviewVerdict.CHANGES_REQUESTED if blocking_count else ReviewVerdict.COMMENTED


def prepare_review_reply(
    db: DatabaseConnection, review: Review, comment: str, findings: Sequence[ReviewFinding], verdict: ReviewVerdict
) -> PreparedReviewReply:
    """Prepare a reply to `review` with the `verdict` from `decide_verdict`. Its text must start with `comment`.

    This reads files, so call it in a read transaction and not on the event loop.
    """
    worktree = convert_uri_to_path(review.worktree)
    diff_paths = reviews.get_pinned_checksums(db, review.message, only_in_diff=True).keys()
    resolved_findings = [finding._replace(file=_resolve_finding_path(finding.file, diff_paths)) for finding in findings]
    checksums_by_path = {
        finding.file: line_checksums.read_line_checksums(worktree, finding.file)
        for finding in resolved_findings
        if finding.file not in diff_paths
    }
    baseline_scans = {}
    if verdict == ReviewVerdict.APPROVED:
        targets = [ClaimTarget(review.worktree, path) for path in diff_paths]
        baseline_scans = {target: file_watches.scan_watch_target(target, WatchPurpose.APPROVAL) for target in targets}
    return PreparedReviewReply(
        review=review,
        verdict=verdict,
        comment_length=len(comment),
        findings=resolved_findings,
        checksums_by_path=checksums_by_path,
        baseline_scans=baseline_scans,
        changed_paths=reviews.list_changed_review_files(db, review.message),
    )


def _resolve_finding_path(path: str, diff_paths: Collection[str]) -> str:
    """Return the one path of the diff that `path` denotes, or else `path`.

    Reviewers write `b/src/a.py`, a bare file name, or the path in their own worktree.
    """
    if path in diff_paths:
        return path
    candidates = [diff_path for diff_path in diff_paths if path.endswith(f"/{diff_path}")]
    if not candidates:
        candidates = [diff_path for diff_path in diff_paths if diff_path.endswith(f"/{path}")]
    return candidates[0] if len(candidates) == 1 else path


def record_review_reply(db: DatabaseConnection, reviewer: Chat, reply: PreparedReviewReply) -> ReviewVerdict:
    """Store the verdict of `reply` and return its effective value. After a valid approval, watch the reviewed files."""
    reviews.insert_verdict(db, reviewer, reply)
    if reply.effective_verdict == ReviewVerdict.APPROVED:
        asker = chat_records.get_chat_by_id(db, reply.review.asker)
        for target, scan in reply.baseline_scans.items():
            file_watches.create_file_watch(db, WatchPurpose.APPROVAL, asker, target, scan, review=reply.review.message)
    return reply.effective_verdict
