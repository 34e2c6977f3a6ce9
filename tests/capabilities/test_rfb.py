"""`RFBClient`, and clients that we didn't write, on a real desktop through the tunnel."""

import asyncio
import io
import os
import string
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from hud import Runtime, connect
from hud.capabilities import Capability, RFBClient
from tests.capabilities.desktops import (
    TK_PYTHON,
    descendants,
    launch_recorder,
    output_of,
    require_tk,
    served,
    x_image,
    xterm,
)
from tests.support.programs import NO_TELEMETRY, original_python, require_program
from tests.support.slow_link import slow_link
from tests.support.waiting import eventually

SHIFT, LOCK, CONTROL, ALT, BUTTON_1 = 1, 2, 4, 8, 256
BLUE = [0, 0, 255]
SHOW_IMAGE = """
import tkinter as tk
root = tk.Tk(); root.geometry("+700+300"); image = tk.PhotoImage(file="noise.ppm")
tk.Label(image=image).pack(); root.mainloop()
"""
SLOW_ENTRY = """
import tkinter as tk
entry = tk.Entry(); entry.pack(); entry.focus_set()
entry.bind("<KeyRelease>", lambda _: sum(range(500_000)))
entry.bind("<Return>", lambda _: print(entry.get(), flush=True))
entry.mainloop()
"""
# Written for the original SDK, and run on both.
ORIGINAL_AGENT = """
import asyncio, sys
from hud import Runtime, connect
from hud.capabilities import RFBClient

async def main():
    async with connect(Runtime(sys.argv[1])) as client:
        screen = await RFBClient.connect(client.binding("screen"))
        assert (screen.width, screen.height) == (640, 480)
        screen.conn.keyboard.write("hi")
        screen.conn.keyboard.press("Ctrl", "s")
        screen.conn.mouse.move(30, 40)
        mouse = screen.conn.mouse
        for act in (mouse.click, mouse.right_click, mouse.scroll_down, mouse.scroll_down):
            act()
            await screen.drain()
            await screen.screenshot_png()  # An agent looks after each action.
        png, mime_type = await (await client.open("rfb")).screenshot_png()
        await screen.close()
        assert mime_type == "image/png"
        sys.stdout.buffer.write(png)

asyncio.run(main())
"""


def pixels_of(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


async def assert_same_as_x(it):
    expected = await x_image(it.desktop)
    png, mime_type = await it.screen.screenshot_png()
    assert mime_type == "image/png"
    assert np.array_equal(pixels_of(png), expected)
    assert np.array_equal(await it.screen.frame(), expected)
    return expected


@pytest.mark.parametrize("compress", [False, True])
async def test_screenshots_match_the_x_server_as_it_changes(compress):
    require_tk()
    async with served((1920, 1080)) as it:
        it.screen.configure(compress=compress, patience=0)
        seen = [await assert_same_as_x(it)]
        noise = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)
        Image.fromarray(noise).save(it.desktop.home / "noise.ppm")
        await it.desktop.launch(TK_PYTHON, "-c", SHOW_IMAGE)
        await it.desktop.launch(*xterm(), "-geometry", "60x12+0+0", "-e", "cat")
        seen.append(await assert_same_as_x(it))
        await it.screen.type("".join(f"line {number} scrolls\n" for number in range(20)))
        seen.append(await assert_same_as_x(it))
        await it.screen.drag((200, 8), (700, 400))
        seen.append(await assert_same_as_x(it))
        assert len({image.tobytes() for image in seen}) == 4


@pytest.mark.parametrize("round_trip", [0, 0.04])
async def test_the_first_screenshot_over_a_slow_link_on_the_loopback_is_compressed_and_exact(round_trip):
    async with served((1280, 800)) as it:
        await it.desktop.launch(*xterm())
        async with (
            slow_link(urlsplit(it.runtime.url).port, round_trip=round_trip) as link,
            connect(Runtime(link.url)) as far,
        ):
            frame = await (await far.open("screen")).frame()
        assert np.array_equal(frame, await x_image(it.desktop))
    assert link.bytes_down < 200_000


