"""The viewer's web server."""

import mimetypes
import signal
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
import websockets  # noqa: F401  Without it, uvicorn would refuse each WebSocket, and the extra would go unnamed.
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from hud.eval.store.errors import NoJobError, StoreError
from hud.eval.viewer.api import Api, answer
from hud.eval.viewer.desktop import Desktops
from hud.eval.viewer.guard import Guard
from hud.eval.viewer.library import Library
from hud.eval.viewer.rollout import NoRolloutError

_STATIC = Path(__file__).with_name("static")
_PARTING_SECONDS = 2


def serve(listener: socket.socket, library: Library, token: str, announce: Callable[[], None]) -> None:
    """Serve the viewer until a signal ends it, and then raise `KeyboardInterrupt`."""
    # Some machines' tables call it text/plain, and then a browser refuses every module.
    mimetypes.add_type("text/javascript", ".js")
    app = Starlette(
        routes=[
            Route("/", lambda _: FileResponse(_STATIC / "index.html")),
            Mount("/static", StaticFiles(directory=_STATIC, follow_symlink=True)),
            *Api(library).routes(),
            *Desktops(library).routes(),
        ],
        exception_handlers=dict.fromkeys((HTTPException, StoreError, NoRolloutError, OSError), _explain),
    )
    config = uvicorn.Config(
        Guard(app, token),
        ws="websockets-sansio",
        ws_per_message_deflate=False,
        lifespan="off",
        log_level="warning",
        access_log=False,  # It would print the token.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_PARTING_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn's own handler comes too late for an interrupt that follows the announcement at once.
    signal.signal(signal.SIGINT, lambda *_: setattr(server, "should_exit", True))
    announce()
    server.run([listener])
    raise KeyboardInterrupt


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return answer({"error": error.detail}, error.status_code)
    return answer({"error": str(error)}, 404 if isinstance(error, NoJobError | NoRolloutError) else 422)
