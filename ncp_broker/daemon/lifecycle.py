"""The running broker: startup, job supervision, health checks and shutdown.

Shutdown is crash-only. The broker sends no further response, and clients resend their open requests to the next one.
"""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import anyio
import apsw

from ncp_broker.api.broker import Broker
from ncp_broker.api.broker_options import BrokerOptions
from ncp_broker.api.operation_registry import OPERATIONS
from ncp_broker.api.server import build_server, serve_session
from ncp_broker.api.session import ClientSession
from ncp_broker.daemon.backup_scheduler import run_backup_scheduler
from ncp_broker.daemon.calibration_scheduler import run_calibration_scheduler
from ncp_broker.daemon.cleanup_scheduler import run_cleanup_scheduler
from ncp_broker.daemon.deadline_scheduler import run_claim_deadlines, run_message_deadlines
from ncp_broker.daemon.file_identity import FileIdentity
from ncp_broker.daemon.listener import Listener
from ncp_broker.daemon.local_model_worker import answer_local_model_asks
from ncp_broker.daemon.project_binding import bind_existing_projects
from ncp_broker.daemon.streams import MessageReceiveStream, MessageSendStream
from ncp_broker.daemon.transcript_watcher import TranscriptWatcher
from ncp_broker.daemon.wake_dispatcher import WakeDispatcher
from ncp_broker.daemon.worktree_watcher import WorktreeWatcher
from ncp_broker.dashboard.server import run_dashboard_server
from ncp_broker.restore.staging import delete_abandoned_copies
from ncp_broker.services.tombstone_replay import replay_tombstone_file
from ncp_sidecar import __version__, jsonrpc
from ncp_sidecar.home_paths import HomePaths

log = logging.getLogger(__name__)

type BackgroundJob = Callable[[], Awaitable[None]]

_HEALTH_CHECK_INTERVAL_SECONDS = 2
_JOB_RESTART_DELAY_SECONDS = 5


def run_broker(home: HomePaths, lock_fd: int, options: BrokerOptions | None, on_ready: Callable[[], None]) -> None:
    """Run the broker until it exits the process. `on_ready` is called once clients can connect."""

    async def run_daemon() -> None:
        await Daemon(home, lock_fd, options or BrokerOptions()).run(on_ready)

    anyio.run(run_daemon)


