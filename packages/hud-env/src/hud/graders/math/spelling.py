"""Comparing answers that only look like formulas: the parser would multiply a word and divide a date."""

import math
import re

from hud.graders.math.parsing import SPACE

_CHOICE = re.compile(r"\s*(?:\\(?:text|mathrm)\{\s*)?\(?([A-E])(?:\)|\.(?!\d))")
_LETTER = re.compile(r"\s*(?:\\(?:text|mathrm)\{)?\(?([A-E])\)?\}?\s*")
# These are matched against a spelling.
_CAPITALS = re.compile(r"(?P<angle>(?:m ?)?(?:\\angle|∠) ?)?(?P<letters>[A-Z]{3,}|I[VX]|[VX]I)")
_WORD = re.compile(r"(?=.{3})(?=.*(?i:[aeiou]))(?!.*pi\Z)(?:[a-z]++|(?:[A-Z][a-z]++)++[A-Z]?)")
_SYMBOL = re.compile(r"\\[A-Za-z]+|[A-Za-z]")
_CLOCK = re.compile(r"\d\d?(?::[0-5]\d){1,2}(?:[ap]m)?")
_SEQUENCE = re.compile(r"\d+(?:-\d+)+|\d+(?:/\d+){2}")
_DEGREES_AND_MINUTES = re.compile(r"""\d+(?:°|\^\\circ|\^\{\\circ\})\d+'(?:\d+(?:''|"))?""")
_FORMULA_WORD = r"(?:or|and|e|x|pi|sqrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?)\d"
_UNIT_WITH_DIGIT = r"(?:[cmk]?m|ft|in)[23]\Z|[a-z]+[A-Z]"  # As in 4 cm2, or 4 g CO2.
_PHRASE = re.compile(
    rf"\d+(?:,?(?!(?i:{_FORMULA_WORD})|{_UNIT_WITH_DIGIT})[a-zA-Z]++\.?,?(?:and)?\d+)+[a-z]*\.?"
)
_RATIO = re.compile(r"\d+(?::[1-9]\d*){1,2}")
_HOUR = re.compile(r"(?i)0?(\d\d?)(?::00|(?=[ap]))(?:([ap])\.?m\.?)?")

_WORDS = re.compile(r"\\(?:text|mathrm)\{[^{}]*+\}|(?<=[\d%°]) [a-zA-Z. ]++\Z")
# The words of a line exclude each other.
_ALTERNATIVES = """
    north|N south|S east|E west|W
    northeast|NE northwest|NW southeast|SE southwest|SW
    left right up down
    above below
    clockwise (?:counter|anti)clockwise
    increas|more|profit|gain decreas|less|fewer|loss
    am pm
    BCE? AD|CE
    january february march april may june july august september october november december
    monday tuesday wednesday thursday friday saturday sunday
"""


def is_opposed(expected: str, text: str) -> bool:
    """Whether the words beside two values exclude each other, though they will be dropped as units."""
    ours, theirs = _alternatives_in(expected), _alternatives_in(text)
    lines = (set(line.split()) for line in _ALTERNATIVES.splitlines())
    return any(line & (ours - theirs) and line & (theirs - ours) for line in lines)


def is_spelled_alike(expected: str, text: str) -> bool | None:
    """Whether the answer matches by its spelling. None means that the two are to be compared as formulas."""
    if _spelling(text) == _spelling(expected) or _names_the_choice(expected, text):
        return True
    is_same = _same_parts(expected, text)
    return _same_name(expected, text) if is_same is None else is_same


def has_parts(text: str) -> bool:
    """Whether it is several numbers that make no formula, as a time, a date and 3 R 2 are."""
    return bool(_parts(text) or _SEQUENCE.fullmatch(_bare(text)))


def is_clock(text: str) -> bool:
    """Whether it could be a time."""
    return bool(_CLOCK.fullmatch(_bare(text)))


def _alternatives_in(text: str) -> set[str]:
    words = re.findall("[a-zA-Z]+", re.sub("[.-]", "", " ".join(_WORDS.findall(text))))
    spellings = {*words, *map(str.lower, words)}
    ending = "(?:(?<=[a-z]{2})(?:e[sd]?|ing|wards?))?"
    return {
        it for it in _ALTERNATIVES.split() for word in spellings if re.fullmatch(f"(?:{it}){ending}", word)
    }


