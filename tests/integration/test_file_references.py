"""Staleness of notes whose cited files change, and notices to the readers of superseded or disputed notes."""

import os
import re

import pytest

from tests.support.environment import parse_note_ids
from tests.support.git_repository import GitRepository
from tests.support.result_checks import assert_inbox_empty, parse_header_field

DB_SOURCE = "import os\n\ndef connect():\n    return None\n\nPOOL = 8\n\ndef close():\n    return None\n"
DB_SOURCE_WITH_LINE_6_CHANGED = DB_SOURCE.replace("8", "9")


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(
        shared_environment, {"src/db.py": DB_SOURCE, "src/util.py": "a\n", "lib/util.py": "b\n", "Makefile": "all:\n"}
    )


def get_stale_paths(agent, note_id):
    """Return the `stale:` field in the header of the note, or None if the note is not stale."""
    return parse_header_field(agent.fetch_notes(id=note_id), "stale")


@pytest.mark.parametrize(
    ("content", "files"),
    [
        ("The pool is set in src/db.py.", []),
        ("The pool is set in `db.py`, near the top.", []),
        ("See [db.py](./src/db.py) for the pool.", []),
        ("Read @src/db.py:3,6 for the pool.", []),
        ("连接池在src/db.py里", []),
        ("The pool has eight slots.", ["src/db.py"]),
        ("The pool has eight slots.", ["db.py:6"]),
        ("The pool is set at {root}/src/db.py:6:1", []),
        ("The pool is set at src/db.py#L5-L7", []),
    ],
)
def test_note_is_stale_while_cited_file_differs(shared_environment, repository, content, files):
    agent = shared_environment.start_agent()
    note_id = agent.write_note(content.format(root=repository.path), files=files)
    assert get_stale_paths(agent, note_id) is None

    repository.write_file("src/db.py", DB_SOURCE_WITH_LINE_6_CHANGED)
    assert get_stale_paths(agent, note_id) == "src/db.py"
    assert "stale:src/db.py" in agent.get_context()

    repository.write_file("src/db.py", DB_SOURCE.replace("\n", "\r\n"))
    assert get_stale_paths(agent, note_id) is None

    (repository.path / "src/db.py").unlink()
    assert get_stale_paths(agent, note_id) == "src/db.py"


def test_staleness_depends_only_on_content_of_cited_lines(shared_environment, repository):
    agent = shared_environment.start_agent()
    pool_note_id = agent.write_note("The pool has eight slots (src/db.py:6).", files=["src/db.py"])
    connect_note_id = agent.write_note("connect gives nothing back, see src/db.py line 4")

    repository.write_file("src/db.py", f"# a header\n{DB_SOURCE}# a footer\n")
    assert get_stale_paths(agent, pool_note_id) is None
    assert get_stale_paths(agent, connect_note_id) is None

    # The identical line in `close` must not be mistaken for the cited line.
    repository.write_file("src/db.py", DB_SOURCE.replace("return None", "return 1", 1))
    assert get_stale_paths(agent, pool_note_id) is None
    assert get_stale_paths(agent, connect_note_id) == "src/db.py"


def test_partial_path_is_citation_only_if_it_matches_one_file(shared_environment, repository):
    agent = shared_environment.start_agent()
    ambiguous_note_id = agent.write_note("util.py is a mess, as Node.js is.")
    unique_note_id = agent.write_note("The Makefile has one target.")
    repository.write_file("deep/er/new.py", "untracked\n")
    untracked_note_id = agent.write_note("er/new.py was just made.")

    for path in ("src/util.py", "lib/util.py", "Makefile", "deep/er/new.py"):
        repository.write_file(path, "changed\n")

    assert get_stale_paths(agent, ambiguous_note_id) is None
    assert get_stale_paths(agent, unique_note_id) == "Makefile"
    assert get_stale_paths(agent, untracked_note_id) == "deep/er/new.py"


def test_missing_or_ambiguous_file_argument_returns_notice(shared_environment, repository):
    def remember_with_files(*paths):
        file_options = [f"--file={path}" for path in paths]
        return shared_environment.run_cli_json("remember", "The pool has eight slots.", *file_options)

    first_result = remember_with_files("src/bd.py:6", "util.py", "lib", "Makefile")
    (notice,) = first_result["notices"]
    assert re.search(r" src/bd\.py,util\.py,? ", notice)

    second_result = remember_with_files("db.py:6", "./lib/util.py", "src/")
    assert not any("stale" in notice for notice in second_result["notices"])

    repository.write_file("src/db.py", DB_SOURCE_WITH_LINE_6_CHANGED)
    assert get_stale_paths(shared_environment.start_agent(), first_result["chunk_id"]) == "src/db.py"


def test_file_references_work_outside_git_repository(shared_environment):
    plan_path = GitRepository(shared_environment).write_file("my project/app/(auth)/plan.md", "one\n")
    agent = shared_environment.start_agent(cwd=shared_environment.project / "my project")
    file_name_note_id = agent.write_note("plan.md has one step.", files=["not/there/yet.py"])
    absolute_path_note_id = agent.write_note(f"See ({plan_path}).")

    plan_path.write_text("two\n")

    assert get_stale_paths(agent, file_name_note_id) == "app/(auth)/plan.md"
    assert get_stale_paths(agent, absolute_path_note_id) == "app/(auth)/plan.md"


