"""The `recall` part: the fraction of a query's relevant notes that appear untruncated in one context."""

import collections
import functools
import math
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.baselines import FTS5_LABEL, Fts5Search
from benchmarks.competitors import Competitor
from benchmarks.measurement import TOKEN_BUDGET
from benchmarks.memory_backends import NCP_LABEL, MemoryBackend
from benchmarks.report import Goal, ReportItem, Table, describe_advantages
from benchmarks.retrieval_data import LabeledQuery, LabeledStore
from benchmarks.run_context import RunContext

_MAX_SAMPLED_QUERIES_PER_STORE = 100  # A competitor takes up to a second for a query.
_TARGET_RECALL_BY_DATA_SET = {"locomo-a": 0.78, "cosqa-dev": 0.82, "hadoop": 0.80}


class _DataSetScores(NamedTuple):
    ncp_recalls: list[float]  # For every query.
    sampled_recalls_by_label: dict[str, list[float]]  # For the sampled queries, on every backend.

    def compute_sample_mean(self, label: str) -> float:
        return statistics.mean(self.sampled_recalls_by_label[label])


def measure_recall(run: RunContext) -> Iterator[ReportItem]:
    """Compare all backends on a sample of each data set's queries, and judge NCP's goals on all the queries."""
    with ThreadPoolExecutor(2) as pool:  # Nothing here is timed, so data sets can run concurrently.
        results = list(pool.map(functools.partial(_score_data_set, run), run.data_sets.values()))
    scores_by_data_set = dict(zip(run.data_sets, results, strict=True))
    labels = list(results[0].sampled_recalls_by_label)

    rows = []
    advantages_by_label: dict[str, list[str]] = {label: [] for label in labels}
    for data_set_name, scores in scores_by_data_set.items():
        query_counts = f"{len(scores.sampled_recalls_by_label[NCP_LABEL])} of {len(scores.ncp_recalls)}"
        rows.append([data_set_name, query_counts, *(f"{scores.compute_sample_mean(label):.3f}" for label in labels)])
        for label in labels:
            if scores.compute_sample_mean(label) > scores.compute_sample_mean(NCP_LABEL):
                advantages_by_label[label].append(data_set_name)
        if data_set_name in _TARGET_RECALL_BY_DATA_SET:
            yield _evaluate_goal(data_set_name, scores.ncp_recalls)
    yield Table(["Data", "Queries", *labels], rows)
    yield from describe_advantages("Higher recall", advantages_by_label)


def _evaluate_goal(data_set_name: str, recalls: Sequence[float]) -> Goal:
    target_recall = _TARGET_RECALL_BY_DATA_SET[data_set_name]
    mean_recall = statistics.mean(recalls)
    label = f"Recall on {data_set_name}, {len(recalls)} queries"
    return Goal(label, f"{target_recall:.2f}", f"{mean_recall:.3f}", is_met=mean_recall >= target_recall)


def _score_data_set(run: RunContext, stores: Sequence[LabeledStore]) -> _DataSetScores:
    scores = _DataSetScores(ncp_recalls=[], sampled_recalls_by_label=collections.defaultdict(list))
    for store in stores:
        recalls_by_label = run.score_servers(store, functools.partial(_score_store, store))
        recalls_by_label[FTS5_LABEL] = _score_store(store, Fts5Search())
        scores.ncp_recalls.extend(recalls_by_label[NCP_LABEL])
        for label, recalls in recalls_by_label.items():
            covers_all_queries = len(recalls) == len(store.queries)
            scores.sampled_recalls_by_label[label] += _sample_evenly(recalls) if covers_all_queries else recalls
    return scores


def _score_store(store: LabeledStore, backend: MemoryBackend) -> list[float]:
    """Return the recall of each query in the backend's best search mode. A competitor runs only the sampled queries."""
    for note in store.notes:
        backend.try_write_note("writer", note)
    backend.wait_until_indexed()
    queries = _sample_evenly(store.queries) if isinstance(backend, Competitor) else store.queries
    recalls_of_each_mode = []
    for search_mode in backend.search_modes:
        backend.search_mode = search_mode
        recalls_of_each_mode.append([_score_query(store, query, backend) for query in queries])
    return max(recalls_of_each_mode, key=sum)


def _score_query(store: LabeledStore, query: LabeledQuery, backend: MemoryBackend) -> float:
    context = backend.get_context("reader", query.text)
    assert context.token_count <= TOKEN_BUDGET
    return store.compute_recall(query, context.lines)


def _sample_evenly[T](items: Sequence[T]) -> Sequence[T]:
    stride = math.ceil(len(items) / _MAX_SAMPLED_QUERIES_PER_STORE)
    return items[::stride]
