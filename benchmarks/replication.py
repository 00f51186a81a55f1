"""The `machines` part: brokers that share a project through a real PostgreSQL server on the loopback interface."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks import populated_store, postgres, sample_corpus
from benchmarks.harness import Harness, open_harness
from benchmarks.measurement import Stopwatch, compute_p99, measure_interleaved_medians_ms, measure_ms
from benchmarks.postgres import PostgresServer
from benchmarks.report import Goal, Measurement, ReportItem, Table, format_ms
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient
from ncp_broker.store.connection import DatabaseConnection

SUBCOMMANDS_BY_LABEL = {f"`ncp sync {subcommand}`": subcommand for subcommand in ("join", "status", "leave")}

_LATENCY_SAMPLE_COUNT = 100
_BURST_NOTE_COUNT = 300
_BROKER_COUNT = 20
_CONCURRENT_NOTES_PER_BROKER = 50
_MAX_LATENCY_MS = 50
_MAX_CATCH_UP_SECONDS = 60
_SHORT_PAUSE_SECONDS = 0.05
_LONG_PAUSE_SECONDS = 0.5

_NOTE_COUNT_SQL = "SELECT count(*) FROM notes"
_HAS_UNSENT_CHANGES_SQL = "SELECT EXISTS (SELECT 1 FROM outbox)"
_VECTOR_COUNT_SQL = "SELECT count(*) FROM vectors"


def measure_replication(run: RunContext) -> Iterator[ReportItem]:
    """Measure replication between two brokers, to a new broker, and among many, and then the sync commands."""
    with postgres.start_server() as server:
        yield from _measure_two_brokers(server)
        yield from _measure_initial_sync(run, server)
        yield from _measure_many_brokers(server)
        yield _measure_sync_commands(run, server)


def _measure_two_brokers(server: PostgresServer) -> Iterator[ReportItem]:
    with open_harness() as writer_harness, open_harness() as reader_harness, open_harness() as unshared_harness:
        _join_project(writer_harness, server, "two")
        writer = writer_harness.start_agent("writer")
        _join_project(reader_harness, server, "two")
        reader = reader_harness.start_agent("reader")
        _wait_until(lambda: "reader" in writer.call_tool("ncp_peers"))
        count_replicated_notes = _prepare_integer_query(reader_harness, _NOTE_COUNT_SQL)
        notes = sample_corpus.generate_notes(_LATENCY_SAMPLE_COUNT + _BURST_NOTE_COUNT)
        texts = [f"{index}: {note}" for index, note in enumerate(notes[:_LATENCY_SAMPLE_COUNT])]

        def replicate_note(text: str) -> None:
            initial_count = count_replicated_notes()
            _write_note(writer, text)
            _wait_until(lambda: count_replicated_notes() > initial_count)

        note_latencies_ms = _measure_spaced_calls_ms(replicate_note, texts, _SHORT_PAUSE_SECONDS)
        yield _evaluate_latency_goal("A note is in another machine's store", note_latencies_ms)
        whisper_latencies_ms = [_measure_whisper_ms(writer, reader, text) for text in texts]
        yield _evaluate_latency_goal("A whisper reaches a reader on another machine", whisper_latencies_ms)
        yield _measure_write_bursts(writer, unshared_harness.start_agent("writer"), notes[_LATENCY_SAMPLE_COUNT:])


def _measure_whisper_ms(sender: StdioClient, reader: StdioClient, text: str) -> float:
    inbox_request_id = reader.start_tool_call("ncp_inbox", wait_seconds=30)
    time.sleep(_SHORT_PAUSE_SECONDS)
    stopwatch = Stopwatch()
    sender.call_tool("ncp_emit_whisper", target="reader", payload=text)
    reader.wait_for_tool_text(inbox_request_id)
    return stopwatch.elapsed_ms


def _evaluate_latency_goal(label: str, latencies_ms: Sequence[float]) -> Goal:
    is_met = statistics.median(latencies_ms) <= _MAX_LATENCY_MS
    return Goal(label, f"{_MAX_LATENCY_MS} ms", _format_distribution(latencies_ms), is_met=is_met)


def _measure_write_bursts(
    shared_writer: StdioClient, unshared_writer: StdioClient, notes: Sequence[str]
) -> Measurement:
    actions = {
        "shared": functools.partial(_write_note, shared_writer),
        "unshared": functools.partial(_write_note, unshared_writer),
    }
    medians_ms = measure_interleaved_medians_ms(actions, notes, after_batch=lambda: time.sleep(_LONG_PAUSE_SECONDS))
    return Measurement(
        "Writes in a burst, in a shared project",
        format_ms(medians_ms["shared"]),
        f"{format_ms(medians_ms['unshared'])} in one that is not",
    )


def _measure_initial_sync(run: RunContext, server: PostgresServer) -> Iterator[ReportItem]:
    """Time the upload of a large store, and then its download by a broker with an empty store."""
    with run.open_store(run.large_size) as source_harness, open_harness() as replica_harness:
        stopwatch = Stopwatch()
        _join_project(source_harness, server, "large")
        has_unsent_changes = _prepare_integer_query(source_harness, _HAS_UNSENT_CHANGES_SQL)
        note_count = _query_integer(source_harness, _NOTE_COUNT_SQL)
        _wait_until(lambda: not has_unsent_changes(), interval_seconds=0.1)
        yield Measurement(f"Sending {note_count:,} notes and their vectors", f"{stopwatch.elapsed_seconds:.0f} s")

        stopwatch = Stopwatch()
        _join_project(replica_harness, server, "large")
        vector_count = _query_integer(source_harness, _VECTOR_COUNT_SQL)
        context_durations_ms = _measure_contexts_until_replicated(replica_harness, vector_count)
        catch_up_seconds = stopwatch.elapsed_seconds
        assert _query_integer(replica_harness, _NOTE_COUNT_SQL) == note_count
        assert replica_harness.count_unembedded_notes() == 0
        yield Goal(
            f"A new machine catches up on {run.large_size:,} notes",
            f"{_MAX_CATCH_UP_SECONDS} s",
            f"{catch_up_seconds:.0f} s",
            is_met=catch_up_seconds <= _MAX_CATCH_UP_SECONDS,
        )
        yield Measurement(
            "A context on a machine that is catching up",
            format_ms(statistics.median(context_durations_ms)),
            f"the slowest took {format_ms(max(context_durations_ms))}",
        )


def _measure_contexts_until_replicated(harness: Harness, vector_count: int) -> list[float]:
    """Request contexts until the store has `vector_count` vectors. Return their durations in milliseconds."""
    count_vectors = _prepare_integer_query(harness, _VECTOR_COUNT_SQL)
    reader = harness.start_agent("a")
    durations_ms = []
    for query in sample_corpus.list_queries() * 10:  # Bounds the wait if replication stalls.
        if count_vectors() >= vector_count:
            break
        durations_ms.append(measure_ms(reader.call_tool, "ncp_get_context", task=query))
        time.sleep(_LONG_PAUSE_SECONDS)
    return durations_ms


def _measure_many_brokers(server: PostgresServer) -> Iterator[Measurement]:
    with contextlib.ExitStack() as cleanup:
        harnesses = [cleanup.enter_context(open_harness()) for _ in range(_BROKER_COUNT)]
        for harness in harnesses:
            _join_project(harness, server, "many")
        writers = [harness.start_agent("writer") for harness in harnesses]
        note_counters = [_prepare_integer_query(harness, _NOTE_COUNT_SQL) for harness in harnesses]
        _wait_until(lambda: writers[0].call_tool("ncp_peers").count("peer:") == _BROKER_COUNT - 1, interval_seconds=0.1)

        def replicate_note(index: int) -> None:
            _write_note(writers[index % _BROKER_COUNT], f"Fact number {index}.")
            for count_notes in note_counters:
                _wait_for_count(count_notes, index + 1)

        sequential_note_count = 2 * _BROKER_COUNT
        latencies_ms = _measure_spaced_calls_ms(replicate_note, range(sequential_note_count), _LONG_PAUSE_SECONDS)
        yield Measurement(
            f"A note, until {_BROKER_COUNT - 1} other brokers on these cores have it",
            _format_distribution(latencies_ms),
        )

        notes = sample_corpus.generate_notes(_CONCURRENT_NOTES_PER_BROKER)
        stopwatch = Stopwatch()
        _write_notes_concurrently(writers, notes)
        for count_notes in note_counters:
            _wait_for_count(count_notes, sequential_note_count + len(notes) * _BROKER_COUNT)
        yield Measurement(
            f"{_BROKER_COUNT} brokers write {len(notes)} notes each at once, until all have all",
            f"{stopwatch.elapsed_seconds:.1f} s",
        )


def _write_notes_concurrently(writers: Sequence[StdioClient], notes: Sequence[str]) -> None:
    """Have all `writers` write a unique variant of each note at the same time."""
    for note_index, note in enumerate(notes):
        request_ids = [
            writer.start_tool_call("ncp_write_memory", content=f"{writer_index}, {note_index}: {note}")
            for writer_index, writer in enumerate(writers)
        ]
        for writer, request_id in zip(writers, request_ids, strict=True):
            writer.wait_for_tool_text(request_id)


def _measure_sync_commands(run: RunContext, server: PostgresServer) -> Table:
    columns = [
        _measure_command_column(run, server, "commands0", populated_store.SMALL_NOTE_COUNT, is_cold=False),
        _measure_command_column(run, server, "commands1", run.large_size, is_cold=False),
        _measure_command_column(run, server, "commands2", run.large_size, is_cold=True),
    ]
    rows = [[label, *(format_ms(column[label]) for column in columns)] for label in SUBCOMMANDS_BY_LABEL]
    return Table(populated_store.build_table_headers(run.large_size), rows)


def _measure_command_column(
    run: RunContext, server: PostgresServer, project_name: str, note_count: int, *, is_cold: bool
) -> dict[str, float]:
    """Run each subcommand once, and return its milliseconds. After `join`, the broker is busy uploading the store."""
    durations_ms = {}
    with run.open_populated_store(note_count) as harness:
        populated_store.start_chats(harness)
        for label, subcommand in SUBCOMMANDS_BY_LABEL.items():
            if is_cold:
                harness.stop_broker()
            if subcommand == "join":
                durations_ms[label] = measure_ms(_join_project, harness, server, project_name)
            else:
                durations_ms[label] = measure_ms(harness.run_cli, "sync", subcommand)
    return durations_ms


def _join_project(harness: Harness, server: PostgresServer, project_name: str) -> None:
    harness.environment["PGPASSWORD"] = server.password
    harness.run_cli("sync", "join", server.build_url(), "--name", project_name, "--yes")


def _write_note(agent: StdioClient, text: str) -> None:
    agent.call_tool("ncp_write_memory", content=text)


def _prepare_integer_query(harness: Harness, sql: str) -> Callable[[], int]:
    """Return a function that runs `sql` on the harness's store. Its connection stays open, so polling is cheap."""
    db = harness.cleanup.enter_context(contextlib.closing(DatabaseConnection(harness.home.store_file)))
    return lambda: int(db.execute(sql).get)


def _query_integer(harness: Harness, sql: str) -> int:
    return _prepare_integer_query(harness, sql)()


def _wait_until(condition: Callable[[], bool], interval_seconds: float = 0.001) -> None:
    while not condition():
        time.sleep(interval_seconds)


def _wait_for_count(get_count: Callable[[], int], expected_count: int) -> None:
    _wait_until(lambda: get_count() == expected_count)


def _measure_spaced_calls_ms[T](
    action: Callable[[T], object], inputs: Iterable[T], pause_seconds: float
) -> list[float]:
    durations_ms = []
    for value in inputs:
        time.sleep(pause_seconds)
        durations_ms.append(measure_ms(action, value))
    return durations_ms


def _format_distribution(durations_ms: Sequence[float]) -> str:
    return f"{format_ms(statistics.median(durations_ms))}; 99% within {format_ms(compute_p99(durations_ms))}"
