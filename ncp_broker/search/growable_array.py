"""An array with amortized constant-time appends, whose earlier views stay valid."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class GrowableArray:
    """Rows of one type. Appending and deleting do not change a view of `values` that was taken earlier."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._buffer: NDArray[Any] = np.empty((0, *row_shape), dtype)
        self.values = self._buffer

    def append_rows(self, rows: Any) -> None:
        """Append the sequence or array `rows`."""
        start = len(self.values)
        end = start + len(rows)
        if end > len(self._buffer):
            self._buffer = np.empty((2 * end, *self._buffer.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.values
        self._buffer[start:end] = rows
        self.values = self._buffer[:end]

    def delete_rows(self, positions: NDArray[np.intp]) -> None:
        """Delete the rows at `positions`, by copying all others."""
        self._buffer = np.delete(self.values, positions, axis=0)
        self.values = self._buffer
