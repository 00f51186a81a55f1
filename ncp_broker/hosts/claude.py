"""The adapter for Claude Code."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, override

from ncp_broker.hosts import hook_commands
from ncp_broker.hosts.base import ChatIdHint, HookEvent, HookOutput, HookResponse, HostAdapter, get_string_field
from ncp_broker.hosts.chat_metadata import LOGGED_OUT_REASON, NO_CREDIT_REASON, USAGE_LIMIT_REASON, TranscriptReadState
from ncp_broker.hosts.installation_paths import BUNDLED_HOOKS_DIRECTORY, InstallationPaths
from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit, ListItemEdit
from ncp_broker.hosts.transcript_source import TranscriptMessage, TranscriptSource
from ncp_broker.worktree.project_discovery import Project
from ncp_sidecar.jsonrpc import JsonObject

_ACCOUNT_REASON = "its account needs the user's attention"
_BLOCK_REASONS_BY_ERROR = {
    "rate_limit": USAGE_LIMIT_REASON,
    "billing_error": NO_CREDIT_REASON,
    "authentication_failed": LOGGED_OUT_REASON,
    "oauth_org_not_allowed": LOGGED_OUT_REASON,
    "cloud_credential_error": LOGGED_OUT_REASON,
    "account_on_hold": _ACCOUNT_REASON,
    "verification_required": _ACCOUNT_REASON,
}
# These mark records that the host generated. A compaction summary has the user's role, and quotes files.
_GENERATED_RECORD_FLAGS = ("isMeta", "isApiErrorMessage", "isCompactSummary")
_RESET_TIME_PATTERN = re.compile(
    r"resets (?:at )?((?:[A-Z][a-z]{2} \d{1,2},? (?:at )?)?\d{1,2}(?::\d\d)? ?[ap]m(?: \([\w/+-]{1,40}\))?)"
)
_WAKE_EXIT_STATUS = 2  # with which an `asyncRewake` hook starts a turn

_SKILL_FRONT_MATTER = """\
---
name: ncp
description: Share memory with the other coding agents on this project, and ask or answer them. Use at the start and end of a task, when the user mentions another agent (Codex, Gemini, OpenCode), and when NCP announces mail.
---

