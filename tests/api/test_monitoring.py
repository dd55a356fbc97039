import contextlib
import functools
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import requests
import yaml
from prometheus_client import CollectorRegistry, generate_latest

import mediastorm
from mediastorm.api.monitoring import snapshot
from mediastorm.api.problems import explained
from mediastorm.api.prometheus import Collector
from mediastorm.index import phases
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.sizes import PARTS
from mediastorm.io.kafka.client import Sender, Topics, topic_name
from mediastorm.records.messages import Message, Messages
from mediastorm.stack.layout import StackPlan
from support.homes import fresh_name, run
from support.server import serving
from support.waiting import until

MONITORING = Path(__file__).parents[2] / "monitoring"


def scrape(home):
    registry = CollectorRegistry()
    registry.register(Collector(home))
    return generate_latest(registry).decode()


def queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    (group,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [one["expr"] for one in (*(target for panel in panels for target in panel["targets"]), *group["rules"])]


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("org.apache.flink.runtime.jobmanager.scheduler.NoResourceAvailableException: no slots", "add a TaskManager"),
        ("org.apache.kafka.common.errors.TimeoutException: Expiring 1 record(s)", "check that Kafka is up"),
        ("java.lang.IllegalStateException", "mediastorm logs taskmanager"),
    ],
)
def test_a_java_error_is_shown_as_its_cause_and_remedy(error, remedy):
    assert remedy in explained(error)
    assert "Exception" not in explained(error)


def test_a_replayed_message_is_counted_once(home):
    stored = home.create("twice", 2).handle.current().stored
    block = json.dumps([{"id": str(at), "vector": [at, 1][: 1 + (at < 50)]} for at in range(200)]).encode()
    codebook = stored.codebook(stored.manifest().codebook)
    messages = StampedMessages.as_they_are(Messages.of([Message(block, 0, 0, 1000)]), 1)
    cut = phases.map1(codebook, "topic", messages, 2, None)
    for shards in ([0], [0, 1], [1, 0]):  # the first was cut short by a crash
        phases.write_shards(stored, {shard: cut[shard] for shard in shards}, 2)
    assert [(one["read"], one["indexed"], one["refused"]) for one in snapshot(home)["collections"]] == [(200, 50, 150)]


@pytest.mark.stack
def test_a_real_prometheus_has_data_for_every_panel_and_alert(fleet, tmp_path):
    program = shutil.which("prometheus") or shutil.which("prometheus", path=Path(sys.prefix, "prometheus", "bin"))
    assert program, "this test needs Prometheus; install conda-forge's, as `make prometheus` does"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(route, **query):
        with contextlib.suppress(requests.ConnectionError, requests.JSONDecodeError):
            return requests.get(f"http://{address}/api/v1/{route}", query).json()["data"]

    def has_data(query):
        query = query.replace("$name", ".*").replace("$__rate_interval", "1m")
        return bool((ask("query", query=re.sub(r" (==|>) (\d+)$", r" \1 bool \2", query)) or {}).get("result"))

    def rules():
        return [rule["health"] for group in (ask("rules") or {}).get("groups", ()) for rule in group["rules"]]

    with serving(fleet.settings.home) as api:
        scraped = {"job_name": "mediastorm", "static_configs": [{"targets": [api.url.removeprefix("http://")]}]}
        pace = {"scrape_interval": "3s", "evaluation_interval": "1s"}
        config = {"global": pace, "rule_files": [str(MONITORING / "alerts.yml")], "scrape_configs": [scraped]}
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        with subprocess.Popen(
            [program, f"--web.listen-address={address}", "--log.level=error"], cwd=tmp_path
        ) as server:
            try:
                for query in queries():
                    until(functools.partial(has_data, query), 60, query, pause=0.5)
                until(lambda: rules() == ["ok"] * 4, what="the rules")
            finally:
                server.terminate()
        history = api.get(f"{fleet['index'].name}/history").json()["samples"]
    assert history[-1]["lag_records"] is not None


def test_an_embedded_home_has_no_lag_to_report(home):
    home.collection("small").add(np.ones((3, 2), np.float32), ["a", "b", "c"])
    seen = snapshot(home)
    assert (seen["jobs"], seen["problems"]) == ([], [])
    assert [(one["name"], one["stored"], one["lag"]) for one in seen["collections"]] == [("small", 3, None)]
    samples = [line for line in scrape(home).splitlines() if not line.startswith("#")]
    assert samples[:2] == ["mediastorm_problems 0.0", 'mediastorm_collection_stored_records{name="small"} 3.0']
    info = home.collection("small").info()
    counts = {"read": 3, "indexed": 3, "refused": 0}
    assert samples[2:5] == [f'mediastorm_collection_{one}_total{{name="small"}} {n}.0' for one, n in counts.items()]
    assert samples[5:] == [f'mediastorm_collection_{part}{{name="small"}} {info[part]}.0' for part in PARTS]


def test_a_cluster_that_is_down_is_reported_and_raises_nothing(home):
    plan = StackPlan({})
    plan.choose_ports()
    with mediastorm.open(home.settings.save(**plan.addresses).home) as unreachable:
        assert snapshot(unreachable)["problems"][0].startswith("kafka is down; start it")
        assert 'mediastorm_service_up{service="jobmanager"} 0.0' in scrape(unreachable)


def test_the_dashboard_the_alerts_and_the_manual_name_only_metrics_that_exist(home):
    exported = set(re.findall(r"# TYPE (\w+)", scrape(home)))
    used = set(re.findall(r"mediastorm_\w+", " ".join(queries())))
    assert {"mediastorm_job_lag_records", "mediastorm_job_shed_total"} < used <= exported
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
                    sender.send(topic_name(name, "records"), b"[{}, {}, {}, {}]", partition)
                sender.flush()
            least = time.time() - after
            (seen,) = (one for one in snapshot(home)["collections"] if one["name"] == name)
            assert (seen["arrived"], seen["done"], seen["lag"], seen["lag_records"]) == (3, 0, 3, 9)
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
