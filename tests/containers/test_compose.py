"""Compose projects on the real engine."""

# ruff: noqa: F811

import asyncio
import json
import secrets
import signal
import subprocess
import textwrap

import pytest
from docker import APIClient
from docker.errors import APIError
from docker.types import IPAMConfig, IPAMPool

from hud import ComposeProject, DockerRuntime, Job, RuntimeConfig, Task
from hud.eval import rollout
from hud.eval.docker.engine.engine import shared_engine
from hud.eval.docker.engine.network import own_network
from hud.eval.runtime import DockerBindMount
from hud.eval.store.errors import JobChangedError
from tests.containers.engines import Gateway, scope, sshd  # noqa: F401
from tests.support.engine import base_image
from tests.support.images import env_image
from tests.support.programs import HUD, ROOT, hud, succeed
from tests.support.waiting import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]

# Its prompt is what one shell command prints, and its score is whether another succeeds.
ENV = """
import subprocess

from hud import Environment

env = Environment(name="shell")


@env.template()
async def run(setup: str = "", check: str = "true"):
    print("main is at work", flush=True)
    yield subprocess.getoutput(setup) or "Nothing."
    yield subprocess.call(check, shell=True) == 0
"""
WEB = "python -u -m http.server 80 --directory /srv"
QUICK = "interval: 100ms, start_period: 2m"


def get(url):
    return f"python -c \"from urllib.request import *; print(urlopen('{url}', timeout=3).read().decode())\""


async def idle(run):
    pass


async def on_db(scope, verb, *arguments):
    [db] = (it["Id"] for it in scope.inspect() if "db" in it["Config"]["Labels"])
    return await asyncio.to_thread(scope.docker, verb, db, *arguments)


@pytest.fixture
def row(write, scope):
    def row(document, *, limits=None, **args):
        write(".env", f"ENV={env_image(ENV)}\nBASE={base_image()}\n")
        project = ComposeProject(document=write("compose.yaml", document))
        return Task(
            env="shell", id="run", args=args, runtime_config=RuntimeConfig(compose=project, limits=limits)
        )

    return row


def with_db(settings, needs="[db]"):
    return textwrap.dedent(f"""
        services:
          main: {{image: $ENV, depends_on: {needs}}}
          db: {{image: $BASE, labels: [db], {settings}}}
    """)


STACK = f"""
    services:
      main:
        image: $ENV
        container_name: fixed
        environment: {{FROM: document, KEPT: kept}}
        networks: [default, back]
        volumes: ["./state:/state", "./note.txt:/note.txt", "./constant:/constant:ro", "made:/made:ro"]
        secrets: [password]
        depends_on:
          web: {{condition: service_healthy}}
          migrate: {{condition: service_completed_successfully}}
      web:
        build: web
        command: sh -c "sleep 1; {WEB}"
        container_name: site
        ports: ["80:80"]
        networks: {{back: {{aliases: [www]}}}}
        volumes: ["./state:/srv/state:ro", /scratch]
        healthcheck: {{test: "bash -c '</dev/tcp/127.0.0.1/80'", {QUICK}}}
      migrate:
        image: $BASE
        command: sh -c "sleep 1; echo migrated >/made/log"
        network_mode: none
        volumes: ["made:/made"]
    networks: {{back: {{internal: true}}}}
    volumes: {{made: {{name: fixed}}}}
    secrets: {{password: {{file: password.txt}}}}
"""
STACK_SETUP = "; ".join(
    [
        "echo new | tee -a /note.txt >>/state/lines",
        get("http://www/state/lines"),
        get("http://site/built"),
        "cat /note.txt /constant/file /made/log /run/secrets/password",
        "touch /constant/file 2>/dev/null || echo read-only",
        "echo $FROM $KEPT",
    ]
)
STACK_PRINTS = "old new built old new constant migrated secret read-only {} kept"


@pytest.fixture
def stack(write, row):
    write("web/Dockerfile", "ARG BASE\nFROM ${BASE}\nRUN echo built >/srv/built\n")
    for name, text in {"state/lines": "old", "note.txt": "old", "constant/file": "constant"}.items():
        write(name, f"{text}\n")
    write("password.txt", "secret\n")
    return row(STACK, setup=STACK_SETUP)


