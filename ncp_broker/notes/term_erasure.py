"""Removal of the terms of deleted passages from the full-text index, in short transactions.

The index stores no text, so FTS5 must be given the terms of a passage. They are extracted again from the text that
`erased_passages` holds until then. A change to `extract_terms` therefore needs a migration that rebuilds the index.
"""

import itertools
import shlex
import time
from collections.abc import Iterable
from typing import NamedTuple, cast

import apsw

from ncp_broker.notes import full_text_search
from ncp_broker.store import fts_page_keys
from ncp_broker.store.cascading_delete import INDEXED_PATHS_SQL
from ncp_broker.store.connection import DatabaseConnection

_STEP_SECONDS = 0.03
_PASSAGES_PER_FLUSH = 8
_REINDEXED_PASSAGES_PER_DELETION = 10  # deleting one passage costs about as much as indexing this many
_MERGED_PASSAGES_PER_DELETION = 100  # and merging this many saves about as much
_MIN_BULK_PASSAGES = 200
_MERGED_PAGES_PER_STEP = 200


class _Passage(NamedTuple):
    """The indexed text of a passage."""

    id: int
    text: str
    paths: str  # the note's `files`, which are indexed with its first passage


def list_erased_passage_ids(db: DatabaseConnection) -> list[int]:
    """Return the ids of the deleted passages whose terms are still in the index."""
    sql = "SELECT id FROM erased_passages e WHERE NOT EXISTS (SELECT 1 FROM passages WHERE id = e.id) ORDER BY id"
    return [passage_id for (passage_id,) in db.execute(sql)]


def has_pending_terms(db: DatabaseConnection) -> bool:
    """Return whether the index still has the terms of a deleted passage, or of an erased author's `files`."""
    return bool(db.execute("SELECT 1 FROM erased_passages LIMIT 1").get)


def delete_next_terms(db: DatabaseConnection) -> bool:
    """Remove some erased passages from the index, in the caller's transaction. Return whether any remain."""
    deadline = time.monotonic() + _STEP_SECONDS
    deleted_tokens: set[str] = set()
    sql = f"SELECT id, text, paths FROM erased_passages ORDER BY id LIMIT {_PASSAGES_PER_FLUSH}"
    while time.monotonic() < deadline and (passages := db.fetch_all(_Passage, sql)):
        with db:  # FTS5 applies the deletions when the savepoint is released
            deleted_tokens |= _delete_passage_terms(db, passages)
            db.execute("DELETE FROM erased_passages WHERE id <= ?", (passages[-1].id,))
        with db:
            _index_retained_passages(db, passages)
    fts_page_keys.replace_stale_page_keys(db, deleted_tokens)
    return has_pending_terms(db)


def rebuild_index_if_faster(db: DatabaseConnection, max_passage_count: int | None = None) -> bool:
    """Index the remaining passages again, if that is faster than deleting the erased ones. Return whether it was.

    Nothing is done if more than `max_passage_count` remain. `delete_next_terms` must still empty `erased_passages`.
    """
    if not _is_bulk_erasure(db, _REINDEXED_PASSAGES_PER_DELETION, max_passage_count):
        return False
    db.execute("INSERT INTO passage_terms (passage_terms) VALUES ('delete-all')")
    passages = db.execute(f"SELECT p.id, p.text || ' ' || {INDEXED_PATHS_SQL} FROM passages p ORDER BY p.id")
    for batch in itertools.batched(passages, 1024, strict=False):
        rows = [(passage_id, full_text_search.extract_terms(text).text) for passage_id, text in batch]
        db.executemany("INSERT INTO passage_terms (rowid, terms) VALUES (?, ?)", rows)
    return True


def start_merge_if_faster(db: DatabaseConnection) -> bool:
    """Start to merge all segments before many deletions, each of which searches every one. Return whether it did."""
    if not _is_bulk_erasure(db, _MERGED_PASSAGES_PER_DELETION):
        return False
    db.execute("INSERT INTO passage_terms (passage_terms, rank) VALUES ('merge', ?)", (-_MERGED_PAGES_PER_STEP,))
    return True


def continue_merge(db: DatabaseConnection) -> bool:
    """Do one step of a merge, and return False if there was nothing left to do."""
    previous_change_count = db.total_changes()
    db.execute("INSERT INTO passage_terms (passage_terms, rank) VALUES ('merge', ?)", (_MERGED_PAGES_PER_STEP,))
    return db.total_changes() - previous_change_count >= 2  # as FTS5 documents


def _is_bulk_erasure(db: DatabaseConnection, max_ratio: int, max_passage_count: int | None = None) -> bool:
    """Return whether many passages are erased, and at most `max_ratio` for each and `max_passage_count` remain."""
    erased_count = db.execute("SELECT count(*) FROM erased_passages").get
    if erased_count < _MIN_BULK_PASSAGES:
        return False
    limit = erased_count * max_ratio
    if max_passage_count is not None:
        limit = min(limit, max_passage_count)
    return not db.execute("SELECT 1 FROM passages LIMIT 1 OFFSET ?", (limit,)).get


def _index_retained_passages(db: DatabaseConnection, passages: Iterable[_Passage]) -> None:
    """Index again those of `passages` that still exist, because only some of their note's `files` were erased."""
    sql = f"SELECT p.text || ' ' || {INDEXED_PATHS_SQL} FROM passages p WHERE p.id = ?"
    for passage in passages:
        if text := db.execute(sql, (passage.id,)).get:
            terms = full_text_search.extract_terms(text).text
            db.execute("INSERT INTO passage_terms (rowid, terms) VALUES (?, ?)", (passage.id, terms))


def _delete_passage_terms(db: DatabaseConnection, passages: Iterable[_Passage]) -> set[str]:
    """Delete `passages` from the index, and return their tokens.

    FTS5 reports corruption if it is given more tokens than it contains. So each token is passed once, and one from a
    path only if it is in the index: a repeat of a note may add files, which are not indexed.
    """
    tokenizer_name, *tokenizer_arguments = shlex.split(full_text_search.FTS_TOKENIZER)
    tokenizer = db.fts5_tokenizer(tokenizer_name, tokenizer_arguments)
    tokens: set[str] = set()
    rows = []
    for passage in passages:
        if not db.execute("SELECT 1 FROM passage_terms_docsize WHERE id = ?", (passage.id,)).get:
            continue
        terms_by_token = _map_tokens_to_terms(tokenizer, passage.text)
        for token, term in _map_tokens_to_terms(tokenizer, passage.paths).items():
            if db.execute("SELECT 1 FROM passage_terms(?) WHERE rowid = ?", (f'"{term}"', passage.id)).get:
                terms_by_token[token] = term
        tokens.update(terms_by_token)
        rows.append((passage.id, " ".join(terms_by_token.values())))
    db.executemany("INSERT INTO passage_terms (passage_terms, rowid, terms) VALUES ('delete', ?, ?)", rows)
    return tokens


def _map_tokens_to_terms(tokenizer: apsw.FTS5Tokenizer, text: str) -> dict[str, str]:
    """Return, for each stemmed token of `text`, one term that produces it."""
    terms = full_text_search.extract_terms(text).text.encode()
    tokens = cast("list[tuple[int, int, str]]", tokenizer(terms, apsw.FTS5_TOKENIZE_DOCUMENT, None))
    return {token: terms[start:end].decode() for start, end, token in tokens}
