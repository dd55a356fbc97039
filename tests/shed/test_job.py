"""The `shed` job on the real Kafka and Flink. Its driver compares every decision with the library's."""

import pytest

from mediastorm.runtime.registry import JOBS
from mediastorm.shed import api as shed
from support.topics import send_compressed

pytestmark = pytest.mark.stack


def test_it_follows_a_new_budget_and_decides_when_a_partition_falls_silent(fleet):
    driver, got = fleet["shed"], fleet["shed"].got
    driver.budget = 0.5
    shed.set_budget(fleet.settings, driver.name, driver.budget)
    sources, partitions = [source.name for source in driver.model.sources], [[], [], [], []]
    for number in range(12):
        step = driver.message(f"apart-{number}", silent=sources[1::4] if number >= 8 else ())
        for source, value in step["values"].items():
            reading = {"time": step["time"], "source": source, "image" if source == "camera" else "value": value}
            partitions[sources.index(source) % 4].append(reading)
    for partition, readings in enumerate(partitions):
        send_compressed(fleet.settings.kafka, driver.topic, readings, partition=partition)
    fleet.until("shed", driver.is_right, "the library's decisions")
    assert got["steps"][-1]["counts"]["missing"] == 4 * len(sources[1::4])

    following, plan = step["time"] + 1, driver.library.plan(0.5)
    last = {"step": following, "time": following, "budget": 0.5, "sources": plan}
    fleet.until("shed", lambda: got["plan"][-1] == last, "the library's plan")
    assert JOBS["shed"].status(fleet.settings, driver.name) == got["steps"][-1] | {"plan": plan}
    send_compressed(fleet.settings.kafka, driver.topic, [b"{oops", {"time": 3, "values": {"s0": 1, "zebra": 1}}])
    fleet.until(
        "shed", lambda: {one["count"] for one in got["refused"]} == {"late", "unknown", "unreadable"}, "refusals"
    )
