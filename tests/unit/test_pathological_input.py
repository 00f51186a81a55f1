"""Parsers on pathological input. Quadratic behavior would exceed a memory limit or the test's timeout."""

import subprocess
import sys

import pytest

from ncp_broker import settings
from ncp_broker.command_analysis import write_prediction
from ncp_broker.hosts.setup import jsonc
from ncp_broker.search.result_deduplication import NormalizedText
from ncp_broker.worktree import directory_scan
from ncp_sidecar.errors import Refusal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_DATA.")

# Analyzes the script on its stdin within 300 MiB.
PREDICT_WRITES_PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
from ncp_broker.command_analysis import write_prediction
prediction = write_prediction.predict_writes([], sys.stdin.read(), "/nonexistent")
print(prediction.git_effects[0].subcommand, prediction.has_unknown_writes)
"""


@pytest.mark.parametrize(
    "script_suffix",
    [
        pytest.param("a|" * 60_000, id="pipes"),
        pytest.param(")" * 120_000, id="parentheses"),
        pytest.param("<<E\n" * 30_000, id="here-documents"),
        pytest.param("cat <<E\n" + "a $x " * 25_000 + "\nE", id="variables"),
        pytest.param("find -exec " * 11_000, id="find"),
    ],
)
def test_start_of_pathological_script_is_analyzed(script_suffix):
    command = [sys.executable, "-c", PREDICT_WRITES_PROGRAM]

    result = subprocess.run(command, input=f"git stash\n{script_suffix}", capture_output=True, text=True)

    assert result.stderr == ""
    assert result.stdout == "stash True\n"


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("rm " + "?/" * 2000, id="deep"),
        pytest.param(f"rm '{'[' * 100_000}*'", id="long"),
        pytest.param("rm" + " */*.x" * 1000, id="many"),
        pytest.param('rm ~"a\0b"/x', id="nul"),
    ],
)
def test_paths_that_cannot_be_expanded_count_as_unknown_writes(tmp_path, script):
    assert write_prediction.predict_writes([], script, str(tmp_path)).has_unknown_writes


def test_long_run_of_punctuation_is_normalized():
    assert NormalizedText("," * 500_000 + "x").words == ["x"]


def test_json_member_before_long_run_of_spaces_is_removed():
    document = jsonc.JsoncDocument('{\n"a": 1,\n"b": 2' + " " * 1_000_000 + "}")

    document.remove_value(("b",))

    assert document.value == {"a": 1}


def test_gitignore_pattern_causes_no_exponential_backtracking(tmp_path):
    (tmp_path / ".gitignore").write_text("*a" * 12 + "b\n**/*.log\n")
    (tmp_path / ("a" * 100)).touch()
    (tmp_path / "x.log").touch()

    scan = directory_scan.scan_pattern(tmp_path, "**", include_ignored=False)

    assert set(scan.stat_signatures) == {".gitignore", "a" * 100}


def test_oversized_project_config_is_rejected(tmp_path):
    project_config = tmp_path / "config.toml"
    project_config.write_text("a." * 100_000 + "a = 1")

    with pytest.raises(Refusal, match="16 KiB") as exception_info:
        settings.load_config(tmp_path / "missing.toml", project_config)

    assert exception_info.value.code == "limit_exceeded"
