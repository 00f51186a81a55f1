"""The broker's process: startup, crashes, replacement and shutdown."""

import collections
import contextlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import apsw
import psutil
import pytest

from ncp_sidecar import broker_launcher, os_compat
from ncp_sidecar.home_paths import HomePaths
from tests.support import broker_faults, process_setup
from tests.support.environment import (
    has_exited,
    parse_message_ids,
    parse_note_ids,
    parse_stored_note_id,
    wait_until,
)
from tests.support.fake_host import FakeHostChat
from tests.support.paths import REPOSITORY_ROOT
from tests.support.socket_client import build_tool_request


def run_stop_command(environment, **variables):
    """Run `ncp stop`, and return the process ID that it reports, or None if no broker was running."""
    match = re.search(r"\d+", environment.run_cli_expecting_success("stop", **variables))
    return int(match[0]) if match else None


def start_broker_from_copy(environment):
    """Start a broker from a copy of its package. Return its `Popen` and the directory of the copy."""
    site_directory = environment.root_directory / "site"
    package_directory = shutil.copytree(REPOSITORY_ROOT / "ncp_broker", site_directory / "ncp_broker")
    shutil.copytree(REPOSITORY_ROOT / "hooks", package_directory / "hooks")
    broker = environment.start_broker(setup=partial(process_setup.prepend_import_path, site_directory))
    return broker, package_directory


@contextlib.contextmanager
def hold_write_lock(environment):
    """Hold the store's write lock, and yield the connection that holds it."""
    with contextlib.closing(apsw.Connection(str(environment.home.store_file))) as connection:
        connection.set_busy_timeout(10_000)
        connection.execute("BEGIN IMMEDIATE")
        yield connection


def test_concurrently_started_sidecars_share_one_broker(environment):
    agents = [environment.start_sidecar(f"agent{index}") for index in range(20)]

    request_ids = {
        agent: agent.start_tool_call("ncp_write_memory", content=f"fact {index}") for index, agent in enumerate(agents)
    }

    for agent, request_id in request_ids.items():
        assert parse_stored_note_id(agent.wait_for_tool_text(request_id))
    assert environment.count_broker_starts() == 1
    assert len(environment.get_status()["chats"]) == 20


def test_killing_broker_under_load_neither_loses_nor_duplicates_writes(environment):
    environment.write_user_config("[embedding]\nenabled = false")
    writer_names = ["a", "b", "c", "d"]
    reader, *writers = environment.start_agents("reader", *writer_names)
    completed_iterations = threading.Semaphore(0)
    should_stop = threading.Event()

    def write_until_stopped(name, agent):
        # None of these calls is deduplicated by content, so a repetition would appear in the export.
        texts = []
        last_note_id = None
        while not should_stop.is_set():
            text = f"{name} {len(texts)}"
            texts.append(text)
            last_note_id = agent.write_note(text, supersedes=last_note_id)
            agent.send_whisper("reader", text)
            agent.call_tool("ncp_post_turn", result_summary=text)
            completed_iterations.release()
        return texts

    def kill_broker_after(iteration_count):
        broker = environment.get_broker_process()
        while completed_iterations.acquire(blocking=False):
            pass
        for _ in range(iteration_count):
            assert completed_iterations.acquire(timeout=60)
        broker.kill()

    random_generator = random.Random(7)
    with ThreadPoolExecutor(len(writers)) as executor:
        texts_by_writer = executor.map(write_until_stopped, writer_names, writers)
        try:
            for _ in range(12):
                kill_broker_after(random_generator.randint(1, 30))
        finally:
            should_stop.set()

    expected_counts = collections.Counter(text for texts in texts_by_writer for text in texts)
    for kind, field in [("note", "content"), ("message", "text"), ("turn", "result_summary")]:
        assert collections.Counter(record[field] for record in environment.export_records(kind=kind)) == expected_counts
    assert environment.count_broker_starts() == 13
    assert f"unread:{len(expected_counts)} " in reader.call_tool("ncp_peers")
    assert environment.query_rows("PRAGMA integrity_check") == [("ok",)]


