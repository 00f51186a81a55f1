"""The state that all requests of one broker share."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ncp_broker import settings
from ncp_broker.api.broker_options import BrokerOptions
from ncp_broker.api.dashboard_auth import DashboardAuthenticator
from ncp_broker.embedding import task_embeddings
from ncp_broker.embedding.embedder import Embedder
from ncp_broker.hook_handling.edit_conflicts import EditConflictChecker
from ncp_broker.hook_handling.hook_processor import HookProcessor
from ncp_broker.search.note_search import NoteSearcher
from ncp_broker.services.call_attribution import CallAttributor
from ncp_broker.services.chat_location import ChatLocator
from ncp_broker.services.presence import PresenceTracker
from ncp_broker.services.token_usage import TokenUsageBuffer
from ncp_broker.settings import LoadedConfig, Settings
from ncp_broker.sources.index_manager import TranscriptIndexManager
from ncp_broker.store.database import Store
from ncp_broker.sync.replication_dependencies import ReplicationDependencies
from ncp_broker.sync.replication_manager import ReplicationManager
from ncp_broker.worktree.project_discovery import Project, convert_uri_to_path, find_project_cached
from ncp_broker.worktree.stat_signature import read_stat_signature
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths

THREAD_OFFLOAD_CHARACTERS = 8192  # a shorter text takes less time to process than a switch to a thread

_MAX_CHECKED_CHATS = 2000


class Broker[OperationT = Any]:
    """The store, the caches and the long-lived workers of one broker process.

    The type of `operations` is a parameter, because the definition of `Operation` depends on this class.
    """

    def __init__(self, home: HomePaths, operations: Mapping[str, OperationT], options: BrokerOptions) -> None:
        self.home = home
        self.operations = operations
        self.options = options
        self.started_at = self.last_request_at = time.monotonic()
        self.store = Store(home, options.clock, options.store_busy_timeout_seconds)
        self._user_config = self.load_config()
        self.presence = PresenceTracker(self.store, self.load_user_settings)
        self.call_attributor = CallAttributor(self.store.event_loop_reader, self.presence)
        self.chats_checked_for_earlier_projects = LRUCache[int, int](_MAX_CHECKED_CHATS)  # chat id to project id
        self.chat_locator = ChatLocator(self.store)
        self.token_usage_buffer = TokenUsageBuffer(self.store)
        self.edit_conflict_checker = EditConflictChecker(self.store, self.presence)
        self.hook_processor = HookProcessor(
            store=self.store,
            presence_tracker=self.presence,
            call_attributor=self.call_attributor,
            chat_locator=self.chat_locator,
            edit_conflict_checker=self.edit_conflict_checker,
            token_usage_buffer=self.token_usage_buffer,
            load_directory_settings=self.load_directory_settings,
        )
        self.dashboard_authenticator = DashboardAuthenticator(home.dashboard_file, options.clock)
        self.transcript_index_manager = TranscriptIndexManager(home.transcript_index_directory)
        self.embedder = Embedder(self.store, home.model_path_file, lambda: self.load_user_settings().embedding)
        self.search = NoteSearcher(self.embedder)
        self.current_task_cache = task_embeddings.CurrentTaskCache()
        self.replication_manager = ReplicationManager(
            ReplicationDependencies(home, self.store, self.embedder, self.search, self.load_user_settings)
        )

    def load_config(self, project: Project | None = None, variables: dict[str, str] | None = None) -> LoadedConfig:
        """Return the current config of the user and `project`, so that an edit takes effect at the next request."""
        user_file = self.home.config_file
        project_file = project.config_file if project else None
        if variables:
            return settings.load_config(user_file, project_file, variables)
        stat_signatures = tuple(read_stat_signature(path) for path in (user_file, project_file) if path)
        return _load_cached_config(user_file, project_file, stat_signatures)

    def load_user_config(self) -> LoadedConfig:
        """Return the user's config, or the last valid one. For work that has no caller to report an error to."""
        with contextlib.suppress(Refusal):
            self._user_config = self.load_config()
        return self._user_config

    def load_user_settings(self) -> Settings:
        """Return the settings of `load_user_config`."""
        return self.load_user_config().settings

    def load_directory_settings(self, directory_uri: str) -> Settings:
        """Return the settings of the project at `directory_uri`, or the user's if those cannot be loaded."""
        with contextlib.suppress(Refusal, OSError, ValueError):
            return self.load_config(find_project_cached(convert_uri_to_path(directory_uri))).settings
        return self.load_user_settings()


@functools.lru_cache(maxsize=64)
def _load_cached_config(user_file: Path, project_file: Path | None, stat_signatures: object) -> LoadedConfig:
    """Load the config. `stat_signatures` is only part of the cache key."""
    return settings.load_config(user_file, project_file)


async def run_cpu_bound[T](character_count: int, function: Callable[[], T]) -> T:
    """Run `function`, which processes `character_count` characters, on a thread if it would stall the event loop."""
    if character_count < THREAD_OFFLOAD_CHARACTERS:
        return function()
    return await asyncio.to_thread(function)
