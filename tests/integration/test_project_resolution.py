"""How a working directory resolves to its project."""

import shutil

from ncp_sidecar.errors import ErrorCode
from tests.support.environment import UNPRIVILEGED_WRAPPER, parse_note_ids
from tests.support.git_repository import GitRepository
from tests.support.result_checks import recall_note_ids


def test_chat_in_removed_worktree_stays_in_its_project_across_restarts(environment):
    repository = GitRepository.create_with_files(environment, {"src/a.py": ""})
    worktree_path = repository.add_worktree().path
    reader = environment.start_agent("reader")
    writer = environment.start_agent("writer", cwd=worktree_path / "src")
    address = writer.address

    repository.run_git("worktree", "remove", str(worktree_path))
    for index in range(2):
        environment.run_cli_expecting_success("stop")
        note_id = writer.write_note(f"routing fact {index}")
        assert note_id in parse_note_ids(reader.fetch_notes("routing"))
        assert writer.address == address
        # The chat's next edit would recreate the directory, but not as a worktree.
        (worktree_path / "src").mkdir(parents=True, exist_ok=True)

    shutil.rmtree(worktree_path)
    repository.run_git("worktree", "add", str(worktree_path))
    assert writer.claim_paths("a.py") == "claimed paths:src/a.py"


def test_deleted_directory_does_not_become_project(shared_environment):
    directory = shared_environment.create_directory()
    agent = shared_environment.start_agent(cwd=directory)
    directory.rmdir()

    refusal = agent.get_refusal("ncp_write_memory", content="routing fact")

    assert refusal.code == ErrorCode.PROJECT_NOT_FOUND
    assert str(directory) in refusal.message


def test_unreadable_repository_does_not_resolve_to_enclosing_repository(environment):
    GitRepository.create_with_files(environment, {}).run_git("init", "--quiet", "inner")
    git_directory = environment.project / "inner/.git"
    git_directory.chmod(0)
    environment.cleanup.callback(git_directory.chmod, 0o700)
    agent = environment.start_agent(cwd=git_directory.parent, wrapper=UNPRIVILEGED_WRAPPER)

    assert agent.get_error_code("ncp_write_memory", content="routing fact") == ErrorCode.FILE_ACCESS_FAILED


def test_project_includes_worktrees_and_subdirectories_but_not_repository_of_same_name(shared_environment):
    repository = GitRepository(shared_environment, shared_environment.create_directory() / "api")
    same_name_repository = GitRepository(shared_environment, shared_environment.create_directory() / "api")
    for new_repository in (repository, same_name_repository):
        new_repository.path.mkdir()
        new_repository.run_git("init")
    repository.commit_all()
    worktree_path = shared_environment.project / "branch"
    repository.run_git("worktree", "add", str(worktree_path))
    subdirectory = repository.path / "src"
    subdirectory.mkdir()
    symlink_path = shared_environment.project / "link"
    symlink_path.symlink_to(repository.path)

    note_ids = {
        shared_environment.start_agent(cwd=directory).write_note(f"routing fact {index}")
        for index, directory in enumerate([worktree_path, subdirectory, symlink_path])
    }

    assert set(parse_note_ids(shared_environment.start_agent(cwd=repository.path).fetch_notes("routing"))) == note_ids
    assert parse_note_ids(shared_environment.start_agent(cwd=same_name_repository.path).fetch_notes("routing")) == []


def test_directory_name_with_url_characters_and_invalid_utf8_is_valid_project(shared_environment):
    directory = shared_environment.project / b"100% caf\xe9 #1".decode(errors="surrogateescape")
    directory.mkdir()

    note_id = shared_environment.start_agent(cwd=directory).write_note("unusual directory")

    assert recall_note_ids(shared_environment, "unusual", cwd=directory) == [note_id]