async def test_text_for_another_xvnc_arrives_whole_or_is_refused():
    require_tk()
    async with served() as it:
        entry = await it.desktop.launch(TK_PYTHON, "-c", SLOW_ENTRY.replace("500_000", "5"))
        ours = it.client.binding("screen")
        async with RFBClient.connect(
            Capability.rfb(url=ours.url, password=ours.params["password"])
        ) as screen:
            with pytest.raises(ValueError, match="nothing was typed"):
                await screen.type("Съешь же ещё этих мягких французских булок, да выпей чаю\n")
            await screen.type("Съешь же ещё этих мягких\n")
            with pytest.raises(ValueError, match="nothing was typed"):
                await screen.type("булок")
        await eventually(lambda: entry.output.strip())
    assert entry.output.strip() == "Съешь же ещё этих мягких"


async def test_it_follows_resizes():
    xrandr = require_program("xrandr", install="apt-get install x11-xserver-utils")
    async with served((800, 600)) as it:
        await it.desktop.launch(*xterm(), "-e", "cat")
        await assert_same_as_x(it)
        for width, height in [(1280, 720), (640, 480)]:
            await output_of(xrandr, "-s", f"{width}x{height}", env=it.desktop.env)
            assert (await assert_same_as_x(it)).shape == (height, width, 3)
            assert (it.screen.width, it.screen.height) == (width, height)


@pytest.mark.parametrize("delay_ms", [0, 200])
async def test_a_screenshot_after_a_click_shows_it(delay_ms):
    async with served() as it:
        await launch_recorder(it.desktop, delay_ms)
        it.screen.configure(patience=60)
        await it.screen.click(10, 10)
        assert pixels_of((await it.screen.screenshot_png())[0])[300, 300].tolist() == BLUE


async def test_a_click_on_a_scaled_screenshot_lands_on_the_real_point():
    async with served((2560, 1440)) as it:
        events = await launch_recorder(it.desktop)
        small = it.screen.scaled(1280, 720)
        await small.click(640, 360)
        await small.click(1279, 719)
        assert [event[1:3] for event in await events("ButtonPress")] == [(1280, 720), (2558, 1438)]
        picture = pixels_of((await small.screenshot_png())[0])
        assert picture.shape == (720, 1280, 3) and (picture == BLUE).all()
        assert (it.screen.scaled(1000, 1000).height, it.screen.scaled(9000, 9000).width) == (562, 2560)


async def test_the_pointer():
    async with served() as it:
        events, screen = await launch_recorder(it.desktop), it.screen
        await screen.click(1, 2, "right", count=2)
        await screen.move(5, 6)
        await screen.click(hold="ctrl+shift")
        await screen.scroll(7, 8, 0, 2)
        await screen.scroll(dy=-1)
        assert await events("ButtonPress") == [
            *[(3, 1, 2, 0)] * 2,
            (1, 5, 6, CONTROL | SHIFT),
            *[(5, 7, 8, 0)] * 2,
            (4, 7, 8, 0),
        ]
        await screen.drag((10, 10), (100, 10), (100, 200))
        points = [event[1:3] for event in await events("ButtonPress", "Motion", "ButtonRelease")]
        assert (points[0], points[-1]) == ((10, 10), (100, 200)) and len(set(points)) > 2


async def test_a_cancelled_drag_lets_go():
    async with served() as it:
        events = await launch_recorder(it.desktop)
        dragging = asyncio.create_task(it.screen.drag(*[(10, 10)] * 6000, hold="shift"))
        while not await events("ButtonPress"):
            pass
        dragging.cancel()
        await asyncio.wait([dragging])
        await it.screen.press("a")
        assert await events("KeyPress") == [("a", 10, 10, 0)]


