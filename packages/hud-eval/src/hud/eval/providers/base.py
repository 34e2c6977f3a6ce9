"""The provider contract, and the adapter that gives it to any callable."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from inspect import isasyncgenfunction, isclass, iscoroutinefunction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hud._secrets import without_secrets
from hud.agents.base import AgentFunction
from hud.eval.kinds.rows import KINDS, kind_of
from hud.protocol.errors import suggest
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.runtime_config import RuntimeConfig, RuntimeResources
from hud.protocol.task import Task

if TYPE_CHECKING:
    from hud.eval.containers.backend import Backend

# The attributes of a provider that a job records, unless it describes itself.
_DESCRIBED = ("source", "env", "url", "image", "image_id", "config", "runtime_config")
# They may hold secrets, so a job says only that there were some.
_NOT_DESCRIBED = ("env_vars", "run_args", "bind_mounts")
_PLAIN_METHODS = ("check_row", "open_batch", "describe", "source_files", "secret_values", "default_resources")


class BaseProvider(ABC):
    """The base class of providers, which start an environment for each rollout.

    Only `__call__` must be written. Any other callable of a row will do as a provider too, and is given the
    defaults that are here.

    Attributes:
        task_kinds: The kinds of row that it runs, of `"template"`, `"gym"`, `"web-gym"` and `"harbor"`. A
            gym that it does not list runs on this machine's Docker engine.
    """

    task_kinds: Collection[str] = ("template",)

    @abstractmethod
    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        """Start the environment for one rollout of `task`.

        Returns:
            A context manager that yields the environment's address, and ends the environment on exit.
        """

    def check_row(self, task: Task) -> None:  # noqa: B027
        """Refuse a row that this provider can never run. It must be quick, since every rollout asks.

        Raises:
            ValueError: The row can't be run. The command line then runs nothing, and from Python that row's
                rollouts are ungraded, and are not retried.
        """

    def open_batch(self, agent: AgentFunction | None) -> AbstractAsyncContextManager[object]:
        """Prepare for one call to `run`. By default, enter the provider if it is a context manager.

        Args:
            agent: The batch's agent, or None where it is not known in advance.

        Returns:
            A context manager that lasts for the batch. If entering it raises, nothing is run.
        """
        return _entered(self)

    def describe(self) -> dict[str, Any]:
        """Say how the rows are run, for a stored job's record.

        Returns:
            Data that fits JSON, with a `name`. `hud resume` refuses to go on if its `image_id` has changed.
        """
        return _described(self)

    def source_files(self) -> list[Path]:
        """Name the Python files or folders that the environments are served from.

        A stored job stops if one is edited, and Ray sends their folders to its workers.
        """
        return _source_of(self)

    def secret_values(self) -> Mapping[str, str]:
        """Name the secrets that this provider holds. Each is replaced by its name in a job's files."""
        return {}

    def default_resources(self) -> RuntimeResources | None:
        """Say what a rollout needs if its row does not, for Ray to set aside."""
        return _resources_of(self)


class ContainerProvider(BaseProvider):
    """A provider that starts the containers of gyms and Harbor's tasks itself."""

    runtime_config: RuntimeConfig | None = None

    @abstractmethod
    def _backend(self, host: str | None) -> "AbstractAsyncContextManager[Backend]":
        """Give the batch's backend. `host` is a Docker engine that the row names."""


async def prepare_row(provider: BaseProvider, task: Task) -> None:
    """Get a row's images ahead of its rollouts, if this provider is known to need them on this machine."""
    if isinstance(provider, ContainerProvider):
        await kind_of(task).prepare(task, provider._backend)  # noqa: SLF001


class Wrapper(BaseProvider):
    """A provider that adds something to another, and passes every question on to it."""

    def __init__(self, inner: Provider) -> None:
        self._wrapped = as_provider(inner)
        self.task_kinds = self._wrapped.task_kinds

    @property
    def source(self) -> Path | None:
        """The wrapped provider's source file, if it has just one."""
        files = self.source_files()
        return files[0] if len(files) == 1 else None

    def check_row(self, task: Task) -> None:
        self._wrapped.check_row(task)

    def describe(self) -> dict[str, Any]:
        inner = self._wrapped.describe()
        return {"provider": inner.get("name")} | inner | {"name": type(self).__name__}

    def source_files(self) -> list[Path]:
        return self._wrapped.source_files()

    def secret_values(self) -> Mapping[str, str]:
        return self._wrapped.secret_values()

    def default_resources(self) -> RuntimeResources | None:
        return self._wrapped.default_resources()


