"""Training with TRL's `GRPOTrainer`, on any taskset and agent."""

from hud._names import importing_for

with importing_for("hud.eval.trl"):
    from hud.eval.trl.rollouts import Rollouts

__all__ = ["Rollouts"]
