"""Commands on notes: `remember`, `confirm`, `recall`, `forget` and `consolidate`."""

from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_confirmation, require_user_shell
from ncp_broker.cli.parameters import (
    cwd_option,
    dry_run_option,
    json_option,
    pipeline_option,
    read_text_argument,
    yes_option,
)
from ncp_broker.cli.terminal_output import format_table, sanitize_terminal_text, show_progress
from ncp_broker.text_formatting import format_count
from ncp_broker.worktree.project_discovery import resolve_project_root
from ncp_sidecar.jsonrpc import JsonObject

_LAYER_HELP = "episodic, procedural, semantic, social or reasoning_trace."
_DEFAULT_RESULT_COUNT = 5
_UNLIMITED_TOKENS = 1 << 24  # a terminal has no token budget
_PREVIEW_CHARACTERS = 70


@click.command("remember")
@click.argument("text", nargs=-1, required=True, help="The fact, or - to read it from standard input.")
@click.option("--layer", default="semantic", help=_LAYER_HELP)
@click.option("--supersedes", help="The id of the note that this one corrects.")
@click.option("--file", "files", multiple=True, help="A path that the note refers to. May be repeated.")
@click.option("--global", "is_global", is_flag=True, help="Make it visible in every project.")
@cwd_option
@pipeline_option
@json_option
def write_note(
    text: tuple[str, ...],
    layer: str,
    supersedes: str | None,
    files: tuple[str, ...],
    is_global: bool,
    cwd: Path,
    pipeline_id: str,
    as_json: bool,
) -> None:
    """Store a fact for every agent. It is marked as verified by you, which is the highest trust."""
    require_user_shell()
    content = read_text_argument(" ".join(text))
    if not content.strip():
        raise click.BadParameter('Give the fact, as in: ncp remember "Never push on Fridays"')
    arguments = {
        "content": content,
        "layer": layer,
        "src": "user_verified",
        "supersedes": supersedes,
        "files": list(files) or None,
        "scope": "global" if is_global else None,
    }
    CliClient(cwd, pipeline_id).call_operation("ncp_write_memory", arguments).print_output(as_json)


