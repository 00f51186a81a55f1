"""NCP's installed programs, as hosts and the user run them."""

import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import psutil

import ncp_broker
import ncp_sidecar
from ncp_broker.chats import process_identity
from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE
from ncp_broker.os_compat.paths import is_case_insensitive
from ncp_sidecar import broker_launcher
from tests.support.environment import IS_WINDOWS, has_exited, parse_message_ids, parse_note_ids, wait_until
from tests.support.fake_host import IDLE_COMMAND, FakeHostChat, run_hook

# No code page contains all of these characters, and a Windows text stream treats U+001A as the end of the file.
NON_ASCII_TEXT = "naïve 用户 \x1a ≠ one\ntwo"
HOST_NAMES = ("claude", "codex", "gemini", "opencode")


def assert_silent_success(hook_process):
    assert (hook_process.returncode, hook_process.stdout, hook_process.stderr) == (0, b"", b"")


def test_two_sidecars_share_one_broker_and_survive_its_crash(environment):
    alice = environment.start_sidecar("alice")
    bob = environment.start_sidecar("bob")
    for agent in (alice, bob):
        agent.initialize_session().call_tool("ncp_peers")

    note_id = alice.write_note("The cache TTL is 60 s.")
    assert parse_note_ids(bob.fetch_notes("cache TTL")) == [note_id]
    ask_request_id = alice.start_tool_call("ncp_ask", to="bob", message="Where is the TTL set?")
    bob.reply_to_next_ask("In cache.py.")
    assert "In cache.py." in alice.wait_for_tool_text(ask_request_id)
    assert environment.count_broker_starts() == 1

    bob_address = bob.address
    inbox_request_id = bob.start_inbox_wait()
    environment.get_broker_process().kill()
    whisper_id = alice.send_whisper(bob_address, "after the crash")
    assert parse_message_ids(bob.wait_for_tool_text(inbox_request_id)) == [whisper_id]
    assert parse_note_ids(bob.fetch_notes("cache TTL")) == [note_id]
    assert environment.count_broker_starts() == 2


def test_broker_detaches_from_sidecar_and_inherits_no_api_key(environment):
    (agent,) = environment.start_agents("agent", ANTHROPIC_API_KEY="x")
    broker = environment.get_broker_process()

    assert broker not in psutil.Process(agent.process.pid).children(recursive=True)
    assert "ANTHROPIC_API_KEY" not in broker.environ()

    agent.close()
    assert broker_launcher.stop_broker(environment.home) == broker.pid
    shutil.rmtree(environment.home.path)  # On Windows, this fails if a file is still open.


def test_sidecar_abandons_pending_call_when_host_exits(shared_environment):
    agent = shared_environment.start_agent(options={"wait_drain_timeout_seconds": 600})
    agent.start_inbox_wait(wait_seconds=300)

    agent.close()  # This waits for the sidecar to exit.


def test_chat_closes_when_its_sidecar_exits(shared_environment):
    alice, bob = shared_environment.start_agents("alice", "bob")
    assert "peer:bob" in alice.call_tool("ncp_peers")

    bob.close()

    wait_until(lambda: "peer:bob" not in alice.call_tool("ncp_peers"))


def test_sources_never_call_os_kill():
    """On Windows, probing a process with signal 0 sends it Ctrl+C."""
    source_paths = [path for package in (ncp_broker, ncp_sidecar) for path in Path(package.__path__[0]).rglob("*.py")]

    assert source_paths
    assert not [path for path in source_paths if b"os.kill(" in path.read_bytes()]


