"""Outcomes, dissent, calibration, reputation, drift and memos."""

import json
import random
import re
import statistics

import pytest

from ncp_sidecar import jsonrpc
from tests.support.environment import parse_note_ids, parse_stored_note_id, wait_until
from tests.support.git_repository import GitRepository
from tests.support.paths import FIXTURES_DIRECTORY

DRIFT_THRESHOLD = 0.3


def run_calibration(environment, *options):
    return environment.run_cli_json("calibrate", "--feedback", *options)


def get_trust_by_note(environment):
    return {note["id"]: round(note["trust"], 3) for note in environment.export_records(kind="note")}


def get_reputation_by_author(environment):
    return {entry["author"]: entry["score"] for entry in environment.run_cli_json("reputation")["authors"]}


def record_outcome(agent, *note_ids, success, **arguments):
    return agent.call_tool("ncp_record_outcome", success=success, chunk_ids=note_ids, **arguments)


def record_decision(agent, decision, **arguments):
    result_text = agent.call_tool("ncp_record_decision", decision=decision, rationale="It is simple.", **arguments)
    return re.search(r"chunk:(\S+)", result_text)[1]


def write_derived_note(agent, content, source_id):
    return agent.write_note(content, src="tool_result", edges=[{"type": "derived_from", "dst": source_id}])


def test_evidence_is_applied_once_and_propagates_to_causes(shared_environment):
    author, critic = shared_environment.start_agents("author", "critic")
    user_note_id = parse_stored_note_id(shared_environment.run_cli_expecting_success("remember", "The user's note."))
    root_id = author.write_note("The root.", caused_by=user_note_id)
    cause_id = author.write_note("The cause.", caused_by=root_id)
    effect_id = author.write_note("A good effect.", caused_by=cause_id)
    disputed_id = author.write_note("A bad note.")
    record_outcome(critic, effect_id, success=True)
    record_outcome(critic, user_note_id, success=False)
    record_outcome(critic, root_id, success=False, outcome_id="o1")
    assert "recorded before" in record_outcome(critic, root_id, success=False, outcome_id="o1")
    for _ in range(3):
        critic.send_whisper("author", "Wrong.", type="dissent", ref=disputed_id)
    initial_trust = get_trust_by_note(shared_environment)

    assert shared_environment.run_cli_json("calibrate")["pending"] == 4
    preview = run_calibration(shared_environment, "--dry-run")
    assert get_trust_by_note(shared_environment) == initial_trust
    assert not get_reputation_by_author(shared_environment)

    result = run_calibration(shared_environment)
    assert result["changes"] == preview["changes"]
    assert result["applied"] == 4
    assert result["protected"] == 1
    expected_trust = {user_note_id: 0.95, root_id: 0.45, cause_id: 0.675, effect_id: 0.75, disputed_id: 0.4}
    assert get_trust_by_note(shared_environment) == expected_trust

    assert run_calibration(shared_environment)["applied"] == 0
    assert get_trust_by_note(shared_environment) == expected_trust

    refusal = critic.get_refusal("ncp_record_outcome", success=True, chunk_ids=[effect_id, "unknown-id"])
    assert refusal.code == "record_not_found"
    assert "unknown-id" in refusal.message

    shared_environment.run_cli_expecting_success("remember", "A bad note.")
    assert "disputed" not in author.fetch_notes(id=disputed_id)


def test_outcome_without_note_ids_applies_to_notes_shown_in_turn(shared_environment):
    author, agent = shared_environment.start_agents("author", "agent")
    cache_note_id = author.write_note("The cache TTL is 60 s.")
    logo_note_id = author.write_note("The logo is teal.")

    agent.get_context("cache TTL")
    turn_id = agent.call_tool("ncp_post_turn", result_summary="Tuned it.").removeprefix("posted turn:")
    assert record_outcome(agent, success=True).endswith(f"notes:{cache_note_id}")

    agent.get_context("logo colour")
    assert record_outcome(agent, success=False).endswith(f"notes:{logo_note_id}")
    assert record_outcome(agent, success=False, turn_id=turn_id).endswith(f"notes:{cache_note_id}")

    refusal = author.get_refusal("ncp_record_outcome", success=True, turn_id=turn_id)
    assert refusal.code == "record_not_found"
    assert turn_id in refusal.message


def test_reads_and_self_reported_outcomes_have_bounded_effect(shared_environment):
    author, reader = shared_environment.start_agents("author", "reader")
    read_id = author.write_note("Read often.")
    failed_id = author.write_note("Read often, and failed.")
    self_rated_id = author.write_note("Its own.")
    record_outcome(reader, failed_id, success=False, weight=0.01)
    for _ in range(30):
        reader.fetch_notes(id=read_id)
        reader.fetch_notes(id=failed_id)
        author.fetch_notes(id=self_rated_id)
        record_outcome(author, self_rated_id, success=True, weight=9)

    run_calibration(shared_environment)

    expected_trust = {read_id: 0.63, failed_id: pytest.approx(0.5985, abs=0.001), self_rated_id: 0.75}
    assert get_trust_by_note(shared_environment) == expected_trust
    assert get_reputation_by_author(shared_environment)["author"] < 0.5


