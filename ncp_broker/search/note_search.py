"""The entry point for searching notes by a query.

A search takes a snapshot of the project's `passage_index`, scores every passage in `relevance_scoring`, and turns the
best into hits in `candidate_selection`.
"""

from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from ncp_broker.embedding.embedder import MAX_QUERY_CHARACTERS, Embedder
from ncp_broker.embedding.vector_storage import QuantizedVectors
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import IS_VISIBLE_SQL, Note, NoteLayer, VisibilityScope
from ncp_broker.search import cause_expansion, relevance_scoring
from ncp_broker.search.candidate_selection import CandidateSelector
from ncp_broker.search.passage_index import IndexArray, PassageIndex, PassageIndexSnapshot
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.relevance_scoring import RelevanceScores
from ncp_broker.search.search_results import MAX_SEARCH_HITS, SearchResults
from ncp_broker.settings import RetrievalSettings, Settings
from ncp_broker.store.connection import DatabaseConnection

_PASSAGES_PER_HIT = 4  # loaded for each requested hit, since a note may have several passages or be filtered out


@dataclass
class SearchQuery:
    """A query whose embedding may still be in progress."""

    text: str
    settings: Settings
    latin_fraction: float  # the weight of the embedding; 0 if embedding is disabled
    embedding_future: Future[QuantizedVectors] | None

    @property
    def embedding(self) -> QuantizedVectors | None:
        """The query's vector if all its letters are Latin. Reading it blocks until inference has finished."""
        return self.embedding_future.result() if self.embedding_future and self.latin_fraction == 1 else None


class NoteSearcher:
    """Holds the passage index of each project that has been searched. Its searches may run on several threads."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._indexes: dict[int, PassageIndex] = {}

    async def prepare_query(self, text: str, settings: Settings) -> SearchQuery:
        """Start embedding `text`. Call this early, because inference takes as long as all that precedes scoring."""
        text = text[:MAX_QUERY_CHARACTERS]
        latin_fraction = relevance_scoring.compute_latin_fraction(text) if settings.embedding.enabled else 0.0
        embedding_future = None
        if latin_fraction:
            await self._embedder.wait_for_model()
            embedding_future = self._embedder.submit_query_embedding(text)
        return SearchQuery(text, settings, latin_fraction, embedding_future)

    def find_matches(
        self,
        db: DatabaseConnection,
        scope: VisibilityScope,
        query: SearchQuery,
        budget: int,
        max_hits: int | None = None,
        layer: NoteLayer | None = None,
    ) -> SearchResults:
        """Find current notes. The search stops at `max_hits` matches, or once they exceed `budget` tokens.

        It reads in batches, so the result may hold more than either limit.
        """
        settings = query.settings.retrieval
        snapshot = self._create_snapshot(db, scope, query)
        if not snapshot.visibility_mask.any():
            return SearchResults([], is_exhaustive=True)
        scores = _score_passages(db, snapshot, query, settings)
        selector = CandidateSelector(db, scope, snapshot, scores, settings, layer)
        results = selector.select_matches(budget, min(max_hits or MAX_SEARCH_HITS, MAX_SEARCH_HITS))
        if settings.edge_expansion:
            cause_expansion.attach_causes(db, scope, results.hits)
        return results

    def find_among_passages(
        self,
        db: DatabaseConnection,
        scope: VisibilityScope,
        query: SearchQuery,
        max_hits: int,
        passage_ids: list[int] | None,
    ) -> list[SearchHit]:
        """Find visible notes by relevance alone, including superseded notes and duplicates.

        Only `passage_ids` are searched, or every passage if it is None.
        """
        settings = query.settings.retrieval
        snapshot = self._create_snapshot(db, scope, query)
        visibility_mask = snapshot.visibility_mask
        if passage_ids is not None:
            visibility_mask = visibility_mask & np.isin(snapshot.passage_ids, passage_ids)
        if not visibility_mask.any():
            return []
        snapshot = replace(snapshot, visibility_mask=visibility_mask, neighbor_similarity=0.0)
        scores = _score_passages(db, snapshot, query, settings)
        selector = CandidateSelector(db, scope, snapshot, scores, settings, note_condition=IS_VISIBLE_SQL)
        return _load_most_relevant_hits(selector, np.flatnonzero(scores.passage_scores), max_hits)

    def find_nearest_notes(
        self,
        db: DatabaseConnection,
        scope: VisibilityScope,
        query: SearchQuery,
        max_hits: int,
        note: Note | None = None,
    ) -> list[SearchHit]:
        """Find the most relevant notes for `ncp explain`, whether or not they match, are current or are visible.

        With `note`, only that note is scored.
        """
        settings = query.settings.retrieval.model_copy(update={"min_evidence": -1})
        snapshot = self._create_snapshot(db, scope, query)
        if not len(snapshot.passage_ids):
            return []
        snapshot = replace(snapshot, visibility_mask=np.ones_like(snapshot.visibility_mask))
        scores = _score_passages(db, snapshot, query, settings)
        if note:
            positions = np.flatnonzero(np.isin(snapshot.passage_ids, note_records.list_passage_ids(db, note)))
        else:
            positions = np.flatnonzero(scores.passage_scores)
        selector = CandidateSelector(db, scope, snapshot, scores, settings, note_condition="TRUE")
        return _load_most_relevant_hits(selector, positions, max_hits)

    def remove_passages(self, passage_ids: list[int]) -> None:
        """Remove erased passages from the indexes that hold them. No index has to be loaded again."""
        for index in list(self._indexes.values()):
            index.remove_passages(np.array(passage_ids, np.int64))

    def invalidate_indexes(self) -> None:
        """Discard all passage indexes. They are append-only, so call this after deleting notes."""
        self._indexes = {}

    def _create_snapshot(
        self, db: DatabaseConnection, scope: VisibilityScope, query: SearchQuery
    ) -> PassageIndexSnapshot:
        index = self._indexes.get(scope.project)
        if index is None:  # `setdefault` is atomic, so concurrent searches share one index
            index = self._indexes.setdefault(scope.project, PassageIndex(scope.project))
        return index.create_snapshot(db, scope.pipeline, include_vectors=query.settings.embedding.enabled)


def _score_passages(
    db: DatabaseConnection, snapshot: PassageIndexSnapshot, query: SearchQuery, settings: RetrievalSettings
) -> RelevanceScores:
    # The lexical scores come first, because the query is being embedded meanwhile.
    lexical_scores = relevance_scoring.compute_lexical_scores(snapshot, snapshot.get_postings(db, query.text))
    query_vector = query.embedding_future.result() if query.embedding_future else None
    return relevance_scoring.compute_relevance_scores(
        snapshot, lexical_scores, query_vector, query.latin_fraction, settings
    )


def _load_most_relevant_hits(selector: CandidateSelector, positions: IndexArray, max_hits: int) -> list[SearchHit]:
    """Return the best passage of each of the `max_hits` most relevant notes at `positions`."""
    order = np.argsort(-selector.scores.passage_scores[positions])
    hits = selector.load_hits(positions[order[: _PASSAGES_PER_HIT * max_hits]])
    best_hit_by_seq = {hit.note.seq: hit for hit in sorted(hits, key=lambda hit: hit.relevance)}
    return sorted(best_hit_by_seq.values(), key=lambda hit: -hit.relevance)[:max_hits]
