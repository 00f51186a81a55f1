"""Handoffs: written handoffs, takeover of a stopped chat, and headless runs with `ncp handoff`."""

import json
import os
import re
import signal
import subprocess

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import count_reference_tokens, parse_note_ids, parse_stored_note_id, wait_until
from tests.support.fake_headless_host import install_fake_gemini
from tests.support.fake_host import FakeHostChat, SocketListener
from tests.support.git_repository import GitRepository
from tests.support.result_checks import assert_inbox_empty, get_claim_holders, parse_header_field

HANDOFF_FIELDS = {
    "goal": "Move billing to the new queue",
    "done": "The producer is ported.",
    "next": "Port the consumer.",
}
NO_PENDING_WORK_OUTPUT = "Nothing is waiting for gemini.\n"


def write_handoff(agent, **arguments):
    """Write a handoff and return its ID."""
    result = agent.call_tool("ncp_handoff", **(HANDOFF_FIELDS | arguments))
    return re.search(r"(?:handoff|id):(\S+)", result)[1]


def write_subagent_handoff(parent):
    """Claim b.py and write a handoff as a subagent of `parent`, stop the subagent, and return the handoff's ID."""
    parent.submit_prompt()
    parent.call_as_subagent("ncp_claim", paths=["b.py"])
    result = parent.call_as_subagent("ncp_handoff", **HANDOFF_FIELDS)
    parent.get_hook_output("SubagentStop", agent_id="a1")
    return parse_header_field(result, "handoff")


def test_unaddressed_handoff_is_offered_until_first_chat_opens_it(shared_environment):
    author, assignee, observer = shared_environment.start_agents("author", "assignee", "observer")
    relevant_note_id = observer.write_note("The billing queue drops messages over 256 KB.")
    observer.write_note("The logo is teal.")
    author.claim_paths("billing/")
    handoff_id = write_handoff(author)
    author.claim_paths("other.py")

    assert f"handoffs:{handoff_id} (from {author.address})" in assignee.get_context()
    assert "handoffs:" not in author.get_context()
    assert handoff_id in FakeHostChat(shared_environment).submit_prompt()
    assert handoff_id in assignee.call_tool("ncp_handoff")

    result = assignee.call_tool("ncp_handoff", open=handoff_id)
    assert "  goal: Move billing to the new queue\n  next: Port the consumer.\n  done: The producer" in result
    assert parse_note_ids(result) == [relevant_note_id]
    assert "taken_by:you" in result
    assert_inbox_empty(assignee)
    assert get_claim_holders(shared_environment) == {"billing/": assignee.address, "other.py": author.address}
    author_inbox = author.read_inbox()
    assert f"{assignee.address} has taken over" in author_inbox
    assert "billing/" in author_inbox

    assert "handoffs:" not in observer.get_context()
    assert f"taken_by:{assignee.address}" in observer.call_tool("ncp_handoff", open=handoff_id)
    assert get_claim_holders(shared_environment)["billing/"] == assignee.address


def test_handoff_from_other_worktree_has_paths_relative_to_assignee(shared_environment):
    repository = GitRepository.create_with_files(shared_environment, {"src/a.py": ""})
    worktree_path = repository.add_worktree().path
    relative_path = os.path.relpath(worktree_path, repository.path)
    author = shared_environment.start_agent("author", cwd=worktree_path)
    assignee = shared_environment.start_agent("assignee")
    author.claim_paths("src", "port:1")

    result = assignee.call_tool("ncp_handoff", open=write_handoff(author))

    assert parse_header_field(result, "worktree") == relative_path
    assert f"  {relative_path}/src/, port:1\n" in result
    assert f"claims:{relative_path}/src/; port:1" in assignee.get_context()
    assert str(worktree_path) in shared_environment.run_cli_expecting_success("claims")
    assert assignee.claim_paths(f"{relative_path}/src/", release=True) == "released paths:src/ kept:port:1"


def test_claims_in_removed_worktree_are_not_transferred(shared_environment):
    repository = GitRepository.create_with_files(shared_environment, {"src/a.py": ""})
    worktree_path = repository.add_worktree().path
    author = shared_environment.start_agent("author", cwd=worktree_path)
    assignee = shared_environment.start_agent("assignee")
    author.claim_paths("src", "port:1")
    handoff_id = write_handoff(author)

    repository.run_git("worktree", "remove", str(worktree_path))

    assert "claims_now_yours:1\n  port:1\n" in assignee.call_tool("ncp_handoff", open=handoff_id)
    assert get_claim_holders(shared_environment) == {"port:1": assignee.address}


