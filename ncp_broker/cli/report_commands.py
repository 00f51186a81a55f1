"""Commands that report on notes and costs: `explain`, `viz`, `graph` and `cost`."""

import math
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.parameters import cwd_option, json_option, pipeline_option
from ncp_broker.cli.terminal_output import format_table, sanitize_terminal_text
from ncp_broker.text_formatting import format_count
from ncp_sidecar.jsonrpc import JsonObject

_PREVIEW_CHARACTERS = 90
_MAX_BAR_CHARACTERS = 40
_MAX_BARS_PER_CHART = 10
_NODE_LABEL_WIDTH = 40


@click.command("explain")
@click.argument("task", nargs=-1, help="A task, in natural language.")
@click.option("--id", "note_id", help="Explain this note too, even if it is not relevant to the task.")
@cwd_option
@pipeline_option
@json_option
def explain_ranking(task: tuple[str, ...], note_id: str | None, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Summarize this project's notes. With a task, explain why each note was or was not selected for its context."""
    result = CliClient(cwd, pipeline_id).call_operation("explain", {"task": " ".join(task), "id": note_id})
    result.print_output(as_json, _render_ranking if "notes" in result.data else None)


def _render_ranking(explanation: JsonObject) -> Iterator[str]:
    selected_notes = [note for note in explanation["notes"] if note["chosen"]]
    omitted_notes = [note for note in explanation["notes"] if not note["chosen"]]
    yield "Chosen:" if selected_notes else "No note was chosen."
    yield from _render_note_reasons(selected_notes)
    if omitted_notes:
        yield "Left out:"
        yield from _render_note_reasons(omitted_notes)
    if explanation["further"]:
        yield f"Further from the task: {format_count(explanation['further'], 'more notes')}. --id explains any one."


def _render_note_reasons(notes: list[JsonObject]) -> Iterator[str]:
    for note in notes:
        preview = textwrap.shorten(sanitize_terminal_text(note["content"]), _PREVIEW_CHARACTERS, placeholder="…")
        yield f"  {note['chunk_id']}  {preview}"
        yield f"      {note['reason']}"


@click.command("viz")
@cwd_option
@pipeline_option
@json_option
def show_note_charts(cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Chart the notes by layer, age, author and trust."""
    CliClient(cwd, pipeline_id).call_operation("viz").print_output(as_json, _render_charts)


def _render_charts(statistics: JsonObject) -> Iterator[str]:
    yield f"{format_count(statistics['notes'], 'notes')}, not counting superseded or merged ones."
    if statistics["notes"]:
        for dimension in ("layers", "ages", "authors", "trust"):
            yield "\n" + _format_bar_chart(dimension.capitalize(), statistics[dimension])


def _format_bar_chart(title: str, counts_by_label: dict[str, int]) -> str:
    bars = list(counts_by_label.items())
    if len(bars) > _MAX_BARS_PER_CHART:
        remaining_count = sum(count for _, count in bars[_MAX_BARS_PER_CHART:])
        bars = [*bars[:_MAX_BARS_PER_CHART], ("others", remaining_count)]
    max_count = max(count for _, count in bars)
    rows = [[label, f"{count:,}", "█" * math.ceil(_MAX_BAR_CHARACTERS * count / max_count)] for label, count in bars]
    return format_table([title, "", ""], rows)


@click.command("graph")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["dot", "json"]),
    default="dot",
    help="`dot` for Graphviz, or `json`.",
)
@click.option("--limit", type=int, default=200, help="The maximum number of edges, newest first.")
@click.option("--as-of", help="Show the graph as of this ISO 8601 time.")
@cwd_option
@pipeline_option
@json_option
def print_note_graph(
    output_format: str, limit: int, as_of: str | None, cwd: Path, pipeline_id: str, as_json: bool
) -> None:
    """Print the edges between notes. To render them: `ncp graph | dot -Tsvg > graph.svg`."""
    result = CliClient(cwd, pipeline_id).call_operation("graph", {"limit": limit, "as_of": as_of})
    result.print_output(as_json or output_format == "json", _render_dot)


def _render_dot(graph: JsonObject) -> Iterator[str]:
    yield "digraph ncp {\n  rankdir=LR;\n  node [shape=box];"
    for node in graph["nodes"]:
        heading = f"{node['id']} by {node['written_by']}, trust {node['trust']:.2f}"
        attributes = [f"label={_quote_dot_lines(heading, *textwrap.wrap(node['text'], _NODE_LABEL_WIDTH))}"]
        if not node["is_current"]:
            attributes.append("style=dashed")
        if node["disputed"]:
            attributes.append("color=red")
        yield f"  {_quote_dot_lines(node['id'])} [{', '.join(attributes)}];"
    for edge in graph["edges"]:
        yield f"  {_quote_dot_lines(edge['src'])} -> {_quote_dot_lines(edge['dst'])} [label={edge['type']}];"
    if not graph["is_all"]:
        yield '  label="Only the newest edges; --limit gives more.";'
    yield "}"


def _quote_dot_lines(*lines: str) -> str:
    """Return `lines` as one quoted string of the DOT language."""
    escaped_lines = (
        sanitize_terminal_text(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    )
    return '"' + "\\n".join(escaped_lines) + '"'


@click.command("cost")
@cwd_option
@pipeline_option
@json_option
def show_costs(cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Show tokens and dollars by agent, model and pipeline, and NCP's own token overhead."""
    CliClient(cwd, pipeline_id).call_operation("cost").print_output(as_json, _render_costs)


def _render_costs(costs: JsonObject) -> Iterator[str]:
    if costs["by_agent"]:
        for dimension in ("agent", "model", "pipeline"):
            yield _format_cost_table(costs, dimension) + "\n"
        yield "Measured dollars were posted with turns. Estimated ones are the other tokens at list prices."
    else:
        yield "No turn has been posted, and no host has reported token counts."
    unpriced_tokens = costs["total"]["unpriced_tokens"]
    if unpriced_tokens:
        yield f"{unpriced_tokens:,} tokens have no known price. `cost.prices` in the config can give one."
    overhead = costs["ncp"]
    yield (
        f"NCP added about {overhead['result_tokens']:,} tokens in results, {overhead['hook_tokens']:,} in hooks, and "
        f"{overhead['tool_list_tokens']:,} of tool list to each chat. "
        f"It made {format_count(overhead['wakes'], 'wakes')}, "
        f"and continued {format_count(overhead['continued_turns'], 'turns')}."
    )


def _format_cost_table(costs: JsonObject, dimension: str) -> str:
    rows = [_build_cost_row(usage[dimension] or "(none)", usage) for usage in costs[f"by_{dimension}"]]
    if dimension == "agent":
        rows.append(_build_cost_row("In all", costs["total"]))
    return format_table(
        [dimension.capitalize(), "Turns", "Input", "Cached", "Output", "Measured", "Estimated", ""], rows
    )


def _build_cost_row(label: str, usage: JsonObject) -> list[str]:
    estimate_terms = []
    if usage["estimated_usd"]:
        estimate_terms.append(f"${usage['estimated_usd']:,.4f}")
    if usage["unpriced_tokens"]:
        estimate_terms.append("unknown")
    budget = usage.get("budget")
    return [
        label,
        f"{usage['turns']:,}",
        f"{usage['input_tokens']:,}",
        f"{usage['cache_read_tokens'] + usage['cache_write_tokens']:,}",
        f"{usage['output_tokens']:,}",
        f"${usage['measured_usd']:,.4f}" if usage["measured_usd"] else "-",
        " + ".join(estimate_terms) or "-",
        f"{budget['status']} at ${budget['budget_usd']:,.2f}" if budget else "",
    ]
