"""A browser's window on a desktop, driven through the screen."""

import pytest

from hud import Environment, LocalRuntime
from hud.protocol.errors import DaemonError
from tests.capabilities.browsers import chromium, echo_site
from tests.capabilities.desktops import require_desktop

# It has nothing that Chromium counts as content, so by default it would take no input for half a second.
EMPTY_FORM = "<textarea style='width: 95vw; height: 95vh'></textarea>"


async def test_a_page_that_has_just_loaded_misses_no_click_or_key():
    text = "Grüße: " + "".join(map(chr, range(0x4E00, 0x4E18)))
    chromium()
    require_desktop()
    env = Environment("web")
    env.desktop((800, 600))
    browser = env.browser(headless=False, size=(800, 600))

    @env.template()
    async def write():
        yield "Type."
        typed = await browser.evaluate("document.querySelector('textarea').value")
        yield {"score": typed == text, "content": typed}

    async def type_it(run):
        screen = await run.client.open("screen")
        # Here, so that the click follows at once, and twice, since a first load is too slow for that.
        for url in (site(EMPTY_FORM), site("Another page"), site(EMPTY_FORM)):
            await browser.goto(url)
        await screen.click(400, 400)
        await screen.type(text)

    with echo_site() as site:
        [run] = (await write().run(type_it, LocalRuntime(env))).runs
    assert (run.error, run.grade.content, run.reward) == (None, text, 1)


async def test_a_window_with_no_screen_says_how_to_get_one(monkeypatch):
    chromium()
    monkeypatch.delenv("DISPLAY", raising=False)
    env = Environment("web")
    env.browser(headless=False)
    with pytest.raises(DaemonError, match=r"declare env\.desktop\(\) before it"):
        await env.start()
    await env.stop()
