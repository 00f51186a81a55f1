"""The order in which passages are embedded, which lets no backlog delay a short note for long."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from ncp_broker.embedding.vector_storage import UnembeddedPassage

_PASSAGES_PER_TURN = 8  # about 4,000 characters


class _NoteSlice(NamedTuple):
    """Consecutive passages of one note. The smallest is embedded first."""

    slice_index: int  # so that the start of every note precedes the rest of a long one
    negated_note_seq: int  # so that a new note precedes an import by the same chat
    passage_ids: tuple[int, ...]


class EmbeddingQueue:
    """Passage ids, served in turns: projects alternate, and so do the chats of a project."""

    def __init__(self) -> None:
        self._heaps_by_project: OrderedDict[int, OrderedDict[int | None, list[_NoteSlice]]] = OrderedDict()

    def __bool__(self) -> bool:
        """Return whether any passage is queued."""
        return bool(self._heaps_by_project)

    def add_passages(self, passages: Iterable[UnembeddedPassage]) -> None:
        """Queue `passages`, in which those of one note are adjacent. A project or chat that had none is served next."""
        for note_seq, group in itertools.groupby(passages, lambda passage: passage.note):
            note_passages = list(group)
            heap = self._get_heap(note_passages[0].project, note_passages[0].chat)
            slices = itertools.batched((passage.id for passage in note_passages), _PASSAGES_PER_TURN, strict=False)
            for slice_index, passage_ids in enumerate(slices):
                heapq.heappush(heap, _NoteSlice(slice_index, -note_seq, passage_ids))

    def pop_passage_ids(self, min_count: int) -> list[int]:
        """Remove and return the passages of the next turns, until there are `min_count` or none are left."""
        passage_ids: list[int] = []
        while self._heaps_by_project and len(passage_ids) < min_count:
            project_id, heaps_by_chat = self._heaps_by_project.popitem(last=False)
            chat_id, heap = heaps_by_chat.popitem(last=False)
            passage_ids += heapq.heappop(heap).passage_ids
            if heap:
                heaps_by_chat[chat_id] = heap
            if heaps_by_chat:
                self._heaps_by_project[project_id] = heaps_by_chat
        return passage_ids

    def _get_heap(self, project_id: int, chat_id: int | None) -> list[_NoteSlice]:
        if project_id not in self._heaps_by_project:
            self._heaps_by_project[project_id] = OrderedDict()
            self._heaps_by_project.move_to_end(project_id, last=False)
        heaps_by_chat = self._heaps_by_project[project_id]
        if chat_id not in heaps_by_chat:
            heaps_by_chat[chat_id] = []
            heaps_by_chat.move_to_end(chat_id, last=False)
        return heaps_by_chat[chat_id]