async def test_keys_do_not_overtake_the_click_that_moves_the_focus():
    async with served((1000, 300)) as it:
        for name, left in [("left", 0), ("right", 500)]:
            await it.desktop.launch(
                *xterm(), "-geometry", f"30x8+{left}+0", "-e", "sh", "-c", f"cat > {name}"
            )
        it.screen.configure(patience=60)
        (window_manager,) = descendants("openbox")
        window_manager.suspend()
        asyncio.get_running_loop().call_later(0.3, window_manager.resume)
        await it.screen.click(50, 60)
        await it.screen.type("here\n")
        await it.desktop.settle()
        assert [(it.desktop.home / name).read_text() for name in ("left", "right")] == ["here\n", ""]


@pytest.mark.parametrize(
    ("chord", "chosen", "is_raw"),
    [("alt+Tab", "two", False), ("alt+shift+Tab", "one", False), ("alt+Tab", "two", True)],
)
async def test_a_switch_of_windows_ends_with_its_keys(chord, chosen, is_raw):
    async with served() as it:
        for name in (names := ["one", "two", "three"]):
            await it.desktop.launch(*xterm(), "-e", "sh", "-c", f"cat > {name}")
        if is_raw:
            with it.screen.conn.keyboard.hold(chord):
                pass
            await it.screen.drain()
            await it.desktop.settle(30)
        else:
            await it.screen.press(chord)
        await it.screen.type("here\n")
        await it.desktop.settle(30)
        assert [name for name in names if (it.desktop.home / name).read_text() == "here\n"] == [chosen]


@pytest.mark.parametrize("ending", ["drain", "close"])
async def test_queued_text_reaches_the_window_that_it_was_meant_for(ending):
    text = "Grüße абвгдежзийклмнопрстуфхцчшщ 日本語\n"
    async with served((1000, 300)) as it:
        for name, left in [("left", 0), ("right", 500)]:
            await it.desktop.launch(
                *xterm(), "-geometry", f"30x8+{left}+0", "-e", "sh", "-c", f"cat > {name}"
            )
        mouse, keyboard = it.screen.conn.mouse, it.screen.conn.keyboard
        keyboard.write(text)
        mouse.move(50, 60)
        mouse.click()
        keyboard.write("café\n")
        keyboard.press("Alt_L", "Tab")
        keyboard.write("back\n")
        await getattr(it.screen, ending)()
        await it.desktop.settle(30)
        typed = [(it.desktop.home / name).read_text() for name in ("left", "right")]
        assert typed == ["café\n", text + "back\n"]


async def test_chords():
    chords = {
        ("Enter",): ("Return", 0),
        ("ctrl+c",): ("c", CONTROL),
        ("CTRL", "C"): ("c", CONTROL),
        ("ctrl + shift + t",): ("T", CONTROL | SHIFT),
        ("ctrl++",): ("plus", CONTROL | SHIFT),
        ("shift+1",): ("exclam", SHIFT),
        ("A",): ("A", SHIFT),
        ("alt+ArrowLeft",): ("Left", ALT),
        ("Page_Down",): ("Next", 0),
        ("f5",): ("F5", 0),
        (" ",): ("space", 0),
    }
    async with served() as it:
        events = await launch_recorder(it.desktop)
        it.screen.configure(patience=0)
        for chord, expected in chords.items():
            await it.screen.press(*chord)
            key, _, _, state = (await events("KeyPress"))[-1]
            assert (key, state) == expected


async def test_any_text_is_typed_exactly_even_by_two_tasks_at_once():
    # Xvnc alone drops every new character after about twenty.
    foreign = "Crème Brûlée ÉÑ¿ß¦± Жёлтый Ωμέγα שלום 😀🎉 " + "".join(map(chr, range(0x4E00, 0x4E50))) + "\n"
    plain = (string.ascii_letters + string.digits + string.punctuation + " \t") * 5 + "\n"
    async with served() as it:
        await it.desktop.launch(*xterm(), "-e", "sh", "-c", "cat > typed")
        await asyncio.gather(it.screen.type(foreign), it.screen.type(plain))
        # A newcomer can't know which spare keys are in use.
        async with RFBClient.connect(it.client.binding("screen")) as other:
            await other.type("αβγδεζηθικλμνξο\r\n")
        typed = it.desktop.home / "typed"
        await eventually(lambda: typed.read_text().count("\n") == 3)
        assert typed.read_text() == foreign + plain + "αβγδεζηθικλμνξο\n"


