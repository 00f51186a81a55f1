"""Updates and searches of the hosts' transcript indexes, off the event loop."""

import asyncio
import collections
import contextlib
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import anyio
import apsw

from ncp_broker.hosts.base import HostAdapter
from ncp_broker.hosts.transcript_source import GLOBAL_PROJECT_KEY
from ncp_broker.sources import transcript_search
from ncp_broker.sources.indexing_jobs import IndexingJob
from ncp_broker.sources.transcript_index import TranscriptIndex
from ncp_broker.sources.transcript_search import TranscriptPassage
from ncp_broker.worktree.project_discovery import Project, RootPeriod
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import serialize_json

_MAX_INLINE_BACKLOG_BYTES = 256 << 10  # indexed in less time than it takes to start a process
_INDEXING_TIMEOUT_SECONDS = 20


class LabeledPassage(NamedTuple):
    """A passage, with the label by which results name its source."""

    label: str
    passage: TranscriptPassage


class TranscriptSearchResults(NamedTuple):
    """The matches, best first, and an estimate of how much was not indexed yet."""

    passages: list[LabeledPassage]
    unread_bytes: int


class TranscriptScope(NamedTuple):
    """A project, and its present and former roots. Hosts file their transcripts by path."""

    project: Project
    root_periods: list[RootPeriod]


class _SearchAttempt(NamedTuple):
    outcome: TranscriptSearchResults | IndexingJob  # a job if the indexing process must run first
    needs_compaction: bool = False


