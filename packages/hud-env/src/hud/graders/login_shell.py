"""The login shell that runs a grader's command, and where it finds its programs."""

import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from hud._process import not_installed, temp_dir
from hud.sandbox.writable import is_agent_writable

_GIT_AS_OWNER = Path(__file__).with_name("git_as_owner.py")


@asynccontextmanager
async def login_shell(command: str) -> AsyncIterator[tuple[list[str], dict[str, str]]]:
    """Give the arguments and the variables that run a line of bash, for the length of the block.

    It is a login shell because images activate their toolchains in profiles.

    Raises:
        DaemonError: bash is not installed.
    """
    folders = os.get_exec_path()
    trusted = [folder for folder in folders if not is_agent_writable(folder)] or os.defpath.split(os.pathsep)
    if not (bash := shutil.which("bash", path=os.pathsep.join([*trusted, "/bin"]))):
        raise not_installed("bash", "apt-get install bash")
    options, steps = ["-l"], []
    if is_agent_writable(os.path.expanduser("~")):  # noqa: PTH111
        options.insert(0, "--noprofile")
        steps.append("[ -r /etc/profile ] && . /etc/profile")
    # Some profiles reset PATH. The agent's folders come last, where they can replace no other program.
    last = [*trusted, *(folder for folder in folders if folder not in trusted)]
    steps.append(f'PATH="$PATH":{_quoted(last)}')
    if active := list(filter(_is_python_environment, trusted)):
        # A profile that activates another environment has the last word.
        before = shlex.quote(f"{os.environ.get('VIRTUAL_ENV', '')}:{os.environ.get('CONDA_PREFIX', '')}")
        is_unchanged = f'[ "${{VIRTUAL_ENV-}}:${{CONDA_PREFIX-}}" = {before} ]'
        steps.append(f'{is_unchanged} && PATH={_quoted(active)}:"$PATH"')
    async with AsyncExitStack() as stack:
        if os.geteuid() == 0 and shutil.which("git"):
            with suppress(OSError):  # An agent that has filled the disk must still get its grade.
                folder = await stack.enter_async_context(temp_dir("hud-grader-"))
                _write_git_wrapper(folder, bash)
                steps.append(f'PATH={_quoted([str(folder)])}:"$PATH"')
        script = "; ".join([*steps, command])
        yield [bash, *options, "-c", script], {**os.environ, "PATH": os.pathsep.join(trusted)}


def _write_git_wrapper(folder: Path, bash: str) -> None:
    program = shlex.join([sys.executable, "-I", "-S", str(_GIT_AS_OWNER), str(folder)])
    (folder / "git").write_text(f'#!{bash}\nexec {program} "$@"\n')
    (folder / "git").chmod(0o700)


def _is_python_environment(folder: str) -> bool:
    prefix = Path(folder).parent
    return os.access(prefix / "pyvenv.cfg", os.F_OK) or str(prefix) == os.environ.get("CONDA_PREFIX")


def _quoted(folders: list[str]) -> str:
    return shlex.quote(os.pathsep.join(folders))
