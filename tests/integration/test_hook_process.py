"""The hook process: its startup, its imports and failing open."""

import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ncp_sidecar import broker_launcher, hook
from ncp_sidecar.home_paths import HomePaths
from tests.support.environment import wait_until
from tests.support.fake_host import run_hook

LIST_IMPORTS_PROGRAM = """
import sys
initial_modules = set(sys.modules)
import ncp_sidecar.hook
print(*set(sys.modules) - initial_modules)
"""


def build_event(environment, event_name, session_id="s"):
    return {"session_id": session_id, "cwd": str(environment.project), "hook_event_name": event_name}


def assert_silent_success(result):
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_concurrently_started_hooks_and_sidecars_share_one_broker_and_lose_no_event(environment):
    events = [build_event(environment, "SessionStart", session_id=f"s{index}") for index in range(10)]

    with ThreadPoolExecutor(len(events)) as executor:
        results = executor.map(partial(run_hook, environment, "claude"), events)
        environment.start_agents(*(f"agent{index}" for index in range(10)))

    assert {(result.returncode, result.stderr) for result in results} == {(0, b"")}
    wait_until(lambda: len(environment.get_status()["chats"]) == 20)
    assert environment.count_broker_starts() == 1


def test_hook_without_broker_prints_nothing_and_greeting_is_deferred(environment):
    assert_silent_success(run_hook(environment, "claude", build_event(environment, "SessionStart")))
    (chat,) = wait_until(lambda: environment.get_status()["chats"])

    result = run_hook(environment, "claude", build_event(environment, "UserPromptSubmit"))

    assert chat["address"] in result.stdout.decode()


def test_event_for_copied_home_does_not_reach_original_broker(environment):
    environment.get_status()
    copied_home = HomePaths(environment.root_directory / "copy")
    copied_home.create_directory()
    shutil.copy(environment.home.address_file, copied_home.address_file)
    environment.cleanup.callback(broker_launcher.stop_broker, copied_home)

    result = run_hook(environment, "claude", build_event(environment, "SessionStart"), NCP_HOME=str(copied_home.path))

    assert_silent_success(result)
    wait_until(lambda: environment.get_status(NCP_HOME=str(copied_home.path))["chats"])
    assert not environment.get_status()["chats"]


def test_hook_times_out_on_unresponsive_broker(environment):
    environment.home.create_directory()
    socket_path = str(environment.home.path / "unresponsive.sock")
    environment.home.address_file.write_text(socket_path)

    with socket.create_server(socket_path, family=socket.AF_UNIX):
        result = run_hook(environment, "gemini", {"session_id": "s", "hook_event_name": "BeforeAgent"})

    assert_silent_success(result)
    assert hook.HOOK_TIMEOUT_SECONDS < 1


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"\xff{", id="invalid-utf-8"),
        pytest.param(b"[]", id="array"),
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(b" " * (9 << 20), id="long"),
        pytest.param({"hook_event_name": "Stop", "session_id": 7}, id="numeric-session"),
        pytest.param({"hook_event_name": "Stop", "session_id": "\ud800", "cwd": 3}, id="numeric-cwd"),
        pytest.param({"hook_event_name": "Stop", "session_id": "\ud800", "cwd": "/a\0b"}, id="nul-in-cwd"),
        pytest.param({"hook_event_name": "Stop", "session_id": "\ud800", "cwd": "rel"}, id="relative-cwd"),
    ],
)
def test_invalid_event_does_not_fail_hook(shared_environment, event):
    shared_environment.get_status()

    for host in ("claude", "no-such-host"):
        assert_silent_success(run_hook(shared_environment, host, event))

    assert "Traceback" not in shared_environment.home.log_file.read_text()


def test_hook_imports_only_builtin_modules(shared_environment):
    command = [sys.executable, "-c", LIST_IMPORTS_PROGRAM]

    module_names = set(subprocess.check_output(command, env=shared_environment.variables, text=True).split())

    assert module_names <= {"ncp_sidecar", "ncp_sidecar.hook", "_socket", "_json", "_signal", "time"}
