"""Backends that need no memory server. Each of their contexts starts with the task."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import override

import apsw

from benchmarks.measurement import TOKEN_BUDGET, count_tokens
from benchmarks.memory_backends import Context, MemoryBackend
from benchmarks.workloads import Turn

REPLAY_LABEL = "Replay"
FTS5_LABEL = "FTS5"

_WINDOW_TURN_COUNT = 8


class NoMemory(MemoryBackend):
    """Stores nothing."""

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        pass

    @override
    def get_context(self, agent: str, task: str) -> Context:
        return Context.from_text(task)


class TranscriptReplay(NoMemory):
    """Replays the transcripts of the last `max_turns` turns, or of all turns."""

    def __init__(self, max_turns: int | None = None) -> None:
        self._max_turns = max_turns
        self._transcripts: list[Context] = []

    @override
    def end_turn(self, turn: Turn, transcript: str) -> None:
        self._transcripts.append(Context.from_text(transcript))

    @override
    def get_context(self, agent: str, task: str) -> Context:
        transcripts = self._transcripts[-self._max_turns :] if self._max_turns else self._transcripts
        parts = [Context.from_text(f"{task}\n"), *transcripts]
        return Context("".join(part.text for part in parts), sum(part.token_count for part in parts))


class RollingSummary(MemoryBackend):
    """A summary that needs no model: the most recent notes that fit, verbatim, without the superseded ones."""

    def __init__(self) -> None:
        self._notes: list[str] = []  # Newest first.

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        older_notes = [older_note for older_note in self._notes if older_note not in (note, superseded_note)]
        self._notes = [note, *older_notes]

    @override
    def get_context(self, agent: str, task: str) -> Context:
        return _pack_context(task, self._notes)


class Fts5Search(MemoryBackend):
    """Matches any stemmed word of the task, and ranks by BM25. A correction deletes the superseded note."""

    def __init__(self) -> None:
        self._db = apsw.Connection(":memory:")
        self._db.execute("CREATE VIRTUAL TABLE notes USING fts5 (text, tokenize = porter)")

    @override
    def write_note(self, agent: str, note: str, superseded_note: str = "") -> None:
        self._db.execute("DELETE FROM notes WHERE text = ?", (superseded_note,))
        self._db.execute("INSERT INTO notes (text) VALUES (?)", (note,))

    @override
    def get_context(self, agent: str, task: str) -> Context:
        query = build_fts5_query(task)
        rows = self._db.execute("SELECT text FROM notes(?) ORDER BY rank LIMIT 200", (query,)).fetchall()
        return _pack_context(task, (str(text) for (text,) in rows))


BASELINE_FACTORIES: dict[str, Callable[[], MemoryBackend]] = {
    REPLAY_LABEL: TranscriptReplay,
    f"Last {_WINDOW_TURN_COUNT} turns": functools.partial(TranscriptReplay, _WINDOW_TURN_COUNT),
    "Rolling summary": RollingSummary,
    FTS5_LABEL: Fts5Search,
    "Nothing": NoMemory,
}


def build_fts5_query(task: str) -> str:
    """Return an FTS5 query that matches any word of `task`."""
    return " OR ".join(f'"{word}"' for word in re.findall(r"\w+", task))


def _pack_context(task: str, notes: Iterable[str]) -> Context:
    """Append `notes` to `task`, without headers, up to the first one that exceeds the token budget."""
    text = f"{task}\n"
    for note in notes:
        extended_text = f"{text} {note}\n"
        if count_tokens(extended_text) > TOKEN_BUDGET:
            break
        text = extended_text
    return Context.from_text(text)
