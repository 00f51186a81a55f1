"""The `scale` part: NCP on a large store, compared with a store of a tenth of its size."""

import functools
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import psutil

from benchmarks import sample_corpus
from benchmarks.exhaustive_search import ExhaustiveSearch
from benchmarks.harness import Harness, encode_json_lines
from benchmarks.measurement import compute_p99, measure_interleaved_medians_ms, measure_ms, measure_resident_mb
from benchmarks.memory_backends import NcpServer
from benchmarks.report import Goal, Measurement, ReportItem, format_ms
from benchmarks.retrieval_data import DataSets
from benchmarks.run_context import RunContext
from ncp_broker.embedding.embedding_model import EmbeddingModel
from ncp_broker.validation.secrets.detection import find_secret

_MAX_LATENCY_RATIO = 3
_MAX_RECALL_LOSS = 0.01
_MEMORY_CHAT_COUNT = 5
_QUERY_COUNT = 100
_RECALL_QUERIES_PER_DATA_SET = 150
_BACKLOG_NOTE_COUNT = 3000
_BACKLOG_SAMPLE_SECONDS = 3
_QUERY_INTERVAL_SECONDS = 0.02


class _SizedServer(NamedTuple):
    server: NcpServer
    note_count: int


def measure_scalability(run: RunContext) -> Iterator[ReportItem]:
    """Measure context latency, memory, recall and the effect of an embedding backlog."""
    small_note_count = run.large_size // 10
    with run.open_store(small_note_count) as small_harness, run.open_store(run.large_size) as large_harness:
        small = _SizedServer(NcpServer(small_harness), small_note_count)
        large = _SizedServer(NcpServer(large_harness), run.large_size)
        yield from _measure_context_latency(small, large)
        yield _measure_memory(small, max_mb=300)
        yield _measure_memory(large, max_mb=400)
        if run.data_sets:
            yield _measure_recall(large, run.data_sets)
        yield from _measure_embedding_backlog(small.server)


def _measure_context_latency(small: _SizedServer, large: _SizedServer) -> Iterator[ReportItem]:
    actions: dict[str, Callable[[str], object]] = {
        "embedding": EmbeddingModel(small.server.harness.model_directory).embed_text,
        "small": functools.partial(small.server.search_notes, "chat0"),
        "large": functools.partial(large.server.search_notes, "chat0"),
    }
    medians_ms = measure_interleaved_medians_ms(actions, sample_corpus.list_queries())
    embedding_ms = medians_ms["embedding"]
    for note_count, context_ms in ((small.note_count, medians_ms["small"]), (large.note_count, medians_ms["large"])):
        comparison = f"{context_ms / embedding_ms:.1f} times embedding the query ({format_ms(embedding_ms)})"
        yield Measurement(f"Context, {note_count:,} notes", format_ms(context_ms), comparison)
    latency_ratio = medians_ms["large"] / medians_ms["small"]
    yield Goal(
        f"Context, {large.note_count:,} notes",
        f"at most {_MAX_LATENCY_RATIO} times that at {small.note_count:,}",
        f"{latency_ratio:.1f} times",
        is_met=latency_ratio <= _MAX_LATENCY_RATIO,
    )


def _measure_memory(sized_server: _SizedServer, max_mb: int) -> Goal:
    server = sized_server.server
    for index, query in enumerate(sample_corpus.list_queries()[:_QUERY_COUNT]):
        agent = f"chat{index % _MEMORY_CHAT_COUNT}"
        server.search_notes(agent, query)
        server.write_note(agent, f"Looked into this: {query}")
    server.wait_until_indexed()
    resident_mb = measure_resident_mb(server.list_pids())
    label = f"Memory for five chats, {sized_server.note_count:,} notes"
    return Goal(label, f"{max_mb} MB in all", f"{resident_mb:.0f} MB", is_met=resident_mb <= max_mb)


def _measure_recall(sized_server: _SizedServer, data_sets: DataSets) -> Goal:
    """Add the notes that some labeled queries need to the store, and compare NCP with an exhaustive search."""
    server = sized_server.server
    first_stores = [stores[0] for stores in data_sets.values()]
    cases = [(store, query) for store in first_stores for query in store.queries[:_RECALL_QUERIES_PER_DATA_SET]]
    relevant_notes = sorted({store.notes[index] for store, query in cases for index in query.needed})
    random.Random(6).shuffle(relevant_notes)
    # The store's own notes also came from a batch, so all notes have the same trust.
    _write_batch(server.harness, (note for note in relevant_notes if not find_secret(note)))
    server.wait_until_indexed()

    reference = ExhaustiveSearch(server.harness.home.store_file, EmbeddingModel(server.harness.model_directory))
    ncp_recalls = []
    reference_recalls = []
    for store, query in cases:
        context = server.get_context("reader", query.text)
        result_count = sum(line.startswith("  ") for line in context.text.splitlines())  # Note text is indented.
        ncp_recalls.append(store.compute_recall(query, context.lines))
        reference_recalls.append(store.compute_recall(query, reference.search_notes(query.text, result_count)))
    ncp_recall = statistics.mean(ncp_recalls)
    reference_recall = statistics.mean(reference_recalls)
    return Goal(
        f"Recall, {sized_server.note_count:,} notes",
        "within a point of an exhaustive search",
        f"{ncp_recall:.3f} against {reference_recall:.3f}",
        is_met=ncp_recall >= reference_recall - _MAX_RECALL_LOSS,
    )


def _measure_embedding_backlog(server: NcpServer) -> Iterator[Measurement]:
    harness = server.harness
    idle_ms = statistics.median(_measure_spaced_searches_ms(server))
    broker = psutil.Process(harness.get_broker_pid())
    _write_batch(harness, (f"Again: {note}" for note in sample_corpus.generate_notes(_BACKLOG_NOTE_COUNT)))
    time.sleep(1)  # The broker pauses embedding after a batch.

    initial_backlog = harness.count_unembedded_notes()
    cpu_percent = broker.cpu_percent(_BACKLOG_SAMPLE_SECONDS)
    notes_per_second = (initial_backlog - harness.count_unembedded_notes()) / _BACKLOG_SAMPLE_SECONDS
    durations_ms = _measure_spaced_searches_ms(server)
    assert harness.count_unembedded_notes(), f"All {_BACKLOG_NOTE_COUNT} notes were embedded before the searches ended."

    busy_ms = statistics.median(durations_ms)
    comparison = f"{busy_ms / idle_ms:.1f} times that at rest; p99 {format_ms(compute_p99(durations_ms))}"
    yield Measurement("Context beside a backlog of notes to embed", format_ms(busy_ms), comparison)
    yield Measurement(
        "Embedding that backlog", f"{notes_per_second:.0f} notes a second", f"{cpu_percent:.0f}% of one core"
    )


def _measure_spaced_searches_ms(server: NcpServer) -> list[float]:
    durations_ms = []
    for query in sample_corpus.list_queries()[:_QUERY_COUNT]:
        time.sleep(_QUERY_INTERVAL_SECONDS)
        durations_ms.append(measure_ms(server.search_notes, "chat0", query))
    return durations_ms


def _write_batch(harness: Harness, notes: Iterable[str]) -> None:
    harness.run_cli("batch", stdin=encode_json_lines({"op": "write_memory", "content": note} for note in notes))
