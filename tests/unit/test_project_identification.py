"""Recognition of repositories and directories after moves, copies and replacements, on real git repositories."""

import asyncio
import os
import shutil
import subprocess

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.os_compat.file_ids import FileId
from ncp_broker.services import earlier_projects, project_resolution
from ncp_broker.store import projects
from ncp_broker.sync import shared_projects
from ncp_broker.worktree import fingerprints


class Workspace:
    """Creates repositories in a directory, and resolves them against a store."""

    def __init__(self, directory, store, db, runner):
        self.directory = directory
        self.db = db
        self._store = store
        self._runner = runner
        names = [f"GIT_{role}_{field}" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")]
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(directory)} | dict.fromkeys(names, "t@example.com")

    def run_git(self, name, *arguments):
        command = ["git", "-c", "protocol.file.allow=always", "-C", self.directory / name, *arguments]
        return subprocess.run(command, env=self._variables, check=True, capture_output=True, text=True).stdout.strip()

    def create_repository(self, name, commit_count=1):
        self.run_git(".", "init", "--initial-branch=main", name)
        for _index in range(commit_count):
            self.create_commit(name)

    def create_commit(self, name):
        self.run_git(name, "commit", "--allow-empty", "-m", os.urandom(8).hex())
        return self.run_git(name, "rev-parse", "HEAD")

    def clone_repository(self, source, name, *options):
        self.run_git(".", "clone", *options, (self.directory / source).as_uri(), name)

    def rename_directory(self, name, new_name):
        (self.directory / name).rename(self.directory / new_name)

    def copy_directory(self, name, new_name):
        shutil.copytree(self.directory / name, self.directory / new_name)

    def delete_directory(self, name):
        shutil.rmtree(self.directory / name)

    def resolve_location(self, name):
        uri = (self.directory / name).as_uri()
        resolution = project_resolution.resolve_project_location(self._store, uri, refresh_timeout_seconds=60)
        return self._runner.run(resolution)

    def get_project_id(self, name):
        return self.resolve_location(name).project_id

    def create_project(self, name):
        """Resolve `name`, and give its project a record, without which it is never suggested."""
        project_id = self.get_project_id(name)
        shared_projects.reset_shared_project(self.db, project_id)
        return project_id

    def list_earlier_ids(self, name):
        summaries = earlier_projects.list_earlier_projects(self.db, self.get_project_id(name))
        return [projects.find_project_id(self.db, summary.root) for summary in summaries]

    def register_release_project(self, name, commit=None):
        """Register a project as release 0.1.0 left it: by its path, and perhaps with a commit that a chat made."""
        project_id = projects.register_project(self.db, str(self.directory / name))
        if commit:
            chat = chat_records.get_or_create_user_chat(self.db, project_id)
            sql = "INSERT INTO commits (chat, hash, subject, committed_at) VALUES (?, ?, '', 0)"
            self.db.execute(sql, (chat.id, commit))
        return project_id


@pytest.fixture
def workspace(tmp_path, store, db):
    directory = tmp_path.resolve() / "workspace"
    directory.mkdir()
    with asyncio.Runner() as runner:
        yield Workspace(directory, store, db, runner)


@pytest.mark.parametrize("commit_count", [0, 1])
@pytest.mark.parametrize("is_copied", [False, True], ids=["renamed", "moved to another file system"])
@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")])
def test_a_moved_repository_keeps_its_project_and_its_successor_starts_another(
    workspace, commit_count, is_copied, order
):
    workspace.create_repository("old", commit_count)
    project_id = workspace.create_project("old")
    if is_copied:
        workspace.copy_directory("old", "new")
        workspace.delete_directory("old")
    else:
        workspace.rename_directory("old", "new")
    workspace.create_repository("old", commit_count)

    ids_by_name = {name: workspace.get_project_id(name) for name in order}

    assert ids_by_name["new"] == project_id != ids_by_name["old"]
    assert projects.get_project_root(workspace.db, project_id) == str(workspace.directory / "new")
    assert workspace.list_earlier_ids("old") == []


def test_two_clones_that_swap_paths_keep_their_projects(workspace):
    workspace.create_repository("remote")
    for name in "ab":
        workspace.clone_repository("remote", name)
    first_id, second_id = workspace.create_project("a"), workspace.create_project("b")
    assert first_id != second_id
    assert workspace.list_earlier_ids("b") == []
    for name, new_name in ("ac", "ba", "cb"):
        workspace.rename_directory(name, new_name)
    assert [workspace.get_project_id(name) for name in "ab"] == [second_id, first_id]


