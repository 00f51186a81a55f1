"""Authentication of dashboard requests, and the security headers of every response."""

from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ncp_broker.api.broker import Broker
from ncp_broker.bearer_auth import LOOPBACK_HOSTS, has_bearer_token
from ncp_sidecar.errors import ErrorCode, Refusal

_CONTENT_SECURITY_POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self'",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "require-trusted-types-for": "'script'",  # no string can be assigned as markup
    # A desktop editor's webview and its window. An editor in a browser proxies the page through its own origin.
    "frame-ancestors": "'self' vscode-webview: vscode-file:",
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(f"{name} {value}" for name, value in _CONTENT_SECURITY_POLICY.items()),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def build_error_response(status: HTTPStatus, message: str, code: str) -> Response:
    """Return a JSON response in the format of a failed operation."""
    return JSONResponse(Refusal(message, code).to_json(), status)


class SecurityMiddleware:
    """Checks the Host, Origin, token and content type of each request, and adds the security headers."""

    def __init__(self, app: ASGIApp, broker: Broker) -> None:
        self._app = app
        self._broker = broker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request."""
        cache_control = "no-store" if scope["path"].startswith(("/api/", "/enter", "/prove")) else "no-cache"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({**_SECURITY_HEADERS, "Cache-Control": cache_control})
            await send(message)

        responder = self._validate_request(Request(scope)) or self._app
        await responder(scope, receive, send_with_headers)

    def _validate_request(self, request: Request) -> Response | None:
        """Return the error response to `request`, or None if it may proceed."""
        host = request.headers.get("host", "")
        if not self._is_host_allowed(host):
            return build_error_response(
                HTTPStatus.MISDIRECTED_REQUEST,
                "This Host is not allowed. Use the link that `ncp dashboard` prints.",
                ErrorCode.NOT_PERMITTED,
            )
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return build_error_response(
                HTTPStatus.FORBIDDEN,
                "This Origin is not allowed. Only the dashboard's own page may send requests.",
                ErrorCode.NOT_PERMITTED,
            )
        token = self._broker.dashboard_authenticator.token
        if request.scope["path"].startswith("/api/") and not has_bearer_token(request, token):
            return build_error_response(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or has expired. Run `ncp dashboard` for a new link.",
                ErrorCode.UNAUTHORIZED,
            )
        if request.method == "POST" and not request.headers.get("content-type", "").startswith("application/json"):
            return build_error_response(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
                "The body must be JSON. Send it with `Content-Type: application/json`.",
                ErrorCode.INVALID_REQUEST,
            )
        return None

    def _is_host_allowed(self, host: str) -> bool:
        """Accept any port, since an editor or `ssh -L` may forward one. DNS rebinding depends on the name alone."""
        name, _, port = host.rpartition(":")
        host_name = name if port.isdigit() else host
        return host_name in (*LOOPBACK_HOSTS, *self._broker.load_user_settings().server.allowed_hosts)
