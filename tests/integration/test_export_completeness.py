"""The refusal of incomplete exports, and the import of records that were erased after the export."""

import json

from tests.support.sample_data import populate_store


def test_truncated_export_is_refused_before_anything_is_stored(shared_environment):
    agent = shared_environment.start_agent("agent")
    old_id = agent.write_note("The limit is 100.")
    agent.write_note("The limit is 500.", supersedes=old_id)
    lines = shared_environment.run_cli_expecting_success("export").splitlines(keepends=True)
    assert json.loads(lines[-1]) == {"kind": "export_end", "records": len(lines) - 2}
    destination = shared_environment.create_directory()
    last_note_index = max(index for index, line in enumerate(lines) if json.loads(line)["kind"] == "note")
    export_path = destination / "export.jsonl"
    export_path.write_text("".join(lines[: last_note_index + 1]))

    assert shared_environment.get_cli_error_code("import", export_path, cwd=destination) == "export_incomplete"
    error_code = shared_environment.get_cli_error_code("import", "-", cwd=destination, stdin=export_path.read_bytes())
    assert error_code == "export_incomplete"
    assert shared_environment.export_records("--cwd", destination, kind="note") == []

    export_path.write_text("".join(lines))
    assert shared_environment.run_cli_json("import", export_path, cwd=destination)["imported"]["note"] == 2


def test_import_skips_erased_records_and_their_dependents(environment):
    note_id, _ = populate_store(environment)
    export_bytes = environment.run_cli_expecting_success("export", "--all").encode()
    (bob_chat,) = [chat for chat in environment.export_records(kind="chat") if chat["agent"] == "bob"]
    environment.run_cli_expecting_success("forget", note_id, "--yes")
    environment.run_cli_expecting_success("forget", bob_chat["address"], "--yes")

    result = environment.run_cli_json("import", "-", stdin=export_bytes)

    assert (result["imported"], result["errors"]) == ({}, [])
    assert result["erased"] > 2


def test_project_that_was_erased_as_a_whole_can_be_imported(environment):
    environment.run_cli_expecting_success("remember", "Worth keeping.")
    export_bytes = environment.run_cli_expecting_success("export").encode()
    environment.run_cli_expecting_success("forget", "--project", "--yes")

    assert environment.run_cli_json("import", "-", stdin=export_bytes)["imported"]["note"] == 1

    environment.run_cli_expecting_success("backup")
    environment.run_cli_expecting_success("restore", "--yes")
    assert len(environment.export_records(kind="note")) == 1
