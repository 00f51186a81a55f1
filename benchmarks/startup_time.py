"""The `start` part: a sidecar's time from its start to its tool list, and its memory."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks.harness import Harness, open_harness
from benchmarks.measurement import BYTES_PER_MEGABYTE, Stopwatch, measure_ms
from benchmarks.report import Measurement
from benchmarks.run_context import RunContext
from ncp_broker.cli.stdio_client import StdioClient

_SAMPLE_COUNT = 5


class _StartupSample(NamedTuple):
    duration_ms: float
    resident_mb: float


def measure_startup_time(run: RunContext) -> Iterator[Measurement]:
    """Compare a sidecar's startup, without and with a running broker, with the import of the MCP SDK."""
    with open_harness() as harness:
        sdk_import_ms = statistics.median(measure_ms(_import_sdk, harness) for _ in range(_SAMPLE_COUNT))
        yield Measurement("Importing the SDK's stdio server", f"{sdk_import_ms:.0f} ms")
        for label, is_cold in (("no broker", True), ("broker running", False)):
            samples = [_measure_sidecar_startup(harness, is_cold=is_cold) for _ in range(_SAMPLE_COUNT)]
            median_ms = statistics.median(sample.duration_ms for sample in samples)
            max_resident_mb = max(sample.resident_mb for sample in samples)
            yield Measurement(
                f"From a sidecar's start to its tool list, {label}",
                f"{median_ms:.1f} ms, and {max_resident_mb:.0f} MB after a call",
                f"{sdk_import_ms / median_ms:.0f} times faster than that",
            )


def _import_sdk(harness: Harness) -> None:
    subprocess.run([sys.executable, "-c", "import mcp.server.stdio"], env=harness.environment, check=True)


def _measure_sidecar_startup(harness: Harness, *, is_cold: bool) -> _StartupSample:
    if is_cold:
        harness.stop_broker()
    stopwatch = Stopwatch()
    with StdioClient(harness.project_directory, harness.environment) as client:
        response = client.initialize_session().call_method("tools/list", {})
        duration_ms = stopwatch.elapsed_ms
        assert response["result"]["tools"]
        client.call_tool("ncp_get_context", task="start")
        resident_bytes = psutil.Process(client.process.pid).memory_info().rss
    return _StartupSample(duration_ms, resident_bytes / BYTES_PER_MEGABYTE)
