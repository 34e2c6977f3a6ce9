import asyncio
import base64
import contextlib
import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from hud import Environment, LocalRuntime, RuntimeConfig, SubprocessRuntime, Task, connect
from hud.clients import HudProtocolError
from hud.eval import Job, rollout
from tests.support.programs import hud
from tests.support.sums import idle
from tests.support.wire import served


class World:
    """An actor's environment and a judge's, which log what happens to them."""

    def __init__(self):
        self.events, self.seen = [], []
        self.actor, self.judge = self._env("actor"), self._env("judge")

    def _env(self, name):
        env = Environment(name)
        env.initialize(lambda: self.events.append(f"{name} up"))
        env.shutdown(lambda: self.events.append(f"{name} down"))

        @env.template()
        async def work(how: str = "well"):
            answer = yield "go"
            if how == "raises":
                raise KeyError("oops")
            if how == "hangs":
                await asyncio.Event().wait()
            yield {"score": 0.25, "info": {"said": answer}, "mine": [1], "isError": how == "reports"}

        @env.template()
        async def verify(how: str = "well"):
            assert how != "fails in setup"
            self.seen.append((yield ""))
            yield {"well": 0.75, "reports": {"score": 1, "isError": True}, "nan": float("nan")}[how]

        return env

    async def run(self, first, second, agent=None, **options):
        async def speak(run):
            run.trace.content = "hello"

        first.verifier = second
        provider = LocalRuntime(lambda task: getattr(self, task.env))
        return await rollout(first, agent or speak, runtime=provider, **options)


def row(env, id, how="well", **fields):
    return Task(env=env, id=id, args={"how": how}, **fields)


async def test_in_the_same_environment_it_runs_next_and_gives_the_final_grade():
    world = World()
    run = await world.run(row("actor", "work"), row("actor", "verify"))
    assert (run.reward, run.error, run.evaluation) == (0.75, None, {"score": 0.75})
    assert world.seen == [{"score": 0.25, "info": {"said": "hello"}, "mine": [1], "isError": False}]
    assert world.events == ["actor up", "actor down"]
    calls = run.trace.collect(lambda step: step.task_call and (step.task_call.phase, step.task_call.name))
    assert calls == [("setup", "work"), ("evaluate", "work"), ("setup", "verify"), ("evaluate", "verify")]
    assert "verify" in run.timings


@pytest.mark.parametrize(
    "verifier", [row("judge", "verify"), row("actor", "verify", runtime_config=RuntimeConfig())]
)
async def test_elsewhere_it_starts_once_the_first_substrate_has_ended(verifier):
    world = World()
    assert (await world.run(row("actor", "work"), verifier)).reward == 0.75
    assert world.events == ["actor up", "actor down", f"{verifier.env} up", f"{verifier.env} down"]


@pytest.mark.parametrize("where", ["actor", "judge"])
@pytest.mark.parametrize("how", ["raises", "hangs", "reports"])
async def test_it_runs_although_the_first_grade_failed(how, where):
    world = World()
    run = await world.run(row("actor", "work", how), row(where, "verify"), grade_timeout=2)
    assert (run.reward, run.error) == (0.75, None)
    assert world.seen[0]["isError"] is True


@pytest.mark.parametrize("where", ["actor", "judge"])
@pytest.mark.parametrize("how", ["fails in setup", "raises", "reports", "nan"])
async def test_its_failure_leaves_the_run_ungraded(how, where):
    run = await World().run(row("actor", "work"), row(where, "verify", how))
    assert (run.reward, run.error.phase, run.error.fault) == (None, "verify", "environment")


async def test_a_place_that_cannot_be_had_is_the_infrastructures_fault():
    world = World()

    @contextlib.asynccontextmanager
    async def provider(task):
        if task.env == "judge":
            raise OSError("no machines")
        async with LocalRuntime(world.actor)(task) as place:
            yield place

    run = await rollout(row("actor", "work", verifier=row("judge", "verify")), idle, runtime=provider)
    assert (run.reward, run.error.phase, run.error.fault) == (None, "verify", "infrastructure")


async def test_a_failed_teardown_between_the_two_keeps_the_grade():
    world = World()
    world.actor.shutdown(lambda: 1 / 0)
    run = await world.run(row("actor", "work"), row("judge", "verify"))
    assert (run.reward, run.teardown_error.type) == (0.75, "ZeroDivisionError")


async def test_a_job_cancelled_between_the_two_never_keeps_the_first_score(tmp_path):
    world, verifying = World(), asyncio.Event()

    @world.actor.template()
    async def slow():
        verifying.set()
        await asyncio.Event().wait()
        yield ""

    task = row("actor", "work", verifier=Task(env="actor", id="slow"))
    running = asyncio.create_task(task.run(idle, runtime=LocalRuntime(world.actor), store=tmp_path / "job"))
    await verifying.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (Job.load(tmp_path / "job").runs, Job.load(tmp_path / "job").missing) == ([], 1)


