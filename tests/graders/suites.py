"""What the tests of `SuiteGrader` share."""

import importlib.util
import shutil
from pathlib import Path

from hud.environment import Mount

_PYTEST = ["pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"]


def pytest_in(folder):
    """Fill a folder with this Python's pytest, and without its plugins, which take seconds to load."""
    for name in _PYTEST:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, folder / name)
        else:
            shutil.copy(origin, folder)
    # pytest prints pluggy's version.
    for metadata in origin.parent.glob("pluggy-*.dist-info"):
        shutil.copytree(metadata, folder / metadata.name)
    return folder


def with_pytest(folder, mounts=(), **env):
    """The options that let a workspace's shell run `python3 -m pytest` from such a folder."""
    return {"mounts": [Mount("ro", folder, folder), *mounts], "env": {"PYTHONPATH": str(folder), **env}}
