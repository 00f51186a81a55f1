"""`ncp explain`, `ncp viz`, `ncp graph` and `ncp cost`."""

import json

import pytest

from tests.support.environment import count_reference_tokens, parse_note_ids, wait_until
from tests.support.fake_host import FakeHostChat


def test_explain_gives_reason_for_each_note_and_agrees_with_context(shared_environment):
    agent = shared_environment.start_agent("agent")
    superseded_id = agent.write_note("The cache TTL is 30 seconds.")
    current_id = agent.write_note("The cache TTL is 60 seconds.", supersedes=superseded_id, src="tool_result")
    duplicate_id = agent.write_note("Note: the cache TTL is 60 seconds.")
    expired_id = agent.write_note("The cache TTL was 5 seconds.", valid_to=1)
    other_pipeline_id = agent.write_note("The cache TTL is 1 second here.", pipeline_id="p")
    unrelated_id = agent.write_note("Zebras are striped.")
    shared_environment.wait_until_embedded()
    task = "what is the cache TTL"

    explanations = shared_environment.run_cli_json("explain", task, "--id", unrelated_id)["notes"]

    # A reason has no code, so only its text identifies it.
    reasons = {explanation["chunk_id"]: explanation["reason"] for explanation in explanations}
    assert f"superseded by {current_id}" in reasons[superseded_id]
    assert "telling words" in reasons[current_id]
    assert "says the same" in reasons[duplicate_id]
    assert "expired" in reasons[expired_id]
    assert "pipeline p" in reasons[other_pipeline_id]
    assert "not about the task" in reasons[unrelated_id]
    chosen_ids = [explanation["chunk_id"] for explanation in explanations if explanation["chosen"]]
    assert chosen_ids == parse_note_ids(shared_environment.start_agent("new").get_context(task))

    for service_number in range(12):
        agent.write_note(f"The cache TTL of service {service_number}: " + f"remark{service_number} " * 50)
    explanation_text = shared_environment.run_cli_expecting_success("explain", "cache TTL")
    assert "filled the budget" in explanation_text
    assert "Chosen:" in explanation_text
    summary = shared_environment.run_cli_expecting_success("explain")
    assert "17 notes" in summary
    assert "1 superseded" in summary


def test_reports_handle_empty_project(shared_environment):
    assert "0 notes" in shared_environment.run_cli_expecting_success("viz")
    assert "`ncp remember`" in shared_environment.run_cli_expecting_success("explain")
    assert "digraph" in shared_environment.run_cli_expecting_success("graph")


def test_viz_counts_current_notes_and_graph_escapes_their_text(shared_environment):
    alice, bob = shared_environment.start_agents("alice", "bob")
    cause_id = alice.write_note('A "cause"\\ \x1b]0;x\x07 "]; evil [label="', layer="semantic", src="tool_result")
    old_id = bob.write_note("An effect.", caused_by=cause_id)
    new_id = bob.write_note("The right effect.", supersedes=old_id)

    histograms = shared_environment.run_cli_json("viz")
    assert histograms["notes"] == 2
    assert histograms["layers"] == {"semantic": 1, "episodic": 1}
    assert histograms["authors"] == {"alice": 1, "bob": 1}
    assert histograms["ages"]["under an hour"] == 2
    assert histograms["trust"]["0.8-1.0"] == 1
    assert histograms["trust"]["0.6-0.8"] == 1
    assert "█" in shared_environment.run_cli_expecting_success("viz")

    graph = json.loads(shared_environment.run_cli_expecting_success("graph", "--format", "json"))
    assert [(edge["src"], edge["type"], edge["dst"]) for edge in graph["edges"]] == [
        (new_id, "supersedes", old_id),
        (old_id, "caused_by", cause_id),
    ]
    dot_source = shared_environment.run_cli_expecting_success("graph")
    assert f'"{new_id}" -> "{old_id}" [label=supersedes]' in dot_source
    assert 'A \\"cause\\"\\\\' in dot_source
    assert "\x1b" not in dot_source
    assert dot_source.count("dashed") == 1
    assert "Only the newest" in shared_environment.run_cli_expecting_success("graph", "--limit", "1")


def test_cost_separates_measured_estimated_and_unpriced_usage(environment):
    environment.run_cli_expecting_success("config", "cost.prices", '{"my.model" = {input = 2, output = 10}}')
    program = environment.start_json_agent()
    turn = {"result_summary": "Done.", "pipeline_id": "p", "input_tokens": 10**6, "output_tokens": 10**5}
    program.call_json("ncp_post_turn", **turn, agent_id="a", model="x", cost_usd=1.5)
    program.call_json("ncp_post_turn", **turn, agent_id="a", model="my.model")
    program.call_json("ncp_post_turn", **turn, agent_id="b", model="m1")
    chat = FakeHostChat(environment)
    greeting = chat.submit_prompt()
    usage = {"input_tokens": 10**6, "cache_read_input_tokens": 10**7, "output_tokens": 0}
    record = {"type": "assistant", "message": {"id": "m", "model": "claude-sonnet-4-5", "usage": usage}}
    chat.append_transcript(record, record)
    context = chat.call_tool("ncp_get_context")

    wait_until(lambda: len(environment.run_cli_json("cost")["by_agent"]) == 3)
    report = environment.run_cli_json("cost")

    costs_by_agent = {
        row["agent"]: (row["measured_usd"], row["estimated_usd"], row["unpriced_tokens"]) for row in report["by_agent"]
    }
    assert costs_by_agent == {"a": (1.5, 3, 0), "b": (0, 0, 1_100_000), "claude": (0, pytest.approx(3 + 3), 0)}
    assert [row["pipeline"] for row in report["by_pipeline"]] == [None, "p"]
    assert len(report["by_model"]) == 4
    assert report["ncp"]["hook_tokens"] == count_reference_tokens(greeting)
    assert report["ncp"]["result_tokens"] > count_reference_tokens(context)
    report_text = environment.run_cli_expecting_success("cost")
    assert "unknown" in report_text
    assert "$1.5000" in report_text
    assert "my.model" in environment.run_cli_expecting_success("config")


@pytest.mark.parametrize("enforcement", ["warn", "block"])
def test_pipeline_budget_warns_or_blocks(environment, enforcement):
    environment.write_user_config(f'[budget]\npipeline_budget_usd = 1\nbudget_enforcement = "{enforcement}"')
    environment.write_project_config("[budget]\npipeline_budget_usd = 99")
    agent = environment.start_agent("agent", NCP_PIPELINE="p")

    def spend_and_get_context(cost_usd):
        agent.call_tool("ncp_post_turn", result_summary="Done.", cost_usd=cost_usd)
        return agent.get_context()

    assert "spent:" not in spend_and_get_context(0.5)
    assert "spent:$0.85/$1.00" in spend_and_get_context(0.35)
    context_over_budget = spend_and_get_context(0.2)
    assert "$1.05/$1.00" in context_over_budget
    is_blocked = "gets no context" in context_over_budget
    assert is_blocked == (enforcement == "block")

    spend_and_get_context(0.1)
    assert "[NCP:BUDGET]" in agent.get_context(pipeline_id="q")
    assert environment.run_cli_expecting_success("inbox").count("reached its ceiling") == 1
    assert "exceeded at $1.00" in environment.run_cli_expecting_success("cost")
