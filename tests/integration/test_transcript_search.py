"""`ncp_search_my_chats`. The tests in tests/e2e/hosts run it on transcripts that the real hosts wrote."""

import itertools
import json
import re

import pytest

from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from tests.support.environment import count_reference_tokens, wait_until
from tests.support.git_repository import GitRepository

GITHUB_TOKEN = "ghp_" + "a1B2" * 9
TIMESTAMP = "2026-05-08T10:00:00.000Z"


def build_transcript_line(cwd, role, content, **fields):
    record = {"type": role, "cwd": str(cwd), "timestamp": TIMESTAMP, "message": {"role": role, "content": content}}
    return json.dumps(record | fields) + "\n"


class ClaudeDirectory:
    """Claude Code's configuration directory, named `directory_name` under the home directory."""

    def __init__(self, environment, directory_name=".claude"):
        self.path = environment.root_directory / directory_name
        self._default_project = environment.project

    def write_file(self, relative_path, content):
        path = self.path / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        return path

    def write_project_file(self, relative_path, content, project):
        project_slug = re.sub(r"[^A-Za-z0-9]", "-", str(project))
        return self.write_file(f"projects/{project_slug}/{relative_path}", content)

    def write_transcript(self, session_id, *contents, project=None):
        """Write a transcript in which the user and the assistant alternate, and return its path."""
        project = project or self._default_project
        roles = itertools.cycle(("user", "assistant"))
        lines = [build_transcript_line(project, next(roles), content) for content in contents]
        return self.write_project_file(f"{session_id}.jsonl", "".join(lines), project)


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def start_host_agent(environment, host, **variables):
    return environment.start_agent(client=HOST_ADAPTERS[host].mcp_client_name, **variables)


def search_chats(agent, query, **arguments):
    return agent.call_tool("ncp_search_my_chats", query=query, **arguments)


def parse_passage_labels(result_text):
    return re.findall(r"^past:(\S+)", result_text, re.MULTILINE)


def read_index_files(environment):
    return b"".join(path.read_bytes() for path in environment.home.transcript_index_directory.iterdir())


@pytest.fixture
def claude_directory(environment):
    return ClaudeDirectory(environment)


@pytest.fixture
def agent(environment):
    return start_host_agent(environment, "claude")


def test_search_covers_other_projects_only_on_request(environment, claude_directory, agent):
    worktree = GitRepository.create_with_files(environment, {"a": ""}).add_worktree().path
    other_project = environment.create_directory()
    claude_directory.write_transcript(
        "s1", "Why does computeBackoffMillis overflow?", "It shifts by the attempt count."
    )
    claude_directory.write_transcript("s2", "backoff in the worktree", project=worktree)
    claude_directory.write_transcript("s3", "backoff elsewhere", project=other_project)
    claude_directory.write_project_file("memory/notes.md", "\ufeffBackoff is capped at 30 s.\r\n", environment.project)
    claude_directory.write_project_file("memory/notes.md", "Backoff memory elsewhere", other_project)
    assert not environment.home.transcript_index_directory.exists()

    result = search_chats(agent, "backoff")

    assert "It shifts by" in result
    assert "in the worktree" in result
    assert "past:notes.md by:memory" in result
    assert "elsewhere" not in result
    assert search_chats(agent, "backoff", all_projects=True).count("elsewhere") == 2
    empty_result = search_chats(agent, 'zebra AND "')
    assert not parse_passage_labels(empty_result)
    assert "`all_projects`" in empty_result
    assert "ackoff" not in environment.run_cli_expecting_success("export", "--all")


