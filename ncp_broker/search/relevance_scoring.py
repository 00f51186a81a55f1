"""Lexical and semantic scores of every indexed passage for one query."""

import math
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from ncp_broker.embedding.vector_storage import QuantizedVectors, compute_cosine_similarities
from ncp_broker.search.passage_index import IndexArray, PassageIndexSnapshot
from ncp_broker.settings import RetrievalSettings

ScoreArray = NDArray[np.float32]  # one value for each passage of a snapshot

# A passage is short, so a term counts once however often it occurs.
_BM25_K1 = 1.2
_BM25_B = 0.55
_COVERAGE_TERM_COUNT = 6  # a long query is fully covered by this many of its rarest terms
_FULL_SCORE_COVERAGE = 0.5  # if no passage has this coverage, matches may be coincidental and are scaled down

# Where notes continue each other, the answer is often next to the note that names the subject. So a passage's terms
# also count for the passages at these offsets from it, at these weights. The weights must be in ascending order.
_NEIGHBOR_WEIGHT_BY_OFFSET = {-2: 0.4, 2: 0.5, -1: 0.6, 1: 0.7}
_MAX_NEIGHBOR_OFFSET = 2
_NEIGHBOR_SCORE_FACTOR = 0.3  # a passage's whole score also counts for a neighbor, at this fraction of the weight
_SEQUENTIAL_WORD_WEIGHT_BOOST = 0.75  # the model embeds each note without its neighbors, so terms are more reliable

# The weights of the cosine between the query and the task for which a note was written.
_TASK_SEMANTIC_WEIGHT = 0.45  # replaces the note's own semantic score, if that is lower
_TASK_EVIDENCE_WEIGHT = 0.3  # is added to the note's own evidence

_LETTER_PATTERN = regex.compile(r"\p{L}")
_LATIN_PATTERN = regex.compile(r"\p{Latin}")


@dataclass(frozen=True)
class LexicalScores:
    """The scores from terms alone, which can be computed while the query is being embedded."""

    coverage: ScoreArray  # the fraction of the query's terms that each passage contains, weighted by rarity
    passage_scores: ScoreArray  # BM25, scaled so that the best is at most 1
    scores_with_neighbors: ScoreArray


@dataclass(frozen=True)
class RelevanceScores:
    """The lexical and semantic scores, fused."""

    passage_scores: ScoreArray  # 0 for a passage that does not match
    scores_with_neighbors: ScoreArray
    coverage: ScoreArray
    evidence: ScoreArray  # that a passage concerns the query, on a scale that is the same for every query
    is_similar_to_earlier_task: bool  # the query resembles a task for which notes were written, even if none matches


def compute_latin_fraction(text: str) -> float:
    """Return the fraction of the letters in `text` that are Latin, or 0 if it has no letters.

    The model handles only Latin script: it gives any two Japanese sentences a high similarity.
    """
    if text.isascii():
        return float(any(map(str.isalpha, text)))
    letter_count = len(_LETTER_PATTERN.findall(text))
    return len(_LATIN_PATTERN.findall(text)) / letter_count if letter_count else 0.0


def compute_lexical_scores(snapshot: PassageIndexSnapshot, postings: list[IndexArray]) -> LexicalScores:
    """Score by BM25. Term frequencies count only visible passages, so other projects and pipelines have no effect."""
    visible_count = int(np.count_nonzero(snapshot.visibility_mask))
    if visible_count < len(snapshot.passage_ids):
        postings = [positions[snapshot.visibility_mask[positions]] for positions in postings]
    idfs = [_compute_idf(max(1, len(positions)), visible_count) for positions in postings]
    idf_sums = np.zeros(len(snapshot.passage_ids), np.float32)
    for positions, idf in zip(postings, idfs, strict=True):
        idf_sums[positions] += idf
    length_norms = snapshot.word_counts * np.float32(_BM25_K1 * _BM25_B / max(1.0, float(snapshot.word_counts.mean())))
    length_norms += 1 + _BM25_K1 * (1 - _BM25_B)
    coverage = idf_sums / sum(sorted(idfs)[-_COVERAGE_TERM_COUNT:])
    max_score = min(1.0, float(coverage.max()) / _FULL_SCORE_COVERAGE)
    passage_scores = _compute_scaled_bm25(idf_sums, length_norms, max_score)
    scores_with_neighbors = passage_scores
    if snapshot.neighbor_similarity:
        neighbor_idf_sums = _sum_idfs_with_neighbors(snapshot, postings, idfs)
        scores_with_neighbors = _compute_scaled_bm25(neighbor_idf_sums, length_norms, max_score)
    return LexicalScores(coverage, passage_scores, scores_with_neighbors)


def _compute_idf(match_count: int, passage_count: int) -> float:
    """Return the inverse document frequency of a term that `match_count` passages contain."""
    return math.log(1 + (passage_count - match_count + 0.5) / (match_count + 0.5))


def _compute_scaled_bm25(idf_sums: ScoreArray, length_norms: ScoreArray, max_score: float) -> ScoreArray:
    scores = idf_sums / length_norms
    return scores * (max_score / max(float(scores.max()), 1e-9))


