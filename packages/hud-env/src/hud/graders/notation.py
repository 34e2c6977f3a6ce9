"""Telling the punctuation of a formula, which has a meaning, from that of prose, which has none.

A sign with a meaning is swapped for a private-use character, which then counts as a part of its word.
"""

import re
import unicodedata

_OFFSET = 0xE000
_PROTECT = {code: code + _OFFSET for code in range(128)}
_RESTORE = {code + _OFFSET: code for code in range(128)}
PROTECTED = f"{chr(_OFFSET)}-{chr(_OFFSET + 127)}"


def _kept(signs: str) -> str:
    return signs.translate(_PROTECT)


_ALPHA = r"[^\W\d_]"
_SINGLE = rf"(?<!{_ALPHA}){_ALPHA}"
# The two ends of a term: a number, a one-letter variable, a bracket or a function's call.
_AFTER_TERM = rf"(?:(?<=[\d)\]}}{_kept('!' + chr(39))}])|(?<={_SINGLE}))"
_BEFORE_TERM = rf"(?=[$]?\.?\d|[(\[{{√∞\\]|{_ALPHA}(?!{_ALPHA})|{_ALPHA}{{2,9}}\()"
_AFTER_ANY = rf"(?<=[\w)\]}}%{_kept('!' + chr(39))}])"
_BEFORE_ANY = r"(?=[-+]?(?:[\w(\[{√∞\\]|[.$]\d))"

_TYPED = str.maketrans(
    dict.fromkeys(_RESTORE, " ")
    | dict.fromkeys(map(ord, "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}\N{PRIME}"), "'")
    | {ord("\N{FRACTION SLASH}"): "/"}
    | {ord("\N{DOUBLE PRIME}"): "''", ord("≠"): "!=", ord("≤"): "<=", ord("≥"): ">="}
)
_PROSE = [
    (r"[^\S\n]+", " "),
    (r"(?m)^ ?[-*] (?=\S)", ""),  # A list's bullet.
    (rf"(?m)^> (?=\**{_ALPHA}{{2}})", ""),  # A quotation, unlike > 5.
    (
        r"~~(?=[^\s~])([^~\n]{1,500})(?<=\S)~~",
        r"\1" + _kept("~"),
    ),  # What is struck out is no longer that word.
    # Emphasis, twice since it nests, and then quotes.
    *[(r"(?<![\w*)\]}])(\*{1,3}+)(?=\S)(.{1,500}?)(?<=[^\s*])\1(?![*\d(])", r"\2")] * 2,
    *[(r"(?<!\w)(_{1,3}+)(?=\S)(.{1,500}?)(?<=[^\s_])\1(?!\w)", r"\2")] * 2,
    (rf"(?<=\w)'(?={_ALPHA})", ""),  # don't
    (r"(?<![\w')])'(?=\S)(.{1,500}?)'(?![\w'(])", r" \1 "),
    (r"(?<![\d/-])(\d{4})([-/])(\d\d?)\2(\d\d?)(?![\d/-])", r"\1 \3 \4"),  # Dates.
    (r"(?<![\d/-])(\d\d?)([-/])(\d\d?)\2(\d{4})(?![\d/-])", r"\1 \3 \4"),
    (r"([(\[{]-?\d{1,3}),([1-9]\d\d[)\]}])", r"\1, \2"),  # [1,100] is a pair.
]
_JOINED = re.compile(
    rf"""
    (?<![\w.]) (?<!\d,) [1-9] (?: \d{{0,2}} (?:,\d{{3}})++ | \d? (?:,\d\d)++ ,\d{{3}} ) (?!,?\d)  # 1,000
  | (?<![\w.]) (?: {_ALPHA}\.\ ? ){{1,9}} {_ALPHA} (?=\.(?!{_ALPHA}))                          # J. K.
  | (?<![\w.]) {_ALPHA}{{1,2}} (?: \.{_ALPHA} )+ (?!\w)                                         # Ph.D, U.S.A
    """,
    re.VERBOSE,
)
_SIGNS = [
    rf"(?:(?<={_SINGLE})|(?<=\)))'{{1,4}}",
    rf"!(?==)|(?:(?<=\d)|(?<=\d\))|(?<={_SINGLE}\))|(?<=(?<!{_ALPHA})[kmnrx]))!+",
    rf"(?<={_SINGLE})!(?= ?[-+*/=(])",
    rf"\^|{_AFTER_ANY} ?\* ?{_BEFORE_ANY}",
    rf"{_AFTER_TERM} ?//? ?{_BEFORE_ANY}|{_AFTER_ANY} ?//? ?{_BEFORE_TERM}",
    rf"{_AFTER_TERM}(?:[-%]| [-%] ){_BEFORE_TERM}",
    rf"{_AFTER_TERM} ?(?:&&|\|\|?) ?{_BEFORE_TERM}|{_AFTER_TERM}&{_BEFORE_TERM}|(?<=\d):(?=\d)",
    rf"(?<=[{_kept('*/^')}]) ?-|(?<![\w.+#-])-(?=[(\[√∞\\]|{_ALPHA}{{2,9}}\()",
    rf"(?:(?<=[=<>])|(?<=[=<>] ))-(?={_ALPHA}{{2}})",
    rf"(?<![^\s(])(?:[!~&](?={_ALPHA}|\()|\*(?={_ALPHA}(?![\w*])))|(?<={_SINGLE})\*(?![^\s.])",  # !x, *p, A*
]
_SCRIPTS = re.compile(r"(?P<raised>⁻?+[⁰¹²³⁴-⁹]++)|(?<=[a-z)])[₀-₉]++")
_POWER = re.compile(rf"{_AFTER_ANY} ?\*\* ?{_BEFORE_ANY}")
_BARS = re.compile(r"(?<![\w|])\|(?=[^\s|])([^|\n]{1,100})(?<=\S)\|(?![\w|])")
_OPERATORS = "+÷\N{MULTIPLICATION SIGN}\N{DOT OPERATOR}\N{MIDDLE DOT}" + _kept("-*/^%!&|'")
_ATOM = re.compile(rf" ?(?:[\d.]+|{_ALPHA}+) ?")
_ITEM = r" ?[-+]?[^\s,]{1,40} ?"
_LIST = re.compile(rf"{_ITEM}(?:,{_ITEM})+")
_TERM_END, _TERM_START = re.compile(_AFTER_TERM), re.compile(rf" ?{_BEFORE_TERM}")
_SPACED = re.compile(
    rf"(?<! ) *+([{_kept('-*/^%&|')}]) *| ?([{_kept('([{')}]) *|(?<! ) *+([{_kept(')]}!')}])"
)
_MAX_GROUP = 1000


