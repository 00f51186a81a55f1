"""`ncp connect`, `disconnect`, `doctor` and `init`, on config files in the formats that users save them in."""

import json
import os
import pty
import shutil
import subprocess
import tomllib

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_broker.hosts.setup.jsonc import JsoncDocument
from ncp_sidecar.home_paths import HomePaths
from tests.support.environment import UNPRIVILEGED_WRAPPER, wait_until
from tests.support.fake_host import install_fake_codex, run_hook

NCP_EXECUTABLE = SIDECAR_EXECUTABLE.with_stem("ncp")
HOST_NAMES = ["claude", "codex", "gemini", "opencode"]
# A heading in the instructions that `ncp init` and the Claude Code skill contain.
INSTRUCTIONS_EXCERPT = "Subagents use the bus too"

EXISTING_HOOK_GROUP = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "their-hook"}]}'
EXISTING_CONFIGS = {
    ".claude.json": '{"userID":"é","mcpServers":{"other":{"command":"x","env":{"KEY":"their-key"}}}}',
    ".claude/settings.json": (
        '{\n\t"permissions": {"allow": ["Bash(ls)"]},\n'
        f'\t"hooks": {{\n\t\t"Stop": [\n\t\t\t{EXISTING_HOOK_GROUP}\n\t\t]\n\t}}\n}}\n'
    ),
    ".codex/config.toml": (
        '# mine\nmodel = "x"  # the best\n\n[mcp_servers.other]\ncommand = "x"\n\n[tui]\nanimations = false\n'
    ),
    ".codex/hooks.json": f'{{"hooks": {{"Stop": [{EXISTING_HOOK_GROUP}]}}}}',
    ".gemini/settings.json": '// mine\n{\n    "theme": "a // b" // why\n    /* end */\n}',
    ".config/opencode/opencode.jsonc": '{\n  "mcp": {\n    "other": {}, // theirs\n  },\n}\n',
}
ENCODERS_BY_FORMAT = {
    "plain": lambda text: text.encode(),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "empty": lambda text: b"",
}


def write_config(environment, relative_path, content):
    """Write the bytes `content` under the home directory, and return the absolute path."""
    path = environment.root_directory / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_existing_configs(environment, file_format="plain"):
    for relative_path, text in EXISTING_CONFIGS.items():
        write_config(environment, relative_path, ENCODERS_BY_FORMAT[file_format](text))


def parse_config(environment, relative_path):
    text = (environment.root_directory / relative_path).read_text("utf-8-sig")
    return tomllib.loads(text) if relative_path.endswith(".toml") else JsoncDocument(text).value


def get_codex_server_entry(environment):
    return parse_config(environment, ".codex/config.toml")["mcp_servers"]["ncp"]


def take_snapshot(environment):
    """Map each relative path outside NCP's own directory to its content, or to None if it is a directory."""
    return {
        str(path.relative_to(environment.root_directory)): None if path.is_dir() else path.read_bytes()
        for path in environment.root_directory.rglob("*")
        if not path.is_relative_to(environment.home.path)
    }


def is_subsequence(original_content, edited_content):
    remaining_bytes = iter(edited_content)
    return all(byte in remaining_bytes for byte in original_content)


def get_failed_checks(environment, host):
    """Map the name of each check of `ncp doctor` that fails for `host` to its detail."""
    checks = json.loads(environment.run_cli("doctor", "--json").stdout)[host]
    return {check["check"]: check["detail"] for check in checks if not check["ok"]}


@pytest.mark.parametrize("file_format", ENCODERS_BY_FORMAT)
def test_connect_is_idempotent_and_disconnect_restores_files(environment, file_format):
    write_existing_configs(environment, file_format)
    original_files = take_snapshot(environment)

    assert "their-key" not in environment.run_cli_expecting_success("connect", "--yes")
    connected_files = take_snapshot(environment)
    assert environment.run_cli_expecting_success("connect", "--yes").count("already") == len(HOST_NAMES)
    assert take_snapshot(environment) == connected_files

    assert get_codex_server_entry(environment)["command"] == str(SIDECAR_EXECUTABLE)
    assert str(parse_config(environment, ".claude/settings.json")["hooks"]["Stop"]).count("ncp-hook") == 1
    backup_contents = [path.read_bytes() for path in environment.home.backup_directory.iterdir()]
    for relative_path in EXISTING_CONFIGS:
        original_content = original_files[relative_path]
        edited_content = connected_files[relative_path]
        assert is_subsequence(original_content, edited_content), f"Content of {relative_path} was removed or moved."
        assert original_content in backup_contents
        if b"\r\n" in original_content:
            assert edited_content.count(b"\n") == edited_content.count(b"\r\n")

    environment.run_cli_expecting_success("disconnect")
    assert take_snapshot(environment) == original_files


