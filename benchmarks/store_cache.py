"""Cached store files. Embedding a large store takes minutes, so each is built once and then copied."""

import contextlib
import hashlib
import inspect
import shutil
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import apsw

from benchmarks import sample_corpus
from benchmarks.harness import Harness, encode_json_lines, open_harness
from ncp_broker.notes import full_text_search
from ncp_sidecar.jsonrpc import JsonObject

_AUTHOR_COUNT = 8

# Copies the vectors of the passages that precede the first one whose text differs between the two stores.
_COPY_VECTORS_SQL = """
    INSERT INTO vectors (passage, vector)
    SELECT passage, vector FROM cached.vectors
    WHERE passage IN (SELECT id FROM main.passages) AND passage < (
        SELECT coalesce(min(new_passage.id), 1 << 62)
        FROM main.passages AS new_passage LEFT JOIN cached.passages AS cached_passage USING (id)
        WHERE cached_passage.text IS NOT new_passage.text
    )
"""


def generate_write_operations(note_count: int) -> Iterator[JsonObject]:
    """Yield the `ncp batch` operations that fill a store. Those of a smaller store are a prefix of a larger one's.

    One note in twenty is a near-duplicate of its predecessor, and one in ten has a `caused_by` edge.
    """
    notes = sample_corpus.generate_notes(note_count)
    for index, note in enumerate(notes):
        operation = {
            "op": "write_memory",
            "content": f"Note: {notes[index - 1]}" if index % 20 == 19 else note,
            "chunk_id": f"n{index}",
            "written_by": f"author{index % _AUTHOR_COUNT}",
        }
        if index % 10 == 5:
            operation["caused_by"] = f"n{index - 5}"
        yield operation


def get_cache_path(cache_directory: Path, name: str) -> Path:
    """Return the path of the cached store `name`. It changes with the schema and with the full-text indexing code."""
    migrations = (resources.files("ncp_broker.store") / "migrations").iterdir()
    sources = [migration.read_bytes() for migration in migrations]
    sources.append(inspect.getsource(full_text_search).encode())
    digest = hashlib.sha256(b"".join(sorted(sources))).hexdigest()[:8]
    return cache_directory / f"{name}-{digest}.db"


def get_or_build_store(cache_directory: Path, note_count: int) -> Path:
    """Return the path of a cached store with `note_count` embedded notes."""
    cache_path = get_cache_path(cache_directory, f"notes-{note_count}")
    if cache_path.exists():
        return cache_path
    with open_harness() as harness:
        harness.run_cli("config", "embedding.enabled", "false")
        harness.run_cli("batch", stdin=encode_json_lines(generate_write_operations(note_count)))
        harness.stop_broker()
        _copy_cached_vectors(cache_directory, harness.home.store_file)
        harness.run_cli("config", "embedding.enabled", "true")
        harness.start_broker()
        harness.wait_until_embedded()
        harness.run_cli("backup", str(cache_path))
    return cache_path


def _copy_cached_vectors(cache_directory: Path, store_path: Path) -> None:
    """Reuse the vectors of the largest cached store, even if its schema is older."""
    cached_paths = list(cache_directory.glob("notes-*.db"))
    if not cached_paths:
        return
    largest_path = max(cached_paths, key=lambda path: path.stat().st_size)
    with contextlib.closing(apsw.Connection(str(store_path))) as db:
        db.execute("ATTACH ? AS cached", (str(largest_path),))
        db.execute(_COPY_VECTORS_SQL)


@contextlib.contextmanager
def open_store_copy(cache_path: Path) -> Iterator[Harness]:
    """Open a harness on a copy of the store at `cache_path`. Its broker is not running yet."""
    with open_harness() as harness:
        store_path = harness.home.store_file
        harness.home.path.mkdir(0o700)
        store_path.parent.mkdir(exist_ok=True)
        shutil.copy(cache_path, store_path)
        with contextlib.closing(apsw.Connection(str(store_path))) as db:
            db.execute("UPDATE projects SET root = ? WHERE id = 1", (str(harness.project_directory.resolve()),))
        yield harness
