"""Reviews: the pinned diff, later rounds, verdicts, and approvals that lapse."""

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.git_repository import GitRepository
from tests.support.result_checks import FAKE_GITHUB_TOKEN

SOURCE_TEXT = "".join(f"line {line_number}\n" for line_number in range(1, 21))


class ReviewSession:
    """An author and a reviewer, whose tool results are JSON."""

    def __init__(self, environment):
        self.author = environment.start_json_agent("author")
        self.reviewer = environment.start_json_agent("reviewer")
        self.reviewer.call_json("ncp_peers")

    def request_review(self, **arguments):
        """Ask for a review, and return the message that the reviewer receives."""
        self.author.call_json(
            "ncp_ask", to="reviewer", message="Please look.", kind="review", wait_seconds=0, **arguments
        )
        (request,) = self.reviewer.call_json("ncp_inbox")["messages"]
        return request

    def reply_to_request(self, request, message="Done.", **arguments):
        """Reply to `request`, and return the verdict and the text of the answer that the author receives."""
        result = self.reviewer.call_json("ncp_reply", id=request["id"], message=message, **arguments)
        answer = self.author.call_json("ncp_inbox")["messages"][-1]
        return result.get("verdict"), answer["text"]

    def run_round(self, message="Done.", **arguments):
        """Ask for a review, reply to it, and return the verdict."""
        verdict, _ = self.reply_to_request(self.request_review(), message, **arguments)
        return verdict


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(
        shared_environment, {"src/a.py": SOURCE_TEXT, "deleted.py": "old\n", ".gitignore": "*.log\n"}
    )


@pytest.fixture
def session(shared_environment, repository):
    return ReviewSession(shared_environment)


def test_pinned_diff_applies_and_excludes_secret_and_ignored_files(shared_environment, repository, session):
    repository.run_git("config", "diff.external", "false")
    repository.run_git("config", "color.ui", "always")
    repository.write_file("src/a.py", SOURCE_TEXT.replace("line 3", "third"))
    repository.write_file("new dir/né.py", "diff --git a/x b/x\n")
    repository.write_file("image.bin", b"\0\1\2")
    repository.write_file(".env.example", "PORT=\n")
    (repository.path / "deleted.py").unlink()
    # Every file that the diff must exclude contains the marker.
    marker = "EXCLUDED_CONTENT"
    repository.write_file("forced.log", marker)
    repository.run_git("add", "-f", "forced.log")
    repository.write_file(".env", f"PORT={marker}")
    repository.write_file("out.log", marker)
    repository.write_file("keys/a.PEM", marker)
    repository.write_file("conf.py", f"use {FAKE_GITHUB_TOKEN}")
    repository.write_file("huge.txt", f"{marker}\n" * 42_000)
    repository.run_git("init", "--quiet", "nested")
    repository.write_file("nested/f", marker)
    status_before = repository.run_git("status", "--porcelain")

    request = session.request_review()

    text = request["text"]
    assert repository.run_git("status", "--porcelain") == status_before
    assert marker not in text
    assert "out.log" not in text
    assert FAKE_GITHUB_TOKEN not in shared_environment.run_cli_expecting_success("export")
    assert ".env (secret)" in text
    assert "forced.log (ignored)" in text
    assert "+use (masked: it held a GitHub token)" in text
    assert "huge.txt (too large)" in text
    assert "nested/ (a repository of its own)" in text
    assert "Round 1: 6 files" in text
    assert "Binary files" in text

    repository.write_file("src/a.py", "changed after the request\n")
    assert session.reviewer.call_json("ncp_fetch", id=request["id"])["text"] == text

    clean_worktree = repository.add_worktree()
    patch_path = clean_worktree.write_file("../review.patch", text[text.index("diff --git") :] + "\n")
    clean_worktree.run_git("apply", "--exclude=image.bin", str(patch_path))
    assert "third" in (clean_worktree.path / "src/a.py").read_text()
    assert (clean_worktree.path / "new dir/né.py").exists()


