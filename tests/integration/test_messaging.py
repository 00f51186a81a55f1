"""Whispers and chats: delivery order, acknowledgement, addressing, and chat identity."""

import json
import random

import pytest

from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import count_reference_tokens, parse_message_ids, wait_until
from tests.support.result_checks import assert_inbox_empty, parse_header_field, wait_until_no_peers

WHISPER_TYPES = ["nudge", "alert", "share", "request", "dissent", "world_check", "consolidation_ready"]
LONG_TEXT = "many words " * 5000


def kill_and_wait_until_closed(agent, observer):
    address = agent.address
    agent.kill()
    wait_until(lambda: address not in observer.call_tool("ncp_peers"))


def get_first_delivery_state(environment):
    return environment.export_records(kind="delivery")[0]["state"]


def test_every_whisper_type_is_delivered_with_alerts_first(shared_environment):
    reader = shared_environment.start_json_agent("reader")
    (sender,) = shared_environment.start_agents("sender")
    payload = {"ask": "look", "files": ["é.py"]}

    for whisper_type in WHISPER_TYPES:
        sender.send_whisper("reader", payload, type=whisper_type, confidence=0.9)
    messages = reader.call_json("ncp_inbox")["messages"]

    other_types = [whisper_type for whisper_type in WHISPER_TYPES if whisper_type != "alert"]
    assert [message["type"] for message in messages] == ["alert", *other_types]
    assert messages[0]["from"] == "sender"
    assert messages[0]["confidence"] == 0.9
    assert json.loads(messages[0]["text"]) == payload
    assert reader.call_json("ncp_inbox") == {"messages": [], "unread": 0}


