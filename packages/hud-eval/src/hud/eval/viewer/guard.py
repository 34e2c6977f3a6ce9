"""Who may use the viewer, and what a browser may do with its answers."""

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hud.eval.viewer.api import answer

# With any port, since `ssh -L` may have changed it. The name is what stops DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",  # noVNC draws through data: addresses.
    "media-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # So no string can become markup.
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware that checks a request's host, origin and token, and adds security headers.

    The token is never a cookie, which a browser would send to every other port of this machine.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_public = scope["type"] == "http" and (scope["path"] == "/" or scope["path"].startswith("/static/"))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache" if is_public else "no-store")
            await send(message)

        if not (refusal := self._refusal(HTTPConnection(scope), is_public)):
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await answer({"error": refusal[1]}, refusal[0])(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection, is_public: bool) -> tuple[int, str] | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return 403, "the viewer answers only to the names 127.0.0.1 and localhost"
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return 403, "the viewer answers only its own page"
        token = request.query_params.get("token") or request.headers.get("authorization", "")
        if not (is_public or hmac.compare_digest(token.removeprefix("Bearer ").encode(), self._token)):
            return 401, "this needs the token in the address that `hud view` printed"
        return None
