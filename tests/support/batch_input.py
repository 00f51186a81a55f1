"""JSON Lines input for `ncp batch` and `ncp import`."""

import json


def encode_json_lines(*records):
    """Return one line for each record. A record of type `bytes` is included unchanged."""
    return b"".join(record if isinstance(record, bytes) else json.dumps(record).encode() + b"\n" for record in records)


def build_write_operation(content, **arguments):
    """Return the batch operation that writes a note."""
    return {"op": "write_memory", "content": content, "layer": "semantic", "src": "tool_result", **arguments}


def run_batch(environment, *operations, options=()):
    """Run `ncp batch`, assert that its exit status agrees with its results, and return the results."""
    process = environment.run_cli("batch", *options, stdin=encode_json_lines(*operations))
    results = [json.loads(line) for line in process.stdout.splitlines()]
    expected_status = 0 if all(result["ok"] for result in results) else 1
    assert (process.returncode, process.stderr) == (expected_status, ""), f"Expected {expected_status=}: {process}"
    return results
