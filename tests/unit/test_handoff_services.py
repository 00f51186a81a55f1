"""Writing handoffs, taking work over, and headless runs."""

from dataclasses import replace

import pytest

from ncp_broker.coordination import claims, handoffs
from ncp_broker.coordination.handoffs import HandoffState
from ncp_broker.messaging import inbox
from ncp_broker.messaging.messages import WAKE_URGENCY_THRESHOLD
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.services import claiming, handoff_writing, headless_runs, message_sending, presence, takeover
from ncp_broker.services.claiming import ClaimRequest
from ncp_broker.services.headless_runs import HeadlessRun, RunReport, RunResult
from ncp_broker.services.message_sending import MessageOptions
from ncp_broker.settings import Settings
from ncp_sidecar import nmp
from ncp_sidecar.errors import ErrorCode, Refusal

REPORT = RunReport("Done.", token_count=2)


@pytest.fixture
def author(create_actor):
    return create_actor("author")


@pytest.fixture
def successor(create_actor):
    return create_actor("successor")


@pytest.fixture
def run(location):
    """Return a run with an unknown process, which never counts as ended."""
    return HeadlessRun(process="", project_id=location.project_id, pipeline="", settings=Settings())


def claim_path(db, actor, path):
    claiming.grant_claims(db, actor, ClaimRequest(claiming.resolve_claim_targets(actor.location, [path])))


def write_handoff(db, actor, recipient="", **options):
    body = handoff_writing.build_handoff_body("goal: finish the parser", recipient)
    message = message_sending.prepare_message(actor, "handoff", body, MessageOptions(**options))
    return handoff_writing.write_handoff(db, actor, message)


def list_openable_ids(db, actor):
    return [handoff.id for handoff in takeover.list_openable_handoffs(db, actor)]


@pytest.mark.parametrize("recipient", ["", "*"])
def test_unaddressed_handoff_is_listed_for_other_chats_until_it_is_too_old(db, clock, author, successor, recipient):
    result = write_handoff(db, author, recipient)
    assert result.whisper is None
    assert list_openable_ids(db, author) == []
    assert list_openable_ids(db, successor) == [result.message_id]
    clock.advance_time(seconds=handoffs.HANDOFF_AVAILABILITY_SECONDS)
    assert list_openable_ids(db, successor) == []


def test_addressed_handoff_is_urgent_and_private(db, author, successor, create_actor):
    message_id = write_handoff(db, author, "successor").message_id
    assert inbox.get_visible_message(db, successor.chat, message_id).body.signals.urgency == WAKE_URGENCY_THRESHOLD
    with pytest.raises(Refusal) as error:
        takeover.open_handoff(db, create_actor("other"), message_id)
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND


def test_hostile_handoff_is_not_recorded(db, author):
    result = write_handoff(db, author, max_trust_level=nmp.TrustLevel.HOSTILE)
    assert result.whisper.status == SendStatus.HOSTILE
    assert handoffs.get_handoff(db, result.message_id) is None


def test_active_author_keeps_claims_made_after_handoff(db, clock, author, successor):
    claim_path(db, author, "before.py")
    message_id = write_handoff(db, author).message_id
    clock.advance_time(seconds=1)
    claim_path(db, author, "after.py")
    result = takeover.open_handoff(db, successor, "author")
    assert result.message_id == message_id
    assert result.transferred_work.claimed_patterns == ["before.py"]
    assert claims.list_claimed_patterns(db, author.chat) == ["after.py"]


def test_taken_handoff_passes_on_only_after_assignee_stops(db, author, successor, create_actor):
    claim_path(db, author, "a.py")
    message_id = write_handoff(db, author).message_id
    takeover.open_handoff(db, successor, message_id)
    other = create_actor("other")
    assert takeover.open_handoff(db, other, message_id).assignee_id == successor.chat.id
    presence.close_chats(db, successor.chat)
    result = takeover.open_handoff(db, other, message_id)
    assert result.assignee_id == other.chat.id
    assert result.transferred_work.claimed_patterns == ["a.py"]


def test_author_does_not_take_own_handoff(db, author):
    message_id = write_handoff(db, author).message_id
    assert takeover.open_handoff(db, author, message_id).assignee_id is None
    assert handoffs.get_handoff(db, message_id).is_waiting


def test_automatic_handoff_transfers_work_once_after_chat_stops(db, author, successor, create_actor):
    claim_path(db, author, "a.py")
    assert takeover.open_handoff(db, successor, author.chat.address).assignee_id is None
    presence.close_chats(db, author.chat)
    assert [handoff.state for handoff in takeover.list_openable_handoffs(db, successor)] == [HandoffState.CLOSED]
    assert takeover.open_handoff(db, successor, author.chat.address).transferred_work.claimed_patterns == ["a.py"]
    assert takeover.open_handoff(db, create_actor("other"), author.chat.address).assignee_id == successor.chat.id


def test_chat_in_other_pipeline_is_not_found(db, create_actor):
    author = create_actor("author", pipeline="first")
    with pytest.raises(Refusal) as error:
        takeover.open_handoff(db, create_actor("successor", pipeline="second"), author.chat.address)
    assert error.value.code == ErrorCode.RECORD_NOT_FOUND


def test_successful_run_completes_only_opened_assignments(db, author, create_actor, run):
    opened_id = write_handoff(db, author, "gemini").message_id
    unopened_id = write_handoff(db, author).message_id
    assert headless_runs.start_run(db, run, "gemini") == [opened_id, unopened_id]
    worker = create_actor("gemini")
    assert list_openable_ids(db, worker) == []
    takeover.open_handoff(db, worker, opened_id)

    result = headless_runs.finish_run(db, run, REPORT, succeeded=True)
    assert result == RunResult([opened_id], [unopened_id], [author.chat.address])
    assert list_openable_ids(db, worker) == [unopened_id]
    author_messages = inbox.list_waiting_messages(db, author.chat, "", 10)
    assert [message.ref for message in author_messages if message.type == "share"] == [opened_id]


def test_failed_run_requeues_opened_assignment(db, author, create_actor, run):
    message_id = write_handoff(db, author, "gemini").message_id
    headless_runs.start_run(db, run, "gemini")
    takeover.open_handoff(db, create_actor("gemini"), message_id)
    assert headless_runs.finish_run(db, run, REPORT, succeeded=False) == RunResult([], [message_id], [])
    assert headless_runs.start_run(db, run, "gemini") == [message_id]


def test_report_goes_once_to_named_recipient(db, author, create_actor, run):
    run = replace(run, report_recipient="user")
    write_handoff(db, author)
    write_handoff(db, author)
    worker = create_actor("gemini")
    for message_id in headless_runs.start_run(db, run, "gemini"):
        takeover.open_handoff(db, worker, message_id)
    assert headless_runs.finish_run(db, run, REPORT, succeeded=True).report_recipients == ["user"]
