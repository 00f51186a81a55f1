"""`ncp handoff`, which runs a host headless on the handoffs and requests that are queued for it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from ncp_broker.cli.client import CliClient, CommandResult, PartialResultError
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, host_argument, json_option, pipeline_option
from ncp_broker.hosts import adapter_registry
from ncp_broker.hosts.base import HostAdapter
from ncp_broker.os_compat import subprocesses
from ncp_sidecar import os_compat
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_MAX_OUTPUT_BYTES = 256 << 10


class _HostRun(NamedTuple):
    """The standard output of a headless run, and why it failed, which is "" if it succeeded."""

    output: str
    failure_reason: str


@click.command("handoff")
@host_argument
@click.option("--emit-to", help="The recipient of the result. Default: the sender of the work.")
@click.option(
    "--timeout-seconds", type=click.FloatRange(min=1), default=1800, help="Terminate the run after this long."
)
@cwd_option
@pipeline_option
@json_option
def run_headless_handoff(
    host_name: str, emit_to: str | None, timeout_seconds: float, cwd: Path, pipeline_id: str, as_json: bool
) -> None:
    """Run a host headless, with its usual permissions, on the handoffs and requests that are queued for it.

    They are acknowledged only if the run succeeds and has read them. Otherwise they are requeued, and this fails.
    """
    require_user_shell()
    host = adapter_registry.get_adapter_by_name(host_name)
    executable = subprocesses.find_executable(host.name)
    if not executable:
        raise Refusal(
            f"`{host.name}` is not on your PATH. Install {host.display_name}, then run `ncp connect`.",
            ErrorCode.HOST_NOT_INSTALLED,
        )
    client = CliClient(cwd, pipeline_id)
    arguments = {"host": host.name, "emit_to": emit_to}
    assignment = client.call_operation("errand_begin", arguments).data
    if not assignment["ids"]:
        empty_outcome: JsonObject = {"done": [], "waiting": [], "sent_to": []}
        CommandResult(f"Nothing is waiting for {host.name}.", empty_outcome).print_output(as_json)
        return
    print(f"Running {host.display_name} on {', '.join(assignment['ids'])}.", file=sys.stderr)
    command = subprocesses.build_command(executable, host.build_headless_arguments(assignment["prompt"], pipeline_id))
    run = _run_host(command, cwd, pipeline_id, timeout_seconds)
    end_arguments = {**arguments, "succeeded": not run.failure_reason, "result": run.output}
    _report_outcome(host, run, client.call_operation("errand_end", end_arguments).data, as_json=as_json)


def _run_host(command: list[str], cwd: Path, pipeline_id: str, timeout_seconds: float) -> _HostRun:
    """Run `command`. Its output goes to a file, since a process that the host leaves behind would hold a pipe open."""
    subprocesses.install_termination_handlers()
    environment = {**os.environ, "NCP_PIPELINE": pipeline_id, "PWD": str(cwd)}
    with tempfile.TemporaryFile() as output_file:
        process = os_compat.start_detached_process(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=output_file
        )
        failure_reason = ""
        try:
            if subprocesses.wait_for_process(process, timeout_seconds):
                failure_reason = f"exited with status {process.returncode}"
        except subprocess.TimeoutExpired:
            subprocesses.terminate_process_tree(process)
            failure_reason = f"did not end within {timeout_seconds:g} s"
        except KeyboardInterrupt:
            subprocesses.terminate_process_tree(process)
            failure_reason = "was interrupted"
        output_file.seek(0)
        return _HostRun(output_file.read(_MAX_OUTPUT_BYTES).decode(errors="replace"), failure_reason)


def _report_outcome(host: HostAdapter, run: _HostRun, outcome: JsonObject, *, as_json: bool) -> None:
    """Print the run's output, and raise `PartialResultError` if `outcome` lists requeued work."""
    text = run.output.strip()
    if outcome["sent_to"]:
        text += f"\nSent to {', '.join(outcome['sent_to'])}."
    result = CommandResult(text, {**outcome, "result": run.output})
    if not outcome["waiting"]:
        result.print_output(as_json)
        return
    if not as_json:
        print(result.text)
    reason = run.failure_reason or "did not open every item; `ncp doctor` checks that it has NCP's tools"
    message = f"{host.display_name} {reason}. Still waiting: {', '.join(outcome['waiting'])}."
    raise PartialResultError(message, ErrorCode.HOST_FAILED, result.data)
