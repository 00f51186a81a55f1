"""Joining and leaving shared projects, and supervision of their replicators."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import anyio

from ncp_broker.store import projects, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID
from ncp_broker.sync import outbox, remote_chats, shared_projects
from ncp_broker.sync.entries import SyncMachine
from ncp_broker.sync.memberships import SyncMembership, SyncMemberships
from ncp_broker.sync.replication_dependencies import ReplicationDependencies
from ncp_broker.sync.threaded_connection import open_threaded_connection
from ncp_sidecar.errors import ErrorCode, Refusal

if TYPE_CHECKING:
    from ncp_broker.sync.project_replicator import ProjectReplicator

_LEAVE_NOTIFICATION_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class JoinRequest:
    """A request to share a local project under a name on a server."""

    project_id: int
    project_uid: str
    url: str
    password: str | None = field(repr=False)
    shared_name: str
    machine_name: str
    rename_machine: bool  # if False, a machine that has joined before keeps its name


class JoinResult(NamedTuple):
    """The machines of a project that was joined."""

    local_machine: SyncMachine
    other_machines: list[SyncMachine]


class ReplicationManager:
    """Runs one replicator for each shared project.

    A project is shared only if both the store and the credentials file list it. Either can be lost or restored alone.
    """

    def __init__(self, dependencies: ReplicationDependencies) -> None:
        self._dependencies = dependencies
        self._store = dependencies.store
        self._credentials_file = dependencies.home.sync_credentials_file
        self._replicators: dict[int, ProjectReplicator] = {}  # keyed by project id, as are the tasks
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._lock = asyncio.Lock()

    @property
    def has_pending_work(self) -> bool:
        """Whether any connected replicator has entries to push or to pull."""
        return any(replicator.has_pending_work for replicator in self._replicators.values())

    def get_sharing_summary(self, project_id: int) -> dict[str, str | None] | None:
        """Return the project's shared name and current error in their JSON form, or None if it is not shared."""
        replicator = self._replicators.get(project_id)
        if not replicator:
            return None
        return {"name": replicator.membership.name, "problem": replicator.error}

    def is_offline(self, project_id: int) -> bool:
        """Return whether the project is shared and its last exchange failed."""
        replicator = self._replicators.get(project_id)
        return bool(replicator and replicator.error)

    async def get_replicator(self, project_id: int) -> ProjectReplicator | None:
        """Return the project's replicator, starting it if needed, or None if the project is not shared."""
        async with self._lock:
            await self._reconcile_replicators()
        return self._replicators.get(project_id)

    async def run(self) -> None:
        """Start the replicators of the shared projects, and wait until cancelled."""
        with contextlib.suppress(Refusal):  # `ncp sync status` reports a damaged credentials file
            async with self._lock:
                await self._reconcile_replicators()
        await anyio.sleep_forever()

    async def join_project(self, request: JoinRequest) -> JoinResult:
        """Register with the server and start a full sync. Joining again, as with a new password, loses nothing."""
        async with self._lock:
            await self._reconcile_replicators()
            memberships = SyncMemberships.load_from_file(self._credentials_file)
            for uid in _find_lost_project_uids(self._store.event_loop_reader, memberships):
                lost_membership = memberships.projects[uid]
                if (lost_membership.url, lost_membership.name) == (request.url, request.shared_name):
                    del memberships.projects[uid]
            _check_no_conflict(self._store.event_loop_reader, memberships, request)
            membership = SyncMembership(
                url=request.url,
                password=request.password,
                name=request.shared_name,
                machine=memberships.machine,
                machine_name=request.machine_name,
            )
            async with open_threaded_connection(membership) as connection:
                machines = await connection.run_on_thread(
                    lambda client: client.register_machine(rename_machine=request.rename_machine)
                )
            local_machine = next(machine for machine in machines if machine.id == memberships.machine)
            membership.machine_name = local_machine.name
            memberships.projects[request.project_uid] = membership
            memberships.save_to_file(self._credentials_file)
            await self._stop_replicator(request.project_id)
            await self._store.run_write_transaction(outbox.start_full_sync, request.project_id)
            await self._reconcile_replicators()
        return JoinResult(local_machine, [machine for machine in machines if machine != local_machine])

    async def leave_project(self, project_id: int) -> None:
        """Stop sharing a project, and delete its credentials."""
        async with self._lock:
            replicator = await self._stop_replicator(project_id)
            await self._store.run_write_transaction(_end_sharing, project_id)
            await self._reconcile_replicators()
        if replicator:  # without this, other machines would list its chats until the heartbeat timeout
            with contextlib.suppress(Refusal), anyio.move_on_after(_LEAVE_NOTIFICATION_TIMEOUT_SECONDS):
                async with open_threaded_connection(replicator.membership) as connection:
                    await connection.run_on_thread(lambda client: client.clear_open_chats())

    async def merge_projects(
        self, source_id: int, target_id: int, merge_records: Callable[[DatabaseConnection], None], *, should_share: bool
    ) -> None:
        """Run `merge_records`, which deletes the source project, and end the source's sharing.

        With `should_share`, the result is sent under the target's membership, or else under the source's.
        """
        async with self._lock:
            source_replicator = await self._stop_replicator(source_id)
            target_replicator = await self._stop_replicator(target_id)

            def merge_and_share(db: DatabaseConnection) -> None:
                _end_sharing(db, source_id)
                merge_records(db)
                if should_share:
                    outbox.start_full_sync(db, target_id)

            try:
                if should_share and source_replicator and not target_replicator:
                    memberships = SyncMemberships.load_from_file(self._credentials_file)
                    target_uid = projects.get_project_uid(self._store.event_loop_reader, target_id)
                    memberships.projects[target_uid] = source_replicator.membership
                    memberships.save_to_file(self._credentials_file)
                await self._store.run_write_transaction(merge_and_share)
            finally:
                await self._reconcile_replicators()

    async def _reconcile_replicators(self) -> None:
        """Drop the projects that only the store or only the file lists, and start a replicator for each other one."""
        uids_by_project_id = shared_projects.get_shared_project_uids(self._store.event_loop_reader)
        if not (uids_by_project_id or self._credentials_file.exists()):
            return
        memberships = SyncMemberships.load_from_file(self._credentials_file)
        unshared_uids = memberships.projects.keys() - set(uids_by_project_id.values())
        unshared_uids -= _find_lost_project_uids(self._store.event_loop_reader, memberships)
        if unshared_uids:
            for uid in unshared_uids:
                del memberships.projects[uid]
            memberships.save_to_file(self._credentials_file)
        for project_id, uid in uids_by_project_id.items():
            if uid not in memberships.projects:
                await self._store.run_write_transaction(_end_sharing, project_id)
            elif project_id not in self._replicators:
                # Imported here, so that a broker without a shared project never loads the entry schemas.
                from ncp_broker.sync.project_replicator import ProjectReplicator

                replicator = ProjectReplicator(self._dependencies, project_id, memberships.projects[uid])
                self._replicators[project_id] = replicator
                self._tasks[project_id] = asyncio.create_task(replicator.run())

    async def _stop_replicator(self, project_id: int) -> ProjectReplicator | None:
        replicator = self._replicators.pop(project_id, None)
        if replicator:
            task = self._tasks.pop(project_id)
            task.cancel()
            await asyncio.wait([task])
        return replicator


