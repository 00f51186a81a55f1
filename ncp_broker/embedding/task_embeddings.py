"""Embeddings of the tasks for which notes were written. A task often names a subject that its note omits.

"Staff first, then 5% of traffic" concerns a rollout only because it was written for "Plan the rollout". The task was
already embedded for its context, so storing its vector with the note costs no inference.
"""

import itertools
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from cachetools import FIFOCache
from numpy.typing import NDArray

from ncp_broker.embedding.vector_storage import EMPTY_VECTORS, QuantizedVectors, decode_vector_blobs
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.projects import GLOBAL_PROJECT_ID

_MAX_NOTES_PER_TASK = 3  # a chat that writes more has probably started another task without reporting it
_MAX_SEARCHED_TASKS = 2048  # the newest describe the current work, and searching all would double the time of a search
_MAX_CACHED_CHATS = 256


class CurrentTaskCache:
    """The embedding of the task with which each chat last requested a context. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._embeddings_by_chat = FIFOCache[int, Iterator[bytes]](_MAX_CACHED_CHATS)

    def set_current_task(self, chat_id: int, task_vector: QuantizedVectors | None) -> None:
        """Attach `task_vector` to the chat's next few notes. None clears the chat's task."""
        with self._lock:
            if task_vector is None:
                self._embeddings_by_chat.pop(chat_id, None)
            else:
                self._embeddings_by_chat[chat_id] = itertools.repeat(task_vector.tobytes(), _MAX_NOTES_PER_TASK)

    def consume_task_embedding(self, chat_id: int) -> bytes | None:
        """Return the embedding for the chat's next note, or None if it has no task or has written too many notes."""
        with self._lock:
            embeddings = self._embeddings_by_chat.get(chat_id)
            return None if embeddings is None else next(embeddings, None)


def insert_task_embedding(db: DatabaseConnection, note_seq: int, task_embedding: bytes) -> None:
    """Store the task embedding of a new note."""
    db.execute("INSERT INTO task_embeddings (note, vector) VALUES (?, ?)", (note_seq, task_embedding))


@dataclass(frozen=True)
class TaskEmbeddings:
    """The task embeddings of a project's newest notes, as parallel arrays."""

    passage_ids: NDArray[np.int64]  # the first passage of each note
    vectors: QuantizedVectors

    @classmethod
    def create_empty(cls) -> TaskEmbeddings:
        """Return an instance for an index that has loaded nothing yet."""
        return cls(np.empty(0, np.int64), EMPTY_VECTORS)

    def remove_passages(self, passage_ids: NDArray[np.int64]) -> TaskEmbeddings:
        """Return these embeddings without those of the notes that start with one of `passage_ids`."""
        is_kept = np.isin(self.passage_ids, passage_ids, invert=True)
        return TaskEmbeddings(self.passage_ids[is_kept], self.vectors[is_kept])

    def load_new_embeddings(self, db: DatabaseConnection, project_id: int, after_passage_id: int) -> TaskEmbeddings:
        """Return these embeddings followed by those of the notes after `after_passage_id`, keeping the newest."""
        sql = f"""
            SELECT p.id, t.vector FROM task_embeddings t CROSS JOIN notes n ON n.seq = t.note
            CROSS JOIN passages p ON p.note = t.note AND p.start = 0
            WHERE t.note > coalesce((SELECT note FROM passages WHERE id = :after_id), 0) AND p.id > :after_id
              AND n.project IN (:project, {GLOBAL_PROJECT_ID})
            ORDER BY t.note DESC LIMIT {_MAX_SEARCHED_TASKS}
        """
        rows = list(db.execute(sql, {"after_id": after_passage_id, "project": project_id}))
        if not rows:
            return self
        passage_ids, blobs = zip(*reversed(rows), strict=True)
        return TaskEmbeddings(
            np.concatenate([self.passage_ids, passage_ids])[-_MAX_SEARCHED_TASKS:],
            np.concatenate([self.vectors, decode_vector_blobs(blobs)])[-_MAX_SEARCHED_TASKS:],
        )