def test_author_name_opens_written_handoff_only_for_its_recipient(shared_environment):
    author, recipient, third_party = shared_environment.start_agents("author", "recipient", "third-party")
    write_handoff(author, to="recipient")

    assert HANDOFF_FIELDS["goal"] not in third_party.call_tool("ncp_handoff", open="author")

    result = recipient.call_tool("ncp_handoff", open="author")
    assert HANDOFF_FIELDS["goal"] in result
    assert "taken_by:you" in result


def test_addressed_handoff_is_mail_that_only_its_recipient_can_open(shared_environment):
    author, recipient, third_party = shared_environment.start_agents("author", "recipient", "third-party")
    shared_environment.run_cli_expecting_success("chat", "author", "--sending", "ask-first")

    handoff_id = write_handoff(author, to="recipient", next=["one", "two"])
    assert recipient.get_error_code("ncp_handoff", open=handoff_id) == ErrorCode.RECORD_NOT_FOUND

    shared_environment.run_cli_expecting_success("allow", handoff_id)
    inbox = recipient.read_inbox()
    assert parse_header_field(inbox, "t") == "handoff"
    assert "ncp_handoff" in inbox
    assert "  - two" in inbox
    assert third_party.get_error_code("ncp_handoff", open=handoff_id) == ErrorCode.RECORD_NOT_FOUND
    assert "taken_by:you" in recipient.call_tool("ncp_handoff", open=handoff_id)


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [({"next": "x"}, ErrorCode.MISSING_ARGUMENT), ({"open": "m1", "goal": "x"}, ErrorCode.INVALID_ARGUMENT)],
)
def test_invalid_handoff_arguments_are_refused(shared_environment, arguments, expected_code):
    refusal = shared_environment.start_agent("author").get_refusal("ncp_handoff", **arguments)

    assert refusal.code == expected_code
    assert "`goal`" in refusal.message


def test_opened_handoff_fits_token_budget_and_can_be_fetched_in_full(shared_environment):
    author = FakeHostChat(shared_environment)
    assignee = shared_environment.start_agent("assignee")
    for index in range(30):
        author.call_tool("ncp_write_memory", content=f"Billing queue fact {index}: " + f"detail{index} " * 30)
    file_names = " ".join(f"billing_module_{index}.py" for index in range(300))
    author.run_shell_tool(f"touch {file_names}", execute=True)
    handoff_id = write_handoff(author, done="Ported one more part. " * 1000 + "THE END")

    result = assignee.call_tool("ncp_handoff", open=handoff_id)

    assert 700 < count_reference_tokens(result) <= 840 * 1.05
    assert "Port the consumer." in result
    assert "files_changed:300" in result
    assert parse_note_ids(result)
    assert "more_notes:" in result
    assert "THE END" in assignee.fetch_notes(id=handoff_id, max_tokens=9000)


