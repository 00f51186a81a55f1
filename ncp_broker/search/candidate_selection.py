"""The step from scored passages to ranked hits: loading candidates from the store until there are enough."""

import functools
import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ncp_broker.notes.note_records import (
    IS_CURRENT_SQL,
    IS_VISIBLE_SQL,
    NOTE_COLUMNS_SQL,
    Note,
    NoteLayer,
    VisibilityScope,
)
from ncp_broker.search import ranking, result_deduplication
from ncp_broker.search.passage_index import IndexArray, PassageIndexSnapshot
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.relevance_scoring import RelevanceScores
from ncp_broker.search.search_results import MAX_SEARCH_HITS, MIN_RELEVANCE_RATIO, SearchResults, annotate_hits
from ncp_broker.settings import RetrievalSettings
from ncp_broker.store.connection import DatabaseConnection

_MAX_CORRECTION_DEPTH = 8  # how far along a chain of corrections a match is inherited
_INHERITED_SCORE_FACTOR = 0.8  # below 1, so that a note which matches by its own text comes first
_MIN_BATCH_SIZE = 24
_SHORT_NOTE_TOKENS = 35  # including its header

# Each query takes a JSON array of passage ids, and selects: the index in that array, the id of the superseded note that
# matched (or ''), the passage's offset and text, and the note.
_REQUESTED_PASSAGES_SQL = """
    json_each(:passage_ids) requested CROSS JOIN passages p ON p.id = requested.value
    CROSS JOIN notes n ON n.seq = p.note
"""
_SELECT_PASSAGES_SQL = f"SELECT requested.key, '', p.start, p.text, {NOTE_COLUMNS_SQL} FROM {_REQUESTED_PASSAGES_SQL}"
_SELECT_CORRECTIONS_SQL = f"""
    WITH RECURSIVE chain (key, corrected_id, note, depth) AS (
        SELECT requested.key, n.id, n.seq, 0 FROM {_REQUESTED_PASSAGES_SQL} WHERE {IS_VISIBLE_SQL}
        UNION
        SELECT key, corrected_id, e.src, depth + 1
        FROM chain CROSS JOIN edges e ON e.dst = note AND e.type = 'supersedes'
        WHERE depth < {_MAX_CORRECTION_DEPTH}
    )
    SELECT key, corrected_id, p.start, p.text, {NOTE_COLUMNS_SQL}
    FROM chain CROSS JOIN notes n ON n.seq = chain.note CROSS JOIN passages p ON p.note = n.seq AND p.start = 0
"""