async def test_a_slow_toolkit_misses_no_character():
    require_tk()
    text = "Crème brûlée, éÉ; съешь же ещё этих мягких французских булок"
    async with served() as it:
        entry = await it.desktop.launch(TK_PYTHON, "-c", SLOW_ENTRY)
        await it.screen.type(text + "\n")
        assert await eventually(lambda: entry.output.endswith("\n") and entry.output) == text + "\n"


async def test_other_formats():
    async with served() as it:
        await launch_recorder(it.desktop)
        for encoding in ("image/jpeg", "image/webp", SimpleNamespace(mime_type="image/webp", quality=40)):
            file, mime_type = await it.screen.screenshot_png(encoding)
            assert Image.open(io.BytesIO(file)).get_format_mimetype() == mime_type
            assert mime_type == getattr(encoding, "mime_type", encoding)
            assert np.allclose(pixels_of(file), (255, 0, 0), atol=8)


async def test_bad_input_is_refused_before_anything_is_sent():
    async with served() as it:
        events, screen = await launch_recorder(it.desktop), it.screen
        for call, message in [
            (lambda: screen.click(640, 0), "outside the screen, which is 640x480"),
            (lambda: screen.scaled(320, 240).click(0, 240), "which is 320x240"),
            (lambda: screen.move(float("nan"), 0), "outside the screen"),
            (lambda: screen.click(5), "two numbers"),
            (lambda: screen.click(1, 1, "back"), "one of left, middle, right"),
            (lambda: screen.drag((1, 1), (-1, 1)), "outside the screen"),
            (lambda: screen.drag(1, 1, 2, 2), "two or more points"),
            (lambda: screen.scroll(dy=10**9), "dy is a whole number"),
            (lambda: screen.press("ctrl+entr"), "did you mean 'enter'"),
            (lambda: screen.press(), "name the keys"),
            (lambda: screen.type("ab\x00"), r"U\+0000"),
            (lambda: screen.screenshot_png("image/gif"), "one of image/png"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                await call()
        assert await events("ButtonPress", "KeyPress") == []
    with pytest.raises(RuntimeError, match="closed"):
        await screen.frame()


async def test_vncdotool(tmp_path):
    async with served() as it:
        events, binding = await launch_recorder(it.desktop), it.client.binding("screen")
        vncdo = [Path(sys.executable).with_name("vncdo"), "-s", f"127.0.0.1::{urlsplit(binding.url).port}"]
        vncdo += [f"--password={binding.params['password']}"]
        await output_of(*vncdo, "move", "30", "40", "type", "hi", "click", "1")
        assert [event[:3] for event in await events("ButtonPress", "KeyPress")] == [
            (key, 30, 40) for key in ("h", "i", 1)
        ]
        await output_of(*vncdo, "capture", tmp_path / "screen.png")
        assert np.array_equal(pixels_of((tmp_path / "screen.png").read_bytes()), await x_image(it.desktop))


@pytest.mark.parametrize("sdk", ["original", "ours"])
async def test_an_agent_written_for_the_original_sdk(write, sdk):
    require_tk()
    python = original_python() if sdk == "original" else sys.executable
    async with served() as it:
        events = await launch_recorder(it.desktop)
        png = await output_of(python, "-c", ORIGINAL_AGENT, it.runtime.url, env=os.environ | NO_TELEMETRY)
        keys = [event[0] for event in await events("ButtonPress", "KeyPress")]
        assert keys == ["h", "i", "Control_L", "s", 1, 3, 5, 5]
        assert pixels_of(png).shape == (480, 640, 3)
