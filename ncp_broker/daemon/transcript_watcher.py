"""The watcher of the user's config file, and of the transcripts of open and recently closed chats."""

import asyncio
from pathlib import Path
from typing import override

from ncp_broker.api.broker import Broker
from ncp_broker.chats import chat_records
from ncp_broker.chats.chat_records import Chat
from ncp_broker.daemon.directory_watcher import DirectoryWatcher, find_watchable_directories
from ncp_broker.hook_handling import metadata_updates
from ncp_broker.hosts import transcript_metadata
from ncp_broker.hosts.adapter_registry import HOST_ADAPTERS
from ncp_broker.messaging import deliveries

_CLOSED_CHAT_GRACE_SECONDS = 60  # a host may write its last response as it exits, after its chat has closed


class TranscriptWatcher(DirectoryWatcher):
    """Reads the title, model, token usage and failures of chats from their transcripts as those grow."""

    topics = (chat_records.CHAT_STATE_TOPIC,)
    poll_interval_ms = 200  # this watcher always runs, so the interval is the longest that still seems immediate

    def __init__(self, broker: Broker) -> None:
        super().__init__(broker, broker.options.transcript_recheck_interval_seconds)
        self._config_files = {broker.home.config_file, broker.home.config_file.resolve()}
        self._chat_ids_by_file: dict[Path, list[int]] = {}

    @override
    async def collect_directories(self) -> set[Path]:
        db = self._store.event_loop_reader
        open_chats = chat_records.list_all_open_chats(db)
        closed_chats = chat_records.list_chats_closed_since(db, db.clock() - _CLOSED_CHAT_GRACE_SECONDS)
        chat_ids_by_file: dict[Path, list[int]] = {}
        for chat in open_chats + closed_chats:
            for path in _list_transcript_files(chat):
                chat_ids_by_file.setdefault(path, []).append(chat.id)
        self._changed_paths |= chat_ids_by_file.keys() - self._chat_ids_by_file.keys()
        self._chat_ids_by_file = chat_ids_by_file
        return find_watchable_directories(path.parent for path in (*self._config_files, *chat_ids_by_file))

    @override
    def is_relevant_path(self, path: Path) -> bool:
        return path in self._config_files or any(file.is_relative_to(path) for file in self._chat_ids_by_file)

    @override
    def list_polled_files(self) -> set[Path]:
        # macOS and Windows may report a write only when the file is closed, and a host can keep it open.
        return set(self._chat_ids_by_file)

    @override
    async def process_changes(self, changed_paths: set[Path], *, is_full_scan: bool) -> None:
        if is_full_scan:
            changed_paths = {*self._config_files, *self._chat_ids_by_file}
        if changed_paths & self._config_files:
            await self._broker.presence.close_dead_chats()  # a host may have been turned off
            self._store.change_notifier.publish_topics([deliveries.WAKES_TOPIC])
        for chat_id in {chat_id for path in changed_paths for chat_id in self._chat_ids_by_file.get(path, ())}:
            await self._read_transcript(chat_records.get_chat_by_id(self._store.event_loop_reader, chat_id))

    async def _read_transcript(self, chat: Chat) -> None:
        read_state = transcript_metadata.parse_read_state(chat.transcript_state)
        previous_offsets = dict(read_state.offsets)
        host = HOST_ADAPTERS[chat.host]
        await asyncio.to_thread(
            transcript_metadata.read_new_records, host, Path(chat.transcript), chat.host_chat_id, read_state
        )
        if read_state.offsets != previous_offsets:
            settings = self._broker.load_directory_settings(chat.working_directory)
            await self._store.run_write_transaction(metadata_updates.apply_transcript_state, chat, read_state, settings)


def _list_transcript_files(chat: Chat) -> list[Path]:
    transcript_path = Path(chat.transcript)
    if chat.host not in HOST_ADAPTERS or not transcript_path.is_absolute():
        return []
    return HOST_ADAPTERS[chat.host].list_transcript_files(transcript_path)