def _sum_idfs_with_neighbors(
    snapshot: PassageIndexSnapshot, postings: list[IndexArray], idfs: list[float]
) -> ScoreArray:
    """Count each term once for a passage, at the weight of the nearest passage that contains it."""
    padding = _MAX_NEIGHBOR_OFFSET
    idf_sums = np.zeros(len(snapshot.passage_ids) + 2 * padding, np.float32)
    for positions, idf in zip(postings, idfs, strict=True):
        term_weights = np.zeros_like(idf_sums)
        for offset, weight in _NEIGHBOR_WEIGHT_BY_OFFSET.items():
            term_weights[padding + offset :][positions] = idf * weight * snapshot.neighbor_similarity
        term_weights[padding:][positions] = idf
        idf_sums += term_weights
    return idf_sums[padding:-padding] * snapshot.visibility_mask


def compute_relevance_scores(
    snapshot: PassageIndexSnapshot,
    lexical_scores: LexicalScores,
    query_vector: QuantizedVectors | None,
    latin_fraction: float,
    settings: RetrievalSettings,
) -> RelevanceScores:
    """Fuse the lexical scores with the semantic ones.

    Only a note's own text makes it a match. Its task may raise its score, or qualify it as a fallback hit.
    """
    coverage = lexical_scores.coverage
    visibility_mask = snapshot.visibility_mask
    semantic_scores = _compute_semantic_scores(snapshot, coverage, query_vector, latin_fraction) * visibility_mask
    evidence = semantic_scores + 0.5 * coverage
    is_match = evidence >= settings.min_evidence

    is_similar_to_earlier_task = False
    if query_vector is not None and len(snapshot.task_vectors.passage_ids):
        positions = snapshot.passage_ids.searchsorted(snapshot.task_vectors.passage_ids)
        task_cosines = compute_cosine_similarities(snapshot.task_vectors.vectors, query_vector).clip(0)
        task_scores = latin_fraction * task_cosines * visibility_mask[positions]
        max_evidence = evidence.max() + _TASK_EVIDENCE_WEIGHT * task_scores.max()
        is_similar_to_earlier_task = bool(task_scores.any() and max_evidence >= settings.min_evidence)
        semantic_scores[positions] = np.maximum(semantic_scores[positions], _TASK_SEMANTIC_WEIGHT * task_scores)
        evidence[positions] += _TASK_EVIDENCE_WEIGHT * task_scores

    fused_scores = _fuse_scores(lexical_scores.passage_scores, semantic_scores, settings.word_weight)
    scores_with_neighbors = fused_scores
    if snapshot.neighbor_similarity:
        boost = 1 + _SEQUENTIAL_WORD_WEIGHT_BOOST * snapshot.neighbor_similarity
        word_weight = min(1.0, settings.word_weight * boost)
        scores_with_neighbors = _add_neighbor_scores(
            _fuse_scores(lexical_scores.scores_with_neighbors, semantic_scores, word_weight),
            snapshot.neighbor_similarity,
        )
    return RelevanceScores(
        passage_scores=fused_scores * (is_match & (fused_scores > 0)),
        scores_with_neighbors=scores_with_neighbors,
        coverage=coverage,
        evidence=evidence,
        is_similar_to_earlier_task=is_similar_to_earlier_task,
    )


def _compute_semantic_scores(
    snapshot: PassageIndexSnapshot, coverage: ScoreArray, query_vector: QuantizedVectors | None, latin_fraction: float
) -> ScoreArray:
    """Return cosines. A missing one is estimated from coverage, so that a new note ranks about where it will stay."""
    cosines = None
    if query_vector is not None and len(snapshot.vectors):
        cosines = compute_cosine_similarities(snapshot.vectors, query_vector)
        if latin_fraction == 1 and snapshot.embedded_mask is None:
            return cosines
    scores: ScoreArray = np.minimum(0.15 + 0.6 * coverage, 0.9) * (coverage > 0)
    if cosines is not None:
        is_embedded = True if snapshot.embedded_mask is None else snapshot.embedded_mask
        np.add(scores, latin_fraction * (cosines - scores), out=scores, where=is_embedded)
    return scores


def _fuse_scores(lexical_scores: ScoreArray, semantic_scores: ScoreArray, word_weight: float) -> ScoreArray:
    return word_weight * lexical_scores + (1 - word_weight) * semantic_scores


def _add_neighbor_scores(scores: ScoreArray, neighbor_similarity: float) -> ScoreArray:
    """Add to each score the largest weighted score among its neighbors."""
    padding = _MAX_NEIGHBOR_OFFSET
    bonuses = np.zeros(len(scores) + 2 * padding, np.float32)
    for offset, weight in _NEIGHBOR_WEIGHT_BY_OFFSET.items():
        shifted_view = bonuses[padding + offset :][: len(scores)]
        np.maximum(shifted_view, scores * (weight * _NEIGHBOR_SCORE_FACTOR * neighbor_similarity), out=shifted_view)
    return scores + bonuses[padding:-padding]
