"""Filters on tags that read like SQL: `site = 'a' AND year >= 2020`.

A test is true, false or unknown. It is unknown where the tag is missing or holds another kind of value (text, number,
boolean) than it is compared with. NOT keeps it unknown, and a record matches only where the whole filter is true.
The bare name `id` is the record's id. In quotes it is a tag like any other.
"""

import difflib
import functools
import itertools
import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_FILTER_CHARACTERS, MAX_FILTER_NESTING, MAX_TAG_NAME_BYTES
from mediastorm.records.arrays import from_utf8, to_numpy, valid

if TYPE_CHECKING:
    import lark

Value = str | int | float | bool
Census = dict[str, list[str]]  # the kinds of value that live records hold in each of some tags

# In this order, AND is the minimum, OR the maximum and NOT the negation.
_FALSE, _UNKNOWN, _TRUE = -1, 0, 1
_KINDS = {str: "text", int: "number", float: "number", bool: "boolean"}
_PARSE_ROWS = 16_384
_ID = ""  # the record's id, under a name that no tag can have
_ID_TESTS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_WRITTEN = {"text": "text in single quotes", "number": "a number, without quotes", "boolean": "TRUE or FALSE"}
_NAMES_SHOWN = 8
_NAMES_COMPARED = 2000

_GRAMMAR = r"""
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term                             -> negate
    | "(" any ")"                            -> group
    | name OPERATOR value                    -> compare
    | name [NOT] _IN "(" value ("," value)* ")" -> among
    | name [NOT] _BETWEEN value _AND value   -> between
    | name _IS [NOT] _NULL                   -> missing
name: NAME | QUOTED_NAME
value: TEXT | NUMBER | BOOLEAN

_OR.2: /or(?![\w.-])/i
_AND.2: /and(?![\w.-])|and(?=-?\.?\d)/i
_NOT.2: /not(?![\w.-])/i
NOT.2: /not\b/i
_IN.2: /in\b/i
_IS.2: /is\b/i
_NULL.2: /null\b/i
_BETWEEN.2: /between\b/i
BOOLEAN.2: /(true|false)\b/i
OPERATOR: /<=|>=|<>|!=|==|=|<|>/
NAME: /[^\W\d][\w.-]*/
QUOTED_NAME: /"(?:[^"]|"")+"/ | /`[^`]+`/
TEXT: /'(?:[^']|'')*'/
NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.])/
%ignore /\s+/
"""

# What to say of the first of these tokens that the parser would have taken.
_ADVICE = {
    "TEXT": "a value: text in single quotes ('a'), a number, TRUE or FALSE. For a missing tag, write IS NULL",
    "OPERATOR": 'one of =, !=, <, <=, >, >=, IN, BETWEEN and IS NULL. Put a name with spaces in double quotes ("a b")',
    "NAME": 'the name of a tag. Put a name that is not a plain word in double quotes ("a b")',
    "_NULL": "NULL or NOT NULL",
    "_IN": "IN or BETWEEN",
    "LPAR": "a list in round brackets, such as ('a', 'b')",
    "COMMA": "a comma or )",
    "RPAR": "AND, OR or )",
    "_OR": "AND, OR or the end of the filter",
    "_AND": "AND",
}