def _names_the_choice(expected: str, text: str) -> bool:
    """Whether the reference is a choice's letter, and the answer is that choice alone, as in `(E) 12`."""
    letter, choice = _LETTER.fullmatch(expected), _CHOICE.match(text)
    return bool(
        letter and choice and letter[1] == choice[1] and not re.search(r"\b[A-E]\b", text[choice.end() :])
    )


def _same_name(expected: str, text: str) -> bool | None:
    """Compare words, Greek letters, and orders or angles such as ABC."""
    wanted, given = (_bare(it).removesuffix(".") for it in (expected, text))
    if (ours := _CAPITALS.fullmatch(wanted)) and (theirs := _CAPITALS.fullmatch(given)):
        is_angle = ours["angle"] or theirs["angle"]
        return theirs["letters"] in (ours["letters"], is_angle and ours["letters"][::-1])
    # A product's variables are in the order of the alphabet, as in abc, or have no vowel, as in mgh.
    if _WORD.fullmatch(wanted) and given.isalpha() and list(wanted.lower()) != sorted(wanted.lower()):
        return _listed_words(expected) == _listed_words(text)
    # The library would take \Omega for \omega, and E for e.
    return (
        False if _SYMBOL.fullmatch(wanted) and wanted != given and wanted.lower() == given.lower() else None
    )


def _listed_words(text: str) -> list[str]:
    """The words in one order, so that red and blue is blue and red."""
    words = re.split(r"\b(and|or)\b", re.sub(r"\\(?:text|mathrm)|[{}.]", " ", text.lower()))
    return sorted(map(_bare, words))


def _parts(text: str) -> list[tuple[int, str]]:
    """The numbers of a time, or of a text such as 5 feet 2 inches or 3 R 2, each with the word after it."""
    spelling = _bare(text)
    if not any(it.fullmatch(spelling) for it in (_CLOCK, _DEGREES_AND_MINUTES, _PHRASE)):
        return []
    return [(int(number[:99]), word) for number, word in re.findall(r"(\d+)([a-z]*)", spelling)]


def _same_parts(expected: str, text: str) -> bool | None:
    """Compare times, measures, dates and sequences such as 3-4-5."""
    if _SEQUENCE.fullmatch(_bare(expected)):
        return _same_sequence(_bare(expected), _bare(text))
    if (hour := _HOUR.fullmatch(_bare(expected))) and (other := _HOUR.fullmatch(_bare(text))):
        return hour[1] == other[1] and len({it[2].lower() for it in (hour, other) if it[2]}) < 2
    wanted, given = _parts(expected), _parts(text)
    if wanted and given:
        numbers, words = ([[part[at] for part in it] for it in (wanted, given)] for at in (0, 1))
        if words[0] != words[1] and sorted(words[0]) == sorted(words[1]):  # 2 red, 3 blue and 3 blue, 2 red.
            return sorted(wanted) == sorted(given)
        return numbers[0] == numbers[1] and {words[0][-1], words[1][-1]} != {"am", "pm"}
    # A reference that is a ratio is in its lowest terms, so 12:30 is a time.
    if len(wanted) == 2 and math.gcd(wanted[0][0], wanted[1][0]) > 1:
        return False
    return False if (wanted or given) and not _RATIO.fullmatch(_bare(text if given else expected)) else None


def _same_sequence(wanted: str, given: str) -> bool:
    """Three numbers may have any one mark between them. Of two, 3/4 is a fraction and 3,4 a list."""
    ours, theirs = ([number.lstrip("0") for number in re.split("[-/,]", it)] for it in (wanted, given))
    marks = set(re.findall("[-/,]", given))
    return ours == theirs and (len(marks) == 1 if len(ours) > 2 else marks == {"-"})


def _bare(text: str) -> str:
    return _spelling(re.sub(SPACE, " ", text.strip("$ ").replace(r"\mathrm", r"\text")))


def _spelling(text: str) -> str:
    """The text without fonts, and with only the spaces that keep numbers apart."""
    text = re.sub(r"\\text\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"(?i)(?<=:\d\d)\s*([ap])\.?m\.?", lambda found: found[1].lower() + "m", text)
    return re.sub(r"(?<![\d\s])\s++|\s++(?!\d)", "", text)
