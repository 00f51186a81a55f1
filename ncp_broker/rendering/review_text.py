"""The text that NCP appends to a review's ask and to its answer."""

from collections.abc import Sequence

from ncp_broker import text_formatting
from ncp_broker.coordination.diffs import MAX_DIFF_FILES
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.coordination.reviews import PreparedReviewReply, ReviewFinding, ReviewRound, ReviewVerdict
from ncp_broker.rendering import formatting

MISSING_VERDICT_NOTICE = (
    "This did not approve the review. Only ncp_reply with `verdict` set to `approved` does. "
    "If you meant to approve, tell the asker to ask again."
)
IGNORED_VERDICT_NOTICE = "The reply was sent without `verdict`, which applies only to a review that you do not decline."

_APPROVAL_INSTRUCTION = "Only a reply with `verdict` set to `approved` approves this."
_SHORT_HASH_LENGTH = 12
_MAX_SUMMARY_PATHS = 50


def render_round_summary(review_round: ReviewRound, max_paths: int = _MAX_SUMMARY_PATHS) -> str:
    """Render one line with the round's number, file count and base commit, and the files that are not shown."""
    diff = review_round.diff
    file_count = len(diff.patches)
    noun = "file" if file_count == 1 else "files"
    summary = f"Round {review_round.number}: {file_count} {noun} against {diff.base[:_SHORT_HASH_LENGTH]}."
    if diff.exclusion_reasons:
        summary += f" Left out: {_format_reasons(diff.exclusion_reasons, max_paths)}."
    if diff.incompleteness_reasons:
        summary += f" Not shown in full: {_format_reasons(diff.incompleteness_reasons, max_paths)}."
    if diff.exclusion_reasons or diff.incompleteness_reasons:
        summary += " An approval covers these files too."
    return summary


def _format_reasons(reasons_by_path: dict[str, str], max_paths: int) -> str:
    items = [f"{path} ({reason})" for path, reason in reasons_by_path.items()]
    return text_formatting.format_truncated_list(items, max_paths)


def render_review_request(review_round: ReviewRound) -> str:
    """Render the suffix of a review's ask. The diff must come last, because `Review.diff_length` locates it."""
    lines = [render_round_summary(review_round, MAX_DIFF_FILES), _APPROVAL_INSTRUCTION]
    if review_round.last_verdict == ReviewVerdict.LAPSED:
        lines.append("The last round's approval has lapsed, because the code has changed.")
    if review_round.finding_statuses:
        lines.append("What became of each finding:")
        for status in review_round.finding_statuses:
            lines.append(f"- {status.description}: {_format_finding(status.finding)}")
    if review_round.diff.patches:
        lines += ["", review_round.diff.text]
    return "\n\n" + "\n".join(lines)


def render_findings(findings: Sequence[ReviewFinding]) -> str:
    """Render `findings` as list items, each of which starts with a newline."""
    return "".join(f"\n- {_format_finding(finding)}" for finding in findings)


def render_review_reply(reply: PreparedReviewReply) -> str:
    """Render the suffix of a review's answer: its findings, then its verdict."""
    if not reply.review.base:
        return render_reply_without_diff(reply.verdict, reply.findings)
    verdict_line = f"Verdict on round {reply.review.round}: {reply.verdict.replace('_', ' ')}"
    if reply.effective_verdict == ReviewVerdict.LAPSED:
        verdict_line += ", but that has lapsed"
    if reply.changed_paths:
        verdict_line += f". Changed since the diff was pinned: {format_path_list(reply.changed_paths)}"
    return f"{render_findings(reply.findings)}\n{verdict_line}."


def render_reply_without_diff(verdict: ReviewVerdict, findings: Sequence[ReviewFinding]) -> str:
    """Render the suffix of the answer to a review that has no pinned diff. A plain comment has none."""
    if verdict == ReviewVerdict.COMMENTED:
        return render_findings(findings)
    return f"{render_findings(findings)}\nVerdict: {verdict.replace('_', ' ')}."


def _format_finding(finding: ReviewFinding) -> str:
    location = f"{finding.file}:{finding.line}" if finding.line else finding.file
    return formatting.collapse_whitespace(f"[{finding.severity}] {location} {finding.text}")
