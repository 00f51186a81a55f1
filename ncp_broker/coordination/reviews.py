"""Storage of reviews: the rounds with their pinned files, and each reviewer's verdict and findings.

A review is identified by `message`, the sequence number of its ask. An approval is valid only while every changed
file, shown in the diff or not, has the content that was pinned.
"""

import json
from enum import StrEnum
from typing import NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.coordination import review_paths
from ncp_broker.coordination.claim_targets import ClaimTarget
from ncp_broker.coordination.diffs import WorktreeDiff
from ncp_broker.coordination.path_lists import format_path_list
from ncp_broker.messaging import messages
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree import content_fingerprints, line_checksums
from ncp_broker.worktree.directory_scan import DirectoryScan
from ncp_broker.worktree.line_checksums import ChecksumsByPath
from ncp_broker.worktree.project_discovery import convert_uri_to_path


class ReviewVerdict(StrEnum):
    """The result of a review round."""

    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"
    COMMENTED = "commented"
    LAPSED = "lapsed"  # approved, but a reviewed file has changed since; computed on read and never stored


class FindingSeverity(StrEnum):
    """The severity of a finding. Any but `MINOR` prevents approval."""

    BLOCKER = "blocker"
    MAJOR = "major"
    MINOR = "minor"


class Review(NamedTuple):
    """One stored round of a review, with fields of its ask."""

    message: int
    id: str
    asker: int
    created_at: float
    worktree: str
    base: str  # '' if the review has no diff, as for a plan
    head: str
    round: int
    previous: int | None
    diff_length: int

    def split_request_text(self, text: str) -> tuple[str, str]:
        """Split `text`, the text of this review's ask, into the description and the diff."""
        if not self.diff_length:
            return text, ""
        return text[: -self.diff_length].removesuffix("\n"), text[-self.diff_length :]


class ReviewFinding(NamedTuple):
    """A reviewer's remark. `file` is '' and `line` is 0 if the reviewer named none."""

    file: str
    line: int
    severity: FindingSeverity
    text: str


class FindingStatus(NamedTuple):
    """A finding of an earlier round, with a description of how its file and line have changed since."""

    finding: ReviewFinding
    description: str


class ReviewRound(NamedTuple):
    """A round that is prepared and not yet stored."""

    number: int
    diff: WorktreeDiff
    previous_review: Review | None
    last_verdict: ReviewVerdict | None
    finding_statuses: list[FindingStatus]


class PreparedReviewReply(NamedTuple):
    """A reviewer's reply with all the file reads that storing it needs."""

    review: Review
    verdict: ReviewVerdict
    comment_length: int  # of the reviewer's own text, in characters
    findings: list[ReviewFinding]
    checksums_by_path: ChecksumsByPath  # of the files that findings name and the diff does not contain
    baseline_scans: dict[ClaimTarget, DirectoryScan]  # of the files to watch after an approval
    changed_paths: list[str]  # the reviewed files that have changed since the diff was pinned

    @property
    def effective_verdict(self) -> ReviewVerdict:
        """`verdict`, or `LAPSED` for an approval of files that have already changed."""
        if self.verdict == ReviewVerdict.APPROVED and self.changed_paths:
            return ReviewVerdict.LAPSED
        return self.verdict


_VERDICT_PRECEDENCE = (ReviewVerdict.CHANGES_REQUESTED, ReviewVerdict.APPROVED, ReviewVerdict.COMMENTED)

_SELECT_REVIEWS = """
    SELECT r.message, m.id, m.sender AS asker, m.created_at, r.worktree, r.base, r.head, r.round, r.previous,
           r.diff_length
    FROM reviews r JOIN messages m ON m.seq = r.message
"""
# A NULL :reviewer selects all reviewers.
_FROM_VERDICTS = "FROM verdicts WHERE review = :review AND coalesce(reviewer = :reviewer, TRUE)"