@pytest.mark.parametrize("file_format", ["plain", "bom-crlf"])
def test_disconnect_keeps_edits_made_after_connect(environment, file_format):
    def apply_user_edit(content):
        return content.replace(b"their", b"newer").replace(b"mine", b"newer")

    write_existing_configs(environment, file_format)
    original_files = take_snapshot(environment)
    environment.run_cli_expecting_success("connect", "--yes", "--wake")
    for relative_path in EXISTING_CONFIGS:
        path = environment.root_directory / relative_path
        path.write_bytes(apply_user_edit(path.read_bytes()))

    environment.run_cli_expecting_success("disconnect")

    disconnected_files = take_snapshot(environment)
    for relative_path in EXISTING_CONFIGS:
        assert disconnected_files[relative_path] == apply_user_edit(original_files[relative_path])
    wake_settings = environment.run_cli_json("config")["wake"]
    assert wake_settings["claude"] is False
    assert wake_settings["opencode"] is False


def test_missing_files_are_created_by_connect_and_removed_by_disconnect(environment):
    original_files = take_snapshot(environment)
    assert environment.get_cli_error_code("connect", "--yes") == "host_not_installed"

    environment.run_cli_expecting_success("connect", *HOST_NAMES, "--yes", "--wake")
    assert INSTRUCTIONS_EXCERPT in (environment.root_directory / ".claude/skills/ncp/SKILL.md").read_text()
    assert environment.run_cli_json("config")["wake"]["claude"] is True

    environment.run_cli_expecting_success("disconnect")
    assert take_snapshot(environment) == original_files


def test_connect_changes_nothing_without_confirmation(environment):
    write_existing_configs(environment)
    original_files = take_snapshot(environment)

    dry_run_output = environment.run_cli_expecting_success("connect", "--dry-run")
    unconfirmed_refusal = environment.get_cli_refusal("connect")
    unknown_host_refusal = environment.get_cli_refusal("connect", "emacs")

    assert "mcp_servers.ncp" in dry_run_output
    assert unconfirmed_refusal.code == "confirmation_required"
    assert "--yes" in unconfirmed_refusal.message
    assert unknown_host_refusal.code == "unknown_host"
    assert "claude, codex" in unknown_host_refusal.message
    assert take_snapshot(environment) == original_files
    assert not environment.home.path.exists()


def test_connect_preserves_symlink_and_file_mode(environment):
    target_path = write_config(environment, "dotfiles.json", b"{}")
    target_path.chmod(0o640)
    symlink_path = environment.root_directory / ".gemini/settings.json"
    symlink_path.parent.mkdir()
    symlink_path.symlink_to(target_path)

    environment.run_cli_expecting_success("connect", "--yes")
    assert symlink_path.is_symlink()
    assert "ncp-hook" in target_path.read_text()
    assert target_path.stat().st_mode & 0o777 == 0o640

    environment.run_cli_expecting_success("disconnect")
    assert symlink_path.is_symlink()
    assert target_path.read_text() == "{}"


@pytest.mark.parametrize(
    ("host", "relative_path", "content", "expected_code"),
    [
        ("claude", ".claude/settings.json", b'{"hooks": ', "invalid_config"),
        ("claude", ".claude/settings.json", b'{"hooks": {"Stop": 7}}', "invalid_config"),
        ("claude", ".claude.json", b"[]", "invalid_config"),
        ("codex", ".codex/config.toml", b"model = ", "invalid_config"),
        ("codex", ".codex/config.toml", "a = 1".encode("utf-16"), "invalid_encoding"),
    ],
    ids=["truncated-json", "wrong-type", "array", "truncated-toml", "utf-16"],
)
def test_unparsable_file_is_reported_and_its_host_is_skipped(environment, host, relative_path, content, expected_code):
    write_existing_configs(environment)
    invalid_path = write_config(environment, relative_path, content)
    original_files = take_snapshot(environment)

    result = environment.run_cli("connect", "--yes")

    assert result.returncode == 1
    assert str(invalid_path) in result.stderr
    assert f"[{expected_code}]" in result.stderr
    changed_paths = [path for path, _ in take_snapshot(environment).items() - original_files.items()]
    assert ".gemini/settings.json" in changed_paths
    assert [path for path in changed_paths if path.startswith(f".{host}")] == []


