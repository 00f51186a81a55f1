"""A client that survives broker restarts.

An unanswered request is resent to the next broker under the same idempotency key. The broker stores the key in the
same transaction as the request's effect, so the effect happens once.
"""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable

from ncp_sidecar import broker_launcher, jsonrpc, os_compat
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject
from ncp_sidecar.transport import BrokerConnection

type MessageCallback = Callable[[JsonObject], None]

CALLER_KEY = "ncp/caller"  # in a request's `_meta`: the caller, its directory and the idempotency key
DELIVERIES_KEY = "ncp/mail"  # in a result's `_meta`: the deliveries that it shows, and those that were acknowledged

_MAX_SEND_COUNT = 25  # bounds the resends of a request that crashes every broker
_PING_COUNT = 6  # how many intervals of silence make up `BROKER_TIMEOUT_SECONDS`
_PING_REQUEST = jsonrpc.build_request(0, "ping", {})  # any response, even an error, shows that the broker is alive
_CRASHED_MESSAGE = "NCP's broker exited repeatedly during this call. See broker.log in NCP's home."


class PendingRequest:
    """A request that has no result yet."""

    def __init__(
        self,
        operation_name: str,
        arguments: JsonObject,
        caller: JsonObject,
        on_result: MessageCallback,
        on_progress: MessageCallback | None = None,
    ) -> None:
        self.operation_name = operation_name
        self.arguments = arguments
        self.caller = caller
        self.on_result = on_result
        self.on_progress = on_progress
        self.started_at = time.monotonic()
        self.request_number = 0
        self.send_count = 0


def convert_result_for_host(result: JsonObject, *, as_json: bool) -> JsonObject:
    """Remove NCP's internal metadata from `result`. With `as_json`, convert a failure that has only text to JSON."""
    public_fields: JsonObject = {
        name: result[name] for name in ("content", "structuredContent", "isError") if name in result
    }
    if not result.get("isError"):
        return public_fields
    code = jsonrpc.get_error_code(result)
    if as_json and "structuredContent" not in result:
        data = Refusal(result["content"][0]["text"], code).to_json()
        return {**jsonrpc.build_failure_result(jsonrpc.serialize_json(data), code), "structuredContent": data}
    return {**public_fields, "_meta": {jsonrpc.ERROR_CODE_KEY: code}}


