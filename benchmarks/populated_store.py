"""A cached store that also holds the messages, outcomes and turns of many long-running chats."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import sample_corpus, store_cache
from benchmarks.harness import Harness, encode_json_lines
from ncp_broker.cli.stdio_client import StdioClient
from ncp_sidecar.jsonrpc import JsonObject

CHAT_NAMES = [f"chat{index}" for index in range(30)]
SMALL_NOTE_COUNT = 100

_MESSAGE_COUNT = 50_000
_SENT_MESSAGE_COUNT = 500  # The other messages are imported copies, because sending them all would take minutes.
_UNREAD_MESSAGES_PER_CHAT = 5
_RECIPIENTS_PER_CHAT = 7
_NOTES_PER_OUTCOME = 100


def build_table_headers(large_note_count: int) -> list[str]:
    """Return the headers of a table that compares the small store, the large one, and a cold start on the large one."""
    return ["", f"{SMALL_NOTE_COUNT} notes", f"{large_note_count:,} notes", f"{large_note_count:,}, cold"]


def start_chats(harness: Harness) -> list[StdioClient]:
    """Start an agent for each of `CHAT_NAMES`."""
    harness.run_cli("config", "trust.idle_seconds", "86400")  # Otherwise the idle broker would apply the outcomes.
    return [harness.start_agent(name) for name in CHAT_NAMES]


def get_or_build_store(cache_directory: Path, note_count: int) -> Path:
    """Return the path of a cached populated store with `note_count` embedded notes."""
    cache_path = store_cache.get_cache_path(cache_directory, f"populated-{note_count}")
    if cache_path.exists():
        return cache_path
    with store_cache.open_store_copy(store_cache.get_or_build_store(cache_directory, note_count)) as harness:
        chats = start_chats(harness)
        _send_whispers(chats, _SENT_MESSAGE_COUNT)
        for chat in chats:
            _drain_inbox(chat)
        message_copies = _generate_message_copies(harness.run_cli("export"))
        harness.run_cli("import", "-", stdin=encode_json_lines(message_copies))
        _send_whispers(chats, _UNREAD_MESSAGES_PER_CHAT * len(chats))
        harness.run_cli("batch", stdin=encode_json_lines(_generate_history_operations(note_count)))
        harness.wait_until_embedded()
        harness.run_cli("backup", str(cache_path))
    return cache_path


def _send_whispers(chats: Sequence[StdioClient], whisper_count: int) -> None:
    """Send whispers round-robin, from each chat to each of the `_RECIPIENTS_PER_CHAT` chats that follow it."""
    for index, text in enumerate(sample_corpus.generate_notes(whisper_count)):
        sender = chats[index % len(chats)]
        recipient_name = CHAT_NAMES[(index + 1 + index % _RECIPIENTS_PER_CHAT) % len(CHAT_NAMES)]
        sender.call_tool("ncp_emit_whisper", target=recipient_name, payload=text)


def _drain_inbox(chat: StdioClient) -> None:
    while "wsp id:" in chat.call_tool("ncp_inbox"):
        pass


def _generate_message_copies(export: bytes) -> Iterator[JsonObject]:
    """Yield copies of the exported messages and their deliveries, under new ids."""
    copy_numbers = range(1, _MESSAGE_COUNT // _SENT_MESSAGE_COUNT)
    for copy_number, message in itertools.product(copy_numbers, _parse_records(export, kind=b"message")):
        new_ids = {"id": f"{message['id']}x{copy_number}", "trace_id": f"{message['trace_id']}{copy_number:02x}"}
        yield message | new_ids | {"nmp": message["nmp"] | new_ids}
    for copy_number, delivery in itertools.product(copy_numbers, _parse_records(export, kind=b"delivery")):
        yield delivery | {"message": f"{delivery['message']}x{copy_number}"}


def _parse_records(export: bytes, kind: bytes) -> list[JsonObject]:
    return [json.loads(line) for line in export.splitlines() if line.startswith(b'{"kind":"%s"' % kind)]


def _generate_history_operations(note_count: int) -> Iterator[JsonObject]:
    """Yield `ncp batch` operations: outcomes that cover every second note, then decisions and turns."""
    for outcome_index, first_index in enumerate(range(0, note_count, _NOTES_PER_OUTCOME)):
        note_ids = [f"n{index}" for index in range(first_index + 1, first_index + _NOTES_PER_OUTCOME, 2)]
        yield {"op": "record_outcome", "success": outcome_index % 3 != 0, "chunk_ids": note_ids}
    for index, text in enumerate(sample_corpus.list_queries()[: note_count // 10]):
        yield {"op": "record_decision", "decision": text, "rationale": "It is the simplest."}
        yield {
            "op": "post_turn",
            "result_summary": text,
            "agent_id": f"role{index % 7}",
            "model": "claude-sonnet-4-5",
            "input_tokens": 1000,
            "pipeline_id": f"p{index % 10}",
        }
