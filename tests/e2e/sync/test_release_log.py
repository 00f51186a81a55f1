"""The current version reads the PostgreSQL log of release 0.1.0, and writes the same entries."""

import json

import pytest

from tests.support import release_fixtures
from tests.support.environment import wait_until
from tests.support.release_fixtures import parse_json_lines, read_fixture_text

ENTRY_KINDS = {
    *("identity", "note", "vector", "edge", "dispute", "outcome", "evidence", "erasure", "message", "receipt"),
    "taking",
}
# Timestamps that a machine derives from its own clock when it reads the log, by record kind.
LOCAL_TIME_FIELDS = {"chat": {"created_at", "opened_at", "seen_at", "closed_at"}, "message": {"created_at"}}


@pytest.fixture
def release_cluster(sync_cluster):
    """Return a cluster whose database has the release's schema and log."""
    sync_cluster.query_rows(read_fixture_text("sync_log.sql"))
    # The release's machines are offline, whatever the date on the server is.
    sync_cluster.query_rows("UPDATE ncp.machines SET seen_at = now() - interval '1 day'")
    return sync_cluster


def list_log_entries(cluster):
    """Return the log's entries in order, in the form of `store_log_entries.jsonl`."""
    sql = """
        SELECT json_build_object(
            'kind', kind, 'machine', machine, 'recipient', recipient, 'subject', subject,
            'key', encode(key, 'hex'), 'body', body, 'vector', encode(vector, 'hex')
        ) FROM ncp.log ORDER BY position
    """
    return [entry for (entry,) in cluster.query_rows(sql)]


def remove_redundant_entries(entries):
    """Omit the empty entries, and each dispute that a later one replaces."""
    last_disputes = {entry["subject"]: entry for entry in entries if entry["kind"] == "dispute"}
    return [
        entry
        for entry in entries
        if entry["body"] and (entry["kind"] != "dispute" or entry is last_disputes[entry["subject"]])
    ]


def add_release_machine(cluster, *, is_connected):
    """Add the machine `laptop` with the release's store and membership, and start its broker."""
    machine = cluster.add_machine("laptop", should_join=False)
    release_fixtures.install_store(machine.environment)
    memberships = json.loads(release_fixtures.load_fixture_json("home_files.json")[".ncp/sync.json"])
    for membership in memberships["projects"].values():
        url = machine.url if is_connected else f"{machine.url}_missing"
        membership |= {"url": url, "password": cluster.server.password}
    release_fixtures.write_home_files(machine.environment, {".ncp/sync.json": json.dumps(memberships)})
    release_fixtures.start_broker_at_fixture_time(machine.environment)
    return machine


def remove_local_times(records):
    return [
        {name: value for name, value in record.items() if name not in LOCAL_TIME_FIELDS.get(record["kind"], ())}
        for record in records
    ]


def test_fixtures_cover_every_entry_kind(release_cluster):
    assert {entry["kind"] for entry in list_log_entries(release_cluster) if entry["body"]} == ENTRY_KINDS
    assert {entry["kind"] for entry in parse_json_lines(read_fixture_text("store_log_entries.jsonl"))} == ENTRY_KINDS


def test_new_machine_receives_every_record(release_cluster):
    entries = list_log_entries(release_cluster)
    machine = release_cluster.add_machine("newcomer", should_join=False)
    release_fixtures.start_broker_at_fixture_time(machine.environment)
    machine.join_project()
    release_cluster.wait_until_synced()

    expected_records = parse_json_lines(read_fixture_text("new_machine_export.jsonl"))
    assert remove_local_times(machine.export_records()) == remove_local_times(expected_records)
    expected_vectors = {entry["vector"] for entry in entries if entry["vector"]}
    assert {vector.hex() for (vector,) in machine.query_rows("SELECT vector FROM vectors")} == expected_vectors
    assert machine.get_sync_status()["refused"] == 0
    assert list_log_entries(release_cluster) == entries


