"""`RFBClient` on VNC servers that behave unlike Xvnc, or badly."""

import asyncio
import contextlib
import io
import struct
import threading

import numpy as np
import pytest
from PIL import Image

from hud import Environment, LocalRuntime
from hud.capabilities import Capability, RFBClient
from hud.clients.rfb import RFBError
from hud.clients.rfb.client import screen_of
from hud.eval import rollout
from tests.support.waiting import eventually

TILE = 16
CHALLENGE = bytes(range(16))
# From OpenSSL's DES, with the bits of each byte of "password" reversed.
RESPONSE = bytes.fromhex("b866924125c8eebb9debc1db61c538e2")


class TiledServer:
    """Answers each request with an update of its own, in whole tiles, and can hang up or stall on a click."""

    def __init__(self, version=8, has_password=False):
        self.version, self.has_password = version, has_password
        self.pixels = np.random.default_rng(0).integers(0, 256, (70, 200, 3), np.uint8)
        self.hangs_up_on_click = self.stalls_on_click = False
        self.clicks = 0
        self.connections = {}

    @contextlib.asynccontextmanager
    async def listening(self, password=None):
        async with await asyncio.start_server(self.talk, "127.0.0.1", 0) as server:
            self.stop_listening = server.close
            try:
                yield Capability.rfb(url=f"127.0.0.1:{server.sockets[0].getsockname()[1]}", password=password)
            finally:
                await self.hang_up()

    async def hang_up(self):
        for writer in self.connections.values():
            writer.close()
        await asyncio.gather(*self.connections)

    async def talk(self, reader, writer):
        self.connections[asyncio.current_task()] = writer
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            if await self.greet(reader.readexactly, writer.write):
                await self.serve(reader.readexactly, writer.write)

    async def greet(self, read, write):
        write(b"RFB 003.%03d\n" % self.version)
        minor, security = int((await read(12))[8:11]), 1 + self.has_password
        assert minor == min(self.version, 8)
        write(security.to_bytes(4) if minor == 3 else bytes([2, 30, security]))
        assert minor == 3 or await read(1) == bytes([security])
        if self.has_password:
            write(CHALLENGE)
            if await read(16) != RESPONSE:
                return write(b"\0\0\0\1" + b"\0\0\0\2no" * (minor == 8))
        write(bytes(4) * (self.has_password or minor == 8))
        await read(1)
        write(struct.pack(">HH16xI", 200, 70, 0))
        return True

    async def serve(self, read, write):
        sent = np.zeros_like(self.pixels)
        while True:
            (kind,) = await read(1)
            body = await read({0: 19, 2: 3, 3: 9, 4: 7, 5: 5}[kind])
            if kind == 2:
                await read(4 * body[2])
            elif kind == 5 and body[0]:
                self.clicks += 1
                if self.hangs_up_on_click:
                    return
                while self.stalls_on_click:
                    await read(1)
            elif kind == 3:
                is_incremental, left, top, width, height = struct.unpack(">?HHHH", body)
                tiles = []
                for y in range(top - top % TILE, top + height, TILE):
                    for x in range(left - left % TILE, left + width, TILE):
                        area = np.s_[y : y + TILE, x : x + TILE]
                        if not is_incremental or (sent[area] != self.pixels[area]).any():
                            tile = sent[area] = self.pixels[area]
                            data = np.pad(tile[..., ::-1], [(0, 0), (0, 0), (0, 1)], constant_values=255)
                            tiles.append(struct.pack(">HHHHi", x, y, *tile.shape[1::-1], 0) + data.tobytes())
                # A full picture comes in several updates, with other messages between them.
                for part in filter(None, [tiles] if is_incremental else [tiles[:9], tiles[9:]]):
                    write(b"\2\3\0\0\0\0\0\0\2hi" + struct.pack(">2xH", len(part)) + b"".join(part))


@pytest.mark.parametrize("has_password", [False, True])
@pytest.mark.parametrize("version", [3, 7, 8, 889])
async def test_every_version_of_the_protocol(version, has_password):
    server = TiledServer(version, has_password)
    async with server.listening("password and more") as capability, RFBClient.connect(capability) as screen:
        for row in range(0, 70, 3):
            png, _ = await screen.screenshot_png()
            assert np.array_equal(Image.open(io.BytesIO(png)), server.pixels)
            server.pixels[row] += 1


@pytest.mark.parametrize("version", [3, 7, 8])
async def test_a_wrong_password_is_reported_but_not_shown(version):
    async with TiledServer(version, has_password=True).listening("hunter2") as capability:
        with pytest.raises(RFBError, match="refused the password") as raised:
            await RFBClient.connect(capability)
    assert "hunter2" not in str(raised.value)


async def test_a_connection_cut_between_calls_costs_nothing():
    server = TiledServer()
    async with server.listening() as capability, RFBClient.connect(capability) as screen:
        await server.hang_up()
        server.pixels += 1
        assert np.array_equal(await screen.frame(), server.pixels)
        await server.hang_up()
        await screen.click(1, 1)
        assert server.clicks == 1


async def rollout_on(server, agent, seconds=None):
    """The reward is the share of a thousand clicks that the server got."""
    async with server.listening() as capability:
        env = Environment(capabilities=[capability])

        @env.template()
        async def task():
            yield "click"
            yield server.clicks / 1000

        row = task()
        row.agent_config = {"timeout_seconds": seconds} if seconds else None
        return await rollout(row, agent, runtime=LocalRuntime(env))