async def test_each_rollout_has_its_own_project_and_leaves_nothing(stack, scope, tmp_path):
    together = asyncio.Barrier(2)

    async def look(run):
        await together.wait()
        ports = succeed("docker", "ps", f"--filter=label=hud.scope={scope.name}", "--format={{.Ports}}")
        run.trace.content = [port.partition(":")[0] for port in ports.split() if "->" in port]
        await together.wait()

    async with DockerRuntime(env_vars={"FROM": "provider"}) as provider:
        job = await stack.run(look, runtime=provider, group=2)
        # Before the provider's own sweep, when only its lease should be left.
        assert [it for names in scope.things().values() for it in names if "lease" not in it] == []
    assert [(run.error, run.teardown_error, run.reward) for run in job.runs] == [(None, None, 1)] * 2
    for run in job.runs:
        assert run.prompt_text.split() == STACK_PRINTS.format("provider").split()
        assert run.trace.content == ["127.0.0.1"] * 2
    assert (tmp_path / "state/lines").read_text() == (tmp_path / "note.txt").read_text() == "old\n"


async def test_a_remote_engine_is_sent_the_projects_files(stack, sshd, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://box")
    [run] = (await stack.run(idle)).runs
    assert (run.error, run.reward) == (None, 1)
    assert run.prompt_text.split() == STACK_PRINTS.format("document").split()


async def test_a_missing_source_is_an_empty_folder_and_a_platform_is_passed_on(
    row, tmp_path, scope, monkeypatch
):
    architecture = scope.docker("version", "--format", "{{.Server.Arch}}").strip()
    document = f"""
        services:
          main:
            image: $ENV
            platform: linux/{architecture}
            volumes: ["./absent:/one:ro", "{tmp_path}/made:/two"]
    """
    with Gateway() as gateway:
        monkeypatch.setenv("DOCKER_HOST", gateway.host)
        run = await rollout(row(document, setup="find /one /two"), idle, runtime=DockerRuntime())
        assert gateway.count(rf"POST \S*/containers/create\S*platform=linux%2F{architecture}") == 1
    assert (run.error, run.prompt) == (None, "/one\n/two")
    assert ((tmp_path / "made").is_dir(), (tmp_path / "absent").exists()) == (True, False)


async def test_a_mount_of_the_projects_folder_leaves_out_its_stored_jobs(row, write):
    write("work/.hud/jobs/answers", "42")
    write("data/.hud/jobs/answers", "42")
    for folder in ("work", "data", "first"):
        write(f"{folder}/{folder}.txt", "")
    document = "services: {main: {image: $ENV, volumes: [./work:/m/a, './data:/m/b:ro', ./first:/m/c]}}"
    second = DockerBindMount(write("second/second.txt", "").parent, "/m/c")
    task = row(document, setup="find /m -type f | sort")
    run = await rollout(task, idle, runtime=DockerRuntime(bind_mounts=[second]))
    assert run.error is None
    assert run.prompt_text.split() == ["/m/a/work.txt", "/m/b/data.txt", "/m/c/second.txt"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("tmpfs: /run", "the tmpfs at /run would hide it"),
        ("read_only: true", "the service is read_only"),
        ("volumes: ['data:/run:ro']", "/run is read-only"),
        ("volumes: ['data:/run/secrets']", "/run/secrets is shared with 'main'"),
        ("volumes: ['FOLDER:/run']", "on the engine's machine"),
    ],
)
async def test_a_file_that_would_be_hidden_or_land_elsewhere_is_refused(row, tmp_path, settings, complaint):
    document = f"""
        services:
          main: {{image: $ENV, volumes: ["data:/data"]}}
          db: {{image: $BASE, secrets: [password], {settings.replace("FOLDER", str(tmp_path))}}}
        volumes: {{data: {{}}}}
        secrets: {{password: {{content: secret}}}}
    """
    run = await rollout(row(document), idle, runtime=DockerRuntime())
    assert (run.reward, run.error.phase, run.error.fault) == (None, "placement", "environment")
    assert "services.db: a file can't be copied to /run/secrets/password" in run.error.message
    assert complaint in run.error.message


async def test_a_rollout_cannot_reach_anothers_sidecar(row, scope):
    document = with_db(
        f"command: {WEB}, healthcheck: {{test: \"bash -c '</dev/tcp/127.0.0.1/80'\", {QUICK}}}"
    )
    reached = []

    async def host_another(run):
        own, other = get("http://db/"), get(f"http://{run.prompt_text}/")
        # Docker 20.10 lets packets through for a moment whenever anyone makes a network.
        other = f"({other} && sleep 1 && {other})"
        visitor = row(document, setup=f"{own} >/dev/null && echo own; {other} >/dev/null 2>&1 && echo other")
        reached.append((await rollout(visitor, idle, runtime=DockerRuntime())).prompt_text)

    first = row(document, setup="getent hosts db | cut -d' ' -f1", check=get("http://db/"))
    run = await rollout(first, host_another, runtime=DockerRuntime())
    assert (run.error, run.reward, reached) == (None, 1, ["own"])
    assert run.prompt_text.count(".") == 3


