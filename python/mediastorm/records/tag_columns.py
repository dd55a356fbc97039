"""Records' tags in columns, which a filter's tests are answered from.

A nested value is in the column of its dotted path, and a list gives a column each of its elements.
"""

import functools
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mediastorm.records.arrays import from_utf8, to_numpy, valid
from mediastorm.records.times import Ambiguous, microseconds_of

Value = str | int | float | bool

# In this order, AND is the minimum, OR the maximum and NOT the negation.
FALSE, UNKNOWN, TRUE = -1, 0, 1
KINDS = {str: "text", int: "number", float: "number", bool: "boolean"}
ID = ""  # the record's id, under a name that no tag can have
AMBIGUOUS = "ambiguous: "  # begins the kind of a date that has two readings, and goes on with an example

_OBJECT, _EMPTY_LIST = frozenset(["object"]), frozenset(["empty list"])  # values that stand for those, by their kind
_PARSE_ROWS = 16_384
_ID_TESTS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


class Test(NamedTuple):
    """Operands are of one `kind`. Only = takes any number, and between two."""

    name: str
    operator: str
    operands: tuple[Value, ...] = ()
    kind: str = ""


class _Column:
    """One tag: which sets of tags have it, and which of its distinct values each holds."""

    def __init__(self) -> None:
        self.rows = array("i")
        self.codes = array("i")
        self.values: dict[Any, int] = {}  # a boolean is boxed, because True == 1

    @functools.cached_property
    def ordered(self) -> dict[str, tuple[list[Any], np.ndarray]]:
        """For each kind, its values in order and their codes. Python compares integers with floats exactly."""
        kinds = defaultdict(list)
        for value in self.values:
            kinds[min(value) if type(value) is frozenset else KINDS.get(type(value), "boolean")].append(value)
        for values in kinds.values():
            values.sort()
        return {kind: (values, np.array([self.values[v] for v in values])) for kind, values in kinds.items()}

    @functools.cached_property
    def times(self) -> dict[str, tuple[list[Any], np.ndarray]]:
        """The same for the values that are also times, and for those that are ambiguous as such."""
        kinds, examples = defaultdict(list), dict[Ambiguous, str]()
        for value, code in self.values.items():
            if isinstance(moment := microseconds_of(value), Ambiguous):
                kinds[examples.setdefault(moment, f"{AMBIGUOUS}{value!r}, which {moment.cause}")].append((0, code))
            elif moment is not None:
                kinds["time"].append((moment, code))
        for pairs in kinds.values():
            pairs.sort()
        return {kind: ([one for one, _ in own], np.array([code for _, code in own])) for kind, own in kinds.items()}

    def verdicts(self, test: Test) -> np.ndarray:
        """The test's outcome for each code."""
        verdicts = np.full(len(self.values), UNKNOWN, np.int8)
        for kind in ("empty list", "text")[: 1 + (test.kind == "time" and test.operator == "=")]:
            if kind in self.ordered:
                verdicts[self.ordered[kind][1]] = FALSE
        if held := (self.times if test.kind == "time" else self.ordered).get(test.kind):
            verdicts[held[1]] = FALSE
            for span in _spans(held[0], test):
                verdicts[held[1][span]] = TRUE
        return verdicts


def _spans(values: list[Any], test: Test) -> Iterator[slice]:
    keys: list[Any] = [(one,) if isinstance(one, bool) else one for one in test.operands]
    if test.operator == "between":
        yield slice(bisect_left(values, keys[0]), bisect_right(values, keys[1]))
    elif test.operator == "contains":
        held = _contain(from_utf8([one.encode() for one in values]), keys[0])
        yield from (slice(at, at + 1) for at in np.flatnonzero(to_numpy(held)).tolist())
    elif test.operator == "starts":
        yield slice(bisect_left(values, keys[0]), bisect_right(values, keys[0], key=lambda one: one[: len(keys[0])]))
    else:
        for low, high in ((bisect_left(values, key), bisect_right(values, key)) for key in keys):
            spans = {"=": (low, high), "<": (0, low), "<=": (0, high), ">": (high, None), ">=": (low, None)}
            yield slice(*spans[test.operator])


def _contain(texts: pa.StringArray, part: str) -> pa.BooleanArray:
    return pc.match_substring(texts, part.encode(errors="replace").decode(), ignore_case=True)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is dict:
        yield name, _OBJECT
        for key, inner in value.items():
            yield from _leaves(f"{name}.{key}", inner)
    elif type(value) is list:
        for inner in value or [_EMPTY_LIST]:
            yield from _leaves(name, inner)
    else:
        yield name, (value,) if type(value) is bool else value


