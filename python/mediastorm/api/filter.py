"""Run a filter in this process. It can add what it accepts to a collection, so it lies above filter/api.py."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mediastorm.api.home import Home
from mediastorm.errors import UsageError
from mediastorm.filter.api import check_into, checked_rate
from mediastorm.filter.control import checked_pin
from mediastorm.filter.inputs import read_items
from mediastorm.filter.items import Batch
from mediastorm.filter.labelled import from_file
from mediastorm.filter.model_file import chain_path, read_chain
from mediastorm.filter.replay import Replay
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records, concat
from mediastorm.records.parsing.encoding import public_table
from mediastorm.settings import Settings

_BYTES_A_WRITE = 32 * 2**20


class Run:
    """Iterate, once, for the decision on each item of a folder or file; then see `summary` and `refusals`.

    With `rate`, the items come at that rate on a simulated clock, capacities hold and the stages tune themselves.
    Without, nothing is shed, and the stages keep their starting points or their `pins`.
    The items of the file `labels` are first used to score the chain, and to recalibrate it for this run.
    If the stage file has `into`, what is accepted can be found in that collection once the iteration has ended.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        path: str | os.PathLike[str],
        rate: float | None = None,
        pins: Mapping[str, float | str] | None = None,
        encoding: str | None = None,
        labels: str | os.PathLike[str] | None = None,
    ) -> None:
        chain = read_chain(chain_path(settings, name))
        self._path, self._rate = Path(path), checked_rate(rate)
        points = {stage: checked_pin(chain, stage, point).point for stage, point in (pins or {}).items()}
        if rate is None and None in points.values():
            raise UsageError("without a rate no stage tunes itself, so a pin of auto does nothing; give --rate")
        self._settings = settings
        self._pins = {stage: point for stage, point in points.items() if point is not None}
        unlimited = tuple(
            dataclasses.replace(stage, capacity=(math.inf,), seconds=0, links=()) for stage in chain.stages
        )
        self._chain = chain if rate else dataclasses.replace(chain, stages=unlimited)
        self._items = read_items(self._chain, self._path, rate, encoding if chain.dim or not labels else None)
        labelled = from_file(chain, Path(labels), encoding) if labels else None
        self._labelled = labelled[0] if labelled else None
        check_into(settings, chain)
        self._added = 0
        self.summary: dict[str, Any] = {}
        self.refusals: list[Refusal] = labelled[1] if labelled else []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        into, size = self._chain.options.into, 0
        accepted: list[Batch] = []
        with Replay(self._chain, self._pins, learning=self._rate is not None) as replay:
            self.refusals += replay.learn(self._labelled) if self._labelled else []
            for batches, refusals in self._items:
                for outcome in replay.feed(batches, refusals):
                    self.refusals += outcome.refusals
                    yield from outcome.decisions
                    if into:
                        accepted += outcome.accepted
                        size += sum(one.content.nbytes for one in outcome.accepted if isinstance(one.content, Records))
                if size > _BYTES_A_WRITE:
                    self._add(accepted)
                    accepted, size = [], 0
            if accepted:
                self._add(accepted)
            self.summary = replay.tuner.status() | ({"into": into, "added": self._added} if into else {})

    def _add(self, batches: list[Batch]) -> None:
        contents: list[Any] = [batch.content for batch in batches]
        data = public_table(concat(contents), self._chain.spec) if self._chain.dim else [one.path for one in contents]
        with Home(self._settings) as home:
            added = home.collection(self._chain.options.into).add(data)
        self._added += added.indexed
        self.refusals += added.refusals
