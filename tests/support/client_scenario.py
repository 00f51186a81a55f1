"""A program that uses the Python client. It runs in a child process, which has the test's environment variables."""

import threading

import pytest

from ncp_sidecar.client import Client, Refusal


def run_client_scenario():
    """Run all checks, and then wait for the closed clients' threads to exit."""
    _check_error_codes()
    _check_redelivery_after_exception()
    _check_acknowledgement_for_pipeline_role()
    _check_redelivery_after_thread_exit()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()


def _check_error_codes():
    with Client("sender") as sender:
        with pytest.raises(Refusal, match="content") as empty_content:
            sender.write_memory("")
        with pytest.raises(Refusal) as user_operation:
            sender.call("export")
    with pytest.raises(Refusal) as call_after_close:
        sender.peers()
    assert empty_content.value.code == "missing_argument"
    assert user_operation.value.code == "unknown_operation"
    assert call_after_close.value.code == "client_closed"


def _check_redelivery_after_exception():
    with Client("sender") as sender:
        sender.emit_whisper("reader", "once")
    with pytest.raises(KeyError), Client("reader") as reader:
        assert reader.inbox()
        raise KeyError
    with Client("reader") as reader:
        assert reader.inbox(wait_seconds=30)[0]["text"] == "once"
    with Client("reader") as reader:
        assert not reader.inbox()


def _check_acknowledgement_for_pipeline_role():
    with Client("graph") as graph:
        graph.emit_whisper("coder", "for a role", pipeline_id="p")
        assert graph.inbox(agent_id="coder", pipeline_id="p")
    # The repetition checks that the name is available as soon as its previous client has closed.
    for _ in range(20):
        with Client("graph") as graph:
            assert not graph.inbox(agent_id="coder", pipeline_id="p")


def _check_redelivery_after_thread_exit():
    with Client("graph") as graph:
        graph.emit_whisper("reader", "for a thread that exits without acknowledging it")
    with Client("reader") as reader:
        # The second thread is likely to reuse the identifier of the first.
        for method in (reader.inbox, reader.peers):
            thread = threading.Thread(target=method)
            thread.start()
            thread.join()
    with Client("reader") as reader:
        assert reader.inbox(wait_seconds=10)
