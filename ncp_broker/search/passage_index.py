"""A project's passages as in-memory arrays, so that a search scores all of them at once.

The index holds only immutable data, and catches up with the store by passage id and by `vectors.seq`. Whether a note
is current is always read from the store.
"""

import itertools
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache
from numpy.typing import NDArray

from ncp_broker.embedding.task_embeddings import TaskEmbeddings
from ncp_broker.embedding.vector_storage import (
    EMPTY_VECTORS,
    QuantizedVectors,
    decode_vector_blobs,
)
from ncp_broker.notes import full_text_search
from ncp_broker.search.growable_array import GrowableArray
from ncp_broker.search.indexed_vectors import IndexedVectors
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID

IndexArray = NDArray[np.intp]  # positions in the arrays of a snapshot

_LOAD_BATCH_ROWS = 1024
_MAX_CACHED_POSTINGS = 1024
_NO_PIPELINE_CODE = 0

_NEW_PASSAGES_CONDITION_SQL = f"p.id > :after_id AND n.project IN (:project, {GLOBAL_PROJECT_ID})"


class CachedPostings(NamedTuple):
    """The positions of the passages that match one FTS5 query, among those with ids up to `max_passage_id`."""

    max_passage_id: int
    positions: IndexArray


_NO_POSTINGS = CachedPostings(0, np.empty(0, np.intp))


