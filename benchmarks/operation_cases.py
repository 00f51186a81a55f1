"""A timed case for every tool, hook and command. `CaseFixtures` expands the placeholders in their arguments."""

import functools
import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.case_fixtures import CaseFixtures
from benchmarks.harness import CLI_EXECUTABLE, Harness
from benchmarks.mcp_transports import call_tool, start_http_gateway
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS

type Action = Callable[[], object]


class Case(NamedTuple):
    """One operation to time. `prepare_action` does the untimed setup, and returns the call that is timed."""

    label: str
    prepare_action: Callable[[CaseFixtures], Action]


def _build_tool_case(tool: str, variant: str = "", /, **argument_templates: object) -> Case:
    def prepare_action(fixtures: CaseFixtures) -> Action:
        # Only the chat of a host has transcripts to search.
        chat = fixtures.claude_chat if tool == "ncp_search_my_chats" else fixtures.caller
        arguments = {name: fixtures.expand_argument(template) for name, template in argument_templates.items()}
        return functools.partial(chat.call_tool, tool, **arguments)

    label = f"`{tool}`, {variant}" if variant else f"`{tool}`"
    return Case(label, prepare_action)


def _build_hook_case(label: str, host: str, event_name: str, tool: str, **tool_input: str) -> Case:
    def prepare_action(fixtures: CaseFixtures) -> Action:
        event = json.loads(fixtures.harness.build_hook_event(f"{host}-chat", event_name, tool, **tool_input))
        event |= {"prompt": fixtures.generate_text(), "notification_type": "idle_prompt", "source": "startup"}
        return functools.partial(fixtures.harness.run_hook, json.dumps(event), host)

    return Case(label, prepare_action)


def _build_command_case(command_line: str) -> Case:
    def prepare_action(fixtures: CaseFixtures) -> Action:
        arguments = [fixtures.expand_placeholders(template) for template in command_line.split()]
        return functools.partial(_run_command, fixtures.harness, arguments)

    usage = command_line.replace(" --yes", "").replace(" --no-open", "").replace("{", "<").replace("}", ">")
    return Case(f"`ncp {usage}`", prepare_action)


def _run_command(harness: Harness, arguments: Sequence[str]) -> None:
    try:
        harness.run_cli(*arguments)
    except subprocess.CalledProcessError:
        if arguments[0] != "doctor":  # `ncp doctor` exits with 1, because no host is installed.
            raise


def _prepare_serve_command(fixtures: CaseFixtures) -> Action:
    def serve_first_call() -> None:
        client = fixtures.case_cleanup.enter_context(start_http_gateway(fixtures.harness))
        call_tool(client, "ncp_peers", agent_id="program")

    return serve_first_call


def _prepare_watch_command(fixtures: CaseFixtures) -> Action:
    def read_first_line() -> None:
        process = _start_command(fixtures, "watch")
        assert process.stdout
        first_line = process.stdout.readline()
        assert first_line.startswith(b"Watching.")

    return read_first_line


def _prepare_handoff_command(fixtures: CaseFixtures) -> Action:
    """Use `echo` as the host, so that only NCP is timed. It never opens the handoff, which then remains available."""
    bin_directory = fixtures.harness.root_directory / f"bin{fixtures.generate_number()}"
    bin_directory.mkdir()
    (bin_directory / "opencode").symlink_to(shutil.which("echo") or "echo")
    fixtures.create_handoff()

    def run_handoff() -> None:
        process = _start_command(fixtures, "handoff", "opencode", "--json", PATH=str(bin_directory))
        output, _ = process.communicate()
        assert json.loads(output)["waiting"]

    return run_handoff


