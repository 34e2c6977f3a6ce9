"""What crosses between a driver and its workers, and where rollouts are placed."""

import itertools
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hud import Job
from tests.capabilities.desktops import require_desktop
from tests.hosted.clusters import wait_for
from tests.hosted.conftest import ENV
from tests.support.manual import save_samples
from tests.support.models import KEY, ChatServer
from tests.support.programs import hud, succeed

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


def test_a_workers_video_reaches_the_drivers_job(cluster, write, tmp_path):
    require_desktop()
    write(
        "env.py",
        TROUBLES.replace('env = Environment("troubles")', 'env = Environment("troubles"); env.desktop()'),
    )
    sizes = cluster.drive(
        tmp_path,
        """
        import av

        async def main():
            row = Task(env="troubles", id="trouble", args={"kind": "fine"})
            provider = SubprocessRuntime("env.py")
            job = await row.run(lambda run: asyncio.sleep(0), HostedRuntime(provider, workers=1), video=True)
            with av.open(job.path / "videos" / job.runs[0].trace_id / "1.mp4") as file:
                show([frame.width for frame in file.decode(video=0)])
        """,
    )
    assert set(sizes) == {1280}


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
            await until(lambda: provider._deployment.is_entered and is_stored())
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
    save_samples("docs/guides/scaling.md", tmp_path)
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


