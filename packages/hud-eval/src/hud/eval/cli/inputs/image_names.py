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
    if (own := image_in(source)) and runtime in ("local", "native"):
        runtime = source if runtime == "local" else f"native://{own}"
    image_in(runtime)
    # A job saves this, and may be resumed from another folder.
    scheme, _, image = runtime.partition("://")
    is_a_path = scheme in ("docker", "native") and image.startswith(".")
    return f"{scheme}://{Path(image).resolve()}" if is_a_path else runtime
