"""What a task.toml may say. Unknown keys are ignored, since real tasks have some."""

import re
import tomllib
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from hud.eval.common.errors import TaskFileError
from hud.eval.common.text import read_text
from hud.protocol.address import endpoint_of
from hud.protocol.network import NONE, PUBLIC, Entry, Rule
from hud.protocol.runtime_config import RuntimeGPU, RuntimeResources

MAIN = "main"

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([KMG])i?B?\s*", re.IGNORECASE)
_MB_IN = {"K": 1 / 1024, "M": 1, "G": 1024}


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("it must be an absolute path")
    return path


def _plain_name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ValueError("it must be the name of a folder in steps/")
    return name


def _host(text: str) -> str:
    Entry.parse(text)
    return text


def _check_names(names: list[str], what: str) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"two {what} have one name")


Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    # A user may be a number, and so may a variable's value.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


class HealthCheck(_Table):
    """A command that must succeed before the agent begins. The times mean what Docker's do."""

    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class _Phase(_Table):
    """A table that may have network rules of its own."""

    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_host)]] | None = None

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if self.allowed_hosts and self.network_mode in ("public", "no-network"):
            raise ValueError(f"allowed_hosts needs the network_mode 'allowlist', not {self.network_mode!r}")
        return self

    @property
    def rule(self) -> Rule | None:
        """Its own rule, if it has one."""
        if self.network_mode == "allowlist" or (self.allowed_hosts and not self.network_mode):
            return Rule.allowing(self.allowed_hosts or (), is_trusted=False)
        return {"public": PUBLIC, "no-network": NONE, None: None}[self.network_mode]


class McpServer(_Table):
    """An entry of `[[environment.mcp_servers]]`."""

    name: str = Field(min_length=1)
    transport: Literal["sse", "stdio", "streamable-http", "http"] = "sse"
    url: str = ""
    command: str = ""
    args: list[str] = []
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.transport == "stdio":
            if not self.command:
                raise ValueError("the transport stdio needs a command")
        elif not self.url.startswith(("http://", "https://")):
            raise ValueError(
                f"the transport {self.transport} needs a url that starts with http:// or https://"
            )
        else:
            endpoint_of(self.url)
        return self


class Environment(_Phase):
    """The table `[environment]`, or `[verifier.environment]`."""

    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    cpus: float | None = Field(default=None, ge=0)
    memory_mb: int | None = Field(default=None, ge=0)
    storage_mb: int | None = Field(default=None, ge=0)
    gpus: int | None = Field(default=None, ge=0)
    gpu_types: list[str] | None = None
    tpu: Any = None
    os: str = "linux"
    workdir: Annotated[str, AfterValidator(_absolute)] | None = None
    env: dict[str, str] = {}
    healthcheck: HealthCheck | None = None
    mcp_servers: list[McpServer] = []

    @model_validator(mode="before")
    @classmethod
    def _with_older_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        older: dict[str, Any] = {
            f"{key}_mb": _mb(key, given[key]) for key in ("memory", "storage") if key in given
        }
        if given.get("allow_internet") is False:
            older["network_mode"] = "no-network"
        return older | given

    @field_validator("mcp_servers")
    @classmethod
    def _differ_in_name(cls, servers: list[McpServer]) -> list[McpServer]:
        _check_names([server.name for server in servers], "servers")
        return servers

    @property
    def resources(self) -> RuntimeResources:
        """What it asks for. A zero asks for nothing."""
        return RuntimeResources(
            cpu=self.cpus or None,
            memory_mb=self.memory_mb or None,
            storage_mb=self.storage_mb or None,
            gpu=RuntimeGPU(count=self.gpus, type=self.gpu_types) if self.gpus else None,
        )


class Agent(_Phase):
    """The table `[agent]`."""

    timeout_sec: Seconds | None = None
    user: str | None = None


