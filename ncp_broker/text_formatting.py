"""Text helpers that every layer may use."""

from collections.abc import Sequence


def format_truncated_list(
    items: Sequence[str], max_items: int, *, separator: str = ", ", overflow_format: str = " and {count} more"
) -> str:
    """Join the first `max_items` of `items`. If any are left out, append `overflow_format` with their `count`."""
    text = separator.join(items[:max_items])
    if len(items) > max_items:
        text += overflow_format.format(count=len(items) - max_items)
    return text


def format_count(count: int, plural_noun: str) -> str:
    """Return `count` followed by `plural_noun`, without its final "s" if `count` is 1."""
    noun = plural_noun.removesuffix("s") if count == 1 else plural_noun
    return f"{count:,} {noun}"


def replace_surrogates(value: object) -> str:
    """Return `str(value)` with `?` for each lone surrogate, which a path holds for a byte that is not UTF-8."""
    return str(value).encode(errors="replace").decode()
