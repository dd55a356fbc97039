"""Seeded random faults under mixed writes. The collections must end as the writers' plain dictionaries predict."""

import contextlib
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import orjson
from kafka import TopicPartition

from mediastorm.api.home import Home
from mediastorm.api.monitoring import snapshot
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Watcher, scratch_name
from mediastorm.bench.photo_vectors import Report
from mediastorm.errors import MediastormError, ServiceError
from mediastorm.index.bench import accidents
from mediastorm.index.bench.fault_clients import DIM, Confluent, FaultClient, KafkaPython, Library, Transactional
from mediastorm.io.kafka.client import Topics

_RECOVERY_SECONDS = 600
_WRITE_PAUSE_SECONDS = 0.25


class FaultTrial(contextlib.AbstractContextManager):
    """Two collections. Only producers feed the first, so nothing but `up` can bring its job back."""

    def __init__(self, home: Home, seed: int) -> None:
        self._home, self._settings, self._random = home, home.settings, random.Random(seed)
        self.names = plain, versioned = scratch_name(), scratch_name()
        home.create(plain, DIM, dtype="uint8")
        home.create(versioned, DIM, dtype="uint8", key="dvc", versioned=True)
        kinds = [(KafkaPython, plain), (Confluent, plain), (Transactional, plain)]
        kinds += [(Library, versioned), (Confluent, versioned)]
        self.clients = [kind(home.settings, name, name == versioned, seed + n) for n, (kind, name) in enumerate(kinds)]
        for name in self.names:
            home.submit("index", name, 1)

    def __exit__(self, *_: object) -> None:
        self._home.up()
        for client in self.clients:
            client.disconnect()
        for name in self.names:
            self._home.drop(name)

    def faults(self) -> dict[str, Callable[[], None]]:
        victims: dict[str, Callable[[], list]] = {"a worker": self._some_worker}
        victims |= {name: partial(accidents.service, self._settings, name) for name in accidents.SERVICES}
        faults: dict[str, Callable[[], None]] = {"rescale": self._rescale, "lose Kafka's tail": self._lose_tail}
        for name, victim in victims.items():
            faults |= {f"kill {name}": partial(self._kill, victim), f"pause {name}": partial(self._pause, victim)}
        return faults

    def await_writes(self) -> None:
        """Until each client has written something new, and that can be found."""
        deadline, before = time.monotonic() + _RECOVERY_SECONDS, [client.writes for client in self.clients]
        for client, writes in zip(self.clients, before, strict=True):
            _until(partial(lambda one, count: one.writes > count, client, writes), deadline, client)
            _until(partial(self._finds, client.name, client.newest), deadline, client)

    def await_backlog(self) -> None:
        def caught_up() -> bool:
            lags = [one["lag"] for one in snapshot(self._home)["collections"] if one["name"] in self.names]
            return lags == [0, 0]

        _until(caught_up, time.monotonic() + _RECOVERY_SECONDS, self.clients[0])

    def differences(self, name: str) -> Iterator[str]:
        clients, collection = [one for one in self.clients if one.name == name], self._home.collection(name)
        expected = {id: one for client in clients for id, one in client.expected.items() if "delete" not in one}
        with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder:
            collection.export(path := Path(folder, "all.jsonl"))
            held = {record["id"]: record for record in map(orjson.loads, path.read_bytes().splitlines())}
        for id in sorted(expected.keys() | held.keys()):
            if expected.get(id) != held.get(id):
                yield f"{name} holds {held.get(id)} where {expected.get(id)} was written"
        refused = {refusal.id for refusal in collection.refused() if refusal.id}
        for id in sorted(refused ^ {id for client in clients for id in client.bad}):
            yield f"{name} {'refused' if id in refused else 'did not refuse'} {id}"

    def _finds(self, name: str, id: str) -> bool:
        return self._home.collection(name).get([id]) != [None]

    def _some_worker(self) -> list:
        chance, found = self._random.random(), accidents.workers(self._settings)
        while not found:  # the jobs are starting again
            self.await_writes()
            found = accidents.workers(self._settings)
        return [found[int(chance * len(found))]]

    def _kill(self, victim: Callable[[], list]) -> None:
        accidents.kill(victim())
        self._home.up()

    def _pause(self, victim: Callable[[], list]) -> None:
        # Now and then for longer than heartbeats and requests wait.
        with accidents.paused(victim()):
            time.sleep(self._random.choice([0.5, 1, 1, 2, 2, 3, 6, 15]))

    def _rescale(self) -> None:
        name, parallelism = self._random.choice(self.names), self._random.randint(1, 3)
        with self._writers_waiting(Library):  # or `add` would submit the job first
            try:
                self._home.stop("index", name)
            except ServiceError:  # it is still starting again after the last fault
                self._home.stop("index", name, force=True)
            self._home.submit("index", name, parallelism)

    def _lose_tail(self) -> None:
        """A transaction's partition is spared: without its marker, Kafka itself would hold that partition up."""
        cut = [client for client in self.clients if client.partition in (0, 1)]
        lost = {TopicPartition(client.topic, client.partition): self._random.randint(1, 6000) for client in cut}
        # A job that sleeps until the log has grown back sees no offset out of range.
        asleep = accidents.service(self._settings, "taskmanager") if self._random.random() < 0.5 else []
        with self._writers_waiting(KafkaPython, Confluent):
            with accidents.paused(asleep):
                accidents.cut_logs(self._settings, lost)
                with Topics(self._settings) as topics:
                    ends = topics.next_offsets(list(lost))
                for client, place in zip(cut, lost, strict=True):
                    client.make_up_for_loss(ends[place])
            self._home.up()

    @contextlib.contextmanager
    def _writers_waiting(self, *kinds: type[FaultClient]) -> Iterator[None]:
        with contextlib.ExitStack() as turns:
            for client in self.clients:
                if type(client) in kinds:
                    turns.enter_context(client.turn)
            yield


