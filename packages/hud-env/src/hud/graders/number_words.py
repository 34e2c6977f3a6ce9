"""Numbers that are spelt out in English."""

import re
from decimal import Decimal

SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_UNITS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUES = {word: value for value, word in enumerate(["zero", *_UNITS, *_TEENS, "nineteen"])}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS, start=2)}

_UNIT = "|".join(_UNITS)
_SMALL = rf"(?:(?:{'|'.join(_TENS)})[ -](?:{_UNIT})|{'|'.join(_VALUES)})\b"
_LARGE = rf"(?:{'|'.join(SCALES)})\b"
_PHRASE = re.compile(
    rf"\b(?P<minus>(?:minus|negative) )?"
    rf"(?P<whole>(?:{_SMALL}|a(?= {_LARGE}))(?:[ -]{_LARGE}(?:,?(?: and)? {_SMALL})?){{0,12}})"
    rf"(?: point(?P<decimals>(?: (?:zero|{_UNIT})\b)+)(?: (?P<scale>{_LARGE}))?)?"
    rf"(?P<fraction>(?: and a)?[ -](?:half|halves|(?:third|quarter|[a-z]+(?:r|f|x|n|gh)th)s?)\b)?"
)


def number_in_words(text: str) -> Decimal | None:
    """Return the first number that is spelt out in a lower-case text, if there is one."""
    for found in _PHRASE.finditer(text):
        if found["fraction"]:  # "Two thirds" is not read, and above all is not 2.
            return None
        if found[0] == "one" and not _is_a_count(text, found):
            continue
        decimals = "".join(str(_VALUES[word]) for word in (found["decimals"] or "").split())
        number = Decimal(f"{_whole(found['whole'])}.{decimals}") * SCALES.get(found["scale"], 1)
        return -number if found["minus"] else number
    return None


def _is_a_count(text: str, one: re.Match[str]) -> bool:
    """Whether this "one" is a number and not a pronoun. "No one knows" must not be the answer 1."""
    before = text[max(0, one.start() - 20) : one.start()].rstrip(" \n*\"'")
    after = text[one.end() : one.end() + 20].lstrip(" *\"'")
    is_announced = not before or before.endswith((":", "=", " is", " was", " exactly", " only"))
    return is_announced and not after[:1].isalpha()


def _whole(phrase: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", phrase):
        if word == "hundred":
            group *= 100
        elif word in SCALES:
            total, group = (total + group * SCALES[word], 0) if group else (total * SCALES[word], 0)
        elif word != "and":
            group += _VALUES.get(word, 1)
    return total + group
