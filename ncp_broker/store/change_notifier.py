"""In-process change notifications by topic. Notifications carry no data, so subscribers must query the store again."""

import asyncio
import contextlib
from collections.abc import Hashable, Iterable, Iterator


class ChangeNotifier:
    """A registry of subscribers. Call its methods on the event loop, apart from `has_subscribers`."""

    def __init__(self) -> None:
        self._subscribers: dict[Hashable, set[asyncio.Event]] = {}

    @contextlib.contextmanager
    def subscribe_to_topics(self, *topics: Hashable) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever one of `topics` is published.

        Subscribe before querying the store. Otherwise a change between the query and the subscription is missed.
        """
        change_event = asyncio.Event()
        for topic in topics:
            self._subscribers.setdefault(topic, set()).add(change_event)
        try:
            yield change_event
        finally:
            for topic in topics:
                self._subscribers[topic].remove(change_event)
                if not self._subscribers[topic]:
                    del self._subscribers[topic]

    def has_subscribers(self, topic: Hashable) -> bool:
        """Return whether any task is subscribed to `topic`."""
        return topic in self._subscribers

    def publish_topics(self, topics: Iterable[Hashable]) -> None:
        """Set the event of every subscriber to any of `topics`."""
        for topic in topics:
            for change_event in self._subscribers.get(topic, ()):
                change_event.set()
