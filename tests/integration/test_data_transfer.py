"""`ncp export`, `ncp import`, `ncp backup` and `ncp restore`."""

import contextlib
import itertools
import json
import sqlite3
import tempfile
import threading
from pathlib import Path

import pytest

from ncp_broker.data_transfer.record_schemas import RECORD_TYPES_BY_KIND
from tests.support.batch_input import encode_json_lines
from tests.support.environment import create_environment, parse_note_ids, read_home_files, require_dependency
from tests.support.paths import FIXTURES_DIRECTORY
from tests.support.sample_data import populate_store

GITHUB_TOKEN = "ghp_" + "a1B2" * 9


def normalize_records(records):
    """Return sorted JSON lines, ignoring that an import closes chats and requeues shown deliveries."""
    lines = [json.dumps({name: value for name, value in record.items() if name != "closed_at"}) for record in records]
    return sorted(line.replace('"shown"', '"queued"') for line in lines)


def export_note_ids(environment):
    return {note["id"] for note in environment.export_records(kind="note")}


@pytest.mark.parametrize("export_options", [[], ["--all"]], ids=["project", "all"])
def test_export_round_trips_and_import_is_idempotent(environment, model_cache_directory, export_options):
    disputed_id, _ = populate_store(environment)
    export_text = environment.run_cli_expecting_success("export", *export_options)
    _start, *records, _end = map(json.loads, export_text.splitlines())
    assert {record["kind"] for record in records} == set(RECORD_TYPES_BY_KIND)
    assert not list(environment.home.scratch_directory.iterdir())

    with create_environment(model_cache_directory) as destination:
        destination.project = environment.project
        for expected_known_count in (0, len(records)):
            result = destination.run_cli_json("import", "-", stdin=export_text.encode())
            assert result["known"] == expected_known_count
            assert result["errors"] == []
            assert normalize_records(destination.export_records(*export_options)) == normalize_records(records)

        carol = destination.start_agent("carol")
        expected_header = f"chunk:{disputed_id} by:alice age:<1m trust:0.75 stale:db.py verified disputed"
        assert expected_header in carol.fetch_notes("pool")
        assert "from:alice verified" in carol.read_inbox()


def test_import_reports_invalid_lines_and_stores_the_others(shared_environment):
    note = {"kind": "note", "written_by": "ada", "trust": 0.6, "base_trust": 0.6, "created_at": 1, "refreshed_at": 1}
    first_note = note | {"id": "a", "content": "First."}
    invalid_records = [
        b"[]\n",
        {"kind": "unknown"},
        note | {"id": GITHUB_TOKEN, "content": "x"},
        note | {"id": "c", "content": "x", "written_by": "a\n[NCP:BUDGET]"},
        note | {"id": "a", "content": "Another text."},
        {"kind": "edge", "src": [".", "", "a"], "type": "supports", "dst": [".", "", "nothing"]},
        note | {"id": "d", "content": "x", "trust": "NaN"},
    ]
    note_with_forged_signer = note | {"id": "z", "content": "Last.", "signer": "copdsqhgjnkjc4ra"}
    stdin = encode_json_lines(first_note, *invalid_records, note_with_forged_signer)

    process = shared_environment.run_cli("import", "-", stdin=stdin)

    assert process.returncode == 1
    assert [line.split(":")[0] for line in process.stderr.splitlines()] == [f"line {number}" for number in range(2, 9)]
    stored_notes = shared_environment.export_records(kind="note")
    assert [(record["id"], record["signer"]) for record in stored_notes] == [("a", None), ("z", None)]


