"""The path of one hook event: find its chat, apply the event, and check its tool call for edit conflicts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from ncp_broker.chats import chat_records, process_identity, subagent_calls
from ncp_broker.chats.chat_records import Chat, ChatIdentity
from ncp_broker.hook_handling import event_handlers
from ncp_broker.hook_handling.edit_conflicts import EditConflictChecker
from ncp_broker.hosts.base import HookEvent, HookResponse, HostAdapter
from ncp_broker.messaging import deliveries
from ncp_broker.services import call_attribution, presence
from ncp_broker.services.call_attribution import CallAttributor
from ncp_broker.services.chat_location import ChatLocator, DirectoryReport
from ncp_broker.services.name_authorization import RESERVED_AGENT_NAMES
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.services.project_resolution import ProjectLocation, resolve_project_location
from ncp_broker.services.token_usage import TokenUsageBuffer
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.database import Store
from ncp_sidecar.hook import HOOK_TIMEOUT_SECONDS

# The other events come from timers and watchers, or after the chat's last step.
_LOCATING_EVENT_KINDS = ("start", "compacted", "prompt", "before_tool", "after_tool", "stop")


@dataclass(frozen=True, slots=True)
class HookInvocation:
    """One run of `ncp-hook`: the parsed event, and what the hook's process knew from its environment."""

    host: HostAdapter
    event: HookEvent
    started_at: float
    is_late: bool = False  # the hook exited before this request was sent
    host_pid: int = 0  # the host's process, or a descendant of it
    agent_name: str = ""
    pipeline: str = ""
    project_directory: str = ""  # preferred to the event's working directory
    inbox_socket: str = ""

    @property
    def chat_key(self) -> str:
        """The key of the event's chat. For a subagent's event, that is the parent."""
        return call_attribution.build_chat_key(self.host, self.event.session_id)

    @property
    def subagent_key(self) -> str:
        """The key of the subagent's chat, or '' if the event is not a subagent's."""
        subagent_id = self.event.subagent_id
        return call_attribution.build_subagent_key(self.chat_key, subagent_id) if subagent_id else ""

    def is_running(self, now: float) -> bool:
        """Return whether the hook still waits for the response. If not, nothing may be recorded as notified."""
        return not self.is_late and abs(now - self.started_at) < HOOK_TIMEOUT_SECONDS


