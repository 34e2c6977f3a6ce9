"""The network rules of a trial: the task's own, unless the user has given others."""

from hud.eval.kinds.harbor.config import Step
from hud.eval.kinds.harbor.folder import TaskFolder
from hud.protocol.network import PUBLIC, Rule
from hud.protocol.runtime_config import RuntimeConfig, network_rules


class Rules:
    """Which rule holds when. `config` is the row's."""

    def __init__(self, folder: TaskFolder, config: RuntimeConfig | None) -> None:
        self._folder, self._config = folder, config
        self._environments = folder.config.environment.rule or PUBLIC

    @property
    def usual(self) -> Rule:
        """The rule while the containers start, and while a step is set up."""
        return network_rules(self._config, agent=self._environments)["agent"]

    def agents(self, step: Step) -> Rule:
        """Give the rule of a step's agent."""
        return network_rules(self._config, agent=step.agent.rule or self._environments)["agent"]

    def tests(self, step: Step) -> Rule:
        """Give the rule while a step's tests run."""
        return self._at_grading(step.verifier.rule or self._verifiers(step))

    def of_environment(self) -> list[Rule]:
        """Give all that hold in the agent's containers, from the first."""
        steps = self._folder.steps
        shared = (step for step in steps if not step.verifier.is_separate)
        return [self.usual, *map(self.agents, steps), *map(self.tests, shared)]

    def of_verifier(self, step: Step) -> list[Rule]:
        """Give all that hold in a separate verifier's containers, from the first."""
        return [self._at_grading(self._verifiers(step)), self.tests(step)]

    def _verifiers(self, step: Step) -> Rule:
        if not step.verifier.is_separate:
            return self._environments
        return self._folder.verifiers(step).settings.rule or PUBLIC

    def _at_grading(self, own: Rule) -> Rule:
        return network_rules(self._config, grading=own)["grading"]