@dataclass
class CandidateSelector:
    """Turns the scores of one query into hits. A position is an index into the arrays of `snapshot` and `scores`."""

    db: DatabaseConnection
    scope: VisibilityScope
    snapshot: PassageIndexSnapshot
    scores: RelevanceScores
    settings: RetrievalSettings
    layer: NoteLayer | None = None
    note_condition: str = IS_CURRENT_SQL

    def select_matches(self, budget: int, max_hits: int) -> SearchResults:
        """Load candidates until there are `max_hits` distinct matches, or more than fit in `budget` tokens.

        The batches grow, because any number of the first candidates may be superseded or duplicates.
        """
        positions, estimates = self._estimate_scores()
        hits_by_seq: dict[int, SearchHit] = {}
        ranked_hits: list[SearchHit] = []
        distinct_hits: list[SearchHit] = []
        paraphrases: list[SearchHit] = []
        batch_size = max(min(max_hits, budget // _SHORT_NOTE_TOKENS), _MIN_BATCH_SIZE)
        while (
            len(positions)
            and not _has_enough_hits(distinct_hits, budget, max_hits)
            and len(hits_by_seq) < 2 * MAX_SEARCH_HITS
        ):
            order = np.argpartition(-estimates, min(batch_size, len(positions) - 1))
            for hit in self._load_hits_or_corrections(positions[order[:batch_size]]):
                if max_hits > 1:  # a single result is the best match, stale or not
                    hit.score *= ranking.compute_staleness_factor(hit, self.settings)
                if hit.note.seq not in hits_by_seq or hit.relevance > hits_by_seq[hit.note.seq].relevance:
                    hits_by_seq[hit.note.seq] = hit
            min_relevance = MIN_RELEVANCE_RATIO * max((hit.relevance for hit in hits_by_seq.values()), default=0.0)
            ranked_hits = ranking.rank_hits([hit for hit in hits_by_seq.values() if hit.relevance >= min_relevance])
            distinct_hits, paraphrases = result_deduplication.deduplicate_hits(ranked_hits, self.snapshot.vectors)
            unread = order[batch_size:]
            remaining = unread[self.scores.passage_scores[positions[unread]] >= min_relevance]
            positions = positions[remaining]
            estimates = estimates[remaining]
            batch_size = min(batch_size * 2, MAX_SEARCH_HITS)
        hits = distinct_hits + paraphrases
        duplicate_seqs = [hit.note.seq for hit in set(ranked_hits).difference(hits)]
        results = SearchResults(hits, is_exhaustive=not len(positions), duplicate_seqs=duplicate_seqs)
        # With no match and no similar earlier task, the query is on another subject, and gets no fallback hits.
        if results.is_exhaustive and (hits or self.scores.is_similar_to_earlier_task):
            results.load_fallback_hits = functools.partial(self._load_fallback_hits, ranked_hits)
        return results

    def load_hits(self, positions: IndexArray) -> list[SearchHit]:
        """Return a scored hit for each passage at `positions` whose note satisfies `note_condition` and `layer`."""
        return self._query_hits(_SELECT_PASSAGES_SQL, positions, score_factor=1)

    def _load_fallback_hits(self, matches: list[SearchHit], budget: int) -> list[SearchHit]:
        """Return the best non-matching notes. A task often needs a fact that it resembles only slightly."""
        is_candidate = self.scores.evidence >= max(self.settings.loose_evidence, 1e-6)
        is_candidate[[hit.passage_position for hit in matches if not hit.corrected_note_id]] = False
        positions = np.flatnonzero(is_candidate)
        max_hits = min(budget // _SHORT_NOTE_TOKENS + 2, MAX_SEARCH_HITS)
        if len(positions) > max_hits:
            positions = positions[np.argpartition(-self.scores.scores_with_neighbors[positions], max_hits)[:max_hits]]
        ascending_hits = sorted(self._load_hits_or_corrections(positions), key=lambda hit: hit.score)
        best_hit_by_seq = {hit.note.seq: hit for hit in ascending_hits}
        for hit in matches:
            best_hit_by_seq.pop(hit.note.seq, None)
        for hit in best_hit_by_seq.values():
            hit.is_fallback = True
            hit.score *= ranking.compute_staleness_factor(hit, self.settings)
        ranked_hits = sorted(best_hit_by_seq.values(), key=lambda hit: -hit.score)
        deduplicated = result_deduplication.deduplicate_hits(matches + ranked_hits, self.snapshot.vectors)
        return [hit for hit in deduplicated.distinct_hits if hit.is_fallback]

    def _estimate_scores(self) -> tuple[IndexArray, NDArray[np.float64]]:
        """Return the positions of the matching passages, and the estimated score that orders their loading."""
        positions = np.flatnonzero(self.scores.passage_scores)
        ages = np.maximum(0, self.scope.effective_time - self.snapshot.creation_times[positions])
        estimates = self.scores.scores_with_neighbors[positions] * ranking.compute_recency_factor(ages, self.settings)
        if len(positions):  # `rank_hits` promotes these two, so they must be in the first batch
            estimates[self.scores.passage_scores[positions].argmax()] = np.inf
            estimates[self.scores.coverage[positions].argmax()] = np.inf
        return positions, estimates

    def _load_hits_or_corrections(self, positions: IndexArray) -> list[SearchHit]:
        """Load the hits at `positions`, with each superseded note replaced by its correction.

        A correction may omit its subject ("It is 25 MB now"), so it matches whatever the superseded note matches.
        """
        hits = self.load_hits(positions)
        if len(hits) < len(positions):
            excluded_positions = np.setdiff1d(positions, [hit.passage_position for hit in hits])
            hits += self._query_hits(_SELECT_CORRECTIONS_SQL, excluded_positions, score_factor=_INHERITED_SCORE_FACTOR)
        return hits

    def _query_hits(self, select_sql: str, positions: IndexArray, score_factor: float) -> list[SearchHit]:
        sql = f"{select_sql} WHERE {self.note_condition} AND coalesce(n.layer = :layer, TRUE)"
        bindings = {
            **self.scope.sql_bindings,
            "passage_ids": json.dumps(self.snapshot.passage_ids[positions].tolist()),
            "layer": self.layer,
        }
        relevances = (score_factor * self.scores.passage_scores[positions]).tolist()
        coverages = (score_factor * self.scores.coverage[positions]).tolist()
        scores = (score_factor * self.scores.scores_with_neighbors[positions]).tolist()
        hits = [
            SearchHit(
                Note._make(note_columns),
                start_offset,
                text,
                relevance=relevances[index],
                coverage=coverages[index],
                score=scores[index],
                passage_position=int(positions[index]),
                corrected_note_id=corrected_note_id,
            )
            for index, corrected_note_id, start_offset, text, *note_columns in self.db.execute(sql, bindings)
        ]
        reputations = ranking.load_ranking_reputations(self.db, self.scope, self.settings)
        for hit in hits:
            hit.score *= ranking.compute_quality_factor(hit.note, self.scope, reputations, self.settings)
        return annotate_hits(self.db, self.scope, hits)


def _has_enough_hits(hits: list[SearchHit], budget: int, max_hits: int) -> bool:
    return len(hits) >= max_hits or sum(hit.min_tokens for hit in hits) > budget
