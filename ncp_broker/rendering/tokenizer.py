"""Exact counting of o200k tokens, in under 2 MB of memory.

An estimate that is safe for hex and CJK wastes much of the budget on prose, and a tokenizer library holds the
vocabulary in over 100 MB. Counting needs only each token's rank, so the table is a sorted array of 64-bit integers: a
fingerprint in the high bits and the rank in the low bits. `scripts/build_token_table.py` generates it from OpenAI's
o200k_base (MIT).
"""

import functools
import re
from bisect import bisect_left
from hashlib import blake2b
from pathlib import Path

import regex

TOKEN_TABLE_PATH = Path(__file__).with_name("o200k.bin")

_RANK_BITS = 18
_NO_RANK = 1 << _RANK_BITS
_MAX_CACHED_LINE_CHARACTERS = 700
_MAX_PIECE_BYTES = 512  # merging is quadratic, so a longer piece is counted in parts


def _build_piece_pattern(upper: str, lower: str, letter: str, digit: str) -> str:
    """Return the encoding's pre-tokenization pattern for these character classes. No token spans two pieces."""
    prefix = rf"[^\r\n{letter}{digit}]?"
    suffix = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    return (
        rf"{prefix}[{upper}]*[{lower}]+{suffix}|{prefix}[{upper}]+[{lower}]*{suffix}"
        rf"|[{digit}]{{1,3}}| ?[^\s{letter}{digit}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


_UNICODE_PIECE = regex.compile(
    _build_piece_pattern(r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}", r"\p{L}", r"\p{N}")
)
_ASCII_PIECE = re.compile(_build_piece_pattern("A-Z", "a-z", "A-Za-z", "0-9"), re.ASCII)  # faster on ASCII text
_LINE_END = re.compile(r"\n(?= +\S|[^\s/])")  # a line break that no piece extends past


def count_tokens(text: str) -> int:
    """Return the number of o200k tokens in `text`. Counts are cached by line, since the same notes recur."""
    *complete_lines, last_line = _LINE_END.split(text)
    lines = [*(f"{line}\n" for line in complete_lines), last_line]
    return sum(
        _count_cached_line_tokens(line) if len(line) <= _MAX_CACHED_LINE_CHARACTERS else _count_line_tokens(line)
        for line in lines
    )


def _count_line_tokens(line: str) -> int:
    piece_pattern = _ASCII_PIECE if line.isascii() else _UNICODE_PIECE
    return sum(map(_count_piece_tokens, piece_pattern.findall(line)))


_count_cached_line_tokens = functools.lru_cache(maxsize=4096)(_count_line_tokens)


def compute_token_fingerprint(token: bytes) -> int:
    """Return a 64-bit hash of `token` whose rank bits are zero."""
    return int.from_bytes(blake2b(token, digest_size=8).digest()) >> _RANK_BITS << _RANK_BITS


@functools.cache
def _load_token_table() -> memoryview:
    return memoryview(TOKEN_TABLE_PATH.read_bytes()).cast("Q")


@functools.lru_cache(maxsize=16_384)
def _get_rank(token: bytes) -> int:
    table = _load_token_table()
    fingerprint = compute_token_fingerprint(token)
    rank = table[min(bisect_left(table, fingerprint), len(table) - 1)] - fingerprint
    return rank if 0 <= rank < _NO_RANK else _NO_RANK


@functools.lru_cache(maxsize=16_384)
def _count_piece_tokens(piece: str) -> int:
    data = piece.encode()
    starts = range(0, len(data), _MAX_PIECE_BYTES)
    return sum(_count_merged_tokens(data[start : start + _MAX_PIECE_BYTES]) for start in starts)


def _count_merged_tokens(data: bytes) -> int:
    """Apply byte-pair encoding: merge the adjacent pair with the lowest rank, until no pair is a token."""
    if _get_rank(data) != _NO_RANK:
        return 1
    tokens = [data[index : index + 1] for index in range(len(data))]
    pair_ranks = [_get_rank(data[index : index + 2]) for index in range(len(data) - 1)]
    while pair_ranks and (lowest_rank := min(pair_ranks)) != _NO_RANK:
        index = pair_ranks.index(lowest_rank)
        tokens[index] += tokens.pop(index + 1)
        del pair_ranks[index]
        if index > 0:
            pair_ranks[index - 1] = _get_rank(tokens[index - 1] + tokens[index])
        if index < len(pair_ranks):
            pair_ranks[index] = _get_rank(tokens[index] + tokens[index + 1])
    return len(tokens)
