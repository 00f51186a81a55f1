"""Encoding and decoding of JSON-RPC messages as lines of UTF-8, within size limits. This module does no I/O."""

import json
import re
from typing import Any

from ncp_sidecar.errors import ErrorCode, Refusal

JsonObject = dict[str, Any]

MAX_FRAME_BYTES = 8 << 20
MAX_NESTING_DEPTH = 64
READ_CHUNK_BYTES = 1 << 16

STATELESS_PROTOCOL_VERSION = "2026-07-28"
PROTOCOL_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
ERROR_CODE_KEY = "ncp/error_code"  # in the `_meta` of a failed result

# These two methods never change, so that any version of NCP can replace or stop any other.
HELLO_METHOD = "ncp/hello"  # the broker's first frame; its params are `version`, `pid`, and `home` in hex
STOP_METHOD = "ncp/stop"  # asks the broker to exit; the end of the connection confirms it

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
UNSUPPORTED_PROTOCOL_VERSION = -32022

_ENVELOPE_BYTES = 1024  # how much of each end of an invalid line is searched for the request's id and method
_ID_MEMBER = rb'"id"\s*:\s*(-?\d{1,19}|"[ !#-\[\]-~]*")'
_LEADING_ID = re.compile(rb"\s*\{[^{]*?" + _ID_MEMBER)
_TRAILING_ID = re.compile(_ID_MEMBER + rb"[^{}]*\}\s*$")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

_TOO_LONG_MESSAGE = f"The request is over the limit of {MAX_FRAME_BYTES >> 20} MiB. Send it in smaller parts."
_TOO_DEEP_MESSAGE = f"The request is nested more than {MAX_NESTING_DEPTH} levels deep. Flatten it, or send it as text."
_INVALID_UTF8_MESSAGE = "The request is not valid UTF-8. Remove the invalid characters."
_INVALID_JSON_MESSAGE = "The request is not valid JSON. Send one JSON-RPC message on each line."
_NOT_AN_OBJECT_MESSAGE = "Send one JSON-RPC object on each line; batches are not supported."


class InvalidFrame:
    """A line that cannot be served, with as much of its envelope as could be recovered."""

    def __init__(self, jsonrpc_code: int, reason: str, error_code: ErrorCode, line: bytes) -> None:
        self.jsonrpc_code = jsonrpc_code
        self.reason = reason
        self.error_code = error_code
        head = line[:_ENVELOPE_BYTES]
        tail = line[-_ENVELOPE_BYTES:]
        self.request_id = _find_request_id(head, tail)
        self.is_tool_call = self.request_id is not None and b'"tools/call"' in head + tail


def _find_request_id(head: bytes, tail: bytes) -> int | str | None:
    """Find the id, which clients write before or after the params. Without it the client would wait forever."""
    match = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
    if not match:
        return None
    literal = match[1].decode()
    return literal[1:-1] if literal.startswith('"') else int(literal)


