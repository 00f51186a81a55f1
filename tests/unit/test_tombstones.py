"""Tombstones, and their application to a copy of the store that preceded them."""

import contextlib

import pytest

from ncp_broker.identity import registry
from ncp_broker.services import identities, tombstone_replay
from ncp_broker.store import backups, erasure, projects, tombstone_file, tombstones
from ncp_broker.store.connection import open_writer
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget
from ncp_broker.store.permanent_erasure import erase_target_permanently
from ncp_broker.store.tombstones import RecordKey, Tombstone, TombstoneKind
from tests.support.store_rows import insert_note, list_note_ids


@pytest.fixture
def copy_store(home, clock, tmp_path):
    """Return a function that copies the store, and returns a connection to the copy."""
    with contextlib.ExitStack() as connections:

        def copy_store(name="copy.db"):
            backups.copy_database(home.store_file, tmp_path / name)
            return connections.enter_context(contextlib.closing(open_writer(tmp_path / name, clock)))

        yield copy_store


@pytest.fixture
def erase(db, home):
    def erase(kind, root, name=""):
        with erasure.open_erasure_transaction(db, home):
            erase_target_permanently(db, ErasureTarget(kind, root, name))
        tombstone_file.append_missing_tombstones(home.tombstone_file, tombstones.list_tombstones(db))

    return erase


def test_note_is_erased_from_earlier_copy(db, home, copy_store, erase):
    insert_note(db, "/a", "erased")
    insert_note(db, "/a", "kept")
    copy = copy_store()
    erase(ErasureKind.NOTE, "/a", "erased")
    tombstone_replay.replay_tombstone_file(copy, home)
    assert list_note_ids(copy, "/a") == ["kept"]
    assert b"erased" not in home.tombstone_file.read_bytes()


def test_later_note_with_same_id_and_text_is_not_erased(db, clock, erase):
    project_id = projects.register_project(db, "/a")
    insert_note(db, "/a", "c1")
    erased_key = RecordKey.from_columns(TombstoneKind.NOTE, "c1", "", clock())
    erase(ErasureKind.NOTE, "/a", "c1")
    clock.advance_time(seconds=1)
    assert tombstones.is_record_erased(db, project_id, erased_key)
    assert tombstones.is_record_erased(db, project_id, erased_key._replace(name="c1#000000000"))
    later_key = RecordKey.from_columns(TombstoneKind.NOTE, "c1", "", clock())
    assert not tombstones.is_record_erased(db, project_id, later_key)


def test_imported_copy_in_another_project_is_kept(db, home, copy_store, erase):
    insert_note(db, "/a", "c1")
    insert_note(db, "/b", "c1")
    copy = copy_store()
    erase(ErasureKind.NOTE, "/a", "c1")
    tombstone_replay.replay_tombstone_file(copy, home)
    assert list_note_ids(copy, "/a") == []
    assert list_note_ids(copy, "/b") == ["c1"]


def test_project_is_erased_only_from_copies_that_preceded_the_erasure(db, home, copy_store, erase):
    insert_note(db, "/a", "before")
    earlier_copy = copy_store("earlier.db")
    erase(ErasureKind.PROJECT, "/a")
    insert_note(db, "/a", "after")
    later_copy = copy_store("later.db")
    tombstone_replay.replay_tombstone_file(earlier_copy, home)
    tombstone_replay.replay_tombstone_file(later_copy, home)
    assert list_note_ids(earlier_copy, "/a") == []
    assert list_note_ids(later_copy, "/a") == ["after"]


def test_identity_that_the_copy_lacks_is_inserted_as_revoked(db, home, clock, copy_store):
    copy = copy_store()
    identity = identities.create_identity(db, home.key_directory, "signer")
    identities.revoke_identity(db, identity.id, clock())
    tombstone_file.append_missing_tombstones(home.tombstone_file, tombstones.list_tombstones(db))
    tombstone_replay.replay_tombstone_file(copy, home)
    assert registry.require_identity(copy, "signer").revoked_at == clock()


def test_truncated_line_does_not_hide_later_tombstones(home):
    home.tombstone_file.write_text('{"kind": "no')
    tombstone = Tombstone(TombstoneKind.NOTE, "00", 1.0)
    tombstone_file.append_missing_tombstones(home.tombstone_file, [tombstone])
    assert tombstone_file.read_tombstones(home.tombstone_file) == [tombstone]
