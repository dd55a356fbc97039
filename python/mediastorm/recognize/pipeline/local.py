"""Run a pipeline in this process, a frame at a time, through the same adapters as the job."""

import collections
import contextlib
import dataclasses
import itertools
import time
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from mediastorm.io.images.decoder import REDUCTION, REDUCTIONS
from mediastorm.recognize.pipeline.host import Host, Inbox
from mediastorm.recognize.pipeline.packets import Packet, Result, decode_packet, events_of, result_of
from mediastorm.recognize.pipeline.stage import Frame
from mediastorm.recognize.pipeline.template import EVENTS, FRAMES, Template
from mediastorm.settings import Settings


class LocalPipeline(contextlib.AbstractContextManager):
    """It has no latency bound. A stage has its least number of workers, unless `parallelism` says otherwise."""

    def __init__(
        self, template: Template, settings: Settings, parallelism: Mapping[str, int] | None = None, strict: bool = False
    ) -> None:
        template = dataclasses.replace(template, latency=None)
        counts = {name: least for name, (least, _) in template.limits.items()} | dict(parallelism or {})
        self._hosts: dict[tuple[str, int], Host] = {}
        with contextlib.ExitStack() as stack:
            for name, count in counts.items():
                for index in range(count):
                    self._hosts[name, index] = Host(template, name, counts, index, settings, strict)
                    stack.callback(self._hosts[name, index].close)
            self._close = stack.pop_all().close
        self._end, self._sequences = Inbox(template, EVENTS), itertools.count()
        self._last: dict[str, Packet] = {}

    def __exit__(self, *_: object) -> None:
        self._close()

    def process(self, rgb: np.ndarray, stream: str, number: int, when: float) -> Result:
        rgb, scale = _reduced(rgb)
        frame = Frame(stream, number, when, rgb.shape[1], rgb.shape[0])
        packet = Packet(next(self._sequences), time.time(), frame, f"{stream} frame {number}", scale)
        self._last[stream] = packet
        queue, ended = collections.deque(self._hosts[FRAMES, 0].receive([packet.but(value=rgb)])), []
        while queue:
            stage, worker, data = queue.popleft()
            if stage == EVENTS:
                ended.append(decode_packet(data))
            else:
                queue.extend(self._hosts[stage, worker].receive([decode_packet(data)]))
        (whole,) = self._end.take(ended, time.time())
        return result_of(whole)

    def finish(self) -> list[dict[str, Any]]:
        """The events that stages were holding back when their streams ended."""
        return [
            event
            for last, host in itertools.product(self._last.values(), self._hosts.values())
            for stage, value in host.finish(last.frame)
            for event in events_of(last.but(stage=stage, value=value))
        ]

    def seconds(self) -> dict[str, float]:
        """Spent in each stage so far."""
        totals: dict[str, float] = collections.defaultdict(float)
        for host in self._hosts.values():
            for stage, seconds in host.seconds.items():
                totals[stage] += seconds
        return dict(totals)


def _reduced(rgb: np.ndarray) -> tuple[np.ndarray, int]:
    """Halved as the job's decoder halves it."""
    scale = 1
    while rgb.shape[0] * rgb.shape[1] > REDUCTIONS[REDUCTION]:
        size = -(-rgb.shape[1] // 2), -(-rgb.shape[0] // 2)
        rgb, scale = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), 2 * scale
    return rgb, scale
