"""The listener on Windows: a named pipe that only this user can open, and only from this machine."""

import sys

assert sys.platform == "win32"

import _winapi
import asyncio
import contextlib
import logging
import os
from asyncio.windows_utils import PipeHandle
from typing import Any

from ncp_broker.daemon.streams import ConnectionHandler
from ncp_sidecar import jsonrpc
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.windows import pipe, security

log = logging.getLogger(__name__)

_PIPE_REJECT_REMOTE_CLIENTS = 8  # as the only mode bit, it also selects a byte stream
_RETRY_DELAY_SECONDS = 1


class Listener:
    """Accepts connections on a named pipe, and publishes the pipe's name in the address file."""

    def __init__(self, home: HomePaths, handler: ConnectionHandler) -> None:
        self._home = home
        self._handler = handler
        # The name is random, so that no other user can create the pipe first.
        self._pipe_name = f"{pipe.PIPE_NAME_PREFIX}ncp-{os.urandom(16).hex()}"
        self._accept_task: asyncio.Task[None] | None = None

    async def ensure_listening(self) -> None:
        """Start listening if necessary, and rewrite the address file if it has been deleted or changed."""
        if not self._accept_task:
            first_instance = self._create_instance(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
            self._accept_task = asyncio.create_task(self._accept_connections(first_instance))
        if not self._is_address_published():
            # Written in place, since a file that a client has open cannot be replaced. An empty file means no broker.
            self._home.address_file.write_bytes(self._pipe_name.encode())

    def remove_address(self) -> None:
        """Empty the address file, unless it names another broker."""
        with contextlib.suppress(OSError):
            if self._is_address_published():
                self._home.address_file.write_bytes(b"")

    def _is_address_published(self) -> bool:
        try:
            return self._home.address_file.read_bytes() == self._pipe_name.encode()
        except FileNotFoundError:
            return False

    def _create_instance(self, extra_flags: int = 0) -> PipeHandle:
        """Create a pipe instance, which serves one client."""
        user_sid = security.get_current_user_sid()
        # The owner is explicit, because the default for an elevated process is the Administrators group.
        with security.create_security_attributes(f"O:{user_sid}D:P(A;;GA;;;{user_sid})") as attributes:
            handle = _winapi.CreateNamedPipe(
                self._pipe_name,
                _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | extra_flags,
                _PIPE_REJECT_REMOTE_CLIENTS,
                _winapi.PIPE_UNLIMITED_INSTANCES,
                jsonrpc.READ_CHUNK_BYTES,  # the output buffer's size
                jsonrpc.READ_CHUNK_BYTES,  # the input buffer's size
                0,  # the default timeout
                attributes,
            )
        return PipeHandle(handle)

    async def _accept_connections(self, listening_instance: PipeHandle) -> None:
        """Repeat the private steps of asyncio's `start_serving_pipe`, whose own pipes are readable by everyone."""
        loop: Any = asyncio.get_running_loop()
        while True:
            with contextlib.suppress(OSError):  # the client has already disconnected, as the first read will show
                await loop._proactor.accept_pipe(listening_instance)
            connected_instance = listening_instance
            # The next instance comes first, because the name disappears whenever the pipe has no instance.
            listening_instance = await self._create_instance_with_retry()
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve_connection)
            loop._make_duplex_pipe_transport(connected_instance, protocol)

    async def _create_instance_with_retry(self) -> PipeHandle:
        while True:
            try:
                return self._create_instance()
            except OSError as error:
                log.warning("cannot create a pipe instance, so no further client can connect for now: %s", error)
                await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._handler(reader, writer)
        finally:
            writer.transport.abort()
