"""A model's actions on real pages."""

import base64
import io
import re

import anthropic
import pytest
from PIL import Image

from hud.agents import ClaudeAgent, FakeAgent
from hud.agents.fake import call
from hud.clients.cdp import CDPClient
from tests.agents.providers import (
    CLAUDE_TOOLSETS,
    GEMINI_NATIVE,
    act,
    asking,
    play,
    results,
    tool_steps,
    turns,
)
from tests.capabilities.browsers import browser_env, chromium, echo_site, main_process, served
from tests.support.models import KEY, Call
from tests.support.models.messages import MessagesServer


@pytest.fixture
def page():
    with echo_site() as url_of:
        yield url_of


def browser(action, **fields):
    return call("browser", action=action, **fields)


def on(label, action, **fields):
    """A turn that acts on the element with this label, as the model last saw it."""

    def turn(run):
        refs = re.findall(rf'"{label}".*\[(ref_\d+)]', "\n".join(results(run)))
        return browser(action, ref=refs[-1], **fields)

    return turn


async def test_reading_and_filling_in_a_page(page):
    html = """<title>Order</title><h1>Menu</h1><p hidden>Secret</p>
        <input aria-label=Note value=old onkeydown="keys += event.key"><script>keys = ""</script>
        <select aria-label=Size onchange="document.title = value"><option>Small<option value=l>Large</select>
        <iframe srcdoc="<button onclick='innerText = `Pressed`'>Inner</button>"></iframe>
        <div style="height: 3000px"></div>
        <button onclick="confirm('Sure?') && fetch('/').then(() => innerText = 'Sent')">Send</button>"""
    script = [
        browser("navigate", url=page(html).removeprefix("http://")),
        on("Note", "left_click"),
        [browser("key", text="ctrl+a Backspace"), browser("type", text="Né 1!")],
        on("Size", "form_input", value="Large"),
        on("Size", "form_input", value="Huge"),
        on("Inner", "left_click"),
        on("Send", "left_click"),
        browser("read_page", filter="interactive"),
        browser("get_page_text"),
    ]
    async with served() as place:
        first, _, _, typed, chosen, refused, inner, sent, controls, text = results(
            await act(FakeAgent(script), place)
        )
        assert await place.browser.evaluate("keys") == "ControlaBackspaceN 1!"

    assert first.startswith("Tab 1 (active): Order <http://127.0.0.1:")
    assert 'heading "Menu"' in first and '"Secret"' not in first
    assert 'textbox "Note" value="Né 1!" focused' in typed
    assert chosen.startswith("Tab 1 (active): l <")
    assert refused == "The options are: Small, Large"
    assert 'button "Pressed"' in inner
    assert sent.startswith("A dialog was accepted: confirm('Sure?')") and 'button "Sent"' in sent
    assert 'heading "' not in controls and 'textbox "Note"' in controls
    assert "\nMenu\n" in text


async def test_a_row_of_a_long_table_is_found_with_its_link_and_the_page_is_read_in_parts(page):
    html = """<table><thead><tr><th>Name<th>Link</thead><tbody></table><script>
        for (let n = 1; n <= 600; n++) document.querySelector("tbody").insertRow().innerHTML =
            `<td>Order ${n} is here</td><td><a href="/orders/${n}">Open</a></td>`</script>"""
    script = [
        browser("navigate", url=page(html)),
        browser("find", text="order 300"),
        on("Open", "scroll_to"),
        *(browser("read_page", part=number) for number in range(1, 6)),
    ]
    async with served() as place:
        first, found, scrolled, *parts = results(await act(FakeAgent(script), place))
    assert '"/orders/1"' in first and '"/orders/300"' not in first and "This is part 1 of" in first
    assert re.findall(r'link "Open" href="(.*?)"', found) == ["/orders/300"]
    assert '"/orders/300"' in scrolled
    assert re.findall(r'"/orders/(\d+)"', "".join(parts)) == [str(it) for it in range(1, 601)]
    assert all(it.split("\n")[1].lstrip().startswith("row") for it in parts[1:3])
    assert parts[-1].startswith("There is no part 5")


async def test_what_takes_clicks_has_a_reference_even_without_text(page):
    html = """<style>div { width: 20px; height: 20px }</style><script>hit = []</script>
        <div id=close onclick="hit.push(id)"></div><div></div><a href=#x><div id=inner></div>Link</a>
        <div id=star aria-hidden=true style="cursor: pointer"><div></div></div><h1>Last</h1>
        <script>document.onclick = event => event.target.closest("#star") && hit.push("star")</script>"""
    script = [browser("navigate", url=page(html)), on("close", "left_click"), on("star", "left_click")]
    async with served() as place:
        first, *_ = results(await act(FakeAgent(script), place))
        assert await place.browser.evaluate("hit") == ["close", "star"]
    assert first.count("clickable") == 2 and first.index('"star"') < first.index('"Last"')


