"""Messages of the `records` topic that name a table in S3, whose rows then take that message's place."""

from collections.abc import Iterator
from dataclasses import replace

from mediastorm.errors import InputError, UsageError
from mediastorm.io.files.file_set import FileSet, is_table
from mediastorm.io.objects import Objects, is_url
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Records, column
from mediastorm.records.parsing.events import object_events
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import with_columns

_MOST_BYTES = 2**16  # of such a message
_MOST_REFUSALS = 10_000  # of one table. They travel together


def named_tables(payload: bytes | None) -> list[str] | None:
    """None for any other message, which the usual parser then judges."""
    if not payload or len(payload) > _MOST_BYTES or b"s3" not in payload:
        return None
    if not isinstance(message := parse_json(payload), dict):
        return None
    if message.keys() == {"path"} and is_url(message["path"]):
        return [message["path"]]
    try:
        events = object_events(message)
    except InputError:
        return None
    return None if events is None else [url for url, removed in events if not removed and is_table(url)]


def read_tables(objects: Objects, urls: list[str], spec: Spec, place: str) -> Iterator[tuple[Records, list[Refusal]]]:
    """Each block's records, numbered through, and its refusals. An outage raises."""
    first, refused, no_records = 0, 0, check_objects([], spec, str)[0]
    for url in urls:
        try:
            with FileSet([url], {"texts": spec.of_texts}, objects) as files:
                for records, refusals, _ in files.blocks(spec):
                    rows = from_numpy(column(records.table, "row") + first)
                    yield (
                        replace(records, table=with_columns(records.table, row=rows)),
                        refusals[: max(0, _MOST_REFUSALS - refused)],
                    )
                    first, refused = first + len(records) + len(refusals), refused + len(refusals)
            errors = files.errors
        except (InputError, UsageError) as error:
            errors = [str(error)]
        yield no_records, [Refusal(place, error) for error in errors]
    if refused > _MOST_REFUSALS:
        yield (
            no_records,
            [Refusal(place, f"{refused - _MOST_REFUSALS:,} more of its rows were refused; mend those above")],
        )
