"""The plot of one workload: each backend's context size beside its recall."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.memory_backends import NCP_LABEL
from benchmarks.workload_scoring import WorkloadScore

_MOVING_AVERAGE_TURN_COUNT = 8


def save_workload_plot(output_path: Path, title: str, scores_by_backend: Mapping[str, WorkloadScore]) -> None:
    """Save a line chart of the context sizes and a bar chart of the recalls, as one image."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    token_axes, recall_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    kernel = np.ones(_MOVING_AVERAGE_TURN_COUNT) / _MOVING_AVERAGE_TURN_COUNT
    for index, (label, score) in enumerate(scores_by_backend.items()):
        color = f"C{index}"
        line_width = 3 if label == NCP_LABEL else 1
        mean_token_counts = np.convolve(score.token_counts, kernel, "valid")
        turn_numbers = np.arange(len(mean_token_counts)) + _MOVING_AVERAGE_TURN_COUNT
        token_axes.plot(turn_numbers, mean_token_counts, color=color, linewidth=line_width, zorder=line_width)
        recall_axes.bar_label(recall_axes.barh(label, 100 * score.recall, color=color), fmt="%.0f%%", padding=2)
    token_axes.set(title=f"{title}: tokens in a context", xlabel="Turn", yscale="log")
    token_axes.yaxis.set_major_formatter("{x:,.0f}")
    recall_axes.set(title="Needed facts that were present", xlim=(0, 115), xticks=[])
    recall_axes.invert_yaxis()
    for axes in (token_axes, recall_axes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(output_path, dpi=100)
