"""Expansion of `{a,b}` in paths.

Only comma groups expand. Bash's other brace syntax does not apply, because file names contain it: `{1..3}`, `$` and
backslashes are plain text.
"""

import re
from dataclasses import dataclass

import bracex

_DELIMITER_PATTERN = re.compile(r"[{,}]")
_BRACEX_SYNTAX_PATTERN = re.compile(r"[{}$.\\]")


class ExpansionLimitError(Exception):
    """A text expands to more results than the caller allows."""


@dataclass
class _OpenGroup:
    start_index: int
    has_comma: bool = False


def expand_braces(text: str, max_results: int) -> list[str]:
    """Return the expansions of `text`, such as `*.ts` and `*.tsx` for `*.{ts,tsx}`.

    Raise `ExpansionLimitError`, without generating them, if there are more than `max_results`.
    """
    group_braces = _find_group_braces(text)
    if not group_braces:
        return [text]
    # Each group adds at least one result. Checking that first also bounds the recursion depth of bracex.
    if len(group_braces) // 2 >= max_results:
        raise ExpansionLimitError
    escaped_text = _BRACEX_SYNTAX_PATTERN.sub(
        lambda match: match[0] if match.start() in group_braces else f"\\{match[0]}", text
    )
    try:
        # bracex drops an empty result, so each gets a prefix that is removed again.
        return [result.removeprefix("_") for result in bracex.expand(f"_{escaped_text}", limit=max_results)]
    except bracex.ExpansionLimitException:
        raise ExpansionLimitError from None


def _find_group_braces(text: str) -> set[int]:
    """Return the indexes of the braces of each group, which is a pair with a comma and no literal brace inside."""
    indexes: set[int] = set()
    open_groups: list[_OpenGroup] = []
    for match in _DELIMITER_PATTERN.finditer(text):
        if match[0] == "{":
            open_groups.append(_OpenGroup(match.start()))
        elif not open_groups:
            continue
        elif match[0] == ",":
            open_groups[-1].has_comma = True
        elif open_groups[-1].has_comma:
            indexes.update((open_groups.pop().start_index, match.start()))
        else:
            open_groups.clear()
    return indexes
