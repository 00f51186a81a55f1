"""The services for whispers, asks, approval, chat links and chat settings."""

from dataclasses import replace

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_links import ChatLinks
from ncp_broker.chats.chat_records import ChatActivity, ChatState
from ncp_broker.messaging import asks, deadlines, held_messages, inbox, message_signatures, messages, wakes
from ncp_broker.messaging.asks import AskOutcome
from ncp_broker.messaging.sending import SendStatus
from ncp_broker.services import (
    asking,
    chat_activity,
    chat_linking,
    chat_lookup,
    chat_settings,
    message_approval,
    message_sending,
    presence,
)
from ncp_broker.services.chat_activity import BlockReason
from ncp_broker.services.chat_settings import ChatSettingsUpdate
from ncp_broker.services.message_sending import MessageOptions
from ncp_sidecar import nmp
from ncp_sidecar.errors import ErrorCode, Refusal


@pytest.fixture
def sender(create_actor):
    return create_actor("sender")


@pytest.fixture
def recipient(create_actor):
    return create_actor("recipient", host="codex")


def prepare_message(actor, message_type, target, **options):
    body = messages.build_message_body(message_type, target, "text")
    return message_sending.prepare_message(actor, message_type, body, MessageOptions(**options))


def send_whisper(db, actor, target, **options):
    return message_sending.send_whisper(db, actor, prepare_message(actor, "share", target, **options))


def send_ask(db, actor, target):
    return asking.send_ask(db, actor, replace(prepare_message(actor, "ask", target), detail="question")).id


def send_reply(db, actor, ask_id, detail="answered", **options):
    return asking.send_reply(
        db, actor, replace(prepare_message(actor, "answer", "", ref=ask_id, **options), detail=detail)
    )


def get_outcome(db, ask_id):
    (ask,) = asks.list_asks_by_id(db, ask_id)
    return ask.outcome


def read_inbox(db, chat):
    return inbox.list_waiting_messages(db, chat, "", 100)


def require_approval(db, actor):
    chat_settings.update_chat_settings(db, actor.chat, ChatSettingsUpdate(requires_approval=True), actor.settings)


def get_error_code(function, *arguments):
    with pytest.raises(Refusal) as raised:
        function(*arguments)
    return raised.value.code


def test_alert_is_urgent_unless_the_sender_sets_its_urgency(sender):
    assert prepare_message(sender, "alert", "*").body.signals.urgency >= messages.WAKE_URGENCY_THRESHOLD
    assert prepare_message(sender, "alert", "*", signals={"urgency": 0.1}).body.signals.urgency == 0.1


@pytest.mark.parametrize(("message_type", "expected_label"), [("share", "share codex"), ("answer", "answer ")])
def test_signed_label_keeps_its_stored_format(message_type, expected_label):
    content = message_signatures.build_signed_content(
        author="claude", message_type=message_type, target="Codex", text="text", pipeline=""
    )
    assert content.label == expected_label


def test_whisper_to_an_absent_name_waits_for_a_chat_of_that_name(db, sender, recipient, create_chat):
    whisper = send_whisper(db, sender, "latecomer")

    assert whisper.reached_chats == []
    assert whisper.reachable_peers == [recipient.chat]
    assert [message.id for message in read_inbox(db, create_chat("latecomer"))] == [whisper.message_id]


def test_hostile_whisper_reaches_only_the_user(db, sender, recipient):
    whisper = send_whisper(db, sender, "recipient", max_trust_level=nmp.TrustLevel.HOSTILE)

    assert whisper.status == SendStatus.HOSTILE
    assert read_inbox(db, recipient.chat) == []
    assert len(read_inbox(db, chat_records.get_or_create_user_chat(db, sender.project_id))) == 1


def test_reply_chain_stops_at_its_step_limit(db, sender, recipient):
    ref = None
    for _ in range(sender.settings.mail.chain_steps):
        ref = send_whisper(db, sender, "recipient", ref=ref).message_id

    status = send_whisper(db, recipient, "sender", ref=ref).status

    assert get_error_code(message_sending.check_send_status, status) == ErrorCode.CHAIN_BUDGET_EXHAUSTED


