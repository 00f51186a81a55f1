"""A client's connection to the broker. `ncp_broker.daemon.listener` is the other end."""

import sys

from ncp_sidecar import jsonrpc, os_compat
from ncp_sidecar.errors import ErrorCode, PeerOwnerMismatchError, Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.jsonrpc import JsonObject

_MAX_RESULT_DEPTH = 2 * jsonrpc.MAX_NESTING_DEPTH  # a result may wrap the deepest valid request


class BrokerConnection:
    """Messages to and from the broker. One thread may send while another receives."""

    def __init__(self, stream: os_compat.ByteStream) -> None:
        self._stream = stream
        self._decoder = jsonrpc.FrameDecoder(max_bytes=sys.maxsize, max_depth=_MAX_RESULT_DEPTH)
        self._message_stack: list[JsonObject] = []  # the next message is last

    def send_message(self, message: JsonObject) -> None:
        """Send `message` without blocking or raising. `receive_message` reports a broker that has exited."""
        self._stream.send_bytes(jsonrpc.encode_frame(message))

    def receive_message(self, timeout_seconds: float | None = None) -> JsonObject | None:
        """Return the next message, or None once the connection has ended."""
        while not self._message_stack:
            chunk = self._stream.receive_bytes(jsonrpc.READ_CHUNK_BYTES, timeout_seconds)
            if not chunk:
                return None
            frames = self._decoder.decode_chunk(chunk)
            self._message_stack = [frame for frame in reversed(frames) if isinstance(frame, dict)]
        return self._message_stack.pop()

    def shutdown_connection(self) -> None:
        """End the connection. Unlike `close`, this interrupts a `receive_message` in another thread."""
        self._stream.shutdown_connection()

    def close(self) -> None:
        """Release the socket or pipe."""
        self._stream.close()


def open_connection(home: HomePaths, timeout_seconds: float) -> BrokerConnection | None:
    """Connect to the broker of `home`, or return None if nothing listens at its address."""
    try:
        stream = os_compat.open_stream(home.address_file.read_bytes(), timeout_seconds)
    except FileNotFoundError:
        return None
    except PeerOwnerMismatchError:
        raise Refusal(
            f"Another user's process listens at the address in {home.address_file}. Delete that file.",
            ErrorCode.BROKER_ACCESS_DENIED,
        ) from None
    return BrokerConnection(stream) if stream else None