def _until(condition: Callable[[], bool], deadline: float, client: FaultClient) -> None:
    while True:
        with contextlib.suppress(ServiceError):
            if condition():
                return
        if time.monotonic() > deadline:
            raise MediastormError(
                f"what {type(client).__name__} wrote to {client.name} is not searchable after {_RECOVERY_SECONDS} s"
            )
        time.sleep(0.2)


def measure(home: Home, count: int, seed: int, report: Report) -> Iterator[Figure]:
    """After two faults in three the next comes at once, while the jobs are still recovering."""
    plan, done, recoveries = random.Random(seed), Counter[str](), []
    with FaultTrial(home, seed) as trial:
        faults = trial.faults()
        names = sorted(faults)
        weights = [2 if name.startswith("pause") else 1 for name in names]  # a pause comes in several lengths
        with contextlib.ExitStack() as writing:
            for client in trial.clients:
                writing.enter_context(Watcher(client.write, _WRITE_PAUSE_SECONDS))
            writing.callback(home.up)  # a writer ends only once its last write is through
            trial.await_writes()
            for number in range(1, count + 1):
                name, start = plan.choices(names, weights)[0], time.monotonic()
                report(f"Fault {number} of {count}: {name}")
                faults[name]()
                done[name] += 1
                if plan.random() < 1 / 3:
                    trial.await_writes()
                    recoveries.append(time.monotonic() - start)
        trial.await_backlog()
        differences = [difference for name in trial.names for difference in trial.differences(name)]
    for difference in differences[:20]:
        report(difference)
    yield from (Figure(f"faults: {name}", done[name]) for name in sorted(done))
    yield Figure("writes and deletes", sum(client.writes for client in trial.clients))
    if recoveries:
        yield Figure("from a fault until new writes are found, median", statistics.median(recoveries), "s")
        yield Figure("from a fault until new writes are found, longest", max(recoveries), "s")
    unfindable = sum(client.unfindable for client in trial.clients)
    yield Figure("writes that `add` reported as done before they could be found", unfindable, at_most=0)
    yield Figure("records and refusals that differ from the dictionary", len(differences), at_most=0)
