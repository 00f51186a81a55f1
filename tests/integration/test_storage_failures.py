"""Full disks, failing writes, corrupt stores and exhausted system limits, none of which may lose data."""

import contextlib
import itertools
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import apsw
import psutil
import pytest

from ncp_broker.store import backups, schema
from ncp_sidecar.errors import Refusal
from tests.support import broker_faults
from tests.support.environment import (
    assert_store_integrity,
    parse_message_ids,
    parse_note_ids,
    require_dependency,
    wait_until,
)

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

FULL_DISK_SCRIPT = """
mount -t tmpfs -o size=8m,mode=700 none ~/.ncp && ncp config embedding.enabled false
ncp remember "First fact." && cat /dev/zero > ~/.ncp/filler
ncp remember "$(seq 9000)" &> ~/write.log
ncp backup &> ~/backup.log
ncp stop; cat /dev/zero >> ~/.ncp/filler
ncp remember "$(seq 9000)" &> ~/startup.log
rm ~/.ncp/filler; ncp remember "Second fact."; ncp stop
until mount -o remount,ro ~/.ncp; do :; done
ncp remember "Never stored." &> ~/read_only.log
mount -o remount,rw ~/.ncp; ncp export &> ~/export.log
"""

FILE_WATCH_PROGRAM = """
from ncp_sidecar.client import Client
with Client("watcher") as watcher:
    watcher.inbox(watch=["done.txt"])
    open("done.txt", "w").close()
    print(watcher.inbox(wait_seconds=60))
"""


