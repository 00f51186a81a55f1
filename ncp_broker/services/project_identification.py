"""Identification of the project at a root: a few `stat` calls while nothing changes, and otherwise git on a thread."""

import asyncio
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.services import project_matching, project_relocation
from ncp_broker.store import projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_broker.worktree import fingerprints, submodules
from ncp_broker.worktree.project_discovery import Project, format_root
from ncp_sidecar.errors import ErrorCode, Refusal

_MAX_ATTEMPTS = 5


@dataclass
class _PendingObservations:
    """The observations that are in progress for one store."""

    tasks_by_root: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    match_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # two roots must not match one project


_observations_by_store: weakref.WeakKeyDictionary[Store, _PendingObservations] = weakref.WeakKeyDictionary()


async def identify_project(store: Store, project: Project, refresh_timeout_seconds: float = 0) -> int | None:
    """Return the id of the project at the root of `project`, registering it if new, or None if the root is missing.

    After a commit or a change of remote, the fingerprint is refreshed in the background. The call waits for that
    no longer than `refresh_timeout_seconds`.
    """
    for _attempt in range(_MAX_ATTEMPTS):
        signature = fingerprints.read_disk_signature(project.root_path)
        if not signature.identity:
            return None
        stored = project_records.find_stored_signature(store.event_loop_reader, project.root)
        if stored and stored.identity == signature.identity:
            if stored.state != signature.state:
                task = _start_observation(store, project)
                if refresh_timeout_seconds:
                    await asyncio.wait([task], timeout=refresh_timeout_seconds)
            return stored.project_id
        await asyncio.shield(_start_observation(store, project))  # a hook that times out must not cancel it
    raise Refusal(
        f"{project.root} keeps being replaced, so its project cannot be identified. Try again when that has ended.",
        ErrorCode.PROJECT_NOT_FOUND,
    )


def _start_observation(store: Store, project: Project) -> asyncio.Task[None]:
    """Return the task that observes the root of `project`. Concurrent requests share one."""
    pending = _observations_by_store.setdefault(store, _PendingObservations())

    def discard_task(task: asyncio.Task[None]) -> None:
        del pending.tasks_by_root[project.root]
        if not task.cancelled():
            task.exception()  # a refresh has no waiter, and the next request retries it

    if project.root not in pending.tasks_by_root:
        task = asyncio.create_task(_observe_root(store, project.root_path, pending.match_lock))
        task.add_done_callback(discard_task)
        pending.tasks_by_root[project.root] = task
    return pending.tasks_by_root[project.root]


async def _observe_root(store: Store, root: Path, match_lock: asyncio.Lock) -> None:
    fingerprint = await asyncio.to_thread(fingerprints.read_fingerprint, root)
    if not fingerprint.identity:
        return
    stored = project_records.find_stored_signature(store.event_loop_reader, format_root(root))
    if stored and stored.identity == fingerprint.identity:
        await store.run_write_transaction(project_relocation.update_fingerprint, stored.project_id, fingerprint)
        return
    async with match_lock:
        known_projects = await store.run_read_transaction(project_matching.load_known_projects)
        match = await asyncio.to_thread(project_matching.match_project, known_projects, fingerprint)
        unbound_records = [known.record for known in known_projects if not known.record.fingerprint]
        directories_by_id = await asyncio.to_thread(_locate_submodule_projects, unbound_records, root)

        def apply_match(db: DatabaseConnection) -> None:
            project_id = project_relocation.apply_project_match(db, match, fingerprint)
            for submodule_id, directory in directories_by_id.items():
                _absorb_submodule_project(db, submodule_id, project_id, directory)

        await store.run_write_transaction(apply_match)


def _locate_submodule_projects(records: list[ProjectRecord], root: Path) -> dict[int, str]:
    """Return the directory of each submodule of `root` that release 0.1.0 made a project, by that project's id."""
    directories = {record.id: submodules.find_submodule_directory(record.last_path, root) for record in records}
    return {project_id: directory for project_id, directory in directories.items() if directory}


def _absorb_submodule_project(db: DatabaseConnection, submodule_id: int, project_id: int, directory: str) -> None:
    """Merge a submodule's project into its superproject's. If either is shared, that is left to the user."""
    source = project_records.find_project_record(db, submodule_id)
    target = project_records.find_project_record(db, project_id)
    is_shared = projects.is_project_shared(db, submodule_id) or projects.is_project_shared(db, project_id)
    if source and target and not is_shared:
        project_relocation.merge_projects(db, source, target, directory)
