"""The MCP server on the broker's socket."""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.server import Server, ServerRequestContext
from mcp.server.runner import modern_on_request
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import SessionMessage
from mcp.shared.transport_context import TransportContext
from pydantic import ValidationError

from ncp_broker.api.manifest import SERVER_INSTRUCTIONS, list_advertised_tools
from ncp_broker.api.request_context import Caller
from ncp_broker.api.session import ClientSession
from ncp_sidecar import __version__, jsonrpc
from ncp_sidecar.broker_client import CALLER_KEY
from ncp_sidecar.errors import ErrorCode
from ncp_sidecar.jsonrpc import JsonObject

type McpRequestContext = ServerRequestContext[ClientSession]


def build_server() -> Server[ClientSession]:
    """Return the server that all connections share."""
    server: Server[ClientSession] = Server(
        "ncp", version=__version__, instructions=SERVER_INSTRUCTIONS, on_list_tools=_list_tools
    )
    server.add_request_handler("tools/call", types.CallToolRequestParams, _call_tool)
    server.middleware.clear()  # the only default is tracing, which nothing here collects
    return server


async def serve_session(
    server: Server[ClientSession],
    session: ClientSession,
    receive_stream: ObjectReceiveStream[SessionMessage | Exception],
    send_stream: ObjectSendStream[SessionMessage],
) -> None:
    """Serve one connection until it ends. The socket supports only the stateless revision of MCP."""
    dispatcher: JSONRPCDispatcher[TransportContext] = JSONRPCDispatcher(receive_stream, send_stream)

    async def handle_notification(_context: object, method: str, params: Mapping[str, Any] | None) -> None:
        request_number = (params or {}).get("requestId")
        if method == "notifications/cancelled" and isinstance(request_number, int):
            # If the request was still running, the dispatcher has already cancelled its task.
            await session.cancel_request(request_number)

    await dispatcher.run(modern_on_request(server, session), handle_notification)


async def _list_tools(context: McpRequestContext, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    return types.ListToolsResult.model_validate({"tools": list_advertised_tools()})


async def _call_tool(context: McpRequestContext, params: types.CallToolRequestParams) -> JsonObject:
    try:
        caller = Caller.model_validate((params.meta or {}).get(CALLER_KEY))
    except ValidationError:
        result = jsonrpc.build_failure_result(
            f"The request has no valid `{CALLER_KEY}` in `_meta`. Connect to the broker through `ncp-sidecar`.",
            ErrorCode.INVALID_REQUEST,
        )
    else:
        session = context.lifespan_context
        arguments = params.arguments or {}
        result = await session.handle_tool_call(caller, params.name, arguments, context.session.report_progress)
    return result | {"resultType": "complete"}
