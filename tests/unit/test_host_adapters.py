"""Hook events and transcript records that the end-to-end tests cannot make a real host produce."""

import contextlib
import json

import apsw
import pytest

from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.chat_metadata import LOGGED_OUT_REASON, NO_CREDIT_REASON, TranscriptReadState

TIMESTAMP = "2026-05-08T10:00:00Z"


def parse_hook_event(host, event_name, **fields):
    return HOST_ADAPTERS[host].parse_event({"hook_event_name": event_name, "session_id": "s", **fields})


def extract_message_texts(host, directory, *records):
    transcript_path = directory / "chat.jsonl"
    transcript_path.write_text("".join(json.dumps({"timestamp": TIMESTAMP, **record}) + "\n" for record in records))
    batch = HOST_ADAPTERS[host].transcript_source_class(directory, {}).read_batch(str(transcript_path), cursor="")
    return [message.text.strip() for message in batch.messages]


def test_gemini_user_message_excludes_attached_files_and_expanded_commands(tmp_path):
    texts = ("Read @.env", "\n--- Content from referenced files ---", "\nContent from @.env:\n", "HOST=inner")
    attachment = {"type": "user", "content": [{"text": text} for text in texts]}
    command = {"type": "user", "content": [{"text": "Check HOST=inner"}], "displayContent": [{"text": "/check"}]}

    assert extract_message_texts("gemini", tmp_path, attachment, command) == ["Read @.env", "/check"]


def test_claude_compaction_summary_is_not_user_message(tmp_path):
    record = {"type": "user", "message": {"content": "Go on."}}

    assert extract_message_texts("claude", tmp_path, record | {"isCompactSummary": True}, record) == ["Go on."]


@pytest.mark.parametrize(
    ("error", "expected_reason"), [("oauth_org_not_allowed", LOGGED_OUT_REASON), ("overloaded", "")]
)
def test_claude_is_blocked_only_by_persistent_error(error, expected_reason):
    event = parse_hook_event("claude", "StopFailure", error=error)

    assert event.metadata.block_reason == expected_reason


def test_claude_monitor_tool_is_parsed_as_shell_command():
    event = parse_hook_event("claude", "PreToolUse", tool_name="Monitor", tool_input={"command": "git stash"})

    assert event.command == "git stash"


def test_codex_is_blocked_by_spending_limit():
    payload = {"type": "task_complete", "error": {"codex_error_info": "project_spend_limit_exceeded"}}
    read_state = TranscriptReadState()

    HOST_ADAPTERS["codex"].apply_transcript_record({"timestamp": TIMESTAMP, "payload": payload}, "s", read_state)

    assert read_state.metadata.block_reason == NO_CREDIT_REASON


def test_codex_patch_lists_files_only_if_it_is_applied_locally():
    patch = "*** Begin Patch\r\n*** Update File: é a.py\r\n*** Move to: b.py\r\n+*** Add File: c\r\n*** End Patch"
    tool_call = {"tool_name": "apply_patch", "tool_input": {"command": patch}}

    assert parse_hook_event("codex", "PreToolUse", **tool_call).files == ["é a.py", "b.py"]
    assert parse_hook_event("codex", "PreToolUse", **tool_call, tool_target_is_remote=True).files == []
    assert parse_hook_event("codex", "PreToolUse", **tool_call, review_only=True) is None


@pytest.mark.parametrize("is_absolute", [False, True])
def test_opencode_database_path_is_read_from_variable(tmp_path, is_absolute):
    database_path = tmp_path / "opencode/other.db"
    database_path.parent.mkdir()
    with contextlib.closing(apsw.Connection(str(database_path))) as connection:
        connection.execute("CREATE TABLE session (id, time_updated); CREATE TABLE part (id, session_id, time_updated)")
        connection.execute("INSERT INTO session VALUES ('s', 1)")
    configured_path = str(database_path) if is_absolute else database_path.name
    variables = {"XDG_DATA_HOME": str(tmp_path), "OPENCODE_DB": configured_path}

    source = HOST_ADAPTERS["opencode"].transcript_source_class(tmp_path, variables)

    assert source.list_sources() == {"s"}
