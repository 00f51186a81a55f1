"""`ncp serve`, the Python client, and the example programs."""

import functools
import http.client
import json
import re
import shutil
import subprocess
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.support import client_scenario, process_launcher
from tests.support.environment import require_dependency
from tests.support.host_drivers import NPM_BIN_DIRECTORY
from tests.support.http_server import HttpServerProcess
from tests.support.paths import REPOSITORY_ROOT

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples/programs"
PING_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
INVALID_PARAMS = -32602
# An n8n expression that refers to the output of an earlier node.
N8N_REFERENCE_PATTERN = re.compile(r"\{\{ JSON.stringify\(\$\('(?P<node>.+?)'\).item.json.(?P<key_path>[\w.]+)\) \}\}")


class AuthorizingProxyHandler(BaseHTTPRequestHandler):
    """Forwards requests to `server.upstream` with its bearer token, which the conformance suite cannot send."""

    def forward_request(self):
        upstream = self.server.upstream
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        connection = http.client.HTTPConnection(urlsplit(upstream.url).netloc)
        connection.request(self.command, self.path, body, {**self.headers, "Authorization": f"Bearer {upstream.token}"})
        response = connection.getresponse()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.read())
        connection.close()

    do_GET = do_POST = do_DELETE = forward_request


def run_program(environment, *command):
    """Run `command` in the project, assert that it succeeds with an empty stderr, and return its stdout."""
    result = subprocess.run(command, cwd=environment.project, env=environment.variables, capture_output=True, text=True)
    assert result.stderr == ""
    assert result.returncode == 0
    return result.stdout


def run_example(environment, file_name):
    return run_program(environment, sys.executable, EXAMPLES_DIRECTORY / file_name)


def get_http_status(server, body=PING_REQUEST, **options):
    status, _ = server.send_request(body, **options)
    return status


def test_server_requires_token_and_known_host_and_origin(shared_environment):
    server = HttpServerProcess(shared_environment, NCP_SERVER_ALLOWED_HOSTS="host.docker.internal")
    assert shared_environment.home.token_file.stat().st_mode & 0o777 == 0o600
    assert len(server.token) > 40

    _, health = server.send_request(path="/healthz", Authorization="")
    assert health["ok"]
    assert get_http_status(server) == HTTPStatus.OK
    for authorization in ("", "Bearer ", "Bearer wrong", "Bearer é", server.token):
        assert get_http_status(server, Authorization=authorization) == HTTPStatus.UNAUTHORIZED

    assert get_http_status(server, Host="evil.example") == HTTPStatus.MISDIRECTED_REQUEST
    assert get_http_status(server, None, path="/healthz", Host="evil.example") == HTTPStatus.MISDIRECTED_REQUEST
    for origin in ("http://evil.example", "null"):
        assert get_http_status(server, Origin=origin) == HTTPStatus.FORBIDDEN
    assert get_http_status(server, Host="host.docker.internal:4242", Origin="http://localhost:5678") == HTTPStatus.OK
    assert get_http_status(server, None, path="/api/status") == HTTPStatus.NOT_FOUND


def test_second_server_needs_own_address_and_can_have_own_token(shared_environment):
    first_server = HttpServerProcess(shared_environment)

    refusal = shared_environment.get_cli_refusal("serve", "--port", urlsplit(first_server.url).port)
    second_server = HttpServerProcess(shared_environment, "--host", "127.0.0.2", NCP_AUTH_TOKEN="custom")

    assert refusal.code == "listen_failed"
    assert "--port" in refusal.message
    assert get_http_status(second_server) == HTTPStatus.OK
    assert get_http_status(second_server, Authorization=f"Bearer {first_server.token}") == HTTPStatus.UNAUTHORIZED