class FrameDecoder:
    """Splits a byte stream into messages. Of a line over `max_bytes`, only the two ends are buffered."""

    def __init__(self, max_bytes: int = MAX_FRAME_BYTES, max_depth: int = MAX_NESTING_DEPTH) -> None:
        self._max_bytes = max_bytes
        self._max_depth = max_depth
        self._buffer = bytearray()
        self._is_over_limit = False

    def decode_chunk(self, chunk: bytes) -> list[JsonObject | InvalidFrame]:
        """Return the frames that `chunk` completes, and buffer the remainder. Blank lines are skipped."""
        *line_endings, remainder = chunk.split(b"\n")
        frames: list[JsonObject | InvalidFrame] = []
        for line_ending in line_endings:
            self._append_to_buffer(line_ending)
            line = bytes(self._buffer)
            if self._is_over_limit:
                frames.append(InvalidFrame(INVALID_REQUEST, _TOO_LONG_MESSAGE, ErrorCode.LIMIT_EXCEEDED, line))
            elif line and not line.isspace():
                frames.append(decode_frame(line, self._max_depth))
            self._buffer = bytearray()
            self._is_over_limit = False
        self._append_to_buffer(remainder)
        return frames

    def _append_to_buffer(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > self._max_bytes:
            self._is_over_limit = True
            del self._buffer[_ENVELOPE_BYTES:-_ENVELOPE_BYTES]


def decode_frame(line: bytes, max_depth: int = MAX_NESTING_DEPTH) -> JsonObject | InvalidFrame:
    """Parse one line as a JSON object of at most `max_depth` levels."""
    try:
        message = json.loads(line.decode("utf-8-sig"))
        if _SURROGATE_ESCAPE.search(line):
            encode_frame(message)  # raises for a lone surrogate, which JSON can escape and UTF-8 cannot encode
    except UnicodeError:
        return InvalidFrame(PARSE_ERROR, _INVALID_UTF8_MESSAGE, ErrorCode.INVALID_ENCODING, line)
    except RecursionError:
        return InvalidFrame(INVALID_REQUEST, _TOO_DEEP_MESSAGE, ErrorCode.LIMIT_EXCEEDED, line)
    except ValueError:
        return InvalidFrame(PARSE_ERROR, _INVALID_JSON_MESSAGE, ErrorCode.INVALID_JSON, line)
    if not isinstance(message, dict):
        return InvalidFrame(INVALID_REQUEST, _NOT_AN_OBJECT_MESSAGE, ErrorCode.INVALID_REQUEST, line)
    bracket_count = line.count(b"[") + line.count(b"{")  # a cheap upper bound on the depth
    if bracket_count > max_depth and _is_too_deep(message, max_depth):
        return InvalidFrame(INVALID_REQUEST, _TOO_DEEP_MESSAGE, ErrorCode.LIMIT_EXCEEDED, line)
    return message


def get_frame_error(arguments: JsonObject) -> Refusal | None:
    """Return the error that prevents sending `arguments` in a frame, or None if they are within the limits."""
    try:
        line = encode_frame(arguments)
    except UnicodeError:
        return Refusal("The text is not valid UTF-8. Convert it to UTF-8 and try again.", ErrorCode.INVALID_ENCODING)
    except RecursionError:
        return Refusal(_TOO_DEEP_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
    if len(line) > MAX_FRAME_BYTES:
        return Refusal(_TOO_LONG_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
    if _is_too_deep(arguments, MAX_NESTING_DEPTH):
        return Refusal(_TOO_DEEP_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
    return None


def _is_too_deep(message: JsonObject, max_depth: int) -> bool:
    containers: list[Any] = [message]
    for _ in range(max_depth):
        nested_containers = []
        for container in containers:
            values = container.values() if isinstance(container, dict) else container
            nested_containers += [value for value in values if isinstance(value, dict | list)]
        if not nested_containers:
            return False
        containers = nested_containers
    return True


def serialize_json(value: object) -> str:
    """Return compact JSON, with non-ASCII characters unescaped."""
    return _ENCODER.encode(value)


def encode_frame(message: object) -> bytes:
    """Return `message` as one line of UTF-8."""
    return serialize_json(message).encode() + b"\n"


def build_request(request_id: int | str, method: str, params: JsonObject) -> JsonObject:
    """Build a JSON-RPC request."""
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def build_notification(method: str, params: JsonObject) -> JsonObject:
    """Build a JSON-RPC notification, which gets no response."""
    return {"jsonrpc": "2.0", "method": method, "params": params}


def build_error_response(request_id: int | str | None, code: int, message: str, **extra_fields: object) -> JsonObject:
    """Build a protocol-level error. For a failed tool call, use `build_failure_result`."""
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message, **extra_fields}}


def build_failure_result(reason: str, code: str) -> JsonObject:
    """Build the result of a failed tool call. Hosts show `reason` to the model."""
    return {"content": [{"type": "text", "text": reason}], "isError": True, "_meta": {ERROR_CODE_KEY: str(code)}}


def get_error_code(result: JsonObject) -> str:
    """Return the error code of the failed tool `result`."""
    return str(result.get("_meta", {}).get(ERROR_CODE_KEY, ErrorCode.INTERNAL_ERROR))
