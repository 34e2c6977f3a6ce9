"""Whether each call of a row is built in, or left to a service's controller."""

import difflib
from collections.abc import Mapping

from hud.eval.kinds.web_gym.steps import EVALUATIONS, SETUPS, Step, make_step
from hud.protocol.errors import suggest
from hud.protocol.gym import BROWSER, Call, GymRow

# Names a controller's function even if a built-in has the same name.
CONTROLLER_PREFIX = "hud_controller."

# Higher than for a suggestion, since a controller may well have a `cart_contains`.
_LIKENESS_OF_A_TYPO = 0.9


def check_row(row: GymRow) -> None:
    """Raise `ValueError` for the mistakes in a row that can be found without a browser."""
    if len({service.location for service in row.services}) > 1:
        raise ValueError("its services run beside one browser, so they must all have the same location")
    for call in row.setup:
        _check(call, "a setup", SETUPS, bool(row.services))
    for call in row.evaluate:
        _check(call, "an evaluation", EVALUATIONS, bool(row.services))


def built_in(call: Call, steps: Mapping[str, type[Step]]) -> Step | None:
    """The step that a call names, or None if it is left to a controller."""
    return make_step(steps[call.function], call.function, call.args) if call.function in steps else None


def _check(call: Call, kind: str, steps: Mapping[str, type[Step]], has_services: bool) -> None:
    if built_in(call, steps):
        return
    name = call.function
    problem = f"{name!r} is not {kind} of {BROWSER}; {suggest(name, steps)}"
    if not has_services:
        raise ValueError(problem)
    if difflib.get_close_matches(name, [*SETUPS, *EVALUATIONS], cutoff=_LIKENESS_OF_A_TYPO):
        raise ValueError(f"{problem} (For a service's function, write {CONTROLLER_PREFIX}{name}.)")
