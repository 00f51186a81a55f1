"""`ncp doctor`, which checks the broker and each host's registration, executables, hooks and wakes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from ncp_broker import settings
from ncp_broker.cli.broker_commands import EMPTY_STORE_WARNING, describe_search, describe_sharing
from ncp_broker.cli.client import CliClient
from ncp_broker.cli.host_detection import get_installation_paths, is_host_installed
from ncp_broker.cli.parameters import cwd_option, json_option
from ncp_broker.host_metadata import HOST_NAMES_TEXT
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.installation_paths import InstallationPaths
from ncp_broker.hosts.setup.file_changes import InstallationRecord, plan_file_change
from ncp_broker.os_compat import subprocesses
from ncp_sidecar import jsonrpc, os_compat
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

_PROCESS_TIMEOUT_SECONDS = 20


class CheckResult(NamedTuple):
    """The outcome of one check. The `detail` of a failed check says how to fix it."""

    check_name: str
    has_passed: bool
    detail: str

    def to_json(self) -> JsonObject:
        """Return the fields that `ncp doctor --json` prints."""
        return {"check": self.check_name, "ok": self.has_passed, "detail": self.detail}


def _report_success(check_name: str, detail: str) -> CheckResult:
    return CheckResult(check_name, has_passed=True, detail=detail)


def _report_failure(check_name: str, detail: str) -> CheckResult:
    return CheckResult(check_name, has_passed=False, detail=detail)


@click.command("doctor")
@cwd_option
@json_option
def run_diagnostics(cwd: Path, as_json: bool) -> None:
    """Check each host end to end, and print how to fix each failure. Exits with 1 if any check fails."""
    report = _run_checks(HomePaths.from_environment(), cwd)
    if as_json:
        fields = {subject: [result.to_json() for result in results] for subject, results in report.items()}
        print(json.dumps(fields, indent=2))
    else:
        _print_report(report)
    if not all(result.has_passed for results in report.values() for result in results):
        sys.exit(1)


def _print_report(report: dict[str, list[CheckResult]]) -> None:
    for subject, results in report.items():
        print(HOST_ADAPTERS[subject].display_name if subject in HOST_ADAPTERS else "NCP")
        for result in results:
            print(f"  {'ok  ' if result.has_passed else 'FAIL'} {result.check_name:<11}{result.detail}")


def _run_checks(home: HomePaths, cwd: Path) -> dict[str, list[CheckResult]]:
    """Return the results by subject, which is "ncp" or a host's name."""
    try:
        status = CliClient(cwd).call_operation("status").data
        installation = InstallationRecord(home)
        user_settings = settings.load_config(home.config_file).settings
    except Refusal as refusal:
        return {"ncp": [_report_failure("broker", str(refusal))]}
    report = {"ncp": list(_check_broker(status))}
    hosts = [host for host in HOST_ADAPTERS.values() if is_host_installed(host) or host.name in installation.hosts]
    if not hosts:
        report["ncp"].append(_report_failure("hosts", f"None was found. Put one on your PATH: {HOST_NAMES_TEXT}."))
    for host in hosts:
        report[host.name] = list(_check_host(host, home, installation.hosts.get(host.name, {}), status, user_settings))
    return report


def _check_broker(status: JsonObject) -> Iterator[CheckResult]:
    yield _report_success("broker", f"version {status['broker']['version']}")
    yield _report_success("search", describe_search(status["embedding"]))
    if status["may_be_lost"]:
        yield _report_success("store", EMPTY_STORE_WARNING)
    if sharing := status["sharing"]:
        yield CheckResult("shared", has_passed=not sharing["problem"], detail=describe_sharing(sharing))