@pytest.mark.parametrize(
    "services",
    [
        "{main: {image: $ENV, network_mode: 'service:web'}, web: {image: $BASE, WEB}}",
        "{main: {image: $ENV}, web: {image: $BASE, network_mode: 'service:main', WEB}}",
    ],
)
async def test_services_can_share_their_addresses(row, services):
    web = f"command: {WEB}, healthcheck: {{test: \"bash -c '</dev/tcp/127.0.0.1/80'\", {QUICK}}}"
    task = row(f"services: {services.replace('WEB', web)}", check=get("http://127.0.0.1/"))
    run = await rollout(task, idle, runtime=DockerRuntime())
    assert (run.error, run.reward) == (None, 1)


HEALTHY = "{db: {condition: service_healthy}}"
SLEEPS = "command: sh -c 'echo last words; sleep 600'"


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (
            with_db("command: sh -c 'echo last words; exit 3'"),
            "'db' failed: the container exited with code 3",
        ),
        (with_db("command: echo last words, expose: [80]"), "'db' failed: the container exited with code 0"),
        (
            with_db(f"{SLEEPS}, healthcheck: {{test: echo no disk; false, interval: 100ms}}", HEALTHY),
            "'db' is unhealthy: its health check exited with code 1, and said: no disk",
        ),
    ],
    ids=["fails", "stops serving", "unhealthy"],
)
async def test_a_sidecar_that_fails_to_start_is_named_with_its_output(row, document, complaint):
    run = await rollout(row(document), idle, runtime=DockerRuntime())
    assert (run.reward, run.error.phase, run.error.fault) == (None, "placement", "environment")
    assert complaint in run.error.message
    assert "last words" in run.error.output


async def test_a_sidecar_that_never_becomes_healthy_is_named(row):
    document = with_db(f"{SLEEPS}, healthcheck: {{test: 'false', {QUICK}}}", HEALTHY)
    run = await rollout(row(document, limits={"startup_timeout_s": 5}), idle, runtime=DockerRuntime())
    assert "within 5 s (startup_timeout_s): the service 'db' is not healthy" in run.error.message
    assert "last words" in run.error.output


async def test_a_sidecar_that_dies_ends_the_agents_turn(row, scope):
    async def outlast(run):
        await on_db(scope, "kill")
        await asyncio.Future()

    run = await rollout(row(with_db(SLEEPS)), outlast, runtime=DockerRuntime())
    assert (run.reward, run.error.fault) == (None, "infrastructure")
    assert "the service 'db' failed: the container was killed by SIGKILL" in run.error.message
    assert "last words" in run.error.output


async def test_a_sidecar_that_dies_under_the_grader_gives_no_score(row):
    serves = (
        "import os, socket; c = socket.create_server(('', 80)).accept(); print('last words'); os._exit(1)"
    )
    document = with_db(f"command: [python, -uc, {json.dumps(serves)}]")
    grader = "bash -c 'until cat </dev/tcp/db/80; do sleep 0.1; done; false'"
    run = await rollout(row(document, check=grader), idle, runtime=DockerRuntime())
    assert run.reward is None
    assert "the service 'db' failed" in run.error.message
    assert "last words" in run.error.output


async def test_a_sidecar_that_turns_unhealthy_gives_no_score(row, scope):
    async def outlast(run):
        await on_db(scope, "exec", "touch", "/sick")
        while '"unhealthy"' not in await on_db(scope, "inspect"):
            await asyncio.sleep(0.1)

    document = with_db(f"{SLEEPS}, healthcheck: {{test: 'test ! -e /sick', interval: 100ms}}")
    run = await rollout(row(document), outlast, runtime=DockerRuntime())
    assert run.reward is None
    assert "the service 'db' is unhealthy" in run.error.message


def test_what_a_project_cannot_take_is_refused_before_it_runs(write):
    config = RuntimeConfig(
        compose=ComposeProject(document=write("compose.yaml", "services: {app: {image: a}}"))
    )
    with pytest.raises(ValueError, match="must be named 'main'"):
        DockerRuntime(runtime_config=config)
    write("compose.yaml", "services: {main: {image: a}}")
    with pytest.raises(ValueError, match="run_args"):
        DockerRuntime(runtime_config=config, run_args=["--cpus", "1"])


