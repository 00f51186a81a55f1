"""Fake hosts, which drive a real sidecar and the real `ncp-hook` with events in each host's own format."""

import json
import os
import socket
import subprocess
import sys
import uuid

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from tests.support.environment import IS_WINDOWS
from tests.support.git_repository import get_git_variables

HOOK_EXECUTABLE = SIDECAR_EXECUTABLE.with_stem("ncp-hook")
# A process that blocks until its stdin is closed.
IDLE_COMMAND = [sys.executable, "-c", "import sys; sys.stdin.read()"] if IS_WINDOWS else ["cat"]
GEMINI_EVENT_NAMES = {
    "UserPromptSubmit": "BeforeAgent",
    "PreToolUse": "BeforeTool",
    "PostToolUse": "AfterTool",
    "Stop": "AfterAgent",
}
# For each host, a function that returns the name and arguments of a tool call that edits `path`.
EDIT_CALL_BUILDERS = {
    "claude": lambda path: ("Write", {"file_path": path}),
    "codex": lambda path: ("apply_patch", {"command": f"*** Begin Patch\n*** Update File: {path}\n+x\n*** End Patch"}),
    "gemini": lambda path: ("replace", {"file_path": path}),
    "opencode": lambda path: ("edit", {"filePath": path}),
}
SHELL_TOOL_NAMES = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command", "opencode": "bash"}


def run_hook(environment, host, event, **variables):
    """Run `ncp-hook` with `event` (JSON data or raw bytes) on its stdin, and return the `CompletedProcess`."""
    stdin = event if isinstance(event, bytes) else json.dumps(event).encode()
    command = [HOOK_EXECUTABLE, host]
    return subprocess.run(command, input=stdin, env=environment.variables | variables, capture_output=True)


