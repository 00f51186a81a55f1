"""A temporary home and project, in which the benchmarks run NCP's programs."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE, StdioClient
from ncp_broker.embedding import model_files, vector_storage
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar import broker_launcher
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

CLI_EXECUTABLE = SIDECAR_EXECUTABLE.with_name("ncp")

_HOOK_EXECUTABLE = SIDECAR_EXECUTABLE.with_name("ncp-hook")
_MIN_POLL_INTERVAL_SECONDS = 0.01
_MAX_POLL_INTERVAL_SECONDS = 2


class Harness:
    """An isolated home directory with one project. `cleanup` stops its sidecars and its broker."""

    def __init__(self, root_directory: Path, cleanup: contextlib.ExitStack) -> None:
        self.root_directory = root_directory
        self.home = HomePaths(root_directory / ".ncp")
        self.project_directory = root_directory / "project"
        self.project_directory.mkdir()
        model_directory = model_files.locate_model_directory(root_directory / "model.path", download=True)
        assert model_directory, "The embedding model is not cached, and its download failed."
        self.model_directory = model_directory
        hub_variables = {"HF_HUB_CACHE": str(model_directory.parents[2]), "HF_HUB_OFFLINE": "1"}
        self.environment = build_minimal_environment(root_directory) | hub_variables
        self.cleanup = cleanup
        cleanup.callback(self.stop_broker)

    def start_agent(self, name: str, **variables: str) -> StdioClient:
        """Start a sidecar with the additional environment `variables`, and open its chat."""
        environment = self.environment | {"NCP_AGENT": name} | variables
        agent = self.cleanup.enter_context(StdioClient(self.project_directory, environment))
        agent.initialize_session().call_tool("ncp_peers")
        return agent

    def run_cli(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run `ncp` in the project, and return its standard output. Raise `CalledProcessError` if it fails."""
        command = [str(CLI_EXECUTABLE), *arguments]
        return subprocess.check_output(command, input=stdin, cwd=self.project_directory, env=self.environment)

    def build_hook_event(self, chat_id: str, event_name: str, tool: str = "Bash", **tool_input: str) -> str:
        """Return the JSON of a hook event in Claude Code's format."""
        event = {
            "session_id": chat_id,
            "cwd": str(self.project_directory),
            "transcript_path": str(self.get_transcript_directory(chat_id) / "chat.jsonl"),
            "hook_event_name": event_name,
            "tool_name": tool,
            "tool_input": tool_input,
        }
        return json.dumps(event)

    def get_transcript_directory(self, chat_id: str) -> Path:
        """Return the directory of the transcript that the hook events of `chat_id` name."""
        return self.root_directory / "transcripts" / chat_id

    def run_hook(self, event_json: str, host: str = "claude", /, **variables: str) -> bytes:
        """Run `ncp-hook` with `event_json` as its input, and return its standard output."""
        environment = self.environment | {"NCP_HOST_PID": str(os.getpid())} | variables
        return subprocess.check_output([_HOOK_EXECUTABLE, host], input=event_json.encode(), env=environment)

    def send_hook_event(self, chat_id: str, event_name: str, **variables: str) -> bytes:
        """Run the hook for a Claude Code event whose tool call is a read-only shell command."""
        return self.run_hook(self.build_hook_event(chat_id, event_name, command="ls -l | head"), **variables)

    def get_status(self) -> JsonObject:
        """Return the result of `ncp status`, which starts the broker if necessary."""
        return dict(json.loads(self.run_cli("status", "--json")))

    def get_broker_pid(self) -> int:
        """Return the process id of the broker."""
        return int(self.get_status()["broker"]["pid"])

    def is_model_loaded(self) -> bool:
        """Return whether the broker has loaded the embedding model."""
        return bool(self.get_status()["embedding"]["ready"])

    def start_broker(self) -> None:
        """Start the broker and wait for its model, so that no measurement includes its startup."""
        self.get_status()

    def stop_broker(self) -> None:
        """Stop the broker if it is running."""
        broker_launcher.stop_broker(self.home)

    def count_unembedded_notes(self) -> int:
        """Query the store directly, which takes a hundredth of the time of `ncp status`."""
        with contextlib.closing(DatabaseConnection(self.home.store_file)) as db:
            return vector_storage.count_unembedded_notes(db)

    def wait_until_embedded(self) -> None:
        """Poll with exponential backoff until every note is embedded."""
        interval_seconds = _MIN_POLL_INTERVAL_SECONDS
        while self.count_unembedded_notes():
            time.sleep(interval_seconds)
            if interval_seconds == _MAX_POLL_INTERVAL_SECONDS:
                assert self.is_model_loaded(), "Notes remain unembedded, and the broker has not loaded the model."
            interval_seconds = min(2 * interval_seconds, _MAX_POLL_INTERVAL_SECONDS)


@contextlib.contextmanager
def open_harness() -> Iterator[Harness]:
    """Create a harness. On exit, stop its processes and delete its files."""
    with tempfile.TemporaryDirectory(prefix="ncp-") as root_directory, contextlib.ExitStack() as cleanup:
        yield Harness(Path(root_directory), cleanup)


def build_minimal_environment(home_directory: Path) -> dict[str, str]:
    """Return environment variables that inherit nothing from this process."""
    return {"HOME": str(home_directory), "PATH": os.defpath, "LANG": "C.UTF-8"}


def encode_json_lines(records: Iterable[JsonObject]) -> bytes:
    """Encode `records` as the input of `ncp batch` or `ncp import`."""
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()
