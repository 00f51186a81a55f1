"""Commands that administer chats: `link`, `hangup`, `allow`, `deny`, `chat` and `watch`."""

import json
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option
from ncp_broker.cli.terminal_output import format_labeled_rows
from ncp_broker.host_metadata import WAKE_EXPLANATION
from ncp_sidecar.jsonrpc import JsonObject

_CHAT_HELP = "A chat's address, or a name that only one open chat has."
_EVENT_WAIT_SECONDS = 3600

_held_message_argument = click.argument(
    "message_id", metavar="[ID]", required=False, help="The message's id. Without it, list the held messages."
)


@click.command("link")
@click.argument("first_chat", help=_CHAT_HELP)
@click.argument("second_chat", help=_CHAT_HELP)
@cwd_option
@json_option
def link_chats(first_chat: str, second_chat: str, cwd: Path, as_json: bool) -> None:
    """Create a line between two chats, in the same project or in different ones."""
    require_user_shell()
    CliClient(cwd).call_operation("link", {"a": first_chat, "b": second_chat}).print_output(as_json)


@click.command("hangup")
@click.argument("first_chat", help="One chat of the line, or `all` for every line of every open chat.")
@click.argument("second_chat", required=False, help="The other chat of the line.")
@cwd_option
@json_option
def unlink_chats(first_chat: str, second_chat: str | None, cwd: Path, as_json: bool) -> None:
    """Remove a line. Its open asks end as refused."""
    CliClient(cwd).call_operation("hangup", {"a": first_chat, "b": second_chat}).print_output(as_json)


@click.command("allow")
@_held_message_argument
@cwd_option
@json_option
def allow_message(message_id: str | None, cwd: Path, as_json: bool) -> None:
    """Send a message that is held because its chat is in `ask-first` mode."""
    require_user_shell()
    CliClient(cwd).call_operation("allow", {"id": message_id}).print_output(as_json)


@click.command("deny")
@_held_message_argument
@cwd_option
@json_option
def deny_message(message_id: str | None, cwd: Path, as_json: bool) -> None:
    """Discard a held message. Its sender is notified."""
    require_user_shell()
    CliClient(cwd).call_operation("deny", {"id": message_id}).print_output(as_json)


@click.command("chat")
@click.argument("address", help=_CHAT_HELP)
@click.option(
    "--sending",
    type=click.Choice(["automatic", "ask-first"]),
    help="`ask-first` holds its whispers and asks until `ncp allow`; `automatic` does not.",
)
@click.option("--wake/--no-wake", default=None, show_default=False, help=WAKE_EXPLANATION)
@click.option(
    "--role",
    type=click.Choice(["admin", "worker", "none"]),
    help="`admin`, `worker` or `none`. An admin assigns tasks to the workers on its lines.",
)
@cwd_option
@json_option
def configure_chat(
    address: str, sending: str | None, wake: bool | None, role: str | None, cwd: Path, as_json: bool
) -> None:
    """Show a chat, and change its settings."""
    changes = {"sending": sending, "wake": wake, "role": role}
    if any(value is not None for value in changes.values()):
        require_user_shell()
    CliClient(cwd).call_operation("chat", {"address": address, **changes}).print_output(as_json, _render_chat)


def _render_chat(chat: JsonObject) -> list[str]:
    linked_chats = [f"{link['to']} (paused)" if link["is_paused"] else link["to"] for link in chat["lines"]]
    return format_labeled_rows(
        [
            ("Chat", chat["address"]),
            ("Title", chat["title"]),
            ("Model", chat["model"]),
            ("State", ": ".join(filter(None, (chat["state"], chat["blocked_by"])))),
            ("Tokens", ", ".join(f"{count:,} {kind}" for kind, count in chat["tokens"].items())),
            ("Sending", chat["sending"]),
            ("Wake", f"on. {WAKE_EXPLANATION}" if chat["wake"] else "off"),
            ("Role", chat["role"] or "none"),
            ("Lines", ", ".join(linked_chats) or "none"),
        ]
    )


@click.command("watch")
@click.option("--all", "all_projects", is_flag=True, help="Include every project.")
@cwd_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
def watch_events(all_projects: bool, cwd: Path, as_json: bool) -> None:
    """Stream the events of chats, lines, messages, wakes and claims, until you press Ctrl+C."""
    require_user_shell()
    client = CliClient(cwd)
    cursor = client.call_operation("events").data["next"]
    if not as_json:
        open_chats = client.call_operation("status").data["chats"]
        chat_list = ", ".join(f"{chat['address']} ({chat['state']})" for chat in open_chats)
        print(f"Watching. Open in this project: {chat_list or 'no chat'}.", flush=True)
    while True:
        arguments = {"after": cursor, "all": all_projects, "wait_seconds": _EVENT_WAIT_SECONDS}
        page = client.call_operation("events", arguments)
        text = "".join(f"{json.dumps(event)}\n" for event in page.data["events"]) if as_json else page.text
        print(text, end="", flush=True)
        cursor = page.data["next"]
