"""The index and search jobs on the real stack. The tests share jobs, because each takes ten seconds to start."""

import itertools
import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
from confluent_kafka import Producer

import mediastorm
from mediastorm.index.storage import rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.copy import copy_collection
from mediastorm.index.storage.manifest import SegmentInfo
from mediastorm.io.kafka.client import FRAMING_BYTES, Topics
from mediastorm.io.stores import embedded_store, open_store
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.runtime.rest import Flink
from mediastorm.search.follower import Follower
from mediastorm.stack.flink import flink_home
from mediastorm.stack.java import java_environment
from support.homes import fresh_name, run
from support.jobs import pids
from support.model import Model, clustered, contents, random_writes, scan_distances
from support.order import distinct_rows, inserted_one_at_a_time, priority_of, stored_list
from support.storage import shrink_limits
from support.topics import ask, await_receipt, configure, consume, produce
from support.waiting import until

pytestmark = pytest.mark.stack


def arrow_message(**columns):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.fixture(scope="module")
def idle(cluster):
    """A `dvc` collection, with its job started by Flink's own command. It is written in odd batches and left alone."""
    vectors, settings = distinct_rows(np.random.default_rng(2), 3000, 9), cluster.settings
    name = cluster.create(fresh_name(), 9, dtype="uint8", key="dvc", sample=vectors).name
    script = Path(__file__).parents[2] / "jobs/index.py"
    subprocess.run(
        [flink_home() / "bin/flink", "run", "-d", "-py", script, name, "--home", settings.home],
        env=os.environ | java_environment() | {"FLINK_CONF_DIR": str(settings.home / "stack/conf/flink")},
        check=True,
    )
    job = cluster.submit("index", name)
    assert not job["started"]
    topic, cuts = f"mediastorm.{name}.records", [100, 101, 108, 1000, 2500, len(vectors)]
    lone = [{"id": row, "vector": vectors[row].tolist()} for row in range(100)]
    blocks = [[arrow_message(id=range(a, b), vector=vectors[a:b].tolist())] for a, b in itertools.pairwise(cuts)]
    for messages in (lone, *blocks):
        await_receipt(settings.kafka, topic, produce(settings.kafka, topic, *messages))
    with mediastorm.open(settings.home) as own:
        assert own.collection(name).info()["count"] == len(vectors)
        yield SimpleNamespace(collection=own.collection(name), job=job["id"], vectors=vectors, since=time.monotonic())


def test_dvc_gives_the_list_of_one_at_a_time_insertion_for_any_batching(cluster, idle):
    expected = inserted_one_at_a_time(idle.vectors, priority_of(idle.vectors))
    assert stored_list(cluster.settings, idle.collection.name) == expected


@pytest.mark.long
def test_the_search_job_gives_a_window_of_that_list(cluster, idle):
    name, query = idle.collection.name, idle.vectors[5]
    cluster.submit("search", name)
    answer = ask(cluster.settings.kafka, name, {"query_id": 1, "vector": query.tolist(), "window": 20})[1]
    assert [hit["id"] for hit in answer["hits"]] == cluster.collection(name).search(query, window=20).ids[0].tolist()


def test_flink_run_starts_the_four_phases(cluster, idle):
    plan = Flink(cluster.settings.flink).request("GET", f"/jobs/{idle.job}/plan")["plan"]
    graph = " ".join(node["description"] for node in plan["nodes"])
    assert [phase for phase in ("MAP 1", "COMBINE", "MAP 2", "REDUCE") if phase not in graph] == []


def test_each_phase_batches_for_its_own_time(cluster, idle):
    log = "".join(file.read_text(errors="replace") for file in cluster.settings.logs.glob("taskmanager*.log*"))
    assert {"50", "100", "20"} <= set(re.findall(r"maximum bundle time is configured to (\d+)", log))


@pytest.fixture(scope="module")
def served(cluster):
    name = cluster.create(fresh_name(), 4, dtype="uint8").name
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: cluster.submit(job, name), ["index", "search"]))
    return cluster.collection(name)


