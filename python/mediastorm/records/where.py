"""Filters on tags that read like SQL: `site = 'a' AND year >= 2020`.

A test is true, false or unknown. It is unknown where the tag is missing or holds another kind of value (text, number,
boolean, time) than it is compared with. NOT keeps it unknown, and a record matches only where the filter is true.
The bare name `id` is the record's id. In quotes it is a tag like any other.
"""

import difflib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_TAG_NAME_BYTES
from mediastorm.records.tag_columns import AMBIGUOUS, ID, TRUE, TagColumns, Test
from mediastorm.records.where_syntax import CLEAR_DATE, Condition, ambiguity, parse

Census = dict[str, list[str]]  # the kinds of value that live records hold in each of some tags

_WRITTEN = {
    "text": "text in single quotes",
    "number": "a number, without quotes",
    "boolean": "TRUE or FALSE",
    "object": "the path to one of its values, as in a.b",
}
_NAMES_SHOWN = 8
_NAMES_COMPARED = 2000


@dataclass(frozen=True)
class Filter:
    text: str
    _root: Condition = field(compare=False, repr=False)

    def matches(self, columns: TagColumns) -> np.ndarray:
        """Whether the filter is true, for each record."""
        if self._tests_id:
            return self._root.outcome(columns.test_records) == TRUE
        return columns.by_record(self._root.outcome(columns.test_sets) == TRUE)

    @property
    def only_test(self) -> Test | None:
        root = self._root
        while root.operator in ("and", "or") and len(root.parts) == 1:
            root = root.parts[0]
        return None if root.parts else root.test

    @functools.cached_property
    def equalities(self) -> list[Test]:
        """Tests for equal values that every match passes, by which an index of the tag can find all matches."""
        found, parts = [], [self._root]
        while parts:
            part = parts.pop()
            if part.operator == "and" or (part.operator == "or" and len(part.parts) == 1):
                parts += reversed(part.parts)
            elif not part.parts and part.test.operator == "=" and part.test.kind != "time" and part.test.name != ID:
                found.append(part.test)
        return found

    def census(self, kinds: Callable[..., list[str]], names: Callable[[], Iterable[str]]) -> Census:
        """What `check` must know of some records. The censuses of a collection's parts add up to its own."""
        found = {name: held for name, _ in self._needs if (held := kinds(name))}
        for name in found.keys() & self._dates.keys():
            found[name] = found[name] + kinds(name, True)
        if missing := self._missing(found):
            others = list(itertools.islice(names(), _NAMES_COMPARED))
            near = [other for name in missing[:_NAMES_SHOWN] for other in _nearest(name, others)]
            found |= {name: held for name in [*near, *others[:_NAMES_SHOWN]] if (held := kinds(name))}
        return found

    def check(self, *censuses: Census) -> None:
        """Refuse a test that is unknown for every record, since its answer would pass for "no match"."""
        held: dict[str, set[str]] = defaultdict(set)
        for name, kinds in (item for census in censuses for item in census.items()):
            held[name].update(kinds)
        if missing := self._missing(held):
            name, names = missing[0], sorted(held)
            advice = f"the tags include {', '.join(map(_spelt, names[:_NAMES_SHOWN]))}" if names else "none has any tag"
            if name.lower() == "id":
                advice = "for the record's id, write id in small letters and without quotes"
            elif near := _nearest(name, names):
                advice = f"did you mean {_spelt(near[0])}?"
            guard = f"If it may be absent, write ({_spelt(name)} IS NOT NULL AND ...)"
            stop = "" if advice.endswith("?") else "."
            raise UsageError(f"the filter tests {_spelt(name)}, but no record has such a tag; {advice}{stop} {guard}")
        for name, doubt in self._dates.items():
            unclear = min((kind for kind in held.get(name, ()) if kind.startswith(AMBIGUOUS)), default=None)
            if doubt and not unclear and "time" in held.get(name, ()):
                raise UsageError(doubt)
            if unclear and not doubt:
                raise UsageError(
                    f"the filter compares {_spelt(name)} with a time, but a record has {unclear[len(AMBIGUOUS) :]}; "
                    f"add such records again with dates like {CLEAR_DATE}, and in a large collection then `purge`"
                )
        for name, kinds_asked in self._needs:
            if (own := held.get(name, set()) & _WRITTEN.keys()) and not held[name] & {*kinds_asked, "empty list"}:
                asked, there = (" or ".join(map(_one_of, sorted(some))) for some in (kinds_asked, own))
                advice = " or ".join(_WRITTEN[kind] for kind in sorted(own))
                if "time" in kinds_asked and "text" in own:
                    there, advice = "other text", "STARTS WITH to compare it as text"
                raise UsageError(
                    f"the filter compares {_spelt(name)} with {asked}, but that tag is {there} wherever a record has "
                    f"it; write {advice}"
                )

    def _missing(self, held: dict[str, Any]) -> list[str]:
        return [name for name, _ in self._needs if name not in held and name not in self._optional]

    @functools.cached_property
    def _needs(self) -> list[tuple[str, set[str]]]:
        return self._root.needs()

    @functools.cached_property
    def _optional(self) -> set[str]:
        """Whoever tests a tag for NULL knows that it may be absent."""
        return {test.name for test in self._root.tests() if test.operator == "null"}

    @functools.cached_property
    def _dates(self) -> dict[str, str | None]:
        """The tags that are compared with a date. If that is ambiguous, it is compared as text, and this says why."""
        tests = [test for test in self._root.tests() if test.operator not in ("starts", "contains") and test.name != ID]
        doubts = {test.name: doubt for test in tests for one in test.operands if (doubt := ambiguity(one))}
        return doubts | dict.fromkeys(test.name for test in tests if test.kind == "time")

    @functools.cached_property
    def _tests_id(self) -> bool:
        return any(test.name == ID for test in self._root.tests())


def _nearest(name: str, names: list[str]) -> list[str]:
    lowered = {other.lower(): other for other in names}
    return [lowered[near] for near in difflib.get_close_matches(name.lower()[:MAX_TAG_NAME_BYTES], lowered)]


def _spelt(name: str) -> str:
    """As a filter would name the tag."""
    text = name.encode(errors="backslashreplace").decode()[:MAX_TAG_NAME_BYTES]
    return (
        text
        if text.replace(".", "_").isidentifier() and text[0] != "." and text != "id"
        else '"' + text.replace('"', '""') + '"'
    )


def _one_of(kind: str) -> str:
    return kind if kind == "text" else "an object" if kind == "object" else f"a {kind}"


@functools.lru_cache(maxsize=256)
def parse_where(text: str) -> Filter:
    return Filter(text, parse(text))
