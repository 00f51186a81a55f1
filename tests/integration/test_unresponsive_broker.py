"""A suspended broker causes a timeout that names its pid, and a slow call does not."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from ncp_sidecar import broker_launcher
from ncp_sidecar.client import Client, Refusal
from tests.support.environment import parse_message_ids


@contextlib.contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_calls_and_stop_time_out_with_the_pid_and_no_message_is_lost(environment):
    sender, reader = environment.start_agents("sender", "reader")
    message_id = sender.send_whisper("reader", "Still here.")
    broker = environment.get_broker_process()

    with suspend_process(broker), ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(reader.get_refusal, "ncp_inbox"),
            executor.submit(environment.start_agent("late").get_refusal, "ncp_peers"),
            executor.submit(environment.get_cli_refusal, "stop"),
        ]
        refusals = [future.result() for future in futures]

    for refusal in refusals:
        assert refusal.code == "broker_timeout"
        assert f"pid {broker.pid}" in refusal.message
    reader.call_tool("ncp_peers")
    assert parse_message_ids(reader.read_inbox(wait_seconds=30)) == [message_id]
    assert environment.get_broker_process().pid == broker.pid


def test_call_may_outlast_the_timeout_while_the_broker_answers_pings(environment, monkeypatch):
    broker = environment.get_broker_process()
    monkeypatch.setenv("NCP_HOME", str(environment.home.path))
    with (
        mock.patch.object(broker_launcher, "BROKER_TIMEOUT_SECONDS", 3),
        contextlib.closing(Client("program", cwd=environment.project)) as client,
    ):
        assert client.inbox(wait_seconds=5) == []
        with suspend_process(broker), pytest.raises(Refusal) as raised:
            client.peers()
    assert raised.value.code == "broker_timeout"
