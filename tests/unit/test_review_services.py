"""Deciding and recording review verdicts, and separating an author's text from what NCP appends to it."""

import contextlib

import apsw
import pytest

from ncp_broker.coordination import file_watches, reviews
from ncp_broker.coordination.diffs import WorktreeDiff
from ncp_broker.coordination.reviews import FindingSeverity, ReviewFinding, ReviewRound, ReviewVerdict
from ncp_broker.messaging import asks, messages
from ncp_broker.messaging.messages import OutgoingMessage
from ncp_broker.rendering import review_text
from ncp_broker.services import asking, review_rounds, review_verdicts
from ncp_broker.store import schema
from ncp_broker.worktree import content_fingerprints, line_checksums
from tests.support import release_fixtures

PATCH = "diff --git a/src/a.py b/src/a.py\n+café = 1"
MINOR_FINDING = ReviewFinding("a.py", 1, FindingSeverity.MINOR, "Rename this.")
MAJOR_FINDING = ReviewFinding("b/src/a.py", 1, FindingSeverity.MAJOR, "This is wrong.")


@pytest.fixture
def asker(create_actor):
    return create_actor("asker")


@pytest.fixture
def reviewer(create_actor):
    return create_actor("reviewer")


@pytest.fixture
def reviewed_file(location):
    path = location.project.worktree / "src/a.py"
    path.parent.mkdir()
    path.write_text("café = 1\n", "utf-8")
    return path


@pytest.fixture
def request_review(db, asker, reviewer, reviewed_file):
    """Return a function that asks for a review of `reviewed_file` with a fixed patch."""

    def request_review(description="Please review.", recipient="reviewer"):
        checksums = line_checksums.read_line_checksums(asker.project.worktree, "src/a.py")
        diff = WorktreeDiff("base", "head", {"src/a.py": f"{PATCH}\n"}, {}, {"src/a.py": checksums})
        diff.fingerprints["src/a.py"] = content_fingerprints.read_fingerprint(reviewed_file)
        review_round = ReviewRound(1, diff, previous_review=None, last_verdict=None, finding_statuses=[])
        text = description + review_text.render_review_request(review_round)
        message = OutgoingMessage("ask", messages.build_message_body("ask", recipient, text), detail="review")
        return reviews.get_review_by_id(db, asking.send_ask(db, asker, message, review_round=review_round).id)

    return request_review


def reply_to_review(db, reviewer, review, comment, findings=(), verdict=None):
    verdict = review_verdicts.decide_verdict(verdict, findings)
    reply = review_verdicts.prepare_review_reply(db, review, comment, findings, verdict)
    body = messages.build_message_body("answer", "", comment + review_text.render_review_reply(reply))
    answer = OutgoingMessage("answer", body, detail="answered", ref=review.id)
    return asking.send_reply(db, reviewer, answer, review_reply=reply).verdict


@pytest.mark.parametrize(
    ("stated_verdict", "findings", "expected"),
    [
        (None, [], ReviewVerdict.COMMENTED),
        (None, [MINOR_FINDING], ReviewVerdict.COMMENTED),
        (None, [MINOR_FINDING, MAJOR_FINDING], ReviewVerdict.CHANGES_REQUESTED),
        (ReviewVerdict.APPROVED, [MINOR_FINDING], ReviewVerdict.APPROVED),
        (ReviewVerdict.CHANGES_REQUESTED, [], ReviewVerdict.CHANGES_REQUESTED),
        (ReviewVerdict.COMMENTED, [MAJOR_FINDING], ReviewVerdict.COMMENTED),
    ],
)
def test_verdict_is_the_stated_one_or_follows_findings(stated_verdict, findings, expected):
    assert review_verdicts.decide_verdict(stated_verdict, findings) == expected


def test_approval_without_fingerprints_follows_line_checksums(db, reviewer, request_review, reviewed_file):
    review = request_review()
    db.execute("UPDATE review_files SET fingerprint = NULL")
    assert reply_to_review(db, reviewer, review, "LGTM", verdict=ReviewVerdict.APPROVED) == ReviewVerdict.APPROVED
    reviewed_file.write_text("changed")
    assert reviews.get_review_verdict(db, review) == ReviewVerdict.LAPSED


