"""Digests of the files of a Compose project that decide a reward."""

import os
from pathlib import Path

from hud.eval.common.digests import file_digests, source_digests
from hud.eval.docker.compose.document import read_document
from hud.eval.docker.options.values import ComposeError
from hud.protocol.runtime_config import ComposeProject


def project_digests(document: Path) -> dict[str, str]:
    """Digest the document, its Dockerfiles and its environments, by their paths from its folder.

    Files that are copied in are left out, like `.env`, since a digest would give a weak password away.
    """
    try:
        services = list(read_document(ComposeProject(document=document)).services.values())
    except ComposeError:  # Its rollouts will say so.
        services = []
    top, builds = document.parent, [service.build for service in services if service.build]
    dockerfiles = [build.dockerfile_path() for build in builds if build.text is None]
    found = file_digests([*sorted(top.glob("Dockerfile*")), document, *dockerfiles], top)
    for folder in {top, *(build.context for build in builds if build.context)}:
        if (env := folder / "env.py").is_file():
            found |= {os.path.relpath(folder / name, top): it for name, it in source_digests(env).items()}
    return found
