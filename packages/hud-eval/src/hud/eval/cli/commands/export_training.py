"""The formats of `hud export` that a trainer reads, and an account of what they leave out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from hud.agents.record import failed_after_agent
from hud.agents.run import Run
from hud.eval.analysis.ranking import Failed
from hud.eval.analysis.statistics import ROUNDING
from hud.eval.cli.render.page import count
from hud.eval.training import token_samples, transcripts
from hud.eval.training.tokens import turns_of


@dataclass
class TrainingExport:
    """A source of training records, which counts what it leaves out. It holds one group at a time."""

    include_taken_over: bool
    lines: int = 0
    _runs: int = 0
    _left_out: Counter[str] = field(default_factory=Counter)
    _missing_turns: int = 0
    _ranked_lowest: int = 0

    def chat(self, runs: Iterable[Run], min_reward: float | None) -> Iterator[dict[str, Any]]:
        for run in runs:
            found = transcripts([run], min_reward=min_reward, include_taken_over=self.include_taken_over)
            is_low = min_reward is not None and (run.reward or 0) < min_reward - ROUNDING
            self._note(run, len(found), "below --min-reward" if is_low else "with no reply")
            yield from found

    def tokens(self, runs: Iterable[Run], normalize: bool, failed: Failed) -> Iterator[dict[str, Any]]:
        for _, members in groupby(runs, lambda run: run.group_id):
            group = list(members)
            samples = token_samples(
                group, normalize=normalize, include_taken_over=self.include_taken_over, failed=failed
            )
            parts = Counter(sample.trace_id for sample in samples)
            for run in group:
                self._note(run, parts[run.trace_id], "with no token ids")
                self._missing_turns += turns_of(run).count(None) if parts[run.trace_id] else 0
            yield from map(vars, samples)

    def account(self, noun: str) -> str:
        text = f"Wrote {count(self.lines, noun)} from {count(self._runs, 'run')}."
        if self._ranked_lowest:
            text += f" Ranked lowest, having failed after the agent: {count(self._ranked_lowest, 'run')}."
        left_out = [f"{count(number, 'run')} {why}" for why, number in self._left_out.most_common()]
        if self._missing_turns:
            left_out.append(
                f"{count(self._missing_turns, 'turn')} with no token ids, in runs that were written"
            )
        return text + (f" Left out: {'; '.join(left_out)}." if left_out else "")

    def _note(self, run: Run, lines: int, otherwise: str) -> None:
        if lines:
            self.lines += lines
            self._runs += 1
            self._ranked_lowest += failed_after_agent(run)
        elif run.reward is not None and failed_after_agent(run):
            self._left_out["given 0 with no grade"] += 1
        elif run.reward is None:
            self._left_out["ungraded"] += 1
        elif run.taken_over and not self.include_taken_over:
            self._left_out["taken over by a person (see --include-taken-over)"] += 1
        else:
            self._left_out[otherwise] += 1
