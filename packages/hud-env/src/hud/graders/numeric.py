"""Reading the first number in a text, and comparing it with the right one."""

import math
import re
import unicodedata
from decimal import Context, Decimal, localcontext
from numbers import Integral
from typing import SupportsFloat

from hud.graders.boxes import boxed_answers, without_fonts
from hud.graders.equations import Side, values_claimed
from hud.graders.formulas import is_in_formula, is_whole_value, sides_of
from hud.graders.number_words import SCALES, number_in_words
from hud.graders.text import plain_signs, text_of
from hud.graders.typesetting import without_styling

# With no traps, an answer such as 1e9999999 or 1/0 is infinite, and so wrong, rather than an exception.
_ARITHMETIC = Context(prec=1000, traps=[])
# The last bits of a float that an author computed, such as 0.1 + 0.2, are noise.
_NOISE_ULPS = 2

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
_FRACTIONS = "¼-¾⅐-⅞"
# Scripts that put spaces between words. In the others, a number follows a word directly.
_ALPHABET = "a-z\u00df-\u00f6\u00f8-\u024f\u03ac-\u03ce\u0430-\u045f"
_CURRENCIES = "usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|rs"
_PARTS = {
    "(?:a|one)[ -]half": "1/2",
    "(?:a|one)[ -]third": "1/3",
    "two[ -]thirds": "2/3",
    "(?:a|one)[ -](?:quarter|fourth)": "1/4",
    "three[ -](?:quarters|fourths)": "3/4",
}
_UNIT_FRACTION = re.compile(r"\\[dt]?frac(?:\{ ?\\(?:text|mathrm)\{[a-zA-Z ]+\}(?:\^\d|\^\{\d\})? ?\}){2}")
_REWRITES = [
    (r"\{,\}", ","),
    (r"\\[,;: ]", " "),
    (r"\\!|\\(?=\$)", ""),
    (r"(?<=\d) and (?=\d/\d\b)", " "),
    *((rf"(?<=\d)[ -]and[ -]{words}\b(?! of)", f" {digits}") for words, digits in _PARTS.items()),
    # A sign may stand outside the emphasis of its number.
    (r"(?<=[-$])(?:\*{1,3}|_{1,2}|\\(?:mathbf|textbf|text|mathrm|boldsymbol)\{)(?=\$?\.?\d)", ""),
    # Or outside its brackets, or before its currency.
    (r"\{-\}", "-"),
    (
        rf"(?<![\w)}}]-)(?<=-)(?:(?:\\left)?[({{] ?|(?:{_CURRENCIES})\.? ?|[a-z]{{1,2}}(?=\$))"
        r"(?=\$?\.?\d|\\[dt]?frac)",
        "",
    ),
    # In LaTeX a space may follow a minus sign. Elsewhere that is a dash or a list's bullet.
    (r"(= ?|\\[(\[] ?|(?<![^\s(])\$)- +|\A\s*+- +(?=\\[dt]?frac)", r"\1-"),
    (r"\\times|\\cdot|[\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}]", "*"),
    (r"(?<=[\da-z]) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac ?(?:\{ ?(-?[\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]+) ?\}|(\d))", r"\1\2/\3\4"),
    (r"\^ ?[{(]([-+]?\d+)[})]", r"^\1"),
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (rf"(\\[a-z]++|\b(?:{_CURRENCIES}))(?=\d)", r"\1 "),
    # The digits of CO2, x_1 and v1.2 belong to a name, unlike those of 1.e3 and 2 x10^3.
    (
        rf"(?<![\d{_ALPHABET}])(?!(?<=\d\.)e\d|x10\^)[{_ALPHABET}]++(?:_\{{?)?\d(?:[\d_{_ALPHABET}]|\.\d)*+",
        "name",
    ),
]
# A format whose digits run on, as in the list 1,2,3 or the date 1/2/2030, is not that format.
_NUMBER = re.compile(
    rf"""
    (?P<minus> (?<![a-z\d-]) - (?:\$\ ?)? | \b(?:minus|negative)\ \$? )?
    (?:
        0x (?P<hexadecimal> [\da-f]{{1,256}} ) \b
      | (?: (?P<whole> \d+ ) \  (?= \d{{1,2}}/\d ) )?
        (?:
            (?P<grouped>
                [1-9]\d{{0,2}} (?P<gap> [,_'\ ] ) \d{{3}} (?: (?P=gap) \d{{3}} )*+ (?! \d )
              | [1-9]\d? (?: ,\d\d )+ ,\d{{3}} (?! ,?\d )
            ) (?! (?<=,\d{{3}}) ,\d ) (?: [.,] (?P<decimals> \d+ ) )?
          | (?P<continental>
                [1-9]\d{{0,2}} (?: \.\d{{3}} )+ ,\d++ | [1-9]\d{{0,2}} (?: \.\d{{3}} ){{2,}} | \d+ ,\d++
            ) (?! [.,]?\d )
          | (?P<plain> \d+ (?: \.\d+ | \.(?=e[-+]?\d) )? | (?<![a-z.]) \.\d+ )
        )
        (?:
            (?: e | \ ?[*x]\ ?10\^ ) (?P<exponent> [-+]?\d+ )
          | \^ (?P<power> [-+]?\d+ (?:\.\d+)? )
          | \ ?/\ ? (?P<divisor> -?\d++ (?: ,\d{{3}}(?!\d) )*+ (?:\.\d++)?+ ) (?! /\d )
        )?
        (?P<scales> (?: [\ -]? (?:{"|".join(SCALES)}) \b ){{0,3}} )
    )
    """,
    re.VERBOSE | re.ASCII,
)


