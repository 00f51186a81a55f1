"""The sharing of a project whose repository is moved or replaced, and of two projects that are merged."""

import shutil

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.git_repository import GitRepository


def test_sharing_follows_a_renamed_repository_and_not_its_path(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    desktop = sync_cluster.add_machine("desktop")
    old_path = laptop.project
    GitRepository.create_with_files(laptop.environment, {"a.py": "a\n"})
    assert laptop.get_sync_status()["is_shared"]
    new_path = old_path.rename(old_path.with_name("renamed"))
    old_path.mkdir()
    GitRepository(laptop.environment).run_git("init", "--quiet")

    laptop.run_cli_expecting_success("remember", "A private note.")
    assert not laptop.get_sync_status()["is_shared"]
    laptop.run_cli_expecting_success("stop")
    laptop.environment.project = new_path
    laptop.run_cli_expecting_success("remember", "A shared note.")

    sync_cluster.wait_until_synced()
    assert list(desktop.list_note_texts()) == ["A shared note."]
    assert "private" not in sync_cluster.read_log_text()


@pytest.mark.parametrize("should_share", [False, True])
def test_a_merge_inherits_sharing_only_with_consent(sync_cluster, should_share):
    laptop = sync_cluster.add_machine("laptop")
    desktop = sync_cluster.add_machine("desktop")
    laptop.run_cli_expecting_success("remember", "A shared note.")
    sync_cluster.wait_until_synced()
    shutil.rmtree(laptop.project)
    laptop.project.mkdir()
    laptop.run_cli_expecting_success("remember", "A private note.")
    (earlier_project,) = laptop.get_status()["earlier_projects"]

    options = ["--share"] if should_share else []
    laptop.run_cli_expecting_success("project", "merge", earlier_project["project"], "--yes", *options)

    assert laptop.get_sync_status()["is_shared"] == should_share
    assert laptop.get_status()["notes"] == 2
    if should_share:
        sync_cluster.wait_until_synced()
    assert len(desktop.list_note_texts()) == 1 + should_share


def test_a_merge_into_a_shared_project_requires_consent(sync_cluster):
    laptop = sync_cluster.add_machine("laptop")
    other_path = laptop.create_directory()
    laptop.run_cli_expecting_success("remember", "A private note.", cwd=other_path)
    assert laptop.get_cli_error_code("project", "merge", other_path, "--yes") == ErrorCode.CONFIRMATION_REQUIRED
    assert laptop.get_status()["notes"] == 0

    laptop.run_cli_expecting_success("project", "merge", other_path, "--yes", "--share")

    sync_cluster.wait_until_synced()
    assert "A private note." in sync_cluster.read_log_text()
