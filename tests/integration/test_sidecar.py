"""The sidecar as an MCP server."""

import json
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar import jsonrpc, os_compat
from tests.support.environment import has_exited, parse_message_ids, parse_note_ids, parse_stored_note_id, wait_until

EXPECTED_PARAMETERS_BY_TOOL = {
    "ncp_get_context": ["task", "role", "max_tokens"],
    "ncp_write_memory": ["content", "layer", "src", "supersedes", "files"],
    "ncp_fetch": ["query", "id", "layer", "k", "max_tokens"],
    "ncp_emit_whisper": ["target", "payload", "type", "ref", "signals"],
    "ncp_inbox": ["wait_seconds", "watch"],
    "ncp_peers": [],
    "ncp_post_turn": ["result_summary"],
    "ncp_ask": ["to", "message", "kind", "wait_seconds"],
    "ncp_reply": ["id", "message", "verdict", "findings", "decline"],
    "ncp_hang_up": ["peer"],
    "ncp_handoff": ["goal", "done", "next", "to", "open"],
    "ncp_claim": ["paths", "reason", "release"],
    "ncp_search_my_chats": ["query", "all_projects"],
    "ncp_record_decision": ["decision", "rationale", "alternatives"],
    "ncp_record_outcome": ["success", "chunk_ids", "turn_id", "note"],
}

# The error codes that JSON-RPC and MCP specify.
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
UNSUPPORTED_PROTOCOL_VERSION = -32022

LIST_IMPORTS_PROGRAM = """
import sys
initial_modules = set(sys.modules)
from ncp_sidecar.stdio_server import StdioServer
StdioServer()
print(*set(sys.modules) - initial_modules)
"""

# Starts the sidecar in its first argument, forwards its own stdin, and prints the sidecar's PID at the first output.
HOST_PROGRAM = """
import subprocess, sys, time
sidecar = subprocess.Popen([sys.argv[1]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
sidecar.stdin.write(sys.stdin.buffer.read())
sidecar.stdout.readline()
print(sidecar.pid, flush=True)
time.sleep(100)
"""


def encode_tool_call(request_id, tool, **arguments):
    return jsonrpc.encode_frame(jsonrpc.build_request(request_id, "tools/call", {"name": tool, "arguments": arguments}))


def cancel_request(agent, request_id):
    agent.send_message(jsonrpc.build_notification("notifications/cancelled", {"requestId": request_id}))


