"""Reading a formula's text into SymPy, for the worker. An answer can make any of this slow."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from operator import add
from typing import Any

SPACE = r"(?:\s|\\[,;: ]|\\q?quad)"
_MAX_SIGNS = 3
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
# Words that change a number's value, or offer another.
_NOT_UNITS = (
    "(?:hundred|thousand|[a-z]+illion)(?:th)?|lakh|crore|dozen"
    "|halve|(?:half|third|(?:four|fif|six|seven|eigh|nin|ten)th)(?![ -](?!(?:of|an?|power|root)\\b)[a-z])"
    "|quarter(?=s? of)|factorial|pi|or|and|not|most|least|zero|plus|minus|(?:arc)?(?:sin|cos|tan)h?|log|sqrt"
)
_WORD = rf"(?!(?i:{_NOT_UNITS})s?\b)[a-zA-ZµμΩÀ-Öß-öø-ÿ/'-]++"
_POWER = r"(?:\^\d|\^\{-?\d\})?"
_BETWEEN_UNITS = rf"(?:{SPACE}|\\cdot(?![a-z]))"
_WORDS = rf"(?!(?i:percent|squared|cubed)\b){_WORD}(?:{_POWER}\.?{_BETWEEN_UNITS}++{_WORD})*+\.?"
_NAME = rf"(?:\\mu ?)?\\(?:text|mathrm(?!\{{d\}}))(?!\{{i\}})\{{\s*{_WORDS}{_POWER}\s*\}}{_POWER}"
_UNIT = rf"(?:{_NAME}|\\frac\{{{_NAME}\}}\{{{_NAME}\}}|(?<=[ ,;}}])\\Omega)"
# Without \text, a letter or two are more likely to be variables.
_SHORT_UNIT = r"(?:[ckm][gml]|ft|hr|in|lb|oz)\b"
BARE_UNIT = re.compile(
    rf"(?<=[\d}}])(?:{SPACE}++(?=[a-z]{{3}})|{SPACE}*+(?={_SHORT_UNIT})){_WORDS}{_POWER}\Z"
)
_OR = re.compile(rf"{SPACE}*+(?:\\text\{{\s*or\s*\}}|\bor\b){SPACE}*+")
_AND = re.compile(rf"{SPACE}*+(?:\\text\{{\s*and\s*\}}|\band\b|(?<!\\),){SPACE}*+")
_PERCENT = re.compile(
    rf"{SPACE}*+(?:\\?%|per ?cent\b|\\(?:text|mathrm)\{{\s*(?:\\?%|per ?cent)[a-z ]*\}})"
    rf"(?:{SPACE}*+(?:{_NAME}|{_WORDS}))?(?=[\s$*.]*+(?:\\[)\]])?\Z)"
)
_INTEGER = r"(?<![\w.^}])(?<![\^_]\{)\d++"
_FRACTION = r"\\frac\{\d+\}\{\d+\}"
_CURRENCY = (
    r"(?:[\xa2-\xa5\u20a0-\u20c0]|(?:US)?\\\$|\\(?:text)?(?:pounds|sterling|euro|yen|cent|rupee)(?![a-z])(?:\{\})?"
    r"|\b(?:Rs|USD|EUR|GBP|INR)\b\.?)"
)
ROUGHLY = r"(?:≈|\\approx(?![a-z]))"
_ANSWER_IS = "(?:the )?(?:final )?answer(?: is)?:?"
_LEAD_IN = rf"(?:{ROUGHLY}|\\therefore|\\text\{{\s*(?i:{_ANSWER_IS}|about|approximately)\s*\}}:?)"
_SET_OF_REALS = (
    rf"(?:\\left)?\\\{{{SPACE}*+([a-z])(?:\s*\\in\s*\\mathbb\{{R\}})?{SPACE}*+(?:\\mid|[:|]){SPACE}*+"
    r"(?=.*(?<![a-z])\1(?![a-z]))(.*?)(?:\\right)?\\\}"
)
_DEGREES = r"(?:\\left)?(\()?([\d.]++)\^(?:\\circ|\{\\circ\})(?(2) *(?:\\right)?\))"
_AMOUNT_OF = r"(?:[mk]?(?:g|mol)|grams?|moles?|m?L|M|atoms|molecules)(?: of)?"
_COMPOUND = rf"(?:{SPACE}|[{{}}()]|\\(?:text|mathrm|ce)|_\{{?\d++|(?<=[A-Za-z])\d++|[A-Z][a-z]?)++"
# Not 2e-1 or 9e-24, which may hold Euler's number.
_SCIENTIFIC = r"(-?(?:1|\d+\.\d+|\d+(?=e[-+]0|e\d|E)))[eE]([-+]?\d{1,3})"
_GREATER = r"(?:>|≥|\\geq?(?![a-z]))"
_INEQUALITY = re.compile(r"[<>≤≥≠]|\\(?:[lg]t|[lgn]e(?:q|qslant)?)(?![a-z])")
_ASSIGNMENT = r"\s*[a-z]\s*&?=[^&]*?"
_SYSTEM = rf"\\begin\{{(cases|aligned)\}}({_ASSIGNMENT}(?:\\\\{_ASSIGNMENT}){{1,5}})\\end\{{\1\}}"
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\A[\s*]+|[\s*.]+\Z", ""),
    (r"\A(?:\$+|\\[(\[])(.*?)\.?(?:\$+|\\[)\]])\Z", r"\1"),
    (rf"\A(?:{_LEAD_IN}{SPACE}*+)+(?=.)", ""),
    (rf"\\(?:text|mathrm)\{{\s*{_CURRENCY}\s*\}}|{_CURRENCY}", " "),
    (rf"\A{SPACE}++|{SPACE}{{1,9}}\Z", ""),
    (r"\A\\text\{\s*(-?[\d.,]*\d|[a-zA-Z]++(?=\.))\.?\s*\}\Z", r"\1"),
    (rf"\A{_SET_OF_REALS}\Z", r"\2"),
    (rf"\A{_SYSTEM}\Z", lambda found: re.sub(r",?\s*\\\\", ", ", found[2].replace("&", ""))),
    (rf"(?:,|\\text\{{,? ?(?:for|where) ?\}}|\\q?quad){SPACE}*+[kn] ?\\in ?\\mathbb\{{Z\}}\Z", ""),
    (rf",{SPACE}*+\Z", ""),
    # The parser reads a plus-or-minus sign only outside brackets.
    (r"\A(?:\\left)?\\\{(.*(?:\\pm|±).*?)(?:\\right)?\\\}\Z", r"\1"),
    (r"\A(?=.*(?:\\pm|±))(?=.*[{(][^})]*(?:\\pm(?![a-z])|±)).*", lambda found: _with_each_sign(found[0])),
    # The start of a conversion, such as 2 hours = 120 minutes.
    (rf"\A(?:[\d.,{{}}]|\\(?:frac|sqrt|pi))++{SPACE}*+{_NAME}{SPACE}*+=(?=[^=]++\Z)", ""),
    # A choice's letter.
    (rf"\A(?:\\(?:text|mathrm)\{{\s*(?:\(?[A-E]\)|[A-E]\.)\s*\}}{SPACE}*+|\([A-E]\){SPACE}++)(?=.)", ""),
    # The parser can't read these as the name of a value.
    (r"\A\s*(?:P|\\Pr|\\mathbb\{P\}|\\det)\s*(?:(?:\\left)?\([^()]*\)|(?<=det )[A-Z])\s*=", ""),
    (r"(?<=\d)\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?", ""),
    (r"(?<=\\text\{)\s*\(([a-zA-Z ]{3,})\)\s*(?=\}\Z)", r" \1"),
    (rf"(?<=[\d}}]){SPACE}*+\\(?:text|mathrm)\{{\s*{_AMOUNT_OF}{_COMPOUND}\Z", ""),
    (rf"\A{_SCIENTIFIC}\Z", lambda found: rf"{found[1]}\cdot 10^{{{int(found[2])}}}"),
    (r"\A\\text\{\s*(\\?\$?-?[\d.,]*\d) +([^{}]*)\}\Z", r"\1\\text{ \2}"),
    (
        rf"(?<=\d){SPACE}*+\\text\{{\s*({'|'.join(_POWERS_OF_TEN)})\b([^{{}}]*)\}}",
        lambda found: (
            rf"\cdot 10^{{{_POWERS_OF_TEN[found[1]]}}}" + (found[2].strip() and rf"\text{{{found[2]}}}")
        ),
    ),
    (r"(?<![\d.])(\d{0,99})\.(\d{0,99})\\overline\{(\d{1,99})\}", lambda found: _recurring(*found.groups())),
    (r"\\text\{ *(° ?[CF]?) *\}", r"\1"),
    (r"°", r"^\\circ "),
    # The parser drops the sign of degrees.
    (rf"(\\(?:sin|cos|tan|cot|sec|csc)) *{_DEGREES}", r"\1(\\frac{\3\\pi}{180})"),
    (rf"(\^\{{?\\circ\b\s*\}}?){SPACE}*+(?:[CF]|{_NAME})\Z", r"\1"),
    (r"\\varnothing|∅", r"\\emptyset "),
    (r"\A(?:\\left)?\\langle(.*,.*?)(?:\\right)?\\rangle\Z", r"(\1)"),
    (r"\*\*", "^"),
    (r"\Af('*)\(x\) ?=(?!.*(?<![\\a-z])[fy](?![a-z]))", r"y\1="),
    (r"\\frac\{(?:d|\\mathrm\{d\}) ?y\}\{(?:d|\\mathrm\{d\}) ?x\}", "y'"),
    # The parser drops primes, and takes a power of T for a transpose.
    (
        r"\\text\{[^{}]*\}|([a-zA-Z])(?:_(\w|\{\w+\}))?('+)",
        lambda found: _primed(*found.groups()) or found[0],
    ),
    (r"\A[^,&]*\Z", lambda found: re.sub(r"(?<!matrix\})\^(?:T|\{T\})", "^{(T)}", found[0])),
    (rf"\A(?>[^<>,=]+?{_GREATER}){{2,9}}[^<>,=]+\Z", lambda found: _ascending(found[0])),
    (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
    (r"(?<=\d)(?: |\\,)(?=\d{3}(?!\d))", ""),
    (rf"(?:(?<=[\d}}])|(?<=\\pi)){SPACE}*+/?{_UNIT}(?:(?:{_BETWEEN_UNITS}|/)*+{_UNIT}){{0,3}}\Z", ""),
    # The parser adds numbers that stand side by side. That is right for 1 1/2, but not for 2(3) or 2 3.
    (rf"({_INTEGER}) (\d+/\d+)", r"(\1+\2)"),
    (rf"({_INTEGER}|{_FRACTION}|\)){SPACE}*+(?=(?:\\left)?\(\s*(?:\d|{_FRACTION}))", r"\1\\cdot "),
    (rf"({_FRACTION}|\)){SPACE}*+(?=\d|{_FRACTION})", r"\1\\cdot "),
    (rf"({_INTEGER}){SPACE}++(?=\d)", r"\1, "),
]


def parsed(text: str) -> Any:
    """The whole text as one formula, or None. math-verify's `parse` would settle for any part of it."""
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy
    from sympy import Intersection, Interval, Union

    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.DOTALL).strip()
    if sets := _solutions(_OR.split(text)):
        return Union(*sets)
    if (sets := _solutions(_AND.split(text))) and isinstance(common := Intersection(*sets), Interval):
        return common
    if sets and "and" not in text and common.is_empty:  # As in x < 2, x > 3.
        return Union(*sets)
    try:
        formula = latex2sympy(
            text,
            # Its list of units would drop the variable of 2m or 3t.
            normalization_config=NormalizationConfig(malformed_operators=True, nits=True, boxed="none"),
            conversion_config=ConversionConfig(lowercase_symbols=False),
            is_real=True,
        )
        return _with_real_roots(_with_named_derivatives(formula))
    except Exception:
        return None