async def test_a_rows_document_is_checked_before_its_batch(write):
    project = ComposeProject(document=write("compose.yaml", "services: {main: {image: a, pid: host}}"))
    with pytest.raises(ValueError, match=r"services\.main\.pid: this key is not supported"):
        await Task(env="e", id="t", runtime_config=RuntimeConfig(compose=project)).run(idle)


@pytest.mark.parametrize("changed", ["compose.yaml", "db/db.dockerfile", "main/Dockerfile", "main/grader.py"])
def test_a_job_is_not_resumed_on_a_changed_project(write, tmp_path, monkeypatch, changed):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    for name in ("db/db.dockerfile", "main/Dockerfile"):
        write(name, "FROM scratch")
    write("main/env.py", "import grader")
    write("main/grader.py", "")
    services = "{main: {build: main}, db: {build: {context: db, dockerfile: db.dockerfile}}}"
    project = ComposeProject(document=write("compose.yaml", f"services: {services}"))
    job = asyncio.run(
        Task(env="e", id="t", runtime_config=RuntimeConfig(compose=project)).run(idle, store=True)
    )
    write(changed, (tmp_path / changed).read_text() + "\n# edited")
    with pytest.raises(JobChangedError, match=rf"project has changed since the job began \({changed}\)"):
        asyncio.run(Job.load(job.id).resume(idle, errors=True))


async def test_nothing_outlives_a_killed_host(row, scope, write, tmp_path):
    task = row(with_db(f"{SLEEPS}, volumes: ['data:/data', /scratch]") + "volumes: {data: }")
    write("tasks.json", task.model_dump_json())
    write(
        "agent.py", "import asyncio\nasync def wait(run):\n    open('ready', 'w')\n    await asyncio.Future()"
    )
    with subprocess.Popen([*HUD, "eval", "tasks.json", "agent.py:wait"], cwd=tmp_path) as host:
        try:
            await eventually(lambda: (tmp_path / "ready").exists() or host.poll() is not None, 180)
            assert [len(scope.list(kind)) for kind in ("container", "network")] == [2, 1]
            assert len(scope.list("volume")) >= 2
        finally:
            host.send_signal(signal.SIGKILL)
    scope.assert_emptied()


async def test_with_no_addresses_left_a_network_waits_its_turn(scope, monkeypatch):
    """Other tests share the engine's pools. So this has a pool of its own, with room for one network."""
    pool = IPAMConfig(pool_configs=[IPAMPool(subnet=f"198.18.{secrets.randbelow(256)}.0/28")])
    create, list_all, refusals = APIClient.create_network, APIClient.networks, []

    def create_from_the_pool(api, name, **options):
        if "ipam" not in options and scope.list("network"):
            refusals.append(name)
            raise APIError("", explanation="all predefined address pools have been fully subnetted")
        return create(api, name, **{"ipam": pool} | options)

    def list_own(api, **options):
        return [
            it for it in list_all(api, **options) if engine.labels.items() <= (it["Labels"] or {}).items()
        ]

    async def second():
        async with own_network(engine, 1) as name:
            return name

    async with shared_engine() as engine, asyncio.TaskGroup() as tasks:
        monkeypatch.setattr(APIClient, "create_network", create_from_the_pool)
        monkeypatch.setattr(APIClient, "networks", list_own)
        async with own_network(engine, 1) as first:
            waiting = tasks.create_task(second())
            await eventually(lambda: len(refusals) > 1, 120)
        assert await waiting != first


@pytest.mark.slow
async def test_forty_projects_at_once_leave_dockers_address_pools_free(row, scope):
    together, blocks = asyncio.Barrier(40), set()

    async def meet(run):
        async with asyncio.timeout(600):
            if await together.wait() == 0:
                networks = json.loads(succeed("docker", "network", "inspect", *scope.list("network")))
                assert len(networks) == 40
                blocks.update(network["Labels"]["hud.block"] for network in networks)
            await together.wait()

    task = row(with_db(SLEEPS), limits={"startup_timeout_s": 600}, check="getent hosts db")
    job = await task.run(meet, runtime=DockerRuntime(), group=40, max_concurrent=40)
    assert {str(run.error) for run in job.runs if run.error} == set()
    assert [run.reward for run in job.runs] == [1] * 40
    # Jobs that start at the same moment each take a block, and then use one another's.
    assert len(blocks) <= 4


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "reward"), [("examples/ledger/agent.py:bookkeeper", 1), ("null", 0)])
def test_the_ledger_has_a_new_postgresql_in_each_rollout(scope, agent, reward):
    result = hud("eval", "examples/ledger/tasks.jsonl", agent, "--group", "2", "--json", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [reward] * 4