class FakeHostChat:
    """One chat of a fake host, with its own sidecar.

    NCP sees an idle child process as the host process. With `uses_test_pid`, it sees the test process instead, which
    is also the parent of the sidecar.
    """

    def __init__(self, environment, host="claude", *, uses_test_pid=False, cwd=None, **variables):
        self.environment = environment
        self.host = host
        self.id = str(uuid.uuid4())
        self.cwd = cwd or environment.project
        self.process = environment.cleanup.enter_context(subprocess.Popen(IDLE_COMMAND, stdin=subprocess.PIPE))
        self.variables = {"NCP_HOST_PID": str(os.getpid() if uses_test_pid else self.process.pid), **variables}
        self.transcript_path = environment.root_directory / "sessions" / self.id / "01" / "02" / "chat.jsonl"
        environment.get_status()  # Starts the broker.
        self.start_sidecar()

    def start_sidecar(self, **options):
        """Start a sidecar for this chat and assign it to `self.agent`."""
        options = self.variables | {"CLAUDE_CODE_SESSION_ID": self.id, "cwd": self.cwd} | options
        self.agent = self.environment.start_agent(client=HOST_ADAPTERS[self.host].mcp_client_name, **options)

    def run_hook(self, event_name, **fields):
        """Send the event that Claude Code calls `event_name`, and return the hook's `CompletedProcess`."""
        if self.host == "gemini":
            event_name = GEMINI_EVENT_NAMES.get(event_name, event_name)
        event = {
            "session_id": self.id,
            "cwd": str(self.cwd),
            "transcript_path": str(self.transcript_path),
            "hook_event_name": event_name,
        }
        return run_hook(self.environment, self.host, event | fields, **self.variables)

    def get_hook_output(self, event_name, **fields):
        """Send an event and return the hook's JSON output, with `hookSpecificOutput` merged into the top level."""
        result = self.run_hook(event_name, **fields)
        assert (result.returncode, result.stderr) == (0, b""), f"Expected success and an empty stderr: {result}"
        output = json.loads(result.stdout or "{}")
        return output | output.pop("hookSpecificOutput", {})

    def submit_prompt(self, text="do the work"):
        """Start a turn and return the context that the hook adds."""
        return self.get_hook_output("UserPromptSubmit", prompt=text).get("additionalContext", "")

    def complete_turn(self):
        """Start and stop a turn, which leaves the chat idle, and return the chat."""
        self.submit_prompt()
        output = self.get_hook_output("Stop")
        assert output == {}, f"Expected no output from the Stop hook: {output}"
        return self

    def run_tool(self, tool, arguments, side_effect=None, **fields):
        """Send the hook events of one host tool call, and call `side_effect` between them unless it is denied.

        Returns `(denial_reason, added_context)`. At least one of the two is empty.
        """
        fields |= {"tool_name": tool, "tool_input": arguments}
        pre_output = self.get_hook_output("PreToolUse", **fields)
        if denial_reason := pre_output.get("permissionDecisionReason") or pre_output.get("reason"):
            return denial_reason, ""
        if side_effect:
            side_effect()
        post_output = self.get_hook_output("PostToolUse", **fields)
        return "", pre_output.get("additionalContext", "") + post_output.get("additionalContext", "")

    def edit_file(self, path, text="edited\n", **fields):
        """Write `text` to `path` with the host's edit tool. Return the denial reason, or "" if it was allowed."""
        absolute_path = self.cwd / path
        absolute_path.parent.mkdir(parents=True, exist_ok=True)
        tool, arguments = EDIT_CALL_BUILDERS[self.host](str(path))
        return self.run_tool(tool, arguments, lambda: absolute_path.write_text(text), **fields)[0]

    def run_shell_tool(self, command, *, execute=False):
        """Send the hook events of a shell command. Return the denial reason, or "" if it was allowed.

        The command itself runs only with `execute`.
        """

        def execute_command():
            subprocess.run(["bash", "-c", command], cwd=self.cwd, env=get_git_variables(self.environment))

        return self.run_tool(SHELL_TOOL_NAMES[self.host], {"command": command}, execute_command if execute else None)[0]

    def call_tool(self, tool, metadata=None, /, **arguments):
        """Call an NCP tool as this chat, like `Agent.call_tool`. `metadata` replaces the request's default `_meta`."""
        metadata = metadata or {"threadId": self.id, "sessionId": self.id}
        arguments |= {"_ncp_session": self.id}
        params = {"name": tool, "arguments": arguments, "_meta": metadata}
        return self.agent.wait_for_tool_text(self.agent.send_request("tools/call", params))

    def call_as_subagent(self, tool, /, **arguments):
        """Call an NCP tool as a subagent of this chat, and return the result text."""
        tool_use_id = os.urandom(8).hex()
        output = self.get_hook_output(
            "PreToolUse", agent_id="a1", tool_name=f"mcp__ncp__{tool}", tool_use_id=tool_use_id
        )
        assert output == {}, f"Expected no output from the PreToolUse hook: {output}"
        metadata = {"claudecode/toolUseId": tool_use_id, "threadId": "a1", "sessionId": self.id}
        return self.call_tool(tool, metadata, _ncp_subagent="a1", **arguments)

    @property
    def address(self):
        """The address of this chat. Reading it calls `ncp_peers`."""
        return self.call_tool("ncp_peers").split()[0].removeprefix("you:")

    def get_chat_settings(self):
        """Return the parsed output of `ncp chat HOST --json`."""
        return self.environment.run_cli_json("chat", self.host, cwd=self.cwd)

    def append_transcript(self, *records, end="\n"):
        """Append `records` to the transcript as JSON Lines, followed by `end`."""
        self.transcript_path.parent.mkdir(parents=True, exist_ok=True)
        with self.transcript_path.open("a") as transcript_file:
            transcript_file.write("\n".join(map(json.dumps, records)) + end)


class SocketListener:
    """A Unix socket that the test owns, which receives one text per connection."""

    def __init__(self, environment):
        self.path = str(environment.root_directory / f"{uuid.uuid4().hex[:8]}.sock")
        self._socket = environment.cleanup.enter_context(socket.create_server(self.path, family=socket.AF_UNIX))

    def receive_text(self, timeout_seconds=30):
        """Accept the next connection and read it to the end."""
        self._socket.settimeout(timeout_seconds)
        with self._socket.accept()[0] as connection, connection.makefile() as reader:
            return reader.read()


def install_fake_codex(environment, exit_status=0):
    """Put a fake `codex` on the PATH, and return the `SocketListener` that receives its arguments and CODEX_HOME.

    Call this before the broker starts, because the broker inherits the PATH.
    """
    listener = SocketListener(environment)
    executable_path = environment.root_directory / "bin" / "codex"
    executable_path.parent.mkdir()
    executable_path.write_text(
        f"#!{sys.executable}\n"
        "import json, os, socket, sys\n"
        "connection = socket.socket(socket.AF_UNIX)\n"
        f"connection.connect({listener.path!r})\n"
        "connection.sendall(json.dumps([*sys.argv[1:], os.getenv('CODEX_HOME')]).encode())\n"
        f"sys.exit({exit_status})"
    )
    executable_path.chmod(0o755)
    environment.variables["PATH"] = f"{executable_path.parent}:{environment.variables['PATH']}"
    return listener
