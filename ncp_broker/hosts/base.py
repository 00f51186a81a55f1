"""The base class of host adapters, and the host-independent form of hook events and responses."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from ncp_broker.hosts import hook_commands
from ncp_broker.hosts.chat_metadata import ChatMetadata, TranscriptReadState
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.hosts.setup.config_edits import ConfigFile, ListItemEdit
from ncp_broker.hosts.transcript_source import TranscriptSource
from ncp_broker.text_formatting import replace_surrogates
from ncp_sidecar.jsonrpc import JsonObject

HookEventKind = Literal[
    "start", "prompt", "before_tool", "after_tool", "waiting", "working", "stop", "idle", "blocked", "end",
    "cleared", "compacted", "wake_signal", "metadata", "subagent_end",
]  # fmt: skip

# Captures the path in each file header of the patch format that OpenAI's models use.
_PATCH_PATH_PATTERN = re.compile(r"^[ \t]*+\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)", re.MULTILINE)


@dataclass
class HookEvent:
    """A hook payload in host-independent form."""

    kind: HookEventKind
    name: str  # the host's name for the event
    session_id: str
    subagent_id: str = ""
    cwd: str = ""
    transcript_path: str = ""
    source: str = ""
    prompt: str = ""
    ncp_tool: str = ""  # the tool's name, if it is one of NCP's tools
    call_id: str = ""
    metadata: ChatMetadata = field(default_factory=ChatMetadata)

    # These describe a tool call that may change files.
    files: list[str] = field(default_factory=list)
    command: str = ""
    tool_directory: str = ""  # the tool's working directory, if it differs from `cwd`
    has_failed: bool = False


@dataclass
class HookResponse:
    """The response to a hook event.

    It may contain only NCP's own sentences, since hosts give hook output the authority of the system or the user.
    """

    context: str = ""
    denial_reason: str = ""
    turn_prompt: str = ""  # starts or continues a turn
    user_message: str = ""


class HookOutput(NamedTuple):
    """The output streams and exit status of the `ncp-hook` process."""

    stdout: str = ""
    stderr: str = ""
    exit_status: int = 0

    def to_json(self) -> JsonObject:
        """Return the result of the `hook` operation, which `ncp-hook` parses."""
        return {"stdout": self.stdout, "stderr": self.stderr, "status": self.exit_status}


class ChatIdHint(NamedTuple):
    """The identifiers by which a tool call can be attributed to a chat."""

    session_id: str = ""
    is_authoritative: bool = False
    subagent_id: str = ""
    call_id: str = ""


class HostAdapter:
    """The host-specific behavior of NCP. The defaults implement Claude Code's hook format, which other hosts follow."""

    name: ClassVar[str]  # the name of the host's executable, and of its agent
    display_name: ClassVar[str]
    mcp_client_name: ClassVar[str]  # `clientInfo.name` in the MCP handshake
    contract_file: ClassVar[str] = "AGENTS.md"
    directory_variable: ClassVar[str]  # the environment variable that relocates the host directory
    transcript_source_class: ClassVar[type[TranscriptSource]]
    transcript_variables: ClassVar[tuple[str, ...]] = ()  # relocate transcripts, if `directory_variable` does not
    event_kinds: ClassVar[dict[str, HookEventKind]]
    tool_prefix: ClassVar[str] = "mcp__ncp__"
    # Each maps a tool's name to the argument that holds the edited path, the patch or the command.
    edit_tools: ClassVar[dict[str, str]] = {}
    patch_tools: ClassVar[dict[str, str]] = {}
    shell_tools: ClassVar[dict[str, str]] = {"Bash": "command"}
    directory_argument: ClassVar[str] = "workdir"
    meta_keys: ClassVar[tuple[str, ...]] = ()  # the keys that the sidecar forwards from a call's `_meta`
    forwarded_variables: ClassVar[tuple[str, ...]] = ()  # the variables that it forwards from its environment
    events_without_model_output: ClassVar[tuple[str, ...]] = ()  # events whose output reaches no model
    can_add_context_before_tool: ClassVar[bool] = True  # if False, a before-tool response can only deny the call
    hook_timeout: ClassVar[int] = 3  # in the unit of the host's configuration
    post_connect_instructions: ClassVar[str] = "Restart it."
    inactive_hooks_advice: ClassVar[str] = "Start it, send a prompt, and run this again."

    def get_host_directory(self, environment: Mapping[str, str] = os.environ) -> Path:
        """Return the directory of the host's configuration under `environment`."""
        return Path(environment.get(self.directory_variable) or Path.home() / f".{self.name}").absolute()

    def list_config_files(self, paths: InstallationPaths) -> list[ConfigFile]:
        """Return the files that `ncp connect` changes, with their edits."""
        raise NotImplementedError

    def build_hook_command(self, paths: InstallationPaths) -> str:
        """Return the shell command that runs `ncp-hook`.

        It exits with 0 even if NCP is uninstalled, since Gemini CLI would otherwise reject every prompt.
        """
        if paths.is_windows:
            return hook_commands.build_powershell_command(paths.hook_executable, self.name, paths.custom_home)
        command = hook_commands.build_sh_command(paths.hook_executable, self.name, paths.custom_home)
        return f"{command} 2>/dev/null || true"

    def build_hook_group(self, paths: InstallationPaths, event_name: str) -> JsonObject:
        """Return NCP's item in the host's list of hooks for `event_name`."""
        return {"hooks": [{"type": "command", "command": self.build_hook_command(paths), "timeout": self.hook_timeout}]}

    def build_hook_edits(self, paths: InstallationPaths) -> list[ListItemEdit]:
        """Return the edits that register a hook for each event in `event_kinds`."""
        return [
            ListItemEdit(("hooks", event_name), self.build_hook_group(paths, event_name), _is_ncp_hook_group)
            for event_name in self.event_kinds
        ]

    def identify_chat(self, hints: Mapping[str, str], arguments: JsonObject) -> ChatIdHint:
        """Extract a tool call's chat identifiers. `hints` holds the `meta_keys` and the `forwarded_variables`."""
        return ChatIdHint()

    def parse_event(self, payload: JsonObject) -> HookEvent | None:
        """Convert a hook's `payload`. Return None if NCP ignores the event."""
        event_name = get_string_field(payload, "hook_event_name")
        session_id = get_string_field(payload, "session_id")
        if event_name not in self.event_kinds or not session_id:
            return None
        tool_name = get_string_field(payload, "tool_name")
        event = HookEvent(
            kind=self.event_kinds[event_name],
            name=event_name,
            session_id=session_id,
            subagent_id=get_string_field(payload, "agent_id"),
            cwd=get_string_field(payload, "cwd"),
            transcript_path=get_string_field(payload, "transcript_path"),
            source=get_string_field(payload, "source"),
            prompt=get_string_field(payload, "prompt"),
            call_id=get_string_field(payload, "tool_use_id"),
            metadata=ChatMetadata(get_string_field(payload, "session_title"), get_string_field(payload, "model")),
        )
        if tool_name.startswith(f"{self.tool_prefix}ncp_"):
            event.ncp_tool = tool_name.removeprefix(self.tool_prefix)
        if event.kind == "end" and payload.get("reason") == "clear":
            event.kind = "cleared"
        tool_input = payload.get("tool_input")
        if event.kind in ("before_tool", "after_tool") and isinstance(tool_input, dict):
            self._set_tool_fields(event, tool_name, tool_input)
        return self.refine_event(event, payload)

    def _set_tool_fields(self, event: HookEvent, tool_name: str, tool_input: JsonObject) -> None:
        edited_path = get_string_field(tool_input, self.edit_tools.get(tool_name, ""))
        if edited_path:
            event.files = [edited_path]
        else:
            patch = get_string_field(tool_input, self.patch_tools.get(tool_name, ""))
            event.files = [path.strip() for path in _PATCH_PATH_PATTERN.findall(patch)]
        event.command = get_string_field(tool_input, self.shell_tools.get(tool_name, ""))
        event.tool_directory = get_string_field(tool_input, self.directory_argument)

    def refine_event(self, event: HookEvent, payload: JsonObject) -> HookEvent | None:
        """Apply the host-specific fields of `payload` to `event`. Return None to ignore the event."""
        return event

    def render_response(self, event: HookEvent, response: HookResponse) -> HookOutput:
        """Convert `response` to the process output that the host expects for `event`."""
        fields = self.build_response_fields(event, response)
        if not fields:
            return HookOutput()
        return HookOutput(json.dumps(fields, separators=(",", ":")))  # ASCII, which PowerShell passes on unchanged

    def build_response_fields(self, event: HookEvent, response: HookResponse) -> JsonObject:
        """Return the JSON object that the hook prints. It is empty if `response` is."""
        event_fields = {}
        if response.context:
            event_fields["additionalContext"] = response.context
        if response.denial_reason:
            event_fields["permissionDecision"] = "deny"
            event_fields["permissionDecisionReason"] = response.denial_reason
        fields: JsonObject = {}
        if event_fields:
            fields["hookSpecificOutput"] = {"hookEventName": event.name, **event_fields}
        if response.turn_prompt:
            fields["decision"] = "block"
            fields["reason"] = response.turn_prompt
        if response.user_message:
            fields["systemMessage"] = response.user_message
        return fields

    def build_wake_arguments(self, session_id: str, message: str) -> list[str]:
        """Return the arguments with which the host's executable wakes a chat, or [] if it uses the wake signal file."""
        return []

    def build_headless_arguments(self, prompt: str, pipeline: str) -> list[str]:
        """Return the arguments with which the host's executable runs one turn and prints the answer."""
        return ["-p", prompt]

    def list_transcript_files(self, transcript_path: Path) -> list[Path]:
        """Return the files that hold the metadata of the chat whose transcript is `transcript_path`."""
        return [transcript_path]

    def apply_transcript_record(self, record: JsonObject, session_id: str, state: TranscriptReadState) -> None:
        """Update `state` with the metadata in one line of a transcript."""


def get_string_field(payload: JsonObject, name: str) -> str:
    """Return `payload[name]`, or "" if it is not a string.

    NULs and lone surrogates become `?`, since a JavaScript string can contain them and a path cannot.
    """
    value = payload.get(name)
    if not isinstance(value, str):
        return ""
    return replace_surrogates(value).replace("\0", "?")


def _is_ncp_hook_group(group: Any) -> bool:
    match group:
        case {"hooks": [{"command": str(command)}]}:
            return "ncp-hook" in command
    return False