def test_trust_of_derived_note_is_capped_by_its_sources(shared_environment):
    agent, critic = shared_environment.start_agents("agent", "critic")
    source_id = agent.write_note("A guess.")
    child_id = write_derived_note(agent, "From the guess.", source_id)
    grandchild_id = write_derived_note(agent, "From that.", child_id)

    record_outcome(critic, child_id, success=True)
    run_calibration(shared_environment)
    assert set(get_trust_by_note(shared_environment).values()) == {0.6}

    record_outcome(critic, source_id, success=False)
    run_calibration(shared_environment)
    assert set(get_trust_by_note(shared_environment).values()) == {0.45}

    for _ in range(5):
        record_outcome(critic, source_id, success=True)
    run_calibration(shared_environment)
    assert get_trust_by_note(shared_environment) == {source_id: 0.9, child_id: 0.9, grandchild_id: 0.8}


def test_idle_broker_applies_reward_from_another_agent(environment):
    environment.write_user_config("[trust]\nidle_seconds = 0.2")
    asker, expert = environment.start_agents("asker", "expert")
    note_id = asker.write_note("The TTL is 60 s.")

    asker.send_ask("expert", ref=note_id)
    expert.reply_to_next_ask(signals={"reward": -0.5})
    asker.send_whisper("asker", "Well done, me.", ref=note_id, signals={"reward": 1})

    reputations = wait_until(lambda: get_reputation_by_author(environment))
    assert reputations["asker"] < 0.5
    assert get_trust_by_note(environment) == {note_id: 0.525}


def test_idle_broker_calibrates_with_project_settings(environment):
    environment.write_user_config("[trust]\nidle_seconds = 0.2")
    environment.write_project_config("[retrieval]\ndissent_weight = 0.5")
    author, critic = environment.start_agents("author", "critic")
    note_id = author.write_note("The TTL is 60 s.")

    assert "`ref`" in critic.call_tool("ncp_emit_whisper", target="author", payload="Wrong.", type="dissent")
    critic.send_whisper("author", "Wrong.", type="dissent", ref=note_id)

    wait_until(lambda: get_reputation_by_author(environment))
    assert get_trust_by_note(environment) == {note_id: 0.1}


def test_only_unreliable_author_loses_trust_rank_and_permission_to_send(environment):
    environment.write_user_config("[retrieval]\nreputation_weight = 0.5\n[whispers]\nmin_author_reputation = 0.4")
    rng = random.Random(5)
    success_rates = {"ada": 0.9, "bo": 0.85, "cy": 0.9, "flaky": 0.2}
    authors = dict(zip(success_rates, environment.start_agents(*success_rates), strict=True))
    tester = environment.start_agent("tester")
    note_ids_by_author = {name: [] for name in authors}
    for service_number in range(60):
        for name, author in authors.items():
            note_id = author.write_note(f"Service {service_number} is owned by the team of {name}.")
            note_ids_by_author[name].append(note_id)
            is_success = rng.random() < success_rates[name]
            record_outcome(tester, note_id, success=is_success)
            if not is_success and rng.random() < 0.5:
                tester.send_whisper(name, "That did not hold.", type="dissent", ref=note_id)

    run_calibration(environment)

    trust = get_trust_by_note(environment)
    mean_trust = {name: statistics.fmean(map(trust.get, note_ids)) for name, note_ids in note_ids_by_author.items()}
    assert mean_trust.pop("flaky") < 0.5
    assert min(mean_trust.values()) > 0.6  # The initial trust.
    reputations = get_reputation_by_author(environment)
    assert reputations.pop("flaky") < 0.3
    assert min(reputations.values()) > 0.6

    reliable_id = authors["ada"].write_note("The deploy window opens at 9.")
    unreliable_id = authors["flaky"].write_note("The deploy window opens at 8.")
    environment.wait_until_embedded()
    assert parse_note_ids(tester.fetch_notes("when does the deploy window open")) == [reliable_id, unreliable_id]

    refusal = authors["flaky"].get_refusal("ncp_emit_whisper", target="ada", payload="Trust me.")
    assert refusal.code == "reputation_too_low"
    assert re.search(r"0\.[0-2]\d", refusal.message)
    authors["ada"].send_whisper("bo", "Hello.")
    authors["flaky"].send_whisper("user", "I am gated.")
    assert re.search(r"flaky.*`ncp reputation`", environment.run_cli_expecting_success("explain"))


