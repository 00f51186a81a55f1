"""The `chats` part: concurrent chats on one store, compared with the competitors."""

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks import sample_corpus
from benchmarks.competitor_settings import DEFAULT_UPSTREAM, FASTEST_CONFIGS
from benchmarks.competitors import ConnectionMode
from benchmarks.measurement import Stopwatch, compute_p99, measure_ms, measure_resident_mb
from benchmarks.memory_backends import NCP_FULL_TEXT_LABEL, NCP_LABEL, MemoryServer, start_ncp_server
from benchmarks.report import Goal, ReportItem, Table, describe_advantages, format_ms
from benchmarks.run_context import RunContext

_CHAT_COUNT = 8
_CHAT_NAMES = [f"chat{index}" for index in range(_CHAT_COUNT)]
_MEMORY_CHAT_COUNT = 5  # Memory is measured while only this many chats are connected.
_INITIAL_NOTE_COUNT = 100
_WRITES_PER_CHAT = 40
_QUERY_OFFSET_PER_CHAT = 30
_TARGET_THROUGHPUT_RATIO = 5
_MAX_P99_TO_MEDIAN_RATIO = 10


class _LoadResult(NamedTuple):
    calls_per_second: float
    median_ms: float
    p99_ms: float
    resident_mb: float

    def format_cells(self) -> list[str]:
        return [
            f"{self.calls_per_second:.0f}",
            format_ms(self.median_ms),
            format_ms(self.p99_ms),
            f"{self.resident_mb:,.0f} MB",
        ]


def measure_concurrent_load(run: RunContext) -> Iterator[ReportItem]:
    """Measure throughput, latency and memory, on one server at a time."""
    with start_ncp_server() as server:
        ncp_result = _run_load(server)
    with start_ncp_server(is_embedding_enabled=False) as server:
        full_text_result = _run_load(server)
    competitor_results = {}
    for config in run.select_competitors([*FASTEST_CONFIGS, DEFAULT_UPSTREAM]):
        for mode in (ConnectionMode.STDIO_PER_AGENT, ConnectionMode.HTTP):
            with run.start_competitor(config, mode) as competitor:
                competitor_results[f"{config.label}, {mode}"] = _run_load(competitor)

    results = {NCP_LABEL: ncp_result, NCP_FULL_TEXT_LABEL: full_text_result, **competitor_results}
    headers = ("", "Calls a second", "Median", "p99", "Memory with five chats")
    yield Table(headers, [[label, *result.format_cells()] for label, result in results.items()])
    advantages_by_label = {label: _list_advantages(result, ncp_result) for label, result in competitor_results.items()}
    yield from describe_advantages("Better", advantages_by_label)
    yield from _evaluate_goals(ncp_result, list(competitor_results.values()))


def _run_load(server: MemoryServer) -> _LoadResult:
    notes = sample_corpus.generate_notes(_INITIAL_NOTE_COUNT + _WRITES_PER_CHAT * _CHAT_COUNT)
    resident_mb = _warm_up_server(server, notes[:_INITIAL_NOTE_COUNT])
    run_chat = functools.partial(_run_chat, server, notes[_INITIAL_NOTE_COUNT:])
    stopwatch = Stopwatch()
    with ThreadPoolExecutor(_CHAT_COUNT) as pool:
        durations_ms = list(itertools.chain.from_iterable(pool.map(run_chat, range(_CHAT_COUNT))))
    return _LoadResult(
        calls_per_second=len(durations_ms) / stopwatch.elapsed_seconds,
        median_ms=statistics.median(durations_ms),
        p99_ms=compute_p99(durations_ms),
        resident_mb=resident_mb,
    )


def _warm_up_server(server: MemoryServer, initial_notes: Sequence[str]) -> float:
    """Write `initial_notes` and connect every chat. Return the resident megabytes at `_MEMORY_CHAT_COUNT` chats."""
    for chat_name, note in zip(itertools.cycle(_CHAT_NAMES[:_MEMORY_CHAT_COUNT]), initial_notes):
        server.write_note(chat_name, note)
    server.wait_until_indexed()
    for chat_name in _CHAT_NAMES[:_MEMORY_CHAT_COUNT]:
        server.search_notes(chat_name, "warm up")
    resident_mb = measure_resident_mb(server.list_pids())
    for chat_name in _CHAT_NAMES[_MEMORY_CHAT_COUNT:]:
        server.search_notes(chat_name, "warm up")
    return resident_mb


def _run_chat(server: MemoryServer, notes: Sequence[str], chat_index: int) -> list[float]:
    """Write this chat's partition of `notes`, with a search after each. Return each call's duration in milliseconds."""
    chat_name = _CHAT_NAMES[chat_index]
    queries = sample_corpus.list_queries()[chat_index * _QUERY_OFFSET_PER_CHAT :]
    durations_ms = []
    for note, query in zip(notes[chat_index::_CHAT_COUNT], queries, strict=False):
        durations_ms.append(measure_ms(server.write_note, chat_name, note))
        durations_ms.append(measure_ms(server.search_notes, chat_name, query))
    return durations_ms


def _list_advantages(competitor_result: _LoadResult, ncp_result: _LoadResult) -> list[str]:
    comparisons = {
        "calls a second": competitor_result.calls_per_second > ncp_result.calls_per_second,
        "median": competitor_result.median_ms < ncp_result.median_ms,
        "p99": competitor_result.p99_ms < ncp_result.p99_ms,
        "memory": competitor_result.resident_mb < ncp_result.resident_mb,
    }
    return [metric for metric, is_better in comparisons.items() if is_better]


def _evaluate_goals(ncp_result: _LoadResult, competitor_results: Sequence[_LoadResult]) -> Iterator[Goal]:
    if competitor_results:
        throughput_ratio = ncp_result.calls_per_second / max(result.calls_per_second for result in competitor_results)
        yield Goal(
            f"{_CHAT_COUNT} chats, writing and reading in turn",
            f"{_TARGET_THROUGHPUT_RATIO} times the better peer's calls",
            f"{throughput_ratio:.1f} times",
            is_met=throughput_ratio >= _TARGET_THROUGHPUT_RATIO,
        )
    p99_to_median_ratio = ncp_result.p99_ms / ncp_result.median_ms
    yield Goal(
        f"{_CHAT_COUNT} chats, p99",
        f"within {_MAX_P99_TO_MEDIAN_RATIO} times the median",
        f"{p99_to_median_ratio:.1f} times",
        is_met=p99_to_median_ratio <= _MAX_P99_TO_MEDIAN_RATIO,
    )