def test_recipient_receives_message_that_waits_in_log(release_cluster):
    # The machine `devbox` was disconnected before it read a message and two receipts that are addressed to it.
    ((machine_id,),) = release_cluster.query_rows("SELECT id FROM ncp.machines WHERE name = 'devbox'")
    entries = [entry for entry in list_log_entries(release_cluster) if entry["recipient"] == machine_id]
    (body,) = [entry["body"] for entry in entries if entry["kind"] == "message" and entry["body"]]
    machine = release_cluster.add_machine("devbox", should_join=False)
    release_fixtures.write_home_files(machine.environment, {".ncp/sync.json": json.dumps({"machine": machine_id})})
    release_fixtures.start_broker_at_fixture_time(machine.environment)
    recipient = {"kind": "chat", "key": "builder", "address": body["to"], "agent": "builder"}
    recipient |= dict.fromkeys(LOCAL_TIME_FIELDS["chat"], release_fixtures.get_creation_time())
    machine.run_cli_expecting_success("import", "-", stdin=json.dumps(recipient).encode())
    machine.join_project()
    release_cluster.wait_until_synced()

    (message,) = machine.start_json_agent("builder").call_json("ncp_inbox")["messages"]
    assert (message["id"], message["text"]) == (body["id"], body["text"])
    assert message["address"] == f"{body['sender']['address']}.laptop"
    assert machine.get_sync_status()["refused"] == 0


def test_release_store_writes_same_entries_to_empty_log(sync_cluster):
    add_release_machine(sync_cluster, is_connected=False).join_project()
    sync_cluster.wait_until_synced()
    # The keys are digests of the entries. If they differed, a machine that joins again would store duplicates.
    release_entries = parse_json_lines(read_fixture_text("store_log_entries.jsonl"))
    *entries, last_entry = remove_redundant_entries(list_log_entries(sync_cluster))
    assert entries == remove_redundant_entries(release_entries)
    # The release held this vector from another machine in a staging table, from which it sent nothing.
    assert (last_entry["kind"], last_entry["body"]["note"][1]) == ("vector", "from-devbox")


def test_upgraded_machine_resumes_log_and_sends_pending_changes(release_cluster):
    old_entries = list_log_entries(release_cluster)
    machine = add_release_machine(release_cluster, is_connected=True)
    release_cluster.wait_until_synced()

    new_entries = list_log_entries(release_cluster)[len(old_entries) :]
    assert {entry["kind"] for entry in new_entries} == ENTRY_KINDS - {"vector"}
    release_entries = parse_json_lines(read_fixture_text("store_log_entries.jsonl"))
    assert not [entry for entry in new_entries if entry not in release_entries]
    assert "erased while the server is unreachable" not in release_cluster.read_log_text()
    assert machine.get_sync_status()["refused"] == 0


def test_upgrade_removes_repeated_copies_and_heartbeats_of_release(release_cluster):
    copy_note_sql = """
        INSERT INTO ncp.log (project, position, at, machine, writer, kind, subject, body)
        SELECT project, head + number, at, machine, writer, kind, subject,
               regexp_replace(body::text, '"refreshed_at":[^,]*', '"refreshed_at":' || 1900000000 + number)::json
        FROM ncp.log, ncp.projects, generate_series(1, 50) AS number WHERE kind = 'note' AND body ->> 'id' = 'ttl';
        UPDATE ncp.projects SET head = head + 50;
        UPDATE ncp.machines SET chats = '[{"address": "a-1", "agent": "a", "title": "PRIVATE task"}]'
    """
    release_cluster.query_rows(copy_note_sql)

    machine = release_cluster.add_machine("newcomer")
    release_cluster.wait_until_synced()

    assert release_cluster.query_rows("SELECT count(*) FROM ncp.log WHERE body ->> 'id' = 'ttl'") == [(2,)]
    assert machine.query_rows("SELECT refreshed_at FROM notes WHERE id = 'ttl'") == [(1_900_000_050,)]
    assert "PRIVATE" not in repr(release_cluster.query_rows("SELECT chats FROM ncp.machines"))


def test_erasures_made_by_release_are_sent_again_to_emptied_server(release_cluster):
    erasures_sql = "SELECT subject FROM ncp.log WHERE kind = 'erasure' ORDER BY subject"
    machine = add_release_machine(release_cluster, is_connected=True)
    release_cluster.wait_until_synced()
    expected_subjects = release_cluster.query_rows(erasures_sql)
    machine.proxy.drop_connections()

    release_cluster.query_rows("DELETE FROM ncp.projects")
    machine.proxy.accept_connections()

    assert len(expected_subjects) > 1
    wait_until(lambda: release_cluster.query_rows(erasures_sql) == expected_subjects)
