"""The tools that Claude was trained with: bash, the text editor, and the computer and browser."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from hud.agents.tools import browser, browser_actions
from hud.agents.tools.computer import Action, Computer
from hud.agents.tools.shell import shell_tools
from hud.agents.tools.tool import Output, Tool, parse
from hud.agents.tools.toolbox import Maker, NativeTools
from hud.agents.types import ClaudeConfig, ToolAgentConfig
from hud.clients.client import HudClient

BETAS = {"computer_20250124": "computer-use-2025-01-24", "computer_20251124": "computer-use-2025-11-24"}

_EDITOR = "str_replace_based_edit_tool"
# The browser's members that are on by default, and that we lack.
_WITHHELD = ("find", "hold_key", "left_mouse_down", "left_mouse_up", "mouse_move", "zoom")


def version_of(model: str) -> tuple[int, int]:
    """Read the version in a model's name. It is (0, 0) for Claude 3, and for a name that doesn't say."""
    found = re.search(r"claude-[a-z]+-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def native_tools(config: ClaudeConfig, *, is_on_foundry: bool) -> NativeTools:
    """Choose the versions of Claude's tools that this model accepts. An unknown model gets none."""
    version, is_on_bedrock = version_of(config.model), "anthropic." in config.model
    if version < (4, 0):
        return {}
    makers: dict[str, Maker] = {"ssh": _shell_tools}
    if version >= (4, 8) and not is_on_bedrock:
        makers["rfb"] = _computer_toolset
        if not is_on_foundry:
            makers["cdp"] = _browser_toolset
    elif config.use_computer_beta:
        is_recent = version >= (4, 6) or (version == (4, 5) and "opus" in config.model)
        makers["rfb"] = partial(_computer_tool, "computer_20251124" if is_recent else "computer_20250124")
    return makers


async def _shell_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    bash, edit = await shell_tools(client, name, config)
    return [
        replace(bash, native={"type": "bash_20250124", "name": "bash"}),
        replace(edit, name=_EDITOR, native={"type": "text_editor_20250728", "name": _EDITOR}),
    ]


async def _computer_tool(kind: str, client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    computer = Computer(await client.open(name), config)
    width, height = computer.size
    native = {"type": kind, "name": "computer", "display_width_px": width, "display_height_px": height}
    return [computer.tool(native=native | ({"enable_zoom": True} if kind == "computer_20251124" else {}))]


async def _computer_toolset(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make the toolset with which the model takes several actions a turn, and asks for its screenshots."""
    computer = Computer(await client.open(name), config)

    async def run(arguments: dict[str, Any]) -> Output:
        return _acknowledged(await computer.act(parse(Action, arguments)))

    return [replace(computer.tool(), run=run, native={"type": "computer_toolset_20260801"})]


async def _browser_toolset(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    opened = await browser.Browser.open(client, name, config, view=None)

    async def run(arguments: dict[str, Any]) -> Output:
        return _acknowledged(await opened.act(parse(browser_actions.Action, arguments)))

    native = {"type": "browser_toolset_20260801", "configs": {name: {"enabled": False} for name in _WITHHELD}}
    return [replace(opened.tool(), run=run, native=native)]


def _acknowledged(output: Output) -> Output:
    return output if output.text or output.images else replace(output, text="Done.")
