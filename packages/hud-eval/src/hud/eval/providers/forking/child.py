"""The process that serves one rollout's environment."""

import asyncio
import atexit
import faulthandler
import gc
import io
import logging
import os
import socket
import sys
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from hud._async.deadline import timed_by
from hud.environment.env import Environment
from hud.environment.loading.environments import load_environment
from hud.environment.loading.sources import compile_ahead
from hud.environment.seed_store import find_seed_store
from hud.environment.serving.server import serving, until_terminated
from hud.eval.providers.forking import preload
from hud.eval.providers.forking.messages import hear, tell
from hud.graders import EvaluationResult
from hud.protocol.errors import Failure

# The source that this process is importing, if it is a child. One that starts rollouts would do so for ever.
importing: Path | None = None
# The fork server's variables, once its imports are done. A rollout's are usually the same.
_inherited_environ: dict[str, str] = {}


def warm_up() -> None:
    """Do once, before any fork, what every child would otherwise do on first use."""
    env = Environment()

    @env.template(returns=int)
    async def example(a: int, b: str, c: float, d: bool, e: Any) -> Any:
        yield

    example.parameters.check(example(1, "", 1.0, True, None).args)
    example.read_answer("1")
    EvaluationResult(subscores=[{"name": "", "value": 1}])
    "".encode("idna")
    import anyio._backends._asyncio  # noqa: F401


def warm_up_for(source: Path) -> None:
    """Do as `warm_up` does, for a source whose libraries have been imported. None of its code is run."""
    _inherited_environ.update(os.environ)
    with suppress(Exception):  # Each child meets the same problem, and reports it.
        compile_ahead(source)
        if "hud.environment.workspace" in sys.modules:
            from hud.environment.workspace import warm_up

            warm_up.warm_up()


def main(status: socket.socket) -> NoReturn:
    """Load the environment that the host names on `status`, and serve it until SIGTERM."""
    exit_code = 1
    try:
        faulthandler.enable()
        for name in ("hud", "hud.environment"):
            logging.getLogger(name).addFilter(partial(_forward_warning, status))
        orders = hear(status)
        if orders["seeds"]:
            find_seed_store.set(partial(Path, orders["seeds"]))
        env = _load(orders, status)
        with timed_by(_HostsClock(status)):
            # Not `asyncio.run`, which at its end would wait for the author's threads.
            asyncio.new_event_loop().run_until_complete(_serve(env, orders["token"], status))
        exit_code = 0
    except BaseException as error:
        tell(status, failure=asdict(Failure.of(error)))
    finally:
        _exit(exit_code)


def _load(orders: dict[str, Any], status: socket.socket) -> Environment:
    global importing
    source = Path(orders["source"])
    os.chdir(source if source.is_dir() else source.parent)
    if (environ := orders["environ"]) != _inherited_environ:
        for name in os.environ.keys() - environ.keys() - preload.variables_set:
            del os.environ[name]
        os.environ.update(environ.items() - os.environ.items())
    sys.path[:] = orders["path"]
    sys.argv[:] = [str(source)]
    preload.reseed()
    importing = source
    with preload.ImportRecorder(source) if orders["recorder"] else nullcontext() as recorder:
        env = load_environment(source, name=orders["name"])
    importing = None
    if recorder:
        tell(status, imports=recorder.worth_preloading())
    return env


async def _serve(env: Environment, token: str, status: socket.socket) -> None:
    with until_terminated():
        async with serving(env, token=token) as server:
            tell(status, port=server.sockets[0].getsockname()[1])
            await server.serve_forever()


def _forward_warning(status: socket.socket, record: logging.LogRecord) -> bool:
    """What this SDK has to tell the user would otherwise be lost in the environment's output."""
    if record.levelno == logging.WARNING:
        tell(status, warning=record.getMessage())
    return True


class _HostsClock:
    """Stands for the host's deadlines, which are the ones that a wait in this process should pause."""

    def __init__(self, status: socket.socket) -> None:
        self._status = status

    def pause(self) -> None:
        """Tell the host that a wait has begun."""
        tell(self._status, is_waiting=True)

    def resume(self) -> None:
        """Tell the host that the wait is over."""
        tell(self._status, is_waiting=False)


def _exit(code: int) -> NoReturn:
    """What authors rely on in an interpreter's exit, without the cost of freeing every module."""
    try:
        atexit._run_exitfuncs()  # noqa: SLF001 (it has no public name)
        for value in gc.get_objects():
            if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    value.flush()
    finally:
        os._exit(code)


if __name__ == "__main__":
    # By its own name, so that `importing` is the one that the launcher sees.
    from hud.eval.providers.forking import child

    inherited = socket.socket(fileno=int(sys.argv[1]))
    inherited.set_inheritable(False)
    child.main(inherited)
