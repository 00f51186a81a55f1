"""`ChatLocator` on a real store, with repositories that consist of git's pointer files."""

import asyncio

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.services.call_attribution import CallOrigin
from ncp_broker.services.chat_location import ChatLocator, DirectoryReport


@pytest.fixture
def worktree(location, tmp_path):
    """Make the project a repository, and return the path of a linked worktree."""
    git_directory = location.project.worktree / ".git"
    (git_directory / "worktrees/fix").mkdir(parents=True)
    (git_directory / "HEAD").write_text("ref: refs/heads/main\n")
    (git_directory / "worktrees/fix/commondir").write_text("../..\n")
    directory = tmp_path.resolve() / "fix"
    (directory / "src").mkdir(parents=True)
    (directory / ".git").write_text(f"gitdir: {git_directory}/worktrees/fix\n")
    return directory


def record_directory(locator, chat_key, directory, reported_at=1, *, is_late=False, parent_key=""):
    asyncio.run(locator.record_directory(DirectoryReport(chat_key, str(directory), reported_at, is_late), parent_key))


def test_only_change_of_worktree_is_written(db, store, location, create_chat, worktree):
    chat = create_chat("claude")
    locator = ChatLocator(store)
    written_directories = []

    for directory in (location.project.worktree, worktree, worktree, worktree / "src", worktree.parent, "relative"):
        version = db.pragma("data_version")
        record_directory(locator, chat.key, directory)
        if db.pragma("data_version") != version:
            written_directories.append(directory)

    assert written_directories == [worktree]
    assert chat_records.get_chat_by_id(db, chat.id).working_directory == worktree.as_uri()
    assert locator.locate_call(location, CallOrigin(chat_key=chat.key)).get_base_directory() == worktree / "src"


def test_late_event_does_not_undo_newer_one(store, location, create_chat, worktree):
    chat = create_chat("claude")
    locator = ChatLocator(store)

    record_directory(locator, chat.key, worktree, 2)
    record_directory(locator, chat.key, location.project.worktree, 1, is_late=True)

    assert locator.locate_call(location, CallOrigin(chat_key=chat.key)).project.worktree == worktree


def test_subagent_without_events_works_where_its_parent_does(store, location, create_chat, worktree):
    chat = create_chat("claude")
    locator = ChatLocator(store)

    record_directory(locator, chat.key, worktree)

    origin = CallOrigin(chat_key=chat.key, subagent_key=f"{chat.key}/a1")
    assert locator.locate_call(location, origin).project.worktree == worktree


def test_worktree_of_subagent_is_restored_from_store(store, location, create_chat, worktree):
    chat = create_chat("claude")
    origin = CallOrigin(chat_key=chat.key, subagent_key=f"{chat.key}/a1")
    record_directory(ChatLocator(store), origin.subagent_key, worktree, parent_key=chat.key)

    locator = ChatLocator(store)

    assert locator.locate_call(location, origin).project.worktree == worktree
    assert locator.locate_call(location, CallOrigin(chat_key=chat.key)) == location
