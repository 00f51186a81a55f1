"""The options and arguments that several commands share, as Click decorators."""

import sys
from pathlib import Path

import click

from ncp_broker.host_metadata import HOST_NAMES_TEXT

_MAX_STDIN_BYTES = 2 << 20  # above the broker's size limits, so that it rejects a text that was cut off here

cwd_option = click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=".",
    show_default=False,
    help="A directory of the project.",
)
pipeline_option = click.option(
    "--pipeline-id",
    envvar="NCP_PIPELINE",
    default="",
    show_default=False,
    show_envvar=True,
    help="The pipeline, if any.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the changes without applying them.")
yes_option = click.option("--yes", "-y", "is_confirmed", is_flag=True, help="Do not prompt for confirmation.")
host_argument = click.argument("host_name", metavar="HOST", help=f"One of {HOST_NAMES_TEXT}.")


def read_text_argument(text: str) -> str:
    """Return `text`, or the content of standard input if `text` is `-`."""
    if text != "-":
        return text
    return sys.stdin.buffer.read(_MAX_STDIN_BYTES).decode("utf-8-sig", errors="surrogateescape")
