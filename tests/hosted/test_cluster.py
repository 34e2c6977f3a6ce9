"""What crosses between a driver and its workers, and where rollouts are placed."""

import itertools
import re
import sys

import pytest

from hud import Job
from tests.support.models import KEY, ChatServer
from tests.support.programs import ROOT, hud, succeed

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.timeout(400)]

TROUBLES = """
    from hud import Environment

    env = Environment("troubles")

    @env.template()
    async def trouble(kind: str):
        try:
            yield kind
            print("grading", kind)
            assert kind != "grader", "a broken grader"
            yield {"score": 0.5, "info": {"kind": kind}}
        finally:
            if kind == "teardown":
                raise OSError("a broken clean-up")

    kinds = ["fine", "grader", "teardown", "agent", "service", "fatal", "slow", "odd"]
    tasks = [trouble(kind) for kind in kinds]
"""


def test_a_hosted_run_is_the_same_as_one_on_this_machine(cluster, write, tmp_path):
    write("env.py", TROUBLES)
    write("lazy.py", "class OnlyOnWorkers:\n    def __reduce__(self): return OnlyOnWorkers, (1, 2)")
    direct, hosted, extras = cluster.drive(
        tmp_path,
        """
        import base64, threading
        from hud.agents.steps import AgentStep, ToolResult, ToolStep, Usage
        from hud.protocol.errors import InfrastructureError, UnusableAgentError
        from hud.types import Step

        PICTURE = base64.b64encode(b"\\x89PNG\\r\\n\\x1a\\n" + bytes(range(256)) * 4000).decode()

        class Thought(Step):
            depth: int

        async def agent(run):
            kind = run.prompt_text
            run.record(thought := Thought(source="agent", depth=1))
            run.record(AgentStep(usage=Usage(prompt_tokens=7, cost_usd=0.5)))
            image = {"type": "image", "data": PICTURE, "mimeType": "image/png"}
            run.record(ToolStep(result=ToolResult(content=[image])))
            await asyncio.sleep({"fine": 1, "slow": 600}.get(kind, 0))
            thought.depth = 2
            run.trace.content, run.trace.extra["pair"] = {"kind": kind}, (1, 2)
            if kind == "odd":
                import lazy
                run.trace.extra["lock"] = threading.Lock()
                run.record(Step(source="agent", extra={"odd": lazy.OnlyOnWorkers(), "kept": 1}))
            errors = {"agent": KeyError, "service": InfrastructureError, "fatal": UnusableAgentError}
            if kind in errors:
                raise errors[kind]("on purpose")

        def facts(run):
            errors = [it and (it.phase, it.fault, it.type, it.message, it.is_fatal, it.output.strip())
                      for it in (run.error, run.teardown_error)]
            steps = [(type(it).__name__, getattr(it, "depth", None)) for it in run.trace.steps]
            return [run.reward, run.grade.info, errors, steps, run.usage.model_dump(), list(run.timings),
                    run.trace.content, run.trace.status, run.trace.stop_reason, run.prompt]

        async def main():
            rows = Taskset.from_file("env.py")
            slow = next(row for row in rows if row.args["kind"] == "slow")
            slow.runtime_config = {"limits": {"run_timeout_s": 5}}
            for name in ("direct", "hosted"):
                provider = SubprocessRuntime("env.py")
                provider = HostedRuntime(provider, workers=1) if name == "hosted" else provider
                job = await rows.run(agent, provider, stop_early=False, store=name)
                show([facts(run) for run in job.runs])
            fine, grader, odd = job.runs[0], job.runs[1], job.runs[-1]
            stored = Job.load("hosted").runs[0]
            show({
                "class": type(fine.trace.steps[2]) is Thought,
                "pair": fine.trace.extra["pair"] == (1, 2),
                "picture": stored.trace.steps[4].result.content[0].data == PICTURE,
                "odd": odd.trace.steps[5].extra["kept"] == 1 and "lock" in odd.trace.extra,
                "traceback": f'"{os.getcwd()}/env.py"' in grader.error.traceback,
            })
        """,
    )
    assert [run[0] for run in hosted] == [0.5, None, 0.5, 0.5, None, None, None, 0.5]
    assert hosted == direct
    assert all(extras.values()), extras


