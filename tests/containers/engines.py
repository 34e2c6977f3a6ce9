"""Other ways to the one engine, and what a test has on it."""

import contextlib
import json
import os
import re
import secrets
import selectors
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from hud import Task
from hud.eval.docker.api.endpoint import find_endpoint
from tests.support.engine import base_image
from tests.support.images import env_image
from tests.support.programs import require_program, run, succeed, unavailable

ENV = '''
import asyncio, os, socket, subprocess, threading
from pathlib import Path
from hud import Environment
from hud.environment import Capability

env = Environment("box")
exec(os.environ.get("ON_IMPORT", ""))

@env.initialize
async def echo():
    """Answers only when its client has finished, so it needs a half-close."""
    listener = socket.create_server(("127.0.0.1", 0))
    def answer():
        while peer := listener.accept()[0]:
            with peer:
                peer.sendall(peer.makefile("rb").read())
    threading.Thread(target=answer, daemon=True).start()
    env.add_capability(Capability("echo", "raw/1", f"tcp://127.0.0.1:{listener.getsockname()[1]}"))

@env.shutdown
async def leave():
    exec(os.environ.get("ON_SHUTDOWN", ""))

@env.template()
async def add(a: int, b: int = 1):
    answer = yield f"{a}+{b}"
    yield answer == str(a + b)

@env.template()
async def shell(command: str):
    yield subprocess.run(command, shell=True, capture_output=True, text=True).stdout.strip() or "nothing"
    yield 1

@env.template()
async def grade_by(code: str):
    yield "ready"
    exec(code)
    yield 1
'''


def box_image():
    return env_image(ENV)


def row(id, runtime_config=None, **args):
    return Task(env="box", id=id, args=args, runtime_config=runtime_config)


def engine_socket():
    base_image()
    if (endpoint := find_endpoint()).scheme != "unix":
        unavailable("these tests need an engine on this machine")
    return endpoint.host.removeprefix("unix://")


class Scope:
    """What was made under one HUD_DOCKER_SCOPE, as the `docker` command sees it."""

    def __init__(self):
        self.name = f"test-{secrets.token_hex(6)}"
        self._docker = ["docker", "--host", f"unix://{engine_socket()}"]

    def docker(self, *arguments):
        return succeed(
            *self._docker, *arguments, env={"DOCKER_CONTEXT": "", "DOCKER_TLS_VERIFY": ""} | _PLAIN
        )

    def list(self, kind):
        every = ["--all"] * (kind == "container")
        return self.docker(kind, "ls", "-q", *every, "--filter", f"label=hud.scope={self.name}").split()

    def things(self):
        return {kind: found for kind in ("container", "network", "volume") if (found := self.list(kind))}

    def inspect(self):
        return json.loads(self.docker("inspect", *self.list("container")))

    def assert_emptied(self, seconds=30):
        deadline = time.monotonic() + seconds
        while things := self.things():
            assert time.monotonic() < deadline, f"left on the engine: {things}"
            time.sleep(0.2)


_PLAIN = {"DOCKER_CERT_PATH": "", "DOCKER_HOST": ""}


@pytest.fixture
def scope(monkeypatch):
    """The test fails if it leaves anything on the engine."""
    scope = Scope()
    monkeypatch.setenv("HUD_DOCKER_SCOPE", scope.name)
    yield scope
    for kind, names in (left := scope.things()).items():
        scope.docker(kind, "rm", *["--force"] * (kind != "network"), *names)
    assert not left


class Gateway:
    """Passes connections on to the engine, and keeps what they sent. It can hold back a creation."""

    def __init__(self, *, tcp=False, tls=None):
        self._engine, self._tls, self._folder = engine_socket(), tls, tempfile.TemporaryDirectory()
        if tcp:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.host = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        else:
            self._listener = socket.create_server(f"{self._folder.name}/s", family=socket.AF_UNIX)
            self.host = f"unix://{self._folder.name}/s"
        self.is_creating, self.may_create, self.has_created = (threading.Event() for _ in range(3))
        self.may_create.set()
        self.is_down = False
        self._sent, self._is_closed = [], False
        self._threads = [threading.Thread(target=self._accept)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *exception):
        self._is_closed = True
        self.may_create.set()
        for thread in self._threads:
            thread.join()
        self._listener.close()
        self._folder.cleanup()

    def count(self, request):
        return sum(len(re.findall(request.encode(), sent)) for sent in self._sent)

    def creations(self):
        bodies = (
            it for sent in self._sent for it in re.split(rb"(?s)/containers/create.*?\r\n\r\n", sent)[1:]
        )
        return [json.JSONDecoder().raw_decode(body.decode("latin-1"))[0] for body in bodies]

    def _accept(self):
        self._listener.settimeout(0.05)
        while not self._is_closed:
            with contextlib.suppress(TimeoutError):
                self._threads.append(threading.Thread(target=self._pass_on, args=self._listener.accept()[:1]))
                self._threads[-1].start()

    def _pass_on(self, client):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(client)
            if self._tls:
                client = stack.enter_context(self._tls.wrap_socket(client, server_side=True))
            engine = stack.enter_context(socket.socket(socket.AF_UNIX))
            engine.connect(self._engine)
            selector = stack.enter_context(selectors.DefaultSelector())
            selector.register(client, selectors.EVENT_READ, engine)
            selector.register(engine, selectors.EVENT_READ, client)
            self._sent.append(sent := bytearray())
            while not (self._is_closed or self.is_down):
                for key, _ in selector.select(0.05):
                    if not (data := key.fileobj.recv(1 << 16)):
                        return
                    is_held = b"/containers/create" in data and not self.may_create.is_set()
                    if is_held:
                        data += b"" if data.endswith(b"}") else client.recv(1 << 16)
                        self.is_creating.set()
                        self.may_create.wait()
                    sent += data * (key.fileobj is client)
                    key.data.sendall(data)
                    if is_held:  # The engine makes it, whether or not its client is still there.
                        self._reply_to_creation(engine, client)

    def _reply_to_creation(self, engine, client):
        reply = engine.recv(1 << 16)
        if b"201 Created" in reply:
            self.has_created.set()
        client.sendall(reply)


def certificates(folder):
    """Write what DOCKER_CERT_PATH holds, and give a server's context that demands it."""
    openssl = require_program("openssl", install="apt-get install openssl")
    succeed(
        *(openssl, "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
        *("-subj", "/CN=engine", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", folder / "key.pem", "-out", folder / "cert.pem"),
    )
    shutil.copy(folder / "cert.pem", folder / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    """A real sshd on loopback, which `ssh` knows as `box`. Gives the folder of its keys."""
    server = require_program("sshd", "/usr/sbin/sshd", install="apt-get install openssh-server")
    client = require_program("ssh", install="apt-get install openssh-client")
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        succeed("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host box\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known\n"
    )
    # ssh finds its settings by the account, not by HOME.
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {client} -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        *(f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder}/host", "PidFile=none", "StrictModes=no"),
        *(f"AuthorizedKeysFile={folder}/user.pub", "PasswordAuthentication=no", "UsePAM=yes"),
    ]
    command = [server, "-D", "-f", os.devnull, "-E", folder / "log", *(f"-o{it}" for it in settings)]
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + 30
            while (login := run("ssh", "-oBatchMode=yes", "box", "true")).returncode:
                assert process.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, login.stderr
                time.sleep(0.05)
            yield folder
        finally:
            process.terminate()
