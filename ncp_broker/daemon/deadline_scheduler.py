"""Expiry of messages, asks and claims at their deadlines."""

from collections.abc import Callable, Hashable, Sequence

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.coordination import claims
from ncp_broker.messaging import deadlines, deliveries
from ncp_broker.store.connection import DatabaseConnection

# Timers pause while a laptop sleeps, and a killed host sends no event. Without any deadline, no timer runs.
_MAX_SLEEP_SECONDS = 10


async def run_message_deadlines(broker: Broker) -> None:
    """Expire messages and asks when they are due."""
    await _run_deadline_loop(
        broker,
        get_next_deadline=deadlines.get_next_message_deadline,
        process_deadlines=deadlines.process_message_deadlines,
        topics=[deliveries.DEADLINES_TOPIC],
    )


async def run_claim_deadlines(broker: Broker) -> None:
    """Expire the claims of chats that have been idle for `claims.idle_minutes`."""

    def get_idle_seconds() -> float:
        return broker.load_user_settings().claims.idle_minutes * 60

    await _run_deadline_loop(
        broker,
        get_next_deadline=lambda db: claims.get_next_claim_deadline(db, get_idle_seconds()),
        process_deadlines=lambda db: claims.expire_idle_claims(db, get_idle_seconds()),
        topics=[claims.CLAIMS_TOPIC, chat_records.CHAT_PRESENCE_TOPIC],
    )


async def _run_deadline_loop(
    broker: Broker,
    get_next_deadline: Callable[[DatabaseConnection], float | None],
    process_deadlines: Callable[[DatabaseConnection], None],
    topics: Sequence[Hashable],
) -> None:
    """Run `process_deadlines` at each deadline. The next deadline is read again when one of `topics` is published."""
    store = broker.store
    with store.change_notifier.subscribe_to_topics(*topics) as change_event:
        while True:
            change_event.clear()
            deadline = get_next_deadline(store.event_loop_reader)
            if deadline and deadline <= store.clock():
                await store.run_write_transaction(process_deadlines)
                continue
            timeout_seconds = min(deadline - store.clock(), _MAX_SLEEP_SECONDS) if deadline else None
            with anyio.move_on_after(timeout_seconds):
                await change_event.wait()
            if not change_event.is_set():
                await broker.presence.close_dead_chats()
                # A wake that exceeded its rate limit may be allowed now.
                store.change_notifier.publish_topics([deliveries.WAKES_TOPIC])
