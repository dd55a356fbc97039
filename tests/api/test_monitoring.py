import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

import mediastorm
from mediastorm.api.monitoring import snapshot
from mediastorm.api.prometheus import Collector
from mediastorm.index.storage.sizes import PARTS
from mediastorm.io.kafka.client import Sender, Topics, topic_name
from mediastorm.stack.layout import StackPlan
from support.homes import fresh_name, run

MONITORING = Path(__file__).parents[2] / "monitoring"


def scrape(home):
    registry = CollectorRegistry()
    registry.register(Collector(home))
    return generate_latest(registry).decode()


def test_an_embedded_home_has_no_lag_to_report(home):
    home.collection("small").add(np.ones((3, 2), np.float32), ["a", "b", "c"])
    seen = snapshot(home)
    assert (seen["jobs"], seen["problems"]) == ([], [])
    assert [(one["name"], one["stored"], one["lag"]) for one in seen["collections"]] == [("small", 3, None)]
    samples = [line for line in scrape(home).splitlines() if not line.startswith("#")]
    assert samples[:2] == ["mediastorm_problems 0.0", 'mediastorm_collection_stored_records{name="small"} 3.0']
    info = home.collection("small").info()
    assert samples[2:] == [f'mediastorm_collection_{part}{{name="small"}} {info[part]}.0' for part in PARTS]


def test_a_cluster_that_is_down_is_reported_and_raises_nothing(home):
    plan = StackPlan({})
    plan.choose_ports()
    with mediastorm.open(home.settings.save(**plan.addresses).home) as unreachable:
        assert "kafka is down" in snapshot(unreachable)["problems"]
        assert 'mediastorm_service_up{service="jobmanager"} 0.0' in scrape(unreachable)


def test_the_dashboard_the_alerts_and_the_manual_name_only_metrics_that_exist(home):
    exported = set(re.findall(r"# TYPE (\w+)", scrape(home)))
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    (group,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += [rule["expr"] for rule in group["rules"]]
    used = set(re.findall(r"mediastorm_\w+", " ".join(queries)))
    assert {"mediastorm_job_lag_messages", "mediastorm_job_shed_total"} < used <= exported
    manual = (MONITORING.parent / "docs/guides/operations.md").read_text()
    assert [name for name in exported if re.sub("mediastorm_(job_|collection_)", "", name) + "`" not in manual] == []


@pytest.mark.stack
def test_a_backlog_that_no_job_reads_has_the_age_of_its_oldest_message(stack):
    with mediastorm.open(stack.home) as home:
        name = home.create(fresh_name(), 2).name
        try:
            with Sender(stack) as sender:
                before = time.time()
                sender.send(topic_name(name, "records"), b"{}", partition=1)
                sender.flush()
                after = time.time()
                time.sleep(1)
                for partition in (0, 1):
                    sender.send(topic_name(name, "records"), b"{}", partition)
                sender.flush()
            least = time.time() - after
            (seen,) = (one for one in snapshot(home)["collections"] if one["name"] == name)
            assert (seen["arrived"], seen["done"], seen["lag"]) == (3, 0, 3)
            assert least - 0.01 <= seen["freshness"] <= 1.02 * (time.time() - before)
            assert f"`mediastorm submit index {name}`" in run(stack.home, "status").out
        finally:
            home.drop(name)


@pytest.mark.stack
def test_drop_removes_a_name_that_is_no_collection(stack):
    name = fresh_name()
    (model := stack.home / "shed" / f"{name}.json").parent.mkdir(exist_ok=True)
    model.write_text("{}")
    with mediastorm.open(stack.home) as home, Topics(stack) as topics:
        topics.ensure({topic_name(name, "readings"): 1})
        home.drop(name)
        assert not model.exists()
        assert not [place for place in topics.partitions() if name in place.topic]
        with pytest.raises(mediastorm.NoSuchCollectionError):
            home.drop(name)