class _Adapted(BaseProvider):
    """A user's callable, read as `BaseProvider` reads itself."""

    def __init__(self, inner: Provider) -> None:
        self.inner = inner

    def __call__(self, task: Task) -> AbstractAsyncContextManager[Runtime]:
        return self.inner(task)

    def open_batch(self, agent: AgentFunction | None) -> AbstractAsyncContextManager[object]:
        return _entered(self.inner)

    def describe(self) -> dict[str, Any]:
        return _described(self.inner)

    def source_files(self) -> list[Path]:
        return _source_of(self.inner)

    def default_resources(self) -> RuntimeResources | None:
        return _resources_of(self.inner)


def as_provider(provider: Provider) -> BaseProvider:
    """Check what was given as `runtime=`, and adapt it to the contract if it is a plain callable."""
    if not callable(provider) or isclass(provider):
        raise TypeError(f"runtime= takes a provider, such as SubprocessRuntime('env.py'), not {provider!r}")
    if isasyncgenfunction(provider) or isasyncgenfunction(type(provider).__call__):
        raise TypeError(f"{name_of(provider)} yields, so it needs contextlib's @asynccontextmanager")
    if not isinstance(provider, BaseProvider):
        return _Adapted(provider)
    _check_members(provider)
    return provider


def _check_members(provider: BaseProvider) -> None:
    name = type(provider).__name__
    if isinstance(provider.task_kinds, str):
        raise TypeError(f"{name}.task_kinds is a list of names, such as [{provider.task_kinds!r}]")
    for kind in set(provider.task_kinds) - KINDS.keys():
        raise ValueError(f"{name}.task_kinds has {kind!r}, which is no kind of row; {suggest(kind, KINDS)}")
    for member in _PLAIN_METHODS:
        if iscoroutinefunction(getattr(provider, member)):
            raise TypeError(f"{name}.{member} is never awaited, so define it without `async`")
    if not isinstance(provider.source_files(), list | tuple):
        raise TypeError(f"{name}.source_files must return a list of paths")
    secrets = provider.secret_values()
    if not isinstance(secrets, Mapping) or not all(isinstance(it, str) for it in secrets.values()):
        raise TypeError(f"{name}.secret_values must return a dict of names with their values, as text")


def check_runtime(yielded: object) -> None:
    """Raise `TypeError` unless a provider has yielded a `Runtime`."""
    if not isinstance(yielded, Runtime):
        raise TypeError(f"a provider must yield a Runtime, not {yielded!r}")


def name_of(value: object) -> str:
    """The name of a function, or else of an object's class."""
    return str(getattr(value, "__name__", type(value).__name__))


@asynccontextmanager
async def _entered(provider: object) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if isinstance(provider, AbstractAsyncContextManager):
            await stack.enter_async_context(provider)
        elif isinstance(provider, AbstractContextManager):
            stack.enter_context(provider)
        yield


def _described(provider: object) -> dict[str, Any]:
    given = getattr(provider, "__dict__", {})
    facts = {key: without_secrets(given[key]) for key in _DESCRIBED if given.get(key) is not None}
    unrecorded = [key for key in _NOT_DESCRIBED if given.get(key)]
    return {"name": name_of(provider), **facts, **({"unrecorded": unrecorded} if unrecorded else {})}


def _source_of(provider: object) -> list[Path]:
    source = getattr(provider, "source", None)
    return [source] if isinstance(source, Path) else []


def _resources_of(provider: object) -> RuntimeResources | None:
    if config := getattr(provider, "runtime_config", None):
        return getattr(config, "resources", None)
    inner = getattr(provider, "inner", None)
    return as_provider(inner).default_resources() if callable(inner) and not isclass(inner) else None
