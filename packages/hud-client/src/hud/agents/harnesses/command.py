"""The agent that runs a program in the rollout's shell."""

import asyncio
import json
import shlex
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from hud._advice import warn_once
from hud._async.tasks import cancel_and_join
from hud.agents.gateway.agent import BehindGateway
from hud.agents.gateway.gateway import Gateway, Service
from hud.agents.harnesses.bundle import Bundle, Contents
from hud.agents.prompt import TextContent, messages_of
from hud.agents.run import Run, live_state
from hud.agents.trace import Step
from hud.agents.types import CommandConfig, HarnessConfig
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.clients.ssh import NoForwardingError, SSHClient, SSHError
from hud.protocol.address import endpoint_of, with_endpoint
from hud.protocol.errors import InfrastructureError, UnusableAgentError
from hud.protocol.harbor import SOLUTION_FAMILY

Config = TypeVar("Config", bound=HarnessConfig)

_LOOPBACK = "127.0.0.1"
_TRANSPORTS = {"streamable-http": "http", "sse": "sse"}
_COPYING_SECONDS = 1800
_STARTING_SECONDS = 600
_SHOWN_CHARACTERS = 4000


class HarnessError(Exception):
    """A harness has exited with an error."""


@dataclass(frozen=True)
class Setting:
    """What a harness is started with.

    Attributes:
        prompt: All that it is to be told, without any system prompt.
        folder: Its own in the sandbox, which has its files.
        mcp_servers: By name, each with its `type`, `url` and `headers`.
    """

    prompt: str
    folder: str
    gateway: Gateway
    mcp_servers: dict[str, dict[str, Any]]
    service: Service


@dataclass(frozen=True)
class Launch:
    """A line of shell, its input, and more variables for it."""

    command: str
    input: str
    env: dict[str, str]


@dataclass(frozen=True)
class _Earlier:
    """The prompts and answers of a conversation so far, since a harness starts anew at each turn."""

    turn: int
    text: str


class Harness(BehindGateway[Config]):
    """The base of agents that are a program in the sandbox."""

    # Whether it is known to call its model, so that its start is off the clock, and must end in a call.
    _ALWAYS_CALLS: ClassVar[bool] = True

    _bundle: Bundle

    @abstractmethod
    def _launch(self, config: Config, setting: Setting) -> Launch:
        """Say how to start it."""

    async def _work(self, run: Run, config: Config, service: Service) -> None:
        live, prompt = live_state(run), _prompt_of(run)
        async with AsyncExitStack() as stack:
            try:
                with live.off_the_clock():
                    async with asyncio.timeout(_COPYING_SECONDS):
                        shell = await _open_shell(run, config)
                        folder = await stack.enter_async_context(self._bundle.unpacked(shell))
                        port = await _listen(
                            shell.conn.start_server(lambda *_: service.connected, _LOOPBACK, 0), stack
                        )
                        servers = await _mcp_servers(run, shell, stack)
            except (ConnectionLostError, TunnelError):
                raise
            except (OSError, SSHError) as error:
                raise service.faults.failure(
                    f"the harness could not be set up: {error or repr(error)}"
                ) from error
            launch = self._launch(
                config, Setting(prompt, folder, gateway := service.at(port), servers, service)
            )
            env = {"HUD_HARNESS": folder, "HUD_MCP_SERVERS": json.dumps({"mcpServers": servers})}
            env |= launch.env | config.env | gateway.variables
            try:
                await self._run(shell, launch, env, service)
            finally:
                answer = run.trace.content or service.last_words
                live.dialogue = _Earlier(live.turn, f"{prompt}\n\nYou answered:\n{answer}\n\nThe reply is:\n")
                stack.enter_context(live.off_the_clock())

    async def _run(self, shell: SSHClient, launch: Launch, env: dict[str, str], service: Service) -> None:
        run, data = service.run, launch.input.encode(errors="replace")
        running = asyncio.create_task(shell.run(_in_its_own_session(launch.command), input=data, env=env))
        heard = asyncio.create_task(service.heard.wait())
        try:
            if self._ALWAYS_CALLS:
                with live_state(run).off_the_clock():
                    either: list[asyncio.Future[Any]] = [running, heard]
                    if not (
                        await asyncio.wait(either, timeout=_STARTING_SECONDS, return_when="FIRST_COMPLETED")
                    )[0]:
                        raise service.faults.failure(
                            f"the harness made no call in its first {_STARTING_SECONDS} s"
                        )
            result = await running
        finally:
            await cancel_and_join(running, heard)
        output, errors = str(result.stdout).rstrip("\r\n"), str(result.stderr).strip()[-_SHOWN_CHARACTERS:]
        run.record(Step(source="system", extra={"exit_code": result.returncode, "stderr": errors}))
        run.trace.content = output
        # In a pipeline, or before another command, a program that can't start leaves an exit code of 0.
        has_only_complained = errors and not output
        if result.returncode != 0 or (not service.replies and (self._ALWAYS_CALLS or has_only_complained)):
            said = "\n".join(filter(None, [errors, output[-_SHOWN_CHARACTERS:]]))
            if self._ALWAYS_CALLS:  # What it printed is its complaint, and no answer.
                run.trace.content = None
            raise HarnessError(f"the harness exited with code {result.returncode}" + (said and f":\n{said}"))


