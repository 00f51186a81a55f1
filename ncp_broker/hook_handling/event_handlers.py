"""The effect of each kind of hook event on its chat, and the response to it."""

from collections.abc import Callable
from dataclasses import dataclass

from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat, ChatActivity, ChatIdentity, ChatState
from ncp_broker.coordination import claims, handoffs
from ncp_broker.costs import usage_matching
from ncp_broker.hook_handling import metadata_updates
from ncp_broker.hosts.base import HookEvent, HookEventKind, HookResponse
from ncp_broker.messaging import asks, deliveries, notifications, wakes
from ncp_broker.messaging.inbox import InboxMessage
from ncp_broker.messaging.notifications import NotificationKind
from ncp_broker.messaging.routing import MessageRouter
from ncp_broker.rendering import conflict_messages, hook_messages
from ncp_broker.services import chat_activity, inner_projects, presence
from ncp_broker.settings import Settings
from ncp_broker.store import counters
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.worktree.project_discovery import get_chat_project

# These events do not show that a chat is alive, so they neither refresh its heartbeat nor reopen it.
_PASSIVE_EVENT_KINDS = ("end", "cleared", "wake_signal", "metadata", "idle")
_MESSAGE_SENDING_TOOLS = ("ncp_ask", "ncp_emit_whisper")


def is_noop_event(db: DatabaseConnection, chat: Chat, event: HookEvent) -> bool:
    """Return whether `event` changes nothing and needs no response, like most tool events. It then needs no write."""
    has_recent_heartbeat = presence.has_recent_heartbeat(chat, db.clock())
    if not (has_recent_heartbeat and chat.activity == ChatActivity.WORKING and chat.is_greeted):
        return False
    if event.kind == "before_tool":
        if event.ncp_tool:
            return not chat.requires_approval
        return not notifications.list_pending_notifications(db, chat, NotificationKind.HALT)
    if event.kind == "after_tool":
        return bool(event.ncp_tool) or not notifications.list_pending_notifications(db, chat, NotificationKind.ANNOUNCE)
    return False


