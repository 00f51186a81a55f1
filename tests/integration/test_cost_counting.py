"""`ncp cost` and the spending limit count each token once."""

import uuid

import pytest

from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat

MODEL = "claude-sonnet-4-5"


def build_response(input_tokens):
    usage = {"input_tokens": input_tokens, "output_tokens": 0}
    return {"type": "assistant", "message": {"id": uuid.uuid4().hex, "model": MODEL, "usage": usage}}


def append_and_wait(chat, *records):
    """Append `records` to the chat's transcript, and wait until the broker has read them."""
    title = uuid.uuid4().hex[:8]
    chat.append_transcript(*records, {"type": "custom-title", "customTitle": title})
    wait_until(lambda: title in [record["title"] for record in chat.environment.export_records(kind="chat")])


def test_turn_posted_with_zero_cost_is_free(shared_environment):
    agent = shared_environment.start_agent()

    agent.call_tool("ncp_post_turn", result_summary="Done.", model=MODEL, input_tokens=100_000, cost_usd=0)

    totals = shared_environment.run_cli_json("cost")["total"]
    assert (totals["input_tokens"], totals["measured_usd"], totals["estimated_usd"]) == (100_000, 0, 0)


@pytest.mark.parametrize("is_transcript_first", [True, False])
def test_turn_that_is_posted_and_in_transcript_counts_once(shared_environment, is_transcript_first):
    shared_environment.write_project_config("[budget]\npipeline_budget_usd = 0.4")
    chat = FakeHostChat(shared_environment, NCP_PIPELINE="nightly")
    chat.submit_prompt()
    steps = [
        lambda: append_and_wait(chat, build_response(100_000)),
        lambda: chat.call_tool("ncp_post_turn", result_summary="Done.", input_tokens=100_000, cost_usd=0.25),
    ]

    for run_step in steps if is_transcript_first else reversed(steps):
        run_step()

    totals = shared_environment.run_cli_json("cost")["total"]
    assert (totals["input_tokens"], totals["measured_usd"], totals["estimated_usd"]) == (100_000, 0.25, 0)
    assert "pipeline_budget_usd" not in shared_environment.run_cli_expecting_success("inbox")


@pytest.mark.parametrize("source", ["fork", "resume"])
def test_chat_that_repeats_another_transcript_counts_only_new_tokens(shared_environment, source):
    parent_response = build_response(1000)
    parent = FakeHostChat(shared_environment)
    parent.submit_prompt()
    append_and_wait(parent, parent_response)
    child = FakeHostChat(shared_environment)
    child.get_hook_output("SessionStart", source=source)

    append_and_wait(child, parent_response, build_response(50))

    assert shared_environment.run_cli_json("cost")["total"]["input_tokens"] == 1050
