"""The table of supported hosts, with what the settings and the CLI need without importing a host's adapter."""

from typing import NamedTuple

from ncp_sidecar.errors import ErrorCode, Refusal


class HostMetadata(NamedTuple):
    """The properties of a host that are available without its adapter."""

    adapter_reference: str  # "module:Class"
    shell_variable: str  # the environment variable that the host sets in its model's shell
    default_wake_enabled: bool | None  # None if the host does not support wakes


HOST_METADATA = {
    "claude": HostMetadata(
        "ncp_broker.hosts.claude:ClaudeAdapter", "CLAUDE_CODE_SESSION_ID", default_wake_enabled=False
    ),
    "codex": HostMetadata("ncp_broker.hosts.codex:CodexAdapter", "CODEX_THREAD_ID", default_wake_enabled=True),
    "gemini": HostMetadata("ncp_broker.hosts.gemini:GeminiAdapter", "GEMINI_CLI", default_wake_enabled=None),
    "opencode": HostMetadata("ncp_broker.hosts.opencode:OpenCodeAdapter", "OPENCODE_PID", default_wake_enabled=False),
}

HOST_NAMES_TEXT = ", ".join(HOST_METADATA)

WAKE_EXPLANATION = (
    "A wake starts a turn in an idle chat when another agent asks it something. "
    "The turn spends your allowance, and runs with that chat's permissions."
)


def validate_host_name(name: str) -> str:
    """Return the key of `HOST_METADATA` that equals `name`, ignoring case, or raise `Refusal`."""
    if name.lower() not in HOST_METADATA:
        raise Refusal(f"Unknown host {name[:40]!a}. Use one of {HOST_NAMES_TEXT}.", ErrorCode.UNKNOWN_HOST)
    return name.lower()
