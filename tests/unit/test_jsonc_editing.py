"""Editing JSON with comments without changing the surrounding text."""

import json

from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.hosts.setup.jsonc import JsoncDocument

JSON_VALUES = st.recursive(
    st.integers() | st.text('a/*\\"é\n'),
    lambda children: st.lists(children) | st.dictionaries(st.text("ab"), children),
    max_leaves=6,
)


@given(
    members=st.dictionaries(st.text("abc"), JSON_VALUES),
    new_value=JSON_VALUES,
    indent=st.sampled_from([None, 2, "\t"]),
    comment=st.sampled_from(["", " // c", " /* c */"]),
)
def test_adding_and_removing_member_restores_text(members, new_value, indent, comment):
    original_text = json.dumps(members, indent=indent).replace("\n", f"{comment}\n")
    document = JsoncDocument(original_text)
    assert document.value == members

    document.set_value(("ncp",), new_value)
    assert document.value == members | {"ncp": new_value}

    document.remove_value(("ncp",))
    assert document.text == original_text

    for key in list(members):
        document.remove_value((key,))
        del members[key]
        assert document.value == members
