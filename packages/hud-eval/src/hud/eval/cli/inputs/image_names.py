"""Telling whether a command is about images, without the wait for the `docker` package to load."""

from pathlib import Path

from hud._command_errors import BadInput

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