class Collect(_Table):
    """A command that runs before the artifacts are taken."""

    command: str
    service: str = MAIN
    timeout_sec: Seconds = 60
    user: str | None = None


class Verifier(_Phase):
    """The table `[verifier]`."""

    timeout_sec: Seconds = 600
    user: str | None = None
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Collect] = []

    @property
    def is_separate(self) -> bool:
        return self.environment_mode == "separate" or (not self.environment_mode and bool(self.environment))


class Artifact(_Table):
    """A file or a folder that is kept with the run, and given to a separate verifier."""

    source: Annotated[str, AfterValidator(_absolute)]
    destination: str | None = None
    exclude: list[str] = []
    service: str = MAIN

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_path(cls, given: object) -> object:
        return {"source": given} if isinstance(given, str) else given


class Step(_Table):
    """An entry of `[[steps]]`. A task with none is one step, whose name is empty."""

    name: Annotated[str, AfterValidator(_plain_name)]
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    min_reward: float | dict[str, float] | None = None
    healthcheck: HealthCheck | None = None
    artifacts: list[Artifact] = []


class Solution(_Table):
    """The table `[solution]`."""

    env: dict[str, str] = {}


class Config(_Table):
    """A whole task.toml."""

    metadata: dict[str, Any] = {}
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: Solution = Solution()
    environment: Environment = Environment()
    artifacts: list[Artifact] = []
    steps: list[Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    @field_validator("steps")
    @classmethod
    def _differ_in_name(cls, steps: list[Step]) -> list[Step]:
        _check_names([step.name for step in steps], "steps")
        return steps

    @staticmethod
    def read(file: Path) -> "Config":
        """Read a task.toml, or raise `TaskFileError` with its name and the line at fault."""
        text = read_text(file, str(file), None)
        try:
            return _parsed(text)
        except tomllib.TOMLDecodeError as error:
            found = re.search(r"at line (\d+)", str(error))
            line = found[1] if found else len(text.splitlines())
            raise TaskFileError(f"{file}:{line}: {str(error).partition(' (at ')[0]}") from None
        except ValidationError as error:
            first = error.errors()[0]
            keys = [it for it in first["loc"] if isinstance(it, str)]
            problem = first["msg"].removeprefix("Value error, ")
            raise TaskFileError(f"{file}:{_line_of(keys, text)}: {'.'.join(keys)}: {problem}") from None

    @cached_property
    def whole_steps(self) -> list[Step]:
        """The steps, each with the task's own settings wherever it has none."""

        def whole(step: Step) -> Step:
            verifier = _laid_over(self.verifier, step.verifier)
            verifier["env"] = self.verifier.env | step.verifier.env
            verifier["collect"] = self.verifier.collect + step.verifier.collect
            return step.model_copy(
                update={
                    "agent": self.agent.model_copy(update=_laid_over(self.agent, step.agent)),
                    "verifier": self.verifier.model_copy(update=verifier),
                    "artifacts": self.artifacts + step.artifacts,
                }
            )

        return list(map(whole, self.steps or [Step.model_construct(name="")]))


@lru_cache(maxsize=256)
def _parsed(text: str) -> Config:
    """Each trial asks for its task's several times."""
    return Config.model_validate(tomllib.loads(text))


def _laid_over(base: _Table, own: _Table) -> dict[str, Any]:
    return dict(base) | {name: getattr(own, name) for name in own.model_fields_set}


def _mb(key: str, size: object) -> int:
    if not (found := _SIZE.fullmatch(str(size))):
        raise ValueError(f'{key} is a size such as "2G" or "512M", not {size!r:.40}')
    return round(float(found[1]) * _MB_IN[found[2].upper()])


def _line_of(keys: list[str], text: str) -> int:
    """Follow a path of keys down the file, as far as they are found. tomllib keeps no positions."""
    at = 0
    for key in keys:
        if found := re.compile(rf"(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?\s*[]=.]").search(text, at):
            at = found.start()
    return text.count("\n", 0, at) + 1
