"""One contract, on every provider and wrapper."""

import contextlib
import sys

import pytest

from hud import DockerRuntime, LocalRuntime, Runtime, SubprocessRuntime, Task, Taskset
from hud.eval import Shared, Warm
from hud.eval.runtime import BaseProvider, serve_row
from hud.eval.store.reader import reading
from tests.containers.engines import scope  # noqa: F401
from tests.gyms.boxes import gym, typing
from tests.hosted.clusters import VARIABLES
from tests.jobs.support import everything_in
from tests.providers.contract import CHECKS, ENV, ON_RAY, adds_odd_numbers, row
from tests.support.images import env_image
from tests.support.programs import ROOT, server_process, succeed

pytestmark = pytest.mark.timeout(900)


class Plain:
    """A user's provider that knows nothing of the base class."""

    def __init__(self, source):
        self.source = source

    def __call__(self, task):
        return LocalRuntime(self.source)(task)


class Subclass(Plain, BaseProvider):
    pass


HERE = {
    "local": LocalRuntime,
    "subprocess": SubprocessRuntime,
    "plain": Plain,
    "subclass": Subclass,
    "warm": lambda source: Warm(SubprocessRuntime(source), size=1),
    "shared": lambda source: Shared(SubprocessRuntime(source), width=2),
    "warm-shared": lambda source: Warm(Shared(LocalRuntime(source), width=4), size=1),
}
IN_DOCKER = {
    "docker": DockerRuntime,
    "warm-docker": lambda image: Warm(DockerRuntime(image), size=1),
    "shared-docker": lambda image: Shared(DockerRuntime(image), width=2),
}


@pytest.fixture
def source(write):
    return write("source/env.py", ENV)


@pytest.mark.parametrize("check", CHECKS, ids=lambda it: it.__name__)
class TestTheContract:
    @pytest.mark.parametrize("name", HERE)
    async def test_on_this_machine(self, name, check, source, tmp_path):
        await check(HERE[name](source), tmp_path)

    async def test_on_a_running_server(self, check, source, tmp_path):
        async with server_process(source) as server:
            await check(Runtime(server.url), tmp_path)

    @pytest.mark.usefixtures("scope")
    @pytest.mark.parametrize(
        "name", [pytest.param(it, marks=[] if it == "docker" else [pytest.mark.slow]) for it in IN_DOCKER]
    )
    async def test_in_docker(self, name, check, tmp_path):
        await check(IN_DOCKER[name](env_image(ENV)), tmp_path)


@pytest.mark.xdist_group("ray")
@pytest.mark.parametrize("name", ["hosted", pytest.param("hosted-warm", marks=pytest.mark.slow)])
def test_the_contract_on_ray(name, monkeypatch):
    assert name in ON_RAY
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    token = {"RAY_AUTH_TOKEN": VARIABLES["RAY_AUTH_TOKEN"]}
    passed = succeed(sys.executable, "-m", "tests.providers.contract", name, cwd=ROOT, env=token)
    assert passed.split() == [it.__name__ for it in CHECKS]


def recorded(job):
    with reading(job.path) as reader:
        return reader.overview().settings


@pytest.mark.parametrize("name", HERE)
async def test_a_job_records_the_source_that_its_provider_serves(name, source, tmp_path):
    job = await row("add", a=1).run(adds_odd_numbers, provider := HERE[name](source), store=tmp_path / "job")
    settings = recorded(job)
    assert (settings["placement"]["name"], settings["placement"]["source"]) == (
        type(provider).__name__,
        str(source),
    )
    assert [it["path"] for it in settings["sources"]] == [str(source)]


@pytest.mark.usefixtures("scope")
@pytest.mark.parametrize("name", IN_DOCKER)
async def test_a_job_records_the_image_that_its_provider_runs(name, tmp_path):
    provider = IN_DOCKER[name](image := env_image(ENV))
    job = await row("add", a=1).run(adds_odd_numbers, provider, store=tmp_path / "job")
    image_id = succeed("docker", "image", "inspect", "--format", "{{.Id}}", image).strip()
    assert recorded(job)["placement"].items() >= {"image": image, "image_id": image_id}.items()


