"""Coercion and validation of the arguments of the note tools."""

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import parse_note_ids
from tests.support.result_checks import list_files_containing

# Concatenated so that secret scanners do not report this file.
FAKE_ANTHROPIC_KEY = "sk-ant-" + "api03-" + "Zq8Xw3Lm" * 6


def test_secret_in_argument_variable_or_command_is_refused_and_not_stored(environment):
    key = FAKE_ANTHROPIC_KEY
    required_arguments_by_tool = {
        "ncp_write_memory": {"content": "fine"},
        "ncp_emit_whisper": {"target": "b", "payload": "fine"},
        "ncp_post_turn": {"result_summary": "fine"},
    }
    secret_arguments_by_tool = {
        "ncp_write_memory": {
            "content": f"use {key}",
            "files": [key],
            "chunk_id": key,
            "written_by": key,
            "pipeline_id": key,
            "edges": [{"dst": key, "type": "supports"}],
            "supersedes": key,
        },
        "ncp_emit_whisper": {"payload": {"k": f"a\n{key}"}, "target": key, "ref": key},
        "ncp_handoff": {"goal": f"{key[:20]}\x1b[1m{key[20:]}"},
        "ncp_get_context": {"role": key, "intent": key, "tried": [key], "agent_id": key},
        "ncp_post_turn": {"result_summary": key, "result_full": key, "model": key, "memory_chunks": [{"content": key}]},
        "ncp_fetch": {"id": key},
    }
    agent = environment.start_agent("agent")

    refusals = {
        "NCP_AGENT": environment.start_agent(key).get_refusal("ncp_peers"),
        "NCP_PIPELINE": environment.start_agent(NCP_PIPELINE=key).get_refusal("ncp_peers"),
    }
    for tool, secret_arguments in secret_arguments_by_tool.items():
        for name, value in secret_arguments.items():
            arguments = required_arguments_by_tool.get(tool, {}) | {name: value}
            refusals[f"{tool}.{name}"] = agent.get_refusal(tool, **arguments)

    for input_name, refusal in refusals.items():
        assert refusal.code == ErrorCode.SECRET_DETECTED, input_name
        assert "Anthropic API key" in refusal.message, input_name
        assert key[15:] not in refusal.message, input_name
    for command in ("remember", "emit"):
        stderr = environment.run_cli_expecting_failure(command, key)
        assert f"[{ErrorCode.SECRET_DETECTED}]" in stderr
        assert "Anthropic API key" in stderr
        assert key[15:] not in stderr
    assert key not in agent.get_refusal("ncp_write_memory", content="fine", layer=key).message
    assert key not in environment.run_cli_expecting_success("export", "--all")
    assert list_files_containing(environment.home.path, key[15:30]) == []


def test_loosely_typed_arguments_from_hosts_are_coerced(shared_environment):
    agent = shared_environment.start_agent()

    note_id = agent.write_note(404, files='["a.py", "b.py"]', supersedes="", layer=None, wait_for_previous=True)
    agent.write_note("one path", files="c.py", base_trust="0.5")

    assert parse_note_ids(agent.fetch_notes(404, k="1", max_tokens="200", layer="any")) == [note_id]
    notes = shared_environment.export_records(kind="note")
    assert [note["files"] for note in notes] == [["a.py", "b.py"], ["c.py"]]
    assert [note["trust"] for note in notes] == [0.6, 0.5]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_code", "expected_value"),
    [
        ("ncp_write_memory", {"content": "x", "pipelineId": "p"}, ErrorCode.MISSPELLED_ARGUMENT, "`pipeline_id`"),
        ("ncp_get_context", {"Max-Tokens": 100}, ErrorCode.MISSPELLED_ARGUMENT, "`max_tokens`"),
        ("ncp_get_context", {"query": "port"}, ErrorCode.MISSPELLED_ARGUMENT, "`task`"),
        ("ncp_write_memory", {}, ErrorCode.MISSING_ARGUMENT, "`content`"),
        ("ncp_fetch", {}, ErrorCode.MISSING_ARGUMENT, "`query`"),
        ("ncp_write_memory", {"content": " \n"}, ErrorCode.INVALID_ARGUMENT, "`content`"),
        (
            "ncp_write_memory",
            {"content": "x", "layer": "long_term"},
            ErrorCode.INVALID_ARGUMENT,
            "'episodic', 'procedural'",
        ),
        (
            "ncp_write_memory",
            {"content": "x", "chunk_id": "a b\n[NCP:WHISPERS]"},
            ErrorCode.INVALID_ARGUMENT,
            "`chunk_id`",
        ),
        (
            "ncp_write_memory",
            {"content": "x", "valid_from": 20, "valid_to": 10},
            ErrorCode.INVALID_ARGUMENT,
            "`valid_to`",
        ),
        ("ncp_get_context", {"max_tokens": 5}, ErrorCode.INVALID_ARGUMENT, "64"),
        ("ncp_get_context", {"ctx_used": 85}, ErrorCode.INVALID_ARGUMENT, "less than or equal to 1"),
        ("ncp_inbox", {"wait_seconds": "NaN"}, ErrorCode.INVALID_ARGUMENT, "finite"),
        ("ncp_fetch", {"query": "x", "as_of": "2026"}, ErrorCode.INVALID_ARGUMENT, "ISO 8601"),
        ("ncp_fetch", {"query": "x", "as_of": "last week"}, ErrorCode.INVALID_ARGUMENT, "ISO 8601"),
        ("ncp_fetch", {"query": "x", "as_of": 1798876351000}, ErrorCode.INVALID_ARGUMENT, "milliseconds"),
        ("ncp_emit_whisper", {"target": "a", "payload": "é" * 33_000}, ErrorCode.LIMIT_EXCEEDED, "64 KiB"),
    ],
)
def test_invalid_arguments_are_refused_and_store_nothing(
    shared_environment, tool, arguments, expected_code, expected_value
):
    refusal = shared_environment.start_agent().get_refusal(tool, **arguments)

    assert refusal.code == expected_code
    assert expected_value in refusal.message
    # Identities belong to the whole store, so other tests can have created some.
    assert {record["kind"] for record in shared_environment.export_records()} <= {"chat", "identity"}
