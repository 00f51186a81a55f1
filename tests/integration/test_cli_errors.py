"""Exit statuses and error output of `ncp`, with and without `--json`."""

import json
import signal
import subprocess

import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_sidecar.errors import ErrorCode


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        (["config", "no.such_key"], ErrorCode.UNKNOWN_SETTING),
        (["recall", "--id", "missing"], ErrorCode.RECORD_NOT_FOUND),
        (["sync", "join", "not-a-url", "--name", "shop"], ErrorCode.INVALID_ARGUMENT),
    ],
    ids=["cli", "broker", "subcommand"],
)
def test_json_option_adds_the_error_to_stdout(shared_environment, arguments, expected_code):
    text_result = shared_environment.run_cli(*arguments)
    json_result = shared_environment.run_cli(*arguments, "--json")

    error = json.loads(json_result.stdout)
    assert error.keys() == {"error", "code"}
    assert error["code"] == expected_code
    assert json_result.stderr == text_result.stderr == f"ncp: {error['error']} [{expected_code}]\n"
    assert json_result.returncode == text_result.returncode == 1
    assert text_result.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        (["chat"], ErrorCode.MISSING_ARGUMENT),
        (["recall", "-k", "0"], ErrorCode.INVALID_ARGUMENT),
        (["status", "--no-such-option"], ErrorCode.INVALID_ARGUMENT),
        (["remember", ""], ErrorCode.INVALID_ARGUMENT),
    ],
    ids=["missing", "out-of-range", "unknown-option", "empty"],
)
def test_usage_error_is_json_and_exits_with_2(shared_environment, arguments, expected_code):
    result = shared_environment.run_cli(*arguments, "--json")

    error = json.loads(result.stdout)
    assert (result.returncode, error["code"]) == (2, expected_code)
    assert error["error"] in result.stderr


def test_json_after_a_double_dash_is_not_the_option(shared_environment):
    result = shared_environment.run_cli("config", "--", "--json")

    assert (result.returncode, result.stdout) == (1, "")


def test_failed_handoff_prints_its_result_and_error_as_one_object(shared_environment):
    executable = shared_environment.create_directory() / "gemini"
    executable.write_text("#!/bin/sh\necho partial\nexit 3\n")
    executable.chmod(0o755)
    shared_environment.run_cli_expecting_success("emit", "--to", "gemini", "--type", "request", "Fix the build.")

    result = shared_environment.run_cli("handoff", "gemini", "--json", PATH=str(executable.parent))

    outcome = json.loads(result.stdout)
    assert (result.returncode, outcome["code"], outcome["result"]) == (1, ErrorCode.HOST_FAILED, "partial\n")
    assert len(outcome["waiting"]) == 1


@pytest.mark.parametrize("arguments", [[], ["identity"], ["sync"]], ids=str)
def test_group_without_a_command_prints_help_and_exits_with_2(shared_environment, arguments):
    result = shared_environment.run_cli(*arguments)

    assert (result.returncode, result.stderr) == (2, "")
    assert result.stdout.startswith("Usage:")


def test_interrupt_exits_silently_with_130(shared_environment):
    with subprocess.Popen(
        [SIDECAR_EXECUTABLE.with_stem("ncp"), "watch"],
        cwd=shared_environment.project,
        env=shared_environment.variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()

    assert (process.returncode, stderr) == (130, b"")
