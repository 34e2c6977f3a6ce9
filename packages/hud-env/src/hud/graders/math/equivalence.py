"""Whether two parsed formulas are the same: math-verify's opinion, corrected where it is too lenient."""

from string import ascii_lowercase
from typing import Any

from hud.graders.math import parsing

# math-verify rounds decimals to six places, and takes any tiny difference for none.
_DECIMAL_TOLERANCE, _EXACT_TOLERANCE = 1e-5, 1e-30
_SIX_PLACES = 5e-7


def is_equivalent(reference: Any, answer: Any) -> bool:
    """Whether the answer says what the reference does."""
    try:
        if _mistakes_ends_for_range(reference, answer):
            return False
        if (is_same := _same_point(reference, answer)) is not None:
            return is_same
        is_same = _is_verified(reference, answer) or _is_same_as_written(reference, answer)
        return is_same and not _differ(reference, answer)
    except Exception:
        return False


def value_of(formula: Any) -> Any:
    """The number that a formula is, or sets a variable to. Any other has none."""
    if getattr(formula, "is_Equality", False) and formula.lhs.is_Symbol:
        formula = formula.rhs
    return formula if getattr(formula, "is_number", False) else None


def _mistakes_ends_for_range(reference: Any, answer: Any) -> bool:
    """Whether one is a range and the other lists values. The library takes an open interval for a pair."""
    from sympy import And, Contains, Equality, FiniteSet, Interval, Rel

    def is_range(it: Any) -> bool:
        if isinstance(it, Equality | Contains):
            return is_range(it.args[1])
        return isinstance(it, Interval | Rel) or (isinstance(it, And) and all(map(is_range, it.args)))

    def is_list(it: Any) -> bool:
        # x = 1, y = 2 is a point.
        return isinstance(it, FiniteSet) and len(it.free_symbols) < 2 and not any(map(is_range, it.args))

    return (is_range(reference) and is_list(answer)) or (is_list(reference) and is_range(answer))


def _same_point(reference: Any, answer: Any) -> bool | None:
    """Compare values whose names or order count, which the library would sort. None leaves it to that."""
    from sympy import FiniteSet, Tuple

    ours, theirs = _named_values(reference), _named_values(answer)
    if ours and theirs:
        return ours.keys() == theirs.keys() and all(is_equivalent(ours[it], theirs[it]) for it in ours)
    if not (ours or theirs or Tuple in (type(reference), type(answer))):
        return None
    # Names such as x_1 and x_2 may only count an equation's roots.
    if len({it.partition("_")[0] for it in ours or theirs}) == 1:
        if isinstance(answer if ours else reference, FiniteSet):
            roots = FiniteSet(*(ours or theirs).values())
            return is_equivalent(roots, answer) if ours else is_equivalent(reference, roots)
    elif theirs and isinstance(reference, FiniteSet):
        return None
    wanted, given = (
        list(named.values()) or _items_of(it) for named, it in ((ours, reference), (theirs, answer))
    )
    if not (wanted and given):
        return False if ours and parsing.is_solved(answer) else None
    if any(getattr(it, "is_Interval", False) and not it.is_open for it in (reference, answer)):
        return False
    return len(wanted) == len(given) and all(map(is_equivalent, wanted, given))


def _named_values(formula: Any) -> dict[str, Any]:
    """The values of `x = 1, y = 2` or `(x, y) = (1, 2)`, in the order that a tuple of them would have."""
    from sympy import Equality, FiniteSet, Tuple

    if isinstance(formula, Equality) and isinstance(formula.lhs, Tuple):
        names, values = formula.lhs.args, [] if isinstance(formula.rhs, FiniteSet) else _items_of(formula.rhs)
    elif isinstance(formula, FiniteSet) and all(isinstance(it, Equality) for it in formula.args):
        names, values = ([it.args[side] for it in _items_of(formula)] for side in (0, 1))
    else:
        return {}
    if not (1 < len(set(names)) == len(names) == len(values) and all(it.is_Symbol for it in names)):
        return {}
    named = dict(zip(map(str, names), values, strict=True))
    stems = "".join(sorted({it.partition("_")[0] for it in named}))
    # x and y have a usual order, unlike m and b.
    return (
        dict(sorted(named.items(), key=lambda it: (len(it[0]), it[0]))) if stems in ascii_lowercase else named
    )


