"""Trust and scope policy, note writes, confirmation, correction notices and consolidation."""

from dataclasses import replace

import numpy as np
import pytest

from ncp_broker.embedding.task_embeddings import CurrentTaskCache
from ncp_broker.messaging import inbox
from ncp_broker.notes import consolidation, note_records, note_writer
from ncp_broker.notes.note_records import NoteEdge, VisibilityScope
from ncp_broker.search.ranking import SearchHit
from ncp_broker.services import correction_notices, note_confirmation, note_policy, note_writing
from ncp_broker.services.note_confirmation import RemoteRepeat
from ncp_broker.services.note_policy import ResolvedTrust
from ncp_broker.services.note_preparation import NoteDraft, prepare_note
from ncp_broker.services.project_resolution import ProjectLocation
from ncp_broker.trust import note_impressions
from ncp_sidecar.errors import ErrorCode, Refusal


@pytest.fixture
def agent(create_actor):
    return create_actor("writer")


@pytest.fixture
def user(create_actor):
    return create_actor("user")


@pytest.fixture
def write_note(db):
    def write_note(actor, content, **fields):
        prepared_note = prepare_note(actor, NoteDraft(content, actor.chat.agent, **fields), CurrentTaskCache())
        with db.open_transaction():
            return note_writing.store_note(db, prepared_note)

    return write_note


def reload_note(db, note):
    return note_records.get_note_in_pipeline(db, note.project, note.pipeline, note.id)


def count_messages(db, actor):
    return inbox.count_waiting_deliveries(db, actor.chat, actor.pipeline)


def build_correction_edges(note):
    return [NoteEdge("supersedes", note.id)]


@pytest.mark.parametrize(
    ("src", "requested_trust", "is_trusted", "expected"),
    [
        ("tool_result", None, False, ResolvedTrust("tool_result", 0.8)),
        ("tool_result", 0.0, False, ResolvedTrust("tool_result", 0.0)),
        ("tool_result", 0.9, False, ResolvedTrust("tool_result", 0.8, is_trust_capped=True)),
        ("tool_result", 0.9, True, ResolvedTrust("tool_result", 0.9)),
        ("user_verified", None, True, ResolvedTrust("user_verified", 0.95)),
        ("user_verified", None, False, ResolvedTrust("agent_inferred", 0.6, is_source_downgraded=True)),
    ],
)
def test_only_a_trusted_writer_can_raise_trust(src, requested_trust, is_trusted, expected):
    assert note_policy.resolve_trust(src, requested_trust, is_trusted=is_trusted) == expected


@pytest.mark.parametrize(
    ("requested_scope", "is_trusted", "expected_scope"),
    [
        (None, False, "pipeline"),
        ("project", False, "project"),
        ("global", False, "pipeline"),
        ("global", True, "global"),
    ],
)
def test_only_a_trusted_writer_can_write_globally(
    create_actor, write_note, requested_scope, is_trusted, expected_scope
):
    actor = create_actor("writer", pipeline="build", is_trusted=is_trusted)
    assert write_note(actor, "The port is 80", scope=requested_scope).note.scope == expected_scope


def test_a_non_global_note_requires_a_project(user):
    with pytest.raises(Refusal) as error:
        note_policy.resolve_scope(replace(user, location=ProjectLocation()), None)
    assert error.value.code == ErrorCode.NO_PROJECT


def test_a_derived_note_is_trusted_no_more_than_its_source(agent, user, write_note):
    edges = [NoteEdge("derived_from", write_note(agent, "The log shows a timeout", base_trust=0.2).note.id)]
    derived_note = write_note(agent, "The server is slow", edges=edges).note
    assert (derived_note.trust, derived_note.generation) == (0.2, 1)
    assert write_note(user, "The server is overloaded", src="user_verified", edges=edges).note.trust == 0.95


def test_invalid_ids_are_refused(agent, write_note):
    write_note(agent, "The port is 80", id="port")
    with pytest.raises(Refusal) as error:
        write_note(agent, "The port is 81", id="port")
    assert error.value.code == ErrorCode.ALREADY_EXISTS
    with pytest.raises(Refusal) as error:
        write_note(agent, "The port is 81", edges=[NoteEdge("refines", "missing")])
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND


