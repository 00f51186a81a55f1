"""The dashboard's port and credentials.

Any local process can take the port while no broker runs, so nothing that a page sends outlives the broker:

- A ticket is in the link that `ncp dashboard` prints. It is exchanged once for the token and the secret.
- The token authorizes requests. It is derived from the secret and a nonce that each broker process generates.
- The secret is persisted, and a page holds it only in memory. With it, the page verifies the next broker and derives
  that broker's token.
"""

import asyncio
import contextlib
import hmac
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ncp_broker.os_compat import disk
from ncp_broker.store.connection import Clock

_TICKET_LIFETIME_SECONDS = 3600
_UNUSED_EXPIRY_SECONDS = 86_400  # after this long without a request, the next broker drops the port and the secret
_USED_AT_RESOLUTION_SECONDS = 3600


class DashboardCredentials(BaseModel):
    """The content of the dashboard file. The field names are its JSON keys."""

    model_config = ConfigDict(defer_build=True)

    port: int = Field(0, ge=0, le=65535)
    secret: str = Field(default_factory=lambda: secrets.token_urlsafe(32), min_length=32)
    used_at: float = 0
    # Setting up a host needs the user's `ncp` and environment. The broker has those of the host that started it.
    program: str = "ncp"
    environment: dict[str, str] = {}


class DashboardAuthenticator:
    """Owns the dashboard's listening socket and credentials."""

    def __init__(self, path: Path, clock: Clock = time.time) -> None:
        self._path = path
        self._clock = clock
        self.credentials = DashboardCredentials.model_construct()
        self.nonce = secrets.token_urlsafe(16)
        self._ticket_expiry_times: dict[str, float] = {}
        self.listening_socket: socket.socket | None = None
        self.listening_event = asyncio.Event()
        self._active_request_count = 0
        self._last_request_ended_at = 0.0

    @property
    def token(self) -> str:
        """The bearer token, which only this broker process accepts."""
        return self._sign_message(f"token:{self.nonce}")

    def create_proof(self, challenge: str) -> str:
        """Return the proof that this broker knows the secret, bound to a client's `challenge` and to `nonce`."""
        return self._sign_message(f"proof:{challenge}:{self.nonce}")

    def restore_listener(self) -> None:
        """Listen with the previous broker's port and secret, unless they have expired or the port is in use."""
        with contextlib.suppress(OSError, ValidationError):
            stored_json = self._path.read_bytes()
            credentials = DashboardCredentials.model_validate_json(stored_json)
            is_recent = self._clock() - credentials.used_at < _UNUSED_EXPIRY_SECONDS
            if is_recent and not _has_accepted_connections(credentials.port):
                self._start_listening(credentials)

    def issue_ticket(self, program: str, environment: dict[str, str]) -> str:
        """Start listening if necessary, record the user's `ncp` program and environment, and return a new ticket."""
        if not self.listening_socket:
            self._start_listening(DashboardCredentials())
        self.credentials.program = program
        self.credentials.environment = environment
        self._save_credentials()
        now = self._clock()
        self._ticket_expiry_times = {key: expiry for key, expiry in self._ticket_expiry_times.items() if expiry > now}
        ticket = secrets.token_urlsafe(24)
        self._ticket_expiry_times[ticket] = now + _TICKET_LIFETIME_SECONDS
        return ticket

    def redeem_ticket(self, ticket: str) -> bool:
        """Consume `ticket`, and return False if it is unknown, used or expired."""
        return self._ticket_expiry_times.pop(ticket, 0) >= self._clock()

    @contextlib.contextmanager
    def track_request(self) -> Iterator[None]:
        """Count a request as activity, which keeps the broker running and the secret valid."""
        if self._clock() - self.credentials.used_at > _USED_AT_RESOLUTION_SECONDS:
            self._save_credentials()
        self._active_request_count += 1
        try:
            yield
        finally:
            self._active_request_count -= 1
            self._last_request_ended_at = time.monotonic()

    @property
    def last_active_at(self) -> float:
        """The monotonic time of the last activity. An open page always has a long-poll request pending."""
        return time.monotonic() if self._active_request_count else self._last_request_ended_at

    def _start_listening(self, credentials: DashboardCredentials) -> None:
        self.listening_socket = socket.create_server(("127.0.0.1", credentials.port))
        # With Nagle's algorithm, each response body would wait for the acknowledgement of its headers.
        self.listening_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _host, credentials.port = self.listening_socket.getsockname()
        self.credentials = credentials
        self.listening_event.set()

    def _save_credentials(self) -> None:
        self.credentials.used_at = self._clock()
        disk.write_file_atomically(self._path, self.credentials.model_dump_json().encode())

    def _sign_message(self, message: str) -> str:
        return hmac.new(self.credentials.secret.encode(), message.encode(), "sha256").hexdigest()


def _has_accepted_connections(port: int) -> bool:
    """Detect a process that has released `port` but kept a page's connection, over which it could relay a proof."""
    try:
        connections = psutil.net_connections("tcp4")
    except psutil.AccessDenied, OSError:  # macOS lists other users' sockets only to root
        return False
    return any(
        connection.status == psutil.CONN_ESTABLISHED and connection.laddr == ("127.0.0.1", port)
        for connection in connections
    )
