"""Erasing a chat leaves the notes that another author has also written."""

import pytest

from tests.support.environment import assert_store_integrity, create_environment
from tests.support.result_checks import list_files_containing

FACT = "The ledger rounds amounts half to even."


def list_attributions(environment):
    return [(note["written_by"], note["src"], note["trust"]) for note in environment.export_records(kind="note")]


def forget_chat(environment, address):
    environment.run_cli_expecting_success("forget", address, "--yes")


@pytest.mark.parametrize("is_user_first", [False, True])
def test_users_note_outlives_the_agent_that_also_wrote_it(shared_environment, is_user_first):
    agent = shared_environment.start_agent("coder")
    if is_user_first:
        shared_environment.run_cli_expecting_success("remember", FACT)
    note_id = agent.write_note(FACT)
    if not is_user_first:
        shared_environment.run_cli_expecting_success("remember", FACT)
    forget_chat(shared_environment, agent.address)
    assert list_attributions(shared_environment) == [("user", "user_verified", 0.95)]
    assert [note["chunk_id"] for note in shared_environment.run_cli_json("recall", "ledger")["notes"]] == [note_id]


def test_note_passes_to_the_next_author_in_the_store_and_in_every_backup(environment, tmp_path):
    first_agent, second_agent = environment.start_agents("quetzal", "reviewer")
    note_id = first_agent.write_note(FACT, files=["xylophone.py"])
    second_agent.write_note(FACT, src="tool_result", files=["rounding.py"])
    first_address, second_address = first_agent.address, second_agent.address
    first_agent.kill()
    environment.run_cli_expecting_success("backup")
    environment.run_cli_expecting_success("backup", str(tmp_path / "external.db"))
    export_text = environment.run_cli_expecting_success("export")

    forget_chat(environment, first_address)
    for text in (first_address, "xylophon"):
        assert list_files_containing(environment.home.store_file.parent, text) == []
    assert [note["chunk_id"] for note in environment.run_cli_json("recall", "ledger")["notes"]] == [note_id]
    for arguments in (["restore", "--yes"], ["restore", str(tmp_path / "external.db"), "--yes"], ["import", "-"]):
        environment.run_cli_expecting_success(*arguments, stdin=export_text.encode())
        assert list_attributions(environment) == [("reviewer", "tool_result", 0.8)]
        assert [author["written_by"] for author in environment.export_records(kind="author")] == ["reviewer"]

    forget_chat(environment, second_address)
    environment.run_cli_expecting_success("restore", str(tmp_path / "external.db"), "--yes")
    assert list_attributions(environment) == []
    assert_store_integrity(environment)


def test_authors_survive_export_and_import(shared_environment, model_cache_directory):
    first_agent, second_agent = shared_environment.start_agents("coder", "reviewer")
    first_agent.write_note(FACT)
    second_agent.write_note(FACT, src="synthesis")
    export_text = shared_environment.run_cli_expecting_success("export")
    with create_environment(model_cache_directory) as other_environment:
        other_environment.run_cli_expecting_success("import", "-", stdin=export_text.encode())
        forget_chat(other_environment, first_agent.address)
        assert list_attributions(other_environment) == [("reviewer", "synthesis", 0.7)]
