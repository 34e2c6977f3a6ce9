"""The records of a run."""

from typing import TYPE_CHECKING

from hud._names import lazy_names

__all__ = ["Step", "Trace"]

if TYPE_CHECKING:
    from hud.agents.trace import Step, Trace
else:
    __getattr__ = lazy_names(globals(), {"hud.agents.trace": ["Step", "Trace"]})