@pytest.mark.parametrize("stop_reason", ["blocked", "closed", "crashed"])
def test_work_of_stopped_chat_is_transferred_to_successor(shared_environment, stop_reason):
    GitRepository.create_with_files(shared_environment, {"a.py": "", "b.py": ""})
    chat = FakeHostChat(shared_environment)
    asker, expert, successor = shared_environment.start_agents("asker", "expert", "successor")
    chat.get_hook_output("UserPromptSubmit", prompt="a private word", session_title="Port billing")
    chat.edit_file("a.py")
    chat.run_shell_tool("git commit -qam 'Port the producer'", execute=True)
    chat.edit_file("b.py")
    chat.call_tool("ncp_claim", paths=["b.py", "db:test"])
    note_id = parse_stored_note_id(chat.call_tool("ncp_write_memory", content="Zebras are striped."))
    chat.call_tool("ncp_ask", to="expert", message="Which queue?", wait_seconds=0)
    address = chat.address
    ask_id = asker.send_ask("claude", "Is b.py done?")

    # Opening a running chat transfers nothing.
    preview = successor.call_tool("ncp_handoff", open=address)
    assert "claims_it_holds:2" in preview
    assert "Is b.py done?" not in preview
    assert get_claim_holders(shared_environment)["b.py"] == address

    if stop_reason == "blocked":
        chat.get_hook_output("StopFailure", error="rate_limit")
        assert "state:blocked" in asker.read_inbox()
    elif stop_reason == "closed":
        chat.get_hook_output("SessionEnd")
    else:
        chat.agent.kill()
    wait_until(lambda: f"handoffs:{address}" in successor.get_context())

    result = successor.call_tool("ncp_handoff", open="claude" if stop_reason == "closed" else address)
    assert "files_changed:2\n  b.py, a.py\n" in result
    assert re.search(r"commits:1\n  \w+ Port the producer\n", result)
    assert "Port billing" in result
    assert "private" not in result
    assert parse_note_ids(result) == [note_id]
    assert "Is b.py done?" in result
    assert "answers_now_coming_to_you:1" in result
    assert get_claim_holders(shared_environment) == {"b.py": successor.address, "db:test": successor.address}

    successor.call_tool("ncp_reply", id=ask_id, message="It is now.")
    assert "It is now." in asker.read_inbox()
    expert.reply_to_next_ask("The new one.")
    assert "The new one." in successor.read_inbox()
    assert f"taken_by:{successor.address}" in expert.call_tool("ncp_handoff", open=address)
    assert "handoffs:" not in expert.get_context()
    assert f"{successor.address} in b.py" in FakeHostChat(shared_environment, "codex").run_shell_tool("git stash")


def test_edits_committed_by_user_are_not_offered_for_takeover(shared_environment):
    repository = GitRepository.create_with_files(shared_environment, {"a.py": ""})
    observer = shared_environment.start_json_agent("observer")

    def edit_and_close_chat(text):
        chat = FakeHostChat(shared_environment)
        chat.edit_file("a.py", text)
        chat.get_hook_output("SessionEnd")

    edit_and_close_chat("one")
    assert "Work waits" in FakeHostChat(shared_environment, "codex").submit_prompt()

    repository.commit_all()
    assert "Work waits" not in FakeHostChat(shared_environment, "codex").submit_prompt()
    assert "handoffs:" not in observer.call_json("ncp_get_context")["context"]

    edit_and_close_chat("two")
    repository.commit_all()
    assert observer.call_json("ncp_handoff")["waiting"] == []


@pytest.mark.parametrize("pending_work", ["blocked", "handoff", "claim"])
def test_name_resolves_to_most_recently_stopped_chat_with_pending_work(shared_environment, pending_work):
    older_chat = FakeHostChat(shared_environment)
    expected_chat = FakeHostChat(shared_environment)
    chat_without_work = FakeHostChat(shared_environment)
    successor = shared_environment.start_agent("successor")
    older_chat.edit_file("a.py")
    older_chat.get_hook_output("SessionEnd")
    expected_chat.submit_prompt()
    expected_address = expected_chat.address
    if pending_work == "blocked":
        expected_chat.get_hook_output("StopFailure", error="rate_limit")
    elif pending_work == "handoff":
        write_handoff(expected_chat)
        expected_chat.get_hook_output("SessionEnd")
    else:
        expected_chat.call_tool("ncp_claim", paths=["b.py"])
        expected_chat.get_hook_output("SessionEnd")
    chat_without_work.submit_prompt()
    chat_without_work.get_hook_output("SessionEnd")
    running_chat = FakeHostChat(shared_environment)
    running_chat.edit_file("c.py")

    result = successor.call_tool("ncp_handoff", open="claude")

    assert expected_address in result.splitlines()[1]


def test_takeover_requires_chat_link_and_skips_paths_claimed_by_another_chat(shared_environment):
    predecessor, unlinked, successor = shared_environment.start_agents("predecessor", "unlinked", "successor")
    other_project_agent = shared_environment.start_agent("other-project", cwd=shared_environment.create_directory())
    address = predecessor.address
    predecessor.claim_paths("a.py", "b.py")
    unlinked.call_tool("ncp_hang_up", peer="predecessor")
    predecessor.close()
    while not unlinked.claim_paths("a.py").startswith("claimed"):
        unlinked.read_inbox(wait_seconds=30)

    assert unlinked.get_error_code("ncp_handoff", open=address) == ErrorCode.NO_LINE
    assert other_project_agent.get_error_code("ncp_handoff", open=address) == ErrorCode.RECORD_NOT_FOUND

    successor.call_tool("ncp_handoff", open=address)
    assert get_claim_holders(shared_environment) == {"a.py": unlinked.address, "b.py": successor.address}


