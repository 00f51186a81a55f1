"""Lexical search: the terms of a text, and the postings of a term.

FTS5 stems the terms and stores their postings. Splitting is done here, so that the index needs no custom tokenizer.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from ncp_broker.store.connection import DatabaseConnection

# This must equal the tokenizer of `passage_terms` in the store's schema.
FTS_TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*' tokenchars '+#'"

_MAX_QUERY_TERMS = 48
_MAX_PHRASE_PARTS = 12

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_WORD_PATTERN = regex.compile(rf"\b[A-Za-z](?:\+\+|#)|[{_UNSPACED_SCRIPTS}]+|[\w--{_UNSPACED_SCRIPTS}]+", regex.V1)
_ASCII_WORD_PATTERN = re.compile(r"\b[A-Za-z](?:\+\+|#)|\w+", re.ASCII)  # equivalent for ASCII, and faster
_UNSPACED_PATTERN = regex.compile(f"[{_UNSPACED_SCRIPTS}]")
_HIRAGANA_PATTERN = regex.compile(r"\p{Hiragana}+")
_HASH_PATTERN = regex.compile(r"(?=.*\d)(?=.*[a-f])[\da-f]{7,}", regex.IGNORECASE)
_IDENTIFIER_PART_PATTERN = regex.compile(r"\p{Lu}{2,}s(?!\p{Ll})|\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\p{Lu}\d_]+|\d+")

STOP_WORDS = frozenset(
    """
    a an the and or but if of to in on at by for with from as is are was were be been being am do does did have has
    had it its this that these those i you he she we they me him her us them my your his our their what which who
    whom whose when where why how will would can could should shall may might there here about into than then so s t
    """.split()
)


class IndexTerms(NamedTuple):
    """The terms of one passage."""

    text: str  # the terms, separated by spaces, as FTS5 indexes them
    word_count: int  # the passage's length for BM25


@functools.lru_cache(maxsize=8192)
def _split_word(word: str) -> tuple[str, ...]:
    """Split an identifier into its lower-case parts, and text in an unspaced script into bigrams."""
    if _UNSPACED_PATTERN.match(word):
        return tuple(word[index : index + 2] for index in range(max(1, len(word) - 1)))
    if word.endswith(("+", "#")) or _HASH_PATTERN.fullmatch(word):
        return (word.lower(),)
    return tuple(part.lower() for part in _IDENTIFIER_PART_PATTERN.findall(word))


def _find_words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD_PATTERN.findall(text)
    return _WORD_PATTERN.findall(unicodedata.normalize("NFKC", text))


def extract_terms(text: str) -> IndexTerms:
    """Return the terms to index. `computeBackoff` gives `compute`, `backoff` and `computebackoff`."""
    parts: list[str] = []
    extra_terms: list[str] = []  # they follow all the parts, because phrase queries rely on the parts being adjacent
    is_ascii = text.isascii()
    for word in _find_words(text):
        word_parts = _split_word(word)
        parts += word_parts
        if not is_ascii and _UNSPACED_PATTERN.match(word):
            extra_terms.append(word[-1])  # the only character that starts no bigram
        elif len(word_parts) > 1:
            extra_terms.append("".join(word_parts))
    return IndexTerms(" ".join(parts + extra_terms), len(parts))


def build_fts_queries(text: str) -> list[str]:
    """Return one FTS5 query for each term and compound word of `text`. Stop words count only if it has nothing else.

    Every term is quoted, and no term contains a quote, so no input can cause a syntax error.
    """
    queries: list[str] = []
    stop_word_queries: list[str] = []
    for chunk in text.split():
        parts = [part for word in _find_words(chunk) for part in _split_word(word)]
        for part in parts:
            is_prefix = (len(part) == 1 and _UNSPACED_PATTERN.match(part)) or _HASH_PATTERN.fullmatch(part)
            query = f'"{part}"*' if is_prefix else f'"{part}"'
            if part in STOP_WORDS or (not part.isascii() and _HIRAGANA_PATTERN.fullmatch(part)):
                stop_word_queries.append(query)
            else:
                queries.append(query)
        if 1 < len(parts) <= _MAX_PHRASE_PARTS and not STOP_WORDS.issuperset(parts[1:]):
            # `2026-05-08` or `PostgreSQL` as a whole is more selective than its parts.
            queries.append(f'"{" ".join(parts)}" OR "{"".join(parts)}"')
    return list(dict.fromkeys(queries or stop_word_queries))[:_MAX_QUERY_TERMS]


def query_postings(db: DatabaseConnection, fts_query: str, after_passage_id: int) -> NDArray[np.int64]:
    """Return the ids above `after_passage_id` of the passages that match `fts_query`."""
    sql = "SELECT group_concat(rowid) FROM passage_terms(?) WHERE rowid > ?"
    return _parse_id_list(db.execute(sql, (fts_query, after_passage_id)).get)


def query_substring_postings(db: DatabaseConnection, text: str) -> NDArray[np.int64]:
    """Scan for the ids of the passages that contain `text`. This serves queries without terms, such as `=>`."""
    sql = "SELECT group_concat(id) FROM passages WHERE instr(text, ?)"
    return _parse_id_list(db.execute(sql, (text.strip(),)).get)


def _parse_id_list(comma_separated_ids: str | None) -> NDArray[np.int64]:
    return np.fromstring(comma_separated_ids or "", dtype=np.int64, sep=",")
