"""The grader that compares formulas, in a process of its own.

A short formula can take SymPy for ever, inside one call that no thread or signal handler can interrupt.
"""

import json
import math
import os
import re
import signal
import sys
from contextlib import closing
from decimal import Decimal
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

from hud._process import OutputTail, supervised
from hud.graders.base import Grader
from hud.graders.boxes import boxed_answers
from hud.graders.text import text_of
from hud.graders.typesetting import in_plain_latex, without_conditions
from hud.protocol.results import SubScore

_LIBRARIES = ("math_verify", "latex2sympy2_extended", "antlr4", "sympy", "mpmath")
_WORKER = Path(__file__).with_name("worker.py")
# An answer causes these, by using up its time, or the stack or the memory in native code.
_OUT_OF_RESOURCES = (-signal.SIGPROF, -signal.SIGSEGV, -signal.SIGABRT)
# How long a busy machine may keep the worker waiting for a processor.
_STALL_SECONDS = 600
# Half of what a variable can hold.
_MAX_ANSWER_BYTES = 64 * 1024
_WORDS = re.compile(r"\\text\{[^{}]*+\}")


def _folder_with(library: str) -> str:
    """The folder on `sys.path` that has a library, found without the second that importing it takes."""
    if (spec := find_spec(library)) is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {library!r}", name=library)
    return str(Path(spec.origin).parent.parent)


_FOLDERS = list(dict.fromkeys(map(_folder_with, _LIBRARIES)))


class MathGrader(Grader):
    """Scores 1 if an answer is mathematically equivalent to the right one, and otherwise 0."""

    name = "MathGrader"
    default_timeout: ClassVar[float] = 5

    @classmethod
    async def compute_score(
        cls, answer: object, expected: str | float, timeout_seconds: float | None = None
    ) -> SubScore:
        r"""Compare each `\boxed{…}` of the answer, or else the whole answer, with `expected`.

        Args:
            answer: The agent's answer. None scores 0.
            expected: The right answer: a number, a formula in LaTeX, or text with one box.
            timeout_seconds: The processor time that the answer may take, if not `default_timeout`.

        Returns:
            The score. Its `info` has a `reason`: `equivalent`, `different`, `unreadable` or `too costly`.

        Raises:
            TypeError: `expected` is neither text nor a number.
            ValueError: `expected` can't be parsed, or the timeout is not a positive number.
            DaemonError: The process that compares could not run.
        """
        seconds = cls.default_timeout if timeout_seconds is None else timeout_seconds
        if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
            raise ValueError(f"timeout_seconds must be a positive number, not {seconds!r}")
        text = text_of(answer) or ""
        answers = boxed_answers(text) or [text]
        reference = in_plain_latex(_reference(expected))
        if _fit(answers):
            answers = list(map(in_plain_latex, answers))
            if without_conditions(reference) == reference:
                answers = [_WORDS.sub(lambda found: without_conditions(found[0]), it) for it in answers]
        if not _fit(answers):
            answers = [""]  # It is unreadable, but the reference is still checked.
        reason = await _compare({"expected": reference, "answers": answers}, seconds)
        if reason == "bad reference":
            raise ValueError(
                f"expected={expected!r:.200} can't be read as mathematics; write it as one formula in LaTeX"
            )
        return SubScore(name=cls.name, value=reason == "equivalent", info={"reason": reason})


def _fit(answers: list[str]) -> bool:
    return len(json.dumps(answers)) <= _MAX_ANSWER_BYTES


def _reference(expected: object) -> str:
    if isinstance(expected, str):
        first, *others = boxed_answers(expected) or [expected]
        if others:
            raise ValueError(f"expected={expected!r:.200} has several boxes; put the right answer in one")
        return first
    if isinstance(expected, bool) or not isinstance(expected, Real | Decimal):
        raise TypeError(f"expected must be text or a number, not {expected!r:.100}")
    if "/" in (written := str(expected)):
        return written
    if not (number := Decimal(written)).is_finite():
        raise ValueError(f"expected must be a finite number, not {expected!r}")
    # In a formula, the e of 1e-07 would be Euler's number.
    return f"{number:f}"


async def _compare(request: dict[str, Any], seconds: float) -> str:
    """Run the worker, and return its verdict."""
    # Isolated, since the working directory and PYTHONPATH may be the agent's to write.
    command = [sys.executable, "-I", str(_WORKER), str(seconds), *_FOLDERS]
    variables = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    # Not in a file, or an agent that fills the disk would escape its grade.
    variables["REQUEST"] = json.dumps(request)
    with closing(OutputTail()) as printed, open(printed.far_end, "wb") as far_end:  # noqa: PTH123
        async with supervised(
            "MathGrader's worker",
            command,
            env=variables,
            grace=0,
            kill_daemons=False,
            cwd="/",
            stdout=far_end,
        ) as worker:
            if (code := await worker.wait(_STALL_SECONDS + seconds)) is None:
                raise worker.error(f"did not finish within {_STALL_SECONDS + seconds:g} s")
            verdicts = printed.text().splitlines()
            if not verdicts or code not in (0, *_OUT_OF_RESOURCES):
                worker.check()
            return verdicts[-1]