def test_a_plain_kafka_client_indexes_and_searches(cluster, served):
    kafka, topic = cluster.settings.kafka, f"mediastorm.{served.name}.records"
    vectors = clustered(np.random.default_rng(0), 3000, 4, "uint8")
    last = produce(
        kafka,
        topic,
        arrow_message(id=[f"a{row}" for row in range(3000)], vector=vectors.tolist(), odd=np.arange(3000) % 2),
        {"id": "007", "vector": [0, 0, 0, 0], "tags": {"site": "a"}},
        b'{"id": "short", "vector": [1]}\n{"id": "kept", "vector": [0, 0, 0, 2]}\n'
        b'{"id": "big", "vector": [0, 0, 0, 256]}',
        b"\xff\x00 no record",
        b"",
        {"id": "a0", "delete": True},
    )
    await_receipt(kafka, topic, last)
    refused = consume(kafka, f"mediastorm.{served.name}.refused", lambda seen: len(seen) >= 4)
    assert sorted((one["source"].split()[4].strip(","), one["id"] or "") for one in refused) == [
        ("2", "big"),
        ("2", "short"),
        ("3", ""),
        ("4", ""),
    ]
    query = vectors[0].tolist()
    answers = ask(
        kafka,
        served.name,
        {"query_id": "near", "vector": [0, 0, 0, 0], "radius": 2},
        {"query_id": "odd", "vector": query, "k": 7, "exact": True, "where": "odd = 1"},
        {"query_id": "deleted", "vector": query, "k": 50},
        {"query_id": "bad", "vector": [1]},
    )
    assert answers["near"]["hits"] == [
        {"id": "007", "distance": 0, "tags": {"site": "a"}},
        {"id": "kept", "distance": 2, "tags": {}},
    ]
    truth = np.sort(scan_distances("l2", query, vectors[1::2]))[:7]
    assert [hit["distance"] for hit in answers["odd"]["hits"]] == pytest.approx(truth)
    assert len({hit["id"] for hit in answers["deleted"]["hits"]} - {"a0"}) == 50
    assert "1 value" in answers["bad"]["error"]

    batch = arrow_message(query_id=range(200), vector=vectors[:200].tolist(), exact=[True] * 200)
    produce(kafka, f"mediastorm.{served.name}.queries", batch)
    results = consume(kafka, f"mediastorm.{served.name}.results", lambda seen: len(seen) >= 204)
    by_id = {result["query_id"]: [hit["distance"] for hit in result.get("hits", [])] for result in results}
    assert [by_id[row] for row in range(200)] == served.search(vectors[:200], exact=True).distances.tolist()


