"""The `speed` part: write latency, context latency and tool list size for one chat, compared with the competitors."""

import contextlib
import functools
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from benchmarks import sample_corpus
from benchmarks.competitor_settings import DEFAULT_CONFIGS, FASTEST_CONFIGS, FASTEST_SERVICE
from benchmarks.measurement import count_tokens, measure_interleaved_medians_ms
from benchmarks.memory_backends import (
    NCP_FULL_TEXT_LABEL,
    NCP_LABEL,
    NCP_LABELS,
    MemoryServer,
    NcpServer,
    start_ncp_server,
)
from benchmarks.report import Goal, ReportItem, Table, describe_advantages, format_ms
from benchmarks.run_context import RunContext
from ncp_broker.embedding.embedding_model import EmbeddingModel

_AGENT = "agent"
_SMALL_NOTE_COUNT = 400
_LARGE_NOTE_COUNT = 2000
_QUERY_COUNT = 100
_BATCH_PAUSE_SECONDS = 0.02
_MAX_TOOL_LIST_LENGTH = 7000

_WRITE_LABEL = "Durable write"
_SMALL_CONTEXT_LABEL = f"Context, {_SMALL_NOTE_COUNT} notes"
_LARGE_CONTEXT_LABEL = f"Context, {_LARGE_NOTE_COUNT:,} notes"
_TARGET_SPEEDUPS = {_WRITE_LABEL: 20, _SMALL_CONTEXT_LABEL: 2.5, _LARGE_CONTEXT_LABEL: 8}

type LatenciesMs = dict[str, float]  # Medians, by the label of the server.


def measure_call_latency(run: RunContext) -> Iterator[ReportItem]:
    """Time writes and contexts on NCP, with and without embeddings, and on each competitor."""
    notes = sample_corpus.generate_notes(_LARGE_NOTE_COUNT)
    with contextlib.ExitStack() as cleanup:
        ncp_server = cleanup.enter_context(start_ncp_server())
        tuned_servers: dict[str, MemoryServer] = {
            NCP_LABEL: ncp_server,
            NCP_FULL_TEXT_LABEL: cleanup.enter_context(start_ncp_server(is_embedding_enabled=False)),
        }
        for config in run.select_competitors(FASTEST_CONFIGS):
            tuned_servers[config.label] = cleanup.enter_context(run.start_competitor(config))
        servers = dict(tuned_servers)
        for config in run.select_competitors(DEFAULT_CONFIGS):
            servers[config.label] = cleanup.enter_context(run.start_competitor(config))

        tool_lists = {label: _fetch_tool_list(server) for label, server in servers.items()}
        latencies_by_call = {
            _WRITE_LABEL: _measure_writes(servers, notes[:_SMALL_NOTE_COUNT]),
            _SMALL_CONTEXT_LABEL: _measure_contexts(servers),
        }
        # The default configurations differ only in having slower writes, so they skip the large store.
        _measure_writes(tuned_servers, notes[_SMALL_NOTE_COUNT:])
        latencies_by_call[_LARGE_CONTEXT_LABEL] = _measure_contexts(tuned_servers)
        fixed_costs_ms = _measure_fixed_costs(ncp_server)

    yield _build_latency_table(latencies_by_call, tool_lists)
    yield from describe_faster_competitors(latencies_by_call, [label for label in servers if label not in NCP_LABELS])
    fixed_cost_rows = [[label, f"{duration_ms:.2f} ms"] for label, duration_ms in fixed_costs_ms.items()]
    yield Table(["What no tuning removes", "Time"], fixed_cost_rows)
    if run.includes_competitors:
        for call_label, latencies_ms in latencies_by_call.items():
            yield _evaluate_speedup_goal(call_label, latencies_ms)
    yield _evaluate_tool_list_goal(tool_lists[NCP_LABEL])


def describe_faster_competitors(
    latencies_by_call: Mapping[str, LatenciesMs], competitor_labels: Iterable[str]
) -> list[str]:
    """Return a paragraph that lists the calls on which each competitor is faster than NCP."""
    faster_calls_by_label = {}
    for label in competitor_labels:
        faster_calls_by_label[label] = [
            call_label
            for call_label, latencies_ms in latencies_by_call.items()
            if label in latencies_ms and latencies_ms[label] < latencies_ms[NCP_LABEL]
        ]
    return describe_advantages("Faster", faster_calls_by_label)