def test_crash_between_commit_and_response_does_not_repeat_call(environment):
    environment.start_broker(setup=broker_faults.crash_before_response)

    message_id = environment.start_agent("sender").send_whisper("reader", "exactly once")

    assert environment.count_broker_starts() == 2
    assert [record["id"] for record in environment.export_records(kind="message")] == [message_id]


def test_inbox_wait_and_address_survive_crash(environment):
    reader, sender = environment.start_agents("reader", "sender")
    address = reader.address
    request_id = reader.start_inbox_wait()

    environment.get_broker_process().kill()
    message_id = sender.send_whisper(address, "after the crash")

    assert parse_message_ids(reader.wait_for_tool_text(request_id)) == [message_id]
    assert reader.address == address


def test_call_waits_until_exiting_broker_releases_its_lock(environment):
    (agent,) = environment.start_agents("agent")
    environment.get_broker_process().kill()
    lock_descriptor = wait_until(lambda: os_compat.try_acquire_lock(environment.home.broker_lock_file))
    environment.home.start_lock_file.unlink()

    request_id = agent.start_tool_call("ncp_write_memory", content="delayed")
    wait_until(environment.home.start_lock_file.exists)  # The sidecar is trying to start a broker.
    os.close(lock_descriptor)

    assert parse_stored_note_id(agent.wait_for_tool_text(request_id))


def test_stale_socket_and_unrelated_pid_are_ignored(environment):
    environment.home.create_directory()
    socket_path = str(environment.home.path / "broker.sock")
    with socket.socket(socket.AF_UNIX) as stale_socket:
        stale_socket.bind(socket_path)
    environment.home.address_file.write_text(socket_path)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated_process:
        environment.home.broker_lock_file.write_text(str(unrelated_process.pid))
        assert run_stop_command(environment) is None

        environment.start_agent().write_note("the broker started")
        broker = environment.get_broker_process()
        assert run_stop_command(environment) == broker.pid
        assert unrelated_process.poll() is None


@pytest.mark.parametrize("address", [b"", bytes(40), b"/" + b"x" * 200], ids=["empty", "zeros", "long"])
def test_corrupt_address_file_does_not_prevent_startup(environment, address):
    environment.home.create_directory()
    environment.home.address_file.write_bytes(address)

    assert environment.get_status()["notes"] == 0


def test_copied_home_does_not_connect_to_original_broker(environment):
    environment.run_cli_expecting_success("remember", "In the original.")
    copied_home = HomePaths(environment.root_directory / "copy")
    shutil.copytree(environment.home.path, copied_home.path, ignore=shutil.ignore_patterns("*.sock"))
    environment.cleanup.callback(broker_launcher.stop_broker, copied_home)

    assert run_stop_command(environment, NCP_HOME=str(copied_home.path)) is None
    environment.run_cli_expecting_success("forget", "--project", "--yes", NCP_HOME=str(copied_home.path))

    assert environment.get_status()["notes"] == 1
    assert environment.get_status(NCP_HOME=str(copied_home.path))["notes"] == 0
    assert environment.count_broker_starts() == 1


def test_newer_version_replaces_older_broker_once(environment):
    use_old_version = partial(process_setup.override_version, "0.0.1")
    old_broker = environment.start_broker(setup=use_old_version)
    old_agent = environment.start_agent("old", setup=use_old_version)
    note_id = old_agent.write_note("from before the upgrade")
    request_id = old_agent.start_inbox_wait()

    new_agent = environment.start_agent("new")
    assert parse_note_ids(new_agent.fetch_notes("upgrade")) == [note_id]
    assert old_broker.wait() == 0

    message_id = new_agent.send_whisper("old", "still there?")
    assert parse_message_ids(old_agent.wait_for_tool_text(request_id)) == [message_id]

    environment.start_agent("late", setup=use_old_version).write_note("old code may call a new broker")
    assert environment.count_broker_starts() == 2


