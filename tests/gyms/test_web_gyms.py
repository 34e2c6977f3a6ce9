"""hud-browser on the real engine. These build the browser's image."""

# ruff: noqa: F811

import asyncio
import contextlib
import json
import re

import pytest

from hud import Task, Taskset
from hud.agents.fake import FakeAgent, call
from hud.eval.containers.attached import AttachedContainer
from hud.types import CustomGym
from tests.capabilities.browsers import value
from tests.capabilities.test_browser_gestures import DRAG_AND_DROP, FROM, TO
from tests.containers.engines import scope, sshd  # noqa: F401
from tests.support.engine import base_image
from tests.support.images import cached_image
from tests.support.manual import blocks, save_samples
from tests.support.programs import hud

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.xdist_group("hud-browser"),
    pytest.mark.usefixtures("scope"),
]

PATIENT = {"limits": {"startup_timeout_s": 600}}

# It counts its visits, and ends when asked to.
COUNTER = """
import os, sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

visits = []

class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/exit/"):
            print("last words", flush=True)
            os._exit(int(self.path[6:]))
        visits.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(f"<p>visit {visits.count('/')} of port {sys.argv[1]}</p>".encode())

time.sleep(float(sys.argv[2]))
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Site).serve_forever()
"""


def service(command, expose="", location="local"):
    steps = f"COPY app.py /\n{expose and f'EXPOSE {expose}'}\nCMD {command}"
    return CustomGym(location, cached_image("web", base_image(), steps, {"app.py": COUNTER}))


def counter(port=5000, delay=0, **options):
    return service(f"python /app.py {port} {delay}", **{"expose": port} | options)


def web(**fields):
    return Task(prompt="Go.", gym="hud-browser", **{"runtime_config": PATIENT} | fields)


async def idle(run):
    pass


async def visit(run, url):
    await (await run.client.open("browser")).send("Page.navigate", {"url": url})