def test_all_streams_use_utf8(shared_environment):
    shared_environment.variables["PYTHONIOENCODING"] = "cp1252"
    agent = shared_environment.start_json_agent()

    agent.call_tool("ncp_write_memory", content=NON_ASCII_TEXT)
    assert "用户" in agent.fetch_notes("naïve")
    assert "用户" in shared_environment.run_cli_expecting_success("recall", "naïve")

    shared_environment.run_cli_expecting_success("remember", "-", stdin="從標準輸入".encode())
    shared_environment.run_cli_expecting_success("remember", "*")
    tool_content, *cli_contents = [note["content"] for note in shared_environment.export_records(kind="note")]
    assert "naïve 用户" in tool_content
    assert cli_contents == ["從標準輸入", "*"]
    assert not list(shared_environment.home.scratch_directory.iterdir())


def test_semantic_search_finds_note_without_shared_words(shared_environment):
    agent = shared_environment.start_agent()
    note_id = agent.write_note("The automobile would not start this morning.")
    wait_until(lambda: shared_environment.get_status()["embedding"]["ready"])
    shared_environment.wait_until_embedded()

    assert parse_note_ids(agent.fetch_notes("car trouble")) == [note_id]


def test_hook_starts_broker_and_delivers_large_event(environment):
    event = {"session_id": "s", "cwd": str(environment.project), "hook_event_name": "SessionStart"}

    assert_silent_success(run_hook(environment, "claude", event | {"padding": "x" * 200_000}))

    wait_until(environment.home.address_file.exists)
    wait_until(lambda: environment.get_status()["chats"])


def test_hook_announces_mail(shared_environment):
    chat = FakeHostChat(shared_environment, "codex")
    (sender,) = shared_environment.start_agents("sender")

    def is_new_whisper_announced():
        sender.send_whisper("codex", "hello")
        return "NCP has mail for you" in chat.submit_prompt()

    wait_until(is_new_whisper_announced)  # A hook can time out on a loaded machine.


def test_hook_times_out_silently_on_suspended_broker(shared_environment):
    broker = shared_environment.get_broker_process()
    broker.suspend()
    shared_environment.cleanup.callback(broker.resume)

    assert_silent_success(run_hook(shared_environment, "gemini", {"session_id": "s", "hook_event_name": "BeforeAgent"}))


def test_host_process_is_found_behind_sidecar_launchers(shared_environment):
    launcher = psutil.Process(shared_environment.start_agent().process.pid)
    sidecar = [launcher, *launcher.children(recursive=True)][-1]
    expected_identity = process_identity.get_process_identity(psutil.Process().pid)

    assert expected_identity
    assert process_identity.find_sidecar_host_process(sidecar.pid) == expected_identity


def test_process_exit_is_detected():
    with subprocess.Popen(IDLE_COMMAND, stdin=subprocess.PIPE) as process:
        identity = process_identity.get_process_identity(process.pid)
        assert identity
        assert not process_identity.has_process_ended(identity)

    wait_until(lambda: process_identity.has_process_ended(identity))


def test_claim_conflicts_with_every_form_of_its_path(shared_environment):
    holder, requester = shared_environment.start_agents("holder", "requester")
    claimed_path = shared_environment.project / "Src/New.py"
    claimed_path.parent.mkdir()
    holder.claim_paths(str(claimed_path))
    path_forms = ["Src/New.py", "Src/*.py", claimed_path.as_uri()]
    if is_case_insensitive(shared_environment.project):
        path_forms += ["src/new.py", "SRC/*.PY"]
    if IS_WINDOWS:
        path_forms.append("Src\\New.py")

    for path_form in path_forms:
        assert "Nothing was claimed" in requester.claim_paths(path_form), path_form
    # Each attempt uses a new chat, because a hook can time out on a loaded machine.
    wait_until(lambda: FakeHostChat(shared_environment).complete_turn().edit_file("Src/New.py"))


def test_project_lookup_ignores_case_where_file_system_does(shared_environment):
    note_id = shared_environment.start_agent().write_note("in the one project")
    directory = shared_environment.project
    if is_case_insensitive(directory):
        directory = directory.with_name(directory.name.upper())

    assert note_id in shared_environment.run_cli_expecting_success("recall", "project", "--cwd", directory)


