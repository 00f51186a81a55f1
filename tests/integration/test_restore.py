"""What `ncp restore` asks, what survives it, and the restoration of one project."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from tests.support import release_fixtures
from tests.support.environment import SIDECAR_EXECUTABLE, parse_note_ids, read_home_files
from tests.support.git_repository import GitRepository
from tests.support.sample_data import populate_store


def create_external_backup(environment):
    """Back up the store outside the home, where `ncp forget` cannot reach it."""
    backup_path = environment.root_directory / "external.db"
    environment.run_cli_expecting_success("backup", backup_path)
    return backup_path


def write_note(environment, text, **options):
    return environment.run_cli_json("remember", text, **options)["chunk_id"]


def list_note_texts(environment, *arguments):
    return sorted(note["content"] for note in environment.export_records(*arguments, kind="note"))


def damage_store(environment, damage):
    environment.run_cli_expecting_success("stop")
    if damage == "corrupt":
        environment.home.store_file.write_bytes(b"corrupt" * 999)
    elif damage != "intact":
        shutil.rmtree(environment.home.store_file.parent)
    if damage == "recreated":
        environment.get_status()


def test_restore_without_terminal_lists_losses_and_changes_nothing(environment):
    write_note(environment, "Before.")
    backup_path = create_external_backup(environment)
    write_note(environment, "After.")
    environment.run_cli_expecting_success("identity", "create", "--label", "later")

    process = environment.run_cli("restore", backup_path, "--json")

    refusal = json.loads(process.stdout)
    assert (process.returncode, refusal["code"]) == (1, "confirmation_required")
    assert [(change["project"], change["lost"]) for change in refusal["changes"]] == [
        (str(environment.project), {"notes": 1})
    ]
    assert refusal["lost_identities"] == ["later"]
    assert environment.run_cli_json("restore", backup_path, "--dry-run", "--yes")["changes"] == refusal["changes"]
    assert list_note_texts(environment) == ["After.", "Before."]
    assert environment.run_cli_json("backup", "--list")["backups"] == []
    assert not environment.home.restore_directory.exists()


def test_restore_in_terminal_follows_the_answer(environment):
    backup_path = create_external_backup(environment)
    write_note(environment, "After.")

    for answer, expected_texts in ((b"n\n", ["After."]), (b"y\n", [])):
        controller_descriptor, terminal_descriptor = pty.openpty()
        environment.cleanup.callback(os.close, controller_descriptor)
        environment.cleanup.callback(os.close, terminal_descriptor)
        os.write(controller_descriptor, answer)
        command = [SIDECAR_EXECUTABLE.with_stem("ncp"), "restore", backup_path]
        process = subprocess.run(command, env=environment.variables, stdin=terminal_descriptor, capture_output=True)
        assert b"1 note" in process.stdout
        assert list_note_texts(environment) == expected_texts


@pytest.mark.parametrize("damage", ["intact", "corrupt", "deleted", "recreated"])
def test_erasures_and_revocations_survive_restore_of_external_backup(environment, damage):
    other_project = environment.create_directory()
    environment.run_cli_expecting_success("identity", "create", "--label", "alice")
    alice, bob = environment.start_agents("alice", "bob")
    alice.write_note("The kept note.")
    note_id = alice.write_note("The zebrafish note.")
    bob.write_note("The zebrafish chat.")
    write_note(environment, "The zebrafish project.", cwd=other_project)
    alice.send_whisper("carol", "The zebrafish message.")
    (message,) = environment.export_records(kind="message")
    (bob_chat,) = [chat for chat in environment.export_records(kind="chat") if chat["agent"] == "bob"]
    backup_path = create_external_backup(environment)
    for arguments in ([note_id], [message["id"]], [bob_chat["address"]], ["--project", other_project]):
        environment.run_cli_expecting_success("forget", *arguments, "--yes")
    environment.run_cli_expecting_success("identity", "revoke", "alice")
    damage_store(environment, damage)

    environment.run_cli_expecting_success("restore", backup_path, "--yes")

    assert b"zebrafish" not in read_home_files(environment)
    (note,) = environment.export_records("--all", kind="note")
    assert (note["content"], note["signer"]) == ("The kept note.", None)
    assert environment.export_records("--all", kind="identity")[0]["revoked_at"]


def test_erasure_survives_replacement_of_the_store_file_by_hand(environment):
    note_id = write_note(environment, "Erased.")
    backup_path = create_external_backup(environment)
    environment.run_cli_expecting_success("forget", note_id, "--yes")
    damage_store(environment, "deleted")
    environment.home.store_file.parent.mkdir()
    shutil.copy(backup_path, environment.home.store_file)

    assert list_note_texts(environment) == []


def test_sentence_that_was_written_again_after_its_erasure_is_kept(environment):
    agent = environment.start_agent("agent")
    agent.write_note("The limit is 100.", chunk_id="c1")
    environment.run_cli_expecting_success("forget", "c1", "--yes")
    agent.write_note("The limit is 100.", chunk_id="c1")

    environment.run_cli_expecting_success("restore", create_external_backup(environment), "--yes")

    assert list_note_texts(environment) == ["The limit is 100."]


@pytest.mark.parametrize("options", [[], ["--project"]], ids=["store", "project"])
def test_acknowledged_and_answered_messages_are_not_delivered_again(environment, options):
    alice, bob = environment.start_agents("alice", "bob")
    alice.send_whisper("bob", "Drop the table.", type="request")
    alice.send_ask("bob")
    alice.send_whisper("carol", "Still unread.")
    backup_path = create_external_backup(environment)
    bob.reply_to_next_ask()

    environment.run_cli_expecting_success("restore", backup_path, *options, "--yes")

    assert "from:alice" not in bob.read_inbox()
    assert [ask["outcome"] for ask in environment.export_records(kind="ask")] == ["answered"]
    assert "Still unread." in environment.start_agent("carol").read_inbox()


def test_project_restore_keeps_later_writes_of_other_projects(environment):
    other_project = environment.create_directory()
    write_note(environment, "Before.")
    erased_id = write_note(environment, "Erased.")
    backup_path = create_external_backup(environment)
    environment.run_cli_expecting_success("forget", erased_id, "--yes")
    write_note(environment, "After.")
    write_note(environment, "After, elsewhere.", cwd=other_project)
    environment.run_cli_expecting_success("remember", "--global", "After, everywhere.")

    result = environment.run_cli_json("restore", backup_path, "--project", environment.project, "--yes")

    assert [change["lost"] for change in result["changes"]] == [{"notes": 1}]
    assert list_note_texts(environment, "--all") == ["After, elsewhere.", "After, everywhere.", "Before."]
    error_code = environment.get_cli_error_code("restore", backup_path, "--project", other_project, "--yes")
    assert error_code == "project_not_found"
    assert [backup["kind"] for backup in environment.run_cli_json("backup", "--list")["backups"]] == ["before-restore"]


def test_project_restore_into_new_store_recovers_every_kind_of_record(environment):
    def list_records():
        records = environment.export_records()
        return sorted(json.dumps(record) for record in records if record["kind"] not in ("chat", "counter"))

    note_id, _ = populate_store(environment)
    expected_records = list_records()
    backup_path = create_external_backup(environment)
    damage_store(environment, "deleted")
    write_note(environment, "This takes the first row ids.", cwd=environment.create_directory())

    environment.run_cli_expecting_success("restore", "--project", backup_path, "--yes")

    assert list_records() == expected_records
    assert environment.query_rows("PRAGMA foreign_key_check") == []
    assert note_id in parse_note_ids(environment.run_cli_expecting_success("recall", "pool"))


def test_project_is_restored_from_format_1_backup(environment):
    backup_path = release_fixtures.extract_store(environment.root_directory / "backup.db", environment)
    release_fixtures.install_home_files(environment)
    write_note(environment, "After, elsewhere.", cwd=environment.create_directory())

    environment.run_cli_expecting_success("restore", backup_path, "--project", "--yes")

    assert "outage" in parse_note_ids(environment.run_cli_expecting_success("recall", "checkout outage"))
    assert "After, elsewhere." in list_note_texts(environment, "--all")
    assert environment.query_rows("PRAGMA foreign_key_check") == []


def test_project_restore_over_corrupt_store_is_refused(environment):
    write_note(environment, "Before.")
    backup_path = create_external_backup(environment)
    damage_store(environment, "corrupt")

    assert environment.get_cli_error_code("restore", backup_path, "--project", "--yes") == "store_corrupt"
    assert environment.run_cli_json("restore", backup_path, "--dry-run")["changes"] is None


@pytest.mark.parametrize("options", [[], ["--project"]], ids=["store", "project"])
def test_moved_repository_is_restored_and_its_successor_stays_empty(environment, options):
    GitRepository.create_with_files(environment, {"a.py": "A = 1\n"})
    write_note(environment, "Before.")
    backup_path = create_external_backup(environment)
    old_path = environment.project
    environment.project = old_path.rename(environment.root_directory / "moved")
    write_note(environment, "After.")
    old_path.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=old_path, env=environment.variables, check=True)

    environment.run_cli_expecting_success("restore", backup_path, *options, "--yes")

    assert list_note_texts(environment, "--cwd", old_path) == []
    assert list_note_texts(environment) == ["Before."]
