r"""Rewriting the many ways to typeset a formula as one: `\bigl(\frac\pi2\bigr)` is `(\frac{\pi}{2})`."""

import re
import unicodedata
from collections.abc import Callable

from hud.graders.text import plain_signs

_END = r"(?![a-zA-Z])"
_DEPTH = 5
# Bounding the depth keeps a search linear in the length of the text.
_GROUP = r"\{(?:[^{}]|" * _DEPTH + "(?!)" + r")*+\}" * _DEPTH
_ARGUMENT = rf"\s*+({_GROUP}|\\[a-zA-Z]++|[^\W_])"

_DECORATION = re.compile(
    rf"""
      \\ (?: [bB]igg?[lrm]? | middle | (?:display|text|script)style | limits | small | [lL]arge | LARGE
           | [hH]uge | bf | rm | it | (?:en|thin|med|thick)space | checkmark ) {_END}
    | \\ (?: color | textcolor | hspace | [hv]?phantom ) \*? \{{ [^{{}}]*+ \}}
    | (?<!\\) ~
    | (?<=\\\\) \[ [\d.]++ (?:pt|mm|em|ex) \]
    """,
    re.VERBOSE,
)
_STYLED = re.compile(rf"\\(?:math(?:bf|it|sf|tt)|boldsymbol|bm|pmb|underline){_END}{_ARGUMENT}")
_TEXT_FONT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)|emph|mbox)(?=\{)")
_TWO_ARGUMENTS = re.compile(rf"\\(?:[dtcs]|nice)?(frac|binom){_END}{_ARGUMENT}{_ARGUMENT}")
_FRACTION = rf"\\frac{_GROUP}{_GROUP}"
_FUNCTIONS = r"ln|log|exp|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?"
_UPRIGHT = r"\\(?:mathrm|text|operatorname)"

_CONDITION = re.compile(
    r"(\b(?:per|for|after|every|in(?= [\d,.]+ [a-z])) |(?<=[a-zA-Z])/(?=\d++ ?[a-z]))\d[\d,]*+(?:\.\d++)?"
)

_SYMBOLS = {
    "∞": r"\infty ",
    "π": r"\pi ",
    "√": r"\sqrt ",
    "∛": r"\sqrt[3] ",
    "⌊": r"\lfloor ",
    "⌋": r"\rfloor ",
    "⌈": r"\lceil ",
    "⌉": r"\rceil ",
    "\N{UNION}": r"\cup ",
    "\N{MIDDLE DOT}": r"\cdot ",
    "\N{DOT OPERATOR}": r"\cdot ",
}
_SYNONYMS = {
    "lbrace": r"\{",
    "rbrace": r"\}",
    "geqq": r"\ge",
    "leqq": r"\le",
    "not=": r"\ne ",
    "bigcup": r"\cup",
    "lor": r"\text{ or }",
    "vee": r"\text{ or }",
    "uppi": r"\pi",
    "imath": " i",
    "degree": r"^\circ",
    "textdegree": r"^\circ",
}
_SYNONYM = re.compile(rf"\\({'|'.join(_SYNONYMS)})(?:{_END}|(?<==))")
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\(mathrm|mathbb) ++([a-zA-Z])", r"\\\1{\2}"),
    (rf"{_UPRIGHT}\{{e\}}", " e"),
    (rf"{_UPRIGHT}\{{({_FUNCTIONS})\}}|(?<![\\a-zA-Z])({_FUNCTIONS})(?=[(_])", r"\\\1\2 "),
    (r"\\log ?_(?:e|\{ ?e\})", r"\\ln "),
    (r"\{([.:])\}", r"\1"),
    (r"\^\{(?: *\\prime)+ *\}|\^\\prime|\N{PRIME}", lambda found: "'" * max(1, found[0].count("prime"))),
    (r"(?<=\d)(?<!\b0)\{,\}(?=\d{3}(?!\d))", ""),
    (r"\\text\{-\}", "-"),
    (r"\A\\text\{[a-zA-Z ]{3,}+(?::\s*\}|\}:(?!\s*\\text))(?=.)", ""),  # A label, as in Area: 7.
    (r"(?<![\\a-zA-Z.])(?:[a-zA-Z]\.){2,3}", lambda found: found[0].replace(".", "")),
    (r"\A\((\d++)\)(?=_)", r"\1"),
    (r"(?<=[\d.])\\(?:overline|bar|dot) ?(?:(\d)|\{(\d++)\})(?![\d\\])", r"\\overline{\1\2}"),
    (
        rf"\{{((?:(?!\\over{_END})[^{{}}]|{_GROUP})*+)\\over{_END}((?:[^{{}}]|{_GROUP})*+)\}}",
        r"{\\frac{\1}{\2}}",
    ),
    (
        rf"(\\sqrt(?:\[\w\])?) *+(\d++(?:\.\d++)?|\([^()]*+\)|{_FRACTION}|\\(?!frac|left)[a-z]++|[a-z])",
        r"\1{\2}",
    ),
    (rf"(\^|\\(?:{_FUNCTIONS})) *+({_FRACTION})(?! *+[a-z\\(])", r"\1{\2}"),
]


def without_styling(formula: str) -> str:
    r"""Drop sizes, colours and emphasis, write words in `\text`, and put fractions' parts in braces."""
    formula = _TEXT_FONT.sub(r"\\text", _DECORATION.sub(" ", formula))
    return _unstyled(_with_braces(formula)).strip()


def in_plain_latex(formula: str) -> str:
    """Write a formula without styling, and with one spelling for each symbol."""
    formula = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda run: f"^{{{_in_ascii(run[0])}}}", formula)
    formula = re.sub("[₀-₉]+", lambda run: f"_{{{_in_ascii(run[0])}}}", formula)
    formula = re.sub(
        "[¼-¾⅐-⅞]",
        lambda found: r"\frac{{{}}}{{{}}}".format(*_in_ascii(found[0]).split("\N{FRACTION SLASH}")),
        formula,
    )
    formula = without_styling(plain_signs(formula).translate(str.maketrans(_SYMBOLS)))
    formula = _SYNONYM.sub(lambda found: _SYNONYMS[found[1]], formula)
    for pattern, replacement in _SPELLINGS:
        formula = re.sub(pattern, replacement, formula)
    return formula.strip()


def without_conditions(words: str) -> str:
    """Drop the numbers that only qualify a value, as those of `L/100 km` and `for 3 days` do."""
    return _CONDITION.sub(r"\1", words)


def _in_ascii(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _content(argument: str) -> str:
    return argument[1:-1] if argument.startswith("{") else argument


def _with_braces(formula: str) -> str:
    def braced(found: re.Match[str]) -> str:
        above, below = (_with_braces(_content(it)) for it in (found[2], found[3]))
        return rf"\{found[1]}{{{above}}}{{{below}}}"

    return _TWO_ARGUMENTS.sub(braced, formula)


def _unstyled(formula: str) -> str:
    def bare(found: re.Match[str]) -> str:
        content = _unstyled(_content(found[1]))
        if formula.endswith(("^", "_"), 0, found.start()):
            return f"{{{content}}}"
        # A letter must not run on into the name of a command before it.
        return f" {content}" if content[:1].isalpha() else content

    return _STYLED.sub(bare, formula)
