"""The behavior of the broker on macOS and Windows, as far as Linux can simulate it."""

import json
import os
from functools import partial
from pathlib import Path

import psutil
import pytest

from ncp_sidecar import broker_launcher
from ncp_sidecar.home_paths import HomePaths
from tests.support import broker_faults, process_setup
from tests.support.environment import wait_until
from tests.support.fake_host import FakeHostChat, install_fake_codex
from tests.support.git_repository import GitRepository

# The PATH of a program that is started from the macOS Dock.
DOCK_SEARCH_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
MAX_SOCKET_PATH_BYTES = 103


def assert_title_follows_transcript(environment):
    chat = FakeHostChat(environment)
    chat.append_transcript()
    chat.complete_turn()

    chat.append_transcript({"type": "custom-title", "customTitle": "first"})
    wait_until(lambda: chat.get_chat_settings()["title"] == "first")
    chat.append_transcript({"type": "custom-title", "customTitle": "second"})
    wait_until(lambda: chat.get_chat_settings()["title"] == "second")


@pytest.mark.parametrize(
    ("path_bytes", "expected_in_home"), [(MAX_SOCKET_PATH_BYTES, True), (MAX_SOCKET_PATH_BYTES + 1, False)]
)
def test_socket_is_outside_home_when_path_exceeds_limit(environment, path_bytes, expected_in_home):
    padding_length = path_bytes - len(os.fsencode(environment.root_directory / "é/broker.sock"))
    environment.home = HomePaths(environment.root_directory / ("é" + "x" * padding_length))

    environment.get_status(NCP_HOME=str(environment.home.path), XDG_RUNTIME_DIR=str(environment.create_directory()))

    address = environment.home.address_file.read_bytes()
    is_in_home = Path(os.fsdecode(address)).parent == environment.home.path
    assert len(address) <= MAX_SOCKET_PATH_BYTES
    assert is_in_home == expected_in_home


def test_broker_started_from_dock_reexecutes_itself_and_finds_homebrew(environment):
    del environment.variables["LANG"]

    environment.start_agent(setup=process_setup.simulate_macos, PATH=DOCK_SEARCH_PATH).write_note("naïve")

    broker = environment.get_broker_process()
    assert broker.cmdline()[1:] == broker_launcher.BROKER_COMMAND[1:]
    assert broker.environ()["PATH"] == f"/opt/homebrew/bin:/usr/local/bin:{DOCK_SEARCH_PATH}"


def test_broker_with_minimal_path_wakes_codex_found_by_connect(environment):
    codex = install_fake_codex(environment)
    environment.run_cli_expecting_success("connect", "codex", "--yes")
    environment.variables["PATH"] = DOCK_SEARCH_PATH
    chat = FakeHostChat(environment, "codex").complete_turn()

    environment.start_agent("asker").send_ask("codex")

    assert json.loads(codex.receive_text())[:2] == ["queue", f"--thread={chat.id}"]


def test_broker_raises_its_open_file_limit(environment):
    broker = environment.start_broker(setup=partial(process_setup.limit_open_files, 256, 1000))

    assert psutil.Process(broker.pid).rlimit(psutil.RLIMIT_NOFILE) == (1000, 1000)


@pytest.mark.parametrize("is_case_insensitive", [True, False])
def test_claims_ignore_case_and_unicode_form_only_if_file_system_does(shared_environment, is_case_insensitive):
    GitRepository.create_with_files(shared_environment, {"README.md": ""})
    if is_case_insensitive:
        # NCP detects a case-insensitive file system by this path.
        (shared_environment.project / ".GIT").symlink_to(".git")
    owner = shared_environment.start_agent("owner")
    competitor = shared_environment.start_json_agent("competitor")
    owner.claim_paths("Src/Caf\u00e9.py", "Docs/*.MD")

    for path in ("src/caf\u00e9.py", "Src/Cafe\u0301.py", "SRC/", "docs/a.md"):
        conflicts = competitor.call_json("ncp_claim", paths=[path])["conflicts"]
        assert bool(conflicts) == is_case_insensitive, path
    denial_reason = FakeHostChat(shared_environment).complete_turn().edit_file("DOCS/b.md")
    assert bool(denial_reason) == is_case_insensitive

    owner.claim_paths("docs/*.md", release=True)
    is_released = "Docs/*.MD" not in shared_environment.run_cli_expecting_success("claims")
    assert is_released == is_case_insensitive


def test_transcript_behind_symlink_is_watched(environment):
    (environment.root_directory / "sessions").symlink_to(environment.create_directory())

    assert_title_follows_transcript(environment)


def test_transcript_change_without_event_is_detected_by_polling(environment):
    environment.start_broker(setup=broker_faults.ignore_transcript_events, transcript_recheck_interval_seconds=0.1)

    assert_title_follows_transcript(environment)
