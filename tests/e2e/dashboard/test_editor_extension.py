"""The VS Code extension, packaged as documented and installed in code-server."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.environment import parse_message_ids, require_dependency
from tests.support.paths import REPOSITORY_ROOT

EXTENSION_DIRECTORY = REPOSITORY_ROOT / "editors" / "vscode"
SERVER_OPTIONS = (
    "--auth=none",
    "--bind-addr=127.0.0.1:0",
    "--disable-telemetry",
    "--disable-update-check",
    "--disable-workspace-trust",
    "--disable-getting-started-override",
)
EDITOR_SETTINGS = {
    "workbench.startupEditor": "none",
    "extensions.autoCheckUpdates": False,
    "chat.disableAIFeatures": True,
}


def package_extension(environment):
    """Package a copy of the extension and return the path of its VSIX file."""
    build_directory = shutil.copytree(EXTENSION_DIRECTORY, environment.root_directory / "extension")
    subprocess.run(["npm", "--prefix", build_directory, "run", "package"], check=True)
    return build_directory / "ncp.vsix"


def configure_editor(environment):
    settings_path = environment.root_directory / ".local/share/code-server/User/settings.json"
    settings_path.parent.mkdir(parents=True)
    settings_path.write_text(json.dumps(EDITOR_SETTINGS))
    # The editor reads PATH from a login shell.
    (environment.root_directory / ".profile").write_text(f"PATH={environment.variables['PATH']}")


def read_server_url(server):
    for line in server.stdout:
        if match := re.search(r"http://127.0.0.1:\d+/", line):
            return match[0]
    raise AssertionError("code-server exited before it printed its URL.")


@pytest.fixture
def editor_page(browser, environment):
    """Provide a browser page with code-server, in which the extension is installed and the project is open."""
    executable = shutil.which("code-server")
    require_dependency(executable, "code-server is not on the PATH.")
    require_dependency(shutil.which("npm"), "npm is not on the PATH.")
    configure_editor(environment)
    search_path = f"{Path(executable).parent}:{environment.variables['PATH']}"  # code-server needs its own Node.js.
    variables = environment.variables | {"PATH": search_path, "EXTENSIONS_GALLERY": "{}"}
    command = [executable, "--extensions-dir", environment.root_directory / "extensions"]
    subprocess.run([*command, "--install-extension", package_extension(environment)], env=variables, check=True)
    environment.get_status()  # Starts the broker here, so that it is not a descendant of the editor.
    with subprocess.Popen([*command, *SERVER_OPTIONS], env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            server_url = read_server_url(server)
            with browser.new_context(viewport={"width": 1400, "height": 850}) as context:
                page = context.new_page()
                page.goto(f"{server_url}?folder={environment.project}")
                yield page
        finally:
            for process in (*psutil.Process(server.pid).children(recursive=True), server):
                process.kill()


@pytest.mark.timeout(400)
def test_extension_shows_chats_and_prompts_for_held_messages(environment, editor_page):
    environment.write_user_config("[mail]\nhold_seconds = 600")
    sender, reader = environment.start_agents("sender", "reader")
    environment.run_cli_expecting_success("chat", "sender", "--sending", "ask-first")
    status_item = editor_page.locator(".statusbar-item", has_text="NCP: 2 chats")
    expect(status_item).to_be_visible(timeout=120_000)

    whisper_ids = {}
    for button_name in ("Deny", "Allow"):
        whisper_ids[button_name] = sender.send_whisper("reader", f"{button_name} [this](command:workbench.action.quit)")
        expect(status_item).to_contain_text("1 held")
        notification = editor_page.locator(".notification-toast", has_text=f"{button_name} [this]")
        expect(notification).to_be_visible()
        expect(notification.locator(".notification-list-item-message a")).to_have_count(0)
        notification.get_by_role("button", name=button_name, exact=True).click()
        expect(status_item).not_to_contain_text("held")
    assert parse_message_ids(reader.read_inbox()) == [whisper_ids["Allow"]]

    status_item.click()
    webview = editor_page.frame_locator("iframe.webview").frame_locator("#active-frame")
    dashboard = webview.frame_locator("iframe[title=NCP]")
    dashboard.get_by_role("group", name=reader.address, exact=True).click(timeout=60_000)
    dashboard.get_by_role("button", name=f"Hang up on {sender.address}").click()
    expect(dashboard.locator(".line")).to_have_count(0)
    assert sender.get_error_code("ncp_emit_whisper", target="reader", payload="Hello?") == "no_line"
