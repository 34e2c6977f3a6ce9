"""The files that a Compose project reads. Without some, it would run on a worker, but as another project."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from hud.eval.docker.compose.document import read_document
from hud.eval.docker.compose.service import Service
from hud.eval.docker.compose.variables import read_file, read_variables
from hud.eval.docker.options.values import ComposeError
from hud.eval.ray.archives import is_private, stamp
from hud.protocol.runtime_config import ComposeProject

_Files: TypeAlias = tuple[frozenset[Path], frozenset[Path]]


def read_by(project: ComposeProject) -> _Files:
    """Find what a project builds from and copies, and apart from those, the files that may hold secrets."""
    document = project.document
    folder = document.parent if isinstance(document, Path) else project.root
    if folder is None:
        return frozenset(), frozenset()
    stamps = tuple(stamp(it) for it in (document, folder / ".env") if isinstance(it, Path))
    return _read_once(project.model_dump_json(), folder / ".env", stamps)


@lru_cache(maxsize=256)
def _read_once(dumped: str, variables: Path, stamps: object) -> _Files:
    """Read a project once, however many rows name it."""
    project = ComposeProject.model_validate_json(dumped)
    try:
        services = read_document(project).services.values()
        is_used = variables.is_file() and _uses(project, variables)
    except ComposeError:  # The provider says so, in its own words.
        return frozenset(), frozenset()
    sources = {path for service in services for path in _sources_of(service) if path.exists()}
    private = set(filter(is_private, sources))
    if is_used:
        private.add(variables)
    private |= {path for service in services for path in service.env_files if path.exists()}
    return frozenset(sources - private), frozenset(private)


def _sources_of(service: Service) -> Iterator[Path]:
    if service.build and service.build.context:
        yield service.build.context
    yield from (Path(mount.source) for mount in service.mounts if mount.kind == "copy")
    yield from (file.source for file in service.files if isinstance(file.source, Path))


def _uses(project: ComposeProject, variables: Path) -> bool:
    """Whether the project uses its .env file, which may as well be the user's own, for other programs."""
    document = project.document
    text = read_file(document) if isinstance(document, Path) else json.dumps(document, default=str)
    words = {"COMPOSE_PROFILES", *re.findall(r"\w+", text)}
    return bool(re.search(r"\B\.env\b(?!\.)", text) or words & read_variables(variables, {}).keys())
