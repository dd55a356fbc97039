"""One worker's share of a pipeline: an adapter, its stage, and the stages that follow it with no adapter."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

from mediastorm.recognize.pipeline.adapters import Merge, Order, deal
from mediastorm.recognize.pipeline.packets import DROPPED, PROCESSED, REFUSED, Packet, encode_packet
from mediastorm.recognize.pipeline.stage import Frame, Worker, make_stage
from mediastorm.recognize.pipeline.template import EVENTS, Stage, Template
from mediastorm.settings import Settings

_MOST_PARTS = 1024

Delivery = tuple[str, int, bytes]  # a stage, one of its workers, and a packet for it


class Inbox:
    """The receiving end of a stage's adapter."""

    def __init__(self, template: Template, name: str) -> None:
        stage = template.stages[name]
        self._merge = Merge(stage.inputs, template.latency) if stage.gathers else None
        self._order = Order(template.latency) if stage.via == "order" else None

    def take(self, packets: list[Packet], now: float) -> list[Packet]:
        """The frames that are ready, now that these have come and time has passed."""
        for adapter in (self._merge, self._order):
            if adapter:
                packets = [ready for packet in packets for ready in adapter.add(packet)] + adapter.expire(now)
        return packets

    def due(self) -> float | None:
        """When to call `take` again, even with nothing."""
        times = [adapter.due() for adapter in (self._merge, self._order) if adapter]
        return min((when for when in times if when is not None), default=None)


class Host:
    """With `strict`, a stage's error is raised. Otherwise it costs only its frame, which is refused."""

    def __init__(
        self,
        template: Template,
        name: str,
        parallelism: Mapping[str, int],
        index: int,
        settings: Settings,
        strict: bool = False,
    ) -> None:
        self._template, self._name, self._parallelism = template, name, parallelism
        self._strict = strict
        self.inbox = Inbox(template, name)
        self.seconds: dict[str, float] = collections.defaultdict(float)  # spent in each stage
        self._complained: set[str] = set()
        self._calls: dict[str, Any] = {}
        shard, shards = (index, parallelism[name]) if template.stages[name].via == "duplicate" else (0, 1)
        worker = Worker(index, parallelism[name], shard, shards, settings, template.folder)
        with contextlib.ExitStack() as stack:
            for stage in template.stages.values():
                own = {stage.name: stage.run, f"{stage.name}:merge": stage.merge} if stage.host == name else {}
                if stage.split and template.stages[stage.inputs[0]].host == name:
                    own[f"{stage.name}:split"] = stage.split
                for key, run in ((key, run) for key, run in own.items() if run):
                    call = self._calls[key] = make_stage(
                        run, stage.options if key == stage.name else {}, template.folder
                    )
                    getattr(call, "open", lambda _: None)(worker)
                    stack.callback(getattr(call, "close", lambda: None))
            self.close = stack.pop_all().close

    def receive(self, packets: list[Packet]) -> Iterator[Delivery]:
        stage = self._template.stages[self._name]
        for packet in self.inbox.take(packets, time.time()):
            if stage.gathers and packet.status == PROCESSED:
                packet = self._apply(f"{self._name}:merge", packet.but(value=[part.value for part in packet.value]))
            yield from self._run(packet)

    def finish(self, frame: Frame) -> Iterator[tuple[str, Any]]:
        """After a stream's last frame: what the last stages were still holding back."""
        for name, call in self._calls.items():
            if hasattr(call, "finish") and name in self._template.stages[EVENTS].inputs:
                yield name, call.finish(frame)

    def _run(self, packet: Packet) -> Iterator[Delivery]:
        made: dict[str, Packet] = {}
        for stage in (stage for stage in self._template.stages.values() if stage.host == self._name):
            if stage.name != self._name:
                given = [made[source] for source in stage.inputs]
                packet = next((one for one in given if one.status != PROCESSED), given[0])
                if len(given) > 1 and packet.status == PROCESSED:
                    packet = packet.but(value=[one.value for one in given])
            made[stage.name] = self._apply(stage.name, packet).but(stage=stage.name)
            yield from self._pass_on(made[stage.name])

    def _pass_on(self, packet: Packet) -> Iterator[Delivery]:
        for following in (stage for stage in self._template.after(packet.stage) if stage.via):
            for worker, part in deal(self._split(packet, following), following, self._parallelism[following.name]):
                try:
                    data = encode_packet(part)
                except (TypeError, ValueError, RecursionError) as error:
                    data = encode_packet(self._refuse(packet.stage, part, error))
                yield following.name, worker, data

    def _split(self, packet: Packet, stage: Stage) -> Packet:
        packet = self._apply(name := f"{stage.name}:split", packet)
        has_parts = isinstance(packet.value, list | tuple) and 0 < len(packet.value) <= _MOST_PARTS
        if stage.split and packet.status == PROCESSED and not has_parts:
            return self._refuse(name, packet, ValueError(f"give a list of 1 to {_MOST_PARTS} parts"))
        return packet

    def _apply(self, name: str, packet: Packet) -> Packet:
        bound = self._template.latency
        if name not in self._calls or packet.status != PROCESSED:
            return packet
        if bound and time.time() > packet.arrived + bound:
            return packet.failed(DROPPED, f"its time ran out before the stage {name}")
        started = time.perf_counter()
        try:
            return packet.but(value=self._calls[name](packet.value, packet.frame))
        except Exception as error:  # The user's code may raise anything, and would raise it again at every replay.
            return self._refuse(name, packet, error)
        finally:
            self.seconds[name.partition(":")[0]] += time.perf_counter() - started

    def _refuse(self, name: str, packet: Packet, error: Exception) -> Packet:
        if self._strict:
            error.add_note(f"in the stage {name}, at {packet.source}")
            raise error
        if name not in self._complained:
            self._complained.add(name)
            logging.error("the stage %s failed at %s", name, packet.source, exc_info=error)
        text = str(error)[:300].encode(errors="replace").decode()
        return packet.failed(REFUSED, f"the stage {name} failed ({type(error).__name__}: {text})")
