"""Commands on trust: `calibrate`, `reputation` and `precedents`."""

from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.parameters import cwd_option, dry_run_option, json_option, pipeline_option
from ncp_broker.cli.terminal_output import (
    format_date,
    format_table,
    sanitize_terminal_text,
    show_progress,
)
from ncp_broker.text_formatting import format_count
from ncp_sidecar.jsonrpc import JsonObject


@click.command("calibrate")
@click.option("--feedback", is_flag=True, help="Apply the pending outcomes, dissents and rewards.")
@dry_run_option
@cwd_option
@pipeline_option
@json_option
def calibrate_trust(feedback: bool, dry_run: bool, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Update trust now, as the broker does when it is idle. Without --feedback, only reads are counted."""
    with show_progress("Calibrating") as on_progress:
        arguments = {"feedback": feedback, "dry_run": dry_run}
        result = CliClient(cwd, pipeline_id).call_operation("calibrate", arguments, on_progress)
    result.print_output(as_json, _render_calibration)


def _render_calibration(report: JsonObject) -> Iterator[str]:
    rows = [
        [change["chunk_id"], f"{change['old_trust']:.3f}", f"{change['new_trust']:.3f}"] for change in report["changes"]
    ]
    if rows:
        yield format_table(["Note", "Trust was", "Is"], rows)
    verb = "Would apply" if report["dry_run"] else "Applied"
    yield (
        f"{verb} {format_count(report['applied'], 'pieces')} of evidence. "
        f"The trust of {format_count(report['adjusted'], 'notes')} moves."
    )
    if report["protected"]:
        yield f"{format_count(report['protected'], 'notes')} that you verified stayed as before."
    if report["pending"]:
        yield f"Still waiting: {report['pending']:,}. Pass --feedback to apply that."


@click.command("reputation")
@cwd_option
@pipeline_option
@json_option
def show_reputation(cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Show each author's reputation in this project, from the evidence on its notes and answers."""
    CliClient(cwd, pipeline_id).call_operation("reputation").print_output(as_json, _render_reputations)


def _render_reputations(report: JsonObject) -> Iterator[str]:
    rows = [
        [author["author"], f"{author['score']:.2f}", f"{author['confidence']:.2f}", author["observations"]]
        for author in report["authors"]
    ]
    yield format_table(["Author", "Score", "Confidence", "Evidence"], rows) or "There is no evidence on any author yet."
    if report["pending"]:
        yield f"Still to be applied: {report['pending']:,}. `ncp calibrate --feedback` does that now."


@click.command("precedents")
@click.argument("query", nargs=-1, required=True, help="The decision to be made.")
@click.option(
    "-k", "--k", "result_count", type=click.IntRange(min=1), default=5, help="The maximum number of decisions."
)
@click.option("--tag", help="Only decisions with this tag.")
@click.option("--outcome", help="Only decisions with this outcome: pending, succeeded, failed or superseded.")
@cwd_option
@pipeline_option
@json_option
def search_precedents(
    query: tuple[str, ...],
    result_count: int,
    tag: str | None,
    outcome: str | None,
    cwd: Path,
    pipeline_id: str,
    as_json: bool,
) -> None:
    """Find similar decisions and their outcomes."""
    arguments = {"query": " ".join(query), "k": result_count, "tag": tag, "outcome": outcome}
    CliClient(cwd, pipeline_id).call_operation("precedents", arguments).print_output(as_json, _render_precedents)


def _render_precedents(results: JsonObject) -> Iterator[str]:
    if not results["precedents"]:
        yield "No like decision is recorded with ncp_record_decision. For a pipeline's, pass --pipeline-id."
    for decision in results["precedents"]:
        attribution = f"by {decision['written_by']}, {format_date(decision['created_at'])}"
        yield f"{decision['chunk_id']}  {_describe_outcome(decision)}  {attribution}"
        lines = decision["content"].splitlines()
        if decision["remark"]:
            lines.append(f"outcome: {decision['remark']}")
        for line in lines:
            yield f"  {sanitize_terminal_text(line)}"


def _describe_outcome(decision: JsonObject) -> str:
    description: str = decision["outcome"]
    if decision["succeeded"] + decision["failed"] > 1:
        description += f" ({decision['succeeded']} for, {decision['failed']} against)"
    if decision["superseded_by"]:
        description += f", superseded by {decision['superseded_by'][0]}"
    return description
