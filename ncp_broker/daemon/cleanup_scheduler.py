"""Periodic removal of expired rows, erased content and stale files."""

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.chats import subagent_calls
from ncp_broker.coordination import claims, conflict_attempts, edits, file_watches, headless_assignments
from ncp_broker.messaging import notifications, wakes
from ncp_broker.services.erasure import ErasureService
from ncp_broker.store import events, idempotency
from ncp_broker.trust import note_impressions
from ncp_sidecar import wake_pipe
from ncp_sidecar.home_paths import HomePaths

# Each runs in its own write transaction.
_CLEANUP_FUNCTIONS = (
    idempotency.delete_expired_idempotency_keys,
    events.delete_expired_events,
    subagent_calls.delete_expired_calls,
    wakes.delete_expired_wakes,
    notifications.delete_expired_rows,
    note_impressions.delete_expired_impressions,
    claims.delete_expired_rows,
    edits.delete_expired_rows,
    headless_assignments.requeue_orphaned_assignments,
    file_watches.delete_expired_rows,
    conflict_attempts.delete_expired_rows,
)


async def run_cleanup_scheduler(broker: Broker) -> None:
    """Clean up every `options.cleanup_interval_seconds`."""
    erasure_service = ErasureService(broker.home, broker.store, broker.search.remove_passages)
    while True:
        await broker.transcript_index_manager.prune_deleted_sources()
        await erasure_service.run_maintenance()
        # No row expires at startup, when requests from before a crash are resent with their idempotency keys.
        await anyio.sleep(broker.options.cleanup_interval_seconds)
        for cleanup_function in _CLEANUP_FUNCTIONS:
            await broker.store.run_write_transaction(cleanup_function)
        _remove_stale_wake_pipes(broker.home)


def _remove_stale_wake_pipes(home: HomePaths) -> None:
    """Write an empty message to each pipe, which wakes no chat, and removes the pipe if its sidecar has exited."""
    for pipe_path in home.pipe_directory.glob("????????"):
        wake_pipe.write_wake_message(pipe_path, "")
