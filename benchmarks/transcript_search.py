"""The `past` part: indexing and searching 1 GB of one project's transcripts."""

import contextlib
import itertools
import json
import random
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks import sample_corpus
from benchmarks.harness import Harness
from benchmarks.measurement import BYTES_PER_MEGABYTE, Stopwatch, compute_p99, measure_ms
from benchmarks.report import Measurement
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient

_TRANSCRIPT_COUNT = 500
_TRANSCRIPT_SIZE_BYTES = 2_000_000
_PARAGRAPH_COUNT = 10_000
_NOTE_COUNT = 2000
_QUERY_INTERVAL_SECONDS = 0.05
_UNIQUE_MESSAGE = "The quokka service listens on a port of its own."


class _IndexingResult(NamedTuple):
    duration_seconds: float
    peak_resident_bytes: int  # Of the indexing process.
    context_durations_ms: list[float]  # Of another chat's calls during the indexing.


def measure_transcript_search(run: RunContext) -> Iterator[Measurement]:
    """Measure the indexing, its effect on another chat's contexts, and then searches."""
    with run.open_store(_NOTE_COUNT) as harness:
        message_length = _write_transcripts(harness)
        searcher = harness.start_agent("claude")
        reader = harness.start_agent("other")
        idle_ms = statistics.median(_measure_context_ms(reader, query) for query in sample_corpus.list_queries())
        indexing = _measure_indexing(harness, searcher, reader)

        index_size_bytes = sum(path.stat().st_size for path in harness.home.transcript_index_directory.iterdir())
        yield Measurement(
            f"Indexing 1 GB of transcripts, of which {message_length / BYTES_PER_MEGABYTE:.0f} MB was said",
            f"{indexing.duration_seconds:.0f} s",
            f"at most {indexing.peak_resident_bytes / BYTES_PER_MEGABYTE:.0f} MB of memory; "
            f"an index of {index_size_bytes / BYTES_PER_MEGABYTE:.0f} MB",
        )
        yield Measurement(
            f"Context at {_NOTE_COUNT:,} notes meanwhile",
            f"{statistics.median(indexing.context_durations_ms):.2f} ms",
            f"{idle_ms:.2f} ms at rest; 99% within {compute_p99(indexing.context_durations_ms):.1f} ms",
        )
        yield _measure_searches(searcher, reader)


def _write_transcripts(harness: Harness) -> int:
    """Write transcripts in Claude Code's format, and return the total length of their prompts and responses.

    As in real transcripts, most of the bytes are tool results.
    """
    rng = random.Random(3)
    paragraphs = sample_corpus.generate_notes(_PARAGRAPH_COUNT)
    transcript_directory = harness.root_directory / ".claude/projects/project"
    transcript_directory.mkdir(parents=True)

    def generate_text(paragraph_count: int) -> str:
        return "\n".join(rng.choices(paragraphs, k=paragraph_count))

    message_length = 0
    for index in range(_TRANSCRIPT_COUNT):
        with (transcript_directory / f"{index:08}.jsonl").open("w") as file:
            if index == 0:
                file.write(_format_entry(harness, "assistant", {"type": "text", "text": _UNIQUE_MESSAGE}))
            while file.tell() < _TRANSCRIPT_SIZE_BYTES:
                prompt = generate_text(paragraph_count=1)
                response = generate_text(paragraph_count=6)
                tool_result = generate_text(paragraph_count=50)
                file.write(_format_entry(harness, "user", {"type": "text", "text": prompt}))
                file.write(_format_entry(harness, "user", {"type": "tool_result", "content": tool_result}))
                file.write(_format_entry(harness, "assistant", {"type": "text", "text": response}))
                message_length += len(prompt) + len(response)
    return message_length


def _format_entry(harness: Harness, role: str, content_block: dict[str, str]) -> str:
    entry = {
        "type": role,
        "cwd": str(harness.project_directory),
        "timestamp": "2026-05-08T10:00:00.000Z",
        "message": {"role": role, "content": [content_block]},
    }
    return json.dumps(entry) + "\n"


def _measure_context_ms(reader: StdioClient, query: str) -> float:
    return measure_ms(reader.call_tool, "ncp_get_context", task=query)


def _measure_indexing(harness: Harness, searcher: StdioClient, reader: StdioClient) -> _IndexingResult:
    """Trigger the indexing with a first search, and take samples until the broker's child process has exited."""
    broker = psutil.Process(harness.get_broker_pid())
    peak_resident_bytes = 0
    context_durations_ms = []
    stopwatch = Stopwatch()
    search_request_id = searcher.start_tool_call("ncp_search_my_chats", query="quokka")
    for query in itertools.cycle(sample_corpus.list_queries()):
        time.sleep(_QUERY_INTERVAL_SECONDS)
        context_durations_ms.append(_measure_context_ms(reader, query))
        child_processes = broker.children()
        has_indexer_started = peak_resident_bytes > 0
        if has_indexer_started and not child_processes:
            break
        for process in child_processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak_resident_bytes = max(peak_resident_bytes, process.memory_info().rss)
    searcher.wait_for_tool_text(search_request_id)
    return _IndexingResult(stopwatch.elapsed_seconds, peak_resident_bytes, context_durations_ms)


def _measure_searches(searcher: StdioClient, reader: StdioClient) -> Measurement:
    result_text = searcher.call_tool("ncp_search_my_chats", query="which port does the quokka service use")
    assert _UNIQUE_MESSAGE in result_text
    context_durations_ms = []
    search_durations_ms = []
    for query in sample_corpus.list_queries():
        context_durations_ms.append(_measure_context_ms(reader, query))
        search_durations_ms.append(measure_ms(searcher.call_tool, "ncp_search_my_chats", query=query))
    context_ms = statistics.median(context_durations_ms)
    search_ms = statistics.median(search_durations_ms)
    comparison = f"{search_ms / context_ms:.2f} times that context ({context_ms:.2f} ms)"
    return Measurement("Searching them", f"{search_ms:.2f} ms", comparison)