class CommandAgent(Harness[CommandConfig]):
    """An agent that is a command in the rollout's shell. Its input is the prompt, and its output the answer.

    It finds its model through `OPENAI_BASE_URL`, `OPENAI_API_KEY`, `ANTHROPIC_BASE_URL` and
    `ANTHROPIC_API_KEY`, which lead to the rollout's gateway.

    Args:
        config: A `CommandConfig`.
        **fields: Fields of `CommandConfig`, such as `command` and `model`, which override those of `config`.

    Raises:
        UnusableAgentError: One of `files` or the model's key is missing, or its server is unknown.
        ValueError: A field is unknown or invalid.
    """

    config_cls = CommandConfig
    _ALWAYS_CALLS = False

    def __init__(self, config: CommandConfig | None = None, **fields: Any) -> None:
        super().__init__(config, **fields)
        for path in self.config.files:
            if not path.expanduser().exists():
                raise UnusableAgentError(f"there is no {path}, which is one of the harness's files")
        self._bundle = Bundle(partial(_by_name, self.config.files))

    def _launch(self, config: CommandConfig, setting: Setting) -> Launch:
        return Launch(config.command, "\n\n".join(filter(None, [config.system_prompt, setting.prompt])), {})


def _by_name(paths: list[Path]) -> Contents:
    return [(path.expanduser(), path.expanduser().absolute().name) for path in paths]


def _in_its_own_session(command: str) -> str:
    """A limit kills the line's session and descendants, and must spare a server that the model has left."""
    return f'$(command -v setsid) "${{BASH:-sh}}" -c {shlex.quote(command)}; exit $?'


def _prompt_of(run: Run) -> str:
    if not all(isinstance(it.content, TextContent) for it in messages_of(run.prompt)):
        raise InfrastructureError(
            "a harness is given its prompt as text, and this one has more, such as an image"
        )
    earlier, live = live_state(run).dialogue, live_state(run)
    goes_on = isinstance(earlier, _Earlier) and live.fresh_turn <= earlier.turn < live.turn
    return (earlier.text if goes_on and isinstance(earlier, _Earlier) else "") + run.prompt_text


async def _open_shell(run: Run, config: HarnessConfig) -> SSHClient:
    names = [it.name for it in run.client.manifest.bindings if it.protocol.startswith("ssh/")]
    if not (name := next((it for it in names if config.shell in (None, it)), None)):
        which = f" called {config.shell!r}" if config.shell else ""
        raise InfrastructureError(
            f"a harness runs in a shell, and {run.slug} has none{which}; see env.workspace()"
        )
    shell: SSHClient = await run.client.open(name)
    await shell.run(":")  # It logs in again if the link was cut.
    return shell


async def _listen(opening: Any, stack: AsyncExitStack) -> int:
    try:
        listener = await opening
    except NoForwardingError:
        raise OSError(
            "its shell forwards no ports; build the environment's image with this release"
        ) from None

    def close() -> None:
        with suppress(OSError, SSHError):
            listener.close()

    stack.callback(close)
    return int(listener.get_port())


async def _mcp_servers(run: Run, shell: SSHClient, stack: AsyncExitStack) -> dict[str, dict[str, Any]]:
    """Give each of the task's MCP servers a port in the sandbox."""
    servers = {}
    for name in _tool_servers(run):
        capability = run.client.binding(name)
        params, usual = (
            capability.params,
            "websocket" if capability.url.startswith("ws") else "streamable-http",
        )
        if (kind := _TRANSPORTS.get(params.get("transport") or usual)) is None:
            raise InfrastructureError(
                f"a harness can't reach the MCP server {name!r}, which needs a WebSocket"
            )
        forward = shell.conn.forward_remote_port(_LOOPBACK, 0, *endpoint_of(capability.url))
        url = with_endpoint(capability.url, _LOOPBACK, await _listen(forward, stack))
        token = {"Authorization": f"Bearer {params['auth_token']}"} if params.get("auth_token") else {}
        servers[name] = {"type": kind, "url": url, "headers": dict(params.get("headers") or {}) | token}
    return servers


def _tool_servers(run: Run) -> Iterator[str]:
    for capability in run.client.manifest.bindings:
        if (family := capability.protocol.partition("/")[0]) == "mcp":
            yield capability.name
        elif family not in ("ssh", SOLUTION_FAMILY, "file-changes"):
            warn_once(
                f"a harness is not given the capability {capability.name!r}, whose protocol is {family}"
            )
