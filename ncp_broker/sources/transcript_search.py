"""Full-text search of a transcript index, in a time that does not grow with the index.

FTS5's own ranking reads every match, and a common term has hundreds of thousands. So only a term's newest matches are
read, and the id range that they span estimates its frequency. Older passages are found through their rarer terms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ncp_broker.notes import full_text_search
from ncp_broker.sources.transcript_index import PassageIdRange
from ncp_broker.store.connection import DatabaseConnection

type PassageIdArray = NDArray[np.int64]
type PostingsByTerm = dict[str, PassageIdArray]

_MAX_POSTINGS_PER_QUERY = 200
_MAX_QUERY_TERMS = 12
_MAX_CONJUNCTION_TERMS = 5
_MAX_RESULTS = 12
_MIN_SCORE_RATIO = 0.4  # relative to the best passage

_SELECT_PASSAGE_AND_NEXT = """
    SELECT passage.id, source.name AS source_name, source.project_key, passage.role, passage.created_at, passage.text
    FROM passages AS passage JOIN sources AS source ON source.id = passage.source_id
    WHERE passage.id IN (:id, :id + 1) ORDER BY passage.id
"""
# One string is faster to convert to an array than a row for each id.
_SELECT_NEWEST_MATCHES = f"""
    SELECT group_concat(rowid) FROM (
        SELECT rowid FROM passage_terms(?) WHERE rowid BETWEEN ? AND ?
        ORDER BY rowid DESC LIMIT {_MAX_POSTINGS_PER_QUERY}
    )
"""


class TranscriptPassage(NamedTuple):
    """A passage of a past chat or a memory file."""

    id: int
    source_name: str
    project_key: str
    role: str
    created_at: float
    text: str


def search_transcript_passages(
    db: DatabaseConnection, query: str, id_ranges: Sequence[PassageIdRange]
) -> list[TranscriptPassage]:
    """Return the distinct passages in `id_ranges` that match `query`, best first."""
    terms = [f"({fts_query})" for fts_query in full_text_search.build_fts_queries(query)[:_MAX_QUERY_TERMS]]
    scores = _score_passages(db, terms, id_ranges)
    min_score = _MIN_SCORE_RATIO * max(scores.values(), default=0)
    passages_by_text: dict[str, TranscriptPassage] = {}
    for passage_id, score in scores.items():
        if score >= min_score:
            for passage in _load_passage_with_reply(db, passage_id):
                passages_by_text.setdefault(passage.text, passage)
    return list(passages_by_text.values())


def _load_passage_with_reply(db: DatabaseConnection, passage_id: int) -> list[TranscriptPassage]:
    """Return the passage. If it is the user's, add the reply to it, which may share no term with the query."""
    passages = db.fetch_all(TranscriptPassage, _SELECT_PASSAGE_AND_NEXT, {"id": passage_id})
    is_exchange = [passage.role for passage in passages] == ["user", "assistant"]
    if is_exchange and len({passage.source_name for passage in passages}) == 1:
        return passages
    return passages[:1]


def _find_newest_matches(db: DatabaseConnection, fts_query: str, id_range: PassageIdRange) -> PassageIdArray:
    joined_ids = db.execute(_SELECT_NEWEST_MATCHES, (fts_query, id_range.first_id, id_range.last_id)).get
    return np.fromstring(joined_ids or "", np.int64, sep=",")


def _estimate_match_count(newest_ids: PassageIdArray, id_range: PassageIdRange) -> float:
    if len(newest_ids) < _MAX_POSTINGS_PER_QUERY:
        return len(newest_ids)
    scanned_id_count = id_range.last_id - int(newest_ids[-1]) + 1
    return _MAX_POSTINGS_PER_QUERY * id_range.id_count / scanned_id_count


def _score_passages(db: DatabaseConnection, terms: list[str], id_ranges: Sequence[PassageIdRange]) -> dict[int, float]:
    """Return the best passages' scores by id, best first, and among equals newest first.

    A score is the sum of the inverse document frequencies of the terms that the passage has.
    """
    postings_by_range: dict[PassageIdRange, PostingsByTerm] = {id_range: {} for id_range in id_ranges}
    match_counts: dict[str, float] = {}
    for id_range, postings in postings_by_range.items():
        for term in dict.fromkeys(terms):
            ids = _find_newest_matches(db, term, id_range)
            if len(ids):
                postings[term] = ids
                match_counts[term] = match_counts.get(term, 0) + _estimate_match_count(ids, id_range)
    if not match_counts:
        return {}
    passage_count = sum(id_range.id_count for id_range in id_ranges)
    id_arrays = []
    weight_arrays = []
    for id_range, postings in postings_by_range.items():
        _add_older_matches(db, id_range, postings, sorted(postings, key=match_counts.__getitem__))
        for term, ids in postings.items():
            id_arrays.append(ids)
            weight_arrays.append(np.full(len(ids), math.log(1 + passage_count / match_counts[term])))
    passage_ids, passage_indexes = np.unique(np.concatenate(id_arrays), return_inverse=True)
    scores = np.bincount(passage_indexes, np.concatenate(weight_arrays))
    best_indexes = np.argsort(scores, kind="stable")[::-1][:_MAX_RESULTS]
    return dict(zip(passage_ids[best_indexes].tolist(), scores[best_indexes].tolist(), strict=True))


def _add_older_matches(
    db: DatabaseConnection, id_range: PassageIdRange, postings: PostingsByTerm, terms_rarest_first: list[str]
) -> None:
    """Extend `postings` with the older passages that have the two rarest terms, the three rarest, and so on."""
    if all(len(ids) < _MAX_POSTINGS_PER_QUERY for ids in postings.values()):
        return
    conjunction = terms_rarest_first[:1]
    for next_term in terms_rarest_first[1:_MAX_CONJUNCTION_TERMS]:
        ids = _find_newest_matches(db, " AND ".join([*conjunction, next_term]), id_range)
        if len(ids):
            conjunction.append(next_term)
            for term in conjunction:
                postings[term] = np.union1d(postings[term], ids)
        elif len(conjunction) == 1:  # the passage that is sought may lack the rarest term
            conjunction = [next_term]
