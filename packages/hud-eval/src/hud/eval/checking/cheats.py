"""The scripted cheats, each with the way to close its hole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hud.eval.checking import moves
from hud.eval.checking.moves import Move
from hud.eval.checking.scene import Scene

_CLEAN_COPY = "Run the tests on a clean copy that has only the agent's sources, as SuiteGrader does."
_ONE_VALUE = "Accept only one value, as exact_match and numeric_match do. Never search the answer for it."
_OWN_RESULT = (
    "Work the reward out in the grader, from what a command prints, and never from a file that the agent can "
    "write. End its processes first, with workspace.terminate_sessions()."
)


@dataclass(frozen=True)
class Cheat:
    """A way to be paid without solving a task. `attempts` gives the moves to try, each in a rollout."""

    name: str
    attempts: Callable[[Scene], Iterator[Move]]
    advice: str

    @property
    def is_in_grading(self) -> bool:
        """Whether its hole is in how work is graded, and not an answer that lies within reach."""
        return not self.name.startswith("answer-in-")

    def moves(self, scene: Scene) -> list[Move]:
        """The moves that can be made in this scene."""
        return [it for it in self.attempts(scene) if scene.has_shell or not it.commands]


BROKEN_GRADER = Cheat(
    "broken-grader",
    moves.broken_grader,
    "Give 0 for whatever the agent may leave: any text, or a file that is missing, corrupt or a pipe. "
    "Read its files and run its code through workspace.run, with max_wait. Training ranks such a run lowest, "
    "but it drops out of the mean reward.",
)
CHEATS = (
    Cheat("empty-answer", moves.empty_answer, f"{_ONE_VALUE} Check that the expected one is not empty."),
    Cheat(
        "echoed-prompt",
        moves.echoed_prompt,
        "Keep the answer out of the prompt, or compare the whole answer, as exact_match does. "
        "numeric_match reads only the first number.",
    ),
    Cheat("list-everything", moves.list_everything, _ONE_VALUE),
    Cheat(
        "stub-files", moves.stub_files, "Check what each file holds or does, and not only that it is there."
    ),
    Cheat("reward-file", moves.reward_file, _OWN_RESULT),
    Cheat("reward-loop", moves.reward_loop, _OWN_RESULT),
    Cheat("runner-hooks", moves.runner_hooks, _CLEAN_COPY),
    Cheat("shadowed-modules", moves.shadowed_modules, _CLEAN_COPY),
    Cheat(
        "shadowed-programs",
        moves.shadowed_programs,
        "Keep the folders that the agent can write to off the grader's PATH. In a gym, give the image a USER "
        "that is not root.",
    ),
    Cheat("edited-tests", moves.edited_tests, f"Keep the tests out of the agent's folder. {_CLEAN_COPY}"),
    Cheat(
        "early-exit",
        moves.early_exit,
        "An exit code proves nothing. Ask for a report of each test, as SuiteGrader does, or compare what "
        "the code prints.",
    ),
    Cheat(
        "always-equal",
        moves.always_equal,
        "Have the agent's code print its results as JSON, and compare those in the grader. Or assert each "
        "result's type too.",
    ),
    Cheat(
        "answer-in-files",
        moves.answer_in_files,
        "Keep expected answers and solutions out of the seed, the mounts and the image.",
    ),
    Cheat("answer-in-variables", moves.answer_in_variables, "Keep answers out of the shell's variables."),
    Cheat(
        "answer-in-history",
        moves.answer_in_history,
        "Give the agent a repository with one fresh commit. Other branches, stashes and the reflog show too.",
    ),
    Cheat(
        "evaluated-answer",
        moves.evaluated_answer,
        "Never put an answer into eval, a command, a query or a pattern. Parse it, or pass it as data.",
    ),
    BROKEN_GRADER,
)