def test_index_contains_only_masked_messages_of_callers_host(environment, claude_directory, agent):
    private_key_blocks = [{"type": "text", "text": "-----BEGIN PRIVATE KEY-----\nhunter"}]
    transcript_path = claude_directory.write_transcript(
        "s1", f"deploy with\n{GITHUB_TOKEN}\nplease", private_key_blocks
    )
    ignored_lines = [
        build_transcript_line(environment.project, "user", [{"type": "tool_result", "content": "deploy hunter"}]),
        build_transcript_line(environment.project, "user", "<bash-stdout>deploy hunter</bash-stdout>"),
        build_transcript_line(environment.project, "user", "deploy hunter", isMeta=True),
        '["user"]\n',
        '{"type": "user"\n',
    ]
    append_text(transcript_path, "".join(ignored_lines))
    for relative_path in (".credentials.json", "settings.json", "projects/x/.env", "projects/x/memory/.env"):
        claude_directory.write_file(relative_path, "deploy hunter")
    link_path = transcript_path.parent / "memory/link.md"
    link_path.parent.mkdir()
    link_path.symlink_to(claude_directory.path / "settings.json")

    result = search_chats(agent, "deploy hunter", all_projects=True)

    assert re.search(r"deploy with\n  \(masked: .*GitHub token\)\n  please", result)
    index_content = read_index_files(environment)
    assert b"hunter" not in index_content
    assert GITHUB_TOKEN.encode() not in index_content
    assert GITHUB_TOKEN.removeprefix("ghp_").lower().encode() not in index_content
    assert not parse_passage_labels(search_chats(start_host_agent(environment, "codex"), "deploy"))
    assert environment.start_agent("script").get_error_code("ncp_search_my_chats", query="deploy") == "unknown_host"


def test_index_follows_appended_rewritten_and_deleted_transcripts(environment, claude_directory, agent):
    transcript_path = claude_directory.write_transcript("s1", "aardvarks first")
    assert "aardvarks" in search_chats(agent, "aardvarks")

    line = build_transcript_line(environment.project, "user", "buffaloes later")
    append_text(transcript_path, line[:40])
    assert "later" not in search_chats(agent, "buffaloes")
    append_text(transcript_path, line[40:])
    assert "buffaloes later" in search_chats(agent, "buffaloes")

    claude_directory.write_transcript("s1", "capybaras, written anew and at greater length " * 9)
    assert not parse_passage_labels(search_chats(agent, "aardvarks buffaloes"))
    assert "anew" in search_chats(agent, "capybaras")
    wait_until(lambda: not re.search(b"aardvark|buffalo", read_index_files(environment)))

    claude_directory.write_transcript("s2", "dingoes")
    environment.run_cli_expecting_success("stop")
    transcript_path.unlink()
    environment.get_status()
    wait_until(lambda: b"capybara" not in read_index_files(environment))
    assert "dingoes" in search_chats(agent, "dingoes capybaras")


def test_old_passage_with_all_query_words_outranks_many_newer_ones(claude_directory, agent):
    claude_directory.write_transcript("old", "The retry queue uses the billing timeout.")
    for word in ("retry", "queue", "billing", "timeout"):
        remarks = [f"Remark {number} is about the {word}, at some length." for number in range(1500)]
        claude_directory.write_transcript(f"new-{word}", *remarks)

    result = search_chats(agent, "retry queue billing timeout")

    assert result.splitlines()[1] == "  The retry queue uses the billing timeout."
    assert count_reference_tokens(search_chats(agent, "remark", max_tokens=200)) <= 200


def test_relocated_host_directory_is_searched_and_deleted_index_is_rebuilt(environment, claude_directory, agent):
    relocated_directory = ClaudeDirectory(environment, "relocated")
    relocated_directory.write_file(
        "projects/p/s.jsonl", build_transcript_line(environment.project, "user", "moved words")
    )
    claude_directory.write_transcript("s1", "usual words")
    relocated_agent = start_host_agent(environment, "claude", CLAUDE_CONFIG_DIR=str(relocated_directory.path))

    result = search_chats(relocated_agent, "words")
    assert "moved" in result
    assert "usual" not in result
    assert "usual" in search_chats(agent, "words")

    for index_path in environment.home.transcript_index_directory.iterdir():
        index_path.unlink()
    assert "usual" in search_chats(agent, "words")