def test_steps_are_stored_while_the_rollout_runs_and_no_secret_is(cluster, sums, tmp_path):
    reward, answer = cluster.drive(
        tmp_path,
        """
        from hud.eval.store.reader import reading
        from hud.types import Step

        GO = os.path.abspath("go")

        async def agent(run):
            token = run.client._channel.runtime.params["token"]
            seen = [os.environ.get(name) for name in ("NAMED", "WORKERS_OWN_API_KEY", "UNNAMED_API_KEY")]
            run.record(Step(source="agent", extra={"early": [token, *seen]}))
            await until(lambda: os.path.exists(GO))
            run.trace.content = f"{token} {seen}"
            raise RuntimeError(run.trace.content)

        def is_stored():
            if os.path.exists("job/job.db"):
                with reading(pathlib.Path("job").resolve()) as reader:
                    return reader._db.execute("SELECT 1 FROM steps WHERE step LIKE '%early%'").fetchall()

        async def main():
            provider = HostedRuntime(SubprocessRuntime("env.py"), secrets=["NAMED"])
            row = Task(env="sums", id="add", args={"a": 1})
            running = asyncio.create_task(row.run(agent, provider, store="job"))
            await until(lambda: provider._fleet.is_entered and is_stored())
            open(GO, "w").close()
            run = (await running).runs[0]
            show([run.reward, run.error.message])
        """,
        NAMED="a named value",
        UNNAMED_API_KEY="an-unnamed-key",
    )
    assert reward == 0
    assert answer == "[redacted:server.token] ['[redacted:NAMED]', '[redacted:WORKERS_OWN_API_KEY]', None]"
    stored = b"".join(file.read_bytes() for file in (tmp_path / "job").rglob("*") if file.is_file())
    assert b"[redacted:NAMED]" in stored
    assert not re.search(b"a named value|key-of-the-worker|an-unnamed-key", stored)


def test_ray_places_rows_by_their_resources(cluster, sums, tmp_path):
    plain, heavy, gpus, late, impossible = cluster.drive(
        tmp_path,
        """
        async def agent(run):
            began = time.time()
            await asyncio.sleep(1)
            where = os.environ["NODE_NAME"], os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
            run.trace.content = [*where, began, time.time()]

        async def main():
            async with HostedRuntime(LocalRuntime("env.py")) as provider:
                async def run(group, *requests, **options):
                    rows = [Task(env="sums", id="add", args={"a": a}, runtime_config={"resources": it})
                            for a, it in enumerate(requests)]
                    job = await Taskset("t", rows).run(agent, provider, group=group, **options)
                    return [run.error.message if run.error else run.trace.content for run in job.runs]

                # On a busy machine, rollouts don't wait for the slowest worker to start.
                while len({pid for _, pid, *_ in (await run(6, None))}) < 3:
                    pass
                show(await run(6, None))
                # The last waits for longer than this in line.
                show(await run(8, {"cpu": 2}, rollout_timeout=6))
                either = {"gpu": {"type": ["A100", "T4"]}}
                while len({pid for _, pid, *_ in (await run(2, either))}) < 2:
                    pass
                show(await run(2, either))
                show(await run(1, either, rollout_timeout=0.5))
                too_much = {"cpu": 3}, {"memory_mb": 2000}, {"gpu": {"type": "H100"}}, {"storage_mb": 1}
                show(await run(1, *too_much))
        """,
    )
    assert sorted(node for node, _ in {tuple(it[:2]) for it in plain}) == ["large", "large", "small"]
    assert {(node, pid) for node, pid, *_ in heavy} == {("large", heavy[0][1])}
    spans = sorted(it[3:] for it in heavy)
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))
    assert sorted((it[0], it[2]) for it in gpus) == [("large", "0"), ("large", "1")]
    assert impossible[0].startswith("no node of the Ray cluster has 3 CPU; its nodes have: ")
    assert "2 CPU, 1024 MB, 2 GPU (T4)" in impossible[0]
    assert "has 1 CPU, 2000 MB;" in impossible[1]
    assert "has 1 CPU, 1 GPU (H100);" in impossible[2]
    assert "can't honour resources.storage_mb" in impossible[3]
    assert late == ["the rollout took over 0.5 s (rollout_timeout)"]


