"""The program that compares an answer with a reference. Of `hud`, it loads only this folder.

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
from types import ModuleType
from typing import Any

if not __package__:  # An empty package stands in for the real one, which would import the rest of `hud`.
    _package = sys.modules["hud.graders.math"] = ModuleType("hud.graders.math")
    _package.__path__ = [str(Path(__file__).parent)]

from hud.graders.math import parsing, spelling
from hud.graders.math.equivalence import is_equivalent, value_of

_MEMORY_BYTES = 1024**3
_REFERENCE_SECONDS = 30

# SymPy itself evaluates numerals and lone names, which can call nothing.
_INERT = re.compile(r"[-+]?[\d./]+(?:[eE][-+]?\d+)?|\w+")
# Statistics whose names are squares.
_SQUARED_NAMES = {"R", "r", "s", "sigma", "chi"}
# A value with a name such as x^* or \dim V, which the parser can't read.
_NAMED = re.compile(r"[^-+=<>!,\d]++=([^=]++)")
_COLUMN = re.compile(r"\s*\\begin\{[pb]matrix\}([^&]*?)(?:\\\\\s*)?\\end\{[pb]matrix\}\s*")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)\}?\s*\Z")
_MODULUS = re.compile(r"\\[bp]?mod[\s{]*(\d+)")
_THOUSANDS = re.compile(r"(?<![\d.,(\[])[1-9]\d{0,2}(?:,\d{3})++(?![\d,])")
_FRACTION = re.compile(r"\\frac\{\d+\}\{[1-9]\d*\}|\d+/[1-9]\d*")
_CONSTANT = re.compile(r"\+\s*([Cc])\s*\Z")


def main() -> None:
    """Print the verdict on the request that it was given."""
    seconds, *folders = sys.argv[1:]
    sys.path += folders
    request = json.loads(os.environ["REQUEST"])
    _confine()

    _allow(_REFERENCE_SECONDS, "bad reference")
    expected, is_percentage = parsing.without_percent(request["expected"])
    reference = parsing.parsed(expected)
    if not spelling.has_parts(expected) and (reference is None or not is_equivalent(reference, reference)):
        return

    _allow(float(seconds), "too costly")
    verdicts = (
        "different"
        if spelling.is_opposed(request["expected"], it)
        else _verdict_on_either_form(reference, expected, is_percentage, it)
        for it in request["answers"]
    )
    print(next((it for it in verdicts if it != "equivalent"), "equivalent"), flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)


def _verdict_on_either_form(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """A value may be followed by its rounded form, as in `10/3 ≈ 3.33`, and either may be what is wanted."""
    verdict = _verdict_by_scale(reference, expected, is_percentage, text)
    if verdict != "equivalent" and len(forms := re.split(parsing.ROUGHLY, text)) == 2:
        exact, rounded = (value_of(parsing.parsed(it)) for it in forms)
        digits = re.search(r"\d[\d,]*+(?:\.(\d+))?", forms[1])
        if digits and exact is not None and rounded is not None:
            with suppress(TypeError):  # One of them is not finite.
                if abs((exact - rounded).doit().evalf(50)) <= 0.500001 * 0.1 ** len(digits[1] or ""):
                    verdicts = (_verdict_by_scale(reference, expected, is_percentage, it) for it in forms)
                    return "equivalent" if "equivalent" in verdicts else verdict
    return verdict


def _verdict_by_scale(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """Where only one of the two is a percentage, the other may be its number or its share of 1."""
    text, has_percent = parsing.without_percent(text)
    # A fraction under 1 is a share, and not a number of percent.
    is_share = not is_percentage and bool(_FRACTION.fullmatch(expected)) and abs(reference) < 1
    verdict = "different" if has_percent and is_share else _verdict(reference, expected, text)
    if verdict == "different" and has_percent != is_percentage:
        wanted, given = value_of(reference), _last_value(parsing.parsed(text))
        if wanted is not None and given is not None:
            is_same = (
                is_equivalent(wanted * 100, given) if has_percent else is_equivalent(wanted / 100, given)
            )
            return "equivalent" if is_same else verdict
    return verdict


def _last_value(answer: Any) -> Any:
    """The number that an answer is, or that a chain such as p = 1/4 = 25 ends with."""
    from sympy import And, Equality

    links = parsing.as_written(answer) if isinstance(answer, And) else [answer]
    if all(isinstance(it, Equality) for it in links) and not _is_left_to_solve(answer):
        answer = links[-1].rhs
    return value_of(answer)


def _verdict(reference: Any, expected: str, text: str) -> str:
    for compare in (spelling.is_spelled_alike, _same_ratio):
        if (is_same := compare(expected, text)) is not None:
            return "equivalent" if is_same else "different"
    if bool(_COLUMN.fullmatch(expected)) != bool(_COLUMN.fullmatch(text)):
        reference, text = parsing.parsed(_as_tuple(expected)), _as_tuple(text)
    if "," not in expected:  # Otherwise x = 30,150 may be two values.
        text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    is_number = getattr(reference, "is_number", False)
    if is_number:
        text = parsing.BARE_UNIT.sub("", text)
    elif (constant := _CONSTANT.search(expected)) and constant[1] not in re.sub(r"\\[a-zA-Z]+", "", text):
        text = _CONSTANT.sub(constant[0].strip(), text)
    answer = parsing.parsed(text)
    if answer is None and is_number and (named := _NAMED.fullmatch(text)):
        answer = parsing.parsed(named[1])
    if answer is None:
        return "unreadable"
    if value_of(reference) is not None and _is_left_to_solve(answer):
        return "different"
    # The parser drops a number's base, and reduces by its modulus.
    for mark in (_BASE, _MODULUS):
        if len({found[1] for found in map(mark.search, (expected, text)) if found}) > 1:
            return "different"
    return "equivalent" if is_equivalent(reference, answer) else "different"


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


def _same_ratio(expected: str, text: str) -> bool | None:
    """Compare ratios of three or more terms, which the parser would divide. None leaves it to the parser."""
    (our_names, ours), (their_names, theirs) = (
        ([term.strip() for term in side.split(":")] for side in it.strip("$ ").rpartition("=")[::2])
        for it in (expected, text)
    )
    if max(len(ours), len(theirs)) < 3 or any("," in term for term in ours + theirs):
        return None
    if len(our_names) == len(their_names) == len(theirs) and sorted(our_names) == sorted(their_names):
        theirs = [theirs[their_names.index(name)] for name in our_names]
    wanted, given = ([parsing.parsed(term) for term in it] for it in (ours, theirs))
    if len(wanted) != len(given) or not all(getattr(it, "is_scalar", False) for it in (*wanted, *given)):
        return False
    if spelling.is_clock(expected):
        return all(map(is_equivalent, wanted, given))
    return not all(it.is_zero for it in given) and all(
        is_equivalent(wanted[one] * given[other], wanted[other] * given[one])
        for one, other in combinations(range(len(wanted)), 2)
    )


def _as_tuple(text: str) -> str:
    """Write a column vector as a tuple."""
    return "({})".format(column[1].replace("\\\\", ",")) if (column := _COLUMN.fullmatch(text)) else text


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


if __name__ == "__main__":
    main()
