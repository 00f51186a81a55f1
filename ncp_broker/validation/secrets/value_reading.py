"""Delimiting of the value that starts at an offset, for the scanners that have found its context."""

import functools
import re
from typing import NamedTuple

from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.value_classification import CredentialType, ValueSyntax, is_secret_value

_MAX_CLASSIFIED_CHARACTERS = 128
_CJK_RANGES = "\u2e80-\ud7ff\uff00-\uffef"  # these scripts put no space after a value

# The quote may be escaped, as in JSON within JSON, or follow a string prefix such as Python's `b`.
_OPENING_QUOTE = re.compile(r"""(?:[bBrRuUfNLE@]|br|rb)?(\"\"\"|'''|\\{0,3}["']|`|[“‘「«])""")
_CLOSING_QUOTES = {"“": "”", "‘": "’", "「": "」", "«": "»"}
# A quote that a letter or a digit follows is part of the value.
_QUOTE_FOLLOWER = rf"""$|[\s{_CJK_RANGES}]|[,;)\]}}>/&|.:!?*`"'\\]{{1,12}}(?:$|[\s<"'\\]|[A-Za-z_]{{3}})"""
_UNQUOTED_VALUE = re.compile(rf"[^\s{_CJK_RANGES}]+")
# The next parameter of a query or a connection string, a closing tag, an escaped line break, or the next JSON member.
_VALUE_TERMINATOR = re.compile(
    r"""[;&,][A-Za-z][a-z]{2}[\w.]{0,30}=|;[A-Z][a-z]{3,12}$|"/?>|</[A-Za-z]{2}|\]\]>|\\[nr](?![^\W_]{0,2}\W)|["'],["']"""
)
_TRAILING_PUNCTUATION = ".,;:)]}\"'`*\\”’»"
_VALUE_CONTINUATION = re.compile(r"""[^\s"'`<]*""")


class _ValueSpan(NamedTuple):
    start: int
    end: int
    syntax: ValueSyntax


def read_secret(text: str, offset: int, credential_type: CredentialType, syntax: ValueSyntax) -> SecretFinding | None:
    """Return the finding for the value at `offset`, or None if it is no secret. `syntax` applies if it is unquoted."""
    window = text[offset : offset + _MAX_CLASSIFIED_CHARACTERS].partition("\n")[0]
    start, end, syntax = _delimit_value(window, syntax)
    if not is_secret_value(window[start:end], credential_type, syntax):
        return None
    end_offset = offset + end
    if len(window) == _MAX_CLASSIFIED_CHARACTERS and not window[end:].strip(_TRAILING_PUNCTUATION):
        end_offset = _find_end_of_long_value(text, offset + len(window))
    return SecretFinding(offset + start, end_offset, "a password" if credential_type.is_password else "a key or token")


def _find_end_of_long_value(text: str, offset: int) -> int:
    continuation = _VALUE_CONTINUATION.match(text, offset)
    return continuation.end() if continuation else offset


def _delimit_value(window: str, syntax: ValueSyntax) -> _ValueSpan:
    """Return the span of the value at the start of `window`, without its quotes. It is empty if there is no value."""
    start = 0
    if opening := _OPENING_QUOTE.match(window):
        start = opening.end()
        if closing := _compile_closing_quote(opening[1]).search(window, start):
            # Markdown puts identifiers in backticks as well as values.
            syntax = ValueSyntax.AMBIGUOUS if opening[1] == "`" else ValueSyntax.QUOTED
            return _ValueSpan(start, closing.start(), syntax)
        syntax = ValueSyntax.AMBIGUOUS
    if not (run := _UNQUOTED_VALUE.match(window, start)):
        return _ValueSpan(start, start, syntax)
    end = run.end()
    if terminator := _VALUE_TERMINATOR.search(window, start, end):
        end = terminator.start()
    trailing_characters = _TRAILING_PUNCTUATION + "?" if syntax is ValueSyntax.PROSE else _TRAILING_PUNCTUATION
    return _ValueSpan(start, start + len(window[start:end].rstrip(trailing_characters)), syntax)


@functools.cache
def _compile_closing_quote(opening_quote: str) -> re.Pattern[str]:
    return re.compile(f"{re.escape(_CLOSING_QUOTES.get(opening_quote, opening_quote))}(?={_QUOTE_FOLLOWER})")
