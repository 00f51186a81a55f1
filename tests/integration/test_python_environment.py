"""A project's PYTHONPATH and PYTHONHOME do not affect NCP's programs."""

import json
import subprocess
import sysconfig

import pytest

from tests.support.environment import Agent, parse_note_ids, wait_until
from tests.support.paths import REPOSITORY_ROOT

SHADOWED_MODULES = ("random", "json", "enum", "threading", "pathlib", "pydantic", "click")


@pytest.fixture
def pythonpath(tmp_path):
    for name in SHADOWED_MODULES:
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('a module of the project was imported')")
    return str(tmp_path)


def test_cli_and_sidecar_ignore_pythonpath(environment, pythonpath):
    environment.run_cli_expecting_success("config", PYTHONPATH=pythonpath)
    note_id = environment.start_agent(PYTHONPATH=pythonpath).write_note("The cache TTL is 60 seconds.")
    output = environment.run_cli_expecting_success("recall", "cache TTL", PYTHONPATH=pythonpath)
    assert parse_note_ids(output) == [note_id]


def test_pythonpath_may_name_the_directories_of_the_installation(shared_environment):
    directories = [sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(REPOSITORY_ROOT)]
    shared_environment.run_cli_expecting_success("config", PYTHONPATH=":".join(directories))


def test_installed_server_and_hook_ignore_pythonpath_and_pythonhome(environment, pythonpath):
    environment.run_cli_expecting_success("connect", "gemini", "--yes")
    config = json.loads((environment.root_directory / ".gemini/settings.json").read_text())
    variables = {**environment.variables, "PYTHONPATH": pythonpath, "PYTHONHOME": pythonpath}

    server = config["mcpServers"]["ncp"]
    with Agent(environment.project, {**variables, **server["env"]}, [server["command"]]) as agent:
        assert agent.initialize_session().write_note("The cache TTL is 60 seconds.")

    event = {"hook_event_name": "BeforeAgent", "session_id": "session-1", "cwd": str(environment.project)}
    command = config["hooks"]["BeforeAgent"][0]["hooks"][0]["command"]
    result = subprocess.run(
        ["/bin/sh", "-c", command], input=json.dumps(event).encode(), env=variables, capture_output=True
    )
    assert result.stderr == b""
    wait_until(lambda: "gemini" in environment.get_status()["hooks"])
