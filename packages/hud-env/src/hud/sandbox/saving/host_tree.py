"""The `Tree` of a folder that this process can reach itself, such as a workspace's root."""

import os
import shutil
import stat
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hud._async.tasks import in_thread
from hud.sandbox.agent_files import AgentFiles
from hud.sandbox.saving.tree import Allowance, Contents, Entry, Tree, chunks_of

_KEPT_ATTRIBUTES = ("user.", "system.posix_acl_")


class HostTree(Tree):
    """A folder of the host's.

    Args:
        top: Where it is, by a path that has no link in it.
        is_unchanged: Whether what is at a relative path, with that status, is as it was at first.
    """

    def __init__(
        self, top: Path, is_unchanged: Callable[[str, os.stat_result], bool] = lambda *_: False
    ) -> None:
        self._top, self._is_unchanged = top, is_unchanged

    async def read(self, contents: Contents, allowance: Allowance) -> list[Entry]:
        with suppress(OSError):
            if self._is_unchanged("", self._top.lstat()):
                return []
        return await in_thread(lambda: self._read(contents, allowance))

    async def write(self, entries: Sequence[Entry], contents: Contents) -> None:
        await in_thread(lambda: self._write(entries, contents))

    def _read(self, contents: Contents, allowance: Allowance) -> list[Entry]:
        entries, pipes, names = list[Entry](), list[Entry](), defaultdict[str, list[str]](list)
        linked: dict[int, str] = {}

        def skips(path: PurePosixPath) -> bool:
            try:
                status = (self._top / path).lstat()
            except FileNotFoundError:
                return True
            if not stat.S_ISSOCK(status.st_mode):
                names[str(path.parent)].append(path.name)
            if is_special := stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                pipes.append(_entry(path, status))
            return is_special or self._is_unchanged(str(path), status)

        files = AgentFiles(allowance.bytes, allowance.entries)
        for found in files.walk(self._top, skips=skips):
            entries.append(entry := _entry(found.path, status := found.status))
            if stat.S_ISLNK(status.st_mode):
                entry["target"] = os.readlink(found.source)  # noqa: PTH115
            elif found.content is None:
                entry["names"] = names[entry["path"]]
            elif (first := linked.setdefault(status.st_ino, entry["path"])) != entry["path"]:
                entry["target"] = first
            else:
                entry["digest"] = contents.add(chunks_of(found.content, status.st_size))
                entry["size"] = status.st_size
                if status.st_blocks * 512 < status.st_size:
                    entry["is_sparse"] = True
            if attributes := _attributes_of(found.source):
                entry["attributes"] = attributes
        if files.left_out or not (entries and "names" in entries[0]):
            raise OSError("; ".join(files.left_out.summary(3)) or "the folder itself has gone")
        for listed in names.values():
            listed.sort()
        return entries + pipes

    def _write(self, entries: Sequence[Entry], contents: Contents) -> None:
        folders, files = dict[PurePosixPath, Entry](), set[str]()
        for entry in entries:
            # Each lies in a folder that has just been made sure of, so none is written through a link.
            path, is_plain = PurePosixPath(entry["path"]), stat.S_ISREG(entry["mode"])
            is_inside = path.parent in folders and path.name != ".." if path.name else "names" in entry
            if (
                path.is_absolute()
                or not is_inside
                or path in folders
                or (is_plain and "target" in entry and entry["target"] not in files)
            ):
                raise OSError(f"the saved files are malformed, at {entry['path']!r:.200}")
            if "names" in entry:
                folders[path] = entry
                _make_folder(self._top / path, set(entry["names"]))
                continue
            self._make_file(self._top / path, entry, contents)
            _finish(self._top / path, entry)
            files.add(str(path)) if is_plain else files.discard(str(path))
        for path, entry in reversed(folders.items()):
            if missing := set(entry["names"]) - set(os.listdir(self._top / path)):
                raise OSError(f"{path / min(missing)} was not kept, and is not in the seed")
            _finish(self._top / path, entry)

    def _make_file(self, path: Path, entry: Entry, contents: Contents) -> None:
        if stat.S_ISSOCK(entry["mode"]) and path.is_socket() and not path.is_symlink():
            return  # A server of the setup's may be listening on it.
        _remove(path)
        if stat.S_ISLNK(entry["mode"]):
            path.symlink_to(entry["target"])
        elif "target" in entry:
            path.hardlink_to(self._top / entry["target"])
        elif "digest" in entry:
            with path.open("xb") as file:
                for chunk in contents.chunks(entry["digest"]):
                    if entry.get("is_sparse") and not chunk.strip(b"\0"):
                        file.seek(len(chunk), os.SEEK_CUR)
                    else:
                        file.write(chunk)
                file.truncate()
        elif stat.S_ISSOCK(entry["mode"]):
            os.mknod(path, stat.S_IFSOCK)
        else:
            os.mkfifo(path)


def _entry(path: PurePosixPath, status: os.stat_result) -> Entry:
    return Entry(
        path=str(path), mode=status.st_mode, owner=[status.st_uid, status.st_gid], time=status.st_mtime_ns
    )


def _attributes_of(path: Path) -> dict[str, str]:
    if sys.platform == "linux":
        with suppress(OSError):
            names = (
                it for it in os.listxattr(path, follow_symlinks=False) if it.startswith(_KEPT_ATTRIBUTES)
            )
            return {it: os.getxattr(path, it, follow_symlinks=False).hex() for it in sorted(names)}
    return {}


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _make_folder(path: Path, names: set[str]) -> None:
    if not _is_folder(path):
        _remove(path)
        path.mkdir()
    path.chmod(0o700)
    for child in list(path.iterdir()):
        if child.name not in names and not stat.S_ISSOCK(child.lstat().st_mode):
            _remove(child)


def _remove(path: Path) -> None:
    if _is_folder(path):
        for folder, _, _ in os.walk(path):  # A seed may be read-only.
            Path(folder).chmod(0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _finish(path: Path, entry: Entry) -> None:
    if os.geteuid() == 0:
        os.lchown(path, entry["owner"][0], entry["owner"][1])
    if not path.is_symlink():
        if sys.platform == "linux":
            for name in _attributes_of(path):
                os.removexattr(path, name)
            for name, value in entry.get("attributes", {}).items():
                if name.startswith(_KEPT_ATTRIBUTES):
                    os.setxattr(path, name, bytes.fromhex(value))
        path.chmod(stat.S_IMODE(entry["mode"]))
    os.utime(path, ns=(entry["time"], entry["time"]), follow_symlinks=False)
