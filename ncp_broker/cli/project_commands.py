"""`ncp project` and its subcommands."""

from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_confirmation, require_user_shell
from ncp_broker.cli.parameters import cwd_option, dry_run_option, json_option, yes_option
from ncp_broker.cli.terminal_output import format_table, sanitize_terminal_text
from ncp_broker.text_formatting import format_count
from ncp_broker.worktree.project_discovery import resolve_project_root
from ncp_sidecar.jsonrpc import JsonObject


@click.group("project")
def manage_projects() -> None:
    """List projects, and merge one that NCP did not recognize after it was moved or replaced."""


@manage_projects.command("list")
@cwd_option
@json_option
def list_projects(cwd: Path, as_json: bool) -> None:
    """List every project, also those whose directory is missing or holds another repository."""
    CliClient(cwd).call_operation("project_list").print_output(as_json, _render_projects)


def _render_projects(result: JsonObject) -> Iterator[str]:
    rows = [
        [
            project["project"],
            project["state"],
            f"{project['notes']:,}",
            f"{project['messages']:,}",
            "yes" if project["is_shared"] else "no",
        ]
        for project in result["projects"]
    ]
    if not rows:
        yield "There are no projects yet."
        return
    yield format_table(["Project", "Directory", "Notes", "Messages", "Shared"], rows)
    if any(project["state"] != "present" for project in result["projects"]):
        yield "Pass a project to `ncp project merge`, `ncp export --project` or `ncp forget --project`."


@manage_projects.command("merge")
@click.argument("project", help="The other project, as `ncp status` or `ncp project list` names it.")
@click.option("--share", is_flag=True, help="If either project is shared, send the records of both to its machines.")
@yes_option
@dry_run_option
@cwd_option
@json_option
def merge_project(project: str, share: bool, is_confirmed: bool, dry_run: bool, cwd: Path, as_json: bool) -> None:
    """Move all notes, messages, chats and other records of another project into this one."""
    require_user_shell()
    client = CliClient(cwd)
    known_roots = [summary["project"] for summary in client.call_operation("project_list").data["projects"]]
    arguments = {"project": project if project in known_roots else resolve_project_root(project)}
    preview = client.call_operation("project_merge", {**arguments, "dry_run": True})
    if dry_run:
        preview.print_output(as_json, lambda merge: [f"Would merge {_describe_merge(merge)}."])
        return
    require_confirmation(f"Merge {_describe_merge(preview.data)}?", is_confirmed=is_confirmed)
    if preview.data["shared_as"] and not (share or is_confirmed):
        share = click.confirm(_format_sharing_question(preview.data))
    client.call_operation("project_merge", {**arguments, "share": share}).print_output(as_json, _render_merge)


def _describe_merge(merge: JsonObject) -> str:
    source = merge["source"]
    counts = f"{format_count(source['notes'], 'notes')}, {format_count(source['messages'], 'messages')}"
    return sanitize_terminal_text(f"{source['project']} ({counts}) into {merge['target']['project']}")


def _format_sharing_question(merge: JsonObject) -> str:
    added_project = merge["source"] if merge["target"]["is_shared"] else merge["target"]
    return sanitize_terminal_text(
        f"Share the result as {merge['shared_as']}? The other machines would receive the "
        f"{format_count(added_project['notes'], 'notes')} and the handoffs of {added_project['project']}, "
        "and all that is written here from now on."
    )


def _render_merge(merge: JsonObject) -> Iterator[str]:
    yield f"Merged {_describe_merge(merge)}."
    if merge["shared_as"]:
        yield f"It is shared as {sanitize_terminal_text(merge['shared_as'])}."
    elif merge["source"]["is_shared"]:
        yield "It is no longer shared. To share it again, run `ncp sync join`."