async def test_a_click_by_reference_reaches_its_element_or_says_that_it_may_not(page):
    html = """<style>p, p + *, nav b { height: 60px; margin: 0; display: block } nav b { display: none }
        nav:hover b { display: block }</style><script>hit = []</script><nav>Menu<b>More</b></nav>
        <p onclick="hit.push(id)" id=save></p><p onclick="hit.push(id)" id=delete></p>
        <center id=card onclick="hit.push(event.target.id)"><button id=inner>In</button></center>
        <button>Under</button><i style="position: absolute; left: 0; width: 99px; height: 99px"></i>"""
    script = [browser("navigate", url=page(html)), on("Menu", "hover"), on("save", "left_click")]
    script += [on("card", "left_click"), on("Under", "left_click")]
    async with served() as place:
        *_, card, covered = results(await act(FakeAgent(script), place))
        assert await place.browser.evaluate("hit") == ["save", "card"]
    assert covered.startswith("Something else is") and card.startswith("Tab 1")


async def test_a_prompt_waits_for_the_models_answer(page):
    html = """<script>said = []</script><button onclick="said.push(prompt('Name?', 'Ann'))">Ask</button>"""
    script = [browser("navigate", url=page(html)), on("Ask", "left_click"), browser("read_page")]
    script += [browser("type", text="Zoë"), browser("key", text="Enter")]
    script += [on("Ask", "left_click"), browser("key", text="Escape")]
    script += [on("Ask", "left_click"), browser("key", text="Enter")]
    async with served() as place:
        _, asked, refused, answered, *_ = results(await act(FakeAgent(script), place))
        assert await place.browser.evaluate("said") == ["Zoë", None, "Ann"]
    assert asked.startswith("A dialog asks 'Name?', and offers 'Ann'.") and refused.startswith(
        "Nothing was done"
    )
    assert 'button "Ask"' in answered


async def test_a_download_is_reported_and_only_allowed_files_are_uploaded(page, tmp_path):
    (shown := tmp_path / "shown").mkdir()
    (shown / "cv.txt").write_text("my cv")
    (tmp_path / "secret").write_text("no")
    html = """<script>got = []
        onchange = async ({target: {files: [it]}}) => got.push([it.name, await it.text()])
        </script><a download=report.txt href="data:text/plain,figures">Get</a>
        <input type=file aria-label=Plain>
        <input type=file id=behind hidden>
        <button onclick='setTimeout(() => behind.click(), 400)'>Attach</button>
        <label for=behind role=button>Now</label>"""
    script = [
        browser("navigate", url=page(html)),
        on("Get", "left_click"),
        on("Get", "left_click"),
        on("Plain", "file_upload", paths=[str(shown / "cv.txt")]),
        on("Attach", "file_upload", paths=["report.txt"]),
        on("Now", "left_click"),
        browser("file_upload", paths=["new.csv"], value="a,b"),
        *(on("Plain", "file_upload", paths=[it]) for it in (f"{shown}/../secret", "absent", str(shown))),
    ]
    async with served(readable=[shown], isolate=False) as place:
        _, download, again, _, _, chooser, _, *refusals = results(
            await act(FakeAgent(script, max_steps=20), place)
        )
        got = await place.browser.evaluate("got")
    assert download.startswith("A download has ended, with 7 bytes: 'report.txt'")
    assert again.startswith("A download has ended, with 7 bytes: 'report (1).txt'")
    assert chooser.startswith("The page asks for a file")
    assert got == [["cv.txt", "my cv"], ["report.txt", "figures"], ["new.csv", "a,b"]]
    assert [it[:16] for it in refusals] == ["There is no file"] * 3


async def test_a_refused_action_gives_the_dialog_for_files_back_to_the_screen(monkeypatch):
    send, settings = CDPClient.send, []

    async def noting(client, method, params=None, **options):
        if method == "Page.setInterceptFileChooserDialog":
            settings.append(params["enabled"])
        return await send(client, method, params, **options)

    monkeypatch.setattr(CDPClient, "send", noting)
    async with served() as place:
        (refusal,) = results(await act(FakeAgent([browser("left_click")]), place))
    assert "needs `ref`" in refusal
    assert settings == [True, False]


