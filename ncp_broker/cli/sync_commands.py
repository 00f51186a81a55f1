"""`ncp sync` and its subcommands."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click

from ncp_broker.cli.client import CliClient, CommandResult
from ncp_broker.cli.guards import require_confirmation, require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option, yes_option
from ncp_broker.cli.terminal_output import format_labeled_rows, sanitize_terminal_text
from ncp_broker.text_formatting import format_count
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.jsonrpc import JsonObject

_EXAMPLE_URL = "postgresql://USER@HOST:5432/DATABASE"
_PRIVACY_NOTICE_FORMAT = """\
These will leave this machine, now and from now on:
  this project's {notes}, as written, with their authors, pipelines, times, scores, signatures and vectors
  the relative paths and checksums of the project's files that they cite
  their edges, corrections, disputes, outcomes and ratings, and ratings of agents
  erasures, also of shared records that you erased before this join
  its handoffs, and the mail that its chats send to chats on other machines, with the diffs of reviews
  who took each handoff, and the delivery states of mail from other machines
  the names, titles, models, host programs, pipelines and states of its chats
  this machine's name, which is its host name unless you pass --machine
  the public keys and labels of your identities, and their revocations
These never do: other projects, global notes, prompts, tasks, transcripts, directories, secret keys and settings.
Whoever can use that database can read all of it, and write or erase this project's notes."""


@click.group("sync")
def manage_sync() -> None:
    """Share this project with other machines, through a PostgreSQL server."""


@manage_sync.command("join")
@click.argument("url", help=f"As in {_EXAMPLE_URL}. You are prompted for a password if one is required.")
@click.option("--name", required=True, help="The shared project's name, which is the same on every machine.")
@click.option("--machine", help="The name of this machine. Default: its host name.")
@yes_option
@cwd_option
@json_option
def join_shared_project(url: str, name: str, machine: str | None, is_confirmed: bool, cwd: Path, as_json: bool) -> None:
    """Share this project only. Run it again to change the password or the server's address."""
    require_user_shell()
    server_url, password = _extract_password(url)
    if password:
        _restart_without_password(url, server_url, password)
    client = CliClient(cwd)
    status = client.call_operation("sync_status").data
    privacy_notice = _PRIVACY_NOTICE_FORMAT.format(notes=format_count(status["notes"], "notes"))
    print(privacy_notice, file=sys.stderr if as_json else sys.stdout, flush=True)
    question = (
        f"Share {sanitize_terminal_text(status['project'])} as {sanitize_terminal_text(name)}, "
        f"through {sanitize_terminal_text(server_url)}?"
    )
    require_confirmation(question, is_confirmed=is_confirmed)
    arguments = {
        "url": server_url,
        "name": name,
        "machine": machine,
        "password": password or os.environ.get("PGPASSWORD"),
    }
    _join_with_password_prompt(client, arguments).print_output(as_json, _render_join)


