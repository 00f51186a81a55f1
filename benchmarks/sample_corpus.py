"""Notes and queries for timing, from the standard library's docstrings: real prose on which no ranking was tuned."""

import ast
import functools
import random
import re
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

from ncp_broker.validation.secrets.detection import find_secret

_QUERY_COUNT = 300
_QUERY_WORD_COUNT = 10
_MIN_PARAGRAPH_LENGTH = 30
_MAX_PARAGRAPH_LENGTH = 400
_FRAGMENT_LENGTH = 100
_EXCLUDED_DIRECTORIES = {"site-packages", "test", "tests", "idle_test"}


def generate_notes(count: int) -> list[str]:
    """Return `count` notes. Once the paragraphs run out, each note joins the start of one to the end of another."""
    paragraphs = _load_paragraphs()[_QUERY_COUNT:]
    rng = random.Random(2)
    notes = paragraphs[:count]
    while len(notes) < count:
        notes.append(f"{rng.choice(paragraphs)[:_FRAGMENT_LENGTH]} {rng.choice(paragraphs)[-_FRAGMENT_LENGTH:]}")
    return notes


def list_queries() -> list[str]:
    """Return the first words of each paragraph that is held out from the notes."""
    return [" ".join(paragraph.split()[:_QUERY_WORD_COUNT]) for paragraph in _load_paragraphs()[:_QUERY_COUNT]]


@functools.cache
def _load_paragraphs() -> list[str]:
    """Return distinct paragraphs that NCP accepts as notes, in a reproducible random order."""
    library_directory = Path(sysconfig.get_path("stdlib"))
    all_paragraphs: set[str] = set()
    for path in library_directory.rglob("*.py"):
        if _EXCLUDED_DIRECTORIES.isdisjoint(path.relative_to(library_directory).parts):
            all_paragraphs.update(_extract_docstring_paragraphs(path))
    paragraphs = sorted(paragraph[:_MAX_PARAGRAPH_LENGTH] for paragraph in all_paragraphs if _is_usable(paragraph))
    random.Random(1).shuffle(paragraphs)
    return list(dict.fromkeys(paragraphs))


def _extract_docstring_paragraphs(path: Path) -> Iterator[str]:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(path.read_bytes())
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            for paragraph in re.split(r"\n\s*\n", ast.get_docstring(node) or ""):
                yield " ".join(paragraph.split())


def _is_usable(paragraph: str) -> bool:
    return len(paragraph) >= _MIN_PARAGRAPH_LENGTH and paragraph.isprintable() and not find_secret(paragraph)
