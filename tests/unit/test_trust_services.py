"""Outcomes, calibration and memos."""

import pytest

from ncp_broker.identity import reputation
from ncp_broker.services import memoization
from ncp_broker.services.outcome_recording import OutcomeReport, record_outcome
from ncp_broker.settings import Settings
from ncp_broker.trust import evidence
from ncp_broker.trust.calibration import CalibrationRun
from ncp_broker.trust.memos import NewMemo
from ncp_sidecar.errors import ErrorCode, Refusal
from tests.unit.imported_records import import_edge, import_note

MEMO = NewMemo(signature="key", task="Count the files", result_summary="12", estimated_output_tokens=40)


def list_evidence(db, actor):
    pending_evidence = evidence.list_pending_evidence(db, actor.project_id, "", after_seq=0, limit=10)
    return [(item.author, item.amount) for item in pending_evidence]


def calibrate_project(db, actor, *, dry_run=False):
    run = CalibrationRun(Settings(), actor.project_id, dry_run=dry_run)
    while run.process_next_batch(db):
        pass
    return {change.note_id: change.new_trust for change in run.list_trust_changes()}


@pytest.mark.parametrize(("is_trusted", "expected_amount"), [(False, -1), (True, -5)])
def test_only_a_trusted_actor_can_exceed_a_weight_of_one(db, create_actor, is_trusted, expected_amount):
    actor = create_actor("bob", is_trusted=is_trusted)
    import_note(db, actor.project_id, "c1")

    record_outcome(db, actor, OutcomeReport(success=False, note_ids=["c1", "c1"], weight=5))

    assert list_evidence(db, actor) == [("ada", expected_amount)]


def test_a_models_success_for_its_own_note_counts_once_and_not_for_its_reputation(db, create_actor):
    author = create_actor("ada")
    import_note(db, author.project_id, "c1")

    for _attempt in range(2):
        record_outcome(db, author, OutcomeReport(success=True, note_ids=["c1"]))

    assert list_evidence(db, author) == [(None, 1), (None, 0)]


def test_a_repeated_outcome_id_has_no_effect(db, create_actor):
    actor = create_actor("bob")
    import_note(db, actor.project_id, "c1")
    report = OutcomeReport(success=True, note_ids=["c1"], outcome_id="o1")

    assert record_outcome(db, actor, report) == ("o1", ["c1"], True)
    assert record_outcome(db, actor, report) == ("o1", [], False)


def test_only_a_trusted_actor_can_name_a_note_of_another_pipeline(db, create_actor, location):
    import_note(db, location.project_id, "c1", pipeline_id="build")
    report = OutcomeReport(success=True, note_ids=["c1"])

    assert record_outcome(db, create_actor("program", is_trusted=True), report).note_ids == ["c1"]
    with pytest.raises(Refusal) as error:
        record_outcome(db, create_actor("bob"), report)
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND


def test_a_failure_reaches_causes_and_derived_notes_but_not_verified_ones(db, create_actor):
    actor = create_actor("bob")
    for note_id in ("failed", "cause", "derived"):
        import_note(db, actor.project_id, note_id)
    import_note(db, actor.project_id, "verified", src="user_verified")
    import_edge(db, actor.project_id, "failed", "caused_by", "cause")
    import_edge(db, actor.project_id, "failed", "caused_by", "verified")
    import_edge(db, actor.project_id, "derived", "derived_from", "failed")
    record_outcome(db, actor, OutcomeReport(success=False, note_ids=["failed"]))
    expected_trust = {"failed": 0.45, "derived": 0.45, "cause": 0.525}

    assert calibrate_project(db, actor, dry_run=True) == expected_trust
    assert calibrate_project(db, actor) == expected_trust
    assert calibrate_project(db, actor) == {}
    assert reputation.get_reputation(db, actor.project_id, "ada").observations == 1


def test_a_memo_expires_after_its_maximum_age(db, clock, create_actor):
    actor = create_actor("ada")
    memoization.record_memo(db, actor, MEMO, note_ids=[])

    clock.advance_time(hours=actor.settings.memoization.max_age_hours)
    hit = memoization.look_up_memo(db, actor, MEMO.signature)
    clock.advance_time(seconds=1)
    miss = memoization.look_up_memo(db, actor, MEMO.signature)

    assert hit.memo.result_summary == MEMO.result_summary
    assert miss.memo is None
    assert miss.invalidation_reason
    memoization.count_memo_lookup(db, actor, hit)
    assert memoization.count_memo_lookup(db, actor, miss) == {"hits": 1, "misses": 1, "estimated_tokens_saved": 40}


def test_a_memo_is_invalid_once_a_dependency_is_superseded(db, create_actor):
    actor = create_actor("ada")
    import_note(db, actor.project_id, "old")
    memoization.record_memo(db, actor, MEMO, note_ids=["old"])
    assert memoization.look_up_memo(db, actor, MEMO.signature).note_ids == ["old"]

    import_note(db, actor.project_id, "new")
    import_edge(db, actor.project_id, "new", "supersedes", "old")

    assert memoization.look_up_memo(db, actor, MEMO.signature).memo is None