def test_single_messages_of_every_kind_keep_their_order_and_their_offsets(cluster, served):
    kafka, topic, wanted, bad = cluster.settings.kafka, f"mediastorm.{served.name}.records", {}, []
    first, producer = produce(kafka, topic, {"id": "s0", "delete": True}) + 1, Producer({"bootstrap.servers": kafka})
    for number, kind in enumerate(np.random.default_rng(4).choice(4, 20_000, p=[0.45, 0.45, 0.097, 0.003])):
        id, vector = f"s{number % 701}", [255, 255, number // 256, number % 256]
        texts = [{"id": id, "vector": vector}, None, {"id": id, "delete": True}, None]
        producer.produce(topic, json.dumps(texts[kind]) if texts[kind] else bytes(vector[: 5 - kind]), id, 0)
        if kind == 3:
            bad.append(first + number)
        else:
            wanted[id] = None if kind == 2 else vector
    assert producer.flush(60) == 0
    await_receipt(kafka, topic, first + number)
    found = served.get(list(wanted))
    assert [record and record.vectors[0].tolist() for record in found] == list(wanted.values())

    def binary_refusals(seen):
        return sorted(int(one["source"].split()[4]) for one in seen if "2 bytes where 4" in one["reason"])

    seen = consume(kafka, f"mediastorm.{served.name}.refused", lambda seen: len(binary_refusals(seen)) >= len(bad))
    assert binary_refusals(seen) == bad
    served.delete(list(wanted))


def test_a_searcher_whose_lease_is_not_renewed_still_finds_what_was_reported(cluster, served, monkeypatch):
    monkeypatch.setattr(Follower, "_renew", lambda self: None)
    kafka, topic, query = cluster.settings.kafka, f"mediastorm.{served.name}.records", [254, 1, 254, 1]
    with mediastorm.open(cluster.settings.home) as other, ThreadPoolExecutor() as pool:
        for id in map("leased-{}".format, range(3)):
            for write, there in (
                (lambda id=id: await_receipt(kafka, topic, produce(kafka, topic, bytes(query), key=id.encode())), True),
                (lambda id=id: served.delete([id]), False),
            ):
                written = pool.submit(write)
                while not written.done():
                    other.collection(served.name).search(query)
                written.result()
                assert other.collection(served.name).count(f"id = '{id}'") == there
                assert (id in other.collection(served.name).search(query).ids[0]) == there


def test_the_largest_message_is_indexed(cluster, served):
    kafka, topic = cluster.settings.kafka, f"mediastorm.{served.name}.records"
    message = b'{"id": "padded", "vector": [9, 9, 9, 9]}'.ljust(MAX_MESSAGE_BYTES - FRAMING_BYTES)
    await_receipt(kafka, topic, produce(kafka, topic, message))
    assert served.get("padded")[0].vector.tolist() == [9, 9, 9, 9]


def test_long_answers_are_paged_and_a_filter_is_judged_by_all_shards(cluster, served):
    kafka, results = cluster.settings.kafka, f"mediastorm.{served.name}.results"
    ids = [f"far-{row}" for row in range(2500)]
    served.add(np.full((2500, 4), 255), ids, tags=[{"year": 2020}] * 2499 + [{"year": 2020, "rare": True}])
    configure(kafka, results, "max.message.bytes", 40_000)
    near = {"vector": [255] * 4, "radius": 0}
    answers = ask(
        kafka,
        served.name,
        near | {"query_id": "cut", "k": 3},
        near | {"query_id": "rare", "where": "rare = true"},
        near | {"query_id": "id", "where": "id IN ('far-7', 'far-8')"},
        near | {"query_id": "none", "where": "year = 1999"},
        near | {"query_id": "misspelt", "where": "rore = true"},
        {"query_id": "mistyped", "vector": [0] * 4, "where": "year = '2020'"},
        near | {"query_id": "twice", "embedding": [0] * 4},
        near | {"query_id": "all", "where": "year = 2020"},
    )
    assert (len(answers["cut"]["hits"]), answers["cut"]["more"]) == (3, True)
    for query, expected in {"rare": ["far-2499"], "id": ["far-7", "far-8"], "none": []}.items():
        assert ([hit["id"] for hit in answers[query]["hits"]], answers[query]["more"]) == (expected, False)
    for query, words in {"misspelt": "did you mean rare?", "mistyped": "is a number", "twice": "both"}.items():
        assert words in answers[query]["error"]

    def pages(seen):
        return sorted((one for one in seen if one["query_id"] == "all"), key=lambda one: one["page"])

    whole = pages(consume(kafka, results, lambda seen: len(pages(seen)) >= answers["all"]["pages"]))
    assert [hit["id"] for page in whole for hit in page["hits"]] == sorted(ids)
    assert [(page["page"], page["more"]) for page in whole] == [(n + 1, False) for n in range(len(whole))]


def test_two_writers_and_a_backup_while_they_write(cluster, served, tmp_path):
    def write(writer):
        with mediastorm.open(cluster.settings.home) as own:
            for step in range(3):
                ids = [f"{writer}-{step}-{row}" for row in range(500)]
                assert own.collection(served.name).add(np.full((500, 4), step), ids).indexed == 500

    before = served.info()["count"]
    with ThreadPoolExecutor() as pool, mediastorm.open(tmp_path / "laptop") as laptop:
        writers, counts = [pool.submit(write, writer) for writer in "xy"], []
        while not all(writer.done() for writer in writers):
            served.backup(tmp_path / "backup")
            counts.append(laptop.restore(f"copy{len(counts)}", tmp_path / "backup").info()["count"])
        [writer.result() for writer in writers]
    assert counts == sorted(counts)
    assert before <= counts[0] < served.info()["count"] == before + 3000


@pytest.mark.long
def test_the_shards_compactors_take_over_a_large_collection_and_are_started_again(cluster, served, monkeypatch):
    stored, model, random = served.handle.current().stored, Model(), np.random.default_rng(1)
    shrink_limits(monkeypatch, page=4096, most=2**28)
    before = served.info()["count"]
    Compactor(stored).settle()
    assert stored.manifest().paged

    def write_until_divided():
        model.apply(writes := random_writes(random, 300, 4, ids=200))
        served.add(writes)
        assert contents(served, model.latest) == model.contents()
        until(lambda: not Compactor(stored, shards=2).due(), what="the paging of the tail")

    def compactors():
        workers = psutil.Process(pids(cluster.settings)["taskmanager"]).children(recursive=True)
        return [one for one in workers if one.status() != "zombie" and "mediastorm.index.upkeep" in one.cmdline()]

    write_until_divided()
    assert {segment.shard for segment in stored.manifest().listed} == {"0/2", "1/2"}
    for compactor in compactors():
        compactor.kill()
    until(lambda: "ended with status -9" in " ".join(stored.manifest().problems()), what="a report of the loss")
    write_until_divided()
    served.delete(gone := served.search([99] * 4).ids[0, :3].tolist())
    assert served.info()["count"] == before + len(model.contents()) - len(gone)
    hits = ask(cluster.settings.kafka, served.name, {"query_id": "paged", "vector": [99] * 4, "probes": 999})["paged"]
    assert [hit["distance"] for hit in hits["hits"]] == served.search([99] * 4, exact=True).distances[0].tolist()


def test_a_damaged_row_is_an_error_for_the_search_job(cluster, served):
    stored = Catalog(open_store(cluster.settings)).open(served.name)
    cluster.stop("index", served.name, force=True)
    unread = "f" * 12 + "-0"

    def list_a_segment_whose_row_is_damaged(manifest):
        manifest.segments.append(SegmentInfo(unread, "0/1", [0, 2**16 - 1], "", 1, 1, [0, *[20] * 7]))

    stored.store.put([(rows.chunk_key(stored.uid, unread, 0), b"not what was written")])
    stored.commit(list_a_segment_whose_row_is_damaged)
    answer = ask(cluster.settings.kafka, served.name, {"query_id": "damaged", "vector": [0, 0, 0, 0]})["damaged"]
    assert "hits" not in answer
    assert unread in answer["error"]


@pytest.mark.long
def test_a_dropped_name_leaves_nothing_and_starts_empty(cluster, served, tmp_path):
    name, uid = served.name, Catalog(open_store(cluster.settings)).open(served.name).uid
    assert run(cluster.settings.home, "drop", name, "--yes").status == 0
    assert [job for job in cluster.status()["jobs"] if job["name"] == name] == []
    assert [key for key in open_store(cluster.settings).keys("0", "~") if uid in key] == []
    assert not (cluster.settings.home / "checkpoints" / name).exists()
    (tmp_path / "new.jsonl").write_text('{"id": "new", "vector": [1, 2]}\n{"id": "odd", "vector": [1]}\n')
    added = run(cluster.settings.home, "--json", "add", name, tmp_path / "new.jsonl")
    assert (added.status, *(added.lines[0][count] for count in ("read", "indexed", "refused"))) == (3, 2, 1, 1)
    assert [hit.id for hit in served.search([0, 0])[0]] == ["new"]
    with Topics(cluster.settings) as topics:
        assert sum(topics.offsets(f"mediastorm.{name}.records", earliest=False).values()) == 1
    cluster.drop(name)


@pytest.mark.long
def test_up_carries_an_embedded_collection_over_and_later_writes_win(cluster, home):
    random, model, name = np.random.default_rng(1), Model(), fresh_name()
    home.create(name, 6, dtype="uint8", key="dvc", sample=clustered(random, 100, 6, "uint8"))
    model.apply(writes := random_writes(random, 500, 6, ids=200))
    home.collection(name).add(writes)
    source, target = Catalog(embedded_store(home.settings)), Catalog(embedded_store(cluster.settings))
    copy_collection(source.open(name), target, name, lambda _: None)
    assert cluster.up()[name] == "moved into HBase"
    assert target.names() == []
    for _ in range(3):
        model.check(cluster.collection(name), random.integers(0, 256, 6))
        model.apply(writes := random_writes(random, 300, 6, ids=200))
        cluster.collection(name).add(writes)
    assert contents(cluster.collection(name), model.latest) == model.contents()
    cluster.drop(name)


def test_a_write_after_70_idle_seconds(cluster, idle):
    """The Thrift server hangs up on a connection after 60 s. The tests above use up most of the wait."""
    time.sleep(max(0, idle.since + 70 - time.monotonic()))
    assert idle.collection.add(np.ones((50, 9)), [f"later-{row}" for row in range(50)]).indexed == 50
    assert idle.collection.info()["count"] == len(idle.vectors) + 50
    assert Flink(cluster.settings.flink).failures(idle.job) == []
