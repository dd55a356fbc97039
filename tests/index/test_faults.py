"""Things go wrong in the middle of a storm, for both keys at once. The result must be that of an undisturbed run."""

import contextlib
import itertools
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import happybase
import numpy as np
import orjson
import psutil
import pytest
from kafka import KafkaAdminClient, TopicPartition

import mediastorm
from mediastorm import ServiceError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.kafka.client import Sender, Topics, topic_name
from mediastorm.io.stores import open_store
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.rest import Flink
from mediastorm.stack.local import LocalStack
from support.homes import fresh_name
from support.jobs import failed_write, kill, pids, restores, take_checkpoint
from support.model import contents, random_writes
from support.waiting import until

pytestmark = pytest.mark.stack

DIM, IDS = 8, 600


class Stream:
    """A collection on the stack, and an embedded twin that is given the same writes in peace."""

    def __init__(self, cluster, embedded, key, versioned):
        self.home, self.name = cluster, fresh_name()
        self.collection, self.twin = (
            home.create(self.name, DIM, dtype="uint8", key=key, versioned=versioned) for home in (cluster, embedded)
        )
        self.stored = Catalog(open_store(cluster.settings, 60)).open(self.name)
        self.topic, self.ids, self.unseen, self.bad = topic_name(self.name, "records"), set(), [], set()
        self._random, self._messages = np.random.default_rng(len(key)), itertools.count()
        self._versions = iter(self._random.permutation(10**6).tolist()) if versioned else None

    def next_message(self):
        """An id keeps to its partition. Each message ends with a record that must be refused."""
        number = next(self._messages)
        writes = random_writes(self._random, 100, DIM, IDS, self._versions)
        for write in writes:
            write["id"] += f"-{number % 4}"
        self.ids |= {write["id"] for write in writes}
        self.unseen += writes
        self.bad.add(bad := f"bad-{number}")
        return b"\n".join(map(orjson.dumps, [*writes, {"id": bad, "vector": [1]}])), number % 4

    def submit(self, parallelism=None):
        self.job = self.home.submit("index", self.name, parallelism)["id"]

    def through(self):
        manifest = self.stored.manifest()
        return manifest.through(manifest.topic_epoch)

    def ends(self):
        with Topics(self.home.settings) as topics:
            return topics.offsets(self.topic, earliest=False)

    def restores(self):
        return restores(self.home.settings, self.job)

    def check(self):
        ends = self.ends()
        until(lambda: {p: offset + 1 for p, offset in self.through().items()} == ends, 180, "the backlog")
        if self.unseen:
            assert self.twin.add(self.unseen).indexed == len(self.unseen)
        self.unseen = []
        expected = contents(self.twin, self.ids)
        assert contents(self.collection, self.ids) == expected
        assert self.collection.info()["count"] == len(expected) > 0
        assert {refusal.id for refusal in self.collection.refused() if refusal.id} == self.bad
        query = np.full(DIM, 100)
        assert np.array_equal(*(one.search(query, exact=True).distances for one in (self.collection, self.twin)))


def each(streams, call):
    with ThreadPoolExecutor(len(streams)) as pool:
        return list(pool.map(call, streams))


@pytest.fixture(scope="module")
def streams(cluster, tmp_path_factory):
    with mediastorm.open(tmp_path_factory.mktemp("twin")) as embedded:
        both = [Stream(cluster, embedded, "cells", versioned=False), Stream(cluster, embedded, "dvc", versioned=True)]
        each(both, Stream.submit)
        yield both


def send(streams, done):
    """As a careful producer does: a message that was not acknowledged is sent again before any later one."""
    waiting = []
    while waiting or not done():
        with contextlib.suppress(ServiceError), Sender(streams[0].home.settings) as sender:
            while waiting or not done():
                waiting = waiting or [(stream.topic, *stream.next_message()) for stream in streams]
                for message in waiting:
                    sender.send(*message)
                sender.flush()
                waiting = []
                time.sleep(0.2)


def send_to_every_partition(streams):
    with Sender(streams[0].home.settings) as sender:
        for stream in streams * 4:
            sender.send(stream.topic, *stream.next_message())
        sender.flush()


@contextlib.contextmanager
def storm(streams):
    """The body runs once both jobs are busy and have a checkpoint. Afterwards nothing may differ."""
    done, before, flink = threading.Event(), each(streams, Stream.through), Flink(streams[0].home.settings.flink)
    producer = threading.Thread(target=send, args=(streams, done.is_set), daemon=True)
    producer.start()
    try:
        for stream, earlier in zip(streams, before, strict=True):
            until(partial(lambda one, old: len(now := one.through()) == 4 and now != old, stream, earlier))
            counts = partial(flink.request, "GET", f"/jobs/{stream.job}/checkpoints")
            until(partial(lambda ask: ask()["counts"]["completed"], counts))
        yield
    finally:
        done.set()
        streams[0].home.up()
        producer.join()
    each(streams, Stream.check)


@contextlib.contextmanager
def restored_from_a_checkpoint(streams):
    before = each(streams, Stream.restores)
    yield
    assert all(now > earlier for now, earlier in zip(each(streams, Stream.restores), before, strict=True))


