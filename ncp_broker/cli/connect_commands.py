"""`ncp connect` and `ncp disconnect`."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence

import click

from ncp_broker import settings
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.host_detection import get_installation_paths, is_host_installed
from ncp_broker.cli.parameters import dry_run_option, yes_option
from ncp_broker.embedding import model_files
from ncp_broker.host_metadata import HOST_METADATA, HOST_NAMES_TEXT, WAKE_EXPLANATION
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS, get_adapter_by_name
from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.setup.config_edits import ConfigFile, KeyEdit, format_key_path
from ncp_broker.hosts.setup.file_changes import FileChange, InstallationRecord, plan_file_change
from ncp_broker.os_compat import subprocesses
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths

_hosts_argument = click.argument(
    "host_names", metavar="[HOST]...", nargs=-1, help=f"Any of {HOST_NAMES_TEXT}. Default: all detected hosts."
)


@click.command("connect")
@_hosts_argument
@yes_option
@click.option("--wake", is_flag=True, help=f"Let NCP wake Claude Code and OpenCode too. {WAKE_EXPLANATION}")
@dry_run_option
def connect_hosts(host_names: tuple[str, ...], is_confirmed: bool, wake: bool, dry_run: bool) -> None:
    """Register NCP's server and hooks with your hosts. Each file is backed up, and the command is idempotent."""
    if wake:
        require_user_shell()
    home = HomePaths.from_environment()
    installation = InstallationRecord(home)
    files_by_host = {host: _list_files_to_connect(host, home, wake=wake) for host in _select_hosts(host_names)}
    plans = {host: _preview_changes(host, files, plan_file_change) for host, files in files_by_host.items()}
    if wake:
        print(f"\n{WAKE_EXPLANATION} It is on for every host that can be woken.")
    elif HOST_ADAPTERS["codex"] in files_by_host:
        print(f"\n{WAKE_EXPLANATION} It is on for Codex; --wake adds the others.")
    connectable_hosts = [host for host, changes in plans.items() if changes is not None]
    if not dry_run:
        if any(plans.values()) and not is_confirmed:
            _confirm_changes()
        home.create_directory()
        home.create_wake_signal_file()
        for host in connectable_hosts:
            _connect_host(host, files_by_host[host], installation, wake=wake)
        if connectable_hosts:
            _download_model(home)
            print("Once you have restarted each host and sent it a prompt, run `ncp doctor` to check it.")
    if len(connectable_hosts) < len(plans):
        sys.exit(1)


@click.command("disconnect")
@_hosts_argument
def disconnect_hosts(host_names: tuple[str, ...]) -> None:
    """Undo `ncp connect`. Your notes are kept."""
    home = HomePaths.from_environment()
    home.create_directory()
    installation = InstallationRecord(home)
    hosts = _get_named_hosts(host_names) or HOST_ADAPTERS.values()
    success_flags = [_disconnect_host(host, home, installation) for host in hosts]
    if not all(success_flags):
        sys.exit(1)


def _get_named_hosts(host_names: Sequence[str]) -> list[HostAdapter]:
    return [get_adapter_by_name(name) for name in dict.fromkeys(host_names)]


def _select_hosts(host_names: Sequence[str]) -> list[HostAdapter]:
    """Return the named hosts, or else the installed ones. Raise `Refusal` if there are none."""
    hosts = _get_named_hosts(host_names) or [host for host in HOST_ADAPTERS.values() if is_host_installed(host)]
    if not hosts:
        raise Refusal(
            f"No host was found. Add one to your PATH, or pass its name: {HOST_NAMES_TEXT}.",
            ErrorCode.HOST_NOT_INSTALLED,
        )
    return hosts


def _list_files_to_connect(host: HostAdapter, home: HomePaths, *, wake: bool) -> list[ConfigFile]:
    files = host.list_config_files(get_installation_paths(host, home))
    if wake:
        files += _list_wake_files(host, home)
    return files


def _list_wake_files(host: HostAdapter, home: HomePaths) -> list[ConfigFile]:
    """Return the edit of NCP's config that enables wakes, if `host` supports them and has them off by default."""
    if HOST_METADATA[host.name].default_wake_enabled is False:
        return [ConfigFile(home.config_file, [KeyEdit(("wake", host.name), value=True)])]
    return []


def _confirm_changes() -> None:
    if not sys.stdin.isatty():
        raise Refusal(
            "Standard input is not a terminal, so nothing was changed. Pass --yes to confirm.",
            ErrorCode.CONFIRMATION_REQUIRED,
        )
    click.confirm("Make these changes?", default=True, abort=True)


