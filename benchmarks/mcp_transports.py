"""MCP clients for the transports that `StdioClient` does not implement: HTTP and length-framed stdio."""

import contextlib
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, override

from benchmarks.harness import CLI_EXECUTABLE, Harness
from ncp_broker.cli.stdio_client import StdioClient
from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import Refusal
from ncp_sidecar.jsonrpc import JsonObject

BEARER_TOKEN = "for-the-benchmark"

_LOOPBACK_ADDRESS = "127.0.0.1"
_STARTUP_POLL_INTERVAL_SECONDS = 0.005
_HTTP_HEADERS = {
    "Authorization": f"Bearer {BEARER_TOKEN}",
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
}


class McpClient(Protocol):
    """A blocking client of an MCP server."""

    def call_method(self, method: str, params: JsonObject) -> JsonObject:
        """Send a request, and return the whole response message."""


class LengthFramedClient(StdioClient):
    """A stdio client that frames each message with a Content-Length header."""

    @override
    def send_message(self, message: JsonObject | bytes) -> None:
        body = jsonrpc.encode_frame(message)
        super().send_message(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    @override
    def receive_message(self) -> JsonObject:
        _, _, content_length = self.sidecar_stdout.readline().partition(b":")
        self.sidecar_stdout.readline()  # The blank line after the header.
        return dict(json.loads(self.sidecar_stdout.read(int(content_length))))


class HttpClient(NamedTuple):
    """A client of a sessionless HTTP server on the loopback interface."""

    port: int
    server_pid: int

    def call_method(self, method: str, params: JsonObject) -> JsonObject:
        """Send a request on a new connection, as a script would. The response may be JSON or an event stream."""
        with contextlib.closing(http.client.HTTPConnection(_LOOPBACK_ADDRESS, self.port)) as connection:
            body = jsonrpc.encode_frame(jsonrpc.build_request(1, method, params))
            connection.request("POST", "/mcp", body, _HTTP_HEADERS)
            lines = (line.removeprefix(b"data: ") for line in connection.getresponse())
            return dict(json.loads(next(line for line in lines if line.startswith(b"{"))))


def call_tool(client: McpClient, tool: str, /, **arguments: object) -> str:
    """Call `tool`, and return the text of all its content blocks. Raise `Refusal` if it fails."""
    response = client.call_method("tools/call", {"name": tool, "arguments": arguments})
    if "error" in response or response["result"].get("isError"):
        raise Refusal(json.dumps(response), jsonrpc.get_error_code(response.get("result", {})))
    return "\n".join(block["text"] for block in response["result"]["content"])


def start_http_gateway(harness: Harness) -> contextlib.AbstractContextManager[HttpClient]:
    """Run `ncp serve` in the project of `harness`."""
    environment = harness.environment | {"NCP_AUTH_TOKEN": BEARER_TOKEN}
    return start_http_server([CLI_EXECUTABLE, "serve", "--port"], harness.project_directory, environment)


@contextlib.contextmanager
def start_http_server(
    command: Sequence[str | Path], working_directory: Path, environment: Mapping[str, str]
) -> Iterator[HttpClient]:
    """Run `command` with a free port as its last argument, and yield a client once the server is listening."""
    with socket.create_server((_LOOPBACK_ADDRESS, 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen(
        [*command, str(port)],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            while not _is_listening(port):
                assert process.poll() is None, f"{command[0]} exited before it listened on port {port}."
                time.sleep(_STARTUP_POLL_INTERVAL_SECONDS)
            yield HttpClient(port, process.pid)
        finally:
            process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((_LOOPBACK_ADDRESS, port)) == 0
