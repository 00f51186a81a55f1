"""Behavior that is specific to Windows: access control lists, consoles, job objects, shells and paths."""

import _winapi
import contextlib
import ctypes
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ncp_broker.os_compat import paths, subprocesses
from ncp_broker.worktree.project_discovery import convert_uri_to_path
from ncp_sidecar import transport
from ncp_sidecar.errors import Refusal
from ncp_sidecar.windows import pipe, security
from tests.support import process_setup
from tests.support.environment import require_dependency, wait_until

IS_WINE = hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
PIPE_REJECT_REMOTE_CLIENTS = 0x8
# Attaches to the console of the process argv[1], and prints the console's window handle and process IDs.
CONSOLE_PROBE_SCRIPT = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
pids = (ctypes.c_ulong * 99)()
print(kernel32.GetConsoleWindow(), *pids[: kernel32.GetConsoleProcessList(pids, 99)])
"""
# Writes its process ID and arguments to invocation.json atomically, and then hangs.
HANGING_HOST_SCRIPT = """
import json, os, pathlib, sys, time
temporary_path = pathlib.Path("invocation.tmp")
temporary_path.write_text(json.dumps([os.getpid(), *sys.argv[1:]]))
temporary_path.rename("invocation.json")
time.sleep(600)
"""


def install_prompt_hook(environment, host, config_path):
    """Connect `host` in a new user profile, with a custom NCP_HOME, and return its UserPromptSubmit hook."""
    profile_directory = environment.create_directory() / "it's a café"
    ncp_home = str(environment.home.path)
    environment.get_status()
    environment.variables["USERPROFILE"] = str(profile_directory)
    environment.run_cli_expecting_success("connect", host, "--yes", NCP_HOME=ncp_home)
    environment.cleanup.callback(environment.run_cli_expecting_success, "disconnect", host, NCP_HOME=ncp_home)
    config = json.loads((profile_directory / config_path).read_bytes())
    return config["hooks"]["UserPromptSubmit"][0]["hooks"][0]


def wait_for_hook_greeting(environment, command):
    """Run the hook `command` for new chats until it greets one. A hook can time out on a loaded machine."""

    def is_new_chat_greeted():
        event = {
            "session_id": secrets.token_hex(8),
            "cwd": str(environment.project),
            "hook_event_name": "UserPromptSubmit",
        }
        stdout = subprocess.check_output(command, input=json.dumps(event).encode(), env=environment.variables)
        return b"Your address is" in stdout

    wait_until(is_new_chat_greeted)


def test_pipe_and_home_grant_access_only_to_owner(shared_environment):
    shared_environment.get_status()
    user_sid = security.get_current_user_sid()

    with contextlib.closing(pipe.open_stream(shared_environment.home.address_file.read_bytes(), 30)) as stream:
        assert security.get_owner_sid(stream._handle) == user_sid
        assert security.get_allowed_sids(stream._handle) == {user_sid}
    assert security.get_allowed_sids(str(shared_environment.home.path)) == {user_sid, "SY"}


def test_pipe_with_another_owner_is_rejected(environment):
    require_dependency(ctypes.windll.shell32.IsUserAnAdmin(), "Only an administrator can set the owner of a pipe.")
    pipe_name = f"{pipe.PIPE_NAME_PREFIX}ncp-test-{secrets.token_hex(8)}"
    owned_by_administrators = f"O:BAD:(A;;GA;;;{security.get_current_user_sid()})"
    with security.create_security_attributes(owned_by_administrators) as attributes:
        handle = _winapi.CreateNamedPipe(
            pipe_name, _winapi.PIPE_ACCESS_DUPLEX, PIPE_REJECT_REMOTE_CLIENTS, 1, 0, 0, 0, attributes
        )
    environment.cleanup.callback(_winapi.CloseHandle, handle)
    environment.home.address_file.write_text(pipe_name)
    environment.cleanup.callback(environment.home.address_file.unlink)

    with pytest.raises(Refusal) as exception_info:
        transport.open_connection(environment.home, 30)

    assert exception_info.value.code == "broker_access_denied"


def test_world_readable_home_is_rejected(environment):
    home_path = str(environment.root_directory / "open")
    readable_by_everyone = f"D:P(A;OICI;FA;;;{security.get_current_user_sid()})(A;OICI;FR;;;WD)"
    with security.create_security_attributes(readable_by_everyone) as attributes:
        assert ctypes.windll.kernel32.CreateDirectoryW(home_path, ctypes.c_void_p(attributes))

    refusal = environment.get_cli_refusal("status", NCP_HOME=home_path)

    assert refusal.code == "invalid_home"
    assert "Other users" in refusal.message


def test_broker_has_own_console_without_window(shared_environment):
    broker_pid = shared_environment.get_broker_process().pid

    output = subprocess.check_output([sys.executable, "-c", CONSOLE_PROBE_SCRIPT, str(broker_pid)])

    window_handle, *console_pids = map(int, output.split())
    assert not window_handle
    assert os.getpid() not in console_pids


def test_broker_starts_in_job_that_forbids_breakaway(environment):
    agent = environment.start_agent(setup=process_setup.join_job_without_breakaway)

    assert agent.write_note("from inside a job")


def test_claude_hook_runs_without_shell(shared_environment):
    hook = install_prompt_hook(shared_environment, "claude", ".claude/settings.json")

    wait_for_hook_greeting(shared_environment, [hook["command"], *hook["args"]])


@pytest.mark.skipif(IS_WINE, reason="Wine has no PowerShell.")
def test_codex_hook_runs_in_powershell(shared_environment):
    hook = install_prompt_hook(shared_environment, "codex", ".codex/hooks.json")
    command = [subprocesses.find_executable("powershell"), "-NoProfile", "-NonInteractive", "-Command", hook["command"]]

    wait_for_hook_greeting(shared_environment, command)


def test_handoff_runs_batch_file_from_path_and_kills_its_process_tree_on_timeout(shared_environment):
    bin_directory = shared_environment.create_directory() / "my tools"
    bin_directory.mkdir()
    (bin_directory / "host.py").write_text(HANGING_HOST_SCRIPT)
    (bin_directory / "codex.cmd").write_text(f'@"{sys.executable}" "%~dp0host.py" %*\n')
    # Windows searches the working directory before PATH, but a file in the project must not be run.
    (shared_environment.project / "codex.cmd").write_text("@echo from the project\n")
    shared_environment.start_agent("author").call_tool("ncp_handoff", goal="finish it", to="codex")
    search_path = f"{bin_directory};{shared_environment.variables['PATH']}"

    refusal = shared_environment.get_cli_refusal("handoff", "codex", "--timeout-seconds", 10, PATH=search_path)

    assert refusal.code == "host_failed"
    assert "10 s" in refusal.message
    host_pid, subcommand, prompt = json.loads((shared_environment.project / "invocation.json").read_text())
    assert subcommand == "exec"
    assert prompt.endswith("which is sent on."), "cmd.exe truncated the prompt."
    wait_until(lambda: not psutil.pid_exists(host_pid))


@pytest.mark.parametrize(
    ("uri", "expected_path"),
    [
        ("file:///C:/a%20b/caf%C3%A9", "C:\\a b\\café"),
        ("file:///c%3A/code", "C:\\code"),
        ("file:///C:/", "C:\\"),
        ("file://server/share/code", "\\\\server\\share\\code"),
    ],
)
def test_uri_converts_to_drive_or_unc_path(uri, expected_path):
    assert convert_uri_to_path(uri) == Path(expected_path)


def test_git_bash_path_converts_to_drive_path():
    assert paths.normalize_separators("/c/code/a.py") == "c:/code/a.py"


def test_path_is_relative_only_on_same_drive():
    assert paths.get_relative_path(Path("C:/code/src/a.py"), Path("C:/code")) == "src/a.py"
    assert paths.get_relative_path(Path("D:/tree/a.py"), Path("C:/code")) == "D:/tree/a.py"