def get_review_by_id(db: DatabaseConnection, ask_id: str) -> Review | None:
    """Return the review of the ask `ask_id`, or None if it is no review from this machine."""
    return db.fetch_one(Review, f"{_SELECT_REVIEWS} WHERE m.id = ?", (ask_id,))


def get_review_by_message(db: DatabaseConnection, message: int) -> Review | None:
    """Return the review whose ask has the sequence number `message`."""
    return db.fetch_one(Review, f"{_SELECT_REVIEWS} WHERE r.message = ?", (message,))


def find_latest_review(db: DatabaseConnection, chat: Chat, worktree: str) -> Review | None:
    """Return the latest review of a diff in `worktree` that `chat`, or a chat that it took over from, asked for."""
    sql = f"""
        {_SELECT_REVIEWS}
        WHERE (m.sender = :chat OR m.sender IN (SELECT chat FROM chat_successors WHERE successor = :chat))
          AND r.worktree = :worktree AND r.base != ''
        ORDER BY r.message DESC LIMIT 1
    """
    return db.fetch_one(Review, sql, {"chat": chat.id, "worktree": worktree})


def list_recent_reviews(db: DatabaseConnection, project_id: int, limit: int) -> list[Review]:
    """Return up to `limit` reviews of the project, newest first."""
    sql = f"{_SELECT_REVIEWS} WHERE m.project = ? ORDER BY r.message DESC LIMIT ?"
    return db.fetch_all(Review, sql, (project_id, limit))


def get_request_preview(db: DatabaseConnection, review: Review, max_length: int) -> str:
    """Return the first line of the review's ask, cut to `max_length` characters, without loading the diff."""
    text: str = db.execute("SELECT substr(text, 1, ?) FROM messages WHERE seq = ?", (max_length, review.message)).get
    return text.partition("\n")[0]


def insert_review(db: DatabaseConnection, ask_id: str, worktree: str, review_round: ReviewRound) -> None:
    """Store `review_round` for the ask `ask_id`, whose text must end with the round's diff."""
    diff = review_round.diff
    previous_review = review_round.previous_review
    sql = """
        INSERT INTO reviews (message, worktree, base, head, round, previous, diff_length)
        SELECT seq, :worktree, :base, :head, :round, :previous, :diff_length FROM messages WHERE id = :ask_id
        RETURNING message
    """
    message = db.execute(
        sql,
        {
            "ask_id": ask_id,
            "worktree": worktree,
            "base": diff.base,
            "head": diff.head,
            "round": review_round.number,
            "previous": previous_review.message if previous_review else None,
            "diff_length": len(diff.text),
        },
    ).get
    sql = "INSERT INTO review_files (review, path, line_checksums, fingerprint, is_in_diff) VALUES (?, ?, ?, ?, TRUE)"
    db.executemany(
        sql,
        [
            (message, path, diff.checksums_by_path.get(path), fingerprint)
            for path, fingerprint in diff.fingerprints.items()
        ],
    )


def get_pinned_checksums(db: DatabaseConnection, message: int, *, only_in_diff: bool) -> ChecksumsByPath:
    """Return the pinned checksums of the changed files and, unless `only_in_diff`, of the files that findings name."""
    sql = "SELECT path, line_checksums FROM review_files WHERE review = ? AND (is_in_diff OR NOT ?)"
    return dict(db.execute(sql, (message, only_in_diff)))


def list_files_without_checksums(db: DatabaseConnection, message: int) -> list[str]:
    """Return the changed files that existed when the diff was pinned, but whose lines were not read."""
    sql = "SELECT path FROM review_files WHERE review = ? AND line_checksums IS NULL AND fingerprint != ?"
    return [path for (path,) in db.execute(sql, (message, content_fingerprints.MISSING_FINGERPRINT))]


