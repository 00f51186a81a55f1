"""Mutations of valid JSON values for fuzz tests. They reach more of a parser's code than random bytes do."""

import copy
import json

from hypothesis import strategies as st

DELETE_MEMBER = object()
EDGE_CASE_VALUES = [
    *(DELETE_MEMBER, None, True, 0, -1, 0.5, 2**62 - 1, 2**63, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "\n", "\0", "\ud800", "é中😀", "²", "*", "..", "/", "%20", "user", "a:b", "[", "x" * 300, "x/" * 2500),
    *([], [[]], [""], [None], ["a", "a"], {}, {"": {}}, {"text": 1}),
    *('["\\ud800"]', '{"version": "1.0", "to": "bo", "payload": {"content": "a", "context": {"a": "\\ud800"}}}'),
    '{"version": "1.0", "to": "bo", "payload": {"content": "a"}, "results": {"a": ' + "[" * 600 + "]" * 600 + "}}",
]


def list_key_paths(value, prefix=()):
    """Return the key path of every object member and array element in `value`, at any depth."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    key_paths = []
    for key, member in members:
        key_path = (*prefix, key)
        key_paths += [key_path, *list_key_paths(member, key_path)]
    return key_paths


def replace_member(value, key_path, replacement):
    """Return a copy of `value` with `replacement` at `key_path`. `DELETE_MEMBER` removes the member instead."""
    parent = value = copy.deepcopy(value)
    for key in key_path[:-1]:
        parent = parent[key]
    if replacement is DELETE_MEMBER:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = replacement
    return value


@st.composite
def generate_mutations(draw, *valid_values):
    """Draw one of `valid_values`, with one or two members replaced or deleted."""
    value = draw(st.sampled_from(valid_values))
    for _ in range(draw(st.integers(1, 2))):
        if key_paths := list_key_paths(value):
            value = replace_member(value, draw(st.sampled_from(key_paths)), draw(st.sampled_from(EDGE_CASE_VALUES)))
    return value


def parse_strict_json(text):
    """Parse `text` as a host would, rejecting the NaN and Infinity that Python's parser accepts."""
    return json.loads(json.dumps(json.loads(text), allow_nan=False))
