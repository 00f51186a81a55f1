"""The server's log keeps no redundant entry, and machines that are behind, new or restored still converge."""

from tests.support.cluster import wait_for_peer
from tests.support.environment import parse_message_ids, wait_until
from tests.support.git_repository import GitRepository

LARGE_TEXT = " ".join(f"Step {number} checks batch {number * 7}." for number in range(380))
REPEAT_COUNT = 50


def count_rows_by_kind(cluster):
    return dict(cluster.query_rows("SELECT kind, count(*) FROM ncp.log GROUP BY kind"))


def wait_until_compacted(cluster):
    """Wait until the log has no empty row but its last. Machines report their progress when they are notified."""
    empty_rows_sql = """
        SELECT 1 FROM ncp.log JOIN ncp.projects ON id = project
        WHERE (body IS NULL OR recipient IS NOT NULL) AND position < head
    """

    def is_compacted():
        cluster.query_rows("NOTIFY ncp_1")
        return not cluster.query_rows(empty_rows_sql)

    wait_until(is_compacted)


def test_repeats_add_one_reference_that_carries_their_state(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    offline_machine = sync_cluster.add_machine("offline")
    GitRepository.create_with_files(laptop.environment, {"pay.py": "LIMIT = 3\n"})
    laptop.run_cli_expecting_success("identity", "create", "--label", "writer")
    writer = laptop.start_agent("writer")
    writer.write_note(LARGE_TEXT)
    sync_cluster.wait_until_synced()
    initial_size = len(sync_cluster.read_all_tables())
    offline_machine.proxy.drop_connections()

    writer.write_note(LARGE_TEXT, files=["pay.py:1"])
    for _ in range(REPEAT_COUNT):
        writer.write_note(LARGE_TEXT)
    sync_cluster.wait_until_synced(laptop)
    wait_until_compacted(sync_cluster)

    assert len(LARGE_TEXT) > 10_000
    assert count_rows_by_kind(sync_cluster) == {"identity": 1, "note": 1, "repeat": 1}
    assert len(sync_cluster.read_all_tables()) - initial_size < 1000

    laptop.run_cli_expecting_success("remember", LARGE_TEXT)
    laptop.join_project()  # A join resends all local records.
    offline_machine.proxy.accept_connections()
    sync_cluster.add_machine("new")
    sync_cluster.wait_until_synced()

    assert count_rows_by_kind(sync_cluster)["note"] == 1
    sync_cluster.assert_converged()
    for machine in sync_cluster.machines:
        assert machine.query_rows("SELECT src FROM notes") == [("user_verified",)]
        assert machine.query_rows("SELECT path FROM note_files") == [("pay.py:1",)]
        assert machine.query_rows("SELECT path, line FROM file_references") == [("pay.py", 1)]
        assert machine.get_sync_status()["refused"] == 0
        assert "full sync" not in machine.home.log_file.read_text()


def test_disputes_mail_receipts_and_erased_records_leave_the_log(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    (writer,) = laptop.start_agents("writer")
    critics = devbox.start_agents("first", "second")
    address = wait_for_peer(critics[0], writer, laptop)
    text = "Refunds skip the queue."
    note_id = writer.write_note(text)
    erased_id = writer.write_note("This one is erased.", caused_by=note_id)
    writer.call_tool("ncp_record_outcome", success=False, chunk_ids=[erased_id])
    sync_cluster.wait_until_synced()

    for critic in critics:
        dissent_id = critic.send_whisper(address, "No.", type="dissent", ref=note_id)
        wait_until(lambda expected_id=dissent_id: expected_id in parse_message_ids(writer.read_inbox()))
        sync_cluster.wait_until_synced()
        backup_path = laptop.run_cli_json("backup")["file"]
        laptop.run_cli_expecting_success("remember", text)
        sync_cluster.wait_until_synced()
    laptop.run_cli_expecting_success("forget", erased_id, "--yes")
    sync_cluster.wait_until_synced()
    wait_until_compacted(sync_cluster)

    expected_counts = {"note": 1, "repeat": 1, "author": 2, "dispute": 1, "evidence": 2, "erasure": 2}
    assert count_rows_by_kind(sync_cluster) == expected_counts

    laptop.run_cli_expecting_success("restore", backup_path, "--yes")  # The note is disputed in the backup.
    laptop.get_status()
    sync_cluster.add_machine("new")
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    assert laptop.query_rows("SELECT id, src, is_disputed FROM notes") == [(note_id, "user_verified", 0)]


def test_note_that_was_rejected_unsigned_is_accepted_when_a_repeat_signs_it(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox", "[identity]\nrequire_signatures = true")
    writer = laptop.start_agent("writer")
    writer.write_note("Signed later.")
    sync_cluster.wait_until_synced()
    assert not devbox.list_note_texts()

    laptop.run_cli_expecting_success("identity", "create", "--label", "writer")
    writer.write_note("Signed later.")
    sync_cluster.wait_until_synced()

    sync_cluster.assert_converged()
    assert devbox.list_note_texts() == ["Signed later."]