def list_changed_review_files(db: DatabaseConnection, message: int) -> list[str]:
    """Return the review's changed files whose content differs from what was pinned. This reads the files."""
    worktree = convert_uri_to_path(db.execute("SELECT worktree FROM reviews WHERE message = ?", (message,)).get)
    sql = "SELECT path, line_checksums, fingerprint FROM review_files WHERE review = ? AND is_in_diff"
    changed_paths = []
    for path, checksums, fingerprint in list(db.execute(sql, (message,))):
        if fingerprint is None:
            is_changed = line_checksums.read_line_checksums(worktree, path) != checksums
        else:
            is_changed = review_paths.read_path_fingerprint(worktree, path) != fingerprint
        if is_changed:
            changed_paths.append(path)
    return changed_paths


def insert_verdict(db: DatabaseConnection, reviewer: Chat, reply: PreparedReviewReply) -> None:
    """Store the verdict and findings of `reply`, and pin the files that its findings name."""
    stored_findings = [[finding.file, finding.line, finding.severity, finding.text] for finding in reply.findings]
    sql = """
        INSERT INTO verdicts (review, reviewer, verdict, findings, comment_length)
        VALUES (:review, :reviewer, :verdict, :findings, :comment_length)
    """
    db.execute(
        sql,
        {
            "review": reply.review.message,
            "reviewer": reviewer.id,
            "verdict": reply.verdict,
            "findings": json.dumps(stored_findings),
            "comment_length": reply.comment_length,
        },
    )
    sql = "INSERT OR IGNORE INTO review_files (review, path, line_checksums, is_in_diff) VALUES (?, ?, ?, FALSE)"
    db.executemany(
        sql, [(reply.review.message, path, checksums) for path, checksums in reply.checksums_by_path.items()]
    )


def get_stored_verdict(db: DatabaseConnection, review: Review, reviewer_id: int | None = None) -> ReviewVerdict | None:
    """Return the verdict that `reviewer_id` gave. With no `reviewer_id`, combine all by `_VERDICT_PRECEDENCE`."""
    rows = db.execute(f"SELECT verdict {_FROM_VERDICTS}", {"review": review.message, "reviewer": reviewer_id})
    verdicts = {verdict for (verdict,) in rows}
    return next((verdict for verdict in _VERDICT_PRECEDENCE if verdict in verdicts), None)


def get_review_verdict(db: DatabaseConnection, review: Review, reviewer_id: int | None = None) -> ReviewVerdict | None:
    """Return the stored verdict, or `LAPSED` for an approval of files that have changed since."""
    verdict = get_stored_verdict(db, review, reviewer_id)
    if verdict == ReviewVerdict.APPROVED and list_changed_review_files(db, review.message):
        return ReviewVerdict.LAPSED
    return verdict


def list_review_findings(db: DatabaseConnection, review: Review, reviewer_id: int | None = None) -> list[ReviewFinding]:
    """Return the findings of `reviewer_id`, or by default those of all reviewers."""
    rows = db.execute(f"SELECT findings {_FROM_VERDICTS}", {"review": review.message, "reviewer": reviewer_id})
    return [
        ReviewFinding(file, line, FindingSeverity(severity), text)
        for (findings_json,) in rows
        for file, line, severity, text in json.loads(findings_json)
    ]


def get_reviewer_comment(db: DatabaseConnection, review: Review, reviewer_id: int, answer_id: str | None) -> str:
    """Return the text of the message `answer_id` without the findings and verdict that NCP appended to it."""
    text = messages.get_message_text(db, answer_id)
    sql = "SELECT comment_length FROM verdicts WHERE review = ? AND reviewer = ?"
    comment_length: int | None = db.execute(sql, (review.message, reviewer_id)).get
    return text if comment_length is None else text[:comment_length]


def notify_approval_expired(db: DatabaseConnection, message: int, changed_paths: list[str]) -> None:
    """Notify the asker of the review `message` that `changed_paths` have invalidated its approval."""
    review = get_review_by_message(db, message)
    assert review
    text = (
        f"The approval of your review {review.id} has lapsed, because {format_path_list(changed_paths)} changed. "
        "Ask again."
    )
    messages.send_deduplicated_notice(db, chat_records.get_chat_by_id(db, review.asker), text, review.id)