def without_percent(text: str) -> tuple[str, bool]:
    """Drop the percent sign of a text that is one percentage, and say whether it was."""
    bare, count = _PERCENT.subn("", text)
    return (bare, True) if count and "%" not in bare else (text, False)


def as_written(formula: Any) -> list[Any]:
    """A list's items or a chain's links in the order that they were written, which the parser keeps aside."""
    return list(getattr(formula, "_unsorted_args", formula.args))


def is_solved(answer: Any) -> bool:
    """Whether it only bounds a variable, as an interval does. An unsolved inequality must not score."""
    from sympy import And, Rel

    parts = answer.args if isinstance(answer, And) else [answer]
    return all(
        isinstance(it, Rel) and all(side.is_Symbol or side.is_number for side in it.args) for it in parts
    )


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


def _with_named_derivatives(formula: Any) -> Any:
    """Make a variable of dP/dt. To SymPy, P doesn't depend on t, and so that is 0."""
    from sympy import Derivative, Symbol

    names = {
        it: Symbol(f"{it.expr}_{{{','.join(map(str, it.variables))}}}", real=True)
        for it in formula.atoms(Derivative)
        if it.expr.is_Symbol and it.expr not in it.variables
    }
    return formula.xreplace(names) if names else formula


def _solutions(texts: list[str]) -> list[Any]:
    """The set that each of several inequalities in one variable allows, or none if they are not such."""
    from sympy import Equality

    parts = list(map(parsed, texts)) if len(texts) > 1 and all(map(_INEQUALITY.search, texts)) else []
    if all(is_solved(it) and not isinstance(it, Equality) for it in parts):
        with suppress(Exception):
            if len(set().union(*(it.free_symbols for it in parts))) == 1:
                return [it.as_set() for it in parts]
    return []


