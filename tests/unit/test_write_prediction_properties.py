"""Write prediction on malformed and very long shell scripts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.command_analysis import write_prediction

COMMAND_TOKENS = ["git", "reset", "--hard", "cd", "-C", "sh -c", "eval", "env", "rm", "mv", "--"]
SYNTAX_TOKENS = ["'", '"', "$(", ")", "(", "`", "<<E\n", "\nE\n", "&&", "|", ">", "\\", "\0", "*", "~", "é"]


@given(st.lists(st.sampled_from(COMMAND_TOKENS + SYNTAX_TOKENS), max_size=30))
def test_any_script_yields_absolute_paths_and_no_spurious_git_effects(tokens):
    prediction = write_prediction.predict_writes([], " ".join(tokens), "/nowhere")

    assert all(path.startswith("/") for path in prediction.paths)
    if "git" not in tokens:
        assert not prediction.git_effects


@pytest.mark.parametrize(
    "padding",
    ["true && " * 10_000, "(" * 5000 + "true" + ")" * 5000 + ";", "echo " + "a " * 50_000 + ";"],
    ids=["many commands", "deep nesting", "many arguments"],
)
def test_git_effect_is_found_in_long_script(padding):
    prediction = write_prediction.predict_writes([], f"git stash; {padding} true", "/nowhere")

    assert prediction.git_effects