async def test_the_shop_preset_scores_its_agent_1_and_the_idle_agent_0(tmp_path):
    assert hud("init", tmp_path, "--preset", "shop").returncode == 0
    commands = re.findall(r"^hud (eval .*)", (tmp_path / "README.md").read_text(), re.MULTILINE)
    for command, reward, group in zip(commands, [1, 0], [2, 1], strict=True):
        result = hud(*command.split(), "--group", group, "--json", cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
        assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 2 * group


def test_the_guides_rows_for_an_app_run_on_the_shop(write, tmp_path):
    base_image()
    assert hud("init", tmp_path, "--preset", "shop").returncode == 0
    row, calls = (
        blocks(page, "python")[-1] for page in ("docs/guides/gyms.md", "docs/reference/web-gyms.md")
    )
    row = row.replace('"my-shop:latest"', 'Path("app")').replace("a hat", "1 of the product named hat")
    second = '{"slug": "gloves", "prompt": "Buy 3 of the product named gloves.", "setup": setup}'
    tasks = f'tasks = [task, task.model_copy(update={second} | {{"evaluate": evaluate}})]'
    write("guide.py", f"from pathlib import Path\nfrom hud import Task\n{row}{calls}{tasks}")
    result = hud("eval", "guide.py", "agent.py:shopper", cwd=tmp_path)
    assert "reward 1.000 over 2 graded" in result.stdout, result.stdout + result.stderr


async def test_four_at_once_each_have_their_own_localhost():
    together = asyncio.Barrier(4)

    async def come_back(run):
        async with asyncio.timeout(300):
            await together.wait()
        await visit(run, "http://localhost:6000/")
        page = await run.client.open("browser")
        run.trace.content = await value(page, "fetch('/').then(reply => reply.text())")
        await visit(run, "http://localhost:5000/")

    # Chromium refuses port 6000 by default, and this one is late.
    task = web(
        services=[counter(), counter(6000, delay=3)],
        setup=("goto", "http://localhost:5000"),
        evaluate=[("page_contains", "visit 2 of port 5000"), ("response_includes", "visit 2 of port 6000")],
    )
    job = await task.run(come_back, group=4)
    assert [(run.error, run.reward) for run in job.runs] == [(None, 1)] * 4


async def test_a_remote_service_has_its_browser_beside_it(sshd, monkeypatch):
    task = web(services=[counter(location="remote")], evaluate=("page_contains", "visit 1"))
    with pytest.raises(ValueError, match="HUD_DOCKER_HOST"):
        await task.run(idle)
    monkeypatch.setenv("HUD_DOCKER_HOST", "ssh://box")
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/local/engine")
    [run] = (await task.run(lambda run: visit(run, "http://localhost:5000"))).runs
    assert (run.error, run.reward) == (None, 1)


async def test_the_screen_shows_the_browser_and_types_into_it():
    text = "Grüße: " + "".join(map(chr, range(0x4E00, 0x4E18)))

    async def type_it(run):
        screen = await run.client.open("screen")
        assert (screen.width, screen.height) == (1280, 800)
        await screen.click(640, 500)
        await screen.type(text)

    task = web(
        setup=("load_html_content", "<textarea style='width: 95vw; height: 95vh'></textarea>"),
        evaluate=("text_matches", "textarea", f"^{text}$"),
    )
    [run] = (await task.run(type_it)).runs
    assert (run.error, run.reward) == (None, 1)


async def test_a_drag_drops_on_a_page_that_is_slow():
    async def drag(run):
        await (await run.client.open("screen")).drag(FROM, TO)

    html = DRAG_AND_DROP.format(delay=600)
    task = web(setup=("load_html_content", html), evaluate=("javascript", "seen[0] == 'hat'"))
    [run] = (await task.run(drag)).runs
    assert (run.error, run.reward) == (None, 1)


async def test_a_focused_field_gets_all_of_a_text_that_it_takes_long_to_read():
    slow = "<input autofocus onkeydown='for (const end = Date.now() + 100; Date.now() < end; );'>"

    async def type_it(run):
        await (await run.client.open("screen")).type("abcde" * 40)

    task = web(setup=("load_html_content", slow), evaluate=("text_matches", "input", "^(abcde){40}$"))
    [run] = (await task.run(type_it)).runs
    assert (run.error, run.reward) == (None, 1)


async def test_the_guides_row_is_passed_by_a_click_and_not_by_closing_the_window(tmp_path):
    save_samples("docs/reference/web-gyms.md", tmp_path)

    async def click(run):
        await value(await run.client.open("browser"), "document.querySelector('input').click()")

    async def close_the_window(run):
        await (await run.client.open("screen")).press("ctrl+w")

    [task] = Taskset.from_file(tmp_path / "tasks.py")
    task.runtime_config = PATIENT
    jobs = await asyncio.gather(task.run(click), task.run(close_the_window))
    assert [(job.runs[0].error, job.reward) for job in jobs] == [(None, 1), (None, 0)]


# The top half opens help in a tab or a window, and the bottom half accepts.
HELP_AND_ACCEPT = """<body style="margin: 0">
<button style="width: 100vw; height: 50vh"
  onclick="window.open('', '', '{features}').document.write('Help')">?</button>
<button style="width: 100vw; height: 45vh" onclick="this.innerText = 'accept' + 'ed'">Accept</button>"""
OPEN_HELP, ACCEPT = ({"action": "left_click", "coordinate": [640, y]} for y in (200, 600))
GO_BACK = {"action": "key", "text": "alt+Tab"}
A_WINDOW = "width=400,height=300"


@pytest.mark.parametrize(
    ("tool", "features", "actions", "text"),
    [
        ("computer", A_WINDOW, [OPEN_HELP], "Help"),
        ("computer", A_WINDOW, [OPEN_HELP, GO_BACK, ACCEPT], "accepted"),
        ("browser", "", [OPEN_HELP], "Accept"),
        ("browser", A_WINDOW, [OPEN_HELP], "Accept"),
        ("browser", "", [OPEN_HELP, {"action": "switch_tab", "tab_id": "2"}], "Help"),
        ("browser", "", [OPEN_HELP, ACCEPT], "accepted"),
    ],
)
async def test_the_page_that_the_agent_came_to_last_is_graded(tool, features, actions, text):
    agent = FakeAgent([*(call(tool, **it) for it in actions), "Done."])
    task = web(
        setup=("load_html_content", HELP_AND_ACCEPT.format(features=features)),
        evaluate=("text_matches", "body", text),
    )
    [run] = (await task.run(agent)).runs
    assert (run.error, run.reward) == (None, 1)


async def test_an_agent_that_closes_its_browser_gets_0():
    async def agent(run):
        with contextlib.suppress(ConnectionError):
            await (page := await run.client.open("browser")).send("Browser.close")
            while True:
                await page.send("Browser.getVersion")

    task = web(setup=("load_html_content", "<p>Done</p>"), evaluate=("page_contains", "Done"))
    [run] = (await task.run(agent)).runs
    assert (run.reward, run.error.fault, run.error.type) == (0, "agent", "BrowserClosedError")


@pytest.mark.parametrize("is_noticed_late", [False, True])
async def test_a_browser_that_is_lost_with_its_container_gives_no_score(scope, monkeypatch, is_noticed_late):
    if is_noticed_late:  # On a busy machine, a tunnel fails before the engine tells of the loss.
        monkeypatch.setattr(AttachedContainer, "lost", lambda self: asyncio.Event().wait())

    async def lose_it(run):
        await run.client.open("browser")
        await asyncio.to_thread(lambda: scope.docker("kill", *scope.list("container")))
        with contextlib.suppress(ConnectionError):
            await (await run.client.open("browser")).send("Page.reload")

    [run] = (await web(evaluate=("page_contains", "anything")).run(lose_it, retries=0)).runs
    assert (run.reward, run.error.fault) == (None, "infrastructure")


async def test_what_is_broken_is_an_error_before_the_agent_starts():
    found, soon = ("page_contains", "visit"), {"limits": {"startup_timeout_s": 3}}
    rows = {
        "exited with code 7": web(services=[service("echo last words; exit 7", 80)], evaluate=found),
        "never listened on port 80 in 3 s": web(
            services=[service("echo last words; sleep 600", 80)], evaluate=found, runtime_config=soon
        ),
        "both use port 5000": web(services=[counter(), counter(delay=1)], evaluate=found),
        "exposes no port": web(services=[counter(expose="")], evaluate=found),
        "not a valid selector": web(evaluate=("element_exists", "p[[")),
        "did you mean 'page_contains'": web(services=[counter()], evaluate=("page_contents", "visit")),
    }
    job = await Taskset("broken", rows.values()).run(idle)
    for complaint, run in zip(rows, job.runs, strict=True):
        assert (run.reward, run.error.phase, run.error.fault) == (None, "placement", "environment")
        assert complaint in run.error.message
    assert all("last words" in run.error.output for run in job.runs[:2])


@pytest.mark.parametrize(
    ("code", "complaint"), [(1, "exited with code 1"), (0, "stopped listening on port 5000")]
)
async def test_an_app_that_dies_gives_no_score(code, complaint):
    task = web(
        services=[counter(expose="", delay=2)],
        setup=("goto", "http://localhost:5000"),
        evaluate=("page_contains", "visit"),
    )
    [run] = (await task.run(lambda run: visit(run, f"http://localhost:5000/exit/{code}"))).runs
    assert (run.reward, run.error.fault) == (None, "environment")
    assert complaint in run.error.message
    assert "last words" in run.error.output