def test_server_exposes_only_tools_rejects_invalid_input_and_survives_broker_stop(environment):
    server = HttpServerProcess(environment)
    for operation_name in ("export", "forget", "hook"):
        _, response = server.send_request(PING_REQUEST | {"method": "tools/call", "params": {"name": operation_name}})
        assert response["error"]["code"] == INVALID_PARAMS

    nested_list = json.loads("[" * 71 + "]" * 71)
    depth_failure = server.get_tool_result("ncp_fetch", query="x", extra=nested_list)["structuredContent"]
    assert depth_failure["code"] == "limit_exceeded"
    assert "64" in depth_failure["error"]
    size_failure = server.get_tool_result("ncp_write_memory", content="x" * (2 << 20))["structuredContent"]
    assert size_failure["code"] == "limit_exceeded"
    assert "1 MiB" in size_failure["error"]
    assert get_http_status(server, b"{not json") == HTTPStatus.BAD_REQUEST

    environment.run_cli_expecting_success("stop")
    note = server.call_json("ncp_write_memory", content="Never push to main.", src="user_verified", scope="global")
    assert note["trust"] == 0.95
    assert note["scope"] == "global"


def test_calls_written_for_neural_context_protocol_run_unchanged(shared_environment):
    server = HttpServerProcess(shared_environment)
    call_in_pipeline = functools.partial(server.call_json, pipeline_id="p")
    turn = {"agent_id": "b", "role": "dev", "task": "retryCount", "slot": "fix", "intent": "ship"}

    note = {"content": "retryCount is null", "layer": "semantic", "src": "tool_result", "written_by": "a"}
    write_result = call_in_pipeline("ncp_write_memory", chunk_id="c1", **note)
    assert write_result["written"] is True
    assert write_result["chunk_id"] == "c1"

    whisper = {"from": "a", "target": "b", "type": "share", "payload": {"ask": "fix it"}, "confidence": 0.9}
    assert call_in_pipeline("ncp_emit_whisper", **whisper)["emitted"]

    # A whisper is delivered again until it is acknowledged by its ID.
    for _ in range(2):
        context = call_in_pipeline(
            "ncp_get_context", **turn, k=4, diversity_limit=2, stream=False, owns=[], session_id="s"
        )
        assert "chunk:c1" in context["context"]
        assert "fix it" in context["context"]
        assert context["session_id"] == "p:b"
    whisper_ids = context["pending_whisper_ids"]

    fetch_result = call_in_pipeline("ncp_fetch", query="retryCount", layer="any", k=2, agent_id="b")
    assert "retryCount is null" in fetch_result["result"]

    turn_result = call_in_pipeline(
        "ncp_post_turn",
        **turn,
        result_summary="ok",
        result_full="ok",
        ack_whisper_ids=whisper_ids,
        memory_chunks=[{"content": "guarded it", "layer": "episodic", "src": "synthesis"}],
    )
    assert turn_result["posted"]
    assert turn_result["acknowledged_whisper_ids"] == whisper_ids
    assert call_in_pipeline("ncp_get_context", **turn)["pending_whisper_ids"] == []

    decision = call_in_pipeline(
        "ncp_record_decision", decision="guard", rationale="small", agent_id="b", evidence_refs=["c1", "log 7"]
    )
    assert decision["recorded"]
    assert decision["evidence_count"] == 2

    subjects = [{"chunk_ids": ["c1"]}, {"turn_id": turn_result["turn_id"]}, {"decision_id": decision["decision_id"]}]
    for subject in subjects:
        assert len(server.call_json("ncp_record_outcome", success=True, **subject)["chunk_ids"]) == 1


def test_pipeline_whisper_is_delivered_only_in_that_pipeline(shared_environment):
    server = HttpServerProcess(shared_environment)

    def get_context(**arguments):
        return server.call_json("ncp_get_context", agent_id="b", **arguments)["context"]

    get_context()
    server.call_json("ncp_emit_whisper", **{"from": "a"}, target="b", payload="For p1.", pipeline_id="p1")

    assert "For p1." not in get_context()
    assert "For p1." in get_context(pipeline_id="p1")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_official_client_works_over_http_with_stateful_and_stateless_protocol(shared_environment, mode):
    server = HttpServerProcess(shared_environment)

    async def run_scenario():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {server.token}"}, trust_env=False) as http_client,
            mcp.Client(streamable_http_client(server.url, http_client=http_client), mode=mode) as client,
        ):
            assert len((await client.list_tools()).tools) == 15
            write_result = await client.call_tool("ncp_write_memory", {"content": "Over HTTP."})
            assert write_result.structured_content["written"]

    anyio.run(run_scenario)