@dataclass
class HookEventHandler:
    """Applies one event inside a write transaction."""

    db: DatabaseConnection
    event: HookEvent
    event_time: float
    can_reply: bool  # False if no model will see the response, so that nothing may be recorded as notified
    settings: Settings

    def handle_event(self, identity: ChatIdentity, host_process: str, inbox_socket: str) -> HookResponse:
        """Open or update the chat `identity`, run the handler for the event's kind, and return its response."""
        chat = chat_records.get_chat_by_key(self.db, identity.key) or self._adopt_cleared_chat(identity, host_process)
        is_passive = self.event.kind in _PASSIVE_EVENT_KINDS
        if chat and chat.closed_at and (is_passive or self.event_time < chat.activity_at <= self.db.clock()):
            return HookResponse()  # an event that began before the chat ended must not reopen it
        if not (chat and is_passive):
            chat = presence.record_heartbeat(self.db, identity)
        chat = self._update_host_details(chat, host_process, inbox_socket)
        chat = metadata_updates.save_chat_metadata(self.db, chat, self.event.metadata, self.settings)
        return _HANDLERS_BY_EVENT_KIND[self.event.kind](self, chat) or HookResponse()

    def _adopt_cleared_chat(self, identity: ChatIdentity, host_process: str) -> Chat | None:
        """Give the chat that `/clear` ended the host's new id, so that it keeps its links and messages."""
        if self.event.source != "clear":
            return None
        for chat in chat_records.list_chats_in_host_process(self.db, identity.host, host_process):
            if chat.activity == ChatActivity.CLEARED:
                return chat_records.update_chat(
                    self.db, chat, key=identity.key, title="", task="", transcript_state="{}"
                )
        return None

    def _update_host_details(self, chat: Chat, host_process: str, inbox_socket: str) -> Chat:
        host_process = host_process or chat.host_process
        inbox_socket = inbox_socket or chat.inbox_socket
        transcript = self.event.transcript_path or chat.transcript
        if host_process == chat.host_process and inbox_socket == chat.inbox_socket and transcript == chat.transcript:
            return chat
        self.db.publish_after_commit(chat_records.CHAT_STATE_TOPIC)
        return chat_records.update_chat(
            self.db, chat, host_process=host_process, inbox_socket=inbox_socket, transcript=transcript
        )

    def _set_activity(self, chat: Chat, activity: ChatActivity) -> Chat:
        return chat_activity.set_activity(self.db, chat, activity, self.event_time)

    def _list_messages(
        self, chat: Chat, kind: NotificationKind, *, include_notified: bool = False
    ) -> list[InboxMessage]:
        return notifications.list_pending_notifications(self.db, chat, kind, include_notified=include_notified)

    def _handle_start(self, chat: Chat) -> HookResponse:
        if self.event.source != "compact":
            chat = self._set_activity(chat, ChatActivity.IDLE)
        return self._handle_context_reset(chat)

    def _handle_context_reset(self, chat: Chat) -> HookResponse:
        """Repeat the greeting, the open asks and the announcements, since the model has lost its earlier context."""
        asks.requeue_open_asks(self.db, chat)
        notifications.reset_notifications(self.db, chat, NotificationKind.ANNOUNCE)
        chat = chat_records.update_chat(self.db, chat, is_greeted=False)
        return self._build_context_response(chat, repeat_announcements=True)

    def _handle_prompt(self, chat: Chat) -> HookResponse:
        chat = self._set_activity(chat, ChatActivity.WORKING)
        usage_matching.start_turn(self.db, chat)
        is_automatic_turn = hook_messages.AUTOMATIC_TURN_MARKER in self.event.prompt
        if is_automatic_turn:  # the prompt itself announces the messages
            messages = self._list_messages(chat, NotificationKind.ANNOUNCE)
            notifications.record_notifications(self.db, chat, messages, NotificationKind.ANNOUNCE)
        else:
            wakes.reset_automatic_turn_counts(self.db, chat, self.settings)
        return self._build_context_response(chat, repeat_announcements=not is_automatic_turn)

    def _handle_before_tool(self, chat: Chat) -> HookResponse | None:
        chat = self._set_activity(chat, ChatActivity.WORKING)
        if self.event.ncp_tool:
            is_held = chat.requires_approval and self.event.ncp_tool in _MESSAGE_SENDING_TOOLS
            return HookResponse(user_message=hook_messages.HELD_MESSAGES_NOTICE) if is_held else None
        if self.can_reply and (messages := self._list_messages(chat, NotificationKind.HALT)):
            notifications.record_notifications(
                self.db, chat, messages, NotificationKind.HALT, NotificationKind.ANNOUNCE
            )
            return HookResponse(denial_reason=hook_messages.render_inhibition_denial(messages))
        return None

    def _handle_after_tool(self, chat: Chat) -> HookResponse:
        chat = self._set_activity(chat, ChatActivity.WORKING)
        # The result of an NCP tool already has the unread count.
        return self._build_context_response(chat, announce_messages=not self.event.ncp_tool)

    def _build_context_response(
        self, chat: Chat, *, announce_messages: bool = True, repeat_announcements: bool = False
    ) -> HookResponse:
        """Return the greeting if it is due and the announcement of pending messages, and record both as sent."""
        if not self.can_reply:
            return HookResponse()
        sentences = [] if chat.is_greeted else self._greet_chat(chat)
        if announce_messages:
            messages = self._list_messages(chat, NotificationKind.ANNOUNCE, include_notified=repeat_announcements)
            if messages:
                notifications.record_notifications(self.db, chat, messages, NotificationKind.ANNOUNCE)
                sentences.append(hook_messages.render_pending_messages_notice(messages))
        return HookResponse(context=" ".join(sentences))

    def _greet_chat(self, chat: Chat) -> list[str]:
        peers = MessageRouter(self.db, chat, chat.pipeline, self.settings).list_reachable_peers()
        sentences = [hook_messages.render_greeting(chat, peers)]
        project = get_chat_project(chat.working_directory)
        if inner_paths := inner_projects.list_inner_projects(self.db, project):
            sentences.append(conflict_messages.render_inner_projects_notice(inner_paths))
        if claimed_patterns := claims.list_claimed_patterns(self.db, chat):
            sentences.append(conflict_messages.render_claim_reminder(claimed_patterns))
        available_handoffs = handoffs.list_available_handoffs(self.db, chat, chat.pipeline, self.settings)
        if handoff_ids := [handoff.id for handoff in available_handoffs if not handoff.is_self_named]:
            sentences.append(hook_messages.render_pending_handoffs_notice(handoff_ids))
        chat_records.update_chat(self.db, chat, is_greeted=True)
        return sentences

    def _handle_stop(self, chat: Chat) -> HookResponse:
        """End the turn, or continue it if urgent messages wait and the limit on automatic turns allows."""
        db = self.db
        messages = []
        if self.can_reply:  # a late event may arrive after results that belong to the next turn
            deliveries.acknowledge_shown_deliveries(db, chat)
            messages = self._list_messages(chat, NotificationKind.CONTINUE)
        notifications.record_skipped_asks(db, chat)
        asks.requeue_open_asks(db, chat)  # for the continued turn, or else for the next prompt
        notifications.record_notifications(db, chat, messages, NotificationKind.CONTINUE)
        if not messages:
            self._set_activity(chat, ChatActivity.IDLE)
            return HookResponse()
        if limit_reason := wakes.get_turn_limit_reason(chat, self.settings):
            self._set_activity(chat, ChatActivity.IDLE)
            return HookResponse(user_message=wakes.report_wake_limit(db, chat, limit_reason))
        notifications.record_notifications(db, chat, messages, NotificationKind.WAKE, NotificationKind.ANNOUNCE)
        counters.increment_counter(db, chat.cost_account, "continued_turns")
        chat = chat_records.update_chat(db, chat, automatic_turn_count=chat.automatic_turn_count + 1)
        self._set_activity(chat, ChatActivity.WORKING)
        return HookResponse(turn_prompt=hook_messages.render_automatic_turn_prompt(messages))

    def _handle_wake_signal(self, chat: Chat) -> HookResponse | None:
        """Start a turn if `chat` is being woken. Every chat that watches the signal file gets this event."""
        is_idle = chat.get_state(self.db.clock()) == ChatState.IDLE
        if not (self.can_reply and is_idle and wakes.is_wake_in_progress(self.db, chat)):
            return None
        messages = self._list_messages(chat, NotificationKind.WAKE, include_notified=True)
        if not messages:
            return None
        self._set_activity(chat, ChatActivity.WORKING)
        return HookResponse(turn_prompt=hook_messages.render_automatic_turn_prompt(messages))

    def _handle_waiting(self, chat: Chat) -> None:
        self._set_activity(chat, ChatActivity.WAITING)

    def _handle_working(self, chat: Chat) -> None:
        self._set_activity(chat, ChatActivity.WORKING)

    def _handle_idle(self, chat: Chat) -> None:
        if chat.activity != ChatActivity.BLOCKED:
            self._set_activity(chat, ChatActivity.IDLE)

    def _handle_blocked(self, chat: Chat) -> None:
        metadata_updates.record_turn_failure(self.db, chat, self.event.metadata, self.event_time)

    def _handle_cleared(self, chat: Chat) -> None:
        self._set_activity(chat, ChatActivity.CLEARED)

    def _handle_end(self, chat: Chat) -> None:
        chat = chat_records.update_chat(
            self.db, chat, host_process="", activity=chat.activity or ChatActivity.IDLE, activity_at=self.event_time
        )
        presence.close_chats(self.db, chat)

    def _ignore_event(self, chat: Chat) -> None:
        """Do nothing beyond the metadata update that every event gets."""


_HANDLERS_BY_EVENT_KIND: dict[HookEventKind, Callable[[HookEventHandler, Chat], HookResponse | None]] = {
    "start": HookEventHandler._handle_start,
    "compacted": HookEventHandler._handle_context_reset,
    "prompt": HookEventHandler._handle_prompt,
    "before_tool": HookEventHandler._handle_before_tool,
    "after_tool": HookEventHandler._handle_after_tool,
    "waiting": HookEventHandler._handle_waiting,
    "working": HookEventHandler._handle_working,
    "stop": HookEventHandler._handle_stop,
    "idle": HookEventHandler._handle_idle,
    "blocked": HookEventHandler._handle_blocked,
    "wake_signal": HookEventHandler._handle_wake_signal,
    "metadata": HookEventHandler._ignore_event,
    "subagent_end": HookEventHandler._ignore_event,
    "cleared": HookEventHandler._handle_cleared,
    "end": HookEventHandler._handle_end,
}
