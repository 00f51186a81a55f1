"""`ncp claims`."""

import time
from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option, pipeline_option
from ncp_broker.cli.terminal_output import format_table
from ncp_broker.worktree.project_discovery import find_project
from ncp_sidecar.jsonrpc import JsonObject


@click.command("claims")
@click.option(
    "--free",
    "release_targets",
    multiple=True,
    help="Release the claims on a path, the claims of a chat, or `all`. Their holders are notified.",
)
@cwd_option
@pipeline_option
@json_option
def list_or_free_claims(release_targets: tuple[str, ...], cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """List the claims and their holders, and release claims."""
    if release_targets:
        require_user_shell()
    result = CliClient(cwd, pipeline_id).call_operation("claims", {"free": list(release_targets) or None})
    result.print_output(as_json, lambda report: _render_claims(report, cwd))


def _render_claims(report: JsonObject, cwd: Path) -> Iterator[str]:
    for claim in report["freed"]:
        yield f"Freed {claim['path']}, which {claim['holder']} held."
    project = find_project(cwd)
    current_worktree = str(project.worktree) if project else None
    has_other_worktrees = any(claim["worktree"] not in (None, current_worktree) for claim in report["claims"])
    headers = ["Path", "Holder", "For", "Reason"]
    if has_other_worktrees:
        headers.append("Worktree")
    rows = []
    for claim in report["claims"]:
        age_minutes = (time.time() - claim["created_at"]) // 60
        row = [claim["path"], claim["holder"], f"{age_minutes:.0f} min", claim["reason"]]
        if has_other_worktrees:
            row.append(claim["worktree"] or "")
        rows.append(row)
    yield format_table(headers, rows) or "Nothing is claimed."