@dataclass(frozen=True)
class HookProcessor:
    """Handles the hook events of all hosts. `load_directory_settings` takes the URI of a working directory."""

    store: Store
    presence_tracker: PresenceTracker
    call_attributor: CallAttributor
    chat_locator: ChatLocator
    edit_conflict_checker: EditConflictChecker
    token_usage_buffer: TokenUsageBuffer
    load_directory_settings: Callable[[str], Settings]

    async def process_event(self, invocation: HookInvocation) -> HookResponse:
        """Apply the event of `invocation`, and return the response for its host."""
        if invocation.subagent_key:
            await self._apply_subagent_event(invocation)
            response = HookResponse()
        else:
            response = await self._apply_chat_event(invocation)
        if invocation.event.kind in _LOCATING_EVENT_KINDS:
            await self._record_directory(invocation)
        if response.denial_reason or not (invocation.event.files or invocation.event.command):
            return response
        return await self._check_edit_conflicts(invocation, response)

    def record_token_usage(self, invocation: HookInvocation, response: HookResponse) -> None:
        """Charge the parts of `response` that a model reads to the event's chat."""
        if chat := chat_records.get_chat_by_key(self.store.event_loop_reader, invocation.chat_key):
            model_text = response.context + response.denial_reason + response.turn_prompt
            self.token_usage_buffer.record_text(chat.cost_account, "hook_tokens", model_text)

    async def _record_directory(self, invocation: HookInvocation) -> None:
        chat_key = invocation.subagent_key or invocation.chat_key
        report = DirectoryReport(chat_key, invocation.event.cwd, invocation.started_at, invocation.is_late)
        await self.chat_locator.record_directory(report, parent_key=invocation.chat_key)

    async def _apply_chat_event(self, invocation: HookInvocation) -> HookResponse:
        event = invocation.event
        chat_key = invocation.chat_key
        if event.kind == "before_tool" and event.ncp_tool:
            self.call_attributor.register_expected_call(_get_call_id(invocation), chat_key)
        chat = chat_records.get_chat_by_key(self.store.event_loop_reader, chat_key)
        if chat and event_handlers.is_noop_event(self.store.event_loop_reader, chat, event):
            return HookResponse()
        identity = await self._resolve_identity(invocation, chat)
        if not identity:
            return HookResponse()
        if event.kind == "start" or not chat:  # its greeting will list the work that stopped chats have left
            with anyio.move_on_after(HOOK_TIMEOUT_SECONDS / 2):
                await self.edit_conflict_checker.tool_call_tracker.resolve_edits_of_stopped_chats(identity.project)
        host_process = process_identity.find_host_process(invocation.host_pid)
        settings = self.load_directory_settings(identity.working_directory)

        def apply_event(db: DatabaseConnection) -> HookResponse:
            # Checked on the writer thread, since the hook may time out while the transaction is queued.
            is_running = invocation.is_running(db.clock())
            can_reply = is_running and event.name not in invocation.host.events_without_model_output
            handler = event_handlers.HookEventHandler(db, event, invocation.started_at, can_reply, settings)
            return handler.handle_event(identity, host_process, invocation.inbox_socket)

        return await self.store.run_write_transaction(apply_event)

    async def _apply_subagent_event(self, invocation: HookInvocation) -> None:
        """Refresh the heartbeats of the subagent and its parent. Nothing else of the parent changes."""
        event = invocation.event
        subagent_key = invocation.subagent_key
        chats = [self._find_open_chat(invocation.chat_key), self._find_open_chat(subagent_key)]
        for chat in filter(None, chats):
            if event.kind == "subagent_end" and chat.key == subagent_key:
                await self.store.run_write_transaction(_close_subagent_chat, chat)
            elif not presence.has_recent_heartbeat(chat, self.store.clock()):
                await self.store.run_write_transaction(chat_records.update_chat, chat, last_seen_at=self.store.clock())
        if event.kind == "before_tool" and event.ncp_tool and event.call_id:
            call_id = call_attribution.sanitize_host_id(event.call_id)
            await self.store.run_write_transaction(subagent_calls.record_subagent_call, call_id, subagent_key)

    async def _check_edit_conflicts(self, invocation: HookInvocation, response: HookResponse) -> HookResponse:
        """Return `response` with any denial or warning about the files that the event's tool call changes."""
        chat = self._find_open_chat(invocation.subagent_key) or self._find_open_chat(invocation.chat_key)
        if not chat:
            return response
        event = invocation.event
        is_running = invocation.is_running(self.store.clock())
        if event.kind == "before_tool":
            conflict_response = await self.edit_conflict_checker.check_before_tool(
                chat, event, can_deny=is_running, can_add_context=invocation.host.can_add_context_before_tool
            )
        else:
            conflict_response = await self.edit_conflict_checker.check_after_tool(
                chat, event, can_add_context=is_running
            )
        context = f"{response.context} {conflict_response.context}".strip()
        return replace(response, denial_reason=conflict_response.denial_reason, context=context)

    def _find_open_chat(self, chat_key: str) -> Chat | None:
        chat = chat_records.get_chat_by_key(self.store.event_loop_reader, chat_key) if chat_key else None
        return chat if chat and not chat.closed_at else None

    async def _resolve_identity(self, invocation: HookInvocation, chat: Chat | None) -> ChatIdentity | None:
        """Return the identity of the event's chat, or None if it has no project or a reserved name.

        A known chat keeps its project wherever its shell moves, until it is closed and then restarted.
        """
        if chat and not (chat.closed_at and invocation.event.source):
            return ChatIdentity(chat.key, chat.project, chat.working_directory, chat.agent, chat.pipeline, chat.host)
        location = await self._resolve_location(invocation)
        agent_name = chat_records.sanitize_agent_name(invocation.agent_name or invocation.host.name)
        if not location.project or agent_name.lower() in RESERVED_AGENT_NAMES:
            return None
        await self.presence_tracker.close_dead_chats(location.project_id)
        return ChatIdentity(
            key=invocation.chat_key,
            project=location.project_id,
            working_directory=location.working_directory,
            agent=agent_name,
            pipeline=invocation.pipeline,
            host=invocation.host.name,
        )

    async def _resolve_location(self, invocation: HookInvocation) -> ProjectLocation:
        working_directory = Path(invocation.event.cwd)
        directory = Path(invocation.project_directory or working_directory)
        if not directory.is_dir():  # the host was started in a worktree that has been removed
            directory = working_directory
        location = await resolve_project_location(self.store, directory.as_uri() if directory.is_absolute() else "")
        if not location.project and working_directory.is_absolute():
            return await resolve_project_location(self.store, working_directory.as_uri())
        return location


def _get_call_id(invocation: HookInvocation) -> str:
    if invocation.event.call_id:
        return invocation.event.call_id
    host_process = process_identity.find_host_process(invocation.host_pid)
    return call_attribution.build_fallback_call_id(invocation.host, host_process)


def _close_subagent_chat(db: DatabaseConnection, chat: Chat) -> None:
    deliveries.acknowledge_shown_deliveries(db, chat)
    presence.close_chats(db, chat)
