"""An environment's manifest as one run's tools."""

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self, TypeAlias

from hud._advice import warn_once
from hud.agents.blocks import cut, encodable
from hud.agents.steps import ToolCall
from hud.agents.tools.tool import Output, Tool, ToolError, failed
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient, used_capabilities
from hud.clients.importing import imported
from hud.protocol.errors import InfrastructureError, suggest
from hud.protocol.harbor import SOLUTION_FAMILY

Maker: TypeAlias = Callable[[HudClient, str, ToolAgentConfig], Awaitable[list[Tool]]]
# By family of protocols: what makes a provider's own tools for a capability of that name.
NativeTools: TypeAlias = Mapping[str, Maker]

# Each is imported on first use, since it needs its capability's extra.
_MAKERS = {
    "ssh": ("hud.agents.tools.shell", "shell_tools"),
    "cdp": ("hud.agents.tools.browser", "browser_tools"),
    "rfb": ("hud.agents.tools.computer", "computer_tools"),
    "mcp": ("hud.agents.tools.mcp", "server_tools"),
}
_MAX_NAME = 64


class Toolbox:
    """All the tools of one run, under names that are unique and that every provider accepts."""

    def __init__(self, tools: list[Tool], config: ToolAgentConfig, used: set[str]) -> None:
        self._used = used
        self._tools = {tool.name: tool for tool in tools}
        self._config = config

    @classmethod
    async def open(cls, client: HudClient, config: ToolAgentConfig, native: NativeTools) -> Self:
        """Make the tools for each capability in the manifest that the config allows.

        A provider's own tool has a fixed name, so it serves only the one capability of its kind.
        """
        used_before = set(used := used_capabilities(client))
        families = {it.name: it.protocol.partition("/")[0] for it in client.manifest.bindings}
        if config.capabilities is not None:
            families = _only(config.capabilities, families)
        counts, made = Counter(families.values()), list[tuple[str, Tool]]()
        for name, family in families.items():
            if family not in _MAKERS and family != SOLUTION_FAMILY:
                warn_once(f"the model gets no tools for the capability {name!r}, whose protocol is {family}")
        # The built-in tools come first, and so keep their names.
        for family in _MAKERS:
            for name in (name for name in families if families[name] == family):
                is_alone = counts[family] == 1
                make = native[family] if is_alone and family in native else await imported(*_MAKERS[family])
                for tool in await make(client, name, config):
                    made.append((name, tool if is_alone or family == "mcp" else _one_of_several(name, tool)))
        used &= used_before  # Listing its tools is no use of a capability.
        return cls(_with_unique_names(made), config, used)

    async def close(self) -> None:
        """End what the tools keep running."""
        async with AsyncExitStack() as stack:
            for tool in self._tools.values():
                if tool.close:
                    stack.push_async_callback(tool.close)

    def memories(self) -> dict[str, str | None]:
        """Give what each tool remembers between calls."""
        return {name: tool.memory.remembered for name, tool in self._tools.items() if tool.memory}

    def recall(self, memories: Mapping[str, str | None]) -> None:
        """Give the tools what others of their names remembered."""
        for name, tool in self._tools.items():
            if tool.memory and name in memories:
                tool.memory.remembered = memories[name]

    @property
    def functions(self) -> list[dict[str, Any]]:
        """The schemas of the function tools, which a provider doesn't know already."""
        return [_schema(tool) for tool in self._tools.values() if tool.native is None]

    @property
    def natives(self) -> list[dict[str, Any]]:
        """The declarations of the provider's own tools, without repeats."""
        declarations = [tool.native for tool in self._tools.values() if tool.native]
        return [it for position, it in enumerate(declarations) if it not in declarations[:position]]

    def schemas(self) -> list[dict[str, Any]]:
        return [_schema(tool) for tool in self._tools.values()]

    def sequence_of(self, call: ToolCall) -> str | None:
        return tool.sequence if (tool := self._tools.get(call.name)) else None

    async def call(self, call: ToolCall) -> Output:
        """Run a call. The model's mistake is an error output, so any exception is not the model's doing."""
        try:
            self._used.add((tool := self._find(call.name)).capability)
            output = await tool.run(_checked(call.arguments))
        except ToolError as error:
            output = failed(str(error))
        output.text = encodable(cut(output.text, self._config.max_tool_result_chars))
        return output

    def _find(self, name: str) -> Tool:
        if name not in self._tools:
            raise ToolError(f"There is no tool {name!r:.200}; {suggest(name[:200], self._tools)}")
        return self._tools[name]


def legal_name(name: str) -> str:
    """Change a tool's name into one that every provider accepts."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:_MAX_NAME]


def _only(wanted: list[str], families: dict[str, str]) -> dict[str, str]:
    """A model that lacks a capability by mistake would fail, and be graded for that."""
    for name in wanted:
        if name not in families and name not in families.values():
            raise InfrastructureError(
                f"the environment has no capability {name!r} for the agent; {suggest(name, families)}"
            )
    return {
        name: it for name, it in families.items() if name in wanted or (it in wanted and it not in families)
    }


def _one_of_several(capability: str, tool: Tool) -> Tool:
    return replace(
        tool,
        name=f"{capability}_{tool.name}",
        description=f"For {capability!r}. {tool.description}",
        sequence=tool.sequence and capability,
    )


def _with_unique_names(made: list[tuple[str, Tool]]) -> list[Tool]:
    """Rename tools apart. The first keeps a legal name, and a later one is prefixed with its capability's."""
    owners: dict[str, int] = {}
    for position, (_, tool) in enumerate(made):
        if tool.name == legal_name(tool.name):
            owners.setdefault(tool.name, position)
    tools = []
    for position, (capability, tool) in enumerate(made):
        name, number = legal_name(tool.name), 1
        while owners.setdefault(name, position) != position:
            suffix = f"_{number}" if number > 1 else ""
            name, number = (
                legal_name(f"{capability}_{tool.name}")[: _MAX_NAME - len(suffix)] + suffix,
                number + 1,
            )
        tools.append(replace(tool, name=name, capability=capability))
    return tools


def _checked(arguments: dict[str, Any] | str | None) -> dict[str, Any]:
    if isinstance(arguments, str):
        raise ToolError(f"The arguments must be one JSON object, and these are not: {cut(arguments, 500)}")
    try:
        json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ToolError("The arguments have half of a surrogate pair, which is not text.") from None
    return arguments or {}


def _schema(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