def _fetch_tool_list(server: MemoryServer) -> str:
    response = server.get_client(_AGENT).call_method("tools/list", {})
    return json.dumps(response["result"]["tools"], separators=(",", ":"))


def _wait_for_background_work(servers: Mapping[str, MemoryServer]) -> None:
    """Keep one server's background work out of the next server's measurements."""
    servers[NCP_LABEL].wait_until_indexed()
    time.sleep(_BATCH_PAUSE_SECONDS)


def _measure_writes(servers: Mapping[str, MemoryServer], notes: Sequence[str]) -> LatenciesMs:
    actions = {label: functools.partial(server.try_write_note, _AGENT) for label, server in servers.items()}
    return measure_interleaved_medians_ms(actions, notes, after_batch=lambda: _wait_for_background_work(servers))


def _measure_contexts(servers: Mapping[str, MemoryServer]) -> LatenciesMs:
    actions = {label: functools.partial(server.search_notes, _AGENT) for label, server in servers.items()}
    queries = sample_corpus.list_queries()[:_QUERY_COUNT]
    return measure_interleaved_medians_ms(actions, queries, after_batch=lambda: _wait_for_background_work(servers))


def _measure_fixed_costs(server: NcpServer) -> dict[str, float]:
    """Return the median durations of the steps that bound NCP's latency from below, in milliseconds."""
    client = server.get_client(_AGENT)
    with (server.harness.root_directory / "synced").open("wb", buffering=0) as file:

        def write_and_sync(text: str) -> None:
            os.pwrite(file.fileno(), text.encode(), 0)
            os.fsync(file.fileno())

        actions: dict[str, Callable[[str], object]] = {
            "A call that does next to nothing (`ncp_peers`)": lambda _: client.call_tool("ncp_peers"),
            "Syncing one block to this disk": write_and_sync,
            "Embedding the query": EmbeddingModel(server.harness.model_directory).embed_text,
        }
        return measure_interleaved_medians_ms(actions, sample_corpus.list_queries()[:_QUERY_COUNT])


def _build_latency_table(latencies_by_call: Mapping[str, LatenciesMs], tool_lists: Mapping[str, str]) -> Table:
    server_labels = list(tool_lists)
    rows = []
    for call_label, latencies_ms in latencies_by_call.items():
        cells = [format_ms(latencies_ms[label]) if label in latencies_ms else "" for label in server_labels]
        rows.append([call_label, *cells])
    tool_list_sizes = [f"{len(tool_list):,} ({count_tokens(tool_list):,})" for tool_list in tool_lists.values()]
    rows.append(["Tool list, characters (tokens)", *tool_list_sizes])
    return Table(["", *server_labels], rows)


def _evaluate_speedup_goal(call_label: str, latencies_ms: LatenciesMs) -> Goal:
    ncp_ms = latencies_ms[NCP_LABEL]
    speedup = min(latency_ms for label, latency_ms in latencies_ms.items() if label not in NCP_LABELS) / ncp_ms
    if call_label == _WRITE_LABEL:
        default_ms = min(latencies_ms[config.label] for config in DEFAULT_CONFIGS)
        comparison = f"{default_ms / ncp_ms:.1f} against them as installed"
    else:
        comparison = f"{latencies_ms[FASTEST_SERVICE.label] / ncp_ms:.1f} against Service"
    target_speedup = _TARGET_SPEEDUPS[call_label]
    displayed_speedup = math.floor(10 * speedup) / 10  # Rounding up could make a missed target look met.
    return Goal(
        call_label,
        f"{target_speedup} times as fast as the better peer",
        f"{displayed_speedup} times; {comparison}",
        is_met=speedup >= target_speedup,
    )


def _evaluate_tool_list_goal(tool_list: str) -> Goal:
    length = len(tool_list)
    target = f"{_MAX_TOOL_LIST_LENGTH:,} characters"
    return Goal("Tool list", target, f"{length:,}", is_met=length <= _MAX_TOOL_LIST_LENGTH)
