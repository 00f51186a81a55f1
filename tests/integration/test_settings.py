"""Settings: their precedence, editing with `ncp config`, and invalid config files."""

import json
import tomllib

import pytest

from tests.support.environment import count_reference_tokens


def get_context_token_budget(environment, **variables):
    return environment.run_cli_json("config", **variables)["budget"]["context_token_budget"]


def get_setting(environment, key):
    return json.loads(environment.run_cli_expecting_success("config", key))


def test_project_overrides_user_and_variable_overrides_both(environment):
    assert get_context_token_budget(environment) == 840

    environment.write_user_config("[budget]\ncontext_token_budget = 500")
    assert get_context_token_budget(environment) == 500

    environment.write_project_config("budget.context_token_budget = 400")
    assert get_context_token_budget(environment) == 400
    assert tomllib.loads(environment.run_cli_expecting_success("config"))["budget"]["context_token_budget"] == 400

    assert get_context_token_budget(environment, NCP_BUDGET_CONTEXT_TOKEN_BUDGET="300") == 300


def test_changed_setting_takes_effect_at_next_call(shared_environment):
    agent = shared_environment.start_agent()
    for index in range(30):
        agent.write_note(f"The ledger's shard {index} is on its own disk.")
        agent.call_tool("ncp_post_turn", result_summary="a turn")

    for key, value in [("context_token_budget", 200), ("read_token_budget", 100), ("recent_turns", 1)]:
        shared_environment.run_cli_expecting_success("config", f"budget.{key}", value, "--project")

    assert 150 < count_reference_tokens(agent.get_context("ledger")) <= 200
    assert count_reference_tokens(agent.fetch_notes("ledger")) <= 100
    assert agent.get_context("sourdough").count("a turn") == 1


def test_project_config_may_set_only_budgets_and_ranking(shared_environment):
    shared_environment.write_project_config(
        '[embedding]\nenabled = false\n[store]\npath = "x.db"\n[budget]\nrecent_turns = 1'
    )

    assert shared_environment.get_status()["embedding"]["ready"]
    assert shared_environment.run_cli_json("config")["ignored"] == ["embedding.enabled", "store.path"]
    assert "ncp config" in shared_environment.run_cli_expecting_success("status")
    assert shared_environment.get_cli_error_code("config", "embedding.enabled", "false", "--project") == "not_permitted"


def test_setting_table_replaces_previous_table(environment):
    initial_prices = "{a = {input = 1, output = 2, cache_read = 3}, b = {input = 1, output = 2}}"
    environment.run_cli_expecting_success("config", "cost.prices", initial_prices)
    assert get_setting(environment, "cost.prices").keys() == {"a", "b"}

    environment.run_cli_expecting_success("config", "cost.prices", "{a = {input = 4, output = 5}}")
    assert get_setting(environment, "cost.prices") == {"a": {"input": 4, "output": 5}}

    environment.run_cli_expecting_success("config", "cost.prices", "{}")
    assert get_setting(environment, "cost.prices") == {}


def test_project_config_symlink_outside_project_is_not_followed(shared_environment):
    external_file = shared_environment.create_directory() / "config.toml"
    external_file.write_text("private text")
    (shared_environment.project / ".ncp").symlink_to(external_file.parent)

    read_error_code = shared_environment.start_agent().get_error_code("ncp_peers")
    write_error_code = shared_environment.get_cli_error_code("config", "budget.recent_turns", "1", "--project")

    assert read_error_code == "path_outside_project"
    assert write_error_code == "path_outside_project"
    assert external_file.read_text() == "private text"


@pytest.mark.parametrize(
    ("config_text", "expected_code", "expected_details"),
    [
        ("[budget]\ncontext_token_budget = 5", "invalid_config", ["budget.context_token_budget"]),
        ("[budget]\ncontext_token_budgt = 500", "unknown_setting", ["budget.context_token_budget"]),
        ("enabled = false", "unknown_setting", ["memoization.enabled", "embedding.enabled"]),
        ("[retrieval]\ntrust_weight = 0,5", "invalid_config", ["line 2"]),
        ("[retrieval]\ntrust_weight = nan", "invalid_config", ["retrieval.trust_weight", "finite"]),
    ],
    ids=["out-of-range", "misspelled", "missing-table", "syntax", "nan"],
)
def test_invalid_config_is_reported_until_it_is_fixed(environment, config_text, expected_code, expected_details):
    environment.write_user_config(config_text)
    agent = environment.start_agent()

    tool_refusal = agent.get_refusal("ncp_peers")
    cli_refusal = environment.get_cli_refusal("config")

    assert tool_refusal.code == expected_code
    assert cli_refusal.code == expected_code
    for detail in (str(environment.home.config_file), *expected_details):
        assert detail in tool_refusal.message
        assert detail in cli_refusal.message

    environment.write_user_config("")
    assert agent.address


def test_symlinked_config_with_bom_and_crlf_is_edited_in_place(environment):
    environment.home.create_directory()
    target_file = environment.root_directory / "dotfiles.toml"
    target_file.write_bytes("# café\r\n\r\n[budget]\r\nrecent_turns = 7 # mine\r\n".encode("utf-8-sig"))
    environment.home.config_file.symlink_to(target_file)

    environment.run_cli_expecting_success("config", "budget.context_token_budget=600")

    assert get_setting(environment, "budget.recent_turns") == 7
    assert get_context_token_budget(environment) == 600
    assert environment.home.config_file.is_symlink()
    edited_text = target_file.read_bytes().decode()
    assert "# café\r\n" in edited_text
    assert "7 # mine" in edited_text


def test_invalid_value_is_rejected(environment):
    assert environment.get_cli_error_code("config", "budget.recent_turns", "many") == "invalid_config"


def test_config_in_utf16_is_rejected(environment):
    environment.home.create_directory()
    environment.home.config_file.write_bytes("[budget]".encode("utf-16"))

    refusal = environment.get_cli_refusal("config")

    assert refusal.code == "invalid_encoding"
    assert "UTF-8" in refusal.message


def test_unwritable_config_is_named_in_error(environment):
    environment.home.create_directory()
    # The name of the temporary file beside this target is too long, so the write fails even for root.
    environment.home.config_file.symlink_to(environment.root_directory / ("x" * 255))

    refusal = environment.get_cli_refusal("config", "budget.recent_turns", "3")

    assert refusal.code == "file_access_failed"
    assert str(environment.home.config_file) in refusal.message
