"""Adapters from a client's connection to the two message streams that the MCP SDK serves."""

import asyncio
import collections
from collections.abc import Awaitable, Callable
from typing import override

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from ncp_sidecar import jsonrpc
from ncp_sidecar.jsonrpc import InvalidFrame, JsonObject

type ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_MAX_ENVELOPE_BYTES = 1 << 20  # what a sidecar may add to a request that is just within its own limit


class MessageReceiveStream(ObjectReceiveStream[SessionMessage | Exception]):
    """Decodes a client's frames, and answers the invalid ones itself.

    `on_data` is called before each received chunk is decoded, and `on_stop` for a stop request.
    """

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        on_data: Callable[[], None],
        on_stop: Callable[[], None],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._on_data = on_data
        self._on_stop = on_stop
        self._decoder = jsonrpc.FrameDecoder(jsonrpc.MAX_FRAME_BYTES + _MAX_ENVELOPE_BYTES)
        self._pending_frames: collections.deque[JsonObject | InvalidFrame] = collections.deque()

    @override
    async def receive(self) -> SessionMessage:
        while True:
            frame = await self._read_frame()
            if isinstance(frame, InvalidFrame):
                self._write_frame(jsonrpc.build_error_response(frame.request_id, frame.jsonrpc_code, frame.reason))
            elif frame.get("method") == jsonrpc.STOP_METHOD:
                self._on_stop()
            else:
                try:
                    return SessionMessage(jsonrpc_message_adapter.validate_python(frame))
                except ValidationError:
                    reason = "The message is not valid JSON-RPC 2.0."
                    self._write_frame(jsonrpc.build_error_response(None, jsonrpc.INVALID_REQUEST, reason))

    def _write_frame(self, message: JsonObject) -> None:
        self._writer.write(jsonrpc.encode_frame(message))

    async def _read_frame(self) -> JsonObject | InvalidFrame:
        while not self._pending_frames:
            try:
                await self._writer.drain()  # backpressure: read no request while the client reads no response
                chunk = await self._reader.read(jsonrpc.READ_CHUNK_BYTES)
            except OSError:  # on Windows, a closed pipe does not always raise ConnectionError
                chunk = b""
            if not chunk:
                raise anyio.EndOfStream
            self._on_data()
            self._pending_frames.extend(self._decoder.decode_chunk(chunk))
        return self._pending_frames.popleft()

    @override
    async def aclose(self) -> None:
        pass  # the listener closes the connection


class MessageSendStream(ObjectSendStream[SessionMessage]):
    """Writes each message as one line of JSON."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    @override
    async def send(self, item: SessionMessage) -> None:
        if self._writer.is_closing():
            raise anyio.BrokenResourceError
        self._writer.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    @override
    async def aclose(self) -> None:
        pass  # the listener closes the connection