@pytest.mark.parametrize(("commit_count", "is_suggested"), [(0, True), (1, False)])
def test_a_repository_that_reuses_a_path_and_its_inodes_is_another_project(workspace, commit_count, is_suggested):
    workspace.create_repository("a")
    project_id = workspace.create_project("a")
    workspace.delete_directory("a")
    workspace.create_repository("a", commit_count)
    assert workspace.get_project_id("a") != project_id
    assert workspace.list_earlier_ids("a") == ([project_id] if is_suggested else [])


def test_without_birth_times_a_repository_is_still_tracked_and_distinguished(workspace, monkeypatch):
    monkeypatch.setattr(fingerprints, "read_file_id", lambda path: FileId(1, 0) if os.access(path, os.F_OK) else None)
    workspace.create_repository("a")
    project_id = workspace.create_project("a")
    workspace.rename_directory("a", "b")
    workspace.create_repository("a")
    assert workspace.get_project_id("a") != project_id == workspace.get_project_id("b")


@pytest.mark.parametrize("old_options", [(), ("--depth=1",)])
@pytest.mark.parametrize("new_options", [(), ("--depth=1",)])
def test_a_fresh_clone_keeps_the_project_even_after_another_repository_had_its_path(
    workspace, old_options, new_options
):
    workspace.create_repository("remote", 2)
    workspace.clone_repository("remote", "a", *old_options)
    workspace.create_commit("a")
    project_id = workspace.create_project("a")
    workspace.create_commit("remote")
    workspace.delete_directory("a")
    workspace.create_repository("a")
    assert workspace.get_project_id("a") != project_id
    workspace.delete_directory("a")
    workspace.clone_repository("remote", "a", *new_options)
    assert workspace.get_project_id("a") == project_id


def test_a_first_commit_is_recorded_so_that_a_clone_of_it_is_recognized(workspace):
    workspace.create_repository("a", 0)
    project_id = workspace.create_project("a")
    workspace.create_commit("a")
    assert workspace.get_project_id("a") == project_id
    workspace.clone_repository("a", "remote.git", "--bare")
    workspace.delete_directory("a")
    workspace.clone_repository("remote.git", "a")
    assert workspace.get_project_id("a") == project_id


@pytest.mark.parametrize(
    "commands",
    [
        ["fetch --unshallow"],
        ["commit --amend --allow-empty -m amended"],
        ["checkout --orphan rewritten", "commit --allow-empty -m rewritten"],
        ["remote set-url origin https://git.invalid/other.git"],
    ],
)
def test_changes_to_history_and_remotes_keep_the_project_through_a_rename(workspace, commands):
    workspace.create_repository("remote", 2)
    workspace.clone_repository("remote", "a", "--depth=1")
    project_id = workspace.create_project("a")
    for command in commands:
        workspace.run_git("a", *command.split())
    workspace.rename_directory("a", "b")
    assert workspace.get_project_id("b") == project_id


@pytest.mark.parametrize("remote_command", ["remote -v", "remote remove origin", "remote set-url origin /{number}"])
def test_repositories_from_one_template_are_separate_and_suggested(workspace, remote_command):
    workspace.create_repository("template")
    project_ids = []
    for number in range(2):
        shutil.rmtree(workspace.directory / "a", ignore_errors=True)
        workspace.clone_repository("template", "a")
        workspace.run_git("a", *remote_command.format(number=number).split())
        workspace.create_commit("a")
        project_ids.append(workspace.create_project("a"))
    assert project_ids[0] != project_ids[1]
    assert workspace.list_earlier_ids("a") == project_ids[:1]


def test_a_copy_beside_its_original_is_separate_and_suggests_the_original_once_that_is_missing(workspace):
    workspace.create_repository("a")
    project_id = workspace.create_project("a")
    workspace.copy_directory("a", "b")
    assert workspace.get_project_id("b") != project_id == workspace.get_project_id("a")
    assert workspace.list_earlier_ids("b") == []
    workspace.delete_directory("a")
    assert workspace.list_earlier_ids("b") == [project_id]


def test_an_original_suggests_the_project_that_is_now_bound_to_its_clone(workspace):
    workspace.create_repository("a")
    project_id = workspace.create_project("a")
    workspace.rename_directory("a", "b")
    workspace.clone_repository("b", "a")
    assert workspace.get_project_id("a") == project_id
    assert workspace.list_earlier_ids("b") == [project_id]


