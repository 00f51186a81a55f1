"""Runs a workload on a backend, and scores the contexts that it retrieves."""

import random
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.measurement import count_tokens
from benchmarks.memory_backends import MemoryBackend
from benchmarks.workloads import Turn

_TRANSCRIPT_TOKEN_COUNT = 1000
_AVERAGED_TURN_COUNT = 4  # The size of a single context is noisy.


class WorkloadScore(NamedTuple):
    """The result of one workload on one backend. The competitors' scores are cached as JSON arrays of these fields."""

    token_counts: list[int]  # For each turn, the size of its context.
    fact_hits: list[bool]  # For each required fact, whether the context contained it.
    outdated_hits: list[bool]  # For each turn that has outdated facts, whether the context contained any.

    @property
    def recall(self) -> float:
        """The fraction of the required facts that the contexts contained."""
        return statistics.mean(self.fact_hits)

    def compute_mean_tokens(self, last_turn: int | None = None) -> float:
        """Return the mean context size of the few turns up to `last_turn`, which defaults to the final turn."""
        return statistics.mean(self.token_counts[:last_turn][-_AVERAGED_TURN_COUNT:])


def build_transcripts(turns: Sequence[Turn], filler_lines: Sequence[str]) -> list[str]:
    """Return a transcript for each turn: its task, random `filler_lines` as irrelevant tool output, and its note."""
    rng = random.Random(5)
    return [_build_transcript(turn, filler_lines, rng) for turn in turns]


def _build_transcript(turn: Turn, filler_lines: Sequence[str], rng: random.Random) -> str:
    lines = [f"{turn.agent}: {turn.task}", turn.note, *turn.handoff.values(), ""]
    token_count = count_tokens("\n".join(lines))
    while True:
        filler_line = rng.choice(filler_lines)
        filler_token_count = count_tokens(filler_line)
        # Stop when the line would not bring the total closer to the target.
        if token_count + filler_token_count / 2 >= _TRANSCRIPT_TOKEN_COUNT:
            return "\n".join(lines)
        lines.insert(1, filler_line)
        token_count += filler_token_count


def run_workload(backend: MemoryBackend, turns: Sequence[Turn], transcripts: Sequence[str]) -> WorkloadScore:
    """Run `turns` in order on `backend`, and score the context of each."""
    score = WorkloadScore(token_counts=[], fact_hits=[], outdated_hits=[])
    for turn, transcript in zip(turns, transcripts, strict=True):
        context = backend.begin_turn(turn)
        score.token_counts.append(context.token_count)
        score.fact_hits.extend(fact in context.text for fact in turn.required_facts)
        if turn.outdated_facts:
            score.outdated_hits.append(any(fact in context.text for fact in turn.outdated_facts))
        backend.end_turn(turn, transcript)
    return score
