"""The restoration of one project, in process."""

import contextlib

import pytest

from ncp_broker.restore import restorer
from ncp_broker.restore.restorer import RestoreRequest
from ncp_broker.services.erasure import ErasureService
from ncp_broker.store import backups, erasure, project_merge, projects
from ncp_broker.store.connection import open_writer
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget, erase_target
from tests.support.store_rows import insert_note, insert_record, list_note_ids


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "backup.db"


@pytest.fixture
def back_up(home, backup_path):
    return lambda: backups.copy_database(home.store_file, backup_path)


@pytest.fixture
def restore(db, home, backup_path):
    """Return a function that restores the project at `root`, or the whole store, and opens the result."""
    home.path.chmod(0o700)
    with contextlib.ExitStack() as connections:

        def restore(root=None):
            db.close()
            restorer.restore_backup(home, RestoreRequest(backup_path, root))
            restored = connections.enter_context(contextlib.closing(open_writer(home.store_file)))
            assert restored.execute("PRAGMA foreign_key_check").fetchall() == []
            return restored

        yield restore


def clear_notes(db, home, root):
    with erasure.open_erasure_transaction(db, home):
        erase_target(db, ErasureTarget(ErasureKind.ALL_NOTES, root))


def search_note_ids(db, word):
    sql = """
        SELECT n.id FROM passage_terms(?) t JOIN passages p ON p.id = t.rowid JOIN notes n ON n.seq = p.note
    """
    return [note_id for (note_id,) in db.execute(sql, (word,))]


def test_cleared_note_replaces_later_note_with_the_same_id(db, home, clock, back_up, restore):
    insert_note(db, "/a", "c1", content="The original walrus.")
    back_up()
    clear_notes(db, home, "/a")
    clock.advance_time(seconds=1)
    insert_note(db, "/a", "c1", content="The later penguin.")

    restored = restore("/a")

    assert search_note_ids(restored, "walrus") == ["c1"]
    assert restored.execute("SELECT rowid FROM passage_terms('penguin')").fetchall() == []


def test_later_correction_is_undone_and_reference_from_another_scope_is_kept(db, back_up, restore):
    insert_note(db, "/a", "old")
    back_up()
    insert_note(db, "/a", "new")
    insert_note(db, None, "global")
    insert_record(db, "edge", src=["/a", "", "new"], type="supersedes", dst=["/a", "", "old"])
    insert_record(db, "edge", src=[None, "", "global"], type="supports", dst=["/a", "", "old"])

    restored = restore("/a")

    assert list_note_ids(restored, "/a") == ["old"]
    assert restored.execute("SELECT type FROM edges").fetchall() == [("supports",)]


def test_table_that_the_code_does_not_name_is_restored(db, back_up, restore):
    db.execute("CREATE TABLE note_labels (note INTEGER NOT NULL REFERENCES notes, label TEXT NOT NULL) STRICT")
    insert_note(db, "/a", "a1")
    insert_note(db, "/b", "b1")
    db.execute("INSERT INTO note_labels SELECT seq, 'before' FROM notes")
    back_up()
    db.execute("UPDATE note_labels SET label = 'after'")

    restored = restore("/a")

    sql = "SELECT id, label FROM note_labels JOIN notes ON seq = note ORDER BY id"
    assert restored.execute(sql).fetchall() == [("a1", "before"), ("b1", "after")]


@pytest.mark.parametrize("root", ["/moved", None], ids=["project", "store"])
def test_moved_project_is_restored_at_its_current_root(db, back_up, restore, root):
    insert_note(db, "/a", "before")
    back_up()
    projects.set_project_root(db, projects.find_project_id(db, "/a"), "/moved")
    insert_note(db, "/moved", "after")
    insert_note(db, "/a", "unrelated")

    restored = restore(root)

    assert list_note_ids(restored, "/moved") == ["before"]
    assert list_note_ids(restored, "/a") == (["unrelated"] if root else [])


@pytest.mark.parametrize("root", ["/b", None], ids=["project", "store"])
def test_projects_that_were_merged_after_the_backup_stay_merged(db, back_up, restore, root):
    insert_note(db, "/a", "a1")
    insert_note(db, "/b", "b1")
    back_up()
    project_merge.merge_project_rows(db, projects.find_project_id(db, "/a"), projects.find_project_id(db, "/b"))
    insert_note(db, "/b", "after")

    restored = restore(root)

    assert [root for _id, root in projects.list_projects(restored)] == ["/b"]
    assert list_note_ids(restored, "/b") == ["a1", "b1"]


@pytest.mark.anyio
async def test_backup_before_clear_is_named_after_that_operation(db, home, store):
    project_id = projects.register_project(db, "/a")

    await ErasureService(home, store, lambda passage_ids: None).clear_records(project_id, "/a", "turns", ("client", 1))

    (backup,) = backups.list_backups(home)
    assert backup.kind == "before-clear-turns"
    assert backups.find_latest_backup(home) == backup.path
