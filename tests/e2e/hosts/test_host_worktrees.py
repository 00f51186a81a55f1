"""Claude Code and its subagents in worktrees that the host itself creates during a chat."""

from pathlib import Path

from tests.support.git_repository import GitRepository
from tests.support.host_drivers import ClaudeDriver
from tests.support.host_setup import connect_hosts


def test_claims_follow_claude_and_its_subagent_into_worktrees(environment):
    (host,) = connect_hosts(environment, ClaudeDriver)
    GitRepository.create_with_files(environment, {"src/app.py": "limit = 100\n"})
    worktrees_by_path = {}

    def build_claim_step(path):
        return {"tool": "ncp_claim", "args": {"paths": [path]}}

    def read_claims(_request_text):
        claims = environment.run_cli_json("claims")["claims"]
        worktrees_by_path.update({claim["path"]: Path(claim["worktree"]) for claim in claims})
        return {"text": "done"}

    subagent_arguments = {
        "description": "fix",
        "prompt": "Fix it.",
        "isolation": "worktree",
        "run_in_background": False,
    }
    host.model.steps += [
        {"tool": "Agent", "args": subagent_arguments},
        build_claim_step("subagent.py"),
        read_claims,
        build_claim_step("parent.py"),
        {"tool": "ToolSearch", "args": {"query": "select:EnterWorktree,ExitWorktree"}},
        {"tool": "EnterWorktree", "args": {"name": "fix"}},
        build_claim_step("entered.py"),
        {"tool": "ExitWorktree", "args": {"action": "remove"}},
        build_claim_step("returned.py"),
        read_claims,
    ]

    host.run_headless_turn(options=("--allowedTools", "Agent,EnterWorktree,ExitWorktree"))

    worktrees_directory = environment.project / ".claude/worktrees"
    assert worktrees_by_path.pop("subagent.py").parent == worktrees_directory
    assert worktrees_by_path == {
        "parent.py": environment.project,
        "entered.py": worktrees_directory / "fix",
        "returned.py": environment.project,
    }
