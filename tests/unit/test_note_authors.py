"""The authors of a repeated note, their erasure, and the rules for disputes."""

import contextlib

import pytest

from ncp_broker.embedding.task_embeddings import CurrentTaskCache
from ncp_broker.embedding.vector_storage import EMPTY_VECTORS
from ncp_broker.notes import consolidation, disputes, edge_writer, note_records, note_statistics
from ncp_broker.notes.note_records import NoteEdge, VisibilityScope
from ncp_broker.search.ranking import SearchHit
from ncp_broker.search.result_deduplication import deduplicate_hits
from ncp_broker.services import note_disputes, note_writing
from ncp_broker.services.note_preparation import NoteDraft, prepare_note
from ncp_broker.store import erasure, erasure_targets, note_authors, permanent_erasure, tombstones
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.erasure_targets import ErasureKind, ErasureTarget

FACT = "The port is 80"


@pytest.fixture
def agent(create_actor):
    return create_actor("coder")


@pytest.fixture
def reviewer(create_actor):
    return create_actor("reviewer")


@pytest.fixture
def user(create_actor):
    return create_actor("user")


@pytest.fixture
def write_note(db, clock):
    def write_note(actor, content=FACT, *, supersedes=None, **fields):
        clock.advance_time(seconds=1)
        if actor.is_user:
            fields["src"] = "user_verified"
        if supersedes:
            fields["edges"] = [NoteEdge("supersedes", supersedes.id)]
        prepared_note = prepare_note(actor, NoteDraft(content, actor.chat.agent, **fields), CurrentTaskCache())
        with db.open_transaction():
            return note_writing.store_note(db, prepared_note).note

    return write_note


def erase_target(db, target):
    with erasure.disable_foreign_keys(db), db:
        permanent_erasure.erase_target_permanently(db, target)


def build_chat_target(actor):
    return ErasureTarget(ErasureKind.CHAT, actor.project.root, actor.chat.address)


def list_attributions(db):
    return list(db.execute("SELECT author, src, trust FROM notes ORDER BY seq"))


def is_current(db, note):
    return note_records.is_note_current(db, VisibilityScope(note.project, now=db.clock()), note)


def test_repeats_by_one_chat_add_at_most_one_row(db, agent, reviewer, write_note):
    note = write_note(agent)
    write_note(agent)
    assert note_authors.list_note_authors(db, note.seq) == []
    for _repeat_index in range(3):
        write_note(reviewer)
    assert [author.name for author in note_authors.list_note_authors(db, note.seq)] == ["coder", "reviewer"]


def test_note_keeps_only_what_the_remaining_author_passed(db, agent, reviewer, write_note):
    source = write_note(reviewer, "The log is unclear", base_trust=0.1)
    note = write_note(agent, f"\x1b[1m{FACT}", files=["a.py"], drift=0.9, edges=[NoteEdge("derived_from", source.id)])
    write_note(reviewer, src="tool_result", layer="semantic", files=["b.py"])
    erase_target(db, build_chat_target(agent))
    note = note_records.get_note_in_pipeline(db, note.project, "", note.id)
    assert (note.author, note.trust, note.layer, note.drift, note.generation) == ("reviewer", 0.8, "semantic", 0, 0)
    assert note_records.list_note_files(db, note) == ["b.py"]
    assert note_records.list_outgoing_edges(db, note) == []
    assert note_records.get_raw_content(db, note) is None


def test_erasing_the_users_chat_removes_the_verification(db, agent, user, write_note):
    write_note(agent, src="tool_result")
    write_note(user)
    erase_target(db, build_chat_target(user))
    assert list_attributions(db) == [("coder", "tool_result", 0.8)]


def test_verified_note_without_author_rows_passes_to_the_user(db, agent, user, write_note):
    write_note(agent)
    write_note(user)
    db.execute("DELETE FROM note_authors")
    erase_target(db, build_chat_target(agent))
    assert list_attributions(db) == [("user", "user_verified", 0.95)]


@pytest.mark.parametrize("write_count", [1, 2])
def test_programs_own_verified_note_is_erased_with_it(db, create_actor, write_note, write_count):
    program = create_actor("script", is_trusted=True)
    for _write_index in range(write_count):
        write_note(program, src="user_verified")
    erase_target(db, build_chat_target(program))
    assert list_attributions(db) == []


def test_batches_of_a_large_chat_keep_repeated_notes(db, agent, reviewer, write_note):
    write_note(agent)
    write_note(reviewer)
    for index in range(2):
        write_note(agent, f"{index} " + "x" * 600_000)
    (batch,) = erasure_targets.split_into_batches(db, build_chat_target(agent))
    erase_target(db, batch)
    assert list_attributions(db) == [("reviewer", "agent_inferred", 0.6)]


