"""Buffered counting of the tokens that NCP gives to models, so that no request waits for the tokenizer."""

import asyncio
import collections
from typing import NamedTuple

from ncp_broker.rendering import tokenizer
from ncp_broker.store import counters
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.counters import CounterName, CounterOwner
from ncp_broker.store.database import Store

_FLUSH_DELAY_SECONDS = 1
_MAX_BUFFERED_CHARACTERS = 16_000  # bounds how long a flush delays the writes behind it
_MAX_TOKENIZED_CHARACTERS = 20_000  # the count of a longer text is extrapolated from this prefix


class _EmittedText(NamedTuple):
    owner: CounterOwner
    counter_name: CounterName
    text: str


class TokenUsageBuffer:
    """Collects emitted text, and adds its token counts to the counters on the writer thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._emitted_texts: list[_EmittedText] = []
        self._character_count = 0

    def record_text(self, owner: CounterOwner, counter_name: CounterName, text: str) -> None:
        """Buffer `text`, to be counted after `_FLUSH_DELAY_SECONDS` or when the buffer is full."""
        if not self._emitted_texts:
            asyncio.get_running_loop().call_later(_FLUSH_DELAY_SECONDS, self.flush_counts)
        self._emitted_texts.append(_EmittedText(owner, counter_name, text))
        self._character_count += len(text)
        if self._character_count > _MAX_BUFFERED_CHARACTERS:
            self.flush_counts()

    def flush_counts(self) -> None:
        """Queue the write of all buffered counts, without waiting for it."""
        if self._emitted_texts:
            self._store.enqueue_write(_add_token_counts, self._emitted_texts)
            self._emitted_texts = []
            self._character_count = 0


def _add_token_counts(db: DatabaseConnection, emitted_texts: list[_EmittedText]) -> None:
    totals: collections.Counter[tuple[CounterOwner, CounterName]] = collections.Counter()
    for owner, counter_name, text in emitted_texts:
        scale = max(1, len(text) / _MAX_TOKENIZED_CHARACTERS)
        totals[owner, counter_name] += round(tokenizer.count_tokens(text[:_MAX_TOKENIZED_CHARACTERS]) * scale)
    for (owner, counter_name), token_count in totals.items():
        counters.increment_counter(db, owner, counter_name, token_count)
