"""The erasure service: what it deletes from the store and its backups, and what it does afterwards."""

import asyncio
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import ChatIdentity
from ncp_broker.services.erasure import ErasureService
from ncp_broker.services.erasure_resolution import ErasureRequest
from ncp_broker.store import backups
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget
from ncp_broker.sync import outbox
from ncp_sidecar.errors import ErrorCode, Refusal
from tests.unit.imported_records import import_edge, import_note

IDEMPOTENCY_KEY = ("client", 1)
PRIVATE_TEXT = "The launch is in Ouagadougou"


@pytest.fixture
def service(home, store):
    return ErasureService(home, store, remove_indexed_passages=Mock())


@pytest.fixture
def backup_path(db, home, location):
    """Return a backup of a store that has the note "private"."""
    import_note(db, location.project_id, "private", content=PRIVATE_TEXT)
    path = backups.create_backup_path(home, "store")
    backups.copy_database(home.store_file, path)
    assert has_private_text(path)
    return path


def erase_records(service, request, delete_transcript_indexes=lambda: None):
    return asyncio.run(service.erase_records(request, IDEMPOTENCY_KEY, delete_transcript_indexes, AsyncMock()))


def has_private_text(*paths):
    return any(PRIVATE_TEXT.encode() in path.read_bytes() for path in paths)


def list_note_ids(db):
    return [note_id for (note_id,) in db.execute("SELECT id FROM notes ORDER BY seq")]


def test_an_erased_note_leaves_no_bytes_in_the_store_or_its_backups(service, home, location, backup_path):
    result = erase_records(service, ErasureRequest(location, name="chunk:private"))

    assert result.summary.row_counts == {"notes": 1}
    assert result.cleaned_backup_count == 1
    assert not has_private_text(backup_path, home.store_file, Path(f"{home.store_file}-wal"))
    assert not home.pending_scrub_marker.exists()
    service.remove_indexed_passages.assert_called_once_with([1])


def test_a_resent_request_gets_the_stored_result(service, location, backup_path):
    request = ErasureRequest(location, name="private")
    assert erase_records(service, request) == erase_records(service, request)


def test_a_preview_reports_the_restored_notes_and_changes_nothing(service, db, location):
    import_note(db, location.project_id, "old")
    import_note(db, location.project_id, "new")
    import_edge(db, location.project_id, "new", "supersedes", "old")
    outbox.start_full_sync(db, location.project_id)

    preview = asyncio.run(service.preview_erasure(ErasureRequest(location, name="new")))

    assert preview.summary.restored_note_ids == ["old"]
    assert preview.summary.is_replicated
    assert list_note_ids(db) == ["old", "new"]


def test_erasing_a_chat_deletes_the_transcript_indexes_and_its_id_is_not_reused(service, store, location, create_chat):
    delete_transcript_indexes = Mock()
    chat = create_chat("ada")

    result = erase_records(service, ErasureRequest(location, name=chat.address), delete_transcript_indexes)

    assert result.summary.kind == ErasureKind.CHAT
    delete_transcript_indexes.assert_called_once()
    identity = ChatIdentity("later", location.project_id, location.working_directory, "bob", "", "")
    assert asyncio.run(store.run_write_transaction(chat_records.create_chat, identity)).id > chat.id


@pytest.mark.parametrize(("name", "code"), [("c1", ErrorCode.AMBIGUOUS_NAME), ("c2", ErrorCode.RECORD_NOT_FOUND)])
def test_a_name_must_identify_one_record(service, db, location, name, code):
    for pipeline in ("first", "second"):
        import_note(db, location.project_id, "c1", pipeline_id=pipeline)

    with pytest.raises(Refusal) as error:
        erase_records(service, ErasureRequest(location, name=name))

    assert error.value.code == code
    assert list_note_ids(db) == ["c1", "c1"]


def test_clearing_keeps_the_notes_in_the_backups(service, db, location, backup_path):
    result = asyncio.run(service.clear_records(location.project_id, location.project.root, "notes", IDEMPOTENCY_KEY))

    assert result.row_count == 1
    assert list_note_ids(db) == []
    assert has_private_text(backup_path)
    assert has_private_text(Path(result.backup_path))
    service.remove_indexed_passages.assert_called_once_with([1])


def test_the_notes_of_a_shared_project_cannot_be_cleared(service, db, location):
    outbox.start_full_sync(db, location.project_id)

    with pytest.raises(Refusal) as error:
        asyncio.run(service.clear_records(location.project_id, location.project.root, "notes", IDEMPOTENCY_KEY))

    assert error.value.code == ErrorCode.ALREADY_SHARED


def test_a_replicated_erasure_cleans_the_backups_too(service, db, location, backup_path):
    asyncio.run(service.erase_replicated_targets([ErasureTarget(ErasureKind.NOTE, location.project.root, "private")]))

    assert list_note_ids(db) == []
    assert not has_private_text(backup_path)
    service.remove_indexed_passages.assert_called_once_with([1])
