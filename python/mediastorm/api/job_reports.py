"""What `filter` and `shed` publish about themselves, having no collection to keep it in."""

import contextlib
import importlib
from typing import Any

from kafka import TopicPartition

from mediastorm.adapters.kafka import consumer, explained, topic_name
from mediastorm.methods.parsing.json_text import parse_json
from mediastorm.methods.records import Refusal
from mediastorm.settings import Settings

_REFUSALS_SHOWN = 20


def job_report(settings: Settings, job: str, name: str) -> dict[str, Any]:
    status = importlib.import_module(f"mediastorm.api.{job}").status(settings, name)
    return {"status": status, "refusals": [] if settings.embedded else _latest_refusals(settings, name)}


def _latest_refusals(settings: Settings, name: str) -> list[Refusal]:
    place, lines = TopicPartition(topic_name(name, "refused"), 0), []
    options = {"allow_auto_create_topics": False, "fetch_max_wait_ms": 10}
    with explained(settings), contextlib.closing(consumer(settings, **options)) as reader:
        if place.topic not in reader.topics():
            return []
        first, end = reader.beginning_offsets([place])[place], reader.end_offsets([place])[place]
        reader.assign([place])
        reader.seek(place, max(first, end - _REFUSALS_SHOWN))
        while reader.position(place) < end and (messages := reader.poll(2000).get(place)):
            lines += [line for message in messages for line in (message.value or b"").splitlines()]
    found: list[Any] = [parse_json(line) for line in reversed(lines[-_REFUSALS_SHOWN:])]
    return [
        Refusal(str(one.get("source")), str(one.get("reason")), one.get("id")) for one in found if type(one) is dict
    ]
