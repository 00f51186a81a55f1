"""The job that starts turns in idle chats that have urgent messages."""

import os
import subprocess

import anyio

from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.hosts.setup.file_changes import InstallationRecord
from ncp_broker.messaging import deliveries, notifications, wakes
from ncp_broker.messaging.notifications import NotificationKind
from ncp_broker.os_compat import subprocesses
from ncp_broker.rendering import hook_messages
from ncp_sidecar import wake_pipe
from ncp_sidecar.errors import ErrorCode, Refusal

# Claude Code's inbox socket sends no reply, so only a turn that starts within this time shows that it worked.
_INBOX_TIMEOUT_SECONDS = 5
_COMMAND_TIMEOUT_SECONDS = 20


class WakeDispatcher:
    """Wakes chats by their host's command, their sidecar's pipe, or the signal file that hosts watch.

    A wake is only a hint. Whether or not it works, the messages stay queued until the chat reads them.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._store = broker.store
        self._home = broker.home
        self._home.create_wake_signal_file()

    async def run(self) -> None:
        """Wake each chat as it becomes due, until cancelled."""
        with self._store.change_notifier.subscribe_to_topics(deliveries.WAKES_TOPIC) as change_event:
            await self._store.run_write_transaction(wakes.retry_interrupted_wakes)
            async with anyio.create_task_group() as task_group:
                while True:
                    change_event.clear()
                    for chat in self._list_due_chats():
                        settings = self._broker.load_user_settings()
                        if messages := await self._store.run_write_transaction(wakes.reserve_wake, chat.id, settings):
                            prompt = hook_messages.render_automatic_turn_prompt(messages)
                            task_group.start_soon(self._wake_chat, chat, prompt)
                    await change_event.wait()

    def _list_due_chats(self) -> list[Chat]:
        db = self._store.event_loop_reader
        settings = self._broker.load_user_settings()
        return [
            chat
            for chat in chat_records.list_inactive_chats_with_messages(db)
            if wakes.is_wake_due(db, chat, settings)
            and not settings.hosts.is_disabled(chat.host)
            and not self._has_waiting_request(chat)
        ]

    def _has_waiting_request(self, chat: Chat) -> bool:
        return self._store.change_notifier.has_subscribers(deliveries.get_inbox_topic(chat.id))

    async def _wake_chat(self, chat: Chat, prompt: str) -> None:
        error_message = ""
        is_sent_to_inbox = False
        try:
            if arguments := HOST_ADAPTERS[chat.host].build_wake_arguments(chat.host_chat_id, prompt):
                await self._run_host_command(chat.host, arguments)
            elif self._send_to_inbox(chat, prompt):
                is_sent_to_inbox = True
            else:
                self._touch_signal_file()
        except (OSError, Refusal) as error:  # anyio's TimeoutError is an OSError without a message
            error_message = str(error) or f"`{chat.host}` did not end within {_COMMAND_TIMEOUT_SECONDS} s"
        await self._store.run_write_transaction(wakes.record_wake_result, chat, error_message)
        if is_sent_to_inbox:
            await anyio.sleep(_INBOX_TIMEOUT_SECONDS)
            if self._is_wake_unanswered(chat.id):
                self._touch_signal_file()

    def _send_to_inbox(self, chat: Chat, prompt: str) -> bool:
        """Pass `prompt` to the sidecar that can reach the chat's inbox socket, and return whether there is one."""
        if not chat.inbox_socket:
            return False
        return wake_pipe.write_wake_message(wake_pipe.get_wake_pipe_path(self._home, chat.inbox_socket), prompt)

    def _is_wake_unanswered(self, chat_id: int) -> bool:
        db = self._store.event_loop_reader
        chat = chat_records.get_chat_by_id(db, chat_id)
        if not wakes.is_wake_in_progress(db, chat):
            return False
        return bool(notifications.list_pending_notifications(db, chat, NotificationKind.WAKE, include_notified=True))

    def _touch_signal_file(self) -> None:
        self._home.wake_signal_file.write_text(str(self._store.clock()))

    async def _run_host_command(self, host_name: str, arguments: list[str]) -> None:
        """Run the host with the program and environment that `ncp connect` recorded, not the broker's own."""
        installation = InstallationRecord(self._home).hosts.get(host_name, {})
        environment = {**os.environ, **installation.get("environment", {})}
        program = installation.get("program") or ""
        if not os.access(program, os.X_OK):
            program = subprocesses.find_executable(host_name, environment.get("PATH"))
        if not program:
            raise Refusal(f"`{host_name}` was not found", ErrorCode.HOST_NOT_INSTALLED)
        with anyio.fail_after(_COMMAND_TIMEOUT_SECONDS):
            # No stream is a pipe, because the command's children could hold one open after it exits.
            process = await anyio.run_process(
                subprocesses.build_command(program, arguments),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=False,
            )
        if process.returncode:
            raise Refusal(f"`{host_name}` exited with status {process.returncode}", ErrorCode.HOST_FAILED)