"""  # noqa: E501


class _ClaudeTranscriptSource(TranscriptSource):
    """Claude Code's transcripts and memory files. The latter are in a directory named after the project's path."""

    transcript_patterns = ("projects/*/*.jsonl", "projects/*/*/subagents/*.jsonl")
    memory_patterns = ("projects/*/memory/*.md",)
    line_markers = (b'"user"', b'"assistant"')

    @override
    def list_project_keys(self, project: Project) -> list[str]:
        directory_names = {re.sub(r"[^A-Za-z0-9]", "-", str(path)) for path in (project.root, project.worktree)}
        return [project.root, *directory_names]

    @override
    def get_project_key(self, source: str) -> str | None:
        if source.endswith(".md"):
            return Path(source).parent.parent.name
        return super().get_project_key(source)

    @override
    def parse_working_directory(self, record: JsonObject) -> str | None:
        return record.get("cwd")

    @override
    def parse_message(self, record: JsonObject) -> TranscriptMessage | None:
        if record["type"] not in ("user", "assistant") or any(map(record.get, _GENERATED_RECORD_FLAGS)):
            return None
        return TranscriptMessage.from_content(record["type"], record["timestamp"], record["message"]["content"])


class ClaudeAdapter(HostAdapter):
    """Claude Code, which is woken by a `FileChanged` hook on the wake signal file."""

    name = "claude"
    display_name = "Claude Code"
    mcp_client_name = "claude-code"
    contract_file = "CLAUDE.md"
    directory_variable = "CLAUDE_CONFIG_DIR"
    meta_keys = ("claudecode/toolUseId",)
    forwarded_variables = ("CLAUDE_CODE_SESSION_ID", directory_variable)
    transcript_source_class = _ClaudeTranscriptSource
    edit_tools: ClassVar = {
        "Edit": "file_path",
        "Write": "file_path",
        "MultiEdit": "file_path",
        "NotebookEdit": "notebook_path",
    }
    shell_tools: ClassVar = {"Bash": "command", "PowerShell": "command", "Monitor": "command"}
    event_kinds: ClassVar = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PostToolUse": "after_tool",
        "PostToolUseFailure": "after_tool",
        "PermissionRequest": "waiting",
        "Notification": "idle",  # Esc fires no hook, so only this event reports the end of an interrupted turn
        "Stop": "stop",
        "StopFailure": "blocked",
        "SubagentStop": "subagent_end",
        "FileChanged": "wake_signal",
        "SessionEnd": "end",
    }

    @override
    def list_config_files(self, paths: InstallationPaths) -> list[ConfigFile]:
        is_default_directory = paths.host_directory == paths.user_home / ".claude"
        state_directory = paths.user_home if is_default_directory else paths.host_directory
        server = {"type": "stdio", "command": paths.sidecar_executable, "args": [], "env": paths.environment}
        permission_edit = ListItemEdit(("permissions", "allow"), "mcp__ncp", lambda rule: rule == "mcp__ncp")
        skill = _SKILL_FRONT_MATTER + (BUNDLED_HOOKS_DIRECTORY / "contract.md").read_text("utf-8")
        return [
            ConfigFile(state_directory / ".claude.json", [KeyEdit(("mcpServers", "ncp"), server)]),
            ConfigFile(
                paths.host_directory / "settings.json",
                [permission_edit, *self.build_hook_edits(paths)],
                disabling_values={("disableAllHooks",): True},
            ),
            ConfigFile(paths.host_directory / "skills/ncp/SKILL.md", full_content=skill),
        ]

    @override
    def build_hook_group(self, paths: InstallationPaths, event_name: str) -> JsonObject:
        group = super().build_hook_group(paths, event_name)
        (hook,) = group["hooks"]
        if paths.is_windows:  # the shell depends on the machine, and with `args` none is used
            hook["command"] = paths.hook_executable
            hook["args"] = hook_commands.build_hook_arguments(self.name, paths.custom_home)
        elif event_name == "FileChanged":  # `|| true` would hide _WAKE_EXIT_STATUS
            command = hook_commands.build_sh_command(paths.hook_executable, self.name, paths.custom_home)
            hook["command"] = f"[ -x {shlex.quote(paths.hook_executable)} ] || exit 0; {command}"
        if event_name == "FileChanged":
            hook["asyncRewake"] = True
            # The host watches each path in the matcher, and then matches the base name. A `watchPaths` response would
            # also work, but no broker is running to send it when the first chat starts.
            signal_file = paths.home.wake_signal_file
            group["matcher"] = f"{signal_file.as_posix()}|{signal_file.name}"
        return group

    @override
    def identify_chat(self, hints: Mapping[str, str], arguments: JsonObject) -> ChatIdHint:
        # Not authoritative: the variable is stale after /clear and /resume, and wrong from the start with --continue.
        return ChatIdHint(hints.get("CLAUDE_CODE_SESSION_ID", ""), call_id=hints.get("claudecode/toolUseId", ""))

    @override
    def refine_event(self, event: HookEvent, payload: JsonObject) -> HookEvent | None:
        if event.name == "Notification" and payload.get("notification_type") != "idle_prompt":
            return None
        event.has_failed = event.name == "PostToolUseFailure"
        if event.kind == "blocked":
            event.metadata.block_reason = _describe_block_reason(
                get_string_field(payload, "error"), get_string_field(payload, "last_assistant_message")
            )
        return event

    @override
    def render_response(self, event: HookEvent, response: HookResponse) -> HookOutput:
        if event.kind != "wake_signal":
            return super().render_response(event, response)
        if response.turn_prompt:
            return HookOutput(stderr=response.turn_prompt, exit_status=_WAKE_EXIT_STATUS)
        return HookOutput()

    @override
    def apply_transcript_record(self, record: JsonObject, session_id: str, state: TranscriptReadState) -> None:
        match record:
            case {"type": "custom-title", "customTitle": str(title)} | {"type": "ai-title", "aiTitle": str(title)}:
                state.metadata.title = title
            case {"type": "assistant", "isApiErrorMessage": True, "error": str(error), "message": message}:
                # A headless run fires no StopFailure event.
                state.record_failure(record, _describe_block_reason(error, str(message)))
            case {"type": "assistant", "requestSessionId": str(origin_id)} if origin_id != record.get("sessionId"):
                state.failed_at = None  # a fork's copy of a response to its parent
            case {"type": "assistant", "message": {"id": str(message_id), "model": str(model), "usage": dict(usage)}}:
                cache_read_tokens = usage.get("cache_read_input_tokens") or 0
                cache_write_tokens = usage.get("cache_creation_input_tokens") or 0
                input_tokens = sum((usage.get("input_tokens") or 0, cache_read_tokens, cache_write_tokens))
                state.add_usage(message_id, input_tokens, usage["output_tokens"], cache_read_tokens, cache_write_tokens)
                state.metadata.model = model
                state.failed_at = None


def _describe_block_reason(error: str, message: str) -> str:
    """Return the block reason for an API `error`, with the reset time in `message`, or "" if it does not block."""
    reason = _BLOCK_REASONS_BY_ERROR.get(error, "")
    reset_match = _RESET_TIME_PATTERN.search(message)
    if reset_match and error == "rate_limit":
        reason += f", which resets at {reset_match[1]}"
    return reason
