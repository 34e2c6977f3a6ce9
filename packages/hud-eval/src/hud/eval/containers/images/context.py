"""What to build, and the archive of it that an engine is sent."""

import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from hud.eval.containers.images.dockerignore import files_to_send
from hud.eval.containers.images.sdk import FOLDER as SDK_FOLDER

DOCKERFILE_IN_ARCHIVE = ".hud.Dockerfile"

_DOCKERFILES = ("Dockerfile.hud", "Dockerfile")
_DECLARES_BASE = re.compile(r"^\s*(?i:ARG)\s+(?:\S+[ \t]+)*?BASE(?:=|\s|$)", re.MULTILINE)
# Stored jobs hold answers, and change with every run. A `!.hud` line brings them back.
_ALWAYS_IGNORED = ["**/.hud"]
# For files that we add. Zip files can hold no date before 1980.
_MODIFIED = 946_684_800


@dataclass(frozen=True)
class Build:
    """What to build an image from.

    `dockerfile` is relative to `context`, and `text` stands in for it. `files` are added to the context,
    and what matches `ignored` is left out of it.
    """

    context: Path | None
    dockerfile: str | Path | None = None
    text: str | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    target: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    tag: str | None = None
    platform: str | None = None
    network: str | None = None
    no_cache: bool = False
    ignored: Sequence[str] = ()

    def dockerfile_path(self) -> Path:
        folder = self.context or Path()
        names = [self.dockerfile] if self.dockerfile else _DOCKERFILES
        if path := next((folder / name for name in names if (folder / name).is_file()), None):
            return path
        raise FileNotFoundError(f"there is no {names[-1]} in {folder}")

    def dockerfile_text(self) -> str:
        if self.text is not None:
            return self.text
        return self.dockerfile_path().read_text(encoding="utf-8-sig", errors="surrogateescape")

    def all_args(self) -> dict[str, str]:
        base = os.environ.get("HUD_BASE_IMAGE")
        return ({"BASE": base} if base and _DECLARES_BASE.search(self.dockerfile_text()) else {}) | {
            **self.args
        }


def pack(build: Build, into: IO[bytes]) -> str:
    """Write the context's archive, and give a digest of all that the image is made from."""
    ignored = [*_ignored(build), *build.ignored]
    if f"{SDK_FOLDER}/install.py" in build.files:
        ignored.append(SDK_FOLDER)  # A copy on disk, made for `docker build`, may hold older wheels.
    extras = {
        **build.files,
        DOCKERFILE_IN_ARCHIVE: build.dockerfile_text().encode(errors="surrogateescape"),
        # The engine drops these two from the context if this file lists them.
        ".dockerignore": f".dockerignore\n{DOCKERFILE_IN_ARCHIVE}\n".encode(),
    }
    with tarfile.open(fileobj=into, mode="w") as archive:
        if build.context:
            for name in files_to_send(build.context, ignored):
                if name not in extras:
                    _add(archive, name, build.context / name)
        add_files(archive, extras)
    into.seek(0)
    digest = hashlib.sha256(repr((sorted(build.all_args().items()), build.target, build.platform)).encode())
    digest.update(repr(sorted(build.labels.items())).encode())
    with tarfile.open(fileobj=into) as archive:
        for entry in archive:
            # Not its time, which would make equal content look different.
            digest.update(repr((entry.name, entry.type, entry.mode, entry.linkname, entry.size)).encode())
            if entry.isreg() and (content := archive.extractfile(entry)):
                while chunk := content.read(1 << 20):
                    digest.update(chunk)
    into.seek(0)
    return digest.hexdigest()


def digest_of(build: Build) -> str | None:
    """Give what `pack` does, or None for a context that can't be read, which the build reports."""
    with suppress(OSError, ValueError), tempfile.TemporaryFile() as archive:
        return pack(build, archive)
    return None


def add_files(archive: tarfile.TarFile, files: Mapping[str, bytes | Path]) -> None:
    """Add files that belong to root. Each is given by its content, or is a file or folder of the host."""
    for name, source in sorted(files.items()):
        name = name.lstrip("/")
        if isinstance(source, bytes):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(source), _MODIFIED
            archive.addfile(entry, io.BytesIO(source))
        else:
            for inner_name, path in _walk(PurePosixPath(name), source.resolve()):
                _add(archive, inner_name, path)


def _walk(name: PurePosixPath, path: Path) -> Iterator[tuple[str, Path]]:
    yield str(name), path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _walk(name / child.name, child)


def _add(archive: tarfile.TarFile, name: str, path: Path) -> None:
    entry: tarfile.TarInfo | None = archive.gettarinfo(path, name)
    if entry is None:  # A socket.
        return
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mtime = int(entry.mtime)
    if entry.isreg():
        with path.open("rb") as content:
            archive.addfile(entry, content)
    else:
        archive.addfile(entry)


def is_sent(build: Build, files: Iterable[Path]) -> bool:
    """Whether any of these files is a part of the context that the engine gets."""
    assert build.context is not None
    context = build.context.resolve()
    paths = (it.parent.resolve() / it.name for it in files)
    names = {it.relative_to(context).as_posix() for it in paths if it.is_relative_to(context)}
    return bool(names) and not names.isdisjoint(files_to_send(context, _ignored(build)))


def _ignored(build: Build) -> list[str]:
    if build.context is None:
        return []
    own = [Path(f"{build.dockerfile_path()}.dockerignore")] if build.text is None else []
    for file in (*own, build.context / ".dockerignore"):
        if file.is_file():
            lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
            return [*_ALWAYS_IGNORED, *lines]
    return [*_ALWAYS_IGNORED]
