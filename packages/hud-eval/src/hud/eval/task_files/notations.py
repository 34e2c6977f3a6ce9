"""Numbers and dates as people write them.

Some can be read in two ways, such as 1,234 and 01/02/2024. Each reader therefore gives a value for every
convention that fits, and the caller decides, or refuses.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c\xa0\u202f\u2009\u2019", "--+.,   '")
_NUMBERS = {
    convention: re.compile(
        rf"""(?P<sign>[-+]?) (?P<whole> \d* | (?!0)\d{{1,3}} (?P<gap>[{gap}' ]) \d{{3}} (?:(?P=gap)\d{{3}})* )
        (?:[{mark}](?P<fraction>\d+))? (?P<exponent>[eE][-+]?\d{{1,3}})?""",
        re.VERBOSE,
    )
    for convention, mark, gap in [(POINT, ".", ","), (COMMA, ",", ".")]
}
_MONTHS = "january february march april may june july august september october november december"
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_NAMED_MONTH = re.compile(r"(?:(\d\d?)\.?[- ]([a-z]{3,})\.?|([a-z]{3,})\.? (\d\d?)),?[- ](\d{4})")
_WITH_TIME = re.compile(r"(.+?),?[ t](\d\d?)(:\d\d[\d:.]*) ?([ap]m)?(z|[-+][\d:]+)?")


def number_readings(text: str) -> dict[str, Decimal]:
    """Read a number by each decimal convention that fits it."""
    readings = {}
    for convention, pattern in _NUMBERS.items():
        if match := pattern.fullmatch(text.translate(_TYPOGRAPHY)):
            whole, fraction = re.sub(r"\D", "", match["whole"]), match["fraction"] or ""
            with suppress(InvalidOperation):
                readings[convention] = Decimal(f"{match['sign']}{whole}.{fraction}{match['exponent'] or ''}")
    return readings


def moment_readings(text: str) -> dict[str, datetime]:
    """Read a date and time by each convention that fits.

    A date alone is midnight, and years need 4 digits.
    """
    text = " ".join(text.lower().split())
    clock = time()
    if match := _WITH_TIME.fullmatch(text):
        text, hour, rest, half, zone = match.groups("")
        if half and not 1 <= int(hour) <= 12:
            return {}
        hours = int(hour) % 12 + (12 if half == "pm" else 0) if half else int(hour)
        try:
            clock = time.fromisoformat(f"{hours:02}{rest}{zone.upper()}")
        except ValueError:
            return {}
    readings = {}
    for convention, parts in _date_parts(text).items():
        with suppress(ValueError):
            readings[convention] = datetime.combine(date(*map(int, parts)), clock)
    return readings


def _date_parts(text: str) -> dict[str, tuple[str, str, str]]:
    if match := _YEAR_LAST.fullmatch(text):
        first, _, second, year = match.groups()
        return {DAY_FIRST: (year, second, first), MONTH_FIRST: (year, first, second)}
    if match := _YEAR_FIRST.fullmatch(text):
        return dict.fromkeys([DAY_FIRST, MONTH_FIRST], (match[1], match[3], match[4]))
    if match := _NAMED_MONTH.fullmatch(text):
        for number, month in enumerate(_MONTHS.split(), 1):
            if month.startswith(match[2] or match[3]):
                return dict.fromkeys([DAY_FIRST, MONTH_FIRST], (match[5], str(number), match[1] or match[4]))
    return {}
