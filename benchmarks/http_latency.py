"""The `programs` part: the latency of calls over HTTP, compared with the same calls to neural-context-protocol."""

import contextlib
import functools
from collections.abc import Iterator

from benchmarks import sample_corpus
from benchmarks.call_latency import describe_faster_competitors
from benchmarks.competitor_settings import FASTEST_UPSTREAM
from benchmarks.competitors import ConnectionMode
from benchmarks.harness import open_harness
from benchmarks.mcp_transports import McpClient, call_tool, start_http_gateway
from benchmarks.measurement import measure_interleaved_medians_ms
from benchmarks.memory_backends import NCP_LABEL
from benchmarks.report import ReportItem, Table, format_ms
from benchmarks.run_context import RunContext
from ncp_sidecar.jsonrpc import JsonObject

_NOTE_COUNT = 400
_TURN_COUNT = 100
_AGENT_STATE = {"agent_id": "reader", "role": "dev", "slot": "work", "intent": "ship"}


def measure_http_latency(run: RunContext) -> Iterator[ReportItem]:
    """Time the three tools of a turn on each server."""
    competitor_configs = run.select_competitors([FASTEST_UPSTREAM])
    latencies_by_call = {}
    with open_harness() as harness, contextlib.ExitStack() as cleanup:
        harness.start_broker()
        clients: dict[str, McpClient] = {NCP_LABEL: cleanup.enter_context(start_http_gateway(harness))}
        for config in competitor_configs:
            competitor = cleanup.enter_context(run.start_competitor(config, ConnectionMode.HTTP))
            clients[config.label] = competitor.get_client("reader")
        for tool, argument_sets in _build_arguments_by_tool().items():
            actions = {label: functools.partial(_send_call, client, tool) for label, client in clients.items()}
            latencies_by_call[f"`{tool}`"] = measure_interleaved_medians_ms(
                actions, argument_sets, after_batch=harness.wait_until_embedded
            )
    rows = [[label, *map(format_ms, latencies_ms.values())] for label, latencies_ms in latencies_by_call.items()]
    yield Table(["Over HTTP", *clients], rows)
    yield from describe_faster_competitors(latencies_by_call, [config.label for config in competitor_configs])


def _build_arguments_by_tool() -> dict[str, list[JsonObject]]:
    notes = sample_corpus.generate_notes(_NOTE_COUNT)
    # neural-context-protocol rejects spaces in a task.
    tasks = ["_".join(query.split()) for query in sample_corpus.list_queries()[:_TURN_COUNT]]
    return {
        "ncp_write_memory": [{"layer": "episodic", "src": "agent_inferred", "content": note} for note in notes],
        "ncp_get_context": [_AGENT_STATE | {"task": task} for task in tasks],
        "ncp_post_turn": [
            _AGENT_STATE | {"task": "work", "result_full": "All of it.", "result_summary": task} for task in tasks
        ],
    }


def _send_call(client: McpClient, tool: str, arguments: JsonObject) -> None:
    call_tool(client, tool, **arguments)