def test_merged_duplicate_returns_when_the_canonical_notes_chat_is_erased(db, clock, agent, reviewer, write_note):
    duplicate = write_note(reviewer, f"Note: {FACT}")
    canonical_note = write_note(agent, src="tool_result")
    groups = [[duplicate.seq, canonical_note.seq]]
    consolidation.merge_duplicate_groups(db, agent.project_id, groups, clock.now, dry_run=False)
    erase_target(db, build_chat_target(agent))
    assert is_current(db, duplicate)


@pytest.mark.parametrize("has_author_rows", [False, True])
@pytest.mark.parametrize("is_chat_erased_first", [False, True])
def test_erased_note_passes_to_no_author_in_an_earlier_copy(
    db, tmp_path, agent, user, write_note, has_author_rows, is_chat_erased_first
):
    note = write_note(agent)
    write_note(user)
    if not has_author_rows:
        db.execute("DELETE FROM note_authors")
    db.execute("VACUUM INTO ?", (str(tmp_path / "copy.db"),))
    if is_chat_erased_first:
        erase_target(db, build_chat_target(agent))
    erase_target(db, ErasureTarget(ErasureKind.NOTE, agent.project.root, note.id))
    with contextlib.closing(DatabaseConnection(tmp_path / "copy.db")) as copy:
        with erasure.disable_foreign_keys(copy), copy:
            permanent_erasure.repeat_erasures(copy, tombstones.list_tombstones(db))
        assert list_attributions(copy) == []


def test_program_can_supersede_the_users_note(db, create_actor, user, write_note):
    rule = write_note(user)
    write_note(create_actor("script", is_trusted=True), "The port is 81", supersedes=rule)
    assert not is_current(db, rule)


def test_correction_of_an_old_revision_disputes_the_latest(db, agent, user, write_note):
    old_rule = write_note(user)
    rule = write_note(user, "The port is 81", supersedes=old_rule)
    dispute = write_note(agent, "The port is 82", supersedes=old_rule)
    assert disputes.list_disputed_notes(db, dispute) == [rule]


def test_repeated_dispute_is_folded_but_never_into_a_users_note(db, agent, user, write_note):
    rule = write_note(user)
    other_rule = write_note(user, "Use TLS")
    assert write_note(agent, supersedes=rule).seq == rule.seq
    first_dispute = write_note(agent, "Use TLS", supersedes=rule)
    assert first_dispute.seq != other_rule.seq
    assert len({write_note(agent, "The port is 81", supersedes=rule).seq for _repeat_index in range(3)}) == 1
    assert note_statistics.count_hidden_and_disputed_notes(db, agent.project_id, "")["disputed"] == 1


def test_accepting_one_dispute_rejects_the_others(db, agent, user, write_note):
    rule = write_note(user)
    notes = [rule, *(write_note(agent, f"The port is {port}", supersedes=rule) for port in (81, 82))]
    write_note(user, "The port is 82")
    assert [is_current(db, note) for note in notes] == [False, False, True]


def test_remote_correction_without_authority_is_a_dispute(db, agent, user, write_note):
    rule = write_note(user)
    note = write_note(agent, "The port is 81")
    note_disputes.apply_remote_correction(db, "laptop", note, rule, 1, may_hide_user_note=False)
    assert is_current(db, rule)
    assert disputes.list_disputing_notes(db, rule) == [note]


@pytest.mark.parametrize("is_acceptance_first", [False, True])
def test_concurrent_acceptance_and_rejection_converge(db, agent, user, write_note, is_acceptance_first):
    rule = write_note(user)
    dispute = write_note(agent, "The port is 81", supersedes=rule)
    edges = [(dispute, rule), (rule, dispute)]
    for source, target in edges if is_acceptance_first else reversed(edges):
        note_disputes.apply_remote_correction(db, "laptop", source, target, 1, may_hide_user_note=True)
    assert [is_current(db, rule), is_current(db, dispute)] == [False, True]


def test_note_that_is_verified_elsewhere_is_no_longer_hidden(db, clock, agent, write_note):
    note = write_note(agent)
    correction = write_note(agent, "The port is 81", supersedes=note)
    edge_writer.insert_merge_edges(db, [edge_writer.MergeEdge(write_note(agent, f"{FACT}.").seq, note.seq)], clock.now)
    assert edge_writer.convert_corrections_to_disputes(db, note.seq) == [correction.seq]
    assert is_current(db, note)


@pytest.mark.parametrize("is_users_first", [False, True])
def test_users_note_is_never_dropped_as_a_restatement(agent, user, write_note, is_users_first):
    texts = [
        "Deploy the ledger service from the main branch",
        "Deploy the ledger service from the main branch, ideally",
    ]
    notes = [write_note(user, texts[0], base_trust=0.5), write_note(agent, texts[1])]
    hits = [SearchHit(note, 0, text) for note, text in zip(notes, texts, strict=True)]
    assert hits[0] in deduplicate_hits(hits if is_users_first else hits[::-1], EMPTY_VECTORS).distinct_hits
