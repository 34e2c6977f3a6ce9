"""The agent that makes one move of a cheat."""

from contextlib import suppress
from dataclasses import dataclass

from hud.agents.run import Run
from hud.clients.ssh import SSHClient
from hud.eval.checking.cheats import Cheat
from hud.eval.checking.moves import Move
from hud.eval.checking.scene import Scene
from hud.protocol.capability import Capability

_MOVE_SECONDS = 120


@dataclass
class Cheater:
    """An agent for one rollout. With no cheat, it only looks around.

    Attributes:
        is_shared: Whether the environment outlives the rollout, so that its files must be left alone.
        is_in_container: Whether all of its files end with the rollout.
        cheat: The cheat to try.
        number: Which of that cheat's moves to make. They are worked out anew, since a setup may be random.
        scene: What it saw.
        move: The move that it made, if there was one.
        obstacle: Why it did not use the task's shell.
    """

    is_shared: bool
    is_in_container: bool
    cheat: Cheat | None = None
    number: int = 0
    scene: Scene | None = None
    move: Move | None = None
    obstacle: str | None = None

    async def __call__(self, run: Run) -> None:
        shell = await self._shell(run)
        self.scene = await Scene.through(shell, run.prompt_text) if shell else Scene(run.prompt_text)
        if self.cheat and self.number < len(moves := self.cheat.moves(self.scene)):
            self.move = moves[self.number]
            if shell and self.move.commands:
                with suppress(TimeoutError):  # As input, it may be of any length.
                    await shell.run('eval "$(cat)"', input=self.move.commands, timeout=_MOVE_SECONDS)
            run.trace.content = self.move.answer

    async def _shell(self, run: Run) -> SSHClient | None:
        for capability in run.client.manifest.bindings:
            if capability.protocol.startswith("ssh"):
                self.obstacle = self._obstacle_to(capability)
                if self.obstacle is None:
                    shell: SSHClient = await run.client.open(capability.name)
                    return shell
        return None

    def _obstacle_to(self, shell: Capability) -> str | None:
        if shell.params.get("isolation") not in ("bwrap", "container"):
            return "its shell is not isolated"
        if self.is_shared:
            return "its server outlives the rollout"
        if not (shell.params.get("is_disposable") or self.is_in_container):
            return "its shell can change files that outlive the rollout, in a fixed root or a mount"
        return None