async def test_a_connection_cut_in_an_action_is_no_score_and_no_second_click():
    server = TiledServer()
    server.hangs_up_on_click = True

    async def agent(run):
        await (await run.client.open("screen")).click(1, 1)

    run = await rollout_on(server, agent)
    assert (run.reward, run.error.fault, run.error.type) == (None, "infrastructure", "RFBError")
    assert server.clicks == 1


@pytest.mark.parametrize("ending", ["return", "crash", "catch", "drain", "frame", "move", "close"])
async def test_queued_input_that_a_cut_has_lost_is_no_score(ending):
    server = TiledServer()
    server.hangs_up_on_click = True

    async def agent(run):
        screen = await run.client.open("screen")
        screen.conn.mouse.click()
        if ending == "crash":
            raise ValueError("the agent's own fault")
        if ending == "catch":
            with contextlib.suppress(RFBError):
                await screen.drain()
        elif ending == "move":
            await screen.move(1, 1)
        elif ending != "return":
            await getattr(screen, ending)()

    run = await rollout_on(server, agent)
    assert (run.reward, run.error.fault, run.error.type) == (None, "infrastructure", "RFBError")
    assert server.clicks == 1


async def test_queued_input_that_a_cancelled_agent_loses_on_closing_is_no_score():
    server = TiledServer()
    server.hangs_up_on_click = True

    async def agent(run):
        async with RFBClient.connect(run.client.binding("screen")) as screen:
            screen.conn.mouse.click()
            await asyncio.Event().wait()

    run = await rollout_on(server, agent, seconds=2)
    assert (run.reward, run.error.fault, run.error.type) == (None, "infrastructure", "RFBError")


async def test_queued_input_is_graded_for_a_client_of_a_binding_too():
    screens = []

    async def agent(run):
        screens.append(await RFBClient.connect(run.client.binding("screen")))
        for _ in range(10):
            screens[0].conn.mouse.click()

    run = await rollout_on(TiledServer(), agent)
    await screens[0].close()
    assert (run.reward, run.error) == (0.01, None)


@pytest.mark.parametrize("ending", ["crash", "timeout"])
async def test_a_server_that_has_died_under_an_idle_client_is_no_score(ending):
    server = TiledServer()

    async def agent(run):
        await (await run.client.open("screen")).click(1, 1)
        server.stop_listening()
        await server.hang_up()
        if ending == "crash":
            raise ValueError("the agent's own fault")
        await asyncio.Event().wait()

    run = await rollout_on(server, agent, seconds=2)
    assert (run.reward, run.error.fault) == (None, "environment")


@pytest.mark.slow
@pytest.mark.parametrize("is_queued", [True, False])
async def test_a_server_that_stalls_is_not_blamed_on_the_agent(is_queued):
    server = TiledServer()
    server.stalls_on_click = True

    async def agent(run):
        screen = await run.client.open("screen")
        if is_queued:
            screen.conn.mouse.click()
        else:
            await screen.click(1, 1)

    run = await rollout_on(server, agent, seconds=2)
    assert (run.reward, run.error.fault) == (None, "infrastructure")
    assert "stopped answering" in run.error.message


@pytest.mark.parametrize("is_queued", [True, False])
async def test_an_agent_that_repeats_lost_input_is_graded(is_queued):
    server = TiledServer()
    server.hangs_up_on_click = True

    async def agent(run):
        screen = await run.client.open("screen")
        with pytest.raises(RFBError):
            await screen.click(1, 1)
        server.hangs_up_on_click = False
        if is_queued:
            screen.conn.mouse.click()
        else:
            await screen.click(1, 1)

    run = await rollout_on(server, agent)
    assert (run.reward, run.error) == (0.002, None)


@pytest.mark.parametrize("has_died", [False, True])
async def test_input_that_is_queued_after_a_cut_takes_a_new_connection(has_died):
    server = TiledServer()

    async def agent(run):
        screen = await run.client.open("screen")
        if has_died:
            server.stop_listening()
        await server.hang_up()
        await eventually(lambda: screen_of(screen).link.has_failed)
        screen.conn.mouse.click()

    run = await rollout_on(server, agent)
    assert (run.reward, run.error and run.error.fault) == (
        (None, "environment") if has_died else (0.001, None)
    )


async def test_a_cut_after_queued_input_has_arrived_costs_nothing():
    server = TiledServer()

    async def agent(run):
        screen = await run.client.open("screen")
        for _ in range(2):
            screen.conn.mouse.click()
            await screen.frame()
            await server.hang_up()
            await screen.frame()
        await server.hang_up()

    run = await rollout_on(server, agent)
    assert (run.reward, run.error) == (0.002, None)


@pytest.mark.slow
async def test_an_agent_that_leaves_minutes_of_input_queued_is_graded_on_what_arrived():
    server = TiledServer()

    async def agent(run):
        mouse = (await run.client.open("screen")).conn.mouse
        for x in range(1000):
            mouse.move(x % 200, 1)
            mouse.click()

    run = await rollout_on(server, agent)
    assert 0 < run.reward < 1
    assert (run.error.fault, run.error.type) == ("agent", "TimeoutError")
    assert "the rest was dropped" in run.error.message


async def test_the_event_loop_runs_while_an_image_is_encoded(monkeypatch):
    loop, save = asyncio.get_running_loop(), Image.Image.save

    def save_once_the_loop_has_run(*arguments, **options):
        has_run = threading.Event()
        loop.call_soon_threadsafe(has_run.set)
        assert has_run.wait(10)
        save(*arguments, **options)

    monkeypatch.setattr(Image.Image, "save", save_once_the_loop_has_run)
    async with TiledServer().listening() as capability, RFBClient.connect(capability) as screen:
        assert (await screen.screenshot_png("image/jpeg"))[0].startswith(b"\xff\xd8")
