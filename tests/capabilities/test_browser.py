"""Chromium's life in an environment: its start, what it can reach, its death and its end."""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from hud import Environment, LocalRuntime, SubprocessRuntime
from hud.environment.browser import PageError
from hud.eval import rollout
from tests.capabilities.browsers import (
    browser_env,
    chromium,
    echo_site,
    main_process,
    served,
    value,
)
from tests.support.programs import ROOT, hud, require_program, run, unavailable
from tests.support.waiting import eventually, is_running

SOURCE = """
    from hud import Environment

    env = Environment(name="web")
    env.browser()

    @env.template()
    async def idle():
        yield "Do nothing."
        yield 0.0
"""


async def do_nothing(run):
    pass


def require_bubblewrap():
    bwrap = require_program("bwrap", install="apt-get install bubblewrap")
    if run(bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true").returncode:
        unavailable("bubblewrap can't make namespaces here")


def script(write, name, body):
    path = write(name, f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def rewards(*arguments):
    chromium()
    result = hud("eval", *arguments, "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return [run["reward"] for run in json.loads(result.stdout)["runs"]]


def test_the_example_form_is_booked_by_its_agent():
    assert rewards("examples/form/env.py", "examples/form/agent.py:FormFiller") == [1.0, 1.0]


def test_the_example_form_is_not_booked_by_an_idle_agent():
    assert rewards("examples/form/env.py", "null", "--limit", "1") == [0.0]


async def test_declaring_starts_nothing():
    browser = Environment().browser(executable="not-installed")
    assert not psutil.Process().children()
    with pytest.raises(RuntimeError, match="'browser' is not running"):
        await browser.goto("about:blank")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (0, 800)}, "width and a height"),
        ({"size": "1280x800"}, "width and a height"),
        ({"url": "index.html"}, "needs a scheme"),
        ({"args": "--lang=de"}, "takes a list"),
        ({"args": ["lang=de"]}, "start with --"),
        ({"args": ["--remote-debugging-port=9222"]}, "can't set --remote-debugging-port"),
        ({"args": ["--user-data-dir=profile"]}, "can't set --user-data-dir"),
        ({"readable": "site"}, "takes a list"),
        ({"isolate": False, "require_isolation": True}, "contradicts"),
        ({"sise": (1, 1)}, "sise"),
    ],
)
def test_bad_options_are_refused_where_they_are_written(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Environment().browser(**options)


async def test_each_rollout_has_a_fresh_profile_that_is_then_removed():
    chromium()
    seen, folders = [], []
    with echo_site() as site:
        env, browser, task = browser_env(url=site())

        async def agent(run):
            page = await run.client.open("browser")
            seen.append(await value(page, "[location.href, document.cookie, localStorage.length]"))
            await value(page, "document.cookie = 'a=1; max-age=9999'; localStorage.a = 1")
            assert await value(page, "[document.cookie, localStorage.length]") == ["a=1", 1]
            folders.append(browser.downloads.parent)

        for _ in range(2):
            assert (await rollout(task, agent, runtime=LocalRuntime(env))).error is None
        assert seen == [[site(), "", 0]] * 2
    assert len(set(folders)) == 2
    assert not any(folder.exists() for folder in folders)


async def test_it_listens_on_loopback_and_calls_no_host_unasked():
    args = ["--log-net-log=net.json", "--disable-features=BackForwardCache"]
    form = "<form method=post><textarea autofocus></textarea><input value=a><input type=password value=pw1>"
    with echo_site() as site:
        async with served(args=args, env={"TZ": "Asia/Tokyo"}, isolate=False) as web:
            await web.browser.goto(site(form))
            page = await web.client.open("cdp")
            assert await value(page, "new Date(0).getHours()") == 9
            await page.send("Input.insertText", {"text": "mispelt wrods "})
            with page.events("Page.loadEventFired") as loads:
                await value(page, "document.forms[0].submit()")
                await anext(loads)

            main = main_process()
            listening = {it.laddr.ip for it in main.net_connections() if it.status == psutil.CONN_LISTEN}
            assert listening == {"127.0.0.1"}
            with contextlib.suppress(ConnectionError):
                await page.send("Browser.close")  # It completes the log.
            await eventually(lambda: not is_running(main.pid))
            events = json.loads((web.browser.downloads.parent / "net.json").read_text())["events"]
    urls = re.findall(r'"(?:url|host)": "((?:http|ws)[^"]+)', json.dumps(events))
    assert {urlsplit(url).hostname for url in urls} == {"127.0.0.1"}


@pytest.mark.parametrize("isolate", [True, False])
async def test_file_urls_are_blocked_and_isolation_hides_files_altogether(write, isolate):
    if isolate:
        require_bubblewrap()
    hidden, index = write("hidden.txt", "the answer"), write("site/index.html", "<input type=file>")
    async with served(readable=[index.parent], url=index.as_uri(), isolate=isolate) as web:
        assert web.client.binding("cdp").params["isolation"] == ("bwrap" if isolate else "none")
        page = await web.client.open("cdp")

        async def upload(path):
            field = await page.send("Runtime.evaluate", {"expression": "document.querySelector('input')"})
            await page.send(
                "DOM.setFileInputFiles", {"files": [str(path)], "objectId": field["result"]["objectId"]}
            )
            return await value(page, "document.querySelector('input').files[0].text().catch(() => null)")

        assert await upload(index) == "<input type=file>"
        assert await upload(hidden) == (None if isolate else "the answer")

        behavior = {"behavior": "allow", "downloadPath": str(hidden.parent), "eventsEnabled": True}
        await page.send("Browser.setDownloadBehavior", behavior)
        with page.events("Browser.downloadProgress") as progress:
            link = "{href: 'data:text/plain,x', download: 'planted.txt'}"
            await value(page, f"Object.assign(document.createElement('a'), {link}).click()")
            while (await anext(progress))["params"]["state"] == "inProgress":
                pass
        assert (hidden.parent / "planted.txt").exists() != isolate

        for url in (
            hidden.as_uri(),
            f"view-source:{hidden.as_uri()}",
            f"{index.parent.as_uri()}/../hidden.txt",
        ):
            await page.send("Page.navigate", {"url": url})
            assert "the answer" not in await web.browser.evaluate("document.documentElement.textContent")
        with pytest.raises(PageError, match=r"BLOCKED.*`readable`"):
            await web.browser.goto(hidden.as_uri())


async def test_the_headless_shell_saves_downloads_and_opens_only_readable_files(tmp_path):
    shell = require_program("chromium-headless-shell", install="apt-get install chromium-headless-shell")
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown/a b.html").write_text("<a download=got.txt href='data:text/plain,x'>Get</a>")
    (tmp_path / "hidden.txt").write_text("no")
    async with served(executable=shell, readable=[tmp_path / "shown"], isolate=False) as web:
        await web.browser.goto((tmp_path / "shown/a b.html").as_uri())
        await web.browser.evaluate("document.links[0].click()")
        assert await web.browser.settle(30) and (web.browser.downloads / "got.txt").read_text() == "x"
        for url in (f"file://{tmp_path}/shown/..%2Fhidden.txt", f"view-source:file://{tmp_path}/hidden.txt"):
            with pytest.raises(PageError):
                await web.browser.goto(url)


async def test_a_missing_chromium_is_an_error_with_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    env, _, task = browser_env(**{"executable": "chromium"} if sys.platform == "darwin" else {})
    run = await rollout(task, do_nothing, runtime=LocalRuntime(env))
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "chromium is not installed; install it with: apt-get install chromium" in run.error.message


async def test_a_failed_start_shows_its_output_and_gets_no_host_variables(write, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "secret")
    broken = script(write, "broken", 'echo "no display; key=$MODEL_API_KEY; home=$HOME" >&2; exit 3')
    env, _, task = browser_env(executable=broken)
    run = await rollout(task, do_nothing, runtime=LocalRuntime(env))
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "Chromium (capability 'browser') exited with code 3" in run.error.message
    (home,) = re.findall(r"no display; key=; home=(\S+)", run.error.message)
    assert not Path(home).exists()


async def test_without_bubblewrap_it_warns_once_or_refuses(write, monkeypatch, caplog):
    bwrap = script(write, "bin/bwrap", "echo 'no namespaces for you' >&2; exit 1")
    executable = script(write, "stub", "exit 3")
    monkeypatch.setenv("PATH", str(bwrap.parent))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="exited with code 3"):
            await browser_env(executable=executable)[0].start()
    (warning,) = caplog.messages
    assert "not isolated" in warning and "no namespaces for you" in warning
    with pytest.raises(RuntimeError, match=r"(?s)requires isolation.*no namespaces for you"):
        await browser_env(executable=executable, require_isolation=True)[0].start()


