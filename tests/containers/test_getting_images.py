"""An image is pulled or built once a batch, and one that can't be had is refused before any rollout."""

import asyncio
import json
import os
import secrets

import pytest

from hud import DockerRuntime
from hud.eval.containers.errors import BuildFailedError, ImageNotFoundError
from hud.eval.containers.images.context import Build
from hud.eval.docker.engine.engine import shared_engine
from hud.eval.docker.images.image import get_image
from tests.containers.engines import ENV, Gateway, row
from tests.support.engine import base_image
from tests.support.images import SERVE, sdk_image
from tests.support.registry import running_registry
from tests.support.sums import adder, idle
from tests.support.waiting import eventually

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]

FROM = "ARG BASE=python:3.11-slim\nFROM ${BASE}\n"


@pytest.fixture
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory) as host:
        yield host


@pytest.mark.slow
async def test_a_folder_is_built_once_without_what_it_ignores(write, tmp_path, monkeypatch):
    write("Dockerfile", f"{FROM}ARG WORD\nENV WORD=$WORD\nWORKDIR /app\nCOPY . .\n{SERVE}")
    write(".dockerignore", "\ufeff# private\r\n*.key\r\n!public.key\r\nbig/\r\n")
    for name in ("env.py", "secret.key", "public.key", "big/file", ".hud/jobs/answers"):
        write(name, ENV)
    monkeypatch.setenv("HUD_BASE_IMAGE", sdk_image())
    provider = DockerRuntime(tmp_path, build_args={"WORD": "hello"})
    assert provider.source == tmp_path
    with Gateway() as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        task = row("shell", command="echo $WORD $(ls -A | grep -v pycache)")
        job = await task.run(idle, runtime=lambda task: provider(task), group=2, rollout_timeout=120)
        assert gateway.count(r"POST \S*/build\?") == 1
    assert [run.prompt_text for run in job.runs] == ["hello Dockerfile env.py public.key"] * 2


@pytest.mark.parametrize(
    "ignored",
    [
        "**/secret\n!secret-notes\n/data\n*.MD\n#x\n  ./a/*/c.txt  \n?.py",
        "*\n!a\na/b\n!a/b/d.txt\n![^d]ata\n!secret/**",
    ],
)
@pytest.mark.slow
async def test_a_context_holds_what_the_docker_command_would_send(write, tmp_path, scope, ignored):
    names = "secret/key a/secret/key secret-notes data/x Data/x R.md R.MD #x a/b/c.txt a/b/d.txt e.py ee.py"
    for name in names.split():
        write(name, name)
    write(".dockerignore", f"{ignored}\nDockerfile\n.dockerignore")
    write("Dockerfile", f"FROM {base_image()}\nCOPY . /context")
    async with shared_engine() as engine:
        ours = (await get_image(engine, Build(tmp_path))).id
    theirs = scope.docker("build", "--quiet", tmp_path).strip()
    listings = [scope.docker("run", "--rm", it, "find", "/context", "-type", "f") for it in (ours, theirs)]
    assert sorted(listings[0].split()) == sorted(listings[1].split())
    assert "/context/a/b/d.txt" in listings[0]


async def test_an_image_follows_its_content_and_not_its_times(write, tmp_path, scope):
    write("Dockerfile", "FROM scratch\nCOPY file /")
    names = []
    for text in [first := secrets.token_hex(), first, secrets.token_hex()]:
        write("file", text)
        async with shared_engine() as engine:
            names.append((await get_image(engine, Build(tmp_path))).name)
    scope.docker("rmi", *set(names))
    assert names[0] == names[1] != names[2]


async def test_a_file_keeps_its_time(write, tmp_path, scope):
    os.utime(write("file", secrets.token_hex()), (1_600_000_000, 1_600_000_000))
    write("Dockerfile", f"FROM {base_image()}\nCOPY file /")
    async with shared_engine() as engine:
        name = (await get_image(engine, Build(tmp_path))).name
    modified = scope.docker("run", "--rm", name, "stat", "-c", "%Y", "/file")
    scope.docker("rmi", name)
    assert modified.strip() == "1600000000"


