"""The moment that a tag's value or a filter's text names, if it names one. A time with no zone is in UTC."""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST = 80
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = re.compile(r"(\d{4})([-/:.])(\d\d?)\2(\d\d?)(?=$|[T ])", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?=$|[T ,])", re.ASCII)
_SPELT = re.compile(
    rf"\d{{8}}T\d{{4}}|(?:[a-z]{{3,9}},? )?(?:\d\d?(?:[a-z]{{2}}|\.)?[ -]{_MONTH}|{_MONTH} +\d\d?(?!\d)).*?\d{{4}}",
    re.ASCII | re.IGNORECASE,
)
_ZONE_IN_BRACKETS = re.compile(r"(?<=[\dZ]) ?(\[[\w/+-]+]|\([\w ]+\))$")
_NAME_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")  # which dateutil would read with POSIX's opposite sign


class Ambiguous(NamedTuple):
    cause: str


class _UnknownZoneError(ValueError):
    pass


def microseconds_of(value: object) -> int | Ambiguous | None:
    """Since 1970. A number counts seconds, or thousandths of them down to nanoseconds, whichever is after 1973."""
    if isinstance(value, str):
        return _of_text(value.strip()) if 6 <= len(value) <= _LONGEST else None
    if isinstance(value, int | float) and 1e8 <= value < 1e20:
        thousands = int(math.log10(value) - 8) // 3
        return round(value * 1000 ** (2 - thousands)) if thousands < 3 else int(value) // 1000
    return None


def _of_text(text: str) -> int | Ambiguous | None:
    if found := _YEAR_FIRST.match(text):
        year, _, month, day = found.groups()
    elif found := _YEAR_LAST.match(text):
        first, _, second, year = found.groups()
        day, month = (second, first) if int(second) > 12 else (first, second)
        if len(year) == 2:
            return Ambiguous("may have its year first or last")
        if 0 < int(day) <= 12 and int(month) not in (0, int(day)):
            return Ambiguous("may have its day or its month first")
    elif not _SPELT.match(text):
        return None
    try:
        moment = _parse(f"{year}-{month:0>2}-{day:0>2}{text[found.end() :]}" if found else text)
        return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(microseconds=1)
    except _UnknownZoneError as error:
        return Ambiguous(f"names the zone {error}, which does not fix an offset")
    except (ValueError, ArithmeticError):
        return None


def _parse(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        from dateutil import parser

    named = _ZONE_IN_BRACKETS.search(text)
    moment = parser.parse(_NAME_BEFORE_OFFSET.sub("", text[: named.start()] if named else text), tzinfos=_zone)
    if named and not moment.tzinfo:
        raise _UnknownZoneError(named[1])
    return moment


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise _UnknownZoneError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))