@pytest.mark.parametrize("outcome", asks.REPLY_OUTCOMES)
def test_reply_ends_its_ask_once(db, sender, recipient, outcome):
    ask_id = send_ask(db, sender, "recipient")
    assert not asking.should_stop_waiting(db, sender.chat, ask_id)

    assert send_reply(db, recipient, ask_id, outcome.value).outcome == outcome

    assert asking.should_stop_waiting(db, sender.chat, ask_id)
    assert read_inbox(db, recipient.chat) == []
    assert get_error_code(send_reply, db, recipient, ask_id) == ErrorCode.ASK_ENDED


def test_only_the_recipient_can_reply(db, sender, recipient, create_actor):
    ask_id = send_ask(db, sender, "recipient")
    assert get_error_code(send_reply, db, create_actor("bystander"), ask_id) == ErrorCode.RECORD_NOT_FOUND


def test_hostile_reply_refuses_the_ask(db, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")

    reply = send_reply(db, recipient, ask_id, max_trust_level=nmp.TrustLevel.HOSTILE)

    assert reply.outcome == AskOutcome.REFUSED
    assert [message.sender for message in read_inbox(db, sender.chat)] == [chat_records.SYSTEM_AGENT_NAME]


def test_asker_stops_waiting_when_it_is_asked_back(db, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")
    send_ask(db, recipient, "sender")
    assert asking.should_stop_waiting(db, sender.chat, ask_id)


def test_unanswered_ask_expires_at_its_deadline(db, clock, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")

    clock.advance_time(hours=sender.settings.mail.ask_hours, seconds=-1)
    deadlines.process_message_deadlines(db)
    assert get_outcome(db, ask_id) is None

    clock.advance_time(seconds=1)
    deadlines.process_message_deadlines(db)
    assert get_outcome(db, ask_id) == AskOutcome.EXPIRED


def test_ask_to_a_closed_chat_ends_after_a_timeout(db, clock, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")
    presence.close_chats(db, recipient.chat)
    assert deadlines.get_next_message_deadline(db) == clock() + asks.CLOSED_RECIPIENT_TIMEOUT_SECONDS

    clock.advance_time(seconds=asks.CLOSED_RECIPIENT_TIMEOUT_SECONDS)
    deadlines.process_message_deadlines(db)

    assert get_outcome(db, ask_id) == AskOutcome.GONE


def test_blocked_chat_takes_no_asks_until_its_limit_resets(db, clock, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")

    chat_activity.set_activity(db, recipient.chat, ChatActivity.BLOCKED, clock(), BlockReason("limit", clock() + 60))

    assert get_outcome(db, ask_id) == AskOutcome.BLOCKED
    assert get_error_code(send_ask, db, sender, "recipient") == ErrorCode.RECIPIENT_BLOCKED
    clock.advance_time(seconds=60)
    assert get_outcome(db, send_ask(db, sender, "recipient")) is None


def test_older_activity_does_not_replace_a_newer_one(db, clock, recipient):
    chat = chat_activity.set_activity(db, recipient.chat, ChatActivity.IDLE, clock())
    chat = chat_activity.set_activity(db, chat, ChatActivity.WORKING, clock() - 1)
    assert chat.get_state(clock()) == ChatState.IDLE


def test_idle_chat_is_woken_once_for_an_ask(db, clock, sender, recipient):
    settings = recipient.settings
    chat = chat_settings.update_chat_settings(db, recipient.chat, ChatSettingsUpdate(may_wake=True), settings)
    chat_activity.set_activity(db, chat, ChatActivity.IDLE, clock())
    clock.advance_time(seconds=1)
    ask_id = send_ask(db, sender, "recipient")

    assert [message.id for message in wakes.reserve_wake(db, chat.id, settings)] == [ask_id]
    clock.advance_time(seconds=60)
    assert wakes.reserve_wake(db, chat.id, settings) == []


def test_held_whisper_is_delivered_only_after_approval(db, sender, recipient):
    require_approval(db, sender)
    whisper = send_whisper(db, sender, "recipient")
    assert whisper.status == SendStatus.HELD
    assert read_inbox(db, recipient.chat) == []

    message_approval.allow_message(db, whisper.message_id, sender.settings)

    assert [message.id for message in read_inbox(db, recipient.chat)] == [whisper.message_id]
    assert deadlines.get_next_message_deadline(db) is None


def test_whisper_to_the_user_is_never_held(db, sender):
    require_approval(db, sender)
    assert send_whisper(db, sender, "user").status == SendStatus.QUEUED


def test_denied_ask_is_refused(db, sender, recipient):
    require_approval(db, sender)
    ask_id = send_ask(db, sender, "recipient")

    message_approval.deny_message(db, ask_id)

    assert get_outcome(db, ask_id) == AskOutcome.REFUSED
    assert read_inbox(db, recipient.chat) == []


def test_overdue_hold_cannot_be_approved(db, clock, sender, recipient):
    require_approval(db, sender)
    message_id = send_whisper(db, sender, "recipient").message_id
    clock.advance_time(seconds=sender.settings.mail.hold_seconds)

    assert get_error_code(message_approval.allow_message, db, message_id, sender.settings) == ErrorCode.RECORD_NOT_FOUND
    deadlines.process_message_deadlines(db)
    assert [notice.ref for notice in read_inbox(db, sender.chat)] == [message_id]


def test_hanging_up_ends_asks_and_held_messages_until_the_user_links_again(db, sender, recipient):
    ask_id = send_ask(db, sender, "recipient")
    require_approval(db, sender)
    send_whisper(db, sender, "recipient")

    chat_linking.hang_up_peer(db, recipient, "sender")

    assert get_outcome(db, ask_id) == AskOutcome.REFUSED
    assert held_messages.list_held_messages(db) == []
    assert get_error_code(send_whisper, db, recipient, "sender") == ErrorCode.NO_LINE
    chat_linking.link_chats(db, sender.project_id, "sender", "recipient")
    assert send_whisper(db, recipient, "sender").status == SendStatus.QUEUED


def test_link_expires_a_day_after_its_peer_closes(db, clock, sender, recipient):
    chat_linking.link_chats(db, sender.project_id, "sender", "recipient")
    presence.close_chats(db, recipient.chat)
    links = ChatLinks(db, sender.chat, sender.settings)

    clock.advance_time(hours=24)
    assert len(links.list_linked_chats()) == 1
    clock.advance_time(seconds=1)
    assert links.list_linked_chats() == []


def test_unlinking_all_chats_reports_each_pair_once(db, sender, recipient, create_chat):
    create_chat("third")
    assert len(chat_linking.unlink_all_chats(db, sender.settings)) == 3
    assert chat_linking.unlink_all_chats(db, sender.settings) == []


@pytest.mark.parametrize(
    ("peer_name", "expected_code"),
    [
        (None, ErrorCode.MISSING_ARGUMENT),
        ("SENDER", ErrorCode.INVALID_ARGUMENT),
        ("absent", ErrorCode.CHAT_NOT_FOUND),
        ("twin", ErrorCode.AMBIGUOUS_NAME),
    ],
)
def test_link_needs_two_distinct_unambiguous_chats(db, sender, create_chat, peer_name, expected_code):
    create_chat("twin")
    create_chat("twin")
    assert get_error_code(chat_linking.link_chats, db, sender.project_id, "sender", peer_name) == expected_code


def test_local_chat_takes_precedence_over_a_remote_one_of_the_same_name(db, create_chat):
    chat_records.update_chat(db, create_chat("twin"), machine="laptop")
    local_chat = create_chat("twin")
    assert chat_lookup.resolve_chat_name(db, "twin", local_chat.project) == local_chat


def test_chat_is_notified_only_when_its_role_changes(db, recipient):
    update = ChatSettingsUpdate(role="worker")
    chat = chat_settings.update_chat_settings(db, recipient.chat, update, recipient.settings)
    chat_settings.update_chat_settings(db, chat, update, recipient.settings)
    assert len(read_inbox(db, chat)) == 1


def test_wake_setting_is_refused_for_a_remote_chat_and_for_a_host_without_wakes(db, sender, recipient):
    remote_chat = chat_records.update_chat(db, recipient.chat, machine="laptop")

    def enable_wakes(chat):
        chat_settings.update_chat_settings(db, chat, ChatSettingsUpdate(may_wake=True), sender.settings)

    assert get_error_code(enable_wakes, remote_chat) == ErrorCode.NOT_PERMITTED
    assert get_error_code(enable_wakes, sender.chat) == ErrorCode.INVALID_ARGUMENT