def numeric_match(answer: object, expected: SupportsFloat | str, tolerance: float = 0.0) -> float:
    r"""Score the first number in an answer, or in its `\boxed{…}`, against the right one.

    Args:
        answer: The agent's answer. Its number may be in digits, LaTeX or English words.
        expected: The right number, or text that holds it.
        tolerance: The greatest absolute difference that still counts as right.

    Returns:
        1.0 if it is close enough, and 0.0 if it is not. An answer also scores 0.0 if it has no number,
        if the number is a part of a formula, or if its boxes hold several values.

    Raises:
        TypeError: `expected` or `tolerance` is neither a number nor text.
        ValueError: One of them is not finite, or `tolerance` is negative.
    """
    with localcontext(_ARITHMETIC):
        wanted, allowed = _exactly(expected, "expected"), _exactly(tolerance, "tolerance")
        if allowed < 0:
            raise ValueError(f"tolerance must not be negative, but is {tolerance!r}")
        if not isinstance(expected, Integral | Decimal | str) and wanted != wanted.to_integral_value():
            allowed += _NOISE_ULPS * Decimal(math.ulp(float(wanted)))
        return float(any(abs(given - wanted) <= allowed for given in _values_in(_text_to_read(answer))))


def _text_to_read(answer: object) -> str:
    """The number that `returns=float` has found in a code block, or else all that the agent wrote."""
    text, parsed = text_of(answer) or "", getattr(answer, "content", None)
    return str(parsed) if type(parsed) in (int, float, Decimal) and "```" in text else text


def _exactly(value: object, name: str) -> Decimal:
    """Return the number that the author wrote: 0.1 is a tenth, and not the float that is nearest to it."""
    if isinstance(value, str):
        number = next(iter(_values_in(value)), None)
    elif isinstance(value, Integral | Decimal):
        number = value if isinstance(value, Decimal) else Decimal(int(value))
    elif isinstance(value, SupportsFloat):
        number = Decimal(repr(float(value)))
    else:
        raise TypeError(f"{name} must be a number, not {value!r:.100}")
    if number is None or not number.is_finite():
        raise ValueError(f"{name} must be a finite number, not {value!r:.100}")
    return number


def _values_in(text: str) -> list[Decimal]:
    """The answer's number, with its other forms if a box has several, as `10/3 ≈ 3.33` does."""
    if not (boxes := boxed_answers(text)):
        number = _first_number(_in_ascii(text))
        return [number] if number is not None and number.is_finite() else []
    plain = (_in_ascii(without_fonts(_UNIT_FRACTION.sub(" per", without_styling(it)))) for it in boxes)
    first, *others = (_boxed_values(it) for box in plain for it in re.split(r"\bor\b", box))
    return (others or [first])[-1] if all(it[:1] == first[:1] for it in others) else []


def _boxed_values(box: str) -> list[Decimal]:
    """Read the one value that a box holds, from each side of an equation that is a number."""
    sides = []
    for side in sides_of(re.sub("  +", " ", box)):
        side = re.sub(r"\A\s*+-\s+", "-", side)
        found = _NUMBER.search(side)
        if (not found or is_whole_value(side, *found.span())) and (number := _first_number(side)) is not None:
            sides.append(Side(number, side[found.end() :] if found else ""))
    if not all(it.number.is_finite() for it in sides):
        return []
    return values_claimed(sides, is_rough=bool(re.search(r"≈|\\approx", box)))


def _first_number(text: str) -> Decimal | None:
    if (found := _NUMBER.search(text)) is None:
        return number_in_words(text)
    if is_in_formula(text, *found.span()):
        return None
    scales = re.findall("[a-z]+", found["scales"] or "")
    number = _magnitude(found) * math.prod(SCALES[word] for word in scales)
    return -number if found["minus"] else number


def _magnitude(found: re.Match[str]) -> Decimal:
    if found["hexadecimal"]:
        return Decimal(int(found["hexadecimal"], 16))
    if found["grouped"]:
        digits = re.sub(r"\D", "", found["grouped"]) + "." + (found["decimals"] or "")
    else:
        digits = found["plain"] or found["continental"].replace(".", "").replace(",", ".")
    number = _ARITHMETIC.create_decimal(f"{digits}e{found['exponent'] or 0}")
    if found["power"]:
        number **= _ARITHMETIC.create_decimal(found["power"])
    if found["divisor"]:
        number /= _ARITHMETIC.create_decimal(found["divisor"].replace(",", ""))
    if found["whole"]:
        return _ARITHMETIC.create_decimal(found["whole"]) + (number if found["divisor"] else 0)
    return number


def _in_ascii(text: str) -> str:
    """Rewrite other scripts, typography and LaTeX as a number would be typed."""
    text = re.sub(f"(?<=\\d)(?=[{_SUPERSCRIPTS}])", "^", plain_signs(text).lower())
    text = re.sub(f"(?<=\\^)[{_SUPERSCRIPTS}]+", lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = re.sub(f"(?<=\\d) ?(?=[{_FRACTIONS}])", " ", text)
    text = plain_signs(text.translate({ord(character): _typed(character) for character in set(text)}))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text


def _typed(character: str) -> str:
    match unicodedata.category(character):
        case "Nd":
            return str(unicodedata.decimal(character))
        case "Zs":
            return " "
        case "Sc":
            return "$"
        case "No" if unicodedata.decomposition(character).startswith("<fraction>"):
            return unicodedata.normalize("NFKC", character).replace("\N{FRACTION SLASH}", "/")
    return {
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": ",",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{FRACTION SLASH}": "/",
    }.get(character, character)
