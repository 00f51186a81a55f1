"""The user's control of chats: chat links, message approval, roles, disabled hosts and `ncp watch`."""

import re
import signal
import subprocess

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import parse_message_ids, wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.result_checks import assert_inbox_empty, parse_header_field, wait_until_no_peers

MANUAL_LINKS_CONFIG = '[lines]\ndefault = "manual"'


def list_chat_links(environment, chat_name):
    return environment.run_cli_json("chat", chat_name)["lines"]


def require_approval(environment, chat_name):
    environment.run_cli_expecting_success("chat", chat_name, "--sending", "ask-first")


def test_agent_can_end_chat_link_and_only_user_can_restore_it(shared_environment):
    alice, bob, carol = shared_environment.start_agents("alice", "bob", "carol")
    ask_id = bob.send_ask("alice")

    alice.call_tool("ncp_hang_up", peer="bob")

    assert re.search(rf"hung up.*state:refused .*ref:{ask_id}", bob.read_inbox(), re.DOTALL)
    for sender, target in [(alice, "bob"), (bob, alice.address)]:
        whisper_refusal = sender.get_refusal("ncp_emit_whisper", target=target, payload="hi")
        ask_refusal = sender.get_refusal("ncp_ask", to=target, message="hi")
        for refusal in (whisper_refusal, ask_refusal):
            assert refusal.code == ErrorCode.NO_LINE
            assert "ncp link" in refusal.message
    error_code = bob.get_error_code("ncp_emit_whisper", target="alice", payload="hi", **{"from": "alias"})
    assert error_code == ErrorCode.NOT_PERMITTED
    assert "line:none" in alice.call_tool("ncp_peers")

    broadcast_id = alice.send_whisper("*", "to linked chats")
    assert_inbox_empty(bob)
    assert parse_message_ids(carol.read_inbox()) == [broadcast_id]

    shared_environment.run_cli_expecting_success("link", "alice", "bob")
    alice.send_whisper("bob", "again")
    assert "again" in bob.read_inbox()


def test_hangup_command_ends_one_chat_link_or_all(environment):
    _, bob, carol = environment.start_agents("alice", "bob", "carol")

    environment.run_cli_expecting_success("hangup", "alice", bob.address)
    assert [chat_link["to"] for chat_link in list_chat_links(environment, "alice")] == [carol.address]

    assert len(environment.run_cli_json("hangup", "all")["ended"]) == 2
    assert carol.get_error_code("ncp_ask", to="*", message="?") == ErrorCode.NO_LINE

    refusal = environment.get_cli_refusal("link", "alice", "nobody")
    assert refusal.code == ErrorCode.CHAT_NOT_FOUND
    assert carol.address in refusal.message
    assert environment.get_cli_error_code("link", "alice", "alice") == ErrorCode.INVALID_ARGUMENT


def test_chat_link_between_projects_shares_mail_but_not_notes(shared_environment):
    (asker,) = shared_environment.start_agents("asker")
    (recipient,) = shared_environment.start_agents("recipient", cwd=shared_environment.create_directory())
    recipient.write_note("A fact of the other project.")

    shared_environment.run_cli_expecting_success("link", asker.address, recipient.address)

    assert recipient.address in asker.call_tool("ncp_peers")
    request_id = asker.start_tool_call("ncp_ask", to="recipient", message="?", pipeline_id="p")
    recipient.reply_to_next_ask("From the other project.")
    assert "From the other project." in asker.wait_for_tool_text(request_id)
    assert "chunk:" not in asker.fetch_notes("fact of the other project")


def test_manual_mode_requires_chat_link_for_agent_messages(environment):
    environment.write_user_config(MANUAL_LINKS_CONFIG)
    alice, bob = environment.start_agents("alice", "bob")

    for target in ("bob", "absent", "*"):
        assert alice.get_error_code("ncp_emit_whisper", target=target, payload="hi") == ErrorCode.NO_LINE, target

    environment.run_cli_expecting_success("emit", "--to", "bob", "the user needs no link")
    environment.run_cli_expecting_success("link", "alice", "bob")
    alice.send_whisper("bob", "for this chat only")
    bob.kill()
    wait_until_no_peers(alice)

    successor_inbox = environment.start_agent("bob").read_inbox()
    assert "the user needs no link" in successor_inbox
    assert "for this chat only" not in successor_inbox


