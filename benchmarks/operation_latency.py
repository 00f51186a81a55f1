"""The `wide` part: every tool, hook and command, on a small store, on a large one, and after a cold start."""

import concurrent.futures
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks import operation_cases, populated_store
from benchmarks.case_fixtures import CaseFixtures
from benchmarks.measurement import measure_ms
from benchmarks.operation_cases import LONG_COMMAND_CASES, Case
from benchmarks.report import Table, format_ms
from benchmarks.run_context import RunContext

_TOOL_SAMPLE_COUNT = 9
_PROCESS_SAMPLE_COUNT = 3  # For hooks and commands.
_CONTEXT_INTERVAL_SECONDS = 0.05


class _CaseGroup(NamedTuple):
    """The cases of one table row. Its warm cells show the slowest case, and its cold cell the first."""

    cases: Sequence[Case]
    sample_count: int


class _LongCommandSample(NamedTuple):
    duration_ms: float
    max_context_ms: float  # The slowest context of a chat while the command ran.


def measure_operation_latency(run: RunContext) -> Iterator[Table]:
    """Yield one table for the short operations, and one for the long-running commands."""
    headers = populated_store.build_table_headers(run.large_size)
    with (
        run.open_populated_store(populated_store.SMALL_NOTE_COUNT) as small_harness,
        run.open_populated_store(run.large_size) as large_harness,
    ):
        small_fixtures = CaseFixtures(small_harness)
        large_fixtures = CaseFixtures(large_harness)
        yield Table(headers, _measure_short_operations(small_fixtures, large_fixtures))
        long_samples = [
            (_measure_long_command(small_fixtures, case), _measure_long_command(large_fixtures, case))
            for case in LONG_COMMAND_CASES
        ]

    # The cold runs need a new copy of the store, because a second run of these commands has little work left.
    rows = []
    with run.open_populated_store(run.large_size) as harness:
        fixtures = CaseFixtures(harness)
        for case, (small_sample, large_sample) in zip(LONG_COMMAND_CASES, long_samples, strict=True):
            cold_ms = _measure_cold_ms(fixtures, case)
            durations_ms = [small_sample.duration_ms, large_sample.duration_ms, cold_ms, large_sample.max_context_ms]
            rows.append([case.label, *map(format_ms, durations_ms)])
    yield Table([*headers, "Slowest context meanwhile"], rows)


def _measure_short_operations(small_fixtures: CaseFixtures, large_fixtures: CaseFixtures) -> list[list[str]]:
    """Return the table rows. All warm samples are taken first, because a cold sample restarts the broker."""
    groups = [
        *(_CaseGroup([case], _TOOL_SAMPLE_COUNT) for case in operation_cases.TOOL_CASES),
        *(_CaseGroup(cases, _PROCESS_SAMPLE_COUNT) for cases in operation_cases.build_hook_case_groups()),
        *(_CaseGroup([case], _PROCESS_SAMPLE_COUNT) for case in operation_cases.SHORT_COMMAND_CASES),
    ]
    warm_results = [_measure_warm_group_ms(small_fixtures, large_fixtures, group) for group in groups]
    rows = []
    for group, warm_durations_ms in zip(groups, warm_results, strict=True):
        first_case = group.cases[0]
        cold_ms = _measure_cold_ms(large_fixtures, first_case)
        rows.append([first_case.label, *map(format_ms, warm_durations_ms), format_ms(cold_ms)])
    return rows


def _measure_warm_group_ms(
    small_fixtures: CaseFixtures, large_fixtures: CaseFixtures, group: _CaseGroup
) -> tuple[float, float]:
    """Return the highest median of the group on the small store and on the large one. Their samples alternate."""
    small_medians_ms = []
    large_medians_ms = []
    for case in group.cases:
        small_durations_ms = []
        large_durations_ms = []
        for _ in range(group.sample_count):
            small_durations_ms.append(_measure_warm_ms(small_fixtures, case))
            large_durations_ms.append(_measure_warm_ms(large_fixtures, case))
        small_medians_ms.append(statistics.median(small_durations_ms))
        large_medians_ms.append(statistics.median(large_durations_ms))
    return max(small_medians_ms), max(large_medians_ms)


def _measure_warm_ms(fixtures: CaseFixtures, case: Case) -> float:
    with fixtures.case_cleanup:
        return measure_ms(case.prepare_action(fixtures))


def _measure_cold_ms(fixtures: CaseFixtures, case: Case) -> float:
    action = case.prepare_action(fixtures)
    fixtures.harness.stop_broker()
    with fixtures.case_cleanup:
        duration_ms = measure_ms(action)
    _wait_for_broker(fixtures)  # A hook does not wait for the broker that it starts.
    return duration_ms


def _measure_long_command(fixtures: CaseFixtures, case: Case) -> _LongCommandSample:
    """Run `case` once, while a chat repeatedly requests contexts."""

    def measure_context_ms() -> float:
        return measure_ms(operation_cases.CONTEXT_CASE.prepare_action(fixtures))

    action = case.prepare_action(fixtures)
    measure_context_ms()  # Warms up the search index.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        duration_future = pool.submit(measure_ms, action)
        context_durations_ms = [measure_context_ms()]
        while not concurrent.futures.wait([duration_future], _CONTEXT_INTERVAL_SECONDS).done:
            context_durations_ms.append(measure_context_ms())
    _wait_for_broker(fixtures)
    fixtures.harness.wait_until_embedded()
    return _LongCommandSample(duration_future.result(), max(context_durations_ms))


def _wait_for_broker(fixtures: CaseFixtures) -> None:
    fixtures.caller.call_tool("ncp_peers")