def test_subagent_handoff_does_not_transfer_edits_of_parent(shared_environment):
    GitRepository.create_with_files(shared_environment, {"a.py": ""})
    parent = FakeHostChat(shared_environment)
    assignee = FakeHostChat(shared_environment, "codex")
    handoff_id = write_subagent_handoff(parent)
    parent.edit_file("a.py")

    result = assignee.call_tool("ncp_handoff", open=handoff_id)

    assert "claims_now_yours:1" in result
    assert f"{parent.address} in a.py" in assignee.run_shell_tool("git reset --hard")
    assert parent.run_shell_tool("git add -A") == ""


def test_parent_can_open_handoff_of_its_subagent(shared_environment):
    parent = FakeHostChat(shared_environment)
    observer = shared_environment.start_agent("observer")
    handoff_id = write_subagent_handoff(parent)

    result = parent.call_tool("ncp_handoff", open=handoff_id)

    assert "taken_by:you" in result
    assert get_claim_holders(shared_environment) == {"b.py": parent.address}
    assert "handoffs:" not in parent.call_tool("ncp_get_context")
    assert "handoffs:" not in observer.get_context()


def test_headless_run_acknowledges_its_work_only_on_success(shared_environment):
    install_fake_gemini(shared_environment)
    author, lead = shared_environment.start_agents("author", "lead")
    assert shared_environment.run_cli_expecting_success("handoff", "gemini") == NO_PENDING_WORK_OUTPUT
    author.claim_paths("a.py")
    expected_ids = [
        write_handoff(author, to="gemini"),
        write_handoff(author, goal="For anyone"),
        author.send_whisper("gemini", "Lint it.", type="request"),
    ]
    write_handoff(author, to="codex")
    write_handoff(author, to="gemini", pipeline_id="other")
    command = ["handoff", "gemini", "--pipeline-id", "p"]

    for behavior, timeout_seconds, expected_cause in [
        ("fail", 60, "status 1"),
        ("skip", 60, "open"),
        ("hang", 3, "3 s"),
    ]:
        refusal = shared_environment.get_cli_refusal(
            *command,
            f"--timeout-seconds={timeout_seconds}",
            FAKE_HOST_BEHAVIOR=behavior,
            FAKE_HOST_READY_SOCKET=SocketListener(shared_environment).path,
        )
        assert refusal.code == ErrorCode.HOST_FAILED
        assert expected_cause in refusal.message
        assert f": {', '.join(expected_ids)}." in refusal.message

    result = shared_environment.run_cli(*command, "--emit-to", "lead", "--json", FAKE_HOST_BEHAVIOR="succeed")
    assert result.returncode == 0
    assert json.loads(result.stdout)["done"] == expected_ids
    report = lead.read_inbox()
    assert "from:gemini" in report
    assert "Lint it." in report
    assert "For anyone" in report
    assert shared_environment.run_cli_expecting_success(*command) == NO_PENDING_WORK_OUTPUT


def test_work_of_killed_headless_run_is_requeued_and_reported_to_its_author(shared_environment):
    install_fake_gemini(shared_environment)
    author = shared_environment.start_agent("author")
    write_handoff(author, to="gemini")
    ready_listener = SocketListener(shared_environment)
    command = [SIDECAR_EXECUTABLE.with_name("ncp"), "handoff", "gemini"]
    host_variables = {"FAKE_HOST_BEHAVIOR": "hang", "FAKE_HOST_READY_SOCKET": ready_listener.path}

    with subprocess.Popen(
        command,
        cwd=shared_environment.project,
        env=shared_environment.variables | host_variables,
        stderr=subprocess.DEVNULL,
    ) as process:
        host_pid = int(ready_listener.receive_text())
        assert shared_environment.run_cli_expecting_success("handoff", "gemini") == NO_PENDING_WORK_OUTPUT
        process.kill()
    os.killpg(host_pid, signal.SIGKILL)

    result = shared_environment.run_cli("handoff", "gemini", FAKE_HOST_BEHAVIOR="succeed")
    assert f"Sent to {author.address}." in result.stdout
    assert "Port the consumer." in author.read_inbox()


def test_headless_run_requires_installed_host(shared_environment):
    assert shared_environment.get_cli_error_code("handoff", "opencode") == ErrorCode.HOST_NOT_INSTALLED
