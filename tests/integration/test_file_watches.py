"""File watches on claimed paths and on the paths in `ncp_inbox(watch=...)`."""

import os
import shutil
from pathlib import Path

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat, install_fake_codex
from tests.support.git_repository import GitRepository
from tests.support.result_checks import EMPTY_INBOX_TEXT


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(
        shared_environment, {"src/a.py": "a\n", "src/b.ts": "b\n", "docs/x.md": "x\n", ".gitignore": "*.log\n"}
    )


def assert_unattributed_change(inbox, path):
    """Assert that `inbox` has a notice that lists only `path` and attributes the change to no chat."""
    assert f"NCP saw: {path}. " in inbox


def assert_changes_are_reported(repository, holder, path):
    """Change `path` several times, because the initial scan of a watch can detect the first change."""
    for index in range(4):
        repository.write_file(path, str(index))
        assert path in holder.read_inbox(wait_seconds=30)


def delete_open_directory(environment, directory):
    """Delete `directory` while it is open, as under a shell. inotify then reports no deletion to its watch."""
    environment.cleanup.callback(os.close, os.open(directory, os.O_RDONLY))
    shutil.rmtree(directory)


def move_directory(environment, directory):
    directory.rename(environment.create_directory() / "old")


def count_inotify_watches(process):
    return sum(path.read_text().count("inotify wd") for path in Path(f"/proc/{process.pid}/fdinfo").iterdir())


def test_holder_is_notified_of_all_changes_except_its_own(shared_environment, repository):
    holder = FakeHostChat(shared_environment)
    editor = FakeHostChat(shared_environment, "codex")
    holder.call_tool("ncp_claim", paths=["src", "docs/new.md"])

    holder.edit_file("src/a.py")
    holder.run_shell_tool("echo x > src/b.ts", execute=True)
    for ignored_path in ("src/out.log", "src/node_modules/x/i.js", "src/.a.py.swp", "docs/x.md"):
        repository.write_file(ignored_path, "ignored")
    repository.write_file("src/deep/er/c.py", "by the user")
    assert_unattributed_change(holder.call_tool("ncp_inbox", wait_seconds=30), "src/deep/er/c.py")

    repository.replace_file_atomically("src/deep/er/c.py", "replaced")
    assert "src/deep/er/c.py" in holder.call_tool("ncp_inbox", wait_seconds=30)

    assert editor.edit_file("docs/new.md")  # The first attempt is denied, and the retry is allowed.
    assert not editor.edit_file("docs/new.md")
    wait_until(lambda: f"{editor.address}: docs/new.md" in holder.call_tool("ncp_inbox", wait_seconds=30))


def test_watch_fires_once_when_file_is_created_or_changed(shared_environment, repository):
    agent = shared_environment.start_agent("watcher")

    result = agent.read_inbox(watch=["out/deep/done.log", "docs/*.md"])
    assert result == f"watching paths:out/deep/done.log,docs/*.md no_file_yet:out/deep/done.log\n{EMPTY_INBOX_TEXT}"

    repository.write_file("out/deep/done.log", "")
    assert "changed: out/deep/done.log." in agent.read_inbox(wait_seconds=30)

    repository.write_file("out/deep/done.log", "again")
    shutil.rmtree(repository.path / "docs")
    inbox = agent.read_inbox(wait_seconds=30)
    assert "changed: docs/x.md." in inbox
    assert "done.log" not in inbox


@pytest.mark.parametrize(
    ("path", "expected_code", "expected_value"),
    [
        ("node_modules/a", ErrorCode.INVALID_ARGUMENT, ".git"),
        ("/etc/passwd", ErrorCode.PATH_OUTSIDE_PROJECT, "/etc/passwd"),
        ("port:1", ErrorCode.INVALID_ARGUMENT, "ncp_claim"),
    ],
)
def test_invalid_watch_is_refused(shared_environment, repository, path, expected_code, expected_value):
    refusal = shared_environment.start_agent("watcher").get_refusal("ncp_inbox", watch=[path])

    assert refusal.code == expected_code
    assert expected_value in refusal.message


def test_nearest_gitignore_determines_ignored_files(shared_environment, repository):
    repository.write_file("src/.gitignore", "/web/gen/\n!keep.log\n")
    repository.write_file("src/web/ui/.gitignore", "*.css\n")
    holder = shared_environment.start_agent("holder")
    holder.claim_paths("src/web")

    for ignored_path in ("src/web/gen/api.ts", "src/web/ui/site.css", "src/web/out.log"):
        repository.write_file(ignored_path, "ignored")

    for path in ("src/web/keep.log", "src/web/site.css", "src/web/ui/gen/api.ts"):
        repository.replace_file_atomically(path, "changed")
        assert_unattributed_change(holder.read_inbox(wait_seconds=30), path)


