"""Incremental reading of a chat's title, model, token usage and failures from its transcript. No message is kept."""

import contextlib
import json
from pathlib import Path

from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.chat_metadata import ChatMetadata, TranscriptReadState
from ncp_broker.hosts.transcript_source import RECORD_PARSE_ERRORS, read_complete_lines
from ncp_sidecar.jsonrpc import JsonObject


def parse_read_state(state_json: str) -> TranscriptReadState:
    """Parse the JSON in `chats.transcript_state`. Missing keys take their defaults; unknown keys raise TypeError."""
    stored_fields = json.loads(state_json)
    defaults = _build_stored_fields(TranscriptReadState())
    fields = defaults | stored_fields
    metadata = defaults["facts"] | stored_fields.get("facts", {})
    unknown_keys = (fields.keys() - defaults.keys() - {"is_fork"}) | (metadata.keys() - defaults["facts"].keys())
    if unknown_keys:
        raise TypeError(f"Unknown keys in the transcript state: {sorted(unknown_keys)}")
    return TranscriptReadState(
        metadata=ChatMetadata(
            title=metadata["title"],
            model=metadata["model"],
            token_counts=metadata["tokens"],
            block_reason=metadata["blocked_by"],
            blocked_until=metadata["blocked_until"],
            is_fork=fields.get("is_fork", False),
        ),
        offsets=fields["offsets"],
        last_usage=fields["last_usage"],
        failed_at=fields["failed_at"],
    )


def serialize_read_state(state: TranscriptReadState) -> str:
    """Return the JSON for `chats.transcript_state`."""
    return json.dumps(_build_stored_fields(state))


def _build_stored_fields(state: TranscriptReadState) -> JsonObject:
    """Return the stored form of `state`. The keys are part of the store and export formats."""
    fields: JsonObject = {
        "facts": {
            "title": state.metadata.title,
            "model": state.metadata.model,
            "tokens": state.metadata.token_counts,
            "blocked_by": state.metadata.block_reason,
            "blocked_until": state.metadata.blocked_until,
        },
        "offsets": state.offsets,
        "last_usage": state.last_usage,
        "failed_at": state.failed_at,
    }
    if state.metadata.is_fork:
        fields["is_fork"] = True
    return fields


def read_new_records(host: HostAdapter, transcript_path: Path, session_id: str, state: TranscriptReadState) -> None:
    """Apply the records after `state.offsets` to `state`, and advance the offsets. Skip unreadable files and lines."""
    for path in host.list_transcript_files(transcript_path):
        if path.suffix != ".jsonl" or not path.is_file():
            continue
        with contextlib.suppress(OSError), path.open("rb") as file:
            offset = state.offsets.get(str(path), 0)
            if offset > path.stat().st_size:  # the file was rewritten
                offset = 0
            if path == transcript_path and not offset:  # a rewritten or moved transcript repeats the counted messages
                state.reset_usage()
            file.seek(offset)
            for line in read_complete_lines(file):
                state.offsets[str(path)] = file.tell()
                with contextlib.suppress(*RECORD_PARSE_ERRORS):
                    host.apply_transcript_record(json.loads(line), session_id, state)