def _find_lost_project_uids(db: DatabaseConnection, memberships: SyncMemberships) -> set[str]:
    """Return the projects that were lost with a store, and not erased. Their memberships are kept for a restore."""
    return {
        uid
        for uid in memberships.projects
        if not (projects.find_project_id_by_uid(db, uid) or tombstones.is_project_erased(db, uid))
    }


def _check_no_conflict(db: DatabaseConnection, memberships: SyncMemberships, request: JoinRequest) -> None:
    """Raise a `Refusal` if the project is shared under another name, or another project under the same name."""
    for uid, membership in memberships.projects.items():
        if uid == request.project_uid and membership.name != request.shared_name:
            raise Refusal(
                f"This project is already shared as {membership.name}. "
                "To share it under another name, run `ncp sync leave` first.",
                ErrorCode.ALREADY_SHARED,
            )
        if uid != request.project_uid and membership.url == request.url and membership.name == request.shared_name:
            root = projects.find_project_root(db, projects.find_project_id_by_uid(db, uid) or GLOBAL_PROJECT_ID)
            raise Refusal(
                f"{root} is already shared as {membership.name}. Use a git worktree of it, or another --name. "
                "If this repository replaces it, run `ncp project merge` with that path.",
                ErrorCode.ALREADY_SHARED,
            )


def _end_sharing(db: DatabaseConnection, project_id: int) -> None:
    outbox.stop_sharing_project(db, project_id)
    remote_chats.update_proxy_chats(db, project_id, [])
