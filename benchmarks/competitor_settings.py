"""The configurations of the competitors. No single configuration gives both their best recall and their best speed."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.competitors import Competitor, FastUpstream, HighRecallMemoryService, MemoryService, Upstream


class CompetitorConfig(NamedTuple):
    """A competitor, its label in the report, and the environment variables that configure it."""

    label: str
    server_class: type[Competitor]
    settings: Mapping[str, str]


_UPSTREAM_NO_EMBEDDING = {"NCP_EMBEDDING_ENABLED": "false"}  # Its behavior without the `local-embeddings` extra.
# By default each competitor compares a new note with the stored ones, which is slow, and drops it if one is similar.
_UPSTREAM_NO_DEDUPLICATION = {"NCP_DEDUP_SCAN_LIMIT": "0"}
_SERVICE_NO_DEDUPLICATION = {"MCP_SEMANTIC_DEDUP_ENABLED": "false", "MCP_QUALITY_SYSTEM_ENABLED": "false"}

DEFAULT_UPSTREAM = CompetitorConfig("Upstream, as installed", FastUpstream, _UPSTREAM_NO_EMBEDDING)
DEFAULT_SERVICE = CompetitorConfig("Service, as installed", MemoryService, {})
DEFAULT_CONFIGS = (DEFAULT_UPSTREAM, DEFAULT_SERVICE)

FASTEST_UPSTREAM = CompetitorConfig(
    "Upstream", FastUpstream, _UPSTREAM_NO_DEDUPLICATION | _UPSTREAM_NO_EMBEDDING | {"NCP_TOOL_PROFILE": "core"}
)
FASTEST_SERVICE = CompetitorConfig("Service", MemoryService, _SERVICE_NO_DEDUPLICATION)
FASTEST_CONFIGS = (FASTEST_UPSTREAM, FASTEST_SERVICE)

BEST_RECALL_CONFIGS = (
    CompetitorConfig("Upstream", Upstream, _UPSTREAM_NO_DEDUPLICATION),
    CompetitorConfig("Service", HighRecallMemoryService, _SERVICE_NO_DEDUPLICATION),
)