class _Column:
    """One tag: which sets of tags have it, and which of its distinct values each holds."""

    def __init__(self) -> None:
        self.rows = array("i")
        self.codes = array("i")
        self.values: dict[Value | tuple[bool], int] = {}  # a boolean is boxed, because True == 1

    @functools.cached_property
    def ordered(self) -> dict[str, tuple[list[Any], np.ndarray]]:
        """For each kind, its values in order and their codes. Python compares integers with floats exactly."""
        kinds = defaultdict(list)
        for value in self.values:
            kinds[_KINDS.get(type(value), "boolean")].append(value)
        for values in kinds.values():
            values.sort()
        return {kind: (values, np.array([self.values[v] for v in values])) for kind, values in kinds.items()}

    def verdicts(self, operator: str, operands: tuple[Value, ...]) -> np.ndarray:
        """The test's outcome for each code. Operands are of one kind, and only `=` takes several."""
        verdicts = np.full(len(self.values), _UNKNOWN, np.int8)
        if _KINDS[type(operands[0])] in self.ordered:
            values, codes = self.ordered[_KINDS[type(operands[0])]]
            verdicts[codes] = _FALSE
            for operand in operands:
                key = (operand,) if isinstance(operand, bool) else operand
                low, high = bisect_left(values, key), bisect_right(values, key)
                spans = {"=": (low, high), "<": (0, low), "<=": (0, high), ">": (high, None), ">=": (low, None)}
                verdicts[codes[slice(*spans[operator])]] = _TRUE
        return verdicts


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
                for name, value in orjson.loads(text).items():
                    column = columns[name]
                    key = (value,) if type(value) is bool else value
                    column.rows.append(row)
                    column.codes.append(column.values.setdefault(key, len(column.values)))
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

    def kinds(self, name: str, live: np.ndarray) -> list[str]:
        """The kinds of value that the live records hold in this tag."""
        sets, count, columns = self._parsed
        if not (column := columns.get(name)):
            return []
        live_sets, held = np.zeros(count, bool), np.zeros(len(column.values), bool)
        live_sets[sets[live]] = True
        held[np.frombuffer(column.codes, np.intc)[live_sets[np.frombuffer(column.rows, np.intc)]]] = True
        return [kind for kind, (_, codes) in column.ordered.items() if held[codes].any()]

    def _test_records(self, name: str, operator: str, operands: tuple[Value, ...]) -> np.ndarray:
        if name != _ID:
            return self._test(name, operator, operands).take(self._parsed[0])
        if operator == "null":
            return np.full(len(self), _FALSE, np.int8)
        ids = self._ids.view(pa.binary())
        texts = from_utf8([str(text).encode(errors="surrogatepass") for text in operands]).view(pa.binary())
        passed = pc.is_in(ids, texts) if operator == "=" else pc.call_function(_ID_TESTS[operator], [ids, texts[0]])
        return np.where(to_numpy(passed), np.int8(_TRUE), np.int8(_FALSE))

    def _test(self, name: str, operator: str, operands: tuple[Value, ...]) -> np.ndarray:
        """The outcome for each set of tags."""
        _, count, columns = self._parsed
        outcome = np.full(count, _TRUE if operator == "null" else _UNKNOWN, np.int8)
        if name in columns:
            column = columns[name]
            rows, codes = np.frombuffer(column.rows, np.intc), np.frombuffer(column.codes, np.intc)
            outcome[rows] = _FALSE if operator == "null" else column.verdicts(operator, operands).take(codes)
        return outcome


@dataclass(frozen=True)
class _Condition:
    operator: str  # "and", "or" or "not" over `parts`, else a test of the tag `name`
    parts: tuple["_Condition", ...] = ()
    name: str = ""
    operands: tuple[Value, ...] = ()
    nesting: int = 0

    def tests(self) -> Iterator["_Condition"]:
        return (test for part in self.parts for test in part.tests()) if self.parts else iter([self])

    def needs(self) -> list[tuple[str, set[str]]]:
        """Each tag that is compared, with the kinds of which it must hold one. Tests joined by OR pool theirs."""
        if not self.parts:
            return [(self.name, {_KINDS[type(self.operands[0])]})] if self.operands and self.name != _ID else []
        needs = [need for part in self.parts for need in part.needs()]
        if self.operator != "or":
            return needs
        pooled: dict[str, set[str]] = defaultdict(set)
        for name, kinds in needs:
            pooled[name] |= kinds
        return list(pooled.items())

    def outcome(self, test: Callable[[str, str, tuple[Value, ...]], np.ndarray]) -> np.ndarray:
        if not self.parts:
            return test(self.name, self.operator, self.operands)
        outcomes = (part.outcome(test) for part in self.parts)
        if self.operator == "not":
            return -next(outcomes)
        return functools.reduce(np.minimum if self.operator == "and" else np.maximum, outcomes)


