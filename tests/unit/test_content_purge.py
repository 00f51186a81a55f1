"""After any sequence of writes and erasures, no file holds a byte of an erased note, and the others are intact."""

import asyncio
import contextlib
import random
import re
import shutil
import string
from unittest.mock import AsyncMock, Mock

import apsw
import pytest

from ncp_broker.embedding import vector_storage
from ncp_broker.notes import note_writer
from ncp_broker.services.content_purge import ContentPurger
from ncp_broker.services.erasure import ErasureService
from ncp_broker.services.erasure_resolution import ErasureRequest
from ncp_broker.store import backups, erasure, erasure_targets, idempotency, projects
from ncp_broker.store.database import Store
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget
from ncp_broker.store.page_scrubbing import PageScrubber
from ncp_sidecar.errors import ErrorCode, Refusal
from tests.support import release_fixtures
from tests.unit.imported_records import import_note

MARKER_PATTERN = re.compile(rb"q[a-p]{10}x")
COMMON_WORDS = ["pool", "pools", "retry", "computeBackoff", "timeout", "用户", "C++", "naïve", "2026-05-08"]


def generate_marker(rng):
    """Return a word that the stemmer leaves unchanged."""
    return f"q{''.join(rng.choices(string.ascii_lowercase[:16], k=10))}x"


def write_note(db, rng, project_id):
    """Write a note whose id, text, file and vectors all contain one marker, and return the marker."""
    marker = generate_marker(rng)
    # Terms with a common prefix make FTS5 use the whole marker in the keys of its pages.
    words = [f"{marker}{generate_marker(rng)[1:5]}" for _ in range(rng.choice([0, 2, 30]))]
    words += [marker, *rng.choices(COMMON_WORDS, k=rng.choice([1, 10, 150]))]
    note = import_note(db, project_id, marker, content=" ".join(words), files=[f"src/{marker}.py"])
    with db:
        note_writer.insert_note_files(db, note.seq, ["added/by_a_repeat/pooling.py"])
        passage_ids = db.execute("SELECT id FROM passages WHERE note = ?", (note.seq,)).fetchall()
        vectors = [vector_storage.PassageVector(passage_id, marker.encode() * 32) for (passage_id,) in passage_ids]
        vector_storage.insert_vectors(db, vectors)
        idempotency.run_idempotently(db, "writer", note.seq, lambda: f'["stored", {{"chunk_id": "{marker}"}}]')
    return marker


def find_markers(home):
    """Return the markers in all files."""
    content = b"".join(path.read_bytes() for path in home.path.rglob("*") if path.is_file())
    return {marker.decode() for marker in MARKER_PATTERN.findall(content)}


def search_note_ids(db, fts_query):
    sql = "SELECT n.id FROM passage_terms(?) t LEFT JOIN passages p ON p.id = t.rowid LEFT JOIN notes n ON seq = note"
    return {note_id for (note_id,) in db.execute(sql, (fts_query,))}


def assert_index_matches(db, live_markers):
    assert db.pragma("integrity_check") == "ok"
    for marker in live_markers:
        assert search_note_ids(db, f'"{marker}"') == {marker}
    assert search_note_ids(db, '"q"*') == set(live_markers)
    assert search_note_ids(db, "pool OR retry OR src") == set(live_markers)


async def erase_records(store, home, request, request_number=0):
    service = ErasureService(home, store, Mock())
    return await service.erase_records(request, ("eraser", request_number), Mock(), AsyncMock())


@pytest.mark.parametrize("seed", range(2))
def test_random_writes_and_erasures_leave_no_erased_bytes(home, clock, db, location, seed):
    rng = random.Random(seed)
    live_markers = []
    erased_markers = set()

    def write_notes(writer):
        writer.pragma("synchronous", "off")
        live_markers.extend(write_note(writer, rng, location.project_id) for _ in range(120))

    async def run_round(store):
        await store.run_on_writer(write_notes)
        for _ in range(25):
            marker = live_markers.pop(rng.randrange(len(live_markers)))
            await erase_records(store, home, ErasureRequest(location, name=marker), len(erased_markers))
            erased_markers.add(marker)
        assert find_markers(home) & erased_markers == set()

    for round_number in range(3):
        with contextlib.closing(Store(home, clock)) as store:
            asyncio.run(run_round(store))
            asyncio.run(run_round(store))
        if round_number == 0:
            backups.copy_database(home.store_file, backups.create_backup_path(home, "store"))
            backed_up_markers = set(live_markers)
        elif round_number == 1:
            shutil.copy(home.store_file, home.backup_directory / "plain-copy.db")

    assert_index_matches(db, live_markers)
    with contextlib.closing(apsw.Connection(str(backups.list_backups_by_kind(home, "store")[0]))) as backup:
        assert_index_matches(backup, backed_up_markers - erased_markers)


