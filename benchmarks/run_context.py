"""The state that the parts of one run share: the options, the competitors and the cached stores."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import competitors, populated_store, store_cache
from benchmarks.competitor_settings import BEST_RECALL_CONFIGS, CompetitorConfig
from benchmarks.competitors import ConnectionMode
from benchmarks.harness import Harness
from benchmarks.memory_backends import NCP_LABEL, MemoryServer, start_ncp_server
from benchmarks.retrieval_data import DataSets

DEFAULT_LARGE_SIZE = 100_000

type ScoreFunction = Callable[[MemoryServer], Sequence[Any]]  # The result must be JSON-serializable.


@dataclass(frozen=True)
class RunContext:
    """The options of a run, and access to what it caches."""

    cache_directory: Path  # Holds the large stores, and the competitors' virtual environments and scores.
    data_sets: DataSets
    plot_path: Path | None
    includes_competitors: bool
    large_size: int  # The note count of the largest store, and the file count of the largest repository.

    def open_store(self, note_count: int) -> AbstractContextManager[Harness]:
        """Open a harness whose store has `note_count` embedded notes. Its broker is not running yet."""
        return store_cache.open_store_copy(store_cache.get_or_build_store(self.cache_directory, note_count))

    def open_populated_store(self, note_count: int) -> AbstractContextManager[Harness]:
        """Like `open_store`, with the messages, outcomes and turns of the chats in `populated_store.CHAT_NAMES`."""
        return store_cache.open_store_copy(populated_store.get_or_build_store(self.cache_directory, note_count))

    def select_competitors(self, configs: Iterable[CompetitorConfig]) -> list[CompetitorConfig]:
        """Return `configs`, or an empty list if the run measures only NCP."""
        return list(configs) if self.includes_competitors else []

    def start_competitor(
        self, config: CompetitorConfig, mode: ConnectionMode = ConnectionMode.SHARED_STDIO
    ) -> AbstractContextManager[MemoryServer]:
        """Start a competitor on an empty store, and install it first if necessary."""
        return config.server_class.start_server(self.cache_directory, config.settings, mode)

    def score_servers(self, workload: object, compute_scores: ScoreFunction) -> dict[str, Sequence[Any]]:
        """Apply `compute_scores` to NCP and each competitor, each on an empty store, and return the results by label.

        The competitors' results are cached under the `repr` of `workload`, so do not use this for timings.
        """
        with start_ncp_server() as ncp_server:
            scores_by_label = {NCP_LABEL: compute_scores(ncp_server)}
        for config in self.select_competitors(BEST_RECALL_CONFIGS):
            scores_by_label[config.label] = self._get_cached_scores(config, workload, compute_scores)
        return scores_by_label

    def _get_cached_scores(
        self, config: CompetitorConfig, workload: object, compute_scores: ScoreFunction
    ) -> Sequence[Any]:
        """Score a competitor once for each workload: it is far slower than NCP, and its version is pinned."""
        cache_key = repr((inspect.getsource(competitors), config, workload))
        digest = hashlib.sha256(cache_key.encode()).hexdigest()[:16]
        scores_path = self.cache_directory / "scores" / f"{digest}.json"
        if not scores_path.exists():
            scores_path.parent.mkdir(exist_ok=True)
            with self.start_competitor(config) as competitor:
                scores_path.write_text(json.dumps(compute_scores(competitor)))
        return list(json.loads(scores_path.read_bytes()))
