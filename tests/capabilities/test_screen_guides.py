"""The samples in the browser's reference, taken from its text."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from textwrap import indent

import pytest
from playwright.async_api import async_playwright

from hud import Environment, LocalRuntime
from tests.capabilities.browsers import chromium
from tests.capabilities.desktops import require_desktop
from tests.support.manual import blocks

SHOP = "<a href='data:,paid' download=receipt>Receipt</a><button onclick='fetch(`/buy`)'>Buy a hat</button>"


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/buy":
            self.server.cart.append("hat")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write((json.dumps(self.server.cart) if self.path == "/cart" else SHOP).encode())

    def log_message(self, *_):
        pass


def defined_by(source):
    names = {"Environment": Environment}
    exec(source, names)
    return names


@pytest.fixture
def browser_samples():
    chromium()
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as site:
        site.cart = []
        (thread := threading.Thread(target=site.serve_forever, args=[0.01])).start()
        samples = blocks("docs/reference/browser.md", "python")
        yield [it.replace(":8000/", f":{site.server_port}/") for it in samples]
        site.shutdown()
        thread.join()


@pytest.mark.parametrize("is_on_desktop", [False, True])
async def test_the_browsers_agent_sees_the_shop_that_its_template_grades(browser_samples, is_on_desktop):
    shop, on_desktop, look, _ = browser_samples
    if is_on_desktop:
        require_desktop()
        shop = shop.replace("browser = env.browser()\n", on_desktop)
    names = defined_by(f"{shop}\nasync def look(run):\n{indent(look, '    ')}    return page, shot")

    async def agent(run):
        page, shot = await names["look"](run)
        assert shot["data"].startswith("iVBOR")
        if is_on_desktop:
            assert (await run.client.open("screen")).width == 1280
        await page.send("Runtime.evaluate", {"expression": "document.querySelector('button').click()"})

    [run] = (await names["add_to_cart"]("hat").run(agent, LocalRuntime(names["env"]))).runs
    assert (run.error, run.reward) == (None, 1)


async def test_the_playwright_sample_leaves_downloads_to_the_grader(browser_samples):
    shop, _, _, attach = browser_samples
    names = defined_by(f"{shop}\nasync def attach(run, playwright):\n{indent(attach, '    ')}    return page")
    env, browser = names["env"], names["browser"]

    @env.template()
    async def download():
        await browser.evaluate(f'document.body.innerHTML = "{SHOP}"')
        yield "Get the receipt."
        yield [it.read_text() for it in browser.downloads.iterdir()] == ["paid"]

    async def agent(run):
        async with async_playwright() as playwright:
            await (await names["attach"](run, playwright)).click("a")

    [run] = (await download().run(agent, LocalRuntime(env))).runs
    assert (run.error, run.reward) == (None, 1)