def test_an_entered_provider_keeps_its_workers_but_not_old_agents_or_code(cluster, sums, write, tmp_path):
    write("policy/__init__.py", "")
    write(
        "policy/agent.py",
        """
        import os

        class Sayer:
            async def __call__(self, run):
                run.trace.content = [self.word, os.getpid(), os.environ["NODE_NAME"]]
        """,
    )
    first, second, edited, routed, is_connected = cluster.drive(
        tmp_path,
        """
        import ray
        from policy.agent import Sayer

        async def main():
            ray.init()
            agent, rows = Sayer(), Taskset.from_file("env.py")
            async def run(word, provider):
                agent.word = word
                job = await rows.run(agent, provider)
                show([job.reward, *job.runs[0].trace.content])

            async with HostedRuntime(workers=1, labels={"size": "large"}) as provider:
                await run("first", provider)
                await run("second", provider)
                env = pathlib.Path("env.py")
                env.write_text(env.read_text().replace("yield answer == str(a + b)", "yield 0.25"))
                await run("edited", provider)
            await run("routed", lambda task: provider(task))
            show(ray.is_initialized())
        """,
    )
    assert (first, second) == ([0, "first", first[2], "large"], [0, "second", first[2], "large"])
    assert (edited[:2], routed[:2], is_connected) == ([0.25, "edited"], [0.25, "routed"], True)


def test_an_agent_that_a_worker_cannot_import_is_refused_before_anything_runs(cluster, sums, write):
    write("agent.py", "import os\nKEY = os.environ['ONLY_HERE']\nasync def solve(run): pass")
    env = cluster.variables | {"ONLY_HERE": "1"}
    result = hud("eval", "env.py", "agent.py:solve", "--runtime", "ray", cwd=sums.parent, env=env)
    assert result.returncode == 2
    assert "the agent can't be loaded on 127.0.0.1: KeyError: 'ONLY_HERE'" in result.stderr
    assert f'"{sums.parent}/agent.py", line 2' in result.stderr
    assert Job.load("latest").runs == []


def test_a_node_with_another_version_is_refused_before_anything_runs(cluster, sums, write, tmp_path):
    write("old/sitecustomize.py", "import hud; hud.__version__ = '0.0.1'")
    cluster.add("old", {"PYTHONPATH": str(tmp_path / "old")}, num_cpus=1)
    try:
        result = hud("eval", sums, "null", "--runtime", f"ray://{cluster.address}", env=cluster.variables)
    finally:
        cluster.remove("old")
    assert result.returncode == 2
    assert "has version 0.0.1 of the SDK, and this process has" in result.stderr
    assert Job.load("latest").runs == []


def test_the_guides_script_runs(cluster, sums, tmp_path):
    sample = re.search(r"```python\n# on_ray\.py\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.S)[1]
    (tmp_path / "on_ray.py").write_text(sample)
    assert succeed(sys.executable, "on_ray.py", cwd=tmp_path, env=cluster.variables).endswith("1.0\n")


def test_a_model_agents_key_and_usage_cross(cluster, sums, tmp_path):
    with ChatServer(["2"]) as server:
        result = cluster.drive(
            tmp_path,
            f"""
            from hud.agents import OpenAIChatAgent

            async def main():
                agent = OpenAIChatAgent(model="m", base_url="{server.url}", api_key=os.environ["MODEL_KEY"])
                provider = HostedRuntime(LocalRuntime("env.py"), secrets=["MODEL_KEY"])
                (run,) = (await Task(env="sums", id="add", args={{"a": 1}}).run(agent, provider)).runs
                show([run.reward, run.error, run.usage.prompt_tokens])
            """,
            MODEL_KEY=KEY,
        )
    assert result == [1, None, 100]
