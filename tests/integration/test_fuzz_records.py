"""Fuzz tests of imported records and sync log entries. Each is stored or rejected, and the store stays readable."""

import asyncio
import contextlib
import json
import secrets

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncp_broker.settings import Settings
from ncp_broker.store import projects
from ncp_broker.store.database import Store
from ncp_broker.sync import incoming, outbox, outgoing, shared_projects
from ncp_broker.sync.entries import LogEntry, LogPage, SyncMachine
from ncp_broker.sync.shared_projects import LogCursor
from ncp_sidecar import jsonrpc
from ncp_sidecar.home_paths import HomePaths
from tests.support.environment import create_environment
from tests.support.json_mutation import generate_mutations, parse_strict_json
from tests.support.sample_data import populate_store
from tests.support.socket_client import BrokerSocketClient

READ_OPERATIONS = "status cost viz graph reputation team conversations messages notes board opinions".split()
REMOTE_MACHINE = SyncMachine(id="remote", name="remote", chats_json="[]", seconds_since_heartbeat=0)


class RollbackError(Exception):
    """Raised to roll back the enclosing transaction."""


@pytest.fixture(scope="module")
def client(model_cache_directory):
    """Provide a client of a broker whose store has records of every kind."""
    with create_environment(model_cache_directory) as environment:
        populate_store(environment)
        environment.wait_until_embedded()
        environment.run_cli_expecting_success("config", "embedding.enabled", "false")
        yield BrokerSocketClient(environment)


@pytest.fixture(scope="module")
def valid_records(client):
    return client.environment.export_records()


@pytest.fixture(scope="module")
def store_copy(client, tmp_path_factory):
    """Provide an in-process copy of the broker's store."""
    home = HomePaths(tmp_path_factory.mktemp("home"))
    home.store_file.parent.mkdir()
    assert "isError" not in client.call_tool("backup", to=home.store_file.as_uri())
    with contextlib.closing(Store(home)) as store:
        yield store


@pytest.fixture(scope="module")
def valid_entries(store_copy):
    """At least one log entry of each kind."""

    def share_projects(db):
        project_id = db.execute("SELECT min(project) FROM turns").get
        outbox.start_full_sync(db, project_id)
        outbox.start_full_sync(db, projects.register_project(db, "/empty"))
        chat_address = db.execute("SELECT address FROM chats LIMIT 1").get
        return outgoing.build_outgoing_batch(db, project_id, REMOTE_MACHINE.id).entries, chat_address

    outgoing_entries, chat_address = asyncio.run(store_copy.run_write_transaction(share_projects))
    entries = [entry._replace(body=json.loads(entry.body_json)) for entry in outgoing_entries]
    message = next(entry.body for entry in entries if entry.kind == "message")
    note_key = next(entry.body["note"] for entry in entries if entry.kind == "vector")
    ask_fields = {"id": "m" + "1" * 15, "to": chat_address, "type": "ask", "detail": "question", "ttl": 9}
    entries += [
        LogEntry("message", message | ask_fields),
        LogEntry("receipt", {"message": message["id"], "to": "bob", "state": "gone"}),
        LogEntry("taking", {"message": message["id"], "taker": message["sender"], "is_waiting": False}),
        LogEntry("edge", {"src": note_key, "type": "supersedes", "dst": note_key, "weight": 1}),
        LogEntry("dispute", {"note": note_key, "is_disputed": True}),
        LogEntry("erasure", {"note": note_key, "outcome": ["o", 1], "message": [message["id"]]}),
    ]
    assert {entry.kind for entry in entries} == set(incoming.HANDLER_TYPES_BY_KIND)
    return entries


def serialize_with_new_ids(records, valid_records):
    """Return `records` as JSON lines with new chat addresses and message IDs, which must be unique in a store."""
    addresses = [record["address"] for record in valid_records if record["kind"] == "chat"]
    message_ids = [record["id"] for record in valid_records if record["kind"] == "message"]
    text = "\n".join(map(json.dumps, records))
    for old_id in addresses + message_ids:
        text = text.replace(f'"{old_id}"', f'"{old_id[0]}{secrets.token_hex(5)}"')
    return text.split("\n")


@settings(max_examples=10)
@given(data=st.data())
def test_store_is_readable_after_import_of_mutated_records(client, valid_records, data):
    records = list(valid_records)
    mutated_indexes = data.draw(st.sets(st.sampled_from(range(len(records))), min_size=6, max_size=6))
    for index in sorted(mutated_indexes):
        records[index] = data.draw(generate_mutations(records[index]))
    client.environment.project = client.environment.create_directory()

    result = client.call_tool("import", lines=serialize_with_new_ids(records, valid_records))["structuredContent"]

    assert sum(result["imported"].values()) + result["known"] + len(result["errors"]) == len(records)
    for operation_name in READ_OPERATIONS:
        assert "isError" not in client.call_tool(operation_name)
    client.call_tool("calibrate", feedback=True)
    client.call_tool("consolidate")
    for agent_name in ("bob", "carol"):
        assert "isError" not in client.call_tool("ncp_get_context", task="pool", agent_id=agent_name)
    assert not client.read_logged_tracebacks()


def test_import_rejects_invalid_transcript_state_and_accepts_empty_project_root(client, valid_records):
    chat = next(record for record in valid_records if record["kind"] == "chat")
    note = next(record for record in valid_records if record["kind"] == "note")
    lines = [json.dumps(chat | {"reading": {"offsets": []}}), json.dumps(note | {"project": ""})]

    result = client.call_tool("import", lines=lines)["structuredContent"]

    assert result["imported"] == {"note": 1}
    ((line_index, error_message, _code),) = result["errors"]
    assert line_index == 0
    assert "`reading`" in error_message


@given(data=st.data())
def test_mutated_log_entry_is_applied_or_rejected(store_copy, valid_entries, data):
    entry = data.draw(st.sampled_from(valid_entries))
    entry = entry._replace(body=data.draw(generate_mutations(entry.body)))
    decoded_body = jsonrpc.decode_frame(entry.body_json.encode())  # The PostgreSQL client decodes it the same way.
    entry = entry._replace(body=decoded_body if isinstance(decoded_body, dict) else {}, machine_id=REMOTE_MACHINE.id)
    page = LogPage([entry], LogCursor(), machines=[REMOTE_MACHINE])
    parsed_entries = incoming.parse_log_page(page, "local")

    def apply_and_roll_back(db):
        for project_id in shared_projects.get_shared_project_uids(db):
            incoming.list_erasure_targets(db, project_id, parsed_entries)
            incoming.apply_entries(db, project_id, Settings(), parsed_entries)
            assert shared_projects.get_rejection_summary(db, project_id).rejected_count <= 1
        assert all(parse_strict_json(nmp_json) for (nmp_json,) in db.execute("SELECT nmp FROM messages"))
        raise RollbackError

    with pytest.raises(RollbackError):
        asyncio.run(store_copy.run_write_transaction(apply_and_roll_back))
