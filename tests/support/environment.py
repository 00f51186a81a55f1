"""An isolated test environment: a temporary home directory, projects, and NCP's installed programs.

Child processes get environment variables that are built from scratch, so they cannot find the developer's own NCP home.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import apsw
import psutil
import pytest

from ncp_broker.cli.stdio_client import SIDECAR_EXECUTABLE, StdioClient
from ncp_sidecar import broker_launcher, os_compat
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths
from tests.support import process_launcher
from tests.support.offset_clock import OffsetClock

IS_WINDOWS = sys.platform == "win32"
# A command prefix that drops root's capabilities, so that file permissions apply.
UNPRIVILEGED_WRAPPER = ["/usr/bin/setpriv", "--bounding-set=-all"] if not IS_WINDOWS and os.geteuid() == 0 else []

_GIT_DIRECTORIES = [Path(git_path).parent] if (git_path := shutil.which("git")) else []


class Agent(StdioClient):
    """An MCP client of one real sidecar, with shortcuts for common tool calls."""

    def call_json(self, tool, /, **arguments):
        """Call `tool` and parse its result. The sidecar must have been started with NCP_RESULTS=json."""
        return json.loads(self.call_tool(tool, **arguments))

    def get_error_code(self, tool, /, **arguments):
        """Call `tool`, assert that it fails, and return the error code."""
        return self.get_refusal(tool, **arguments).code

    def get_refusal(self, tool, /, **arguments):
        """Call `tool`, assert that it fails, and return the `Refusal`."""
        with pytest.raises(Refusal) as exception_info:
            self.call_tool(tool, **arguments)
        return exception_info.value

    def write_note(self, content, **arguments):
        """Write a note and return its ID."""
        return parse_stored_note_id(self.call_tool("ncp_write_memory", content=content, **arguments))

    def send_whisper(self, target, payload, **arguments):
        """Send a whisper and return its ID, whether it was delivered or held for approval."""
        result_text = self.call_tool("ncp_emit_whisper", target=target, payload=payload, **arguments)
        return re.match(r"(?:sent|held) id:(\S+)", result_text)[1]

    def send_ask(self, to, message="Where is the TTL set?", **arguments):
        """Send an ask without waiting for the reply, and return its ID."""
        return re.match(
            r"ask id:(\S+)", self.call_tool("ncp_ask", to=to, message=message, wait_seconds=0, **arguments)
        )[1]

    def reply_to_next_ask(self, message="In cache.py.", **arguments):
        """Wait for an ask, reply to it, and return the result of `ncp_reply`."""
        ask_id = re.search(r"^wsp id:(\S+) .*t:ask", self.read_inbox(wait_seconds=30), re.MULTILINE)[1]
        return self.call_tool("ncp_reply", id=ask_id, message=message, **arguments)

    def get_context(self, task=None, **arguments):
        return self.call_tool("ncp_get_context", task=task, **arguments)

    def fetch_notes(self, query=None, **arguments):
        return self.call_tool("ncp_fetch", query=query, **arguments)

    def read_inbox(self, **arguments):
        return self.call_tool("ncp_inbox", **arguments)

    def claim_paths(self, *paths, **arguments):
        return self.call_tool("ncp_claim", paths=paths, **arguments)

    def start_inbox_wait(self, wait_seconds=60):
        """Start a blocking `ncp_inbox` call, and return its request ID once the broker is waiting."""
        params = {"name": "ncp_inbox", "arguments": {"wait_seconds": wait_seconds}, "_meta": {"progressToken": "wait"}}
        request_id = self.send_request("tools/call", params)
        assert self.receive_message()["params"]["progressToken"] == "wait"
        return request_id

    @property
    def address(self):
        """The address of this agent's chat. Reading it calls `ncp_peers`, which registers the chat."""
        return re.search(r'you"?:"?([\w.-]+)', self.call_tool("ncp_peers"))[1]

    def kill(self):
        """Kill the sidecar process and wait for it to exit."""
        self.process.kill()
        self.process.wait()


