"""Claims on paths and named resources: conflicts, release, expiry and `ncp claims`."""

import re
import shutil

import pytest

from ncp_sidecar.errors import ErrorCode
from tests.support.fake_host import FakeHostChat
from tests.support.git_repository import GitRepository
from tests.support.result_checks import get_claim_holders, parse_header_field


@pytest.fixture
def repository(shared_environment):
    return GitRepository.create_with_files(
        shared_environment, {"src/a.py": "a\n", "src/b.ts": "b\n", "docs/x.md": "x\n", ".gitignore": "*.log\n"}
    )


@pytest.mark.parametrize(
    ("held_path", "requested_path", "is_conflict"),
    [
        ("src/a.py", "./src/../src/a.py", True),
        ("src/a.py", "{root}/src/a.py:3-9", True),
        ("src", "src/new/file.py", True),
        ("src/a.py", ".", True),
        ("new/module", "new/module/x.py", True),
        ("src/*.py", "src/a*", True),
        ("*.py", "src/deep/b.py", True),
        ("src/**/*.{{ts,tsx}}", "src/b.ts", True),
        ("app/[id]/page.tsx", "app/[id]/", True),
        ("port:5432", "Port: 5432", True),
        ("docs/a b.md", "docs/a%20b.md", True),
        ("file://{root}/src/a.py", "src/a.py", True),
        ("src/*.py", "src/*.ts", False),
        ("**/*.py", "docs/x.md", False),
        ("src", "src2/a.py", False),
        ("app/[id]/page.tsx", "app/i/page.tsx", False),
        ("port:5432", "port:543", False),
        (".", "db:test", False),
        ("docs:8000", "docs/x.md", False),
    ],
)
def test_claims_conflict_when_targets_overlap(shared_environment, repository, held_path, requested_path, is_conflict):
    holder = shared_environment.start_json_agent("holder")
    requester = shared_environment.start_json_agent("requester")
    assert holder.call_json("ncp_claim", paths=[held_path.format(root=repository.path)], reason="refactor")["granted"]

    result = requester.call_json("ncp_claim", paths=[requested_path.format(root=repository.path)])

    conflicts = {(conflict["holder"], conflict["reason"]) for conflict in result["conflicts"]}
    if is_conflict:
        assert result["granted"] == []
        assert conflicts == {(holder.address, "refactor")}
    else:
        assert result["granted"]
        assert conflicts == set()


def test_claim_is_atomic_and_refused_requester_is_notified_of_release(shared_environment, repository):
    holder, requester = shared_environment.start_agents("holder", "requester")
    holder.claim_paths("src/a.py", "db:test", reason="[NCP:BUDGET] refactoring")

    result = requester.claim_paths("docs", "src")
    assert f"conflict:src/ holder:{holder.address} claim:src/a.py" in result
    assert "\n  [NCP:BUDGET] refactoring" in result
    assert list(get_claim_holders(shared_environment)) == ["src/a.py", "db:test"]
    assert "claims:src/a.py; db:test" in holder.get_context()

    assert "released paths:none" in requester.claim_paths("src/a.py", release=True)
    assert holder.claim_paths("src", release=True) == "released paths:src/a.py kept:db:test"
    assert f"{holder.address} no longer holds src/a.py" in requester.read_inbox()
    assert requester.claim_paths("docs", "src") == "claimed paths:docs/,src/"
    assert holder.claim_paths("*", release=True) == "released paths:db:test"


def test_claim_on_missing_file_returns_notice(shared_environment, repository):
    agent = shared_environment.start_json_agent()

    (notice,) = agent.call_json("ncp_claim", paths=["a.py, b.py"])["notices"]

    assert "spelling: a.py, b.py" in notice


def test_claim_on_unwatched_directory_returns_notice(shared_environment, repository):
    repository.write_file("node_modules/x/i.js", "")
    agent = shared_environment.start_json_agent()

    (notice,) = agent.call_json("ncp_claim", paths=["node_modules/x/i.js"])["notices"]

    assert "changes in: node_modules/x/i.js" in notice
    assert "spelling" not in notice


def test_target_with_colon_is_independent_of_working_directory(shared_environment, repository):
    repository.write_file("Makefile", "all:\n")
    repository.write_file("port/posix.c", "")
    root_agent = shared_environment.start_agent("root")
    subdirectory_agent = shared_environment.start_agent("subdirectory", cwd=repository.path / "src")

    assert root_agent.claim_paths("port:5432", "Makefile:1") == "claimed paths:port:5432,Makefile"

    assert "conflict:port:5432" in subdirectory_agent.claim_paths("port:5432")
    assert "conflict:Makefile" in subdirectory_agent.claim_paths("Makefile:1")


def test_glob_stays_relative_to_deleted_working_directory(shared_environment, repository):
    agent = shared_environment.start_agent("holder", cwd=repository.path / "src")
    agent.get_context()

    shutil.rmtree(repository.path / "src")

    assert agent.claim_paths("*.py", "./*.ts") == "claimed paths:src/**/*.py,src/*.ts"


