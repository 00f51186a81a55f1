"""The vectors of a passage index, which arrive in any order, and how similar its consecutive passages are."""

import numpy as np
from numpy.typing import NDArray

from ncp_broker.embedding.vector_storage import EMBEDDING_DIMENSIONS, QuantizedVectors, dequantize_vectors
from ncp_broker.search.growable_array import GrowableArray

# The excess similarity is how much more alike consecutive passages are than any two passages.
_SEQUENTIAL_EXCESS_SIMILARITY = 0.15  # in a store where each note continues the previous one
_CHANCE_EXCESS_SIMILARITY = 0.015
_MIN_VECTORS_FOR_NEIGHBOR_SIMILARITY = 30
_ROWS_PER_SUM = 1024  # bounds the memory for dequantized vectors


class IndexedVectors:
    """One row for each passage, which is zero until the passage is embedded. It is not thread-safe."""

    def __init__(self) -> None:
        self.embedded_count = 0
        self._vectors = GrowableArray(np.int8, EMBEDDING_DIMENSIONS)
        self._is_embedded = GrowableArray(np.bool_)
        self._vector_sum = np.zeros(EMBEDDING_DIMENSIONS)
        self._neighbor_cosine_sum = 0.0
        self._neighbor_pair_count = 0

    @property
    def values(self) -> QuantizedVectors:
        """All rows. One that is zero may be filled later."""
        return self._vectors.values

    def copy_embedded_mask(self) -> NDArray[np.bool_] | None:
        """Return which rows are filled, or None if all are."""
        return None if self.embedded_count == len(self.values) else self._is_embedded.values.copy()

    def extend_rows(self, row_count: int) -> None:
        """Append zero rows until there are `row_count`."""
        if new_row_count := row_count - len(self.values):
            self._vectors.append_rows(np.broadcast_to(np.int8(0), (new_row_count, EMBEDDING_DIMENSIONS)))
            self._is_embedded.append_rows(np.zeros(new_row_count, np.bool_))

    def set_vectors(self, positions: NDArray[np.intp], vectors: QuantizedVectors) -> None:
        """Fill those rows at `positions` that are not filled yet."""
        is_new = ~self._is_embedded.values[positions]
        positions = positions[is_new]
        self.values[positions] = vectors[is_new]
        self._is_embedded.values[positions] = True
        self._update_sums(positions, sign=1)

    def delete_rows(self, positions: NDArray[np.intp]) -> None:
        """Delete the rows at the ascending `positions`, so that the rows around each become neighbors."""
        positions = positions[positions < len(self.values)]
        self._update_sums(positions[self._is_embedded.values[positions]], sign=-1)
        self._vectors.delete_rows(positions)
        self._is_embedded.delete_rows(positions)
        self._update_neighbor_sums(np.unique(positions - np.arange(len(positions))) - 1, sign=1)

    def compute_neighbor_similarity(self) -> float:
        """Return 0 for unrelated consecutive passages, and up to 1 for passages that continue each other."""
        if self._neighbor_pair_count + 1 < _MIN_VECTORS_FOR_NEIGHBOR_SIMILARITY:
            return 0.0
        mean_cosine = float(self._vector_sum @ self._vector_sum) / self.embedded_count**2
        mean_neighbor_cosine = self._neighbor_cosine_sum / self._neighbor_pair_count
        excess = (mean_neighbor_cosine - mean_cosine) / max(1 - mean_cosine, 0.01)
        return min(1.0, excess / _SEQUENTIAL_EXCESS_SIMILARITY) if excess > _CHANCE_EXCESS_SIMILARITY else 0.0

    def _update_sums(self, positions: NDArray[np.intp], sign: int) -> None:
        """Add or subtract the filled rows at `positions`, and their pairs with filled neighbors."""
        self.embedded_count += sign * len(positions)
        for start in range(0, len(positions), _ROWS_PER_SUM):
            self._vector_sum += sign * dequantize_vectors(self.values[positions[start : start + _ROWS_PER_SUM]]).sum(0)
        self._update_neighbor_sums(np.union1d(positions - 1, positions), sign)

    def _update_neighbor_sums(self, left_positions: NDArray[np.intp], sign: int) -> None:
        """Add or subtract each pair of a row at `left_positions` and the next row, if both are filled."""
        is_embedded = self._is_embedded.values
        left_positions = left_positions[(left_positions >= 0) & (left_positions < len(is_embedded) - 1)]
        left_positions = left_positions[is_embedded[left_positions] & is_embedded[left_positions + 1]]
        self._neighbor_pair_count += sign * len(left_positions)
        for start in range(0, len(left_positions), _ROWS_PER_SUM):
            batch = left_positions[start : start + _ROWS_PER_SUM]
            cosine_sum = np.vdot(dequantize_vectors(self.values[batch]), dequantize_vectors(self.values[batch + 1]))
            self._neighbor_cosine_sum += sign * float(cosine_sum)