def test_a_model_agent_reads_its_named_key_on_the_worker_and_a_grader_has_its_server(cluster, write):
    source = write("env.py", ENV.replace("str(a + b)", "os.environ.get('OPENAI_BASE_URL')"))
    with ChatServer(lambda seen: server.url) as server:
        flags = ["-m", "m", "--runtime", "ray", "--secret", "OPENAI_API_KEY", "--max-concurrent", 1, "--json"]
        flags += ["-c", f"base_url={server.url}"]
        env = cluster.variables | {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
        result = hud("eval", "env.py", "openai_compatible", *flags, cwd=source.parent, env=env)
    assert [run["reward"] for run in json.loads(result.stdout)["runs"]] == [1, 1, 1], result.stderr
    assert {it.headers["authorization"] for it in server.requests} == {f"Bearer {KEY}"}
    stored = b"".join(it.read_bytes() for it in Job.load("latest").path.rglob("*") if it.is_file())
    assert KEY.encode() not in stored


def test_what_is_included_is_sent_even_from_a_folder_that_leaves_it_out(cluster, write, tmp_path):
    write("project/env.py", ENV)
    write("project/.rayignore", "data/")
    for name in ("project/.env", "project/data/a", "project/data/b", "beside/c", "unsent/d"):
        write(name, "sent")
    found = cluster.drive(
        tmp_path / "project",
        """
        BESIDE, UNSENT = (pathlib.Path(it).resolve() for it in ("../beside/c", "../unsent/d"))

        async def agent(run):
            names = [".env", "data/a", "data/b", "../beside/c", "../unsent/d"]
            run.trace.content = [it for it in names if os.path.exists(it)], str(BESIDE), str(UNSENT)

        async def main():
            provider = HostedRuntime(LocalRuntime("env.py"), include=[".env", "data/a", "../beside"])
            show((await Task(env="sums", id="add", args={"a": 1}).run(agent, provider)).runs[0].trace.content)
        """,
    )
    assert found[0] == [".env", "data/a", "../beside/c"]
    assert ("hud-worker-" in found[1], found[2]) == (True, f"{tmp_path}/unsent/d")


def test_a_rollout_waits_for_a_node_that_is_added_but_not_for_ever(cluster, sums, tmp_path):
    script = """
        import ray

        async def agent(run):
            run.trace.content = os.environ["NODE_NAME"]

        async def main():
            ray.init()
            row = Task(env="sums", id="add", args={"a": 1}, runtime_config={"resources": {"cpu": 3}})
            for seconds in (2, 300):
                async with HostedRuntime(LocalRuntime("env.py"), wait_for_nodes=seconds) as provider:
                    began = time.monotonic()
                    running = asyncio.create_task(row.run(agent, provider, rollout_timeout=60))
                    if seconds == 300:
                        await asyncio.wait([running], timeout=3)
                        open("waiting", "w").close()
                    (run,) = (await running).runs
                    show([run.trace.content or run.error.message, time.monotonic() - began])
    """
    with ThreadPoolExecutor() as threads:
        driver = threads.submit(cluster.drive, tmp_path, script)
        wait_for(lambda: (tmp_path / "waiting").exists() or driver.done(), 300)
        cluster.add("added", num_cpus=3)
        try:
            (refusal, waited), (node, _) = driver.result()
        finally:
            cluster.remove("added")
    assert refusal.startswith("no node of the Ray cluster has 3 CPU")
    assert (waited >= 2, node) == (True, "added")


def test_verifiers_grade_as_they_do_on_this_machine(cluster, write, tmp_path):
    save_samples("docs/reference/verifiers.md", tmp_path)
    for name, score in (("first", 0.25), ("second", 0.75)):
        write(
            f"{name}/env.py",
            f"""
            from hud import Environment

            env = Environment("twin")

            @env.template()
            async def score():
                yield "go"
                yield {score}

            tasks = [score()]
            """,
        )
    direct, hosted = cluster.drive(
        tmp_path,
        """
        async def agent(run):
            if "42" in run.prompt_text:
                shell = await run.client.open("shell")
                await shell.run("echo 42 > answer.txt")

        async def main():
            (guides,), (twin,), (other,) = map(Taskset.from_file, ["verified.py", "first", "second"])
            other.runtime_config = {}
            twin.verifier = other
            for provider in (None, HostedRuntime(workers=1)):
                job = await Taskset("t", [guides, twin]).run(agent, provider)
                show([[run.reward, run.error, len(run.trace.steps)] for run in job.runs])
        """,
    )
    assert [run[:2] for run in hosted] == [[1, None], [0.75, None]]
    assert hosted == direct


PIDS = """
    import os
    from hud import Environment

    env = Environment("pids")

    @env.template()
    async def pid(n: int):
        yield str(os.getpid())
        yield n
"""


def test_a_worker_keeps_the_pool_of_shared_or_warm(cluster, write, tmp_path):
    write("env.py", PIDS)
    shared, warm, outside = cluster.drive(
        tmp_path,
        """
        from hud.eval import Shared, Warm

        async def agent(run):
            run.trace.content = int(run.prompt_text)

        async def main():
            rows = Taskset("t", [Task(env="pids", id="pid", args={"n": n}) for n in range(3)])
            inner = SubprocessRuntime("env.py")
            for pool in (Shared(inner, width=2), Warm(inner, size=2)):
                async with HostedRuntime(pool, workers=1) as provider:
                    runs = [run for _ in range(2) for run in (await rows.run(agent, provider)).runs]
                pids = {run.trace.content for run in runs}
                show([[run.reward for run in runs], len(pids)])
                await until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))
            job = await rows.run(agent, Warm(HostedRuntime(inner, workers=1), size=1), max_concurrent=1)
            show(job.runs[0].error.message)
        """,
    )
    assert (shared, warm) == ([[0, 1, 2] * 2, 1], [[0, 1, 2] * 2, 6])
    assert outside.startswith("Shared and Warm go inside HostedRuntime")


def test_leaving_a_stream_ends_its_rollouts_and_keeps_the_workers(cluster, write, tmp_path):
    write("env.py", PIDS)
    groups, alive, stored, later = cluster.drive(
        tmp_path,
        """
        import itertools

        BEGUN = os.path.abspath("begun")
        os.mkdir(BEGUN)

        async def agent(run):
            run.trace.content = os.getpid()
            if run.args["n"] >= 3:
                open(f"{BEGUN}/{run.prompt_text}", "w").close()
                await asyncio.sleep(600)

        async def main():
            rows = (Task(env="pids", id="pid", args={"n": n}) for n in itertools.count())
            options = {"rows": rows, "group": 2, "by_group": True, "ahead": 4, "store": "job"}
            async with HostedRuntime(SubprocessRuntime("env.py"), workers=1) as provider:
                async with Taskset().stream(agent, provider, **options) as stream:
                    groups = [await anext(stream) for _ in range(3)]
                    await until(lambda: len(os.listdir(BEGUN)) >= 2)
                show(sorted([run.reward for run in group] for group in groups))
                show([os.path.exists(f"/proc/{pid}") for pid in os.listdir(BEGUN)])
                show(sorted(run.reward for run in Job.load("job").runs))
                (run,) = (await Task(env="pids", id="pid", args={"n": 2}).run(agent, provider)).runs
                show([run.reward, run.trace.content == groups[0][0].trace.content])
        """,
    )
    assert groups == [[0, 0], [1, 1], [2, 2]]
    assert (alive, stored, later) == ([False, False], [0, 0, 1, 1, 2, 2], [2, True])


def test_steps_that_an_agent_takes_back_and_records_again_all_arrive(cluster, sums, tmp_path):
    steps = cluster.drive(
        tmp_path,
        """
        from hud.types import Step

        async def agent(run):
            run.trace.steps += [Step(source="agent", extra={"n": n}) for n in range(3)]
            await asyncio.sleep(1)
            taken_back = run.trace.steps[2:]
            del run.trace.steps[2:]
            run.trace.content = "2"
            asyncio.get_running_loop().call_later(1, run.trace.steps.extend, taken_back)

        async def main():
            slow = pathlib.Path("env.py").read_text().replace(
                "    yield answer", "    await __import__('asyncio').sleep(2)\\n    yield answer")
            pathlib.Path("env.py").write_text(slow)
            row = Task(env="sums", id="add", args={"a": 1})
            (run,) = (await row.run(agent, HostedRuntime(LocalRuntime("env.py")))).runs
            show([step.extra.get("n", step.source) for step in run.trace.steps])
        """,
    )
    assert steps == ["task", "user", 0, 1, 2, "task"]


# Once it is disconnected, most of Ray's calls start a cluster of their own with this.
NO_SECOND_CLUSTER = """
        import ray

        def forbid_init():
            def init(*arguments, **options):
                show("Ray was started again")
                raise RuntimeError
            ray.init = init
"""


def test_a_program_that_ends_with_a_stream_open_closes_its_workers_first(cluster, sums, tmp_path):
    shown = cluster.drive(
        tmp_path,
        NO_SECOND_CLUSTER
        + f"""
        class Tidy(SubprocessRuntime):
            async def __aexit__(self, *exception):
                await asyncio.sleep(3)  # As removing containers may take.
                await super().__aexit__(*exception)
                open({str(tmp_path / "closed")!r}, "w").close()

        async def agent(run):
            await asyncio.sleep(600 * run.args["a"])

        async def main():
            provider = HostedRuntime(Tidy("env.py"), workers=1)
            async for run in Taskset.from_file("env.py").stream(agent, provider):
                forbid_init()
                break
        """,
    )
    assert (shown, (tmp_path / "closed").exists()) == ([], True)


def test_a_trainer_that_disconnects_early_gets_no_new_cluster(cluster, sums, tmp_path):
    shown = cluster.drive(
        tmp_path,
        NO_SECOND_CLUSTER
        + """
        async def main():
            ray.init(os.environ["RAY_ADDRESS"])
            async with HostedRuntime(SubprocessRuntime("env.py")):
                forbid_init()
                ray.shutdown()
        """,
    )
    assert shown == []


def test_the_next_batch_gets_a_changed_file_unless_it_is_ignored(cluster, sums, write, tmp_path):
    write("answers.json", "1")
    write("train.log", "")
    write(".rayignore", "*.log")
    first, after_log, after_answers = cluster.drive(
        tmp_path,
        """
        async def agent(run):
            run.trace.extra = {"pid": os.getpid(), "answers": pathlib.Path("answers.json").read_text()}

        async def main():
            async with HostedRuntime(SubprocessRuntime("env.py"), workers=1) as provider:
                for changed in (None, "train.log", "answers.json"):
                    if changed:
                        pathlib.Path(changed).write_text("22")
                    job = await Task(env="sums", id="add", args={"a": 1}).run(agent, provider)
                    show(job.runs[0].trace.extra)
        """,
    )
    assert after_log == first
    assert (first["answers"], after_answers["answers"]) == ("1", "22")


def test_a_batch_keeps_the_files_that_it_began_with(cluster, sums, write, tmp_path):
    write("train.log", "")
    seen = cluster.drive(
        tmp_path,
        """
        async def agent(run):
            run.trace.content = pathlib.Path("train.log").read_text() or "empty"

        class Late(HostedRuntime):
            async def __aenter__(self):
                await super().__aenter__()
                pathlib.Path("train.log").write_text("started")

        async def main():
            provider = Late(SubprocessRuntime("env.py"))
            job = await Task(env="sums", id="add", args={"a": 1}).run(agent, provider)
            show(job.runs[0].trace.content)
        """,
    )
    assert seen == "empty"
