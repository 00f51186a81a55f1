"""The implementation of `os_compat` for Linux and macOS."""

import sys

assert sys.platform != "win32"

import _socket as socket  # the `socket` wrapper would add a tenth to a sidecar's startup time
import contextlib
import fcntl
import os
import select
import stat
import struct
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ncp_sidecar.errors import ErrorCode, PeerOwnerMismatchError, Refusal

if TYPE_CHECKING:
    from subprocess import Popen

IS_MACOS = sys.platform == "darwin"

REQUIRED_VARIABLES = ("HOME", "TMPDIR", "USER", "LOGNAME")
SYSTEM_DIRECTORY = "/"
MAX_ADDRESS_BYTES = 103  # the limit on macOS; Linux allows 107
INTERRUPT_POLL_SECONDS: float | None = None  # Ctrl+C interrupts any wait, so none needs to poll

_HOMEBREW_DIRECTORIES = ("/opt/homebrew/bin", "/usr/local/bin")
_SEND_CHUNK_BYTES = 1 << 16
_UCRED_BYTES = 12

# From <sys/un.h> and <sys/ucred.h> on macOS.
_SOL_LOCAL = 0
_LOCAL_PEERCRED = 1
_XUCRED_BYTES = 76


class ByteStream:
    """A connected Unix socket. One thread may send while another receives."""

    def __init__(self, connected_socket: socket.socket) -> None:
        connected_socket.setblocking(False)  # macOS ignores MSG_DONTWAIT in a send
        self._socket = connected_socket
        self._lock = threading.Lock()
        self._backlog: list[bytes] = []

    def send_bytes(self, data: bytes) -> None:
        """Send `data` without blocking. A background thread sends whatever the socket's buffer cannot take."""
        with self._lock:
            if self._backlog:
                self._backlog.append(data)
            elif unsent := self._try_send(data):
                self._backlog.append(unsent)
                threading.Thread(target=self._send_backlog, daemon=True).start()

    def receive_bytes(self, size: int, timeout: float | None) -> bytes:
        """Return up to `size` bytes, or b"" at the end of the stream. Raise `TimeoutError` after `timeout` seconds."""
        while self._wait_for_event(select.POLLIN, timeout):
            try:
                return self._socket.recv(size)
            except BlockingIOError:
                continue
            except ConnectionError:
                return b""
        raise TimeoutError

    def shutdown_connection(self) -> None:
        """End the stream, which interrupts a `receive_bytes` in another thread."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """End the stream and release the socket."""
        self.shutdown_connection()
        self._socket.close()

    def _try_send(self, data: bytes) -> bytes:
        """Send as much of `data` as fits, and return the remainder. Data for a closed socket is discarded."""
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data
        except OSError:
            return b""

    def _send_backlog(self) -> None:
        while True:
            with self._lock:
                data = self._backlog[0]
            for offset in range(0, len(data), _SEND_CHUNK_BYTES):
                unsent = data[offset : offset + _SEND_CHUNK_BYTES]
                while unsent := self._try_send(unsent):
                    self._wait_for_event(select.POLLOUT)
            with self._lock:
                del self._backlog[0]
                if not self._backlog:
                    return

    def _wait_for_event(self, event_mask: int, timeout: float | None = None) -> bool:
        descriptor = self._socket.fileno()
        if descriptor < 0:  # another thread has closed the socket
            return True
        poller = select.poll()
        poller.register(descriptor, event_mask)
        return bool(poller.poll(None if timeout is None else timeout * 1000))


def open_stream(address: bytes, timeout: float) -> ByteStream | None:
    """Connect to the socket at `address`, or return None if nothing listens there."""
    if not address.startswith(b"/") or len(address) > MAX_ADDRESS_BYTES:  # a power failure corrupted the address file
        return None
    with contextlib.ExitStack() as cleanup:
        client_socket = cleanup.enter_context(contextlib.closing(socket.socket(socket.AF_UNIX)))
        client_socket.settimeout(timeout)
        try:
            client_socket.connect(address)
        except FileNotFoundError, ConnectionRefusedError:
            return None
        except BlockingIOError:  # the listener's backlog is full
            raise TimeoutError from None
        peer_uid = get_peer_uid(client_socket)
        if peer_uid is None:
            return None
        if peer_uid != os.getuid():
            raise PeerOwnerMismatchError
        cleanup.pop_all()
    return ByteStream(client_socket)


def get_peer_uid(connected_socket: socket.socket) -> int | None:
    """Return the uid of the process at the other end. On macOS this is None once that process has exited."""
    try:
        if sys.platform == "linux":
            credentials = connected_socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED_BYTES)
        else:
            credentials = connected_socket.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES)
    except OSError:
        return None
    _pid_or_version, uid = struct.unpack_from("II", credentials)
    return int(uid)


def is_pipe_reader_closed(descriptor: int) -> bool:
    """Return whether the other end of the pipe that `descriptor` writes to is closed."""
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)  # with an empty mask, macOS does not report a hang-up
    return any(event_mask & (select.POLLERR | select.POLLHUP) for _descriptor, event_mask in poller.poll(0))


def try_acquire_lock(path: Path) -> int | None:
    """Lock `path` and return a descriptor whose closing releases the lock, or return None. Never delete the file."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def create_private_directory(path: Path) -> None:
    """Create a directory that only this user can access. An existing one is checked, and never modified."""
    if not os.path.lexists(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    is_owned = status.st_uid == os.getuid() and path.lstat().st_uid == os.getuid()
    if not (stat.S_ISDIR(status.st_mode) and is_owned):
        raise Refusal(
            f"{path} is not a directory that you own. Move it, or set NCP_HOME to another path.", ErrorCode.INVALID_HOME
        )
    if status.st_mode & 0o077:
        raise Refusal(
            f"Other users can access {path}, where NCP keeps private data. Run `chmod 700` on it.",
            ErrorCode.INVALID_HOME,
        )


def get_search_path() -> str:
    """Return the broker's PATH. A host started from the macOS Dock lacks Homebrew's, and its `git` may be a stub."""
    directories = os.get_exec_path()
    if IS_MACOS:
        directories = [directory for directory in _HOMEBREW_DIRECTORIES if directory not in directories] + directories
    return os.pathsep.join(directories)


def start_detached_process(command: list[str], **options: Any) -> Popen[bytes]:
    """Start `command` in a new session, so that signals to this process group do not reach it."""
    import subprocess  # imported on demand, since most sidecars find a running broker

    return subprocess.Popen(command, start_new_session=True, **options)


def wait_for_file_release(pid: int) -> None:
    """Wait until the files of the exiting process `pid` can be deleted. On Unix they always can."""


def detach_process(restart_command: list[str]) -> None:
    """Leave the process tree, because some hosts kill all their descendants when they exit.

    Return in the forked child or, on macOS, run `restart_command` there.
    """
    if os.fork():
        os._exit(0)
    if IS_MACOS:  # the frameworks that the file watcher uses abort in a process that forked without exec
        os.execv(restart_command[0], restart_command)
