"""Fuzz tests of frames, operations and hook events. Each is served or rejected, and the broker logs no traceback."""

import json
import os
import time
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.base import HookEventKind
from ncp_sidecar import jsonrpc, nmp
from tests.support.environment import create_environment
from tests.support.fake_host import EDIT_CALL_BUILDERS, SHELL_TOOL_NAMES
from tests.support.git_repository import GitRepository
from tests.support.json_mutation import generate_mutations, parse_strict_json
from tests.support.socket_client import BrokerSocketClient

TIMESTAMP = "2026-05-08T10:00:00Z"
PROJECT_PLACEHOLDER = "PROJECT"
NMP_MESSAGE = nmp.create_message("Check it.", "ada", to_agent="bo", context={"a": 1}, results={"b": [2]})
NMP_MESSAGE.add_trace("ada", "sent")

VALID_OPERATIONS = [
    {"op": name, **arguments}
    for name, arguments in [
        (
            "get_context",
            {"task": "pool", "max_tokens": 300, "k": 2, "owns": ["a"], "ctx_used": 0.5, "as_of": TIMESTAMP},
        ),
        ("get_context", {"steps_completed": 1, "steps_total": 2, "goal_version": 1, "pipeline_id": "p"}),
        ("write_memory", {"content": "See db.py:1", "files": ["db.py:1-2"], "valid_to": 2e9, "signature": "a:b"}),
        ("write_memory", {"content": "Nine.", "edges": [{"type": "supports", "dst": "c1", "weight": 1}]}),
        ("fetch", {"query": 'pool AND "slots"', "layer": "any", "k": 2, "max_tokens": 300}),
        ("fetch", {"id": "c1@2", "max_tokens": 300}),
        ("emit_whisper", {"target": "bo", "payload": {"a": 1}, "signals": {"urgency": 1}, "ttl_seconds": 9}),
        ("emit_whisper", {"target": "bo", "payload": '{"detected_drift": 1}', "type": "world_check", "ref": "c1"}),
        ("emit_whisper", {"nmp": NMP_MESSAGE.to_dict()}),
        ("inbox", {"agent_id": "bo", "watch": ["src/*.py"], "ack_whisper_ids": ["m1"]}),
        ("post_turn", {"result_summary": "Done.", "model": "m", "input_tokens": 1, "latency_ms": 1, "cost_usd": 1}),
        ("post_turn", {"result_summary": "Done.", "memory_chunks": [{"content": "Eight.", "layer": "semantic"}]}),
        ("reply", {"id": "m1", "message": "No.", "findings": [{"file": "db.py:1", "line": 1, "text": "Why?"}]}),
        ("handoff", {"goal": "Go on.", "next": "Test.", "to": "bo"}),
        ("claim", {"paths": ["src/{a,b}/**/*.py", "port:80"], "reason": "Mine.", "release": False}),
        ("record_decision", {"decision": "Keep", "rationale": "Works", "tags": ["t"], "evidence_refs": ["c1"]}),
        ("record_outcome", {"success": True, "chunk_ids": ["c1"], "weight": 1, "outcome_id": "o1"}),
        ("query", {"text": "pool", "k": 1}),
    ]
]

REQUEST_METADATA = {
    jsonrpc.PROTOCOL_VERSION_KEY: jsonrpc.STATELESS_PROTOCOL_VERSION,
    "progressToken": 1,
    "threadId": "t",
    "claudecode/toolUseId": "u",
}
INITIALIZE_PARAMS = {"protocolVersion": "", "capabilities": {"roots": {}}, "clientInfo": {"name": "a"}}
FETCH_PARAMS = {"name": "ncp_fetch", "arguments": {"query": "pool"}, "_meta": REQUEST_METADATA}
VALID_FRAMES = [
    jsonrpc.build_request(1, "initialize", INITIALIZE_PARAMS),
    jsonrpc.build_request(1, "tools/list", {"_meta": REQUEST_METADATA}),
    jsonrpc.build_request(1, "tools/call", FETCH_PARAMS),
    jsonrpc.build_notification("notifications/cancelled", {"requestId": 1}),
    {"jsonrpc": "2.0", "id": "ncp-roots", "result": {"roots": [{"uri": "no file"}]}},
]


