"""Erasures and revocations outlive a restore of the server, and a period in which the project was not shared."""

import re

from tests.support.cluster import wait_for_peer
from tests.support.environment import parse_message_ids, parse_stored_note_id, wait_until

ERASED_MARKER = "Xanthippe"


def remember_note(machine, text):
    return parse_stored_note_id(machine.run_cli_expecting_success("remember", text))


def write_handoff(agent, goal):
    return re.search(r"handoff:(\S+)", agent.call_tool("ncp_handoff", goal=goal))[1]


def erase_records(machine, *record_ids):
    for record_id in record_ids:
        machine.run_cli_expecting_success("forget", record_id, "--yes")


def has_erased_text(machine):
    return ERASED_MARKER in machine.run_cli_expecting_success("export")


def test_machine_that_joined_after_erasure_repeats_it_on_restored_server(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    offline_machine = sync_cluster.add_machine("offline")
    identity_id = laptop.run_cli_expecting_success("identity", "create", "--label", "writer").strip()
    writer = laptop.start_agent("writer")
    writer.write_note("The office is in Leeds.")
    note_id = writer.write_note(f"The office is in {ERASED_MARKER}.")
    writer.call_tool("ncp_record_outcome", success=False, chunk_ids=[note_id], note=f"{ERASED_MARKER} is no town.")
    handoff_id = write_handoff(writer, f"Leave {ERASED_MARKER}.")
    sync_cluster.wait_until_synced()
    offline_machine.proxy.drop_connections()
    sync_cluster.back_up_server()
    erase_records(laptop, note_id, handoff_id)
    laptop.run_cli_expecting_success("identity", "revoke", identity_id)
    sync_cluster.wait_until_synced(laptop)
    witness = sync_cluster.add_machine("witness")
    sync_cluster.wait_until_synced(witness)
    laptop.proxy.drop_connections()

    sync_cluster.restore_server()
    wait_until(lambda: ERASED_MARKER not in sync_cluster.read_all_tables())
    sync_cluster.wait_until_synced(witness)
    witness.proxy.drop_connections()
    offline_machine.proxy.accept_connections()
    offline_machine.join_project()  # A join resends all local records.
    new_machine = sync_cluster.add_machine("new")
    sync_cluster.wait_until_synced(offline_machine, new_machine)

    assert ERASED_MARKER not in sync_cluster.read_all_tables()
    for machine in sync_cluster.machines:
        assert machine.list_note_texts() == ["The office is in Leeds."]
        assert not has_erased_text(machine)
        assert machine.query_rows("SELECT id FROM identities WHERE revoked_at") == [(identity_id,)]
        assert not machine.query_rows("SELECT 1 FROM notes WHERE signer IS NOT NULL")


def test_restore_under_open_connections_is_detected_and_redelivers_only_lost_mail(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    (sender,) = laptop.start_agents("sender")
    (recipient,) = devbox.start_agents("recipient")
    address = wait_for_peer(sender, recipient, devbox)
    note_id = remember_note(laptop, f"The office is in {ERASED_MARKER}.")
    devbox.proxy.drop_connections()
    erased_message_id = sender.send_whisper(address, f"Go to {ERASED_MARKER}.")
    sync_cluster.wait_until_synced(laptop)
    sync_cluster.query_rows("""
        CREATE TABLE log_backup AS
        SELECT project, position, at, machine, writer, recipient, kind, subject, key, body FROM ncp.log
    """)
    devbox.proxy.accept_connections()
    assert parse_message_ids(recipient.read_inbox(wait_seconds=30)) == [erased_message_id]
    erase_records(devbox, note_id, erased_message_id)
    sync_cluster.wait_until_synced()
    devbox.proxy.drop_connections()
    lost_message_id = sender.send_whisper(address, "Go to York.")
    sync_cluster.wait_until_synced(laptop)

    sync_cluster.query_rows("""
        UPDATE ncp.projects SET head = (SELECT max(position) FROM log_backup);
        DELETE FROM ncp.log;
        INSERT INTO ncp.log (project, position, at, machine, writer, recipient, kind, subject, key, body)
        SELECT * FROM log_backup
    """)
    remember_note(laptop, "After the restore.")
    wait_until(lambda: "After the restore." in sync_cluster.read_log_text())
    assert f"office is in {ERASED_MARKER}" not in sync_cluster.read_log_text()
    devbox.proxy.accept_connections()

    assert parse_message_ids(recipient.read_inbox(wait_seconds=30)) == [lost_message_id]
    sync_cluster.wait_until_synced()
    assert laptop.list_note_texts() == devbox.list_note_texts() == ["After the restore."]
    assert not has_erased_text(devbox)


def test_records_erased_after_leaving_are_erased_everywhere_by_next_join(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    devbox = sync_cluster.add_machine("devbox")
    (writer,) = laptop.start_agents("writer")
    (reader,) = devbox.start_agents("reader")
    remember_note(laptop, "The office is in Leeds.")
    note_id = writer.write_note(f"The office is in {ERASED_MARKER}.")
    writer.call_tool("ncp_record_outcome", success=False, chunk_ids=[note_id], note=f"{ERASED_MARKER} is no town.")
    handoff_id = write_handoff(writer, f"Leave {ERASED_MARKER}.")
    whisper_id = writer.send_whisper(wait_for_peer(writer, reader, devbox), f"Go to {ERASED_MARKER}.")
    sync_cluster.wait_until_synced()

    laptop.run_cli_expecting_success("sync", "leave")
    erase_records(laptop, note_id, handoff_id, whisper_id)
    erase_records(laptop, writer.write_note("Never shared.", chunk_id="never-shared"))
    assert has_erased_text(devbox)
    laptop.join_project()
    sync_cluster.wait_until_synced()

    for machine in sync_cluster.machines:
        assert machine.list_note_texts() == ["The office is in Leeds."]
        assert not has_erased_text(machine)
    server_text = sync_cluster.read_all_tables()
    assert ERASED_MARKER not in server_text
    assert "never-shared" not in server_text
