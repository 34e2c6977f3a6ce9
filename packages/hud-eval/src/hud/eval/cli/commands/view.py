"""The `hud view` command, which serves the viewer."""

import os
import secrets
import socket
import sys
import threading
import webbrowser
from pathlib import Path

import click

from hud._command_errors import BadInput
from hud._names import importing_for
from hud.eval.cli.inputs.repeats import Command
from hud.eval.cli.render.terminal import plain_errors
from hud.eval.store.errors import NoJobError
from hud.eval.store.location import as_path, find_job, jobs_folder


@click.command("view", cls=Command)
@click.argument("job", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Listen here (any free one)."
)
@click.option("--no-open", is_flag=True, help="Print the address, and don't open a browser.")
def command(job: str | None, port: int, no_open: bool) -> None:
    """Read jobs in a browser, and watch a running rollout's desktop.

    JOB is an id or the start of one, a name, a folder, or `latest`. It may be a folder of jobs too. Without
    it, the jobs under HUD_JOBS_DIR (.hud/jobs) are listed. Only this machine can connect, and only with the
    address that is printed.

    \b
    Examples:
      hud view
      hud view latest
      hud view 3f9c2a1b --port 8400 --no-open
    """
    with plain_errors():
        root, folder = _locate(job)
        try:
            with importing_for("`hud view`"):
                from hud.eval.viewer.library import Library
                from hud.eval.viewer.server import serve
        except ModuleNotFoundError as error:
            raise BadInput(str(error)) from None
        library, token = Library(root, folder), secrets.token_urlsafe(24)
        with _listen(port) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
            url += f"#/jobs/{library.key_of(folder)}" if folder else ""
            serve(listener, library, token, lambda: _announce(url, opens=not no_open))


def _announce(url: str, *, opens: bool) -> None:
    click.echo(url)
    click.echo("Press Ctrl-C to stop.", err=True)
    if opens and _has_screen():
        # Some browsers' commands last as long as their windows.
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def _locate(job: str | None) -> tuple[Path, Path | None]:
    """Return the folder of jobs, and the job to open."""
    if job is None:
        return jobs_folder(), None
    # Any folder may be a folder of jobs, so it comes before a job of that name.
    is_folder = bool(job) and os.path.isdir(as_path(job))  # noqa: PTH112 (a name may be too long for a path)
    try:
        return jobs_folder(), find_job(job, by_name=not is_folder)
    except NoJobError:
        if is_folder:
            return as_path(job).resolve(), None
        raise


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise BadInput(f"can't listen on port {port}: {os.strerror(error.errno or 0)}") from None
    # Connections inherit it. asyncio would set it only on a socket that names TCP as its protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _has_screen() -> bool:
    """Whether a graphical browser can open. Otherwise `webbrowser` would start a text one."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
