"""The manual's examples run, and it names only what exists. test_generated_files.py checks that it omits nothing."""

import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ncp_broker import settings
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.cli.main import build_root_command
from tests.support import process_setup
from tests.support.environment import parse_note_ids
from tests.support.paths import REPOSITORY_ROOT

PAGE_PATHS = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md"), REPOSITORY_ROOT / "examples/README.md"]
PAGES = {path.relative_to(REPOSITORY_ROOT).as_posix(): path.read_text("utf-8") for path in PAGE_PATHS}

# Names that have the form of a setting or a tool, but are files, packages, examples or a peer's tool.
NON_SETTING_NAMES = {"broker.log", "broker.lock", "broker.address", "hosts.json", "hosts.acme"}
NON_TOOL_NAMES = {"ncp_sidecar", "ncp_broker", "ncp_recall", "ncp_count"}


def list_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def list_heading_anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (REPOSITORY_ROOT / page).parent / (file_name or Path(page).name)
        assert target.exists(), file_name
        if anchor:
            assert anchor in list_heading_anchors(target.read_text("utf-8")), file_name


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page):
    root_command = build_root_command()
    command_lines = re.findall(r"`ncp ([^`]+)`", PAGES[page])
    command_lines += re.findall(r"^ncp (.*)", "".join(list_code_blocks(page, "sh")), re.MULTILINE)
    for command_line in command_lines:
        words = shlex.split(command_line, comments=True)
        command = root_command
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        options = {"--help", *(name for param in command.params for name in (*param.opts, *param.secondary_opts))}
        if command is root_command:
            assert words[0] in options, command_line
        assert {word for word in words if word.startswith("--")} <= options, command_line


@pytest.mark.parametrize("page", PAGES)
def test_settings_and_tools_exist(page):
    sections = "|".join(settings.Settings.model_fields)
    setting_names = set(re.findall(rf"`((?:{sections})\.[a-z_]+)[` ]", PAGES[page]))
    assert setting_names - NON_SETTING_NAMES <= set(settings.SETTING_FIELDS)
    tool_names = set(re.findall(r"`(ncp_[a-z_]+)[`(]", PAGES[page]))
    assert tool_names - NON_TOOL_NAMES <= set(OPERATIONS)


def test_source_files_in_the_architecture_page_exist():
    for path in re.findall(r"`(\w+/[\w/]*(?:\.py|\.sql)?)`", PAGES["docs/architecture.md"]):
        assert (REPOSITORY_ROOT / path).exists() or list(REPOSITORY_ROOT.glob(f"ncp_broker/**/{path}")), path


def test_every_command_argument_and_setting_is_described():
    for top_level_command in build_root_command().commands.values():
        for command in getattr(top_level_command, "commands", {"": top_level_command}).values():
            assert command.help, command.name
            assert [param.name for param in command.params if not param.help] == [], command.name
    assert [name for name, field in settings.SETTING_FIELDS.items() if not field.description] == []


@pytest.mark.parametrize(
    ("page", "code"),
    [(page, code) for page in PAGES if page != "CONTRIBUTING.md" for code in list_code_blocks(page, "python")],
    ids=lambda text: text[:20],
)
def test_python_example_runs(shared_environment, page, code):
    (sender,) = shared_environment.start_agents("sender")
    sender.send_whisper("planner", "So that the example need not wait.")
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=shared_environment.project,
        env=shared_environment.variables,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_readme_commands_run(environment):
    (block,) = [block for block in list_code_blocks("README.md", "sh") if "ncp remember" in block]
    (codex,) = environment.start_agents("codex")
    outputs = {}
    for line in block.splitlines():
        _program, command, *arguments = shlex.split(line, comments=True)
        if command == "ask":
            with subprocess.Popen(
                ["ncp", command, *arguments], cwd=environment.project, env=environment.variables, stdout=subprocess.PIPE
            ) as process:
                codex.reply_to_next_ask("The cache.")
                outputs[command] = process.stdout.read().decode()
        elif command != "watch":  # which runs until it is interrupted
            outputs[command] = environment.run_cli_expecting_success(command, *arguments, BROWSER="true")
    assert parse_note_ids(outputs["recall"])
    assert "The cache." in outputs["ask"]
    assert outputs["dashboard"].startswith("http://127.0.0.1")


def test_batch_example_runs(shared_environment):
    example = list_code_blocks("docs/data.md", "json")[0]
    output = shared_environment.run_cli_expecting_success("batch", stdin=example.encode())
    assert [json.loads(line)["ok"] for line in output.splitlines()] == [True, True, True]


def test_contributing_examples_add_a_tool_and_a_host(environment):
    source = environment.root_directory / "source"
    for name in ("ncp_broker", "ncp_sidecar", "hooks", "scripts", "docs", "examples"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name)
    tool_code, host_code = list_code_blocks("CONTRIBUTING.md", "python")
    (source / "ncp_broker/api/operations/counting.py").write_text(tool_code)
    (source / "ncp_broker/hosts/acme.py").write_text(host_code)
    table_row = re.search(r'`("acme": .*?)`', PAGES["CONTRIBUTING.md"])[1]
    table_file = source / "ncp_broker/host_metadata.py"
    table_file.write_text(table_file.read_text().replace("HOST_METADATA = {", f"HOST_METADATA = {{{table_row},", 1))
    environment.variables["PYTHONPATH"] = str(source)
    subprocess.run([sys.executable, source / "scripts/generate.py"], env=environment.variables, check=True)
    environment.start_broker(setup=functools.partial(process_setup.prepend_import_path, str(source)))

    environment.run_cli_expecting_success("connect", "acme", "--yes")
    assert "ncp-hook" in (environment.root_directory / ".acme/settings.json").read_text()
    agent = environment.start_agent(client="acme-mcp-client")
    agent.write_note("One note.")
    assert agent.call_tool("ncp_count") == "notes:1"
    environment.run_cli_expecting_success("off", "acme")
    assert agent.get_error_code("ncp_peers") == "host_disabled"
    assert environment.get_cli_error_code("on", "acme", ACME_SESSION="1") == "user_only"
