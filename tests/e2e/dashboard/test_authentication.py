"""Authentication, authorization and request validation of the dashboard's HTTP server."""

import contextlib
import http.client
import http.server
import json
import re
import socket
import stat
import threading
import time
from http import HTTPStatus
from typing import NamedTuple

import psutil
import pytest

from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.dashboard.routes import OPERATIONS_BY_HTTP_METHOD
from tests.support.environment import has_exited, wait_until
from tests.support.fake_host import SocketListener

# A fake browser, which sends its URL argument to the Unix socket at argv[1].
BROWSER_SCRIPT = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(sys.argv[2].encode())
"""


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    data: dict | None  # None unless the body is a JSON object


class DashboardClient:
    """An HTTP client that has exchanged the ticket from `ncp dashboard` for the bearer token."""

    def __init__(self, environment):
        login_url = environment.run_cli_expecting_success("dashboard", "--no-open")
        match = re.fullmatch(r"http://127.0.0.1:(\d+)/#ticket=(\S+)&project=(\d+)\n", login_url)
        self.port = int(match[1])
        self.ticket = match[2]
        self.project_id = match[3]
        self.token = ""
        self.token = self.send_request("/enter", {"ticket": self.ticket}).data["token"]

    def send_request(self, path, body=None, **headers):
        """Send a GET request, or a POST request if there is a `body`, which is JSON data or raw bytes."""
        method = "GET" if body is None else "POST"
        if isinstance(body, dict):
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json", **headers}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read()
        return HttpResponse(
            response.status, response.headers, json.loads(content) if content.startswith(b"{") else None
        )


@pytest.fixture
def client(shared_environment):
    return DashboardClient(shared_environment)


def list_listening_addresses(environment):
    connections = environment.get_broker_process().net_connections("inet")
    return [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]


def test_broker_listens_only_on_request_and_only_on_loopback(environment):
    assert not list_listening_addresses(environment)

    client = DashboardClient(environment)

    assert list_listening_addresses(environment) == [("127.0.0.1", client.port)]
    assert stat.S_IMODE(environment.home.dashboard_file.stat().st_mode) == 0o600
    assert client.token not in environment.home.log_file.read_text()
    assert environment.get_cli_error_code("dashboard", "--no-open", CODEX_THREAD_ID="t") == "user_only"


def test_every_operation_requires_bearer_token(shared_environment, client):
    response = client.send_request(f"/api/status?project={client.project_id}")
    assert response.data["project"] == str(shared_environment.project)

    invalid_headers = ("", "Bearer ", "Bearer wrong", f"Bearer {client.ticket}", "Bearer é", f"Basic {client.token}")
    for authorization in invalid_headers:
        for operation_name in OPERATIONS_BY_HTTP_METHOD["POST"]:
            response = client.send_request(f"/api/{operation_name}", {}, Authorization=authorization)
            assert response.status == HTTPStatus.UNAUTHORIZED
        response = client.send_request(f"/api/status?token={client.token}", Authorization=authorization)
        assert response.status == HTTPStatus.UNAUTHORIZED


def test_ticket_cannot_be_reused(client):
    assert client.send_request("/enter", {"ticket": client.ticket}).status == HTTPStatus.UNAUTHORIZED


@pytest.mark.parametrize("path", ["/", "/api/status"])
def test_foreign_host_or_origin_header_is_rejected_despite_valid_token(client, path):
    for host in ("rebound.example", f"rebound.example:{client.port}", "127.0.0.1.example", "localhost@example", ""):
        assert client.send_request(path, Host=host).status == HTTPStatus.MISDIRECTED_REQUEST
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        assert client.send_request(path, Origin=origin).status == HTTPStatus.FORBIDDEN

    response = client.send_request(path, Host="localhost:9", Origin="http://localhost:9")

    assert response.status == HTTPStatus.OK
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert "*" not in policy
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert not [name for name in response.headers if name.lower().startswith("access-control")]


def test_only_allowlisted_operations_are_served(client):
    assert set(OPERATIONS_BY_HTTP_METHOD["POST"]) < OPERATIONS.keys()
    for operation_name in ("backup", "export", "dashboard", "hook", "nonsense"):
        assert client.send_request(f"/api/{operation_name}", {}).status == HTTPStatus.NOT_FOUND
    assert client.send_request("/../routes.py").status == HTTPStatus.NOT_FOUND
    for arguments in ({"host": "codex --wake", "action": "connect"}, {"host": "codex", "action": "stop"}):
        assert client.send_request("/api/set_up", {"arguments": arguments}).status == HTTPStatus.BAD_REQUEST


def test_write_operation_requires_json_post(client):
    assert client.send_request("/api/hangup").status == HTTPStatus.NOT_FOUND

    response = client.send_request("/api/hangup", {}, **{"Content-Type": "text/plain"})
    assert response.status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE


def test_invalid_body_is_rejected_with_error_message(client):
    deeply_nested = b'{"arguments":{"a":' + b"[" * 100 + b"]" * 100 + b"}}"
    for body in (b"{", b"[]", b"\xff", b'{"key":"\\ud800"}', deeply_nested, {"project": 10**9}, {"project": 10**30}):
        response = client.send_request("/api/status", body)
        assert response.status == HTTPStatus.BAD_REQUEST
        assert response.data["error"]

    response = client.send_request("/api/status", b"", **{"Content-Length": str(9 << 20)})
    assert response.status == HTTPStatus.CONTENT_TOO_LARGE


def test_repeated_request_with_same_key_takes_effect_once(shared_environment, client):
    (reader,) = shared_environment.start_agents("reader")
    arguments = {"to": "reader", "message": "Once?", "wait_seconds": 0}

    for _ in range(3):
        response = client.send_request(
            "/api/ncp_ask", {"arguments": arguments, "project": client.project_id, "key": "k1"}
        )
        assert response.status == HTTPStatus.OK

    assert reader.read_inbox().count("Once?") == 1


def test_another_origin_cannot_frame_page(browser, shared_environment, client):
    framing_page_path = shared_environment.project / "other.html"
    framing_page_path.write_text(f'<iframe src="http://127.0.0.1:{client.port}/"></iframe>')

    with browser.new_context() as context:
        page = context.new_page()
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            page.goto(framing_page_path.as_uri())

        assert page.frames[1].get_by_role("navigation").count() == 0


def test_port_survives_restart_unless_it_is_taken_or_unused_for_a_day(environment):
    first_client = DashboardClient(environment)
    environment.run_cli_expecting_success("stop")
    broker = environment.get_broker_process()
    assert first_client.send_request("/api/status").status == HTTPStatus.UNAUTHORIZED

    environment.run_cli_expecting_success("stop")
    wait_until(lambda: has_exited(broker))
    with socket.create_server(("127.0.0.1", first_client.port)):
        second_client = DashboardClient(environment)
    assert second_client.port != first_client.port
    assert second_client.token != first_client.token

    environment.run_cli_expecting_success("stop")
    saved_state = json.loads(environment.home.dashboard_file.read_text())
    environment.home.dashboard_file.write_text(json.dumps(saved_state | {"used_at": time.time() - 25 * 3600}))
    assert not list_listening_addresses(environment)
    assert DashboardClient(environment).token != second_client.token


@contextlib.contextmanager
def occupy_port(port):
    """Serve forged proofs on `port`, and yield the list of the received requests, each as (path, headers, body)."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests.append((self.path, dict(self.headers), body.decode()))
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.wfile.write(b'{"nonce": "forged", "proof": "forged"}')

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield requests
        server.shutdown()


