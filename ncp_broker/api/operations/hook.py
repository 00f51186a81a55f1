"""The operation through which `ncp-hook` forwards a host's event."""

import json
from collections.abc import Iterator
from typing import override

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments, TextField
from ncp_broker.api.broker import run_cpu_bound
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.hook_handling.hook_processor import HookInvocation
from ncp_broker.hosts import adapter_registry
from ncp_broker.hosts.base import HookEvent, HostAdapter
from ncp_broker.validation import input_validation
from ncp_sidecar.errors import ErrorCode, Refusal

_MAX_EVENT_FIELD_BYTES = 4 * input_validation.MAX_LABEL_BYTES


class HookArguments(OperationArguments):
    """The unparsed event and the environment variables of one run of `ncp-hook`."""

    host: str
    event: str
    at: float = Field(description="When the hook began.")
    home: str = Field("", description="The path of the hook's NCP home, in hex.")
    is_late: bool = False
    parent: int = 0  # the pid of the hook's parent process
    host_pid: int = Field(0, alias="NCP_HOST_PID")
    claude_pid: int = Field(0, alias="CLAUDE_PID")
    agent: str = Field("", alias="NCP_AGENT")
    pipeline: str = Field("", alias="NCP_PIPELINE")
    claude_project_directory: str = Field("", alias="CLAUDE_PROJECT_DIR")
    claude_inbox_socket: str = Field("", alias="CLAUDE_CODE_MESSAGING_SOCKET")

    @override
    def iter_text_fields(self) -> Iterator[TextField]:
        # Neither is stored. The event may hold anything, and the parts that are extracted are validated or redacted.
        return (field for field in super().iter_text_fields() if field.name not in ("event", "home"))

    def build_invocation(self, host: HostAdapter, event: HookEvent) -> HookInvocation:
        """Combine the parsed `event` with the variables that apply to `host`."""
        # Another host has Claude Code's variables only by inheritance, from a Claude Code that started it.
        is_claude = host.name == "claude"
        claude_pid = self.claude_pid if is_claude else 0
        return HookInvocation(
            host=host,
            event=event,
            started_at=self.at,
            is_late=self.is_late,
            host_pid=claude_pid or self.host_pid or self.parent,
            agent_name=self.agent,
            pipeline=self.pipeline,
            project_directory=self.claude_project_directory if is_claude else "",
            inbox_socket=self.claude_inbox_socket if is_claude else "",
        )


@define_operation(
    "hook",
    result_description="stdout, stderr, status; is_misdirected; or nothing",
    audience="hook",
    requires_project=False,
)
async def handle_hook(context: RequestContext, arguments: HookArguments) -> OperationResult:
    """Handle one event of a host, and return the hook's output in that host's format."""
    if context.broker.home.is_different_directory(arguments.home):
        return OperationResult("", {"is_misdirected": True})
    host = adapter_registry.get_adapter_by_name(arguments.host)
    event = await run_cpu_bound(len(arguments.event), lambda: _parse_event(host, arguments.event))
    if not event or context.settings.hosts.is_disabled(host.name):
        return OperationResult("", {})
    invocation = arguments.build_invocation(host, event)
    response = await context.broker.hook_processor.process_event(invocation)
    output = host.render_response(event, response)
    if not (output.stdout or output.stderr):
        return OperationResult("", {})
    context.broker.hook_processor.record_token_usage(invocation, response)
    return OperationResult("", output.to_json())


def _parse_event(host: HostAdapter, event_json: str) -> HookEvent | None:
    """Return the validated event, or None if NCP does not handle it."""
    try:
        payload = json.loads(event_json.removeprefix("\ufeff"))
    except ValueError, RecursionError:
        raise Refusal("`event` is not valid JSON.", ErrorCode.INVALID_JSON) from None
    event = host.parse_event(payload) if isinstance(payload, dict) else None
    if not event:
        return None
    stored_fields = {
        "chat": event.session_id,
        "subagent": event.subagent_id,
        "call": event.call_id,
        "cwd": event.cwd,
        "transcript": event.transcript_path,
    }
    for name, value in stored_fields.items():
        input_validation.validate_text(name, value, _MAX_EVENT_FIELD_BYTES)
    return event
