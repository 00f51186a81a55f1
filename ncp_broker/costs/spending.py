"""The `spending` table of token and cost totals, and each pipeline's spending limit.

Costs that a caller reported are kept separate from those that are estimated from token counts.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from ncp_broker.chats import chat_records
from ncp_broker.costs import prices
from ncp_broker.messaging import messages
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.counters import CounterOwner
from ncp_sidecar.jsonrpc import JsonObject

# Turns that were posted with their cost, turns that were posted without it, or the counts in a host's transcript.
UsageSource = Literal["priced_turns", "turns", "host"]

_WARNING_FRACTION = 0.8
_USAGE_COLUMNS = (  # in the order of the fields of `TokenUsage`
    "turns", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "usd"
)  # fmt: skip
_USAGE_COLUMNS_SQL = ", ".join(_USAGE_COLUMNS)
# Each total saturates at 2**60, because an overflow would make it a float, which a strict table rejects.
_ADD_USAGE_SQL = ", ".join(f"{column} = min({column} + excluded.{column}, 1 << 60)" for column in _USAGE_COLUMNS)
_SUBTRACT_USAGE_SQL = ", ".join(f"{column} = max({column} - ?, 0)" for column in _USAGE_COLUMNS)


class TokenUsage(NamedTuple):
    """Token counts, and the cost that was reported with them."""

    turns: int = 0
    input_tokens: int = 0  # excludes cache reads and writes
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0

    @property
    def total_tokens(self) -> int:
        """The sum of the four token counts."""
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def to_json(self) -> dict[str, float]:
        """Return the form that is stored in `turns.usage`."""
        return {
            "turns": self.turns,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_write_tokens": self.cache_write_tokens,
            "usd": self.usd,
        }


class SpendingRow(NamedTuple):
    """The usage of one agent and model in one pipeline."""

    pipeline: str
    agent: str
    model: str
    usage: TokenUsage
    estimated_usd: float | None  # None if the model's price is unknown


class SpendingTotals(NamedTuple):
    """The sums over several rows."""

    turns: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    measured_usd: float
    estimated_usd: float
    unpriced_tokens: int

    @property
    def total_usd(self) -> float:
        """The reported and the estimated cost together."""
        return self.measured_usd + self.estimated_usd

    def to_json(self) -> JsonObject:
        """Return the public JSON form."""
        return {
            "turns": self.turns,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_tokens": self.cache_read_tokens,
            "cache_write_tokens": self.cache_write_tokens,
            "measured_usd": self.measured_usd,
            "estimated_usd": self.estimated_usd,
            "unpriced_tokens": self.unpriced_tokens,
        }


class SpendingStatus(StrEnum):
    """How close a pipeline is to its spending limit."""

    OK = "ok"
    WARNING = "warning"
    EXCEEDED = "exceeded"


class SpendingLimit(NamedTuple):
    """A pipeline's cost so far, and its budget."""

    spent_usd: float
    budget_usd: float

    @property
    def status(self) -> SpendingStatus:
        """`WARNING` from 80% of the budget, and `EXCEEDED` from 100%."""
        fraction_used = round(self.spent_usd / self.budget_usd, 9)
        if fraction_used >= 1:
            return SpendingStatus.EXCEEDED
        if fraction_used >= _WARNING_FRACTION:
            return SpendingStatus.WARNING
        return SpendingStatus.OK

    def to_json(self) -> dict[str, float | str]:
        """Return the public JSON form."""
        return {
            "spent_usd": self.spent_usd,
            "budget_usd": self.budget_usd,
            "fraction_used": round(self.spent_usd / self.budget_usd, 4),
            "status": self.status,
        }

    def __str__(self) -> str:
        return f"${self.spent_usd:.2f}/${self.budget_usd:.2f}"


def add_usage(db: DatabaseConnection, owner: CounterOwner, model: str, source: UsageSource, usage: TokenUsage) -> None:
    """Add `usage` to the totals, even over the limit."""
    sql = f"""
        INSERT INTO spending (project, pipeline, agent, model, source, {_USAGE_COLUMNS_SQL})
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET {_ADD_USAGE_SQL}
    """
    db.execute(sql, (*owner, model, source, *usage))


