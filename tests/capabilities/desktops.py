"""Served desktops, a program that reports its input, and the X server's own image of its screen."""

import asyncio
import contextlib
import json
import struct
import subprocess
from types import SimpleNamespace

import numpy as np
import psutil

from hud import Environment, Runtime, connect
from hud.environment.server import bind
from tests.support.programs import require_program, run, unavailable

TK_PYTHON = "/usr/bin/python3"

# It fills the screen, prints each event, and turns from red to blue at a click, after the delay given.
RECORDER = """
import json, sys, tkinter as tk

root = tk.Tk()
root.title("Recorder")
root.attributes("-fullscreen", True)
root.configure(background="#ff0000")

def note(event):
    key = event.keysym if event.num == "??" else event.num
    print(json.dumps([event.type.name, key, event.x_root, event.y_root, event.state]), flush=True)

for sequence in ("<ButtonPress>", "<ButtonRelease>", "<B1-Motion>", "<KeyPress>", "<KeyRelease>"):
    root.bind(sequence, note)
turn_blue = lambda: root.configure(background="#0000ff")
root.bind("<ButtonRelease>", lambda _: root.after(int(sys.argv[1]), turn_blue), add=True)
root.mainloop()
"""


def require_desktop():
    require_program("Xtigervnc", "Xvnc", install="apt-get install tigervnc-standalone-server")
    require_program("openbox", install="apt-get install openbox fonts-dejavu-core")


def require_tk():
    require_program(TK_PYTHON, install="apt-get install python3-tk")
    if run(TK_PYTHON, "-c", "import tkinter").returncode:
        unavailable("Tk is not installed: apt-get install python3-tk")


def require_gnumeric():
    require_desktop()
    require_program("gnumeric", install="apt-get install gnumeric")


def descendants(name=""):
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * (name in child.name() and child.status() != psutil.STATUS_ZOMBIE)
    return found


def xterm():
    path = require_program("xterm", install="apt-get install xterm")
    return [path, "-fa", "DejaVu Sans Mono"]


@contextlib.asynccontextmanager
async def served(size=(640, 480), **options):
    require_desktop()
    env = Environment()
    desktop = env.desktop(size, **options)
    await env.start()
    try:
        async with await bind(env) as server:
            runtime = Runtime(f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            async with connect(runtime) as client:
                screen = await client.open("screen")
                yield SimpleNamespace(env=env, desktop=desktop, runtime=runtime, client=client, screen=screen)
    finally:
        await env.stop()


async def launch_recorder(desktop, delay_ms=0):
    """Gives an async function that takes the events since its last call."""
    require_tk()
    application = await desktop.launch(TK_PYTHON, "-c", RECORDER, str(delay_ms), window="Recorder")
    taken = 0

    async def events(*kinds):
        nonlocal taken
        assert await desktop.settle(30)
        lines = application.output.splitlines()[taken:]
        taken += len(lines)
        return [tuple(event[1:]) for event in map(json.loads, lines) if event[0] in kinds]

    return events


async def output_of(*command, env=None, status=0):
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    assert process.returncode == status, errors.decode()
    return output


async def x_image(desktop):
    assert await desktop.settle(30)
    xwd = require_program("xwd", install="apt-get install x11-apps")
    dump = await output_of(xwd, "-root", "-silent", env=desktop.env)
    header = struct.unpack_from(">25I", dump)
    width, height, bits, stride = header[4], header[5], header[11], header[12]
    assert (header[7], header[14]) == (0, 0xFF0000), "expected blue, green, red"
    rows = np.frombuffer(dump[-height * stride :], np.uint8).reshape(height, stride)
    return rows[:, : width * bits // 8].reshape(height, width, -1)[..., 2::-1]
