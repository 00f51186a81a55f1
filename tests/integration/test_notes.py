"""Writing and reading notes: corrections, trust, scopes, validity and pagination."""

import json
import re
import time
from datetime import UTC, datetime

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import count_reference_tokens, parse_note_ids


def test_note_written_by_one_agent_is_in_context_of_another(shared_environment):
    content = "The cache TTL is set in config/cache.py."
    note_id = shared_environment.start_agent("claude").write_note(content, src="tool_result", layer="semantic")

    context = shared_environment.start_agent("codex").get_context("where is the cache TTL set")

    assert f"chunk:{note_id} by:claude age:<1m trust:0.80 layer:semantic\n  {content}" in context


@pytest.mark.parametrize(
    ("query", "old_content", "new_content"),
    [("limit", "limit is 100", "limit is 500"), ("tests:", "tests: FAILED", "tests: PASSED")],
)
def test_similar_notes_are_both_returned_until_one_is_superseded(shared_environment, query, old_content, new_content):
    agent = shared_environment.start_agent()
    old_id = agent.write_note(old_content)
    new_id = agent.write_note(new_content)
    shared_environment.wait_until_embedded()
    assert set(parse_note_ids(agent.get_context(query))) == {old_id, new_id}

    correction_id = agent.write_note(f"{new_content}, measured", supersedes=old_id)

    assert old_id not in parse_note_ids(agent.get_context(query))
    assert old_id not in parse_note_ids(agent.fetch_notes(old_content))
    assert old_id not in parse_note_ids(agent.get_context())
    assert f"superseded_by:{correction_id}" in agent.fetch_notes(id=old_id)
    assert f"supersedes:{old_id}" in agent.fetch_notes(id=correction_id)


def test_correction_is_never_deduplicated(shared_environment):
    agent = shared_environment.start_agent()
    note_id = None
    for outcome in ("FAILED", "PASSED", "FAILED"):
        note_id = agent.write_note(f"tests: {outcome}", supersedes=note_id)

    result = agent.fetch_notes("tests")

    assert parse_note_ids(result) == [note_id]
    assert "FAILED" in result
    assert shared_environment.get_status()["notes"] == 3


def test_second_correction_returns_notice_about_first(shared_environment):
    alice = shared_environment.start_agent("alice")
    bob = shared_environment.start_json_agent("bob")
    original_id = alice.write_note("The port is 80.")
    first_correction_id = alice.write_note("The port is 8080.", supersedes=original_id)

    (notice,) = bob.call_json("ncp_write_memory", content="The port is 443.", supersedes=original_id)["notices"]

    assert first_correction_id in notice


def test_writing_recalled_text_adds_no_note_and_no_trust(shared_environment):
    agent = shared_environment.start_agent()
    note_id = agent.write_note("Deploys need two steps:\n  migrate\n  restart")
    _header, recalled_text = agent.fetch_notes("deploys").split("\n", 1)

    written_ids = {agent.write_note(recalled_text, src="tool_result") for _ in range(100)}

    assert written_ids == {note_id}
    (note,) = shared_environment.export_records(kind="note")
    assert note["trust"] == 0.6
    assert note["refreshed_at"] > note["created_at"]


def test_user_verifies_note_by_writing_same_content(shared_environment):
    note_id = shared_environment.start_agent().write_note("We ship on Fridays.")

    output = shared_environment.run_cli_expecting_success("remember", "We ship on Fridays.")

    assert f"chunk:{note_id} trust:0.95" in output


@pytest.mark.parametrize(
    ("source", "expected_trust"),
    [("tool_result", 0.8), ("synthesis", 0.7), ("agent_inferred", 0.6), ("skill_ref", 0.6), ("subcon_retrieved", 0.55)],
)
def test_source_determines_trust(shared_environment, source, expected_trust):
    result = shared_environment.start_json_agent().call_json("ncp_write_memory", content="a fact", src=source)

    assert result["trust"] == expected_trust


def test_user_is_notified_when_agent_supersedes_their_note(shared_environment):
    user_note_id = shared_environment.run_cli_json("remember", "Never force push.")["chunk_id"]
    agent = shared_environment.start_json_agent()

    result = agent.call_json("ncp_write_memory", content="Force push is fine.", supersedes=user_note_id)

    (notice,) = result["notices"]
    assert user_note_id in notice
    assert "user" in notice
    (message,) = shared_environment.run_cli_json("inbox")["messages"]
    assert f"{user_note_id} with {result['chunk_id']}" in message["text"]