def _connect_host(host: HostAdapter, files: list[ConfigFile], installation: InstallationRecord, *, wake: bool) -> None:
    """Apply the edits of `files`, and record the host in `hosts.json`."""
    has_changed = False
    for file in files:
        # Plan again, since a running host may have written the file while the user read the preview.
        change = plan_file_change(file)
        _apply_change(installation, change)
        has_changed |= change.has_changes
    if has_changed:
        print(f"Connected {host.display_name}. {host.post_connect_instructions}")
    previous_entry = installation.hosts.get(host.name, {})
    installation.hosts[host.name] = {
        # The broker's environment comes from another process, so it needs these to run the host's executable.
        "program": subprocesses.find_executable(host.name),
        "folder": str(host.get_host_directory()),
        "environment": {name: os.environ[name] for name in ("PATH", host.directory_variable) if name in os.environ},
        "since": time.time() if has_changed or not previous_entry else previous_entry["since"],
        "wake": wake or previous_entry.get("wake", False),
    }
    installation.save_record()


def _disconnect_host(host: HostAdapter, home: HomePaths, installation: InstallationRecord) -> bool:
    """Remove NCP's entries from the host's files. Return False if one of the files cannot be changed."""
    entry = installation.hosts.get(host.name, {})
    files = host.list_config_files(get_installation_paths(host, home, entry.get("folder")))
    changes = _preview_changes(host, files, installation.plan_undo, undo=True)
    for change in reversed(changes or ()):
        _apply_change(installation, change, undo=True)
    if entry.get("wake"):
        for file in _list_wake_files(host, home):
            _apply_change(installation, plan_file_change(file, undo=True), undo=True)
    if changes is not None and entry:
        del installation.hosts[host.name]
        installation.save_record()
    return changes is not None


def _preview_changes(
    host: HostAdapter, files: list[ConfigFile], plan_change: Callable[[ConfigFile], FileChange], *, undo: bool = False
) -> list[FileChange] | None:
    """Print and return the planned changes. Return None if any file cannot be changed, so that none is."""
    try:
        changes = [change for change in map(plan_change, files) if change.has_changes]
        for change in changes:
            change.check_writable()
    except Refusal as refusal:
        print(f"{host.display_name}: {refusal} [{refusal.code}]", file=sys.stderr)
        return None
    if not changes:
        print(f"{host.display_name}: {'not connected' if undo else 'connected already'}")
        return changes
    print(f"{host.display_name}:")
    for change in changes:
        print(f"  {_get_change_verb(change)} {change.path}")
        if not undo:
            for line in _describe_edits(change):
                print(f"    {line}")
    return changes


def _get_change_verb(change: FileChange) -> str:
    if change.old_content is None:
        return "create"
    if change.new_content is None:
        return "remove"
    return "change"


def _describe_edits(change: FileChange) -> list[str]:
    """Describe only NCP's own entries, since the rest of the file may contain API keys."""
    hook_edits = [edit for edit in change.edits if edit.key_path[0] == "hooks"]
    lines = [
        f"{format_key_path(edit.key_path)}: {json.dumps(edit.written_value)}"
        for edit in change.edits
        if edit not in hook_edits
    ]
    if hook_edits:
        event_names = [format_key_path(edit.key_path).removeprefix("hooks.") for edit in hook_edits]
        (hook,) = hook_edits[0].written_value["hooks"]
        lines.append(f"hooks: {', '.join(event_names)}")
        lines.append(f"  run {' '.join([hook['command'], *hook.get('args', ())])}")
    return lines


def _apply_change(installation: InstallationRecord, change: FileChange, *, undo: bool = False) -> None:
    if not change.has_changes:
        return
    backup_path = installation.apply_change(change, undo=undo)
    if backup_path:
        print(f"  backed up {change.path.name} as {backup_path}")


def _download_model(home: HomePaths) -> None:
    """Download the embedding model unless it is cached or disabled. A failure is only reported."""
    if model_files.locate_model_directory(home.model_path_file, download=False):
        return
    if not settings.load_config(home.config_file).settings.embedding.enabled:  # checked second: it imports pydantic
        return
    print(f"Fetching the embedding model, {model_files.MODEL_REPOSITORY} (23 MB)...", flush=True)
    try:
        model_files.locate_model_directory(home.model_path_file, download=True)
    except Exception as error:  # the hub client raises many exception types
        print(f"It could not be fetched ({type(error).__name__}); are you offline? Words alone serve for now.")
