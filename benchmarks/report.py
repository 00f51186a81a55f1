"""Rendering of results as Markdown, and their sections in docs/benchmarks.md."""

import itertools
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"
PLOT_PATH = PAGE_PATH.with_suffix(".png")

_END_MARKER = "<!-- end -->"
_MEASUREMENT_HEADERS = ("Measure", "Figure", "In the same run")
_GOAL_HEADERS = ("Measure", "Goal", "NCP", "")


class Table(NamedTuple):
    """A table of formatted cells."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]

    def render_markdown(self) -> str:
        """Return the table in Markdown."""
        separator_row = ["---"] * len(self.headers)
        return "\n".join(f"| {' | '.join(row)} |" for row in (self.headers, separator_row, *self.rows))


class Measurement(NamedTuple):
    """One formatted result. Consecutive measurements are rendered as the rows of one table."""

    label: str
    value: str
    comparison: str = ""  # A reference value from the same run.


class Goal(NamedTuple):
    """A result and its target. In the page, the goals of all parts share one table, keyed by `label`."""

    label: str
    target: str
    actual: str
    is_met: bool

    def format_cells(self) -> list[str]:
        """Return the goal as a table row."""
        return [self.label, self.target, self.actual, "met" if self.is_met else "**missed**"]


type ReportItem = Measurement | Goal | Table | str  # A string is a paragraph.


class _PageSection(NamedTuple):
    prefix: str  # The page up to and including the start marker.
    content: str
    suffix: str  # The page from the end marker on.


def format_ms(duration_ms: float) -> str:
    """Format a duration, with one decimal place below 100 ms."""
    return f"{duration_ms:.1f} ms" if duration_ms < 100 else f"{duration_ms:,.0f} ms"


def describe_advantages(comparative: str, advantages_by_label: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a paragraph that lists where each system beats NCP, or no paragraph if no other system was measured."""
    if not advantages_by_label:
        return []
    sentences = [f"{label}: {'; '.join(advantages)}" for label, advantages in advantages_by_label.items() if advantages]
    return [f"**{comparative} than NCP.** {'. '.join(sentences) or 'None'}."]


def render_markdown(items: Sequence[ReportItem]) -> str:
    """Render `items` in order, except that the goals form one table at the end."""
    blocks = []
    for item_type, group in itertools.groupby(_exclude_goals(items), type):
        if item_type is Measurement:
            measurements = [item for item in group if isinstance(item, Measurement)]
            blocks.append(Table(_MEASUREMENT_HEADERS, measurements).render_markdown())
        else:
            blocks += [item.render_markdown() if isinstance(item, Table) else str(item) for item in group]
    goal_rows = _format_goal_rows(items)
    if goal_rows:
        blocks.append(Table(_GOAL_HEADERS, goal_rows).render_markdown())
    return "\n\n".join(blocks)


def update_page(part: str, items: Sequence[ReportItem]) -> None:
    """Write the results of `part` and the description of this machine to docs/benchmarks.md."""
    page = replace_part_results(PAGE_PATH.read_text("utf-8"), part, items)
    PAGE_PATH.write_text(_replace_section(page, "machine", _describe_machine()), "utf-8")


def replace_part_results(page: str, part: str, items: Sequence[ReportItem]) -> str:
    """Return `page` with the tables and goals of `part` replaced. Those of the other parts are unchanged."""
    goal_lines = _find_section(page, "goals").content.splitlines()[2:]  # Skips the header and separator rows.
    existing_rows = [line.strip("| ").split(" | ") for line in goal_lines]
    rows_by_label = {row[0]: row for row in (*existing_rows, *_format_goal_rows(items))}
    page = _replace_section(page, "goals", Table(_GOAL_HEADERS, list(rows_by_label.values())).render_markdown())
    return _replace_section(page, part, render_markdown(_exclude_goals(items)))


def _exclude_goals(items: Iterable[ReportItem]) -> list[ReportItem]:
    return [item for item in items if not isinstance(item, Goal)]


def _format_goal_rows(items: Iterable[ReportItem]) -> list[list[str]]:
    return [item.format_cells() for item in items if isinstance(item, Goal)]


def _replace_section(page: str, name: str, content: str) -> str:
    section = _find_section(page, name)
    # Without the blank lines, Markdown would parse a marker as a table row.
    return f"{section.prefix}\n{content}\n\n{section.suffix}"


def _find_section(page: str, name: str) -> _PageSection:
    before, start_marker, remainder = page.partition(f"<!-- {name} -->\n")
    if not start_marker:
        raise SystemExit(f"{PAGE_PATH.name} has no section {name}. Add the lines <!-- {name} --> and {_END_MARKER}.")
    content, end_marker, after = remainder.partition(_END_MARKER)
    return _PageSection(prefix=before + start_marker, content=content.strip(), suffix=end_marker + after)


def _describe_machine() -> str:
    software = f"{platform.system()} and Python {platform.python_version()}"
    return f"Measured on {os.cpu_count()} cores ({_get_processor_name()}), with {software}."


def _get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    return match[1] if match else platform.machine()
