"""The adapter for Codex."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, override

from ncp_broker.hosts.base import ChatIdHint, HookEvent, HostAdapter, get_string_field
from ncp_broker.hosts.chat_metadata import (
    LOGGED_OUT_REASON,
    NO_CREDIT_REASON,
    USAGE_LIMIT_REASON,
    ZERO_TOKEN_COUNTS,
    ResponseUsage,
    TranscriptReadState,
)
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit
from ncp_broker.hosts.transcript_source import TranscriptMessage, TranscriptSource
from ncp_sidecar.jsonrpc import JsonObject

_RESET_TIME_PATTERN = re.compile(r"[Tt]ry again at ((?:[A-Z][a-z]{2} \d{1,2}[a-z]{0,2}, \d{4} )?\d{1,2}:\d\d [AP]M)")
_TOKEN_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


class _CodexTranscriptSource(TranscriptSource):
    """Codex's rollout files and memory files."""

    transcript_patterns = ("sessions/*/*/*/rollout-*.jsonl", "archived_sessions/rollout-*.jsonl")
    memory_patterns = ("memories/*.md", "memories/*/*.md")
    line_markers = (b'"UserMessage"', b'"AgentMessage"', b'"user_message"', b'"assistant"')

    @override
    def parse_working_directory(self, record: JsonObject) -> str | None:
        return record["payload"].get("cwd") if record["type"] == "session_meta" else None

    @override
    def parse_message(self, record: JsonObject) -> TranscriptMessage | None:
        # Records with the role `user` also hold the host's instructions, so user messages are read from events.
        match record["payload"]:
            case {"item": {"type": "UserMessage", "content": content}} | {"type": "user_message", "message": content}:
                return TranscriptMessage.from_content("user", record["timestamp"], content)
            case {"item": {"type": "AgentMessage", "content": content}} | {"role": "assistant", "content": content}:
                return TranscriptMessage.from_content("assistant", record["timestamp"], content)
        return None


class CodexAdapter(HostAdapter):
    """Codex, which is woken by `codex queue`."""

    name = "codex"
    display_name = "Codex"
    mcp_client_name = "codex-mcp-client"
    directory_variable = "CODEX_HOME"
    transcript_source_class = _CodexTranscriptSource
    meta_keys = ("threadId", "sessionId")
    post_connect_instructions = 'Restart it, and trust NCP\'s hooks when it says "Hooks need review".'
    inactive_hooks_advice = (
        "Codex skips hooks until you trust them. Start `codex` in a terminal, trust them where it says "
        '"Hooks need review" (or under /hooks), and send a prompt.'
    )
    patch_tools: ClassVar = {"apply_patch": "command"}  # also when it is run through the shell
    event_kinds: ClassVar = {
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PostToolUse": "after_tool",
        "PermissionRequest": "waiting",
        "Interrupt": "idle",
        "Stop": "stop",
        "SubagentStop": "subagent_end",
        "SessionEnd": "end",
    }

    @override
    def list_config_files(self, paths: InstallationPaths) -> list[ConfigFile]:
        server = {
            "command": paths.sidecar_executable,
            "default_tools_approval_mode": "approve",
            "omit_tools_from": ["deferred"],  # a model is not shown even the names of deferred tools
            "env": paths.environment,
        }
        return [
            ConfigFile(
                paths.host_directory / "config.toml",
                [KeyEdit(("mcp_servers", "ncp"), server)],
                disabling_values={("mcp_servers", "ncp", "enabled"): False, ("features", "hooks"): False},
            ),
            ConfigFile(paths.host_directory / "hooks.json", self.build_hook_edits(paths)),
        ]

    @override
    def identify_chat(self, hints: Mapping[str, str], arguments: JsonObject) -> ChatIdHint:
        thread_id = hints.get("threadId", "")
        session_id = hints.get("sessionId", thread_id)
        subagent_id = "" if thread_id == session_id else thread_id
        return ChatIdHint(session_id, is_authoritative=bool(session_id), subagent_id=subagent_id)

    @override
    def refine_event(self, event: HookEvent, payload: JsonObject) -> HookEvent | None:
        if payload.get("review_only"):  # a review of a recorded call: no tool runs, and no event follows
            return None
        if payload.get("tool_target_is_remote"):
            event.files = []
            event.command = ""
        event.metadata.is_fork = event.source == "fork"
        if event.kind == "start":
            event.kind = "compacted"  # SessionStart fires after a turn has begun, so the chat is not idle
        event.has_failed = bool(re.match(r"Exit code: [1-9]", get_string_field(payload, "tool_response")))
        return event

    @override
    def build_wake_arguments(self, session_id: str, message: str) -> list[str]:
        return ["queue", f"--thread={session_id}", f"--message={message}"]

    @override
    def build_headless_arguments(self, prompt: str, pipeline: str) -> list[str]:
        if pipeline:  # Codex forwards to a server only the variables in `env_vars`
            return ["exec", "-c", 'mcp_servers.ncp.env_vars=["NCP_PIPELINE"]', prompt]
        return ["exec", prompt]

    @override
    def list_transcript_files(self, transcript_path: Path) -> list[Path]:
        # Titles are in an index file next to `sessions`, and transcripts are in `sessions/YYYY/MM/DD`.
        match transcript_path.parents:
            case [_day, _month, _year, sessions_directory, host_directory, *_] if sessions_directory.name == "sessions":
                return [transcript_path, host_directory / "session_index.jsonl"]
        return [transcript_path]

    @override
    def apply_transcript_record(self, record: JsonObject, session_id: str, state: TranscriptReadState) -> None:
        match record:
            case {"id": thread_id, "thread_name": str(title)} if thread_id == session_id:
                state.metadata.title = title
            case {"type": "session_meta", "payload": {"forked_from_id": str()}}:
                state.metadata.is_fork = True
            case {"type": "token_usage_record", "payload": {"response_id": str(response_id)}}:
                state.last_usage = [response_id, *ZERO_TOKEN_COUNTS]  # its `token_count` record follows
            case {"type": "turn_context", "payload": {"model": str(model)}}:
                state.metadata.model = model
            case {"payload": {"type": "task_started"}}:
                state.failed_at = None
            case {"payload": {"type": "token_count"} as payload}:
                _apply_token_count(payload, session_id, state)
            case {"payload": {"type": "task_complete", "error": dict(error)}}:  # fires no hook, not even Stop
                state.record_failure(record, _describe_block_reason(error))


