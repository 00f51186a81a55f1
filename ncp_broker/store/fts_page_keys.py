"""Removal of deleted tokens from the keys by which FTS5 finds the leaf pages of `passage_terms`.

A key is a prefix of the token that was first on its page, and can be the whole token. FTS5's `secure-delete` option
updates the keys of the pages that it changes, but not those of the pages that an unfinished merge has consumed. The
formats are specified at https://sqlite.org/fts5.html#fts5_data_structures.
"""

from collections.abc import Collection

import apsw

_MAIN_INDEX_PREFIX = b"0"
_SEGMENT_ID_SHIFT = 37  # in the id of a leaf page
_MAX_KEY_BYTES = 256  # of the prefixes that are looked up. Longer keys are all checked.


def replace_stale_page_keys(db: apsw.Connection, deleted_tokens: Collection[str]) -> None:
    """Replace each key that is a prefix of one of `deleted_tokens` with the first token now on its page."""
    if not deleted_tokens:
        return
    keys = [_MAIN_INDEX_PREFIX + token.encode()[:_MAX_KEY_BYTES] for token in deleted_tokens]
    prefixes = {key[:length] for key in keys for length in range(2, len(key) + 1)}
    # The lowest bit of `pgno` is a flag. The page is missing if an unfinished merge has already moved its tokens.
    sql = f"""
        SELECT segid, term, (SELECT block FROM passage_terms_data WHERE id = (segid << {_SEGMENT_ID_SHIFT}) + pgno / 2)
        FROM passage_terms_idx WHERE term IN carray(?) OR length(term) > {_MAX_KEY_BYTES}
    """
    for segment_id, key, page in list(db.execute(sql, (apsw.carray(tuple(prefixes)),))):
        first_token = _read_first_token(page) if page else None
        if first_token is None:
            db.execute("DELETE FROM passage_terms_idx WHERE segid = ? AND term = ?", (segment_id, key))
        elif not first_token.startswith(key):
            sql = "UPDATE passage_terms_idx SET term = ? WHERE segid = ? AND term = ?"
            db.execute(sql, (first_token, segment_id, key))


def _read_first_token(page: bytes) -> bytes | None:
    """Return the first token of a leaf page with its index prefix, or None if the page has no token."""
    footer_offset = int.from_bytes(page[2:4])
    if footer_offset >= len(page):
        return None
    token_offset, _end = _read_varint(page, footer_offset)
    length, start = _read_varint(page, token_offset)
    return page[start : start + length]


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value at `offset`, which must be below 2**56, and the offset after it."""
    value = 0
    while data[offset] & 0x80:
        value = (value | data[offset] & 0x7F) << 7
        offset += 1
    return value | data[offset], offset + 1
