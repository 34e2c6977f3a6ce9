"""Unpack the layer on the standard input into a folder, in the form that an overlay takes. Print its size.

It runs as a script, as the engine's root. It makes that folder its root first, so no path or link leads out.
"""

import errno
import os
import shutil
import stat
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_ATTRIBUTE = "SCHILY.xattr."
_BLOCK_BYTES = 4096


def unpack(archive: tarfile.TarFile) -> int:
    folders, deleted, size = [], [], 0
    for member in archive:
        path = Path("/", os.path.normpath(f"/{member.name}").lstrip("/"))
        if not path.name or member.ischr() or member.isblk():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        size += _BLOCK_BYTES + member.size
        if path.name.startswith(_WHITEOUT):
            deleted.append(path.parent if path.name == _OPAQUE else path.parent / path.name[len(_WHITEOUT) :])
            continue
        _make(archive, member, path)
        if member.isdir():
            folders.append((path, member))
        elif not member.islnk():
            _finish(path, member)
    for path in deleted:
        if _is_folder(path):
            os.setxattr(path, "user.overlay.opaque", b"y")
        elif not os.path.lexists(path):
            os.mknod(path, stat.S_IFCHR, 0)
    for path, member in folders:
        if _is_folder(path):
            _finish(path, member)
    return size


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _make(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if os.path.lexists(path):
        if _is_folder(path) and member.isdir():
            return
        shutil.rmtree(path) if _is_folder(path) else path.unlink()
    if member.isdir():
        path.mkdir()
    elif member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        os.link(f"/{member.linkname}", path, follow_symlinks=False)
    elif member.isfifo():
        os.mkfifo(path)
    else:
        archive.makefile(member, str(path))


def _finish(path: Path, member: tarfile.TarInfo) -> None:
    try:
        os.lchown(path, member.uid, member.gid)
    except OSError as error:
        if error.errno != errno.EINVAL:  # An owner that is not mapped, so root keeps it.
            raise
    if not member.issym():
        path.chmod(member.mode)
    for key, value in member.pax_headers.items():
        if key.startswith(_ATTRIBUTE) and not key.startswith(f"{_ATTRIBUTE}user.overlay."):
            with suppress(OSError):  # As under Docker, one that this file system lacks is left out.
                data = value.encode(errors="surrogateescape")
                os.setxattr(path, key.removeprefix(_ATTRIBUTE), data, follow_symlinks=False)
    os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


if __name__ == "__main__":
    os.chroot(sys.argv[1])
    os.chdir("/")
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|", encoding="utf-8") as layer:
            total = unpack(layer)
    except (OSError, OverflowError, ValueError, tarfile.TarError) as problem:
        sys.exit(str(problem))
    while sys.stdin.buffer.read(1024**2):  # Its digest covers the padding too.
        pass
    print(total)