def test_manual_mode_does_not_link_chats_that_both_lack_connection(environment):
    environment.write_user_config(MANUAL_LINKS_CONFIG)
    FakeHostChat(environment).complete_turn()
    with environment.start_agent("closed") as agent:
        address = agent.address
    wait_until(lambda: len(environment.get_status()["chats"]) == 1)

    assert list_chat_links(environment, address) == []


def test_link_of_closed_chat_pauses_resumes_and_expires_after_one_day(environment):
    advance_clock = environment.start_broker_with_clock()
    chat = FakeHostChat(environment)
    (peer,) = environment.start_agents("peer", cwd=environment.create_directory())
    chat.complete_turn()
    address = chat.address
    environment.run_cli_expecting_success("link", "peer", address)

    def list_peer_links():
        peer.call_tool("ncp_peers")  # Keeps the peer's chat open while the clock advances.
        return list_chat_links(environment, "peer")

    chat.get_hook_output("SessionEnd")
    assert list_peer_links() == [{"to": address, "is_paused": True}]

    peer.send_whisper(address, "while you were away")
    advance_clock(hours=23)
    assert "while you were away" in chat.call_tool("ncp_inbox")
    assert list_peer_links() == [{"to": address, "is_paused": False}]

    chat.agent.close()
    wait_until(lambda: list_peer_links()[0]["is_paused"])
    advance_clock(hours=25)
    chat.start_sidecar()
    assert chat.address == address
    assert list_peer_links() == []


def test_ask_first_holds_messages_until_user_allows_or_denies_them(shared_environment):
    sender, recipient = shared_environment.start_agents("sender", "recipient")
    require_approval(shared_environment, "sender")

    whisper_id = sender.send_whisper("recipient", "may I")
    ask_id = sender.send_ask("recipient")
    assert_inbox_empty(recipient)
    assert recipient.get_error_code("ncp_fetch", id=whisper_id) == ErrorCode.RECORD_NOT_FOUND
    assert recipient.get_error_code("ncp_reply", id=ask_id, message="early") == ErrorCode.RECORD_NOT_FOUND
    assert "may I" in shared_environment.run_cli_expecting_success("allow")
    assert "ncp allow" in shared_environment.run_cli_expecting_success("status")

    shared_environment.run_cli_expecting_success("allow", whisper_id)
    shared_environment.run_cli_expecting_success("deny", ask_id)
    assert parse_message_ids(recipient.read_inbox()) == [whisper_id]
    assert "state:refused" in sender.read_inbox()
    assert shared_environment.get_cli_error_code("allow", ask_id) == ErrorCode.RECORD_NOT_FOUND


def test_ask_first_does_not_hold_replies(shared_environment):
    asker, recipient = shared_environment.start_agents("asker", "recipient")
    require_approval(shared_environment, "recipient")

    request_id = asker.start_tool_call("ncp_ask", to="recipient", message="?")
    recipient.reply_to_next_ask("Not held.")

    assert "Not held." in asker.wait_for_tool_text(request_id)


def test_held_message_cannot_be_allowed_after_hangup(shared_environment):
    sender, _ = shared_environment.start_agents("sender", "recipient")
    require_approval(shared_environment, "sender")
    message_id = sender.send_whisper("recipient", "may I")

    shared_environment.run_cli_expecting_success("hangup", "sender", "recipient")

    assert shared_environment.get_cli_error_code("allow", message_id) == ErrorCode.RECORD_NOT_FOUND
    assert "hung up" in sender.read_inbox()


def test_held_message_to_stopped_subagent_goes_to_parent_only_while_linked(shared_environment):
    parent = FakeHostChat(shared_environment)
    (sender,) = shared_environment.start_agents("sender")
    parent.submit_prompt()
    subagent_address = parse_header_field(parent.call_as_subagent("ncp_peers"), "you")
    require_approval(shared_environment, "sender")
    first_id = sender.send_whisper(subagent_address, "in time")
    second_id = sender.send_whisper(subagent_address, "too late")
    parent.get_hook_output("SubagentStop", agent_id="a1")

    shared_environment.run_cli_expecting_success("allow", first_id)
    assert parse_message_ids(parent.call_tool("ncp_inbox")) == [first_id]

    shared_environment.run_cli_expecting_success("hangup", "sender", "claude")
    assert shared_environment.get_cli_error_code("allow", second_id) == ErrorCode.RECORD_NOT_FOUND