def test_nested_worktree_is_not_watched(shared_environment, repository):
    holder = shared_environment.start_agent("holder")
    holder.claim_paths("*.py")

    repository.run_git("worktree", "add", "--quiet", ".claude/worktrees/w")
    repository.write_file(".claude/worktrees/w/src/a.py", "nested")
    repository.write_file("src/a.py", "outer")

    assert_unattributed_change(holder.read_inbox(wait_seconds=30), "src/a.py")


def test_chat_is_notified_when_directory_exceeds_scan_limits(shared_environment, repository):
    holder, watcher = shared_environment.start_agents("holder", "watcher")
    holder.claim_paths("src")
    watcher.read_inbox(watch=["src/**/*.md"])

    for index in range(600):
        (repository.path / f"src/gen/{index}").mkdir(parents=True)

    assert "src/ has grown past 5,000 entries or 500 " in holder.read_inbox(wait_seconds=30)
    assert "src/**/*.md has grown past" in watcher.read_inbox(wait_seconds=30)


def test_repeatedly_recreated_directory_stays_watched(shared_environment, repository):
    holder = shared_environment.start_agent("holder")
    holder.claim_paths("src/a.py")

    for index in range(20):
        shutil.rmtree(repository.path / "src")
        repository.write_file("src/a.py", str(index))
        assert "src/a.py" in holder.read_inbox(wait_seconds=30)


@pytest.mark.parametrize("directory", ["app/src", "app"])
@pytest.mark.parametrize("remove_directory", [delete_open_directory, move_directory])
def test_file_stays_watched_after_ancestor_directory_is_replaced(environment, remove_directory, directory):
    repository = GitRepository.create_with_files(environment, {"app/src/a.py": ""})
    holder = environment.start_agent("holder")
    holder.claim_paths("app/src/a.py")
    assert_changes_are_reported(repository, holder, "app/src/a.py")

    remove_directory(environment, repository.path / directory)

    assert_changes_are_reported(repository, holder, "app/src/a.py")


def test_file_stays_watched_after_worktree_is_moved_and_restored(environment):
    repository = GitRepository.create_with_files(environment, {"src/a.py": ""})
    holder = environment.start_agent("holder")
    holder.claim_paths("src/a.py")
    assert_changes_are_reported(repository, holder, "src/a.py")

    moved_path = repository.path.rename(environment.create_directory() / "moved")
    holder.call_tool("ncp_peers")  # a call reveals the repository's new path
    assert_changes_are_reported(GitRepository(environment, moved_path), holder, "src/a.py")

    moved_path.rename(repository.path)
    holder.call_tool("ncp_peers")
    assert_changes_are_reported(repository, holder, "src/a.py")


def test_release_wakes_chat_and_watch_wakes_it_after_broker_restart(environment):
    wake_listener = install_fake_codex(environment)
    chat = FakeHostChat(environment, "codex")
    holder = environment.start_agent("holder")
    holder.claim_paths("db:test")
    chat.call_tool("ncp_claim", paths=["db:test"])
    chat.call_tool("ncp_inbox", watch=["done.txt"])
    chat.complete_turn()

    holder.claim_paths("db:test", release=True)
    assert "[NCP:TURN]" in wake_listener.receive_text()
    assert "no longer holds db:test" in chat.call_tool("ncp_inbox")

    chat.complete_turn()
    environment.run_cli_expecting_success("stop")
    (environment.project / "done.txt").touch()
    environment.get_status()  # Starts the broker.
    assert "[NCP:TURN]" in wake_listener.receive_text()
    assert "changed: done.txt" in chat.call_tool("ncp_inbox")


def test_only_required_directories_are_watched(environment):
    repository = GitRepository.create_with_files(environment, {"src/a.py": ""})
    agent = environment.start_agent("holder")
    for index in range(600):
        repository.write_file(f"src/node_modules/m{index}/i.js", "")
        repository.write_file(f"wide/w{index}/i.js", "")
    broker_process = environment.get_broker_process()

    agent.claim_paths("src", "wide/w1/i.js")
    repository.write_file("src/a.py", "changed")

    assert "src/a.py" in agent.read_inbox(wait_seconds=30)
    assert count_inotify_watches(broker_process) <= 5  # NCP_HOME, the project root, src, wide and wide/w1
    assert "5,000 entries" in agent.claim_paths("wide")
    assert agent.get_error_code("ncp_inbox", watch=["wide"]) == ErrorCode.LIMIT_EXCEEDED
