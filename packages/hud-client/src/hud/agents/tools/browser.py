"""A browser for a model. It reads a page as text, so it needs no vision, and acts by reference or point."""

import asyncio
import base64
import io
import re
from contextlib import nullcontext, suppress
from typing import Any, Literal, TypeAlias

from PIL import Image

from hud._async.tasks import cancel_and_join
from hud.agents.blocks import image_of
from hud.agents.prompt import ImageContent
from hud.agents.tools.browser_actions import Action
from hud.agents.tools.computer import CLICKS, DIRECTIONS
from hud.agents.tools.long_pages import Line, matches_in, part_of
from hud.agents.tools.outline import Outline
from hud.agents.tools.page_input import PageInput
from hud.agents.tools.questions import answer, asking, key_of
from hud.agents.tools.tabs import ASKS_FOR_FILE, Tabs
from hud.agents.tools.tool import Output, Tool, ToolError, failed, parse, required, tool
from hud.agents.tools.uploads import Uploads
from hud.agents.types import ToolAgentConfig
from hud.clients.cdp import CDPError
from hud.clients.client import HudClient
from hud.clients.errors import ConnectionLostError, TunnelError
from hud.clients.rfb.client import Point
from hud.clients.rfb.pictures import fit

# What follows an action: the page as text, a screenshot, or nothing.
View: TypeAlias = Literal["read_page", "screenshot"] | None


_NOTCH_PIXELS = 100
_COMMAND_SECONDS = 60
_CHOOSER_SECONDS = 3
_POLL_SECONDS = 0.03
_LOOKS = ("read_page", "get_page_text", "find", "screenshot")
# The share of a result that is left for its notes and its list of tabs.
_HEADROOM = 0.1
_OPEN_MENU = (
    "Nothing was clicked: a menu is open, and its list takes no clicks. To choose an option, type its label "
    "or press the arrow keys, and then press Enter. Escape closes the menu."
)
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(/|$))", re.IGNORECASE)
_IS_LOCAL = re.compile(r"localhost\b|\d+\.\d+\.\d+\.\d+|\[|[\w-]+(:\d+)?(/|$)")


