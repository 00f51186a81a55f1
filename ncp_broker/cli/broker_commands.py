"""`ncp status` and `ncp stop`."""

from collections.abc import Iterator
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.parameters import cwd_option, json_option, pipeline_option
from ncp_broker.cli.terminal_output import format_labeled_rows
from ncp_broker.text_formatting import format_count
from ncp_sidecar import broker_launcher
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

EMPTY_STORE_WARNING = "The store has no notes, but it has backups. If you did not mean to empty it, run `ncp restore`."

_MEMO_STATISTICS_FORMAT = "{hits:,} hits, {misses:,} misses, about {estimated_tokens_saved:,} tokens saved"
_MODEL_STATE_FORMATS = {
    "disabled": "embedding.enabled is false",
    "absent": "the model is about to be downloaded (23 MB, once)",
    "loading": "the model is loading",
    "downloading": "the model is being downloaded (23 MB, once)",
    "failed": "the model could not be fetched or loaded ({problem}; see broker.log). It will be tried again",
}


@click.command("status")
@cwd_option
@pipeline_option
@json_option
def show_status(cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Show the broker, this project's notes and its open chats. Starts the broker if necessary."""
    CliClient(cwd, pipeline_id).call_operation("status").print_output(as_json, _render_status)


def _render_status(status: JsonObject) -> list[str]:
    broker = status["broker"]
    rows = [
        ("Broker", f"version {broker['version']}, pid {broker['pid']}, {broker['memory_bytes'] / 1e6:.0f} MB"),
        ("Home", status["home"]),
        ("Project", status["project"] or "none: this is the home directory or the root directory"),
        *_generate_earlier_project_rows(status),
        *_generate_memory_rows(status),
        *_generate_chat_rows(status),
    ]
    if status["ignored_settings"]:
        rows.append(("Config", "the project's file has keys with no effect: run `ncp config`"))
    return format_labeled_rows(rows)


def _generate_earlier_project_rows(status: JsonObject) -> Iterator[tuple[str, str]]:
    for project in status["earlier_projects"]:
        note_count = format_count(project["notes"], "notes")
        yield "", f"may be the earlier project {project['path']} ({note_count}). To join them: {project['command']}"


def _generate_memory_rows(status: JsonObject) -> Iterator[tuple[str, str]]:
    if status["project"]:
        yield "Notes", f"{status['notes']:,} here, {status['notes_in_store']:,} in all"
    else:
        yield "Notes", f"{status['notes_in_store']:,} in all"
    yield "", ", ".join(f"{status[state]:,} {state}" for state in ("superseded", "merged", "disputed") if status[state])
    if status["may_be_lost"]:
        yield "", EMPTY_STORE_WARNING
    if status["pending_evidence"]:
        yield "Evidence", f"{status['pending_evidence']:,} to apply when idle"
    if status["memos"]["enabled"]:
        yield "Memos", _MEMO_STATISTICS_FORMAT.format(**status["memos"])
    if status["sharing"]:
        yield "Shared", describe_sharing(status["sharing"])
    yield "Search", describe_search(status["embedding"])


def _generate_chat_rows(status: JsonObject) -> Iterator[tuple[str, str]]:
    message_counts = status["mail"]
    message_summary = f"{message_counts['waiting']} waiting"
    if message_counts["for_user"]:
        message_summary += f", {message_counts['for_user']} for you: run `ncp inbox`"
    yield "Mail", message_summary
    chat_summaries = [f"{chat['address']}  {chat['state']}  {chat['title']}".rstrip() for chat in status["chats"]]
    for index, summary in enumerate(chat_summaries or ["none open"]):
        yield "Chats" if index == 0 else "", summary
    if status["held"]:
        yield "Held", f"{len(status['held'])} waiting for your word: run `ncp allow`"


def describe_sharing(sharing: JsonObject) -> str:
    """Summarize the `sharing` field of a status result."""
    if sharing["problem"]:
        return f"as {sharing['name']}, but offline: run `ncp sync status`"
    return f"as {sharing['name']}"


def describe_search(embedding: JsonObject) -> str:
    """Summarize the `embedding` field of a status result."""
    if not embedding["ready"]:
        return "by words alone: " + _MODEL_STATE_FORMATS[embedding["state"]].format(**embedding)
    if embedding["pending"]:
        return f"by words and meaning, {format_count(embedding['pending'], 'notes')} still to embed"
    return "by words and meaning"


@click.command("stop")
def stop_broker() -> None:
    """Stop the broker. No data is lost, and the next call, hook or waiting client restarts it."""
    pid = broker_launcher.stop_broker(HomePaths.from_environment())
    print(f"Stopped the broker (pid {pid})." if pid else "No broker is running.")
