"""Note search: lexical and semantic matching, ranking, edge expansion and result deduplication."""

import pytest

from tests.support.environment import parse_note_ids
from tests.support.result_checks import recall_note_ids

CONTENT_BY_QUERY = {
    "don't": "Please don't restart the workers at noon.",
    "src/a-b.ts": "The parser moved to web/src/a-b.ts last week.",
    "2026-05-08": "The outage was on 2026-05-08.",
    "2026-08-05": "The audit was on 2026-08-05.",
    "Foo::bar": "Calling Foo::bar twice leaks.",
    "C++": "The engine is written in C++.",
    "C#": "The launcher is written in C#.",
    '"': 'A lone " breaks the lexer.',
    "AND": "Use AND to join filters.",
    "*": "Globs with * are expanded early.",
    "backoff": "computeBackoffMillis doubles each time.",
    "pool size": "max_pool_size defaults to eight.",
    "用户": "我们需要在登录时验证用户的身份。",
    "サンドボックス": "テストはサンドボックスの中で実行されます。",
    "猫": "庭に猫がいます。",
    "postgresql": "Everything lives in PostgreSQL.",
    "9fceb02": "Reverted in 9fceb02d0ae598e95dc970b74767f19372d61af8.",
    "resume": "Her résumé came by mail.",
    "retrying": "The client retries five times.",
}
UNUSUAL_QUERIES = ["NEAR(a b)", "a OR", "-x", "^", "col:umn", "'; DROP TABLE notes; --", "😀", "_", "x " * 20_000]


def recall_without_embeddings(environment, query, **variables):
    return recall_note_ids(environment, query, NCP_EMBEDDING_ENABLED="false", **variables)


def test_terms_with_punctuation_operators_and_non_latin_scripts_are_found(shared_environment):
    agent = shared_environment.start_agent()
    note_ids_by_query = {query: agent.write_note(content) for query, content in CONTENT_BY_QUERY.items()}
    shared_environment.wait_until_embedded()

    for query, note_id in note_ids_by_query.items():
        assert parse_note_ids(agent.fetch_notes(query))[:1] == [note_id], query
        assert recall_without_embeddings(shared_environment, query)[:1] == [note_id], query
    for query in UNUSUAL_QUERIES:
        assert agent.fetch_notes(query)  # `fetch_notes` raises if the query causes an error.


def test_semantic_search_finds_note_without_shared_words(shared_environment):
    agent = shared_environment.start_agent()
    note_id = agent.write_note("The automobile is parked in the garage.")
    agent.write_note("Invoices are sent monthly.")
    shared_environment.wait_until_embedded()

    assert parse_note_ids(agent.get_context("where is my car")) == [note_id]
    assert recall_without_embeddings(shared_environment, "where is my car") == []


@pytest.mark.parametrize(
    "task", ["a recipe for sourdough bread", "what is the orbit of Jupiter", "明日の天気予報を教えて"]
)
def test_unrelated_task_returns_no_notes(shared_environment, task):
    agent = shared_environment.start_agent()
    for content in CONTENT_BY_QUERY.values():
        agent.write_note(content)
    shared_environment.wait_until_embedded()

    assert "[NCP:SUBCONSCIOUS]" not in agent.get_context(task)


def test_fallback_notes_fill_only_remaining_budget_and_are_excluded_from_outcomes(shared_environment):
    writer = shared_environment.start_agent()
    reader = shared_environment.start_agent("reader")
    match_id = writer.write_note("Refunds go through the payment gateway.")
    fallback_id = writer.write_note("The shop opens to customers in May.")
    shared_environment.wait_until_embedded()

    context = reader.get_context("payment gateway")
    assert parse_note_ids(context) == [match_id, fallback_id]
    match_header, fallback_header = [line for line in context.splitlines() if line.startswith("chunk:")]
    assert " loose" not in match_header
    assert " loose" in fallback_header

    outcome_result = reader.call_tool("ncp_record_outcome", success=False)
    assert match_id in outcome_result
    assert fallback_id not in outcome_result

    assert parse_note_ids(reader.fetch_notes("payment gateway")) == [match_id]
    single_note_context = reader.get_context("payment gateway", k=1)
    assert parse_note_ids(single_note_context) == [match_id]
    assert "more_notes" not in single_note_context

    shared_environment.run_cli_expecting_success("config", "retrieval.loose_evidence", "1")
    assert parse_note_ids(reader.get_context("payment gateway")) == [match_id]


