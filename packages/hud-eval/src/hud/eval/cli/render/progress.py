"""Showing a job's progress while it runs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self, TextIO

from rich.console import Console
from rich.text import Text

from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.causes import keeps_reward, signature
from hud.eval.analysis.spending import Spending
from hud.eval.analysis.statistics import mean
from hud.eval.analysis.summary import describe, figure
from hud.eval.cli.render.footer import Footer
from hud.eval.cli.render.page import duration, is_terminal, one_line

_MOST_LINES_OF_RUNS = 100
_MOST_CAUSES = 10
_MILESTONES = 20
_QUIET_SECONDS = 60
_BAR_WIDTH = 30


class _Tally(NamedTuple):
    """The totals so far. It is replaced whole, so that the drawing thread never sees half of a run."""

    graded: int
    errors: int
    reward: float
    taken_over: int
    after_agent: int
    spent: Spending

    @property
    def done(self) -> int:
        return self.graded + self.errors

    def __str__(self) -> str:
        return describe(
            self.reward if self.graded else None, self.graded, self.errors, self.taken_over, self.after_agent
        )


class Progress:
    """A display of a job's progress. `earlier` are a resumed job's runs, which count toward `total`.

    A terminal gets a live footer. Anything else gets a line per run, or for a large job, per 5% or minute.
    Either way, the first error of each cause is shown as it happens.
    """

    def __init__(self, total: int, file: TextIO, earlier: Sequence[Run] = ()) -> None:
        rewards = [reward for run in earlier if (reward := run.reward) is not None]
        self._total, self._file, self._earlier = total, file, len(earlier)
        self._tally = _Tally(
            graded=len(rewards),
            errors=len(earlier) - len(rewards),
            reward=mean(rewards) if rewards else 0.0,
            taken_over=sum(run.taken_over and run.reward is not None for run in earlier),
            after_agent=sum(map(failed_after_agent, earlier)),
            spent=Spending.of_runs(earlier),
        )
        self._causes: set[tuple[str, ...]] = set()
        self._footer = Footer(file, self._render) if is_terminal(file) else None
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._footer:
            self._footer.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._footer:
            self._footer.__exit__(*exception)

    def add(self, run: Run) -> None:
        graded, errors, reward, taken_over, after_agent, spent = self._tally
        if run.reward is None:
            errors += 1
        else:
            graded += 1
            reward += run.reward / graded - reward / graded
            taken_over += run.taken_over
        if run.usage or run.failed_attempts:
            spent = Spending.of([spent, Spending.of_runs([run])])
        self._tally = _Tally(graded, errors, reward, taken_over, after_agent + failed_after_agent(run), spent)

        if self._footer:
            if run.error and self._is_new_cause(run):
                self._footer.note(Text(self._line(run), "yellow" if keeps_reward(run.error) else "red"))
            self._footer.changed()
        elif self._total - self._earlier <= _MOST_LINES_OF_RUNS:
            self._print(self._line(run))
        else:
            if self._is_new_cause(run):
                self._print(self._line(run))
            is_milestone = (graded + errors) * _MILESTONES % self._total < _MILESTONES
            if is_milestone or time.monotonic() - self._last_line >= _QUIET_SECONDS:
                self._print(
                    f"{self._position()} {self._tally}; {self._times(graded + errors)}"
                    + (f"; {spent}" if spent else "")
                )

    def _is_new_cause(self, run: Run) -> bool:
        if not run.error or len(self._causes) >= _MOST_CAUSES or signature(run.error) in self._causes:
            return False
        self._causes.add(signature(run.error))
        return True

    def _position(self) -> str:
        return f"[{self._tally.done:>{len(str(self._total))}}/{self._total}]"

    def _line(self, run: Run) -> str:
        reward = "error" if run.reward is None else figure(run.reward)
        notes = (
            "taken over by a person" if run.taken_over else "",
            one_line(f"{run.error.type}: {run.error.message}" if run.error else _why_stopped(run), 160),
            str(spent) if (spent := Spending.of_runs([run])) else "",
        )
        return "  ".join([f"{self._position()} {reward:>5}", one_line(run.slug, 80), *filter(None, notes)])

    def _times(self, done: int) -> str:
        """Say how long it has taken and will take. A resumed job's earlier runs don't count for the pace."""
        elapsed, ended = time.monotonic() - self._began, done - self._earlier
        text = f"{duration(max(1, elapsed))} so far"
        if ended and done < self._total:
            left = elapsed / ended * (self._total - done)
            text += f", about {duration(max(1, left)) if left < 120 else _rough(left)} left"
        return text

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        # A reader that has gone, such as `head`, must not stop the rollouts.
        with suppress(OSError):
            print(line, file=self._file, flush=True)

    def _render(self, console: Console) -> list[Text]:
        tally = self._tally
        counts = f" {tally.done:>{len(str(self._total))}}/{self._total}  "
        width = max(0, min(_BAR_WIDTH, console.width - len(counts) - 42))
        filled = min(width, width * tally.done // max(1, self._total))
        bar = ("━" * filled, "green"), ("─" * (width - filled), "dim")
        figures = Text(str(tally)) if tally.done else Text("waiting for the first rollout to end", "dim")
        figures.highlight_regex(r"\b[1-9]\d* errors?\b", "red")
        lines = [Text.assemble(*bar, (counts, "bold"), (self._times(tally.done), "dim")), figures]
        return [*lines, Text(str(tally.spent), "dim")] if tally.spent else lines


def _why_stopped(run: Run) -> str:
    if run.trace.stop_reason == "timeout":
        return "the agent's time ran out"
    return f"stopped by {run.trace.stop_reason}" if run.trace.is_truncated else ""


def _rough(seconds: float) -> str:
    return duration(round(seconds / 60) * 60).removesuffix(" 0 s")
