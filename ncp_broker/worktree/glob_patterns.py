"""Comparison of path patterns within a worktree: a file, a directory (`src/`), or a glob with `*`, `?` and `**`.

Brackets are literal characters, as in `app/[id]/page.tsx`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

RECURSIVE_WILDCARD = "**"


def is_glob(pattern: str) -> bool:
    """Return whether `pattern` contains a wildcard."""
    return "*" in pattern or "?" in pattern


def is_literal_path(pattern: str) -> bool:
    """Return whether `pattern` is neither a glob nor a directory with a trailing slash."""
    return not (is_glob(pattern) or pattern.endswith("/"))


def get_literal_prefix(pattern: str) -> str:
    """Return the path at or under which all matches of `pattern` lie."""
    return "/".join(itertools.takewhile(lambda segment: not is_glob(segment), split_pattern_segments(pattern)))


def list_ancestor_paths(path: str) -> list[str]:
    """Return '' for the root, then each directory above `path`, then `path` itself."""
    return ["", *itertools.accumulate(path.split("/"), "{}/{}".format)]


@functools.lru_cache(maxsize=4096)
def split_pattern_segments(pattern: str) -> tuple[str, ...]:
    """Split `pattern` at its slashes. A trailing slash becomes a last segment `**`."""
    if pattern.endswith("/"):
        pattern += RECURSIVE_WILDCARD
    return tuple(pattern.split("/"))


def can_patterns_overlap(first: str, second: str) -> bool:
    """Return whether some path could match both patterns. A literal path may yet turn out to be a directory."""
    if _is_literal_ancestor(first, second) or _is_literal_ancestor(second, first):
        return True
    return _can_sequences_match(
        split_pattern_segments(first), split_pattern_segments(second), RECURSIVE_WILDCARD, _can_segments_match
    )


def _is_literal_ancestor(outer: str, inner: str) -> bool:
    return is_literal_path(outer) and f"{get_literal_prefix(inner)}/".startswith(f"{outer}/")


def contains_pattern(outer: str, inner: str) -> bool:
    """Return whether `outer` matches everything that `inner` matches. Only evident containment is detected."""
    # NUL is in no path, so only a wildcard of `outer` can match what replaces a wildcard of `inner`.
    sample_path = (
        "/".join(split_pattern_segments(inner))
        .replace(RECURSIVE_WILDCARD, "\0/\0")
        .replace("*", "\0")
        .replace("?", "\0")
    )
    if outer == inner or f"{sample_path}/".startswith(f"{outer}/"):
        return True
    return _can_sequences_match(
        split_pattern_segments(outer), sample_path.split("/"), RECURSIVE_WILDCARD, _can_segments_match
    )


def _can_segments_match(first: str, second: str) -> bool:
    if not is_glob(first):
        first, second = second, first
    if not is_glob(first):
        return first == second
    if not is_glob(second):
        return fnmatchcase(second, first.replace("[", "[[]"))
    return _can_sequences_match(first, second, "*", _can_characters_match)


def _can_characters_match(first: str, second: str) -> bool:
    return first == second or "?" in (first, second)


def _can_sequences_match(
    first: Sequence[str], second: Sequence[str], wildcard: str, can_items_match: Callable[[str, str], bool]
) -> bool:
    """Return whether two sequences can denote the same items, where `wildcard` stands for any run of items.

    This searches pairs of indexes and visits each pair once, so it takes quadratic time at most.
    """
    visited_pairs = {(0, 0)}
    pending_pairs = [(0, 0)]
    while pending_pairs:
        first_index, second_index = pending_pairs.pop()
        first_item = first[first_index] if first_index < len(first) else None
        second_item = second[second_index] if second_index < len(second) else None
        if first_item is None and second_item is None:
            return True
        next_pairs = set()
        if wildcard in (first_item, second_item):  # the wildcard ends, or consumes the other sequence's item
            if first_item is not None:
                next_pairs.add((first_index + 1, second_index))
            if second_item is not None:
                next_pairs.add((first_index, second_index + 1))
        elif first_item is not None and second_item is not None and can_items_match(first_item, second_item):
            next_pairs.add((first_index + 1, second_index + 1))
        pending_pairs += next_pairs - visited_pairs
        visited_pairs |= next_pairs
    return False
