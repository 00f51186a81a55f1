"""Operations that open the dashboard and set up hosts from it."""

import json
import os
import subprocess
from typing import ClassVar, Literal

import anyio

from ncp_broker.api.arguments import OperationArguments
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.hosts import adapter_registry
from ncp_broker.hosts.setup.file_changes import InstallationRecord
from ncp_sidecar.errors import ErrorCode, Refusal

_COMMAND_TIMEOUT_SECONDS = 120

# The page selects an action and a known host, so it cannot add to the command line.
_CLI_ARGUMENTS_BY_ACTION = {
    "preview": ("connect", "--dry-run"),
    "connect": ("connect", "--yes"),
    "disconnect": ("disconnect",),
    "off": ("off",),
    "on": ("on",),
}


class OpenDashboardArguments(OperationArguments):
    """The user's `ncp` executable and environment, with which the page's host commands run."""

    byte_limits: ClassVar = {"program": 4096}

    program: str
    environment: dict[str, str]


class ConfigureHostArguments(OperationArguments):
    """A host, and the `ncp` command to run for it."""

    host: str
    action: Literal["preview", "connect", "disconnect", "off", "on"]


@define_operation("dashboard", result_description="url", audience="user", requires_project=False)
async def open_dashboard(context: RequestContext, arguments: OpenDashboardArguments) -> OperationResult:
    """Start the dashboard and return a single-use link. The ticket is in the fragment, which a browser never sends."""
    authenticator = context.broker.dashboard_authenticator
    try:
        ticket = authenticator.issue_ticket(arguments.program, arguments.environment)
    except OSError as error:
        raise Refusal(
            f"The dashboard cannot listen on 127.0.0.1: {error.strerror}. Fix the error and try again.",
            ErrorCode.LISTEN_FAILED,
        ) from None
    port = authenticator.credentials.port
    url = f"http://127.0.0.1:{port}/#ticket={ticket}&project={context.project_location.project_id}"
    return OperationResult(url, {"url": url})


@define_operation(
    "hosts",
    result_description="ncp[], hosts[{name, label, is_connected, is_on, findings[]}]",
    audience="user",
    requires_project=False,
)
async def list_hosts(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """List each host with the findings of `ncp doctor`. A host that is not installed has none."""
    process = await _run_cli(context, "doctor", "--json")
    findings_by_name = json.loads(process.stdout) if process.stdout else {}
    if "ncp" not in findings_by_name:  # the command itself failed
        raise Refusal(findings_by_name.get("error") or _decode_output(process), ErrorCode.HOST_FAILED)
    connected_hosts = InstallationRecord(context.broker.home).hosts
    hosts = [
        {
            "name": name,
            "label": host.display_name,
            "findings": findings_by_name.get(name, []),
            "is_connected": name in connected_hosts,
            "is_on": not context.settings.hosts.is_disabled(name),
        }
        for name, host in adapter_registry.HOST_ADAPTERS.items()
    ]
    return OperationResult("", {"ncp": findings_by_name["ncp"], "hosts": hosts})


@define_operation("set_up", result_description="output", audience="user", requires_project=False)
async def configure_host(context: RequestContext, arguments: ConfigureHostArguments) -> OperationResult:
    """Connect a host, disconnect it, or turn it off or on."""
    host = adapter_registry.get_adapter_by_name(arguments.host)
    process = await _run_cli(context, *_CLI_ARGUMENTS_BY_ACTION[arguments.action], host.name)
    if process.returncode:
        raise Refusal(_decode_output(process), ErrorCode.HOST_FAILED)
    return OperationResult("", {"output": _decode_output(process)})


async def _run_cli(context: RequestContext, command: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    credentials = context.broker.dashboard_authenticator.credentials
    try:
        with anyio.fail_after(_COMMAND_TIMEOUT_SECONDS):
            return await anyio.run_process(
                [credentials.program, command, *arguments],
                stdin=subprocess.DEVNULL,
                env=os.environ | credentials.environment,
                check=False,
            )
    except OSError:  # includes TimeoutError
        raise Refusal(
            f"`ncp {command}` could not be started or timed out. Run it in a terminal, then run `ncp dashboard`.",
            ErrorCode.DEPENDENCY_MISSING,
        ) from None


def _decode_output(process: subprocess.CompletedProcess[bytes]) -> str:
    return (process.stdout + process.stderr).decode(errors="replace").strip()
