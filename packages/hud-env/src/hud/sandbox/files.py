"""Writing a few small files into a sandbox, and reading a line back. Both need only its /bin/sh."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from hud.protocol.errors import DaemonError
from hud.sandbox.base import Sandbox


async def write_files(
    sandbox: Sandbox,
    files: Mapping[Path, bytes],
    *,
    folders: Iterable[Path] = (),
    user: str | None = None,
    is_private: bool = True,
) -> None:
    """Write files, and make the folders that they are in.

    Args:
        sandbox: Where to write them.
        files: What each holds. That appears in no command line, so it may be a secret.
        folders: More folders to make.
        user: Who owns them, if not the sandbox's own user.
        is_private: Whether only their owner may read them.

    Raises:
        DaemonError: They could not be written.
    """
    parents = sorted(map(str, {*folders, *(path.parent for path in files)}))
    script = ["set -e", "umask 077" if is_private else "umask 022", "PATH=/usr/bin:/bin:$PATH"]
    script.append(shlex.join(["mkdir", "-p", "--", *parents]))
    for path, content in files.items():
        escaped = "".join(f"\\{byte:03o}" for byte in content)
        script.append(f"printf '{escaped}' > {shlex.quote(str(path))}")
    text = "\n".join(script).encode(errors="surrogateescape")
    if (result := await sandbox.run(["/bin/sh"], input=text, user=user)).returncode:
        raise DaemonError(f"{parents[0]} could not be filled: {result.stderr.decode(errors='replace')}")


async def first_line(sandbox: Sandbox, path: Path) -> str | None:
    """Give the first line of a file, or None until the file has a whole one."""
    result = await sandbox.run(["/bin/sh", "-c", 'read -r line < "$0" && printf %s "$line"', str(path)])
    return result.stdout.decode(errors="replace") if result.returncode == 0 else None