class TagColumns:
    """A column of JSON tags, parsed when a filter first needs it. Equal sets of tags are parsed and tested once."""

    def __init__(self, tags: pa.StringArray, ids: pa.StringArray) -> None:
        self._tags, self._ids = tags, ids

    def __len__(self) -> int:
        return len(self._tags)

    @functools.cached_property
    def _parsed(self) -> tuple[np.ndarray, int, dict[str, _Column]]:
        """Each record's set of tags, the number of sets, and the columns. The last set is the empty one."""
        coded = self._tags.dictionary_encode()
        if isinstance(coded, pa.ChunkedArray):
            coded = coded.combine_chunks()
        distinct = coded.dictionary
        columns: dict[str, _Column] = defaultdict(_Column)
        for start in range(0, len(distinct), _PARSE_ROWS):
            for row, text in enumerate(distinct.slice(start, _PARSE_ROWS).to_pylist(), start):
                for tag in orjson.loads(text).items():
                    for name, value in (tag,) if type(tag[1]) in (str, int) else _leaves(*tag):
                        column = columns[name]
                        column.rows.append(row)
                        column.codes.append(column.values.setdefault(value, len(column.values)))
        sets = np.where(valid(coded.indices), to_numpy(coded.indices), len(distinct)).astype(np.int32)
        return sets, len(distinct) + 1, dict(columns)

    @property
    def nbytes(self) -> int:
        """About what it holds once parsed."""
        sets, _, columns = self._parsed
        return sets.nbytes + sum(8 * len(column.rows) + 150 * len(column.values) for column in columns.values())

    def names(self) -> Iterable[str]:
        """Those of dead records too."""
        return self._parsed[2]

    def kinds(self, name: str, live: np.ndarray, as_times: bool = False) -> list[str]:
        """The kinds of value that the live records hold in this tag."""
        if not (column := self._parsed[2].get(name)):
            return []
        held = self._tally(column, live) > 0
        return [kind for kind, own in (column.times if as_times else column.ordered).items() if held[own[1]].any()]

    def counts(self, name: str, chosen: np.ndarray) -> Iterator[tuple[Any, int]]:
        """How many of the chosen records hold each value. A boolean is boxed in a tuple."""
        if column := self._parsed[2].get(name):
            tallies = zip(column.values, self._tally(column, chosen).tolist(), strict=True)
            yield from ((value, count) for value, count in tallies if count and type(value) is not frozenset)

    def postings(self, name: str, owners: np.ndarray) -> tuple[dict[Any, int], np.ndarray, np.ndarray]:
        """Each value's code, where each code's rows begin, and those rows. `owners` has the record of each row."""
        (sets, count, _), column = self._parsed, self._parsed[2].get(name) or _Column()
        pairs = np.frombuffer(column.codes, np.intc).astype(np.int64) * count + np.frombuffer(column.rows, np.intc)
        (codes, holders), sets = np.divmod(np.unique(pairs), count), sets[owners]
        all_sizes = np.bincount(sets, minlength=count)
        sizes = all_sizes[holders]
        places = np.repeat(np.cumsum(all_sizes)[holders] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        starts = np.r_[0, np.cumsum(np.bincount(codes, sizes, len(column.values)))].astype(np.int64)
        return column.values, starts, np.argsort(sets, kind="stable")[places].astype(np.int32)

    def by_record(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes.take(self._parsed[0])

    def test_records(self, test: Test) -> np.ndarray:
        if test.name != ID:
            return self.by_record(self.test_sets(test))
        if test.operator == "null":
            return np.full(len(self), FALSE, np.int8)
        ids = self._ids.view(pa.binary())
        texts = from_utf8([str(text).encode(errors="surrogatepass") for text in test.operands]).view(pa.binary())
        if test.operator == "between":
            passed = pc.and_(pc.greater_equal(ids, texts[0]), pc.less_equal(ids, texts[1]))
        elif test.operator == "starts":
            passed = pc.starts_with(ids, texts[0].as_py())
        elif test.operator == "contains":
            passed = _contain(self._ids, str(test.operands[0]))
        elif test.operator == "=":
            passed = pc.is_in(ids, texts)
        else:
            passed = pc.call_function(_ID_TESTS[test.operator], [ids, texts[0]])
        return np.where(to_numpy(passed), np.int8(TRUE), np.int8(FALSE))

    def test_sets(self, test: Test) -> np.ndarray:
        """The outcome for each set of tags. A list passes if any element does, and fails if any other can be tested."""
        _, count, columns = self._parsed
        outcome = np.full(count, TRUE if test.operator == "null" else UNKNOWN, np.int8)
        if column := columns.get(test.name):
            rows, codes = np.frombuffer(column.rows, np.intc), np.frombuffer(column.codes, np.intc)
            if test.operator == "null":
                outcome[rows] = FALSE
            else:
                verdicts = column.verdicts(test).take(codes)
                outcome[rows[verdicts == FALSE]] = FALSE
                outcome[rows[verdicts == TRUE]] = TRUE
        return outcome

    def _tally(self, column: _Column, chosen: np.ndarray) -> np.ndarray:
        """By code. A value that a list repeats counts once."""
        sets, count, _ = self._parsed
        rows, codes = np.frombuffer(column.rows, np.intc), np.frombuffer(column.codes, np.intc)
        if (rows[1:] == rows[:-1]).any():
            rows, codes = np.divmod(np.unique(rows.astype(np.int64) * len(column.values) + codes), len(column.values))
        weights = np.bincount(sets[chosen], minlength=count)[rows]
        return np.bincount(codes, weights, len(column.values)).astype(np.int64)