class Daemon:
    """Serves clients and runs the background jobs, for as long as it holds the lock `lock_fd`."""

    def __init__(self, home: HomePaths, lock_fd: int, options: BrokerOptions) -> None:
        self._lock_fd = lock_fd
        self._broker = Broker(home, OPERATIONS, options)
        self._wake_dispatcher = WakeDispatcher(self._broker)
        self._server = build_server()
        self._listener = Listener(home, self._serve_client)
        self._required_files = [FileIdentity(home.broker_lock_file), FileIdentity(home.store_file)]
        self._install_signature = _read_install_signature()
        self._client_count = 0
        self._last_disconnect_at = time.monotonic()

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Listen, call `on_ready`, and run the jobs and health checks. This never returns."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(NotImplementedError):  # on Windows, where no signal reaches a detached process
                asyncio.get_running_loop().add_signal_handler(signal_number, self._shut_down, "it received a signal")
        shutil.rmtree(self._broker.home.scratch_directory, ignore_errors=True)  # left by a killed `ncp export`
        delete_abandoned_copies(self._broker.home)
        await self._broker.store.run_on_writer(lambda db: replay_tombstone_file(db, self._broker.home))
        _tune_interpreter()
        self._broker.dashboard_authenticator.restore_listener()
        await self._listener.ensure_listening()
        log.info("version %s is listening", __version__)
        on_ready()
        async with anyio.create_task_group() as task_group:
            for job in self._list_background_jobs():
                task_group.start_soon(_supervise_job, job)
            await self._run_health_checks()

    def _list_background_jobs(self) -> list[BackgroundJob]:
        broker = self._broker
        return [
            lambda: broker.embedder.run(preload=broker.load_user_settings().embedding.enabled),
            functools.partial(run_message_deadlines, broker),
            functools.partial(run_claim_deadlines, broker),
            functools.partial(answer_local_model_asks, broker),
            functools.partial(run_calibration_scheduler, broker),
            functools.partial(run_dashboard_server, broker),
            functools.partial(run_backup_scheduler, broker),
            functools.partial(bind_existing_projects, broker),
            broker.replication_manager.run,
            self._wake_dispatcher.run,
            TranscriptWatcher(broker).run,
            WorktreeWatcher(broker).run,
            functools.partial(run_cleanup_scheduler, broker),
        ]

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._exit_if_reinstalled()  # before the hello, so that this client starts the next broker
        hello = {"version": __version__, "pid": os.getpid(), "home": os.fsencode(self._broker.home.path).hex()}
        writer.write(jsonrpc.encode_frame(jsonrpc.build_notification(jsonrpc.HELLO_METHOD, hello)))
        session = ClientSession(self._broker)
        receive_stream = MessageReceiveStream(
            reader,
            writer,
            on_data=self._exit_if_home_removed,
            on_stop=lambda: self._shut_down("a client requested it"),
        )
        self._client_count += 1
        try:
            await serve_session(self._server, session, receive_stream, MessageSendStream(writer))
        finally:
            self._client_count -= 1
            self._last_disconnect_at = time.monotonic()
            with contextlib.suppress(apsw.Error):  # a later `close_dead_chats` closes its chats
                await session.close()

    async def _run_health_checks(self) -> None:
        while True:
            await anyio.sleep(_HEALTH_CHECK_INTERVAL_SECONDS)
            self._exit_if_home_removed()
            self._exit_if_reinstalled()
            await self._listener.ensure_listening()
            self._exit_if_idle()

    def _exit_if_idle(self) -> None:
        broker = self._broker
        workers = (broker.embedder, broker.transcript_index_manager, broker.replication_manager)
        if self._client_count or any(worker.has_pending_work for worker in workers):
            return
        last_active_at = max(self._last_disconnect_at, broker.dashboard_authenticator.last_active_at)
        if time.monotonic() - last_active_at > broker.load_user_settings().broker.idle_seconds:
            self._shut_down("it was idle")

    def _exit_if_home_removed(self) -> None:
        """Exit at once, since writes to a deleted store are lost, and without the lock another broker may run."""
        if not all(file.is_same_file for file in self._required_files):
            log.warning("stopping, because its lock file or its store was removed")
            self._listener.remove_address()
            os._exit(1)

    def _exit_if_reinstalled(self) -> None:
        """Detect a reinstall, even of the same version. Clients take no part, so they cannot cause a restart loop."""
        if _read_install_signature() != self._install_signature:
            self._shut_down("NCP was reinstalled or removed")

    def _shut_down(self, reason: str) -> NoReturn:
        log.info("stopping, because %s", reason)
        self._listener.remove_address()
        self._broker.store.close()
        os.close(self._lock_fd)  # before the connections close, which tells clients that the next broker may start
        os._exit(0)


class _InstallSignature(NamedTuple):
    """Identifies an installed file. The ctime is excluded, because adding a hard link changes it too."""

    inode: int
    size_bytes: int
    modified_at_ns: int


def _read_install_signature() -> _InstallSignature | None:
    """Return the signature of this file, which every installer rewrites, or None if the file is missing."""
    try:
        file_status = Path(__file__).stat()
    except OSError:
        return None
    return _InstallSignature(file_status.st_ino, file_status.st_size, file_status.st_mtime_ns)


def _tune_interpreter() -> None:
    sys.setswitchinterval(0.001)  # a request changes threads several times, and each change may wait this long
    gc.set_threshold(10_000)  # a batch creates many objects and no cycles
    gc.freeze()  # otherwise every full collection traverses all objects from startup


async def _supervise_job(job: BackgroundJob) -> None:
    """Restart `job` whenever it ends, so that a failure such as a full disk does not stop the broker.

    Every job resumes from the state in the store.
    """
    while True:
        try:
            await job()
        except Exception:
            log.exception("a background job failed, and will be restarted")
        await anyio.sleep(_JOB_RESTART_DELAY_SECONDS)
