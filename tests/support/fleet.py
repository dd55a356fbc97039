"""Every registered job, running at once. A start costs much processor time, so all tests that can share these do."""

import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

import mediastorm
from mediastorm.runtime.registry import JOBS
from mediastorm.runtime.rest import Flink
from support.homes import drop_all
from support.jobs import Outputs, take_checkpoint
from support.topics import send_compressed


class Fleet:
    """`fleet[job]` is that job's driver."""

    def __init__(self, home, drivers):
        self.home, self.settings, self.flink = home, home.settings, Flink(home.settings.flink)
        self.drivers, self.ids, self._outputs = drivers, [], {}
        self.senders = [driver for driver in drivers.values() if driver.sends]

    def __getitem__(self, job):
        return self.drivers[job]

    def start(self, exits):
        def submit(driver):
            self.home.submit(driver.job, driver.name, None if JOBS[driver.job].own_parallelism else 1)

        self.each(submit)
        for job, driver in self.drivers.items():
            self._outputs[job] = exits.enter_context(Outputs(self.settings, driver.name, driver.outputs))
            driver.got = self._outputs[job].got
        self.send_round()
        self.settle()

    def each(self, call):
        with ThreadPoolExecutor(len(self.drivers)) as pool:
            return dict(zip(self.drivers, pool.map(call, self.drivers.values()), strict=True))

    def id(self, job):
        named = f"mediastorm.{self[job].name}.{job} "
        (id,) = (one.id for one in self.flink.jobs() if one.name.startswith(named) and not one.ended)
        return id

    def send_round(self):
        """A bad item and three good ones for every job."""
        self.ids += (ids := [f"item-{len(self.ids) + n}" for n in range(3)])
        for driver in self.senders:
            send_compressed(self.settings.kafka, driver.topic, [driver.bad_message(f"{driver.own(ids[0])}-bad")])
            driver.send(map(driver.own, ids))

    def until(self, job, condition, what, meanwhile=lambda: None):
        """Reads the job's outputs while it waits."""
        self._outputs[job].until(condition, f"{what} of the {job} job", meanwhile)

    def await_answers(self, job, ids=None):
        ids = set(ids or map(self[job].own, self.ids))
        self.until(job, lambda: ids <= set(self[job].answers()), "every answer")

    def settle(self):
        """Every item is answered, and behind a checkpoint."""
        for job in self.drivers:
            self.await_answers(job)
        self.each(lambda driver: take_checkpoint(self.settings, self.id(driver.job)))


@pytest.fixture(scope="session")
def fleet(stack, tmp_path_factory):
    from support.drivers import DRIVERS  # with every feature's libraries, which most runs do not need

    prefix = f"fleet-{secrets.token_hex(4)}"
    with mediastorm.open(stack.home) as home, contextlib.ExitStack() as exits:
        made = Fleet(home, {job: DRIVERS[job](home, prefix) for job in JOBS})

        @exits.callback
        def drop():
            names = {*home.aliases(), *home.list(), *(driver.name for driver in made.drivers.values())}
            drop_all(home, sorted(name for name in names if name.startswith(prefix)))

        for job, driver in made.drivers.items():
            driver.prepare(tmp_path_factory.mktemp(job))
        made.start(exits)
        yield made
