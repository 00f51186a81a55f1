"""The benchmarks' command line, their NCP backend, and their coverage of tools and commands. Nothing is timed."""

import subprocess
import sys

import pytest

from benchmarks import operation_cases, replication, report
from benchmarks.__main__ import PARTS
from benchmarks.memory_backends import start_ncp_server
from benchmarks.workload_scoring import build_transcripts, run_workload
from benchmarks.workloads import Turn
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.cli.main import COMMAND_GROUPS
from tests.support.paths import REPOSITORY_ROOT


def parse_code_span(label):
    return label.split("`")[1]


def test_ncp_backend_applies_correction_and_handoff():
    old_note = "The pool has 8 slots."
    new_note = "The pool has 20 slots."
    goal = "Make the pool larger."
    turns = [
        Turn("claude", "Look at the pool", old_note),
        Turn("claude", "Look again", new_note, superseded_note=old_note),
        Turn(
            "claude",
            "Count the pool's slots",
            required_facts=(new_note,),
            outdated_facts=(old_note,),
            handoff={"goal": goal},
        ),
        Turn("codex", "Take over", required_facts=(goal,), is_takeover=True),
    ]
    transcripts = build_transcripts(turns, ["A line that some tool has printed."])

    with start_ncp_server() as server:
        score = run_workload(server, turns, transcripts)

    assert score.fact_hits == [True, True]
    assert score.outdated_hits == [False]


def test_page_has_marker_for_every_part():
    page = report.PAGE_PATH.read_text("utf-8")

    for section_name in (*PARTS, "goals", "machine"):
        assert f"<!-- {section_name} -->\n" in page


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "expected_values"),
    [
        ("--only recall", 1, ["recall", "--data"]),
        ("--data nowhere", 2, ["nowhere", ".json"]),
        ("--data ncp_sidecar", 2, ["manifest.json"]),
        ("--keep README.md", 2, ["--keep", "README.md"]),
        ("--write --large 1000", 2, ["--write", "--large"]),
        ("--large 5", 2, ["--large", "1000"]),
    ],
)
def test_command_rejects_unusable_options_before_running_any_part(arguments, expected_exit_code, expected_values):
    command = [sys.executable, "-m", "benchmarks", *arguments.split()]

    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)

    assert result.returncode == expected_exit_code
    assert result.stdout == ""
    error_message = result.stderr.rpartition("error:")[2]  # Skips the usage text, which names every option.
    for value in expected_values:
        assert value in error_message


def test_every_command_is_timed():
    cases = [*operation_cases.SHORT_COMMAND_CASES, *operation_cases.LONG_COMMAND_CASES]
    labels = [*(case.label for case in cases), *replication.SUBCOMMANDS_BY_LABEL]

    timed_commands = {parse_code_span(label).split()[1] for label in labels}

    assert timed_commands == {name for commands in COMMAND_GROUPS.values() for name in commands}


def test_every_tool_is_timed():
    timed_tools = {parse_code_span(case.label) for case in operation_cases.TOOL_CASES}

    assert timed_tools == {name for name in OPERATIONS if name.startswith("ncp_")}
