"""Parse a filter into tests that are joined by AND, OR and NOT."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_FILTER_CHARACTERS, MAX_FILTER_NESTING
from mediastorm.records.tag_columns import ID, KINDS, Test, Value
from mediastorm.records.times import Ambiguous, microseconds_of

if TYPE_CHECKING:
    import lark

CLEAR_DATE = "2024-01-31 or 2024-01-31T14:05:00+01:00"

_NO_TEST = Test(ID, "")

_GRAMMAR = r"""
?any: all (_OR all)*
?all: term (_AND term)*
?term: _NOT term                             -> negate
    | "(" any ")"                            -> group
    | name OPERATOR value                    -> compare
    | name [NOT] _IN "(" value ("," value)* ")" -> among
    | name [NOT] _BETWEEN value _AND value   -> between
    | name _IS [NOT] _NULL                   -> missing
    | name [NOT] _STARTS _WITH TEXT          -> starts
    | name [NOT] _CONTAINS TEXT              -> contains
    | name _HAS (ANY | ALL) "(" value ("," value)* ")" -> has
    | element [NOT] _IN name                 -> member
element: TEXT | NUMBER
name: NAME | QUOTED_NAME
value: TEXT | NUMBER | BOOLEAN

_OR.2: /or(?![\w.-])/i
_AND.2: /and(?![\w.-])|and(?=-?\.?\d)/i
_NOT.2: /not(?![\w.-])/i
NOT.2: /not\b/i
_IN.2: /in\b/i
_IS.2: /is\b/i
_STARTS.2: /starts\b/i
_CONTAINS.2: /contains\b/i
_WITH.2: /with\b/i
_HAS.2: /has\b/i
ANY.2: /any\b/i
ALL.2: /all\b/i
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
    "NAME": 'the name of a tag. Put a name that is not a plain word in double quotes ("a b")',
    "BOOLEAN": "a value: text in single quotes ('a'), a number, TRUE or FALSE. For a missing tag, write IS NULL",
    "TEXT": "text in single quotes ('a')",
    "OPERATOR": (
        "one of =, !=, <, <=, >, >=, IN, BETWEEN, STARTS WITH, CONTAINS, HAS ANY, HAS ALL and IS NULL. "
        'Put a name with spaces in double quotes ("a b")'
    ),
    "_NULL": "NULL or NOT NULL",
    "_BETWEEN": "IN, BETWEEN, STARTS WITH or CONTAINS",
    "_IN": "IN and the name of a list. In any other test, the tag comes first",
    "_WITH": "WITH",
    "ANY": "ANY or ALL",
    "LPAR": "a list in round brackets, such as ('a', 'b')",
    "COMMA": "a comma or )",
    "RPAR": "AND, OR or )",
    "_OR": "AND, OR or the end of the filter",
    "_AND": "AND",
}


@dataclass(frozen=True)
class Condition:
    operator: str = ""  # "and", "or" or "not" over `parts`, else it is a `test`
    parts: tuple["Condition", ...] = ()
    test: Test = _NO_TEST
    nesting: int = 0

    def tests(self) -> Iterator[Test]:
        return (test for part in self.parts for test in part.tests()) if self.parts else iter([self.test])

    def needs(self) -> list[tuple[str, set[str]]]:
        """Each tag that is compared, with the kinds of which it must hold one. Tests joined by OR pool theirs."""
        if not self.parts:
            return [(self.test.name, {self.test.kind})] if self.test.kind and self.test.name != ID else []
        needs = [need for part in self.parts for need in part.needs()]
        if self.operator != "or":
            return needs
        pooled: dict[str, set[str]] = defaultdict(set)
        for name, kinds in needs:
            pooled[name] |= kinds
        return list(pooled.items())

    def outcome(self, test: Callable[[Test], np.ndarray]) -> np.ndarray:
        if not self.parts:
            return test(self.test)
        outcomes = (part.outcome(test) for part in self.parts)
        if self.operator == "not":
            return -next(outcomes)
        return functools.reduce(np.minimum if self.operator == "and" else np.maximum, outcomes)