def test_read_only_file_is_reported_and_its_host_is_skipped(environment):
    write_existing_configs(environment)
    read_only_path = environment.root_directory / ".claude/settings.json"
    read_only_path.chmod(0o444)
    command = [*UNPRIVILEGED_WRAPPER, NCP_EXECUTABLE, "connect", "--yes"]

    result = subprocess.run(command, env=environment.variables, capture_output=True, text=True)

    assert result.returncode == 1
    assert str(read_only_path) in result.stderr
    assert "[file_access_failed]" in result.stderr
    connected_paths = [path for path in EXISTING_CONFIGS if "ncp-" in (environment.root_directory / path).read_text()]
    assert connected_paths == [path for path in EXISTING_CONFIGS if not path.startswith(".claude")]


def test_manually_created_entry_keeps_its_variables(environment):
    config_content = b'[mcp_servers.ncp]\ncommand = "ncp-sidecar"\nenv = { NCP_AGENT = "fixer" }\n'
    write_config(environment, ".codex/config.toml", config_content)

    environment.run_cli_expecting_success("connect", "--yes")

    assert get_codex_server_entry(environment)["env"] == {"NCP_AGENT": "fixer", "PYTHONHOME": "", "PYTHONPATH": ""}


@pytest.mark.parametrize(
    "original_text",
    [
        'mcp_servers.o.command = "o"\nsandbox_mode = "read-only"\n[tui]\nx = 1\n',
        'mcp_servers = { o = { command = "o" } }\nsandbox_mode = "read-only"\n',
        '[mcp_servers.o]\ncommand = "o"\n\n# about the next\n[tui]\nnotes = """\n[mcp_servers.ncp.x]\n"""\n',
        '[mcp_servers.ncp]\ncommand = "ncp-sidecar"\n\n[mcp_servers.ncp.env]\nNCP_PIPELINE = "p"\n',
    ],
    ids=["dotted", "inline", "tables", "manual-entry"],
)
def test_toml_keeps_its_values_and_comments_in_any_style(environment, original_text):
    path = write_config(environment, ".codex/config.toml", original_text.encode())
    expected_config = tomllib.loads(original_text)
    expected_config["mcp_servers"].pop("ncp", None)

    environment.run_cli_expecting_success("connect", "--yes")

    connected_config = tomllib.loads(path.read_text())
    server_entry = connected_config["mcp_servers"].pop("ncp")
    assert server_entry["command"] == str(SIDECAR_EXECUTABLE)
    assert connected_config == expected_config

    appended_text = '\n# Keep this\n[profiles.work]\nmodel = "y"\n'
    path.write_text(path.read_text() + appended_text)
    environment.run_cli_expecting_success("disconnect")

    expected_text = original_text + appended_text
    assert tomllib.loads(path.read_text()) == tomllib.loads(expected_text)
    assert path.read_text().count("#") == expected_text.count("#")


def test_installed_hooks_quote_home_path_and_succeed_when_ncp_is_uninstalled(environment):
    environment.home = HomePaths(environment.root_directory / ("it's a café $x " + "x" * 120))
    home_variable = {"NCP_HOME": str(environment.home.path)}
    event = {"session_id": "s", "cwd": str(environment.project), "hook_event_name": "SessionStart"}

    def run_hook_command(command):
        stdin = json.dumps(event)
        return subprocess.run(
            command, shell=True, input=stdin, env=environment.variables, capture_output=True, text=True
        )

    environment.run_cli_expecting_success("connect", *HOST_NAMES, "--yes", **home_variable)
    environment.get_status(**home_variable)

    assert get_codex_server_entry(environment)["env"] == {**home_variable, "PYTHONHOME": "", "PYTHONPATH": ""}
    for relative_path in (".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"):
        hook_groups = parse_config(environment, relative_path)["hooks"]
        commands = {event_name: groups[0]["hooks"][0]["command"] for event_name, groups in hook_groups.items()}
        greeting_result = run_hook_command(commands["SessionStart"])
        assert greeting_result.returncode == 0
        assert "ncp_get_context" in greeting_result.stdout
        for command in set(commands.values()):
            result = run_hook_command(command.replace("ncp-hook", "ncp-uninstalled"))
            assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not (environment.root_directory / ".ncp").exists()