def test_an_agents_repeat_refreshes_a_note_without_raising_its_trust(db, clock, agent, write_note):
    note = write_note(agent, "The port is 80").note
    clock.advance_time(hours=1)
    result = write_note(agent, "The port is 80", src="tool_result")
    assert result.is_duplicate
    assert result.note == reload_note(db, note) == note._replace(refreshed_at=clock.now)


def test_the_users_repeat_verifies_a_note_and_drops_its_dispute_and_signature(db, agent, user, write_note):
    note = write_note(agent, "The port is 80").note
    note_writer.set_note_disputed(db, note.seq, is_disputed=True)
    note_writer.set_note_signature(db, note.seq, "identity", "signature")
    result = write_note(user, "The port is 80", src="user_verified")
    assert result.note == reload_note(db, note) == note._replace(src="user_verified", trust=0.95)


@pytest.mark.parametrize("reverse", [False, True])
def test_remote_repeats_merge_to_the_same_note_in_either_order(db, clock, agent, write_note, reverse):
    note = write_note(agent, "The port is 80").note
    repeats = [
        RemoteRepeat("user_verified", 0.95, clock.now + 10),
        RemoteRepeat("agent_inferred", 0.6, clock.now + 20, files=["app.py"]),
    ]
    for repeat in reversed(repeats) if reverse else repeats:
        note_confirmation.confirm_remote_repeat(db, reload_note(db, note), repeat, lambda: None)
    assert reload_note(db, note) == note._replace(src="user_verified", trust=0.95, refreshed_at=clock.now + 20)
    assert note_records.list_note_files(db, note) == ["app.py"]


def test_a_correction_is_never_a_duplicate(agent, write_note):
    write_note(agent, "The build FAILED")
    passed_note = write_note(agent, "The build PASSED").note
    assert not write_note(agent, "The build FAILED", edges=build_correction_edges(passed_note)).is_duplicate


def test_a_second_correction_reports_the_first(agent, write_note):
    edges = build_correction_edges(write_note(agent, "The port is 80").note)
    first_correction = write_note(agent, "The port is 81", edges=edges).note
    assert write_note(agent, "The port is 82", edges=edges).conflicting_corrections == [first_correction]


def test_disputing_the_users_note_notifies_its_readers_and_the_user(db, create_actor, agent, user, write_note):
    note = write_note(user, "The port is 80", src="user_verified").note
    reader = create_actor("reader")
    for actor in (reader, agent):
        note_impressions.record_impressions(db, actor.chat, "", [SearchHit(note, 0, "")])
    result = write_note(agent, "The port is 81", edges=build_correction_edges(note))
    assert result.disputed_notes == [note]
    assert [count_messages(db, actor) for actor in (reader, agent)] == [1, 0]
    assert inbox.count_waiting_messages_in_project(db, user.project_id, "user") == 1


@pytest.mark.parametrize(("is_local_note", "expected_count"), [(True, 1), (False, 0)])
def test_a_remote_correction_notifies_the_user_only_about_a_local_note(
    db, agent, user, write_note, is_local_note, expected_count
):
    note = write_note(user, "The port is 80", src="user_verified").note
    if not is_local_note:
        db.execute("UPDATE notes SET chat = NULL")
    correction_notices.notify_remote_correction(db, "laptop", note, write_note(agent, "The port is 81").note)
    assert inbox.count_waiting_messages_in_project(db, user.project_id, "user") == expected_count


def test_a_merged_duplicate_stays_corrected_after_the_merge_is_undone(db, clock, agent, write_note):
    duplicate = write_note(agent, "Note: port is 80.").note
    canonical_note = write_note(agent, "port is 80", src="tool_result").note
    groups = [[duplicate.seq, canonical_note.seq]]
    consolidation.merge_duplicate_groups(db, agent.project_id, groups, clock.now, dry_run=False)
    assert note_records.list_outgoing_edges(db, canonical_note) == [NoteEdge("absorbs", duplicate.id, 1)]
    correction = write_note(agent, "port is 81", edges=build_correction_edges(canonical_note)).note
    assert consolidation.undo_last_consolidation(db, agent.project_id, "", dry_run=False) == 1
    scope = VisibilityScope(agent.project_id, now=clock.now)
    assert note_records.get_latest_revision(db, scope, duplicate) == correction


def test_a_task_embedding_is_attached_to_at_most_three_notes():
    cache = CurrentTaskCache()
    cache.set_current_task(1, np.ones(2, np.int8))
    assert [cache.consume_task_embedding(1) for _ in range(4)] == [b"\1\1"] * 3 + [None]