async def test_a_failed_build_shows_its_step_and_output(write, tmp_path, monkeypatch):
    write("Dockerfile", f"{FROM}RUN echo the compiler $((1 + 1)) complains >&2; exit 7")
    provider = DockerRuntime(tmp_path)
    with pytest.raises(BuildFailedError, match=r"Step 3/3 : RUN echo.*code: 7") as caught:
        await row("add", a=1).run(adder, runtime=provider)
    assert "the compiler 2 complains" in caught.value.output

    with Gateway() as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        job = await row("add", a=1).run(adder, runtime=lambda task: provider(task), group=3, max_concurrent=1)
        assert gateway.count(r"POST \S*/build\?") == 1
    assert [(run.reward, run.error.fault) for run in job.runs] == [(None, "environment")] * 3
    assert "the compiler 2 complains" in job.runs[2].error.output


async def test_a_dockerfile_that_doesnt_parse_is_a_failed_build(write):
    with pytest.raises(BuildFailedError, match="FORM"):
        async with DockerRuntime(write("other.Dockerfile", "FORM scratch")):
            pass


async def test_cancelling_a_build_stops_it_on_the_engine(scope):
    lines = []
    build = Build(None, text=f"{FROM}LABEL hud.scope={scope.name}\nRUN echo $((40 + 2)); sleep 600")

    async def get():
        async with shared_engine() as engine:
            await get_image(engine, build, lines.append)

    getting = asyncio.create_task(get())
    await eventually(lambda: "42" in lines or getting.done(), 120)
    assert scope.list("container")
    getting.cancel()
    await asyncio.wait([getting])
    scope.assert_emptied()


async def test_an_image_is_pulled_once_with_progress(registry, scope):
    name, lines = f"{registry}/tiny:1", []
    async with shared_engine() as engine:
        build = Build(None, text="FROM scratch\nCOPY a /", files={"a": secrets.token_bytes(99)}, tag=name)
        built = await get_image(engine, build)
        scope.docker("push", name)
        scope.docker("rmi", name)
        pulled = await asyncio.gather(*(get_image(engine, name, lines.append) for _ in range(3)))
    scope.docker("rmi", name)
    assert {image.id for image in pulled} == {built.id}
    assert lines.count("1 of 1 layers, 0 MB") == 1


async def test_a_local_image_of_another_platform_is_replaced_by_the_right_one(registry, scope):
    name = f"{registry}/tiny:2"
    async with shared_engine() as engine:
        for platform in ("linux/arm64", "linux/s390x"):
            files = {"a": secrets.token_bytes(9)}
            build = Build(None, text="FROM scratch\nCOPY a /", files=files, tag=name, platform=platform)
            built = await get_image(engine, build)
            if platform == "linux/arm64":
                scope.docker("push", name)
                scope.docker("rmi", name)
        assert (await get_image(engine, name, platform="linux/s390x")).id == built.id
        pulled = await get_image(engine, name, platform="linux/aarch64")
        with pytest.raises(ImageNotFoundError, match="linux/ppc64le"):
            await get_image(engine, name, platform="linux/ppc64le")
    scope.docker("rmi", name, built.id)
    assert pulled.architecture == "arm64"


async def test_a_broken_credential_helper_for_another_registry_stops_no_build(write, monkeypatch, scope):
    config = write("docker/config.json", json.dumps({"credHelpers": {"registry.invalid": "absent"}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(config.parent))
    async with shared_engine() as engine:
        build = Build(None, text="FROM scratch\nCOPY a /", files={"a": secrets.token_bytes(9)})
        with pytest.warns(UserWarning, match="docker-credential-absent"):
            scope.docker("rmi", (await get_image(engine, build)).name)


async def test_a_missing_image_is_refused_before_any_rollout(registry):
    with pytest.raises(ImageNotFoundError, match=f"no image {registry}/absent, and pulling it failed"):
        await row("add", a=1).run(adder, runtime=DockerRuntime(f"{registry}/absent"))
    job = await row("add", {"image": f"{registry}/absent"}, a=1).run(adder, runtime=DockerRuntime())
    assert (job.reward, job.runs[0].error.fault) == (None, "infrastructure")
    with pytest.raises(ImageNotFoundError, match="not the name of an image"):
        await row("add", a=1).run(adder, runtime=DockerRuntime(f"{registry}/Not A Name"))
