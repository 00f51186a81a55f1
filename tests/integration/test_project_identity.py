"""Projects that follow their repository, and `ncp project`, through the installed commands."""

import contextlib
import json
import shlex
import shutil

import apsw
import pytest

from ncp_broker.host_metadata import HOST_METADATA
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_sidecar.errors import ErrorCode
from tests.support.environment import assert_store_integrity, parse_note_ids, parse_stored_note_id, wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository, create_repository
from tests.support.result_checks import list_files_containing, recall_note_ids


def write_note(environment, directory, content="The cache TTL is 60 seconds."):
    return parse_stored_note_id(environment.run_cli_expecting_success("remember", content, cwd=directory))


def rename_directory(path):
    return path.rename(path.with_name(f"{path.name}-moved"))


def test_notes_mail_and_handoffs_follow_a_rename_and_the_old_path_starts_empty(shared_environment):
    environment = shared_environment
    old_path = create_repository(environment).path
    with environment.start_agent("author", cwd=old_path) as author:
        note_id = author.write_note("The cache TTL is 60 seconds.")
        whisper_id = author.send_whisper("reader", "The build is green.")
        author.call_tool("ncp_handoff", goal="Add a cache.", done="Nothing.", next="Write it.")
    sql = "SELECT id FROM messages WHERE type = 'handoff' ORDER BY seq DESC LIMIT 1"
    ((handoff_id,),) = environment.query_rows(sql)
    new_path = rename_directory(old_path)
    create_repository(environment, old_path)

    status = environment.get_status(cwd=old_path)
    assert (status["notes"], status["mail"]["waiting"], status["earlier_projects"]) == (0, 0, [])
    context = environment.start_agent("reader", cwd=new_path).get_context("cache TTL")
    assert all(record_id in context for record_id in (note_id, whisper_id, handoff_id))


@pytest.mark.parametrize("is_copied", [False, True], ids=["renamed", "moved to another file system"])
def test_running_chats_keep_their_claims_and_watches_through_a_move(shared_environment, is_copied):
    environment = shared_environment
    old_path = create_repository(environment).path
    holder = environment.start_agent("holder", cwd=old_path)
    holder.claim_paths("src/app.py")
    address = holder.address
    holder.read_inbox(watch=["done.txt"])
    if is_copied:
        new_path = shutil.copytree(old_path, old_path.with_name(f"{old_path.name}-moved"))
        shutil.rmtree(old_path / ".git")
        shutil.rmtree(old_path)
    else:
        new_path = rename_directory(old_path)

    requester = environment.start_json_agent("requester", cwd=new_path)
    assert not requester.call_json("ncp_claim", paths=["src/app.py"])["granted"]
    assert [holder.write_note("The cache TTL is 60 seconds.")] == recall_note_ids(environment, "TTL", cwd=new_path)
    assert holder.address == address
    (new_path / "done.txt").touch()
    wait_until(lambda: "done.txt" in holder.read_inbox(wait_seconds=5))


def test_a_hook_event_from_the_new_path_is_checked_against_claims(shared_environment):
    old_path = create_repository(shared_environment).path
    shared_environment.start_agent("holder", cwd=old_path).claim_paths("src/app.py")
    editor = FakeHostChat(shared_environment, cwd=old_path)
    editor.submit_prompt()
    editor.cwd = rename_directory(old_path)
    editor.edit_file(editor.cwd / "src/app.py")
    assert (editor.cwd / "src/app.py").read_text() == "limit = 100\n"


def test_past_chats_follow_a_rename_and_are_not_served_at_the_old_path(shared_environment):
    environment = shared_environment
    old_path = create_repository(environment).path
    environment.get_status(cwd=old_path)
    message = {"role": "user", "content": "Why is the zanzibar cache slow?"}
    record = {"type": "user", "cwd": str(old_path), "timestamp": "2020-01-01T00:00:00.000Z", "message": message}
    host_directory = environment.create_directory()
    GitRepository(environment, host_directory).write_file("projects/old/chat.jsonl", json.dumps(record) + "\n")
    new_path = rename_directory(old_path)
    create_repository(environment, old_path)

    options = {"client": HOST_ADAPTERS["claude"].mcp_client_name, "CLAUDE_CONFIG_DIR": str(host_directory)}
    agents = [environment.start_json_agent(cwd=path, **options) for path in (old_path, new_path)]
    results = [agent.call_json("ncp_search_my_chats", query="zanzibar") for agent in agents]
    assert [len(result["passages"]) for result in results] == [0, 1]


def test_a_chat_whose_sidecar_reports_the_old_path_stays_with_its_repository(shared_environment):
    environment = shared_environment
    old_path = create_repository(environment).path
    chat = FakeHostChat(environment, cwd=old_path)
    chat.call_tool("ncp_peers")
    new_path = shutil.copytree(old_path, old_path.with_name(f"{old_path.name}-moved"))
    shutil.rmtree(old_path)
    create_repository(environment, old_path)
    environment.get_status(cwd=new_path)
    chat.call_tool("ncp_write_memory", content="The cache TTL is 60 seconds.")
    assert [environment.get_status(cwd=path)["notes"] for path in (old_path, new_path)] == [0, 1]


def test_a_running_chat_is_not_served_the_notes_of_a_replaced_repository(shared_environment):
    environment = shared_environment
    path = create_repository(environment).path
    agent = environment.start_agent("agent", cwd=path)
    agent.write_note("The cache TTL is 60 seconds.")
    shutil.rmtree(path)
    create_repository(environment).run_git("clone", "--quiet", ".", path)
    assert parse_note_ids(agent.fetch_notes("cache TTL")) == []
    assert environment.get_status(cwd=path)["notes"] == 0


