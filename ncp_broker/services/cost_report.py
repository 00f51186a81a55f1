"""The report of a project's spending, and of the tokens that NCP itself adds."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ncp_broker.costs import spending
from ncp_broker.costs.spending import SpendingLimit, SpendingRow, SpendingTotals
from ncp_broker.rendering import tokenizer
from ncp_broker.settings import Settings
from ncp_broker.store import counters
from ncp_broker.store.connection import DatabaseConnection
from ncp_sidecar import handshake
from ncp_sidecar.jsonrpc import serialize_json


class SpendingGroup(NamedTuple):
    """The totals of one agent, model or pipeline."""

    name: str  # '' if the model is unknown, or there is no pipeline
    totals: SpendingTotals
    limit: SpendingLimit | None = None  # only a pipeline has one


class NcpOverhead(NamedTuple):
    """The tokens and turns that NCP has added to the agents' usage."""

    result_tokens: int
    hook_tokens: int
    wake_count: int
    continued_turn_count: int
    tool_list_tokens: int  # for one chat


class CostReport(NamedTuple):
    """A project's spending. Each list has the most expensive group first."""

    totals: SpendingTotals
    by_agent: list[SpendingGroup]
    by_model: list[SpendingGroup]
    by_pipeline: list[SpendingGroup]
    overhead: NcpOverhead


def build_cost_report(db: DatabaseConnection, project_id: int, pipeline: str, settings: Settings) -> CostReport:
    """Return the report for `pipeline`, or for the whole project if it is ''."""
    rows = spending.list_spending_rows(db, project_id, pipeline, settings)
    return CostReport(
        totals=spending.compute_spending_totals(rows),
        by_agent=_group_rows(rows, lambda row: row.agent),
        by_model=_group_rows(rows, lambda row: row.model),
        by_pipeline=[
            group._replace(limit=spending.get_spending_limit(db, project_id, group.name, settings))
            for group in _group_rows(rows, lambda row: row.pipeline)
        ],
        overhead=_measure_overhead(db, project_id, pipeline),
    )


def _group_rows(rows: Sequence[SpendingRow], get_name: Callable[[SpendingRow], str]) -> list[SpendingGroup]:
    groups = [
        SpendingGroup(name, spending.compute_spending_totals(list(group_rows)))
        for name, group_rows in itertools.groupby(sorted(rows, key=get_name), get_name)
    ]
    return sorted(groups, key=lambda group: (-group.totals.total_usd, -group.totals.input_tokens))


def _measure_overhead(db: DatabaseConnection, project_id: int, pipeline: str) -> NcpOverhead:
    totals = counters.get_counter_totals(db, project_id, pipeline)
    tool_list = serialize_json(handshake.list_tools()) + handshake.MANIFEST["instructions"]
    return NcpOverhead(
        result_tokens=totals.get("result_tokens", 0),
        hook_tokens=totals.get("hook_tokens", 0),
        wake_count=totals.get("wakes", 0),
        continued_turn_count=totals.get("continued_turns", 0),
        tool_list_tokens=tokenizer.count_tokens(tool_list),
    )