@pytest.mark.parametrize("name", HERE)
async def test_a_row_that_asks_too_much_is_ungraded_and_not_retried(name, source):
    greedy = Task(env="contract", id="add", args={"a": 3}, runtime_config={"resources": {"cpu": 1}})
    job = await Taskset("t", [greedy, row("add", a=1)]).run(adds_odd_numbers, HERE[name](source), retries=2)
    assert [(run.reward, run.failed_attempts) for run in job.runs] == [(None, []), (1, [])]
    assert "can't honour resources.cpu" in job.runs[0].error.message


class Careful(Subclass):
    """Declares all that it can."""

    def __init__(self, source):
        super().__init__(source)
        self.events = []

    def check_row(self, task):
        if task.args["a"] > 5:
            raise ValueError("that is too large")

    @contextlib.asynccontextmanager
    async def open_batch(self, agent):
        self.events.append("opened")
        yield
        self.events.append("closed")

    def describe(self):
        return {"name": "Careful", "region": "north", "login": "me:hunter2-declared"}

    def secret_values(self):
        return {"LOGIN": "hunter2-declared"}


WRAPPERS = [lambda it: it, lambda it: Warm(it, size=1), lambda it: Shared(Warm(it, size=1), width=1)]


@pytest.mark.parametrize("wrap", WRAPPERS)
async def test_wrappers_pass_on_what_a_provider_declares(wrap, source, tmp_path):
    async def echo(run):
        run.trace.content = "hunter2-declared"

    provider = Careful(source)
    rows = Taskset("t", [row("add", a=1), row("add", a=9)])
    job = await rows.run(echo, wrap(provider), retries=1, store=tmp_path / "job")
    assert [(run.reward, run.failed_attempts) for run in job.runs] == [(0, []), (None, [])]
    assert (job.runs[1].error.fault, job.runs[1].error.message) == ("environment", "that is too large")
    assert provider.events == ["opened", "closed"]
    assert recorded(job)["placement"].items() >= {"region": "north", "login": "me:[redacted:LOGIN]"}.items()
    assert b"hunter2" not in everything_in(job.path)


async def awaited(self, task):
    raise ValueError("never")


async def undecorated(self, task):
    yield


@pytest.mark.parametrize(
    ("member", "value", "problem"),
    [
        ("task_kinds", "gym", "is a list of names"),
        ("task_kinds", ["gyms"], "did you mean 'gym'"),
        ("check_row", awaited, "check_row is never awaited"),
        ("source_files", lambda self: "env.py", "must return a list of paths"),
        ("secret_values", lambda self: ["hunter2"], "must return a dict"),
        ("secret_values", lambda self: {"KEY": None}, "values, as text"),
        ("__call__", undecorated, "@asynccontextmanager"),
    ],
)
async def test_a_mistaken_member_is_refused(member, value, problem, source):
    provider = type("Mistaken", (Subclass,), {member: value})(source)
    with pytest.raises((TypeError, ValueError), match=problem):
        await row("add", a=1).run(adds_odd_numbers, provider)


@pytest.mark.usefixtures("scope")
@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("kinds", [("template",), ("template", "gym")])
async def test_only_a_provider_that_lists_gyms_gets_them_and_none_is_shared(kinds, wrap):
    class Counting(BaseProvider):
        task_kinds, calls = kinds, 0

        def __call__(self, task):
            self.calls += 1
            return serve_row(task)

    task = Task(prompt="Go.", gym=gym(), evaluate=("shell", "test $(wc -l < /marks) = 1"))
    job = await task.run(typing("echo >> /marks"), wrap(provider := Counting()), group=2, max_concurrent=1)
    assert [run.reward for run in job.runs] == [1, 1]
    assert provider.calls >= 2 if "gym" in kinds else provider.calls == 0
