"""The effect of hook events and transcript metadata on a chat."""

import pytest

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import ChatActivity, ChatIdentity
from ncp_broker.hook_handling import metadata_updates
from ncp_broker.hook_handling.event_handlers import HookEventHandler, is_noop_event
from ncp_broker.hook_handling.hook_processor import HookInvocation
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.base import HookEvent
from ncp_broker.hosts.chat_metadata import ChatMetadata, TranscriptReadState
from ncp_broker.settings import Settings
from ncp_sidecar.hook import HOOK_TIMEOUT_SECONDS


@pytest.fixture
def send_event(db, clock, location):
    """Return a function that applies an event one second later, and returns the response and the event's chat."""

    def send_event(kind, *, session_id="one", can_reply=True, age_seconds=0, **event_fields):
        clock.advance_time(seconds=1)
        key = f"claude:{session_id}"
        identity = ChatIdentity(key, location.project_id, location.working_directory, "claude", host="claude")
        event = HookEvent(kind, kind, session_id, **event_fields)
        handler = HookEventHandler(db, event, clock() - age_seconds, can_reply, Settings())
        response = handler.handle_event(identity, "host-process", "")
        return response, chat_records.get_chat_by_key(db, key)

    return send_event


def test_the_greeting_is_sent_once_and_again_after_compaction(send_event):
    response, chat = send_event("start")
    assert chat.address in response.context
    response, _chat = send_event("prompt")
    assert not response.context
    response, chat = send_event("compacted")
    assert chat.address in response.context
    assert chat.activity == ChatActivity.WORKING


def test_a_late_event_leaves_the_greeting_for_the_next_one(send_event):
    response, chat = send_event("start", can_reply=False)
    assert not response.context
    assert not chat.is_greeted
    response, chat = send_event("prompt")
    assert chat.address in response.context


def test_only_an_event_that_began_after_the_end_reopens_a_chat(send_event):
    send_event("start")
    send_event("end")
    for kind, age_seconds in (("idle", 0), ("after_tool", 60)):
        _response, chat = send_event(kind, age_seconds=age_seconds)
        assert chat.closed_at
    _response, chat = send_event("prompt")
    assert not chat.closed_at


def test_a_cleared_chat_continues_under_the_new_session_id(send_event):
    send_event("start", metadata=ChatMetadata(title="Old title"))
    _response, cleared_chat = send_event("cleared")
    _response, chat = send_event("start", session_id="two", source="clear")
    assert chat.id == cleared_chat.id
    assert chat.title == ""


def test_an_idle_event_does_not_unblock_a_chat(send_event):
    send_event("blocked", metadata=ChatMetadata(block_reason="it lost its login"))
    _response, chat = send_event("idle")
    assert chat.activity == ChatActivity.BLOCKED


def test_a_failure_without_a_block_reason_leaves_the_chat_idle(send_event):
    send_event("prompt")
    _response, chat = send_event("blocked")
    assert chat.activity == ChatActivity.IDLE


def test_a_tool_event_needs_a_write_only_when_the_heartbeat_is_old(db, clock, send_event):
    _response, chat = send_event("prompt")
    event = HookEvent("before_tool", "PreToolUse", "one")
    assert is_noop_event(db, chat, event)
    clock.advance_time(hours=1)
    assert not is_noop_event(db, chat, event)


def test_a_transcript_read_is_discarded_if_the_chat_was_cleared_meanwhile(db, create_chat):
    chat = create_chat("ada")
    chat_records.update_chat(db, chat, key="test:cleared")
    metadata_updates.apply_transcript_state(db, chat, TranscriptReadState(ChatMetadata(title="Stale")), Settings())
    assert chat_records.get_chat_by_id(db, chat.id).title == ""


def test_a_hook_stops_running_at_its_timeout():
    invocation = HookInvocation(HOST_ADAPTERS["claude"], HookEvent("stop", "Stop", "one"), started_at=100)
    assert invocation.is_running(now=100)
    assert not invocation.is_running(now=100 + 2 * HOOK_TIMEOUT_SECONDS)
