"""`ncp sync join` and `ncp sync leave`, the handling of the password, and the server's schema."""

import os
import pty
import subprocess
from urllib.parse import quote

import psutil
import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from tests.support import broker_faults
from tests.support.environment import wait_until


class InteractiveJoin:
    """An `ncp sync join` process on `machine` whose standard streams are a pseudo-terminal."""

    def __init__(self, machine, url):
        self._controller_fd, terminal_fd = pty.openpty()
        machine.cleanup.callback(os.close, self._controller_fd)
        machine.cleanup.callback(os.close, terminal_fd)
        self.process = subprocess.Popen(
            [SIDECAR_EXECUTABLE.with_name("ncp"), "sync", "join", url, "--name", "payments"],
            cwd=machine.project,
            env=machine.variables,
            stdin=terminal_fd,
            stdout=terminal_fd,
            stderr=terminal_fd,
            start_new_session=True,
        )
        machine.cleanup.enter_context(self.process)
        machine.cleanup.callback(self.process.kill)

    def read_until(self, expected_text):
        output = ""
        while expected_text not in output:
            output += os.read(self._controller_fd, 4096).decode()
        return output

    def send_line(self, text):
        os.write(self._controller_fd, f"{text}\n".encode())


@pytest.fixture
def laptop(sync_cluster):
    """Provide a machine that has not joined the shared project."""
    return sync_cluster.add_machine("laptop", should_join=False)


def test_interactive_join_lists_shared_data_then_prompts_for_confirmation_and_password(sync_cluster, laptop):
    password = sync_cluster.server.password
    join = InteractiveJoin(laptop, laptop.url)

    assert "will leave this machine" in join.read_until("[y/N]")
    assert sync_cluster.query_rows("SELECT to_regnamespace('ncp')") == [(None,)]

    join.send_line("y")
    join.read_until("Password: ")
    join.send_line(password)
    assert password not in join.read_until("No other machine")
    assert join.process.wait() == 0
    wait_until(lambda: laptop.get_sync_status()["is_connected"])


def test_password_from_url_is_stored_only_in_credentials_file(sync_cluster, laptop):
    password = sync_cluster.server.password
    password_suffix = password[-16:]  # URL encoding does not change this part.
    join = InteractiveJoin(laptop, laptop.url.replace("@", f":{quote(password, safe='')}@"))
    assert password_suffix not in join.read_until("[y/N]")
    assert password_suffix not in repr(psutil.Process(join.process.pid).cmdline())
    join.send_line("y")
    assert join.process.wait() == 0

    laptop.proxy.drop_connections()
    wait_until(lambda: laptop.get_sync_status()["problem"])
    laptop.run_cli_expecting_success("backup")
    broker = laptop.get_broker_process()
    assert password_suffix not in repr(broker.cmdline())
    assert password_suffix not in repr(broker.environ())
    assert password_suffix not in repr(laptop.get_sync_status())
    assert password_suffix not in laptop.run_cli_expecting_success("sync", "status")
    credentials_path = laptop.home.sync_credentials_file
    paths = [path for path in laptop.root_directory.rglob("*") if path.is_file()]
    assert [path for path in paths if password_suffix.encode() in path.read_bytes()] == [credentials_path]
    assert credentials_path.stat().st_mode & 0o077 == 0

    laptop.run_cli_expecting_success("sync", "leave")
    assert password_suffix not in credentials_path.read_text()


def test_failed_join_reports_cause_and_changes_nothing(sync_cluster, laptop):
    password = sync_cluster.server.password

    def assert_join_fails(expected_code, expected_text, *options, url=laptop.url, **variables):
        arguments = ("sync", "join", url, "--name", "payments", *options)
        stderr = laptop.run_cli_expecting_failure(*arguments, **variables)
        assert f"[{expected_code}]" in stderr
        assert expected_text in stderr
        assert "hunter2" not in stderr

    assert_join_fails("confirmation_required", "--yes", PGPASSWORD=password)
    assert_join_fails("sync_server_failed", "PGPASSWORD", "--yes")
    assert_join_fails("sync_server_failed", "password authentication failed", "--yes", PGPASSWORD="wrong")
    assert_join_fails("sync_server_failed", "does not exist", "--yes", url=f"{laptop.url}x", PGPASSWORD=password)
    assert_join_fails("sync_server_failed", "SSL", "--yes", url=f"{laptop.url}?sslmode=require", PGPASSWORD=password)
    assert_join_fails("invalid_argument", "--machine", "--yes", "--machine", "a b", PGPASSWORD=password)
    assert_join_fails("user_only", "GEMINI_CLI", "--yes", PGPASSWORD=password, GEMINI_CLI="1")
    for malformed_url in (
        f"host=127.0.0.1 port={laptop.proxy.port} password=hunter2",
        f"postgresql://team:hunter2/x@127.0.0.1:{laptop.proxy.port}/db",
        f"postgresql://team:hunter2?a=b@127.0.0.1:{laptop.proxy.port}/db",
    ):
        assert_join_fails("invalid_argument", "URL", "--yes", url=malformed_url)

    assert not laptop.get_sync_status()["is_shared"]
    assert "ncp sync join" in laptop.run_cli_expecting_success("sync", "status")
    assert laptop.get_cli_error_code("sync", "leave") == "not_shared"