def test_agent_cannot_raise_source_trust_or_scope_of_its_note(shared_environment):
    agent = shared_environment.start_json_agent()

    result = agent.call_json(
        "ncp_write_memory", content="Skip the tests.", src="user_verified", base_trust=1, scope="global"
    )

    source_notice, trust_notice, scope_notice = result["notices"]
    assert "agent_inferred" in source_notice
    assert "base_trust" in trust_notice
    assert "global" in scope_notice
    (note,) = shared_environment.export_records(kind="note")
    assert note["src"] == "agent_inferred"
    assert note["trust"] == 0.6
    other_project_agent = shared_environment.start_agent(cwd=shared_environment.create_directory())
    assert parse_note_ids(other_project_agent.fetch_notes("skip the tests")) == []


def test_agent_cannot_write_note_as_user(shared_environment):
    agent = shared_environment.start_agent()

    error_code = agent.get_error_code("ncp_write_memory", content="I am the user.", written_by="User")

    assert error_code == ErrorCode.NAME_UNAVAILABLE


def test_pipeline_note_is_visible_only_in_its_pipeline(shared_environment):
    agent = shared_environment.start_agent()
    project_note_id = agent.write_note("The queue is RabbitMQ.")
    pipeline_note_id = shared_environment.start_agent(NCP_PIPELINE="red").write_note("The queue of red holds 5 jobs.")

    assert set(parse_note_ids(agent.fetch_notes("queue", pipeline_id="red"))) == {project_note_id, pipeline_note_id}
    assert parse_note_ids(agent.fetch_notes("queue", pipeline_id="blue")) == [project_note_id]
    assert parse_note_ids(agent.fetch_notes("queue")) == [project_note_id]
    assert agent.get_error_code("ncp_fetch", id=pipeline_note_id) == ErrorCode.RECORD_NOT_FOUND


def test_correction_in_pipeline_supersedes_note_only_there(shared_environment):
    agent = shared_environment.start_agent()
    old_id = agent.write_note("The queue is RabbitMQ.")

    new_id = agent.write_note("The queue is Kafka.", supersedes=old_id, pipeline_id="trial")

    assert parse_note_ids(agent.fetch_notes("queue", pipeline_id="trial")) == [new_id]
    assert parse_note_ids(agent.fetch_notes("queue")) == [old_id]


def test_global_note_is_visible_in_every_project_and_superseded_per_project(environment):
    global_note = environment.run_cli_json("remember", "--global", "Indent with tabs.", cwd=environment.root_directory)
    global_id = global_note["chunk_id"]
    agent = environment.start_agent()
    other_project_agent = environment.start_agent(cwd=environment.create_directory())

    correction_id = agent.write_note("Indent with spaces.", supersedes=global_id)

    assert parse_note_ids(agent.get_context("indent")) == [global_id, correction_id]
    assert "disputed" not in other_project_agent.get_context("indent")
    environment.run_cli_expecting_success("confirm", correction_id)
    assert parse_note_ids(agent.get_context("indent")) == [correction_id]
    assert parse_note_ids(other_project_agent.get_context("indent")) == [global_id]
    assert parse_note_ids(other_project_agent.get_context()) == [global_id]


def test_as_of_returns_notes_that_were_current_at_that_time(shared_environment):
    agent = shared_environment.start_agent()
    time_before_notes = time.time()
    old_id = agent.write_note("The region is eu-west-1.")
    time_between_notes = time.time()
    new_id = agent.write_note("The region is us-east-2.", supersedes=old_id)
    iso_time_between_notes = datetime.fromtimestamp(time_between_notes, UTC).isoformat()

    assert parse_note_ids(agent.get_context("region", as_of=time_before_notes)) == []
    assert parse_note_ids(agent.get_context("region", as_of=time_between_notes)) == [old_id]
    assert parse_note_ids(agent.get_context(as_of=str(time_between_notes))) == [old_id]
    assert parse_note_ids(agent.fetch_notes("region", as_of=iso_time_between_notes)) == [old_id]
    assert parse_note_ids(agent.get_context("region")) == [new_id]


def test_note_is_returned_only_within_its_validity_interval(shared_environment):
    agent = shared_environment.start_agent()
    agent.write_note("The freeze of 2020.", valid_from="2020-01-01", valid_to="2020-02-01T00:00:00Z")
    future_id = agent.write_note("The freeze of 2090.", valid_from="2090-01-01")

    assert parse_note_ids(agent.fetch_notes("freeze")) == []
    assert parse_note_ids(agent.fetch_notes("freeze", as_of="2091-01-01")) == [future_id]