def test_chats_at_the_top_and_in_a_submodule_share_notes_mail_and_claims(shared_environment):
    environment = shared_environment
    top = create_repository(environment)
    top.run_git("-c", "protocol.file.allow=always", "submodule", "add", create_repository(environment).path, "library")
    top.commit_all()
    outer = environment.start_agent("outer", cwd=top.path)
    inner = FakeHostChat(environment, cwd=top.path / "library")
    inner.submit_prompt()
    note_id = outer.write_note("The cache TTL is 60 seconds.")
    whisper_id = outer.send_whisper(inner.address, "The build is green.")
    outer.claim_paths("library/src/app.py")

    context = inner.call_tool("ncp_get_context", task="cache TTL")
    assert note_id in context
    assert whisper_id in context
    inner.edit_file(top.path / "library/src/app.py")
    assert (top.path / "library/src/app.py").read_text() == "limit = 100\n"


def test_a_project_with_an_ambiguous_match_is_notified_once_and_merges_with_one_command(environment):
    path = environment.project
    old_agent = environment.start_agent("agent")
    old_ids = [
        old_agent.write_note("The cache TTL is 60 seconds.", chunk_id="c1"),
        write_note(environment, path, "Old."),
    ]
    old_agent.call_tool("ncp_post_turn", result_summary="Done.", turn_id="t1", input_tokens=5, model="m")
    whisper_id = old_agent.send_whisper("reader", "The build is green.")
    shutil.rmtree(path)
    path.mkdir()
    agent = environment.start_json_agent("agent")
    first_context, second_context = (agent.call_json("ncp_get_context", task="cache TTL") for _call in range(2))
    assert first_context["chunk_ids"] == []
    assert "earlier_project" not in second_context
    agent.call_tool("ncp_write_memory", content="The cache holds 9 entries.", chunk_id="c1")
    agent.call_tool("ncp_post_turn", result_summary="Done too.", turn_id="t1", input_tokens=7, model="m")
    write_note(environment, path, "New.")
    reader = environment.start_agent("reader")
    assert whisper_id not in reader.read_inbox()
    (earlier_project,) = environment.get_status()["earlier_projects"]
    assert first_context["earlier_project"]["command"] == earlier_project["command"]
    assert earlier_project["command"] in environment.run_cli_expecting_success("status")
    _program, *arguments = shlex.split(earlier_project["command"])
    assert environment.get_cli_error_code(*arguments) == ErrorCode.CONFIRMATION_REQUIRED
    agent_variables = {HOST_METADATA["claude"].shell_variable: "1"}
    assert environment.get_cli_error_code(*arguments, "--yes", **agent_variables) == ErrorCode.USER_ONLY

    environment.run_cli_expecting_success(*arguments, "--yes")

    status = environment.get_status()
    assert (status["notes"], status["earlier_projects"]) == (len(old_ids) + 2, [])
    assert len(agent.call_json("ncp_fetch", query="cache")["notes"]) == 2
    assert whisper_id in reader.read_inbox()
    assert environment.query_rows("SELECT count(*) FROM turns") == [(2,)]
    assert environment.query_rows("SELECT sum(input_tokens) FROM spending") == [(12,)]
    assert_store_integrity(environment)
    assert environment.get_cli_error_code(*arguments, "--yes") == ErrorCode.PROJECT_NOT_FOUND
    assert environment.get_cli_error_code("project", "merge", ".", "--yes") == ErrorCode.INVALID_ARGUMENT


def test_missing_and_replaced_projects_can_be_listed_exported_and_erased(environment):
    paths = [create_repository(environment).path for _index in range(2)]
    note_ids = [write_note(environment, path) for path in paths]
    for path in paths:
        shutil.rmtree(path)
    create_repository(environment, paths[1])

    summaries = [summary for summary in environment.run_cli_json("project", "list")["projects"] if summary["notes"]]

    assert {summary["path"]: summary["state"] for summary in summaries} == {
        str(paths[0]): "missing",
        str(paths[1]): "replaced",
    }
    exported_ids = []
    for summary in summaries:
        assert summary["project"] in environment.run_cli_expecting_success("project", "list")
        exported_ids += [
            note["id"] for note in environment.export_records("--project", summary["project"], kind="note")
        ]
        environment.run_cli_expecting_success("forget", "--project", summary["project"], "--yes")
    assert sorted(exported_ids) == sorted(note_ids)
    assert environment.get_status()["notes_in_store"] == 0


@pytest.mark.parametrize("is_merged", [False, True], ids=["moved", "merged"])
def test_erasure_finds_a_project_in_a_backup_that_predates_its_move(environment, is_merged):
    old_path = create_repository(environment).path
    note_id = write_note(environment, old_path, "Zanzibar is the first codename.")
    write_note(environment, old_path, "Quokka is the second codename.")
    backup_path = environment.run_cli_json("backup")["file"]
    new_path = rename_directory(old_path)
    if is_merged:
        shutil.rmtree(new_path)
        create_repository(environment, new_path)
        environment.run_cli_expecting_success("project", "merge", old_path, "--yes", cwd=new_path)
    create_repository(environment, old_path)
    write_note(environment, old_path)

    environment.run_cli_expecting_success("forget", "--project", "--yes", cwd=old_path)
    with contextlib.closing(apsw.Connection(backup_path)) as backup:
        assert backup.execute("SELECT count(*) FROM notes").get == 2
    environment.run_cli_expecting_success("forget", note_id, cwd=new_path)
    assert list_files_containing(environment.home.path, "zanzibar") == []
    environment.run_cli_expecting_success("forget", "--project", "--yes", cwd=new_path)
    environment.get_status()
    assert list_files_containing(environment.home.path, "quokka") == []
