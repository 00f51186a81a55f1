"""Measurement of time, memory and tokens."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import bpe_openai
import psutil

TOKEN_BUDGET = 840  # NCP's default limit for a context. Every compared backend gets the same.
BYTES_PER_MEGABYTE = 1e6

_INTERLEAVED_BATCH_SIZE = 20

_get_encoding = functools.cache(bpe_openai.get_encoding)


class Stopwatch:
    """A timer that starts when it is created."""

    def __init__(self) -> None:
        self._started_at = time.perf_counter()

    @property
    def elapsed_seconds(self) -> float:
        """The time since the start, in seconds."""
        return time.perf_counter() - self._started_at

    @property
    def elapsed_ms(self) -> float:
        """The time since the start, in milliseconds."""
        return self.elapsed_seconds * 1000


def measure_ms[**P](action: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> float:
    """Call `action` with the given arguments, and return its duration in milliseconds."""
    started_at = time.perf_counter()
    action(*args, **kwargs)
    return (time.perf_counter() - started_at) * 1000


def measure_median_ms[T](action: Callable[[T], object], inputs: Iterable[T]) -> float:
    """Call `action` with each of `inputs`, and return the median duration in milliseconds."""
    return statistics.median(measure_ms(action, value) for value in inputs)


def measure_interleaved_medians_ms[Key, T](
    actions: Mapping[Key, Callable[[T], object]],
    inputs: Sequence[T],
    after_batch: Callable[[], object] | None = None,
) -> dict[Key, float]:
    """Call each of `actions` with each of `inputs`, and return the median duration of each action in milliseconds.

    The actions alternate in small batches, so that all run under the same machine load. `after_batch` is not timed.
    """
    durations_ms: dict[Key, list[float]] = {key: [] for key in actions}
    for batch in itertools.batched(inputs, _INTERLEAVED_BATCH_SIZE, strict=False):
        for key, action in actions.items():
            durations_ms[key] += [measure_ms(action, value) for value in batch]
            if after_batch:
                after_batch()
    return {key: statistics.median(samples) for key, samples in durations_ms.items()}


def compute_p99(samples: Iterable[float]) -> float:
    """Return the 99th percentile of `samples`."""
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def measure_resident_mb(pids: Iterable[int]) -> float:
    """Return the resident memory of the processes and their descendants. A shared page counts for each process."""
    processes = set()
    for pid in pids:
        process = psutil.Process(pid)
        processes.update([process, *process.children(recursive=True)])
    return sum(process.memory_info().rss for process in processes) / BYTES_PER_MEGABYTE


def count_tokens(text: str) -> int:
    """Return the number of o200k_base tokens in `text`."""
    return len(_get_encoding("o200k_base").encode_ordinary(text))
