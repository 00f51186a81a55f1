"""Erasure for `ncp forget`, for clearing a project's records, and for erasures that arrive from another machine."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import anyio.to_thread
import apsw

from ncp_broker.services.erasure_job import ClearableTable, ErasureJob, IdempotencyKey, run_dry_run
from ncp_broker.services.erasure_resolution import ErasureRequest, resolve_erasure_target
from ncp_broker.services.erasure_results import (
    ClearResult,
    ErasurePreview,
    ErasureResult,
)
from ncp_broker.store import backups, erasure_targets, idempotency, projects
from ncp_broker.store.connection import open_reader
from ncp_broker.store.database import Store
from ncp_broker.store.erasure_targets import ErasureTarget
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

_MAX_STALE_PAGES = 256  # more are zeroed in the background, so that an erasure does not have to


@dataclass(frozen=True)
class ErasureService:
    """Deletes rows, and removes their content from the files and from the search indexes.

    Each erasure runs on a thread of its own, and uses the writer only for short steps, so hooks are not delayed.
    """

    home: HomePaths
    store: Store
    remove_indexed_passages: Callable[[list[int]], None]  # takes passage ids

    async def preview_erasure(self, request: ErasureRequest) -> ErasurePreview:
        """Return what `erase_records` would erase from the store, and change nothing."""
        target = await self.store.run_read_transaction(resolve_erasure_target, request)
        if await self.store.run_read_transaction(erasure_targets.split_into_batches, target):
            return await self._run_job(lambda job: job.preview_on_copy(request))
        return await self.store.run_on_writer(functools.partial(run_dry_run, request=request))

    async def erase_records(
        self,
        request: ErasureRequest,
        idempotency_key: IdempotencyKey,
        delete_transcript_indexes: Callable[[], None],
        stop_sharing: Callable[[int], Awaitable[None]],
    ) -> ErasureResult:
        """Erase what `request` names from the backups and the store. `stop_sharing` takes a project's id."""
        db = self.store.event_loop_reader
        if request.is_project and idempotency.find_stored_result(db, *idempotency_key) is None:
            project_id = projects.require_project_id(db, resolve_erasure_target(db, request).project_root)
            if projects.is_project_shared(db, project_id):  # or the other machines would erase its batches too
                await stop_sharing(project_id)

        def erase_once(job: ErasureJob) -> JsonObject:
            erase = functools.partial(job.erase_records, request, idempotency_key, delete_transcript_indexes)
            return job.run_once(erase, idempotency_key)

        result = await self._run_job(erase_once)
        return ErasureResult.from_json(result)

    async def clear_records(
        self, project_id: int, project_root: str, table: ClearableTable, idempotency_key: IdempotencyKey
    ) -> ClearResult:
        """Back up the store, then erase a project's rows in `table`. Backups keep them, so this can be undone."""

        def clear_once(job: ErasureJob) -> JsonObject:
            clear = functools.partial(job.clear_records, project_id, project_root, table, idempotency_key)
            return job.run_once(clear, idempotency_key)

        result = await self._run_job(clear_once)
        return ClearResult(result["erased"], result["backup"])

    async def erase_replicated_targets(self, targets: Sequence[ErasureTarget]) -> None:
        """Erase `targets`, which another machine has erased, from the backups and the store."""
        with contextlib.suppress(Refusal):  # a failed purge is retried later, and must not block replication
            await self._run_job(lambda job: job.erase_replicated_targets(targets))

    async def run_maintenance(self) -> None:
        """Finish an interrupted erasure, and do the work on stale pages that would otherwise fall to the next one."""
        scrubber = self.store.page_scrubber
        while await self.store.run_on_writer(lambda db: scrubber.scan_next_pages()):
            await self.store.background_throttle.wait_until_idle()
        if self.home.pending_scrub_marker.exists():
            with contextlib.suppress(Refusal):  # the user got this error when the erasure first failed
                await self._run_job(lambda job: job.resume_purge())
        elif scrubber.stale_page_count > _MAX_STALE_PAGES:
            with contextlib.suppress(apsw.BusyError):
                await self._run_job(lambda job: job.purger.scrub_pages())

    async def _run_job[T](self, function: Callable[[ErasureJob], T]) -> T:
        loop = asyncio.get_running_loop()

        def run_with_lock() -> T:
            with backups.BACKUP_LOCK, contextlib.closing(open_reader(self.store.path, self.store.clock)) as reader:
                return function(ErasureJob(self.home, self.store, self.remove_indexed_passages, loop, reader))

        return await anyio.to_thread.run_sync(run_with_lock)
