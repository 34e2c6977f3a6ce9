"""Saving the files of a task's sandboxes, and restoring them once its setup has been run again.

A template may keep in Python what it has written to a file, such as a secret. So what a setup writes is
noted for every task, and files are restored only over a setup that has written the same.
"""

import asyncio
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from hud._async.tasks import in_thread
from hud.protocol.errors import ReplayError
from hud.sandbox.saving.pack import Pack
from hud.sandbox.saving.repositories import repositories_among
from hud.sandbox.saving.start import Start
from hud.sandbox.saving.tree import Allowance, Contents, Entry, Tree

ENDED = "a process that was running when its turn began has ended ({}), and would be back"
IN_MEMORY = "files in /dev/shm"
EMPTIED = "the files that were in /dev/shm when its turn began have gone, and would be back"
HOSTS = "/etc/hosts"

_ALL = Allowance(1_000_000, 8 * 1024**3)
# What every task can afford to have read, whether or not its files are ever saved.
_USUAL = Allowance(20_000, 256 * 1024**2)
_FEW = 16
# These hold the time or the inodes of other files, and mean the same whatever those are.
_CACHES = ("__pycache__", ".git/index", ".git/logs", ".cache/pip")


class Savable(ABC):
    """A running sandbox whose files can be saved.

    Attributes:
        title: What errors call it.
        capabilities: The names of those that act on nothing but its files and processes.
        tasks: How many have been started in it.
    """

    title: str
    capabilities: Sequence[str]
    tasks = 0

    @abstractmethod
    async def trees(self) -> Mapping[str, Tree]:
        """Give its files, by what errors call each part."""

    @abstractmethod
    def obstacle(self) -> str | None:
        """Say why its files are not all that its agent can change, or are not this task's alone."""

    @abstractmethod
    async def origins(self) -> list[str]:
        """Give digests of what it was made from. Another that has any one of them began with like files."""

    @abstractmethod
    async def live_state(self) -> str | None:
        """Name what runs in it and may hold some of the agent's work, if anything does."""

    @abstractmethod
    async def unseen_change(self) -> str | None:
        """Say what has happened since the turn began that putting its files back would not repeat."""

    @abstractmethod
    async def refresh(self, part: str, repositories: Sequence[str]) -> None:
        """Do as `refresh_indexes` does, for folders by their paths in one of its trees."""

    async def own_names(self) -> list[str]:
        """Give its host name and addresses, if those differ from one such sandbox to the next."""
        return []

    async def replace_names(self, old: Sequence[str]) -> None:  # noqa: B027
        """Put its `own_names` in the place of another's, among the files that have been restored."""

    def is_as_made(self, part: str, entry: Entry) -> bool:
        """Whether an entry is of a folder that itself holds just what it was made with. This blocks."""
        return False

    async def note_start(self) -> bool:
        """Note that a turn begins. Say whether anything but its files may remember what the setup wrote."""
        return True

    async def settings(self) -> Mapping[str, str]:
        """Give what its agent works under and `origins` omits, or digests, by what errors call each."""
        return {}

    async def scripts(self) -> str | None:
        """Give a digest of the author's scripts that have run since the last turn, if `origins` omits them.

        While that is the same, what they wrote the first time will do, even if it has a date in it.
        """
        return None