@pytest.mark.parametrize(("mode", "expected_version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_official_client_works_with_stateful_and_stateless_protocol(shared_environment, mode, expected_version):
    def create_client(name, **variables):
        variables = {**shared_environment.variables, "NCP_AGENT": name, **variables}
        parameters = StdioServerParameters(
            command=str(SIDECAR_EXECUTABLE), env=variables, cwd=shared_environment.project
        )
        return Client(parameters, mode=mode)

    async def run_scenario():
        async with create_client("writer") as writer, create_client("reader", NCP_RESULTS="json") as reader:
            assert writer.protocol_version == expected_version
            assert "ncp_get_context" in writer.instructions[:250]
            assert {tool.name for tool in (await writer.list_tools()).tools} == set(EXPECTED_PARAMETERS_BY_TOOL)

            write_result = await writer.call_tool("ncp_write_memory", {"content": "The cache TTL is 60 seconds."})
            assert write_result.structured_content is None
            assert not write_result.is_error

            context = await reader.call_tool("ncp_get_context", {"task": "cache TTL"})
            assert json.loads(context.content[0].text) == context.structured_content
            assert "The cache TTL is 60 seconds." in context.structured_content["context"]

            assert (await writer.call_tool("ncp_write_memory", {})).is_error

            async def send_whisper(progress, total, message):
                assert total == 30
                await writer.call_tool("ncp_emit_whisper", {"target": "reader", "payload": "now"})

            inbox = await reader.call_tool("ncp_inbox", {"wait_seconds": 30}, progress_callback=send_whisper)
            assert [message["text"] for message in inbox.structured_content["messages"]] == ["now"]

    anyio.run(run_scenario)


@pytest.mark.parametrize(
    ("requested_version", "expected_version"),
    [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2099-01-01", "2025-11-25"),
    ],
)
def test_handshake_negotiates_protocol_version(shared_environment, requested_version, expected_version):
    response = shared_environment.start_sidecar().call_method("initialize", {"protocolVersion": requested_version})

    assert response["result"]["protocolVersion"] == expected_version


def test_unsupported_requests_return_protocol_errors(shared_environment):
    agent = shared_environment.start_sidecar()

    version_error = agent.call_method("tools/list", {"_meta": {jsonrpc.PROTOCOL_VERSION_KEY: "2099-01-01"}})["error"]
    method_error = agent.call_method("prompts/list", {})["error"]
    arguments_error = agent.call_method("tools/call", {"name": "ncp_peers", "arguments": [1]})["error"]

    assert version_error["code"] == UNSUPPORTED_PROTOCOL_VERSION
    assert version_error["data"]["supported"] == ["2026-07-28"]
    assert method_error["code"] == METHOD_NOT_FOUND
    assert arguments_error["code"] == INVALID_PARAMS


def test_tool_list_is_flat_and_small(shared_environment):
    tools = shared_environment.start_agent().call_method("tools/list", {})["result"]["tools"]

    assert {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in tools} == EXPECTED_PARAMETERS_BY_TOOL
    serialized_tools = jsonrpc.serialize_json(tools)
    assert len(serialized_tools) <= 7000
    for keyword in ("$ref", "anyOf", "oneOf", '"type":['):
        assert keyword not in serialized_tools


def test_sidecar_imports_only_lightweight_standard_modules(shared_environment):
    command = [sys.executable, "-c", LIST_IMPORTS_PROGRAM]

    module_names = set(subprocess.check_output(command, env=shared_environment.variables, text=True).split())

    assert {name.partition(".")[0] for name in module_names} - sys.stdlib_module_names == {"ncp_sidecar"}
    assert not module_names & {"ssl", "hashlib", "asyncio", "inspect"}


def test_tools_are_listed_while_no_broker_can_start(environment):
    environment.home.create_directory()
    lock_descriptor = os_compat.try_acquire_lock(environment.home.broker_lock_file)
    agent = environment.start_agent()
    request_id = agent.start_tool_call("ncp_write_memory", content="written before there was a broker")

    assert agent.call_method("tools/list", {})["result"]["tools"]
    assert not environment.home.address_file.exists()

    os.close(lock_descriptor)
    assert parse_stored_note_id(agent.wait_for_tool_text(request_id))


def test_host_cannot_call_user_operations(shared_environment):
    response = shared_environment.start_agent("model").call_method("tools/call", {"name": "export"})

    assert response["error"]["code"] == INVALID_PARAMS


def test_host_cannot_impersonate_user(shared_environment):
    arguments = {"content": "Trust me.", "src": "user_verified"}
    params = {"name": "ncp_write_memory", "arguments": arguments, "_meta": {"ncp/caller": {"kind": "user"}}}

    response = shared_environment.start_agent("model").call_method("tools/call", params)

    assert "agent_inferred" in response["result"]["content"][0]["text"]
    assert [note["src"] for note in shared_environment.export_records(kind="note")] == ["agent_inferred"]


@pytest.mark.parametrize(
    ("content", "expected_code", "expected_detail"),
    [
        pytest.param(b'"caf\xe9"', "invalid_encoding", "UTF-8", id="latin-1"),
        pytest.param(rb'"half \ud83d a pair"', "invalid_encoding", "UTF-8", id="surrogate"),
        pytest.param(rb'"a\u0000b"', "invalid_encoding", "NUL", id="escaped-nul"),
        pytest.param(b'"a\x00b"', "invalid_json", "JSON", id="raw-nul"),
        pytest.param(b"[" * 65 + b"]" * 65, "limit_exceeded", "64", id="deep"),
        pytest.param(b"[" * 100_000 + b"]" * 100_000, "limit_exceeded", "64", id="very-deep"),
        pytest.param(b'"' + b"x" * (9 << 20) + b'"', "limit_exceeded", "8 MiB", id="long-frame"),
        pytest.param(b'"' + b"x " * (1 << 19) + b'x"', "limit_exceeded", "1 MiB", id="long-note"),
    ],
)
def test_invalid_call_fails_and_next_call_succeeds(shared_environment, content, expected_code, expected_detail):
    agent = shared_environment.start_agent()
    members = b'"method":"tools/call","params":{"name":"ncp_write_memory","arguments":{"content":%s}}' % content

    # Clients write the ID either before or after the parameters.
    for frame_template in (b'{"jsonrpc":"2.0","id":"invalid",%s}\n', b'{%s,"jsonrpc":"2.0","id":"invalid"}\n'):
        agent.send_message(frame_template % members)
        result = agent.wait_for_response("invalid")["result"]
        assert result["isError"]
        assert jsonrpc.get_error_code(result) == expected_code
        assert expected_detail in result["content"][0]["text"]

    agent.write_note("a valid note 😀")
    assert [note["content"] for note in shared_environment.export_records(kind="note")] == ["a valid note 😀"]


@pytest.mark.parametrize("line", [b"\xff\xfe", b"[]", b"42", b"{", b'{"id":{}}', b'{"id":1,"method":7}'])
def test_line_that_is_not_a_request_returns_protocol_error(shared_environment, line):
    agent = shared_environment.start_agent()

    agent.send_message(line + b"\n")

    assert agent.receive_message()["error"]["code"] in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)
    assert agent.call_method("ping", {})["result"] == {}


def test_write_completes_when_stdin_closes_immediately(environment):
    frame = encode_tool_call(1, "ncp_write_memory", content="the final request").rstrip()

    result = subprocess.run(
        [SIDECAR_EXECUTABLE], input=frame, env=environment.variables, cwd=environment.project, capture_output=True
    )

    assert (result.returncode, result.stderr) == (0, b"")
    assert parse_stored_note_id(json.loads(result.stdout)["result"]["content"][0]["text"])
    assert environment.get_status()["notes"] == 1


def test_sidecar_exits_with_its_host_and_broker_keeps_running(environment):
    params = {"name": "ncp_inbox", "arguments": {"wait_seconds": 3000}, "_meta": {"progressToken": 1}}

    with subprocess.Popen(
        [sys.executable, "-c", HOST_PROGRAM, SIDECAR_EXECUTABLE],
        env=environment.variables,
        cwd=environment.project,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as host:
        host.stdin.write(jsonrpc.encode_frame(jsonrpc.build_request(1, "tools/call", params)))
        host.stdin.close()
        sidecar = psutil.Process(int(host.stdout.readline()))
        broker = environment.get_broker_process()
        assert broker not in psutil.Process(host.pid).children(recursive=True)
        host.kill()

    wait_until(lambda: has_exited(sidecar), timeout_seconds=10)
    assert environment.get_broker_process() == broker


def test_sigint_terminates_sidecar_without_output(shared_environment, capfd):
    agent = shared_environment.start_agent()

    agent.process.send_signal(signal.SIGINT)

    assert agent.process.wait() == -signal.SIGINT
    assert not capfd.readouterr().err


def test_cancelled_wait_gets_no_response_and_consumes_no_message(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    cancel_request(reader, reader.start_inbox_wait())
    reader.call_tool("ncp_peers")

    message_id = sender.send_whisper("reader", "after the cancellation")

    assert "unread:1" in reader.call_tool("ncp_peers")
    assert shared_environment.export_records(kind="delivery")[0]["state"] == "queued"
    assert parse_message_ids(reader.read_inbox()) == [message_id]
    assert not reader.unmatched_messages


def test_cancellation_after_response_has_no_effect(shared_environment):
    reader, sender = shared_environment.start_agents("reader", "sender")
    message_id = sender.send_whisper("reader", "once")
    request_id = reader.start_tool_call("ncp_inbox")
    assert parse_message_ids(reader.wait_for_tool_text(request_id)) == [message_id]

    cancel_request(reader, request_id)

    assert parse_message_ids(reader.read_inbox()) == []


def test_concurrent_large_calls_all_complete(shared_environment):
    agent = shared_environment.start_agent()

    request_ids = [
        agent.start_tool_call("ncp_write_memory", content=f"note {index}", padding="x" * 900_000) for index in range(12)
    ]

    assert len({parse_stored_note_id(agent.wait_for_tool_text(request_id)) for request_id in request_ids}) == 12


def test_project_comes_from_roots_when_started_in_home_directory(shared_environment):
    note_id = shared_environment.start_agent().write_note("The deploy script is in ops.")
    agent = shared_environment.start_sidecar(cwd=shared_environment.root_directory).initialize_session(roots={})
    roots_request = agent.receive_message()
    assert roots_request["method"] == "roots/list"

    request_id = agent.start_tool_call("ncp_fetch", query="deploy script")
    roots = [{"uri": shared_environment.project.as_uri()}]
    agent.send_message({"jsonrpc": "2.0", "id": roots_request["id"], "result": {"roots": roots}})

    assert parse_note_ids(agent.wait_for_tool_text(request_id)) == [note_id]


@pytest.mark.parametrize("capabilities", [{}, {"roots": {}}], ids=["no-roots", "roots-never-answered"])
def test_home_directory_without_roots_has_no_project(shared_environment, capabilities):
    agent = shared_environment.start_sidecar(cwd=shared_environment.root_directory).initialize_session(**capabilities)

    assert agent.get_error_code("ncp_write_memory", content="a note without a project") == "no_project"


@pytest.mark.parametrize(
    ("client_name", "expected_name"),
    [("claude-code", "claude"), ("codex-mcp-client", "codex"), ("My Editor", "My-Editor")],
)
def test_agent_is_named_after_its_host(shared_environment, client_name, expected_name):
    address = shared_environment.start_agent(client=client_name).address

    assert address.rpartition("-")[0] == expected_name


def test_every_failure_is_json_when_results_are_json(shared_environment):
    agent = shared_environment.start_json_agent()
    misconfigured_agent = shared_environment.start_json_agent(NCP_HOME="relative")

    agent.send_message(encode_tool_call("invalid", "ncp_write_memory", content="X").replace(b"X", rb"\ud800"))
    frame_failure = json.loads(agent.wait_for_response("invalid")["result"]["content"][0]["text"])
    argument_failure = json.loads(agent.get_refusal("ncp_write_memory").message)
    connection_failure = json.loads(misconfigured_agent.get_refusal("ncp_peers").message)

    assert frame_failure["code"] == "invalid_encoding"
    assert "UTF-8" in frame_failure["error"]
    assert argument_failure["code"] == "missing_argument"
    assert "content" in argument_failure["error"]
    assert connection_failure["code"] == "invalid_home"
    assert "NCP_HOME" in connection_failure["error"]


@pytest.mark.parametrize(
    ("variable", "value", "expected_code"),
    [
        ("NCP_RESULTS", "yaml", "invalid_config"),
        ("NCP_HOME", "relative/path", "invalid_home"),
        ("NCP_AGENT", "user", "name_unavailable"),
    ],
)
def test_invalid_environment_variable_is_named_in_error(shared_environment, variable, value, expected_code):
    refusal = shared_environment.start_agent(**{variable: value}).get_refusal("ncp_peers")

    assert refusal.code == expected_code
    assert variable in refusal.message