def protected(text: str) -> str:
    """Give each word and number one spelling, and protect the signs of formulas."""
    text = _SCRIPTS.sub(_typed_script, text.translate(_TYPED))
    for pattern, replacement in _PROSE:
        text = re.sub(pattern, replacement, text)
    text = _JOINED.sub(lambda found: re.sub("[., ]", "", found[0]), text)
    text = _BARS.sub(rf"{_kept('|')}\1{_kept('|')}", _POWER.sub("^", text))
    for pattern in _SIGNS:
        text = re.sub(pattern, lambda found: _kept(found[0].strip()), text)
    return tightened(_with_brackets_decided(text))


def tightened(text: str) -> str:
    """Remove the spaces around protected signs."""
    return _SPACED.sub(lambda found: found[0].strip(), text)


def restored(word: str) -> str:
    """Turn protected signs back into ASCII."""
    return word.translate(_RESTORE)


def _typed_script(found: re.Match[str]) -> str:
    """Write x² as x^2, and H₂O as H2O."""
    digits = unicodedata.normalize("NFKC", found[0]).replace("\N{MINUS SIGN}", "-")
    return f"^{digits}" if found["raised"] else digits


def _with_brackets_decided(text: str) -> str:
    characters, opened = list(text), list[int]()
    for found in re.finditer(r"[][(){}]", text):
        if found[0] in "([{":
            opened.append(found.start())
        elif opened:
            start, end = opened.pop(), found.start()
            matters = end - start > _MAX_GROUP or _is_notation(text, start, end)
            for index in (start, end):
                characters[index] = _kept(text[index]) if matters else " "
    return "".join(characters)


def _is_notation(text: str, start: int, end: int) -> bool:
    """Whether these brackets enclose an interval or a set, or group a part of a formula."""
    inside = text[start + 1 : end]
    if _ATOM.fullmatch(inside):
        return False
    if _LIST.fullmatch(inside) and text[start] + text[end] != "()":
        return True
    before, after = text[max(0, start - 2) : start], text[end + 1 : end + 3]
    if any(sign and sign in _OPERATORS for sign in (before.rstrip()[-1:], after.lstrip()[:1])):
        return True
    if any(sign in inside for sign in _OPERATORS):
        edge = start - before.endswith(" ")
        is_call = before[-1:].isalnum() or before.endswith("√")
        return is_call or bool(_TERM_END.match(text, edge) or _TERM_START.match(text, end + 1))
    return bool(_TERM_END.match(text, start))
