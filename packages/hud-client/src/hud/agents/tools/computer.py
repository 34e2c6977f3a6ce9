"""A desktop for a model. It sees the screen shrunk to `screenshot_size`, and points in that size."""

import asyncio
import io
from contextlib import ExitStack
from typing import Annotated, Any, Literal, TypeAlias

from PIL import Image
from pydantic import Field

from hud.agents.blocks import image_of
from hud.agents.prompt import ImageContent
from hud.agents.tools.tool import Arguments, Output, Tool, ToolError, required, tool
from hud.agents.types import ToolAgentConfig
from hud.clients.client import HudClient
from hud.clients.rfb import RFBClient
from hud.clients.rfb.client import Button, Point

ActionName: TypeAlias = Literal[
    "screenshot",
    "left_click",
    "right_click",
    "middle_click",
    "double_click",
    "triple_click",
    "mouse_move",
    "left_click_drag",
    "left_mouse_down",
    "left_mouse_up",
    "scroll",
    "type",
    "key",
    "hold_key",
    "wait",
    "cursor_position",
    "zoom",
]
Coordinate: TypeAlias = Annotated[list[float], Field(min_length=2, max_length=2)]
Direction: TypeAlias = Literal["up", "down", "left", "right"]

CLICKS: dict[str, tuple[Button, int]] = {
    "left_click": ("left", 1),
    "right_click": ("right", 1),
    "middle_click": ("middle", 1),
    "double_click": ("left", 2),
    "triple_click": ("left", 3),
}
DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}

_UNLIMITED = 1 << 16


class Action(Arguments):
    """Use a computer's mouse and keyboard. Each action gives a screenshot, so begin with `screenshot`."""

    action: ActionName
    coordinate: Coordinate | None = Field(None, description="[x, y] to click, move, scroll at or drag to.")
    start_coordinate: Coordinate | None = Field(None, description="left_click_drag: [x, y] to drag from.")
    text: str | None = Field(
        None, description="What to type; for `key`, keys such as Enter or ctrl+s; for a click, keys to hold."
    )
    scroll_direction: Direction | None = None
    scroll_amount: int = Field(3, ge=0, le=100, description="In notches of the wheel.")
    repeat: int = Field(1, ge=1, le=100, description="key: how many times.")
    duration: float = Field(1, ge=0, le=300, description="wait and hold_key: seconds.")
    region: list[float] | None = Field(
        None, min_length=4, max_length=4, description="zoom: [left, top, right, bottom] to enlarge."
    )