def _primed(letter: str | None, subscript: str | None, primes: str | None) -> str | None:
    """Write y' as a variable of its own."""
    return primes and f"{letter}_{{{(subscript or '').strip('{}')}{'Prime' * len(primes)}}}"


def _ascending(chain: str) -> str:
    """Write 5 > x > 2 as 2 < x < 5, since the library compares two chains link by link."""
    if _OR.search(chain) or _AND.search(chain) or re.search(r"≤|\\le(?!ft)", chain):
        return chain
    parts = re.split(f"({_GREATER})", chain)[::-1]
    parts[1::2] = ("<" if sign == ">" else r"\le " for sign in parts[1::2])
    return " ".join(parts)


def _with_each_sign(text: str) -> str:
    """List the values that a formula with up to three plus-or-minus signs stands for."""
    first, *rest = re.split(r"\\pm(?![a-z])|±", text)
    if len(rest) > _MAX_SIGNS:
        return text
    return ", ".join(first + "".join(map(add, signs, rest)) for signs in product("+-", repeat=len(rest)))


def _recurring(whole: str, once: str, repeated: str) -> str:
    """Write a recurring decimal as a fraction."""
    numerator = int(whole + once + repeated) - int(whole + once or 0)
    return rf"\frac{{{numerator}}}{{{'9' * len(repeated)}{'0' * len(once)}}}"
