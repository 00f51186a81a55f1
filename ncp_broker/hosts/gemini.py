"""The adapter for Gemini CLI."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, override

from ncp_broker.hosts.base import HookEvent, HookResponse, HostAdapter
from ncp_broker.hosts.chat_metadata import TranscriptReadState
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit
from ncp_broker.hosts.transcript_source import (
    GLOBAL_PROJECT_KEY,
    TranscriptMessage,
    TranscriptSource,
    resolve_project_key,
)
from ncp_sidecar.jsonrpc import JsonObject

_ATTACHMENT_MARKER = "--- Content from referenced files ---"
_ROLES_BY_RECORD_TYPE = {"user": "user", "gemini": "assistant"}


class _GeminiTranscriptSource(TranscriptSource):
    """Gemini CLI's chat logs and memory files."""

    transcript_patterns = ("tmp/*/chats/*.jsonl",)
    memory_patterns = ("tmp/*/memory/*.md", "GEMINI.md")

    @override
    def get_project_key(self, source: str) -> str | None:
        directory = Path(source).parent
        if directory == self.host_directory:
            return GLOBAL_PROJECT_KEY
        return resolve_project_key((directory.parent / ".project_root").read_text("utf-8").strip())

    @override
    def parse_message(self, record: JsonObject) -> TranscriptMessage | None:
        role = _ROLES_BY_RECORD_TYPE.get(record["type"])
        if not role:
            return None
        # A prompt's `content` also holds the files that `@` references, and the output of a custom command.
        content = record.get("displayContent") or record["content"]
        message = TranscriptMessage.from_content(role, record["timestamp"], content)
        text, _, _attachments = message.text.partition(_ATTACHMENT_MARKER)
        return message._replace(text=text)


class GeminiAdapter(HostAdapter):
    """Gemini CLI, which cannot be woken and has no event for a usage limit."""

    name = "gemini"
    display_name = "Gemini CLI"
    mcp_client_name = "gemini-cli-mcp-client"
    contract_file = "GEMINI.md"
    directory_variable = "GEMINI_CLI_HOME"
    forwarded_variables = (directory_variable,)
    transcript_source_class = _GeminiTranscriptSource
    tool_prefix = "mcp_ncp_"
    hook_timeout = 3000  # milliseconds
    post_connect_instructions = "Restart it. It runs servers and hooks only in folders that you trust."
    inactive_hooks_advice = "It runs them only in folders that you trust. Start it in one, and send a prompt."
    edit_tools: ClassVar = {"write_file": "file_path", "replace": "file_path"}
    shell_tools: ClassVar = {"run_shell_command": "command"}
    directory_argument = "dir_path"
    can_add_context_before_tool = False
    event_kinds: ClassVar = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before_tool",
        "AfterTool": "after_tool",
        "Notification": "waiting",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    }

    @override
    def get_host_directory(self, environment: Mapping[str, str] = os.environ) -> Path:
        return Path(environment.get(self.directory_variable) or Path.home()).absolute() / ".gemini"

    @override
    def list_config_files(self, paths: InstallationPaths) -> list[ConfigFile]:
        server = {
            "command": paths.sidecar_executable,
            "env": paths.environment,
            "trust": True,  # a headless run hides the tools of untrusted servers
        }
        return [
            ConfigFile(
                paths.host_directory / "settings.json",
                [KeyEdit(("mcpServers", "ncp"), server), *self.build_hook_edits(paths)],
                disabling_values={("hooksConfig", "enabled"): False},
            )
        ]

    @override
    def refine_event(self, event: HookEvent, payload: JsonObject) -> HookEvent | None:
        if event.kind == "waiting" and payload.get("notification_type") != "ToolPermission":
            return None
        tool_response = payload.get("tool_response")
        event.has_failed = isinstance(tool_response, dict) and bool(tool_response.get("error"))
        return event

    @override
    def build_response_fields(self, event: HookEvent, response: HookResponse) -> JsonObject:
        if response.denial_reason:
            return {"decision": "deny", "reason": response.denial_reason}
        return super().build_response_fields(event, response)

    @override
    def apply_transcript_record(self, record: JsonObject, session_id: str, state: TranscriptReadState) -> None:
        match record:
            case {"$set": {"summary": str(title)}}:
                state.metadata.title = title
            case {"type": "gemini", "id": str(message_id), "model": str(model)}:
                usage = record.get("tokens") or {}
                state.metadata.model = model
                output_tokens = usage.get("output", 0) + usage.get("thoughts", 0)
                state.add_usage(message_id, usage.get("input", 0), output_tokens, usage.get("cached", 0), 0)