def test_open_page_gives_no_credential_to_another_process_on_its_port(environment, open_dashboard):
    client = DashboardClient(environment)
    secret = json.loads(environment.home.dashboard_file.read_text())["secret"]
    page = open_dashboard()
    with page.expect_response("**/api/team"):
        page.reload()
    broker = environment.get_broker_process()
    with page.expect_request("**/prove"):
        environment.run_cli_expecting_success("stop")
    wait_until(lambda: has_exited(broker))

    with occupy_port(client.port) as requests:
        wait_until(lambda: len(requests) >= 3)

    assert {path for path, _headers, _body in requests} == {"/prove"}
    assert client.token not in str(requests)
    assert secret not in str(requests) + page.evaluate("JSON.stringify([localStorage, sessionStorage])")

    with page.expect_response(lambda response: "/api/team" in response.url and response.ok):
        environment.get_status()  # Starts the next broker.
    assert client.send_request("/api/status").status == HTTPStatus.UNAUTHORIZED


def test_long_poll_postpones_idle_shutdown(environment):
    environment.write_user_config("[broker]\nidle_seconds = 3\n[embedding]\nenabled = false")
    client = DashboardClient(environment)
    broker = environment.get_broker_process()
    snapshot = client.send_request("/api/team").data
    poll_arguments = {"after": snapshot["next"], "version": snapshot["version"], "wait_seconds": 7}

    assert client.send_request("/api/team", {"arguments": poll_arguments}).status == HTTPStatus.OK

    wait_until(lambda: has_exited(broker))


def test_browser_gets_different_ticket_than_printed_url(environment):
    listener = SocketListener(environment)
    script_path = environment.root_directory / "browser.py"
    script_path.write_text(BROWSER_SCRIPT)

    stdout = environment.run_cli_expecting_success("dashboard", BROWSER=f"python3 {script_path} {listener.path} %s")

    printed_url = stdout.strip()
    opened_url = listener.receive_text()
    assert opened_url != printed_url
    assert opened_url.partition("#")[0] == printed_url.partition("#")[0]
