"""Trust calibration while the broker is idle, so that evidence takes effect without `ncp calibrate`."""

import time

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.services.trust_calibration import calibrate_all_projects
from ncp_broker.trust import calibration, evidence

_MAX_DELAY_SECONDS = 600


async def run_calibration_scheduler(broker: Broker) -> None:
    """Calibrate all projects whenever evidence or reads are pending."""
    store = broker.store
    with store.change_notifier.subscribe_to_topics(evidence.EVIDENCE_TOPIC) as change_event:
        while True:
            change_event.clear()
            if calibration.is_calibration_pending(store.event_loop_reader):
                await _wait_until_idle(broker)
                await calibrate_all_projects(store, broker.load_user_config, broker.load_config)
            else:
                with anyio.move_on_after(_MAX_DELAY_SECONDS):  # reads of notes publish no topic
                    await change_event.wait()


async def _wait_until_idle(broker: Broker) -> None:
    """Wait until no request has come for `trust.idle_seconds`, or give up if the broker is never idle."""
    with anyio.move_on_after(_MAX_DELAY_SECONDS):
        while True:
            idle_at = broker.last_request_at + broker.load_user_settings().trust.idle_seconds
            remaining_seconds = idle_at - time.monotonic()
            if remaining_seconds <= 0:
                return
            await anyio.sleep(remaining_seconds)