def test_reinstalling_same_version_replaces_broker_once(environment):
    old_broker, package_directory = start_broker_from_copy(environment)
    old_agent = environment.start_agent("old")
    request_id = old_agent.start_inbox_wait()

    previous_directory = package_directory.rename(package_directory.with_name("previous"))
    shutil.copytree(previous_directory, package_directory)

    assert environment.get_broker_process().pid != old_broker.pid
    assert old_broker.wait() == 0
    message_id = environment.start_agent("new").send_whisper("old", "still there?")
    assert parse_message_ids(old_agent.wait_for_tool_text(request_id)) == [message_id]
    assert environment.count_broker_starts() == 2


def test_new_hard_link_to_installed_file_does_not_stop_broker(environment):
    broker, package_directory = start_broker_from_copy(environment)

    shutil.copytree(package_directory, package_directory.with_name("linked"), copy_function=os.link)

    assert environment.get_broker_process().pid == broker.pid


def test_broker_exits_when_uninstalled(environment):
    broker, package_directory = start_broker_from_copy(environment)

    package_directory.rename(package_directory.with_name("removed"))

    assert broker.wait(60) == 0
    assert "reinstalled" in environment.home.log_file.read_text()


def test_sidecar_newer_than_installed_code_starts_only_one_broker(environment):
    agent = environment.start_agent(setup=partial(process_setup.override_version, "99.0"))

    agent.write_note("after a downgrade")

    assert environment.count_broker_starts() == 1


@pytest.mark.parametrize(
    ("modify_store", "expected_code"),
    [
        pytest.param(lambda data: data[:60] + (99).to_bytes(4) + data[64:], "format_too_new", id="user-version"),
        pytest.param(lambda data: data[:68] + bytes(4) + data[72:], "foreign_database", id="application-id"),
        pytest.param(lambda data: b"not a database" * 500, "store_corrupt", id="corrupt"),
    ],
)
def test_unusable_store_is_not_modified(environment, modify_store, expected_code):
    environment.run_cli_expecting_success("remember", "something")
    environment.run_cli_expecting_success("stop")
    store_file = environment.home.store_file
    unusable_content = modify_store(store_file.read_bytes())
    store_file.write_bytes(unusable_content)

    refusal = environment.start_agent().get_refusal("ncp_write_memory", content="more")

    assert refusal.code == expected_code
    assert str(store_file) in refusal.message
    assert store_file.read_bytes() == unusable_content


def test_long_home_path_and_different_runtime_directories_share_one_broker(environment):
    environment.home = HomePaths(environment.root_directory / ("it's a café " + "x" * 130))
    environment.variables["NCP_HOME"] = str(environment.home.path)
    runtime_directory = environment.cleanup.enter_context(tempfile.TemporaryDirectory())

    note_id = environment.start_agent("writer", XDG_RUNTIME_DIR=runtime_directory).write_note("a shared note")

    assert parse_note_ids(environment.start_agent("reader").fetch_notes("shared")) == [note_id]
    assert environment.home.address_file.read_text().startswith(runtime_directory)
    assert environment.count_broker_starts() == 1
    environment.run_cli_expecting_success("stop")  # Before its runtime directory is deleted.


def test_broker_exits_only_when_idle(environment):
    environment.write_user_config("[broker]\nidle_seconds = 1")
    (agent,) = environment.start_agents("agent")
    broker = environment.get_broker_process()

    assert parse_message_ids(agent.read_inbox(wait_seconds=3)) == []
    assert environment.count_broker_starts() == 1

    agent.close()
    wait_until(lambda: has_exited(broker))
    assert "idle" in environment.home.log_file.read_text()
    assert not (environment.home.path / "broker.sock").exists()


@pytest.mark.parametrize("stop_method", ["command", "signal"])
def test_stopped_broker_restarts_only_at_next_call(environment, stop_method):
    agent = environment.start_agent()
    note_id = agent.write_note("kept across a restart")
    broker = environment.get_broker_process()

    if stop_method == "command":
        environment.run_cli_expecting_success("stop")
    else:
        broker.send_signal(signal.SIGTERM)
    wait_until(lambda: has_exited(broker))

    assert run_stop_command(environment) is None
    assert parse_note_ids(agent.fetch_notes("kept")) == [note_id]