def test_the_worktrees_of_a_moved_bare_repository_keep_the_project(workspace):
    workspace.create_repository("remote")
    workspace.clone_repository("remote", "a.git", "--bare")
    workspace.run_git("a.git", "worktree", "add", "../tree")
    project_id = workspace.create_project("tree")
    assert workspace.get_project_id("a.git") == project_id
    workspace.rename_directory("a.git", "b.git")
    assert workspace.get_project_id("tree") == project_id
    workspace.create_repository("a.git")
    assert workspace.get_project_id("a.git") != project_id == workspace.get_project_id("tree")
    workspace.run_git("b.git", "worktree", "repair")
    assert workspace.resolve_location("tree").project.root == str(workspace.directory / "b.git")
    assert workspace.get_project_id("tree") == project_id


def test_a_plain_directory_keeps_its_project_through_a_rename_and_git_init(workspace):
    (workspace.directory / "a/part").mkdir(parents=True)
    project_id = workspace.create_project("a")
    part_id = workspace.create_project("a/part")
    workspace.run_git("a", "init")
    assert workspace.get_project_id("a/part") == project_id
    assert workspace.list_earlier_ids("a") == [part_id]
    (workspace.directory / "b").mkdir()
    plain_id = workspace.create_project("b")
    workspace.rename_directory("b", "c")
    assert workspace.get_project_id("c") == plain_id


def test_a_replaced_plain_directory_is_another_project_and_suggests_the_first(workspace):
    (workspace.directory / "a").mkdir()
    project_id = workspace.create_project("a")
    workspace.delete_directory("a")
    workspace.run_git(".", "version")  # takes longer than a step of the clock that birth times follow
    (workspace.directory / "a").mkdir()
    assert workspace.list_earlier_ids("a") == [project_id]


def test_an_old_path_resolves_to_the_new_one(workspace):
    workspace.create_repository("a")
    (workspace.directory / "a/src").mkdir()
    project_id = workspace.create_project("a")
    workspace.rename_directory("a", "b")
    assert workspace.get_project_id("a") == workspace.get_project_id("b") == project_id
    assert workspace.resolve_location("a/src").working_directory == (workspace.directory / "b/src").as_uri()


def test_submodules_belong_to_their_superproject_and_other_nested_repositories_do_not(workspace):
    for name in ("leaf", "library", "top", "top/embedded", "top/vendored"):
        workspace.create_repository(name)
    workspace.run_git("library", "submodule", "add", "../leaf", "leaf")
    workspace.create_commit("library")
    workspace.run_git("top", "submodule", "add", "../library", "third party/library")
    workspace.run_git("top", "submodule", "add", "./embedded", "embedded")
    workspace.run_git("top", "submodule", "update", "--init", "--recursive")
    workspace.run_git("top/third party/library", "worktree", "add", workspace.directory / "tree")
    location = workspace.resolve_location("top")
    for name in ("top/third party/library", "top/third party/library/leaf", "top/embedded"):
        assert workspace.resolve_location(name).project == location.project
    assert workspace.get_project_id("tree") == location.project_id != workspace.get_project_id("top/vendored")


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_release_project_of_a_submodule_is_merged_unless_it_is_shared(workspace, is_shared):
    for name in ("library", "top"):
        workspace.create_repository(name)
    workspace.run_git("top", "submodule", "add", "../library", "library")
    submodule_id = workspace.register_release_project("top/.git/modules/library")
    submodule_uid = projects.get_project_uid(workspace.db, submodule_id)
    if is_shared:
        shared_projects.reset_shared_project(workspace.db, submodule_id)
    project_id = workspace.get_project_id("top/library")
    assert projects.find_project_id_by_uid(workspace.db, submodule_uid) == (submodule_id if is_shared else project_id)
    assert workspace.list_earlier_ids("top") == ([submodule_id] if is_shared else [])


def test_a_release_project_is_bound_by_its_path_unless_its_commits_are_elsewhere(workspace):
    for name in ("a", "b"):
        workspace.create_repository(name)
    assert workspace.register_release_project("a") == workspace.get_project_id("a")
    project_id = workspace.register_release_project("b", workspace.create_commit("b"))
    workspace.rename_directory("b", "c")
    workspace.clone_repository("c", "clone")
    workspace.create_repository("b")
    assert project_id not in (workspace.get_project_id("b"), workspace.get_project_id("clone"))
    assert workspace.get_project_id("c") == project_id


def test_the_forms_of_one_remote_url_are_equal(tmp_path):
    urls = ["git@Git.invalid:team/api.git", "ssh://git@git.invalid:22/team/api", "https://me@git.invalid/team/api.git/"]
    assert {fingerprints.normalize_remote_url(url, tmp_path) for url in urls} == {"git.invalid/team/api"}
