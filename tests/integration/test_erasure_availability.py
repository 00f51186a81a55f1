"""An erasure or an embedding backlog does not interrupt the work of other chats and projects."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from ncp_sidecar.jsonrpc import ERROR_CODE_KEY
from tests.support.batch_input import build_write_operation, run_batch
from tests.support.environment import assert_store_integrity, parse_note_ids, read_home_files, wait_until

_VECTOR_COUNT_SQL = """
    SELECT count(*) FROM notes n JOIN passages p ON p.note = n.seq JOIN vectors ON passage = p.id WHERE n.id = ?
"""


@pytest.mark.parametrize("is_same_project", [False, True])
def test_short_note_is_embedded_before_a_long_log(environment, is_same_project):
    log_writer = environment.start_agent("logger")
    writer = log_writer if is_same_project else environment.start_agent("writer", cwd=environment.create_directory())
    log_lines = (f"request {index} to /orders/{index * 7919} took {index % 977} ms\n" for index in range(22_000))
    log_id = log_writer.write_note("".join(log_lines))
    wait_until(lambda: environment.query_rows(_VECTOR_COUNT_SQL, log_id) != [(0,)])

    note_id = writer.write_note("The automobile is parked in the garage.")
    wait_until(lambda: environment.query_rows(_VECTOR_COUNT_SQL, note_id) == [(1,)])

    assert parse_note_ids(writer.fetch_notes("car"))[0] == note_id
    assert environment.get_status()["embedding"]["pending"] == 1


def test_writes_are_answered_while_an_erasure_waits_for_a_reader(environment):
    environment.start_broker(store_busy_timeout_seconds=120)
    agent = environment.start_agent("agent")
    note_id = agent.write_note("The code is quokka.")

    with ThreadPoolExecutor(1) as executor:
        with contextlib.closing(sqlite3.connect(environment.home.store_file)) as reader:
            reader.execute("BEGIN").execute("SELECT count(*) FROM notes")
            erasure = executor.submit(environment.run_cli_json, "forget", note_id)
            wait_until(lambda: not environment.query_rows("SELECT 1 FROM notes"))
            agent.write_note("Written during the erasure.")
            assert not erasure.done()
        assert erasure.result()["erased"] == {"notes": 1}

    assert b"quokka" not in read_home_files(environment)


def test_erasing_a_large_chat_or_a_project_does_not_restart_the_broker(environment):
    outsider = environment.start_agent("outsider", cwd=environment.create_directory())
    kept_id = outsider.write_note("Kept in another project.")
    assert parse_note_ids(outsider.fetch_notes("another project")) == [kept_id]
    asker, author = environment.start_agents("asker", "author")
    author.write_note("".join(f"xylophone line {index * 7919}. " for index in range(40_000)))
    author.write_note("".join(f"xylophone row {index * 7907}. " for index in range(10_000)))
    run_batch(environment, *(build_write_operation(f"marimba {index}") for index in range(700)))
    asker.send_ask("author")

    assert environment.run_cli_json("forget", author.address, "--yes")["erased"]["notes"] == 2
    assert b"xylophone" not in read_home_files(environment)
    assert environment.run_cli_json("forget", "--project", "--yes")["erased"]["notes"] == 700
    assert b"marimba" not in read_home_files(environment)

    later_id = author.write_note("A note after both erasures.")
    assert parse_note_ids(asker.fetch_notes("erasures")) == [later_id]
    assert parse_note_ids(outsider.fetch_notes("another project")) == [kept_id]
    assert environment.count_broker_starts() == 1
    assert_store_integrity(environment)


def test_ask_stops_waiting_when_its_recipient_is_erased(environment):
    asker, recipient = environment.start_agents("asker", "recipient")
    request_id = asker.start_tool_call("ncp_ask", to="recipient", message="Where is the TTL set?", wait_seconds=50)
    recipient.read_inbox(wait_seconds=30)

    environment.run_cli_expecting_success("forget", recipient.address, "--yes")

    response = asker.receive_message()
    assert (response["id"], response["result"]["_meta"][ERROR_CODE_KEY]) == (request_id, "record_not_found")


def test_posted_turn_is_erased_by_its_id(environment):
    agent = environment.start_json_agent()
    agent.call_tool("ncp_post_turn", result_summary="Kept summary.")
    environment.run_cli_expecting_success("backup")  # It lacks the turn, so it is not counted.
    turn_id = agent.call_json(
        "ncp_post_turn", task="quokka\n task", result_summary="quokka summary", result_full="quokka result"
    )["turn_id"]
    environment.run_cli_expecting_success("backup")

    result = environment.run_cli_json("forget", turn_id)

    assert (result["kind"], result["erased"], result["backups"]) == ("turn", {"turns": 1}, 1)
    assert b"quokka" not in read_home_files(environment)
    assert len(environment.export_records(kind="turn")) == 1
    assert environment.get_cli_error_code("forget", f"turn:{turn_id}") == "record_not_found"
