"""A reference search, independent of NCP's, that scores every note by BM25 and a floating-point cosine."""

import contextlib
from pathlib import Path

import apsw
import numpy as np

from benchmarks.baselines import build_fts5_query
from ncp_broker.embedding.embedding_model import EmbeddingModel
from ncp_broker.embedding.vector_storage import decode_vector_blobs, dequantize_vectors

_BM25_WEIGHT = 0.25


class ExhaustiveSearch:
    """An index of the passages in a store. It reuses their stored vectors, because embedding them takes minutes."""

    def __init__(self, store_path: Path, model: EmbeddingModel) -> None:
        with contextlib.closing(apsw.Connection(str(store_path), apsw.SQLITE_OPEN_READONLY)) as store:
            rows = list(store.execute("SELECT text, vector FROM passages JOIN vectors ON passage = id"))
        self._model = model
        self._texts = [text.strip() for text, _ in rows]
        self._vectors = dequantize_vectors(decode_vector_blobs(vector for _, vector in rows))
        self._db = apsw.Connection(":memory:")
        with self._db:
            self._db.execute("CREATE VIRTUAL TABLE notes USING fts5 (text, tokenize = porter)")
            self._db.executemany("INSERT INTO notes (rowid, text) VALUES (?, ?)", enumerate(self._texts))

    def search_notes(self, task: str, max_results: int) -> list[str]:
        """Return the texts that score highest for `task`, best first."""
        bm25_scores = np.zeros(len(self._texts))
        for index, bm25_score in self._db.execute("SELECT rowid, -rank FROM notes(?)", (build_fts5_query(task),)):
            bm25_scores[index] = bm25_score
        similarities = self._vectors @ dequantize_vectors(self._model.embed_text(task))
        scores = _BM25_WEIGHT * bm25_scores / (bm25_scores.max() or 1) + (1 - _BM25_WEIGHT) * similarities
        return [self._texts[index] for index in np.argsort(-scores)[:max_results]]