def test_later_round_shows_new_diff_and_status_of_each_finding(repository, session):
    repository.write_file("src/a.py", SOURCE_TEXT + "added\n")
    repository.write_file("b.py", "b\n")
    repository.write_file("c.py", "c\n")
    findings = [
        {"file": "b/src/a.py", "line": 5, "severity": "high", "text": "Off by one."},
        {"file": "a.py:9", "severity": "minor", "text": "Name it."},
        {"file": "b.py", "line": 1, "severity": "blocker", "text": "Not needed."},
        {"file": "c.py", "line": 1, "text": "Untested."},
    ]

    verdict, answer_text = session.reply_to_request(session.request_review(), findings=findings)
    assert verdict == "changes_requested"
    assert "- [major] src/a.py:5 Off by one." in answer_text

    repository.write_file("src/a.py", "header\n" + SOURCE_TEXT.replace("line 5", "fixed") + "added\n")
    (repository.path / "b.py").unlink()
    repository.commit_all()
    text = session.request_review()["text"]
    assert "Round 2: 2 files" in text
    assert "+fixed" in text
    assert "+added" in text
    assert "- line changed: [major] src/a.py:5" in text
    assert "- file removed: [blocker] b.py:1" in text
    assert "- line unchanged (now 10), file changed: [minor] src/a.py:9" in text
    assert "- file unchanged: [major] c.py" in text


def test_approval_lapses_when_reviewed_file_changes(repository, session):
    repository.write_file("src/a.py", "new\n")
    request = session.request_review()
    verdict, _ = session.reply_to_request(request, verdict="approved")
    assert verdict == "approved"

    repository.write_file("src/a.py", "new\n")
    repository.write_file("unrelated.py", "")
    assert "verdict:approved" in session.author.call_json("ncp_fetch", id=request["id"])["result"]

    repository.write_file("src/a.py", "newer\n")
    assert "verdict:lapsed" in session.author.call_json("ncp_fetch", id=request["id"])["result"]
    notice = session.author.call_json("ncp_inbox", wait_seconds=30)["messages"][0]
    assert "lapsed" in notice["text"]
    assert "src/a.py" in notice["text"]

    second_request = session.request_review()
    assert "Round 2" in second_request["text"]
    assert "lapsed" in second_request["text"]

    repository.write_file("src/a.py", "changed during the review\n")
    verdict, answer_text = session.reply_to_request(second_request, verdict="approved")
    assert verdict == "lapsed"
    assert "approved" in answer_text
    assert "lapsed" in answer_text


def test_qualified_reply_is_not_approval_and_committing_approved_work_resets_round(repository, session):
    repository.write_file("src/a.py", "new\n")

    assert session.run_round("Looks good, but it crashes.") == "commented"
    assert session.run_round("Do not merge: it drops the table.", verdict="changes_requested") == "changes_requested"
    assert session.run_round(verdict="approved", findings=[{"severity": "nit", "text": "A typo."}]) == "approved"

    repository.commit_all()
    repository.write_file("other.py", "next task\n")
    assert "Round 1: 1 file " in session.request_review()["text"]


def test_committed_work_is_reviewed_against_default_branch_or_given_base(repository, session):
    result = session.author.call_json("ncp_ask", to="reviewer", message="My plan?", kind="review", wait_seconds=0)
    assert "no diff" in result["notices"][0]
    (request,) = session.reviewer.call_json("ncp_inbox")["messages"]
    session.reply_to_request(request)

    repository.run_git("switch", "-c", "feature")
    for name in ("one", "two"):
        repository.write_file(f"{name}.py", f"{name}\n")
        repository.commit_all()
    assert "2 files" in session.request_review()["text"]
    assert "1 file " in session.request_review(base="HEAD~1")["text"]

    refusal = session.author.get_refusal("ncp_ask", to="reviewer", message="x", kind="review", base="--output=x")
    assert refusal.code == ErrorCode.INVALID_ARGUMENT
    assert "`base`" in refusal.message


def test_repository_without_commits_can_be_reviewed_with_text_results(shared_environment):
    repository = GitRepository(shared_environment)
    author, reviewer = shared_environment.start_agents("author", "reviewer")
    repository.run_git("init", "--quiet")
    repository.write_file("first.py", "x = 1\n" * 2000)

    ask_id = author.send_ask("reviewer", kind="review")

    inbox = reviewer.read_inbox()
    assert "`verdict`" in inbox
    assert "\n  +x = 1\n" in inbox
    assert "excerpt:" in inbox
    result = reviewer.call_tool("ncp_reply", id=ask_id, message="Fine.", verdict="approved", findings="[]")
    assert "verdict:approved" in result
