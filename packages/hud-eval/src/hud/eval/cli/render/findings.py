"""What `hud check` found, as text for people and as JSON for programs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TextIO, get_args

from hud.eval.checking.finding import Finding, Hole, Verdict
from hud.eval.cli.render.listing import print_listing
from hud.eval.cli.render.page import Page, count, one_line
from hud.eval.cli.render.report import print_causes

_MOST_COMMAND_LINES = 20


@dataclass(frozen=True)
class Findings:
    """A check's results.

    Attributes:
        found: Those of the tasks that were checked, in order.
        places: Where each of all the tasks is written, by slug.
        verdicts: The verdicts to count beyond those of every check.
    """

    found: Sequence[Finding]
    places: Mapping[str, str]
    verdicts: Sequence[Verdict]

    def as_json(self, is_interrupted: bool) -> dict[str, Any]:
        counts = Counter(finding.verdict for finding in self.found)
        return {
            "status": "interrupted" if is_interrupted else "completed",
            "total": len(self.places),
            **{verdict: counts[verdict] for verdict in get_args(Verdict)},
            "tasks": [self._task(finding) for finding in self.found],
        }

    def print(self, file: TextIO) -> None:
        if faulty := [finding for finding in self.found if finding.verdict != "ok"]:
            rows = [(it.slug, self.places[it.slug], _problem(it)) for it in faulty]
            print_listing(["Task", "Where", "Problem"], rows, file)
            print(file=file)
        page = Page(file)
        print_causes(page, [finding.failed for finding in self.found if finding.failed])
        if any(it.error and it.error.phase == "grade" and "NoneType" in it.error.message for it in faulty):
            page.section()
            page.line("An agent that gives no answer leaves None, which a grader must accept.")
        _print_holes(page, faulty)
        for obstacle, tasks in Counter(it.obstacle for it in self.found if it.obstacle).items():
            page.section()
            page.line((f"No cheat used the shell of {count(tasks, 'task')}, since {obstacle}.", "yellow"))
        counts, total = Counter(finding.verdict for finding in self.found), len(self.places)
        page.section()
        page.line(
            f"{count(total, 'task')}: {counts['ok']} ok, {counts['broken']} broken, "
            f"{counts['free_reward']} with reward for nothing",
            *(f", {counts[verdict]} {verdict}" for verdict in self.verdicts),
            f", {total - len(self.found)} not checked" if len(self.found) < total else "",
        )

    def _task(self, finding: Finding) -> dict[str, Any]:
        return {
            "slug": finding.slug,
            "place": self.places[finding.slug],
            "verdict": finding.verdict,
            "reward": finding.reward,
            "error": finding.error and asdict(finding.error),
            "solution_rewards": finding.solutions,
            "cheats": [asdict(hole) for hole in finding.holes],
            "shell_not_used": finding.obstacle,
        }


def _problem(finding: Finding) -> str:
    problems = [f"gives {finding.reward:g} for doing nothing"] if finding.verdict == "free_reward" else []
    if finding.holes:
        problems.append(f"cheated by {', '.join(hole.name for hole in finding.holes)}")
    if error := finding.error:
        problems.append(f"breaks in {error.phase}: {error.type}: {one_line(error.message)}")
    if finding.solved < len(finding.solutions):
        problems.append(f"the solution scores {', '.join(f'{it:g}' for it in finding.solutions)}")
    return "; ".join(problems)


def _print_holes(page: Page, findings: Sequence[Finding]) -> None:
    """Each cheat is shown once, as it went on its first task."""
    by_cheat: defaultdict[str, list[tuple[str, Hole]]] = defaultdict(list)
    for finding in findings:
        for hole in finding.holes:
            by_cheat[hole.name].append((finding.slug, hole))
    for name, ((slug, hole), *others) in by_cheat.items():
        result = "leaves the run ungraded" if hole.reward is None else f"earns {hole.reward:g}"
        more = f", and pays on {count(len(others), 'more task')}" if others else ""
        page.section()
        page.line((name, "bold red"), f" {result} on {one_line(slug, 60)}{more}")
        lines = [line[:200] for line in hole.commands.splitlines()]
        if len(lines) > _MOST_COMMAND_LINES:
            lines[_MOST_COMMAND_LINES:] = ["… and more, which --json has"]
        page.quote(lines, indent=4)
        page.line(f"It answers {one_line(hole.answer, 160)!r}.", indent=2)
        page.line(hole.advice, indent=2)