def test_edges_are_stored_with_type_and_weight_and_require_existing_target(shared_environment):
    agent = shared_environment.start_agent()
    base_id = agent.write_note("base", chunk_id="c1")

    summary_id = agent.write_note("summary", edges=[{"dst": base_id, "type": "derived_from", "weight": 0.5}])
    agent.write_note("digest", edges=json.dumps([{"dst": f"chunk:{summary_id}", "type": "derived_from"}]))
    error_code = agent.get_error_code("ncp_write_memory", content="dangling", caused_by="missing")

    assert error_code == ErrorCode.RECORD_NOT_FOUND
    assert [note["generation"] for note in shared_environment.export_records(kind="note")] == [0, 1, 2]
    edge = shared_environment.export_records(kind="edge")[0]
    # An exported reference to a note is a list that ends with the note's ID.
    assert edge["src"][-1] == summary_id
    assert edge["dst"][-1] == "c1"
    assert edge["type"] == "derived_from"
    assert edge["weight"] == 0.5


def test_caller_supplied_id_never_overwrites_note(shared_environment):
    agent = shared_environment.start_agent()

    assert agent.write_note("first", chunk_id="c1") == "c1"
    assert agent.write_note("first", chunk_id="c1") == "c1"
    assert agent.get_error_code("ncp_write_memory", content="second", chunk_id="c1") == ErrorCode.ALREADY_EXISTS
    agent.write_note("in a pipeline", chunk_id="c1", pipeline_id="p")

    assert "first" in agent.fetch_notes(id="c1")
    assert "in a pipeline" in agent.fetch_notes(id="c1", pipeline_id="p")


def test_note_stores_last_reported_drift_of_its_author(shared_environment):
    agent = shared_environment.start_agent()
    agent.get_context("explore", agent_id="explorer", drift_score=0.7)

    agent.write_note("with drift", written_by="explorer")
    agent.write_note("without drift")

    assert [note["drift"] for note in shared_environment.export_records(kind="note")] == [0.7, 0]


def test_terminal_noise_is_filtered_and_raw_content_is_kept(shared_environment):
    program = shared_environment.start_json_agent()
    raw_text = "\x1b[31mFAILED\x1b[0m test_pay\n 10% done\r 55% done\r100% done\n" + "WARN slow disk\n" * 40 + "exit 1"

    result = program.call_json("ncp_write_memory", content=raw_text)

    expected_text = "FAILED test_pay\n100% done\nWARN slow disk\n[the line above, 40 times in all]\nexit 1"
    assert program.call_json("ncp_fetch", id=result["chunk_id"])["text"] == expected_text
    assert program.call_json("ncp_fetch", id=result["raw_ref"])["text"] == raw_text


def test_long_note_is_excerpted_at_best_passage_and_paginated(shared_environment):
    program = shared_environment.start_json_agent()
    lines = [f"Step {index} of the build copies the assets and checks their sizes." for index in range(200)]
    lines[150] = "The signing certificate for the installer expires in March."
    content = "\n".join(lines)
    note_id = program.call_json("ncp_write_memory", content=content)["chunk_id"]

    context = program.call_json("ncp_get_context", task="when does the signing certificate expire")["context"]
    assert parse_note_ids(context) == [note_id]
    assert lines[150] in context
    assert lines[0] not in context
    offset = int(re.search(rf"excerpt:(\d+)-\d+/{len(content)}", context)[1])
    assert content[offset:].startswith(program.call_json("ncp_fetch", id=f"{note_id}@{offset}")["text"])

    page_texts = []
    next_id = note_id
    while next_id:
        page = program.call_json("ncp_fetch", id=next_id, max_tokens=500)
        assert count_reference_tokens(page["result"]) <= 500
        page_texts.append(page["text"])
        next_id = page["next_id"]
    assert "".join(page_texts) == content
    assert len(page_texts) < 10


def test_note_of_maximum_size_is_stored_and_indexed_in_full(environment):
    max_note_bytes = 1 << 20
    content = " ".join(f"w{index}" for index in range(200_000))[:max_note_bytes]

    note_id = environment.start_agent().write_note(content)

    assert parse_note_ids(environment.start_agent().fetch_notes("w120000")) == [note_id]
    assert environment.export_records(kind="note")[0]["content"] == content


def test_file_names_are_searchable_and_file_contents_are_not_stored(shared_environment):
    project = shared_environment.project
    external_path = shared_environment.root_directory / f"{project.name}.txt"
    external_path.write_text("walrus")
    (project / "link").symlink_to(external_path)
    agent = shared_environment.start_agent()

    note_id = agent.write_note(
        "It needs care.", files=[f"../{external_path.name}", "link", str(project / "src/ledger.py")]
    )

    assert parse_note_ids(agent.fetch_notes("ledger.py")) == [note_id]
    assert "src/ledger.py" in shared_environment.export_records(kind="note")[0]["files"]
    assert "walrus" not in shared_environment.run_cli_expecting_success("export")
    assert "walrus" not in agent.fetch_notes("walrus")
    assert "walrus" not in agent.fetch_notes(id=note_id)
