"""Real hosts in which NCP is registered by their own `mcp add`, without `ncp connect`."""

import pytest

from tests.support.host_drivers import ClaudeDriver, CodexDriver


@pytest.mark.parametrize(("writer_name", "reader_name"), [("claude", "codex"), ("codex", "claude")])
def test_note_and_whisper_from_one_host_reach_model_of_other(environment, writer_name, reader_name):
    claude = ClaudeDriver(environment)
    codex = CodexDriver(environment)
    claude.run_command("mcp", "add", "ncp", "--", "ncp-sidecar")
    codex.run_command("mcp", "add", "ncp", "--env", "NCP_AGENT=codex", "--", "ncp-sidecar")
    claude.headless_arguments += ("--allowedTools", "mcp__ncp")
    hosts = {"claude": claude, "codex": codex}

    writer_request = hosts[writer_name].run_headless_turn(
        ("ncp_write_memory", {"content": "The cache TTL is 61 seconds."}),
        ("ncp_emit_whisper", {"target": reader_name, "payload": "Mind the cache."}),
    )
    reader_request = hosts[reader_name].run_headless_turn(("ncp_get_context", {"task": "how long is the cache kept"}))

    assert "stored chunk:" in writer_request
    assert "Start each task with ncp_get_context" in writer_request
    assert f"by:{writer_name} " in reader_request
    assert "The cache TTL is 61 seconds." in reader_request
    assert "Mind the cache." in reader_request
    assert environment.count_broker_starts() == 1
