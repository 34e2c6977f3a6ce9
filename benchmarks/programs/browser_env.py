"""An environment that only shows a page."""

import os
from collections.abc import AsyncGenerator

from hud import Environment

env = Environment("bench")
browser = env.browser(executable=os.environ["BROWSER_PROGRAM"])


@env.template()
async def show() -> AsyncGenerator[object, object]:
    await browser.goto("data:text/html,<h1>Hello</h1>")
    yield "Look."
    yield await browser.evaluate("document.body.innerText") == "Hello"
