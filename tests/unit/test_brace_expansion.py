"""Expansion of comma groups in paths."""

import pytest

from ncp_broker.worktree.brace_expansion import ExpansionLimitError, expand_braces


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*.{ts,tsx}", ["*.ts", "*.tsx"]),
        ("{a,b}/{c,d}", ["a/c", "a/d", "b/c", "b/d"]),
        ("{a,{b,c}}", ["a", "b", "c"]),
        ("a{,.bak}", ["a", "a.bak"]),
        ("{a,}", ["a", ""]),
        ("${a,b}", ["$a", "$b"]),
        (r"src\{a,b}", [r"src\a", r"src\b"]),
        ("{1..3}/{a,b}", ["{1..3}/a", "{1..3}/b"]),
    ],
)
def test_comma_groups_expand(text, expected):
    assert expand_braces(text, max_results=10) == expected


@pytest.mark.parametrize("text", ["", "a.py", "{1..3}", "{{project}}/a.py", "{a,b", "{a},b}", "{a,{b}}"])
def test_other_braces_are_literal(text):
    assert expand_braces(text, max_results=10) == [text]


def test_limit_is_inclusive():
    assert len(expand_braces("{a,b}" * 3, max_results=8)) == 8
    with pytest.raises(ExpansionLimitError):
        expand_braces("{a,b}" * 3, max_results=7)


@pytest.mark.parametrize("text", ["{a,b}" * 100, "{a," * 5000 + "}" * 5000], ids=["exponential", "deeply nested"])
def test_huge_expansion_is_refused_without_being_generated(text):
    with pytest.raises(ExpansionLimitError):
        expand_braces(text, max_results=200)