class Computer:
    """The desktop tool of one run. With a `grid`, coordinates run from 0 to it along both sides."""

    def __init__(self, rfb: RFBClient, config: ToolAgentConfig, grid: int | None = None) -> None:
        self.screen = rfb.scaled(*config.screenshot_size)
        self._encoding = config.screenshot_encoding
        self._grid = grid
        self._cursor: Point = (0, 0)
        self._pressed: ExitStack | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The screen's size, in the model's coordinates."""
        return (self._grid, self._grid) if self._grid else (self.screen.width, self.screen.height)

    def tool(self, **fields: Any) -> Tool:
        width, height = self.size
        where = f"(0, 0) is the top left of the screen, and ({width - 1}, {height - 1}) its bottom right."
        description = f"{Action.__doc__} {where}"
        return tool(
            "computer", Action, self.act_and_look, description=description, sequence="computer", **fields
        )

    async def act_and_look(self, given: Action) -> Output:
        output = await self.act(given)
        if not (output.images or output.text):
            output.images = [await self.look()]
        return output

    async def look(self) -> ImageContent:
        return image_of(*await self.screen.screenshot_png(self._encoding))

    async def act(self, given: Action, via: list[list[float]] | None = None) -> Output:
        """Perform one action. `via` has the points that a drag passes on its way."""
        is_drag = given.action == "left_click_drag"
        path = [given.start_coordinate or list(self._cursor), *(via or ())] if is_drag else []
        if is_drag or given.action == "mouse_move":
            required(given.coordinate, "coordinate", given.action)
        if given.coordinate:
            path.append(given.coordinate)
        try:
            output = await self._perform(given, [self._on_screen(*point) for point in path])
        except ValueError as error:  # The client's word for an unknown key, or the like.
            raise ToolError(str(error)) from None
        if path:
            self._cursor = path[-1][0], path[-1][1]
        elif given.action in (*CLICKS, "scroll", "left_mouse_down", "left_mouse_up"):
            path = [list(self._cursor)]
        output.points = [[x / self.size[0], y / self.size[1]] for x, y in path]
        return output

    async def _perform(self, given: Action, path: list[Point]) -> Output:
        screen, action, hold = self.screen, given.action, given.text or ()
        x, y = path[-1] if path else (None, None)
        match action:
            case "screenshot":
                return Output(images=[await self.look()])
            case "zoom":
                return Output(images=[await self._zoom(required(given.region, "region", action))])
            case "cursor_position":
                return Output(f"X={self._cursor[0]:g}, Y={self._cursor[1]:g}")
            case "mouse_move" | "left_mouse_down" | "left_mouse_up":
                await self._steer(action, path)
            case "left_click_drag":
                await screen.drag(*path, hold=hold)
            case "scroll":
                dx, dy = DIRECTIONS[required(given.scroll_direction, "scroll_direction", action)]
                await screen.scroll(x, y, dx=dx * given.scroll_amount, dy=dy * given.scroll_amount, hold=hold)
            case "type":
                text = required(given.text, "text", action)
                if path:
                    await screen.click(x, y)
                await screen.type(text)
            case "key":
                for _ in range(given.repeat):
                    await screen.press(required(given.text, "text", action))
            case "hold_key":
                with screen.conn.keyboard.hold(required(given.text, "text", action)):
                    await screen.drain()
                    await asyncio.sleep(given.duration)
                await screen.drain()
            case "wait":
                await asyncio.sleep(given.duration)
            case _:
                await screen.click(x, y, *CLICKS[action], hold=hold)
        return Output()

    async def _steer(self, action: str, path: list[Point]) -> None:
        """Move, press or release the mouse itself, which keeps a button down from one call to the next."""
        mouse = self.screen.conn.mouse
        for x, y in path:
            if self._pressed:
                await self.screen.move(int(x), int(y))
            else:
                mouse.move(int(x), int(y))
        if action == "left_mouse_down" and self._pressed is None:
            self._pressed = ExitStack()
            self._pressed.enter_context(mouse.hold())
        elif action == "left_mouse_up" and self._pressed is not None:
            self._pressed.close()
            self._pressed = None
        await self.screen.drain()

    async def _zoom(self, region: list[float]) -> ImageContent:
        """Enlarge a region of the full-size screen, which has the detail that a screenshot lost."""
        (left, top, right, bottom), (width, height) = region, self.size
        if not (0 <= left <= right - 1 <= width - 1 and 0 <= top <= bottom - 1 <= height - 1):
            raise ToolError(f"{region} is not a region of the screen, which is {width}x{height}.")
        frame = Image.fromarray(await self.screen.scaled(_UNLIMITED, _UNLIMITED).frame())
        across, down = frame.width / width, frame.height / height
        box = left * across, top * down, min(right * across, frame.width), min(bottom * down, frame.height)
        sides = box[2] - box[0], box[3] - box[1]
        scale = min(self.screen.width / sides[0], self.screen.height / sides[1])
        size = max(1, round(sides[0] * scale)), max(1, round(sides[1] * scale))
        file, kind = io.BytesIO(), self._encoding.mime_type.removeprefix("image/")
        await asyncio.to_thread(
            lambda: frame.resize(size, box=box).save(file, kind, quality=self._encoding.quality)
        )
        return image_of(file.getvalue(), self._encoding.mime_type)

    def _on_screen(self, x: float, y: float) -> Point:
        width, height = self.size
        if not (0 <= x < width and 0 <= y < height):
            raise ToolError(f"({x:g}, {y:g}) is outside the screen, which is {width}x{height}.")
        return x * self.screen.width / width, y * self.screen.height / height


async def computer_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make the function tool for a VNC capability."""
    return [Computer(await client.open(name), config).tool()]
