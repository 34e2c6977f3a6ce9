"""Watching a running rollout's desktop, and taking it over."""

import asyncio
import contextlib
import json
import os
import socket
import stat
import struct
from types import SimpleNamespace

import psutil
import pytest
from playwright.async_api import expect
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from hud import Environment, Job, Task, Taskset
from hud.capabilities import Capability
from hud.eval.providers.executor import Executor, HandOver
from hud.eval.scheduling.live import socket_paths
from hud.eval.viewer.rfb import InputFilter
from tests.capabilities.desktops import launch_recorder, require_desktop, require_tk
from tests.jobs.support import EACH_ITS_OWN, rows
from tests.support.sums import adder
from tests.viewer import scenes

RED, BLUE = [255, 0, 0], [0, 0, 255]
CLICK = struct.pack(">BBHH", 5, 1, 50, 60) + struct.pack(">BBHH", 5, 0, 50, 60)
KEY = struct.pack(">BB2xI", 4, 1, ord("a")) + struct.pack(">BB2xI", 4, 0, ord("a"))
ONE_PIXEL = struct.pack(">BB4H", 3, 0, 0, 0, 1, 1)


@contextlib.asynccontextmanager
async def waiting_rollout(viewer, env, **options):
    """A job of one rollout, whose agent waits for `finish`."""
    job, gate = await Job.start("watched"), asyncio.Event()
    work = scenes.run(
        "watched", lambda: env, [Task(env=env.name, id="wait")], lambda _: gate.wait(), job=job, **options
    )

    async def finish():
        gate.set()
        return (await running).runs[0]

    async with scenes.in_background(work) as running:
        (listed,) = await viewer.until("/jobs", lambda it: it and it[0]["status"] == "running")
        path = f"/jobs/{listed['key']}/rollouts/1"
        await viewer.until(f"{path}/live", lambda it: it.get("phase") == "agent")
        yield SimpleNamespace(job=job, path=path, finish=finish)


def recording():
    """Its reward is the number of presses that its desktop got."""
    require_desktop()
    require_tk()
    env = Environment("recording")
    desktop = env.desktop((640, 480))

    @env.template()
    async def wait():
        events = await launch_recorder(desktop)
        yield "Wait."
        await env.may_grade.wait()
        presses = await events("ButtonPress", "KeyPress")
        yield {"score": len(presses), "presses": presses}

    env.may_grade = asyncio.Event()
    env.may_grade.set()
    return env


def stream(viewer, path, **params):
    return connect(f"ws://127.0.0.1:{viewer.port}{viewer.api(f'{path}/desktop', **params)}", proxy=None)


async def shake_hands(page):
    for reply in (b"RFB 003.008\n", b"\1", b"\1"):
        await page.recv()
        await page.send(reply)
    return struct.unpack_from(">HH", await page.recv())


async def refusal(viewer, path, **params):
    async with stream(viewer, path, **params) as page:
        with pytest.raises(ConnectionClosed) as closed:
            await page.recv()
    return closed.value.rcvd.reason


async def shows(page, colour):
    pixel = """() => [...document.querySelector(".desktop canvas")?.getContext("2d")
        .getImageData(20, 20, 1, 1).data.slice(0, 3) ?? []]"""
    async with asyncio.timeout(60):
        while await page.evaluate(pixel) != pytest.approx(colour, abs=4):
            await asyncio.sleep(0.05)


async def test_a_person_watches_then_takes_over_and_the_reward_is_marked(viewer, page):
    async with waiting_rollout(viewer, recording()) as rollout:
        await page.goto(viewer.link(rollout.path))
        panel, canvas = page.get_by_role("region", name="Live desktop"), page.locator(".desktop canvas")
        await expect(panel).to_contain_text("view only")
        await shows(page, RED)
        await canvas.click()
        await panel.get_by_role("button", name="Take over").click()
        await page.get_by_role("button", name="Keep watching").click()
        assert not (await viewer.get(rollout.path)).get("taken_over")

        await panel.get_by_role("button", name="Take over").click()
        await page.get_by_role("dialog").get_by_role("button", name="Take over").click()
        await expect(panel).to_contain_text("you have control")
        await expect(page.locator(".callout")).to_contain_text("A person took over")
        await page.keyboard.press("u")
        await canvas.click()
        await shows(page, BLUE)
        await page.keyboard.press("Shift+Escape")
        await expect(panel).to_contain_text("view only")
        await canvas.click()
        run = await rollout.finish()

    key, (button, x, y, _), shift = run.evaluation["presses"]
    assert (key[0], button, shift[0]) == ("u", 1, "Shift_L") and abs(x - 320) < 3 and abs(y - 240) < 3
    assert run.taken_over and Job.load(rollout.job.id).runs[0].taken_over
    await expect(page.locator(".verdict b")).to_have_text("3.000*")
    await expect(page.locator(".step h3")).to_contain_text(["Taken over"])
    await expect(panel).to_have_count(0)
    job = f"/jobs/{rollout.job.id}"
    for path, (marks, cells) in {job: (2, 1), "/": (1, 0), f"{job}/compare/{rollout.job.id}": (7, 2)}.items():
        await page.goto(viewer.link(path))
        await expect(page.locator(".helped-mark")).to_have_count(marks)
        await expect(page.locator(".cell.helped")).to_have_count(cells)


