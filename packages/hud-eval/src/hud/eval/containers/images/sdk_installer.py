"""Installs the wheels beside this file into an image, where it is called install.py."""

import importlib.metadata
import platform
import subprocess
import sys
from pathlib import Path


def main() -> None:
    wheels = Path(__file__).parent / "wheels"
    if tuple(map(int, platform.python_version_tuple()[:2])) < (3, 11):
        sys.exit(f"hud-env needs Python 3.11 or later, and this image has {platform.python_version()}")
    if any(importlib.metadata.distributions(name="hud")):
        sys.exit("this image holds the original HUD SDK, whose import name is also `hud`; uninstall it first")
    if _run("-m", "pip", "--version").returncode:
        sys.exit(f"{sys.executable} has no pip; add it, or install the wheels in {wheels} some other way")
    options = ["--no-index", "--no-deps", "--no-cache-dir", "--force-reinstall", "--find-links", str(wheels)]
    installed = _run("-m", "pip", "install", *options, "hud-transport", "hud-env")
    if "No matching distribution found for hud-transport" in installed.stderr:
        system = " ".join([platform.machine(), *platform.libc_ver()]).strip()
        offered = ", ".join(sorted(path.name for path in wheels.glob("hud_transport-*")))
        sys.exit(
            f"this image ({system}) can't load {offered}. On the host, set HUD_WHEELS to a folder with a "
            "wheel of hud-transport that fits, or HUD_RUST_IMAGE to a like image with Rust to compile one in"
        )
    if installed.returncode:
        sys.exit(installed.stderr)
    if (loaded := _run("-c", "import hud.environment.serving.command")).returncode:
        sys.exit(
            f"{loaded.stderr}\nhud-env doesn't load; first pip install -r .hud-sdk/dependencies/base.txt"
        )


def _run(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd="/")


if __name__ == "__main__":
    main()