class IsolatedEnvironment:
    """A temporary home directory with one project, and methods that run NCP's programs in it.

    Attributes:
        root_directory: The value of HOME and TMPDIR in child processes.
        home: The paths under NCP's own directory, `root_directory / ".ncp"`.
        project: The default working directory of sidecars and commands.
        variables: The environment variables of child processes.
        cleanup: An `ExitStack` that is closed at the end of the test.
    """

    def __init__(self, root_directory, model_cache_directory, cleanup):
        self.root_directory = root_directory
        self.cleanup = cleanup
        self.home = HomePaths(root_directory / ".ncp")
        self.variables = {
            "HOME": str(root_directory),
            "PATH": f"{SIDECAR_EXECUTABLE.parent}{os.pathsep}{os.defpath}",
            "LANG": "C.UTF-8",
            "TMPDIR": str(root_directory),
            "HF_HUB_CACHE": str(model_cache_directory),
            "HF_HUB_OFFLINE": "1",
        }
        if IS_WINDOWS:
            self.variables |= {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC", "PATHEXT")}
            self.variables |= dict.fromkeys(("USERPROFILE", "TEMP"), self.variables.pop("HOME"))
            search_path = [SIDECAR_EXECUTABLE.parent, os_compat.SYSTEM_DIRECTORY, *_GIT_DIRECTORIES]
            self.variables["PATH"] = os.pathsep.join(map(str, search_path))
        self.project = self.create_directory()

    def create_directory(self):
        """Create an empty directory under `root_directory` and return its path."""
        return Path(tempfile.mkdtemp(prefix="project-", dir=self.root_directory))

    def start_sidecar(self, name=None, *, cwd=None, setup=None, options=None, wrapper=(), **variables):
        """Start a sidecar and return its `Agent`, without the MCP handshake.

        `options` holds keyword arguments for `stdio_server.main`, and `wrapper` is a command prefix. For `setup`,
        see `start_broker`.
        """
        command = [SIDECAR_EXECUTABLE]
        if setup or options:
            command = process_launcher.build_launch_command(process_launcher.run_sidecar, setup=setup, options=options)
        sidecar_variables = self.variables | ({"NCP_AGENT": name} if name else {}) | variables
        return self.cleanup.enter_context(Agent(cwd or self.project, sidecar_variables, [*wrapper, *command]))

    def start_agent(self, name=None, *, client="test-host", **options):
        """Start a sidecar and complete the MCP handshake. Its chat is registered by its first tool call."""
        return self.start_sidecar(name, **options).initialize_session(client)

    def start_agents(self, *names, **options):
        """Start one agent for each of `names`, and register their chats with the broker."""
        agents = [self.start_agent(name, **options) for name in names]
        for agent in agents:
            agent.call_tool("ncp_peers")
        return agents

    def start_json_agent(self, name="program", **options):
        """Start an agent whose tool results are JSON."""
        return self.start_agent(name, NCP_RESULTS="json", **options)

    def run_cli(self, *arguments, cwd=None, stdin=b"", **variables):
        """Run `ncp` and return the `CompletedProcess`, with its output decoded and its newlines normalized."""
        command = [SIDECAR_EXECUTABLE.with_stem("ncp"), *map(str, arguments)]
        result = subprocess.run(
            command, cwd=cwd or self.project, env=self.variables | variables, input=stdin, capture_output=True
        )
        result.stdout = result.stdout.decode().replace(os.linesep, "\n")
        result.stderr = result.stderr.decode().replace(os.linesep, "\n")
        return result

    def run_cli_expecting_success(self, *arguments, **options):
        """Run `ncp`, assert that it succeeds with an empty stderr, and return its stdout."""
        result = self.run_cli(*arguments, **options)
        assert (result.returncode, result.stderr) == (0, ""), f"Expected success and an empty stderr: {result}"
        return result.stdout

    def run_cli_json(self, *arguments, **options):
        """Run `ncp` with `--json` appended, assert that it succeeds, and return its parsed stdout."""
        return json.loads(self.run_cli_expecting_success(*arguments, "--json", **options))

    def run_cli_expecting_failure(self, *arguments, **options):
        """Run `ncp`, assert that it fails without a traceback, and return its stderr."""
        result = self.run_cli(*arguments, **options)
        assert result.returncode != 0, f"Expected a nonzero exit status: {result}"
        assert "Traceback" not in result.stderr, f"Expected no traceback on stderr: {result.stderr}"
        return result.stderr

    def get_cli_error_code(self, *arguments, **options):
        """Run `ncp`, assert that it fails, and return the error code."""
        return self.get_cli_refusal(*arguments, **options).code

    def get_cli_refusal(self, *arguments, **options):
        """Run `ncp`, assert that it fails, and return a `Refusal` from the last `ncp: MESSAGE [CODE]` on its stderr."""
        stderr = self.run_cli_expecting_failure(*arguments, **options)
        match = re.search(r"^ncp: (.*) \[([\w.-]+)\]$", stderr, re.MULTILINE | re.DOTALL)
        assert match, f"Expected 'ncp: MESSAGE [CODE]' on stderr: {stderr!r}"
        return Refusal(match[1], match[2])

    def get_status(self, **options):
        """Return the parsed output of `ncp status --json`, which starts the broker if necessary."""
        return self.run_cli_json("status", **options)

    def export_records(self, *arguments, kind=None):
        """Return the records of `ncp export`, filtered by `kind` if it is given."""
        _start, *records, _end = map(json.loads, self.run_cli_expecting_success("export", *arguments).splitlines())
        return [record for record in records if kind in (None, record["kind"])]

    def query_rows(self, sql, *bindings):
        """Run `sql` on a read-only connection to the store and return all rows."""
        with contextlib.closing(apsw.Connection(str(self.home.store_file), apsw.SQLITE_OPEN_READONLY)) as connection:
            connection.set_busy_timeout(10_000)
            return connection.execute(sql, bindings).fetchall()

    def wait_until_embedded(self):
        """Wait until the broker has no pending embeddings."""
        wait_until(lambda: not self.get_status()["embedding"]["pending"])

    def get_broker_process(self):
        """Return the broker's `psutil.Process`, and start the broker if necessary."""
        return psutil.Process(self.get_status()["broker"]["pid"])

    def write_user_config(self, toml_text):
        self.home.create_directory()
        self.home.config_file.write_text(toml_text)

    def write_project_config(self, toml_text):
        (self.project / ".ncp").mkdir(exist_ok=True)
        (self.project / ".ncp/config.toml").write_text(toml_text)

    def start_broker(self, *, setup=None, **options):
        """Start a real broker with `BrokerOptions(**options)`, and return its `Popen`.

        The broker's process first calls `setup`, which is a module-level function or a `functools.partial` of one.
        """
        command = process_launcher.build_launch_command(process_launcher.run_broker, setup=setup, options=options)
        process = self.cleanup.enter_context(subprocess.Popen(command, env=self.variables, stdout=subprocess.PIPE))
        self.cleanup.callback(process.kill)
        first_line = process.stdout.readline()
        assert first_line == b"ready\n", f"Expected the broker to print 'ready', but it printed {first_line!r}."
        return process

    def create_clock(self):
        """Return an `OffsetClock` for the `clock` option of `start_broker`. Its offset is zero."""
        return OffsetClock(self.root_directory / "clock")

    def start_broker_with_clock(self, **options):
        """Start a broker, and return the `advance_time` method of its `OffsetClock`."""
        clock = self.create_clock()
        self.start_broker(clock=clock, **options)
        return clock.advance_time

    def count_broker_starts(self):
        """Return the number of broker starts that the log records."""
        return self.home.log_file.read_text().count("is listening")


@contextlib.contextmanager
def create_environment(model_cache_directory):
    """Yield a new `IsolatedEnvironment`. On exit, stop its processes and delete its directory."""
    # pytest's tmp_path is too long for a socket path, so the broker would put its socket elsewhere.
    # Cleanup errors are ignored because a host can still write files while it exits.
    temporary_directory = tempfile.TemporaryDirectory(prefix="ncp-", ignore_cleanup_errors=True)
    with temporary_directory as root_directory, contextlib.ExitStack() as cleanup:
        environment = IsolatedEnvironment(Path(root_directory).resolve(), model_cache_directory, cleanup)
        cleanup.callback(lambda: broker_launcher.stop_broker(environment.home))
        yield environment


def wait_until(condition, timeout_seconds=180 if IS_WINDOWS else 60):
    """Poll `condition` and return its first truthy result. Use it only for changes that emit no event."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Condition {condition!r} was still false after {timeout_seconds=}."
        time.sleep(0.02)
    return result


def assert_store_integrity(environment):
    """Run SQLite's integrity checks, which include FTS5's, and assert that every note and passage is indexed."""
    query_rows = environment.query_rows
    assert query_rows("PRAGMA integrity_check") == [("ok",)], "PRAGMA integrity_check failed."
    assert not query_rows("PRAGMA foreign_key_check"), "PRAGMA foreign_key_check found violations."
    indexed_ids = query_rows("SELECT rowid FROM passage_terms ORDER BY 1")
    assert indexed_ids == query_rows("SELECT id FROM passages ORDER BY 1"), "The full-text index and passages differ."
    note_ids = query_rows("SELECT id FROM notes WHERE seq NOT IN (SELECT note FROM passages)")
    assert not note_ids, f"Notes {note_ids} have no passages."


def read_home_files(environment):
    """Return the lowercased, concatenated content of all files under NCP's own directory."""
    return b"".join(path.read_bytes().lower() for path in environment.home.path.rglob("*") if path.is_file())


def has_exited(process):
    """Return whether the `psutil.Process` has exited, even if its parent has not reaped it."""
    if IS_WINDOWS:
        return not process.is_running()
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def require_dependency(is_available, reason):
    """Skip the test with `reason` unless `is_available`. If CI is set, fail it instead."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def count_reference_tokens(text):
    """Return the exact number of o200k_base tokens in `text`."""
    import bpe_openai

    return len(bpe_openai.get_encoding("o200k_base").encode_ordinary(text))


def parse_stored_note_id(result_text):
    """Return the ID of the note that `ncp_write_memory` or `ncp remember` stored."""
    match = re.match(r"stored chunk:(\S+)", result_text)
    assert match, f"Expected the result of a stored note: {result_text!r}"
    return match[1]


def parse_note_ids(result_text):
    """Return the IDs of the notes in a tool result, in order."""
    return re.findall(r"^chunk:(\S+)", result_text, re.MULTILINE)


def parse_message_ids(result_text):
    """Return the IDs of the messages in a tool result, in order."""
    return re.findall(r"^wsp id:(\S+)", result_text, re.MULTILINE)
