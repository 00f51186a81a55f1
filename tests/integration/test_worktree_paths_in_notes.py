"""Notes with absolute paths that lead into another worktree than the reader's."""

import pytest

from tests.support.git_repository import GitRepository


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(shared_environment, {"src/app.py": "limit = 100\n"})


def get_other_worktrees(agent, note_id):
    (note,) = agent.call_json("ncp_fetch", id=note_id)["notes"]
    return note.get("other_worktrees", [])


@pytest.mark.parametrize("name", ["../{}-fix", "../{} with spaces", ".claude/worktrees/fix"])
def test_path_is_marked_only_for_reader_in_other_worktree(shared_environment, repository, name):
    worktree = (repository.path / name.format(repository.path.name)).resolve()
    repository.run_git("worktree", "add", "--quiet", "--detach", str(worktree))
    main_agent = shared_environment.start_json_agent("main")
    worktree_agent = shared_environment.start_json_agent("fixer", cwd=worktree)
    worktree_note = worktree_agent.call_json("ncp_write_memory", content=f"Build into `{worktree}/dist/`.")["chunk_id"]
    main_note = main_agent.call_json("ncp_write_memory", content=f"Run it in {repository.path}.")["chunk_id"]

    assert get_other_worktrees(main_agent, worktree_note) == [str(worktree)]
    assert get_other_worktrees(worktree_agent, worktree_note) == []
    assert get_other_worktrees(worktree_agent, main_note) == [str(repository.path)]
    assert get_other_worktrees(main_agent, main_note) == []


def test_cited_file_of_removed_worktree_is_marked(shared_environment, repository):
    worktree = repository.add_worktree().path
    shared_environment.start_agent(cwd=worktree).write_note(f"The limit is set in {worktree}/src/app.py:1.")

    repository.run_git("worktree", "remove", str(worktree))

    assert f" other_worktree:{worktree}" in shared_environment.start_agent().get_context("Where is the limit set?")


def test_unrelated_absolute_paths_are_not_marked(shared_environment, repository):
    worktree = repository.add_worktree().path
    agent = shared_environment.start_json_agent()
    content = f"src/app.py serves /api/users and reads {worktree}-data/a.csv; see https://example.com/x/src/app.py."

    assert get_other_worktrees(agent, agent.call_json("ncp_write_memory", content=content)["chunk_id"]) == []


def test_files_argument_is_stored_relative_to_other_worktree(shared_environment, repository):
    worktree = repository.add_worktree().path
    agent = shared_environment.start_agent()

    note_id = agent.write_note("The limit is 100.", files=[f"{worktree}/src/app.py"])

    assert " files:src/app.py" in agent.fetch_notes(id=note_id)
