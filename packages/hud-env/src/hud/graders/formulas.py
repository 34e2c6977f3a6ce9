r"""Telling a number that stands alone from a part of a formula, such as the 2 of `2\sqrt{3}`.

The text is in lower case, and `numeric.py` has rewritten its plain fractions, its powers and its times signs.
"""

import re

from hud.graders.typesetting import without_conditions

_FUNCTIONS = "sqrt|cbrt|exp|ln|log|(?:arc)?(?:sin|cos|tan|cot)h?"
_COMMAND = rf"\\(?:{_FUNCTIONS}|sec|csc|[dtc]?frac|[dt]?binom)(?![a-z])"
_ROOT = "[√∛∜]"
_CONSTANT = r"(?:(?<![a-z])\\?pi(?![a-z])|π|\\infty|∞)"
_SYMBOL = rf"(?:{_COMMAND}|{_ROOT}|{_CONSTANT}|(?:{_FUNCTIONS})\ ?\(|e\^)"
_OPERATOR = r"(?:[-+*/÷]|\\div|\\pm|±)"

_AFTER = re.compile(
    rf"""
      \ * {_OPERATOR}? \ * (?:\\left)? [({{]? [\d.]* \ ? {_SYMBOL}      # 2\pi, 2 - 3\sqrt{{5}}
    | \ * (?: [+*÷] | \\div ) \ * \(? \d                                 # 2 + 3
    | \  (?: plus | minus | times | divided\ by ) \  \d | \  (?: squared | cubed | to\ the\ power ) \b
    | (?:\\right)? \) \^                                                 # (-2)^3
    | \ ? [-+*/] \ ? [ixyz] \b                                           # 2/x
    | \ ? - \ ? [\d.]+ [ixyz] \b                                         # 2 - 3i
    | i \b | [xyz] (?: \^ | \ ?[-+]\ ?\d ) | \( [a-z\d] \ ? [-+]         # 2i, 2x + 1, 2(x + 1)
    | \^ (?! \{{? (?: \\(?:circ|text|mathrm|prime) | (?:o|st|nd|rd|th)\b ) )  # 2^n, but not 2^\circ
    """,
    re.VERBOSE,
)
_BEFORE = re.compile(
    rf"""
    (?: (?: {_COMMAND} | {_ROOT} | \^ | \\name\}}? ) \ ? [(\[]?          # \sqrt 2, e^2, \log_3 2
      | (?: {_COMMAND} | {_ROOT} | \^ ) (?: \{{ (?:[^{{}}]|\{{[^{{}}]*\}})* \}} )?
        \ ? \{{ [^}}]*                                                   # \frac{{x}}{{2}}
      | \b (?:{_FUNCTIONS}) \( [^)]*                                     # sqrt(x + 2)
      | (?: {_CONSTANT} | \b[xyz] ) \ ? [+*/] \ ?                        # \pi/2
      | {_CONSTANT} \ ? - \ ?
      | \b (?: [a-vx-z] [+*/] | [enxyz] - )                              # n+1, but not model-1 or w/2
    ) \Z
    """,
    re.VERBOSE,
)
_REACH = 100

_NO_VALUE = re.compile(r"[<>≤≥≠±∓]|!=|\\(?:[lg](?:t|eq?|eqslant)|neq?|pm|mp)(?![a-z])")
_SEVERAL = re.compile(r"\band\b|;|,(?!\d)|\\q?quad")
_EQUALS = re.compile(r"=|≈|\\approx")
_CALL = re.compile(r"(?<=[a-z'])(?:\\left)?\((?:[^()]|\([^()]*+\))*+\)(?=.{0,200}=)")
_LABEL = re.compile(r"(?<=[a-z]{2} )\d++(?= *+=)")
_UNIT_POWER = re.compile(r"(?<=[a-z])\^-?\d")
_CHANGES = r"not|least|most|than|over|under|twice|(?:none|half|third|quarter|root|square|cube) of(?: the)?"
_LEADS_UP = re.compile(rf"(?:\b[a-z] ?[-+*/] ?\(?|\b(?:{_CHANGES}) \$?-?)\Z")
# Mu and omega are units.
_GREEK = r"\\(?:var)?(?:alpha|beta|gamma|delta|epsilon|theta|lambda|rho|sigma|tau|phi|psi)|[αβγδεθλρστφψ]"
_GOES_ON = re.compile(
    rf"""
      ! | \.? \\(?:overline|bar|dot) | \ ? \+ \s* \Z
    | [en] \b | \ ? (?: [xyz]+ \b (?!-[a-z]{{2}}) | {_GREEK} )
    | \ ? [-+] \ ? (?: [a-z] \b | {_GREEK} ) | (?: \ ? \+ | \ - ) \ ? [a-z]{{2}} \b
    | [a-z] \ ? [-+] \ ? [a-z] \b
    | \ ? (?: halves | thirds | (?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths ) \b
    | .* (?: \d | \band\ a\ (?:half|third|quarter) | \bat\ (?:most|least)\b | \bbelow\ zero )
    """,
    re.DOTALL | re.VERBOSE,
)
_ENCLOSED = re.compile(r"[|⌊⌈∞]|\\(?:lfloor|lceil|l?vert|infty)")
_NO_LETTER = r"(?:\\[a-z]++|[^a-z])"
# A formula in one unknown, but not the product 9 x 2.
_UNSOLVED = re.compile(rf"(?=.*\d)(?!.*\d ?x ?\$?\d){_NO_LETTER}*+([xyz])(?:{_NO_LETTER}|\1)*+")


def is_in_formula(text: str, start: int, end: int) -> bool:
    """Whether the number at `text[start:end]` is an operand, so that the value of the whole is another."""
    before, after = text[max(0, start - _REACH) : start], text[end : end + _REACH]
    return bool(_BEFORE.search(before) or _AFTER.match(after))


def sides_of(formula: str) -> list[str]:
    """Split an equation into its sides. An inequality, an unsolved equation or several have none."""
    formula = _LABEL.sub("", _CALL.sub("", formula))  # The 3 of f(3) = 10, or of day 3 = 10, is no side.
    sides = _EQUALS.split(formula)
    if len(sides) == 2 and _UNSOLVED.fullmatch(sides[0]):
        return []
    return [] if _NO_VALUE.search(formula) or (len(sides) > 1 and _SEVERAL.search(formula)) else sides


def is_whole_value(side: str, start: int, end: int) -> bool:
    """Whether the rest of a side leaves the number at `side[start:end]` alone, as `cm^2` and `:00` do."""
    rest = _UNIT_POWER.sub("", without_conditions(side[end:]).removeprefix(":00"))
    leads_up = _LEADS_UP.search(side, max(0, start - _REACH), start)
    return not (leads_up or _GOES_ON.match(rest) or _ENCLOSED.search(side))
