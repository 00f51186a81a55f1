"""Reviews: explicit verdicts, and approvals of files that the diff does not show."""

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.git_repository import GitRepository
from tests.support.result_checks import FAKE_GITHUB_TOKEN


@pytest.fixture
def repository(shared_environment):
    repository = GitRepository.create_with_files(shared_environment, {"a.py": "old\n", "docs/b.md": "old\n"})
    repository.write_file("a.py", "new\n")
    return repository


@pytest.fixture
def reviewer(shared_environment, repository):
    reviewer = shared_environment.start_json_agent("reviewer")
    reviewer.call_json("ncp_peers")
    return reviewer


@pytest.fixture
def author(shared_environment, reviewer):
    return shared_environment.start_json_agent("author")


def send_ask(author, kind="review"):
    result = author.call_json("ncp_ask", to="reviewer", message="Please look.", kind=kind, wait_seconds=0)
    return result["asks"][0]["id"], " ".join(result["notices"])


def fetch_text(agent, ask_id):
    return agent.call_json("ncp_fetch", id=ask_id)["result"]


def test_only_explicit_verdict_approves(author, reviewer):
    for message, arguments, expected_verdict in [
        ("This is broken, fix it before merging.", {"findings": []}, "commented"),
        ("LGTM", {}, "commented"),
        ("Approved.", {"findings": [{"text": "A leak."}]}, "changes_requested"),
        ("Do not merge the other branch.", {"verdict": "approved"}, "approved"),
    ]:
        ask_id, _notices = send_ask(author)

        result = reviewer.call_json("ncp_reply", id=ask_id, message=message, **arguments)

        assert result["verdict"] == expected_verdict
        assert ("notices" in result) == (expected_verdict == "commented")
    assert "`verdict`" in fetch_text(reviewer, ask_id)


def test_contradictory_or_unknown_verdict_leaves_ask_open(author, reviewer):
    ask_id, _notices = send_ask(author)

    for arguments in ({"verdict": "approved", "findings": [{"text": "A leak."}]}, {"verdict": "lapsed"}):
        assert reviewer.get_error_code("ncp_reply", id=ask_id, message="x", **arguments) == ErrorCode.INVALID_ARGUMENT

    assert reviewer.call_json("ncp_reply", id=ask_id, message="x", verdict="approved")["verdict"] == "approved"


@pytest.mark.parametrize(("kind", "is_declined"), [("question", False), ("review", True)])
def test_verdict_that_does_not_apply_is_reported(author, reviewer, kind, is_declined):
    ask_id, _notices = send_ask(author, kind)

    result = reviewer.call_json("ncp_reply", id=ask_id, message="Yes.", verdict="approved", decline=is_declined)

    assert result.keys() == {"state", "notices"}
    assert author.call_json("ncp_inbox")["messages"][0]["text"] == "Yes."


def test_review_without_diff_gets_verdict(repository, author, reviewer):
    repository.commit_all()
    ask_id, _notices = send_ask(author)

    assert (
        reviewer.call_json("ncp_reply", id=ask_id, message="A good plan.", verdict="approved")["verdict"] == "approved"
    )

    assert "verdict:approved" in fetch_text(author, ask_id)


@pytest.mark.parametrize(
    ("path", "content", "new_content"),
    [
        (".env", "PORT=1\n", "PORT=2\n"),
        ("conf.py", f"use {FAKE_GITHUB_TOKEN}\n", f"use {FAKE_GITHUB_TOKEN[:-1]}x\n"),
    ],
    ids=["excluded", "masked"],
)
def test_change_that_diff_does_not_show_makes_approval_lapse(repository, author, reviewer, path, content, new_content):
    repository.write_file(path, content)
    ask_id, notices = send_ask(author)
    assert f"{path} (" in notices
    assert f"{path} (" in fetch_text(reviewer, ask_id)
    assert reviewer.call_json("ncp_reply", id=ask_id, message="Fine.", verdict="approved")["verdict"] == "approved"
    author.call_json("ncp_inbox")

    repository.replace_file_atomically(path, new_content)

    (notice,) = author.call_json("ncp_inbox", wait_seconds=30)["messages"]
    assert path in notice["text"]
    assert "verdict:lapsed" in fetch_text(author, ask_id)


def test_review_shows_edits_in_submodule_and_outside_sparse_checkout(shared_environment, repository, author, reviewer):
    submodule = GitRepository(shared_environment, repository.path / "lib")
    submodule.write_file("c.py", "old\n")
    submodule.run_git("init", "--quiet")
    submodule.commit_all()
    repository.commit_all()
    repository.run_git("sparse-checkout", "set", "inside")
    submodule.write_file("c.py", "inner edit\n")
    repository.write_file("docs/new.md", "outside the cone\n")

    ask_id, _notices = send_ask(author)

    text = fetch_text(reviewer, ask_id)
    assert "+inner edit" in text
    assert "+outside the cone" in text
    assert reviewer.call_json("ncp_reply", id=ask_id, message="Fine.", verdict="approved")["verdict"] == "approved"
    submodule.write_file("c.py", "later edit\n")
    assert "verdict:lapsed" in fetch_text(author, ask_id)
