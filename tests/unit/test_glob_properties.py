"""Glob overlap and containment, compared with exhaustive matching over a small alphabet."""

import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.worktree import glob_patterns

GLOB_SEGMENTS = st.text("ab*?", min_size=1, max_size=2).filter(lambda segment: segment != "**")
GLOBS = st.lists(GLOB_SEGMENTS | st.just("**"), min_size=1, max_size=2).map("/".join).filter(glob_patterns.is_glob)
FILE_NAMES = ["".join(letters) for length in (1, 2, 3) for letters in itertools.product("ab", repeat=length)]
PATHS = ["/".join(names) for depth in (1, 2) for names in itertools.product(FILE_NAMES, repeat=depth)]


def convert_segment_to_regex(segment):
    if segment == "**":
        return "(.*/)?"
    return segment.replace("*", "[^/]*").replace("?", "[^/]") + "/"


def is_match(glob, path):
    regex = "".join(convert_segment_to_regex(segment) for segment in glob.split("/"))
    return re.fullmatch(regex, f"{path}/") is not None


@given(GLOBS, GLOBS)
def test_globs_overlap_exactly_when_some_path_matches_both(first_glob, second_glob):
    expected = any(is_match(first_glob, path) and is_match(second_glob, path) for path in PATHS)

    assert glob_patterns.can_patterns_overlap(first_glob, second_glob) == expected
    assert glob_patterns.can_patterns_overlap(second_glob, first_glob) == expected


@given(GLOBS)
def test_glob_contains_exactly_the_paths_that_it_matches(glob):
    for path in PATHS[:40]:
        assert glob_patterns.contains_pattern(glob, path) == is_match(glob, path), path
