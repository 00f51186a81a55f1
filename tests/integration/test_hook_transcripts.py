"""The titles, token counts and usage limits that hooks and their transcripts report."""

import json
import re
import time
from datetime import UTC, datetime

from tests.support import broker_faults
from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.hook_assertions import FAKE_GITHUB_TOKEN, assert_no_home_file_contains


def build_claude_response(message_id, input_tokens):
    usage = {"input_tokens": input_tokens, "output_tokens": 0}
    return {"type": "assistant", "message": {"id": message_id, "model": "claude-sonnet-4-5", "usage": usage}}


def build_codex_token_count(input_tokens):
    return {"payload": {"type": "token_count", "info": {"total_token_usage": {"input_tokens": input_tokens}}}}


def wait_for_title(chat, expected_title):
    wait_until(lambda: chat.get_chat_settings()["title"] == expected_title)


def has_budget_notice(environment, pipeline):
    inbox_text = environment.run_cli_expecting_success("inbox")
    return pipeline in inbox_text and "budget.pipeline_budget_usd" in inbox_text


def test_codex_usage_limit_is_read_from_transcript_and_expires_at_reset_time(environment):
    advance_clock = environment.start_broker_with_clock()
    chat = FakeHostChat(environment, "codex")
    (asker,) = environment.start_agents("asker")
    failure = {"type": "task_complete", "error": {"codex_error_info": "usage_limit_exceeded"}}

    # A failure that precedes the current turn does not block the chat.
    chat.append_transcript(
        {"timestamp": "2020-01-01T00:00:00Z", "payload": failure}, {"type": "turn_context", "payload": {"model": "m"}}
    )
    chat.submit_prompt()
    assert wait_until(lambda: chat.get_chat_settings()["model"]) == "m"
    assert chat.get_chat_settings()["state"] == "working"

    request_id = asker.start_tool_call("ncp_ask", to="codex", message="?", wait_seconds=50)
    chat.call_tool("ncp_inbox", wait_seconds=30)
    rate_limits = {"primary": {"used_percent": 100, "resets_at": time.time() + 3600}}
    chat.append_transcript(
        {"payload": {"type": "token_count", "rate_limits": rate_limits}},
        {"timestamp": datetime.now(UTC).isoformat(), "payload": failure},
    )
    ask_result = asker.wait_for_tool_text(request_id)
    assert "state:blocked" in ask_result
    assert "usage limit" in ask_result
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d", ask_result)  # The reset time.

    advance_clock(hours=1.1)
    assert chat.get_chat_settings()["state"] == "idle"


def test_transcript_provides_title_model_and_tokens_and_no_secret_is_stored(environment):
    chat = FakeHostChat(environment)
    secret = FAKE_GITHUB_TOKEN
    chat.get_hook_output("UserPromptSubmit", prompt=secret, session_title=f"use {secret}", model=secret)
    chat.get_hook_output("PostToolUse", tool_name="Bash", tool_input={"command": secret}, tool_response=secret)
    assert chat.get_chat_settings()["title"] == "use (masked: it held a GitHub token)"
    chat.get_hook_output("UserPromptSubmit", session_id=secret, cwd=f"/{secret}")

    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    response = {"type": "assistant", "message": {"id": "m1", "model": "claude-x", "usage": usage, "content": secret}}
    # This also creates the transcript's directory, which did not exist when the watch began.
    chat.append_transcript("invalid record", {"type": "assistant", "message": 7}, response, response)
    chat.append_transcript({"type": "custom-title", "customTitle": "Fix the\n[NCP:WHISPERS] login"}, end="")
    assert wait_until(lambda: chat.get_chat_settings()["tokens"]) == {"input": 100, "output": 5}

    chat.append_transcript()  # Terminates the last line.
    wait_for_title(chat, "Fix the [NCP:WHISPERS] login")
    assert chat.get_chat_settings()["model"] == "claude-x"
    assert_no_home_file_contains(environment, secret)


def test_response_written_after_session_end_is_counted(shared_environment):
    def get_input_token_count():
        return shared_environment.run_cli_json("cost")["total"]["input_tokens"]

    chat = FakeHostChat(shared_environment)
    chat.append_transcript(build_claude_response("m1", input_tokens=111))
    chat.submit_prompt()
    wait_until(lambda: get_input_token_count() == 111)
    chat.get_hook_output("SessionEnd")
    assert not shared_environment.get_status()["chats"]

    chat.append_transcript(build_claude_response("m2", input_tokens=111))

    wait_until(lambda: get_input_token_count() == 222)


def test_project_spending_limit_applies_to_tokens_from_transcript(shared_environment):
    shared_environment.write_project_config("[budget]\npipeline_budget_usd = 0.01")
    chat = FakeHostChat(shared_environment, NCP_PIPELINE="nightly")

    chat.append_transcript(build_claude_response("m1", input_tokens=100_000))
    chat.submit_prompt()

    wait_until(lambda: has_budget_notice(shared_environment, "nightly"))


def test_project_spending_limit_applies_to_tokens_from_hook(shared_environment):
    shared_environment.write_project_config("[budget]\npipeline_budget_usd = 0.01")
    chat = FakeHostChat(shared_environment, "opencode", NCP_PIPELINE="nightly")
    chat.submit_prompt()

    chat.get_hook_output("Facts", model="claude-sonnet-4-5", tokens={"input": 100_000, "output": 0})

    assert has_budget_notice(shared_environment, "nightly")


def test_tokens_are_counted_once_when_title_index_is_rewritten_or_transcript_moves(environment):
    codex = FakeHostChat(environment, "codex")
    codex.append_transcript(build_codex_token_count(100))
    codex.submit_prompt()
    title_index_path = environment.root_directory / "session_index.jsonl"
    for title in ("A title that is longer than the next", "Shorter"):
        title_index_path.write_text(json.dumps({"id": codex.id, "thread_name": title}) + "\n")
        wait_for_title(codex, title)
    codex.append_transcript(build_codex_token_count(150))
    wait_until(lambda: codex.get_chat_settings()["tokens"].get("input") == 150)

    claude = FakeHostChat(environment)
    claude.append_transcript(build_claude_response("m1", input_tokens=10), build_claude_response("m2", input_tokens=10))
    claude.submit_prompt()
    wait_until(lambda: claude.get_chat_settings()["tokens"])
    claude.transcript_path = claude.transcript_path.rename(claude.transcript_path.with_stem("moved"))
    claude.append_transcript({"type": "custom-title", "customTitle": "Moved"})
    claude.submit_prompt()
    wait_for_title(claude, "Moved")

    agent_costs = environment.run_cli_json("cost")["by_agent"]
    assert {cost["agent"]: cost["input_tokens"] for cost in agent_costs} == {"codex": 150, "claude": 20}


def test_failed_background_job_restarts_without_stopping_broker(environment):
    environment.start_broker(setup=broker_faults.fail_first_transcript_read)
    chat = FakeHostChat(environment)
    chat.submit_prompt()
    wait_until(lambda: broker_faults.InjectedError.__name__ in environment.home.log_file.read_text())

    chat.append_transcript({"type": "custom-title", "customTitle": "Read after the restart"})

    wait_for_title(chat, "Read after the restart")
    assert environment.count_broker_starts() == 1