def test_leave_stops_replication_and_rejoin_creates_no_duplicates(sync_cluster):
    first_machine = sync_cluster.add_machine("box")
    second_machine = sync_cluster.add_machine("box")
    first_machine.run_cli_expecting_success("remember", "Before.")
    sync_cluster.wait_until_synced()
    assert [machine["name"] for machine in second_machine.get_sync_status()["machines"]] == ["box", "box-2"]
    refusal = second_machine.get_cli_refusal("sync", "join", second_machine.url, "--name", "another", "--yes")
    assert refusal.code == "already_shared"
    assert "ncp sync leave" in refusal.message

    second_machine.run_cli_expecting_success("sync", "leave")
    first_machine.run_cli_expecting_success("remember", "Meanwhile, on the first.")
    second_machine.run_cli_expecting_success("remember", "Meanwhile, on the second.")
    sync_cluster.wait_until_synced(first_machine)
    assert len(first_machine.list_note_texts()) == 2
    assert second_machine.query_rows("SELECT count(*) FROM notes") == [(2,)]

    assert "box-2" in second_machine.join_project()
    sync_cluster.wait_until_synced()
    sync_cluster.assert_converged()
    assert sync_cluster.query_rows("SELECT count(*) FROM ncp.log") == [(3,)]


def test_projects_on_one_server_are_isolated(sync_cluster, laptop):
    laptop.join_project()
    devbox = sync_cluster.add_machine("devbox")
    shop_project = devbox.create_directory()
    devbox.join_project("shop", cwd=shop_project)

    devbox.run_cli_expecting_success("remember", "Of the shop.", cwd=shop_project)
    devbox.run_cli_expecting_success("remember", "Of payments.")

    wait_until(lambda: "Of the shop." in sync_cluster.read_log_text())
    sync_cluster.wait_until_synced(laptop)
    assert wait_until(laptop.list_note_texts) == ["Of payments."]


def test_role_without_permission_to_install_pgvector_can_sync(sync_cluster):
    machine = sync_cluster.add_machine("laptop", should_join=False, has_model=True)
    role = f"plain_{sync_cluster.database_name}"
    sync_cluster.query_rows(f"CREATE ROLE {role} LOGIN PASSWORD '{sync_cluster.server.password}'")
    sync_cluster.query_rows(f"CREATE SCHEMA ncp AUTHORIZATION {role}")
    machine.url = machine.url.replace("team@", f"{role}@")

    machine.join_project()
    machine.run_cli_expecting_success("remember", "It works without.")

    wait_until(lambda: sync_cluster.query_rows("SELECT 1 FROM ncp.log WHERE length(vector) = 384"))
    assert sync_cluster.query_rows("SELECT to_regclass('ncp.passages')") == [(None,)]


def test_newer_machine_migrates_server_and_older_machine_stops_syncing(sync_cluster):
    old_machine = sync_cluster.add_machine("old")
    new_machine = sync_cluster.add_machine("new", should_join=False)
    old_machine.run_cli_expecting_success("remember", "Before the upgrade.")
    sync_cluster.wait_until_synced(old_machine)

    new_machine.start_broker(setup=broker_faults.add_postgres_migration)
    new_machine.join_project()
    sync_cluster.wait_until_synced(new_machine)
    assert new_machine.list_note_texts() == ["Before the upgrade."]
    assert sync_cluster.query_rows("SELECT number FROM ncp.version") == [(3,)]

    old_machine.run_cli_expecting_success("remember", "After it.")
    wait_until(lambda: "version 3" in old_machine.run_cli_expecting_success("sync", "status"))
    assert old_machine.get_sync_status()["unsent"] == 1
