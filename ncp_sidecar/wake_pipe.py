"""Forwards wakes to Claude Code's inbox socket, which accepts only the host's own child processes.

The sidecar reads a FIFO in NCP's home, and posts each line that the broker writes there. The host's token never leaves
this process, and a restarted broker needs no new registration.

Windows has no FIFOs, so there the broker uses `HomePaths.wake_signal_file`.
"""

import contextlib
import os
import socket
import sys
import threading
import zlib
from pathlib import Path

from ncp_sidecar import jsonrpc
from ncp_sidecar.errors import Refusal
from ncp_sidecar.home_paths import HomePaths
from ncp_sidecar.os_compat import create_private_directory

INBOX_SOCKET_VARIABLE = "CLAUDE_CODE_MESSAGING_SOCKET"
_TOKEN_VARIABLE = "CLAUDE_CODE_MESSAGING_TOKEN"
_INBOX_TIMEOUT_SECONDS = 2


def get_wake_pipe_path(home: HomePaths, inbox_socket: str) -> Path:
    """Return the FIFO for `inbox_socket`, a path that one Claude Code gives to both its hooks and its sidecar."""
    return home.pipe_directory / f"{zlib.crc32(inbox_socket.encode(errors='replace')):08x}"


def start_wake_listener() -> None:
    """Start the forwarding thread, if the host has an inbox socket."""
    if inbox_socket := os.environ.get(INBOX_SOCKET_VARIABLE):
        threading.Thread(target=_forward_wakes, args=(inbox_socket,), daemon=True).start()


def write_wake_message(pipe_path: Path, text: str) -> bool:
    """Write `text` to a sidecar's FIFO. If no sidecar reads it, delete the FIFO and return False."""
    if sys.platform == "win32":
        return False
    try:
        descriptor = os.open(pipe_path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        pipe_path.unlink(missing_ok=True)
        return False
    with os.fdopen(descriptor, "wb", buffering=0) as writer:
        return bool(writer.write(f"{text}\n".encode()))


def _forward_wakes(inbox_socket: str) -> None:
    if sys.platform == "win32":
        return
    with contextlib.suppress(OSError, Refusal):  # the broker falls back to the wake signal file
        home = HomePaths.from_environment()
        home.create_directory()
        create_private_directory(home.pipe_directory)
        temporary_path = home.pipe_directory / f"{os.getpid()}.new"
        os.mkfifo(temporary_path, 0o600)
        descriptor = os.open(temporary_path, os.O_RDWR)  # as a writer too, so that reads never reach end of file
        with os.fdopen(descriptor, encoding="utf-8") as reader:
            temporary_path.replace(get_wake_pipe_path(home, inbox_socket))
            for line in reader:
                if line.strip():
                    _post_to_inbox(inbox_socket, line.strip())


def _post_to_inbox(inbox_socket: str, text: str) -> None:
    if sys.platform == "win32":
        return
    authentication = {"type": "auth", "token": os.environ.get(_TOKEN_VARIABLE, "")}
    message = {"type": "user", "message": {"role": "user", "content": text}}
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as stream:
        stream.settimeout(_INBOX_TIMEOUT_SECONDS)
        stream.connect(inbox_socket)
        stream.sendall(jsonrpc.encode_frame(authentication) + jsonrpc.encode_frame(message))
