"""Requests at and beyond each limit. Quadratic behavior would exceed a memory limit or the test's timeout."""

import json
import sys
from functools import partial

import pytest

from ncp_sidecar import jsonrpc
from tests.support import process_setup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_DATA.")


def build_nested_object(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def assert_limit_exceeded(refusal, expected_limit):
    assert refusal.code == "limit_exceeded"
    assert expected_limit in refusal.message


def test_input_at_each_limit_is_accepted_and_larger_input_is_rejected(environment):
    environment.write_user_config("[embedding]\nenabled = false")
    environment.start_broker(setup=partial(process_setup.limit_memory, megabytes=700))
    agent = environment.start_agent("sender", setup=partial(process_setup.limit_memory, megabytes=200))

    def assert_text_limit(tool, parameter, max_bytes, expected_limit, **arguments):
        text = "a-b," * (max_bytes // 4)
        assert agent.call_tool(tool, **{parameter: text}, **arguments)
        assert_limit_exceeded(agent.get_refusal(tool, **{parameter: text + "x"}, **arguments), expected_limit)

    assert_text_limit("ncp_write_memory", "content", 1 << 20, "1 MiB")
    assert_text_limit("ncp_emit_whisper", "payload", 64 << 10, "64 KiB", target="receiver")
    assert_text_limit("ncp_fetch", "query", 64 << 10, "64 KiB")

    assert agent.call_tool("ncp_peers", extra=[0] * (1 << 19) + ["x" * (6 << 20)])
    assert_limit_exceeded(agent.get_refusal("ncp_peers", extra="x" * (8 << 20)), "8 MiB")
    assert_limit_exceeded(agent.get_refusal("ncp_peers", extra=build_nested_object(64)), "64")

    # JSON inside a string is decoded during argument validation.
    encoded_depth_refusal = agent.get_refusal("ncp_claim", paths=json.dumps([build_nested_object(64)]))
    assert encoded_depth_refusal.code == "invalid_argument"
    assert "64" in encoded_depth_refusal.message

    # One line that is larger than the sidecar's memory limit.
    for _ in range(300):
        agent.send_message(b"x" * (1 << 20))
    agent.send_message(b"\n")
    error = agent.receive_message()["error"]
    assert error["code"] == jsonrpc.INVALID_REQUEST
    assert "8 MiB" in error["message"]

    assert agent.address
    assert environment.count_broker_starts() == 1


def test_message_at_maximum_nesting_depth_is_delivered(shared_environment):
    sender = shared_environment.start_json_agent("sender")
    receiver = shared_environment.start_json_agent("receiver")
    # The request, its params, its arguments and the message account for four levels.
    results = build_nested_object(jsonrpc.MAX_NESTING_DEPTH - 4)
    message = {"version": "1.0", "to": "receiver", "payload": {"content": "Deep."}, "results": results}

    sender.call_tool("ncp_emit_whisper", nmp=message)

    assert receiver.call_json("ncp_inbox")["messages"][0]["nmp"]["results"] == results