def test_directory_without_repository_has_nothing_to_pin(db, asker):
    assert review_rounds.prepare_review_round(db, asker) is None


def test_approval_lapses_when_reviewed_file_changes(db, reviewer, request_review, reviewed_file):
    review = request_review()
    assert reply_to_review(db, reviewer, review, "LGTM", verdict=ReviewVerdict.APPROVED) == ReviewVerdict.APPROVED
    assert [watch.pattern for watch in file_watches.list_active_file_watches(db)] == ["src/a.py"]
    reviewed_file.write_text("changed")
    assert reviews.get_review_verdict(db, review) == ReviewVerdict.LAPSED


def test_approval_of_changed_file_starts_no_watch(db, reviewer, request_review, reviewed_file):
    review = request_review()
    reviewed_file.write_text("changed")
    assert reply_to_review(db, reviewer, review, "LGTM", verdict=ReviewVerdict.APPROVED) == ReviewVerdict.LAPSED
    assert file_watches.list_active_file_watches(db) == []


def test_new_review_ends_approval_watches(db, reviewer, request_review):
    reply_to_review(db, reviewer, request_review(), "LGTM", verdict=ReviewVerdict.APPROVED)
    request_review()
    assert file_watches.list_active_file_watches(db) == []


def test_objection_outweighs_approval(db, reviewer, create_actor, request_review):
    second_reviewer = create_actor("second")
    review = request_review(recipient="*")
    reply_to_review(db, reviewer, review, "LGTM", verdict=ReviewVerdict.APPROVED)
    reply_to_review(db, second_reviewer, review, "This needs work.", verdict=ReviewVerdict.CHANGES_REQUESTED)
    assert reviews.get_review_verdict(db, review) == ReviewVerdict.CHANGES_REQUESTED
    assert reviews.get_review_verdict(db, review, reviewer.chat.id) == ReviewVerdict.APPROVED


def test_finding_paths_resolve_to_paths_of_diff(db, reviewer, request_review):
    review = request_review()
    reply_to_review(db, reviewer, review, "See the findings.", [MINOR_FINDING, MAJOR_FINDING])
    assert [finding.file for finding in reviews.list_review_findings(db, review)] == ["src/a.py", "src/a.py"]


def test_texts_that_resemble_appended_text_are_kept(db, reviewer, request_review):
    quoted_description = "Compare with:\ndiff --git a/old b/old"
    review = request_review(quoted_description)
    description, diff = review.split_request_text(messages.get_message_text(db, review.id))
    assert description.startswith(quoted_description)
    assert diff == PATCH

    comment = "Naïve.\nVerdict on round 1: approved."
    reply_to_review(db, reviewer, review, comment, [MAJOR_FINDING])
    [ask] = asks.list_asks_by_id(db, review.id)
    assert reviews.get_reviewer_comment(db, review, reviewer.chat.id, ask.answer_id) == comment


def test_migration_finds_appended_text_of_existing_reviews(tmp_path):
    comment = "Naïve.\n- my own item\nVerdict on round 0: none.\n"
    answer_text = f"{comment}\n- [major] a.py:1 First.\n- [minor] Second.\nVerdict on round 1: changes requested."
    findings_json = '[["a.py", 1, "major", "First."], ["", 0, "minor", "Second."]]'
    path = release_fixtures.extract_store(tmp_path / "store.db")
    with contextlib.closing(apsw.Connection(str(path))) as connection:
        connection.execute("UPDATE verdicts SET findings = ?", (findings_json,))
        connection.execute("UPDATE messages SET text = ? WHERE type = 'answer'", (answer_text,))
        connection.execute("UPDATE messages SET text = ? WHERE type = 'ask'", (f"Naïve.\n\nRound 1.\n\n{PATCH}",))
        schema.apply_migrations(connection)
        assert set(connection.execute("SELECT comment_length FROM verdicts")) == {(len(comment),)}
        assert set(connection.execute("SELECT diff_length FROM reviews")) == {(len(PATCH),)}