def _check_host(
    host: HostAdapter, home: HomePaths, host_entry: JsonObject, status: JsonObject, user_settings: settings.Settings
) -> Iterator[CheckResult]:
    """Run the checks of `host`, whose entry in `hosts.json` is `host_entry`."""
    if user_settings.hosts.is_disabled(host.name):
        yield _report_success("off", f"You turned it off. `ncp on {host.name}` undoes that.")
        return
    paths = get_installation_paths(host, home, host_entry.get("folder"))
    registration_result = _check_registration(host, paths)
    yield registration_result
    if not registration_result.has_passed:
        return
    yield _check_executables(paths)
    hooks_result = _check_hooks(host, status["hooks"].get(host.name, 0), connected_at=host_entry.get("since", 0))
    yield hooks_result
    wake_result = _check_wakes(host, host_entry, user_settings, have_hooks_fired=hooks_result.has_passed)
    wake_error = status["wake_problems"].get(host.name)
    if wake_result.has_passed and wake_error:
        advice = f"Check that it runs, then run `ncp connect {host.name}`."
        wake_result = _report_failure("wake", f"Its last wake failed: {wake_error}. {advice}")
    yield wake_result


def _check_registration(host: HostAdapter, paths: InstallationPaths) -> CheckResult:
    try:
        changes = [plan_file_change(file) for file in host.list_config_files(paths)]
    except Refusal as refusal:
        return _report_failure("registered", str(refusal))
    outdated_paths = ", ".join(str(change.path) for change in changes if change.has_changes)
    if outdated_paths:
        advice = f"Run `ncp connect {host.name}`."
        return _report_failure("registered", f"NCP is missing or out of date in {outdated_paths}. {advice}")
    disabling_settings = [f"{setting} in {change.path}" for change in changes for setting in change.disabling_settings]
    if disabling_settings:
        return _report_failure("registered", f"It is switched off by {', and '.join(disabling_settings)}. Remove that.")
    return _report_success("registered", "server and hooks")


def _check_executables(paths: InstallationPaths) -> CheckResult:
    """Run the sidecar and the hook in a minimal environment, as Codex does."""
    environment = {name: os.environ[name] for name in os_compat.REQUIRED_VARIABLES if name in os.environ}
    environment["PATH"] = os.defpath
    environment["NCP_HOME"] = str(paths.home.path)
    request = jsonrpc.encode_frame(jsonrpc.build_request(1, "tools/list", {}))
    try:
        sidecar_process = subprocess.run(
            [paths.sidecar_executable],
            input=request,
            env=environment,
            capture_output=True,
            timeout=_PROCESS_TIMEOUT_SECONDS,
        )
        tools = json.loads(sidecar_process.stdout)["result"]["tools"]
        _run_checked([paths.hook_executable], environment)
    except OSError, ValueError, subprocess.SubprocessError:
        detail = f"NCP's programs in {paths.executable_directory} do not run. Install NCP again."
        return _report_failure("starts", detail)
    return _report_success("starts", f"{len(tools)} tools")


def _check_hooks(host: HostAdapter, fired_at: float, connected_at: float) -> CheckResult:
    if fired_at > connected_at:
        return _report_success("hooks", f"last fired at {time.strftime('%Y-%m-%d %H:%M', time.localtime(fired_at))}")
    return _report_failure("hooks", f"They have never fired since it was connected. {host.inactive_hooks_advice}")


def _check_wakes(
    host: HostAdapter, host_entry: JsonObject, user_settings: settings.Settings, *, have_hooks_fired: bool
) -> CheckResult:
    is_enabled = vars(user_settings.wake).get(host.name)
    if is_enabled is None:
        return _report_success("wake", f"{host.display_name} cannot be woken. It learns of mail at its next step.")
    if not is_enabled:
        return _report_success("wake", f"off; `ncp connect {host.name} --wake` turns it on")
    if not have_hooks_fired:
        return _report_failure("wake", "It cannot be woken until its hooks fire.")
    wake_arguments = host.build_wake_arguments(session_id="", message="")
    if wake_arguments:
        executable = host_entry.get("program") or subprocesses.find_executable(host.name) or host.name
        subcommand = wake_arguments[0]
        try:
            _run_checked([executable, subcommand, "--help"], os.environ | host_entry.get("environment", {}))
        except OSError, subprocess.SubprocessError:
            advice = f"Update {host.display_name}, then run `ncp connect {host.name}`."
            return _report_failure("wake", f"`{executable} {subcommand}` does not run. {advice}")
    return _report_success("wake", "on")


def _run_checked(command: list[str], environment: dict[str, str]) -> None:
    subprocess.run(command, env=environment, capture_output=True, timeout=_PROCESS_TIMEOUT_SECONDS, check=True)