def test_note_is_found_by_task_that_it_was_written_for(environment):
    writer, reader = environment.start_agents("writer", "reader")
    original_task = "Plan how to roll out the release"
    similar_task = "Write up the plan for rolling out the release"
    writer.write_note("Invoices are sent monthly.")
    writer.get_context(original_task)
    task_note_ids = [writer.write_note(text) for text in ("Staff first.", "Then one in twenty.", "Ingrid says when.")]
    writer.write_note("The kettle is broken.")  # Only the first three notes after a task are associated with it.
    writer.get_context(original_task, pipeline_id="other")
    other_pipeline_id = writer.write_note("Not before May.", pipeline_id="other")
    environment.wait_until_embedded()

    context = reader.get_context(similar_task)
    assert set(parse_note_ids(context)[:3]) == set(task_note_ids)
    assert other_pipeline_id not in context
    assert parse_note_ids(reader.fetch_notes(similar_task)) == []  # They are fallback notes, not matches.
    assert parse_note_ids(reader.get_context("a recipe for sourdough bread")) == []

    environment.run_cli_expecting_success("forget", task_note_ids.pop(), "--yes")
    environment.run_cli_expecting_success("stop")
    assert set(parse_note_ids(reader.get_context(similar_task))[:2]) == set(task_note_ids)
    assert environment.query_rows("SELECT count(*) FROM task_embeddings") == [(3,)]


def test_correction_matches_queries_for_note_that_it_supersedes(shared_environment):
    agent = shared_environment.start_agent()
    original_id = agent.write_note("The largest upload that the API accepts is 10 MB.")
    intermediate_id = agent.write_note("Raised to 25.", supersedes=original_id)
    latest_id = agent.write_note("Make that 50.", supersedes=intermediate_id)
    agent.write_note("Down to 5.", supersedes=latest_id, pipeline_id="other")
    shared_environment.wait_until_embedded()

    assert parse_note_ids(agent.get_context("largest upload")) == [latest_id]
    assert parse_note_ids(agent.fetch_notes("largest upload")) == [latest_id]
    assert f"corrects {original_id}" in shared_environment.run_cli_expecting_success("explain", "largest upload")


def test_notes_of_one_author_can_fill_context(shared_environment):
    writer = shared_environment.start_agent()
    subjects = ("cards", "wires", "wallets", "refunds", "invoices", "coupons", "disputes", "payouts")
    note_ids = {writer.write_note(f"The payment gateway has a separate timeout for {subject}.") for subject in subjects}
    shared_environment.wait_until_embedded()

    context = shared_environment.start_agent("reader").get_context("payment gateway timeout")

    assert set(parse_note_ids(context)) == note_ids


def test_fetch_applies_layer_filter_and_result_limit(shared_environment):
    agent = shared_environment.start_agent()
    for index in range(60):
        agent.write_note(f"Release {index} went out.")
    procedure_id = agent.write_note("To make a release, tag the commit and push the tag.", layer="procedural")

    assert parse_note_ids(agent.fetch_notes("release went out", layer="procedural")) == [procedure_id]
    default_result = agent.fetch_notes("release")
    assert len(parse_note_ids(default_result)) == 4
    assert "more_notes:" in default_result
    assert len(parse_note_ids(agent.fetch_notes("release", k=40))) == 40


