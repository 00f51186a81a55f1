"""`ncp config`, `off` and `on`. They do not call the broker, so they work when a bad config prevents its start."""

import json
import os
from pathlib import Path

import click

from ncp_broker import host_metadata, settings
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, host_argument, json_option
from ncp_broker.settings.writing import write_setting
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE, Project, find_project
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths


@click.command("config")
@click.argument("key", required=False, help="A setting, such as budget.context_token_budget.")
@click.argument("value", required=False, help="Its new value.")
@click.option("--project", "in_project", is_flag=True, help="Set it for this project only.")
@cwd_option
@json_option
def show_or_set_config(key: str | None, value: str | None, in_project: bool, cwd: Path, as_json: bool) -> None:
    """Show all settings with their sources, show one, or set one. A change takes effect at the next call."""
    home = HomePaths.from_environment()
    project = find_project(cwd)
    if key and "=" in key and value is None:
        key, value = key.split("=", 1)
    if key and value is not None:
        _set_config_value(key, value, project, in_project=in_project)
        return
    config = settings.load_config(home.config_file, project.config_file if project else None, os.environ)
    if key:
        print(json.dumps(config.get_value(key)))
    elif as_json:
        fields = {**config.settings.model_dump(), "sources": config.sources, "ignored": config.ignored_keys}
        print(json.dumps(fields, indent=2))
    else:
        print(config.render_toml())


def _set_config_value(name: str, text: str, project: Project | None, *, in_project: bool) -> None:
    require_user_shell()
    project_file = None
    if in_project:
        if not project:
            raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
        project_file = project.config_file
    path = _save_setting(name, settings.parse_setting_value(name, text, project_file), project_file)
    print(f"Set {name} in {path}.")


@click.command("off")
@host_argument
def disable_host(host_name: str) -> None:
    """Disable a host. Its chats are closed, and cannot send, receive or read."""
    host_name = host_metadata.validate_host_name(host_name)
    _save_setting(f"hosts.{host_name}", value=False)
    print(f"{host_name} is off. `ncp on {host_name}` undoes that.")


@click.command("on")
@host_argument
def enable_host(host_name: str) -> None:
    """Enable a host again. Each of its chats reopens at its next call or hook event."""
    require_user_shell()
    host_name = host_metadata.validate_host_name(host_name)
    _save_setting(f"hosts.{host_name}", value=True)
    print(f"{host_name} is on.")


def _save_setting(name: str, value: object, project_file: Path | None = None) -> Path:
    """Write the setting to `project_file`, or else to the user's config, and return the path."""
    home = HomePaths.from_environment()
    home.create_directory()
    path = project_file or home.config_file
    write_setting(path, name, value)
    return path
