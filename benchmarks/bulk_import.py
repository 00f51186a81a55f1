"""The `bulk` part: the throughput of `ncp batch` and `ncp import`."""

from collections.abc import Iterator, Sequence

from benchmarks import store_cache
from benchmarks.harness import Harness, encode_json_lines, open_harness
from benchmarks.measurement import measure_ms
from benchmarks.report import Measurement
from benchmarks.run_context import RunContext

_MIN_STORED_FRACTION = 0.95  # A few notes are exact duplicates, which are stored once.


def measure_bulk_import(run: RunContext) -> Iterator[Measurement]:
    """Write a large batch to an empty store, and then import its export into another."""
    operations = encode_json_lines(store_cache.generate_write_operations(run.large_size))
    with open_harness() as harness:
        yield _measure_throughput(harness, ["batch"], operations, run.large_size)
        export = harness.run_cli("export")
    with open_harness() as harness:
        yield _measure_throughput(harness, ["import", "-"], export, run.large_size)


def _measure_throughput(harness: Harness, arguments: Sequence[str], stdin: bytes, note_count: int) -> Measurement:
    harness.start_broker()
    duration_seconds = measure_ms(harness.run_cli, *arguments, stdin=stdin) / 1000
    assert harness.get_status()["notes"] > _MIN_STORED_FRACTION * note_count
    return Measurement(
        f"`ncp {arguments[0]}`, {note_count:,} notes",
        f"{note_count / duration_seconds:,.0f} notes a second",
        f"{duration_seconds:.0f} s",
    )