class BrokerClient:
    """A connection to the broker that reconnects. Callbacks run on its own thread, and only `call_operation` blocks."""

    def __init__(self) -> None:
        self._client_id = os.urandom(8).hex()
        self._request_numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._pending_requests: dict[int, PendingRequest] = {}
        self._connection: BrokerConnection | None = None
        self._is_closed = False
        self._should_connect = threading.Event()
        self._should_connect.set()  # connect before the first request
        threading.Thread(target=self._maintain_connection, daemon=True).start()

    def send_request(self, request: PendingRequest) -> None:
        """Send `request` now, or as soon as there is a connection."""
        with self._lock:
            request.request_number = next(self._request_numbers)
            self._pending_requests[request.request_number] = request
            if self._connection:
                self._transmit_request(self._connection, request)
            else:
                self._should_connect.set()

    def call_operation(
        self, name: str, arguments: JsonObject, caller: JsonObject, on_progress: MessageCallback | None = None
    ) -> JsonObject:
        """Call the operation `name`, and return its MCP result."""
        wait_for_result = self.start_operation(name, arguments, caller, on_progress)
        return wait_for_result()

    def start_operation(
        self, name: str, arguments: JsonObject, caller: JsonObject, on_progress: MessageCallback | None = None
    ) -> Callable[[], JsonObject]:
        """Start the operation `name`, and return a function that waits for its MCP result."""
        import queue  # imported on demand, since the sidecar does not need it

        results: queue.SimpleQueue[JsonObject] = queue.SimpleQueue()
        if self._is_closed:
            message = "This client is closed. Create a new one."
            results.put(jsonrpc.build_failure_result(message, ErrorCode.CLIENT_CLOSED))
        elif refusal := jsonrpc.get_frame_error(arguments):
            results.put(jsonrpc.build_failure_result(refusal.message, refusal.code))
        else:
            self.send_request(PendingRequest(name, arguments, caller, results.put, on_progress))

        def wait_for_result() -> JsonObject:
            while True:
                with contextlib.suppress(queue.Empty):
                    return results.get(timeout=os_compat.INTERRUPT_POLL_SECONDS)

        return wait_for_result

    def cancel_request(self, request: PendingRequest) -> None:
        """Stop waiting for `request`. The broker is notified even after its response, to requeue unseen messages."""
        with self._lock:
            self._pending_requests.pop(request.request_number, None)
            if self._connection:
                params = {"requestId": request.request_number}
                self._connection.send_message(jsonrpc.build_notification("notifications/cancelled", params))

    def close(self) -> None:
        """End the connection, and fail every pending request."""
        with self._lock:
            self._is_closed = True
            self._should_connect.set()
            if self._connection:
                self._connection.shutdown_connection()
        self._fail_requests("This client was closed.", ErrorCode.CLIENT_CLOSED)

    def _transmit_request(self, connection: BrokerConnection, request: PendingRequest) -> None:
        request.send_count += 1
        meta: JsonObject = {
            jsonrpc.PROTOCOL_VERSION_KEY: jsonrpc.STATELESS_PROTOCOL_VERSION,
            jsonrpc.CLIENT_CAPABILITIES_KEY: {},
            CALLER_KEY: {
                **request.caller,
                "link": self._client_id,
                "pid": os.getpid(),
                "number": request.request_number,
                "waited": round(time.monotonic() - request.started_at, 3),
            },
        }
        if request.on_progress:
            meta["progressToken"] = request.request_number
        params = {"name": request.operation_name, "arguments": request.arguments, "_meta": meta}
        connection.send_message(jsonrpc.build_request(request.request_number, "tools/call", params))

    def _maintain_connection(self) -> None:
        while self._should_connect.wait() and not self._is_closed:
            try:
                connection = broker_launcher.connect_to_broker(HomePaths.from_environment())
            except Refusal as refusal:
                self._fail_requests(refusal.message, refusal.code)
            else:
                self._serve_connection(connection)
                self._fail_requests(_CRASHED_MESSAGE, ErrorCode.BROKER_CRASHED, min_send_count=_MAX_SEND_COUNT)

    def _fail_requests(self, reason: str, code: str, *, min_send_count: int = 0) -> None:
        """Fail the pending requests that were sent at least `min_send_count` times."""
        with self._lock:
            failed_requests = [
                request for request in self._pending_requests.values() if request.send_count >= min_send_count
            ]
            for request in failed_requests:
                del self._pending_requests[request.request_number]
            if not (self._pending_requests or self._is_closed):
                self._should_connect.clear()  # an idle client must not undo `ncp stop` by starting another broker
        for request in failed_requests:
            request.on_result(jsonrpc.build_failure_result(reason, code))

    def _serve_connection(self, connection: BrokerConnection) -> None:
        """Send the pending requests, then dispatch messages until the connection ends."""
        with self._lock:
            self._connection = connection
            for request in self._pending_requests.values():
                self._transmit_request(connection, request)
        while not self._is_closed and (message := self._wait_for_message(connection)):
            self._dispatch_message(message)
        with self._lock:
            self._connection = None
        connection.close()

    def _wait_for_message(self, connection: BrokerConnection) -> JsonObject | None:
        """Return the next message. A request may take any time, as long as the broker answers pings meanwhile.

        Intervals are counted instead of measured, so that a suspension of this process does not cause a timeout.
        """
        silent_interval_count = 0
        while True:
            with contextlib.suppress(TimeoutError):
                return connection.receive_message(broker_launcher.BROKER_TIMEOUT_SECONDS / _PING_COUNT)
            if not self._pending_requests:
                silent_interval_count = 0
                continue
            silent_interval_count += 1
            if silent_interval_count < _PING_COUNT:
                connection.send_message(_PING_REQUEST)
            else:
                silent_interval_count = 0
                self._time_out_requests()

    def _time_out_requests(self) -> None:
        """Cancel and fail the pending requests. If the broker resumes, it requeues any messages in their results."""
        reason = broker_launcher.describe_timeout(HomePaths.from_environment())
        with self._lock:
            requests = list(self._pending_requests.values())
        for request in requests:
            self.cancel_request(request)
            message = f"{reason} This call may still take effect if the broker resumes."
            request.on_result(jsonrpc.build_failure_result(message, ErrorCode.BROKER_TIMEOUT))

    def _dispatch_message(self, message: JsonObject) -> None:
        if message.get("method") == "notifications/progress":
            request = self._pending_requests.get(message["params"]["progressToken"])
            if request and request.on_progress:
                request.on_progress(message["params"])
            return
        with self._lock:
            request = self._pending_requests.pop(message.get("id", 0), None)
        if not request:
            return
        if result := message.get("result"):
            request.on_result(result)
        else:
            request.on_result(jsonrpc.build_failure_result(message["error"]["message"], ErrorCode.INTERNAL_ERROR))
