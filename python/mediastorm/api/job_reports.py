"""What `filter` and `shed` publish about themselves, having no collection to keep it in."""

import importlib
from typing import Any

from mediastorm.records.block import Refusal
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.runtime.control_topics import last_messages
from mediastorm.settings import Settings

_REFUSALS_SHOWN = 20


def job_report(settings: Settings, job: str, name: str) -> dict[str, Any]:
    status = importlib.import_module(f"mediastorm.{job}.api").status(settings, name)
    return {"status": status, "refusals": _latest_refusals(settings, name)}


def _latest_refusals(settings: Settings, name: str) -> list[Refusal]:
    messages = last_messages(settings, name, ["refused"], _REFUSALS_SHOWN).get("refused", [])
    lines = [line for message in messages for line in message.splitlines()]
    found: list[Any] = [parse_json(line) for line in reversed(lines[-_REFUSALS_SHOWN:])]
    return [
        Refusal(str(one.get("source")), str(one.get("reason")), one.get("id")) for one in found if type(one) is dict
    ]