async def test_an_environment_that_dies_in_the_first_grade_is_not_verified(write):
    source = write(
        "env.py",
        """
        import os
        from hud import Environment
        actor, judge = Environment("actor"), Environment("judge")

        @actor.template()
        async def work():
            yield ""
            os._exit(9)

        @judge.template()
        async def verify():
            yield ""
            yield 0
        """,
    )
    task = Task(env="actor", id="work", verifier=Task(env="judge", id="verify"))
    run = await rollout(task, idle, runtime=SubprocessRuntime(source))
    assert (run.reward, run.error.phase, run.error.fault) == (None, "grade", "infrastructure")


async def carry(make, *, where="judge", early=False, then=None):
    """Give what the verifier finds in the files that `make` writes and names."""
    world, found = World(), {}

    @world.actor.template()
    async def produce():
        with tempfile.TemporaryDirectory() as folder:
            named = make(Path(folder))
            yield {"prompt": "go", "artifacts": named} if early else "go"
            yield (then() if then else 0) if early else {"score": 0, "artifacts": named}

    @getattr(world, where).template()
    async def inspect():
        paths = (yield "")["artifacts"]
        for name, top in paths.items() if isinstance(paths, dict) else enumerate(paths):
            found["top"] = top = Path(top)
            for path in [top, *top.rglob("*")]:
                if path.is_file():
                    found[name, str(path.relative_to(top.parent))] = (
                        path.read_bytes(),
                        os.access(path, os.X_OK),
                    )
        yield 1

    run = await world.run(Task(env="actor", id="produce"), Task(env=where, id="inspect"))
    assert run.reward is None or not found.pop("top").parent.parent.exists(), "the copies are removed"
    return run, found


@pytest.mark.parametrize("where", ["actor", "judge"])
@pytest.mark.parametrize("early", [False, True])
async def test_artifacts_reach_the_verifier_after_the_first_task_has_deleted_them(where, early):
    large = os.urandom(20_000_000)

    def make(folder):
        (folder / "src/deep").mkdir(parents=True)
        (folder / "src/deep" / os.fsdecode(b"caf\xe9")).write_bytes(b"odd name")
        (folder / "src/run").write_bytes(b"#!/bin/sh")
        (folder / "src/run").chmod(0o755)
        (folder / "src/alias").symlink_to(folder / "src/run")
        (folder / "model.bin").write_bytes(large)
        return {"code": folder / "src", "weights": folder / "model.bin", "never made": folder / "absent"}

    run, found = await carry(make, where=where, early=early)
    assert (run.reward, run.error) == (1, None)
    assert found == {
        ("code", "src/deep/" + os.fsdecode(b"caf\xe9")): (b"odd name", False),
        ("code", "src/run"): (b"#!/bin/sh", True),
        ("code", "src/alias"): (b"#!/bin/sh", True),
        ("weights", "model.bin"): (large, False),
    }


async def test_artifacts_named_with_the_prompt_outlast_a_failed_grader(tmp_path):
    (tmp_path / "out").write_text("work")
    run, found = await carry(lambda _: [tmp_path / "out"], early=True, then=lambda: 1 / 0)
    assert (run.reward, found) == (1, {(0, "out"): (b"work", False)})


async def test_a_link_does_not_lead_to_the_expected_answer(tmp_path):
    (tmp_path / "expected").write_text("42")

    def make(folder):
        (folder / "out").mkdir()
        for link in ("answer", "out/answer"):
            (folder / link).symlink_to(tmp_path / "expected")
        (folder / "out/all").symlink_to(tmp_path)
        return [folder / "answer", folder / "out"]

    run, found = await carry(make)
    assert (run.reward, found) == (1, {})


async def test_a_virtual_environments_interpreter_is_left_out_without_an_error(tmp_path):
    def make(folder):
        (folder / "out/.venv/bin").mkdir(parents=True)
        (folder / "out/.venv/bin/python3").symlink_to(tmp_path)
        return [folder / "out"]

    run, found = await carry(make)
    assert (run.reward, run.error, found) == (1, None, {})


async def test_nor_does_a_link_on_the_way_through_a_workspace(tmp_path):
    (tmp_path / "answer").write_text("42")
    env = Environment("e")
    workspace = env.workspace()

    @env.template()
    async def work():
        yield ""
        (workspace.root / "out").symlink_to(tmp_path)
        yield {"score": 0, "artifacts": [workspace.root / "out/answer"]}

    @env.template()
    async def verify():
        yield Path((yield "")["artifacts"][0]).exists()

    task = work()
    task.verifier = verify()
    assert (await rollout(task, idle, runtime=LocalRuntime(env))).reward == 0


async def test_a_workspaces_own_name_for_its_root_works_in_artifacts_and_links():
    env = Environment("e")
    workspace = env.workspace(guest_path="/agents-own")

    @env.template()
    async def work():
        yield ""
        (out := workspace.root / "out").mkdir()
        (out / "v1").write_text("42")
        (out / "stable").symlink_to("/agents-own/out/v1")
        (out / "latest").symlink_to("/agents-own/out/stable")
        (out / "escape").symlink_to("/agents-own/../..")
        (workspace.root / "alias").symlink_to("/agents-own/out")
        yield {"score": 0, "artifacts": ["/agents-own/out", workspace.root / "alias/v1"]}

    @env.template()
    async def verify():
        out, through_a_link = map(Path, (yield "")["artifacts"])
        assert through_a_link.read_text() == "42"
        yield {it.name: it.read_text() for it in out.iterdir()} == dict.fromkeys(
            ["v1", "stable", "latest"], "42"
        )

    task = work()
    task.verifier = verify()
    assert (await rollout(task, idle, runtime=LocalRuntime(env))).reward == 1