@pytest.mark.parametrize("agent_ends", ["at once", "later", "with an error"])
async def test_a_death_in_a_rollout_is_an_error_and_not_a_zero(write, agent_ends):
    chromium()

    async def agent(run):
        page = await run.client.open("cdp")
        waiting = asyncio.create_task(value(page, "new Promise(() => {})"))
        await value(page, "1")
        (browser := main_process()).kill()
        with pytest.raises(ConnectionError, match="browser 'browser' has ended"):
            await waiting
        if agent_ends != "at once":
            await eventually(lambda: not psutil.pid_exists(browser.pid))
        if agent_ends == "with an error":
            await value(page, "1")

    run = await rollout(browser_env()[2], agent, runtime=SubprocessRuntime(write("env.py", SOURCE)))
    assert (run.reward, run.error.fault) == (None, "environment")
    assert "capability 'browser'" in run.error.message
    # A dying process closes its sockets one by one, so the environment may hear of it after the agent.
    if agent_ends != "at once":
        assert re.search(
            r"(?s)Chromium \(capability 'browser'\).*Its last output.*DevTools listening", run.error.message
        )


async def test_a_cut_tunnel_is_not_blamed_on_the_agent():
    chromium()
    env, _, task = browser_env()

    async def agent(run):
        before = set(psutil.Process().net_connections())
        page = await run.client.open("cdp")
        await value(page, "1")
        port = urlsplit(run.runtime).port
        for it in set(psutil.Process().net_connections()) - before:
            if it.raddr and it.raddr.port == port and it.status == psutil.CONN_ESTABLISHED:
                with socket.fromfd(it.fd, it.family, it.type) as tunnel:
                    tunnel.shutdown(socket.SHUT_RDWR)
        await value(page, "1")

    run = await rollout(task, agent, runtime=LocalRuntime(env))
    assert (run.reward, run.error.fault) == (None, "infrastructure")
    assert "was cut" in run.error.message


@pytest.mark.parametrize("runtime", ["LocalRuntime", "SubprocessRuntime"])
async def test_nothing_is_left_after_sigkill_of_the_host(write, runtime):
    chromium()
    source = write("env.py", SOURCE)
    host = f"""
import asyncio, hud
async def agent(run):
    await run.client.open("cdp")
    print("working", flush=True)
    await asyncio.Event().wait()
asyncio.run(hud.Task(env="web", id="idle").run(agent, runtime=hud.{runtime}({str(source)!r})))
"""
    with subprocess.Popen([sys.executable, "-c", host], cwd=source.parent, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"working\n"
            home = Path(re.search(r"--user-data-dir=(\S+)", " ".join(main_process().cmdline()))[1]).parent
            descendants = [child.pid for child in psutil.Process().children(recursive=True)]
            assert home.exists()
        finally:
            process.kill()
    await eventually(lambda: not any(map(is_running, descendants)) and not home.exists())