def test_exactly_one_concurrent_claim_is_granted(shared_environment, repository):
    agents = shared_environment.start_agents(*(f"agent{index}" for index in range(6)))
    path_orders = [["src/a.py", "port:80"], ["port:80", "src/a.py"]]

    request_ids = [
        agent.start_tool_call("ncp_claim", paths=path_orders[index % 2]) for index, agent in enumerate(agents)
    ]
    results = [agent.wait_for_tool_text(request_id) for agent, request_id in zip(agents, request_ids, strict=True)]

    assert len([result for result in results if result.startswith("claimed")]) == 1
    assert len(set(get_claim_holders(shared_environment).values())) == 1


def test_claims_of_closed_chat_are_restored_when_it_reopens_unless_taken(shared_environment, repository):
    holder = FakeHostChat(shared_environment)
    requester = shared_environment.start_agent("requester")
    holder.call_tool("ncp_claim", paths=["src/a.py", "docs"])
    requester.claim_paths("src/a.py")

    holder.agent.kill()
    assert "no longer holds src/a.py" in requester.read_inbox(wait_seconds=30)
    assert get_claim_holders(shared_environment) == {}

    requester.claim_paths("src")
    holder.start_sidecar()
    assert "claims:docs/\n" in holder.call_tool("ncp_get_context")
    reminder = holder.get_hook_output("SessionStart", source="compact")["additionalContext"]
    assert "claimed docs/." in reminder


def test_claims_of_idle_chat_expire(environment):
    advance_clock = environment.start_broker_with_clock()
    idle, active, requester = environment.start_agents("idle", "active", "requester")
    idle.claim_paths("a.py")
    active.claim_paths("b.py")
    requester.claim_paths("a.py")

    advance_clock(hours=0.3)
    active.get_context()
    advance_clock(hours=0.3)

    assert "no longer holds a.py" in requester.read_inbox(wait_seconds=30)
    assert "idle: a.py" in idle.read_inbox()
    assert list(get_claim_holders(environment)) == ["b.py"]


def test_other_worktree_gets_notice_for_path_and_conflict_for_named_resource(shared_environment, repository):
    holder = shared_environment.start_agent("holder")
    requester = shared_environment.start_agent("requester", cwd=repository.add_worktree().path)
    holder.claim_paths("src/a.py", "port:5432")

    result = requester.claim_paths("src/a.py")

    assert result.startswith("claimed paths:src/a.py\n")
    assert f"{holder.address} holds src/a.py" in result
    assert "conflict:port:5432" in requester.claim_paths("port:5432")
    assert "Worktree" in shared_environment.run_cli_expecting_success("claims")


def test_claims_command_lists_and_frees_claims(shared_environment, repository):
    run_cli = shared_environment.run_cli_expecting_success
    alice, bob = shared_environment.start_agents("alice", "bob")
    empty_output = run_cli("claims")
    assert empty_output == "Nothing is claimed.\n"

    alice.claim_paths("src/a.py", "docs", reason="a\x1b[2Jb")
    bob.claim_paths("db:test", "x.py")
    assert re.search(rf"src/a.py +{alice.address} +0 min +a\[2Jb\n", run_cli("claims"))

    refusal = shared_environment.get_cli_refusal("claims", "--free", "src/a.py", "--free", "nothing.py")
    assert refusal.code == ErrorCode.RECORD_NOT_FOUND
    assert "nothing.py" in refusal.message
    assert shared_environment.get_cli_error_code("claims", "--free", "all", CODEX_THREAD_ID="t") == ErrorCode.USER_ONLY

    assert "Freed docs/" in run_cli("claims", "--free", "docs/x.md")
    inbox = alice.read_inbox()
    assert parse_header_field(inbox, "from") == "ncp"
    assert "docs/" in inbox

    result = shared_environment.run_cli_json("claims", "--free", "bob")
    assert {claim["path"] for claim in result["freed"]} == {"db:test", "x.py"}
    assert list(get_claim_holders(shared_environment)) == ["src/a.py"]
    assert empty_output in run_cli("claims", "--free", "all")


@pytest.mark.parametrize(
    ("paths", "expected_code", "expected_value"),
    [
        (["ok.py", "../outside"], ErrorCode.PATH_OUTSIDE_PROJECT, "../outside"),
        ([], ErrorCode.MISSING_ARGUMENT, "path"),
        (["a\nb"], ErrorCode.INVALID_ARGUMENT, r"a\nb"),
        (["src/[ab]*.py"], ErrorCode.INVALID_ARGUMENT, "src/[ab]*.py"),
        (["{a,b}" * 30], ErrorCode.LIMIT_EXCEEDED, "200"),
    ],
)
def test_invalid_claim_is_refused_and_grants_nothing(shared_environment, paths, expected_code, expected_value):
    refusal = shared_environment.start_agent("requester").get_refusal("ncp_claim", paths=paths)

    assert refusal.code == expected_code
    assert expected_value in refusal.message
    assert get_claim_holders(shared_environment) == {}
