"""`ncp forget`, which erases records from the store's files and from the backups."""

import collections
import contextlib
import sqlite3

from tests.support.batch_input import build_write_operation, run_batch
from tests.support.environment import parse_note_ids, read_home_files, wait_until
from tests.support.sample_data import populate_store


def assert_foreign_keys_valid(environment):
    assert environment.query_rows("PRAGMA foreign_key_check") == []


def test_erased_note_is_in_no_file(environment):
    populate_store(environment)
    agent = environment.start_agent("agent")
    first_id = agent.write_note("The vault is in Oslo.")
    secret_id = agent.write_note("The vault code is \x1b[1mxylophonequokka\x1b[0m. " * 40, supersedes=first_id)
    last_id = agent.write_note("The vault has moved.", supersedes=secret_id)
    agent.call_tool("ncp_record_memo", task="t2", result_summary="xylophonequokka", chunk_ids=[secret_id])
    agent.call_tool("ncp_record_outcome", success=False, chunk_ids=[secret_id], note="xylophonequokka")
    environment.wait_until_embedded()
    agent.fetch_notes("xylophonequokka")
    environment.run_cli_expecting_success("backup")
    environment.run_cli_expecting_success("backup", environment.home.backup_directory / "my copy.bak")

    assert "1 note, 1 memo" in environment.run_cli_expecting_success("forget", secret_id, "--dry-run")
    assert b"xylophonequokka" in read_home_files(environment)

    (environment.home.backup_directory / "claude-settings.json").write_text('{"hooks": {}}')
    result = environment.run_cli_json("forget", secret_id)
    assert result["backups"] == 2
    assert result["unreadable_backups"] == []
    assert b"xylophonequokka" not in read_home_files(environment)
    assert_foreign_keys_valid(environment)
    assert parse_note_ids(agent.fetch_notes("vault")) == [last_id]

    assert first_id in environment.run_cli_expecting_success("forget", last_id)
    assert environment.get_cli_error_code("forget", last_id) == "record_not_found"
    assert parse_note_ids(agent.fetch_notes("vault")) == [first_id]
    assert environment.count_broker_starts() == 1


def test_erased_chat_or_project_is_in_no_file_and_other_records_remain(environment):
    populate_store(environment)
    author, peer = environment.start_agents("author", "peer")
    author_address = author.address
    other_project_agent = environment.start_agent("outsider", cwd=environment.create_directory())
    other_project_note_id = other_project_agent.write_note("Kept in another project.")
    author.write_note("xylophone note")
    author.claim_paths("xylophone.py")
    author.send_ask("peer", "xylophone ask")
    peer.reply_to_next_ask("xylophone answer")
    author.call_tool("ncp_post_turn", result_summary="xylophone turn", task="xylophone task")
    author.call_tool("ncp_record_memo", task="xylophone task", result_summary="xylophone result")
    peer.write_note("The peer's marimba.")
    environment.run_cli_expecting_success("backup")

    assert environment.get_cli_error_code("forget", author_address) == "confirmation_required"
    erased_counts = environment.run_cli_json("forget", author_address, "--yes")["erased"]
    assert erased_counts.items() >= {"notes": 1, "chats": 1, "messages": 2, "turns": 1}.items()
    assert b"xylophone" not in read_home_files(environment)
    assert author_address.encode() not in read_home_files(environment)
    assert_foreign_keys_valid(environment)
    assert "marimba" in author.fetch_notes("marimba")

    environment.run_cli_expecting_success("forget", "--project", "--yes")
    assert b"marimba" not in read_home_files(environment)
    assert b"waiting for you" not in read_home_files(environment)
    assert_foreign_keys_valid(environment)
    assert parse_note_ids(other_project_agent.fetch_notes("another project")) == [other_project_note_id]
    assert len(environment.export_records("--all", kind="note")) == 2


def test_merged_duplicates_are_erased_from_backup_that_predates_the_merge(environment):
    run_batch(
        environment,
        build_write_operation("The code is quokka.", chunk_id="c1"),
        build_write_operation("Note: the code is quokka", chunk_id="c2"),
    )
    environment.run_cli_expecting_success("backup")
    environment.run_cli_expecting_success("consolidate")
    (environment.home.backup_directory / "codex-config.toml").touch()  # SQLite opens an empty file as a database.

    result = environment.run_cli_json("forget", "c1")

    assert result["erased"] == {"notes": 2}
    assert result["backups"] == 1
    assert result["unreadable_backups"] == []
    assert result["served_again"] == []
    assert b"quokka" not in read_home_files(environment)


def test_erased_message_of_any_type_is_in_no_file(environment):
    sender, recipient = environment.start_agents("sender", "recipient")
    sender.send_whisper("recipient", "quokka whisper")
    sender.send_ask("recipient", "quokka ask")
    recipient.reply_to_next_ask("quokka answer")
    sender.call_tool("ncp_handoff", goal="quokka goal", to="recipient")
    recipient.read_inbox()
    sender.read_inbox()
    messages = environment.export_records(kind="message")

    run_batch(environment, *({"op": "forget", "name": message["id"]} for message in messages))

    assert b"quokka" not in read_home_files(environment)


def test_erasure_blocked_by_reader_is_reported_and_completed_at_next_start(environment):
    environment.start_broker(store_busy_timeout_seconds=1)
    run_batch(environment, build_write_operation("The code is quokka.", chunk_id="c1"))

    with contextlib.closing(sqlite3.connect(environment.home.store_file)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM notes")
        assert environment.get_cli_error_code("forget", "c1") == "erasure_incomplete"

    environment.run_cli_expecting_success("stop")
    assert environment.get_status()["notes"] == 0
    wait_until(lambda: not environment.home.pending_scrub_marker.exists())
    assert b"quokka" not in read_home_files(environment)


def test_project_keeps_imported_records_when_their_deleted_source_is_erased(environment):
    environment.write_user_config("[memoization]\nenabled = true")
    agent = environment.start_agent("agent")
    note_id = agent.write_note("The pool has 8 slots.")
    agent.call_tool("ncp_post_turn", result_summary="Sized the pool.")
    agent.call_tool("ncp_record_memo", task="size it", result_summary="8")
    agent.call_tool("ncp_record_outcome", success=True, chunk_ids=[note_id])
    agent.close()
    environment.start_agent(cwd=environment.create_directory()).write_note("Of another project.")
    old_path = environment.project
    environment.project = environment.create_directory()
    old_path.rmdir()

    refusal = environment.get_cli_refusal("export", "--project", environment.root_directory / "mistyped")
    assert refusal.code == "project_not_found"
    assert str(old_path) in refusal.message

    export_text = environment.run_cli_expecting_success("export", "--project", old_path)
    environment.run_cli_expecting_success("import", "-", stdin=export_text.encode())
    refusal = environment.get_cli_refusal("forget", "--project", old_path)
    assert refusal.code == "confirmation_required"
    assert str(old_path) in refusal.message

    environment.run_cli_expecting_success("forget", "--project", old_path, "--yes")
    record_counts = collections.Counter(record["kind"] for record in environment.export_records())
    assert record_counts.items() >= {"note": 1, "turn": 1, "memo": 1, "outcome": 1}.items()
    assert_foreign_keys_valid(environment)
    assert "Sized the pool." in environment.start_agent("agent").get_context("pool")
