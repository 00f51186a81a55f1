"""Scanner for private keys in PEM, OpenSSH, PGP and PuTTY format. A finding spans the whole block."""

import re
from collections.abc import Iterator

from ncp_broker.validation.secrets.findings import SecretFinding

PRIVATE_KEY_KIND = "a private key"

_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY[A-Z ]{0,8}-{4,5}"
_BEGIN_MARKER = re.compile(rf"----(?:-| )BEGIN {_LABEL}|Private-Lines: [0-9]{{1,3}}")
_END_MARKER = re.compile(rf"----(?:-| )END {_LABEL}")
# What is between two lines of a key: line breaks, escaped or not, indentation, quotes, comment signs and line numbers.
_LINE_SEPARATOR = r"""(?:\\{1,4}[nr]|b(?=["'])|(?!----)(?![0-9+/]{1,16}[A-Za-z])[^A-Za-z]){0,200}+"""
_BODY_LINE = r"(?:(?:Proc-Type|DEK-Info|Version|Comment|Private-MAC): [^\n\\]{0,100}+|[A-Za-z0-9+/]{16,}+={0,2})"
_SHORT_LINE = r"[A-Za-z0-9+/]{1,15}+={0,2}"
_BODY = re.compile(rf"(?:{_LINE_SEPARATOR}{_BODY_LINE})++(?:\r?\n[ \t]{{0,40}}{_SHORT_LINE}(?=\r?\n|$))?")
# The last line may be short, and PGP adds a checksum.
_TAIL = re.compile(rf"(?:{_LINE_SEPARATOR}{_SHORT_LINE}){{0,2}}{_LINE_SEPARATOR}{_END_MARKER.pattern}")
# The first line of a key that was cut short.
_TRUNCATED_BODY = re.compile(rf"\s{{0,40}}\Z|(?:\r?\n|\\n)[ \t]{{0,40}}{_SHORT_LINE}(?=\r?\n|\\n|\.\.\.|$)")
# The lines before an END marker that has no BEGIN marker, as in the output of `tail`. Matches reversed text.
_REVERSED_BODY = re.compile(r"(?:\s{1,80}+[A-Za-z0-9+/=]{1,15}+(?=\s)){0,2}(?:\s{1,80}+[A-Za-z0-9+/=]{40,}+)++")


def iter_private_keys(text: str) -> Iterator[SecretFinding]:
    """Yield the private keys in `text`. A marker that a sentence or a program only mentions is not one."""
    if "PRIVATE KEY" not in text and "Private-Lines" not in text:
        return
    offset = 0
    while begin_marker := _BEGIN_MARKER.search(text, offset):
        yield from _iter_keys_without_beginning(text, offset, begin_marker.start())
        offset = begin_marker.end()
        if body := _BODY.match(text, offset) or _TRUNCATED_BODY.match(text, offset):
            offset = (_TAIL.match(text, body.end()) or body).end()
            yield SecretFinding(begin_marker.start(), offset, PRIVATE_KEY_KIND)
    yield from _iter_keys_without_beginning(text, offset, len(text))


def _iter_keys_without_beginning(text: str, start: int, end: int) -> Iterator[SecretFinding]:
    for end_marker in _END_MARKER.finditer(text, start, end):
        if body := _REVERSED_BODY.match(text[start : end_marker.start()][::-1]):
            yield SecretFinding(end_marker.start() - body.end(), end_marker.end(), PRIVATE_KEY_KIND)
        start = end_marker.end()
