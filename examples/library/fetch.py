"""Fetching the library and its test runner with pip, once for this folder."""

import compileall
import fcntl
import hashlib
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PINS = Path(__file__).parent / "pins.txt"
FETCHED = PINS.parent / ".hud" / f"library-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:12]}"
# The agent sees only the last. The first holds the right answers.
SOURCE, TESTS, TOOLS = FETCHED / "source", FETCHED / "tests", FETCHED / "tools"


def fetch() -> None:
    """Fill the three folders, unless that has been done. Rollouts that start together take turns."""
    FETCHED.parent.mkdir(exist_ok=True)
    with (FETCHED.parent / "library.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not FETCHED.exists():
            with tempfile.TemporaryDirectory(dir=FETCHED.parent) as scratch:
                download(Path(scratch))
                unpack(Path(scratch), draft := Path(scratch, "draft"))
                draft.rename(FETCHED)


def download(folder: Path) -> None:
    # uv makes virtual environments that have no pip.
    pip = [sys.executable, "-m", "pip"] if importlib.util.find_spec("pip") else [shutil.which("pip3")]
    if not pip[0]:
        raise RuntimeError("this example needs pip: python3 -m ensurepip")
    options = ["--no-deps", "--only-binary", ":all:", "--require-hashes", "-r", PINS, "-d", folder]
    result = subprocess.run([*pip, "download", *options], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"pip could not fetch what {PINS.name} names:\n{result.stderr}")


def unpack(wheels: Path, into: Path) -> None:
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(into / (SOURCE.name if wheel.name.startswith("toolz-") else TOOLS.name))
    # The sandbox can't write there, and would compile pytest for every run.
    compileall.compile_dir(into / TOOLS.name, quiet=2)
    (into / TESTS.name / "toolz").mkdir(parents=True)
    (into / SOURCE.name / "toolz/tests").rename(into / TESTS.name / "toolz/tests")
    # Its hashes would tell which file has the bug.
    next((into / SOURCE.name).glob("*.dist-info/RECORD")).unlink()