def _start_command(fixtures: CaseFixtures, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    """Start `ncp` with the additional environment `variables`. `fixtures.case_cleanup` terminates it."""
    process = subprocess.Popen(
        [CLI_EXECUTABLE, *arguments],
        cwd=fixtures.harness.project_directory,
        env=fixtures.harness.environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    fixtures.case_cleanup.enter_context(process)
    fixtures.case_cleanup.callback(process.terminate)
    return process


CONTEXT_CASE = _build_tool_case("ncp_get_context", task="{text}")

TOOL_CASES = [
    CONTEXT_CASE,
    _build_tool_case("ncp_get_context", "with no task"),
    _build_tool_case("ncp_write_memory", content="{text}"),
    _build_tool_case("ncp_write_memory", "a correction", content="{text}", supersedes="{note}"),
    _build_tool_case("ncp_fetch", query="{text}"),
    _build_tool_case("ncp_fetch", "by id", id="n7"),
    _build_tool_case("ncp_emit_whisper", target="chat4", payload="{text}"),
    _build_tool_case("ncp_inbox", wait_seconds="{mail}"),
    _build_tool_case("ncp_peers"),
    _build_tool_case("ncp_post_turn", result_summary="{text}"),
    _build_tool_case("ncp_ask", to="chat5", message="{text}", wait_seconds=0),
    _build_tool_case("ncp_reply", id="{ask}", message="{text}"),
    _build_tool_case("ncp_hang_up", peer="{linked}"),
    _build_tool_case("ncp_handoff", goal="{text}", next="{text}"),
    _build_tool_case("ncp_handoff", "opening one", open="{handoff}"),
    _build_tool_case("ncp_claim", paths=["src/file{number}.py"]),
    _build_tool_case("ncp_search_my_chats", query="{text}"),
    _build_tool_case("ncp_record_decision", decision="{text}", rationale="{text}"),
    _build_tool_case("ncp_record_outcome", success=True, chunk_ids=["{note}"]),
    _build_tool_case("ncp_record_memo", task="Sum up the parser", result_summary="{text}", chunk_ids=["{note}"]),
    _build_tool_case("ncp_lookup_memo", task="Sum up the parser"),
]

_SHORT_COMMAND_LINES = (
    "status", "explain", "explain {text}", "viz", "graph", "cost", "precedents {text}", "reputation",
    "remember {text}", "recall", "recall {text}", "emit {text} --to chat6", "ask chat7 {text} --wait-seconds 0",
    "inbox", "claims", "link chat8 chat9", "hangup chat0 {linked}", "allow {held}", "deny {held}", "chat chat8",
    "off gemini", "on gemini", "identity create", "identity list", "identity sign {identity} {text}",
    "identity revoke {identity}", "project list", "confirm {note}", "config", "init",
    "connect claude --yes", "doctor", "disconnect claude",
    "dashboard --no-open",
)  # fmt: skip
_LONG_COMMAND_LINES = (
    "calibrate --feedback", "consolidate", "export", "backup", "forget --yes {note}", "restore --yes", "stop",
    "batch {batch}", "import {export}", "demo",
)  # fmt: skip

SHORT_COMMAND_CASES = [
    *map(_build_command_case, _SHORT_COMMAND_LINES),
    Case("`ncp handoff <host>`, less the host's own time", _prepare_handoff_command),
    Case("`ncp serve`, until it has answered a call", _prepare_serve_command),
    Case("`ncp watch`, until its first line", _prepare_watch_command),
]
LONG_COMMAND_CASES = [_build_command_case(command_line) for command_line in _LONG_COMMAND_LINES]


def build_hook_case_groups() -> list[list[Case]]:
    """Return one group of cases for each host. A group covers all its events, and is reported as its slowest case."""
    groups = []
    for adapter in HOST_ADAPTERS.values():
        label = f"{adapter.display_name}'s slowest hook"
        shell_tool = next(iter(adapter.shell_tools))
        cases = []
        for event_name, event_kind in adapter.event_kinds.items():
            cases.append(_build_hook_case(label, adapter.name, event_name, shell_tool, command="ls -l | head"))
            if event_kind in ("before_tool", "after_tool") and adapter.edit_tools:
                edit_tool, path_argument = next(iter(adapter.edit_tools.items()))
                tool_input = {path_argument: "src/main.py"}
                cases.append(_build_hook_case(label, adapter.name, event_name, edit_tool, **tool_input))
        groups.append(cases)
    return groups
