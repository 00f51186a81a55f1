"""Chats and subagents whose hook events report another directory than the one in which their sidecar runs."""

import os
import re

import pytest

from tests.support.environment import parse_note_ids
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository

FILES = {"src/app.py": "limit = 100\n", "README.md": "readme\n"}


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(shared_environment, FILES)


def start_chat(environment, host="claude", cwd=None):
    chat = FakeHostChat(environment, host, cwd=cwd, CLAUDE_PROJECT_DIR=str(cwd or environment.project))
    chat.submit_prompt()
    return chat


def change_directory(chat, directory):
    """Report `directory` in the chat's later events, beginning with a tool call."""
    chat.cwd = directory
    chat.run_tool("Read", {})


def call_as_subagent(chat, directory, tool, /, **arguments):
    call_id = os.urandom(8).hex()
    fields = {"agent_id": "a1", "tool_name": f"mcp__ncp__{tool}", "tool_use_id": call_id, "cwd": str(directory)}
    chat.get_hook_output("PreToolUse", **fields)
    metadata = {"claudecode/toolUseId": call_id, "threadId": "a1", "sessionId": chat.id}
    return chat.call_tool(tool, metadata, **arguments)


def list_claims(environment):
    return {(claim["worktree"], claim["path"]) for claim in environment.run_cli_json("claims")["claims"]}


def read_review(reviewer):
    ask_id = re.findall(r"^wsp id:(\S+) .*t:ask", reviewer.read_inbox(), re.MULTILINE)[-1]
    reviewer.call_tool("ncp_reply", id=ask_id, message="Not now.", decline=True)
    return reviewer.fetch_notes(id=ask_id, max_tokens=4000)


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_claims_and_reviews_follow_chat_into_worktree_and_back(shared_environment, repository, host):
    worktree = repository.add_worktree()
    (reviewer,) = shared_environment.start_agents("reviewer")
    peer = start_chat(shared_environment, "gemini")
    chat = start_chat(shared_environment, host)
    address = chat.address

    change_directory(chat, worktree.path)
    chat.call_tool("ncp_claim", paths=["src/app.py"])
    assert not chat.edit_file("src/app.py", "limit = 'worktree edit'\n")
    assert not peer.edit_file("src/app.py", "limit = 'main edit'\n")
    chat.call_tool("ncp_ask", to="reviewer", message="Review it.", kind="review", wait_seconds=0)
    review = read_review(reviewer)
    assert ("worktree edit" in review, "main edit" in review) == (True, False)
    assert peer.edit_file(worktree.path / "src/app.py")

    change_directory(chat, repository.path)
    chat.call_tool("ncp_claim", paths=["README.md"])
    chat.call_tool("ncp_ask", to="reviewer", message="Review this one.", kind="review", wait_seconds=0)
    review = read_review(reviewer)
    assert ("worktree edit" in review, "main edit" in review) == (False, True)
    assert list_claims(shared_environment) == {(str(worktree.path), "src/app.py"), (str(repository.path), "README.md")}
    assert chat.address == address


def test_staleness_follows_chat_into_worktree_and_back(shared_environment, repository):
    worktree = repository.add_worktree()
    worktree.write_file("src/app.py", "limit = 500\n")
    chat = start_chat(shared_environment)
    change_directory(chat, worktree.path)
    chat.call_tool("ncp_write_memory", content="The limit is set in src/app.py:1.")
    assert "stale:" not in chat.call_tool("ncp_fetch", query="limit")

    change_directory(chat, repository.path)

    assert "stale:src/app.py" in chat.call_tool("ncp_fetch", query="limit")


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_subagent_and_parent_do_not_move_each_other(shared_environment, repository, host):
    subagent_path = repository.path / ".claude/worktrees/agent-1"
    repository.run_git("worktree", "add", "--quiet", str(subagent_path))
    parent_path = repository.add_worktree().path
    chat = start_chat(shared_environment, host)

    call_as_subagent(chat, subagent_path, "ncp_claim", paths=["first"])
    chat.call_tool("ncp_claim", paths=["second"])
    change_directory(chat, parent_path)
    call_as_subagent(chat, subagent_path, "ncp_claim", paths=["third"])
    call_as_subagent(chat, repository.path, "ncp_claim", paths=["fourth"])
    chat.call_tool("ncp_claim", paths=["fifth"])

    assert list_claims(shared_environment) == {
        (str(subagent_path), "first"),
        (str(repository.path), "second"),
        (str(subagent_path), "third"),
        (str(repository.path), "fourth"),
        (str(parent_path), "fifth"),
    }


def test_relative_claims_start_from_subdirectory_unless_they_exist_above_it(shared_environment, repository):
    chat = start_chat(shared_environment)
    change_directory(chat, repository.path / "src")

    chat.call_tool("ncp_claim", paths=["app.py", "new.py", "src/other.py", "README.md"])

    expected_paths = {"src/app.py", "src/new.py", "src/other.py", "README.md"}
    assert list_claims(shared_environment) == {(str(repository.path), path) for path in expected_paths}


@pytest.mark.parametrize("destination", ["home", "directory", "repository"])
def test_directory_outside_project_does_not_move_chat(shared_environment, repository, destination):
    worktree = repository.add_worktree()
    directory = shared_environment.root_directory if destination == "home" else shared_environment.create_directory()
    if destination == "repository":
        GitRepository(shared_environment, directory).run_git("init", "--quiet")
    peer = shared_environment.start_agent("peer")
    note_id = peer.write_note("The deploy script is in ops.")
    chat = start_chat(shared_environment)

    change_directory(chat, worktree.path)
    change_directory(chat, directory)

    assert parse_note_ids(chat.call_tool("ncp_fetch", query="deploy script")) == [note_id]
    assert chat.address in peer.call_tool("ncp_peers")
    chat.call_tool("ncp_claim", paths=["src/app.py"])
    assert list_claims(shared_environment) == {(str(worktree.path), "src/app.py")}


@pytest.mark.parametrize("is_nested", [False, True], ids=["sibling", "nested"])
def test_chat_returns_to_start_directory_when_its_worktree_is_removed(shared_environment, repository, is_nested):
    worktree_path = repository.path / "worktrees/fix" if is_nested else shared_environment.create_directory()
    repository.run_git("worktree", "add", "--quiet", str(worktree_path))
    chat = start_chat(shared_environment)
    change_directory(chat, worktree_path)

    repository.run_git("worktree", "remove", str(worktree_path))
    change_directory(chat, worktree_path)

    chat.call_tool("ncp_claim", paths=["new.py"])
    assert list_claims(shared_environment) == {(str(repository.path), "new.py")}


def test_worktree_survives_broker_crash_and_removal_of_start_directory(environment):
    repository = GitRepository.create_with_files(environment, FILES)
    start_path = repository.add_worktree().path
    current_path = repository.add_worktree().path
    chat = start_chat(environment, cwd=start_path)
    chat.call_tool("ncp_peers")
    change_directory(chat, current_path)

    environment.get_broker_process().kill()
    chat.call_tool("ncp_claim", paths=["first"])
    repository.run_git("worktree", "remove", str(start_path))
    environment.get_broker_process().kill()
    chat.call_tool("ncp_claim", paths=["second"])

    assert list_claims(environment) == {(str(current_path), "first"), (str(current_path), "second")}
