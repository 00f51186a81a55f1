"""Removal of near-duplicates from a search result. The store keeps all of them."""

import functools
import re
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from ncp_broker.embedding.vector_storage import EMBEDDING_DIMENSIONS, QuantizedVectors, dequantize_vectors
from ncp_broker.notes.full_text_search import STOP_WORDS
from ncp_broker.search.ranking import SearchHit

_MIN_DUPLICATE_COSINE = 0.75  # notes with a lower cosine are never duplicates
_MIN_PARAPHRASE_COSINE = 0.92
_MAX_ADDED_WORD_FRACTION = 0.5

# Operators are tokens, because `x < y` and `x > y` are different facts. So is each Chinese or Japanese character.
_TOKEN_PATTERN = regex.compile(
    r"-?\d+(?:[.,]\d+)*|(?<!\S)--?[A-Za-z][\w-]*|[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{L}\p{M}_]+(?:['’]t)?"
    r"|!=|!(?=\w)|[^\s\w\p{P}]|[-*/%&]"
)
_LONG_WORD_PATTERN = re.compile("[a-z]{4,}")
_CLAUSE_END_PATTERN = regex.compile(r"(?<![,:;.!?])[,:;.!?]++(?:\s|$)|\s\(|\)(?:[\s.]|$)|\s[—–]\s|[。、，]")
_FILLER_WORDS = frozenset(
    "a an the is are be that this it just also again note fyi reminder confirmed please now -".split()
)
_DISTINGUISHING_WORD_PATTERN = regex.compile(
    r"""
    -?\d.* | -.* | \W+ | .*n['’]t | (?:un|dis|non)\w+ | \w+less
    | [不没沒未无無非否別别勿なずぬ〇一二两三四五六七八九十百千万億亿]
    | no|not|never|none|nor|neither|nothing|nobody|cannot|dont|doesnt|isnt|cant|wont|without|except|only|unless|if
    | avoid\w*|forbid\w*|instead|wrong\w*|deprecated|obsolete
    | rarely|hardly|almost|maybe|false|true|yes|on|off|before|after|(?:enabl|fail|pass|succe|allow|den[iy]|stop)\w*
    | zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six)ty
    | (?:seven|eigh|nine)ty|hundred|thousand|million|billion|half|once|twice|first|second|third
    | nicht|kein\w*|nie|ne|pas|jamais|nunca|sin|não|nao|не|нет|안|못|\w*않\w*|\w*없\w*
    """,
    regex.VERBOSE | regex.IGNORECASE,
)


class DeduplicatedHits(NamedTuple):
    """The hits that remain after deduplication, each list in ranked order."""

    distinct_hits: list[SearchHit]
    paraphrases: list[SearchHit]  # they probably repeat a distinct hit, and are shown only if budget remains


class NormalizedText:
    """A text as its significant words and its clause boundaries."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self._clause_boundaries = {0}  # indexes into `words`
        for clause in _CLAUSE_END_PATTERN.split(text):
            self.words += [
                word for word in map(_fold_case, _TOKEN_PATTERN.findall(clause)) if word not in _FILLER_WORDS
            ]
            self._clause_boundaries.add(len(self.words))
        self._vocabulary = frozenset(self.words)

    @functools.cached_property
    def distinguishing_words(self) -> list[str]:
        """The numbers, negations and similar words. Texts that differ in them are never duplicates."""
        return list(filter(_DISTINGUISHING_WORD_PATTERN.fullmatch, self.words))

    def is_restatement_of(self, other: NormalizedText) -> bool:
        """Return whether this equals `other`, except for clauses rotated to the other end or added at an end.

        A word that is added or replaced inside a clause may reverse its meaning, so that is never a restatement.
        """
        other_length = len(other.words)
        max_length = other_length * (1 + _MAX_ADDED_WORD_FRACTION)
        if not (other._vocabulary <= self._vocabulary and 0 < other_length <= len(self.words) <= max_length):
            return False
        if sorted(self.distinguishing_words) != sorted(other.distinguishing_words):
            return False
        for start in self._clause_boundaries:
            if start + other_length not in self._clause_boundaries:
                continue
            span = self.words[start : start + other_length]
            rotations = {boundary - start for boundary in self._clause_boundaries if boundary >= start}
            rotations |= {other_length - boundary for boundary in other._clause_boundaries}
            if any(span[rotation:] + span[:rotation] == other.words for rotation in rotations):
                return True
        return False


@functools.lru_cache(maxsize=4096)
def _fold_case(word: str) -> str:
    """Return `word` in lower case, unless it is short or an option: case tells `Mb` from `MB` and `-d` from `-D`."""
    lower_word = word.lower()
    if (len(word) > 3 and word[0] != "-") or lower_word in STOP_WORDS or lower_word in _FILLER_WORDS:
        return lower_word
    return word


@functools.lru_cache(maxsize=1024)
def _normalize_text(text: str) -> NormalizedText:
    return NormalizedText(text)


@functools.lru_cache(maxsize=256)
def _extract_long_words(text: str) -> frozenset[str]:
    return frozenset(_LONG_WORD_PATTERN.findall(text.lower())) - _FILLER_WORDS


def deduplicate_hits(hits: list[SearchHit], vectors: QuantizedVectors) -> DeduplicatedHits:
    """Keep one of each set of restatements in the ranked `hits`, and set probable paraphrases apart.

    A vector cannot distinguish "use MySQL" from "use PostgreSQL" in a long sentence, so a paraphrase is never dropped.
    """
    cosines = _compute_pairwise_cosines(hits, vectors)
    candidate_ranks = _find_duplicate_candidates(hits, cosines)
    kept_hit_by_rank: dict[int, SearchHit] = {}  # a hit that replaces another takes its rank
    paraphrases = []
    for rank, hit in enumerate(hits):
        for kept_rank in candidate_ranks.get(rank, ()):
            kept_hit = kept_hit_by_rank.get(kept_rank)
            if kept_hit is None:
                continue
            if _can_replace(hit, kept_hit) and _is_better_restatement(hit, kept_hit):
                kept_hit_by_rank[kept_rank] = hit
                break
            if not _can_replace(kept_hit, hit):
                continue
            if _is_redundant(hit, kept_hit):
                break
            if cosines[rank, kept_rank] >= _MIN_PARAPHRASE_COSINE and _is_weaker_paraphrase(hit, kept_hit):
                paraphrases.append(hit)
                break
        else:
            kept_hit_by_rank[rank] = hit
    return DeduplicatedHits(list(kept_hit_by_rank.values()), paraphrases)


def _can_replace(hit: SearchHit, other_hit: SearchHit) -> bool:
    """Return False if `other_hit` is the user's and `hit` is not, whatever their trust and wording."""
    return hit.note.is_user_verified or not other_hit.note.is_user_verified


