"""The declaration of an environment: its templates, hooks and capabilities."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from hud._async.tasks import ManagedContext
from hud._names import importing_for
from hud.environment.daemon import Daemon
from hud.environment.internals import Internals
from hud.environment.template import Template
from hud.protocol.address import endpoint_of
from hud.protocol.capability import Capability
from hud.protocol.errors import suggest

if TYPE_CHECKING:
    from hud.environment.browser import Browser
    from hud.environment.desktop import Desktop
    from hud.environment.tools import ToolServer
    from hud.environment.workspace import Workspace

logger = logging.getLogger("hud.environment")

P = ParamSpec("P")
Tool = TypeVar("Tool", bound=Callable[..., Any])
Hook = TypeVar("Hook", bound=Callable[[], Any])


class Environment:
    """A set of task templates, with the capabilities and hooks that they need.

    This is only the declaration. Sessions and running tasks belong to the server that serves it.

    Args:
        name: The name by which rows refer to it.
        version: The version that its manifest reports.
        capabilities: Daemons to publish that something else starts, as `add_capability` takes them.

    Raises:
        ValueError: `name` is empty or is not text.
    """

    def __init__(
        self,
        name: str = "environment",
        version: str = "0.0.1",
        capabilities: Iterable[Capability] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"an environment's name must be text, not {name!r}")
        self.name = name
        self.version = version
        self.tasks: dict[str, Template[...]] = {}
        self._capabilities: dict[str, Capability] = {}
        self._initializers: list[Callable[[], Any]] = []
        self._finalizers: list[Callable[[], Any]] = []
        self._tools: ToolServer | None = None
        self._is_started = False
        self._internals = Internals()
        for capability in capabilities or ():
            self.add_capability(capability)

    def __repr__(self) -> str:
        return f"Environment({self.name!r})"

    @property
    def templates(self) -> dict[str, Template[...]]:
        """The registered templates, by id. `tasks` is the same dict."""
        return self.tasks

    def template(
        self, id: str | None = None, description: str = "", input: Any = None, returns: Any = None
    ) -> Callable[[Callable[P, AsyncGenerator[Any, Any]]], Template[P]]:
        """Register an async generator that yields a prompt, receives the answer, and yields a score.

        Args:
            id: The template's id, by default the function's name.
            description: The description that `tasks.list` shows.
            input: A type whose schema `tasks.list` shows as the task's input.
            returns: The answer's type. With it, the template receives an `Answer` parsed as that type.

        Returns:
            A decorator. Calling what it returns, with the function's arguments, makes a `Task`.

        Raises:
            TypeError: The function is not an async generator, or takes `*args`.
            ValueError: The id is taken.
        """
        if callable(id):
            raise TypeError("write @env.template() with its parentheses")

        def register(function: Callable[P, AsyncGenerator[Any, Any]]) -> Template[P]:
            template = Template(self, function, id=id, description=description, input=input, returns=returns)
            if template.id in self.tasks:
                raise ValueError(f"environment {self.name!r} already has a template {template.id!r}")
            self.tasks[template.id] = template
            self._internals.provenance.note(template)
            return template

        return register

    @property
    def capabilities(self) -> list[Capability]:
        """The capabilities published so far. Those of its own daemons appear once it has started."""
        return list(self._capabilities.values())

    def add_capability(self, cap: Capability) -> None:
        """Publish a daemon that you start yourself, in place of any of the same name.

        Raises:
            ValueError: The capability's URL lacks a host or a port.
        """
        endpoint_of(cap.url)
        self._capabilities[cap.name] = cap
        if not self._is_started:
            self._internals.provenance.note()
        for watcher in self._internals.capability_watchers:
            watcher()

    def capability(self, name: str) -> Capability:
        """Return the published capability of this name, or raise `KeyError`."""
        if name not in self._capabilities:
            raise KeyError(f"no capability {name!r}; {suggest(name, self._capabilities)}")
        return self._capabilities[name]

    def workspace(
        self, root: str | os.PathLike[str] | None = None, name: str = "shell", **options: Any
    ) -> Workspace:
        """Publish a shell over SSH.

        Args:
            root: The folder in which the agent works, as `Workspace` takes it.
            name: The capability's name.
            **options: The other options of `Workspace`.

        Returns:
            The workspace, which starts and stops with the environment.

        Raises:
            RuntimeError: The environment has already started.
            ValueError: The name is taken, or another workspace has this root.
        """
        with importing_for("env.workspace()"):
            from hud.environment.workspace import Workspace
            from hud.environment.workspace.workspace import list_as_savable

        workspace = Workspace(root, name=name, **options)
        if any(
            isinstance(it, Workspace) and it.root == workspace.root for it in self._internals.daemons.values()
        ):
            raise ValueError(f"two workspaces on {workspace.root} would wait on each other for ever")
        self._add_daemon(name, workspace)
        list_as_savable(workspace, self._internals.savable)
        if workspace.tracker:
            self._internals.trackers[name] = workspace.tracker
        return workspace

    @overload
    def tool(self, function: Tool, /) -> Tool: ...
    @overload
    def tool(
        self, /, *, name: str | None = None, description: str | None = None
    ) -> Callable[[Tool], Tool]: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, description: str | None = None
    ) -> Any:
        """Publish a typed function, sync or async, as a tool of the MCP capability `tools`.

        Args:
            function: The function. Leave it out to get a decorator, as in `@env.tool(name="add")`.
            name: The tool's name, by default the function's.
            description: What the agent is told of it, by default the function's docstring.

        Returns:
            The function, unchanged.

        Raises:
            RuntimeError: This is the first tool, and the environment has already started.
            TypeError: The function is a generator, or takes `*args`.
            ValueError: The name is taken, or has characters that a tool's name can't.
        """
        if function is None:
            return partial(self.tool, name=name, description=description)
        if self._tools is None:
            with importing_for("@env.tool"):
                from hud.environment.tools import ToolServer

            self._tools = ToolServer(self.name)
            self._add_daemon("tools", self._tools)
        self._tools.add(function, name=name, description=description)
        self._internals.provenance.note()
        return function

    def browser(self, name: str = "browser", **options: Any) -> Browser:
        """Publish Chromium, with a fresh profile, over CDP.

        Args:
            name: The capability's name.
            **options: The options of `Browser`.

        Returns:
            The browser, which starts and stops with the environment.

        Raises:
            RuntimeError: The environment has already started.
            ValueError: The name is taken.
        """
        with importing_for("env.browser()"):
            from hud.environment.browser import Browser

        browser = Browser(name=name, **options)
        # `Browser` is public, and this is not for authors to call.
        browser._show_on_last_desktop(self._internals.daemons.values())  # noqa: SLF001
        self._add_daemon(name, browser)
        return browser

    def desktop(self, size: tuple[int, int] = (1280, 800), name: str = "screen", **options: Any) -> Desktop:
        """Publish an X desktop over VNC.

        Args:
            size: The screen's width and height, in pixels.
            name: The capability's name.
            **options: The other options of `Desktop`.

        Returns:
            The desktop, which starts and stops with the environment.

        Raises:
            RuntimeError: The environment has already started.
            ValueError: The name is taken.
        """
        with importing_for("env.desktop()"):
            from hud.environment.desktop import Desktop

        desktop = Desktop(size=size, name=name, **options)
        self._add_daemon(name, desktop)
        return desktop

    def initialize(self, fn: Hook) -> Hook:
        """Register `fn`, sync or async, to run before the environment is served, and return it.

        Hooks and daemons start in the order declared. A generator raises `TypeError`.
        """
        self._initializers.append(_plain_hook(fn))
        self._internals.provenance.note()
        return fn

    def shutdown(self, fn: Hook) -> Hook:
        """Register `fn`, sync or async, to run when serving ends, and return it.

        The last declared runs first, and all run even if starting failed. A generator raises `TypeError`.
        """
        self._finalizers.append(_plain_hook(fn))
        self._internals.provenance.note()
        return fn

    async def start(self) -> None:
        """Run the initialize hooks and start the daemons, unless that has been done.

        If one fails, the environment is stopped and the error is raised.
        """
        if self._is_started:
            return
        self._is_started = True
        try:
            for hook in self._initializers:
                await _call(hook)
        except BaseException:
            try:
                await self.stop()
            except Exception as error:
                logger.warning("a shutdown hook failed too: %r", error)
            raise

    async def stop(self) -> None:
        """Run every shutdown hook, then end the daemons. If one fails, the rest run before it is raised."""
        if not self._is_started:
            return
        self._is_started = False
        async with AsyncExitStack() as stack:
            while self._internals.running_daemons:
                stack.push_async_callback(self._internals.running_daemons.pop(0)[1].close)
            for hook in self._finalizers:
                stack.push_async_callback(_call, hook)

    def _add_daemon(self, name: str, daemon: Daemon) -> None:
        if self._is_started:
            raise RuntimeError("declare capabilities at the top of the module, before the environment starts")
        if self._internals.daemons.setdefault(name, daemon) is not daemon:
            raise ValueError(f"{self.name!r} already has a capability {name!r}; give this one another name=")
        self._initializers.append(partial(self._start_daemon, daemon))
        self._internals.provenance.note()

    async def _start_daemon(self, daemon: Daemon) -> None:
        held = ManagedContext(daemon.running())
        self._internals.running_daemons.append((daemon, held))
        self.add_capability(await held.value())


def find_template(env: Environment, id: str) -> Template[...]:
    """Return the template with this id, or raise `LookupError`."""
    if id not in env.tasks:
        raise LookupError(f"unknown template {id!r} in {env.name!r}; {suggest(id, env.tasks)}")
    return env.tasks[id]


def _plain_hook(hook: Hook) -> Hook:
    if inspect.isasyncgenfunction(hook) or inspect.isgeneratorfunction(hook):
        raise TypeError(f"the hook {hook.__name__} must not yield; put its clean-up in an @env.shutdown hook")
    return hook


async def _call(hook: Callable[[], Any]) -> None:
    if inspect.isawaitable(result := hook()):
        await result
