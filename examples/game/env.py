"""Mastermind, played through tools. The code is in this process, and the agent sees only the hints."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from hud import Environment
from hud.graders import EvaluationResult

env = Environment(name="game")

Colour = Literal["red", "green", "blue", "yellow", "black", "white"]
COLOURS = get_args(Colour)


class Hint(BaseModel):
    pegs: list[Colour]
    exact: int
    misplaced: int


@dataclass
class Game:
    code: list[str] = field(default_factory=list)
    turns: int = 0
    hints: list[Hint] = field(default_factory=list)

    @property
    def is_won(self) -> bool:
        return any(hint.pegs == self.code for hint in self.hints)


# Each rollout has a process of its own, and so a game of its own.
game = Game()


# An async tool is interrupted only where it awaits, so guesses sent together can't overdraw the turns.
@env.tool
async def guess(pegs: Annotated[list[Colour], Field(min_length=4, max_length=4)]) -> Hint:
    """Spend a turn. `exact` counts pegs in the right place, `misplaced` those that belong elsewhere."""
    if game.is_won or len(game.hints) >= game.turns:
        raise ValueError("the game is over")
    exact = sum(peg == wanted for peg, wanted in zip(pegs, game.code, strict=True))
    shared = (Counter(pegs) & Counter(game.code)).total()
    game.hints.append(Hint(pegs=pegs, exact=exact, misplaced=shared - exact))
    return game.hints[-1]


@env.tool
def board() -> dict:
    """The guesses so far, and how many turns are left."""
    return {"hints": game.hints, "turns_left": game.turns - len(game.hints)}


@env.template(description="Break a code of four colours.")
async def break_code(seed: int, turns: int = 10):
    game.code, game.turns, game.hints = random.Random(seed).choices(COLOURS, k=4), turns, []
    yield f"Find the code of four pegs, whose colours may repeat. Call `guess` at most {turns} times."

    # The state is graded, so an agent gains nothing by claiming to have won.
    yield EvaluationResult(reward=game.is_won, info={"guesses": len(game.hints)})


tasks = [break_code(seed) for seed in range(3)]
