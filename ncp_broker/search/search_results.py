"""The result of a search, and the construction of hits for notes that were not scored."""

import collections
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from ncp_broker.notes import disputes, file_references, note_records
from ncp_broker.notes.note_records import Note, VisibilityScope
from ncp_broker.notes.worktree_mentions import WorktreeMentionFinder
from ncp_broker.search.ranking import SearchHit
from ncp_broker.store.connection import DatabaseConnection

MAX_SEARCH_HITS = 500
MIN_RELEVANCE_RATIO = 0.4  # a hit with less than this fraction of the best relevance is not a match

_MAX_DISPUTING_HITS = 2


@dataclass
class SearchResults:
    """The matching notes, best first."""

    hits: list[SearchHit]
    is_exhaustive: bool  # False if the search stopped before it had read every match
    duplicate_seqs: Collection[int] = ()  # the matches that were dropped as duplicates of a hit
    # Takes the token budget that the matches leave unused, and returns the best non-matching notes to fill it.
    load_fallback_hits: Callable[[int], list[SearchHit]] = lambda budget: []


def annotate_hits(db: DatabaseConnection, scope: VisibilityScope, hits: list[SearchHit]) -> list[SearchHit]:
    """Mark each hit with its stale files, other worktrees and disputes, as seen from `scope`, and return `hits`."""
    _mark_file_state(db, scope, [*hits, *_attach_disputes(db, scope, hits)])
    return hits


def _attach_disputes(db: DatabaseConnection, scope: VisibilityScope, hits: list[SearchHit]) -> list[SearchHit]:
    """Set the dispute fields of `hits`, and return the hits that were loaded for the other side of each dispute."""
    disputed_notes_by_seq: dict[int, list[Note]] = collections.defaultdict(list)
    disputing_notes_by_seq: dict[int, list[Note]] = collections.defaultdict(list)
    for disputing_note, disputed_note in disputes.list_visible_disputes(db, scope, {hit.note.seq for hit in hits}):
        disputed_notes_by_seq[disputing_note.seq].append(disputed_note)
        disputing_notes_by_seq[disputed_note.seq].append(disputing_note)
    if not disputed_notes_by_seq:
        return []
    loaded_hits: dict[int, SearchHit] = {}

    def set_dispute_ids(hit: SearchHit) -> None:
        hit.disputed_ids = [note.id for note in disputed_notes_by_seq[hit.note.seq]]
        hit.disputing_ids = [note.id for note in disputing_notes_by_seq[hit.note.seq]]

    def load_hit(note: Note) -> SearchHit:
        if note.seq not in loaded_hits:
            loaded_hits[note.seq] = SearchHit(note, 0, note_records.get_first_passage(db, note))
            set_dispute_ids(loaded_hits[note.seq])
        return loaded_hits[note.seq]

    for hit in hits:
        set_dispute_ids(hit)
        hit.disputed_hits = [load_hit(note) for note in disputed_notes_by_seq[hit.note.seq]]
        hit.disputing_hits = [load_hit(note) for note in disputing_notes_by_seq[hit.note.seq][:_MAX_DISPUTING_HITS]]
    return list(loaded_hits.values())


def _mark_file_state(db: DatabaseConnection, scope: VisibilityScope, hits: list[SearchHit]) -> None:
    stale_files_by_seq = file_references.find_stale_files(db, scope, [hit.note.seq for hit in hits])
    mention_finder = WorktreeMentionFinder(db, scope.worktree) if scope.worktree else None
    for hit in hits:
        hit.stale_files = stale_files_by_seq.get(hit.note.seq, ())
        if mention_finder:
            hit.other_worktrees = mention_finder.find_other_worktrees(hit.note.seq, hit.text)


def load_first_passage_hits(db: DatabaseConnection, scope: VisibilityScope, notes: Iterable[Note]) -> list[SearchHit]:
    """Return an unscored hit for the first passage of each note, with its staleness checked."""
    return annotate_hits(db, scope, [SearchHit(note, 0, note_records.get_first_passage(db, note)) for note in notes])