def _extract_password(url: str) -> tuple[str, str]:
    """Return `url` without its password, and the password. Errors do not quote `url`, which may contain one."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("postgresql", "postgres") or parts.fragment or "@" in parts.path + parts.query:
        raise Refusal(
            f"URL must have the form {_EXAMPLE_URL}. Omit the password: you will be prompted for it.",
            ErrorCode.INVALID_ARGUMENT,
        )
    user_info, at_sign, address = parts.netloc.rpartition("@")
    user, _, password = user_info.partition(":")
    query_parameters = []
    for parameter in filter(None, parts.query.split("&")):
        key, _, value = parameter.partition("=")
        if unquote(key) == "sslpassword":
            raise Refusal(
                "The URL parameter sslpassword is not supported, since the broker cannot prompt for a passphrase. "
                "Use an unencrypted key.",
                ErrorCode.INVALID_ARGUMENT,
            )
        if unquote(key) == "password":
            password = value
        else:
            query_parameters.append(parameter)
    server_url = f"postgresql://{user}{at_sign}{address}{parts.path}"
    if query_parameters:
        server_url += "?" + "&".join(query_parameters)
    return server_url, unquote(password)


def _restart_without_password(url: str, server_url: str, password: str) -> None:
    """Move the password from this process's arguments, which other users can read, to `PGPASSWORD`.

    The process may wait a long time at its confirmation prompt. On POSIX, this function does not return.
    """
    print("The password may now be in your shell's history. Next time, leave it out of the URL.", file=sys.stderr)
    if os.name == "posix":
        arguments = [server_url if argument == url else argument for argument in sys.orig_argv[1:]]
        os.execve(sys.executable, [sys.executable, *arguments], {**os.environ, "PGPASSWORD": password})


def _join_with_password_prompt(client: CliClient, arguments: JsonObject) -> CommandResult:
    """Call `sync_join`. If the server requires a password and none was sent, prompt for one and retry."""
    try:
        return client.call_operation("sync_join", arguments)
    except Refusal as refusal:
        if "no password supplied" not in str(refusal):  # the message comes from libpq
            raise Refusal(f"{refusal}\nNothing was changed.", refusal.code) from None
        if not sys.stdin.isatty():
            raise Refusal(
                "The server requires a password. Set PGPASSWORD, or run this in a terminal.", refusal.code
            ) from None
    password = click.prompt("Password", hide_input=True, err=True)
    return client.call_operation("sync_join", {**arguments, "password": password})


def _render_join(membership: JsonObject) -> Iterator[str]:
    yield (
        f"This machine is {membership['machine']} in {membership['name']}. `ncp sync status` shows how far it has got."
    )
    if membership["others"]:
        yield f"With it: {', '.join(membership['others'])}."
    else:
        yield "No other machine has joined that name yet."


@manage_sync.command("status")
@cwd_option
@json_option
def show_sync_status(cwd: Path, as_json: bool) -> None:
    """Show the replication lag, the errors and the other machines."""
    CliClient(cwd).call_operation("sync_status").print_output(as_json, _render_sync_status)


def _render_sync_status(status: JsonObject) -> list[str]:
    if not status["is_shared"]:
        return [f"This project is not shared. To share it: ncp sync join {_EXAMPLE_URL} --name NAME"]
    rows = [("Shared", f"as {status['name']}, through {status['url']}"), ("State", _describe_connection(status))]
    if status["problem"]:
        error = sanitize_terminal_text(status["problem"])
        rows.append(("Problem", f"{error} Local work continues, and NCP retries."))
    unsent_summary = format_count(status["unsent"], "changes")
    if status["unsent"]:
        unsent_summary += f", the oldest for {status['unsent_seconds']:.1f} s"
    rows.append(("To send", unsent_summary))
    rows.append(("To read", format_count(status["behind"], "changes") if status["is_connected"] else "unknown"))
    if status["refused"]:
        last_refusal = sanitize_terminal_text(status["last_refusal"])
        advice = "To be offered them again, repeat `ncp sync join`."
        rows.append(("Refused", f"{status['refused']:,}. {last_refusal} {advice}"))
    rows.append(("Machines", ", ".join(map(_describe_machine, status["machines"]))))
    return format_labeled_rows(rows)


def _describe_connection(status: JsonObject) -> str:
    if status["is_connected"]:
        return "connected"
    if not status["problem"]:
        return "connecting"
    if status["heard_seconds_ago"] is None:
        return "offline"
    return f"offline, last contact {status['heard_seconds_ago']} s ago"


def _describe_machine(machine: JsonObject) -> str:
    if machine["is_this"]:
        return f"{machine['name']} (this one)"
    return f"{machine['name']} (seen {machine['silent_seconds']} s ago)"


@manage_sync.command("leave")
@cwd_option
@json_option
def leave_shared_project(cwd: Path, as_json: bool) -> None:
    """Stop sharing this project, and delete the password. Its notes are kept, locally and on the server."""
    require_user_shell()
    CliClient(cwd).call_operation("sync_leave").print_output(as_json, _render_leave)


def _render_leave(membership: JsonObject) -> Iterator[str]:
    yield f"This project is no longer shared as {membership['name']}. Its notes stay, here and on the server."
    if membership["unsent"]:
        yield f"{format_count(membership['unsent'], 'changes')} had not been sent. A new join sends all but the mail."