def test_connect_succeeds_offline_without_cached_model(environment):
    empty_cache_directory = str(environment.root_directory / "empty")

    output = environment.run_cli_expecting_success("connect", "codex", "--yes", HF_HUB_CACHE=empty_cache_directory)

    assert "offline" in output


def test_connect_suggests_running_doctor_after_first_prompt(environment):
    last_line = environment.run_cli_expecting_success("connect", "gemini", "--yes").splitlines()[-1]

    assert "prompt" in last_line
    assert "ncp doctor" in last_line


def test_doctor_names_setting_that_disables_hooks(environment):
    path = write_config(environment, ".claude/settings.json", b'{"disableAllHooks": true}')
    environment.run_cli_expecting_success("connect", "--yes")

    detail = get_failed_checks(environment, "claude")["registered"]

    assert "disableAllHooks = true" in detail
    assert str(path) in detail


def test_doctor_reports_each_stage_of_host_setup(environment):
    install_fake_codex(environment)
    assert "ncp connect codex" in get_failed_checks(environment, "codex")["registered"]

    environment.run_cli_expecting_success("connect", "--yes")
    failed_checks = get_failed_checks(environment, "codex")
    assert list(failed_checks) == ["hooks", "wake"]
    assert "trust" in failed_checks["hooks"]

    event = {"session_id": "s", "cwd": str(environment.project), "hook_event_name": "UserPromptSubmit"}
    run_hook(environment, "codex", event)
    wait_until(lambda: not get_failed_checks(environment, "codex"))
    assert "FAIL" not in environment.run_cli_expecting_success("doctor")

    shutil.rmtree(environment.root_directory / "bin")
    assert "codex queue" in get_failed_checks(environment, "codex")["wake"]


def test_init_writes_one_marked_section_and_keeps_other_content(environment):
    user_content = "# Café\r\nMine.".encode("utf-8-sig")
    instructions_path = environment.project / "CLAUDE.md"
    instructions_path.write_bytes(user_content)
    (environment.project / "AGENTS.md").symlink_to("CLAUDE.md")

    environment.run_cli_expecting_success("init")
    initialized_content = instructions_path.read_bytes()
    assert initialized_content.startswith(user_content + b"\r\n\r\n<!-- ncp:begin -->\r\n")
    assert initialized_content.count(INSTRUCTIONS_EXCERPT.encode()) == 1

    instructions_path.write_bytes(initialized_content.replace(b"Subagents", b"outdated") + b"More.")
    environment.run_cli_expecting_success("init")
    assert (environment.project / "AGENTS.md").read_bytes() == initialized_content + b"More."

    assert (environment.project / ".ncp/config.toml").exists()
    assert environment.get_status()["ignored_settings"] == []


def test_init_rejects_symlink_outside_project(environment):
    external_path = environment.root_directory / "external"
    external_path.touch()
    (environment.project / "GEMINI.md").symlink_to(external_path)

    assert environment.get_cli_error_code("init") == "path_outside_project"


def test_init_in_terminal_offers_to_connect_hosts(environment):
    (environment.root_directory / ".codex").mkdir()
    controller_descriptor, terminal_descriptor = pty.openpty()
    environment.cleanup.callback(os.close, controller_descriptor)
    environment.cleanup.callback(os.close, terminal_descriptor)
    os.write(controller_descriptor, b"y\ny\n")

    result = subprocess.run(
        [NCP_EXECUTABLE, "init"],
        stdin=terminal_descriptor,
        cwd=environment.project,
        env=environment.variables,
        capture_output=True,
    )

    assert result.returncode == 0
    assert get_codex_server_entry(environment)["command"] == str(SIDECAR_EXECUTABLE)
    assert (environment.project / "AGENTS.md").exists()