def test_precedents_lists_similar_decisions_with_outcomes(shared_environment):
    agent, lead = shared_environment.start_agents("agent", "lead")
    redis_id = record_decision(agent, "Keep sessions in Redis", alternatives=["Memcached"], tags=["storage"])
    cookies_id = record_decision(agent, "Keep sessions in signed cookies", supersedes=redis_id)
    record_decision(agent, "Paint the logo teal")
    agent.write_note("Sessions are kept for a day.", layer="reasoning_trace")
    record_outcome(lead, redis_id, success=False, note="Evicted under load.")
    shared_environment.wait_until_embedded()

    precedents = shared_environment.run_cli_json("precedents", "where to keep sessions")["precedents"]
    assert {entry["chunk_id"]: entry["outcome"] for entry in precedents} == {redis_id: "failed", cookies_id: "pending"}

    filters = ("--tag", "storage", "--outcome", "failed")
    listing = shared_environment.run_cli_expecting_success("precedents", "sessions", *filters)
    assert re.search(f"{redis_id} +failed.*{cookies_id}", listing)
    assert "alternatives: Memcached" in listing
    assert "Evicted" in listing
    assert "layer:reasoning_trace" in agent.fetch_notes(id=cookies_id)
    assert shared_environment.run_cli_json("precedents", "zebra")["precedents"] == []


def test_crossing_drift_threshold_raises_one_alert(shared_environment):
    agent, peer = shared_environment.start_agents("agent", "peer")

    contexts = [agent.get_context(drift_score=score) for score in (0.2, 0.5, 0.9, 0.29, 0.4, 0.1, 0.4)]
    assert [context.count("t:alert") for context in contexts] == [0, 1, 0, 0, 0, 0, 1]
    user_inbox = shared_environment.run_cli_expecting_success("inbox")
    assert "t:world_check" in user_inbox
    assert '"detected_drift":0.5' in user_inbox

    agent.send_whisper("peer", {"anchor_intent": "ship", "detected_drift": 0.8}, type="world_check")
    peer_context = peer.get_context()
    assert "drift:0.80" in peer_context
    assert "t:alert" in peer_context

    peer.write_note("Written while drifting.")
    assert shared_environment.export_records(kind="note")[0]["drift"] == 0.8


def test_computed_drift_separates_off_topic_from_on_topic_turns(shared_environment):
    program = shared_environment.start_json_agent()
    examples = json.loads((FIXTURES_DIRECTORY / "drift_examples.json").read_text())["examples"]

    def measure_drift(agent_name, intent, turn_summaries):
        for summary in turn_summaries:
            program.call_json("ncp_post_turn", agent_id=agent_name, intent=intent, result_summary=summary)
        return program.call_json("ncp_get_context", agent_id=agent_name)["drift"]

    def measure_examples(kind):
        return [
            measure_drift(f"{kind}{index}", example["intent"], example[kind]) for index, example in enumerate(examples)
        ]

    false_alarms = [score for score in measure_examples("steady") if score > DRIFT_THRESHOLD]
    assert len(false_alarms) <= 1
    assert min(measure_examples("wandering")) > DRIFT_THRESHOLD

    off_topic_turns = examples[0]["wandering"]
    assert measure_drift("vague", "ship", off_topic_turns) == 0
    assert measure_drift("wandering0", "tidy up the frontend code", off_topic_turns[:1]) == 0  # The intent changed.


def test_memo_is_valid_until_its_note_is_stale_or_superseded(environment):
    assert environment.start_agent("early").get_error_code("ncp_lookup_memo", task="t") == "feature_disabled"
    environment.write_user_config("[memoization]\nenabled = true")
    source_path = GitRepository(environment).write_file("db.py", "POOL = 8\n")
    agent = environment.start_agent("agent")
    tool_list = agent.call_method("tools/list", {})["result"]
    assert len(tool_list["tools"]) == 17
    assert len(jsonrpc.serialize_json(tool_list)) <= 7000

    task = "Size the pool"
    note_id = agent.write_note("The pool is set in db.py:1")
    assert "No memo" in agent.call_tool("ncp_lookup_memo", task=task)
    agent.call_tool("ncp_record_memo", task=task, result_summary="Eight.", chunk_ids=[note_id], output_tokens_est=500)
    assert "\n  Eight." in agent.call_tool("ncp_lookup_memo", task=" size  THE pool")

    source_path.write_text("POOL = 9\n")
    assert re.search(f"{note_id} .*stale", agent.call_tool("ncp_lookup_memo", task=task))
    source_path.write_text("POOL = 8\n")

    signature = environment.start_json_agent().call_json("ncp_record_memo", task="t", result_summary="ok")["signature"]
    assert signature.startswith("e3b98a4d")
    assert "\n  ok" in agent.call_tool("ncp_lookup_memo", signature=signature)

    agent.write_note("It has moved.", supersedes=note_id)
    assert "superseded" in agent.call_tool("ncp_lookup_memo", task=task)
    assert re.search(r"2 hits.* 3 misses.* 501 tokens", environment.run_cli_expecting_success("status"))
