"""Selection of notes without a query, by recency and trust."""

from ncp_broker.embedding.vector_storage import EMPTY_VECTORS
from ncp_broker.notes.note_records import IS_CURRENT_SQL, NOTE_COLUMNS_SQL, Note, VisibilityScope
from ncp_broker.search import cause_expansion, ranking, result_deduplication
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import SearchResults, annotate_hits
from ncp_broker.settings import RetrievalSettings
from ncp_broker.store.connection import DatabaseConnection, NamedBindings
from ncp_broker.store.projects import GLOBAL_PROJECT_ID

_POOL_SIZE = 100


def list_notes_written_by_chat(
    db: DatabaseConnection, scope: VisibilityScope, chat_id: int, since: float
) -> list[SearchHit]:
    """Return the current notes of a chat that were written or refreshed at or after `since`, newest first."""
    condition = "AND n.chat = :chat AND n.refreshed_at >= :since"
    hits = _load_newest_hits(db, scope, scope.project, condition, {"chat": chat_id, "since": since})
    return annotate_hits(db, scope, hits)


def list_recent_trusted_notes(
    db: DatabaseConnection, scope: VisibilityScope, settings: RetrievalSettings
) -> SearchResults:
    """Rank the newest notes by trust and freshness.

    User-verified notes have pools of their own, so they are candidates however much was written after them.
    """
    pools = [
        _load_newest_hits(db, scope, project_id, condition, {})
        for project_id in (scope.project, GLOBAL_PROJECT_ID)
        for condition in ("", "AND n.src = 'user_verified'")
    ]
    hits_by_seq = {hit.note.seq: hit for pool in pools for hit in pool}
    hits = annotate_hits(db, scope, list(hits_by_seq.values()))
    reputations = ranking.load_ranking_reputations(db, scope, settings)
    for hit in hits:
        freshness = ranking.compute_freshness(scope.compute_age_seconds(hit.note), settings)
        hit.score = (
            ranking.compute_effective_trust(hit.note, reputations, settings)
            * (2 + freshness)
            * ranking.compute_provenance_factor(hit.note, settings)
            * ranking.compute_staleness_factor(hit, settings)
        )
    distinct_hits = result_deduplication.deduplicate_hits(ranking.rank_hits(hits), EMPTY_VECTORS).distinct_hits
    if settings.edge_expansion:
        cause_expansion.attach_causes(db, scope, distinct_hits)
    return SearchResults(distinct_hits, is_exhaustive=all(len(pool) < _POOL_SIZE for pool in pools))


def _load_newest_hits(
    db: DatabaseConnection, scope: VisibilityScope, project_id: int, extra_condition: str, extra_bindings: NamedBindings
) -> list[SearchHit]:
    sql = f"""
        SELECT p.text, {NOTE_COLUMNS_SQL} FROM notes n CROSS JOIN passages p ON p.note = n.seq AND p.start = 0
        WHERE n.project = :note_project AND {IS_CURRENT_SQL} {extra_condition}
        ORDER BY n.refreshed_at DESC LIMIT {_POOL_SIZE}
    """
    rows = db.execute(sql, {**scope.sql_bindings, **extra_bindings, "note_project": project_id})
    return [SearchHit(Note._make(note_columns), 0, text) for text, *note_columns in rows]
