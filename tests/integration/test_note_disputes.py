"""A model's correction of a user's note is a dispute, which hides nothing until the user decides."""

import re
import shlex

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import parse_note_ids

RULE = "Never deploy the ledger on Fridays."
OPPOSITE = "Always deploy the ledger on Fridays."


def remember_note(environment, *arguments):
    return environment.run_cli_json("remember", *arguments)["chunk_id"]


def fetch_note_ids(agent, **arguments):
    return [note["chunk_id"] for note in agent.call_json("ncp_fetch", query="ledger Fridays", **arguments)["notes"]]


@pytest.mark.parametrize("is_accepted", [False, True])
@pytest.mark.parametrize("pipeline_id", [None, "release"])
def test_dispute_stands_until_the_user_runs_a_command_from_the_mail(shared_environment, is_accepted, pipeline_id):
    rule_id = remember_note(shared_environment, RULE)
    agent = shared_environment.start_json_agent("coder")
    result = agent.call_json("ncp_write_memory", content=OPPOSITE, supersedes=rule_id, pipeline_id=pipeline_id)
    dispute_id = result["chunk_id"]
    assert result["disputes"] == [rule_id]
    assert result["notices"]
    rule, dispute = agent.call_json("ncp_fetch", query=OPPOSITE, k=1, pipeline_id=pipeline_id)["notes"]
    assert (rule["chunk_id"], rule["disputed_by"], dispute["disputes"]) == (rule_id, [dispute_id], [rule_id])

    keep_command, replace_command = re.findall(r"`ncp (.+?)`", shared_environment.run_cli_expecting_success("inbox"))
    shared_environment.run_cli_expecting_success(*shlex.split(replace_command if is_accepted else keep_command))

    (note,) = agent.call_json("ncp_fetch", query="ledger Fridays", pipeline_id=pipeline_id)["notes"]
    assert note["chunk_id"] == (dispute_id if is_accepted else rule_id)
    assert (note["src"], note["disputed"], "disputes" in note) == ("user_verified", False, False)


@pytest.mark.parametrize("remember_options", [[], ["--global"]])
def test_no_tool_hides_the_users_note(environment, remember_options):
    rule_id = remember_note(environment, RULE, *remember_options)
    agent = environment.start_agent("coder")
    edges = [{"type": "supersedes", "dst": rule_id}]
    agent.write_note(OPPOSITE, edges=edges, src="user_verified")
    agent.write_note("The ledger rule has lapsed.", edges=edges, valid_from=1, valid_to=2)
    agent.call_tool("ncp_record_decision", decision=OPPOSITE, rationale="It is faster.", supersedes=rule_id)
    agent.call_tool("ncp_post_turn", result_summary="Done.", memory_chunks=[{"content": "Any day.", "edges": edges}])
    link_id = agent.write_note("Deploy whenever the tests pass.", supersedes=rule_id)
    chained_id = agent.write_note("Deploy at any time.", supersedes=link_id)
    environment.run_cli_expecting_success("forget", link_id)
    agent.write_note("No rule applies.", supersedes=agent.write_note(RULE))
    agent.write_note(RULE, valid_from=1, valid_to=2)
    duplicate_id = agent.write_note(f"Note: {RULE}", layer="semantic", src="tool_result")
    environment.run_cli_expecting_success("consolidate")
    agent.write_note("That note is obsolete.", supersedes=duplicate_id)
    environment.run_cli_expecting_success("consolidate", "--undo")
    agent.send_whisper("user", "It is wrong.", type="dissent", ref=rule_id)
    agent.call_tool("ncp_record_outcome", success=False, chunk_ids=[rule_id])
    environment.run_cli_expecting_success("calibrate", "--feedback")

    reader = environment.start_json_agent("reader")
    (rule,) = reader.call_json("ncp_fetch", id=rule_id)["notes"]
    assert rule["trust"] == 0.95
    assert chained_id in rule["disputed_by"]
    assert fetch_note_ids(reader, k=1)[0] == rule_id
    assert parse_note_ids(agent.get_context())[0] == rule_id
    assert (
        environment.query_rows(
            "SELECT 1 FROM edges JOIN notes ON seq = dst WHERE type = 'supersedes' AND id = ?", rule_id
        )
        == []
    )


def test_users_correction_rejects_the_dispute(shared_environment):
    rule_id = remember_note(shared_environment, RULE)
    agent = shared_environment.start_json_agent("coder")
    agent.call_json("ncp_write_memory", content=OPPOSITE, supersedes=rule_id)
    correction_id = remember_note(shared_environment, "Deploy the ledger on Fridays by noon.", "--supersedes", rule_id)
    assert fetch_note_ids(agent) == [correction_id]


def test_dispute_survives_export_and_ends_when_it_is_erased(shared_environment):
    rule_id = remember_note(shared_environment, RULE)
    dispute_id = shared_environment.start_agent("coder").write_note(OPPOSITE, supersedes=rule_id)
    directory = shared_environment.create_directory()
    export_text = shared_environment.run_cli_expecting_success("export")
    shared_environment.run_cli_expecting_success("import", "-", cwd=directory, stdin=export_text.encode())
    (rule,) = shared_environment.run_cli_json("recall", "--id", rule_id, cwd=directory)["notes"]
    assert rule["disputed_by"] == [dispute_id]
    shared_environment.run_cli_expecting_success("forget", dispute_id)
    assert not shared_environment.run_cli_json("recall", "--id", rule_id)["notes"][0]["disputed"]


def test_only_the_user_can_confirm_and_a_note_may_have_any_number_of_files(shared_environment):
    agent = shared_environment.start_agent("coder")
    for directory in ("a", "b"):
        note_id = agent.write_note(RULE, files=[f"{directory}/{index}.py" for index in range(80)])
    assert shared_environment.get_cli_error_code("confirm", note_id, CODEX_THREAD_ID="1") == ErrorCode.USER_ONLY
    assert shared_environment.run_cli_json("confirm", note_id)["trust"] == 0.95
    (record,) = shared_environment.export_records(kind="note")
    assert len(record["files"]) == 160