def test_held_message_expires_without_approval(environment):
    environment.write_user_config("[mail]\nhold_seconds = 0.3")
    sender, recipient = environment.start_agents("sender", "recipient")
    require_approval(environment, "sender")

    message_id = sender.send_whisper("recipient", "may I")

    inbox = sender.read_inbox(wait_seconds=30)
    assert parse_header_field(inbox, "from") == "ncp"
    assert f"{message_id} in time" in inbox
    assert "state:expired" in sender.call_tool("ncp_ask", to="recipient", message="?")
    assert_inbox_empty(recipient)
    assert recipient.get_error_code("ncp_fetch", id=message_id) == ErrorCode.RECORD_NOT_FOUND


def test_roles_are_announced_and_mark_tasks_from_admin(shared_environment):
    manager, peer = shared_environment.start_agents("manager", "peer")
    worker = FakeHostChat(shared_environment).complete_turn()

    shared_environment.run_cli_expecting_success("chat", "manager", "--role", "admin")
    shared_environment.run_cli_expecting_success("chat", "claude", "--role", "worker")

    assert "admin" in manager.read_inbox()
    assert "role:worker" in manager.call_tool("ncp_peers")
    assert "usual permissions" in worker.get_hook_output("SessionStart", source="compact")["additionalContext"]
    worker.call_tool("ncp_inbox")

    manager.send_ask("claude", kind="task")
    assert re.search(r"role:admin t:ask kind:task.*admin's task", worker.call_tool("ncp_inbox"), re.DOTALL)
    peer.send_ask("claude", kind="task")
    assert "admin" not in worker.call_tool("ncp_inbox")

    # A role never approves a tool call.
    assert worker.get_hook_output("PermissionRequest", tool_name="Bash") == {}
    assert worker.get_chat_settings()["state"] == "waiting"


def test_disabled_host_cannot_send_receive_or_read(environment):
    chat = FakeHostChat(environment, "codex").complete_turn()
    (sender,) = environment.start_agents("sender")
    address = chat.address

    environment.run_cli_expecting_success("off", "codex")

    # The broker detects the configuration change without a call from the chat.
    wait_until(lambda: environment.export_records(kind="chat")[0]["closed_at"])
    for tool in ("ncp_peers", "ncp_get_context", "ncp_inbox"):
        refusal = chat.agent.get_refusal(tool, agent_id="alias")
        assert refusal.code == ErrorCode.HOST_DISABLED
        assert "codex" in refusal.message
    assert chat.submit_prompt() == ""
    for target in ("codex", address):
        assert sender.get_error_code("ncp_emit_whisper", target=target, payload="hi") == ErrorCode.HOST_DISABLED

    environment.run_cli_expecting_success("on", "codex")
    assert chat.address == address


@pytest.mark.parametrize(
    "command",
    [
        "link a b",
        "allow x",
        "chat a --wake",
        "remember x",
        "emit hi",
        "ask a b",
        "inbox",
        "inbox --agent user",
        "inbox --agent user-1a2b",
        "emit hi --from-agent @User",
        "on codex",
        "watch",
        "config wake.claude true",
        "connect --yes --wake",
    ],
)
def test_agent_shell_cannot_act_as_user(shared_environment, command):
    assert shared_environment.get_cli_error_code(*command.split(), CODEX_THREAD_ID="t") == ErrorCode.USER_ONLY


def test_agent_shell_can_send_under_its_own_name(shared_environment):
    output = shared_environment.run_cli_expecting_success(
        "emit", "hi", "--from-agent", "user-tests", CODEX_THREAD_ID="t"
    )

    assert output.startswith("sent id:")


def test_watch_command_streams_project_events_across_broker_crash(environment):
    process = subprocess.Popen(
        [SIDECAR_EXECUTABLE.with_name("ncp"), "watch"],
        env=environment.variables,
        cwd=environment.project,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    environment.cleanup.enter_context(process)
    environment.cleanup.callback(process.kill)
    assert process.stdout.readline().startswith("Watching")

    environment.start_agents("other-project", cwd=environment.create_directory())
    alice, _ = environment.start_agents("alice", "bob")
    environment.get_broker_process().kill()
    alice.send_whisper("bob", "hello\x1b[2J")
    alice.call_tool("ncp_hang_up", peer="bob")
    output = "".join(process.stdout.readline() for _ in range(5))

    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.stderr.read()

    expected_patterns = [
        r"alice-\w+ opened",
        r"bob-\w+ opened",
        r"alice-\w+ to bob-\w+: share",
        r"  hello\\x1b",
        "hung up",
    ]
    assert re.search(".*".join(expected_patterns), output, re.DOTALL)
