"""The contribution of adjacent passages to a passage's relevance score."""

import numpy as np
from cachetools import FIFOCache

from ncp_broker.embedding.task_embeddings import TaskEmbeddings
from ncp_broker.embedding.vector_storage import EMPTY_VECTORS
from ncp_broker.search import relevance_scoring
from ncp_broker.search.passage_index import PassageIndexSnapshot
from ncp_broker.settings import RetrievalSettings

PASSAGE_COUNT = 40
SUBJECT_INDEX = 10
ADJACENT_INDEX = 11
DISTANT_INDEX = 30


def compute_scores(neighbor_similarity):
    """Score a query whose first term is in the subject passage, and whose second is in the other two."""
    snapshot = PassageIndexSnapshot(
        passage_ids=np.arange(PASSAGE_COUNT),
        word_counts=np.full(PASSAGE_COUNT, 9),
        creation_times=np.zeros(PASSAGE_COUNT),
        visibility_mask=np.full(PASSAGE_COUNT, True),
        vectors=EMPTY_VECTORS,
        neighbor_similarity=neighbor_similarity,
        task_vectors=TaskEmbeddings.create_empty(),
        max_passage_id=PASSAGE_COUNT - 1,
        postings_cache=FIFOCache(1),
    )
    postings = [np.array([SUBJECT_INDEX]), np.array([ADJACENT_INDEX, DISTANT_INDEX])]
    lexical_scores = relevance_scoring.compute_lexical_scores(snapshot, postings)
    return relevance_scoring.compute_relevance_scores(snapshot, lexical_scores, None, 0, RetrievalSettings())


def test_adjacency_has_no_effect_when_neighbors_are_unrelated():
    scores = compute_scores(neighbor_similarity=0.0).scores_with_neighbors

    assert scores[ADJACENT_INDEX] == scores[DISTANT_INDEX]


def test_adjacent_passage_scores_higher_when_neighbors_are_similar():
    scores = compute_scores(neighbor_similarity=1.0).scores_with_neighbors

    assert scores[ADJACENT_INDEX] > scores[DISTANT_INDEX]


def test_adjacency_alone_does_not_make_passage_match():
    scores = compute_scores(neighbor_similarity=1.0).passage_scores

    assert np.flatnonzero(scores).tolist() == [SUBJECT_INDEX, ADJACENT_INDEX, DISTANT_INDEX]