class TranscriptIndexManager:
    """Owns the indexes in `directory`. One thread uses them, and at most one indexing process runs for each."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._indexes_by_path: dict[str, TranscriptIndex] = {}
        self._indexing_tasks_by_path: dict[str, asyncio.Task[None]] = {}
        self._executor = ThreadPoolExecutor(1, "transcript-index")

    @property
    def has_pending_work(self) -> bool:
        """Whether an indexing process is running."""
        return any(map(self._is_indexing, self._indexing_tasks_by_path))

    async def search_transcripts(
        self, host: HostAdapter, environment: dict[str, str], scope: TranscriptScope | None, query: str
    ) -> TranscriptSearchResults:
        """Update the index and search it, in `scope` or with None in all projects.

        If the update takes longer than `_INDEXING_TIMEOUT_SECONDS`, it continues while the partial index is searched.
        """
        digest = hashlib.blake2b(serialize_json(sorted(environment.items())).encode(), digest_size=4).hexdigest()
        job = IndexingJob(host.name, environment, str(self._directory / f"{host.name}-{digest}.db"))
        with anyio.move_on_after(_INDEXING_TIMEOUT_SECONDS):
            while True:
                outcome = await self._attempt_search(job, scope, query, require_complete=True)
                if isinstance(outcome, TranscriptSearchResults):
                    return outcome
                await asyncio.shield(self._start_indexing(outcome))
        outcome = await self._attempt_search(job, scope, query, require_complete=False)
        assert isinstance(outcome, TranscriptSearchResults)
        return outcome

    async def _attempt_search(
        self, job: IndexingJob, scope: TranscriptScope | None, query: str, *, require_complete: bool
    ) -> TranscriptSearchResults | IndexingJob:
        """Return the results or, only with `require_complete`, the job that must finish first."""
        is_indexing = self._is_indexing(job.index_path)

        def search_index(index: TranscriptIndex) -> _SearchAttempt:
            periods_by_key = _group_periods_by_project_key(index, scope) if scope else {}
            project_keys = list(periods_by_key) if scope else None
            backlog = index.compute_backlog(project_keys)
            if backlog and require_complete:
                if is_indexing or backlog.unread_bytes > _MAX_INLINE_BACKLOG_BYTES:
                    return _SearchAttempt(job._replace(project_keys=project_keys))
                index.update_index(project_keys)
            id_ranges = index.list_passage_id_ranges(project_keys)
            passages = [
                LabeledPassage(index.transcript_source.get_label(passage.source_name), passage)
                for passage in transcript_search.search_transcript_passages(index.db, query, id_ranges)
                if passage.source_name not in backlog.deleted_sources
                and _is_in_any_period(passage, periods_by_key.get(passage.project_key))
            ]
            results = TranscriptSearchResults(passages, 0 if require_complete else backlog.unread_bytes)
            return _SearchAttempt(results, needs_compaction=bool(backlog) and index.needs_compaction)

        attempt = await self._run_with_index(job, search_index)
        if attempt.needs_compaction:
            self._start_indexing(job._replace(project_keys=[]))
        return attempt.outcome

    async def _run_with_index[T](self, job: IndexingJob, function: Callable[[TranscriptIndex], T]) -> T:
        """Run `function` on the index thread, reopening the index if its file has been deleted."""

        def open_and_run() -> T:
            index_path = Path(job.index_path)
            if job.index_path not in self._indexes_by_path or not index_path.exists():
                self._indexes_by_path[job.index_path] = job.open_index()
                index_path.with_suffix(".json").write_text(job.to_json())  # for `prune_deleted_sources`
            return function(self._indexes_by_path[job.index_path])

        try:
            return await asyncio.wrap_future(self._executor.submit(open_and_run))
        except (apsw.Error, OSError) as error:
            self._indexes_by_path.pop(job.index_path, None)
            raise Refusal(
                f"The index of past chats cannot be searched ({type(error).__name__}). Try again. If the error "
                f"persists, the user can delete {self._directory}, which holds only indexes.",
                ErrorCode.INDEX_UNAVAILABLE,
            ) from error

    def _is_indexing(self, index_path: str) -> bool:
        task = self._indexing_tasks_by_path.get(index_path)
        return task is not None and not task.done()

    def _start_indexing(self, job: IndexingJob) -> asyncio.Task[None]:
        """Return the task of the process that is updating the index, starting one for `job` if there is none."""
        if not self._is_indexing(job.index_path):
            self._indexing_tasks_by_path[job.index_path] = asyncio.create_task(_run_indexing_process(job))
        return self._indexing_tasks_by_path[job.index_path]

    def delete_indexes(self) -> None:
        """Delete every index. This blocks, and raises `Refusal` if an index remains."""

        def close_and_delete() -> None:
            while self._indexes_by_path:
                _path, index = self._indexes_by_path.popitem()
                index.db.close()  # Windows cannot delete an open file
            shutil.rmtree(self._directory, ignore_errors=True)

        self._executor.submit(close_and_delete).result()
        if any(self._directory.glob("*.db")):
            raise Refusal(
                "Past chats are being indexed, so nothing was erased. Try again in a minute.",
                ErrorCode.INDEX_UNAVAILABLE,
            )

    async def prune_deleted_sources(self) -> None:
        """Remove the sources that the hosts have deleted from every index, even one that is never searched again."""
        for job_file in self._directory.glob("*.json"):
            with contextlib.suppress(Refusal, ValueError):
                job = IndexingJob.from_json(job_file.read_bytes())._replace(project_keys=[])
                if await self._run_with_index(job, _has_deleted_content):
                    await self._start_indexing(job)


def _has_deleted_content(index: TranscriptIndex) -> bool:
    return bool(index.compute_backlog([]).deleted_sources) or index.needs_compaction


async def _run_indexing_process(job: IndexingJob) -> None:
    command = [sys.executable, "-P", "-m", "ncp_broker.sources", job.to_json()]
    process = await anyio.run_process(command, stdin=subprocess.DEVNULL, stderr=None, check=False)
    if process.returncode:
        raise Refusal(
            f"Indexing past chats failed with exit status {process.returncode}. See broker.log in NCP's home.",
            ErrorCode.INDEX_UNAVAILABLE,
        )


def _group_periods_by_project_key(index: TranscriptIndex, scope: TranscriptScope) -> dict[str, list[RootPeriod]]:
    periods_by_key = collections.defaultdict(list)
    for period in scope.root_periods:
        project = scope.project if period.root == scope.project.root else Project(period.root, Path(period.root))
        for project_key in index.transcript_source.list_project_keys(project):
            periods_by_key[project_key].append(period)
    return periods_by_key


def _is_in_any_period(passage: TranscriptPassage, periods: list[RootPeriod] | None) -> bool:
    """Return whether `passage` was written while its path was the project's. Without `periods`, any time counts."""
    if not periods or passage.project_key == GLOBAL_PROJECT_KEY:
        return True
    return any(period.started_at < passage.created_at <= period.ended_at for period in periods)
