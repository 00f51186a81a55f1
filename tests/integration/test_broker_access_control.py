"""Access control of the broker's home directory, socket and environment."""

import json
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

from ncp_sidecar import jsonrpc
from tests.support.environment import (
    UNPRIVILEGED_WRAPPER,
    require_dependency,
)
from tests.support.socket_client import build_tool_request

# Connects to broker.sock as the user ID in its first argument, and prints the first bytes that it receives.
READ_HELLO_PROGRAM = """
import os, socket, sys
os.seteuid(int(sys.argv[1]))
connection = socket.socket(socket.AF_UNIX)
connection.connect("broker.sock")
sys.stdout.buffer.write(connection.recv(99))
"""


def test_permission_error_on_socket_does_not_replace_broker(environment):
    broker = environment.get_broker_process()
    socket_path = Path(environment.home.address_file.read_text())

    socket_path.chmod(0)
    refusal = environment.start_agent(wrapper=UNPRIVILEGED_WRAPPER).get_refusal("ncp_peers")
    socket_path.chmod(0o600)

    assert refusal.code == "broker_access_denied"
    assert "sandbox" in refusal.message
    assert environment.get_broker_process() == broker
    assert environment.count_broker_starts() == 1


def test_all_files_in_home_are_private(environment):
    environment.start_agent().write_note("private")

    file_paths = [path for path in environment.home.path.rglob("*") if not path.is_dir()]
    assert stat.S_IMODE(environment.home.path.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in file_paths} == {0o600}


def test_home_accessible_to_other_users_is_rejected(environment):
    environment.home.path.mkdir()
    environment.home.path.chmod(0o755)

    refusal = environment.get_cli_refusal("status")

    assert refusal.code == "invalid_home"
    assert "chmod 700" in refusal.message
    assert not list(environment.home.path.iterdir())


def test_other_user_is_disconnected_despite_access_to_socket(environment):
    require_dependency(os.geteuid() == 0, "Acting as another user requires root.")
    environment.get_status()
    environment.home.path.chmod(0o711)
    (environment.home.path / "broker.sock").chmod(0o777)

    def read_hello(user_id):
        command = [sys.executable, "-c", READ_HELLO_PROGRAM, str(user_id)]
        return subprocess.check_output(command, cwd=environment.home.path, env=environment.variables)

    assert read_hello(user_id=65534) == b""
    assert jsonrpc.HELLO_METHOD.encode() in read_hello(user_id=0)


def test_broker_inherits_no_secrets_directory_or_session_from_host(environment):
    variables = {"ANTHROPIC_API_KEY": "x", "HF_TOKEN": "x", "NCP_BUDGET_RECENT_TURNS": "0", "SSL_CERT_FILE": "/certs"}
    agent = environment.start_agent(**variables)

    agent.call_tool("ncp_post_turn", result_summary="a turn")

    assert "a turn" in agent.get_context()
    broker = environment.get_broker_process()
    assert broker.environ().keys() & variables.keys() == {"SSL_CERT_FILE"}
    assert broker.cwd() == "/"
    assert os.getsid(broker.pid) not in (os.getsid(0), broker.pid)


def test_socket_survives_invalid_frames_and_denies_user_operations_to_agents(shared_environment):
    broker = shared_environment.get_broker_process()

    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as responses:

        def exchange_frames(frame):
            connection.sendall(frame if isinstance(frame, bytes) else jsonrpc.encode_frame(frame))
            return json.loads(responses.readline())

        connection.connect(shared_environment.home.address_file.read_text())
        assert json.loads(responses.readline())["method"] == jsonrpc.HELLO_METHOD
        assert exchange_frames(b"\xff\n")["error"]["code"] == jsonrpc.PARSE_ERROR
        assert exchange_frames({"hello": 1})["error"]["code"] == jsonrpc.INVALID_REQUEST
        assert "error" in exchange_frames(jsonrpc.build_request(1, "tools/call", {"name": "status"}))

        agent_response = exchange_frames(build_tool_request(shared_environment, "export", {}, caller_kind="agent"))
        assert jsonrpc.get_error_code(agent_response["result"]) == "unknown_operation"

        user_response = exchange_frames(build_tool_request(shared_environment, "status", {}, caller_kind="user"))
        assert user_response["result"]["structuredContent"]["broker"]["pid"] == broker.pid
