"""The contract of the transport, which is a Unix socket or, on Windows, a named pipe."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ncp_sidecar import broker_launcher, jsonrpc, os_compat, transport
from tests.support.environment import has_exited, wait_until
from tests.support.socket_client import build_tool_request

TIMEOUT_SECONDS = 30
# Prints whether it acquired the lock at argv[1], and holds the lock until its stdin is closed.
LOCK_HOLDER_SCRIPT = """
import pathlib, sys
from ncp_sidecar import os_compat
print(os_compat.try_acquire_lock(pathlib.Path(sys.argv[1])) is not None, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def connection(shared_environment):
    with contextlib.closing(broker_launcher.connect_to_broker(shared_environment.home)) as connection:
        yield connection


def build_peers_request(environment, request_id):
    return build_tool_request(
        environment, "ncp_peers", {}, caller_kind="agent", client_id=environment.project.name, request_id=request_id
    )


def receive_response_ids(connection, response_count):
    return {connection.receive_message(TIMEOUT_SECONDS)["id"] for _ in range(response_count)}


def test_open_connection_returns_none_without_broker(environment):
    assert transport.open_connection(environment.home, TIMEOUT_SECONDS) is None


def test_each_concurrent_client_receives_hello(shared_environment):
    broker_pid = shared_environment.get_broker_process().pid

    def receive_hello(_client_index):
        with contextlib.closing(transport.open_connection(shared_environment.home, TIMEOUT_SECONDS)) as connection:
            hello = connection.receive_message(TIMEOUT_SECONDS)
        return hello["method"], hello["params"]["pid"]

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(receive_hello, range(100))) == {(jsonrpc.HELLO_METHOD, broker_pid)}


def test_listener_survives_clients_that_disconnect_immediately(shared_environment):
    broker = shared_environment.get_broker_process()

    for _ in range(100):
        transport.open_connection(shared_environment.home, TIMEOUT_SECONDS).close()

    assert shared_environment.get_broker_process() == broker
    assert "Traceback" not in shared_environment.home.log_file.read_text()


def test_receive_timeout_loses_no_later_message(shared_environment, connection):
    with pytest.raises(TimeoutError):
        connection.receive_message(0.01)

    connection.send_message(build_peers_request(shared_environment, request_id=1))

    assert receive_response_ids(connection, response_count=1) == {1}


def test_one_thread_can_send_while_another_receives(shared_environment, connection):
    with ThreadPoolExecutor(1) as pool:
        response_ids = pool.submit(receive_response_ids, connection, response_count=50)
        for request_id in range(50):
            connection.send_message(build_peers_request(shared_environment, request_id))

        assert response_ids.result() == set(range(50))


def test_send_does_not_block_on_unread_responses(connection):
    request_ids = [str(index) + "é" * 200_000 for index in range(10)]
    requests = [jsonrpc.build_request(request_id, "unknown", {}) for request_id in request_ids]

    with ThreadPoolExecutor(1) as pool:  # The sending thread exits while most of the data is still buffered.
        pool.map(connection.send_message, requests)

    assert receive_response_ids(connection, len(requests)) == set(request_ids)


def test_shutdown_unblocks_receive_in_another_thread(connection):
    with ThreadPoolExecutor(1) as pool:
        pending_receive = pool.submit(connection.receive_message)

        connection.shutdown_connection()

        assert pending_receive.result() is None


def test_killed_broker_closes_connections_and_can_be_replaced(shared_environment, connection):
    broker = shared_environment.get_broker_process()

    broker.kill()

    assert connection.receive_message(TIMEOUT_SECONDS) is None
    connection.send_message(build_peers_request(shared_environment, request_id=1))  # This must not raise.
    wait_until(lambda: has_exited(broker))
    assert transport.open_connection(shared_environment.home, TIMEOUT_SECONDS) is None
    assert shared_environment.get_broker_process() != broker


def test_deleted_address_file_is_rewritten(shared_environment):
    broker = shared_environment.get_broker_process()
    address_path = shared_environment.home.address_file

    address_path.unlink()

    wait_until(lambda: address_path.exists() and address_path.read_bytes())
    assert shared_environment.get_broker_process() == broker


def test_lock_is_exclusive_and_released_on_exit_or_close(tmp_path):
    lock_path = tmp_path / "lock"
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, lock_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "True\n"
        assert os_compat.try_acquire_lock(lock_path) is None

    lock_descriptor = wait_until(lambda: os_compat.try_acquire_lock(lock_path))
    assert os_compat.try_acquire_lock(lock_path) is None

    os.close(lock_descriptor)
    lock_descriptor = os_compat.try_acquire_lock(lock_path)
    assert lock_descriptor is not None
    os.close(lock_descriptor)
