"""The program that compares an answer with a reference. It imports nothing of `hud`.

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
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_MEMORY_BYTES = 1024**3
_REFERENCE_SECONDS = 30
# math-verify rounds decimals to six places, and takes any tiny difference for none.
_DECIMAL_TOLERANCE, _EXACT_TOLERANCE = 1e-5, 1e-30
_SIX_PLACES = 5e-7

# SymPy itself evaluates numerals and lone names, which can call nothing.
_INERT = re.compile(r"[-+]?[\d./]+(?:[eE][-+]?\d+)?|\w+")
_SPACE = r"(?:\s|\\[,;: ]|\\q?quad)"
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
# Statistics whose names are squares.
_SQUARED_NAMES = {"R", "r", "s", "sigma", "chi"}
# Words that change a number's value, or offer another.
_NOT_UNITS = (
    "hundred|thousand|[a-z]+illion|dozen|half|halve|third|(?:four|fif|six|seven|eigh|nin|ten)th"
    "|quarter(?=s? of)|factorial|pi|or|and|not|most|least|zero|plus|minus|(?:arc)?(?:sin|cos|tan)h?|log|sqrt"
)
_WORD = rf"(?!(?i:{_NOT_UNITS})s?\b)[a-zA-ZµμΩÀ-Öß-öø-ÿ/'-]++"
_POWER = r"(?:\^\d|\^\{-?\d\})?"
_BETWEEN_UNITS = rf"(?:{_SPACE}|\\cdot(?![a-z]))"
_WORDS = rf"(?!(?i:percent|squared|cubed)\b){_WORD}(?:{_POWER}\.?{_BETWEEN_UNITS}++{_WORD})*+\.?"
_NAME = rf"(?:\\mu ?)?\\(?:text|mathrm(?!\{{d\}}))(?!\{{i\}})\{{\s*{_WORDS}{_POWER}\s*\}}{_POWER}"
_UNIT = rf"(?:{_NAME}|\\frac\{{{_NAME}\}}\{{{_NAME}\}}|(?<=[ ,;}}])\\Omega)"
# Without \text, a letter or two are more likely to be variables.
_SHORT_UNIT = r"(?:[ckm][gml]|ft|hr|in|lb|oz)\b"
_BARE_UNIT = re.compile(
    rf"(?<=[\d}}])(?:{_SPACE}++(?=[a-z]{{3}})|{_SPACE}*+(?={_SHORT_UNIT})){_WORDS}{_POWER}\Z"
)
# A value with a name such as x^* or \dim V, which the parser can't read.
_NAMED = re.compile(r"[^-+=<>!,\d]++=([^=]++)")
_OR = re.compile(rf"{_SPACE}*+(?:\\text\{{\s*or\s*\}}|\bor\b){_SPACE}*+")
_COLUMN = re.compile(r"\s*\\begin\{[pb]matrix\}([^&]*?)(?:\\\\\s*)?\\end\{[pb]matrix\}\s*")
_CHOICE = re.compile(r"\s*(?:\\(?:text|mathrm)\{\s*)?\(?([A-E])(?:\)|\.(?!\d))")
_LETTER = re.compile(r"\s*(?:\\(?:text|mathrm)\{)?\(?([A-E])\)?\}?\s*")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)\}?\s*\Z")
_PERCENT = re.compile(
    rf"{_SPACE}*+(?:\\?%|per ?cent\b|\\(?:text|mathrm)\{{\s*(?:\\?%|per ?cent)[a-z ]*\}})"
    rf"(?:{_SPACE}*+(?:{_NAME}|{_WORDS}))?(?=[\s$*.]*+(?:\\[)\]])?\Z)"
)
_CAPITALS = re.compile(r"(?P<angle>(?:m ?)?(?:\\angle|∠) ?)?(?P<letters>[A-Z]{3,})")
# These three are matched against a spelling.
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?:([ap])m)?")
_RATIO = re.compile(r"\d+:[1-9]\d*")
_MEASURES = re.compile(r"(?:\d+ ?[a-z]{2,}\.?,?(?:and)? ?){2,}")
_INTEGER = r"(?<![\w.^}])(?<![\^_]\{)\d++"
_FRACTION = r"\\frac\{\d+\}\{\d+\}"
_CURRENCY = (
    r"(?:[\xa2-\xa5\u20a0-\u20c0]|(?:US)?\\\$|\\(?:text)?(?:pounds|sterling|euro|yen|cent|rupee)(?![a-z])(?:\{\})?"
    r"|\b(?:Rs|USD|EUR|GBP|INR)\b\.?)"
)
_ROUGHLY = r"(?:≈|\\approx(?![a-z]))"
_ANSWER_IS = "(?:the )?(?:final )?answer(?: is)?:?"
_LEAD_IN = rf"(?:{_ROUGHLY}|\\therefore|\\text\{{\s*(?i:{_ANSWER_IS}|about|approximately)\s*\}}:?)"
_SET_OF_REALS = (
    rf"(?:\\left)?\\\{{{_SPACE}*+([a-z])(?:\s*\\in\s*\\mathbb\{{R\}})?{_SPACE}*+(?:\\mid|[:|]){_SPACE}*+"
    r"(?=.*(?<![a-z])\1(?![a-z]))(.*?)(?:\\right)?\\\}"
)
_DEGREES = r"(?:\\left)?(\()?([\d.]++)\^(?:\\circ|\{\\circ\})(?(2) *(?:\\right)?\))"
_AMOUNT_OF = r"(?:[mk]?(?:g|mol)|grams?|moles?|m?L|M|atoms|molecules)(?: of)?"
_COMPOUND = rf"(?:{_SPACE}|[{{}}()]|\\(?:text|mathrm|ce)|_\{{?\d++|(?<=[A-Za-z])\d++|[A-Z][a-z]?)++"
# Not 2e-1 or 9e-24, which may hold Euler's number.
_SCIENTIFIC = r"(-?(?:1|\d+\.\d+|\d+(?=e[-+]0|e\d|E)))[eE]([-+]?\d{1,3})"
_ASSIGNMENT = r"\s*[a-z]\s*&?=[^&]*?"
_SYSTEM = rf"\\begin\{{(cases|aligned)\}}({_ASSIGNMENT}(?:\\\\{_ASSIGNMENT}){{1,5}})\\end\{{\1\}}"
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\A[\s*]+|[\s*.]+\Z", ""),
    (r"\A(?:\$+|\\[(\[])(.*?)\.?(?:\$+|\\[)\]])\Z", r"\1"),
    (rf"\A(?:{_LEAD_IN}{_SPACE}*+)+(?=.)", ""),
    (rf"\\(?:text|mathrm)\{{\s*{_CURRENCY}\s*\}}|{_CURRENCY}", " "),
    (rf"\A{_SPACE}++|{_SPACE}{{1,9}}\Z", ""),
    (r"\A\\text\{\s*(-?[\d.,]*\d|[a-zA-Z]++(?=\.))\.?\s*\}\Z", r"\1"),
    (rf"\A{_SET_OF_REALS}\Z", r"\2"),
    (rf"\A{_SYSTEM}\Z", lambda found: re.sub(r",?\s*\\\\", ", ", found[2].replace("&", ""))),
    # A choice's letter.
    (rf"\A(?:\\(?:text|mathrm)\{{\s*(?:\(?[A-E]\)|[A-E]\.)\s*\}}{_SPACE}*+|\([A-E]\){_SPACE}++)(?=.)", ""),
    # The parser can't read these as the name of a value.
    (r"\A\s*(?:P|\\Pr|\\mathbb\{P\}|\\det)\s*(?:(?:\\left)?\([^()]*\)|(?<=det )[A-Z])\s*=", ""),
    (r"(?<=\d)\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?", ""),
    (r"(?<=\\text\{)\s*\(([a-zA-Z ]{3,})\)\s*(?=\}\Z)", r" \1"),
    (rf"(?<=[\d}}]){_SPACE}*+\\(?:text|mathrm)\{{\s*{_AMOUNT_OF}{_COMPOUND}\Z", ""),
    (rf"\A{_SCIENTIFIC}\Z", lambda found: rf"{found[1]}\cdot 10^{{{int(found[2])}}}"),
    (r"\A\\text\{\s*(\\?\$?-?[\d.,]*\d) +([^{}]*)\}\Z", r"\1\\text{ \2}"),
    (
        rf"(?<=\d){_SPACE}*+\\text\{{\s*({'|'.join(_POWERS_OF_TEN)})\b([^{{}}]*)\}}",
        lambda found: (
            rf"\cdot 10^{{{_POWERS_OF_TEN[found[1]]}}}" + (found[2].strip() and rf"\text{{{found[2]}}}")
        ),
    ),
    (r"(?<![\d.])(\d{0,99})\.(\d{0,99})\\overline\{(\d{1,99})\}", lambda found: _recurring(*found.groups())),
    (r"\\text\{ *(° ?[CF]?) *\}", r"\1"),
    (r"°", r"^\\circ "),
    # The parser drops the sign of degrees.
    (rf"(\\(?:sin|cos|tan|cot|sec|csc)) *{_DEGREES}", r"\1(\\frac{\3\\pi}{180})"),
    (rf"(\^\{{?\\circ\b\s*\}}?){_SPACE}*+(?:[CF]|{_NAME})\Z", r"\1"),
    (r"\\varnothing|∅", r"\\emptyset "),
    (r"\A(?:\\left)?\\langle(.*,.*?)(?:\\right)?\\rangle\Z", r"(\1)"),
    (r"\*\*", "^"),
    (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
    (r"(?<=\d)(?: |\\,)(?=\d{3}(?!\d))", ""),
    (rf"(?:(?<=[\d}}])|(?<=\\pi)){_SPACE}*+/?{_UNIT}(?:(?:{_BETWEEN_UNITS}|/)*+{_UNIT}){{0,3}}\Z", ""),
    # The parser adds numbers that stand side by side. That is right for 1 1/2, but not for 2(3) or 2 3.
    (rf"({_INTEGER}) (\d+/\d+)", r"(\1+\2)"),
    (rf"({_INTEGER}|{_FRACTION}|\)){_SPACE}*+(?=(?:\\left)?\(\s*(?:\d|{_FRACTION}))", r"\1\\cdot "),
    (rf"({_FRACTION}|\)){_SPACE}*+(?=\d|{_FRACTION})", r"\1\\cdot "),
    (rf"({_INTEGER}){_SPACE}++(?=\d)", r"\1, "),
]


def main() -> None:
    """Print the verdict on the request that it was given."""
    seconds, *folders = sys.argv[1:]
    sys.path += folders
    request = json.loads(os.environ["REQUEST"])
    _confine()

    _allow(_REFERENCE_SECONDS, "bad reference")
    expected, is_percentage = _without_percent(request["expected"])
    reference = _parsed(expected)
    if not _parts(expected) and (reference is None or not _is_equivalent(reference, reference)):
        return

    _allow(float(seconds), "too costly")
    verdicts = (_verdict_on_either_form(reference, expected, is_percentage, it) for it in request["answers"])
    print(next((it for it in verdicts if it != "equivalent"), "equivalent"), flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)


def _without_percent(text: str) -> tuple[str, bool]:
    """Drop the percent sign of a text that is one percentage, and say whether it was."""
    bare, count = _PERCENT.subn("", text)
    return (bare, True) if count and "%" not in bare else (text, False)


def _verdict_on_either_form(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """A value may be followed by its rounded form, as in `10/3 ≈ 3.33`, and either may be what is wanted."""
    verdict = _verdict_by_scale(reference, expected, is_percentage, text)
    if verdict != "equivalent" and len(forms := re.split(_ROUGHLY, text)) == 2:
        exact, rounded = (_value_of(_parsed(it)) for it in forms)
        digits = re.search(r"\d[\d,]*+(?:\.(\d+))?", forms[1])
        if digits and exact is not None and rounded is not None:
            with suppress(TypeError):  # One of them is not finite.
                if abs((exact - rounded).doit().evalf(50)) <= 0.500001 * 0.1 ** len(digits[1] or ""):
                    return _verdict_by_scale(reference, expected, is_percentage, forms[1])
    return verdict


def _verdict_by_scale(reference: Any, expected: str, is_percentage: bool, text: str) -> str:
    """Where only one of the two is a percentage, the other may be its number or its share of 1."""
    text, has_percent = _without_percent(text)
    verdict = _verdict(reference, expected, text)
    if verdict == "different" and has_percent != is_percentage:
        wanted, given = (_value_of(it) for it in (reference, _parsed(text)))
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
    for compare in (_same_parts, _same_capitals):
        if (is_same := compare(expected, text)) is not None:
            return "equivalent" if is_same else "different"
    if bool(_COLUMN.fullmatch(expected)) != bool(_COLUMN.fullmatch(text)):
        reference, text = _parsed(_as_tuple(expected)), _as_tuple(text)
    if getattr(reference, "is_number", False):
        text = _BARE_UNIT.sub("", text)
        if (named := _NAMED.fullmatch(text)) and _parsed(text) is None:
            text = named[1]
    if (answer := _parsed(text)) is None:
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


def _parts(text: str) -> list[int]:
    """The numbers of a time of day, or of a measure such as 5 feet 2 inches. Any other text has none."""
    spelling = _spelling(re.sub(_SPACE, " ", text.strip("$ ")))
    has_parts = _CLOCK.fullmatch(spelling) or ("\\text" in text and _MEASURES.fullmatch(spelling))
    return [int(it[:99]) for it in re.findall(r"\d+", spelling)] if has_parts else []


def _same_parts(expected: str, text: str) -> bool | None:
    """Compare times or measures, which the parser would divide or multiply. None leaves it to the parser."""
    spellings = [_spelling(it.strip("$ ")) for it in (expected, text)]
    wanted, given = _parts(expected), _parts(text)
    if wanted and given:
        halves_of_day = {found[1] for it in spellings if (found := re.search(r"\d([ap])m\Z", it))}
        return wanted == given and len(halves_of_day) < 2
    return False if (wanted or given) and not _RATIO.fullmatch(spellings[bool(given)]) else None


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


def _recurring(whole: str, once: str, repeated: str) -> str:
    """Write a recurring decimal as a fraction."""
    numerator = int(whole + once + repeated) - int(whole + once or 0)
    return rf"\frac{{{numerator}}}{{{'9' * len(repeated)}{'0' * len(once)}}}"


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


def _parsed(text: str) -> Any:
    """The whole text as one formula, or None. math-verify's `parse` would settle for any part of it."""
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy

    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.DOTALL).strip()
    if len(parts := _OR.split(text)) > 1 and (union := _union(parts)) is not None:
        return union
    try:
        formula = latex2sympy(
            text,
            # Its list of units would drop the variable of 2m or 3t.
            normalization_config=NormalizationConfig(malformed_operators=True, nits=True, boxed="none"),
            conversion_config=ConversionConfig(lowercase_symbols=False),
            is_real=True,
        )
        return _with_real_roots(formula)
    except Exception:
        return None


