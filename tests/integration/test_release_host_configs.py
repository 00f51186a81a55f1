"""The host configuration that release 0.1.0 installed keeps working, and can be updated and removed."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from tests.support import release_fixtures
from tests.support.environment import Agent, require_dependency
from tests.support.fake_host import HOOK_EXECUTABLE

HOST_NAMES = ("claude", "codex", "gemini", "opencode")
PLUGIN_PATH = ".config/opencode/plugins/ncp.js"
# NCP owns the whole content of these files, so a later version may replace them.
REPLACEABLE_PATHS = {PLUGIN_PATH, ".claude/skills/ncp/SKILL.md"}
SERVER_COMMAND_LOCATIONS = {
    "claude": (".claude.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
}
PLUGIN_SCRIPT = """
const { Ncp } = await import(process.argv[1])
const plugin = await Ncp({ client: {}, directory: process.cwd() })
const message = { id: "message-1", agent: "build" }
await plugin["chat.message"]({ sessionID: "session-1", agent: "build" }, { message, parts: [] })
"""


@pytest.fixture
def connected_environment(environment):
    """Return an environment with the files of the release's `ncp connect --wake`, for the current programs."""
    original_files = release_fixtures.load_fixture_json("host_configs.json")["installed"]
    bin_directory = str(HOOK_EXECUTABLE.parent)
    files = {
        path: content.replace(release_fixtures.ORIGINAL_BIN_DIRECTORY, bin_directory)
        for path, content in original_files.items()
    }
    # The installation record has a digest of each file, which relocation changes.
    for path, content in original_files.items():
        relocated_content = release_fixtures.relocate_paths(files[path], environment)
        if path != ".ncp/hosts.json":
            old_digest, new_digest = compute_digest(content), compute_digest(relocated_content)
            files[".ncp/hosts.json"] = files[".ncp/hosts.json"].replace(old_digest, new_digest)
    release_fixtures.write_home_files(environment, files)
    return environment


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def load_config(environment, relative_path):
    text = (environment.root_directory / relative_path).read_text()
    if relative_path.endswith(".toml"):
        return tomllib.loads(text)
    return json.loads(re.sub(r"^\s*//.*$", "", text, flags=re.MULTILINE))


def read_host_files(environment):
    """Return the content of each file outside NCP's own directory, by relative path."""
    return {
        str(path.relative_to(environment.root_directory)): path.read_text()
        for path in environment.root_directory.rglob("*")
        if path.is_file() and not path.is_relative_to(environment.home.path)
    }


def list_chat_keys(environment):
    return [chat["key"] for chat in environment.export_records(kind="chat")]


@pytest.mark.parametrize("host", HOST_NAMES)
def test_installed_server_command_serves_tools(connected_environment, host):
    path, section = SERVER_COMMAND_LOCATIONS[host]
    server = load_config(connected_environment, path)[section]["ncp"]
    command = server["command"] if host == "opencode" else [server["command"], *server.get("args", [])]
    with Agent(connected_environment.project, connected_environment.variables, command) as agent:
        note_id = agent.initialize_session().write_note("The cache TTL is 300 seconds.")
    assert [note["id"] for note in connected_environment.export_records(kind="note")] == [note_id]


@pytest.mark.parametrize(
    ("host", "path", "prompt_event", "stop_event"),
    [
        ("claude", ".claude/settings.json", "UserPromptSubmit", "Stop"),
        ("codex", ".codex/hooks.json", "UserPromptSubmit", "Stop"),
        ("gemini", ".gemini/settings.json", "BeforeAgent", "AfterAgent"),
    ],
)
def test_installed_hook_commands_report_chat_state(connected_environment, host, path, prompt_event, stop_event):
    hooks = load_config(connected_environment, path)["hooks"]
    connected_environment.get_status()  # Starts the broker.
    for event_name, expected_state in ((prompt_event, "working"), (stop_event, "idle")):
        event = {"hook_event_name": event_name, "session_id": "session-1", "cwd": str(connected_environment.project)}
        subprocess.run(
            ["/bin/sh", "-c", hooks[event_name][0]["hooks"][0]["command"]],
            input=json.dumps(event).encode(),
            env=connected_environment.variables,
            capture_output=True,
            check=True,
        )
        chat = json.loads(connected_environment.run_cli_expecting_success("chat", host, "--json"))
        assert chat["state"] == expected_state


def test_installed_opencode_plugin_registers_chat(connected_environment):
    node_path = shutil.which("node")
    require_dependency(node_path, "node is not on the PATH.")
    module_path = connected_environment.root_directory / "plugin.mjs"
    shutil.copy(connected_environment.root_directory / PLUGIN_PATH, module_path)
    connected_environment.get_status()  # Starts the broker.
    subprocess.run(
        [os.path.realpath(node_path), "--input-type=module", "--eval", PLUGIN_SCRIPT, module_path.as_uri()],
        cwd=connected_environment.project,
        env=connected_environment.variables,
        check=True,
    )
    assert "opencode:session-1" in list_chat_keys(connected_environment)


def test_connect_updates_installed_configs_in_place(connected_environment):
    files_before = read_host_files(connected_environment)
    config_before = connected_environment.home.config_file.read_text()
    connected_environment.run_cli_expecting_success("connect", *HOST_NAMES, "--yes", "--wake")
    files_after = read_host_files(connected_environment)
    assert files_after.keys() == files_before.keys()
    for path in files_before.keys() - REPLACEABLE_PATHS:
        assert remove_cleared_variables(files_after[path]) == remove_cleared_variables(files_before[path]), path
    assert connected_environment.home.config_file.read_text() == config_before


def remove_cleared_variables(config_text):
    """Return the words of `config_text`, without the entries that clear PYTHONHOME and PYTHONPATH."""
    config_text = config_text.replace("[mcp_servers.ncp.env]", "")
    added_words = ("env", "environment", "PYTHONHOME", "PYTHONPATH")
    return [word for word in re.findall(r"\w+", config_text) if word not in added_words]


@pytest.mark.parametrize("should_reconnect", [False, True])
def test_disconnect_restores_original_files(connected_environment, should_reconnect):
    if should_reconnect:
        connected_environment.run_cli_expecting_success("connect", *HOST_NAMES, "--yes")
    connected_environment.run_cli_expecting_success("disconnect")
    original_files = release_fixtures.load_fixture_json("host_configs.json")["original"]
    assert read_host_files(connected_environment) == original_files
    assert not (connected_environment.root_directory / ".claude").exists()
    assert not any(load_config(connected_environment, ".ncp/config.toml").get("wake", {}).values())
