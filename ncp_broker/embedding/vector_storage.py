"""Quantized vectors, and every write to the table `vectors`.

A vector has one signed byte for each dimension. That is a quarter of the memory to scan, for an error of about 0.001 in
a cosine. Passages get their vectors in any order, and the passage index follows `vectors.seq`.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numkong
import numpy as np
from numpy.typing import NDArray

from ncp_broker.store.connection import DatabaseConnection

QuantizedVectors = NDArray[np.int8]

EMBEDDING_DIMENSIONS = 384
EMPTY_VECTORS: QuantizedVectors = np.empty((0, EMBEDDING_DIMENSIONS), np.int8)
NEW_PASSAGES_TOPIC = "passages"  # published when there are new passages to embed

_QUANTIZATION_SCALE = 400  # the components of the model's unit vectors stay within about 0.3
_HAS_NO_VECTOR_SQL = "NOT EXISTS (SELECT 1 FROM vectors WHERE passage = p.id)"


class UnembeddedPassage(NamedTuple):
    """A passage that has no row in `vectors` yet, and the owners among which embedding is shared."""

    id: int
    note: int
    project: int
    chat: int | None


class PassageText(NamedTuple):
    """The input for one embedding."""

    id: int
    text: str


class PassageVector(NamedTuple):
    """The quantized embedding of one passage."""

    passage_id: int
    vector: bytes


def quantize_vector(direction: NDArray[np.float32]) -> QuantizedVectors:
    """Normalize `direction` and round each component to a signed byte."""
    scaled = direction * (_QUANTIZATION_SCALE / np.linalg.norm(direction))
    return np.asarray(scaled.round().clip(-127, 127), np.int8)


def decode_vector_blobs(blobs: Iterable[bytes]) -> QuantizedVectors:
    """Return a matrix with one row for each stored vector."""
    return np.frombuffer(b"".join(blobs), np.int8).reshape(-1, EMBEDDING_DIMENSIONS)


def dequantize_vectors(vectors: QuantizedVectors) -> NDArray[np.float32]:
    """Return floating-point vectors of approximately unit length."""
    return np.multiply(vectors, 1 / _QUANTIZATION_SCALE, dtype=np.float32)


def compute_cosine_similarities(rows: QuantizedVectors, vector: QuantizedVectors) -> NDArray[np.float32]:
    """Return the cosine between `vector` and each of `rows`."""
    if not len(rows):
        return np.empty(0, np.float32)
    dot_products = numkong.cdist(vector[np.newaxis], rows, "dot", out_dtype="float32")
    return np.asarray(dot_products, np.float32).ravel() / np.float32(_QUANTIZATION_SCALE**2)


def count_unembedded_notes(db: DatabaseConnection) -> int:
    """Count the notes that have at least one passage without a vector."""
    if db.execute("SELECT (SELECT count(*) FROM passages) = (SELECT count(*) FROM vectors)").get:  # far faster
        return 0
    return int(db.execute(f"SELECT count(DISTINCT note) FROM passages p WHERE {_HAS_NO_VECTOR_SQL}").get)


def get_last_passage_id(db: DatabaseConnection) -> int:
    """Return the highest id of a passage, or 0 if there is none."""
    return int(db.execute("SELECT coalesce(max(id), 0) FROM passages").get)


def find_embedded_prefix_end(db: DatabaseConnection) -> int:
    """Return a passage id up to which every passage has a vector."""
    return 0 if count_unembedded_notes(db) else get_last_passage_id(db)


def list_unembedded_passages(db: DatabaseConnection, after_id: int, last_id: int) -> list[UnembeddedPassage]:
    """Return the passages without a vector whose ids are above `after_id` and at most `last_id`, in order of id."""
    sql = f"""
        SELECT p.id, p.note, n.project, n.chat FROM passages p CROSS JOIN notes n ON n.seq = p.note
        WHERE p.id > ? AND p.id <= ? AND {_HAS_NO_VECTOR_SQL} ORDER BY p.id
    """
    return db.fetch_all(UnembeddedPassage, sql, (after_id, last_id))


def list_unembedded_texts(db: DatabaseConnection, passage_ids: list[int]) -> list[PassageText]:
    """Return those of `passage_ids` that still exist and have no vector, in the same order."""
    sql = f"SELECT p.id, p.text FROM json_each(?) j CROSS JOIN passages p ON p.id = j.value WHERE {_HAS_NO_VECTOR_SQL}"
    return db.fetch_all(PassageText, sql, (json.dumps(passage_ids),))


def insert_vectors(db: DatabaseConnection, vectors: Iterable[PassageVector]) -> None:
    """Store `vectors`, except for a passage that has meanwhile been erased or has received a remote vector."""
    sql = "INSERT OR IGNORE INTO vectors (passage, vector) SELECT id, :vector FROM passages WHERE id = :passage_id"
    db.executemany(sql, [vector._asdict() for vector in vectors])


def insert_remote_vector(db: DatabaseConnection, note_seq: int, start_offset: int, length: int, vector: bytes) -> None:
    """Store a vector from another machine, if the note has a passage with the same offset and length here."""
    sql = """
        INSERT OR IGNORE INTO vectors (passage, vector)
        SELECT id, ? FROM passages WHERE note = ? AND start = ? AND length(text) = ?
    """
    db.execute(sql, (vector, note_seq, start_offset, length))