@dataclass(frozen=True)
class Filter:
    text: str
    _root: _Condition = field(compare=False, repr=False)

    def matches(self, columns: TagColumns) -> np.ndarray:
        """Whether the filter is true, for each record."""
        if self._tests_id:
            return self._root.outcome(columns._test_records) == _TRUE
        return (self._root.outcome(columns._test) == _TRUE).take(columns._parsed[0])

    def census(self, kinds: Callable[[str], list[str]], names: Callable[[], Iterable[str]]) -> Census:
        """What `check` must know of some records. The censuses of a collection's parts add up to its own."""
        found = {name: held for name, _ in self._needs if (held := kinds(name))}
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
        for name, kinds_asked in self._needs:
            if name in held and not held[name] & kinds_asked:
                asked, there = (" or ".join(map(_one_of, sorted(some))) for some in (kinds_asked, held[name]))
                raise UsageError(
                    f"the filter compares {_spelt(name)} with {asked}, but that tag is {there} wherever a record has "
                    f"it; write {' or '.join(_WRITTEN[kind] for kind in sorted(held[name]))}"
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
    def _tests_id(self) -> bool:
        return any(test.name == _ID for test in self._root.tests())


def _nearest(name: str, names: list[str]) -> list[str]:
    lowered = {other.lower(): other for other in names}
    return [lowered[near] for near in difflib.get_close_matches(name.lower()[:MAX_TAG_NAME_BYTES], lowered)]


def _spelt(name: str) -> str:
    """As a filter would name the tag."""
    text = name.encode(errors="backslashreplace").decode()[:MAX_TAG_NAME_BYTES]
    return text if text.isidentifier() and text != "id" else '"' + text.replace('"', '""') + '"'


def _one_of(kind: str) -> str:
    return kind if kind == "text" else f"a {kind}"


class _Builder:
    """Lark calls the method of a rule's name as it reduces that rule, so nothing recurses before nesting is checked."""

    def any(self, parts: list[_Condition]) -> _Condition:
        return _join("or", parts)

    def all(self, parts: list[_Condition]) -> _Condition:
        return _join("and", parts)

    def negate(self, parts: list[_Condition]) -> _Condition:
        return _join("not", parts, deeper=1)

    def group(self, parts: list[_Condition]) -> _Condition:
        return _join("and", parts, deeper=1)

    def compare(self, parts: list[Any]) -> _Condition:
        name, operator, value = parts
        test = _comparison(name, str(operator) if operator in ("<", "<=", ">", ">=") else "=", value)
        return _negated(test, operator in ("!=", "<>"))

    def among(self, parts: list[Any]) -> _Condition:
        name, negated, *values = parts
        kinds = defaultdict(list)
        for value in values:
            kinds[_KINDS[type(value)]].append(value)
        return _negated(_join("or", [_comparison(name, "=", *same) for same in kinds.values()]), negated)

    def between(self, parts: list[Any]) -> _Condition:
        name, negated, low, high = parts
        ends = [_comparison(name, ">=", low), _comparison(name, "<=", high)]
        return _negated(_join("and", ends), negated)

    def missing(self, parts: list[Any]) -> _Condition:
        return _negated(_Condition("null", name=parts[0]), parts[1])

    def name(self, tokens: list["lark.Token"]) -> str:
        if tokens[0].type != "NAME":
            return _unquote(tokens[0])
        return _ID if tokens[0] == "id" else str(tokens[0])

    def value(self, tokens: list["lark.Token"]) -> Value:
        token = tokens[0]
        if token.type == "TEXT":
            return _unquote(token)
        if token.type == "BOOLEAN":
            return token.lower() == "true"
        if len(token) > 400 or math.isinf(float(token)):
            raise UsageError(f"the filter has too large a number at character {(token.start_pos or 0) + 1}")
        return int(token) if token.lstrip("+-").isdigit() else float(token)


def _comparison(name: str, operator: str, *operands: Value) -> _Condition:
    # An id that was given as a whole number is stored as its digits, which keep equality but not order.
    if name == _ID and not all(type(one) is str or (type(one) is int and operator == "=") for one in operands):
        raise UsageError(
            f"the filter compares id with {_one_of(_KINDS[type(operands[0])])}, but ids are text, and sort as text; "
            'write text in single quotes. A tag named id is written "id"'
        )
    return _Condition(operator, name=name, operands=operands)


def _unquote(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def _negated(node: _Condition, negated: object) -> _Condition:
    return _join("not", [node]) if negated else node


def _join(operator: str, parts: list[_Condition], deeper: int = 0) -> _Condition:
    nesting = max(part.nesting for part in parts) + deeper
    if nesting > MAX_FILTER_NESTING:
        raise UsageError(f"the filter nests brackets and NOT more than {MAX_FILTER_NESTING} deep; flatten it")
    return _Condition(operator, tuple(parts), nesting=nesting)


@functools.cache
def _parser() -> "lark.Lark":
    import lark

    builder: Any = _Builder()
    return lark.Lark(_GRAMMAR, start="any", parser="lalr", transformer=builder)


@functools.lru_cache(maxsize=256)
def parse_where(text: str) -> Filter:
    if len(text) > MAX_FILTER_CHARACTERS:
        raise UsageError(f"the filter has {len(text)} characters; the limit is {MAX_FILTER_CHARACTERS}")
    import lark

    try:
        return Filter(text, _parser().parse(text))  # type: ignore[arg-type]
    except lark.UnexpectedToken as error:
        position = len(text) if error.token.type == "$END" else error.token.start_pos
        raise _misread(text, position, error.accepts or error.expected) from None
    except lark.UnexpectedCharacters as error:
        raise _misread(text, error.pos_in_stream or 0, error.interactive_parser.accepts()) from None


def _misread(text: str, position: int, expected: set[str]) -> UsageError:
    rest = text[position:]
    advice = next((advice for token, advice in _ADVICE.items() if token in expected), "the end of the filter")
    if "TEXT" in expected and rest.startswith("'"):
        advice = "a closing quote for this text. Write '' for a quote inside text"
    found = f"has {rest[:20]!r} at" if rest else "ends before"
    return UsageError(f"the filter {found} character {position + 1}, where it needs {advice}")