async def test_points_are_scaled_from_the_screenshot_to_the_page(page):
    html = """<body style="height: 9000px"><script>
        seen = []; onmouseup = event => seen.push([event.clientX, event.clientY, event.button])</script>"""
    script = [
        browser("navigate", url=page(html)),
        browser("screenshot"),
        browser("left_click", coordinate=[320, 200]),
        browser("left_click_drag", start_coordinate=[5, 5], coordinate=[50, 60]),
        browser("scroll", scroll_direction="down", scroll_amount=2),
        browser("left_click", coordinate=[640, 0]),
    ]
    async with served() as place:
        run = await act(FakeAgent(script, screenshot_size=(640, 640)), place)
        assert await place.browser.evaluate("[seen, scrollY]") == [[[640, 400, 0], [100, 120, 0]], 200]
    _, shot, click, *_, outside = tool_steps(run)
    assert Image.open(io.BytesIO(base64.b64decode(shot.result.content[-1].data))).size == (640, 400)
    assert click.extra["points"] == [[0.5, 0.5]]
    assert "outside the page, which is 640x400" in outside.result.text


async def test_tabs_history_and_stale_references(page):
    other = page("<title>Other</title><button onclick=window.close()>Leave</button>")
    script = [
        browser("navigate", url=page(f"<title>First</title><a target=_blank href={other}>Open</a>")),
        on("Open", "left_click"),
        browser("switch_tab", tab_id=2),
        on("Open", "left_click"),
        on("Leave", "left_click"),
        browser("new_tab", url=page("<title>Third</title>")),
        browser("close_tab", tab_id=1),
        browser("navigate", url="back"),
        browser("close_tab", tab_id=3),
        browser("navigate", url="javascript:document.title = 'forged'"),
        browser("switch_tab", tab_id=9),
    ]
    async with served() as place:
        _, opened, switched, stale, left, _, closed, back, *mistakes = results(
            await act(FakeAgent(script), place)
        )

    def tabs(result):
        return re.findall(r"Tab (\d.*?) <", result)

    assert [tab[0] for tab in tabs(opened)] == ["1", "2"]
    assert tabs(switched) == ["1: First", "2 (active): Other"]
    assert "is not on this page" in stale
    assert tabs(left) == ["1 (active): First"]
    assert tabs(closed) == ["3 (active): Third"]
    assert tabs(back) == ["3 (active): about:blank"]
    for mistake, words in zip(mistakes, ["last tab", "Only http", "no tab '9'"], strict=True):
        assert words in mistake


@pytest.mark.parametrize("opening", ["window.open('{}')", "window.open().alert('Welcome')"])
async def test_a_dialog_in_a_tab_that_a_click_opens_is_accepted(page, opening):
    action = opening.format(page("<script>alert(`Welcome`)</script>"))
    script = [
        browser("navigate", url=page(f'<button onclick="{action}">Open</button>')),
        on("Open", "left_click"),
    ]
    async with served() as place:
        _, opened = results(await act(FakeAgent(script, tool_timeout_seconds=30), place))
    assert 'button "Open"' in opened and "Tab 2" in opened


async def test_the_tab_that_is_called_active_is_the_one_in_front(page):
    other = page("<title>Other</title>")
    script = [
        browser("navigate", url=page(f"<a target=_blank href={other}>Open</a>")),
        on("Open", "left_click"),
    ]
    async with served() as place:
        _, opened = results(await act(FakeAgent(script), place))
        states = [await tab.evaluate("document.visibilityState") for tab in await place.browser.tabs()]
    assert opened.startswith("Tab 1 (active)") and f"<{other}>" in opened
    assert states == ["visible", "hidden"]


async def test_an_option_is_chosen_by_the_label_that_the_model_sees(page):
    html = """<select aria-label=Size><option value=0>None<option value=9 hidden>1 kg<option disabled>1 kg
        <option value=2>1&nbsp;kg<option value="1 kg">2</select>"""
    choose = on("Size", "form_input", value="1 kg")
    script = [browser("navigate", url=page(html)), choose, on("2", "left_click")]
    async with served() as place:
        *_, clicked = results(await act(FakeAgent(script), place))
        assert await place.browser.evaluate("document.querySelector('select').value") == "2"
    assert "use form_input" in clicked


