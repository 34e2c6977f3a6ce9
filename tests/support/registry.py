"""Debian's image registry, on this machine's loopback."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest

from tests.support.programs import require_program


@contextlib.contextmanager
def running_registry(tmp_path_factory):
    """Give its host and port."""
    program = require_program("docker-registry", install="apt-get install docker-registry")
    folder = tmp_path_factory.mktemp("registry")
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    settings = {"version": 0.1, "storage": storage, "http": {"addr": "127.0.0.1:0"}, "log": {"level": "info"}}
    (folder / "config.yml").write_text(json.dumps(settings))
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([program, "serve", folder / "config.yml"], stdout=log, stderr=log)
    try:
        while not (address := re.search(r"listening on (127.0.0.1:\d+)", (folder / "log").read_text())):
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.05)
        yield address[1]
    finally:
        server.kill()
        server.wait()
        shutil.rmtree(folder)
