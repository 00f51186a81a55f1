"""Detection of leaked tool-call markup at the end of an argument."""

import pytest

from ncp_broker.validation.tool_call_markup import find_leaked_arguments

ARGUMENT_NAMES = {"content", "layer", "src", "supersedes", "files"}
FACT = "The cache TTL is 300 seconds."


@pytest.mark.parametrize(
    ("suffix", "expected_names"),
    [
        ('</content>\n<parameter name="supersedes">ab12</parameter>\n<parameter name="layer">semantic', 2),
        ('</parameter>\n<parameter name="layer">semantic</parameter>\n</invoke>\n</function_calls>', 1),
        ('</ns:parameter>\n<ns:parameter name="supersedes">ab12', 1),
        ('\n<parameter name="files">["cache.py"]', 1),
        ("</content><supersedes>ab12</supersedes><layer>semantic</layer>", 2),
        ("</content>\n<src>tool_result</src>\n</invoke>\n", 1),
        ("\n<supersedes>ab12</supersedes>", 1),
        ("\n</parameter>\n<parameter=layer>\nsemantic\n</parameter>\n</function>\n</tool_call>", 1),
        ("</arg_value><arg_key>layer</arg_key><arg_value>semantic", 1),
        ('</｜DSML｜parameter>\n<｜DSML｜parameter name="layer" string="true">semantic', 1),
        ('", "supersedes": "ab12", "layer": "semantic"}', 2),
        ('","layer":"semantic', 1),
        ("</content>\n</invoke>", 0),
    ],
)
def test_leaked_markup_is_detected(suffix, expected_names):
    leaked_names = find_leaked_arguments(FACT + suffix, "content", ARGUMENT_NAMES)
    assert leaked_names is not None
    assert len(leaked_names) == expected_names
    assert all(name in suffix for name in leaked_names)


@pytest.mark.parametrize(
    "text",
    [
        'A model once sent </content><parameter name="layer">semantic</parameter> inside a note, which lost the layer.',
        'Look for </content><parameter name="layer"> in stored notes.',
        'The leak looks like `</content><parameter name="layer">semantic</parameter>`',
        'The leak:\n```\n</content>\n<parameter name="layer">semantic\n```',
        'An argument is encoded as <parameter name="layer">semantic</parameter>',
        '<invoke name="w">\n<parameter name="content">x</parameter>\n<parameter name="layer">y</parameter>\n</invoke>',
        "<content>x</content>\n<layer>semantic</layer>",
        "The build needs this element.\n<src>src/main/java</src>",
        "<project>\n<src>main</src>\n<layer>base</layer>\n</project>",
        "Each call ends with </invoke>",
        'Send {"content": "x", "layer": "semantic"}',
        'The fields are "content", "layer": the first is required.',
        "if a < b and c > d",
    ],
)
def test_discussed_markup_is_accepted(text):
    assert find_leaked_arguments(text, "content", ARGUMENT_NAMES) is None
