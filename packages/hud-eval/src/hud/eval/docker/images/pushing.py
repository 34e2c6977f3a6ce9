"""Sending an image to a registry."""

import re
from typing import Any

from docker.utils import parse_repository_tag

from hud.eval.containers.errors import EngineError, EngineUnreachableError
from hud.eval.containers.images.progress import OnProgress, brief_progress
from hud.eval.docker.engine.engine import Engine

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?", re.ASCII)
_DIGEST = re.compile(r"digest: (sha256:[0-9a-f]{64})")


def is_image_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


async def push_image(engine: Engine, name: str, on_progress: OnProgress | None = None) -> str:
    """Push an image with the credentials of `docker login`, and return its `REPOSITORY@sha256:…`."""
    repository, tag = parse_repository_tag(name)
    show, digests = on_progress or brief_progress(f"Pushing {name}"), []

    def note(event: dict[str, Any]) -> None:
        if "error" in event:
            raise EngineError(event["error"])
        digests.extend(_DIGEST.findall(event.get("status", "")))
        show(" ".join(event[key] for key in ("id", "status", "progress") if event.get(key)))

    try:
        # With no tag, the engine would push every tag of the repository.
        await engine.follow(
            lambda: engine.api.push(repository, tag or "latest", stream=True, decode=True), note
        )
    except EngineUnreachableError:
        raise
    except EngineError as error:
        advice = "; try `docker login`" if re.search("auth|denied", str(error)) else ""
        raise EngineError(f"{name} was built, but pushing it failed: {error}{advice}") from None
    if not digests:
        raise EngineError(f"the engine stopped before it had pushed {name}")
    return f"{repository}@{digests[-1]}"
