"""Asks to a local model, against mocks of the documented APIs of Ollama and LM Studio."""

import json
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import wait_until
from tests.support.result_checks import FAKE_GITHUB_TOKEN, parse_header_field

OLLAMA_RESPONSES = {
    "/api/tags": {
        "models": [
            {"name": "big:latest", "remote_host": "https://cloud.example", "remote_model": "big", "details": {}},
            {"name": "all-minilm:latest", "details": {"family": "bert"}},
            {"name": "vectors:latest", "details": {"family": "gemma3"}, "capabilities": ["embedding"]},
            {"name": "llama3.2:latest", "details": {"family": "llama"}},
            {"name": "qwen3:latest", "details": {"family": "qwen3"}, "capabilities": ["completion"]},
        ]
    }
}
LM_STUDIO_RESPONSES = {
    "/api/v0/models": {
        "object": "list",
        "data": [
            {"id": "nomic", "object": "model", "type": "embeddings", "state": "loaded"},
            {"id": "unloaded-model", "object": "model", "type": "llm", "state": "not-loaded"},
            {"id": "loaded-model", "object": "model", "type": "vlm", "state": "loaded"},
        ],
    }
}


class MockModelServer(ThreadingHTTPServer):
    """A model server on a free loopback port.

    Attributes:
        responses_by_path: The JSON bodies of GET requests. Other paths return status 404.
        completion_requests: The path and parsed body of each POST request.
        completion_status: The HTTP status of a completion.
        completion_text: The content of a completion, or its error message.
        completion_allowed: An event that a completion waits for. It is initially set.
    """

    def __init__(self, responses_by_path):
        super().__init__(("127.0.0.1", 0), MockModelHandler)
        self.responses_by_path = responses_by_path
        self.completion_requests = []
        self.completion_status = HTTPStatus.OK
        self.completion_text = "<think>Hm.</think>\nFour."
        self.completion_allowed = threading.Event()
        self.completion_allowed.set()

    def handle_error(self, request, client_address):
        """Ignore write errors, which occur when a test stops the broker during a completion."""


class MockModelHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        body = self.server.responses_by_path.get(self.path)
        self.send_json(HTTPStatus.NOT_FOUND if body is None else HTTPStatus.OK, body)

    def do_POST(self):
        server = self.server
        request_body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.completion_requests.append((self.path, request_body))
        server.completion_allowed.wait(60)
        if server.completion_status == HTTPStatus.OK:
            message = {"role": "assistant", "content": server.completion_text}
            body = {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        else:
            body = {"error": server.completion_text}
        self.send_json(server.completion_status, body, location="/elsewhere")

    def send_json(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def start_mock_server(environment, responses_by_path):
    server = environment.cleanup.enter_context(MockModelServer(responses_by_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment.cleanup.callback(server.shutdown)
    environment.cleanup.callback(server.completion_allowed.set)
    return server


def reserve_closed_port(environment):
    """Return a port that refuses connections, because the test binds it without listening."""
    bound_socket = environment.cleanup.enter_context(socket.socket())
    bound_socket.bind(("127.0.0.1", 0))
    return bound_socket.getsockname()[1]


def start_asker(environment, *, ollama_port=None, lm_studio_port=None, model=None):
    """Configure the providers and start an agent. Omitted ports are closed, as is the proxy, which NCP must ignore."""
    config_lines = [
        "[local]",
        f"ollama_port = {ollama_port or reserve_closed_port(environment)}",
        f"lm_studio_port = {lm_studio_port or reserve_closed_port(environment)}",
    ]
    if model:
        config_lines.append(f'model = "{model}"')
    environment.write_user_config("\n".join(config_lines))
    return environment.start_agent("asker", ALL_PROXY=f"http://127.0.0.1:{reserve_closed_port(environment)}")


@pytest.mark.parametrize(
    ("provider", "configured_model", "expected_model"),
    [("Ollama", None, "llama3.2:latest"), ("Ollama", "qwen3", "qwen3:latest"), ("LM Studio", None, "loaded-model")],
)
def test_only_the_question_is_sent_to_local_chat_model(environment, provider, configured_model, expected_model):
    if provider == "Ollama":
        server = start_mock_server(environment, OLLAMA_RESPONSES)
        asker = start_asker(environment, ollama_port=server.server_port, model=configured_model)
    else:
        server = start_mock_server(environment, LM_STUDIO_RESPONSES)
        asker = start_asker(environment, lm_studio_port=server.server_port, model=configured_model)

    result = asker.call_tool("ncp_ask", to="local", message="What is 2 + 2?")

    assert parse_header_field(result, "state") == "answered"
    assert f"\n  Four.\n  ({expected_model}, on {provider})" in result
    ((path, body),) = server.completion_requests
    assert path == "/v1/chat/completions"
    assert body["model"] == expected_model
    assert body["stream"] is False
    assert body["messages"] == [{"role": "user", "content": "What is 2 + 2?"}]
    assert "peer:" not in asker.call_tool("ncp_peers")
    assert "Four." in environment.run_cli_expecting_success("ask", "local", "And again?")


def test_ask_is_refused_without_usable_model_or_if_not_question(environment):
    ollama_port = reserve_closed_port(environment)
    lm_studio_port = reserve_closed_port(environment)
    asker = start_asker(environment, ollama_port=ollama_port, lm_studio_port=lm_studio_port)
    refusal = asker.get_refusal("ncp_ask", to="local", message="Hello?")
    assert refusal.code == ErrorCode.LOCAL_MODEL_UNAVAILABLE
    for expected_value in ("Ollama", f"port {ollama_port}", "LM Studio", f"port {lm_studio_port}"):
        assert expected_value in refusal.message

    # The configured model is remote, and the other port has an unrelated server.
    ollama = start_mock_server(environment, OLLAMA_RESPONSES)
    unrelated = start_mock_server(environment, {})
    asker = start_asker(environment, ollama_port=ollama.server_port, lm_studio_port=unrelated.server_port, model="big")
    refusal = asker.get_refusal("ncp_ask", to="local", message="Hello?")
    assert refusal.code == ErrorCode.LOCAL_MODEL_UNAVAILABLE
    assert "big" in refusal.message
    assert "status 404" in refusal.message
    assert ollama.completion_requests == []

    assert asker.get_error_code("ncp_ask", to="local", message="Fix it.", kind="task") == ErrorCode.INVALID_ARGUMENT
    assert asker.get_error_code("ncp_emit_whisper", target="local", payload="Hello") == ErrorCode.INVALID_RECIPIENT


def test_slow_answer_is_redacted_and_mailed_after_broker_restart(environment):
    server = start_mock_server(environment, OLLAMA_RESPONSES)
    asker = start_asker(environment, ollama_port=server.server_port)
    server.completion_allowed.clear()
    assert "working on it" in asker.call_tool("ncp_ask", to="local", message="Think hard.", wait_seconds=0)
    wait_until(lambda: server.completion_requests)

    environment.run_cli_expecting_success("stop")
    server.completion_text = f"It is\n{FAKE_GITHUB_TOKEN}"
    server.completion_allowed.set()

    inbox = asker.read_inbox(wait_seconds=30)
    assert "  It is\n  (masked: " in inbox
    assert "GitHub token" in inbox
    assert FAKE_GITHUB_TOKEN not in inbox


@pytest.mark.parametrize("status", [500, 307])
def test_error_or_redirect_ends_ask_with_its_cause_after_one_request(environment, status):
    server = start_mock_server(environment, OLLAMA_RESPONSES)
    server.completion_status = status
    server.completion_text = "out of memory"
    asker = start_asker(environment, ollama_port=server.server_port)

    result = asker.call_tool("ncp_ask", to="local", message="Hello?")

    assert parse_header_field(result, "state") == "gone"
    assert f"status {status}" in result
    assert "out of memory" in result
    assert len(server.completion_requests) == 1
