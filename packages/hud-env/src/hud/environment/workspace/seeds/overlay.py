"""A root that shows a frozen seed, and keeps its own changes in a folder apart."""

import ctypes
import os
import shutil
import stat
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from hud.environment.workspace.seeds.frozen import ROOT_NAME, frozen_copy
from hud.environment.workspace.settings import Settings
from hud.sandbox.mount_table import OVERLAY_SOURCE

# `redirect_dir` lets a seeded folder be renamed, and `metacopy` spares a file's bytes when only its mode or
# owner changes. Without `volatile`, unmounting would write out all that anyone has pending for the disk.
_OPTIONS = "redirect_dir=on,metacopy=on,index=off,volatile"
_RENAMED_FROM = "trusted.overlay.redirect"
# `statvfs` and `mount` have the same bits for nosuid, nodev and noexec.
_INHERITED_FLAGS = 0x2 | 0x4 | 0x8
_MNT_DETACH, _UMOUNT_NOFOLLOW = 0x2, 0x8
_libc = ctypes.CDLL(None, use_errno=True)


class Overlay:
    """An overlay that `mount_seed` has mounted on a root's parent, so that the root can be removed.

    Attributes:
        lower: The folder with the frozen seed.
        upper: The folder with all that has been written, at the same paths.
        merged: Where the two are seen as one.
        device: The device that its files say they are on.
    """

    def __init__(self, lower: Path, upper: Path, merged: Path) -> None:
        self.lower, self.upper, self.merged = lower, upper, merged
        self.device = merged.stat().st_dev

    def folder(self, path: str) -> tuple[int, list[str]] | None:
        """Give the mode and the sorted names of the frozen seed's folder at `path`."""
        with suppress(OSError):
            return (folder := self.lower / ROOT_NAME / path).lstat().st_mode, sorted(os.listdir(folder))
        return None

    def is_as_seeded(self, path: str, status: os.stat_result) -> bool:
        """Whether what is at `path` comes wholly from the same path of the frozen seed."""
        if status.st_dev != self.device:  # The author has mounted something in the root.
            return False
        *parents, name = f"{ROOT_NAME}/{path}".rstrip("/").split("/")
        folder = str(self.upper)
        try:
            for parent in parents:
                folder = f"{folder}/{parent}"
                if not stat.S_ISDIR(os.lstat(folder).st_mode) or _is_renamed(folder):
                    return False
            os.lstat(f"{folder}/{name}")
        except FileNotFoundError:
            return True
        except OSError:  # The path is too long.
            pass
        return False


def mount_seed(store: Path, seed: Path, root: Path, settings: Settings, stack: ExitStack) -> Overlay | None:
    """Show a frozen copy of the seed at `root` until `stack` closes, if that can be done. This blocks."""
    merged, layers, refused = root.parent, root.parent.with_name("layers"), store / "refused"
    with suppress(OSError), ExitStack() as trial:
        # Across two file systems, the files of one folder would say that they are on different devices.
        if refused.exists() or store.stat().st_dev != merged.stat().st_dev:
            return None
        if not (lower := frozen_copy(store, seed, settings, trial)):
            return None
        # The shell's user must not reach the upper layer but through the overlay.
        layers.mkdir(0o700)
        (upper := layers / "upper").mkdir()
        upper.chmod(stat.S_IMODE(merged.stat().st_mode))
        (work := layers / "work").mkdir()
        try:
            _mount(lower, upper, work, merged)
        except OSError:
            refused.touch()
            raise
        trial.callback(_libc.umount2, bytes(merged), _MNT_DETACH | _UMOUNT_NOFOLLOW)
        overlay = Overlay(lower, upper, merged)
        stack.push(trial.pop_all())
        return overlay
    return None


def _mount(lower: Path, upper: Path, work: Path, merged: Path) -> None:
    if sys.platform != "linux" or not shutil.which("umount"):
        raise OSError("a watchdog could not unmount it")
    # Where these can't be set, the kernel mounts it without `redirect_dir` and only logs that.
    os.setxattr(work, "trusted.hud", b"")
    with ExitStack() as stack:
        options = [_OPTIONS]
        # By descriptor, since a path may have commas and colons in it.
        for option, folder in [("lowerdir", lower), ("upperdir", upper), ("workdir", work)]:
            stack.callback(os.close, descriptor := os.open(folder, os.O_PATH))
            options.append(f"{option}=/proc/self/fd/{descriptor}")
        flags = ctypes.c_ulong(os.statvfs(merged).f_flag & _INHERITED_FLAGS)
        if _libc.mount(OVERLAY_SOURCE.encode(), bytes(merged), b"overlay", flags, ",".join(options).encode()):
            raise OSError(ctypes.get_errno(), "the overlay could not be mounted")
    if os.statvfs(merged).f_flag & os.ST_RDONLY:  # The kernel's answer to a disk that is full.
        _libc.umount2(bytes(merged), _MNT_DETACH | _UMOUNT_NOFOLLOW)
        raise OSError("the overlay is read-only")


def _is_renamed(folder: str) -> bool:
    return sys.platform == "linux" and _RENAMED_FROM in os.listxattr(folder, follow_symlinks=False)
