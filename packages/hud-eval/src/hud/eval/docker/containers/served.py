"""A container whose image holds an environment and serves it."""

import asyncio
import io
import json
import re
import secrets
import signal
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from hud._advice import warn_once
from hud._async.tasks import uninterrupted
from hud.environment.isolation import REQUIRED
from hud.eval.docker.api.errors import ContainerLostError, EngineError
from hud.eval.docker.containers.container import Container, Exit, created
from hud.eval.docker.containers.security import masked_by, with_isolation
from hud.eval.docker.engine.engine import Engine
from hud.eval.docker.images.image import Image
from hud.protocol.errors import EnvironmentFailedError, Failure
from hud.protocol.runtime import NetworkKeeper, SupervisedRuntime
from hud.protocol.runtime_config import RuntimeConfig
from hud.transport.frames import FrameTooLargeError, encode
from hud.transport.stream import FrameStream, dial

STARTUP_SECONDS = 120.0

_TOKEN_FOLDER = "/.hud-token"
_TOKEN_FILE = f"{_TOKEN_FOLDER}/once/token"
_ANNOUNCEMENT = b"HUD_SERVE_PORT="
_PROBE_PAUSE_SECONDS = 0.25
_PROBE_SECONDS = 5
_STOP_SECONDS = 60
_HURRIED_STOP_SECONDS = 3
_REFUSES_ISOLATION = re.compile(r"seccomp profile|/dev/hud")
_UNRUNNABLE = re.compile(r"executable file not found|exec: |exec format|unable to find user|chdir")


@dataclass(frozen=True)
class Served(SupervisedRuntime):
    """The address of an environment in a container, which can tell what that printed and how it ended."""

    container: Container = field(kw_only=True, repr=False, compare=False)

    def output(self) -> str:
        """Its output, and any lack of memory: a peer that can't resume gives up before that is known."""
        exit = self.container.exit
        return self.container.output() + (f"\n[{exit}]" if exit and exit.is_out_of_memory else "")

    def exit_reason(self) -> str | None:
        return self.container.exit_reason()

    def blame_for_exit(self) -> Literal["perhaps agent"] | None:
        """The author's code shares the container's memory with the agent's, and may have run the agent's."""
        exit = self.container.exit
        return "perhaps agent" if exit and (exit.is_past_own_limit or not exit.was_killed) else None


@asynccontextmanager
async def served(
    engine: Engine,
    image: Image,
    config: Mapping[str, Any],
    *,
    port: int,
    startup_timeout: float = STARTUP_SECONDS,
    runtime_config: RuntimeConfig | None = None,
    platform: str | None = None,
    prepare: Callable[[Container], Awaitable[None]] | None = None,
    through: Container | None = None,
    network: NetworkKeeper | None = None,
) -> AsyncIterator[Served]:
    """Yield once it answers. On exit it is asked to stop, so that its shutdown hooks run.

    `prepare` comes between its creation and its start. `through` is a container whose network it joins,
    and `network` has that one's rules.
    """
    if not any(it.get(key) for it in (config, image.config) for key in ("Cmd", "Entrypoint")):
        raise _fault("NoCommand", f"{image.name} has no command; {_advice(port)}")
    token, announced = secrets.token_hex(16), asyncio.Event()
    request = with_isolation(_expecting_token(config), await masked_by(engine, image, platform))
    async with AsyncExitStack() as stack:
        with _explaining_refusals():
            container = await stack.enter_async_context(
                created(engine, image, request, ports=[] if through else [port], platform=platform)
            )
        await _hand_over(container, request, token)
        if prepare:
            await prepare(container)
        with _explaining_refusals():
            await _start(container, announced)
        try:
            local_port = await stack.enter_async_context((through or container).reach(port))
        except EngineError:
            if container.exit:
                raise _ended_early(container, container.exit, port) from None
            raise
        await _until_it_serves(container, announced, image, port, local_port, startup_timeout)
        try:
            yield Served(
                f"tcp://127.0.0.1:{local_port}",
                {"token": token},
                runtime_config,
                container=container,
                network=network,
            )
        except BaseException:
            await uninterrupted(container.stop(_HURRIED_STOP_SECONDS))
            raise
        _check_stop(container, await container.stop(_STOP_SECONDS))


@contextmanager
def _explaining_refusals() -> Iterator[None]:
    """Say what to do if the engine refuses what `with_isolation` added, as Podman and rootless Docker may."""
    try:
        yield
    except EngineError as error:
        if not _REFUSES_ISOLATION.search(str(error)):
            raise
        advice = (
            "This engine refuses the options that isolate a workspace inside a container. Use Docker as "
            f"root, or do without that: DockerRuntime(…, env_vars={{'{REQUIRED}': '0'}})"
        )
        raise _fault("IsolationRefused", f"{str(error)[:300]}\n{advice}") from None