class Browser:
    """The browser tool of one run.

    With a `grid`, coordinates run from 0 to it along both sides. An output's `data` has the `tabs`, and
    the ids of those that the action `opened`.
    """

    def __init__(
        self, tabs: Tabs, config: ToolAgentConfig, view: View, grid: int | None, files: list[str]
    ) -> None:
        self._tabs, self._config, self._view, self._grid = tabs, config, view, grid
        self._outline = Outline(tabs)
        self._input = PageInput(tabs)
        self._uploads = Uploads(tabs, files)
        self._has_just_answered = False

    @classmethod
    async def open(
        cls, client: HudClient, name: str, config: ToolAgentConfig, view: View, grid: int | None = None
    ) -> "Browser":
        seconds = min(config.tool_timeout_seconds or _COMMAND_SECONDS, _COMMAND_SECONDS)
        # No screenshot can be taken while a dialog is open.
        tabs = Tabs(client, name, seconds, leaves_questions=view != "screenshot")
        await tabs.connect()
        files = next(it.params.get("files", []) for it in client.manifest.bindings if it.name == name)
        return cls(tabs, config, view, grid, files)

    def tool(self, **fields: Any) -> Tool:
        return tool("browser", Action, self.act, sequence="browser", close=self.close, **fields)

    async def close(self) -> None:
        await self._tabs.disconnect()

    async def act(self, given: Action) -> Output:
        tabs = self._tabs
        tabs.notes.clear()
        try:
            try:
                await tabs.connect()
                async with tabs.watching():
                    return await self._act_until_asked(given)
            except (ConnectionLostError, TunnelError):
                raise
            except (ConnectionError, CDPError) as error:
                if isinstance(error, CDPError) and "session" not in error.message.lower():
                    raise
                # A tab may have closed, which is no failure. If it was the browser, this raises.
                await tabs.connect()
                async with tabs.watching():
                    tabs.notes.append("A tab has closed.")
                    return await self._finish(Output())
        except CDPError as error:
            return failed(f"The browser refused: {error.message}")
        except TimeoutError:
            # A page that spins is the model's to deal with, but only a browser that still answers has one.
            await tabs.inventory()
            with suppress(CDPError, TimeoutError):
                await tabs.send("Runtime.terminateExecution")
                await tabs.send("Page.stopLoading")
            return failed("The page did not respond in time, and was stopped.")

    async def _act_until_asked(self, given: Action) -> Output:
        """A `prompt()` stops the page, and so the action that led to it."""
        tabs, is_answer = self._tabs, self._tabs.question.done()
        has_answered, self._has_just_answered = self._has_just_answered, is_answer and given.action == "type"
        if has_answered and key_of(given) == "enter":  # It would press the button again, or answer another.
            return Output(
                "That Enter was left out, since `type` had sent the answer already.", data=await self._news()
            )
        if is_answer:
            await answer(tabs, given)
        acting = asyncio.create_task(self._after_answer() if is_answer else self._act(given))
        either: list[asyncio.Future[Any]] = [acting, tabs.question]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_join(acting)
        if not tabs.question.done():
            return acting.result()
        text = "\n".join([*tabs.notes, asking(tabs.question.result())])
        return Output(text, data=await self._news())

    async def _news(self) -> dict[str, Any]:
        """An output's `data`, without a look at the page."""
        return {"tabs": await self._tabs.inventory(), "opened": []}

    async def _after_answer(self) -> Output:
        await self._tabs.settle()
        return await self._finish(Output())

    async def _act(self, given: Action) -> Output:
        tabs = self._tabs
        if given.tab_id and given.action != "close_tab":
            await tabs.switch(given.tab_id)
        if given.action in _LOOKS:
            return await self._finish(await self._look(given))
        if given.action not in ("wait", "list_tabs"):
            await tabs.bring_forward()
        path: list[Point] = []
        if given.action == "left_click_drag":
            path.append(
                await self._on_page(required(given.start_coordinate, "start_coordinate", given.action))
            )
        if given.ref and given.action not in ("form_input", "file_upload"):
            node, is_aimed = await self._outline.node(given.ref), given.action in (*CLICKS, "hover", "type")
            path.append(await (self._aim(node) if is_aimed else self._input.centre(node)))
        elif given.coordinate:
            if given.action in CLICKS and await self._input.has_open_menu():
                raise ToolError(_OPEN_MENU)
            path.append(await self._on_page(given.coordinate))
        width, height = await self._viewport() if path or given.action == "scroll" else (1, 1)
        if given.action == "scroll" and not path:
            path.append((width / 2, height / 2))
        may_choose = given.action in (*CLICKS, "key", "file_upload") and self._view != "screenshot"
        async with tabs.catching_choosers() if may_choose else nullcontext():
            await self._perform(given, path)
            await tabs.settle()
        return await self._finish(Output(points=[[x / width, y / height] for x, y in path]))

    async def _perform(self, given: Action, path: list[Point]) -> None:
        action, tabs, page = given.action, self._tabs, self._input
        if action in (*CLICKS, "hover", "scroll_to", "left_click_drag") and len(path) <= (
            action == "left_click_drag"
        ):
            raise ToolError(f"{action} needs `ref` or `coordinate`.")
        match action:
            case "navigate":
                await self._navigate(required(given.url, "url", action).strip())
            case "hover":
                await page.move(path[0])
            case "left_click_drag":
                await page.drag(*path)
            case "form_input":
                value = required(given.text if given.value is None else given.value, "value", action)
                await page.set_value(await self._outline.node(required(given.ref, "ref", action)), str(value))
            case "file_upload":
                await self._upload(given)
            case "type":
                text = required(given.text, "text", action)
                if path:
                    await page.click(path[0], "left", 1, None)
                await page.type(text)
            case "key":
                for _ in range(given.repeat):
                    await page.press(required(given.text, "text", action))
            case "scroll":
                dx, dy = DIRECTIONS[required(given.scroll_direction, "scroll_direction", action)]
                pixels = given.scroll_amount * _NOTCH_PIXELS
                await page.scroll(path[0], dx * pixels, dy * pixels)
            case "wait":
                await asyncio.sleep(given.duration)
            case "new_tab":
                await tabs.open()
                if given.url:
                    await self._navigate(given.url.strip())
            case "switch_tab":
                required(given.tab_id, "tab_id", action)
            case "close_tab":
                await tabs.close(required(given.tab_id, "tab_id", action))
            case _ if action in CLICKS:
                await page.click(path[0], *CLICKS[action], given.text)

    async def _aim(self, node: int) -> Point:
        return await self._input.aim(node, is_control=node in self._outline.controls)

    async def _upload(self, given: Action) -> None:
        tabs, paths = self._tabs, required(given.paths, "paths", given.action)
        if given.ref:
            tabs.chooser = node = await self._outline.node(given.ref)
            if not await self._uploads.is_input(node):
                await self._input.click(await self._aim(node), "left", 1, None)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHOOSER_SECONDS):
                        while tabs.chooser == node:
                            await asyncio.sleep(_POLL_SECONDS)
                tabs.notes[:] = [it for it in tabs.notes if it != ASKS_FOR_FILE]
        await self._uploads.give(tabs.chooser, paths, None if given.value is None else str(given.value))

    async def _navigate(self, url: str) -> None:
        if url == "reload":
            await self._tabs.send("Page.reload")
        elif url in ("back", "forward"):
            history = await self._tabs.send("Page.getNavigationHistory")
            if (
                not 0
                <= (position := history["currentIndex"] + (-1 if url == "back" else 1))
                < len(history["entries"])
            ):
                raise ToolError(f"There is no page to go {url} to.")
            await self._tabs.send("Page.navigateToHistoryEntry", entryId=history["entries"][position]["id"])
        else:
            if not _HAS_SCHEME.match(url):
                url = ("http://" if _IS_LOCAL.match(url) else "https://") + url
            # `javascript:` could write what a grader reads, and `chrome:` could end the run ungraded.
            if not url.lower().startswith(("http:", "https:", "file:")) and url != "about:blank":
                raise ToolError("Only http, https and file URLs can be opened.")
            reply = await self._tabs.send("Page.navigate", url=url)
            if reply.get("errorText") and not reply.get("isDownload"):
                raise ToolError(f"{url} could not be loaded: {reply['errorText']}")

    async def _look(self, given: Action) -> Output:
        if given.action == "screenshot":
            return Output(images=[await self._screenshot()])
        if given.action == "find":
            return Output(matches_in(await self._outline.read(), required(given.text, "text", "find")))
        room = int(self._config.max_tool_result_chars * (1 - _HEADROOM))
        if given.action == "get_page_text":
            text = str(await self._tabs.evaluate("document.body?.innerText") or "")
            if self._view is None:  # A provider's own tool has no `part`.
                return Output(text or "(The page is empty.)")
            lines = list(map(Line, text.split("\n")))
        else:
            controls_only = given.filter == "interactive"
            lines = await self._outline.read(given.ref, controls_only=controls_only, depth=given.depth)
        advice = "Ask for another `part`, or use `find`." if self._view else "Scroll to read another."
        return Output(part_of(lines, given.part, room, advice))

    async def _finish(self, output: Output) -> Output:
        tabs = await self._tabs.inventory()
        # A model that sees only screenshots has no way to choose a tab.
        if self._view == "screenshot" and tabs and self._tabs.is_new(tabs[-1]["tab_id"]):
            await self._tabs.switch(tabs[-1]["tab_id"])
            tabs = await self._tabs.inventory()
        await self._tabs.bring_forward()
        while self._tabs.downloaded:
            name, size = self._tabs.downloaded.pop(0)
            with suppress(CDPError):  # The page is on its way to another.
                name = await self._uploads.saved_name(name)
            self._tabs.notes.append(f"A download has ended, with {size} bytes: {name!r:.200}")
        if self._view and not (output.text or output.images):
            try:
                view = await self._look(parse(Action, {"action": self._view}))
                output.text, output.images = view.text, view.images
            except CDPError as error:  # The action itself has worked.
                output.text = f"The page can't be shown yet: {error.message}"
        headings = [
            f"Tab {tab['tab_id']}{' (active)' if tab['active'] else ''}: "
            f"{tab['title']:.200} <{tab['url']:.500}>"
            for tab in (tabs if self._view == "read_page" else ())
        ]
        output.text = "\n".join(filter(None, [*self._tabs.notes, *headings, output.text]))
        opened = [tab["tab_id"] for tab in tabs if self._tabs.is_new(tab["tab_id"])]
        output.data = {"tabs": tabs, "opened": opened}
        return output

    async def _screenshot(self) -> ImageContent:
        size, encoding = (
            fit(await self._viewport(), self._config.screenshot_size),
            self._config.screenshot_encoding,
        )
        data = (await self._tabs.send("Page.captureScreenshot"))["data"]
        picture = Image.open(io.BytesIO(base64.b64decode(data)))
        if picture.size == size and encoding.mime_type == "image/png":
            return ImageContent(data=data, mimeType="image/png")
        file, kind = io.BytesIO(), encoding.mime_type.removeprefix("image/")
        await asyncio.to_thread(
            lambda: picture.convert("RGB").resize(size).save(file, kind, quality=encoding.quality)
        )
        return image_of(file.getvalue(), encoding.mime_type)

    async def _viewport(self) -> tuple[int, int]:
        match await self._tabs.evaluate("[innerWidth, innerHeight]"):
            case [int(width), int(height)] if width > 0 and height > 0:
                return width, height
        raise ToolError("The page has no size yet.")

    async def _on_page(self, point: list[float]) -> Point:
        (x, y), viewport = point, await self._viewport()
        width, height = (
            (self._grid, self._grid) if self._grid else fit(viewport, self._config.screenshot_size)
        )
        if not (0 <= x < width and 0 <= y < height):
            raise ToolError(f"({x:g}, {y:g}) is outside the page, which is {width}x{height}.")
        return x * viewport[0] / width, y * viewport[1] / height


async def browser_tools(client: HudClient, name: str, config: ToolAgentConfig) -> list[Tool]:
    """Make the function tool for a CDP capability."""
    return [(await Browser.open(client, name, config, "read_page")).tool()]
