"""The gateway's bearer token, and its checks of the Authorization, Host and Origin headers."""

import ipaddress
import os
import secrets
from collections.abc import Sequence
from http import HTTPStatus

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ncp_broker.bearer_auth import LOOPBACK_HOSTS, has_bearer_token
from ncp_sidecar.errors import ErrorCode, Refusal
from ncp_sidecar.home_paths import HomePaths


def load_or_create_token(home: HomePaths) -> str:
    """Return NCP_AUTH_TOKEN, or else the content of the token file, which is created owner-only on first use."""
    if token := os.environ.get("NCP_AUTH_TOKEN", "").strip():
        return token
    home.create_directory()
    if not home.token_file.exists():
        with open(home.token_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32))
    token = home.token_file.read_text("utf-8-sig").strip()
    if not token:
        raise Refusal(
            f"The token file {home.token_file} is empty. Delete it to generate a new token.", ErrorCode.FILE_CORRUPT
        )
    return token


def format_url_host(host: str) -> str:
    """Return `host` as a URL spells it, with an IPv6 address in brackets."""
    return f"[{host}]" if ":" in host else host


def is_wildcard_address(host: str) -> bool:
    """Return whether `host` is the address of all interfaces, such as 0.0.0.0."""
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


class AuthMiddleware:
    """Passes only authenticated requests for the MCP endpoint to `app`, and answers the health check."""

    def __init__(self, app: ASGIApp, token: str, listen_host: str, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._token = token
        host_names = [*LOOPBACK_HOSTS, *allowed_hosts]
        if not is_wildcard_address(listen_host):
            host_names.append(format_url_host(listen_host))
        host_patterns = [pattern for name in host_names for pattern in (name, f"{name}:*")]
        origin_patterns = [f"{scheme}://{pattern}" for scheme in ("http", "https") for pattern in host_patterns]
        self._transport_security = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=host_patterns, allowed_origins=origin_patterns)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        if scope["type"] == "http" and (response := await self._intercept_request(Request(scope))):
            await response(scope, receive, send)
            return
        # Scripts for neural-context-protocol send their HTTP library's default headers. The response is always JSON.
        MutableHeaders(scope=scope).update(
            {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        )
        await self._app(scope, receive, send)

    async def _intercept_request(self, request: Request) -> Response | None:
        """Return the response to a request that must not reach the application, or None."""
        if rejection := await self._transport_security.validate_request(request):
            refusal = Refusal(
                "This Host or Origin is not allowed. Add its name with `ncp config server.allowed_hosts`, and restart.",
                ErrorCode.NOT_PERMITTED,
            )
            return JSONResponse(refusal.to_json(), rejection.status_code)
        if request.url.path == "/healthz":
            return JSONResponse({"ok": True, "transport": "streamable-http", "rpc_path": "/mcp"})
        if not has_bearer_token(request, self._token):
            refusal = Refusal(
                "The bearer token is missing or wrong. Send `Authorization: Bearer TOKEN`; `ncp serve` prints the "
                "token's location.",
                ErrorCode.UNAUTHORIZED,
            )
            return JSONResponse(refusal.to_json(), HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})
        if request.url.path.rstrip("/") not in ("/mcp", "/message"):
            refusal = Refusal("This path does not exist. The MCP endpoint is /mcp.", ErrorCode.INVALID_REQUEST)
            return JSONResponse(refusal.to_json(), HTTPStatus.NOT_FOUND)
        return None
