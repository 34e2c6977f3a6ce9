"""The program that compares an answer with a reference. Of `hud`, it loads only `parsing.py`.

Its arguments are the seconds that the answer may take and the folders of the libraries, and its variable
`REQUEST` is JSON, whose formulas `typesetting.py` has made plain. Before each step that may never end, it
prints the verdict that holds if it dies there.
"""

import json
import logging
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from hud.graders.math import parsing
else:
    sys.path.append(str(Path(__file__).parent))
    import parsing

_MEMORY_BYTES = 1024**3
_REFERENCE_SECONDS = 30
# math-verify rounds decimals to six places, and takes any tiny difference for none.
_DECIMAL_TOLERANCE, _EXACT_TOLERANCE = 1e-5, 1e-30
_SIX_PLACES = 5e-7

# SymPy itself evaluates numerals and lone names, which can call nothing.
_INERT = re.compile(r"[-+]?[\d./]+(?:[eE][-+]?\d+)?|\w+")
# Statistics whose names are squares.
_SQUARED_NAMES = {"R", "r", "s", "sigma", "chi"}
# A value with a name such as x^* or \dim V, which the parser can't read.
_NAMED = re.compile(r"[^-+=<>!,\d]++=([^=]++)")
_COLUMN = re.compile(r"\s*\\begin\{[pb]matrix\}([^&]*?)(?:\\\\\s*)?\\end\{[pb]matrix\}\s*")
_CHOICE = re.compile(r"\s*(?:\\(?:text|mathrm)\{\s*)?\(?([A-E])(?:\)|\.(?!\d))")
_LETTER = re.compile(r"\s*(?:\\(?:text|mathrm)\{)?\(?([A-E])\)?\}?\s*")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)\}?\s*\Z")
_CAPITALS = re.compile(r"(?P<angle>(?:m ?)?(?:\\angle|∠) ?)?(?P<letters>[A-Z]{3,})")
# These are matched against a spelling.
_CLOCK = re.compile(r"\d\d?(?::[0-5]\d){1,2}(?:[ap]m)?")
_DEGREES_AND_MINUTES = re.compile(r"""\d+(?:°|\^\\circ|\^\{\\circ\})\d+'(?:\d+(?:''|"))?""")
_FORMULA_WORD = r"(?:or|and|e|x|pi|sqrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?)\d"
_UNIT_WITH_DIGIT = r"(?:[cmk]?m|ft|in)[23]\Z|[a-z]+[A-Z]"  # As in 4 cm2, or 4 g CO2.
_PHRASE = re.compile(
    rf"\d+(?:,?(?!(?i:{_FORMULA_WORD})|{_UNIT_WITH_DIGIT})[a-zA-Z]++\.?,?(?:and)?\d+)+[a-z]*\.?"
)
_RATIO = re.compile(r"\d+(?::[1-9]\d*){1,2}")


def main() -> None:
    """Print the verdict on the request that it was given."""
    seconds, *folders = sys.argv[1:]
    sys.path += folders
    request = json.loads(os.environ["REQUEST"])
    _confine()

    _allow(_REFERENCE_SECONDS, "bad reference")
    expected, is_percentage = parsing.without_percent(request["expected"])
    reference = parsing.parsed(expected)
    if not _parts(expected) and (reference is None or not _is_equivalent(reference, reference)):
        return

    _allow(float(seconds), "too costly")
    verdicts = (_verdict_on_either_form(reference, expected, is_percentage, it) for it in request["answers"])
    print(next((it for it in verdicts if it != "equivalent"), "equivalent"), flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)