def build_valid_hook_events(host):
    shell_arguments = {"command": "rm *.tmp; git commit -am x >log", host.directory_argument: "src"}
    edit_tool, edit_arguments = EDIT_CALL_BUILDERS[host.name]("db.py")
    tool_calls = [
        {"tool_name": SHELL_TOOL_NAMES[host.name], "tool_input": shell_arguments},
        {"tool_name": edit_tool, "tool_input": edit_arguments},
    ]
    payloads_by_kind = {
        "start": [{"source": "clear", "model": "m", "session_title": "t", "transcript_path": "/nowhere/a.jsonl"}],
        "prompt": [{"prompt": "Go.", "agent_id": ""}],
        "blocked": [{"error": "rate_limit", "next": 4e12, "message": "limit", "status": 429}],
        "metadata": [{"tokens": {"input": 1, "output": 1, "reasoning": 1, "cache": {"read": 1, "write": 1}}}],
        "end": [{"reason": "clear"}],
        "before_tool": tool_calls,
        "after_tool": tool_calls,
    }
    assert payloads_by_kind.keys() <= set(get_args(HookEventKind))
    return [
        {"hook_event_name": event_name, "session_id": "s", "cwd": PROJECT_PLACEHOLDER, **payload}
        for event_name, kind in host.event_kinds.items()
        for payload in payloads_by_kind.get(kind, ())
    ]


@pytest.fixture(scope="module")
def client(model_cache_directory):
    """Provide a client of a broker whose project has one note and one claim."""
    with create_environment(model_cache_directory) as environment:
        environment.write_user_config("[embedding]\nenabled = false")
        GitRepository.create_with_files(environment, {"db.py": "POOL = 8\n", "src/a.py": ""})
        (holder,) = environment.start_agents("holder")
        holder.write_note("The pool has 8 slots.", chunk_id="c1")
        holder.claim_paths("db.py")
        yield BrokerSocketClient(environment)


@pytest.fixture(scope="module")
def agent(client):
    return client.environment.start_agent("fuzzed")


def run_operations(client, operations):
    lines = [json.dumps(operation) for operation in operations]
    return client.call_tool("batch", lines=lines)["structuredContent"]["results"]


@given(frame=generate_mutations(*VALID_FRAMES))
def test_sidecar_survives_mutated_frame_and_writes_only_json(client, agent, frame):
    agent.send_message(json.dumps(frame).encode() + b"\n")
    final_request_id = f"last-{agent.send_request('ping', {})}"
    agent.send_message(jsonrpc.build_request(final_request_id, "tools/call", {"name": "ncp_peers"}))

    while (response := parse_strict_json(agent.sidecar_stdout.readline())).get("id") != final_request_id:
        assert response["jsonrpc"] == "2.0"

    assert "you:" in response["result"]["content"][0]["text"]
    assert not client.read_logged_tracebacks()


@settings(max_examples=60)
@given(operations=st.lists(generate_mutations(*VALID_OPERATIONS), min_size=4, max_size=4))
def test_mutated_operation_succeeds_or_is_rejected(client, operations):
    results = run_operations(client, operations)

    assert len(results) == len(operations)
    assert all(result["ok"] or result["error"] for result in results)
    assert not client.read_logged_tracebacks()


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "get_context", "max_tokens": 10**400},
        {"op": "claim", "paths": ["%20"]},
        {"op": "claim", "paths": '["\\ud800"]'},
        {"op": "emit_whisper", "nmp": NMP_MESSAGE.to_dict() | {"results": {"a": float("nan")}}},
    ],
    ids=["huge", "blank", "surrogate", "nan"],
)
def test_unrepresentable_argument_is_rejected(client, operation):
    (result,) = run_operations(client, [operation])

    assert not result["ok"]
    assert not client.read_logged_tracebacks()


@given(host_name=st.sampled_from(list(HOST_ADAPTERS)), data=st.data())
def test_mutated_hook_event_gets_json_object_or_no_output(client, host_name, data):
    event = data.draw(generate_mutations(*build_valid_hook_events(HOST_ADAPTERS[host_name])))
    event_json = json.dumps(event).replace(f'"{PROJECT_PLACEHOLDER}"', json.dumps(str(client.environment.project)))

    result = client.call_tool("hook", "hook", host=host_name, event=event_json, at=time.time(), parent=os.getpid())

    hook_stdout = result.get("structuredContent", {}).get("stdout")
    assert isinstance(parse_strict_json(hook_stdout or "{}"), dict)
    assert not client.read_logged_tracebacks()