def test_cell_copies_that_secure_delete_leaves_are_zeroed(home, db):
    rng = random.Random(0)
    scrubber = PageScrubber(db, is_file_scrubbed=True)
    db.execute("CREATE TABLE sample (marker TEXT PRIMARY KEY, padding BLOB) WITHOUT ROWID")
    markers = [generate_marker(rng) for _ in range(6000)]
    db.executemany("INSERT INTO sample VALUES (?, zeroblob(?))", [(marker, rng.randrange(600)) for marker in markers])
    db.executemany("DELETE FROM sample WHERE marker = ?", [(marker,) for marker in markers[1000:]])
    assert scrubber.stale_page_count

    ContentPurger.for_connection(db, scrubber).scrub_pages()

    assert find_markers(home) == set(markers[:1000])
    assert db.pragma("integrity_check") == "ok"


def test_erased_terms_are_removed_from_the_keys_of_index_pages(home, store, db, location):
    rng = random.Random(0)
    markers = [generate_marker(rng) for _ in range(600)]
    for note_id, note_markers in (("kept", markers[:300]), ("erased", markers[300:])):
        words = [f"{marker}{suffix}" for marker in note_markers for suffix in "abcdfghjkm"]
        import_note(db, location.project_id, note_id, content=" ".join(words))
    db.execute("INSERT INTO passage_terms (passage_terms, rank) VALUES ('merge', -4)")  # leaves the merge unfinished
    keys = b" ".join(key for (key,) in db.execute("SELECT term FROM passage_terms_idx"))
    assert any(marker.encode() in keys for marker in markers[300:])

    asyncio.run(erase_records(store, home, ErasureRequest(location, name="erased")))

    assert find_markers(home).isdisjoint(markers[300:])
    assert db.pragma("integrity_check") == "ok"
    for marker in markers[:300]:
        assert search_note_ids(db, f'"{marker}b"') == search_note_ids(db, f'"{marker[:9]}"*') == {"kept"}


@pytest.mark.parametrize("remaining_count", [0, 5, 900])
def test_a_large_project_is_previewed_and_erased_in_batches(home, store, db, location, remaining_count):
    rng = random.Random(remaining_count)
    other_project_id = projects.register_project(db, "/other")
    project_ids = [location.project_id] * 500 + [other_project_id] * remaining_count
    rng.shuffle(project_ids)
    project_by_marker = {write_note(db, rng, project_id): project_id for project_id in project_ids}
    live_markers = {marker for marker, project_id in project_by_marker.items() if project_id == other_project_id}
    request = ErasureRequest(location, is_project=True)
    assert erasure_targets.split_into_batches(db, ErasureTarget(ErasureKind.PROJECT, location.project.root))

    preview = asyncio.run(ErasureService(home, store, Mock()).preview_erasure(request))
    result = asyncio.run(erase_records(store, home, request))

    assert result.summary == preview.summary
    assert result.summary.row_counts["notes"] == 500
    assert find_markers(home) & project_by_marker.keys() == live_markers
    assert_index_matches(db, live_markers)


def test_erasing_a_note_rewrites_few_pages(home, store, db, location):
    rng = random.Random(0)
    markers = [write_note(db, rng, location.project_id) for _ in range(600)]
    asyncio.run(erase_records(store, home, ErasureRequest(location, name=markers[0]), 0))
    before = home.store_file.read_bytes()

    asyncio.run(erase_records(store, home, ErasureRequest(location, name=markers[300]), 1))

    after = home.store_file.read_bytes()
    offsets = range(0, len(before), 4096)
    assert sum(before[offset : offset + 4096] != after[offset : offset + 4096] for offset in offsets) < len(offsets) / 5


def test_an_interrupted_erasure_is_completed_also_in_a_backup_made_meanwhile(home, store, db, location):
    marker = write_note(db, random.Random(0), location.project_id)
    with erasure.open_erasure_transaction(db, home):
        erasure_targets.erase_target(db, ErasureTarget(ErasureKind.NOTE, location.project.root, marker))
        idempotency.erase_results(db, [marker])
    backups.copy_database(home.store_file, backups.create_backup_path(home, "daily"))

    asyncio.run(ErasureService(home, store, Mock()).run_maintenance())

    assert marker not in find_markers(home)
    assert not home.pending_scrub_marker.exists()


def test_a_resent_write_of_an_erased_note_is_not_repeated(home, store, db, location):
    marker = write_note(db, random.Random(0), location.project_id)
    asyncio.run(erase_records(store, home, ErasureRequest(location, name=marker)))

    with pytest.raises(Refusal) as error:
        idempotency.run_idempotently(db, "writer", 1, pytest.fail)

    assert error.value.code == ErrorCode.RECORD_NOT_FOUND


def test_every_term_that_the_release_indexed_can_be_erased(home):
    release_fixtures.extract_store(home.store_file)

    def erase_all_notes(db):
        with erasure.open_erasure_transaction(db, home):
            for (root,) in db.execute("SELECT root FROM projects").fetchall():
                erasure_targets.erase_target(db, ErasureTarget(ErasureKind.ALL_NOTES, root))

    with contextlib.closing(Store(home)) as store:
        asyncio.run(store.run_on_writer(erase_all_notes))
        asyncio.run(ErasureService(home, store, Mock()).run_maintenance())
    with contextlib.closing(apsw.Connection(str(home.store_file))) as db:
        db.execute("CREATE VIRTUAL TABLE temp.vocabulary USING fts5vocab (main, passage_terms, row)")
        assert db.execute("SELECT term FROM vocabulary").fetchall() == []
        assert db.pragma("integrity_check") == "ok"
