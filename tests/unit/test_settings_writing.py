"""Writing one setting to a config file."""

import codecs

import pytest

from ncp_broker import settings
from ncp_broker.settings.writing import write_setting
from ncp_sidecar.errors import ErrorCode, Refusal


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "config.toml"


def test_missing_file_is_created(config_path):
    write_setting(config_path, "hosts.codex", value=False)

    assert config_path.read_bytes() == b"[hosts]\ncodex = false\n"


def test_comments_bom_and_crlf_are_preserved(config_path):
    content = codecs.BOM_UTF8 + b"# header\r\n[budget]\r\nrecent_turns = 7 # inline\r\n"
    config_path.write_bytes(content)

    write_setting(config_path, "budget.recent_turns", 2)
    write_setting(config_path, "wake.claude", value=True)

    assert config_path.read_bytes() == content.replace(b"7", b"2") + b"\r\n[wake]\r\nclaude = true\r\n"


def test_new_table_does_not_capture_dotted_keys(config_path):
    config_path.write_text("budget.recent_turns = 7\nwake.per_hour = 1\n")

    write_setting(config_path, "hosts.codex", value=False)

    assert settings.load_config(config_path).sources.keys() == {"budget.recent_turns", "wake.per_hour", "hosts.codex"}


@pytest.mark.parametrize("prices", [{"new": {"input": 3.0, "output": 4.0}}, {}], ids=["nonempty", "empty"])
def test_table_value_replaces_the_previous_table(config_path, prices):
    config_path.write_text("[cost.prices.old]\ninput = 1\noutput = 2\n\n# about wakes\n[wake]\nper_hour = 1\n")

    write_setting(config_path, "cost.prices", prices)

    assert settings.load_config(config_path).get_value("cost.prices") == prices
    assert "# about wakes\n[wake]" in config_path.read_text()


@pytest.mark.parametrize(
    ("content", "expected_code"),
    [
        ("[budget]".encode("utf-16"), ErrorCode.INVALID_ENCODING),
        (b"[budget", ErrorCode.INVALID_CONFIG),
        (b"budget = 1", ErrorCode.INVALID_CONFIG),
    ],
    ids=["utf-16", "syntax-error", "section-is-not-a-table"],
)
def test_invalid_file_is_rejected_and_unchanged(config_path, content, expected_code):
    config_path.write_bytes(content)

    with pytest.raises(Refusal) as error_info:
        write_setting(config_path, "budget.recent_turns", 2)

    assert error_info.value.code == expected_code
    assert config_path.read_bytes() == content
