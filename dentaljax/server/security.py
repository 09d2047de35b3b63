"""Authentication, and the checks that keep other sites in the user's browser from reaching the server."""

import secrets
from http import HTTPStatus
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dentaljax.errors import UserError
from dentaljax.io.scan import check_byte_count

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # keeps scans out of the browser's disk cache
}


class Credentials:
    """The token, and the paths that carry it for a browser.

    A cookie would be sent to every server on this host, whatever its port, so the page's path holds the token.
    """

    def __init__(self, token: str) -> None:
        self.token, self.page_path = token, f"/t/{quote(token, safe='')}/"
        # Other users can read a browser's command line, so it gets a path that redirects to the page only once.
        self.launch_path: str | None = f"/launch/{secrets.token_urlsafe()}"


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app, self._credentials = app, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        prefix = f"/t/{self._credentials.token}/"
        has_path_token = _is_equal(scope["path"][: len(prefix)], prefix)
        if has_path_token:
            scope = {**scope, "path": scope["path"][len(prefix) - 1 :]}
        await (self._intercept_request(scope, has_path_token) or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, scope: Scope, has_path_token: bool) -> Response | None:
        """Return the response to a request that must not reach the application. The body is not read."""
        headers, credentials = Headers(scope=scope), self._credentials
        host = headers.get("host", "").lower()
        name, _, port = host.partition(":")  # any port: an SSH tunnel may change it
        if name not in LOOPBACK_NAMES or not (port or "0").isdecimal():
            return _reject_request(HTTPStatus.FORBIDDEN, f"Host must be 127.0.0.1 or localhost, not {host!r:.60}")
        if (origin := headers.get("origin", f"http://{host}")) != f"http://{host}":
            return _reject_request(HTTPStatus.FORBIDDEN, f"Origin must be http://{host}, not {origin!r:.60}")
        if credentials.launch_path and _is_equal(scope["path"], credentials.launch_path):
            credentials.launch_path = None
            return RedirectResponse(credentials.page_path)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not has_path_token and not (scheme.lower() == "bearer" and _is_equal(token.strip(), credentials.token)):
            response = _reject_request(
                HTTPStatus.UNAUTHORIZED,
                "the token is missing or incorrect: open the address that `dentaljax serve` printed, "
                "or send `Authorization: Bearer TOKEN`",
            )
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        try:
            check_byte_count(int(headers.get("content-length", 0)))
        except UserError as error:
            return _reject_request(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the request body: {error}")
        return None


def _is_equal(actual: str, expected: str) -> bool:
    return secrets.compare_digest(actual.encode(errors="replace"), expected.encode())


def _reject_request(status: HTTPStatus, message: str) -> Response:
    return JSONResponse({"detail": message}, status)
