"""The everyday commands of `ncp`, and their handling of invalid input."""

import re
import subprocess

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from tests.support.environment import count_reference_tokens, parse_message_ids, parse_note_ids

USAGE_ERROR_STATUS = 2


def get_status_row(status_text, label):
    """Return the value of the row `label` in the output of `ncp status`."""
    return re.search(rf"^{label} +(.*)", status_text, re.MULTILINE)[1]


def test_status_starts_broker_and_reports_notes_chats_and_search(environment):
    status = environment.get_status()
    assert status["broker"]["pid"]
    assert status["notes"] == 0
    assert status["embedding"]["ready"] is True
    assert status["embedding"]["pending"] == 0

    agent = environment.start_agent("codex")
    agent.write_note("one")
    agent.write_note("two", pipeline_id="p")

    status_text = environment.run_cli_expecting_success(
        "status", "--cwd", environment.project, cwd=environment.root_directory
    )
    assert get_status_row(status_text, "Notes").startswith("2 here")
    assert agent.address in get_status_row(status_text, "Chats")
    assert "meaning" in get_status_row(status_text, "Search")
    assert environment.run_cli_json("status", "--pipeline-id", "q")["notes"] == 1


def test_recall_returns_note_stored_by_remember(shared_environment):
    old_note_id = shared_environment.run_cli_json("remember", "Deploys are on Monday.")["chunk_id"]
    content = "Deploys are on Friday, café.\r\n"

    shared_environment.run_cli_expecting_success(
        "remember", "-", "--supersedes", old_note_id, "--file", "ops.md", stdin=content.encode("utf-8-sig")
    )

    (note,) = shared_environment.run_cli_json("recall", "when", "are", "deploys")["notes"]
    assert note["content"] == content
    assert note["src"] == "user_verified"
    assert note["written_by"] == "user"
    assert parse_note_ids(shared_environment.start_agent().get_context("deploys")) == [note["chunk_id"]]
    assert parse_note_ids(shared_environment.run_cli_expecting_success("recall")) == [note["chunk_id"]]
    assert "superseded_by" in shared_environment.run_cli_expecting_success("recall", "--id", old_note_id)
    no_match_text = shared_environment.run_cli_expecting_success("recall", "sourdough")
    assert no_match_text.strip()
    assert parse_note_ids(no_match_text) == []


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_code", "expected_detail"),
    [
        pytest.param(["remember", "-"], b"caf\xe9", "invalid_encoding", "UTF-8", id="encoding"),
        pytest.param(["remember", "-"], "é".encode() * (2 << 20), "limit_exceeded", "1 MiB", id="size"),
        pytest.param(["remember", "x", "--layer", "deep"], b"", "invalid_argument", "episodic", id="layer"),
        pytest.param(["recall", "--id", "nope"], b"", "record_not_found", "ncp recall", id="note-id"),
        pytest.param(["config", "budget", "500"], b"", "unknown_setting", "ncp config", id="setting"),
    ],
)
def test_invalid_input_fails_with_code_and_detail(shared_environment, arguments, stdin, expected_code, expected_detail):
    refusal = shared_environment.get_cli_refusal(*arguments, stdin=stdin)

    assert refusal.code == expected_code
    assert expected_detail in refusal.message


# Usage errors have no code, so one word identifies the argument.
@pytest.mark.parametrize(
    ("arguments", "expected_word"),
    [
        (["remember", ""], "fact"),
        (["recall", ""], "briefing"),
        (["recall", "x", "--cwd", "/no/such/directory"], "/no/such/directory"),
        (["emit", "--to", "codex"], "message"),
    ],
    ids=["empty-note", "empty-query", "missing-directory", "missing-message"],
)
def test_missing_or_empty_argument_is_usage_error(shared_environment, arguments, expected_word):
    result = shared_environment.run_cli(*arguments)

    assert result.returncode == USAGE_ERROR_STATUS
    assert expected_word in result.stderr


@pytest.mark.parametrize(("arguments", "suggested_option"), [(["remember", "x"], "--global"), (["export"], "--all")])
def test_command_that_needs_project_suggests_alternative(shared_environment, arguments, suggested_option):
    refusal = shared_environment.get_cli_refusal(*arguments, cwd=shared_environment.root_directory)

    assert refusal.code == "no_project"
    assert suggested_option in refusal.message


def test_status_and_recall_succeed_outside_project(shared_environment):
    home_directory = shared_environment.root_directory

    assert shared_environment.get_status(cwd=home_directory)["project"] is None
    assert "no project" in shared_environment.run_cli_expecting_success("recall", "x", cwd=home_directory)
    status_text = shared_environment.run_cli_expecting_success("status", cwd=home_directory)
    assert re.fullmatch(r"[\d,]+ in all", get_status_row(status_text, "Notes"))


def test_remember_joins_unquoted_words(shared_environment):
    shared_environment.run_cli_expecting_success("remember", "Never", "push", "on", "Fridays")

    assert [note["content"] for note in shared_environment.export_records(kind="note")] == ["Never push on Fridays"]


