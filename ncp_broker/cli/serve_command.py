"""`ncp serve`."""

import contextlib
from pathlib import Path

import click

from ncp_broker.cli.parameters import cwd_option, pipeline_option
from ncp_broker.worktree.project_discovery import NO_PROJECT_MESSAGE, find_project
from ncp_sidecar.errors import ErrorCode, Refusal


@click.command("serve")
@click.option("--host", "address", default="127.0.0.1", help="The address to listen on. Traffic is not encrypted.")
@click.option("--port", type=click.IntRange(0, 65535), default=4242, help="The port. 0 selects a free one.")
@cwd_option
@pipeline_option
def serve_http(address: str, port: int, cwd: Path, pipeline_id: str) -> None:
    """Serve this project's tools over Streamable HTTP at /mcp, with a bearer token, until you press Ctrl+C."""
    if not find_project(cwd):
        raise Refusal(NO_PROJECT_MESSAGE, ErrorCode.NO_PROJECT)
    from ncp_broker.http_gateway import server  # deferred, since `ncp --help` imports this module

    with contextlib.suppress(KeyboardInterrupt):
        server.run_http_gateway(address, port, cwd, pipeline_id)
