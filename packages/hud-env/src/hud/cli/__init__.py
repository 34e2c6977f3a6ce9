"""The `hud` command. Other distributions add subcommands through the entry point group `hud.commands`."""

import atexit
import faulthandler
import os
import sys
import threading
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from hud import __version__
from hud._command_errors import BadInput
from hud.protocol.errors import suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_OWN = {
    "doctor": "hud.cli.doctor.command",
    "serve": "hud.environment.serving.command",
    "version": "hud.cli.version",
}
_IN_HUD_EVAL = {
    "build",
    "check",
    "clean",
    "eval",
    "export",
    "init",
    "jobs",
    "regrade",
    "resume",
    "task",
    "trace",
    "view",
}
_HOSTED = {"cancel", "deploy", "login", "models", "project", "qa", "set", "sync"}


def _plugins() -> "EntryPoints":
    # Scanning distributions is slow, and `hud serve` has no need of it.
    return import_module("importlib.metadata").entry_points(group="hud.commands")  # type: ignore[no-any-return]


class _Commands(click.Group):
    """The group of subcommands, each of which is imported only when it is needed."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click's own code for it is 1, which here means that tasks failed.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        faulthandler.enable()  # An environment that crashes on import would otherwise end us without a word.
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as end:
            # The interpreter would wait for a thread that an environment or an agent has left running.
            if any(
                not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()
            ):
                atexit._run_exitfuncs()  # noqa: SLF001 (it has no public form)
                sys.stdout.flush()
                os._exit(end.code if isinstance(end.code, int) else int(bool(end.code)))
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_OWN, *_plugins().names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name in _OWN:
            command: click.Command = import_module(_OWN[cmd_name]).command
        elif cmd_name in _plugins().names:
            command = _plugins()[cmd_name].load()
        elif cmd_name in _IN_HUD_EVAL:
            raise BadInput(f"`hud {cmd_name}` needs the hud-eval package, which is not installed")
        elif cmd_name in _HOSTED:
            raise BadInput(
                f"`hud {cmd_name}` belongs to the original HUD SDK's hosted service, "
                "which this project does not provide"
            )
        elif cmd_name == "harbor":
            raise BadInput("`hud harbor`, the original HUD SDK's import of Harbor tasks, is not provided")
        else:
            raise BadInput(f"no command {cmd_name!r}; {suggest(cmd_name, self.list_commands(ctx))}")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="hud %(version)s")
def main() -> None:
    """Serve environments, and evaluate agents on them.

    \b
    Examples:
      hud doctor
      hud init my-env
      hud check my-env
      hud eval my-env my-env/agent.py:solve
      hud serve my-env/env.py
    """