def _expecting_token(config: Mapping[str, Any]) -> dict[str, Any]:
    """Hand the token over in a file. As a variable, it would stay readable, and go to every health check."""
    request = {**config, "Env": [*(config.get("Env") or ()), f"HUD_TOKEN_HANDOFF={_TOKEN_FILE}"]}
    if config.get("HostConfig", {}).get("ReadonlyRootfs"):
        request["Volumes"] = {**(config.get("Volumes") or {}), _TOKEN_FOLDER: {}}
    return request


async def _hand_over(container: Container, request: Mapping[str, Any], token: str) -> None:
    """In a folder that is open to all, since the server deletes it, whichever user that is."""
    # Of a read-only container, the engine writes only to a volume.
    root = PurePosixPath(_TOKEN_FOLDER if _TOKEN_FOLDER in (request.get("Volumes") or ()) else "/")
    name = PurePosixPath(_TOKEN_FILE).relative_to(root)
    folder, file = tarfile.TarInfo(str(name.parent)), tarfile.TarInfo(str(name))
    folder.type, folder.mode, file.size = tarfile.DIRTYPE, 0o777, len(token)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(folder)
        archive.addfile(file, io.BytesIO(token.encode()))
    engine = container.engine
    await engine.call(engine.api.put_archive, container.name, str(root), packed.getvalue())


async def _start(container: Container, announced: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()

    def look(output: bytes) -> None:
        if not announced.is_set() and _ANNOUNCEMENT in output:
            loop.call_soon_threadsafe(announced.set)

    try:
        await container.start(look)
    except EngineError as error:
        if _UNRUNNABLE.search(str(error)):
            raise _fault("ContainerExited", f"the container's command can't be run: {error}") from None
        raise


async def _until_it_serves(
    container: Container, announced: asyncio.Event, image: Image, port: int, local_port: int, seconds: float
) -> None:
    """The announcement only saves time: a server's output may be buffered, or sent elsewhere."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_PAUSE_SECONDS):
                        await announced.wait()
                has_announced = announced.is_set()
                announced.clear()
                if container.exit:
                    break
                # The port of a container that has just ended may be another's by now.
                if await _answers(local_port, image) and (has_announced or await _is_running(container)):
                    return
    if container.exit:
        raise _ended_early(container, container.exit, port)
    raise _never_served(container, port, seconds)


async def _is_running(container: Container) -> bool:
    return bool((await container.inspect())["State"]["Running"])


async def _answers(port: int, image: Image) -> bool:
    """Docker accepts for a port that nothing listens on. With no token, this makes no session."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            stream = FrameStream(await dial("127.0.0.1", port))
            try:
                stream.send(encode(id=0, method="hello", params={}))
                reply = await stream.receive()
            finally:
                stream.abort()
    except (OSError, FrameTooLargeError):
        return False
    with suppress(ValueError, TypeError):
        if "result" in json.loads(reply or b""):
            warn_once(
                f"the server in {image.name} asks for no token, so other users of this machine and other "
                "containers can reach it"
            )
    return reply is not None


def _ended_early(container: Container, exit: Exit, port: int) -> Exception:
    reason, output = f"{exit} before it served", container.output()
    if exit.was_killed:
        return ContainerLostError(f"{reason}\n{output}".rstrip())
    if exit.code == 0:
        return _fault("ContainerExited", f"{reason}; {_advice(port)}", output)
    cause = _cause_in(output)
    return _fault("ContainerExited", f"{reason}: {cause}" if cause else reason, output)


def _cause_in(output: str) -> str:
    """After its error, `hud serve` prints the user's frames, and whatever stdout had buffered."""
    lines = output.strip().split("\n")
    return next((it for it in reversed(lines) if it.startswith("Error: ")), lines[-1])[:500]


def _never_served(container: Container, port: int, seconds: float) -> Exception:
    output = container.output()
    announced = re.findall(rf"{_ANNOUNCEMENT.decode()}(\d+)", output)
    if not announced:
        why = f"its import or a hook hangs, or else {_advice(port)}"
    elif int(announced[-1]) != port:
        why = f"it serves on port {announced[-1]}, so pass port={announced[-1]} or change its command"
    else:
        why = "it listens only on its own loopback, so its command needs --host 0.0.0.0"
    message = f"the container did not serve on port {port} within {seconds:g} s (startup_timeout_s): {why}"
    return _fault("TimeoutError", message, output)


def _check_stop(container: Container, exit: Exit | None) -> None:
    if exit is None:
        raise _fault("TimeoutError", f"it did not stop within {_STOP_SECONDS} s", container.output())
    if exit.code not in (0, 128 + signal.SIGTERM):
        if exit.was_killed:
            raise ContainerLostError(str(exit))
        raise _fault("ContainerExited", f"{exit} as it stopped", container.output())


def _advice(port: int) -> str:
    return f"an image's command should be like `hud serve env.py --host 0.0.0.0 --port {port}`"


def _fault(kind: str, message: str, output: str = "") -> EnvironmentFailedError:
    return EnvironmentFailedError(Failure(kind, message), output)
