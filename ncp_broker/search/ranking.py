"""The order of matching notes. Relevance dominates; recency, trust, provenance and staleness scale it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ncp_broker.identity import reputation
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.settings import RetrievalSettings
from ncp_broker.store.connection import DatabaseConnection

ReputationsByAuthor = dict[str, reputation.AuthorReputation]

MIN_NOTE_TOKENS = 22  # nearly all of them are the note's header

_MAX_CHARACTERS_PER_TOKEN = 7  # few texts have more
_MIN_PROMOTED_COVERAGE = 0.5


@dataclass(eq=False)
class SearchHit:
    """A note with its best passage and that passage's scores."""

    note: Note
    start_offset: int
    text: str  # the passage, which for a short note is its whole content
    relevance: float = 0.0  # of the passage alone
    coverage: float = 0.0  # the weighted fraction of the query's terms that the passage contains
    score: float = 0.0  # the sort key
    passage_position: int = -1  # in the passage index
    corrected_note_id: str = ""  # the superseded match from which the hit inherits its scores and position
    causes: list[SearchHit] = field(default_factory=list)
    stale_files: Sequence[str] = ()  # the cited files that have changed since the note was written
    other_worktrees: Sequence[str] = ()  # those into which the passage's absolute paths lead, except the reader's
    is_fallback: bool = False  # it does not match, and only fills unused budget
    disputed_ids: Sequence[str] = ()  # the user's notes that this one disputes
    disputing_ids: Sequence[str] = ()  # the models' notes that dispute this one, newest first
    disputed_hits: Sequence[SearchHit] = ()  # for `disputed_ids`; the hit is never shown without them
    disputing_hits: Sequence[SearchHit] = ()  # for the first few of `disputing_ids`

    @property
    def is_disputed(self) -> bool:
        """Whether a dissent or another note disputes the note."""
        return bool(self.note.is_disputed or self.disputing_ids)

    @property
    def min_tokens(self) -> int:
        """An estimate of the fewest tokens in which the hit can be rendered."""
        return MIN_NOTE_TOKENS + len(self.text) // _MAX_CHARACTERS_PER_TOKEN


def compute_freshness[Age: (float, NDArray[np.float64])](age_seconds: Age, settings: RetrievalSettings) -> Age:
    """Return 1 for a new note, halving with each `recency_half_life_hours`."""
    freshness: Age = 0.5 ** (age_seconds / (3600 * settings.recency_half_life_hours))
    return freshness


def compute_recency_factor[Age: (float, NDArray[np.float64])](age_seconds: Age, settings: RetrievalSettings) -> Age:
    """Return a factor that falls from 1 towards `1 - recency_weight` with age."""
    return 1 - settings.recency_weight * (1 - compute_freshness(age_seconds, settings))


def compute_provenance_factor(note: Note, settings: RetrievalSettings) -> float:
    """Return the penalty for drift above `drift_threshold`, and for each generation of derivation."""
    drift = note.drift if note.drift > settings.drift_threshold else 0.0
    return (1 - settings.drift_weight * drift) * settings.generation_factor**note.generation


def load_ranking_reputations(
    db: DatabaseConnection, scope: VisibilityScope, settings: RetrievalSettings
) -> ReputationsByAuthor:
    """Return the project's reputations, or skip the query if they have no weight."""
    return reputation.get_project_reputations(db, scope.project) if settings.reputation_weight else {}


def compute_effective_trust(note: Note, reputations: ReputationsByAuthor, settings: RetrievalSettings) -> float:
    """Return the note's trust blended with its author's reputation. A user-verified note keeps its own trust."""
    if note.src == "user_verified" or not reputations:
        return note.trust
    author_reputation = reputations.get(note.author.lower())
    if author_reputation is None:
        return note.trust
    return note.trust + settings.reputation_weight * (author_reputation.score - note.trust)


def compute_trust_factor(trust: float, settings: RetrievalSettings) -> float:
    """Return a factor from `1 - trust_weight` at no trust to 1 at full trust."""
    return 1 - settings.trust_weight * (1 - trust)


def compute_quality_factor(
    note: Note, scope: VisibilityScope, reputations: ReputationsByAuthor, settings: RetrievalSettings
) -> float:
    """Return the product of the recency, trust and provenance factors."""
    return (
        compute_recency_factor(scope.compute_age_seconds(note), settings)
        * compute_trust_factor(compute_effective_trust(note, reputations, settings), settings)
        * compute_provenance_factor(note, settings)
    )


def compute_staleness_factor(hit: SearchHit, settings: RetrievalSettings) -> float:
    """Return `stale_factor` if a file that the note cites has changed, and otherwise 1."""
    return settings.stale_factor if hit.stale_files else 1.0


def rank_hits(hits: list[SearchHit]) -> list[SearchHit]:
    """Sort by score, then promote the hits with the best coverage and relevance, which newer notes could displace."""
    ranked_hits = sorted(hits, key=lambda hit: (hit.score, hit.note.refreshed_at), reverse=True)
    if ranked_hits:
        best_coverage_hit = max(ranked_hits, key=lambda hit: hit.coverage)
        if best_coverage_hit.coverage >= _MIN_PROMOTED_COVERAGE:
            _promote_to_second_rank(ranked_hits, best_coverage_hit)
        _promote_to_second_rank(ranked_hits, max(ranked_hits, key=lambda hit: hit.relevance))
    return ranked_hits


def _promote_to_second_rank(ranked_hits: list[SearchHit], hit: SearchHit) -> None:
    if ranked_hits.index(hit) > 1:
        ranked_hits.remove(hit)
        ranked_hits.insert(1, hit)
