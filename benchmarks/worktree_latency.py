"""The `tree` part: the latency of file references, claims, watches and reviews, in a small and a large repository."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from unittest import mock

from benchmarks import sample_corpus
from benchmarks.harness import Harness, open_harness
from benchmarks.measurement import Stopwatch, measure_median_ms, measure_ms
from benchmarks.report import Measurement
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient
from ncp_sidecar import hook

_SMALL_FILE_COUNT = 200
_LINES_PER_FILE = 100
_FILES_PER_DIRECTORY = 20
_DIRECTORIES_PER_PACKAGE = 50
_SAMPLE_COUNT = 21
_REVIEW_SAMPLE_COUNT = 5
_EDIT_CHECK_COUNT = 100
_HOOK_PROCESS_COUNT = 50
_CLAIM_HOLDER_COUNT = 10


def measure_worktree_latency(run: RunContext) -> Iterator[Measurement]:
    """Time the same operations in both repositories, and the edit conflict check in the large one."""
    with open_harness() as harness:
        _create_repository(harness, _SMALL_FILE_COUNT)
        small_durations_ms = _measure_operations(harness)
    with open_harness() as harness:
        _create_repository(harness, run.large_size)
        large_durations_ms = _measure_operations(harness)
        yield from _measure_edit_checks(harness)
    for label, duration_ms in large_durations_ms.items():
        yield Measurement(
            f"{label}, in {run.large_size:,} files",
            f"{duration_ms:.3g} ms",
            f"{small_durations_ms[label]:.3g} ms in {_SMALL_FILE_COUNT} files",
        )


def _get_file_path(file_index: int) -> str:
    directory_index = file_index // _FILES_PER_DIRECTORY
    return f"src/p{directory_index // _DIRECTORIES_PER_PACKAGE}/m{directory_index}/f{file_index}.py"


def _create_repository(harness: Harness, file_count: int) -> None:
    content = "".join(f"value_{index} = {index}\n" for index in range(_LINES_PER_FILE))
    for file_index in range(file_count):
        path = harness.project_directory / _get_file_path(file_index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    _run_git(harness, "init", "-q")
    _run_git(harness, "add", "-A")
    _run_git(harness, "commit", "-qm", "start")
    # Git rereads every file whose mtime is not older than the index, so refresh the index in a later second.
    time.sleep(1.1)
    _run_git(harness, "status", "-s")


def _run_git(harness: Harness, *arguments: str) -> None:
    command = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", "-c", "gc.auto=0", *arguments]
    subprocess.run(command, cwd=harness.project_directory, env=harness.environment, check=True)


def _measure_operations(harness: Harness) -> dict[str, float]:
    """Return durations in milliseconds, by label. The order matters: each step uses the earlier notes and edits."""
    agent = harness.start_agent("agent")
    peer = harness.start_agent("peer")
    harness.start_broker()
    indexes = range(_SAMPLE_COUNT)

    def write_note(file_index: int) -> None:
        agent.call_tool("ncp_write_memory", content=f"Setting {file_index} is in f{file_index}.py:7")

    def make_note_stale(file_index: int) -> None:
        path = _get_file_path(file_index)
        (harness.project_directory / path).write_text("changed\n")
        context = agent.call_tool("ncp_get_context", task=f"setting {file_index} f{file_index}.py")
        assert f"stale:{path}" in context

    def claim_directory(index: int) -> None:
        agent.call_tool("ncp_claim", paths=[f"src/p0/m{5 + index % 5}"])

    def request_review(_: int) -> None:
        agent.call_tool("ncp_ask", to="peer", message="Look.", kind="review", wait_seconds=0)

    def open_handoff(_: int) -> None:
        peer.call_tool("ncp_handoff", open="agent")

    return {
        "The first write that names a bare file": measure_ms(write_note, _SAMPLE_COUNT),
        "A later such write": measure_median_ms(write_note, indexes),
        "From a change until a context shows the note stale": measure_median_ms(make_note_stale, indexes),
        "A claim on a folder": measure_median_ms(claim_directory, indexes),
        "From a change until its watcher has the mail": statistics.median(
            _measure_watch_notification_ms(harness, peer) for _ in indexes
        ),
        "A hook that stops `git stash`": _measure_denied_stash_ms(harness),
        "Pinning a review of 22 files": measure_median_ms(request_review, range(_REVIEW_SAMPLE_COUNT)),
        "Opening a handoff": measure_median_ms(open_handoff, indexes),
    }


def _measure_watch_notification_ms(harness: Harness, watcher: StdioClient) -> float:
    watched_path = _get_file_path(50)
    watcher.call_tool("ncp_inbox", watch=[watched_path])
    stopwatch = Stopwatch()
    (harness.project_directory / watched_path).write_text(f"{time.perf_counter()}\n")
    inbox_text = watcher.call_tool("ncp_inbox", wait_seconds=30)
    assert "has changed" in inbox_text
    return stopwatch.elapsed_ms


def _measure_denied_stash_ms(harness: Harness) -> float:
    """Return the median duration of a hook that denies `git stash` because another chat has an uncommitted edit."""
    harness.send_hook_event("one", "UserPromptSubmit")
    harness.send_hook_event("other", "UserPromptSubmit")
    harness.run_hook(harness.build_hook_event("one", "PostToolUse", "Edit", file_path=_get_file_path(0)))

    def attempt_stash(index: int) -> None:
        hook_output = harness.run_hook(harness.build_hook_event("other", "PreToolUse", command=f"git stash -m {index}"))
        assert b"deny" in hook_output

    return measure_median_ms(attempt_stash, range(_SAMPLE_COUNT))


def _measure_edit_checks(harness: Harness) -> Iterator[Measurement]:
    claimed_paths = [_get_file_path(1000 + 7 * index) for index in range(600)]
    unclaimed_paths = [_get_file_path(20_000 + index) for index in range(_EDIT_CHECK_COUNT)]
    writer, *_ = _start_claim_holders(harness, claimed_paths)
    write_ms = measure_median_ms(
        lambda note: writer.call_tool("ncp_write_memory", content=note), sample_corpus.generate_notes(_EDIT_CHECK_COUNT)
    )
    harness.wait_until_embedded()

    for outcome, paths in (("passes", unclaimed_paths), ("stops", claimed_paths[:_EDIT_CHECK_COUNT])):
        check_ms = statistics.median(
            _measure_edit_check_ms(harness, path, is_denial_expected=outcome == "stops") for path in paths
        )
        yield Measurement(
            f"The check before an edit, with 1,000 claims, when it {outcome}",
            f"{check_ms:.2f} ms",
            f"{check_ms / write_ms:.1f} writes ({write_ms:.2f} ms)",
        )

    event_json = harness.build_hook_event("other", "PreToolUse", "Edit", file_path=_get_file_path(99))
    process_ms = measure_median_ms(harness.run_hook, [event_json] * _HOOK_PROCESS_COUNT)
    yield Measurement("The same as a whole hook, Python's start included", f"{process_ms:.1f} ms")


def _start_claim_holders(harness: Harness, file_paths: list[str]) -> list[StdioClient]:
    """Start chats that together claim `file_paths`, 200 directories and 200 globs."""
    directories = [f"src/p10/m{500 + index}/" for index in range(200)]
    globs = [f"src/p20/m{1000 + index % 50}/**/*_{index}.py" for index in range(200)]
    targets = [*file_paths, *directories, *globs]
    holders = [harness.start_agent(f"holder{index}") for index in range(_CLAIM_HOLDER_COUNT)]
    for index, holder in enumerate(holders):
        result_text = holder.call_tool("ncp_claim", paths=targets[index::_CLAIM_HOLDER_COUNT])
        assert result_text.startswith("claimed")
    time.sleep(1)  # Lets the broker start watching the claimed paths.
    return holders


def _measure_edit_check_ms(harness: Harness, path: str, *, is_denial_expected: bool) -> float:
    """Time a hook's work after Python's startup: connecting, sending the event, and reading the response."""
    event_json = harness.build_hook_event(
        "other", "PreToolUse", "Edit", file_path=str(harness.project_directory / path)
    )
    with mock.patch.dict(os.environ, NCP_HOME=str(harness.home.path)):
        stopwatch = Stopwatch()
        response = hook.send_hook_request(
            {"host": "claude", "event": event_json, "at": str(time.time()), "parent": str(os.getpid())}
        )
        duration_ms = stopwatch.elapsed_ms
    assert (b"deny" in response) == is_denial_expected
    return duration_ms
