"""An image whose layers are folders, and what its source tells of it."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Any, Self

from hud.eval.containers.errors import ImageNotFoundError
from hud.eval.containers.images.context import Build
from hud.eval.containers.images.image import Image
from hud.eval.native.engine import Engine

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


class BadImageError(ImageNotFoundError):
    """An image is damaged, or is not one that can run here."""


@dataclass(frozen=True, eq=False)
class SavedLayer:
    """What a sandbox had changed, in its engine's folder. It is removed when nothing refers to it.

    Attributes:
        since: When the first sandbox of its line was made.
        size: The bytes that it takes, as far as this user can see them.
        pins: They keep the layers that it lies on.
        is_copied: Whether a sandbox begins with a copy of it as its own changes. An overlay can't rename a
            folder of a layer below, and it splits that layer's hard links, so a small one is copied.
    """

    engine: Engine
    name: str
    since: int
    size: int
    pins: object
    is_copied: bool


@dataclass(frozen=True)
class NativeImage(Image):
    """An image in the cache.

    Attributes:
        source: Where to get it again, if the cache has let it go.
        layers: The names of its layers there, from the bottom up.
        saved: The layers that snapshots have laid on those, from the top down.
    """

    source: str | Build = field(default="", repr=False, compare=False)
    layers: tuple[str, ...] = field(default=(), repr=False, compare=False)
    saved: tuple[SavedLayer, ...] = field(default=(), repr=False, compare=False)

    @property
    def saved_below(self) -> tuple[SavedLayer, ...]:
        """Those of `saved` that a sandbox lies on. Only the first can be copied instead."""
        return tuple(it for it in self.saved if not it.is_copied)


@dataclass(frozen=True)
class Description:
    """An image without its files. `layers` has the digest of each, uncompressed, from the bottom up."""

    id: str
    config: Mapping[str, Any]
    layers: list[str]

    @classmethod
    def read(cls, image_id: str, document: bytes) -> Self:
        """Read an image's configuration, as OCI defines that."""
        facts = json.loads(document)
        return cls.checked(
            image_id, facts.get("config"), facts["rootfs"]["diff_ids"], facts.get("architecture")
        )

    @classmethod
    def checked(
        cls, image_id: str, config: Mapping[str, Any] | None, layers: Any, processor: str | None
    ) -> Self:
        """Make one, unless the image is for another processor."""
        if processor and processor != own_architecture():
            raise BadImageError(f"it is for {processor}, and this machine is {own_architecture()}")
        if not all(DIGEST.fullmatch(it) for it in layers or ()):
            raise BadImageError("the digest of one of its layers is malformed")
        return cls(image_id, config or {}, list(layers or ()))


@dataclass(frozen=True)
class Source:
    """Where an image is. `open_layer` blocks, and gives the archive of the layer at a position, as stored."""

    description: Description
    open_layer: Callable[[int], AbstractContextManager[IO[bytes]]]


def own_architecture() -> str:
    """Give this machine's processor, as images name it."""
    machine = os.uname().machine
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
