"""Comparing an answer's text with a reference.

Whatever the agent answers gets a score. A reference that can't be meant is the author's mistake, and raises.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from hud.graders.boxes import unboxed
from hud.graders.notation import PROTECTED, protected, restored, tightened

_LETTER = r"[^\s.+#$\-]"  # Once `_simplified` has run, all else belongs to a word.
_IN_NAME = rf"[^\s.+#$\-{PROTECTED}]"
_TOKEN = re.compile(
    rf"""
    (?: (?<!{_LETTER}) (?<![.+\#-]) -\$? (?= \.?\d | {_LETTER}(?!{_IN_NAME}) ) )?   # -5, -$5, -x
    (?: (?<!{_LETTER}) (?<!\.) \.(?=\d) )?                                          # .5
    {_LETTER}+ (?: (?<=\d) \.(?=\d) {_LETTER}+ )*                                   # 1.5
    (?: \+\++ | [+\#](?!{_LETTER}|[.$]\d) | (?<!{_LETTER}{{3}}) -(?![^\s.]|\.\d) )?  # C++, C#, AB-
    | \+
    """,
    re.VERBOSE,
)
_CODE_BLOCK = re.compile(r"\A\s*+```[\w+-]*+ *+\r?\n(?=\s*+[^\s`])(.*)\n```\s*+\Z", re.DOTALL)
_STEM = re.compile(r"a\.\w")  # The a of a.out is no article.
_LETTERED = {"class", "grade", "group", "hepatitis", "influenza", "plan", "series", "type", "vitamin"}
_AFTER_LETTER = {"major", "minor", "flat", "sharp", "positive", "negative"}
_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{FIGURE DASH}"
_APOSTROPHE = {ord("\N{RIGHT SINGLE QUOTATION MARK}"): "'"}
_FULLWIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def normalize(text: object) -> str:
    """Return the text as `exact_match` and `f1_score` compare it. None gives an empty string.

    It drops case, punctuation, articles, extra spaces and a LaTeX box around the whole, but keeps what tells
    `-5` from `5`, or `1/2` from `1-2`.
    """
    return " ".join(_tokens(text_of(text) or ""))


def exact_match(answer: object, expected: object, normalize_text: bool = True) -> float:
    """Score 1.0 if an answer is the expected text, and otherwise 0.0.

    Args:
        answer: The agent's answer. None scores 0.
        expected: The right answer.
        normalize_text: Whether to compare after `normalize`. If not, only case and the space at each end are
            ignored.

    Raises:
        TypeError: `expected` is None, or a list, tuple, set or dict.
    """
    wanted, given = _reference(expected, "expected"), text_of(answer)
    if given is None:
        return 0.0
    if normalize_text:
        return float(_tokens(given) == _tokens(wanted))
    return float(_folded(given).strip() == _folded(wanted).strip())


def contains(answer: object, substring: str, case_sensitive: bool = False) -> float:
    """Score 1.0 if an answer contains a substring, and otherwise 0.0.

    Args:
        answer: The agent's answer. None scores 0.
        substring: The text to look for, which may be a part of a word.
        case_sensitive: Whether the case must match.

    Raises:
        TypeError: `substring` is None, or a list, tuple, set or dict.
    """
    return contains_all(answer, [substring], case_sensitive)


def contains_any(answer: object, substrings: Iterable[str], case_sensitive: bool = False) -> float:
    """Score 1.0 if an answer contains any of the substrings, as `contains` finds them, and otherwise 0.0.

    Raises:
        TypeError: `substrings` is one string and not a list of them.
    """
    return float(any(_found(answer, substrings, case_sensitive)))


def contains_all(answer: object, substrings: Iterable[str], case_sensitive: bool = False) -> float:
    """Score 1.0 if an answer contains all the substrings, as `contains` finds them, and otherwise 0.0.

    Raises:
        TypeError: `substrings` is one string and not a list of them.
    """
    return float(all(_found(answer, substrings, case_sensitive)))


def f1_score(answer: object, reference: str) -> float:
    """Score how far an answer's words overlap with a reference's, after `normalize`.

    Args:
        answer: The agent's answer. None scores 0.
        reference: The right answer.

    Returns:
        The harmonic mean of precision and recall, from 0 to 1.

    Raises:
        TypeError: `reference` is None, or a list, tuple, set or dict.
    """
    wanted = Counter(_tokens(_reference(reference, "reference")))
    given = Counter(_tokens(text_of(answer) or ""))
    shared = (given & wanted).total()
    return 2 * shared / (given.total() + wanted.total()) if shared else 0.0


def text_of(answer: object) -> str | None:
    """Return the text that the agent wrote. No answer is None, and never the word "None"."""
    if answer is None or isinstance(answer, str):
        return answer
    if isinstance(answer, bytes):
        return answer.decode(errors="replace")
    # An `Answer` prints with its field names and parsing error, which the agent did not write.
    return raw if isinstance(raw := getattr(answer, "raw", None), str) else str(answer)


def plain_signs(text: str) -> str:
    """Replace fullwidth forms and typographic minus signs with ASCII."""
    return text.translate(_FULLWIDTH_TO_ASCII | dict.fromkeys(map(ord, _MINUS_SIGNS), ord("-")))


def _reference(value: object, name: str) -> str:
    if value is None or isinstance(value, list | tuple | set | dict):
        raise TypeError(f"{name} must be text, not {value!r:.100}")
    return text_of(value) or ""


def _found(answer: object, substrings: Iterable[str], case_sensitive: bool) -> list[bool]:
    if isinstance(substrings, str):
        raise TypeError(f"substrings must be a list, or each letter of {substrings!r:.100} would be one")
    fold = _composed if case_sensitive else _folded
    wanted = [fold(_reference(it, "a substring")).translate(_APOSTROPHE) for it in substrings]
    if (given := text_of(answer)) is None:
        return [False]
    given = fold(given).translate(_APOSTROPHE)
    return [substring in given for substring in wanted]


def _composed(text: str) -> str:
    # Not NFKC, which would turn 10² into 102.
    return unicodedata.normalize("NFC", text)


def _folded(text: str) -> str:
    return _composed(unicodedata.normalize("NFD", text).casefold())


def _tokens(text: str) -> list[str]:
    text = _folded(plain_signs(unboxed(_CODE_BLOCK.sub(r"\1", text))))
    marked = protected(text)
    simple = marked.translate({ord(character): _simplified(character) for character in set(marked)})
    stems = {found.start() for found in _STEM.finditer(simple)}
    tokens = [(found[0], found.start() in stems) for found in _TOKEN.finditer(simple)]
    kept: list[str] = []
    for (token, is_stem), (before, _) in pairwise([*reversed(tokens), ("", False)]):
        if is_stem or not _is_article(token, before, kept):
            kept.append(token.replace("$", ""))
    if len(kept) > 1 and kept[-1] == "+" and kept[-2][0].isdigit():
        kept.pop()
    # An answer that is all symbols must not equal every other such answer.
    return restored(tightened(" ".join(reversed(kept)))).split() or text.split()


def _is_article(token: str, before: str, after_in_reverse: list[str]) -> bool:
    """The A of "vitamin A", "A, C", "type A personality" and "A minor" is none."""
    if not after_in_reverse or token not in ("a", "an", "the"):
        return False
    is_a_name = token == "a" and (before in _LETTERED or _AFTER_LETTER.issuperset(after_in_reverse))
    return token == "the" or (len(after_in_reverse[-1]) > 1 and not is_a_name)


def _simplified(character: str) -> str:
    category = unicodedata.category(character)
    if character in "._+#-♭♮" or (category[0] in "LMN" and character != "\N{VARIATION SELECTOR-16}"):
        return character
    if restored(character) != character:
        return character
    if category == "Sm" and character not in "|~":
        return f" {character} "
    return "$" if category == "Sc" else " "
