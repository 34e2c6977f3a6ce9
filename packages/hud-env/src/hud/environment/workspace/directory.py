"""The folder that `Workspace.run` starts a command in."""

import os
import shlex
from pathlib import Path

from hud._advice import warn_once
from hud.environment.workspace.sandbox import WorkspaceSandbox
from hud.environment.workspace.settings import Settings
from hud.sandbox.base import NotRunError

_REFUSED = 66
_PROBE_SECONDS = 10


def as_seen_inside(
    cwd: str | os.PathLike[str], root: Path, sandbox: WorkspaceSandbox, settings: Settings
) -> Path:
    """Give `cwd` as commands see it.

    Either name of the root works, so that a grade doesn't depend on whether there is isolation.
    """
    path = Path(cwd)
    for name in (root, settings.guest_path):
        if path.is_relative_to(name):
            return Path(sandbox.cwd, path.relative_to(name))
    return Path(sandbox.cwd, path)


async def report_if_closed(folder: Path, sandbox: WorkspaceSandbox, settings: Settings) -> None:
    """Warn or raise if commands can't enter `folder`.

    It raises only if the agent can't be the cause, or it could delete a folder to escape its grade.
    """
    # The command's own exit code and output prove nothing, since they may be the agent's.
    probe = sandbox.shell(f"cd -P {shlex.quote(str(folder))} || exit {_REFUSED}")
    try:
        if (await sandbox.run(probe, cwd="/", timeout=_PROBE_SECONDS)).returncode != _REFUSED:
            return
    except NotRunError:
        return
    if sandbox.isolation == "bwrap" and not _may_be_the_agents(folder, settings):
        raise NotADirectoryError(
            f"cwd={str(folder)!r} is not a folder that commands in {settings.title} can enter; "
            "give one within its root or its mounts"
        )
    if folder == Path(sandbox.cwd):  # Only the agent can have closed the root.
        return
    shown = folder.relative_to(sandbox.cwd) if folder.is_relative_to(sandbox.cwd) else folder
    warn_once(
        f"a command did not run, and gave exit code 126, since cwd={str(shown)!r} can't be entered in "
        f"{settings.title}. Unless the agent removed that folder or was to make it, correct the cwd"
    )


def _may_be_the_agents(folder: Path, settings: Settings) -> bool:
    # Even a read-only mount may show a folder, or hold a link, that leads to what the agent can change.
    mounts = [*settings.mounts, *(mount for mount in settings.system_mounts or () if mount.kind != "ro")]
    writable = [settings.guest_path, "/tmp", f"/home/{settings.user}", "/dev", "/proc"]
    writable += [str(mount.dst) for mount in mounts]
    return ".." in folder.parts or any(map(folder.is_relative_to, writable))