class _Builder:
    """Lark calls the method of a rule's name as it reduces that rule, so nothing recurses before nesting is checked."""

    def any(self, parts: list[Condition]) -> Condition:
        return _join("or", parts)

    def all(self, parts: list[Condition]) -> Condition:
        return _join("and", parts)

    def negate(self, parts: list[Condition]) -> Condition:
        return _join("not", parts, deeper=1)

    def group(self, parts: list[Condition]) -> Condition:
        return _join("and", parts, deeper=1)

    def compare(self, parts: list[Any]) -> Condition:
        name, operator, value = parts
        test = _comparison(name, str(operator) if operator in ("<", "<=", ">", ">=") else "=", value)
        return _negated(test, operator in ("!=", "<>"))

    def among(self, parts: list[Any]) -> Condition:
        name, negated, *values = parts
        kinds = defaultdict(list)
        for value in values:
            kinds[_kind(name, value)].append(value)
        return _negated(_join("or", [_comparison(name, "=", *same) for same in kinds.values()]), negated)

    def has(self, parts: list[Any]) -> Condition:
        name, how, *values = parts
        if how.type == "ANY":
            return self.among([name, None, *values])
        return _join("and", [_comparison(name, "=", value) for value in values])

    def member(self, parts: list[Any]) -> Condition:
        return self.among(parts[::-1])

    def between(self, parts: list[Any]) -> Condition:
        name, negated, low, high = parts
        if _kind(name, low) == _kind(name, high):
            return _negated(_comparison(name, "between", low, high), negated)
        return _negated(_join("and", [_comparison(name, ">=", low), _comparison(name, "<=", high)]), negated)

    def starts(self, parts: list[Any]) -> Condition:
        return _negated(Condition(test=Test(parts[0], "starts", (_unquote(parts[2]),), "text")), parts[1])

    def contains(self, parts: list[Any]) -> Condition:
        return _negated(Condition(test=Test(parts[0], "contains", (_unquote(parts[2]),), "text")), parts[1])

    def missing(self, parts: list[Any]) -> Condition:
        return _negated(Condition(test=Test(parts[0], "null")), parts[1])

    def element(self, tokens: list["lark.Token"]) -> Value:
        return self.value(tokens)

    def name(self, tokens: list["lark.Token"]) -> str:
        if tokens[0].type != "NAME":
            return _unquote(tokens[0])
        return ID if tokens[0] == "id" else str(tokens[0])

    def value(self, tokens: list["lark.Token"]) -> Value:
        token = tokens[0]
        if token.type == "TEXT":
            return _unquote(token)
        if token.type == "BOOLEAN":
            return token.lower() == "true"
        if len(token) > 400 or math.isinf(float(token)):
            raise UsageError(f"the filter has too large a number at character {(token.start_pos or 0) + 1}")
        return int(token) if token.lstrip("+-").isdigit() else float(token)


def _comparison(name: str, operator: str, *operands: Value) -> Condition:
    # An id that was given as a whole number is stored as its digits, which keep equality but not order.
    if name == ID and not all(type(one) is str or (type(one) is int and operator == "=") for one in operands):
        raise UsageError(
            f"the filter compares id with a {KINDS[type(operands[0])]}, but ids are text, and sort as text; "
            'write text in single quotes. A tag named id is written "id"'
        )
    if (kind := _kind(name, operands[0])) == "time":
        operands = tuple(moment for one in operands if isinstance(moment := microseconds_of(one), int))
    elif operator != "=" and name != ID and (doubt := next(filter(None, map(ambiguity, operands)), None)):
        raise UsageError(doubt)
    return Condition(test=Test(name, operator, operands, kind))


def _kind(name: str, value: Value) -> str:
    is_time = name != ID and type(value) is str and type(microseconds_of(value)) is int
    return "time" if is_time else KINDS[type(value)]


def ambiguity(value: Value) -> str | None:
    """What to say of text that is a date with two readings. One such as 1.2.24 is more likely no date."""
    if isinstance(value, str) and re.search(r"\d{4}|/", value) and isinstance(why := microseconds_of(value), Ambiguous):
        return f"the filter has the date {value!r}, which {why.cause}; write it as {CLEAR_DATE}"
    return None


def _unquote(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def _negated(node: Condition, negated: object) -> Condition:
    return _join("not", [node]) if negated else node


def _join(operator: str, parts: list[Condition], deeper: int = 0) -> Condition:
    nesting = max(part.nesting for part in parts) + deeper
    if nesting > MAX_FILTER_NESTING:
        raise UsageError(f"the filter nests brackets and NOT more than {MAX_FILTER_NESTING} deep; flatten it")
    return Condition(operator, tuple(parts), nesting=nesting)


@functools.cache
def _parser() -> "lark.Lark":
    import lark

    builder: Any = _Builder()
    return lark.Lark(_GRAMMAR, start="any", parser="lalr", transformer=builder)


def parse(text: str) -> Condition:
    if len(text) > MAX_FILTER_CHARACTERS:
        raise UsageError(f"the filter has {len(text)} characters; the limit is {MAX_FILTER_CHARACTERS}")
    import lark

    try:
        return _parser().parse(text)  # type: ignore[return-value]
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
