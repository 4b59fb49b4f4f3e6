"""The access checks on every request, and the security headers of every response."""

import asyncio
import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gnnlit.web.requests import MAX_BODY_BYTES

_SECURITY_HEADERS = {
    # With Trusted Types, the browser itself refuses to parse any string as markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_BODY_TOO_LARGE_MESSAGE = (
    f"A request's body may have at most {MAX_BODY_BYTES:,} bytes. Send the rows in several "
    "requests."
)


class SecurityMiddleware:
    """ASGI middleware that rejects cross-site, unauthenticated and oversized requests."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an allowed request on to the application, and add security headers to the reply."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_BODY_BYTES:
                raise HTTPException(413, _BODY_TOO_LARGE_MESSAGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = self._check_access(scope["path"], Headers(scope=scope)) or self._app
        try:
            await handler(scope, receive_within_limit, send_with_headers)
        except asyncio.CancelledError:  # after Ctrl+C, which would otherwise end in a traceback
            response = _create_error_response(503, "The server was stopped.")
            await response(scope, receive, send_with_headers)

    def _check_access(self, path: str, headers: Headers) -> JSONResponse | None:
        """Return the 401 or 403 response that rejects the request, or None if it is allowed."""
        host = headers.get("host", "")
        origin = headers.get("origin")
        # By DNS rebinding, another site can point its name at this machine. It lacks the token.
        if self._token is None and not _is_loopback_host(host):
            return _create_error_response(
                403, f"The host {host!r} is not served. Use localhost, or serve with a token."
            )
        if origin is not None and origin.partition("://")[2] != host:
            return _create_error_response(403, f"Requests from the site {origin!r} are refused.")
        if not path.startswith("/api/"):  # the page contains no data, and others may link to it
            return None
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return _create_error_response(403, "Requests from another site are refused.")
        authorization = headers.get("authorization", "")
        if self._token is not None and not _has_bearer_token(authorization, self._token):
            return _create_error_response(
                401, "Send the server's token, as 'Authorization: Bearer TOKEN'."
            )
        return None


def _is_loopback_host(host: str) -> bool:
    """Return whether a Host header names this machine, on any port: SSH tunnels change that."""
    try:
        hostname = urlsplit(f"//{host}").hostname or ""
        return hostname == "localhost" or ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return False


def _has_bearer_token(authorization: str, token: str) -> bool:
    """Return whether an Authorization header has `token`, by a constant-time comparison."""
    scheme, _, credentials = authorization.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(
        credentials.encode(), token.encode()
    )


def _create_error_response(status_code: int, detail: str) -> JSONResponse:
    """Create a JSON error response, with the Bearer challenge that status 401 requires."""
    headers = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
    return JSONResponse({"detail": detail}, status_code, headers)