def _with_real_roots(formula: Any) -> Any:
    """Read roots as school does. To SymPy, the cube root of -8 is not real, and that of x^2 not x^(2/3)."""
    from sympy import Pow

    real = {}
    for power in formula.atoms(Pow):
        if power.base.is_positive or power.exp.is_Integer or not (exponent := power.exp.doit()).is_Rational:
            continue
        base, is_odd_root = power.base, exponent.q > 1 and exponent.q % 2
        if base.is_Pow and base.base.is_Symbol and base.exp.is_Integer and (is_odd_root or base.exp % 2):
            real[power] = base.base ** (base.exp * exponent)
        elif is_odd_root:
            base = base.doit()
            if base.is_negative if base.is_number else base.could_extract_minus_sign():
                real[power] = (-1) ** (exponent.p % 2) * (-base) ** exponent
    return formula.xreplace(real) if real else formula


def _union(texts: list[str]) -> Any:
    """The set that inequalities in one variable allow between them, or None if they are not such."""
    from sympy import Equality, Union

    parts = list(map(_parsed, texts))
    if not all(_is_solved(it) and not isinstance(it, Equality) for it in parts):
        return None
    with suppress(Exception):
        if len(set().union(*(it.free_symbols for it in parts))) == 1:
            return Union(*(it.as_set() for it in parts))
    return None


def _is_equivalent(reference: Any, answer: Any) -> bool:
    try:
        is_same = _is_verified(reference, answer) or _is_same_as_written(reference, answer)
        return is_same and not _differ(reference, answer)
    except Exception:
        return False


def _is_verified(reference: Any, answer: Any) -> bool:
    from math_verify import verify

    return bool(verify(reference, answer, timeout_seconds=None, allow_set_relation_comp=_is_solved(answer)))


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


def _is_solved(answer: Any) -> bool:
    """Whether it only bounds a variable, as an interval does. An unsolved inequality must not score."""
    from sympy import And, Rel

    parts = answer.args if isinstance(answer, And) else [answer]
    return all(
        isinstance(it, Rel) and all(side.is_Symbol or side.is_number for side in it.args) for it in parts
    )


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
