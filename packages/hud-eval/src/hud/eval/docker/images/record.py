"""What an image serves, which `hud build` writes on it as a label so that no container need be asked."""

import hashlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from hud.eval.common.signatures import Signature
from hud.eval.containers.images.image import Image
from hud.eval.docker.engine.engine import Engine

logger = logging.getLogger("hud.eval")

LABEL = "hud.environment"
DEFAULT_PORT = 8765
# Labels reach the engine in a URL, escaped, and it reads at most 1 MiB of that.
MOST_BYTES = 300_000

_WHAT_RUNS = ("Cmd", "Entrypoint", "Env", "WorkingDir")


class _Data(BaseModel):
    """The base of a record's parts."""

    model_config = ConfigDict(defer_build=True, frozen=True)


class RecordedCapability(_Data):
    """A capability that an image publishes, without its address and params, which are one container's."""

    name: str
    protocol: str
    isolation: str | None = None

    def __str__(self) -> str:
        isolation = {None: "", "none": ", not isolated"}.get(self.isolation, ", isolated")
        return f"{self.name} ({self.protocol}{isolation})"


class RecordedTemplate(_Data):
    """A template that an image serves, with the schema of its arguments."""

    id: str
    description: str | None = ""
    args: dict[str, Any] | None = None


class Record(_Data):
    """What an image serves: its environment's name, port, templates, capabilities and tasks."""

    name: str
    version: str
    port: int = DEFAULT_PORT
    templates: list[RecordedTemplate]
    capabilities: list[RecordedCapability]
    tasks: list[dict[str, Any]] = []
    # An image inherits the labels of its base, whose record may no longer be true of it.
    fingerprint: str = ""

    @property
    def signatures(self) -> list[Signature]:
        return [Signature(self.name, template.id, template.args or {}) for template in self.templates]

    def as_label(self) -> str:
        return json.dumps(self.model_dump(mode="json"), separators=(",", ":"))


async def read_record(engine: Engine, image: Image) -> Record | None:
    """Return the record on an image's label, or None unless `hud build` made this very image."""
    if LABEL not in image.labels:
        return None
    try:
        record = Record.model_validate(json.loads(image.labels[LABEL]))
    except (ValidationError, ValueError):
        logger.warning("The label %s of %s can't be read, so it is not used.", LABEL, image.name)
        return None
    return record if record.fingerprint == await fingerprint(engine, image) else None


async def fingerprint(engine: Engine, image: Image) -> str:
    """Hash an image's files and command. A label, a new name or a trip through a registry changes neither."""
    facts: Mapping[str, Any] = await engine.call(engine.api.inspect_image, image.id)
    parts = [facts["RootFS"].get("Layers"), *(image.config.get(key) or None for key in _WHAT_RUNS)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
