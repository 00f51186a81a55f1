"""The capture of diffs from real repositories, and the fingerprints of their changed files."""

import os
import sys
from types import SimpleNamespace

import pytest

from ncp_broker.coordination import diffs, review_paths
from ncp_broker.worktree import git, line_checksums
from ncp_sidecar.errors import ErrorCode, Refusal
from tests.support.git_repository import GitRepository
from tests.support.result_checks import FAKE_GITHUB_TOKEN

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="Uses modes, links or names that are not portable.")


@pytest.fixture
def create_repository(tmp_path, monkeypatch):
    """Return a function that creates a repository with one committed file, at a path in the outermost repository."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    environment = SimpleNamespace(variables=dict(os.environ))

    def create_repository(path=""):
        repository = GitRepository(environment, tmp_path.resolve() / "project" / path)
        repository.write_file("a.py", "old\n")
        repository.run_git("init", "--quiet", "--initial-branch=main")
        repository.commit_all()
        return repository

    return create_repository


@pytest.fixture
def repository(create_repository):
    return create_repository()


@pytest.fixture
def submodule(create_repository, repository):
    submodule = create_repository("lib")
    repository.commit_all()
    return submodule


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_changed_paths(repository, diff):
    return [
        path
        for path, fingerprint in diff.fingerprints.items()
        if review_paths.read_path_fingerprint(repository.path, path) != fingerprint
    ]


def test_nested_staged_untracked_and_committed_edits_are_shown_without_writes(create_repository, repository, submodule):
    nested_submodule = create_repository("lib/inner")
    submodule.commit_all()
    repository.commit_all()
    submodule.write_file("committed.py", "committed\n")
    submodule.commit_all()
    submodule.write_file("a.py", "staged\n")
    submodule.run_git("add", "a.py")
    submodule.write_file(".env", "PORT=1\n")
    nested_submodule.write_file("new.py", "untracked\n")
    repository.write_file("empty.py", "")
    for name, value in (("diff.ignoreSubmodules", "all"), ("core.splitIndex", "true"), ("diff.noprefix", "true")):
        repository.run_git("config", name, value)
    files_before = read_all_files(repository.path)

    diff = diffs.capture_diff(repository.path, None)

    assert diff.patches.keys() == {"empty.py", "lib", "lib/a.py", "lib/committed.py", "lib/inner/new.py"}
    assert "+++ b/lib/inner/new.py\n@@ -0,0 +1 @@\n+untracked" in diff.text
    assert (diff.exclusion_reasons, diff.incompleteness_reasons) == ({"lib/.env": "secret"}, {})
    assert list_changed_paths(repository, diff) == []
    assert read_all_files(repository.path) == files_before


def test_new_submodule_shows_uncommitted_edits_and_is_reported_as_incomplete(create_repository, repository):
    submodule = create_repository("lib")
    repository.run_git("add", "lib")
    submodule.write_file("a.py", "new\n")

    diff = diffs.capture_diff(repository.path, None)

    assert diff.patches.keys() == {"lib", "lib/a.py"}
    assert diff.incompleteness_reasons.keys() == {"lib"}


def test_submodule_upgrade_over_file_limit_is_reported_as_incomplete(repository, submodule):
    for index in range(diffs.MAX_DIFF_FILES):
        submodule.write_file(f"{index}.py", "")
    submodule.commit_all()

    diff = diffs.capture_diff(repository.path, None)

    assert diff.patches.keys() == diff.incompleteness_reasons.keys() == {"lib"}
    submodule.commit_all()
    assert list_changed_paths(repository, diff) == ["lib"]


@pytest.mark.parametrize("index_option", ["--sparse-index", "--no-sparse-index"])
def test_untracked_file_outside_sparse_checkout_is_shown_without_writes(repository, index_option):
    repository.write_file("outside/tracked.py", "old\n")
    repository.commit_all()
    repository.run_git("sparse-checkout", "set", index_option, "inside")
    repository.write_file("outside/new.py", "new\n")
    files_before = read_all_files(repository.path)

    assert diffs.capture_diff(repository.path, None).patches.keys() == {"outside/new.py"}
    assert read_all_files(repository.path) == files_before


def test_file_replaced_by_directory_does_not_expose_excluded_file(repository):
    (repository.path / "a.py").unlink()
    repository.write_file("a.py/.env", "PORT=1\n")
    repository.write_file("a.py/b.py", "new\n")

    assert diffs.capture_diff(repository.path, None).patches.keys() == {"a.py", "a.py/b.py"}


@pytest.mark.parametrize(
    ("path", "size_bytes"),
    [
        ("image.bin", 1),
        ("huge.bin", line_checksums.MAX_CHECKSUM_FILE_BYTES + 1),
        (f"{FAKE_GITHUB_TOKEN}/a.py", 1),
        pytest.param("line\nbreak\udcff", 1, marks=requires_linux),
    ],
    ids=["binary", "large", "secret name", "unprintable name"],
)
def test_file_that_is_not_shown_is_reported_and_fingerprinted(repository, path, size_bytes):
    repository.write_file(path, bytes(size_bytes) + b"\n")
    diff = diffs.capture_diff(repository.path, None)
    (reported_path,) = diff.exclusion_reasons | diff.incompleteness_reasons
    assert FAKE_GITHUB_TOKEN not in reported_path
    assert list_changed_paths(repository, diff) == []

    repository.write_file(path, bytes(size_bytes) + b"\r")

    assert list_changed_paths(repository, diff) == [reported_path]


@requires_linux
def test_fingerprints_cover_modes_links_deletions_and_nested_repositories(create_repository, repository):
    nested_repository = create_repository("nested")
    script_path = repository.write_file("run.sh", "true\n")
    link_path = repository.path / "link"
    link_path.symlink_to("../first")
    (repository.path / "a.py").unlink()
    diff = diffs.capture_diff(repository.path, None)

    nested_repository.write_file("a.py", "new\n")
    script_path.chmod(0o755)
    link_path.unlink()
    link_path.symlink_to("../second")
    repository.write_file("a.py", "old\n")

    assert sorted(list_changed_paths(repository, diff)) == ["a.py", "link", "nested/", "run.sh"]


def test_git_error_gives_cause_instead_of_hint(repository):
    repository.write_file(".gitignore", "*.log\n")
    repository.write_file("out.log", "")

    with pytest.raises(git.GitError, match=r"out\.log$"):
        git.run_git(repository.path, "add", "out.log")
    with pytest.raises(git.GitError, match=r"^fatal: ambiguous argument 'missing'[^<]*$"):
        git.run_git(repository.path, "diff", "missing")


def test_corrupt_index_of_submodule_is_refused(repository, submodule):
    submodule.write_file(".git/index", "corrupt")

    with pytest.raises(Refusal) as error:
        diffs.capture_diff(repository.path, None)

    assert error.value.code == ErrorCode.GIT_FAILED
