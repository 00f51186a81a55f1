"""The `hosts` part: the latency of hooks, whispers and wakes, and the CPU usage of an idle broker."""

import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks import sample_corpus
from benchmarks.harness import Harness, open_harness
from benchmarks.measurement import Stopwatch, measure_ms
from benchmarks.report import Measurement
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient

_HOOK_COUNT = 50
_WHISPER_COUNT = 100
_WAKE_COUNT = 30
_IDLE_CHAT_COUNT = 10
_IDLE_SAMPLE_SECONDS = 10
_HOOK_EVENTS_BY_LABEL = {
    "a tool event": ("PreToolUse", "PostToolUse"),
    "a turn's start or end": ("Stop", "UserPromptSubmit"),
}


class _AskSample(NamedTuple):
    """Durations from the request of the asking chat."""

    wake_ms: float  # Until the wake arrives at the socket on which Claude Code would listen.
    answer_ms: float


def measure_host_overhead(run: RunContext) -> Iterator[Measurement]:
    """Measure what NCP adds to a host's work."""
    with open_harness() as harness:
        harness.run_cli("config", "wake.claude", "true")
        harness.run_cli("config", "wake.per_hour", str(_WAKE_COUNT))
        harness.start_broker()
        yield from _measure_hooks(harness)
        yield _measure_whispers(harness)
        yield from _measure_wakes(harness)
        yield _measure_idle_cpu(harness)


def _measure_hooks(harness: Harness) -> Iterator[Measurement]:
    def run_empty_python() -> None:
        subprocess.check_output([sys.executable, "-c", "pass"], input=b"", env=harness.environment)

    def run_silent_hook(event_name: str) -> None:
        hook_output = harness.send_hook_event("busy", event_name)
        assert not hook_output

    first_output = harness.send_hook_event("busy", "UserPromptSubmit")
    assert first_output
    for label, event_names in _HOOK_EVENTS_BY_LABEL.items():
        python_durations_ms = []
        hook_durations_ms = []
        for index in range(_HOOK_COUNT):
            python_durations_ms.append(measure_ms(run_empty_python))
            hook_durations_ms.append(measure_ms(run_silent_hook, event_names[index % len(event_names)]))
        python_ms = statistics.median(python_durations_ms)
        hook_ms = statistics.median(hook_durations_ms)
        comparison = f"{hook_ms / python_ms:.1f} times a bare Python start ({python_ms:.1f} ms)"
        yield Measurement(f"A hook with nothing to say, {label}", f"{hook_ms:.1f} ms", comparison)
    harness.send_hook_event("busy", "SessionEnd")


def _measure_whispers(harness: Harness) -> Measurement:
    sender = harness.start_agent("sender")
    reader = harness.start_agent("reader")
    texts = sample_corpus.generate_notes(_WHISPER_COUNT)
    median_ms = statistics.median(_measure_whisper_ms(sender, reader, text) for text in texts)
    return Measurement("A whisper to a waiting reader", f"{median_ms:.1f} ms")


def _measure_whisper_ms(sender: StdioClient, reader: StdioClient, text: str) -> float:
    """Return the time from the sender's request to the reader's result."""
    inbox_request_id = reader.send_request(
        "tools/call", {"name": "ncp_inbox", "arguments": {"wait_seconds": 30}, "_meta": {"progressToken": 1}}
    )
    notification = reader.receive_message()
    assert notification["method"] == "notifications/progress"  # The reader is now waiting.
    stopwatch = Stopwatch()
    whisper_request_id = sender.start_tool_call("ncp_emit_whisper", target="reader", payload=text)
    inbox_text = reader.wait_for_tool_text(inbox_request_id)
    duration_ms = stopwatch.elapsed_ms
    assert text in inbox_text
    sender.wait_for_tool_text(whisper_request_id)
    return duration_ms


def _measure_wakes(harness: Harness) -> Iterator[Measurement]:
    socket_path = str(harness.root_directory / "inbox.sock")
    socket_variables = {"CLAUDE_CODE_MESSAGING_SOCKET": socket_path}
    environment = harness.environment | socket_variables | {"CLAUDE_CODE_SESSION_ID": "asked"}
    asker = harness.start_agent("asker")
    samples = []
    with (
        # The lookup by name keeps mypy passing for Windows, whose stubs lack AF_UNIX.
        socket.create_server(socket_path, family=socket.AddressFamily["AF_UNIX"]) as wake_listener,
        StdioClient(harness.project_directory, environment).initialize_session("claude-code") as responder,
    ):
        for _ in range(_WAKE_COUNT):
            _complete_turn(harness, "asked", **socket_variables)
            samples.append(_measure_ask(asker, responder, wake_listener))
    wake_durations_ms = [sample.wake_ms for sample in samples]
    yield Measurement(
        "NCP's share of a wake",
        f"{statistics.median(wake_durations_ms):.1f} ms",
        f"the slowest of {_WAKE_COUNT} took {max(wake_durations_ms):.1f} ms",
    )
    answer_ms = statistics.median(sample.answer_ms for sample in samples)
    yield Measurement("An ask, its wake, the inbox, the reply and the answer", f"{answer_ms:.1f} ms")


def _measure_ask(asker: StdioClient, responder: StdioClient, wake_listener: socket.socket) -> _AskSample:
    stopwatch = Stopwatch()
    ask_request_id = asker.start_tool_call("ncp_ask", to="claude", message="Where is the TTL set?")
    connection, _ = wake_listener.accept()
    with connection:
        wake_message = connection.recv(4096)
    wake_ms = stopwatch.elapsed_ms
    assert b"ncp_inbox" in wake_message

    ask_id = responder.call_tool("ncp_inbox").split("wsp id:")[1].split()[0]
    responder.call_tool("ncp_reply", id=ask_id, message="In cache.py.")
    answer_text = asker.wait_for_tool_text(ask_request_id)
    assert "In cache.py." in answer_text
    return _AskSample(wake_ms, answer_ms=stopwatch.elapsed_ms)


def _measure_idle_cpu(harness: Harness) -> Measurement:
    for index in range(_IDLE_CHAT_COUNT):
        chat_id = f"idle{index}"
        harness.get_transcript_directory(chat_id).mkdir(parents=True)
        _complete_turn(harness, chat_id)
        harness.start_agent("claude", CLAUDE_CODE_SESSION_ID=chat_id)
    broker = psutil.Process(harness.get_broker_pid())
    time.sleep(1)
    cpu_percent = broker.cpu_percent(_IDLE_SAMPLE_SECONDS)
    return Measurement("An idle broker with ten chats", f"{cpu_percent:.2f}% of one core")


def _complete_turn(harness: Harness, chat_id: str, **variables: str) -> None:
    """Send the hook events of a whole turn, which leaves the chat idle."""
    for event_name in ("UserPromptSubmit", "Stop"):
        harness.send_hook_event(chat_id, event_name, **variables)
