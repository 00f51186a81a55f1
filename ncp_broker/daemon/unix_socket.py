"""The listener on Linux and macOS: an owner-only Unix socket."""

import sys

assert sys.platform != "win32"

import asyncio
import hashlib
import os
import socket
import warnings
from pathlib import Path

from ncp_broker.daemon.file_identity import FileIdentity
from ncp_broker.daemon.streams import ConnectionHandler
from ncp_sidecar import unix
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths

_CONNECTION_BACKLOG = 512


class Listener:
    """Accepts this user's connections on a Unix socket, and publishes the socket's path in the address file."""

    def __init__(self, home: HomePaths, handler: ConnectionHandler) -> None:
        self._home = home
        self._handler = handler
        self._server: asyncio.Server | None = None
        self._owned_files: list[FileIdentity] = []

    async def ensure_listening(self) -> None:
        """Start listening, or start again if a file was deleted, as happens to runtime directories at logout."""
        if self._owned_files and all(file.is_same_file for file in self._owned_files):
            return
        if self._server:
            self._server.close()
        socket_path = _prepare_socket_path(self._home)
        socket_path.unlink(missing_ok=True)
        server_socket = socket.socket(socket.AF_UNIX)
        server_socket.bind(os.fsencode(socket_path))
        socket_path.chmod(0o600)
        self._server = await asyncio.start_unix_server(
            self._serve_connection, sock=server_socket, backlog=_CONNECTION_BACKLOG
        )
        temporary_path = self._home.address_file.with_suffix(".new")
        temporary_path.write_bytes(os.fsencode(socket_path))
        temporary_path.replace(self._home.address_file)
        self._owned_files = [FileIdentity(socket_path), FileIdentity(self._home.address_file)]

    def remove_address(self) -> None:
        """Delete the socket and the address file, unless another broker has replaced them."""
        for file in self._owned_files:
            if file.is_same_file:
                file.path.unlink()

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if unix.get_peer_uid(writer.get_extra_info("socket")) == os.getuid():
                await self._handler(reader, writer)
        finally:
            writer.transport.abort()


def _prepare_socket_path(home: HomePaths) -> Path:
    """Return a socket path in NCP_HOME or, if that is too long, in a runtime directory that this creates."""
    socket_path = home.path / "broker.sock"
    if len(os.fsencode(socket_path)) <= unix.MAX_ADDRESS_BYTES:
        return socket_path
    import platformdirs  # imported here, because few brokers need it

    with warnings.catch_warnings(action="ignore"):  # it warns without XDG_RUNTIME_DIR, which hosts strip
        runtime_directory = platformdirs.user_runtime_path("ncp")
    socket_path = runtime_directory / hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:12]
    if len(os.fsencode(socket_path)) > unix.MAX_ADDRESS_BYTES:
        raise Refusal(
            f"The paths {home.path} and {runtime_directory} are too long for a socket. Set a shorter NCP_HOME.",
            ErrorCode.INVALID_HOME,
        )
    unix.create_private_directory(runtime_directory)
    return socket_path