def test_staleness_is_evaluated_per_worktree_and_branch(shared_environment, repository):
    linked_worktree = repository.add_worktree()
    main_agent = shared_environment.start_agent("main")
    linked_agent = shared_environment.start_agent("linked", cwd=linked_worktree.path / "src")
    note_id = linked_agent.write_note("The pool is in db.py:6")

    linked_worktree.write_file("src/db.py", DB_SOURCE_WITH_LINE_6_CHANGED)
    assert get_stale_paths(main_agent, note_id) is None
    assert get_stale_paths(linked_agent, note_id) == "src/db.py"

    repository.run_git("switch", "-c", "larger-pool")
    repository.write_file("src/db.py", "POOL = 64\n")
    repository.commit_all()
    assert get_stale_paths(main_agent, note_id) == "src/db.py"

    repository.run_git("switch", "main")
    assert get_stale_paths(main_agent, note_id) is None


def test_change_while_broker_is_stopped_makes_note_stale(environment):
    repository = GitRepository.create_with_files(environment, {"db.py": DB_SOURCE})
    agent = environment.start_agent()
    note_id = agent.write_note("The pool is in db.py:6")

    environment.run_cli_expecting_success("stop")
    repository.write_file("db.py", "")

    assert get_stale_paths(agent, note_id) == "db.py"


def test_stale_note_ranks_below_equal_match_and_above_weaker_matches(shared_environment, repository):
    agent = shared_environment.start_agent()
    current_id = agent.write_note("The connection pool size is 9.")
    stale_id = agent.write_note("The connection pool size is 8.", files=["src/db.py"])
    for index in range(20):
        agent.write_note(f"Connection {index} was closed by the pool.")
    shared_environment.wait_until_embedded()

    repository.write_file("src/db.py", "")
    assert parse_note_ids(agent.fetch_notes("connection pool size", k=4))[:2] == [current_id, stale_id]

    agent.write_note("Unrelated now.", supersedes=current_id)
    assert parse_note_ids(agent.fetch_notes("connection pool size", k=1)) == [stale_id]
    assert parse_note_ids(agent.fetch_notes("connection pool size", k=4))[0] == stale_id


def test_rewriting_stale_note_clears_staleness(shared_environment, repository):
    agent = shared_environment.start_agent()
    note_id = agent.write_note("src/db.py opens no socket.")
    repository.write_file("src/db.py", DB_SOURCE + "# more\n")

    assert agent.write_note("src/db.py opens no socket.") == note_id
    assert get_stale_paths(agent, note_id) is None


def test_files_outside_project_and_named_pipes_are_not_read(shared_environment, repository):
    external_path = shared_environment.create_directory() / "secret.txt"
    external_path.write_text("one\n")
    (repository.path / "link.txt").symlink_to(external_path)
    os.mkfifo(repository.path / "pipe.txt")
    agent = shared_environment.start_agent()
    files = [os.path.relpath(external_path, repository.path), "x" * 900]
    note_id = agent.write_note(f"See link.txt, pipe.txt and {external_path}.", files=files)

    external_path.write_text("two\n")

    assert get_stale_paths(agent, note_id) is None


def test_readers_of_note_are_notified_when_it_is_disputed_or_superseded(shared_environment):
    writer, reader, non_reader, critic = shared_environment.start_agents("writer", "reader", "non-reader", "critic")
    old_id = writer.write_note("The cache TTL is 60 s.")
    assert parse_note_ids(reader.get_context("cache TTL")) == [old_id]
    assert parse_note_ids(critic.fetch_notes("cache TTL")) == [old_id]

    critic.send_whisper("writer", "It is 90.", type="dissent", ref=old_id)
    inbox = reader.read_inbox()
    assert old_id in inbox
    assert f"disputed by {critic.address}" in inbox
    assert " disputed" in writer.fetch_notes(id=old_id).splitlines()[0]

    new_id = critic.write_note("The cache TTL is 90 s.", supersedes=old_id)
    assert f"superseded by {new_id}" in reader.read_inbox()
    assert_inbox_empty(non_reader)
    assert_inbox_empty(critic)


def test_correction_in_pipeline_notifies_only_readers_in_that_pipeline(shared_environment):
    writer, project_reader = shared_environment.start_agents("writer", "project-reader")
    pipeline_reader = shared_environment.start_agent("pipeline-reader", NCP_PIPELINE="p")
    old_id = writer.write_note("The cache TTL is 60 s.")
    pipeline_reader.fetch_notes(id=old_id)
    project_reader.fetch_notes(id=old_id)

    new_id = writer.write_note("The cache TTL is 1 s here.", supersedes=old_id, pipeline_id="p")

    assert f"superseded by {new_id}" in pipeline_reader.read_inbox()
    assert_inbox_empty(project_reader)
