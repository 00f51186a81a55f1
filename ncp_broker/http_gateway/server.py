"""The HTTP server, which forwards each tool call to the broker as a caller of kind "program"."""

import asyncio
import os
import socket
from pathlib import Path
from typing import Any

import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from ncp_broker import settings
from ncp_broker.http_gateway import auth_middleware
from ncp_sidecar import __version__, handshake, jsonrpc
from ncp_sidecar.broker_client import BrokerClient, PendingRequest, convert_result_for_host
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject


class ToolCallForwarder:
    """The MCP request handlers, which share one connection to the broker."""

    def __init__(self, working_directory: Path, pipeline: str) -> None:
        self._broker_client = BrokerClient()
        self._caller = {
            "kind": "program",
            "client": "program",
            "cwd": working_directory.as_uri(),
            "pipeline": pipeline,
            "agent": os.environ.get("NCP_AGENT", ""),
            "results": os.environ.get("NCP_RESULTS", "").lower() or "json",
        }

    async def list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        """Answer `tools/list` from the manifest."""
        return types.ListToolsResult.model_validate({"tools": handshake.list_tools()})

    async def call_tool(self, context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> JsonObject:
        """Answer `tools/call` with the broker's result."""
        if params.name not in handshake.TOOL_NAMES:
            raise MCPError(types.INVALID_PARAMS, handshake.format_unknown_tool_error())
        arguments = params.arguments or {}
        if refusal := jsonrpc.get_frame_error(arguments):
            result = jsonrpc.build_failure_result(refusal.message, refusal.code)
        else:
            result = await self._forward_call(params.name, arguments)
        return convert_result_for_host(result, as_json=self._caller["results"] == "json") | {"resultType": "complete"}

    async def _forward_call(self, name: str, arguments: JsonObject) -> JsonObject:
        """Send the call without delivery receipts, because the previous result may have gone to another program."""
        loop = asyncio.get_running_loop()
        results = asyncio.Queue[JsonObject]()

        def enqueue_result(result: JsonObject) -> None:
            loop.call_soon_threadsafe(results.put_nowait, result)

        request = PendingRequest(name, arguments, self._caller, enqueue_result)
        self._broker_client.send_request(request)
        try:
            return await results.get()
        except asyncio.CancelledError:
            self._broker_client.cancel_request(request)
            raise


def run_http_gateway(host: str, port: int, working_directory: Path, pipeline: str) -> None:
    """Serve the tools for the project at `working_directory` on `host` and `port`, until the process is signalled."""
    home = HomePaths.from_environment()
    allowed_hosts = settings.load_config(home.config_file, None, os.environ).settings.server.allowed_hosts
    token = auth_middleware.load_or_create_token(home)
    listening_socket = _create_listening_socket(host, port)
    session_manager = _build_session_manager(ToolCallForwarder(working_directory, pipeline))
    app = auth_middleware.AuthMiddleware(session_manager.handle_request, token, host, allowed_hosts)
    config = uvicorn.Config(
        app, http="httptools", lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=2
    )

    async def serve_requests() -> None:
        async with session_manager.run():
            await uvicorn.Server(config).serve([listening_socket])

    _address, bound_port, *_ipv6_fields = listening_socket.getsockname()
    _print_banner(home, host, bound_port, working_directory, has_allowed_hosts=bool(allowed_hosts))
    asyncio.run(serve_requests())


def _create_listening_socket(host: str, port: int) -> socket.socket:
    try:
        listening_socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refusal(
            f"Cannot listen on {host}:{port}: {error.strerror}. Pass another --host or --port.", ErrorCode.LISTEN_FAILED
        ) from None
    # With Nagle's algorithm, each response body would wait 40 ms for the acknowledgement of its headers.
    listening_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening_socket


def _build_session_manager(forwarder: ToolCallForwarder) -> StreamableHTTPSessionManager:
    server: Server[Any] = Server(
        "ncp", version=__version__, instructions=handshake.MANIFEST["instructions"], on_list_tools=forwarder.list_tools
    )
    server.add_request_handler("tools/call", types.CallToolRequestParams, forwarder.call_tool)
    server.middleware.clear()  # the only default is tracing, which nothing here collects
    return StreamableHTTPSessionManager(
        server,
        json_response=True,
        stateless=True,
        max_request_body_size=jsonrpc.MAX_FRAME_BYTES,
        json_cancel_on_disconnect=True,
    )


def _print_banner(home: HomePaths, host: str, port: int, working_directory: Path, *, has_allowed_hosts: bool) -> None:
    token_source = "NCP_AUTH_TOKEN" if os.environ.get("NCP_AUTH_TOKEN", "").strip() else home.token_file
    lines = [
        f"Serving {working_directory} at http://{auth_middleware.format_url_host(host)}:{port}/mcp",
        f"The bearer token is in {token_source}.",
    ]
    if auth_middleware.is_wildcard_address(host) and not has_allowed_hosts:
        lines.append("Other machines are refused until `server.allowed_hosts` has the name by which they call.")
    print("\n".join(lines), flush=True)
