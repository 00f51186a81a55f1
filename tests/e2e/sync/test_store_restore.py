"""The restoration of a store whose project is shared."""

import shutil

import pytest

from tests.support.environment import wait_until


@pytest.mark.parametrize("scope", ["store", "project", "corrupt-store", "recreated-store"])
def test_project_that_joined_after_the_backup_stays_shared(sync_cluster, scope):
    devbox = sync_cluster.add_machine("devbox")
    laptop = sync_cluster.add_machine("laptop", should_join=False)
    laptop.run_cli_expecting_success("remember", "Before the backup.")
    backup_path = laptop.run_cli_json("backup")["file"]
    laptop.join_project()
    laptop.run_cli_expecting_success("remember", "Before the restore.")
    sync_cluster.wait_until_synced()
    laptop.run_cli_expecting_success("stop")
    if scope == "corrupt-store":
        laptop.home.store_file.write_bytes(b"corrupt" * 999)
    elif scope == "recreated-store":
        shutil.rmtree(laptop.home.store_file.parent)
        laptop.get_status()

    laptop.run_cli_expecting_success("restore", backup_path, "--yes", *(["--project"] if scope == "project" else []))
    laptop.run_cli_expecting_success("remember", "After the restore.")

    expected_texts = ["After the restore.", "Before the backup.", "Before the restore."]
    wait_until(lambda: laptop.list_note_texts() == devbox.list_note_texts() == expected_texts)


def test_project_that_left_after_the_backup_stays_unshared(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    laptop.run_cli_expecting_success("backup")
    laptop.run_cli_expecting_success("sync", "leave")

    laptop.run_cli_expecting_success("restore", "--yes")

    assert laptop.query_rows("SELECT project FROM shared_projects") == []


@pytest.mark.parametrize("options", [[], ["--project"]], ids=["store", "project"])
def test_server_does_not_deliver_acknowledged_message_again(sync_cluster, options):
    devbox = sync_cluster.add_machine("devbox")
    laptop = sync_cluster.add_machine("laptop")
    sender = devbox.start_agent("sender")
    receiver = laptop.start_agent("receiver")
    receiver.read_inbox()
    laptop.run_cli_expecting_success("backup")
    wait_until(lambda: "receiver" in sender.call_tool("ncp_peers"))
    sender.send_whisper("receiver", "Drop the table.", type="request")
    wait_until(lambda: "Drop the table." in receiver.read_inbox())
    receiver.read_inbox()
    wait_until(lambda: devbox.export_records(kind="delivery")[0]["state"] == "acknowledged")

    laptop.run_cli_expecting_success("restore", "--yes", *options)
    devbox.run_cli_expecting_success("remember", "This follows the message in the log.")
    wait_until(lambda: laptop.export_records(kind="note"))

    assert "Drop the table." not in receiver.read_inbox()