def test_current_note_is_found_among_hundreds_of_superseded_matches(shared_environment):
    agent = shared_environment.start_agent()
    previous_id = None
    for index in range(300):
        previous_id = agent.write_note(f"build status {index}", supersedes=previous_id)

    current_id = agent.write_note(
        "After a long night the build is green at last, says its status page.", supersedes=previous_id
    )

    assert parse_note_ids(agent.fetch_notes("build status")) == [current_id]


def test_old_exact_match_ranks_above_recent_partial_matches(environment):
    advance_clock = environment.start_broker_with_clock()
    agent = environment.start_agent()
    answer_id = agent.write_note(
        "The staging database password rotates every 30 days.", src="subcon_retrieved", drift_score=0.9
    )
    ticket_note_id = agent.write_note("ZX-4471: waiting for the vendor.")
    advance_clock(hours=24 * 90)
    for index in range(150):
        agent.write_note(
            f"Looked at the staging database for ticket {index}; the password prompt is slow.", src="tool_result"
        )
    environment.wait_until_embedded()

    context = agent.get_context("how often does the staging database password rotate")

    assert answer_id in parse_note_ids(context)[:2]
    assert "age:90d" in context
    assert ticket_note_id in parse_note_ids(agent.get_context("status of ticket ZX-4471"))[:3]


def test_newer_note_ranks_first_unless_recency_settings_are_changed(environment):
    advance_clock = environment.start_broker_with_clock()
    agent = environment.start_agent()
    old_id = agent.write_note("Worker 1 is paused.", src="tool_result")
    advance_clock(hours=12)
    new_id = agent.write_note("Worker 2 is paused.")

    assert recall_without_embeddings(environment, "worker paused") == [new_id, old_id]
    for variables in ({"NCP_RETRIEVAL_RECENCY_WEIGHT": "0"}, {"NCP_RETRIEVAL_RECENCY_HALF_LIFE_HOURS": "1000"}):
        assert recall_without_embeddings(environment, "worker paused", **variables) == [old_id, new_id], variables


@pytest.mark.parametrize(
    ("penalized_arguments", "disabling_variables"),
    [
        ({"base_trust": 0.2}, {"NCP_RETRIEVAL_TRUST_WEIGHT": "0"}),
        ({"drift_score": 0.6}, {"NCP_RETRIEVAL_DRIFT_WEIGHT": "0"}),
        ({"edges": [{"dst": "source", "type": "derived_from"}]}, {"NCP_RETRIEVAL_GENERATION_FACTOR": "1"}),
    ],
    ids=["trust", "drift", "generation"],
)
def test_quality_penalty_lowers_rank_unless_disabled(shared_environment, penalized_arguments, disabling_variables):
    agent = shared_environment.start_agent()
    agent.write_note("unrelated", chunk_id="source")
    baseline_id = agent.write_note("Worker 1 is paused.", drift_score=0.3)
    penalized_id = agent.write_note("Worker 2 is paused.", **penalized_arguments)

    default_order = recall_without_embeddings(shared_environment, "worker paused")
    unpenalized_order = recall_without_embeddings(shared_environment, "worker paused", **disabling_variables)

    assert default_order == [baseline_id, penalized_id]
    assert unpenalized_order == [penalized_id, baseline_id]


def test_word_weight_and_min_evidence_settings_change_results(shared_environment):
    agent = shared_environment.start_agent()
    semantic_match_id = agent.write_note("My automobile needs repairs at the mechanic.")
    lexical_match_id = agent.write_note("In Lisp, car is the head of a list; we fix nothing there.")
    shared_environment.wait_until_embedded()
    query = "fix the car"

    assert recall_note_ids(shared_environment, query, NCP_RETRIEVAL_WORD_WEIGHT="0")[0] == semantic_match_id
    assert recall_note_ids(shared_environment, query, NCP_RETRIEVAL_WORD_WEIGHT="0.9")[0] == lexical_match_id
    assert semantic_match_id not in recall_note_ids(shared_environment, query, NCP_RETRIEVAL_MIN_EVIDENCE="0.75")


