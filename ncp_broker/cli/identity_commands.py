"""`ncp identity` and its subcommands."""

import os
from pathlib import Path

import click

from ncp_broker.cli.client import CliClient, CommandResult
from ncp_broker.cli.guards import require_user_shell
from ncp_broker.cli.parameters import cwd_option, json_option, pipeline_option, read_text_argument
from ncp_broker.cli.terminal_output import format_date, format_table
from ncp_sidecar.jsonrpc import JsonObject

_identity_argument = click.argument("identity", help="The identity's id or label.")


@click.group("identity")
def manage_identities() -> None:
    """Manage the keys with which agents and programs sign their writes."""


def _call_with_keystore(operation_name: str, arguments: JsonObject, cwd: Path, pipeline: str = "") -> CommandResult:
    keystore_directory = os.environ.get("NCP_KEYSTORE_DIR")
    keystore_uri = Path(keystore_directory).expanduser().absolute().as_uri() if keystore_directory else None
    return CliClient(cwd, pipeline).call_operation(operation_name, {**arguments, "keystore": keystore_uri})


@manage_identities.command("create")
@click.option("--label", help="The writes of the agent with this name are then signed automatically.")
@click.option("--public-key", help="Register a program's base64 public key instead of generating a key pair.")
@cwd_option
@json_option
def create_identity(label: str | None, public_key: str | None, cwd: Path, as_json: bool) -> None:
    """Create an Ed25519 identity, and print its id."""
    require_user_shell()
    result = _call_with_keystore("identity_create", {"label": label, "public_key": public_key}, cwd)
    result.print_output(as_json, lambda identity: [identity["identity_id"]])


@manage_identities.command("list")
@cwd_option
@json_option
def list_identities(cwd: Path, as_json: bool) -> None:
    """List the identities."""
    _call_with_keystore("identity_list", {}, cwd).print_output(as_json, _render_identities)


def _render_identities(listing: JsonObject) -> list[str]:
    rows = [
        [identity["identity_id"], identity["label"] or "", format_date(identity["created_at"]), _get_state(identity)]
        for identity in listing["identities"]
    ]
    table = format_table(["Id", "Label", "Made", "State"], rows)
    return [table or "There is none. Make one with `ncp identity create --label NAME`."]


def _get_state(identity: JsonObject) -> str:
    if identity["revoked_at"]:
        return "revoked"
    return "signs here" if identity["is_local"] else "public key only"


@manage_identities.command("revoke")
@_identity_argument
@cwd_option
@json_option
def revoke_identity(identity: str, cwd: Path, as_json: bool) -> None:
    """Revoke an identity permanently. The records that it signed are no longer marked as verified."""
    require_user_shell()
    result = _call_with_keystore("identity_revoke", {"identity": identity}, cwd)
    result.print_output(as_json, lambda revocation: [f"Revoked {revocation['identity_id']}."])


@manage_identities.command("sign")
@_identity_argument
@click.argument("text", help="The note's content or the whisper's payload, or - for standard input.")
@click.option("--whisper", "whisper_type", help="Sign it as the payload of a whisper of this type.")
@cwd_option
@pipeline_option
@json_option
def sign_text(identity: str, text: str, whisper_type: str | None, cwd: Path, pipeline_id: str, as_json: bool) -> None:
    """Print a signature for a program's write. The program must write under the name that you pass as IDENTITY."""
    require_user_shell()
    arguments = {"identity": identity, "text": read_text_argument(text), "whisper_type": whisper_type}
    result = _call_with_keystore("identity_sign", arguments, cwd, pipeline_id)
    result.print_output(as_json, lambda fields: [fields["signature"]])
