"""Record ids that are unique across machines and cost a model few tokens."""

import secrets

_PREFIX_LETTERS = "abcdfghkmnprstvwxyz"  # excludes `e`, which reads as an exponent, and letters that resemble digits


def generate_id() -> str:
    """Return a letter and 15 digits: 54 random bits in six tokens, where mixed letters and digits need eight."""
    return f"{secrets.choice(_PREFIX_LETTERS)}{secrets.randbelow(10**15):015}"