def test_note_becomes_stale_when_its_file_changes(shared_environment):
    source_path = shared_environment.project / "src/db.py"
    source_path.parent.mkdir()
    source_path.write_text("POOL = 8\n")
    agent = shared_environment.start_agent()
    note_id = agent.write_note("The pool holds eight.", files=[str(source_path)])

    source_path.write_text("POOL = 9\n")

    assert " stale:src/db.py" in agent.fetch_notes(id=note_id)


def test_dashboard_serves_scripts_with_javascript_content_type(shared_environment):
    login_url = shared_environment.run_cli_expecting_success("dashboard", "--no-open").strip()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with opener.open(urllib.parse.urljoin(login_url, "/app.js")) as response:
        assert response.headers.get_content_type() == "text/javascript"


def test_change_to_watched_file_ends_inbox_wait(shared_environment):
    (shared_environment.project / "src").mkdir()
    agent = shared_environment.start_agent()
    agent.read_inbox(watch=["src/out.txt"])

    (shared_environment.project / "src/out.txt").write_text("done")

    assert "src/out.txt" in agent.read_inbox(wait_seconds=30)


def test_backup_is_restored_while_broker_is_running(shared_environment):
    agent = shared_environment.start_agent()
    note_id = agent.write_note("before the backup")
    broker = shared_environment.get_broker_process()
    backup_path = shared_environment.create_directory() / "copy.db"
    shared_environment.run_cli_expecting_success("backup", backup_path)
    agent.write_note("after the backup")

    shared_environment.run_cli_expecting_success("restore", backup_path, "--yes")

    assert parse_note_ids(agent.fetch_notes("backup")) == [note_id]
    wait_until(lambda: has_exited(broker))


def test_large_transcript_is_indexed_by_subprocess_and_index_is_erased(shared_environment):
    record = {"type": "user", "timestamp": "2026-01-01T00:00:00Z", "cwd": str(shared_environment.project)}
    contents = [f"turn {number} of the quokka " + "x " * 500 for number in range(400)]
    host_directory = shared_environment.create_directory()
    transcript_path = host_directory / "projects/p/chat.jsonl"
    transcript_path.parent.mkdir(parents=True)
    transcript_path.write_text("".join(json.dumps(record | {"message": {"content": text}}) + "\n" for text in contents))
    agent = shared_environment.start_agent(client="claude-code", CLAUDE_CONFIG_DIR=str(host_directory))

    assert "quokka" in agent.call_tool("ncp_search_my_chats", query="quokka")

    transcript_path.unlink()
    shared_environment.run_cli_expecting_success("forget", "--project", shared_environment.project, "--yes")
    assert not shared_environment.home.transcript_index_directory.exists()


def test_log_is_rotated_while_open(environment):
    log_path = environment.home.log_file
    log_path.write_bytes(b"old\n" * (1 << 18))

    environment.get_status()

    assert log_path.with_suffix(".log.1").read_bytes().startswith(b"old\n")
    assert environment.count_broker_starts() == 1
    assert "old" not in log_path.read_text().split()


def test_connect_doctor_and_disconnect_work_for_every_host(shared_environment):
    home_directory = shared_environment.root_directory

    shared_environment.run_cli_expecting_success("connect", *HOST_NAMES, "--yes")
    claude_config = json.loads((home_directory / ".claude.json").read_bytes())
    assert claude_config["mcpServers"]["ncp"]["command"] == str(SIDECAR_EXECUTABLE)

    findings_by_host = json.loads(shared_environment.run_cli("doctor", "--json").stdout)
    for host in HOST_NAMES:
        passed_checks = {finding["check"] for finding in findings_by_host[host] if finding["ok"]}
        assert passed_checks >= {"registered", "starts"}

    shared_environment.run_cli_expecting_success("disconnect")
    for name in (".claude.json", ".claude", ".codex", ".gemini", ".config"):
        assert not (home_directory / name).exists()
