"""A fuzz test of the records in the hosts' transcripts."""

import asyncio
import contextlib
import json

import pytest
from hypothesis import given, settings

from ncp_broker.chats import chat_records
from ncp_broker.hook_handling import metadata_updates
from ncp_broker.hosts import transcript_metadata
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.chat_metadata import TranscriptReadState
from ncp_broker.settings import Settings
from ncp_broker.store import projects
from ncp_broker.store.database import Store
from ncp_sidecar.home_paths import HomePaths
from tests.support.json_mutation import generate_mutations, parse_strict_json

SESSION_ID = "c"
TOKEN_USAGE = {"input_tokens": 1, "output_tokens": 2}
VALID_RECORDS = [
    {"timestamp": "2026-05-08T10:00:00Z", **record}
    for record in [
        {"type": "user", "cwd": "/a", "message": {"content": [{"text": "Why?"}]}},
        {"type": "assistant", "message": {"id": "m", "model": "m", "usage": TOKEN_USAGE, "content": "So."}},
        {"type": "assistant", "isApiErrorMessage": True, "error": "rate_limit", "message": "It resets 5pm"},
        {"type": "ai-title", "aiTitle": "Pools"},
        {"type": "session_meta", "payload": {"cwd": "/a"}},
        {"payload": {"item": {"type": "UserMessage", "content": [{"text": "Why?"}]}}},
        {"payload": {"type": "token_count", "info": {"total_token_usage": TOKEN_USAGE}}},
        {"payload": {"type": "token_count", "rate_limits": {"primary": {"used_percent": 100, "resets_at": 2e9}}}},
        {"payload": {"type": "task_complete", "error": {"codex_error_info": "usage_limit_exceeded", "message": ""}}},
        {"type": "gemini", "id": "m", "model": "m", "content": "So.", "tokens": {"input": 1, "output": 2}},
    ]
]
# Sets the title in the formats of Claude Code, Codex and Gemini CLI at once.
TITLE_RECORD = {
    "type": "ai-title",
    "aiTitle": "Last",
    "id": SESSION_ID,
    "thread_name": "Last",
    "$set": {"summary": "Last"},
}


@pytest.fixture(scope="module")
def module_store(tmp_path_factory):
    """Provide a store with module scope, since Hypothesis does not accept function-scoped fixtures."""
    with contextlib.closing(Store(HomePaths(tmp_path_factory.mktemp("home")))) as store:
        yield store


def save_read_state(db, read_state):
    identity = chat_records.ChatIdentity(
        "key", projects.register_project(db, "/a"), working_directory="", agent="agent"
    )
    chat = chat_records.get_chat_by_key(db, identity.key) or chat_records.create_chat(db, identity)
    chat = metadata_updates.save_chat_metadata(db, chat, read_state.metadata, Settings(), read_state)
    return metadata_updates.record_turn_failure(db, chat, read_state.metadata, read_state.failed_at or 0)


@settings(max_examples=60)
@given(record=generate_mutations(*VALID_RECORDS))
def test_mutated_record_does_not_hide_later_records(module_store, record):
    transcript_path = module_store.path.with_name("chat.jsonl")
    transcript_path.write_text(f"{json.dumps(record)}\n{json.dumps(TITLE_RECORD)}\n")

    for host_name in ("claude", "codex", "gemini"):
        host = HOST_ADAPTERS[host_name]
        read_state = TranscriptReadState()
        transcript_metadata.read_new_records(host, transcript_path, SESSION_ID, read_state)
        chat = asyncio.run(module_store.run_write_transaction(save_read_state, read_state))
        batch = host.transcript_source_class(transcript_path.parent, {}).read_batch(str(transcript_path), cursor="")

        assert chat.title == "Last"
        assert parse_strict_json(chat.transcript_state)
        assert all(isinstance(message.text, str) for message in batch.messages)
