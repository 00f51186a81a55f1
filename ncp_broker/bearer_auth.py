"""The request checks that the HTTP gateway and the dashboard share."""

import hmac

from starlette.requests import Request

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


def has_bearer_token(request: Request, expected_token: str) -> bool:
    """Return whether the Authorization header of `request` holds `expected_token`, comparing in constant time."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), expected_token.encode())