def test_server_passes_conformance_scenarios_that_need_no_special_tools(shared_environment):
    suite_path = NPM_BIN_DIRECTORY / "conformance"
    require_dependency(suite_path.exists(), "The conformance suite is missing: npm install --prefix tests/e2e/hosts")
    proxy = shared_environment.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), AuthorizingProxyHandler))
    proxy.upstream = HttpServerProcess(shared_environment)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    shared_environment.cleanup.callback(proxy.shutdown)
    proxy_url = f"http://127.0.0.1:{proxy.server_port}/mcp"

    for scenario in ("server-initialize", "ping", "tools-list", "dns-rebinding-protection"):
        command = [shutil.which("node"), suite_path, "server", "--scenario", scenario, "--url", proxy_url]
        result = subprocess.run(
            command, cwd=shared_environment.project, env=shared_environment.variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout
        assert re.search(r"Passed: ([1-9])/\1, 0 failed", result.stdout), result.stdout


def test_requests_of_n8n_workflow_succeed_when_replayed(shared_environment):
    server = HttpServerProcess(shared_environment)
    fixer = shared_environment.start_agent("fixer")
    workflow = json.loads((EXAMPLES_DIRECTORY / "n8n-workflow.json").read_text())
    parameters_by_node = {node["name"]: node["parameters"] for node in workflow["nodes"]}
    outputs_by_node = {}

    def resolve_reference(match):
        return json.dumps(functools.reduce(dict.get, match["key_path"].split("."), outputs_by_node[match["node"]]))

    def execute_node(parameters):
        if "assignments" in parameters:
            return {field["name"]: field["value"] for field in parameters["assignments"]["assignments"]}
        body = N8N_REFERENCE_PATTERN.sub(resolve_reference, parameters["jsonBody"].removeprefix("="))
        _, response = server.send_request(body.encode())
        assert not response["result"].get("isError")
        return response

    node_name = "Start"
    while node_name in workflow["connections"]:
        node_name = workflow["connections"][node_name]["main"][0][0]["node"]
        outputs_by_node[node_name] = execute_node(parameters_by_node[node_name])

    assert len(outputs_by_node) == 5
    note_id = shared_environment.export_records(kind="note")[0]["id"]
    assert f"ref:{note_id}" in fixer.read_inbox()


def test_python_examples_run(shared_environment):
    assert re.search(r"port 5433.*free until noon", run_example(shared_environment, "quickstart.py"), re.DOTALL)
    assert "The reviewer says: Yes. I read fixer's" in run_example(shared_environment, "bug_fix.py")

    pipeline_steps = run_example(shared_environment, "langgraph_pipeline.py").splitlines()
    assert [step.split()[0] for step in pipeline_steps] == ["planner", "coder", "reviewer", "coder", "reviewer"]
    assert "0 notes" in pipeline_steps[0]
    assert "4 notes" in pipeline_steps[-1]

    assert run_example(shared_environment, "nmp_signals.py").split()[-1] == "UNTRUSTED"

    shared_environment.run_cli_expecting_success("calibrate", "--feedback")
    reputations = shared_environment.run_cli_json("reputation")["authors"]
    assert {reputation["author"] for reputation in reputations} >= {"fixer", "router"}


def test_client_raises_refusals_keeps_unhandled_messages_and_closes(shared_environment):
    run_program(shared_environment, *process_launcher.build_launch_command(client_scenario.run_client_scenario))


def test_sidecar_does_not_import_python_client(shared_environment):
    program = "import sys, ncp_sidecar.stdio_server; print(*sys.modules)"

    module_names = run_program(shared_environment, sys.executable, "-c", program).split()

    assert "ncp_sidecar.stdio_server" in module_names
    assert "ncp_sidecar.client" not in module_names
