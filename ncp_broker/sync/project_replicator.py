"""The background task that pushes and pulls one shared project. No local request waits for it."""

import contextlib
import logging
import math
import random
import time

import anyio
import apsw

from ncp_broker.services.erasure import ErasureService
from ncp_broker.store import events, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import COMMITS_TOPIC
from ncp_broker.sync import incoming, outbox, outgoing, remote_chats, shared_projects
from ncp_broker.sync.entries import LogPage, SyncMachine
from ncp_broker.sync.incoming import ParsedEntry
from ncp_broker.sync.memberships import SyncMembership
from ncp_broker.sync.remote_chats import HEARTBEAT_TIMEOUT_SECONDS
from ncp_broker.sync.replication_dependencies import ReplicationDependencies
from ncp_broker.sync.shared_projects import LogCursor
from ncp_broker.sync.threaded_connection import ThreadedConnection, open_threaded_connection
from ncp_sidecar.errors import ErrorCode, Refusal

log = logging.getLogger(__name__)

_HEARTBEAT_INTERVAL_SECONDS = HEARTBEAT_TIMEOUT_SECONDS / 4
_MAX_RETRY_DELAY_SECONDS = 8


class ProjectReplicator:
    """Exchanges a project's changes with its server, and reconnects with exponential backoff."""

    def __init__(self, dependencies: ReplicationDependencies, project_id: int, membership: SyncMembership) -> None:
        self.membership = membership
        self.error: str | None = None  # the last failure, until an exchange succeeds
        self.unread_entry_count = 0
        self.machines: list[SyncMachine] = []
        self.last_exchange_at = -math.inf  # on the monotonic clock
        self._dependencies = dependencies
        self._store = dependencies.store
        self._erasure_service = ErasureService(dependencies.home, self._store, dependencies.search.remove_passages)
        self._project_id = project_id
        self._online_machines: list[SyncMachine] | None = None  # as the proxy chats reflect them; None if unknown
        self._needs_pull = True
        self._retry_delay_seconds = 0.0

    @property
    def is_connected(self) -> bool:
        """Whether an exchange has succeeded, and none has failed since."""
        return bool(self.machines) and not self.error

    @property
    def has_pending_work(self) -> bool:
        """Whether the server is reachable, and there are entries to push or to pull."""
        return self.is_connected and (self.unread_entry_count > 0 or self._has_unsent_changes())

    async def run(self) -> None:
        """Replicate until the project is no longer shared."""
        while projects.is_project_shared(self._store.event_loop_reader, self._project_id):
            try:
                await self._connect_and_replicate()
            except* Exception as error_group:
                await self._handle_failure(error_group.exceptions[0])
            self._retry_delay_seconds = min(_MAX_RETRY_DELAY_SECONDS, 0.1 + 2 * self._retry_delay_seconds)
            await anyio.sleep(self._retry_delay_seconds * random.uniform(0.5, 1))

    async def _handle_failure(self, error: Exception) -> None:
        """Report `error`, and close the proxy chats once the server has been unreachable for the heartbeat timeout."""
        is_expected = isinstance(error, Refusal)
        message = str(error) if is_expected else f"{type(error).__name__}; see {self._dependencies.home.log_file}."
        if message != self.error:
            log.warning("sync: %s", message, exc_info=None if is_expected else error)
        await self._set_error(message)
        if self._online_machines != [] and time.monotonic() - self.last_exchange_at > HEARTBEAT_TIMEOUT_SECONDS:
            self._online_machines = []
            self._store.enqueue_write(remote_chats.update_proxy_chats, self._project_id, [])

    async def _set_error(self, error: str | None) -> None:
        """Set `error`, and record an event for `ncp watch` and the dashboard if the connection was lost or restored."""
        has_state_changed = bool(error) != bool(self.error)
        self.error = error
        if has_state_changed:
            description = "the sync server is out of reach" if error else "the sync server is back"
            with contextlib.suppress(apsw.Error):
                await self._store.run_write_transaction(events.record_event, self._project_id, "sync", description)

    async def _connect_and_replicate(self) -> None:
        async with (
            open_threaded_connection(self.membership) as query_connection,
            open_threaded_connection(self.membership) as listen_connection,
        ):
            await query_connection.run_on_thread(lambda client: client.register_machine())
            query_client = query_connection.client
            await listen_connection.run_on_thread(lambda client: client.subscribe_to_notifications(query_client))
            await self._resume_from_cursor(query_connection)
            self._needs_pull = True
            async with anyio.create_task_group() as task_group:
                task_group.start_soon(self._listen_for_notifications, listen_connection)
                await self._run_exchange_loop(query_connection)

    async def _resume_from_cursor(self, connection: ThreadedConnection) -> None:
        """Start a full sync if the log has lost entries, and report the cursor, which a restore may have rewound."""
        cursor = self._require_cursor()
        if not await connection.run_on_thread(lambda client: client.is_cursor_valid(cursor)):
            log.warning("sync: the server's log no longer matches the stored cursor; starting a full sync")
            await self._store.run_write_transaction(outbox.start_log_recovery, self._project_id)
            cursor = self._require_cursor()
        elif cursor.log_position and not cursor.checkpoint_position:  # release 0.1.0 kept no record of erasures
            entries = await connection.run_on_thread(lambda client: client.list_erasures(cursor))
            parsed_entries = await self._parse_page(connection, LogPage(entries, cursor, machines=[]))
            settings = self._dependencies.get_settings()
            await self._store.run_write_transaction(incoming.apply_entries, self._project_id, settings, parsed_entries)
        await connection.run_on_thread(lambda client: client.report_progress(cursor))

    async def _listen_for_notifications(self, connection: ThreadedConnection) -> None:
        while True:
            if await connection.run_on_thread(lambda client: client.wait_for_notification(_HEARTBEAT_INTERVAL_SECONDS)):
                self._needs_pull = True
                self._store.change_notifier.publish_topics([self])  # the replicator is its own topic

    async def _run_exchange_loop(self, connection: ThreadedConnection) -> None:
        """Exchange pages whenever either side has changed. Send a heartbeat when it is due or the open chats change."""
        published_chats_json = ""
        next_heartbeat_at = 0.0
        with (
            self._store.change_notifier.subscribe_to_topics(COMMITS_TOPIC, self) as change_event,
            self._store.translate_errors(),
        ):
            while True:
                change_event.clear()
                chats_json = remote_chats.serialize_local_chats(self._store.event_loop_reader, self._project_id)
                cursor = self._require_cursor()
                have_chats_changed = chats_json != published_chats_json
                if have_chats_changed or time.monotonic() >= next_heartbeat_at:
                    await self._send_heartbeat(connection, chats_json, notify_peers=have_chats_changed)
                    published_chats_json = chats_json
                    next_heartbeat_at = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
                if self._needs_pull or self._has_unsent_changes():
                    await self._exchange_pages(connection, cursor)
                    continue
                with anyio.move_on_after(next_heartbeat_at - time.monotonic()):
                    await change_event.wait()

    async def _send_heartbeat(self, connection: ThreadedConnection, chats_json: str, *, notify_peers: bool) -> None:
        await connection.run_on_thread(lambda client: client.send_heartbeat(chats_json, notify_peers=notify_peers))
        self._needs_pull = True  # a pull also reads the other machines' heartbeats

    async def _exchange_pages(self, connection: ThreadedConnection, cursor: LogCursor) -> None:
        """Push one page and pull one. One transaction records both, so a crash before it only repeats them."""
        if self.unread_entry_count:
            await self._store.background_throttle.wait_until_idle()
        self._needs_pull = False
        last_sent_seq = await self._push_page(connection, cursor)
        page = await connection.run_on_thread(lambda client: client.read_log_page(cursor))
        parsed_entries = await self._parse_page(connection, page)
        if targets := incoming.list_erasure_targets(self._store.event_loop_reader, self._project_id, parsed_entries):
            await self._erasure_service.erase_replicated_targets(targets)
        online_machines = remote_chats.list_online_machines(page.machines, self.membership.machine)
        if parsed_entries:
            self._dependencies.embedder.pause_embedding()  # the notes' vectors will arrive in the log
        if last_sent_seq or page.cursor != cursor or online_machines != self._online_machines:
            await self._store.run_write_transaction(
                self._commit_exchange, last_sent_seq, page.cursor, parsed_entries, online_machines
            )
        self.machines = page.machines
        self.unread_entry_count = page.cursor.checkpoint_position - page.cursor.log_position
        self.last_exchange_at = time.monotonic()
        self._online_machines = online_machines
        self._retry_delay_seconds = 0
        await self._set_error(None)
        if self.unread_entry_count and page.cursor != cursor:
            self._needs_pull = True

    async def _push_page(self, connection: ThreadedConnection, cursor: LogCursor) -> int:
        """Append the oldest changes to the log. Return the last outbox seq that they cover, or 0 if there are none."""
        if not self._has_unsent_changes():
            return 0
        batch = await self._store.run_read_transaction(
            outgoing.build_outgoing_batch, self._project_id, self.membership.machine
        )
        if batch.entries:
            await connection.run_on_thread(lambda client: client.append_entries(batch.entries, cursor))
        return batch.last_outbox_seq

    async def _parse_page(self, connection: ThreadedConnection, page: LogPage) -> list[ParsedEntry]:
        """Validate the entries of `page` on the connection's thread, so that the event loop is not blocked."""
        if not page.entries:
            return []
        return await connection.run_on_thread(lambda _client: incoming.parse_log_page(page, self.membership.machine))

    def _commit_exchange(
        self,
        db: DatabaseConnection,
        last_sent_seq: int,
        cursor: LogCursor,
        parsed_entries: list[ParsedEntry],
        online_machines: list[SyncMachine],
    ) -> None:
        if not projects.is_project_shared(db, self._project_id):
            return
        outbox.delete_sent_changes(db, self._project_id, last_sent_seq)
        shared_projects.save_log_cursor(db, self._project_id, cursor)
        if parsed_entries:
            incoming.apply_entries(db, self._project_id, self._dependencies.get_settings(), parsed_entries)
        if online_machines != self._online_machines:
            remote_chats.update_proxy_chats(db, self._project_id, online_machines)

    def _has_unsent_changes(self) -> bool:
        return not outbox.is_outbox_empty(self._store.event_loop_reader, self._project_id)

    def _require_cursor(self) -> LogCursor:
        cursor = shared_projects.get_log_cursor(self._store.event_loop_reader, self._project_id)
        if cursor is None:
            raise Refusal("The project is no longer shared.", ErrorCode.NOT_SHARED)
        return cursor
