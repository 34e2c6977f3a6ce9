"""The program that stands in for `git` in a root grader's shell. It imports nothing of `hud`.

Git refuses root a repository of the agent's, since its config and hooks can run any command. `safe.directory`
would run those as root, so this runs git as the repository's owner. Its arguments are the folder that it
was found in, and then git's own.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

_KEPT_VARIABLES = ("PATH", "LANG", "LC_", "TZ", "GIT_", "HUD_TREE_")


def main() -> None:
    """Become git."""
    own_folder, *arguments = sys.argv[1:]
    os.environ["PATH"] = os.pathsep.join(it for it in os.get_exec_path() if it != own_folder)
    if not (git := shutil.which("git")):
        print("git: command not found", file=sys.stderr)
        sys.exit(127)
    variables = dict(os.environ)
    if owner := _owner_if_refused(git, arguments):
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
        variables = {name: value for name, value in variables.items() if name.startswith(_KEPT_VARIABLES)}
    # Python ignores these, and git would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(git, ["git", *arguments], variables)


def _owner_if_refused(git: str, arguments: list[str]) -> os.stat_result | None:
    """The status of the repository that git will use, if that is another user's and git refuses it."""
    folder, options = Path(), []
    words = iter(arguments)
    while (word := next(words, "")).startswith("-"):
        if word in ("-C", "-c"):
            options += [word, value := next(words, "")]
            folder = folder / value if word == "-C" else folder
    # These work outside a repository, and may need root's files.
    if word in ("clone", "init") or {"--global", "--system"} & set(arguments):
        return None
    try:
        start = folder.resolve()
        status = next(it / ".git" for it in (start, *start.parents) if os.path.lexists(it / ".git")).lstat()
    except (OSError, StopIteration):
        return None
    if status.st_uid == 0:
        return None
    trial = subprocess.run([git, *options, "rev-parse"], stdin=subprocess.DEVNULL, capture_output=True)
    return status if trial.returncode else None


if __name__ == "__main__":
    main()