def test_whisper_ends_inbox_wait(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    request_id = reader.start_inbox_wait(3000)

    message_id = sender.send_whisper("reader", "wake up")

    assert parse_message_ids(reader.wait_for_tool_text(request_id)) == [message_id]


def test_every_result_ends_with_unread_count(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    sender.send_whisper("reader", "unread payload")

    results = [
        reader.call_tool("ncp_write_memory", content="a note"),
        reader.fetch_notes("note"),
        reader.call_tool("ncp_peers"),
        reader.call_tool("ncp_post_turn", result_summary="done"),
        reader.call_tool("ncp_emit_whisper", target="sender", payload="hi"),
        reader.get_refusal("ncp_fetch").message,
    ]

    for result in results:
        assert result.splitlines()[-1] == "[NCP:MAIL] unread:1 - call ncp_inbox"
        assert "unread payload" not in result
    reader.read_inbox()
    assert "unread" not in reader.call_tool("ncp_peers")


def test_message_is_redelivered_if_reader_exits_before_next_call(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    message_id = sender.send_whisper("reader", "do not lose me")
    assert parse_message_ids(reader.read_inbox()) == [message_id]

    reader.kill()
    wait_until_no_peers(sender)
    successor = shared_environment.start_agent("reader")
    assert parse_message_ids(successor.get_context()) == [message_id]

    kill_and_wait_until_closed(successor, sender)  # Reading the address acknowledges the message.
    assert_inbox_empty(shared_environment.start_agent("reader"))


def test_call_started_before_result_does_not_acknowledge_message(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    sender.send_whisper("reader", "in parallel")
    inbox_request = jsonrpc.build_request("inbox", "tools/call", {"name": "ncp_inbox"})
    write_params = {"name": "ncp_write_memory", "arguments": {"content": "slow " * 5000}}
    write_request = jsonrpc.build_request("write", "tools/call", write_params)

    reader.send_message(jsonrpc.encode_frame(inbox_request) + jsonrpc.encode_frame(write_request))

    assert "in parallel" in reader.wait_for_tool_text("inbox")
    assert reader.wait_for_tool_text("write")
    assert get_first_delivery_state(shared_environment) == "shown"
    reader.call_tool("ncp_peers")
    assert get_first_delivery_state(shared_environment) == "acknowledged"


def test_message_to_another_chat_cannot_be_read_or_acknowledged(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    third_party = shared_environment.start_json_agent("third-party")
    message_id = sender.send_whisper("reader", "private")
    reader.read_inbox()

    turn = third_party.call_json("ncp_post_turn", result_summary="x", ack_whisper_ids=[message_id])
    third_party.call_tool("ncp_inbox", ack_whisper_ids=[message_id])

    assert turn["acknowledged_whisper_ids"] == []
    assert third_party.get_error_code("ncp_fetch", id=message_id) == ErrorCode.RECORD_NOT_FOUND
    assert get_first_delivery_state(shared_environment) == "shown"
    assert "private" in sender.fetch_notes(id=message_id)


@pytest.mark.parametrize(
    ("earlier_arguments", "expected_index"),
    [({"payload": "Disk is full.", "type": "alert"}, 3), ({"payload": LONG_TEXT}, 0)],
    ids=["alerts", "long messages"],
)
def test_short_urgent_message_fits_in_context_despite_earlier_messages(
    shared_environment, earlier_arguments, expected_index
):
    reader, sender = shared_environment.start_agents("reader", "sender")
    expected_ids = [sender.send_whisper("reader", **earlier_arguments) for _ in range(3)]
    urgent_id = sender.send_whisper("reader", "Stop the deploy.", signals={"urgency": 1})
    expected_ids.insert(expected_index, urgent_id)

    context = reader.get_context()

    assert parse_message_ids(context) == expected_ids
    assert count_reference_tokens(context) <= 840
    assert "\n  Stop the deploy." in context


def test_long_alerts_are_truncated_and_can_be_fetched_in_full(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    alert_ids = [sender.send_whisper("reader", LONG_TEXT + "the end", type="alert") for _ in range(3)]
    short_id = sender.send_whisper("reader", "Stop the deploy.")

    inbox = reader.read_inbox()

    assert parse_message_ids(inbox) == [*alert_ids, short_id]
    assert inbox.count("excerpt:0-") == 3
    assert 1800 < count_reference_tokens(inbox) <= 2000
    assert reader.fetch_notes(id=alert_ids[0], max_tokens=20_000).endswith("the end")


def test_whisper_is_queued_for_agent_that_has_not_joined(shared_environment):
    sender, reviewer = shared_environment.start_agents("sender", "reviewer")

    result = sender.call_tool("ncp_emit_whisper", target="fixer", payload="for later")

    assert parse_header_field(result, "to") is None
    assert "fixer" in result
    assert reviewer.address in result
    assert "for later" in shared_environment.start_agent("Fixer").read_inbox()


def test_name_reaches_all_its_chats_and_address_reaches_one(shared_environment):
    sender, first, second, third = shared_environment.start_agents("claude", "codex", "codex", "codex")

    by_name_id = sender.send_whisper("codex", "all")
    by_address_id = sender.send_whisper(second.address, "one")

    assert parse_message_ids(first.read_inbox()) == [by_name_id]
    assert parse_message_ids(second.read_inbox()) == [by_name_id, by_address_id]
    assert parse_message_ids(third.read_inbox()) == [by_name_id]
    first_address = first.address
    first.send_whisper("claude", "which of us")
    assert f"from:codex chat:{first_address} " in sender.read_inbox()


def test_broadcast_reaches_only_other_chats_in_project(shared_environment):
    sender, alice, bob = shared_environment.start_agents("sender", "alice", "bob")
    (other_project_agent,) = shared_environment.start_agents("alice", cwd=shared_environment.create_directory())

    message_id = sender.send_whisper("*", "to all")

    assert_inbox_empty(sender)
    assert parse_message_ids(alice.read_inbox()) == [message_id]
    assert parse_message_ids(bob.read_inbox()) == [message_id]
    assert_inbox_empty(other_project_agent)
    error_code = sender.get_error_code("ncp_emit_whisper", target=other_project_agent.address, payload="hi")
    assert error_code == ErrorCode.NO_LINE
    assert_inbox_empty(other_project_agent)
    assert "peer:" not in other_project_agent.call_tool("ncp_peers")


def test_dissent_cannot_be_broadcast(shared_environment):
    sender, _ = shared_environment.start_agents("sender", "reader")

    error_code = sender.get_error_code("ncp_emit_whisper", target="*", payload="no", type="dissent")

    assert error_code == ErrorCode.INVALID_RECIPIENT


def test_broadcast_without_peers_is_queued_for_first_chat_to_join(shared_environment):
    sender = shared_environment.start_json_agent("sender")

    result = sender.call_json("ncp_emit_whisper", target="*", payload="anyone?")

    assert result["delivered_to"] == []
    assert "queued" in result["notices"][0]
    assert "anyone?" in shared_environment.start_agent("late").read_inbox()


def test_mail_of_closed_chat_is_reassigned_once_to_later_chat_of_same_name(shared_environment):
    sender, earlier, closing, later = shared_environment.start_agents("sender", "codex", "codex", "codex")
    closing_address = closing.address
    by_name_id = sender.send_whisper("codex", "to each")
    by_address_id = sender.send_whisper(closing_address, "to one")

    closing.kill()
    wait_until(lambda: closing_address not in sender.call_tool("ncp_peers"))
    result = sender.call_tool("ncp_emit_whisper", target=closing_address, payload="too late")

    assert f"{closing_address} has closed" in result
    assert parse_message_ids(earlier.read_inbox()) == [by_name_id]
    later_inbox = later.read_inbox()
    assert parse_message_ids(later_inbox)[:2] == [by_name_id, by_address_id]
    assert "too late" in later_inbox
    assert_inbox_empty(shared_environment.start_agent("codex"))


def test_claude_session_id_determines_address_across_restarts(shared_environment):
    def start_session(session_id, client="claude-code"):
        return shared_environment.start_agent(client=client, CLAUDE_CODE_SESSION_ID=session_id)

    with start_session("s1") as agent:
        address = agent.address

    assert start_session("s1").address == address
    assert start_session("s2").address != address
    # Another client that merely inherits the variable is a new chat each time.
    assert start_session("s1", "script").address != start_session("s1", "script").address


def test_codex_thread_id_determines_address_across_restarts(shared_environment):
    def get_thread_address(thread_id):
        with shared_environment.start_agent(client="codex-mcp-client") as agent:
            response = agent.call_method("tools/call", {"name": "ncp_peers", "_meta": {"threadId": thread_id}})
        return parse_header_field(response["result"]["content"][0]["text"], "you")

    address = get_thread_address("t1")

    assert get_thread_address("t1") == address
    assert get_thread_address("t2") != address


def test_sender_is_notified_of_whisper_that_expired_unread(shared_environment):
    sender, busy, waiting = shared_environment.start_agents("sender", "busy", "waiting")
    request_id = waiting.start_inbox_wait()
    sender.send_whisper("waiting", "read in time", ttl_seconds=1)
    assert "read in time" in waiting.wait_for_tool_text(request_id)

    expired_id = sender.send_whisper("busy", "short-lived", ttl_seconds=1.2)
    inbox = sender.read_inbox(wait_seconds=30)

    assert len(parse_message_ids(inbox)) == 1
    assert parse_header_field(inbox, "from") == "ncp"
    assert f"{expired_id} expired" in inbox
    assert "busy" in inbox
    assert_inbox_empty(busy)


def test_chat_and_mail_survive_system_sleep(environment):
    advance_clock = environment.start_broker_with_clock()
    reader, sender = environment.start_agents("reader", "sender")
    address = reader.address
    message_id = sender.send_whisper("reader", "good morning")

    advance_clock(hours=8)
    assert f"peer:{address} agent:reader state:idle" in sender.call_tool("ncp_peers")

    advance_clock(hours=17)
    assert address not in sender.call_tool("ncp_peers")  # A chat closes after 24 hours of inactivity.
    inbox = reader.read_inbox()
    assert parse_message_ids(inbox) == [message_id]
    assert parse_header_field(inbox, "age") == "1d"
    assert address in sender.call_tool("ncp_peers")


def test_chat_that_exited_while_broker_was_stopped_is_closed(environment):
    exiting, idle, sender = environment.start_agents("exiting", "idle", "sender")

    environment.run_cli_expecting_success("stop")
    exiting.kill()

    assert [chat["agent"] for chat in environment.get_status()["chats"]] == ["idle", "sender"]
    result = sender.call_tool("ncp_emit_whisper", target="exiting", payload="later")
    assert parse_header_field(result, "to") is None
    assert "queued" in result
    assert_inbox_empty(idle)


def test_peers_lists_current_task_of_each_chat(shared_environment):
    (codex,) = shared_environment.start_agents("codex")
    program = shared_environment.start_json_agent()

    codex.get_context("fix the login form")

    expected_peer = {
        "address": codex.address,
        "agent": "codex",
        "title": "fix the login form",
        "state": "working",
        "model": "",
        "role": "",
        "machine": "",
        "line": True,
    }
    assert program.call_json("ncp_peers") == {"you": program.address, "peers": [expected_peer]}


def test_one_connection_can_act_as_several_agents(shared_environment):
    program = shared_environment.start_json_agent()
    whisper = program.call_json("ncp_emit_whisper", **{"from": "a"}, target="b", payload="for b", pipeline_id="p")
    whisper_id = whisper["whisper_id"]

    assert program.call_json("ncp_get_context", agent_id="b", pipeline_id="q")["pending_whisper_ids"] == []
    assert program.call_json("ncp_get_context", agent_id="b", pipeline_id="p")["pending_whisper_ids"] == [whisper_id]

    program.call_tool("ncp_get_context", agent_id="a", pipeline_id="p")
    assert get_first_delivery_state(shared_environment) == "shown"  # A call as `a` acknowledges nothing for `b`.

    turn = program.call_json(
        "ncp_post_turn", agent_id="b", pipeline_id="p", result_summary="ok", ack_whisper_ids=whisper_id
    )
    assert turn["acknowledged_whisper_ids"] == [whisper_id]


def test_name_of_another_open_chat_is_unavailable(shared_environment):
    codex, caller = shared_environment.start_agents("codex", "caller")
    calls = [("ncp_post_turn", {"result_summary": "x", "memory_chunks": [{"content": "x", "written_by": "codex"}]})]
    for name in ("codex", "CODEX", codex.address):
        calls.append(("ncp_inbox", {"agent_id": name}))
        calls.append(("ncp_write_memory", {"content": "x", "written_by": name}))
        calls.append(("ncp_emit_whisper", {"target": "*", "payload": "x", "from": name}))

    for tool, arguments in calls:
        assert caller.get_error_code(tool, **arguments) == ErrorCode.NAME_UNAVAILABLE, (tool, arguments)

    assert_inbox_empty(codex, agent_id="codex")
    assert_inbox_empty(codex, agent_id=codex.address)


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_deliver_every_message_and_none_after_acknowledgement(shared_environment, seed):
    rng = random.Random(seed)
    sender, reader = shared_environment.start_agents("sender", "reader")
    sent_ids = set()
    shown_ids = set()
    acknowledged_ids = set()

    for _ in range(120):
        (action,) = rng.choices(["send", "ncp_inbox", "ncp_get_context", "ncp_peers", "kill"], weights=[8, 2, 2, 1, 1])
        if action == "send":
            payload = "word " * rng.choice([1, 30, 3000])
            sent_ids.add(sender.send_whisper("reader", payload, type=rng.choice(WHISPER_TYPES)))
        elif action == "kill":
            reader.kill()
            wait_until_no_peers(sender)
            reader = shared_environment.start_agent("reader")
            shown_ids = set()
        else:
            acknowledged_ids |= shown_ids
            shown_ids = set(parse_message_ids(reader.call_tool(action)))
            assert shown_ids.isdisjoint(acknowledged_ids)

    acknowledged_ids |= shown_ids
    while shown_ids := set(parse_message_ids(reader.read_inbox())):
        assert shown_ids.isdisjoint(acknowledged_ids)
        acknowledged_ids |= shown_ids
    assert acknowledged_ids == sent_ids
