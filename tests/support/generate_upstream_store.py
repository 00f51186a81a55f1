"""Generates `tests/fixtures/upstream_store.sql`.

Run `python -m tests.support.generate_upstream_store` in a virtual environment that has neural-context-protocol 1.6.1.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.paths import FIXTURES_DIRECTORY

TURN_FIELDS = {
    "agent_id": "fixer",
    "role": "dev",
    "task": "retryCount",
    "slot": "fix",
    "intent": "ship",
    "pipeline_id": "p",
}
NOTE_FIELDS = {"layer": "semantic", "src": "tool_result", "written_by": "analyzer", "pipeline_id": "p"}
WHISPER_FIELDS = {
    "from": "analyzer",
    "target": "fixer",
    "confidence": 0.9,
    "pipeline_id": "p",
    "ttl_seconds": 3 * 10**9,
}
TOOL_CALLS = [
    ("write_memory", NOTE_FIELDS | {"chunk_id": "c1", "content": "retryCount is always set"}),
    (
        "write_memory",
        NOTE_FIELDS | {"chunk_id": "c2", "content": "For trials over ACH, retryCount can be null", "supersedes": "c1"},
    ),
    (
        "write_memory",
        NOTE_FIELDS | {"chunk_id": "noisy", "content": "\x1b[31mbuild failed\x1b[0m", "pipeline_id": None},
    ),
    ("emit_whisper", WHISPER_FIELDS | {"type": "request", "payload": {"ask": "Please fix it"}}),
    ("emit_whisper", WHISPER_FIELDS | {"type": "dissent", "payload": "Too broad", "ref": "c2"}),
    (
        "post_turn",
        TURN_FIELDS | {"result_summary": "Guarded it", "result_full": "All of it", "model": "m", "cost_usd": 0.25},
    ),
    (
        "record_decision",
        {"decision": "guard", "rationale": "small", "agent_id": "fixer", "pipeline_id": "p", "caused_by": "c2"},
    ),
    ("record_outcome", {"success": True, "chunk_ids": ["c2"]}),
]


def main():
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / ".git").mkdir()
        executable = Path(sys.executable).with_name("ncp")
        run_options = {"cwd": directory, "env": {"HOME": directory, "PATH": os.defpath}, "check": True}
        stdin = b"".join(encode_tool_call(name, arguments) for name, arguments in TOOL_CALLS)
        command = [executable, "serve-stdio", "--cwd", directory]
        stdout = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, **run_options).stdout
        assert b'"error"' not in stdout, f"A tool call failed: {stdout}"
        subprocess.run([executable, "identity", "create", "--label", "upstream-key", "--cwd", directory], **run_options)
        connection = sqlite3.connect(Path(directory) / ".ncp/store.db")
        for object_type, name in connection.execute(
            "SELECT type, name FROM sqlite_master WHERE type = 'trigger' OR name = 'chunks_fts'"
        ).fetchall():
            connection.execute(f"DROP {object_type} {name}")  # A dump cannot contain the full-text index.
        statements = [statement for statement in connection.iterdump() if not statement.startswith("CREATE INDEX")]
        (FIXTURES_DIRECTORY / "upstream_store.sql").write_text("\n".join(statements) + "\n")


def encode_tool_call(name, arguments):
    """Return a Content-Length frame that calls the tool `ncp_{name}`."""
    params = {"name": f"ncp_{name}", "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


if __name__ == "__main__":
    main()
