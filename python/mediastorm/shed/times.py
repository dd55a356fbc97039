"""Times as people and programs write them -> seconds since 1970. A time with no zone is taken as UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from mediastorm.errors import InputError

# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(?:\d{4}|\d{2})(?!\d)")
_NOTHING = datetime(1970, 1, 1)


class AmbiguousDateError(InputError):
    """A date may have its day or its month first."""


def seconds_of_number(number: float) -> float:
    seconds = number / 1000 if abs(number) >= _MILLISECONDS_FROM else number
    if not abs(seconds) < _MILLISECONDS_FROM:
        raise InputError(f"{number} is not a time; give seconds or milliseconds since 1970")
    return seconds


def seconds_of_date(text: str, order: str = "") -> float:
    """`order` is "day-first" or "month-first". Without it, a date that could be either is refused."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse(text, order)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def date_order(texts: Iterable[str]) -> str:
    """The order that the first telling date shows, or "" if none does."""
    return next(filter(None, map(_order_shown, texts)), "")


def as_date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def _order_shown(text: str) -> str:
    if not (match := _DAY_AND_MONTH.search(text)):
        return ""
    if int(match[3]) > 12:
        return "month-first"
    return "day-first" if int(match[1]) > 12 or match[2] == "." else ""


def _parse(text: str, order: str) -> datetime:
    match = _DAY_AND_MONTH.search(text)
    shown = _order_shown(text)
    if match and int(match[1]) != int(match[3]) and not (order or shown):
        raise AmbiguousDateError(
            f'{text!r} may have its day or its month first; set dates to "day-first" or "month-first", '
            "or write it as 2024-01-31"
        )
    if order and shown and order != shown and match and max(int(match[1]), int(match[3])) > 12:
        raise InputError(f"{text!r} is not {order}, as the other dates are; write them all alike")
    try:
        day_first = bool(match) and (order or shown) == "day-first"
        return parser.parse(text, default=_NOTHING, dayfirst=day_first, tzinfos=_zone)
    except (ValueError, ArithmeticError):
        raise InputError(f"{text!r:.80} is not a time; write it as 2024-01-31 14:05:00, or as seconds") from None


def _zone(name: str | None, offset: int | None) -> tzinfo:
    if name and offset is None:
        raise ValueError("the name of a zone does not fix its offset")
    return timezone(timedelta(seconds=offset or 0))
