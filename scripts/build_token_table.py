"""Write the table with which NCP counts o200k tokens, from the vocabulary in the bpe-openai package."""

import sys
from array import array

import bpe_openai

from ncp_broker.rendering.tokenizer import TOKEN_TABLE_PATH, compute_token_fingerprint

ORDINARY_TOKEN_COUNT = 199_998  # higher ranks are special tokens, which no text produces


def build_token_table() -> bytes:
    """Return a sorted little-endian array of 64-bit integers, each a token's fingerprint combined with its rank."""
    encoding = bpe_openai.get_encoding("o200k_base")
    ranks_by_fingerprint = {
        compute_token_fingerprint(encoding.decode_single_token_bytes(rank)): rank
        for rank in range(ORDINARY_TOKEN_COUNT)
    }
    assert len(ranks_by_fingerprint) == ORDINARY_TOKEN_COUNT, "Two tokens have the same fingerprint."
    table = array("Q", sorted(fingerprint | rank for fingerprint, rank in ranks_by_fingerprint.items()))
    assert sys.byteorder == "little"
    return table.tobytes()


if __name__ == "__main__":
    TOKEN_TABLE_PATH.write_bytes(build_token_table())
