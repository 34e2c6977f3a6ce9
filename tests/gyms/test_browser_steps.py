"""The built-in setups and evaluations of hud-browser, on a Chromium of this machine."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from hud import Task
from hud._cdp import Debugger
from hud.environment.browser import PageError
from hud.environment.browser.chromium import connected
from hud.eval.kinds.web_gym.calls import built_in, check_row
from hud.eval.kinds.web_gym.page import Page
from hud.eval.kinds.web_gym.steps import EVALUATIONS, SETUPS
from hud.protocol.errors import DaemonError
from hud.protocol.gym import Call, GymRow
from hud.types import CustomGym
from tests.capabilities.browsers import echo_site, served, value

pytestmark = pytest.mark.anyio

PAGE = """<!doctype html><title>My cart</title>
<h1 class="big">Your <b>cart</b>&nbsp;has
   2 hats</h1>
<p>Tom &amp; Jerry's "naïve" 帽子</p>
<ul><li>red<li>blue</ul>
<p id="later" hidden>Thank you</p><p id="ghost" style="visibility: hidden">Boo</p>
<input id="name" value="old"><select id="size"><option>small<option selected>large</select>
<button onclick="document.body.append('Button pressed')">Go</button>
<!-- From a comment --><!-- From the next --><p hidden>In two<!-- From a nested one --> parts</p>
<a href="javascript:alert('From a link')">Help</a>
<template>From a template</template><style>/* From a style */</style>
<script>const message = "Order placed"; document.querySelector("#name").value = "typed"</script>"""


@contextlib.asynccontextmanager
async def browser():
    async with served() as world:
        port = urlsplit(world.env.capability("browser").url).port

        async def dial():
            return socket.create_connection(("127.0.0.1", port))

        debugger = Debugger(f"http://127.0.0.1:{port}", dial)
        async with connected(debugger, graded="front", has_window=True, death=DaemonError) as chromium:
            page = Page(chromium)

            async def set_up(name, *args):
                await built_in(Call(function=name, args=args), SETUPS).run(page, None)

            async def score(name, *args, answer=None):
                return await built_in(Call(function=name, args=args), EVALUATIONS).run(page, answer)

            agent = await world.client.open("browser")
            yield SimpleNamespace(chromium=chromium, page=page, set_up=set_up, score=score, agent=agent)


async def assert_scores(it, cases):
    assert [(call, await it.score(*call)) for call, _ in cases] == cases


async def test_what_each_evaluation_finds_in_a_page():
    async with browser() as it:
        await it.set_up("load_html_content", PAGE)
        await assert_scores(
            it,
            [
                (("page_contains", "Your cart has 2 hats"), 1),
                (("page_contains", '<h1 class="big">'), 1),
                (("page_contains", 'Tom & Jerry\'s "naïve" 帽子'), 1),
                (("page_contains", ["red", "<li>blue"]), 1),
                (("page_contains", ["red", "green"]), 0),
                (("page_contains", "red", "green"), 0),
                (("page_contains", "YOUR CART"), 0),
                (("page_contains", "Order placed"), 0),
                (("page_contains", "Button pressed"), 0),
                (("page_contains", "From a template"), 0),
                (("page_contains", "From a style"), 0),
                (("page_contains", "From a comment"), 0),
                (("page_contains", "From the next"), 0),
                (("page_contains", "From a nested one"), 0),
                (("page_contains", "From a link"), 0),
                (("page_contains", "In two parts"), 1),
                (("element_exists", 'h1[class="big"] > b'), 1),
                (("element_exists", "#receipt"), 0),
                (("text_matches", "h1", r"has \d hats$"), 1),
                (("text_matches", "li", "^blue$"), 1),
                (("text_matches", "li", "green"), 0),
                (("text_matches", "title", "^My cart$"), 1),
                (("text_matches", "#name", "^typed$"), 1),
                (("text_matches", "#size", "small"), 0),
                (("text_matches", "#size", "large"), 1),
                (("text_matches", "#later", "Thank you"), 0),
                (("text_matches", "#ghost", ".*"), 0),
                (("text_matches", "#receipt", ".*"), 0),
                (("url_contains", "Order"), 0),
                (("javascript", "document.querySelectorAll('li').length == 2"), 1),
                (("javascript", "Promise.resolve(0.25)"), 0.25),
                (("javascript", "document.querySelector('#receipt')?.hidden"), 0),
            ],
        )
        await value(it.agent, "document.querySelector('button').click()")
        assert await it.score("page_contains", "Button pressed") == 1
        assert await it.score("response_includes", ["Paris", "rome"], answer="paris and Rome") == 1
        assert await it.score("response_includes", ["Paris", "Oslo"], answer="Paris") == 0
        assert await it.score("response_includes", "None", answer=None) == 0


async def test_urls_cookies_and_tabs():
    with echo_site() as site:
        async with browser() as it:
            await it.set_up("goto", site())
            origin = site().removesuffix("/")
            await assert_scores(it, [(("url_match", origin), 1), (("url_match", f"{origin}/cart"), 0)])
            await it.set_up("goto", f"{site('café')}?item=1")
            await assert_scores(
                it,
                [
                    (("url_contains", "/café?"), 1),
                    (("url_contains", "caf%C3%A9"), 1),
                    (("url_contains", "checkout"), 0),
                    (("url_match", f"{origin}/café?item=1"), 1),
                    (("url_match", f"{origin}/"), 0),
                    (("url_match", rf"{origin}/\w+\?item=\d"), 1),
                    (("url_match", r"item=\d$"), 1),
                    (("url_match", r"item=\d\d"), 0),
                    (("cookie_exists", "session"), 0),
                ],
            )
            await it.agent.send(
                "Network.setCookie", {"name": "session", "value": "1", "url": origin, "httpOnly": True}
            )
            await assert_scores(
                it, [(("cookie_exists", "session"), 1), (("cookie_exists", ["session", "b"]), 0)]
            )

            new = await it.agent.send("Target.createTarget", {"url": site("In front")})
            await it.agent.send("Target.createTarget", {"url": site("Behind"), "background": True})
            await it.chromium.settle()
            await assert_scores(it, [(("page_contains", "In front"), 1), (("page_contains", "Behind"), 0)])
            await it.agent.send("Page.bringToFront")
            await it.chromium.settle()
            assert await it.score("url_contains", "item=1") == 1
            await it.agent.send("Target.closeTarget", new)


async def test_loaded_html_has_cookies_and_storage_and_survives_a_reload():
    async with browser() as it:
        await it.set_up("load_html_content", "<p>" + "é" * 3_000_000 + "<p id=end>")
        await it.set_up("javascript", "document.cookie = 'seen=1'; localStorage.count = 1")
        with it.agent.events("Page.loadEventFired") as loads:
            await it.agent.send("Page.reload")
            await anext(loads)
        cases = [
            ("cookie_exists", "seen"),
            ("javascript", "localStorage.count == 1"),
            ("element_exists", "#end"),
        ]
        await assert_scores(it, [(call, 1) for call in cases])


async def test_what_is_broken_is_an_error_and_not_a_0():
    async with browser() as it:
        for call, complaint in [
            (("element_exists", "p[["), "not a valid selector"),
            (("text_matches", "p:has-text('x')", "x"), "not a valid selector"),
            (("javascript", "1 +"), "SyntaxError"),
        ]:
            with pytest.raises(PageError, match=complaint):
                await built_in(Call(function=call[0], args=call[1:]), EVALUATIONS).check(it.page)
            with pytest.raises(PageError, match=complaint):
                await it.score(*call)
        with pytest.raises(PageError, match="nothing is not defined"):
            await it.score("javascript", "nothing.here")
        for expression in ["'false'", "document.querySelectorAll('p')", "() => false", "3", "NaN"]:
            with pytest.raises(PageError, match="must give true, false or a number from 0 to 1"):
                await it.score("javascript", expression)
        with socket.socket() as closed, pytest.raises(PageError, match="ERR_CONNECTION_REFUSED"):
            closed.bind(("127.0.0.1", 0))
            await it.set_up("goto", f"http://127.0.0.1:{closed.getsockname()[1]}/")


class StatusOfPath(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(int(self.path[1:]) if self.path[1:].isdigit() else 204)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>A page")

    def log_message(self, *args):
        pass


async def test_a_start_page_that_the_app_failed_to_serve_is_an_error(caplog):
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusOfPath) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            async with browser() as it:
                for status in (500, 503):
                    with pytest.raises(PageError, match=f"/{status} answered with HTTP status {status}"):
                        await it.set_up("goto", f"{site}/{status}")
                for status in (200, 403, 404):
                    await it.set_up("goto", f"{site}/{status}")
                    assert await it.score("page_contains", "A page") == 1
        finally:
            server.shutdown()
            thread.join()
    assert "HTTP status 404" in caplog.text and "HTTP status 403" not in caplog.text


def check(**fields):
    check_row(GymRow.model_validate(Task(prompt="Go.", gym="hud-browser", **fields).args))


APP = CustomGym(location="local", image_or_build_context="app")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"evaluate": ("page_has", "x")}, "did you mean"),
        ({"evaluate": ("page_contain", "x"), "services": [APP]}, "did you mean 'page_contains'"),
        ({"setup": ("page_contains", "x"), "services": [APP]}, "is not a setup"),
        ({"setup": ("goto", "localhost:5000")}, "needs a scheme"),
        ({"evaluate": "page_contains"}, "page_contains takes text"),
        ({"evaluate": ("page_contains", " ")}, "expected some text"),
        ({"evaluate": ("page_contains", [])}, "expected some text"),
        ({"evaluate": ("response_includes", ["a", ""])}, "expected some text"),
        ({"evaluate": ("url_contains", "")}, "expected a part of a URL"),
        ({"evaluate": ("text_matches", "h1")}, "takes selector and pattern"),
        ({"evaluate": ("text_matches", "h1", "(")}, "not a regular expression"),
        ({"services": [APP, CustomGym("remote", "app")], "evaluate": ("url_contains", "x")}, "same location"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        check(**fields)


async def test_page_contains_sees_into_components_and_frames_but_not_their_scripts():
    page = """<noscript>Without scripts</noscript><div id=host></div>
    <iframe srcdoc="<p>In a frame<script>'Frame source'</script>"></iframe>
    <script>
    host.attachShadow({mode: "open"}).innerHTML = "Order <b>placed</b><style>/* Its style */</style><p>";
    host.shadowRoot.querySelector("p").attachShadow({mode: "open"}).innerHTML = "Nested";
    </script>"""
    async with browser() as it:
        await it.set_up("load_html_content", page)
        seen = [(("page_contains", text), 1) for text in ("Order placed", "Nested", "In a frame")]
        unseen = [(("page_contains", text), 0) for text in ("Its style", "Frame source", "Without scripts")]
        await assert_scores(it, seen + unseen)


async def test_a_space_that_a_form_sent_is_found_in_the_url():
    async with browser() as it:
        await it.set_up("load_html_content", "<form><input name=q value='red hat'><input name=l value=c++>")
        with it.agent.events("Page.loadEventFired") as loads:
            await value(it.agent, "document.forms[0].submit()")
            await anext(loads)
        found = [(("url_contains", text), 1) for text in ("q=red hat", "q=red%20hat", "q=red+hat", "l=c++")]
        whole = ("url_match", "http://task.localhost/?q=red hat&l=c++")
        await assert_scores(it, [*found, (whole, 1), (("url_contains", "l=c "), 0)])


async def test_scripts_may_reuse_names_and_a_setup_may_end_on_any_value():
    async with browser() as it:
        await it.set_up("load_html_content", "<p>Hi<script>const found = 0</script>")
        await it.set_up("javascript", "const wanted = 'Hi'; window.app = {window}")
        check = "javascript", "const found = app.window.document.body.innerText; found == wanted // Done."
        await assert_scores(it, [(check, 1), (check, 1)])
        with pytest.raises(PageError, match="nothing is not defined"):
            await it.set_up("javascript", "nothing.here")


async def test_saved_logins_reach_the_page_that_is_shown():
    cookies = [{"name": "who", "value": "ann", "domain": "task.localhost"}]
    origins = [{"origin": "http://task.localhost", "localStorage": [{"name": "cart", "value": "hat"}]}]
    async with browser() as web:
        await web.set_up("load_storage_state", {"cookies": cookies, "origins": origins})
        await web.set_up("load_html_content", "<p>Shop")
        assert await web.score("javascript", "document.cookie + localStorage.cart == 'who=annhat'") == 1
