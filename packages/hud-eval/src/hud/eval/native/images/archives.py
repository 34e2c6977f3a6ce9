"""An image in a file: an OCI archive, or what `docker save` writes."""

import hashlib
import json
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hud.eval.native.images.image import BadImageError, Description, Source
from hud.eval.native.images.manifests import small, source_of

PREFIXES = ("oci-archive:", "docker-archive:")


def archive_in(name: str) -> Path | None:
    """Give the file that an image's name stands for, if it stands for one."""
    return Path(name.partition(":")[2]).expanduser() if name.startswith(PREFIXES) else None


def read_archive(path: Path) -> Source:
    """Give the one image in an archive, which may be gzipped. This blocks."""
    if not tarfile.is_tarfile(path):
        raise BadImageError("it is not a tar archive")
    with tarfile.open(path) as archive:
        members = {posixpath.normpath(it.name): it.name for it in archive}

    @contextmanager
    def member(name: str) -> Iterator[IO[bytes]]:
        with tarfile.open(path) as archive:
            if not (file := name in members and archive.extractfile(members[name])):
                raise BadImageError(f"its archive lacks {name}")
            yield file

    if "index.json" in members:
        with member("index.json") as file:
            index = json.loads(small(file, None))
        return source_of(index, lambda _, digest: member(f"blobs/{digest.replace(':', '/')}"))
    with member("manifest.json") as file:
        manifest, *others = json.loads(small(file, None))
    if others:
        raise BadImageError("it holds several images; save one alone")
    with member(manifest["Config"]) as file:
        config = small(file, None)
    description = Description.read(f"sha256:{hashlib.sha256(config).hexdigest()}", config)
    return Source(description, lambda position: member(manifest["Layers"][position]))
