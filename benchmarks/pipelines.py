"""The `pipelines` part: context size and recall of required facts, for each workload on each backend."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks import sample_corpus
from benchmarks.baselines import BASELINE_FACTORIES, REPLAY_LABEL
from benchmarks.measurement import TOKEN_BUDGET
from benchmarks.memory_backends import NCP_LABEL
from benchmarks.report import Goal, ReportItem, Table, describe_advantages
from benchmarks.run_context import RunContext
from benchmarks.workload_scoring import WorkloadScore, build_transcripts, run_workload
from benchmarks.workloads import LONG_STORY_TURN_COUNT, Turn, build_workloads

_SHORT_WORKLOAD = "Coding, 40 turns"
_LONG_WORKLOAD = f"Coding, {LONG_STORY_TURN_COUNT} turns"
_FILLER_LINE_COUNT = 2000
_TARGET_TOKEN_REDUCTION = 35
_TARGET_RECALL = 0.95

type ScoresByBackend = Mapping[str, WorkloadScore]
type ScoresByWorkload = Mapping[str, ScoresByBackend]


def measure_pipelines(run: RunContext) -> Iterator[ReportItem]:
    """Score every workload, and save the plot if the run has a path for it."""
    workloads = build_workloads()
    with ThreadPoolExecutor(2) as pool:  # Nothing here is timed, so workloads can run concurrently.
        results = pool.map(functools.partial(_score_backends, run), workloads.values())
        scores_by_workload = dict(zip(workloads, results, strict=True))
    backend_labels = list(scores_by_workload[_SHORT_WORKLOAD])

    yield from _evaluate_goals(scores_by_workload)
    yield from _report_recall(scores_by_workload, backend_labels)
    yield from _report_outdated_facts(scores_by_workload, backend_labels)
    if run.plot_path:
        from benchmarks import plot  # Imports matplotlib, which nothing else needs.

        plot.save_workload_plot(run.plot_path, _LONG_WORKLOAD, scores_by_workload[_LONG_WORKLOAD])


def _score_backends(run: RunContext, turns: Sequence[Turn]) -> ScoresByBackend:
    transcripts = build_transcripts(turns, sample_corpus.generate_notes(_FILLER_LINE_COUNT))
    server_results = run.score_servers(turns, lambda server: run_workload(server, turns, transcripts))
    scores = {label: WorkloadScore(*fields) for label, fields in server_results.items()}
    for label, create_baseline in BASELINE_FACTORIES.items():
        scores[label] = run_workload(create_baseline(), turns, transcripts)
    return scores


def _report_recall(scores_by_workload: ScoresByWorkload, backend_labels: Sequence[str]) -> Iterator[ReportItem]:
    rows = []
    for workload, scores in scores_by_workload.items():
        fact_count = len(scores[NCP_LABEL].fact_hits)
        rows.append([workload, str(fact_count), *(_format_recall_cell(scores, label) for label in backend_labels)])
    yield "The share of the needed facts present, and how many times fewer tokens than a replay in the last 4 turns:"
    yield Table(["Workload", "Facts", *backend_labels], rows)

    advantages_by_label = {}
    for label in backend_labels:
        win_count = sum(_is_better_than_ncp(scores, label) for scores in scores_by_workload.values())
        advantages_by_label[label] = [f"{win_count} of {len(scores_by_workload)} workloads"] if win_count else []
    yield from describe_advantages(f"More needed facts in {TOKEN_BUDGET} tokens", advantages_by_label)


def _report_outdated_facts(scores_by_workload: ScoresByWorkload, backend_labels: Sequence[str]) -> Iterator[ReportItem]:
    rows = [
        [workload, *(_format_outdated_count(scores[label]) for label in backend_labels)]
        for workload, scores in scores_by_workload.items()
        if scores[NCP_LABEL].outdated_hits
    ]
    yield "Contexts that held a corrected fact in its old form:"
    yield Table(["Workload", *backend_labels], rows)


def _is_better_than_ncp(scores: ScoresByBackend, label: str) -> bool:
    """Return whether the backend `label` has higher recall than NCP, without exceeding the token budget."""
    score = scores[label]
    return score.recall > scores[NCP_LABEL].recall and max(score.token_counts) <= TOKEN_BUDGET


def _compute_token_reduction(scores: ScoresByBackend, label: str) -> float:
    return scores[REPLAY_LABEL].compute_mean_tokens() / scores[label].compute_mean_tokens()


def _format_recall_cell(scores: ScoresByBackend, label: str) -> str:
    recall_text = f"{scores[label].recall:.0%}"
    if _is_better_than_ncp(scores, label):
        recall_text = f"**{recall_text}**"
    return f"{recall_text}, {_compute_token_reduction(scores, label):,.0f}×"


def _format_outdated_count(score: WorkloadScore) -> str:
    return f"{sum(score.outdated_hits)} of {len(score.outdated_hits)}"


def _evaluate_goals(scores_by_workload: ScoresByWorkload) -> Iterator[Goal]:
    ncp_scores = {workload: scores[NCP_LABEL] for workload, scores in scores_by_workload.items()}

    needle_score = ncp_scores["Needles"]
    yield Goal("Needles found", "1.00", f"{needle_score.recall:.2f}", is_met=all(needle_score.fact_hits))

    marked_score = ncp_scores["Corrections"]
    marked_count = _format_outdated_count(marked_score)
    unmarked_count = _format_outdated_count(ncp_scores["Unmarked corrections"])
    yield Goal(
        "Corrected facts served in their old form",
        "none",
        f"{marked_count} if the correction names the old note; {unmarked_count} if not",
        is_met=not any(marked_score.outdated_hits),
    )

    short_recall = ncp_scores[_SHORT_WORKLOAD].recall
    token_reduction = _compute_token_reduction(scores_by_workload[_SHORT_WORKLOAD], NCP_LABEL)
    yield Goal(
        "Tokens at turn 40 against a replay",
        f"{_TARGET_TOKEN_REDUCTION} times fewer, with {_TARGET_RECALL:.0%} of the needed facts",
        f"{token_reduction:.0f} times fewer, with {short_recall:.0%}",
        is_met=token_reduction >= _TARGET_TOKEN_REDUCTION and short_recall >= _TARGET_RECALL,
    )

    long_score = ncp_scores[_LONG_WORKLOAD]
    max_token_count = max(long_score.token_counts)
    yield Goal(
        f"Tokens up to turn {LONG_STORY_TURN_COUNT}",
        f"flat: never over {TOKEN_BUDGET}",
        f"{long_score.compute_mean_tokens(last_turn=40):.0f} at turn 40 and at most {max_token_count}, "
        f"with {long_score.recall:.0%} of the needed facts",
        is_met=max_token_count <= TOKEN_BUDGET,
    )
