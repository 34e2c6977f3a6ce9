"""Packing files that an agent may have written into a tar archive, and unpacking them.

A link could lead a verifier to the expected answer, on either side. So none is followed, and one is kept only
if it stays inside its own artifact. Neither side fails on a file: it leaves that out, and says so.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

from hud.sandbox.agent_files import (
    MAX_BYTES,
    AgentFiles,
    Entry,
    LeftOut,
    Workspaces,
    finish_copy,
    plain_time,
    resolve,
)

# More than the headers of the most entries take, with the longest names and links.
_MAX_HEADER_BYTES = 1024**3
_LEADS_OUT = "a link that leads out of its artifact"


def pack(paths: Iterable[Path], workspaces: Workspaces, into: IO[bytes]) -> LeftOut:
    """Archive each path under its position and its name, as in `0/report.txt`. An absent one is skipped."""
    files = AgentFiles(MAX_BYTES)
    with tarfile.open(fileobj=into, mode="w") as archive:
        for position, path in enumerate(paths):
            name, top = PurePosixPath(str(position), path.name), None
            with files.left_out.on_failure(name):
                if (top := _without_agents_links(_on_the_host(path, workspaces), workspaces)) is None:
                    files.left_out[name] = "behind a link that leads out of the workspace"
            if top is None:
                continue
            for entry in files.walk(top, str(name)):
                if member := _member(entry, top, workspaces, files.left_out):
                    archive.addfile(member, entry.content)
    return _without_positions(files.left_out)


def unpack(source: IO[bytes], folder: Path) -> LeftOut:
    """Extract an archive. Raise `ValueError` if it is too large, or has a name outside `folder`."""
    links: dict[PurePosixPath, str] = {}
    left_out, total = LeftOut(), 0
    with tarfile.open(fileobj=source, mode="r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts or any(it in links for it in name.parents):
                raise ValueError(f"the archive has a name outside itself: {member.name!r:.200}")
            check_size(total := total + member.size)
            # This file system may refuse a name that the agent's took.
            with left_out.on_failure(name):
                path = folder / name
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links[name] = member.linkname
                elif member.isreg() and (content := archive.extractfile(member)):
                    with path.open("xb") as file:
                        shutil.copyfileobj(content, file)
                    finish_copy(path, member.mode, int(member.mtime))
    _make_links(links, folder.resolve(), left_out)
    return _without_positions(left_out)


def check_size(size: int) -> None:
    if size > MAX_BYTES + _MAX_HEADER_BYTES:
        raise ValueError(f"the artifacts are over the limit of {MAX_BYTES / 1024**3:g} GiB")


def _make_links(links: dict[PurePosixPath, str], folder: Path, left_out: LeftOut) -> None:
    """This comes last, so that nothing is written through a link. Each one's parent is a real folder."""
    for name, target in links.items():
        with left_out.on_failure(name):
            (folder / name).symlink_to(target)
    made = [name for name in links if name not in left_out]
    for name in made:
        with left_out.on_failure(name):
            if not resolve(folder / name, {}).is_relative_to(folder):
                left_out[name] = _LEADS_OUT
    for name in made:
        if name in left_out:
            (folder / name).unlink()


def _on_the_host(path: Path, workspaces: Workspaces) -> Path:
    """Translate a path such as /workspace/out, unless the host has it too."""
    inside = [root / path.relative_to(seen) for root, seen in workspaces.items() if path.is_relative_to(seen)]
    return next(filter(os.path.lexists, [path, *inside]), inside[0] if inside else path)


def _without_agents_links(path: Path, workspaces: Workspaces) -> Path | None:
    """Resolve the links among a path's parents. Return None if one leads out of a workspace."""
    real = resolve(path.parent, workspaces) / path.name
    passed = [resolve(parent, {}) for parent in path.parents]
    is_led_out = any(root in passed and not real.is_relative_to(root) for root in workspaces)
    return None if is_led_out else real


def _member(entry: Entry, top: Path, workspaces: Workspaces, left_out: LeftOut) -> tarfile.TarInfo | None:
    member = tarfile.TarInfo(str(entry.path))
    member.mode = stat.S_IMODE(entry.status.st_mode)
    member.mtime = plain_time(entry.status.st_mtime)
    if entry.is_folder:
        member.type = tarfile.DIRTYPE
        return member
    if entry.content:
        member.size = entry.status.st_size
        return member
    with left_out.on_failure(entry.path):
        if top in (target := resolve(entry.source, workspaces)).parents:
            member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(target, entry.source.parent)
            return member
        left_out.note_outward_link(entry.path)
    return None


def _without_positions(left_out: LeftOut) -> LeftOut:
    return LeftOut({PurePosixPath(*path.parts[1:]): reason for path, reason in left_out.items()})
