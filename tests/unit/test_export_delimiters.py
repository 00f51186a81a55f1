"""The check of an export's start and end records."""

import pytest

from ncp_broker.cli.export_completeness import check_export_complete
from ncp_broker.cli.jsonl_input import InputLine
from ncp_sidecar.errors import Refusal

START = '{"kind":"export_start"}'
END = '{"kind": "export_end", "records": 2}'
NOTE = '{"kind":"note","content":"export_end"}'


def check_lines(texts):
    check_export_complete(InputLine(number, text) for number, text in enumerate(texts, 1))


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([], id="empty"),
        pytest.param([NOTE, NOTE], id="hand-written"),
        pytest.param([START, NOTE, NOTE, END], id="complete"),
        pytest.param([START, NOTE, NOTE, NOTE, END], id="record-added"),
        pytest.param([START, NOTE, NOTE, END, NOTE, START, NOTE, NOTE, END], id="concatenated"),
    ],
)
def test_complete_input_is_accepted(texts):
    check_lines(texts)


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param([START], id="only-start"),
        pytest.param([START, NOTE, NOTE], id="no-end"),
        pytest.param([START, NOTE, NOTE, END[:-3]], id="truncated-end"),
        pytest.param([NOTE, NOTE, END], id="no-start"),
        pytest.param([START, NOTE, END], id="record-missing"),
        pytest.param([START, NOTE, START, NOTE, NOTE, END], id="first-of-two-truncated"),
        pytest.param([START, '{"kind":"export_end","records":"0"}'], id="invalid-count"),
    ],
)
def test_incomplete_input_is_refused(texts):
    with pytest.raises(Refusal) as refusal:
        check_lines(texts)
    assert refusal.value.code == "export_incomplete"