def _apply_token_count(payload: JsonObject, session_id: str, state: TranscriptReadState) -> None:
    """Set the token totals, and `blocked_until` to the latest reset time of an exhausted rate limit window."""
    token_info = payload.get("info") or {}
    if token_info.get("total_token_usage"):
        _apply_token_totals(token_info, session_id, state)
    rate_limits = payload.get("rate_limits") or {}
    windows = [rate_limits.get(name) or {} for name in ("primary", "secondary")]
    reset_times = [int(window["resets_at"]) for window in windows if window.get("used_percent", 0) >= 100]
    state.metadata.blocked_until = max(reset_times, default=None)


def _apply_token_totals(token_info: JsonObject, session_id: str, state: TranscriptReadState) -> None:
    """Record the growth of the totals as one response.

    A fork's totals continue from its parent's, and its transcript may also start with copies of the parent's records.
    """
    totals = _parse_token_counts(token_info["total_token_usage"])
    previous_totals = state.metadata.token_counts or ZERO_TOKEN_COUNTS
    increments = [max(0, total - previous) for total, previous in zip(totals, previous_totals, strict=True)]
    if state.metadata.is_fork and not state.metadata.token_counts and token_info.get("last_token_usage"):
        increments = _parse_token_counts(token_info["last_token_usage"])
    state.metadata.token_counts = totals
    if not any(increments):
        return
    # Unrelated chats can have equal totals, so those identify a response only for a fork.
    totals_key = f"totals:{totals}"
    fallback_key = totals_key if state.metadata.is_fork else f"{session_id}:{totals}"
    state.responses.append(ResponseUsage(state.last_usage[0] or fallback_key, increments))
    state.responses.append(ResponseUsage(totals_key, list(ZERO_TOKEN_COUNTS)))
    state.last_usage = ["", *ZERO_TOKEN_COUNTS]


def _parse_token_counts(usage: JsonObject) -> list[int]:
    return [int(usage.get(key, 0)) for key in _TOKEN_USAGE_KEYS]


def _describe_block_reason(error: JsonObject) -> str:
    """Return the block reason for the `error` of a turn, or "" if it does not block the chat."""
    match error.get("codex_error_info"):
        case "usage_limit_exceeded":
            reset_match = _RESET_TIME_PATTERN.search(str(error.get("message")))
            if reset_match:
                return f"{USAGE_LIMIT_REASON}, which resets at {reset_match[1]}"
            return USAGE_LIMIT_REASON
        case "api_key_spend_limit_exceeded" | "project_spend_limit_exceeded" | "organization_spend_limit_exceeded":
            return NO_CREDIT_REASON
        case "unauthorized" | {"http_connection_failed": {"http_status_code": 401}}:
            return LOGGED_OUT_REASON
    return ""
