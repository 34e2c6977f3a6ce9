"""Real Ray clusters on this machine, and the drivers that use them.

A driver is always a program of its own, since Ray leaves threads in a process that it has connected.
"""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import textwrap
import time

import psutil

from hud.eval.ray.local_cluster import QUIET
from tests.support.programs import run

# Without a token, Ray would make one in the home folder.
VARIABLES = QUIET | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}

_NODE = """
import json, sys
from hud.eval.ray.local_cluster import serve_node
serve_node(**json.loads(sys.argv[1]))
"""
_SMALL = {"num_gpus": 0, "object_store_memory": 80 << 20, "memory": 1 << 30, "include_log_monitor": False}
# Ray's defaults take half a minute to give up on a node.
_WATCHFUL = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "prestart_worker_first_driver": False,
}

_PRELUDE = """
import asyncio, json, os, pathlib, signal, sys, time
from hud import HostedRuntime, Job, LocalRuntime, SubprocessRuntime, Task, Taskset
def show(value):
    print("RESULT", json.dumps(value, default=str), flush=True)
async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)
"""


class Node:
    def __init__(self, name, head, variables, parameters):
        settings = {"head": head, **_SMALL, **parameters}
        if head is None:
            settings["_system_config"] = _WATCHFUL
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _NODE, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **VARIABLES, "NODE_NAME": name, **variables},
            start_new_session=True,
        )

    def wait(self):
        with self.process.stdout as answer:
            self.address = answer.readline().strip()
        assert self.address, "a Ray node did not start"

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def crash(self):
        """As if its machine had lost power. Its first process lives on, to remove its folder."""
        family = self.family()
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(number)

    def stop(self):
        self.process.stdin.close()
        self.process.wait(60)


class Cluster:
    def __init__(self):
        self.nodes = {}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in reversed(list(self.nodes)):
            self.remove(name)

    @property
    def address(self):
        return next(iter(self.nodes.values())).address

    @property
    def variables(self):
        return VARIABLES | {"RAY_ADDRESS": self.address}

    def add(self, name, variables=None, **parameters):
        self.nodes[name] = Node(name, self.address if self.nodes else None, variables or {}, parameters)
        self.nodes[name].wait()

    def remove(self, name):
        self.nodes.pop(name).stop()

    def drive(self, folder, script, **variables):
        return drive(folder, script, self.variables | variables)


def drive(folder, script, variables):
    """Run a script that defines `main`, and give what it shows."""
    (folder / "drive.py").write_text(f"{_PRELUDE}{textwrap.dedent(script)}\nasyncio.run(main())\n")
    result = run(sys.executable, "drive.py", cwd=folder, env=variables)
    assert result.returncode == 0, result.stdout + result.stderr
    shown = [json.loads(line[7:]) for line in result.stdout.splitlines() if line.startswith("RESULT ")]
    return shown[0] if len(shown) == 1 else shown


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(0.05)
    return value


def hosted_processes():
    """The workers and the environments among this process's descendants."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            if any(mark in command for mark in ("HudWorker", "hud.eval.providers.forking", "hud-worker-")):
                found.append(child)
    return found