@click.command("confirm")
@click.argument("note_id", metavar="ID", help="The id of a note.")
@cwd_option
@pipeline_option
@json_option
def confirm_note(note_id: str, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Verify a note as yours. In a dispute, the note that you confirm supersedes the other."""
    require_user_shell()
    CliClient(cwd, pipeline_id).call_operation("confirm", {"id": note_id}).print_output(as_json, _render_confirmation)


def _render_confirmation(result: JsonObject) -> Iterator[str]:
    yield f"Confirmed {result['chunk_id']}."
    if "supersedes" in result:
        yield f"It supersedes {', '.join(result['supersedes'])}."


@click.command("recall")
@click.argument("query", nargs=-1, help="The search terms.")
@click.option("--id", "note_id", help="Read one note in full, with its history.")
@click.option(
    "-k",
    "--k",
    "result_count",
    type=click.IntRange(min=1),
    help=f"The maximum number of notes. Default for a query: {_DEFAULT_RESULT_COUNT}.",
)
@click.option("--layer", help=_LAYER_HELP)
@click.option("--as-of", help="Search the notes as of this ISO 8601 time (UTC if it has no offset).")
@cwd_option
@pipeline_option
@json_option
def search_notes(
    query: tuple[str, ...],
    note_id: str | None,
    result_count: int | None,
    layer: str | None,
    as_of: str | None,
    cwd: Path,
    pipeline_id: str,
    as_json: bool,
) -> None:
    """Search the notes. With no query, show the briefing that a new agent receives."""
    client = CliClient(cwd, pipeline_id)
    if query and not (note_id or "".join(query).strip()):
        raise click.BadParameter("Give some words to look for, or none for the briefing.")
    if layer and not query:
        raise click.BadParameter("--layer narrows a search, so give a query too.")
    if not (query or note_id):
        client.call_operation("ncp_get_context", {"as_of": as_of, "k": result_count}).print_output(as_json)
        return
    arguments = {
        "query": " ".join(query),
        "id": note_id,
        "k": result_count or _DEFAULT_RESULT_COUNT,
        "layer": layer,
        "as_of": as_of,
        "max_tokens": _UNLIMITED_TOKENS,
    }
    client.call_operation("ncp_fetch", arguments).print_output(as_json)


@click.command("forget")
@click.argument(
    "name", required=False, help="A note's, message's or turn's id, or a chat's address. With --project, a directory."
)
@click.option("--project", "is_project", is_flag=True, help="Erase a whole project. Default: the current one.")
@yes_option
@dry_run_option
@cwd_option
@pipeline_option
@json_option
def erase_records(
    name: str | None, is_project: bool, is_confirmed: bool, dry_run: bool, cwd: Path, pipeline_id: str, as_json: bool
) -> None:
    """Erase a note, a message, a turn, a chat with all its records, or a project from the store and its backups."""
    require_user_shell()
    if not (name or is_project):
        raise click.BadParameter("Name a note, a message, a turn or a chat, or pass --project.")
    client = CliClient(cwd, pipeline_id)
    arguments = {"name": resolve_project_root(name) if is_project and name else name, "is_project": is_project}
    preview = client.call_operation("forget", {**arguments, "dry_run": True})
    if dry_run:
        preview.print_output(as_json, lambda erasure: [f"Would erase {_describe_erasure(erasure)}."])
        return
    is_unshared_note = preview.data["kind"] == "note" and not preview.data["is_shared"]
    is_single_turn = preview.data["kind"] == "turn" and preview.data["erased"]["turns"] == 1
    if not (is_unshared_note or is_single_turn):
        require_confirmation(f"Erase {_describe_erasure(preview.data)}, for good?", is_confirmed=is_confirmed)
    with show_progress("Erasing"):
        result = client.call_operation("forget", arguments)
    result.print_output(as_json, _render_erasure)


def _describe_erasure(erasure: JsonObject) -> str:
    counts = ", ".join(format_count(count, record_type) for record_type, count in erasure["erased"].items())
    description = counts or "the path alone"
    if erasure["kind"] == "project" and "project" in erasure:
        description += f" of {sanitize_terminal_text(erasure['project'])}"
    if erasure["is_shared"]:
        description += ", here and on the other machines"
    return description


def _render_erasure(erasure: JsonObject) -> Iterator[str]:
    if erasure["backups"]:
        yield f"Erased {_describe_erasure(erasure)}, also from {format_count(erasure['backups'], 'backups')}."
    else:
        yield f"Erased {_describe_erasure(erasure)}."
    if erasure["served_again"]:
        yield f"What it had superseded is served again: {', '.join(erasure['served_again'])}."
    if erasure["unreadable_backups"]:
        backup_paths = ", ".join(erasure["unreadable_backups"])
        yield f"Delete these backups, which cannot be opened and may hold it: {backup_paths}."


@click.command("consolidate")
@dry_run_option
@click.option("--undo", is_flag=True, help="Restore the notes that the last run merged.")
@cwd_option
@pipeline_option
@json_option
def consolidate_notes(dry_run: bool, undo: bool, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Merge duplicate notes. Nothing is deleted."""
    with show_progress("Comparing") as on_progress:
        arguments = {"dry_run": dry_run, "undo": undo}
        result = CliClient(cwd, pipeline_id).call_operation("consolidate", arguments, on_progress)
    if undo:
        verb = "Would bring" if dry_run else "Brought"
        result.print_output(as_json, lambda report: [f"{verb} back {format_count(report['restored'], 'notes')}."])
    else:
        result.print_output(as_json, _render_consolidation)


def _render_consolidation(report: JsonObject) -> Iterator[str]:
    rows = [
        [group["kept"], len(group["merged"]), sanitize_terminal_text(group["content"])[:_PREVIEW_CHARACTERS]]
        for group in report["groups"]
    ]
    if rows:
        yield format_table(["Kept", "Repeats", "Text"], rows)
    counts = f"{report['merged']:,} of {format_count(report['scanned'], 'notes')}"
    if report["dry_run"]:
        yield f"Would merge {counts}."
    elif report["merged"]:
        yield f"Merged {counts}. --undo brings them back."
    else:
        yield f"Merged {counts}."
