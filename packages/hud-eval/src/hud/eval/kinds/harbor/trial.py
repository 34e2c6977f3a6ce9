"""One rollout of a Harbor task, as the template of an environment in this process."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from hud._advice import warn_once
from hud._async.tasks import in_thread
from hud._secrets import Secrets, secrets_in_variables
from hud.environment import Turn
from hud.environment.env import Environment
from hud.environment.internals import internals_of
from hud.eval.common.batch import scratch_folder
from hud.eval.containers.backend import Backends
from hud.eval.containers.errors import failure
from hud.eval.containers.images.image import Image
from hud.eval.containers.network import Network
from hud.eval.containers.shell import serving_shell
from hud.eval.kinds.gym.incidents import GymIncidents
from hud.eval.kinds.harbor.artifacts import hands_over_nothing, take_artifacts
from hud.eval.kinds.harbor.config import Step
from hud.eval.kinds.harbor.containers import Containers, Starter, ending_of, output_of
from hud.eval.kinds.harbor.digests import scripts_digest, settings_digests
from hud.eval.kinds.harbor.folder import TaskFolder
from hud.eval.kinds.harbor.kept import KeptFiles
from hud.eval.kinds.harbor.mcp_servers import serving_mcp
from hud.eval.kinds.harbor.oracle import serving_solution
from hud.eval.kinds.harbor.rewards import Rewards, is_enough, mean_of, reward_of
from hud.eval.kinds.harbor.rules import Rules
from hud.eval.kinds.harbor.trust import Trust
from hud.eval.kinds.harbor.verifier import Verifier, with_script
from hud.eval.kinds.saving import SavableContainer
from hud.eval.kinds.serving import agents_turn, serving, unless_lost
from hud.protocol.harbor import HARBOR_ENV, HARBOR_TEMPLATE, HarborRow, variables_in
from hud.protocol.network import PUBLIC
from hud.protocol.runtime import Provider, Runtime
from hud.protocol.task import Task
from hud.sandbox.folder import Change
from hud.sandbox.saving.repositories import refresh_indexes

_SOLUTION = PurePosixPath("solution")
_NO_LIMIT_SECONDS = 10**9


async def get_images(task: Task, backends: Backends) -> None:
    """Build or pull all that a row which has been checked will run."""
    row = HarborRow.model_validate(task.args)
    async with backends(None) as backend:
        for definition in TaskFolder(row.path).definitions():
            await Starter(backend, Trust(row), None).image(definition)


@asynccontextmanager
async def serving_trial(task: Task, backends: Backends, saved: Image | None = None) -> AsyncIterator[Runtime]:
    """Start the containers of a row that has been checked, and serve its one template.

    `saved` is an image of an earlier trial's container in its first step, which this one goes on from.
    """
    row = HarborRow.model_validate(task.args)
    folder, trust = TaskFolder(row.path), Trust(row)
    rules = Rules(folder, task.runtime_config)
    network = Network(rules.of_environment())
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(backends(None))
        for step in folder.steps:
            backend.check_user(step.agent.user)
            backend.check_user(step.verifier.user)
        starter = Starter(backend, trust, task.runtime_config.resources if task.runtime_config else None)
        containers = await stack.enter_async_context(
            starter.running(folder.environment, network, saved=saved)
        )
        scratch = await stack.enter_async_context(scratch_folder())
        verifier = await stack.enter_async_context(aclosing(Verifier(folder, trust, rules, starter, scratch)))
        await verifier.prepare(containers, is_untouched=not saved)
        trial = _Trial(task, folder, trust, rules, containers, verifier, scratch, bool(saved))
        is_public = all(rules.agents(step) == PUBLIC for step in folder.steps)
        shell = await stack.enter_async_context(
            serving_shell(containers.main, containers.shell, has_public_network=is_public)
        )
        solution = await stack.enter_async_context(serving_solution(trial.solve))
        servers = folder.config.environment.mcp_servers
        tools = await stack.enter_async_context(serving_mcp(servers, containers, trust))
        env = Environment(HARBOR_ENV, capabilities=[*filter(None, [shell]), solution, *tools])
        internals_of(env).reporters.append(trial.incidents)
        env.template(id=HARBOR_TEMPLATE)(trial.play)
        covered = [it.name for it in (shell, solution) if it]
        is_still = not (containers.main.argv or folder.steps[0].name or folder.config.environment.healthcheck)
        savable = SavableContainer(
            containers.main,
            covered,
            is_still=is_still and not servers,
            has_sidecars=bool(containers.members),
            settings=trial.settings,
            scripts=trial.scripts,
        )
        internals_of(env).savable["main"] = savable

        async def save() -> tuple[Provider, list[str]] | None:
            # Otherwise something would run again over the agent's files, or be taken from among them.
            is_plain = savable.was_alone and not (
                containers.main.argv or servers or verifier.has_images_tests
            )
            if is_plain and savable.tasks == 1 and (image := await containers.main.container.commit()):
                # With this row, which has its provider's limits and rules laid under its own.
                return lambda _: serving_trial(task, backends, image), covered
            return None

        yield await stack.enter_async_context(serving(env, [containers.main], network, trial.kept.take, save))


class _Trial:
    def __init__(
        self,
        task: Task,
        folder: TaskFolder,
        trust: Trust,
        rules: Rules,
        containers: Containers,
        verifier: Verifier,
        scratch: Path,
        is_set_up: bool,
    ) -> None:
        self._is_set_up = is_set_up
        self.incidents = GymIncidents([containers.main], [])
        self._folder, self._trust, self._containers = folder, trust, containers
        self._verifier, self._scratch = verifier, scratch
        self._step, self._rules = folder.steps[0], rules
        # A limit that the user has set in place of the first step's holds for every step.
        limit = (task.agent_config or {}).get("timeout_seconds")
        self._users_limit = limit if limit != self._step.agent.timeout_sec else None
        self.kept = KeptFiles(Secrets(secrets_in_variables(variables_in(task.args))))
        self._left_out: list[str] = []

    async def play(self, **args: Any) -> AsyncGenerator[Any, Any]:
        """The template, which has the agent take each step in turn."""
        main, results = [self._containers.main], dict[str, Rewards]()
        for step in self._folder.steps:
            async with unless_lost(main):
                await self._begin(step)
            prompt, seconds = self._folder.instruction(step), self._users_limit or step.agent.timeout_sec
            async with agents_turn(main):
                yield (
                    Turn(prompt, fresh=True, timeout_seconds=seconds or _NO_LIMIT_SECONDS)
                    if results
                    else prompt
                )
            async with unless_lost(main):
                results[step.name] = await self._grade(step)
            if not is_enough(results[step.name], step.min_reward):
                break
        is_mean = self._folder.config.multi_step_reward_strategy == "mean"
        rewards = mean_of(list(results.values())) if is_mean else results[step.name]
        if reward_of(rewards) < 1:  # The task may have been to stop one.
            await self._containers.check_sidecars()
        info: dict[str, Any] = {"rewards": rewards} | ({"steps": results} if step.name else {})
        info |= {"left_out": self._left_out} if self._left_out else {}
        yield {"score": reward_of(rewards), "info": info}

    async def solve(self) -> dict[str, Any]:
        """Run the current step's solution as the agent's user, and say how it ended."""
        folder, step = self._folder, self._step
        if not folder.has(step, "solution", "solve.sh"):
            raise FileNotFoundError(f"there is no {folder.own(step, 'solution/solve.sh')}")
        env = {"DEBIAN_FRONTEND": "noninteractive"} | self._trust.variables(folder.config.solution.env)
        files = await in_thread(
            lambda: list(with_script(folder.layers(step, "solution")[-1:], _SOLUTION, "solve.sh"))
        )
        await self._containers.put([Change("empty", _SOLUTION), *files])
        result = await self._containers.run(f"(/{_SOLUTION}/solve.sh) 2>&1", step.agent.user, None, env)
        return {"exit_code": result.returncode, "output": output_of(result)}

    async def settings(self) -> dict[str, str]:
        """Give digests of what the current step's agent works under."""
        return await in_thread(lambda: settings_digests(self._folder, self._step, self._trust))

    async def scripts(self) -> str | None:
        """Give a digest of what has led up to the current step, if the task has steps."""
        return await in_thread(lambda: scripts_digest(self._folder, self._step)) if self._step.name else None

    async def _begin(self, step: Step) -> None:
        containers = self._containers
        self._step, containers.main.default_user = step, step.agent.user
        if self._is_set_up and step is self._folder.steps[0]:
            await refresh_indexes(containers.main, sorted(containers.main.image.repositories))
        else:
            await self._set_up(step)
        await containers.network.change(self._rules.agents(step), "agent")
        await containers.main.spare_running_processes()

    async def _set_up(self, step: Step) -> None:
        containers, workdir = self._containers, self._folder.own(step, "workdir")
        await containers.network.change(self._rules.usual, "agent")
        if step.name and workdir.is_dir():
            await containers.upload_to_workdir(workdir)
            if (workdir / "setup.sh").is_file():
                result = await containers.run(f"{containers.shell} ./setup.sh", step.agent.user, None)
                if result.returncode != 0:
                    raise failure(
                        "SetupFailed",
                        f"setup.sh of the step {step.name} {ending_of(result)}: {output_of(result)}",
                    )
        await containers.until_healthy(step.healthcheck)

    async def _grade(self, step: Step) -> Rewards:
        containers, scratch = self._containers, self._scratch / "steps" / step.name
        # The guest answers once it has dealt with any limit that was passed.
        await self.incidents.incidents()
        taken = await take_artifacts(containers, step.artifacts, step.verifier.collect, scratch / "artifacts")
        self._left_out += taken.left_out.summary()

        def keep() -> None:
            self.kept.add(scratch / "verifier", PurePosixPath(step.name, "verifier"))
            for artifact, copy in taken.copies:
                name = (artifact.destination or artifact.source).lstrip("/")
                self.kept.add(copy, PurePosixPath(step.name, "artifacts", name))

        try:
            if not step.verifier.is_separate:
                return await self._verifier.run_shared(step, containers, scratch / "verifier")
            if step is self._folder.steps[-1]:
                await containers.main.end_processes()
            network = containers.network
            await network.change(network.rule, "grading")
            rewards = await self._verifier.run_separate(step, taken, scratch / "verifier", network.refusals)
            if reward_of(rewards) < 1 and hands_over_nothing(step, self._folder.instruction(step)):
                warn_once(
                    f"{self._folder.path.name} has a separate verifier and no artifacts, so its tests get "
                    'only /logs/artifacts. List the work in task.toml, as in artifacts = ["/app"]'
                )
            return rewards
        finally:
            await in_thread(keep)
