"""The broker's clock and the intervals that are not user settings."""

import sys
import time
from dataclasses import dataclass

from ncp_broker.store.connection import BUSY_TIMEOUT_SECONDS, Clock


@dataclass(frozen=True, kw_only=True)
class BrokerOptions:
    """Timing parameters of one broker process. Tests pass shorter intervals to `daemon.__main__.main`."""

    clock: Clock = time.time
    store_busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    cleanup_interval_seconds: float = 600
    # The calls that started the broker run before the first backup.
    first_backup_delay_seconds: float = 120
    # OpenCode abandons a call after 60 s, and an unanswered ask must return its ticket before that.
    max_ask_wait_seconds: float = 50
    # macOS and Windows may report a write only when the file is closed. None disables polling.
    transcript_recheck_interval_seconds: float | None = None if sys.platform == "linux" else 3
