"""Preconditions of commands that act with the user's authority or destroy data."""

import os
import sys

import click

from ncp_broker.host_metadata import HOST_METADATA
from ncp_sidecar.errors import ErrorCode, Refusal


def require_user_shell() -> None:
    """Raise `Refusal` in an agent's shell. This prevents mistakes, and is not a security boundary."""
    for metadata in HOST_METADATA.values():
        if os.environ.get(metadata.shell_variable):
            raise Refusal(
                f"Only the user may run this command, and {metadata.shell_variable} is set, so this is an agent's "
                "shell. Use the ncp_* tools, or ask the user to run it in their own terminal.",
                ErrorCode.USER_ONLY,
            )


def require_confirmation(question: str, *, is_confirmed: bool) -> None:
    """Prompt with `question` unless `is_confirmed`. Abort if the user declines; raise `Refusal` without a terminal."""
    if is_confirmed:
        return
    if not sys.stdin.isatty():
        raise Refusal(
            f"{question} Standard input is not a terminal, so nothing was changed. Pass --yes to confirm.",
            ErrorCode.CONFIRMATION_REQUIRED,
        )
    click.confirm(question, abort=True)