def _verdict_on_either_form(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """A value may be followed by its rounded form, as in `10/3 ≈ 3.33`, and either may be what is wanted."""
    verdict = _verdict_by_scale(reference, expected, is_percentage, text)
    if verdict != "equivalent" and len(forms := re.split(parsing.ROUGHLY, text)) == 2:
        exact, rounded = (_value_of(parsing.parsed(it)) for it in forms)
        digits = re.search(r"\d[\d,]*+(?:\.(\d+))?", forms[1])
        if digits and exact is not None and rounded is not None:
            with suppress(TypeError):  # One of them is not finite.
                if abs((exact - rounded).doit().evalf(50)) <= 0.500001 * 0.1 ** len(digits[1] or ""):
                    return _verdict_by_scale(reference, expected, is_percentage, forms[1])
    return verdict


def _verdict_by_scale(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """Where only one of the two is a percentage, the other may be its number or its share of 1."""
    text, has_percent = parsing.without_percent(text)
    verdict = _verdict(reference, expected, text)
    if verdict == "different" and has_percent != is_percentage:
        wanted, given = (_value_of(it) for it in (reference, parsing.parsed(text)))
        if wanted is not None and given is not None:
            is_same = (
                _is_equivalent(wanted * 100, given) if has_percent else _is_equivalent(wanted / 100, given)
            )
            return "equivalent" if is_same else verdict
    return verdict


def _value_of(formula: Any) -> Any:
    """The number that a formula is, or sets a variable to. Any other has none."""
    if getattr(formula, "is_Equality", False) and formula.lhs.is_Symbol:
        formula = formula.rhs
    return formula if getattr(formula, "is_number", False) else None


def _verdict(reference: Any, expected: str, text: str) -> str:
    if _spelling(text) == _spelling(expected) or _names_the_choice(expected, text):
        return "equivalent"
    for compare in (_same_parts, _same_ratio, _same_capitals):
        if (is_same := compare(expected, text)) is not None:
            return "equivalent" if is_same else "different"
    if bool(_COLUMN.fullmatch(expected)) != bool(_COLUMN.fullmatch(text)):
        reference, text = parsing.parsed(_as_tuple(expected)), _as_tuple(text)
    if getattr(reference, "is_number", False):
        text = parsing.BARE_UNIT.sub("", text)
        if (named := _NAMED.fullmatch(text)) and parsing.parsed(text) is None:
            text = named[1]
    if (answer := parsing.parsed(text)) is None:
        return "unreadable"
    if _value_of(reference) is not None and _is_left_to_solve(answer):
        return "different"
    # The parser drops a number's base.
    bases = {found[1] for found in map(_BASE.search, (expected, text)) if found}
    if len(bases) > 1 or _mistakes_ends_for_range(reference, answer) or not _is_equivalent(reference, answer):
        return "different"
    return "equivalent"


def _is_left_to_solve(answer: Any) -> bool:
    """Whether it is an equation such as 2x = 12, whose right side the library would take for its value.

    The left side may instead name what was asked for, as x, sin x, x + y and R^2 do.
    """
    from sympy import Derivative, Equality, Function
    from sympy.core.function import AppliedUndef

    def is_unsolved(it: Any) -> bool:
        left = it.lhs
        if left.is_Symbol or not left.is_commutative or isinstance(left, AppliedUndef | Derivative):
            return False
        if len(left.free_symbols) > 1:
            return bool(left.is_Add and it.rhs.is_zero)
        if left.is_Pow:
            return str(left.base) not in _SQUARED_NAMES
        return not (isinstance(left, Function) and left.args[0].is_Symbol)

    equations = [it for it in answer.atoms(Equality) if it.lhs.free_symbols]
    return bool(equations) and all(map(is_unsolved, equations))


def _same_capitals(expected: str, text: str) -> bool | None:
    """Compare orders or angles such as ABC, whose letters the parser would multiply. None leaves it that."""
    wanted, given = (_CAPITALS.fullmatch(_spelling(it.strip("$ "))) for it in (expected, text))
    if not (wanted and given):
        return None
    is_angle = wanted["angle"] or given["angle"]
    return given["letters"] in (wanted["letters"], is_angle and wanted["letters"][::-1])


def _names_the_choice(expected: str, text: str) -> bool:
    """Whether the reference is a choice's letter, and the answer is that choice alone, as in `(E) 12`."""
    letter, choice = _LETTER.fullmatch(expected), _CHOICE.match(text)
    return bool(
        letter and choice and letter[1] == choice[1] and not re.search(r"\b[A-E]\b", text[choice.end() :])
    )


def _parts(text: str) -> list[tuple[int, str]]:
    """The numbers of a time, or of a text such as 5 feet 2 inches or 3 R 2, each with the word after it."""
    spelling = _spelling(re.sub(parsing.SPACE, " ", text.strip("$ ").replace(r"\mathrm", r"\text")))
    if not any(it.fullmatch(spelling) for it in (_CLOCK, _DEGREES_AND_MINUTES, _PHRASE)):
        return []
    return [(int(number[:99]), word) for number, word in re.findall(r"(\d+)([a-z]*)", spelling)]


def _same_parts(expected: str, text: str) -> bool | None:
    """Compare times or measures, which the parser would divide or multiply. None leaves it to the parser."""
    wanted, given = _parts(expected), _parts(text)
    if wanted and given:
        numbers, words = ([[part[at] for part in it] for it in (wanted, given)] for at in (0, 1))
        if words[0] != words[1] and sorted(words[0]) == sorted(words[1]):  # 2 red, 3 blue and 3 blue, 2 red.
            return sorted(wanted) == sorted(given)
        return numbers[0] == numbers[1] and {words[0][-1], words[1][-1]} != {"am", "pm"}
    with_parts = _spelling((text if given else expected).strip("$ "))
    return False if (wanted or given) and not _RATIO.fullmatch(with_parts) else None


def _same_ratio(expected: str, text: str) -> bool | None:
    """Compare ratios of three or more terms, which the parser would divide. None leaves it to the parser."""
    terms = [it.strip("$ ").rpartition("=")[2].split(":") for it in (expected, text)]
    if max(map(len, terms)) < 3 or any("," in term for it in terms for term in it):
        return None
    wanted, given = ([parsing.parsed(term) for term in it] for it in terms)
    if len(wanted) != len(given) or not all(getattr(it, "is_scalar", False) for it in (*wanted, *given)):
        return False
    return not all(it.is_zero for it in given) and all(
        _is_equivalent(wanted[one] * given[other], wanted[other] * given[one])
        for one, other in combinations(range(len(wanted)), 2)
    )


def _as_tuple(text: str) -> str:
    """Write a column vector as a tuple."""
    return "({})".format(column[1].replace("\\\\", ",")) if (column := _COLUMN.fullmatch(text)) else text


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


def _spelling(text: str) -> str:
    """The text without fonts, and with only the spaces that keep numbers apart."""
    text = re.sub(r"\\text\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"(?i)(?<=:\d\d)\s*([ap])\.?m\.?", lambda found: found[1].lower() + "m", text)
    return re.sub(r"(?<![\d\s])\s++|\s++(?!\d)", "", text)


def _confine() -> None:
    """Load the libraries, bound this process's memory, and stop SymPy from evaluating text as Python."""
    import math_verify  # noqa: F401
    from sympy.parsing import sympy_parser

    logging.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # The limit is already lower, or this is a Mac.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    to_python = sympy_parser.stringify_expr

    def inert_only(text: str, *options: Any) -> Any:
        if not _INERT.fullmatch(text):
            raise ValueError("text may not be evaluated")
        return to_python(text, *options)

    sympy_parser.stringify_expr = inert_only


def _allow(seconds: float, verdict: str) -> None:
    """Have the kernel kill this process after that much processor time, which a busy machine doesn't use."""
    print(verdict, flush=True)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.setitimer(signal.ITIMER_PROF, seconds)


def _is_equivalent(reference: Any, answer: Any) -> bool:
    try:
        is_same = _is_verified(reference, answer) or _is_same_as_written(reference, answer)
        return is_same and not _differ(reference, answer)
    except Exception:
        return False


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
    wanted, given = _value_of(wanted), _value_of(given)
    return None not in (wanted, given) and bool(abs((wanted - given).doit().evalf(50)) < _SIX_PLACES)


def _differ(reference: Any, answer: Any) -> bool:
    """Whether these are numbers, or statements about numbers, that are too far apart for their size."""
    from sympy import Equality, Expr, Float, Rel, UnevaluatedExpr

    # The library compares only the gaps between the sides, so 1 = 1 would match any true sum.
    if all(isinstance(it, Rel) and all(side.is_number for side in it.args) for it in (reference, answer)):
        return all(any(map(_differ, reference.args, it)) for it in (answer.args, answer.args[::-1]))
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


if __name__ == "__main__":
    main()
