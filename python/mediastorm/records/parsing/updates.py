"""Check a record that is an update: it has `update`, or a `where` in place of its id, and no content of its own."""

from collections.abc import Mapping
from typing import Any

from mediastorm.errors import InputError, UsageError
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.records.spec import Spec
from mediastorm.records.updates import Change
from mediastorm.records.where import parse_where

UPDATE_FIELDS = frozenset(["update", "where"])


def is_update(record: Mapping[Any, Any], spec: Spec | None) -> bool:
    """A record that has a vector, or a text to embed, may have tags of these names."""
    found = fields.find_fields(tuple(record))
    content = [found.get("vector"), found.get("vectors")]
    if spec and spec.of_texts:
        content.append(fields.text_name(name for name in record if isinstance(name, str)))
    if any(name and record[name] is not None for name in content):
        return False
    if fields.is_missing(record.get(found.get("id"))):
        return not fields.is_missing(record.get("where")) or not fields.is_missing(record.get("update"))
    return not fields.is_missing(record.get("update")) and not fields.check_delete(record.get(found.get("delete")))


def check_update(record: Mapping[Any, Any], spec: Spec) -> tuple[bytes, Change]:
    """Its id, which is empty if it has a filter, and what it does."""
    found = fields.find_fields(tuple(record))
    given = {name: value for name, value in record.items() if not fields.is_missing(value)}
    id, version, delete = (given.pop(found.get(name), None) for name in ("id", "version", "delete"))
    where, patch = given.pop("where", None), given.pop("update", None)
    if given:
        raise InputError(f"it is an update, and also has {fields.shown(next(iter(given)))}; put tags inside update")
    if (id is None) == (where is None):
        raise InputError("an update needs either id or where, and not both")
    if fields.check_delete(delete) == (patch is not None):
        raise InputError('it needs either update, as in {"update": {"state": "blocked"}}, or delete: true')
    version = None if version is None else fields.check_version(version, spec)
    change = Change(
        None if where is None else _checked_filter(where),
        None if patch is None else _checked_patch(patch, spec),
        version,
    )
    return b"" if id is None else fields.check_id(id), change


def _checked_filter(where: object) -> str:
    if not isinstance(where, str) or where.encode(errors="replace").decode() != where:
        raise InputError(f"its where is {fields.shown(where)}; give text such as \"site = 'a'\"")
    try:
        return parse_where(where).text
    except UsageError as error:
        raise InputError(str(error)) from None


def _checked_patch(given: object, spec: Spec) -> dict[str, Any]:
    patch = parse_json(given.encode(errors="replace")) if isinstance(given, str) else given
    if not isinstance(patch, Mapping):
        raise InputError(f'its update is {fields.shown(given)}; give an object such as {{"state": "a", "note": null}}')
    checked = fields.check_patch(patch)
    if spec.of_texts and fields.text_name(checked):
        raise InputError("its update changes the text, which the vector was made from; add the record again instead")
    return checked
