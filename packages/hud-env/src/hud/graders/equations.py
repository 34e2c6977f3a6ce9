"""Which numbers an equation such as `3/4 = 75%` gives as its value. One whose sides disagree gives none."""

import re
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

# A quotient's last digits depend on how it was written.
_NOISE = Decimal("1e-100")


class Side(NamedTuple):
    """A side that is a number, and the text after that number."""

    number: Decimal
    rest: str

    @property
    def has_unit(self) -> bool:
        return bool(re.search("[a-z]", self.rest))


def values_claimed(sides: list[Side], *, is_rough: bool) -> list[Decimal]:
    """Give the numbers that count as the answer. `is_rough` says that the equation has an `≈`."""
    numbers = [it.number for it in sides]
    if all(_agree(one, other, is_rough) for one, other in pairwise(sides)):
        return numbers
    if is_rough:
        return numbers[:1]
    # In "2 hours = 120 minutes" or "3 pens = $6", the first side only names what was asked for.
    return numbers[-1:] if all(it.has_unit for it in sides[:-1]) else []


def _agree(one: Side, other: Side, is_rough: bool) -> bool:
    first, second = one.number, other.number
    if ("%" in one.rest) != ("%" in other.rest):
        first, second = (first.scaleb(-2), second) if "%" in one.rest else (first, second.scaleb(-2))
    return _is_shortened(first, second, is_rough)


def _is_shortened(exact: Decimal, short: Decimal, is_rough: bool) -> bool:
    """Whether `short` is `exact`, rounded or cut off at its last digit. Only an `≈` allows a whole number."""
    places, gap = min(0, int(short.as_tuple().exponent)), abs(exact - short)
    last_place = Decimal(1).scaleb(places)
    if gap <= _NOISE * abs(exact):
        return True
    if gap <= last_place / 2:
        return is_rough or places < 0
    return places < 0 and gap < last_place and abs(short) < abs(exact)
