"""Gemini's computer use: a function for each action, on a grid of 1000 by 1000."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ConfigDict, Field

from hud.agents.tools import browser, browser_actions, computer
from hud.agents.tools.tool import Arguments, Output, Tool, ToolError, parse, tool
from hud.agents.tools.toolbox import Maker, NativeTools
from hud.agents.types import GeminiConfig, ToolAgentConfig
from hud.clients.client import HudClient

_Act = Callable[[dict[str, Any]], Awaitable[Output]]

_GRID = 1000
_NOTCH_PIXELS = 100
_CLICKS = ("double_click", "triple_click", "middle_click", "right_click")
_SHARED = (
    "click",
    *_CLICKS,
    "move",
    "type",
    "drag_and_drop",
    "wait",
    "press_key",
    "hotkey",
    "scroll",
    "take_screenshot",
)
# Each environment's functions that we have, and those that we lack.
_DESKTOP = (*_SHARED, "mouse_down", "mouse_up"), ("key_down", "key_up")
_BROWSER = (*_SHARED, "navigate", "go_back", "go_forward"), ("key_down", "key_up", "mouse_down", "mouse_up")


class Given(Arguments):
    """An action of Gemini's computer use."""

    model_config = ConfigDict(extra="ignore")

    x: float | None = None
    y: float | None = None
    start_x: float | None = None
    start_y: float | None = None
    end_x: float | None = None
    end_y: float | None = None
    text: str | None = None
    press_enter: bool = False
    key: str | None = None
    keys: list[str] = Field(default_factory=list)
    direction: str | None = None
    magnitude_in_pixels: float = 300
    seconds: float = 1
    url: str | None = None


def version_of(model: str) -> tuple[int, int]:
    found = re.search(r"gemini-(\d+)(?:\.(\d+))?-", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def native_tools(config: GeminiConfig) -> NativeTools:
    """Choose Gemini's computer use. A model before 3.5 gets a function tool, on the same grid."""
    if version_of(config.model) < (3, 5):
        return {"rfb": _function_on_grid}
    excluded = config.excluded_predefined_functions
    makers: dict[str, Maker] = {"rfb": partial(_desktop, excluded), "cdp": partial(_browser, excluded)}
    return makers


async def _function_on_grid(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    return [computer.Computer(await client.open(name), config, _GRID).tool()]


async def _desktop(excluded: list[str], client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    desktop = computer.Computer(await client.open(name), config, _GRID)

    async def act(action: dict[str, Any]) -> Output:
        return await desktop.act_and_look(parse(computer.Action, action))

    return _functions("ENVIRONMENT_DESKTOP", *_DESKTOP, excluded, act)


async def _browser(excluded: list[str], client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    if any(
        it.protocol.startswith("rfb/") for it in client.manifest.bindings
    ):  # A request has one environment.
        return await browser.browser_tools(client, name, config)
    opened = await browser.Browser.open(client, name, config, "screenshot", _GRID)

    async def act(action: dict[str, Any]) -> Output:
        action |= {"action": "hover"} if action["action"] == "mouse_move" else {}
        return await opened.act(parse(browser_actions.Action, action))

    functions = _functions("ENVIRONMENT_BROWSER", *_BROWSER, excluded, act)
    return [replace(function, close=opened.close) for function in functions]


def _functions(
    environment: str, names: tuple[str, ...], lacking: tuple[str, ...], excluded: list[str], act: _Act
) -> list[Tool]:
    async def run(name: str, given: Given) -> Output:
        points: list[list[float]] = []
        try:
            for action in _translate(name, given):
                if (output := await act(action)).is_error:
                    raise ToolError(output.text)
                points = points or output.points
        except ToolError as error:  # The API wants a screenshot and the page's URL even of a failure.
            output = await act({"action": "screenshot"})
            output.text, output.is_error = str(error), True
        output.points = points
        return output

    use = {"environment": environment, "excluded_predefined_functions": sorted({*lacking, *excluded})}
    return [
        tool(name, Given, partial(run, name), native={"computer_use": use})
        for name in names
        if name not in excluded
    ]


def _translate(name: str, given: Given) -> list[dict[str, Any]]:
    at = {"coordinate": None if given.x is None else [given.x, given.y]}
    match name:
        case "click":
            return [{"action": "left_click", **at}]
        case "move":
            return [{"action": "mouse_move", **at}]
        case "mouse_down" | "mouse_up":
            return [{"action": f"left_{name}", **at}]
        case "type":
            typing = {"action": "type", "text": given.text, **at}
            return [typing, {"action": "key", "text": "Enter"}] if given.press_enter else [typing]
        case "drag_and_drop":
            ends = {
                "start_coordinate": [given.start_x, given.start_y],
                "coordinate": [given.end_x, given.end_y],
            }
            return [{"action": "left_click_drag", **ends}]
        case "wait":
            return [{"action": "wait", "duration": given.seconds}]
        case "press_key" | "hotkey":
            return [{"action": "key", "text": given.key or "+".join(given.keys) or None}]
        case "scroll":
            notches = max(1, round(given.magnitude_in_pixels / _NOTCH_PIXELS))
            return [{"action": "scroll", "scroll_direction": given.direction, "scroll_amount": notches, **at}]
        case "take_screenshot":
            return [{"action": "screenshot"}]
        case "navigate" | "go_back" | "go_forward":
            return [
                {"action": "navigate", "url": given.url if name == "navigate" else name.removeprefix("go_")}
            ]
    return [{"action": name, **at}]