def _is_better_restatement(hit: SearchHit, kept_hit: SearchHit) -> bool:
    """Return whether `hit` restates `kept_hit` with more trust, or with equal trust and more words."""
    text = _normalize_text(hit.text)
    kept_text = _normalize_text(kept_hit.text)
    is_preferred = (hit.note.trust, len(text.words)) > (kept_hit.note.trust, len(kept_text.words))
    return is_preferred and text.is_restatement_of(kept_text)


def _is_redundant(hit: SearchHit, kept_hit: SearchHit) -> bool:
    """Return whether `kept_hit` restates `hit` with at least as much trust."""
    is_as_trusted = kept_hit.note.trust >= hit.note.trust
    return is_as_trusted and _normalize_text(kept_hit.text).is_restatement_of(_normalize_text(hit.text))


def _is_weaker_paraphrase(hit: SearchHit, kept_hit: SearchHit) -> bool:
    """Return whether `hit` matches the query no better than `kept_hit`, and has the same distinguishing words."""
    return (
        hit.relevance <= kept_hit.relevance
        and hit.coverage <= kept_hit.coverage
        and _normalize_text(hit.text).distinguishing_words == _normalize_text(kept_hit.text).distinguishing_words
    )


def _find_duplicate_candidates(hits: list[SearchHit], cosines: NDArray[np.float32]) -> dict[int, list[int]]:
    """Map the rank of a hit to the better ranks that it may duplicate. An excerpt of a long note duplicates nothing.

    This cheap filter spares most hits the cost of a `NormalizedText`.
    """
    may_be_similar = ~(cosines < _MIN_DUPLICATE_COSINE)  # true for NaN
    rank_pairs = [(rank, better) for rank, better in np.argwhere(may_be_similar).tolist() if better < rank]
    if not rank_pairs:
        return {}
    long_words_by_rank = {
        rank: _extract_long_words(hits[rank].text)
        for rank in set().union(*rank_pairs)
        if len(hits[rank].text) == hits[rank].note.length
    }
    may_be_paraphrase = (cosines >= _MIN_PARAPHRASE_COSINE).tolist()
    candidate_ranks: dict[int, list[int]] = {}
    for rank, better_rank in rank_pairs:
        if rank in long_words_by_rank and better_rank in long_words_by_rank:
            words = long_words_by_rank[rank]
            better_words = long_words_by_rank[better_rank]
            if may_be_paraphrase[rank][better_rank] or words <= better_words or better_words <= words:
                candidate_ranks.setdefault(rank, []).append(better_rank)
    return candidate_ranks


def _compute_pairwise_cosines(hits: list[SearchHit], vectors: QuantizedVectors) -> NDArray[np.float32]:
    """Return the cosine of each pair of hits, or NaN if one has no vector of its own and only words can be compared."""
    positions = np.array([-1 if hit.corrected_note_id else hit.passage_position for hit in hits], np.int64)
    is_embedded = (positions >= 0) & (positions < len(vectors))
    is_embedded[is_embedded] = vectors[positions[is_embedded]].any(axis=1)  # a row is zero until it is embedded
    hit_vectors = np.full((len(hits), EMBEDDING_DIMENSIONS), np.nan, np.float32)
    hit_vectors[is_embedded] = dequantize_vectors(vectors[positions[is_embedded]])
    return hit_vectors @ hit_vectors.T