def run_in_namespace(environment, script):
    """Run the Bash `script` as root of new namespaces, where mounts and limits are private. Return its output."""
    require_dependency(subprocess.run([*UNSHARE_COMMAND, "true"]).returncode == 0, "User namespaces are not allowed.")
    environment.write_user_config("[embedding]\nenabled = false")
    result = subprocess.run(
        [*UNSHARE_COMMAND, "bash", "-c", script],
        cwd=environment.project,
        env=environment.variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "Traceback" not in result.stdout
    return result.stdout


def backdate_files(paths, *, days):
    for path in paths:
        timestamp = path.stat().st_mtime - days * 86_400
        os.utime(path, (timestamp, timestamp))


def create_daily_backup(environment):
    """Restart the broker with its daily backups more than a day old, and wait until it has rotated them."""
    environment.run_cli_expecting_success("stop")
    previous_backups = backups.list_backups_by_kind(environment.home, "daily")
    backdate_files(previous_backups, days=1.05)
    environment.start_broker(first_backup_delay_seconds=0)

    def has_rotated():
        current_backups = backups.list_backups_by_kind(environment.home, "daily")
        return current_backups != previous_backups and len(current_backups) <= 3

    wait_until(has_rotated)


@pytest.mark.parametrize(
    ("error_type", "expected_code"), [(apsw.FullError, "store_full"), (apsw.IOError, "store_io_failed")]
)
def test_call_is_atomic_whichever_disk_operation_fails(environment, error_type, expected_code):
    environment.write_user_config("[embedding]\nenabled = false")
    control_path = environment.root_directory / "first_failing_index"
    control_path.touch()
    # With a constant clock no heartbeat becomes due, which would add a write at an unpredictable time.
    constant_clock = partial(float, time.time())
    broker = environment.start_broker(
        setup=partial(broker_faults.fail_disk_operations, control_path, error_type), clock=constant_clock
    )
    writer, reader = environment.start_agents("writer", "reader")
    latest_note_id = writer.write_note("Fact 0.")
    error_codes = []

    for first_failing_index in itertools.count(1):
        control_path.write_text(str(first_failing_index))
        try:
            latest_note_id = writer.write_note(f"Fact {first_failing_index}.", supersedes=latest_note_id)
            message_id = writer.send_whisper("reader", f"Message {first_failing_index}.")
            break
        except Refusal as refusal:
            error_codes.append(refusal.code)
        # Reads must succeed while writes fail. A new task makes this read attempt a write.
        assert parse_note_ids(writer.get_context("fact" + "?" * first_failing_index)) == [latest_note_id]
        control_path.write_text("")
    control_path.write_text("")
    broker.kill()

    assert set(error_codes) == {expected_code}
    assert len(error_codes) > 40
    assert parse_note_ids(reader.fetch_notes("fact")) == [latest_note_id]
    assert parse_message_ids(reader.read_inbox()) == [message_id]
    assert_store_integrity(environment)


def test_full_or_read_only_disk_is_reported_and_recoverable(environment):
    run_in_namespace(environment, FULL_DISK_SCRIPT)

    outputs = {path.stem: path.read_text() for path in environment.root_directory.glob("*.log")}
    assert "Traceback" not in "".join(outputs.values())
    assert "[store_full]" in outputs["write"]
    # Either SQLite or the operating system reports the full disk first.
    assert "space" in outputs["backup"]
    assert "space" in outputs["startup"]
    assert "Read-only file system" in outputs["read_only"]
    records = map(json.loads, outputs["export"].splitlines())
    assert [record["content"] for record in records if record["kind"] == "note"] == ["First fact.", "Second fact."]


def test_file_change_is_detected_by_polling_when_inotify_watches_are_exhausted(environment):
    (environment.root_directory / "watch.py").write_text(FILE_WATCH_PROGRAM)

    output = run_in_namespace(environment, "echo 0 > /proc/sys/user/max_inotify_watches && python ~/watch.py")

    assert "done.txt" in output
    assert "polling" in environment.home.log_file.read_text()


def test_host_that_never_reads_blocks_no_other_and_uses_bounded_memory(environment):
    stalled_agent, active_agent = environment.start_agents("stalled", "active")
    note_id = active_agent.write_note("A long fact. " * 4000)
    broker = environment.get_broker_process()
    initial_memory_bytes = broker.memory_info().rss

    def send_requests():
        # The responses total 260 MB. This can block, because a sidecar whose stdout is full stops reading its stdin.
        for _ in range(5000):
            stalled_agent.start_tool_call("ncp_fetch", id=note_id, max_tokens=20_000)

    with ThreadPoolExecutor(1) as executor, contextlib.ExitStack() as cleanup:
        cleanup.callback(stalled_agent.kill)
        executor.submit(send_requests)
        assert b"A long fact." in stalled_agent.sidecar_stdout.peek()
        for index in range(100):
            assert active_agent.write_note(f"Fact {index}.")
        assert broker.memory_info().rss - initial_memory_bytes < 80e6
        assert psutil.Process(stalled_agent.process.pid).memory_info().rss < 40e6


@pytest.mark.parametrize("truncated_size", [0, 20_000], ids=["empty", "partial"])
def test_truncated_store_is_preserved_and_restorable_from_daily_backup(environment, truncated_size):
    note_id = environment.run_cli_json("remember", "Worth keeping.")["chunk_id"]
    create_daily_backup(environment)
    environment.run_cli_expecting_success("stop")
    os.truncate(environment.home.store_file, truncated_size)

    refusal = environment.get_cli_refusal("recall", "keeping")
    assert refusal.code == "store_corrupt"
    assert "ncp restore" in refusal.message
    assert environment.home.store_file.stat().st_size == truncated_size

    environment.run_cli_expecting_success("restore", "--yes")
    assert parse_note_ids(environment.run_cli_expecting_success("recall", "keeping")) == [note_id]


def test_three_daily_backups_are_kept_and_empty_store_evicts_none(environment):
    environment.run_cli_expecting_success("remember", "Worth keeping.")
    environment.run_cli_expecting_success("backup")
    create_daily_backup(environment)
    (oldest_backup,) = backups.list_backups_by_kind(environment.home, "daily")

    for _ in range(3):
        create_daily_backup(environment)

    retained_backups = backups.list_backup_files(environment.home)
    assert len(retained_backups) == 4  # Three daily backups and the manual one.
    assert oldest_backup not in retained_backups

    environment.run_cli_expecting_success("stop")
    for path in environment.home.store_file.parent.iterdir():
        path.unlink()
    backdate_files(retained_backups, days=10)
    environment.start_broker(first_backup_delay_seconds=0)

    assert "ncp restore" in environment.run_cli_expecting_success("status")
    assert set(backups.list_backup_files(environment.home)) == set(retained_backups)


def test_store_is_backed_up_before_migration(environment):
    note_id = environment.run_cli_json("remember", "From the previous format.")["chunk_id"]
    environment.run_cli_expecting_success("stop")

    environment.start_broker(setup=broker_faults.add_store_migration)
    assert parse_note_ids(environment.run_cli_expecting_success("recall", "format")) == [note_id]
    environment.run_cli_expecting_success("stop")

    refusal = environment.get_cli_refusal("status")
    assert refusal.code == "format_too_new"
    with contextlib.closing(apsw.Connection(str(backups.find_latest_backup(environment.home)))) as backup:
        assert backup.pragma("user_version") == len(schema.STORE_MIGRATIONS)

    environment.run_cli_expecting_success("restore", "--yes")
    assert parse_note_ids(environment.run_cli_expecting_success("recall", "format")) == [note_id]
