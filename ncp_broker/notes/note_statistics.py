"""Counts and histograms of a project's notes. A `pipeline` of '' includes every pipeline."""

import collections
from collections.abc import Mapping

from ncp_broker.notes.disputes import DISPUTED_SEQS_SQL
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.pipeline_filter import build_inclusive_predicate
from ncp_sidecar.jsonrpc import JsonObject

# The label and exclusive upper bound of each bucket. The last has no bound.
_AGE_BUCKET_SECONDS = {
    "under an hour": 3600,
    "under a day": 86_400,
    "under a week": 604_800,
    "under a month": 2_592_000,
    "older": None,
}
_TRUST_BUCKETS = {"0.0-0.2": 0.2, "0.2-0.4": 0.4, "0.4-0.6": 0.6, "0.6-0.8": 0.8, "0.8-1.0": None}

_IN_PROJECT_SQL = f"n.project = :project AND {build_inclusive_predicate('n.pipeline')}"


def count_all_notes(db: DatabaseConnection) -> int:
    """Count the notes of every project in the store."""
    return int(db.execute("SELECT count(*) FROM notes").get)


def count_notes(db: DatabaseConnection, project_id: int, pipeline: str) -> int:
    """Count the project's notes, including superseded and merged ones."""
    sql = f"SELECT count(*) FROM notes n WHERE {_IN_PROJECT_SQL}"
    return int(db.execute(sql, {"project": project_id, "pipeline": pipeline}).get)


def count_hidden_and_disputed_notes(db: DatabaseConnection, project_id: int, pipeline: str) -> dict[str, int]:
    """Return the counts of `superseded`, `merged` and `disputed` notes."""
    edge_targets_sql = f"""
        SELECT count(DISTINCT e.dst) FROM edges e CROSS JOIN notes n ON n.seq = e.dst
        WHERE e.type = :edge_type AND {_IN_PROJECT_SQL}
    """
    disputed_sql = f"""
        SELECT count(*) FROM (
            SELECT seq FROM notes n INDEXED BY disputed_notes WHERE n.is_disputed AND {_IN_PROJECT_SQL}
            UNION SELECT seq FROM notes n NOT INDEXED WHERE n.seq IN ({DISPUTED_SEQS_SQL}) AND {_IN_PROJECT_SQL}
        )
    """
    bindings: NamedBindings = {"project": project_id, "pipeline": pipeline}
    return {
        "superseded": db.execute(edge_targets_sql, {**bindings, "edge_type": "supersedes"}).get,
        "merged": db.execute(edge_targets_sql, {**bindings, "edge_type": "absorbs"}).get,
        "disputed": db.execute(disputed_sql, bindings).get,
    }


def compute_note_histograms(db: DatabaseConnection, project_id: int, pipeline: str, now: float) -> JsonObject:
    """Count the notes that are neither superseded nor merged, by layer, age, author and trust."""
    # The values are concatenated and then counted in Python, because GROUP BY would sort every row.
    sql = f"""
        SELECT group_concat(layer), group_concat(author),
               group_concat({_build_bucket_index_sql(":now - refreshed_at", _AGE_BUCKET_SECONDS)}, ''),
               group_concat({_build_bucket_index_sql("trust", _TRUST_BUCKETS)}, '')
        FROM notes n NOT INDEXED
        WHERE {_IN_PROJECT_SQL} AND seq NOT IN (SELECT dst FROM edges WHERE type IN ('supersedes', 'absorbs'))
    """
    row = db.execute(sql, {"project": project_id, "pipeline": pipeline, "now": now}).get
    layers, authors, age_digits, trust_digits = (text or "" for text in row)
    return {
        "notes": len(age_digits),
        "layers": _count_names(layers),
        "ages": _count_bucket_digits(age_digits, _AGE_BUCKET_SECONDS),
        "authors": _count_names(authors),
        "trust": _count_bucket_digits(trust_digits, _TRUST_BUCKETS),
    }


def _build_bucket_index_sql(value_sql: str, buckets: Mapping[str, float | None]) -> str:
    """Return an expression for the index of the value's bucket, which is one digit."""
    return " + ".join(f"({value_sql} >= {bound})" for bound in buckets.values() if bound is not None)


def _count_bucket_digits(digits: str, buckets: Mapping[str, float | None]) -> dict[str, int]:
    return {label: digits.count(str(index)) for index, label in enumerate(buckets)}


def _count_names(comma_separated_names: str) -> dict[str, int]:
    return dict(collections.Counter(name for name in comma_separated_names.split(",") if name).most_common())