async def test_an_open_menu_loses_no_choice_and_lets_no_click_through(page):
    html = """<select aria-label=Size style="position: fixed; top: 0; left: 0"><option>Small<option>Medium
        <option>Large</select><input type=checkbox style="position: fixed; top: 40px; left: 10px">"""
    script = [
        browser("navigate", url=page(html)),
        on("Size", "left_click"),
        browser("left_click", coordinate=[20, 50]),
        [browser("type", text="Medium"), browser("key", text="Enter")],
        on("Size", "left_click"),
        on("Size", "form_input", value="Large"),
        browser("key", text="Tab"),
    ]
    async with served() as place:
        _, _, clicked, _, typed, *_, last = results(await act(FakeAgent(script), place))
        assert await place.browser.evaluate("document.querySelector('input').checked") is False
    assert "a menu is open" in clicked and 'value="Medium"' in typed and 'value="Large"' in last


async def test_a_field_behind_a_dialog_is_not_filled(page):
    html = """<input aria-label=Note><button onclick="box.showModal()">Ask</button>
        <dialog id=box><input aria-label=Reply></dialog>"""
    script = [
        browser("navigate", url=page(html)),
        on("Ask", "left_click"),
        on("Note", "form_input", value="a"),
        on("Reply", "form_input", value="b"),
    ]
    async with served() as place:
        *_, behind, inside = results(await act(FakeAgent(script), place))
    assert behind == "A dialog covers the field." and 'value="b"' in inside


async def test_claudes_toolset_gets_the_browsers_state(page):
    url = page("<title>One\u2028line</title>")
    script = [[Call("navigate", {"url": url}, "browser"), Call("new_tab", {}, "browser")], "done"]
    async with served() as place:
        with CLAUDE_TOOLSETS.serving(script) as (server, agent):
            await act(agent, place)
    navigated, opened = server.requests[1].body["messages"][-1]["content"]
    assert navigated["content"][-1]["tabs"] == [
        {"tab_id": "1", "title": "One line", "url": url, "active": True}
    ]
    (state,) = opened["content"]
    assert [tab["active"] for tab in state["tabs"]] == [False, True]
    assert state["state_changes"] == [{"type": "tab_opened", "tab_id": "2"}]


async def test_claude_hears_of_a_tab_that_its_click_opened(page):
    url = page('<a href="about:blank" target="_blank" style="position: fixed; inset: 0">Open</a>')
    click = Call("left_click", {"target": {"type": "coordinate", "x": 50, "y": 50}}, "browser")
    script = [[Call("navigate", {"url": url}, "browser"), click, Call("list_tabs", {}, "browser")], "done"]
    async with served() as place:
        with CLAUDE_TOOLSETS.serving(script) as (server, agent):
            await act(agent, place)
    states = [result["content"][-1] for result in server.requests[1].body["messages"][-1]["content"]]
    assert [it.get("state_changes") for it in states] == [None, [{"type": "tab_opened", "tab_id": "2"}], None]


async def test_gemini_is_taken_to_a_tab_that_its_click_opened(page):
    other = page("Other")
    url = page(f'<a href="{other}" target="_blank" style="position: fixed; inset: 0">Open</a>')
    script = [Call("navigate", {"url": url}), Call("click", {"x": 50, "y": 50}), "done"]
    async with served() as place:
        with GEMINI_NATIVE.serving(script) as (_, agent):
            await act(agent, place)
        states = [await tab.evaluate("document.visibilityState") for tab in await place.browser.tabs()]
    assert states == ["hidden", "visible"]


async def test_claude_on_foundry_gets_the_browser_as_a_function():
    async with served() as place:
        with MessagesServer() as server:
            async with anthropic.AsyncAnthropicFoundry(api_key=KEY, base_url=server.url) as client:
                await act(ClaudeAgent(model=CLAUDE_TOOLSETS.model, model_client=client), place)
    assert [tool.get("type") for tool in server.requests[0].body["tools"]] == [None]


@pytest.mark.slow
async def test_a_page_that_spins_is_stopped(page):
    script = [
        browser("navigate", url=page("<button onclick='for (;;);'>Spin</button>")),
        on("Spin", "left_click"),
        browser("read_page"),
    ]
    async with served() as place:
        _, stuck, after = results(await act(FakeAgent(script, tool_timeout_seconds=4), place))
    assert "did not respond" in stuck
    assert 'button "Spin"' in after


async def test_a_browser_that_dies_is_not_shown_to_the_model_or_graded():
    chromium()

    def kill(run):
        main_process().kill()
        return browser("wait", duration=1)

    run = await play(FakeAgent([kill, "done"]), asking(browser_env()[0]))
    assert (run.reward, len(turns(run))) == (None, 1)
    assert run.error.fault != "agent"