async def test_the_server_drops_a_watchers_input_whatever_the_page_sends(viewer):
    env = recording()
    async with waiting_rollout(viewer, env) as rollout:
        assert "no desktop 'other'" in await refusal(viewer, rollout.path, name="other", take_over=1)
        async with stream(viewer, rollout.path, name="screen") as page:
            assert await shake_hands(page) == (640, 480)
            await page.send(CLICK + KEY + ONE_PIXEL)
            await page.recv()  # So the desktop has had all that came before the request.

            env.may_grade.clear()
            finishing = asyncio.create_task(rollout.finish())
            await viewer.until(f"{rollout.path}/live", lambda it: it["phase"] == "grade")
            assert "only in the agent's turn" in await refusal(
                viewer, rollout.path, name="screen", take_over=1
            )
            env.may_grade.set()
            run = await finishing
            await page.wait_closed()
    assert (run.reward, run.taken_over) == (0, False)
    assert await refusal(viewer, rollout.path, name="screen") == "this rollout is over"


async def test_control_ends_with_the_agents_turn(viewer):
    env = recording()
    env.may_grade.clear()
    async with waiting_rollout(viewer, env) as rollout:
        async with stream(viewer, rollout.path, name="screen", take_over=1) as page:
            await shake_hands(page)
            await page.send(CLICK + KEY + ONE_PIXEL)
            await page.recv()
            finishing = asyncio.create_task(rollout.finish())
            await page.wait_closed()
        env.may_grade.set()
        run = await finishing
    assert (run.reward, run.taken_over) == (2, True)


async def test_a_desktop_that_cant_be_reached_costs_no_reward(viewer, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = Environment(
            "deaf", capabilities=[Capability.rfb(url=f"rfb://127.0.0.1:{deaf.getsockname()[1]}")]
        )

        @env.template()
        async def wait():
            yield "Wait."
            yield 1

        async with waiting_rollout(viewer, env) as rollout:
            assert await refusal(viewer, rollout.path, name="screen", take_over=1)
            run = await rollout.finish()
    assert (run.reward, run.error, run.taken_over) == (1, None, False)


async def test_a_hosted_rollout_says_why_it_has_no_desktop(viewer, page):
    class Worker(Executor):
        is_remote = True

        async def execute(self, task, agent, timeouts, run):
            await asyncio.Event().wait()

    job = await Job.start("hosted")
    hosted = Taskset("hosted", rows(1)).run(
        adder,
        lambda _: contextlib.nullcontext(HandOver("tcp://worker:1", executor=Worker())),
        job=job,
        store=True,
    )
    async with scenes.in_background(hosted):
        await viewer.until(f"/jobs/{job.id}/rollouts/1", bool)
        await page.goto(viewer.link(f"/jobs/{job.id}/rollouts/1"))
        await expect(page.get_by_role("region", name="Live")).to_contain_text("runs on a remote worker")
    await expect(page.locator(".verdict")).to_have_text("Cut short")


def own_sockets():
    return {it.laddr for it in psutil.Process().net_connections("unix") if "hud-jobs-" in it.laddr}


async def test_each_call_has_a_private_socket_however_long_the_jobs_path(tmp_path):
    job, gate, seen = await Job.start("deep"), asyncio.Event(), []

    async def agent(run):
        seen.append(run)
        if len(seen) == 2:
            paths.update(own_sockets())
            for path in paths:
                assert stat.S_IMODE(os.stat(path).st_mode) == 0o600  # noqa: PTH116
                for request in (
                    b"not JSON\n",
                    b"[]\n",
                    json.dumps({"trace_id": run.trace_id}).encode() + b"\n",
                ):
                    reader, writer = await asyncio.open_unix_connection(path)
                    writer.write(request)
                    answers.append(json.loads(await reader.readline()))
                    writer.close()
            gate.set()
        await gate.wait()
        await adder(run)

    paths, answers, folder = set(), [], tmp_path / ("deep" * 50) / ("er" * 100)
    await asyncio.gather(*(rows(1).run(agent, EACH_ITS_OWN, job=job, store=folder) for _ in range(2)))
    assert [run.reward for run in job.runs] == [1, 1]
    assert [it for it in answers if "error" not in it] == [
        {"phase": "agent", "desktops": [], "pages": [], "hosted": False}
    ]
    expected = [next(socket_paths(folder, job.id, execution)) for execution in (1, 2)]
    assert paths == set(map(str, expected)) and not any(path.exists() for path in expected)
    assert stat.S_IMODE(expected[0].parent.stat().st_mode) == 0o700


async def test_a_job_that_has_nowhere_private_to_listen_runs_all_the_same(tmp_path, monkeypatch):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    places = [
        tmp_path / "open/socket",
        tmp_path / "missing/folder/socket",
        tmp_path / ("long" * 40) / "socket",
    ]
    monkeypatch.setattr("hud.eval.scheduling.live.socket_paths", lambda *_: iter(places))

    async def agent(run):
        assert not any(path.exists() for path in places)
        await adder(run)

    assert (await rows(1).run(agent, EACH_ITS_OWN, store=True)).reward == 1


@pytest.mark.parametrize("may_drive", [False, True])
def test_input_is_filtered_however_it_is_cut_up(may_drive):
    encodings = struct.pack(">BxH2i", 2, 2, 5, 4)
    clipboard = struct.pack(">B3xi", 6, -len(ONE_PIXEL)) + ONE_PIXEL
    resize, power = struct.pack(">Bx2HBx16x", 251, 9, 9, 1), bytes([250, 0, 1, 2])
    sent = encodings + CLICK + resize + clipboard + power + KEY + ONE_PIXEL
    for size in range(1, len(sent) + 1):
        allowed = InputFilter(may_drive)
        passed = b"".join(allowed.feed(sent[at : at + size]) for at in range(0, len(sent), size))
        assert passed == encodings + (CLICK + clipboard + KEY) * may_drive + ONE_PIXEL
    for message in (b"\x07", struct.pack(">B3xi", 6, 2**30)):
        with pytest.raises(ValueError, match="the page sent"):
            InputFilter(may_drive).feed(message)
