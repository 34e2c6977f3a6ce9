"""Running our command line, other programs, and the original SDK."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HUD = [sys.executable, "-m", "hud.cli"]
ORIGINAL = ["hud==0.6.21", "typer==0.21.1"]
NO_TELEMETRY = {"HUD_TELEMETRY_ENABLED": "false", "HUD_CLI_ANALYTICS_ENABLED": "0"}


def unavailable(reason):
    """Skip on a developer's machine, but never in CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require_program(*names, install):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or unavailable(f"{names[0]} is not installed: {install}")


def uv():
    return os.environ.get("UV") or require_program(
        "uv", str(ROOT / ".tools/uv/bin/uv"), install="make install"
    )


def run(*command, env=None, **options):
    """Run to the end, and give the completed process with its output as text."""
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    environ = {**os.environ, **(env or {})}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environ, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def hud(*arguments, **options):
    return run(*HUD, *arguments, **options)


def original_python():
    """The Python of a virtual environment that holds the original SDK. Run it with `NO_TELEMETRY`."""
    return peer_python("original", *ORIGINAL)


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of a virtual environment of its own under .tools, which is made on first use."""
    venv = ROOT / ".tools" / name
    venv.parent.mkdir(exist_ok=True)
    with (venv.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "ready").exists():
            succeed(uv(), "venv", "--clear", "--no-project", "--python", sys.executable, venv)
            succeed(
                uv(),
                "pip",
                "install",
                "--no-config",
                "--compile-bytecode",
                "--python",
                venv,
                *requirements,
                cwd=venv,
            )
            (venv / "ready").touch()
    return venv / "bin" / "python"


@contextlib.asynccontextmanager
async def server_process(source, *arguments, python=sys.executable, env=None, **options):
    """`python -m hud.environment.server`, ours or the original's. The process gets `port` and `url`."""
    process = await asyncio.create_subprocess_exec(
        *map(str, [python, "-m", "hud.environment.server", source, *arguments]),
        stdout=subprocess.PIPE,
        env={**os.environ, **NO_TELEMETRY, **(env or {})},
        **options,
    )
    try:
        while not (line := await process.stdout.readline()).startswith(b"HUD_SERVE_PORT="):
            assert line, "the server ended before it printed its port"
        process.port = int(line.partition(b"=")[2])
        process.url = f"tcp://127.0.0.1:{process.port}"
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        try:
            await asyncio.wait_for(process.communicate(), 15)
        except TimeoutError:
            process.kill()
            await process.communicate()