def test_results_include_latest_revision_of_each_cause(shared_environment):
    agent = shared_environment.start_agent()
    root_cause_id = agent.write_note("Somebody unplugged rack seven.")
    cause_id = agent.write_note("A volume filled up.", caused_by=root_cause_id)
    effect_id = agent.write_note("Checkout returns HTTP 500.", caused_by=cause_id)

    result = agent.fetch_notes("checkout 500", k=1)
    assert parse_note_ids(result) == [effect_id, cause_id, root_cause_id]
    assert f"cause_of:{effect_id}" in result

    corrected_cause_id = agent.write_note("A certificate lapsed.", supersedes=cause_id)
    assert parse_note_ids(agent.get_context("checkout 500")) == [effect_id, corrected_cause_id]
    assert recall_note_ids(shared_environment, "checkout 500", NCP_RETRIEVAL_EDGE_EXPANSION="false") == [effect_id]


def test_near_duplicates_yield_one_result_and_all_remain_stored(shared_environment):
    agent = shared_environment.start_agent()
    agent.write_note("The session cache lives in Redis on the staging cluster.")
    agent.write_note("the session cache lives in redis on the staging cluster")
    agent.write_note("Note: the session cache lives in Redis on the staging cluster!")
    agent.write_note("On the staging cluster, the session cache lives in Redis.")
    longest_id = agent.write_note("The session cache lives in Redis on the staging cluster (checked today).")

    assert parse_note_ids(agent.get_context("session cache")) == [longest_id]
    shared_environment.wait_until_embedded()
    assert parse_note_ids(agent.get_context("session cache")) == [longest_id]
    assert parse_note_ids(agent.get_context()) == [longest_id]
    assert shared_environment.get_status()["notes"] == 5


def test_distinct_fact_ranks_above_further_paraphrases(shared_environment):
    agent = shared_environment.start_agent()
    for verb in ("stored", "kept", "held", "saved", "placed"):
        agent.write_note(f"User sessions for the web shop are {verb} in the Redis cache on the staging cluster.")
    distinct_id = agent.write_note("User sessions expire after an hour.")
    shared_environment.wait_until_embedded()

    note_ids = parse_note_ids(agent.fetch_notes("where are the web shop's user sessions", k=2))

    assert note_ids[1] == distinct_id


def test_notes_that_differ_in_one_fact_are_not_deduplicated(shared_environment):
    agent = shared_environment.start_agent()
    prefix = "About the nightly export job of the billing service on the production cluster:"
    suffix_pairs = [
        ("its timeout is 30s", "its timeout is 60s"),
        ("its offset is 5", "its offset is -5"),
        ("it is safe to rerun", "it is not safe to rerun"),
        ("you can skip it", "you can't skip it"),
        ("it reads from MySQL", "it reads from PostgreSQL"),
        ("mock the database", "avoid mock the database"),
        ("run git branch -d", "run git branch -D"),
        ("its limit is 5 Mb", "its limit is 5 MB"),
        ("alpha calls beta", "beta calls alpha"),
        ("it needs load < limit", "it needs load > limit"),
    ]

    for index, suffixes in enumerate(suffix_pairs):
        pipeline_id = f"p{index}"
        note_ids = {agent.write_note(f"{prefix} {suffix}.", pipeline_id=pipeline_id) for suffix in suffixes}
        shared_environment.wait_until_embedded()
        context = agent.get_context("nightly export job", pipeline_id=pipeline_id)
        assert set(parse_note_ids(context)) == note_ids, suffixes


def test_cached_postings_include_notes_written_after_first_search(shared_environment):
    agent = shared_environment.start_agent()
    expected_ids = set()

    for content in ("The quokka build is slow.", "Nobody owns quokka.", "quokka needs Java 17."):
        expected_ids.add(agent.write_note(content))
        agent.write_note(f"quokka, as pipeline {len(expected_ids)} sees it.", pipeline_id="other")
        assert set(recall_without_embeddings(shared_environment, "quokka")) == expected_ids
