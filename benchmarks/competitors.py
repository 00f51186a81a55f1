"""The compared third-party servers, which the report calls peers: neural-context-protocol and mcp-memory-service.

Each is installed from PyPI into its own virtual environment, and runs in a temporary home directory.
"""

import contextlib
import enum
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple, Self, override

from huggingface_hub import hf_hub_download

from benchmarks.harness import build_minimal_environment
from benchmarks.mcp_transports import BEARER_TOKEN, LengthFramedClient, McpClient, call_tool, start_http_server
from benchmarks.measurement import TOKEN_BUDGET, count_tokens
from benchmarks.memory_backends import Context, MemoryServer
from ncp_broker.cli.stdio_client import StdioClient
from ncp_broker.embedding import model_files

_INSTALLATION_LOCK = threading.Lock()
_DISCARD_STDERR_PREFIX = ("sh", "-c", 'exec "$0" "$@" 2>/dev/null')
_OFFLINE_VARIABLES = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
_PYTHON_CHECK_SCRIPT = (
    "import sqlite3, sys; sqlite3.Connection.enable_load_extension; assert sys.version_info >= (3, 11)"
)


class ConnectionMode(enum.StrEnum):
    """How agents connect to a competitor. The report prints the values."""

    SHARED_STDIO = "one process over stdio"  # The fastest, but it cannot serve concurrent agents.
    STDIO_PER_AGENT = "a process for each chat"
    HTTP = "one HTTP server"


class Connection(NamedTuple):
    """A client and the process that serves it."""

    client: McpClient
    server_pid: int


class Competitor(MemoryServer):
    """A third-party server. The class attributes of a subclass describe how to install and start it."""

    requirements: ClassVar[tuple[str, ...]]  # The first one names the virtual environment.
    stdio_client_class: ClassVar[type[StdioClient]] = StdioClient
    model_directory: ClassVar[str]  # Where it looks for its model, relative to its home directory.
    stdio_command: ClassVar[str]
    http_command: ClassVar[str]  # The port is appended.
    required_variables: ClassVar[Mapping[str, str]]  # What it needs to run offline, on the loopback interface.

    def __init__(self, open_connection: Callable[[], Connection], *, is_connection_shared: bool) -> None:
        self._open_connection = open_connection
        self._is_connection_shared = is_connection_shared
        self._connections: dict[str, Connection] = {}
        self._note_ids_by_text: dict[str, str] = {}

    @override
    def get_client(self, agent: str) -> McpClient:
        connection_key = "" if self._is_connection_shared else agent
        if connection_key not in self._connections:
            self._connections[connection_key] = self._open_connection()
        return self._connections[connection_key].client

    @override
    def list_pids(self) -> list[int]:
        return [connection.server_pid for connection in self._connections.values()]

    @classmethod
    @contextlib.contextmanager
    def start_server(cls, cache_directory: Path, settings: Mapping[str, str], mode: ConnectionMode) -> Iterator[Self]:
        """Yield the server with an empty store and the environment variables `settings`. Processes start on demand."""
        with tempfile.TemporaryDirectory(prefix="peer-") as temporary_directory, contextlib.ExitStack() as cleanup:
            home_directory = Path(temporary_directory)
            (home_directory / ".git").mkdir()  # neural-context-protocol puts its store in the repository root.
            _link_model_files(home_directory / cls.model_directory)
            environment = {
                **build_minimal_environment(home_directory),
                **_OFFLINE_VARIABLES,
                "TMPDIR": temporary_directory,
                **cls.required_variables,
                **settings,
            }
            command_line = cls.http_command if mode is ConnectionMode.HTTP else cls.stdio_command
            program, *arguments = command_line.split()
            command = [str(cls._install_requirements(cache_directory) / program), *arguments]

            def open_connection() -> Connection:
                if mode is ConnectionMode.HTTP:
                    http_client = cleanup.enter_context(start_http_server(command, home_directory, environment))
                    return Connection(http_client, http_client.server_pid)
                stdio_client = cleanup.enter_context(
                    cls.stdio_client_class(home_directory, environment, [*_DISCARD_STDERR_PREFIX, *command])
                )
                return Connection(stdio_client.initialize_session(), stdio_client.process.pid)

            yield cls(open_connection, is_connection_shared=mode is not ConnectionMode.STDIO_PER_AGENT)

    @classmethod
    def _install_requirements(cls, cache_directory: Path) -> Path:
        """Create the virtual environment unless it is cached, and return its scripts directory."""
        distribution_name = re.split(r"[\[=]", cls.requirements[0])[0]
        venv_directory = cache_directory / distribution_name
        completion_marker = venv_directory / "installed"
        with _INSTALLATION_LOCK:
            if not completion_marker.exists():
                subprocess.run([_find_compatible_python(), "-m", "venv", "--clear", venv_directory], check=True)
                subprocess.run([venv_directory / "bin/pip", "install", "-qq", *cls.requirements], check=True)
                completion_marker.touch()
        return venv_directory / "bin"


