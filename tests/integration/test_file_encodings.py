"""The encodings and line formats of batch and import files. `test_settings` and `test_connect` cover config files."""

import json

import pytest

# Valid both as a batch operation and as an export record.
NOTE_RECORD = {
    "op": "write_memory",
    "kind": "note",
    "id": "n1",
    "content": "Le café",
    "written_by": "zoé",
    "trust": 0.5,
    "base_trust": 0.5,
    "created_at": 1,
    "refreshed_at": 1,
}
NOTE_LINE = json.dumps(NOTE_RECORD, ensure_ascii=False)


@pytest.mark.parametrize("command", ["batch", "import"])
def test_byte_order_mark_comments_and_blank_lines_are_ignored(shared_environment, command):
    file_content = f"# Mes données\r\n\r\n  // to keep\r\n {NOTE_LINE} ".encode("utf-8-sig")

    shared_environment.run_cli_expecting_success(command, "-", stdin=file_content)

    (note,) = shared_environment.export_records(kind="note")
    assert note["content"] == "Le café"
    assert note["written_by"] == "zoé"


def test_unreadable_lines_are_reported_with_number_and_cause(shared_environment):
    file_content = b"\n".join([f"[{NOTE_LINE}]".encode(), b'{"kind": "note" "id": 1}', NOTE_LINE.encode("cp1252")])

    json_result = shared_environment.run_cli("import", "-", "--json", stdin=file_content)
    text_result = shared_environment.run_cli("import", "-", stdin=file_content)

    errors = json.loads(json_result.stdout)["errors"]
    expected_errors = [(1, "invalid_json"), (2, "invalid_json"), (3, "invalid_encoding")]
    assert [(error["line"], error["code"]) for error in errors] == expected_errors
    assert text_result.returncode == 1
    array_error, syntax_error, encoding_error = text_result.stderr.splitlines()
    assert array_error.startswith("line 1:")
    assert "array" in array_error
    assert "column 17" in syntax_error
    assert "UTF-8" in encoding_error