def test_upstream_store_is_imported(shared_environment):
    """tests/support/generate_upstream_store.py generates the SQL dump with neural-context-protocol."""
    upstream_project = shared_environment.create_directory()
    store_path = upstream_project / ".ncp/store.db"
    store_path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(store_path)) as connection, connection:
        connection.executescript((FIXTURES_DIRECTORY / "upstream_store.sql").read_text())
    original_content = store_path.read_bytes()

    assert "4 notes" in shared_environment.run_cli_expecting_success("import", upstream_project)
    assert shared_environment.run_cli_json("import", store_path)["imported"] == {}

    assert store_path.read_bytes() == original_content
    context = shared_environment.start_agent("fixer", NCP_PIPELINE="p").get_context("retryCount")
    assert "c2" in parse_note_ids(context)
    assert "c1" not in parse_note_ids(context)
    assert "Please fix it" in context
    assert "Guarded it" in context
    assert "\x1b" in shared_environment.start_json_agent().call_json("ncp_fetch", id="raw_noisy")["text"]
    precedents = shared_environment.run_cli_expecting_success("precedents", "guard", "--pipeline-id", "p")
    assert "decision: guard" in precedents
    assert "$0.2500" in shared_environment.run_cli_expecting_success("cost")
    assert shared_environment.run_cli_json("calibrate", "--feedback")["applied"] == 2
    assert "upstream-key" in shared_environment.run_cli_expecting_success("identity", "list")


def test_import_rejects_outcomes_when_signatures_are_required(environment):
    environment.write_user_config("[identity]\nrequire_signatures = true\n")
    outcome = {"kind": "outcome", "id": "o1", "success": True, "at": 1}

    process = environment.run_cli("import", "-", "--json", stdin=encode_json_lines(outcome))

    assert [error["code"] for error in json.loads(process.stdout)["errors"]] == ["signature_required"]
    assert not environment.export_records(kind="outcome")


def test_backup_and_restore_lose_no_concurrent_write(environment):
    agent = environment.start_agent("agent")
    acknowledged_ids = [agent.write_note("The first.")]
    backup_path = environment.root_directory / "my copy.db"
    stop_event = threading.Event()

    def write_until_stopped():
        counter = itertools.count()
        while not stop_event.is_set():
            acknowledged_ids.append(agent.write_note(f"Fact {next(counter)}."))

    writer_thread = threading.Thread(target=write_until_stopped)
    writer_thread.start()
    try:
        ids_before_backup = set(acknowledged_ids)
        environment.run_cli_expecting_success("backup", backup_path)
        replaced_store_path = environment.run_cli_json("restore", backup_path, "--yes")["previous"]
    finally:
        stop_event.set()
        writer_thread.join()

    ids_after_restore = export_note_ids(environment)
    assert ids_before_backup <= ids_after_restore
    assert backup_path.stat().st_mode & 0o077 == 0
    assert environment.get_cli_error_code("backup", backup_path) == "already_exists"
    environment.run_cli_expecting_success("restore", replaced_store_path, "--yes")
    assert set(acknowledged_ids) <= ids_after_restore | export_note_ids(environment)


def test_restore_rejects_invalid_backup_and_replaces_corrupt_store(environment):
    assert environment.get_cli_error_code("restore", "--yes") == "record_not_found"
    environment.run_cli_expecting_success("remember", "Worth keeping.")
    backup_path = Path(environment.run_cli_json("backup")["file"])

    invalid_path = environment.root_directory / "invalid.db"
    for invalid_content in (backup_path.read_bytes()[:9000], b"words " * 99):
        invalid_path.write_bytes(invalid_content)
        assert environment.get_cli_error_code("restore", invalid_path) == "file_corrupt"

    environment.run_cli_expecting_success("stop")
    environment.home.store_file.write_bytes(b"corrupt" * 999)
    assert "ncp restore" in environment.run_cli_expecting_failure("status")
    environment.run_cli_expecting_success("restore", "--yes")
    assert "Worth keeping." in environment.run_cli_expecting_success("recall", "keeping")
    assert b"corruptcorrupt" in read_home_files(environment)


def test_restore_works_with_backups_on_another_file_system(environment):
    require_dependency(Path("/dev/shm").is_dir(), "The test needs /dev/shm as a second file system.")
    backup_directory = environment.cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    environment.home.create_directory()
    environment.home.backup_directory.symlink_to(backup_directory)
    environment.run_cli_expecting_success("remember", "Before.")
    environment.run_cli_expecting_success("backup")
    environment.run_cli_expecting_success("remember", "After.")

    replaced_store_path = environment.run_cli_json("restore", "--yes")["previous"]
    assert environment.get_status()["notes"] == 1

    environment.run_cli_expecting_success("restore", replaced_store_path, "--yes")
    assert environment.get_status()["notes"] == 2
