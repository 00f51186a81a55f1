"""The NMP message format, compared with the reference package `nmp`."""

import json

import nmp as reference_nmp
from hypothesis import given
from hypothesis import strategies as st

from ncp_sidecar.nmp import Message, TrustLevel, create_message, validate_message

NUMBERS = st.integers(-2, 5) | st.floats(-2, 2)
MESSAGE_DICTS = st.fixed_dictionaries(
    {},
    optional={
        "version": st.sampled_from(["1.0", "1.0", "1.0", "2.0"]),
        "trust": st.fixed_dictionaries({"level": st.integers(-1, 4)}),
        "payload": st.fixed_dictionaries({"type": st.sampled_from(["task", "pain", "reflex", "chat"])}),
        "signals": st.dictionaries(st.sampled_from(["urgency", "focus", "inhibition", "reward"]), NUMBERS, max_size=1),
        "budget": st.fixed_dictionaries({"system_mode": NUMBERS}),
    },
)
FIELD_NAMES = st.sampled_from(["trust", "level", "signals", "focus", "trace", "to"])
JSON_VALUES = st.recursive(
    st.none() | NUMBERS | st.text(max_size=3),
    lambda children: st.lists(children) | st.dictionaries(FIELD_NAMES, children),
    max_leaves=6,
)


@given(MESSAGE_DICTS)
def test_validation_agrees_with_reference(message_dict):
    errors = validate_message(message_dict)
    reference_errors = reference_nmp.validate_message(message_dict)

    assert bool(errors) == bool(reference_errors)


@given(JSON_VALUES)
def test_value_that_passes_validation_parses_to_valid_message(value):
    if isinstance(value, dict):
        value = value | {"version": "1.0"}

    if not validate_message(value):
        assert not validate_message(Message.from_dict(value))


def test_message_round_trips_through_reference():
    message = create_message("Check it", from_agent="a", to_agent="b", trust=TrustLevel.VERIFIED, max_tokens=99)
    message.add_trace("a", "wrote", 7)

    assert reference_nmp.NMPMessage.from_json(message.to_json()).to_dict() == json.loads(message.to_json())


def test_trust_levels_equal_those_of_reference():
    assert {level.name: level for level in TrustLevel} == {level.name: level for level in reference_nmp.TrustLevel}
