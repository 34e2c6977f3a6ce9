"""Hiding this machine's files and processes from Chromium.

A client of CDP can have the browser read any file as an upload, and write any file as a download. No
setting of Chromium's stops that, so bubblewrap does.
"""

from collections.abc import Sequence
from pathlib import Path

from hud._advice import warn_once
from hud._process import find_program, supervised
from hud.environment import isolation
from hud.protocol.errors import DaemonError
from hud.sandbox.bubblewrap import is_proc_masked

# Not all of /usr and /etc: images keep their code in /usr/src and /usr/local, and secrets in /etc.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/sys/devices/system/cpu"),
    *("/etc/fonts", "/usr/local/share/fonts", "/var/cache/fontconfig"),
    *("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/pki/ca-trust"),
    *("/etc/chromium", "/etc/chromium.d", "/etc/opt/chrome"),
)
_OPTIONS = (
    *("--unshare-all", "--share-net", "--die-with-parent", "--cap-drop", "ALL"),
    *("--dev", "/dev", "--tmpfs", "/tmp"),
    *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
)


async def find_bubblewrap(*, required: bool) -> str | None:
    """Its path, if it works here. Many containers have it and forbid its namespaces."""
    try:
        bwrap = find_program("bwrap", install="apt-get install bubblewrap")
        async with supervised("bwrap", [bwrap, *_options(), "/bin/true"], env={}) as trial:

            async def exit_code() -> int | None:
                return trial.process.poll()

            try:
                await trial.until(exit_code)
                trial.check()
            except DaemonError:
                if trial.process.returncode != 0:
                    raise
    except DaemonError as error:
        if required:
            raise DaemonError(f"the browser requires isolation, but {error}") from None
        if isolation.is_required_here():
            raise DaemonError(
                f"the browser must be isolated, but {error}. {isolation.HOW_TO_FORGO}"
            ) from None
        warn_once(f"the browser is not isolated, so an agent can read and write this user's files: {error}")
        return None
    return bwrap


def confined(bwrap: str, executable: Path, home: Path, readable: Sequence[Path]) -> list[str]:
    """The command that runs `executable` with only `home` to write to."""
    # A build of Chromium needs the files beside it. What lies beside a script may be the author's.
    is_in_own_folder = (executable.parent / "icudtl.dat").exists()
    command = [bwrap, *_options()]
    for path in (executable.parent if is_in_own_folder else executable, *readable):
        command += ["--ro-bind", str(path), str(path)]
    return [*command, "--bind", str(home), str(home), "--chdir", str(home), str(executable)]


def _options() -> list[str]:
    # A container's own /proc will do: from another user namespace, no process's files or variables show.
    proc = ["--ro-bind", "/proc", "/proc"] if is_proc_masked() else ["--proc", "/proc"]
    return [*_OPTIONS, *proc]
