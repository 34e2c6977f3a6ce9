"""A Dockerfile that needs BuildKit is built by it, or refused by name."""

import os
import secrets

import pytest

from hud.eval.containers.errors import BuildFailedError
from hud.eval.containers.images.context import Build
from hud.eval.docker.engine.engine import shared_engine
from hud.eval.docker.images.buildkit import find_buildx
from hud.eval.docker.images.image import get_image
from tests.support.engine import base_image
from tests.support.programs import ROOT, unavailable

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("scope")]

MOUNT = "RUN --mount=type=tmpfs,target=/scratch"


@pytest.fixture
def buildx(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT}/.tools/buildx/bin")
    if not find_buildx():
        unavailable("docker buildx is not installed: make programs")


async def built(build, lines=None):
    async with shared_engine() as engine:
        return await get_image(engine, build, (lines if lines is not None else []).append)


def output_of(scope, image, command):
    try:
        return scope.docker("run", "--rm", "--pull=never", image.id, "sh", "-c", command).split()
    finally:
        scope.docker("rmi", image.name)


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("RUN <<EOF\necho hi\nEOF", "a heredoc in RUN"),
        ("run cat <<-'END' >/file\n\thi\n\tEND", "a heredoc in RUN"),
        ("COPY <<EOF /file\nEOF", "a heredoc in COPY"),
        ("RUN \\\n  # cached\n  --mount=type=cache,target=/a true", "RUN --mount"),
        ("COPY --chown=1 --exclude=*.key . /", "COPY --exclude"),
        ("ADD --chmod=755 a /", "ADD --chmod"),
        ("FROM --platform=$BUILDPLATFORM scratch", "BUILDPLATFORM in FROM"),
    ],
)
async def test_without_buildx_it_is_refused_by_name(lines, name, monkeypatch):
    refusal = f"buildx is not installed; see https://docs.docker.com/go/buildx/.\nThe Dockerfile uses {name},"
    with monkeypatch.context() as patch, pytest.raises(BuildFailedError, match=refusal):
        patch.setenv("PATH", "/nowhere")
        await built(Build(None, text=f"FROM scratch\n{lines}\n"))


async def test_the_classic_builder_is_given_the_platform_and_takes_what_only_looks_new(scope, monkeypatch):
    architecture = scope.docker("version", "--format", "{{.Server.Arch}}").strip()
    text = f"""FROM {base_image()}
        ARG TARGETARCH
        ARG TARGETPLATFORM
        # RUN --mount
        RUN echo $TARGETARCH $TARGETPLATFORM $((1 <<2)) --mount >/file
    """
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        image = await built(Build(None, text=text))
    assert output_of(scope, image, "cat /file") == [architecture, f"linux/{architecture}", "4", "--mount"]


async def test_buildkit_gets_the_same_context_arguments_and_labels(buildx, write, tmp_path, scope):
    write(
        "Dockerfile", f"FROM {base_image()}\nARG WORD\nCOPY . /app\n{MOUNT} echo $WORD $((6 * 7)) | tee /word"
    )
    write(".dockerignore", "*.key")
    for name in ("secret.key", ".hud/jobs/answers"):
        write(name, "hidden")
    for content in (secrets.token_hex(), secrets.token_hex()):  # An edit that keeps the size.
        write("run", content).chmod(0o775)
        labels, lines = {"large": "x" * 200_000}, []
        image = await built(Build(tmp_path, args={"WORD": "hi"}, labels=labels), lines)
        assert (image.labels["large"], "hi 42" in lines) == (labels["large"], True)
        listing = output_of(scope, image, "cat /word; ls -A /app; stat -c '%a %u' /app/run; cat /app/run")
        assert listing == ["hi", "42", "Dockerfile", "run", "775", "0", content]


async def test_a_failure_under_buildkit_shows_its_step_and_output(buildx):
    text = f"FROM {base_image()}\n{MOUNT} echo the compiler $((1 + 1)) complains; exit 7"
    with pytest.raises(BuildFailedError, match=r"Step 2/2 : RUN --mount.*code: 7") as caught:
        await built(Build(None, text=text))
    assert "the compiler 2 complains" in caught.value.output


async def test_a_heredoc_is_built_or_else_named_by_an_engine_that_lacks_them(buildx, scope):
    try:
        image = await built(Build(None, text=f"FROM {base_image()}\nCOPY <<END /file\nhello\nEND\n"))
    except BuildFailedError as error:
        assert "uses a heredoc in COPY" in str(error)
    else:
        assert output_of(scope, image, "cat /file") == ["hello"]
