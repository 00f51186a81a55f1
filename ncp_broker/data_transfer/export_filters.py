"""SQL predicates that select the rows of an export.

Each is about a table with the alias `t`, and takes the bindings `:all` (export every project), `:project` and
`:pipeline`.
"""

from ncp_broker.store.pipeline_filter import build_inclusive_predicate

PROJECT_FILTER_SQL = "(:all OR t.project = :project)"
PIPELINE_FILTER_SQL = f"(:all OR (t.project = :project AND {build_inclusive_predicate('t.pipeline')}))"


def build_reference_filter(column: str, table_name: str) -> str:
    """Match rows whose `column` references a row of `table_name` in the exported project and pipeline."""
    return f"t.{column} IN (SELECT seq FROM {table_name} t WHERE {PIPELINE_FILTER_SQL})"


def build_chat_filter(column: str) -> str:
    """Match rows whose `column` references a chat of the exported project, in any pipeline."""
    return f"t.{column} IN (SELECT id FROM chats WHERE :all OR project = :project)"