class Upstream(Competitor):
    """neural-context-protocol, searched with `ncp_recall`."""

    requirements = ("neural-context-protocol[local-embeddings]==1.6.1",)
    stdio_client_class = LengthFramedClient
    model_directory = "fastembed_cache/fast-all-MiniLM-L6-v2"
    stdio_command = "ncp serve-stdio"
    http_command = "ncp serve --host 127.0.0.1 --port"
    required_variables: ClassVar = {
        "NCP_AUTH_TOKEN": BEARER_TOKEN,
        "NCP_EMBEDDING_MODEL": "sentence-transformers/all-MiniLM-L6-v2",
    }

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        # Its search returns at most two notes of one author, so each note gets a unique author.
        author = f"{agent}{len(self._note_ids_by_text)}"
        arguments = {"content": note, "layer": "semantic", "src": "agent_inferred", "written_by": author}
        if superseded_note:
            arguments["supersedes"] = self._note_ids_by_text[superseded_note]
        result_text = call_tool(self.get_client(agent), "ncp_write_memory", **arguments)
        self._note_ids_by_text[note] = json.loads(result_text)["chunk_id"]

    @override
    def search_notes(self, agent: str, task: str) -> str:
        # `ncp_recall` accepts plain text. `ncp_get_context` rejects spaces in a task, which lowers its recall.
        return call_tool(self.get_client(agent), "ncp_recall", query=task, k=20)

    @override
    def get_context(self, agent: str, task: str) -> Context:
        result = json.loads(self.search_notes(agent, task))
        return _truncate_to_budget(result["result"], serialize_result=lambda text: json.dumps({"result": text}))


class FastUpstream(Upstream):
    """neural-context-protocol, searched with `ncp_get_context`: its fastest read, with far lower recall. Only timed."""

    @override
    def search_notes(self, agent: str, task: str) -> str:
        agent_state = {"agent_id": agent, "role": "dev", "slot": "work", "intent": "ship"}
        return call_tool(self.get_client(agent), "ncp_get_context", task="_".join(task.split()), **agent_state)


class MemoryService(Competitor):
    """mcp-memory-service."""

    search_modes = ("semantic", "hybrid")
    search_mode = "semantic"
    max_results = 10  # Its default.
    requirements = ("mcp-memory-service[sqlite]==12.4.0", "tokenizers<1")
    model_directory = ".cache/mcp_memory/onnx_models/all-MiniLM-L6-v2/onnx"
    stdio_command = "memory server"
    http_command = "memory server --streamable-http --sse-host 127.0.0.1 --sse-port"
    required_variables: ClassVar = {
        "MCP_MEMORY_USE_ONNX": "1",
        "MCP_MEMORY_ONNX_ALLOW_DOWNLOAD": "0",
        "MCP_MDNS_ENABLED": "false",
        "MCP_ALLOW_ANONYMOUS_ACCESS": "true",
    }

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        client = self.get_client(agent)
        if superseded_note:
            content_hash = self._note_ids_by_text[superseded_note]
            result_text = call_tool(
                client, "memory_update", content_hash=content_hash, updates={"content": note}, versioned=True
            )
        else:
            result_text = call_tool(client, "memory_store", content=note)
        hash_match = re.search(r"hash: (\w+)", result_text)
        self._note_ids_by_text[note] = hash_match[1] if hash_match else ""

    @override
    def search_notes(self, agent: str, task: str) -> str:
        client = self.get_client(agent)
        return call_tool(client, "memory_search", query=task, mode=self.search_mode, limit=self.max_results)

    @override
    def get_context(self, agent: str, task: str) -> Context:
        return _truncate_to_budget(self.search_notes(agent, task))


class HighRecallMemoryService(MemoryService):
    """mcp-memory-service, asked for more results than ever fit in the token budget."""

    max_results = 15


def _find_compatible_python() -> str:
    """Return an interpreter that can load SQLite extensions. mcp-memory-service needs that, and many builds lack it."""
    for python in (sys.executable, shutil.which("python3"), shutil.which("python3", path=os.defpath)):
        if python and subprocess.run([python, "-c", _PYTHON_CHECK_SCRIPT], capture_output=True).returncode == 0:
            return python
    raise SystemExit(
        "The peers require Python 3.11 or later with support for SQLite extensions. "
        "Install one as python3, such as Debian's, or pass --no-peers."
    )


def _link_model_files(model_directory: Path) -> None:
    """Link the full-precision version of NCP's model into `model_directory`."""
    model_directory.mkdir(parents=True)
    for file_name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        cached_path = hf_hub_download(
            model_files.MODEL_REPOSITORY, file_name, revision=model_files.MODEL_REVISION, token=False
        )
        (model_directory / Path(file_name).name).symlink_to(Path(cached_path).resolve())


def _truncate_to_budget(text: str, serialize_result: Callable[[str], str] = str) -> Context:
    """Drop trailing lines until `serialize_result(text)` fits. Neither competitor's search accepts a token budget."""
    lines = text.splitlines()
    while True:
        truncated_text = "\n".join(lines)
        token_count = count_tokens(serialize_result(truncated_text))
        if token_count <= TOKEN_BUDGET:
            return Context(truncated_text, token_count)
        lines.pop()
