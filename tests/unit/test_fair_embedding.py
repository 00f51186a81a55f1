"""The order of embedding, and a passage index whose vectors arrive in any order."""

import random

import numpy as np
import pytest

from ncp_broker.embedding import vector_storage
from ncp_broker.embedding.embedding_queue import EmbeddingQueue
from ncp_broker.embedding.vector_storage import EMBEDDING_DIMENSIONS, PassageVector, UnembeddedPassage
from ncp_broker.notes import term_erasure
from ncp_broker.search.passage_index import PassageIndex
from ncp_broker.store import erasure, projects
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget, erase_target
from tests.unit.imported_records import import_note

BATCH_SIZE = 16
BACKLOG_SIZE = 5000


def build_long_note(first_id, project=1, chat=1):
    return [UnembeddedPassage(first_id + index, first_id, project, chat) for index in range(BACKLOG_SIZE)]


def build_import(first_id, project=1, chat=1):
    return [UnembeddedPassage(first_id + index, first_id + index, project, chat) for index in range(BACKLOG_SIZE)]


@pytest.mark.parametrize(
    ("project", "chat", "build_earlier_backlog", "build_later_backlog"),
    [
        (2, 2, build_long_note, build_import),
        (2, 2, build_import, build_import),
        (1, 2, build_import, build_import),
        (1, 1, build_long_note, build_long_note),
        (1, 1, build_import, build_long_note),
    ],
)
def test_a_short_note_is_in_the_next_batch(project, chat, build_earlier_backlog, build_later_backlog):
    queue = EmbeddingQueue()
    queue.add_passages(build_earlier_backlog(1))
    passage_ids = queue.pop_passage_ids(BATCH_SIZE)
    short_id = BACKLOG_SIZE + 1
    queue.add_passages([UnembeddedPassage(short_id, short_id, project, chat), *build_later_backlog(short_id + 1)])

    passage_ids += queue.pop_passage_ids(BATCH_SIZE)

    assert short_id in passage_ids
    assert sorted(passage_ids + queue.pop_passage_ids(10**6)) == list(range(1, 2 * BACKLOG_SIZE + 2))
    assert not queue


def test_an_index_updated_in_any_order_equals_one_loaded_at_once(db, home, location):
    rng = random.Random(0)
    project_ids = [location.project_id] * 3 + [projects.register_project(db, "/other")]
    notes = [import_note(db, rng.choice(project_ids), f"n{index}") for index in range(160)]
    # Consecutive vectors are slightly alike, so that the neighbor similarity is neither 0 nor 1.
    noise = np.random.default_rng(0).normal(size=(len(notes) + 1, EMBEDDING_DIMENSIONS))
    vectors = [
        PassageVector(index + 1, vector_storage.quantize_vector(noise[index] + 0.1 * noise[index + 1]).tobytes())
        for index in range(len(notes))
    ]
    rng.shuffle(vectors)
    index = PassageIndex(location.project_id)

    for start in range(0, len(vectors), 20):
        vector_storage.insert_vectors(db, vectors[start : start + 20])
        earlier_snapshot = index.create_snapshot(db, "", include_vectors=True)
        with erasure.open_erasure_transaction(db, home):
            for note in rng.sample(notes, 4):
                erase_target(db, ErasureTarget(ErasureKind.NOTE, location.project.root, note.id))
        index.remove_passages(np.array(term_erasure.list_erased_passage_ids(db), np.int64))

        snapshot = index.create_snapshot(db, "", include_vectors=True)
        expected = PassageIndex(location.project_id).create_snapshot(db, "", include_vectors=True)
        assert len(earlier_snapshot.vectors) == len(earlier_snapshot.passage_ids)
        np.testing.assert_array_equal(snapshot.passage_ids, expected.passage_ids)
        np.testing.assert_array_equal(snapshot.vectors, expected.vectors)
        np.testing.assert_array_equal(snapshot.embedded_mask, expected.embedded_mask)
        assert snapshot.neighbor_similarity == pytest.approx(expected.neighbor_similarity, abs=1e-4)
        missing_count = db.execute("SELECT (SELECT count(*) FROM notes) - count(*) FROM vectors").get
        assert vector_storage.count_unembedded_notes(db) == missing_count
    assert snapshot.embedded_mask is None
    assert 0 < snapshot.neighbor_similarity < 1
