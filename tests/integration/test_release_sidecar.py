"""A running sidecar of release 0.1.0 works with the current broker."""

import json
import subprocess

import pytest

from tests.support import release_fixtures
from tests.support.environment import Agent, parse_message_ids, parse_note_ids

SIDECAR_SCRIPT = "from ncp_sidecar.relay import main; main()"


def start_release_agent(environment, name, **variables):
    command = release_fixtures.build_release_command(environment, SIDECAR_SCRIPT)
    agent = Agent(environment.project, environment.variables | {"NCP_AGENT": name} | variables, command)
    return environment.cleanup.enter_context(agent).initialize_session()


@pytest.fixture
def release_agent(environment):
    """Return a release sidecar with JSON results, which starts the current broker."""
    environment.write_user_config("[embedding]\nenabled = false\n")
    return start_release_agent(environment, "old", NCP_RESULTS="json")


def test_text_results_have_written_note_and_mail(environment):
    agent = start_release_agent(environment, "old")
    note_id = agent.write_note("The cache TTL is 300 seconds.")
    message_id = environment.start_agent("new").send_whisper("old", "The build is green.")
    context = agent.get_context("What is the cache TTL?")
    assert parse_note_ids(context) == [note_id]
    assert parse_message_ids(context) == [message_id]


def test_json_context_has_written_note(release_agent):
    note_id = release_agent.call_json("ncp_write_memory", content="The cache TTL is 300 seconds.")["chunk_id"]
    assert release_agent.call_json("ncp_get_context", task="What is the cache TTL?")["chunk_ids"] == [note_id]


def test_ask_is_delivered_acknowledged_and_answered(environment, release_agent):
    request_id = release_agent.start_inbox_wait()
    current_agent = environment.start_json_agent("new")
    ask_id = current_agent.call_json("ncp_ask", to="old", message="Which port?", wait_seconds=0)["asks"][0]["id"]
    assert [message["id"] for message in json.loads(release_agent.wait_for_tool_text(request_id))["messages"]] == [
        ask_id
    ]
    release_agent.call_tool("ncp_reply", id=ask_id, message="5432")
    (answer,) = current_agent.call_json("ncp_inbox", wait_seconds=30)["messages"]
    assert (answer["ref"], answer["text"]) == (ask_id, "5432")


def test_next_call_acknowledges_shown_message(environment, release_agent):
    release_agent.call_tool("ncp_peers")
    environment.start_agent("new").send_whisper("old", "The build is green.")
    release_agent.call_tool("ncp_inbox")
    assert [delivery["state"] for delivery in environment.export_records(kind="delivery")] == ["shown"]
    release_agent.call_tool("ncp_peers")
    assert [delivery["state"] for delivery in environment.export_records(kind="delivery")] == ["acknowledged"]


def test_error_has_same_code_as_for_current_sidecar(environment, release_agent):
    params = {"name": "ncp_fetch", "arguments": {"id": "missing"}}
    result = release_agent.call_method("tools/call", params)["result"]
    assert result["isError"]
    assert result["structuredContent"]["error"]
    assert result["structuredContent"]["code"] == environment.start_agent().get_error_code("ncp_fetch", id="missing")


def test_pending_call_and_chat_survive_broker_restart(environment, release_agent):
    address = release_agent.address
    request_id = release_agent.start_inbox_wait()
    first_broker = environment.get_broker_process()
    first_broker.kill()
    message_id = environment.start_agent("new").send_whisper("old", "The broker has restarted.")
    assert [message["id"] for message in json.loads(release_agent.wait_for_tool_text(request_id))["messages"]] == [
        message_id
    ]
    assert environment.get_broker_process().pid != first_broker.pid
    assert release_agent.address == address


def test_every_tool_and_argument_of_release_manifest_is_still_listed(environment, release_agent):
    def list_arguments_by_tool(agent):
        tools = agent.call_method("tools/list", {})["result"]["tools"]
        return {tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in tools}

    current_arguments = list_arguments_by_tool(environment.start_agent())
    for tool, arguments in list_arguments_by_tool(release_agent).items():
        assert arguments <= current_arguments[tool]


def test_release_client_stops_current_broker(environment):
    broker_pid = environment.get_broker_process().pid
    script = "from ncp_sidecar import launch, home; print(launch.stop(home.Home.find()))"
    command = release_fixtures.build_release_command(environment, script)
    assert int(subprocess.check_output(command, env=environment.variables, cwd=environment.project)) == broker_pid