class TaskFiles:
    """The sandboxes of one started task. With `is_thorough`, a setup of any size is noted."""

    def __init__(self, sandboxes: Mapping[str, Savable], is_thorough: bool) -> None:
        self._sandboxes, self._allowance = dict(sandboxes), _ALL if is_thorough else _USUAL
        self._at_start: dict[str, dict[str, Any]] = {}
        self._starts: dict[tuple[str, str], Start] = {}
        self._scripts: dict[str, dict[str, Any]] = {}
        self._last_trees: dict[str, Mapping[str, list[Entry]]] = {}
        self._problem: str | None = None
        for sandbox in sandboxes.values():
            sandbox.tasks += 1

    async def note_start(self) -> None:
        """Note what has been written before a turn. A failure is told only if the files are saved."""
        self._problem, self._at_start, self._starts, self._scripts = self._obstacle(), {}, {}, {}
        for name, sandbox in () if self._problem else self._sandboxes.items():
            try:
                if await sandbox.note_start():
                    trees = await _read(sandbox, Contents(), self._allowance)
                    self._at_start[name] = await _summary(sandbox, trees)
                    for part, entries in trees.items():
                        self._starts[name, part] = Start({it["path"]: it for it in entries}, time.time_ns())
                elif self._allowance is _ALL and (digest := await sandbox.scripts()):
                    trees = await _read(sandbox, Contents(), _ALL)
                    left = await _summary(sandbox, trees, self._last_trees.get(name, {}))
                    self._scripts[name] = {"digest": digest, "left": left}
            except OSError as error:
                advice = "" if self._allowance is _ALL else "; keep_files=True lifts the limits on their size"
                self._problem = (
                    f"the files of the setup in {sandbox.title} could not be noted: {error}{advice}"
                )

    async def save(self) -> Pack:
        """Save what the sandboxes hold now, or raise `ReplayError`."""
        self._check()
        pack, saved = Pack(), {}
        for name, sandbox in self._sandboxes.items():
            try:
                if change := await sandbox.unseen_change():
                    raise ReplayError(change)
                saved[name] = {
                    "live_state": await sandbox.live_state(),
                    "origins": await sandbox.origins(),
                    "settings": await sandbox.settings(),
                    "names": await sandbox.own_names(),
                    "at_start": self._at_start.get(name, {}),
                    "scripts": self._scripts.get(name),
                    "trees": (trees := await _read(sandbox, pack, _ALL)),
                    "starts": {
                        part: start.describe(entries, time.time_ns())
                        for part, entries in trees.items()
                        if (start := self._starts.get((name, part)))
                    },
                }
                self._last_trees[name] = trees
            except OSError as error:
                raise ReplayError(f"the files of {sandbox.title} could not be saved: {error}") from None
        covered = [name for sandbox in self._sandboxes.values() for name in sandbox.capabilities]
        return await in_thread(lambda: pack.finish({"sandboxes": saved, "capabilities": covered}))

    async def restore(self, pack: Pack) -> None:
        """Make the files as they were saved, or raise `ReplayError`."""
        self._check()
        if (saved := pack.manifest["sandboxes"]).keys() != self._sandboxes.keys():
            raise ReplayError(f"it had the sandboxes {sorted(saved)}, and now has {sorted(self._sandboxes)}")
        ready_at = 0
        for name, sandbox in self._sandboxes.items():
            try:
                if set(await sandbox.origins()).isdisjoint(saved[name]["origins"]):
                    raise ReplayError(
                        f"{sandbox.title} is not made from the same image, seed or variables, "
                        "or on the same kind of runtime"
                    )
                settings = await sandbox.settings()
                if changed := _differing(saved[name].get("settings", settings), settings):
                    raise ReplayError(f"what its agent worked under has changed: {', '.join(changed)}")
                self._last_trees[name] = saved[name]["trees"]
                problem = f"its task wrote other files in {sandbox.title} when it was run again"
                _compare(saved[name]["at_start"], self._at_start.get(name, {}), problem)
                old, new = saved[name].get("scripts"), self._scripts.get(name)
                if old and new and old["digest"] != new["digest"]:
                    problem = "the tests or setup before one of its turns have changed, and leave other files"
                    _compare(old["left"], new["left"], problem)
                for part, tree in (await sandbox.trees()).items():
                    entries, earlier = saved[name]["trees"][part], saved[name]["starts"].get(part)
                    if earlier and (start := self._starts.get((name, part))):
                        entries, latest = await in_thread(partial(start.adapted, entries, earlier))
                        ready_at = max(ready_at, latest)
                    await tree.write(entries, pack)
                    if any(it["path"] == HOSTS for it in entries):
                        await sandbox.replace_names(saved[name].get("names", []))
                    files = (it["path"] for it in entries if stat.S_ISREG(it["mode"]))
                    await sandbox.refresh(part, repositories_among(files))
            except OSError as error:
                raise ReplayError(f"the files of {sandbox.title} could not be restored: {error}") from None
        await asyncio.sleep((ready_at - time.time_ns()) / 1e9)  # No file may be from the future.

    def _obstacle(self) -> str | None:
        for sandbox in self._sandboxes.values():
            if obstacle := "serves other rollouts too" if sandbox.tasks > 1 else sandbox.obstacle():
                return f"{sandbox.title} {obstacle}"
        return None

    def _check(self) -> None:
        if problem := self._obstacle() or self._problem:
            raise ReplayError(problem)


async def _read(sandbox: Savable, contents: Contents, allowance: Allowance) -> dict[str, list[Entry]]:
    return {part: await tree.read(contents, allowance) for part, tree in (await sandbox.trees()).items()}


async def _summary(
    sandbox: Savable, trees: Mapping[str, list[Entry]], earlier: Mapping[str, list[Entry]] | None = None
) -> dict[str, Any]:
    """Give all that must be the same in two setups, by each path as an error shows it.

    With `earlier`, the trees at the end of the last turn, that includes owners and which files were touched.
    """

    def summarise() -> dict[str, Any]:
        found: dict[str, list[object]] = {}
        for part, entries in trees.items():
            times = {it["path"]: it["time"] for it in (earlier or {}).get(part, ())}
            for entry in entries:
                path = str(PurePosixPath(part, entry["path"]))
                if not (_is_cache(path) or stat.S_ISSOCK(entry["mode"]) or sandbox.is_as_made(part, entry)):
                    names = [it for it in entry.get("names", ()) if not _is_cache(f"{path}/{it}")]
                    found[path] = [entry["mode"], entry.get("digest") or entry.get("target"), names]
                    if earlier is not None:
                        is_touched = "digest" in entry and entry["time"] != times.get(entry["path"])
                        found[path] += [entry["owner"], entry.get("attributes"), is_touched]
        return found

    return summarise() if sum(map(len, trees.values())) < _FEW else await in_thread(summarise)


def _is_cache(path: str) -> bool:
    return any(f"/{name}/" in f"/{path}/" for name in _CACHES)


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return sorted(it for it in before.keys() | now.keys() if before.get(it) != now.get(it))


def _compare(before: Mapping[str, Any], now: Mapping[str, Any], problem: str) -> None:
    paths = _differing(before, now)
    files = [it for it in paths if not stat.S_ISDIR((before.get(it) or now[it])[0])]
    if shown := files or paths:
        more = f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""
        raise ReplayError(f"{problem}: {', '.join(shown[:3])}{more}")
