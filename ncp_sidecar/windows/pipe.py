"""A client's end of the broker's named pipe.

All of its I/O is overlapped, since on a synchronous handle a pending read blocks every write.
"""

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import msvcrt
import os
import queue
import threading
import time
from ctypes import sizeof
from ctypes.wintypes import BOOL, HANDLE, LONG, LPVOID, ULONG

from ncp_sidecar.errors import PeerOwnerMismatchError
from ncp_sidecar.windows import security

PIPE_NAME_PREFIX = "\\\\.\\pipe\\"

_ANONYMOUS_SECURITY = 0x100000  # SECURITY_SQOS_PRESENT with no level, so that the server cannot impersonate this user
_FILE_PIPE_LOCAL_INFORMATION = 24
_PIPE_STATE_INDEX = 8  # of NamedPipeState, among the ULONG fields of FILE_PIPE_LOCAL_INFORMATION
_PIPE_CONNECTED_STATE = 3

_create_event = security.bind_function("kernel32", "CreateEventW", LPVOID, BOOL, BOOL, LPVOID, result=HANDLE)
_set_event = security.bind_function("kernel32", "SetEvent", HANDLE)
_query_file_information = security.bind_function(
    "ntdll", "NtQueryInformationFile", HANDLE, LPVOID, LPVOID, ULONG, ULONG, result=LONG
)


class ByteStream:
    """A connected named pipe. One thread may send while another receives."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._shutdown_event = _create_event(None, True, False, None)
        self._write_queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # Windows cancels a write when the thread that began it ends, so one thread does all writes.
        self._writer_thread = threading.Thread(target=self._write_queued_data, daemon=True)
        self._writer_thread.start()

    def send_bytes(self, data: bytes) -> None:
        """Queue `data` for the writer thread, without blocking."""
        self._write_queue.put(data)

    def _write_queued_data(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._write_queue.get():
                self._wait_for_operation(_winapi.WriteFile(self._handle, data, overlapped=True)[0], None)

    def receive_bytes(self, size: int, timeout: float | None) -> bytes:
        """Return up to `size` bytes, or b"" at the end of the stream. Raise `TimeoutError` after `timeout` seconds."""
        try:
            read_operation = _winapi.ReadFile(self._handle, size, overlapped=True)[0]
            self._wait_for_operation(read_operation, timeout)
        except TimeoutError:
            raise
        except OSError:  # a broken pipe has several codes
            return b""
        return read_operation.getbuffer() or b""

    def _wait_for_operation(self, operation: _winapi.Overlapped, timeout: float | None) -> None:
        milliseconds = _winapi.INFINITE if timeout is None else int(timeout * 1000)
        if wait_result := _winapi.WaitForMultipleObjects([operation.event, self._shutdown_event], False, milliseconds):
            operation.cancel()
        if operation.GetOverlappedResult(True)[1]:  # the operation was cancelled before it completed
            raise TimeoutError if wait_result == _winapi.WAIT_TIMEOUT else BrokenPipeError

    def shutdown_connection(self) -> None:
        """End the stream, which interrupts a `receive_bytes` in another thread."""
        _set_event(self._shutdown_event)

    def close(self) -> None:
        """Release the handles. Queued data that the pipe accepts at once is still sent."""
        if self._handle:
            self.shutdown_connection()
            self._write_queue.put(b"")
            self._writer_thread.join()
            _winapi.CloseHandle(self._handle)
            _winapi.CloseHandle(self._shutdown_event)
            self._handle = 0


def open_stream(address: bytes, timeout: float) -> ByteStream | None:
    """Connect to the pipe at `address`, or return None if nothing listens there."""
    name = os.fsdecode(address)
    if not (name.startswith(PIPE_NAME_PREFIX) and (handle := _open_pipe_handle(name, time.monotonic() + timeout))):
        return None
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_winapi.CloseHandle, handle)
        if security.get_owner_sid(handle) != security.get_current_user_sid():  # pipe names are global
            raise PeerOwnerMismatchError
        cleanup.pop_all()
    return ByteStream(handle)


def _open_pipe_handle(name: str, deadline: float) -> int | None:
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    flags = _winapi.FILE_FLAG_OVERLAPPED | _ANONYMOUS_SECURITY
    while time.monotonic() < deadline:
        try:
            return _winapi.CreateFile(name, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, flags, _winapi.NULL)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
        with contextlib.suppress(OSError):  # the next CreateFile reports the state of the pipe
            _winapi.WaitNamedPipe(name, 100)
    raise TimeoutError


def is_pipe_reader_closed(descriptor: int) -> bool:
    """Return whether the other end of the pipe that `descriptor` writes to is closed."""
    information = (ULONG * 10)()
    has_failed = _query_file_information(
        msvcrt.get_osfhandle(descriptor), (LPVOID * 2)(), information, sizeof(information), _FILE_PIPE_LOCAL_INFORMATION
    )
    return not has_failed and information[_PIPE_STATE_INDEX] != _PIPE_CONNECTED_STATE
