"""Splitting of a long note into the passages by which it is indexed and shown."""

from collections.abc import Iterator

MAX_PASSAGE_CHARACTERS = 600  # a note, or the remainder of one, up to this length is not split

_TARGET_PASSAGE_CHARACTERS = 480
_SEPARATORS = ("\n\n", "\n", ". ", "。", "; ", ", ", " ", "、", ",")  # in order of preference


def split_into_passages(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of each passage. Their concatenation is `text`."""
    start = 0
    while len(text) - start > MAX_PASSAGE_CHARACTERS:
        end = _find_passage_end(text, start + _TARGET_PASSAGE_CHARACTERS // 3, start + _TARGET_PASSAGE_CHARACTERS)
        yield start, text[start:end]
        start = end
    yield start, text[start:]


def _find_passage_end(text: str, min_end: int, max_end: int) -> int:
    for separator in _SEPARATORS:
        index = text.rfind(separator, min_end, max_end)
        if index >= 0:
            return index + len(separator)
    return max_end