class PostingsCache:
    """The postings of recent FTS5 queries. It has a lock, because reader threads share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._postings_by_query = FIFOCache[str, CachedPostings](_MAX_CACHED_POSTINGS)

    def get_postings(self, fts_query: str) -> CachedPostings:
        """Return the cached postings of `fts_query`, which cover no passage if it is not cached."""
        with self._lock:
            return self._postings_by_query.get(fts_query, _NO_POSTINGS)

    def set_postings(self, fts_query: str, postings: CachedPostings) -> None:
        """Cache `postings`, evicting the oldest entry if the cache is full."""
        with self._lock:
            self._postings_by_query[fts_query] = postings


@dataclass(frozen=True)
class PassageIndexSnapshot:
    """The index as one search sees it: parallel arrays in order of passage id."""

    passage_ids: NDArray[np.int64]
    word_counts: NDArray[np.float32]
    creation_times: NDArray[np.float64]
    visibility_mask: NDArray[np.bool_]
    vectors: QuantizedVectors  # empty if no passage is embedded. Otherwise one that is not has a zero row.
    neighbor_similarity: float  # from 0 for unrelated consecutive notes, to 1 for notes that continue each other
    task_vectors: TaskEmbeddings
    max_passage_id: int  # the last one that the reader's transaction sees. The arrays may extend beyond it.
    postings_cache: PostingsCache
    embedded_mask: NDArray[np.bool_] | None = None  # None if `vectors` has no zero row

    def get_postings(self, db: DatabaseConnection, text: str) -> list[IndexArray]:
        """Return, for each term or phrase of `text`, the positions of the passages that contain it."""
        fts_queries = full_text_search.build_fts_queries(text)
        if not fts_queries:
            return [self._find_positions(full_text_search.query_substring_postings(db, text))]
        return [self._get_query_postings(db, fts_query) for fts_query in fts_queries]

    def _get_query_postings(self, db: DatabaseConnection, fts_query: str) -> IndexArray:
        """Query only the passages that the cache does not cover. A common word is slow to look up, and recurs."""
        cached_max_id, positions = self.postings_cache.get_postings(fts_query)
        if cached_max_id > self.max_passage_id:  # a later snapshot filled the cache
            return positions[positions < len(self.passage_ids)]
        if cached_max_id < self.max_passage_id:
            new_positions = self._find_positions(full_text_search.query_postings(db, fts_query, cached_max_id))
            positions = np.concatenate([positions, new_positions])
            self.postings_cache.set_postings(fts_query, CachedPostings(self.max_passage_id, positions))
        return positions

    def _find_positions(self, passage_ids: NDArray[np.int64]) -> IndexArray:
        """Convert passage ids to positions, dropping the ids of other projects."""
        nearest_positions = np.minimum(self.passage_ids.searchsorted(passage_ids), len(self.passage_ids) - 1)
        positions: IndexArray = nearest_positions[self.passage_ids[nearest_positions] == passage_ids]
        return positions


class PassageIndex:
    """The passages of one project and of the global notes. It is thread-safe."""

    def __init__(self, project_id: int) -> None:
        self._project_id = project_id
        self._lock = threading.Lock()
        self._passage_ids = GrowableArray(np.int64)
        self._word_counts = GrowableArray(np.float32)
        self._creation_times = GrowableArray(np.float64)
        self._pipeline_codes = GrowableArray(np.int32)
        self._vectors = IndexedVectors()
        self._task_vectors = TaskEmbeddings.create_empty()
        self._code_by_pipeline = {"": _NO_PIPELINE_CODE}
        self._postings_cache = PostingsCache()
        self._last_passage_id = 0
        self._last_vector_seq = 0

    def create_snapshot(self, db: DatabaseConnection, pipeline: str, *, include_vectors: bool) -> PassageIndexSnapshot:
        """Load what `db` has that the index lacks, and return the arrays for a reader in `pipeline`."""
        sql = "SELECT (SELECT coalesce(max(id), 0) FROM passages), (SELECT coalesce(max(seq), 0) FROM vectors)"
        max_passage_id, max_vector_seq = db.execute(sql).get
        with self._lock:
            if max_passage_id > self._last_passage_id:
                self._task_vectors = self._task_vectors.load_new_embeddings(db, self._project_id, self._last_passage_id)
                self._load_new_passages(db)
                self._last_passage_id = max_passage_id
            if include_vectors and max_vector_seq > self._last_vector_seq:
                self._load_new_vectors(db)
                self._last_vector_seq = max_vector_seq
            has_vectors = include_vectors and self._vectors.embedded_count > 0
            if has_vectors:
                self._vectors.extend_rows(len(self._passage_ids.values))
            codes = self._pipeline_codes.values
            reader_code = self._code_by_pipeline.get(pipeline, _NO_PIPELINE_CODE)
            return PassageIndexSnapshot(
                passage_ids=self._passage_ids.values,
                word_counts=self._word_counts.values,
                creation_times=self._creation_times.values,
                visibility_mask=(codes == _NO_PIPELINE_CODE) | (codes == reader_code),
                vectors=self._vectors.values if has_vectors else EMPTY_VECTORS,
                neighbor_similarity=self._vectors.compute_neighbor_similarity() if has_vectors else 0.0,
                task_vectors=self._task_vectors,
                max_passage_id=max_passage_id,
                postings_cache=self._postings_cache,
                embedded_mask=self._vectors.copy_embedded_mask() if has_vectors else None,
            )

    def remove_passages(self, passage_ids: NDArray[np.int64]) -> None:
        """Remove those of the erased `passage_ids` that the index holds. Earlier snapshots stay valid."""
        with self._lock:
            positions = np.flatnonzero(np.isin(self._passage_ids.values, passage_ids))
            if not len(positions):
                return
            for array in (self._passage_ids, self._word_counts, self._creation_times, self._pipeline_codes):
                array.delete_rows(positions)
            self._vectors.delete_rows(positions)
            self._task_vectors = self._task_vectors.remove_passages(passage_ids)
            self._postings_cache = PostingsCache()

    def _load_new_passages(self, db: DatabaseConnection) -> None:
        sql = f"""
            SELECT p.id, p.word_count, n.created_at, n.pipeline FROM passages p CROSS JOIN notes n ON n.seq = p.note
            WHERE {_NEW_PASSAGES_CONDITION_SQL} ORDER BY p.id
        """
        rows = db.execute(sql, {"after_id": self._last_passage_id, "project": self._project_id})
        codes = self._code_by_pipeline
        for batch in itertools.batched(rows, _LOAD_BATCH_ROWS, strict=False):
            passage_ids, word_counts, creation_times, pipelines = zip(*batch, strict=True)
            self._passage_ids.append_rows(passage_ids)
            self._word_counts.append_rows(word_counts)
            self._creation_times.append_rows(creation_times)
            self._pipeline_codes.append_rows([codes.setdefault(pipeline, len(codes)) for pipeline in pipelines])
            self._last_passage_id = passage_ids[-1]

    def _load_new_vectors(self, db: DatabaseConnection) -> None:
        indexed_ids = self._passage_ids.values
        if self._vectors.embedded_count == len(indexed_ids):
            return
        sql = f"""
            SELECT v.passage, v.vector FROM vectors v CROSS JOIN passages p ON p.id = v.passage
            CROSS JOIN notes n ON n.seq = p.note
            WHERE v.seq > :after_seq AND n.project IN (:project, {GLOBAL_PROJECT_ID})
        """
        rows = db.execute(sql, {"after_seq": self._last_vector_seq, "project": self._project_id})
        for batch in itertools.batched(rows, _LOAD_BATCH_ROWS, strict=False):
            passage_ids, blobs = zip(*batch, strict=True)
            positions = np.minimum(indexed_ids.searchsorted(passage_ids), len(indexed_ids) - 1)
            is_indexed = indexed_ids[positions] == passage_ids  # this transaction may still see a removed passage
            self._vectors.extend_rows(len(indexed_ids))
            self._vectors.set_vectors(positions[is_indexed], decode_vector_blobs(blobs)[is_indexed])
