import gc
import os
import textwrap

import pytest

from hud._advice import warn_once
from tests.support import leaks
from tests.support.engine import BASE_IMAGE
from tests.support.markers import markers_of
from tests.support.programs import ROOT

# OpenBLAS replaces its threads after any fork, and the new ones would pass for a leak.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from what the tests import, which lives to the end anyway."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        for marker in markers_of(item):
            item.add_marker(marker)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def _own_process():
    leaks.adopt_orphans()
    for name in [name for name in os.environ if name.startswith("HUD_")]:
        del os.environ[name]
    os.environ["HUD_BASE_IMAGE"] = BASE_IMAGE
    os.environ["HUD_CACHE_DIR"] = str(ROOT / ".tools/cache")


@pytest.fixture(autouse=True)
def _own_jobs_folder(_own_process, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HUD_JOBS_DIR", str(tmp_path_factory.mktemp("jobs")))


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    """Every test fails if a process, socket or thread outlives it."""
    before = leaks.inventory()
    yield
    leaks.assert_back_to(before)


@pytest.fixture(autouse=True)
def _warnings_are_new():
    warn_once.cache_clear()


@pytest.fixture
def write(tmp_path):
    """Write a file under the test's folder, from an indented string."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write
