"""Delays background work while agents' requests are running.

A request releases the GIL for every row that it reads. Beside a busy thread it must wait to reacquire it each time,
and takes several times as long. Long jobs therefore run in short steps, and wait for a pause before each.
"""

import contextlib
import time
from collections.abc import Iterator

import anyio

_MAX_REQUEST_SECONDS = 0.05  # a request that runs longer is blocked on something, and uses no CPU
_BURST_GAP_SECONDS = 0.005  # requests arrive in bursts


class BackgroundThrottle:
    """Tracks when the broker last handled a request."""

    def __init__(self) -> None:
        self._idle_at = 0.0

    @property
    def is_idle(self) -> bool:
        """Whether background work may run now."""
        return time.monotonic() >= self._idle_at

    @contextlib.contextmanager
    def track_request(self) -> Iterator[None]:
        """Hold background work back during a request, and briefly after it."""
        self._idle_at = time.monotonic() + _MAX_REQUEST_SECONDS
        try:
            yield
        finally:
            self._idle_at = time.monotonic() + _BURST_GAP_SECONDS

    async def wait_until_idle(self, timeout_seconds: float = _MAX_REQUEST_SECONDS) -> None:
        """Wait for a pause in requests. `timeout_seconds` lets work continue in a broker that is never idle."""
        with anyio.move_on_after(timeout_seconds):
            while not self.is_idle:
                await anyio.sleep(_BURST_GAP_SECONDS)
