"""`ncp-sidecar`: the stdio MCP server that a host starts. It forwards tool calls to the broker."""

import functools
import os
import signal
import sys
import threading
import time

from ncp_sidecar import __version__, broker_launcher, handshake, jsonrpc, os_compat
from ncp_sidecar.broker_client import DELIVERIES_KEY, BrokerClient, PendingRequest, convert_result_for_host
from ncp_sidecar.handshake import MANIFEST, get_object_member
from ncp_sidecar.jsonrpc import InvalidFrame, JsonObject
from ncp_sidecar.working_directory import WorkingDirectory

type RequestId = int | str

_USAGE = f"""\
ncp-sidecar {__version__}: NCP's MCP server, for a host to start. It takes no arguments.

  claude mcp add --scope user ncp -- ncp-sidecar
  codex mcp add ncp --env NCP_AGENT=codex -- ncp-sidecar

For your own commands, run `ncp --help`."""

_ROOTS_REQUEST_ID = "ncp-roots"
_CLAUDE_CLIENT_NAME = "claude-code"
_DRAIN_TIMEOUT_SECONDS = broker_launcher.BROKER_TIMEOUT_SECONDS + 5
_WAIT_DRAIN_TIMEOUT_SECONDS = 1.0


class StdioServer:
    """Serves one host on standard input and output.

    After the input ends, calls that have `wait_seconds` may run for another `wait_drain_timeout_seconds`.
    """

    def __init__(self, wait_drain_timeout_seconds: float = _WAIT_DRAIN_TIMEOUT_SECONDS) -> None:
        self._wait_drain_timeout_seconds = wait_drain_timeout_seconds
        self._broker_client = BrokerClient()
        self._working_directory = WorkingDirectory()
        self._client_name = ""
        self._should_request_roots = False
        self._has_requested_roots_as_input = False
        self._is_stateless = False  # of the last request; used to answer a frame that is too malformed to classify
        self._condition = threading.Condition()  # guards the attributes below, and standard output
        self._pending_requests: dict[RequestId, PendingRequest] = {}
        self._receipts: set[int] = set()  # ids of deliveries that the host was shown and no call has acknowledged

    def serve_requests(self) -> None:
        """Handle messages until standard input ends, then finish the pending requests."""
        decoder = jsonrpc.FrameDecoder()
        while chunk := os.read(0, jsonrpc.READ_CHUNK_BYTES):
            self._handle_messages(decoder.decode_chunk(chunk))
        self._handle_messages(decoder.decode_chunk(b"\n"))
        self._drain_pending_requests()

    def _handle_messages(self, messages: list[JsonObject | InvalidFrame]) -> None:
        # Calls that arrive together were sent before any of their results, so they carry the same receipts.
        with self._condition:
            receipts = list(self._receipts)
        for message in messages:
            if isinstance(message, InvalidFrame):
                self._reject_frame(message)
            elif "method" not in message and message.get("id") == _ROOTS_REQUEST_ID:
                self._working_directory.apply_roots(get_object_member(message, "result"))
            elif "id" not in message:
                self._handle_notification(message.get("method"), get_object_member(message, "params"))
            elif isinstance(message.get("method"), str) and isinstance(message["id"], int | str):
                self._handle_request(message["id"], message["method"], get_object_member(message, "params"), receipts)
            elif "result" not in message and "error" not in message:
                self._write_error(None, jsonrpc.INVALID_REQUEST, "A request needs a method and an id.")

    def _reject_frame(self, frame: InvalidFrame) -> None:
        if frame.is_tool_call:
            result = _convert_result(jsonrpc.build_failure_result(frame.reason, frame.error_code))
            self._write_message(handshake.build_response(frame.request_id, result, self._is_stateless))
        else:
            self._write_error(frame.request_id, frame.jsonrpc_code, frame.reason)

    def _handle_notification(self, method: object, params: JsonObject) -> None:
        if method == "notifications/cancelled" and isinstance(params.get("requestId"), int | str):
            # OpenCode also sends this after every completed call, which must have no effect.
            with self._condition:
                request = self._pending_requests.pop(params["requestId"], None)
            if request:
                self._working_directory.run_when_resolved(lambda: self._broker_client.cancel_request(request))
        elif method in ("notifications/initialized", "notifications/roots/list_changed") and self._should_request_roots:
            self._working_directory.expect_roots()
            self._write_message(jsonrpc.build_request(_ROOTS_REQUEST_ID, "roots/list", {}))

    def _handle_request(self, request_id: RequestId, method: str, params: JsonObject, receipts: list[int]) -> None:
        meta = get_object_member(params, "_meta")
        version = meta.get(jsonrpc.PROTOCOL_VERSION_KEY)
        is_stateless = method != "initialize" and (version is not None or method == "server/discover")
        self._is_stateless = is_stateless
        client_info = get_object_member(params, "clientInfo") or get_object_member(meta, handshake.CLIENT_INFO_KEY)
        if client_info:
            self._set_client_name(str(client_info.get("name", "")))
        if method == "initialize":
            self._should_request_roots = "roots" in get_object_member(params, "capabilities")
        if is_stateless and version not in (None, jsonrpc.STATELESS_PROTOCOL_VERSION):
            self._write_message(handshake.build_unsupported_version_error(request_id, version))
        elif method == "tools/call":
            self._handle_tool_call(request_id, params, receipts, is_stateless)
        elif (result := handshake.handle_local_request(method, params, is_stateless)) is not None:
            self._write_message(handshake.build_response(request_id, result, is_stateless))
        else:
            self._write_error(request_id, jsonrpc.METHOD_NOT_FOUND, "Method not found")

    def _set_client_name(self, client_name: str) -> None:
        # The name is checked because every program that Claude Code's shell starts inherits its variables.
        if client_name == _CLAUDE_CLIENT_NAME and client_name != self._client_name:
            from ncp_sidecar import wake_pipe

            self._working_directory.apply_project_directory(os.environ.get("CLAUDE_PROJECT_DIR", ""))
            wake_pipe.start_wake_listener()
        self._client_name = client_name

    def _handle_tool_call(
        self, request_id: RequestId, params: JsonObject, receipts: list[int], is_stateless: bool
    ) -> None:
        if params.get("name") not in handshake.TOOL_NAMES:
            self._write_error(request_id, jsonrpc.INVALID_PARAMS, handshake.format_unknown_tool_error())
            return
        if not isinstance(params.get("arguments") or {}, dict):
            self._write_error(request_id, jsonrpc.INVALID_PARAMS, "A tool's `arguments` must be a JSON object.")
            return
        meta = get_object_member(params, "_meta")
        if _ROOTS_REQUEST_ID in (input_responses := get_object_member(params, "inputResponses")):
            self._working_directory.apply_roots(get_object_member(input_responses, _ROOTS_REQUEST_ID))
        elif is_stateless and self._should_request_roots_as_input(meta):
            self._request_roots_as_input(request_id)
            return

        def forward_progress(progress: JsonObject) -> None:
            progress = {**progress, "progressToken": meta["progressToken"]}
            self._write_message(jsonrpc.build_notification("notifications/progress", progress))

        def forward_result(result: JsonObject) -> None:
            self._deliver_result(request_id, request, result, is_stateless)

        def send_request() -> None:
            request.caller["cwd"] = self._working_directory.get_uri()
            self._broker_client.send_request(request)

        request = PendingRequest(
            params["name"],
            get_object_member(params, "arguments"),
            self._build_caller(meta, receipts),
            on_result=forward_result,
            on_progress=forward_progress if "progressToken" in meta else None,
        )
        with self._condition:
            self._pending_requests[request_id] = request
        self._working_directory.run_when_resolved(send_request)

    def _should_request_roots_as_input(self, meta: JsonObject) -> bool:
        # Claude Code names its root in a variable, which saves the round trip.
        if self._has_requested_roots_as_input or self._client_name == _CLAUDE_CLIENT_NAME:
            return False
        return "roots" in get_object_member(meta, jsonrpc.CLIENT_CAPABILITIES_KEY)

    def _request_roots_as_input(self, request_id: RequestId) -> None:
        """Make the host repeat its call with its roots. The stateless revision has no requests from a server."""
        self._has_requested_roots_as_input = True
        self._working_directory.expect_roots()
        result = {"resultType": "input_required", "inputRequests": {_ROOTS_REQUEST_ID: {"method": "roots/list"}}}
        self._write_message(handshake.build_response(request_id, result, is_stateless=True))

    def _build_caller(self, meta: JsonObject, receipts: list[int]) -> JsonObject:
        """Build the caller's identity. The host supplies only hints, so it cannot impersonate the user."""
        hints = {name: meta.get(name) for name in MANIFEST["chat_id_keys"]}
        hints |= {name: _read_variable(name) for name in MANIFEST["chat_id_variables"]}
        return {
            "kind": "agent",
            "client": self._client_name,
            "hints": {name: value for name, value in hints.items() if value and isinstance(value, str)},
            "agent": _read_variable("NCP_AGENT"),
            "pipeline": _read_variable("NCP_PIPELINE"),
            "results": _read_variable("NCP_RESULTS").lower() or "text",
            "receipts": receipts,
        }

    def _deliver_result(
        self, request_id: RequestId, request: PendingRequest, result: JsonObject, is_stateless: bool
    ) -> None:
        deliveries = get_object_member(get_object_member(result, "_meta"), DELIVERIES_KEY)
        with self._condition:
            if self._pending_requests.get(request_id) is not request:
                return  # the request was cancelled, so the host never sees the messages in its result
            self._receipts.difference_update(deliveries.get("acknowledged", ()))
            self._receipts.update(deliveries.get("shown", ()))
            self._write_message(handshake.build_response(request_id, _convert_result(result), is_stateless))
            del self._pending_requests[request_id]
            self._condition.notify()

    def _write_error(self, request_id: RequestId | None, jsonrpc_code: int, message: str) -> None:
        self._write_message(jsonrpc.build_error_response(request_id, jsonrpc_code, message))

    def _write_message(self, message: JsonObject) -> None:
        with self._condition:
            try:
                sys.stdout.buffer.write(jsonrpc.encode_frame(message))
                sys.stdout.buffer.flush()
            except OSError:  # a broken pipe, which Windows reports as an invalid argument
                os._exit(0)

    def _drain_pending_requests(self) -> None:
        """Wait for the results of pending requests, unless the host has also closed its end of standard output."""
        started_at = time.monotonic()
        with self._condition:
            while self._pending_requests and not os_compat.is_pipe_reader_closed(1):
                all_waiting = all(request.arguments.get("wait_seconds") for request in self._pending_requests.values())
                timeout_seconds = self._wait_drain_timeout_seconds if all_waiting else _DRAIN_TIMEOUT_SECONDS
                if time.monotonic() - started_at > timeout_seconds:
                    return
                self._condition.wait(0.1)


def _convert_result(result: JsonObject) -> JsonObject:
    return convert_result_for_host(result, as_json=_read_variable("NCP_RESULTS").lower() == "json")


@functools.cache
def _read_variable(name: str) -> str:
    return os.fsencode(os.environ.get(name, "")).decode(errors="replace").strip()


def main(wait_drain_timeout_seconds: float = _WAIT_DRAIN_TIMEOUT_SECONDS) -> None:
    """Serve the host until it closes standard input."""
    if sys.argv[1:]:
        print(_USAGE)
        sys.exit(0 if sys.argv[1] in ("-h", "--help", "--version") else 2)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Claude Code stops a server with SIGINT, which needs no traceback
    StdioServer(wait_drain_timeout_seconds).serve_requests()
    os._exit(0)  # the broker client's threads may be in the middle of a write
