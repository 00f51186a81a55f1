"""Secrets through the installed commands: writes are refused, and queries, diffs and imports are masked."""

import json
import random

import pytest

from benchmarks.secret_detection import samples
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import parse_note_ids
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository
from tests.support.result_checks import list_files_containing

SEED = 3


@pytest.fixture
def password():
    return samples.fill_template("<<alnum:20>>", random.Random()).secret


def test_each_form_of_secret_is_refused(shared_environment):
    agent = shared_environment.start_agent()

    for sample in samples.generate_form_samples("tuning", 1, SEED):
        refusal = agent.get_refusal("ncp_write_memory", content=sample.text)
        assert refusal.code == ErrorCode.SECRET_DETECTED, sample.group
        assert sample.secret not in refusal.message

    assert shared_environment.export_records(kind="note") == []


def test_types_expressions_placeholders_and_references_are_stored(shared_environment):
    agent = shared_environment.start_agent()
    texts = samples.load_templates("tuning", "harmless")

    for text in texts:
        agent.write_note(text)

    assert [note["content"] for note in shared_environment.export_records(kind="note")] == texts


def test_queries_are_masked_and_then_searched(environment, password):
    environment.write_user_config("[memoization]\nenabled = true\n[embedding]\nenabled = false")
    agent, peer = environment.start_agents("agent", "peer")
    note_id = peer.write_note("A timeout of the postgres billing database means that the app pool is full.")
    decision = {"decision": "Raise the postgres billing timeout", "rationale": "The app pool is small"}
    peer.call_tool("ncp_record_decision", **decision)
    query = f"timeout postgres://app:{password}@billing"

    results = [
        agent.get_context(query, slot=query),
        agent.fetch_notes(query),
        environment.run_cli_expecting_success("recall", query),
        environment.run_cli_expecting_success("explain", query),
        environment.run_cli_expecting_success("precedents", query),
        FakeHostChat(environment).call_tool("ncp_search_my_chats", query=query),
        agent.call_tool("ncp_lookup_memo", task=query, context=query),
        peer.call_tool("ncp_peers"),
        environment.run_cli_expecting_success("export", "--all"),
    ]

    context, fetched, recalled, explanation, precedents, *_ = results
    assert note_id in parse_note_ids(context)
    assert note_id in parse_note_ids(fetched)
    assert note_id in recalled
    assert note_id in explanation
    assert decision["decision"] in precedents
    assert not any(password in result for result in results)
    assert list_files_containing(environment.home.path, password) == []


def test_review_keeps_file_with_secret_and_masks_the_value(shared_environment, password):
    repository = GitRepository.create_with_files(shared_environment, {"settings.py": "DEBUG = True\n"})
    author = shared_environment.start_json_agent("author")
    reviewer = shared_environment.start_json_agent("reviewer")
    reviewer.call_json("ncp_peers")
    key_line = samples.fill_template("<<base64:64>>", random.Random(SEED)).secret
    key_block = f"-----BEGIN PRIVATE KEY-----\n{key_line}\n-----END PRIVATE KEY-----"
    repository.write_file("settings.py", f'DEBUG = False\nDB_PASSWORD = "{password}"\nPEM = """{key_block}"""\n')
    repository.write_file(f"password={password}", "")

    author.call_json("ncp_ask", to="reviewer", message="Please look.", kind="review", wait_seconds=0)

    (request,) = reviewer.call_json("ncp_inbox")["messages"]
    assert '+DEBUG = False\n+DB_PASSWORD = "(masked: it held a password)"\n' in request["text"]
    assert list_files_containing(shared_environment.home.path, password) == []
    assert list_files_containing(shared_environment.home.path, key_line) == []


def test_import_masks_secrets_and_keeps_dependent_records(environment, password):
    agent, _ = environment.start_agents("agent", "peer")
    old_note_id = agent.write_note("DB_PASSWORD_PROD=PLACEHOLDER on the old host")
    agent.write_note("The host was retired.", supersedes=old_note_id)
    agent.send_whisper("peer", "Run mysql -pPLACEHOLDER shop")
    export = environment.run_cli_expecting_success("export").replace("PLACEHOLDER", password).encode()
    record_count = len(environment.export_records())
    environment.run_cli_expecting_success("forget", "--project", "--yes")

    result = environment.run_cli_json("import", "-", stdin=export)
    repeated_result = environment.run_cli_json("import", "-", stdin=export)

    assert result["masked"] == 2
    assert result["errors"] == repeated_result["errors"] == []
    records = environment.export_records()
    assert len(records) == record_count
    assert "DB_PASSWORD_PROD=(masked: it held a password) on the old host" in json.dumps(records)
    assert list_files_containing(environment.home.path, password) == []
