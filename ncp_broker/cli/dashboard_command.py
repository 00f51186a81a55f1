"""`ncp dashboard`."""

import os
import subprocess
import sys
import webbrowser
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option
from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_sidecar import os_compat


@click.command("dashboard")
@click.option("--open/--no-open", "should_open", default=True, help="Open it in your browser.")
@cwd_option
@json_option
def open_dashboard(should_open: bool, cwd: Path, as_json: bool) -> None:
    """Monitor and administer the chats in a live web page. Prints a single-use URL, and exits."""
    require_user_shell()
    variable_names = ("PATH", *(host.directory_variable for host in HOST_ADAPTERS.values()))
    arguments = {
        "program": str(SIDECAR_EXECUTABLE.with_stem("ncp")),
        "environment": {name: os.environ[name] for name in variable_names if name in os.environ},
    }
    client = CliClient(cwd)
    client.call_operation("dashboard", arguments).print_output(as_json)
    if not should_open:
        return
    if _has_graphical_browser():
        _open_browser(client.call_operation("dashboard", arguments).text)  # a second URL keeps the printed one valid
    else:
        print("No browser was found, so nothing opened. Open the link yourself; it works once.", file=sys.stderr)


def _has_graphical_browser() -> bool:
    # Without a display, `webbrowser` would select a text browser, which cannot render the page.
    if sys.platform == "linux" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def _open_browser(url: str) -> None:
    """Open `url` from a detached process, since a browser may hold the terminal or block until it is closed."""
    command = [sys.executable, "-E", "-P", "-m", "webbrowser", "-t", url]
    os_compat.start_detached_process(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
