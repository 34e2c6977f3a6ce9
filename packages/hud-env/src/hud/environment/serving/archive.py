"""Packing files that an agent may have written into a tar archive, and unpacking them.

A link could lead a verifier to the expected answer, on either side. So none is followed, and one is kept only
if it stays inside its own artifact.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

MAX_BYTES = 8 * 1024**3
_MOST_LINKS = 40

# Each workspace's root, with the path at which its shell sees that.
Workspaces = Mapping[Path, Path]


def pack(paths: Iterable[Path], workspaces: Workspaces, into: IO[bytes]) -> None:
    """Archive each path under its position and its name, as in `0/report.txt`. An absent one is left out."""
    with tarfile.open(fileobj=into, mode="w") as archive:
        for position, path in enumerate(paths):
            if (real := _without_agents_links(_on_the_host(path, workspaces), workspaces)) is None:
                continue
            for folder, entry in _entries(real):
                member = tarfile.TarInfo(str(Path(str(position), path.name, entry.relative_to(real))))
                with suppress(FileNotFoundError):
                    _add(archive, member, folder, entry, real, workspaces)


def unpack(source: IO[bytes], folder: Path) -> None:
    """Extract an archive. Raise `ValueError` if it is too large, or has a name outside `folder`."""
    links: dict[Path, str] = {}
    total = 0
    with tarfile.open(fileobj=source, mode="r:") as archive:
        for member in archive:
            if Path(member.name).is_absolute() or ".." in Path(member.name).parts:
                raise ValueError(f"the archive has a name outside itself: {member.name!r:.200}")
            check_size(total := total + member.size)
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                links[path] = member.linkname
            elif member.isreg() and (content := archive.extractfile(member)):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o755 | 0o600)
                os.utime(path, (member.mtime, member.mtime))
    # Last, so that nothing is written through one. Its parent exists, so it can't be a link too.
    for path, target in links.items():
        path.symlink_to(target)
    for path in [it for it in links if not Path(os.path.realpath(it)).is_relative_to(folder.resolve())]:
        path.unlink()


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"the artifacts are over the limit of {MAX_BYTES / 1024**3:g} GiB")


def _on_the_host(path: Path, workspaces: Workspaces) -> Path:
    """Translate a path such as /workspace/out, unless the host has it too."""
    inside = (root / path.relative_to(seen) for root, seen in workspaces.items() if path.is_relative_to(seen))
    return next(filter(os.path.lexists, [path, *inside]), path)


def _target_of(link: Path, workspaces: Workspaces) -> Path:
    """Resolve a link as the agent's shell would, which may have written its own name for the root."""
    target = Path(os.path.realpath(link))
    for root, seen in workspaces.items():
        for _ in range(_MOST_LINKS if link.is_relative_to(root) else 0):
            if target.is_relative_to(root) or not target.is_relative_to(seen):
                break
            target = Path(os.path.realpath(root / target.relative_to(seen)))
    return target


def _without_agents_links(path: Path, workspaces: Workspaces) -> Path | None:
    """Resolve the links among a path's parents. Return None if one leads out of a workspace."""
    real = _target_of(path.parent, workspaces) / path.name
    passed = [Path(os.path.realpath(parent)) for parent in path.parents]
    is_led_out = any(root in passed and not real.is_relative_to(root) for root in workspaces)
    return None if is_led_out else real


def _entries(top: Path) -> Iterator[tuple[int | None, Path]]:
    """Yield each entry under `top` with its folder's descriptor, which can't be swapped for a link."""
    yield None, top
    if top.is_dir() and not top.is_symlink():
        for parent, folders, files, descriptor in os.fwalk(top, onerror=_raise_unless_gone):
            yield from ((descriptor, Path(parent, name)) for name in sorted([*folders, *files]))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _add(
    archive: tarfile.TarFile,
    member: tarfile.TarInfo,
    folder: int | None,
    entry: Path,
    top: Path,
    workspaces: Workspaces,
) -> None:
    name = entry if folder is None else entry.name
    try:
        status = os.lstat(name, dir_fd=folder)
    except NotADirectoryError:
        return
    member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
    elif stat.S_ISREG(status.st_mode):
        with os.fdopen(
            os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb"
        ) as file:
            member.size = os.fstat(file.fileno()).st_size
            check_size(archive.offset + member.size)
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode) and top in (target := _target_of(entry, workspaces)).parents:
        member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(target, entry.parent)
        archive.addfile(member)