def _items_of(formula: Any) -> list[Any]:
    """What a tuple, a list or a matrix holds, or an interval's ends, in the order that they were written."""
    from sympy import Equality, FiniteSet, Interval, MatrixBase, Tuple

    if isinstance(formula, Equality) and formula.lhs.is_Symbol:
        formula = formula.rhs
    if isinstance(formula, Interval):
        return [formula.start, formula.end]
    if isinstance(formula, MatrixBase):
        return list(formula)
    return parsing.as_written(formula) if isinstance(formula, FiniteSet | Tuple) else []


def _is_verified(reference: Any, answer: Any) -> bool:
    from math_verify import verify

    return bool(
        verify(reference, answer, timeout_seconds=None, allow_set_relation_comp=parsing.is_solved(answer))
    )


def _is_same_as_written(reference: Any, answer: Any) -> bool:
    """Compare decimals as the fractions that they spell. To the library, 1.1 times 100 is not 110."""
    from sympy import Equality, Float, Rational, false, true

    fractions = {it: Rational(str(it)) for it in reference.atoms(Float) | answer.atoms(Float)}
    if not fractions:
        return False
    wanted, given = reference.xreplace(fractions), answer.xreplace(fractions)
    if wanted in (true, false):  # Any other true statement would match it.
        return False
    if _is_verified(wanted, given):
        return True
    if all(isinstance(it, Equality) for it in (wanted, given)) and wanted.lhs != given.lhs:
        return False
    wanted, given = value_of(wanted), value_of(given)
    return None not in (wanted, given) and bool(abs((wanted - given).doit().evalf(50)) < _SIX_PLACES)


def _differ(reference: Any, answer: Any) -> bool:
    """Whether these are numbers, or statements about numbers, that are too far apart for their size."""
    from sympy import Equality, Expr, Float, Rel, UnevaluatedExpr

    # The library compares only the gaps between the sides, so 1 = 1 would match any true sum.
    if all(isinstance(it, Rel) and all(side.is_number for side in it.args) for it in (reference, answer)):
        return all(any(map(_differ, reference.args, it)) for it in (answer.args, answer.args[::-1]))
    if (wanted := _items_of(reference)) and (given := _items_of(answer)):
        return any(all(_differ(one, other) for other in given) for one in wanted)
    if all(isinstance(it, Equality) for it in (reference, answer)) and _are_other_polynomials(
        reference, answer
    ):
        return True
    sides = [it.lhs for it in (reference, answer) if isinstance(it, Equality)]
    if len(set(sides)) == 2 and not all(
        it.is_Symbol for it in sides
    ):  # One equation is the other rearranged.
        return False
    values = [it.rhs if isinstance(it, Equality) else it for it in (reference, answer)]
    # An unevaluated part is a percent sign, which the library lets an answer leave out.
    if not all(isinstance(it, Expr) and it.is_number and not it.has(UnevaluatedExpr) for it in values):
        return False
    if values[0] == values[1]:
        return False
    tolerance = _DECIMAL_TOLERANCE if any(it.has(Float) for it in values) else _EXACT_TOLERANCE
    wanted, given = (it.doit().evalf(50) for it in values)
    if not (wanted.is_finite and given.is_finite):
        return False
    # What cancels to 0 may evaluate to a tiny number that has no correct digit.
    if not (wanted and given):
        return not all(it.doit().equals(0) for it in values)
    return bool(abs(wanted - given) > tolerance * abs(wanted))


def _are_other_polynomials(reference: Any, answer: Any) -> bool:
    """Whether neither equation is a multiple of the other. The library compares only their real roots."""
    from sympy import Expr, Poly, nsimplify

    if not all(isinstance(side, Expr) and side.is_polynomial() for side in (*reference.args, *answer.args)):
        return False
    if reference.lhs == answer.lhs and reference.lhs.is_Symbol:
        return False
    gaps = [nsimplify((it.lhs - it.rhs).doit(), rational=True) for it in (reference, answer)]
    variables = reference.free_symbols | answer.free_symbols
    wanted, given = (Poly(it, *variables).monic() for it in gaps)
    return max(wanted.total_degree(), given.total_degree()) > 1 and not wanted.as_expr().equals(
        given.as_expr()
    )
