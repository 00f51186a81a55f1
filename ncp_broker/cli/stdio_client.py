"""A minimal MCP client for a sidecar process. The demo, the benchmarks and the tests use it."""

import contextlib
import itertools
import json
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ncp_broker.os_compat.subprocesses import EXECUTABLE_SUFFIX
from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import Refusal
from ncp_sidecar.jsonrpc import JsonObject


def _find_sidecar_executable() -> Path:
    """Return the sidecar next to the running command, or else the one in the interpreter's scripts directory."""
    file_name = f"ncp-sidecar{EXECUTABLE_SUFFIX}"
    sibling_path = Path(sys.argv[0]).resolve().parent / file_name
    return sibling_path if sibling_path.is_file() else Path(sysconfig.get_path("scripts")) / file_name


SIDECAR_EXECUTABLE = _find_sidecar_executable()


class StdioClient:
    """A sidecar process and a blocking JSON-RPC connection over its standard input and output."""

    def __init__(
        self, cwd: Path, environment: Mapping[str, str], command: Sequence[str | Path] = (SIDECAR_EXECUTABLE,)
    ) -> None:
        self.process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.process.stdin and self.process.stdout
        self.sidecar_stdin = self.process.stdin
        self.sidecar_stdout = self.process.stdout
        self._request_ids = itertools.count(1)
        self.unmatched_messages: list[JsonObject] = []  # notifications, and responses that have not been awaited

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close both pipes, and wait for the sidecar to exit."""
        self.sidecar_stdout.close()
        with contextlib.suppress(OSError):
            self.sidecar_stdin.close()
        self.process.wait()

    def initialize_session(self, client: str = "ncp-host", **capabilities: JsonObject) -> Self:
        """Perform the MCP handshake with `client` as the client's name."""
        client_info = {"name": client, "version": "1"}
        self.call_method(
            "initialize", {"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": client_info}
        )
        self.send_message(jsonrpc.build_notification("notifications/initialized", {}))
        return self

    def call_tool(self, tool: str, /, **arguments: object) -> str:
        """Call `tool` and return the text of its result. Raise `Refusal` if it fails."""
        return self.wait_for_tool_text(self.start_tool_call(tool, **arguments))

    def start_tool_call(self, tool: str, /, **arguments: object) -> int:
        """Send a call of `tool`, and return its request id."""
        return self.send_request("tools/call", {"name": tool, "arguments": arguments})

    def wait_for_tool_text(self, request_id: int) -> str:
        """Return the result text of a started tool call. Raise `Refusal` if it fails."""
        result = self.wait_for_response(request_id)["result"]
        text: str = result["content"][0]["text"]
        if result.get("isError"):
            raise Refusal(text, jsonrpc.get_error_code(result))
        return text

    def call_method(self, method: str, params: JsonObject) -> JsonObject:
        """Send a request, and return the whole response message."""
        return self.wait_for_response(self.send_request(method, params))

    def send_request(self, method: str, params: JsonObject) -> int:
        """Send a request, and return its id."""
        request_id = next(self._request_ids)
        self.send_message(jsonrpc.build_request(request_id, method, params))
        return request_id

    def wait_for_response(self, request_id: object) -> JsonObject:
        """Return the message whose id is `request_id`, and append other messages to `unmatched_messages`."""
        for message in self.unmatched_messages:
            if _has_id(message, request_id):
                self.unmatched_messages.remove(message)
                return message
        while True:
            message = self.receive_message()
            if _has_id(message, request_id):
                return message
            self.unmatched_messages.append(message)

    def send_message(self, message: JsonObject | bytes) -> None:
        """Write `message` as a frame, or unchanged if it is bytes."""
        self.sidecar_stdin.write(message if isinstance(message, bytes) else jsonrpc.encode_frame(message))
        self.sidecar_stdin.flush()

    def receive_message(self) -> JsonObject:
        """Read the next message. Raise `EOFError` if the sidecar has exited."""
        line = self.sidecar_stdout.readline()
        if not line:
            raise EOFError("The sidecar closed its standard output.")
        return dict(json.loads(line))


def _has_id(message: JsonObject, request_id: object) -> bool:
    """Compare the ids. A notification has no id, which differs from the null id of a parse error's response."""
    return "id" in message and bool(message["id"] == request_id)
