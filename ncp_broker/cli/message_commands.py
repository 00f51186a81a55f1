"""Commands that send and read messages: `emit`, `ask` and `inbox`."""

import re
import sys
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option, pipeline_option, read_text_argument

# Matches the user's name or address, including the punctuation that the broker would strip.
_USER_NAME_PATTERN = re.compile(r"\W*user(\W+[0-9a-f]{4,})?\W*", re.IGNORECASE)
_FAILED_ASK_STATES = ("declined", "refused", "blocked", "gone", "expired")


@click.command("emit")
@click.argument("message", required=False, help="The message, or - to read it from standard input.")
@click.option("--to", "recipient", default="*", help="An agent's name, a chat's address, or * for all.")
@click.option(
    "--type",
    "whisper_type",
    default="share",
    help="share, request, alert, dissent, nudge, world_check or consolidation_ready.",
)
@click.option("--payload", help="The message, as an option.")
@click.option("--ref", "note_id", help="The id of the note that the message refers to.")
@click.option("--from-agent", help="Send under this name instead of as the user.")
@click.option("--confidence", type=float, help="Your confidence, from 0 to 1.")
@click.option("--ttl-seconds", type=float, help="Expire the message if it is unread for this long.")
@cwd_option
@pipeline_option
@json_option
def send_whisper(
    message: str | None,
    recipient: str,
    whisper_type: str,
    payload: str | None,
    note_id: str | None,
    from_agent: str | None,
    confidence: float | None,
    ttl_seconds: float | None,
    cwd: Path,
    pipeline_id: str,
    as_json: bool,
) -> None:
    """Send a whisper. An alert also wakes a chat that has wakes enabled."""
    if (message is None) == (payload is None):
        raise click.BadParameter('Give the message once, as in: ncp emit --to codex "the build is fixed"')
    if _refers_to_user(from_agent):
        require_user_shell()
    arguments = {
        "target": recipient,
        "payload": read_text_argument(message or payload or ""),
        "type": whisper_type,
        "ref": note_id,
        "from": from_agent,
        "confidence": confidence,
        "ttl_seconds": ttl_seconds,
    }
    CliClient(cwd, pipeline_id).call_operation("ncp_emit_whisper", arguments).print_output(as_json)


@click.command("ask")
@click.argument("recipient", help="An agent's name, a chat's address, * for all, or `local`.")
@click.argument("message", help="The question, or - to read it from standard input.")
@click.option("--kind", default="question", help="question, task or review.")
@click.option("--base", help="For a review, the base commit of the diff.")
@click.option(
    "--wait-seconds", type=float, default=120, help="How long to wait for the answer. A later one goes to `ncp inbox`."
)
@cwd_option
@pipeline_option
@json_option
def send_ask(
    recipient: str,
    message: str,
    kind: str,
    base: str | None,
    wait_seconds: float,
    cwd: Path,
    pipeline_id: str,
    as_json: bool,
) -> None:
    """Ask a chat, and print its answer.

    Exits with 0 if the ask is answered, or is still open when the wait times out. Exits with 1 if it cannot be sent, is
    declined, or ends with no answer; for `*`, only if that applies to every chat.
    """
    require_user_shell()
    client = CliClient(cwd, pipeline_id)
    arguments = {
        "to": recipient,
        "message": read_text_argument(message),
        "kind": kind,
        "base": base,
        "wait_seconds": wait_seconds,
    }
    result = client.call_operation("ncp_ask", arguments)
    result.print_output(as_json)
    client.acknowledge_deliveries()
    if all(ask["state"] in _FAILED_ASK_STATES for ask in result.data["asks"]):
        sys.exit(1)


@click.command("inbox")
@click.option("--agent", help="Read the messages for a name that you used with --from-agent.")
@cwd_option
@pipeline_option
@json_option
def read_inbox(agent: str | None, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Read your messages: late answers, messages that agents sent to `user`, and NCP's notices."""
    if _refers_to_user(agent):
        require_user_shell()  # the user's inbox holds the messages flagged as hostile, which no model may read
    client = CliClient(cwd, pipeline_id)
    client.call_operation("ncp_inbox", {"agent_id": agent}).print_output(as_json)
    client.acknowledge_deliveries(agent)


def _refers_to_user(agent: str | None) -> bool:
    return not agent or bool(_USER_NAME_PATTERN.fullmatch(agent))
