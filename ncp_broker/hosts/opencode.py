"""The adapter for OpenCode."""

import contextlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, override

from ncp_broker.hosts.base import ChatIdHint, HookEvent, HostAdapter, get_string_field
from ncp_broker.hosts.chat_metadata import LOGGED_OUT_REASON, USAGE_LIMIT_REASON
from ncp_broker.hosts.installation_paths import BUNDLED_HOOKS_DIRECTORY, InstallationPaths
from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit
from ncp_broker.hosts.transcript_source import (
    SourceVersion,
    TranscriptBatch,
    TranscriptMessage,
    TranscriptSource,
    resolve_project_key,
)
from ncp_broker.os_compat import disk
from ncp_sidecar.jsonrpc import JsonObject

_ESTIMATED_SESSION_BYTES = 64 << 10  # makes the indexing of many sessions count as a long job
_BLOCKING_RETRY_SECONDS = 30  # OpenCode retries by itself, and a shorter delay does not justify ending an ask
_BUSY_TIMEOUT_MILLISECONDS = 5000
_USAGE_LIMIT_KEYWORDS = ("limit", "quota", "too many")


class _OpenCodeTranscriptSource(TranscriptSource):
    """The sessions in OpenCode's database. It also holds credentials, so query only `session`, `message` and `part`."""

    def __init__(self, host_directory: Path, environment: Mapping[str, str]) -> None:
        data_directory = Path(environment.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        self._database_file = data_directory / "opencode" / (environment.get("OPENCODE_DB") or "opencode.db")
        self._session_versions: dict[str, SourceVersion] = {}

    def _query_rows(self, sql: str, *bindings: str) -> list[Any]:
        import apsw  # deferred, since the CLI imports the adapters

        if not self._database_file.is_file():
            return []
        with contextlib.closing(apsw.Connection(str(self._database_file), apsw.SQLITE_OPEN_READONLY)) as db:
            db.set_busy_timeout(_BUSY_TIMEOUT_MILLISECONDS)
            return list(db.execute(sql, bindings))

    @override
    def list_sources(self) -> set[str]:
        # Adding a part does not always change `session.time_updated`, so the signature includes the last part.
        sql = """
            SELECT id, time_updated || ':' || coalesce((
                SELECT id || ':' || time_updated FROM part WHERE session_id = session.id ORDER BY rowid DESC LIMIT 1
            ), '') FROM session
        """
        self._session_versions = {
            session_id: SourceVersion(signature, _ESTIMATED_SESSION_BYTES)
            for session_id, signature in self._query_rows(sql)
        }
        return set(self._session_versions)

    @override
    def get_version(self, source: str) -> SourceVersion:
        return self._session_versions[source]

    @override
    def get_project_key(self, source: str) -> str | None:
        rows = self._query_rows("SELECT directory FROM session WHERE id = ?", source)
        return next((resolve_project_key(directory) for (directory,) in rows), None)

    @override
    def read_batch(self, source: str, cursor: str) -> TranscriptBatch:
        sql = """
            SELECT message.data ->> 'role', part.time_created / 1000.0, part.data ->> 'text'
            FROM part JOIN message ON message.id = part.message_id
            WHERE part.session_id = ? AND part.data ->> 'type' = 'text' AND part.data ->> 'synthetic' IS NOT 1
            ORDER BY message.time_created, part.id
        """
        messages = [
            TranscriptMessage(role, created_at, text)
            for role, created_at, text in self._query_rows(sql, source)
            if role in ("user", "assistant") and text
        ]
        return TranscriptBatch(messages, cursor="")


class OpenCodeAdapter(HostAdapter):
    """OpenCode, whose events come from NCP's plugin `hooks/opencode.js`."""

    name = "opencode"
    display_name = "OpenCode"
    mcp_client_name = "opencode"
    directory_variable = "XDG_CONFIG_HOME"
    transcript_source_class = _OpenCodeTranscriptSource
    transcript_variables = ("XDG_DATA_HOME", "OPENCODE_DB")
    forwarded_variables = transcript_variables
    tool_prefix = "ncp_"
    events_without_model_output = ("Compacted",)
    edit_tools: ClassVar = {"edit": "filePath", "write": "filePath", "multiedit": "filePath"}
    patch_tools: ClassVar = {"apply_patch": "patchText", "patch": "patchText"}
    shell_tools: ClassVar = {"bash": "command"}
    can_add_context_before_tool = False
    event_kinds: ClassVar = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "before_tool",
        "PostToolUse": "after_tool",
        "PermissionRequest": "waiting",
        "PermissionReplied": "working",
        "Stop": "stop",
        "SubagentStop": "subagent_end",
        "Retry": "blocked",
        "Error": "blocked",
        "Facts": "metadata",
        "Compacted": "compacted",
        "Doorbell": "wake_signal",
        "SessionEnd": "end",
    }

    @override
    def get_host_directory(self, environment: Mapping[str, str] = os.environ) -> Path:
        return Path(environment.get(self.directory_variable) or Path.home() / ".config").absolute() / "opencode"

    @override
    def list_config_files(self, paths: InstallationPaths) -> list[ConfigFile]:
        server = {"type": "local", "command": [paths.sidecar_executable], "environment": paths.environment}
        plugin_options = {
            "hook": paths.hook_executable,
            "variables": {name: value for name, value in paths.environment.items() if value is not None},
            "doorbell": str(paths.home.wake_signal_file),
        }
        plugin_template = (BUNDLED_HOOKS_DIRECTORY / "opencode.js").read_text("utf-8")
        return [
            ConfigFile(
                _select_config_path(paths.host_directory),
                [KeyEdit(("mcp", "ncp"), server)],
                disabling_values={("mcp", "ncp", "enabled"): False},
            ),
            ConfigFile(
                paths.host_directory / "plugins/ncp.js",
                full_content=plugin_template.replace("__SETUP__", json.dumps(plugin_options)),
            ),
        ]

    @override
    def identify_chat(self, hints: Mapping[str, str], arguments: JsonObject) -> ChatIdHint:
        # One sidecar serves every chat in a directory, so the plugin adds the session id to each call's arguments.
        session_id = get_string_field(arguments, "_ncp_session")
        subagent_id = get_string_field(arguments, "_ncp_subagent")
        return ChatIdHint(session_id, is_authoritative=bool(session_id), subagent_id=subagent_id)

    @override
    def refine_event(self, event: HookEvent, payload: JsonObject) -> HookEvent | None:
        match event.name, payload:
            case "Facts", {"tokens": {"input": int(), "output": int()} as usage}:
                event.metadata.token_counts = _convert_token_counts(usage)
                match payload:
                    case {"initial_tokens": {"input": int(), "output": int()} as initial_usage}:
                        event.metadata.inherited_token_counts = _convert_token_counts(initial_usage)
            case "Retry", {"next": int() | float() as retry_at_milliseconds}:
                retry_at = retry_at_milliseconds / 1000
                is_blocking = retry_at > time.time() + _BLOCKING_RETRY_SECONDS
                if not is_blocking:
                    return None
                event.metadata.block_reason = _describe_retry_reason(get_string_field(payload, "message"))
                event.metadata.blocked_until = retry_at
            case "Retry", _:
                return None
            case "Error", {"status": 402 | 429}:
                event.metadata.block_reason = USAGE_LIMIT_REASON
            case "Error", {"status": 401} | {"error": "ProviderAuthError"}:
                event.metadata.block_reason = LOGGED_OUT_REASON
        if event.metadata.title.startswith("New session - "):  # a placeholder until the title is generated
            event.metadata.title = ""
        return event

    @override
    def build_headless_arguments(self, prompt: str, pipeline: str) -> list[str]:
        return ["run", prompt]


def _describe_retry_reason(message: str) -> str:
    if any(keyword in message.lower() for keyword in _USAGE_LIMIT_KEYWORDS):
        return USAGE_LIMIT_REASON
    return "its model is not answering"


def _convert_token_counts(usage: JsonObject) -> list[int]:
    """Return `ChatMetadata.token_counts`. OpenCode's `input` excludes the cache, and its `output` the reasoning."""
    match usage:
        case {"reasoning": int(reasoning), "cache": {"read": int(cache_read), "write": int(cache_write)}}:
            return [usage["input"] + cache_read + cache_write, usage["output"] + reasoning, cache_read, cache_write]
    return [usage["input"], usage["output"], 0, 0]


def _select_config_path(host_directory: Path) -> Path:
    """Return the config file to edit. OpenCode reads both file names, so prefer the one that already registers NCP."""
    candidate_paths = (host_directory / "opencode.jsonc", host_directory / "opencode.json")
    existing_paths = [path for path in candidate_paths if path.exists()]
    registered_paths = [path for path in existing_paths if b"ncp-sidecar" in (disk.read_optional_file(path) or b"")]
    return next(iter(registered_paths + existing_paths), host_directory / "opencode.json")
