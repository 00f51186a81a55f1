"""The project of a sidecar whose host offers MCP roots, or starts it in a plugin's directory."""

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ListRootsResult, Root

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar import jsonrpc
from tests.support.environment import parse_note_ids
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository

QUERY = "deploy script"


@pytest.fixture
def note_id(shared_environment):
    """Write a note in the environment's project, and return its ID."""
    return shared_environment.start_agent().write_note("The deploy script is in ops.")


def answer_roots_request(agent, *uris):
    request = agent.receive_message()
    assert request["method"] == "roots/list"
    agent.send_message({"jsonrpc": "2.0", "id": request["id"], "result": {"roots": [{"uri": uri} for uri in uris]}})


def create_plugin_directory(environment, relative_path=".codex/plugins/cache/local/ncp/1.0"):
    directory = environment.create_directory() / relative_path
    (directory / ".codex-plugin").mkdir(parents=True)
    return directory


def test_first_usable_root_outranks_repository_in_which_sidecar_starts(shared_environment, note_id):
    other_repository = GitRepository(shared_environment, shared_environment.create_directory())
    other_repository.run_git("init", "--quiet")
    agent = shared_environment.start_sidecar(cwd=other_repository.path).initialize_session(roots={})
    unusable_uris = ["untitled:1", "file:///%00", (other_repository.path / "missing").as_uri(), "file:///"]

    answer_roots_request(agent, *unusable_uris, shared_environment.project.as_uri())

    assert parse_note_ids(agent.fetch_notes(QUERY)) == [note_id]


def test_root_that_contains_start_directory_outranks_earlier_roots(shared_environment, note_id):
    subdirectory = shared_environment.project / "src"
    subdirectory.mkdir()
    agent = shared_environment.start_sidecar(cwd=subdirectory).initialize_session(roots={})

    answer_roots_request(agent, shared_environment.create_directory().as_uri(), shared_environment.project.as_uri())

    assert parse_note_ids(agent.fetch_notes(QUERY)) == [note_id]


def test_start_directory_serves_until_roots_arrive_and_after_they_are_withdrawn(shared_environment, note_id):
    agent = shared_environment.start_sidecar().initialize_session(roots={"listChanged": True})
    assert parse_note_ids(agent.fetch_notes(QUERY)) == [note_id]

    (request,) = agent.unmatched_messages
    roots = [{"uri": shared_environment.create_directory().as_uri()}]
    agent.send_message({"jsonrpc": "2.0", "id": request["id"], "result": {"roots": roots}})
    assert parse_note_ids(agent.fetch_notes(QUERY)) == []

    agent.send_message(jsonrpc.build_notification("notifications/roots/list_changed", {}))
    answer_roots_request(agent)
    assert parse_note_ids(agent.fetch_notes(QUERY)) == [note_id]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_sdk_client_supplies_roots_in_each_protocol_revision(shared_environment, note_id, mode):
    request_count = 0

    async def list_roots(_context):
        nonlocal request_count
        request_count += 1
        return ListRootsResult(roots=[Root(uri=shared_environment.project.as_uri())])

    async def fetch_twice():
        directory = create_plugin_directory(shared_environment)
        server = StdioServerParameters(command=str(SIDECAR_EXECUTABLE), env=shared_environment.variables, cwd=directory)
        async with Client(server, mode=mode, list_roots_callback=list_roots) as client:
            results = [await client.call_tool("ncp_fetch", {"query": QUERY}) for _ in range(2)]
        return [parse_note_ids(result.content[0].text) for result in results]

    assert anyio.run(fetch_twice) == [[note_id], [note_id]]
    assert request_count == 1


@pytest.mark.parametrize(("client", "is_applied"), [("claude-code", True), ("codex-mcp-client", False)])
def test_project_directory_variable_applies_only_to_claude(shared_environment, note_id, client, is_applied):
    agent = shared_environment.start_agent(
        client=client, cwd=shared_environment.create_directory(), CLAUDE_PROJECT_DIR=str(shared_environment.project)
    )

    assert parse_note_ids(agent.fetch_notes(QUERY)) == ([note_id] if is_applied else [])


@pytest.mark.parametrize(
    ("relative_path", "variable_name"),
    [
        (".claude/plugins/marketplaces/local/ncp", None),
        (".gemini/extensions/ncp", None),
        ("custom-home/plugins/cache/local/ncp/1.0", None),
        ("checkout", "CLAUDE_PLUGIN_ROOT"),
        ("checkout", "PLUGIN_ROOT"),
    ],
)
def test_plugin_directory_is_no_project(shared_environment, relative_path, variable_name):
    directory = create_plugin_directory(shared_environment, relative_path)
    variables = {variable_name: str(directory)} if variable_name else {}

    agent = shared_environment.start_agent(cwd=directory, **variables)

    assert agent.get_error_code("ncp_write_memory", content="a note without a project") == "no_project"


def test_source_directory_of_plugin_is_a_project(shared_environment):
    agent = shared_environment.start_agent(cwd=create_plugin_directory(shared_environment, "plugins/ncp"))

    assert agent.write_note("The manifest needs a version.")


def test_hooks_supply_project_of_sidecar_in_plugin_directory(shared_environment, note_id):
    chat = FakeHostChat(shared_environment, "codex")
    chat.start_sidecar(cwd=create_plugin_directory(shared_environment))

    chat.submit_prompt()

    assert parse_note_ids(chat.call_tool("ncp_fetch", query=QUERY)) == [note_id]