def test_deleted_socket_is_bound_again(environment):
    broker = environment.get_broker_process()

    (environment.home.path / "broker.sock").unlink()
    environment.start_agent().write_note("through the new socket")

    assert environment.get_broker_process() == broker


def test_nothing_is_written_to_deleted_store(environment):
    (agent,) = environment.start_agents("agent")
    broker = environment.get_broker_process()

    shutil.rmtree(environment.home.path)
    agent.write_note("in the new home")

    assert has_exited(broker)
    assert [note["content"] for note in environment.export_records(kind="note")] == ["in the new home"]


@pytest.mark.timeout(600)
def test_dropped_connections_leak_no_descriptors_or_memory(environment):
    environment.write_user_config("[embedding]\nenabled = false")
    broker = psutil.Process(environment.start_broker(setup=partial(process_setup.limit_open_files, 256, 256)).pid)
    (agent,) = environment.start_agents("agent")

    def open_and_drop_connections(indexes):
        for index in indexes:
            arguments = {"content": f"note {index}"}
            request = build_tool_request(
                environment, "ncp_write_memory", arguments, caller_kind="agent", client_id=f"client{index}"
            )
            with contextlib.closing(broker_launcher.connect_to_broker(environment.home)) as connection:
                connection.send_message(request)
                if index % 2:
                    assert parse_stored_note_id(connection.receive_message()["result"]["content"][0]["text"])
        wait_until(lambda: "peer:" not in agent.call_tool("ncp_peers"))

    open_and_drop_connections(range(1000))
    initial_descriptor_count = broker.num_fds()
    initial_memory_bytes = broker.memory_info().rss

    open_and_drop_connections(range(1000, 5000))

    assert broker.num_fds() <= initial_descriptor_count + 2
    assert broker.memory_info().rss < initial_memory_bytes + 10e6


def test_cleanup_deletes_expired_rows_and_keeps_notifications_of_open_asks(environment):
    environment.start_broker(cleanup_interval_seconds=0.1)
    chat = FakeHostChat(environment).complete_turn()
    (sender,) = environment.start_agents("sender")
    sender.send_whisper("claude", "read and acknowledged")
    ask_id = sender.send_ask("claude")
    chat.submit_prompt()
    chat.call_tool("ncp_inbox")
    assert chat.get_hook_output("Stop")["decision"] == "block"

    # Advancing the clock instead would also expire the ask and close the chats.
    with hold_write_lock(environment) as connection:
        for table in ("idempotency_keys", "events"):
            connection.execute(f"UPDATE {table} SET created_at = 0")
            assert connection.changes() > 0
        connection.execute("COMMIT")

    wait_until(lambda: not environment.query_rows("SELECT 1 FROM idempotency_keys WHERE created_at = 0"))
    wait_until(lambda: not environment.query_rows("SELECT 1 FROM events WHERE created_at = 0"))
    wait_until(lambda: environment.query_rows("SELECT count(DISTINCT delivery) FROM notifications") == [(1,)])
    assert chat.get_hook_output("Stop") == {}
    assert parse_message_ids(chat.call_tool("ncp_inbox")) == [ask_id]


def test_write_waits_while_another_program_holds_write_lock(environment):
    writer, reader = environment.start_agents("writer", "reader")

    with hold_write_lock(environment):
        request_id = writer.start_tool_call("ncp_write_memory", content="it waited")
        assert parse_message_ids(reader.read_inbox(wait_seconds=3)) == []

    assert parse_stored_note_id(writer.wait_for_tool_text(request_id))


def test_write_fails_when_write_lock_is_held_past_timeout(environment):
    environment.start_broker(store_busy_timeout_seconds=1)
    (writer,) = environment.start_agents("writer")

    with hold_write_lock(environment):
        assert writer.get_error_code("ncp_write_memory", content="too late") == "store_busy"

    assert writer.write_note("after the lock was released")
