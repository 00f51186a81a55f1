"""Loading of the embedding model, and embedding of queries and, in the background, of new passages."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path

import anyio
import anyio.lowlevel

from ncp_broker.embedding import model_files, vector_storage
from ncp_broker.embedding.embedding_model import EmbeddingModel
from ncp_broker.embedding.embedding_queue import EmbeddingQueue
from ncp_broker.embedding.vector_storage import (
    NEW_PASSAGES_TOPIC,
    PassageText,
    PassageVector,
    QuantizedVectors,
    dequantize_vectors,
)
from ncp_broker.settings import EmbeddingSettings
from ncp_broker.store.database import Store

log = logging.getLogger(__name__)

MAX_QUERY_CHARACTERS = 4000

_BATCH_SIZE = 16
_LOAD_RETRY_SECONDS = 300
_MAX_IDLE_WAIT_SECONDS = 0.5
_BULK_PAUSE_SECONDS = 0.3
_MAX_BULK_PAUSE_SECONDS = 2  # a long import must not keep other notes from being embedded
_MAX_IDS_ON_EVENT_LOOP = 64
_IDS_PER_READ = 4096


class EmbedderState(StrEnum):
    """The availability of the model, as `ncp status` reports it."""

    ABSENT = "absent"
    LOADING = "loading"
    DOWNLOADING = "downloading"
    READY = "ready"
    FAILED = "failed"


class Embedder:
    """The broker's one instance of the model. `run` must be running for anything to be loaded or embedded."""

    def __init__(self, store: Store, model_location_file: Path, get_settings: Callable[[], EmbeddingSettings]) -> None:
        self.state = EmbedderState.ABSENT
        self.load_error = ""
        self.has_pending_work = False
        self._store = store
        self._model_location_file = model_location_file
        self._get_settings = get_settings
        self._model: EmbeddingModel | None = None
        self._retry_at = 0.0  # this and `_bulk_write_ends_at` are monotonic times
        self._bulk_write_ends_at = 0.0
        self._load_requested = asyncio.Event()
        self._cache_checked = asyncio.Event()  # set once it is known whether the model is on this machine
        self._query_executor = ThreadPoolExecutor(2, "query")
        self._passage_executor = ThreadPoolExecutor(1, "embed")

    def request_model_load(self) -> None:
        """Have the model loaded, and downloaded if necessary. After a failure, a sufficiently late call retries."""
        may_retry = self.state == EmbedderState.FAILED and time.monotonic() > self._retry_at
        if may_retry or self.state in (EmbedderState.ABSENT, EmbedderState.LOADING):
            self._load_requested.set()

    def pause_embedding(self) -> None:
        """Pause background embedding briefly. Concurrent inference slows a bulk write by about 50%."""
        self._bulk_write_ends_at = time.monotonic() + _BULK_PAUSE_SECONDS

    async def wait_for_model(self) -> None:
        """Wait until a cached model is loaded, so that the first search uses it. Never wait for a download."""
        self.request_model_load()
        await self._cache_checked.wait()

    def submit_query_embedding(self, text: str) -> Future[QuantizedVectors] | None:
        """Start embedding `text` on a worker thread, or return None if the model is not loaded."""
        if not self._model:
            return None
        # Tokenizing here means that the worker needs the GIL only once before inference starts.
        inputs = self._model.tokenize_text(text[:MAX_QUERY_CHARACTERS])
        return self._query_executor.submit(self._model.run_inference, inputs)

    async def compute_cosine_similarity(self, first_text: str, second_text: str) -> float | None:
        """Return the cosine between the embeddings of two texts, or None if the model is not available."""
        await self.wait_for_model()
        first_future = self.submit_query_embedding(first_text)
        second_future = self.submit_query_embedding(second_text)
        if first_future is None or second_future is None:
            return None
        first, second = await asyncio.gather(asyncio.wrap_future(first_future), asyncio.wrap_future(second_future))
        return float(dequantize_vectors(first) @ dequantize_vectors(second))

    async def run(self, *, preload: bool) -> None:
        """Load the model on request, then embed new passages until cancelled. `preload` loads a cached one at once."""
        if preload and not self._model:
            await self._load_model(download=False)
        while not self._model:
            await self._load_requested.wait()
            self._load_requested.clear()
            await self._load_model(download=False)
            if self.state == EmbedderState.ABSENT:
                await self._load_model(download=True)
        try:
            await self._embed_new_passages(self._model)
        finally:
            self.has_pending_work = False

    async def _load_model(self, *, download: bool) -> None:
        def open_model() -> EmbeddingModel | None:
            model_directory = model_files.locate_model_directory(self._model_location_file, download=download)
            return EmbeddingModel(model_directory) if model_directory else None

        self.state = EmbedderState.DOWNLOADING if download else EmbedderState.LOADING
        self.has_pending_work = True
        try:
            self._model = await asyncio.wrap_future(self._passage_executor.submit(open_model))
            self.state = EmbedderState.READY if self._model else EmbedderState.ABSENT
        except Exception as error:  # the hub client and the runtime raise many types; lexical search still works
            log.warning("the embedding model is not available", exc_info=True)
            self.state = EmbedderState.FAILED
            self.load_error = type(error).__name__
            self._retry_at = time.monotonic() + _LOAD_RETRY_SECONDS
            self._load_requested.clear()
        self.has_pending_work = False
        self._cache_checked.set()

    async def _embed_new_passages(self, model: EmbeddingModel) -> None:
        queue = EmbeddingQueue()
        batch_ids: list[int] = []
        with self._store.change_notifier.subscribe_to_topics(NEW_PASSAGES_TOPIC) as passages_added:
            self.has_pending_work = True
            last_queued_id = await self._store.run_read_transaction(vector_storage.find_embedded_prefix_end)
            while True:
                passages_added.clear()
                last_queued_id = await self._queue_new_passages(queue, last_queued_id)
                passages = await self._fill_batch(queue, batch_ids)
                batch_ids = await self._embed_batch(model, passages) if passages else []
                if not (queue or batch_ids or passages_added.is_set()):
                    self.has_pending_work = False
                    await passages_added.wait()
                    self.has_pending_work = True
                with anyio.move_on_after(_MAX_BULK_PAUSE_SECONDS):
                    while (pause_seconds := self._bulk_write_ends_at - time.monotonic()) > 0:
                        await anyio.sleep(pause_seconds)
                await self._store.background_throttle.wait_until_idle(_MAX_IDLE_WAIT_SECONDS)

    async def _queue_new_passages(self, queue: EmbeddingQueue, after_id: int) -> int:
        """Queue the passages above `after_id` that have no vector, and return the highest id that was examined."""
        db = self._store.event_loop_reader
        last_id = max(after_id, vector_storage.get_last_passage_id(db))
        if last_id - after_id <= _MAX_IDS_ON_EVENT_LOOP:
            queue.add_passages(vector_storage.list_unembedded_passages(db, after_id, last_id))
            return last_id
        for start_id in range(after_id, last_id, _IDS_PER_READ):
            end_id = min(start_id + _IDS_PER_READ, last_id)
            passages = await self._store.run_read_transaction(vector_storage.list_unembedded_passages, start_id, end_id)
            queue.add_passages(passages)
        return last_id

    async def _fill_batch(self, queue: EmbeddingQueue, interrupted_ids: list[int]) -> list[PassageText]:
        """Return the rest of an interrupted batch, followed by passages from `queue` that still need a vector."""
        db = self._store.event_loop_reader
        passage_ids = interrupted_ids + queue.pop_passage_ids(_BATCH_SIZE - len(interrupted_ids))
        passages = vector_storage.list_unembedded_texts(db, passage_ids)
        while queue and not passages:  # they were erased, or their vectors came from another machine
            await anyio.lowlevel.checkpoint()
            passages = vector_storage.list_unembedded_texts(db, queue.pop_passage_ids(_BATCH_SIZE))
        return passages

    async def _embed_batch(self, model: EmbeddingModel, passages: list[PassageText]) -> list[int]:
        """Embed and store `passages`, and return the ids of those that an interruption has left."""
        started_at = time.monotonic()
        future = self._passage_executor.submit(self._embed_until_interrupted, model, passages)
        vectors, cpu_seconds = await asyncio.wrap_future(future)
        await self._store.run_write_transaction(vector_storage.insert_vectors, vectors)
        if len(passages) >= _BATCH_SIZE:  # there is a backlog, which may use only `backlog_share` of one core
            elapsed_seconds = time.monotonic() - started_at
            await anyio.sleep(max(0, cpu_seconds / self._get_settings().backlog_share - elapsed_seconds))
        return [passage.id for passage in passages[len(vectors) :]]

    def _embed_until_interrupted(
        self, model: EmbeddingModel, passages: list[PassageText]
    ) -> tuple[list[PassageVector], float]:
        """Return vectors for a prefix of `passages`, and the CPU seconds that they took.

        A request interrupts the batch, unless the wait for an idle period has already timed out.
        """
        throttle = self._store.background_throttle
        started_at = time.thread_time()
        is_interruptible = throttle.is_idle
        vectors = []
        for passage in passages:
            vectors.append(PassageVector(passage.id, model.embed_text(passage.text).tobytes()))
            if is_interruptible and not throttle.is_idle:
                break
        return vectors, time.thread_time() - started_at