async def leave(command, artifact="out"):
    """Give the run of an agent that writes the right answer and then runs a command beside it."""
    env = Environment("e")
    workspace = env.workspace()

    @env.template()
    async def work():
        yield {"prompt": "", "artifacts": [workspace.root / artifact]}
        yield 0

    @env.template()
    async def verify():
        (copy,) = map(Path, (yield "")["artifacts"])
        yield (copy / "answer").is_file() and (copy / "answer").read_text() == "42\n"

    async def agent(run):
        await (await run.client.open("shell")).run(
            f"mkdir out; cd out; echo 42 >answer; {command}", check=True
        )

    task = work()
    task.verifier = verify()
    return await rollout(task, agent, runtime=LocalRuntime(env))


CHAIN = "python3 -c \"import os; [os.symlink(f'l{n + 1}', f'l{n}') for n in range(1100)]\""
JUNK = {
    "sparse": ("truncate -s 9G a", "'out/a': too large"),
    "sparse within the limit": ("truncate -s 7G a", "'out/a': too large"),
    "deep": ("mkdir -p $(printf 'd/%.0s' $(seq 1100))", "d/d': over 100 folders deep"),
    "long": (
        "n=$(printf 'x%.0s' $(seq 250)); for i in $(seq 17); do mkdir $n; cd $n; done",
        "a path of over",
    ),
    "pipe": ("mkfifo $'a\\xff\\n'", r"'out/a\udcff\n': a pipe"),
    "chain of links": (CHAIN, "'out/l0': too many levels"),
}


@pytest.mark.parametrize(("command", "message"), JUNK.values(), ids=JUNK)
async def test_what_cannot_be_copied_is_named_and_the_rest_is_graded(command, message):
    run = await leave(command)
    assert (run.reward, run.error.fault, run.error.after_agent) == (1, "agent", False)
    assert message in run.error.message and len(run.error.message) < 5000


async def test_an_artifact_behind_a_chain_of_links_is_absent():
    run = await leave(CHAIN, "out/l0/result")
    assert (run.reward, run.error.fault) == (0, "agent")


async def test_odd_names_and_times_are_copied():
    run = await leave("touch -d @-99999999999 -- $'-\\xff\\n*'; touch -d @99999999999999999 answer")
    assert (run.reward, run.error) == (1, None)


async def test_artifacts_that_are_not_paths_are_an_error():
    run, _ = await carry(lambda folder: "out.txt")
    assert (run.reward, run.error.phase, run.error.fault) == (None, "verify", "environment")
    assert "list of paths" in run.error.message


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("named", [["out.txt"], {"a": "/absent", "b": Path("out.txt")}])
async def test_a_relative_artifact_is_an_error_and_not_a_missing_answer(named, early):
    run, _ = await carry(lambda folder: named, early=early)
    assert (run.reward, run.error.phase, run.error.fault) == (None, "verify", "environment")
    assert "'out.txt' is not an absolute path" in run.error.message


@pytest.mark.parametrize("name", ["../escaped", "{tmp}/escaped", "link/escaped"])
async def test_an_archive_writes_nothing_outside_its_folder(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    buffer, link = io.BytesIO(), tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name.format(tmp=tmp_path)), io.BytesIO())
    async with served(Environment("e")) as port, connect(port.runtime) as client:
        await client._channel.call(
            "artifacts.write", offset=0, data=base64.b64encode(buffer.getvalue()).decode()
        )
        with pytest.raises(HudProtocolError):
            await client._channel.call("artifacts.unpack")
    assert list(tmp_path.iterdir()) == []


def test_the_command_line_checks_a_verifiers_row_and_runs_it(write, tmp_path):
    write(
        "env.py",
        """
        from hud import Environment
        env = Environment("e")

        @env.template()
        async def work():
            yield ""
            yield 0.25

        @env.template()
        async def verify(times: int):
            yield (yield "")["score"] * times
        """,
    )

    def evaluate(**args):
        rows = [{"env": "e", "id": "work", "verifier": {"env": "e", "id": "verify", "args": args}}]
        return hud("eval", write("tasks.json", json.dumps(rows)), "null", "--json", cwd=tmp_path)

    assert json.loads(evaluate(times=2).stdout)["reward"] == 0.5
    assert (evaluate(tims=2).returncode, "times" in evaluate(tims=2).stderr) == (2, True)


async def test_a_verifier_of_a_verifier_is_refused():
    with pytest.raises(ValueError, match="verifier of its own"):
        await World().run(row("actor", "work"), row("actor", "verify", verifier=row("actor", "verify")))
