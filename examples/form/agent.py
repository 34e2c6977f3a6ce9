"""An agent that fills the form as a person would, with the mouse and the keyboard."""

import re

from hud import Run
from hud.agents import Agent
from hud.capabilities import CDPClient


class FormFiller(Agent):
    async def __call__(self, run: Run) -> None:
        ((guests, name, place),) = re.findall(r'for (\d+) in the name "(.+)", (.+)\.', run.prompt_text)
        page = await run.client.open("browser")
        for field, text in {"name": name, "guests": guests}.items():
            await click(page, f"[name={field}]")
            await page.send("Input.insertText", {"text": text})
        if place == "on the terrace":
            await click(page, "[name=terrace]")
        with page.events("Page.loadEventFired") as loads:
            await click(page, "button")
            await anext(loads)
        run.trace.content = "Booked."


async def click(page: CDPClient, selector: str) -> None:
    root = (await page.send("DOM.getDocument"))["root"]
    node = await page.send("DOM.querySelector", {"nodeId": root["nodeId"], "selector": selector})
    left, top, _, _, right, bottom, _, _ = (await page.send("DOM.getBoxModel", node))["model"]["border"]
    centre = {"x": (left + right) / 2, "y": (top + bottom) / 2, "button": "left", "clickCount": 1}
    for kind in ("mousePressed", "mouseReleased"):
        await page.send("Input.dispatchMouseEvent", {"type": kind, **centre})