def refund_tokens(
    db: DatabaseConnection, owner: CounterOwner, model: str, source: UsageSource, usage: TokenUsage
) -> None:
    """Subtract `usage` from the totals, and delete a row that is left empty."""
    condition = "project = ? AND pipeline = ? AND agent = ? AND model = ? AND source = ?"
    row_key = (*owner, model, source)
    db.execute(f"UPDATE spending SET {_SUBTRACT_USAGE_SQL} WHERE {condition}", (*usage, *row_key))
    db.execute(f"DELETE FROM spending WHERE {condition} AND max({_USAGE_COLUMNS_SQL}) = 0", row_key)


def check_spending_limit(
    db: DatabaseConnection, project_id: int, pipeline: str, old_limit: SpendingLimit | None, settings: Settings
) -> SpendingLimit | None:
    """Return the limit of `pipeline`, if it has one, and notify the user if it was crossed since `old_limit`."""
    limit = get_spending_limit(db, project_id, pipeline, settings)
    if old_limit and limit and limit.status == SpendingStatus.EXCEEDED and old_limit.status != SpendingStatus.EXCEEDED:
        text = f"The pipeline {pipeline} has reached its ceiling: {limit}. `budget.pipeline_budget_usd` sets that."
        messages.send_deduplicated_notice(db, chat_records.get_or_create_user_chat(db, project_id), text)
    return limit


def get_spending_limit(
    db: DatabaseConnection, project_id: int, pipeline: str, settings: Settings
) -> SpendingLimit | None:
    """Return the cost and budget of `pipeline`, or None if it is '' or no budget is set."""
    budget_usd = settings.budget.pipeline_budget_usd
    if not (pipeline and budget_usd):
        return None
    totals = compute_spending_totals(list_spending_rows(db, project_id, pipeline, settings))
    return SpendingLimit(round(totals.total_usd, 6), budget_usd)


def list_spending_rows(db: DatabaseConnection, project_id: int, pipeline: str, settings: Settings) -> list[SpendingRow]:
    """Return the rows of `pipeline`, or of the whole project if it is '', with costs estimated at current prices."""
    sql = f"SELECT pipeline, agent, model, source, {_USAGE_COLUMNS_SQL} FROM spending WHERE project = :project"
    if pipeline:  # unlike `build_exact_predicate`, a plain equality lets each turn's limit check use the primary key
        sql += " AND pipeline = :pipeline"
    rows = []
    for row_pipeline, agent, model, source, *counts in db.execute(sql, {"project": project_id, "pipeline": pipeline}):
        usage = TokenUsage(*counts)
        rows.append(SpendingRow(row_pipeline, agent, model, usage, _estimate_cost(model, source, usage, settings)))
    return rows


def compute_spending_totals(rows: Sequence[SpendingRow]) -> SpendingTotals:
    """Sum `rows`. The tokens of a model with no known price count as `unpriced_tokens`."""
    return SpendingTotals(
        turns=sum(row.usage.turns for row in rows),
        input_tokens=sum(row.usage.input_tokens for row in rows),
        output_tokens=sum(row.usage.output_tokens for row in rows),
        cache_read_tokens=sum(row.usage.cache_read_tokens for row in rows),
        cache_write_tokens=sum(row.usage.cache_write_tokens for row in rows),
        measured_usd=round(sum(row.usage.usd for row in rows), 6),
        estimated_usd=round(sum(row.estimated_usd or 0 for row in rows), 6),
        unpriced_tokens=sum(row.usage.total_tokens for row in rows if row.estimated_usd is None),
    )


def _estimate_cost(model: str, source: UsageSource, usage: TokenUsage, settings: Settings) -> float | None:
    """Return the cost of `usage` in dollars: 0 if its cost was reported, and None if the price is unknown."""
    if source == "priced_turns" or not usage.total_tokens:
        return 0.0
    price = prices.get_model_price(model, settings) if model else None
    if not price:
        return None
    cache_read_rate = price.input if price.cache_read is None else price.cache_read
    cache_write_rate = price.input if price.cache_write is None else price.cache_write
    cache_cost = cache_read_rate * usage.cache_read_tokens + cache_write_rate * usage.cache_write_tokens
    return (price.input * usage.input_tokens + price.output * usage.output_tokens + cache_cost) / 1e6