@pytest.mark.parametrize("command", [[], ["ask"], ["sync", "join"]], ids=str)
def test_short_help_option_prints_usage(shared_environment, command):
    assert "Usage" in shared_environment.run_cli_expecting_success(*command, "-h")


def test_dashboard_prints_url_and_warns_when_there_is_no_browser(shared_environment):
    result = shared_environment.run_cli("dashboard")

    assert result.returncode == 0
    assert re.fullmatch(r"http://\S+\n", result.stdout)
    assert "browser" in result.stderr
    assert "once" in result.stderr


def test_emit_sends_as_user_or_named_agent(shared_environment):
    (codex,) = shared_environment.start_agents("codex")

    shared_environment.run_cli_expecting_success("emit", "--to", "codex", "--type", "alert", "Stop the deploy.")
    shared_environment.run_cli_expecting_success(
        "emit", "--from-agent", "ci", "--to", "codex", "--payload", "The build is red.", "--confidence", "0.9"
    )

    assert re.search(r"from:user t:alert.*Stop the deploy.*from:ci t:share.*c:0.90", codex.read_inbox(), re.DOTALL)


def test_inbox_shows_message_to_user_once(shared_environment):
    (codex,) = shared_environment.start_agents("codex")

    assert "ncp inbox" in codex.call_tool("ncp_emit_whisper", target="user", payload="Stopped.")

    assert "1 for you" in get_status_row(shared_environment.run_cli_expecting_success("status"), "Mail")
    inbox_text = shared_environment.run_cli_expecting_success("inbox")
    assert len(parse_message_ids(inbox_text)) == 1
    assert "Stopped." in inbox_text
    assert parse_message_ids(shared_environment.run_cli_expecting_success("inbox")) == []


def test_export_contains_each_text_exactly_once(environment):
    agent = environment.start_agent("agent")
    note_contents = [f"long note {index} " + "filler\u2028" * 20_000 for index in range(12)]
    for content in note_contents:
        agent.write_note(content)
    environment.start_agents("first", "second")
    agent.send_whisper("*", "to everyone")
    agent.send_whisper("absent", "still queued")
    agent.call_tool("ncp_post_turn", result_summary="the summary")
    environment.start_agent(cwd=environment.create_directory()).write_note("another project's")
    environment.run_cli_expecting_success("remember", "--global", "for every project")

    project_export = environment.run_cli_expecting_success("export")
    full_export = environment.run_cli_expecting_success("export", "--all")

    assert [note["content"] for note in environment.export_records(kind="note")] == note_contents
    for text in ("to everyone", "still queued", "the summary"):
        assert project_export.count(text) == 1
    assert "another project" not in project_export
    for text in ("still queued", "another project", "for every project"):
        assert full_export.count(text) == 1


def test_demo_shows_real_contexts_and_leaves_no_files(environment):
    output = environment.run_cli_expecting_success("demo", COLUMNS="200")

    contexts = re.findall(r"╭.*?\n(.*?)╰", output, re.DOTALL)
    assert len(contexts) == 5
    disputed_context, final_context = contexts[-2:]
    assert "t:dissent" in disputed_context
    assert "treat a retry_count of None as 0" in disputed_context
    assert "as 0" not in final_context
    assert "create_payment sets retry_count" in final_context

    table_rows = re.findall(r"│ +(\d+) │ +(\d+) │", output.replace(",", ""))
    *context_tokens, total_context_tokens = (int(cell) for cell, _ in table_rows)
    *baseline_tokens, total_baseline_tokens = (int(cell) for _, cell in table_rows)
    final_context_text = "\n".join(line[2:-1].rstrip() for line in final_context.splitlines())
    assert len(context_tokens) == len(contexts)
    assert context_tokens[-1] == count_reference_tokens(final_context_text)
    assert total_context_tokens == sum(context_tokens)
    assert total_baseline_tokens == sum(baseline_tokens)
    assert total_context_tokens < total_baseline_tokens

    assert list(environment.root_directory.iterdir()) == [environment.project]


@pytest.mark.parametrize("command", [["status"], ["on", "gemini"], ["connect", "gemini", "--dry-run"]], ids=str)
def test_command_imports_no_slow_modules(shared_environment, command):
    result = shared_environment.run_cli(*command, PYTHONPROFILEIMPORTTIME="1")

    module_names = {line.split()[-1] for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "ncp_broker.cli.main" in module_names
    assert not module_names & {"mcp", "numpy", "pydantic", "apsw", "regex", "ssl"}


def test_command_in_deleted_directory_fails_without_traceback(shared_environment):
    script = f"mkdir deleted; cd deleted; rmdir ../deleted; {SIDECAR_EXECUTABLE.with_stem('ncp')} status"

    result = subprocess.run(
        ["sh", "-c", script],
        cwd=shared_environment.project,
        env=shared_environment.variables,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "[no_project]" in result.stderr
