"""Following an image's index to the manifest for this machine, as registries and OCI archives have them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any

from hud.eval.native.images.image import DIGEST, BadImageError, Description, Source, own_architecture

_MOST_BYTES = 16 * 1024**2
_MOST_INDEXES = 4

# Takes `manifests` or `blobs`, and a digest.
Fetch = Callable[[str, str], AbstractContextManager[IO[bytes]]]


def source_of(top: Mapping[str, Any], fetch: Fetch) -> Source:
    """Give the image that an index or a manifest leads to. This blocks."""
    manifest = top
    for _ in range(_MOST_INDEXES):
        if "manifests" in manifest:
            manifest = json.loads(_checked(fetch, "manifests", _for_this_machine(manifest["manifests"])))
    if "layers" not in manifest:
        raise BadImageError("its manifest is not of OCI's format, or of Docker's second")
    image_id, blobs = manifest["config"]["digest"], [_digest(it["digest"]) for it in manifest["layers"]]
    description = Description.read(image_id, _checked(fetch, "blobs", image_id))
    if len(blobs) != len(description.layers):
        raise BadImageError("its manifest and its configuration differ in their layers")
    return Source(description, lambda position: fetch("blobs", blobs[position]))


def small(file: IO[bytes], digest: str | None) -> bytes:
    """Read a manifest or a configuration, which must have this digest."""
    data = file.read(_MOST_BYTES)
    if digest and f"sha256:{hashlib.sha256(data).hexdigest()}" != digest:
        raise BadImageError(f"its part {digest[7:19]} does not match its digest")
    return data


def _checked(fetch: Fetch, kind: str, digest: str) -> bytes:
    with fetch(kind, _digest(digest)) as file:
        return small(file, digest)


def _digest(text: str) -> str:
    if not DIGEST.fullmatch(text):
        raise BadImageError(f"it names a part by {text!r:.100}, which is no SHA-256 digest")
    return text


def _for_this_machine(entries: list[Mapping[str, Any]]) -> str:
    own = {"os": "linux", "architecture": own_architecture()}
    fitting = {it["digest"]: it for it in entries if own.items() <= (it.get("platform") or own).items()}
    if not fitting:
        raise BadImageError(f"it has no version for linux/{own_architecture()}")
    if sum("platform" not in it for it in fitting.values()) > 1:
        raise BadImageError("it holds several images; save one alone")
    return str(next(iter(fitting)))
