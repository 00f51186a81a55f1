"""The interface through which replication uses the rest of the broker."""

from collections.abc import Callable
from dataclasses import dataclass

from ncp_broker.embedding.embedder import Embedder
from ncp_broker.search.note_search import NoteSearcher
from ncp_broker.settings import Settings
from ncp_broker.store.database import Store
from ncp_sidecar.home_paths import HomePaths


@dataclass(frozen=True)
class ReplicationDependencies:
    """The parts of the broker that replication uses."""

    home: HomePaths
    store: Store
    embedder: Embedder
    search: NoteSearcher
    get_settings: Callable[[], Settings]
