"""Masking of a unified diff that keeps every line and its prefix, so line numbers remain valid."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.validation.secrets.detection import iter_secrets
from ncp_broker.validation.secrets.findings import SecretFinding
from ncp_broker.validation.secrets.masking import replace_findings
from ncp_broker.validation.secrets.private_keys import PRIVATE_KEY_KIND
from ncp_broker.validation.terminal_output_filter import strip_ansi_codes

# Git follows the ranges of a hunk with an earlier line of the file, which may contain a secret too.
_LINE_PREFIX = re.compile(r"[ +-]|@@ [-+0-9, ]+ @@ ?|")
# A full line of a PEM or OpenSSH block, possibly in a string literal. Hexadecimal digests have only one case.
_BASE64_LINE = re.compile(
    r"""[\s"'#]*+(?=.{0,70}[a-z])(?=.{0,70}[A-Z])([A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?)(?:\\[nr]|[\s"',+\\])*+"""
)


class _DiffLine(NamedTuple):
    prefix: str
    content: str


def mask_patch(patch: str) -> str:
    """Return `patch` with the secrets of its old and new lines masked. Each line of a private key is masked."""
    raw_lines = patch.split("\n")
    lines = [_split_line(strip_ansi_codes(line)) for line in raw_lines]
    findings_by_index: defaultdict[int, list[SecretFinding]] = defaultdict(list)
    # Each side is scanned as a file, because a name and its value may be on separate lines.
    side_findings = (_iter_side_findings(lines, other_prefix) for other_prefix in "+-")
    for index, finding in itertools.chain(*side_findings, _iter_unlabelled_key_lines(lines)):
        findings_by_index[index].append(finding)
    for index, findings in findings_by_index.items():
        raw_lines[index] = lines[index].prefix + replace_findings(lines[index].content, findings)
    return "\n".join(raw_lines)


def _split_line(line: str) -> _DiffLine:
    prefix = _LINE_PREFIX.match(line)
    prefix_length = prefix.end() if prefix else 0
    return _DiffLine(line[:prefix_length], line[prefix_length:])


def _iter_side_findings(lines: list[_DiffLine], other_prefix: str) -> Iterator[tuple[int, SecretFinding]]:
    """Yield the index of each line of one side that has part of a secret, and the span within its content."""
    indexes = [index for index, line in enumerate(lines) if line.prefix != other_prefix]
    contents = [lines[index].content for index in indexes]
    offsets = list(itertools.accumulate((len(content) + 1 for content in contents), initial=0))
    for finding in iter_secrets("\n".join(contents)):
        for row in range(bisect.bisect_right(offsets, finding.start) - 1, bisect.bisect_left(offsets, finding.end)):
            start = max(finding.start - offsets[row], 0)
            end = min(finding.end - offsets[row], len(contents[row].removesuffix("\r")))
            if start < end:
                yield indexes[row], SecretFinding(start, end, finding.kind)


def _iter_unlabelled_key_lines(lines: list[_DiffLine]) -> Iterator[tuple[int, SecretFinding]]:
    """Yield the lines of each block whose BEGIN marker is outside the hunk, since it may be a private key."""
    is_public_block = False
    for index, line in enumerate(lines):
        if line.prefix.startswith("@@") or "-----END " in line.content:
            is_public_block = False
        elif "-----BEGIN " in line.content:
            is_public_block = "PRIVATE" not in line.content
        if not is_public_block and (base64_line := _BASE64_LINE.fullmatch(line.content)):
            yield index, SecretFinding(*base64_line.span(1), PRIVATE_KEY_KIND)