def test_kill_the_python_workers(cluster, streams):
    with restored_from_a_checkpoint(streams), storm(streams):
        children = psutil.Process(pids(cluster.settings)["taskmanager"]).children(recursive=True)
        workers = [child for child in children if not child.children() and "python" in child.name()]
        assert workers
        for worker in workers:
            worker.kill()


@pytest.mark.long
def test_kill_thrift_and_take_its_port(cluster, streams):
    settings, port = cluster.settings, int(cluster.settings.hbase.split(":")[1])

    def take_the_port():
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))

    with storm(streams):
        kill(settings, "thrift")
        assert "Thrift server" in failed_write(settings, streams[0].name)
        with until(take_the_port), pytest.raises(ServiceError, match=f"thrift cannot start.*{port}.*mediastorm down"):
            LocalStack(settings).up()


def test_kill_kafka_and_hbase(cluster, streams):
    before = pids(cluster.settings)
    with storm(streams):
        for service, words in (("kafka", "Kafka"), ("hbase", "HBase")):
            kill(cluster.settings, service)
            assert words in failed_write(cluster.settings, streams[0].name)
    restarted = {name for name, pid in pids(cluster.settings).items() if pid != before[name]}
    assert restarted - {"taskmanager"} == {"kafka", "hbase"}  # Flink may end a TaskManager whose tasks fail


@pytest.mark.long
def test_every_write_to_hbase_fails_for_a_while(cluster, streams):
    host, port = cluster.settings.hbase.split(":")
    flink, start = Flink(cluster.settings.flink), time.time()
    hbase = happybase.Connection(host, int(port))
    with contextlib.closing(hbase), restored_from_a_checkpoint(streams), storm(streams):
        hbase.disable_table(cluster.settings.hbase_table)
        try:
            until(lambda: all(any(when > start for when, _ in flink.failures(one.job)) for one in streams))
        finally:
            hbase.enable_table(cluster.settings.hbase_table)


@pytest.mark.long
def test_stop_and_submit_at_another_parallelism(cluster, streams):
    with storm(streams):
        assert cluster.stop("index", streams[0].name)["savepoint"]
        each(streams, lambda stream: stream.submit(1))  # the second is still running
    assert all(each(streams, Stream.restores))
    assert all(stream.stored.manifest().segments[-1].shard == "0/1" for stream in streams)


@pytest.mark.long
def test_submit_with_the_savepoint_gone_and_the_whole_topic_replayed(cluster, streams):
    def lose_all_progress(stream):
        shutil.rmtree(cluster.stop("index", stream.name)["savepoint"].removeprefix("file:"))
        stream.stored.commit(lambda manifest: manifest.watermarks.clear())
        stream.submit(1)

    with storm(streams):
        each(streams, lose_all_progress)
    assert not any(each(streams, Stream.restores))


def saved(cluster, name):
    """The _metadata of each checkpoint, oldest first."""
    return sorted((cluster.settings.home / "checkpoints" / name).rglob("_metadata"), key=lambda f: f.stat().st_mtime)


def test_up_passes_over_damaged_checkpoints_and_leaves_a_cancelled_job_alone(cluster, streams):
    settings, (half_damaged, damaged) = cluster.settings, streams
    with storm(streams):
        for _ in range(2):
            take_checkpoint(settings, half_damaged.job)
        kill(settings, "jobmanager")
        cut = [saved(cluster, half_damaged.name)[-1], *saved(cluster, damaged.name)]
        for file in cut:
            file.write_bytes(file.read_bytes()[:100])
        cluster.up()
        ids = {job["name"]: job["id"] for job in cluster.status()["jobs"]}
        half_damaged.job, damaged.job = ids[half_damaged.name], ids[damaged.name]
    assert each(streams, Stream.restores) == [1, 0]
    assert not any(file.exists() for file in cut)
    Flink(settings.flink).cancel(damaged.job)
    assert ("index", damaged.name) not in Jobs(settings).lost()


@pytest.mark.long
def test_input_that_kafka_expired_is_reported_and_the_rest_is_indexed(cluster, streams):
    each(streams, lambda stream: cluster.stop("index", stream.name, force=True))
    kept = [(set(stream.bad), stream.ends()) for stream in streams]
    send_to_every_partition(streams)
    with contextlib.closing(KafkaAdminClient(bootstrap_servers=cluster.settings.kafka)) as admin:
        for stream, (bad, _) in zip(streams, kept, strict=True):
            admin.delete_records({TopicPartition(stream.topic, p): end for p, end in stream.ends().items()})
            stream.unseen, stream.bad = [], bad
    each(streams, lambda stream: stream.submit(1))
    send_to_every_partition(streams)
    each(streams, Stream.check)
    for stream, (_, ends) in zip(streams, kept, strict=True):
        losses = sorted(refusal.source for refusal in stream.collection.refused() if not refusal.id)
        assert [loss.split(" offset")[0] for loss in losses] == [f"{stream.topic} partition {p}" for p in range(4)]
        assert all(str(ends[partition]) in loss.split(" offset")[1] for partition, loss in enumerate(losses))
