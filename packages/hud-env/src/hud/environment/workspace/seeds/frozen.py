"""Copies of seeds that never change, each kept under a key that changes whenever its seed does.

A key has a file in the store from its first sight, and a folder with the copy from its second.
All of this blocks.
"""

import fcntl
import hashlib
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from hud.environment.workspace.seeds.copy import copy_seed
from hud.environment.workspace.seeds.locks import locked
from hud.environment.workspace.seeds.stamps import Stamp, shared_stamp, take_stamp
from hud.environment.workspace.settings import Settings

# The name of the copy in its folder, which is also that of every fresh root.
ROOT_NAME = "workspace"

# A smaller seed is copied in about the time that a mount takes.
_LEAST_ENTRIES, _LEAST_BYTES = 64, 8 * 1024 * 1024
_MOST_IDLE_COPIES = 4


def frozen_copy(store: Path, seed: Path, settings: Settings, stack: ExitStack) -> Path | None:
    """Give a folder that holds a copy of the seed as it is now, or None if one is not worth making yet.

    The folder stays until `stack` closes.
    """
    stamp = shared_stamp(store, seed)
    if stamp.entries < _LEAST_ENTRIES and stamp.size < _LEAST_BYTES:
        return None
    left_out = sorted(str(it) for it in settings.declaring_files if it.is_relative_to(seed))
    recipe = str(seed), stamp.digest, left_out, settings.identity, settings.hand_over_root
    key = store / hashlib.sha256(ascii(recipe).encode()).hexdigest()[:32]
    frozen = key.with_suffix(".frozen")
    if _hold(frozen, stack):
        return frozen
    with suppress(FileExistsError):
        key.touch(exist_ok=False)
        return None
    if not stamp.is_settled:
        return None
    with locked(key, fcntl.LOCK_EX):
        if not frozen.exists():
            _remove_idle_copies(store)
            _freeze(seed, stamp, settings, frozen)
        return frozen if _hold(frozen, stack) else None


def _freeze(seed: Path, stamp: Stamp, settings: Settings, frozen: Path) -> None:
    """The copy gets its name only once it is whole, and only if the seed has not changed meanwhile."""
    draft = frozen.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)  # Its maker was killed.
    try:
        draft.mkdir()
        copy_seed(seed, draft / ROOT_NAME, settings)
        if take_stamp(seed).digest == stamp.digest:
            draft.rename(frozen)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _hold(frozen: Path, stack: ExitStack) -> bool:
    """Keep a copy from being removed, if there is one."""
    with suppress(FileNotFoundError), ExitStack() as trial:
        lock = trial.enter_context(locked(frozen, fcntl.LOCK_SH))
        if os.path.samestat(os.fstat(lock), frozen.stat()):
            os.utime(lock)
            stack.push(trial.pop_all())
            return True
    return False


def _remove_idle_copies(store: Path) -> None:
    """Remove the copies that no workspace uses, but for the few that were last used."""
    used_at = {}
    for frozen in store.glob("*.frozen"):
        with suppress(OSError), locked(frozen, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
            used_at[frozen] = os.fstat(lock).st_mtime_ns
    for frozen in sorted(used_at, key=used_at.__getitem__)[:-_MOST_IDLE_COPIES]:
        with suppress(OSError), locked(frozen, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
            if os.path.samestat(os.fstat(lock), frozen.stat()):
                shutil.rmtree(frozen.rename(frozen.with_suffix(".old")))
