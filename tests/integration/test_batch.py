"""`ncp batch` and `ncp consolidate`."""

import codecs
import json

from tests.support.batch_input import build_write_operation, encode_json_lines, run_batch
from tests.support.environment import parse_note_ids

GITHUB_TOKEN = "ghp_" + "a1B2" * 9
OPERATIONS_WITH_INVALID_THIRD = [
    build_write_operation("One."),
    {"op": "emit_whisper", "to": "a", "payload": "x"},
    build_write_operation("Two.", layer="none"),
    build_write_operation("Three."),
]


def test_failed_line_does_not_affect_other_lines(shared_environment):
    first_line = encode_json_lines(build_write_operation("The pool has 8 slots.", chunk_id="c1"))

    results = run_batch(
        shared_environment,
        codecs.BOM_UTF8 + first_line.replace(b"\n", b"\r\n\r\n"),
        b"{broken\n",
        build_write_operation(f"The key is {GITHUB_TOKEN}"),
        build_write_operation("Another text.", chunk_id="c1"),
        b'{"op": "write_memory", "content": "caf\xe9"}\n',
        build_write_operation("The pool has 9 slots.", supersedes="c1", written_by="ada"),
        {"op": "hook"},
        {"op": "emit_whisper", "from_agent": "ada", "to": "bo", "whisper_type": "nudge", "payload": "Hello."},
        {"op": "query", "text": "pool slots"},
        {"op": "consolidate"},
        {"op": "calibrate"},
        {"op": "record_outcome", "success": True, "chunk_ids": ["c1"]},
        {"op": "status"},
    )

    assert {result["line"]: result["code"] for result in results if not result["ok"]} == {
        3: "invalid_json",
        4: "secret_detected",
        5: "already_exists",
        6: "invalid_encoding",
        8: "unknown_operation",
    }
    assert GITHUB_TOKEN not in str(results)
    assert results[0] == {"op": "write_memory", "ok": True, "written": True, "chunk_id": "c1", "line": 1}
    (query_result,) = [result for result in results if result["op"] == "query"]
    assert [(note["content"], note["base_trust"]) for note in query_result["results"]] == [
        ("The pool has 9 slots.", 0.7)
    ]
    assert results[-1]["notes"] == 2
    assert "from:ada t:nudge" in shared_environment.start_agent("bo").read_inbox()
    assert [note["written_by"] for note in shared_environment.export_records(kind="note")] == ["batch_agent", "ada"]


def test_dry_run_validates_lines_and_stores_nothing(shared_environment):
    results = run_batch(shared_environment, *OPERATIONS_WITH_INVALID_THIRD, options=["--dry-run"])

    assert [result["ok"] for result in results] == [True, True, False, True]
    assert not shared_environment.export_records(kind="note")
    assert not shared_environment.export_records(kind="message")


def test_stop_on_error_skips_later_lines(shared_environment):
    results = run_batch(shared_environment, *OPERATIONS_WITH_INVALID_THIRD, options=["--stop-on-error"])

    assert len(results) == 3
    assert len(shared_environment.export_records(kind="note")) == 1


def test_utf16_input_is_rejected(shared_environment):
    utf16_input = json.dumps(build_write_operation("One.")).encode("utf-16")

    refusal = shared_environment.get_cli_refusal("batch", stdin=utf16_input)

    assert refusal.code == "invalid_encoding"
    assert "UTF-16" in refusal.message


def test_oversized_line_is_rejected(shared_environment):
    results = run_batch(shared_environment, b"x" * (8 << 20) + b"\n", build_write_operation("After."))

    assert results[0]["code"] == "limit_exceeded"


def test_output_cannot_overwrite_input(shared_environment):
    input_path = shared_environment.project / "ops.jsonl"
    content = encode_json_lines(build_write_operation("The pool has 8 slots."))
    input_path.write_bytes(content)

    refusal = shared_environment.get_cli_refusal("batch", input_path, "--output", input_path)

    assert refusal.code == "invalid_argument"
    assert "--output" in refusal.message
    assert input_path.read_bytes() == content


def test_consolidate_merges_only_duplicates_and_can_be_undone(shared_environment):
    duplicates = ["The timeout is 30s.", "the  timeout is 30s", "Note: Timeout is 30s!", "The timeout is 30s."]
    distinct = ["The timeout is 60s.", "The timeout is not 30s.", "Is the timeout 30s?", "Use -d here", "Use -D here"]
    texts_by_id = {f"c{index}": text for index, text in enumerate(duplicates + distinct)}
    operations = [build_write_operation(text, chunk_id=note_id) for note_id, text in texts_by_id.items()]
    run_batch(shared_environment, *operations, build_write_operation(duplicates[0], pipeline_id="p"))
    agent = shared_environment.start_agent("agent")

    def list_merged_ids():
        return [note_id for note_id in texts_by_id if "merged_into:c3" in agent.fetch_notes(id=note_id)]

    preview = shared_environment.run_cli_json("consolidate", "--dry-run")
    assert (preview["dry_run"], preview["merged"], preview["scanned"]) == (True, 3, 10)
    assert not list_merged_ids()

    assert "3 of 10" in shared_environment.run_cli_expecting_success("consolidate")
    assert list_merged_ids() == ["c0", "c1", "c2"]
    assert shared_environment.get_status()["merged"] == 3

    assert shared_environment.run_cli_json("consolidate")["merged"] == 0
    assert shared_environment.run_cli_json("consolidate", "--undo")["restored"] == 3
    assert not list_merged_ids()

    # A correction of one merged note still hides the whole group after the merge is undone.
    shared_environment.run_cli_expecting_success("consolidate")
    agent.write_note("It is 45s now.", supersedes="c1")
    shared_environment.run_cli_expecting_success("consolidate", "--undo")
    assert {"c0", "c1", "c2", "c3"}.isdisjoint(parse_note_ids(agent.fetch_notes("timeout is 30s", k=20)))
