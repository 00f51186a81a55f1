"""Claims and edits of one real file by chats of different projects, and the outer chat's notice."""

import pytest

from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import create_repository


@pytest.fixture
def inner_path(shared_environment):
    """Create the repositories `api` and `web` in the project, and return the path of the first."""
    create_repository(shared_environment, shared_environment.project / "web")
    return create_repository(shared_environment, shared_environment.project / "api").path


def start_chat(environment, cwd=None):
    chat = FakeHostChat(environment, cwd=cwd)
    chat.submit_prompt()
    return chat


def list_conflict_holders(agent, path):
    return [conflict["holder"] for conflict in agent.call_json("ncp_claim", paths=[path])["conflicts"]]


def test_claims_on_one_file_conflict_in_both_directions(shared_environment, inner_path):
    outer = shared_environment.start_json_agent("outer")
    inner = shared_environment.start_json_agent("inner", cwd=inner_path)
    outer.claim_paths("api/src/app.py", "port:80", reason="a private reason")
    inner.claim_paths("docs/")

    refusal = inner.call_json("ncp_claim", paths=["src/"])

    assert refusal["granted"] == []
    assert [(conflict["holder"], conflict["reason"]) for conflict in refusal["conflicts"]] == [(outer.address, "")]
    assert list_conflict_holders(outer, "*.md") == [inner.address]
    assert list_conflict_holders(outer, "web/docs/") == []
    assert list_conflict_holders(inner, "port:80") == []

    outer.claim_paths("*", release=True)

    assert outer.address in inner.read_inbox()
    assert list_conflict_holders(inner, "src/") == []


def test_edit_is_denied_once_by_claim_of_other_project(shared_environment, inner_path):
    outer = start_chat(shared_environment)
    inner = start_chat(shared_environment, inner_path)
    outer.call_tool("ncp_claim", paths=["api/src/app.py"])
    inner.call_tool("ncp_claim", paths=["README.md"])

    assert outer.address in inner.edit_file("src/app.py")
    assert not inner.edit_file("src/app.py")
    assert inner.address in outer.call_tool("ncp_inbox")
    assert inner.address in outer.edit_file("api/README.md")
    assert not outer.edit_file("web/README.md")
    assert inner.address in outer.run_shell_tool("git -C api stash")


def test_removal_of_directory_above_claim_is_denied(shared_environment):
    inner_path = create_repository(shared_environment, shared_environment.project / "services/api").path
    inner = start_chat(shared_environment, inner_path)
    inner.call_tool("ncp_claim", paths=["src/app.py"])

    assert inner.address in start_chat(shared_environment).run_shell_tool("rm -rf services")


@pytest.mark.parametrize("path", ["api/src/app.py", "notes.txt"], ids=["in-repository", "outside-repository"])
def test_edit_through_symbolic_link_from_unrelated_project_is_denied(shared_environment, inner_path, path):
    (holder,) = shared_environment.start_agents("holder")
    holder.claim_paths(path)
    editor = start_chat(shared_environment, shared_environment.create_directory())
    (editor.cwd / "link").symlink_to(shared_environment.project)

    assert holder.address in editor.edit_file(f"link/{path}")


def test_chat_started_through_symbolic_link_conflicts_by_real_path(shared_environment, inner_path):
    link = shared_environment.create_directory() / "link"
    link.symlink_to(inner_path)
    (holder,) = shared_environment.start_agents("holder")
    holder.claim_paths("api/src/app.py")
    inner = start_chat(shared_environment, link)

    assert f"holder:{holder.address}" in inner.call_tool("ncp_claim", paths=["src/app.py"])
    assert holder.address in inner.edit_file("src/app.py")


def test_claims_conflict_between_superproject_and_submodule(shared_environment):
    library = create_repository(shared_environment, shared_environment.create_directory())
    superproject = create_repository(shared_environment, shared_environment.project)
    superproject.run_git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", str(library.path), "lib")
    outer = start_chat(shared_environment)
    inner = start_chat(shared_environment, superproject.path / "lib")
    outer.call_tool("ncp_claim", paths=["lib/src/app.py"])
    inner.call_tool("ncp_claim", paths=["new.py"])

    assert f"holder:{outer.address}" in inner.call_tool("ncp_claim", paths=["src/app.py"])
    assert f"holder:{inner.address}" in outer.call_tool("ncp_claim", paths=["lib/new.py"])
    assert outer.address in inner.edit_file("src/app.py")
    assert inner.address in outer.edit_file("lib/new.py")
    assert not outer.edit_file("new.py")


def test_claim_of_main_checkout_does_not_stop_nested_worktree(shared_environment):
    repository = create_repository(shared_environment, shared_environment.project)
    repository.run_git("worktree", "add", "--quiet", "worktrees/fix")
    (holder,) = shared_environment.start_agents("holder")
    holder.claim_paths("*.py")
    chat = start_chat(shared_environment, repository.path / "worktrees/fix")

    assert not chat.edit_file("src/app.py")
    assert chat.call_tool("ncp_claim", paths=["src/app.py"]).startswith("claimed")


def test_claim_of_killed_chat_in_other_project_ends(shared_environment, inner_path):
    holder = shared_environment.start_agent("holder")
    holder.claim_paths("api/")
    inner = shared_environment.start_json_agent(cwd=inner_path)

    holder.kill()

    wait_until(lambda: not list_conflict_holders(inner, "src/app.py"))


def test_outer_chat_is_notified_of_inner_projects(shared_environment, inner_path):
    deep_path = create_repository(shared_environment, shared_environment.project / "libs/core").path
    shared_environment.start_agents("inner", cwd=deep_path)
    agent = shared_environment.start_json_agent()

    assert agent.call_json("ncp_peers")["separate_projects"] == ["api", "libs/core", "web"]
    assert "separate_projects:api,libs/core,web" in agent.call_json("ncp_get_context", task="start")["context"]
    assert "api, libs/core, web" in FakeHostChat(shared_environment).submit_prompt()
    assert "separate_projects" not in shared_environment.start_json_agent(cwd=inner_path).call_json("ncp_peers")
