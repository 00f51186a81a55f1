"""Claims, edit conflicts, handoffs and transcript search with real hosts in one worktree."""

import re

from tests.support.git_repository import GitRepository
from tests.support.host_drivers import ClaudeDriver, CodexDriver, OpenCodeDriver
from tests.support.host_setup import (
    CODEX_UNRESTRICTED_OPTIONS,
    USAGE_LIMIT_STEPS,
    connect_hosts,
    parametrize_all_hosts,
    start_idle_chat,
    wait_for_chat_state,
)

# The options with which each host edits files and runs commands without a permission prompt.
PERMISSION_OPTIONS = {
    "claude": ("--allowedTools", "Write,Bash"),
    "codex": CODEX_UNRESTRICTED_OPTIONS,
    "gemini": ("--yolo",),
    "opencode": (),
}


def build_write_step(host, path):
    return {
        "claude": {"tool": "Write", "args": {"file_path": str(host.environment.project / path), "content": "new\n"}},
        "codex": {"tool": "apply_patch", "args": f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"},
        "gemini": {"tool": "write_file", "args": {"file_path": path, "content": "new\n"}},
        "opencode": {"tool": "write", "args": {"filePath": path, "content": "new\n"}},
    }[host.name]


def build_shell_step(host, command):
    return {
        "claude": {"tool": "Bash", "args": {"command": command}},
        "codex": {"tool": "exec_command", "args": {"cmd": command}},
        "gemini": {"tool": "run_shell_command", "args": {"command": command}},
        "opencode": {"tool": "bash", "args": {"command": command}},
    }[host.name]


def run_turn_with_permissions(host, *steps):
    host.model.steps += steps
    return host.run_headless_turn(options=PERMISSION_OPTIONS[host.name])


@parametrize_all_hosts
def test_edit_of_claimed_file_is_denied_once(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)
    holder = environment.start_agent("holder")
    holder.claim_paths("claimed.txt")
    claimed_path = environment.project / "claimed.txt"
    existed_before_attempts = []

    def attempt_write(_request_text):
        existed_before_attempts.append(claimed_path.exists())
        return build_write_step(host, "claimed.txt")

    run_turn_with_permissions(host, attempt_write, attempt_write)

    assert f"{holder.address} has claimed claimed.txt" in host.model.get_request_text(1)
    assert existed_before_attempts == [False, False]
    assert claimed_path.read_text() == "new\n"
    assert "is editing claimed.txt" in holder.read_inbox()


@parametrize_all_hosts
def test_git_command_that_discards_edit_of_another_host_is_denied(environment, driver_class):
    editor_class = ClaudeDriver if driver_class is OpenCodeDriver else OpenCodeDriver
    host, editor = connect_hosts(environment, driver_class, editor_class)
    GitRepository(environment).commit_all()
    terminal = start_idle_chat(environment, editor, *PERMISSION_OPTIONS[editor.name])
    editor.model.steps.append(build_write_step(editor, "theirs.txt"))
    terminal.submit_prompt("write it")
    assert editor.model.wait_for_request_text("theirs.txt")
    editor_address = wait_for_chat_state(environment, editor, "idle")["address"]

    request_text = run_turn_with_permissions(host, build_shell_step(host, "git status && git -C . clean -fd"))

    assert f"{editor_address} in theirs.txt" in request_text
    assert (environment.project / "theirs.txt").exists()


def test_codex_takes_over_after_claude_reaches_usage_limit(environment):
    claude, codex = connect_hosts(environment, ClaudeDriver, CodexDriver)
    claude.variables["CLAUDE_CODE_MAX_RETRIES"] = "0"
    terminal = start_idle_chat(environment, claude, *PERMISSION_OPTIONS["claude"])
    asker = environment.start_agent("asker")
    ask_ids = []

    def send_ask_then_fail(_request_text):
        ask_ids.append(asker.send_ask("claude", "Is the consumer ported?"))
        return USAGE_LIMIT_STEPS[ClaudeDriver]

    def build_takeover_step(request_text):
        return {"tool": "ncp_handoff", "args": {"open": re.search(r"with ncp_handoff: ([\w-]+)", request_text)[1]}}

    claim_step = {"tool": "ncp_claim", "args": {"paths": ["billing"]}}
    claude.model.steps += [claim_step, build_write_step(claude, "billing/producer.py"), send_ask_then_fail]
    terminal.submit_prompt("port billing, my private prompt")
    wait_for_chat_state(environment, claude, "blocked")

    reply_step = {"tool": "ncp_reply", "args": {"id": ask_ids[0], "message": "I am on it."}}
    request_text = run_turn_with_permissions(codex, build_takeover_step, reply_step)

    assert "billing/producer.py" in request_text
    assert "Is the consumer ported?" in request_text
    assert "claims_now_yours:1" in request_text
    assert "my private prompt" not in request_text
    assert "I am on it." in asker.read_inbox()


@parametrize_all_hosts
def test_handoff_command_runs_host_and_requeues_handoff_after_failure(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)
    author = environment.start_agent("author", NCP_PIPELINE="p")
    goal = "Port the consumer"
    author.call_tool("ncp_handoff", goal=goal, to=host.name)
    (handoff,) = environment.export_records(kind="message")
    arguments = ("handoff", host.name, "--pipeline-id", "p")
    variables = host.variables | {"CLAUDE_CODE_MAX_RETRIES": "0"}

    def build_open_step(request_text):
        assert goal not in request_text
        return {"tool": "ncp_handoff", "args": {"open": re.search(r"permissions: (\w+)", request_text)[1]}}

    host.model.steps += [build_open_step, {"status": 401, "error": {"type": "authentication_error", "message": "no"}}]
    stderr = environment.run_cli(*arguments, **variables).stderr
    assert re.search(rf"{handoff['id']}.*\[host_failed\]", stderr)

    write_step = {"tool": "ncp_write_memory", "args": {"content": "Seen."}}
    host.model.steps = [build_open_step, write_step, {"text": "It is ported."}]
    assert environment.run_cli(*arguments, **variables).returncode == 0
    assert goal in host.model.get_last_request_text()
    assert "It is ported." in author.read_inbox()
    assert [note["pipeline_id"] for note in environment.export_records(kind="note")] == ["p"]


@parametrize_all_hosts
def test_transcript_search_finds_earlier_messages_but_no_tool_results(environment, driver_class):
    (host,) = connect_hosts(environment, driver_class)
    (environment.project / ".env").write_text("ZEBRA=from a tool's result")
    steps = (build_shell_step(host, "cat .env"), {"text": "The zebra cache expires after 61 s."})
    assert "from a tool's result" in run_turn_with_permissions(host, *steps)

    request_json = host.run_headless_turn(("ncp_search_my_chats", {"query": "zebra, hello, address"}))

    request_text = request_json.replace("\\n", "\n")
    assert re.search(r"by:assistant age:\S+\s+The zebra cache expires after 61 s", request_text)
    assert re.search(r"by:user age:\S+\s+(.*)", request_text)[1].startswith("hello")
    assert "from a tool's result" not in request_text
