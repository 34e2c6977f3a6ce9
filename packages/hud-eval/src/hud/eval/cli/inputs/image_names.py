"""Telling whether a command is about images, without the wait for the `docker` package to load."""

from pathlib import Path

from hud._command_errors import BadInput
from hud.eval.task_files import is_sheet

SCHEME = "docker://"


def image_in(url: str | None) -> str | None:
    if url == SCHEME:
        raise BadInput(f"{SCHEME} needs an image's name after it, as in {SCHEME}my-env:latest")
    return url.removeprefix(SCHEME) if url and url.startswith(SCHEME) else None


def runtime_for(source: str, runtime: str) -> str:
    """Return the runtime to use. An image's own rows run in that image, unless the user says otherwise."""
    runtime = source if image_in(source) and runtime == "local" else runtime
    # A job saves this, and may be resumed from another folder.
    return (
        f"{SCHEME}{Path(image).resolve()}" if (image := image_in(runtime) or "").startswith(".") else runtime
    )


def sheet_served_by_images(source: str, runtime: str) -> Path | None:
    """The sheet that `source` is or holds, if an image may serve any of its rows."""
    path = Path(source).expanduser()
    files = [file for file in path.iterdir() if file.stem.lower() == "tasks"] if path.is_dir() else [path]
    sheet = next((file for file in sorted(files) if is_sheet(str(file))), None)
    # With its zeros dropped, UTF-16 reads as ASCII does.
    if sheet and (image_in(runtime) or b'"image"' in sheet.read_bytes().replace(b"\0", b"")):
        return sheet
    return None
