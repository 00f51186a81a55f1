"""Running totals for each agent in each pipeline."""

from typing import Literal

from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.pipeline_filter import build_exact_predicate

type CounterName = Literal[
    "result_tokens", "hook_tokens", "wakes", "continued_turns", "memo_hits", "memo_misses", "memo_tokens"
]
type CounterOwner = tuple[int, str, str]  # project id, pipeline, agent name


def increment_counter(db: DatabaseConnection, owner: CounterOwner, name: CounterName, amount: int = 1) -> None:
    """Add `amount` to the counter `name` of `owner`, creating it at zero."""
    sql = """
        INSERT INTO counters (project, pipeline, agent, name, value) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET value = value + excluded.value
    """
    db.execute(sql, (*owner, name, amount))


def get_counter_totals(db: DatabaseConnection, project_id: int, pipeline: str) -> dict[CounterName, int]:
    """Sum each counter over the agents of `pipeline`, or of the whole project if `pipeline` is ''."""
    sql = f"""
        SELECT name, sum(value) FROM counters
        WHERE project = :project AND {build_exact_predicate("pipeline")} GROUP BY name
    """
    return dict(db.execute(sql, {"project": project_id, "pipeline": pipeline}))
