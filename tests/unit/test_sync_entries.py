"""The entries that a shared project's changes produce, and the handling of entries about erased records."""

import pytest

from ncp_broker.notes import note_records, note_writer
from ncp_broker.settings import Settings
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget, erase_target
from ncp_broker.store.permanent_erasure import erase_target_permanently
from ncp_broker.sync import incoming, outbox, outgoing, shared_erasures, shared_projects
from ncp_broker.sync.entries import LogEntry, LogPage, build_entry_subject
from ncp_broker.sync.shared_projects import LogCursor
from ncp_sidecar import jsonrpc
from tests.unit.imported_records import import_note

LOCAL_MACHINE_ID = "local"
MESSAGE_ID = "m000000000000001"


@pytest.fixture
def project_id(db, location):
    outbox.start_full_sync(db, location.project_id)
    return location.project_id


def drain_outbox(db, project_id):
    batch = outgoing.build_outgoing_batch(db, project_id, LOCAL_MACHINE_ID)
    outbox.delete_sent_changes(db, project_id, batch.last_outbox_seq)
    return batch.entries


def apply_remote_entries(db, project_id, *entries):
    read_entries = [
        entry._replace(body=jsonrpc.decode_frame(entry.body_json.encode()), machine_id="remote") for entry in entries
    ]
    parsed_entries = incoming.parse_log_page(LogPage(read_entries, LogCursor(), machines=[]), LOCAL_MACHINE_ID)
    with db.open_transaction():
        incoming.apply_entries(db, project_id, Settings(), parsed_entries)


def delete_note(db, location, erase):
    db.pragma("foreign_keys", False)
    with db:
        erase(db, ErasureTarget(ErasureKind.NOTE, location.project.root, "n1"))


@pytest.mark.parametrize(
    ("path", "is_sent"),
    [
        *[(path, True) for path in ("src/a.py:3", "a:1", "a..b/c.py", "..hidden", "pages/[...slug].ts")],
        *[(path, False) for path in ("/home/a", "~/a", "../a", "a/../../b", "C:/a", r"\\host\a", "file:/home/a")],
    ],
)
def test_only_paths_inside_the_project_are_sent(db, project_id, path, is_sent):
    import_note(db, project_id, "n1", files=[path])

    (entry,) = drain_outbox(db, project_id)

    assert entry.body["files"] == ([path] if is_sent else [])


def test_a_repeat_is_sent_without_content_and_never_rewinds_the_note(db, project_id):
    import_note(db, project_id, "n1")
    drain_outbox(db, project_id)
    note = note_records.get_note_in_pipeline(db, project_id, "", "n1")

    note_writer.set_note_refreshed_at(db, note.seq, note.created_at + 10)
    (repeat,) = drain_outbox(db, project_id)
    assert repeat.kind == "repeat"
    assert "content" not in repeat.body

    later_repeat = repeat._replace(body=repeat.body | {"refreshed_at": note.created_at + 20})
    apply_remote_entries(db, project_id, later_repeat, repeat)
    assert db.execute("SELECT refreshed_at FROM notes").get == note.created_at + 20
    assert not drain_outbox(db, project_id)

    outbox.start_full_sync(db, project_id)
    assert [entry.kind for entry in drain_outbox(db, project_id)] == ["note", "repeat"]


def test_an_invalid_repeat_is_rejected(db, project_id):
    apply_remote_entries(db, project_id, LogEntry("repeat", {"note": ["", "n1", 1], "refreshed_at": "never"}))

    assert shared_projects.get_rejection_summary(db, project_id).rejected_count == 1


@pytest.mark.parametrize(
    ("erase", "expected_note_count", "expected_kinds"),
    [(erase_target_permanently, 0, ["erasure"]), (erase_target, 1, [])],
    ids=["forgotten", "cleared"],
)
def test_a_note_deleted_while_unshared_is_erased_from_the_log_only_if_it_was_forgotten(
    db, location, project_id, erase, expected_note_count, expected_kinds
):
    import_note(db, project_id, "n1")
    (note_entry,) = drain_outbox(db, project_id)
    outbox.stop_sharing_project(db, project_id)
    delete_note(db, location, erase)
    outbox.start_full_sync(db, project_id)
    assert not drain_outbox(db, project_id)

    apply_remote_entries(db, project_id, note_entry)

    assert db.execute("SELECT count(*) FROM notes").get == expected_note_count
    assert [entry.kind for entry in drain_outbox(db, project_id)] == expected_kinds


def test_an_erasure_that_was_unsent_at_leaving_is_sent_by_the_next_join(db, location, project_id):
    import_note(db, project_id, "n1")
    (note_entry,) = drain_outbox(db, project_id)
    delete_note(db, location, erase_target_permanently)

    outbox.stop_sharing_project(db, project_id)
    outbox.start_full_sync(db, project_id)

    assert [(entry.kind, entry.subject) for entry in drain_outbox(db, project_id)] == [("erasure", note_entry.subject)]


def test_a_resent_message_erasure_names_the_machine_that_made_it(db, project_id):
    apply_remote_entries(db, project_id, LogEntry("erasure", {"message": [MESSAGE_ID]}))
    assert not drain_outbox(db, project_id)

    outbox.start_full_sync(db, project_id)

    (entry,) = drain_outbox(db, project_id)
    assert entry.body == {"message": [MESSAGE_ID], "machine": "remote"}
    assert entry.subject == build_entry_subject("message", MESSAGE_ID, "remote")


def test_a_message_that_was_cleared_without_a_tombstone_is_not_erased_elsewhere(db, project_id):
    shared_erasures.insert_shared_erasure(db, project_id, ["message", MESSAGE_ID])

    outbox.start_full_sync(db, project_id)

    assert not drain_outbox(db, project_id)
