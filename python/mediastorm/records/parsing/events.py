"""Read S3's event notifications, as S3, MinIO, SNS and EventBridge write them."""

from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from mediastorm.errors import InputError
from mediastorm.records.parsing.json_text import parse_json

SCHEME = "s3://"


class ObjectEvent(NamedTuple):
    url: str
    removed: bool


def object_events(message: dict[str, Any]) -> list[ObjectEvent] | None:
    """None if it is no notification. Events that change no object's content are left out."""
    if message.get("Type") == "Notification" and isinstance(inner := message.get("Message"), str):
        return object_events(parsed) if isinstance(parsed := parse_json(inner.encode()), dict) else None
    try:
        if message.get("Event") == "s3:TestEvent":
            return []
        if message.get("source") == "aws.s3" and "detail" in message:
            places = [(message["detail-type"], message["detail"])]
        elif isinstance(listed := message.get("Records"), list) and "id" not in message:
            places = [(one["eventName"], one["s3"]) for one in listed]
        else:
            return None
        events = [
            ObjectEvent(f"{SCHEME}{place['bucket']['name']}/{unquote_plus(place['object']['key'])}", removed)
            for name, place in places
            if (removed := _removes(name.removeprefix("s3:"))) is not None
        ]
    except (AttributeError, KeyError, TypeError):
        raise InputError("it looks like an S3 event, but lacks a bucket or a key; send it as S3 wrote it") from None
    return [event for event in events if not event.url.endswith("/")]


def _removes(name: str) -> bool | None:
    if name.startswith(("ObjectRemoved:", "LifecycleExpiration:", "Object Deleted")):
        return True
    is_metadata = name.endswith(("Tagging", "Retention", "LegalHold"))  # MinIO counts these as creations
    return False if name.startswith(("ObjectCreated:", "Object Created")) and not is_metadata else None
