"""The text of `ncp explain`: a summary of a project, and why a note is or is not in a context."""

from collections.abc import Iterator
from dataclasses import dataclass

from ncp_broker.identity.reputation import AuthorReputation
from ncp_broker.notes import note_records
from ncp_broker.notes.note_records import VisibilityScope
from ncp_broker.rendering import formatting
from ncp_broker.search import ranking
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.search_results import MIN_RELEVANCE_RATIO, SearchResults
from ncp_broker.settings import RetrievalSettings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.text_formatting import format_count
from ncp_sidecar.jsonrpc import JsonObject

_NEGLIGIBLE_PENALTY_FACTOR = 0.97  # a factor at or above this is not reported
_LOW_REPUTATION_SCORE = 0.4
_MAX_LISTED_AUTHORS = 3


def render_project_summary(
    status: JsonObject, histograms: JsonObject, reputations: dict[str, AuthorReputation]
) -> Iterator[str]:
    """Yield sentences about a project. `status` and `histograms` are the JSON results of `status` and `viz`."""
    yield from _summarize_notes(status, histograms)
    if authors := [author for author, reputation in reputations.items() if reputation.score < _LOW_REPUTATION_SCORE]:
        yield f"The evidence is against {', '.join(authors)}; see `ncp reputation`."
    if status["pending_evidence"]:
        pending_evidence = format_count(status["pending_evidence"], "pieces")
        yield f"{pending_evidence} of evidence will be applied when the broker is idle."
    chat_states = ", ".join(f"{chat['address']} is {chat['state']}" for chat in status["chats"])
    yield f"{chat_states or 'No chat is open'}. {format_count(status['mail']['waiting'], 'messages')} not yet read."
    if not status["embedding"]["ready"]:
        yield "Search goes by words alone; `ncp status` says why."


def _summarize_notes(status: JsonObject, histograms: JsonObject) -> Iterator[str]:
    if status["notes"]:
        served_notes = format_count(histograms["notes"], "notes")
        recent_count = histograms["ages"]["under an hour"] + histograms["ages"]["under a day"]
        yield f"This project serves {served_notes}, {recent_count:,} of them from the last day."
        authors = [f"{author} ({count:,})" for author, count in histograms["authors"].items()]
        yield f"Most are by {', '.join(authors[:_MAX_LISTED_AUTHORS])}."
    else:
        yield "This project has no notes yet. Agents add them as they work, and you can with `ncp remember`."
    if hidden_counts := [f"{status[name]:,} {name}" for name in ("superseded", "merged") if status[name]]:
        yield f"Others are kept as history: {' and '.join(hidden_counts)}."
    if status["disputed"]:
        disputed_notes = format_count(status["disputed"], "notes")
        yield f"{disputed_notes} disputed. To settle one, correct it, or `ncp remember` its text."
    if low_trust_count := histograms["trust"]["0.0-0.2"] + histograms["trust"]["0.2-0.4"]:
        yield f"{format_count(low_trust_count, 'notes')} with a trust below 0.4, which ranks lower."


@dataclass
class RankingExplainer:
    """Explains the ranking of notes against the results of one search and the hits that its context showed."""

    db: DatabaseConnection
    scope: VisibilityScope
    search_results: SearchResults
    shown_hits: list[SearchHit]
    weights: RetrievalSettings

    def explain_hit(self, hit: SearchHit) -> JsonObject:
        """Return whether the context shows `hit` as `chosen`, with the `reason`."""
        if any(hit.note.seq == shown_hit.note.seq for shown_hit in self.shown_hits):
            return {"chosen": True, "reason": self._explain_inclusion(hit)}
        return {"chosen": False, "reason": self._explain_invisibility(hit) or self._explain_exclusion(hit)}

    def _explain_inclusion(self, hit: SearchHit) -> str:
        for shown_hit in self.shown_hits:
            if hit in shown_hit.causes:
                return f"It is a cause of {shown_hit.note.id}."
        if hit.is_fallback:
            return "It is no match, but among the next best, and there was room."
        if hit.corrected_note_id:
            reason = f"It corrects {hit.corrected_note_id}, which matches."
        elif hit.coverage:
            reason = f"It has {min(1, hit.coverage):.0%} of the task's telling words."
        else:
            reason = "It, or the task that it was written for, is close in meaning."
        return reason + self._describe_penalties(hit)

    def _describe_penalties(self, hit: SearchHit) -> str:
        """Return a sentence, with a leading space, about the factors that lower the score. It may be empty."""
        reputations = ranking.load_ranking_reputations(self.db, self.scope, self.weights)
        trust = ranking.compute_effective_trust(hit.note, reputations, self.weights)
        age_seconds = self.scope.compute_age_seconds(hit.note)
        factors = {
            f"its age of {formatting.format_age(age_seconds)}": ranking.compute_recency_factor(
                age_seconds, self.weights
            ),
            f"its trust of {trust:.2f}": ranking.compute_trust_factor(trust, self.weights),
            "its writer's drift, or being derived": ranking.compute_provenance_factor(hit.note, self.weights),
            "being stale": ranking.compute_staleness_factor(hit, self.weights),
        }
        penalties = [
            f"{1 - factor:.0%} for {cause}" for cause, factor in factors.items() if factor < _NEGLIGIBLE_PENALTY_FACTOR
        ]
        return f" It loses {', '.join(penalties)}." if penalties else ""

    def _explain_invisibility(self, hit: SearchHit) -> str | None:
        """Return why no search in this scope can return the note, or None if one can."""
        note = hit.note
        if note.pipeline not in ("", self.scope.pipeline):
            return f"It is in the pipeline {formatting.collapse_whitespace(note.pipeline)}."
        canonical_note = note_records.get_canonical_note(self.db, note)
        if canonical_note != note:
            return f"It was merged into {canonical_note.id}."
        if corrections := note_records.list_corrections(self.db, self.scope, note):
            return f"It is superseded by {corrections[0].id}."
        if not note_records.is_note_current(self.db, self.scope, note):
            return "It does not hold yet." if (note.valid_from or 0) > self.scope.effective_time else "It has expired."
        return None

    def _explain_exclusion(self, hit: SearchHit) -> str:
        results = self.search_results
        if any(hit.note.seq == match.note.seq for match in results.hits):
            return f"It matches, but better notes filled the budget.{self._describe_penalties(hit)}"
        if hit.note.seq in results.duplicate_seqs:
            return "It says the same as a note that ranks higher."
        min_relevance = MIN_RELEVANCE_RATIO * max((match.relevance for match in results.hits), default=0)
        if not results.is_exhaustive and hit.relevance >= min_relevance:
            return "It matches, but the budget was full before the search reached it."
        if 0 < hit.relevance < min_relevance:
            return f"It has under {MIN_RELEVANCE_RATIO:.0%} of the best note's relevance."
        return "It is not about the task: too few of its words, and too far in meaning."
