"""The Windows versions of the steps that `ncp-hook` implements on Unix with a signal, a socket and a fork."""

import sys

assert sys.platform == "win32"

import _winapi
import msvcrt
import os
import threading

from ncp_sidecar.windows import files, pipe, processes

_exit_cancelled = threading.Event()


class PipeSocketAdapter:
    """The two socket methods that the hook uses, on a named pipe."""

    def __init__(self, stream: pipe.ByteStream) -> None:
        self._stream = stream

    def sendall(self, data: bytes) -> None:
        """Queue `data` for sending."""
        self._stream.send_bytes(data)

    def recv(self, size: int) -> bytes:
        """Wait for up to `size` bytes."""
        return self._stream.receive_bytes(size, None)


def connect_to_broker(address: bytes) -> PipeSocketAdapter:
    """Connect to the pipe at `address`, provided that this user owns it."""
    if not (stream := pipe.open_stream(address, timeout=60)):
        raise ConnectionRefusedError
    return PipeSocketAdapter(stream)


def schedule_exit(seconds: float) -> None:
    """Exit with status 0 after `seconds`, whatever the process is blocked on."""

    def exit_unless_cancelled() -> None:
        if not _exit_cancelled.wait(seconds):
            os._exit(0)

    threading.Thread(target=exit_unless_cancelled, daemon=True).start()


def forward_event_in_background(arguments: dict[str, str]) -> None:
    """Pass the event to a new process, through a pipe that can buffer all of it, so that this call never blocks."""
    _exit_cancelled.set()
    import json
    import subprocess

    data = json.dumps(arguments).encode()
    read_handle, write_handle = _winapi.CreatePipe(None, len(data) + 1)
    processes.start_detached_process(
        [sys.executable, "-E", "-P", "-m", "ncp_sidecar.late_event"],
        stdin=msvcrt.open_osfhandle(read_handle, os.O_RDONLY),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=files.SYSTEM_DIRECTORY,
    )
    _winapi.CloseHandle(read_handle)  # otherwise the write would block forever if the child exited
    _winapi.WriteFile(write_handle, data)
