"""Every job reads every codec, outlives every message, and keeps within its topics' limits."""

import base64
import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer

from mediastorm.api.home import Home
from mediastorm.errors import InputError, ServiceError
from mediastorm.filter import api as filter
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.io.stores.hbase import HBaseStore
from mediastorm.recognize import api as recognize
from mediastorm.recognize.setups import Setup
from mediastorm.records.block import Refusal
from mediastorm.runtime.control_topics import last_messages
from mediastorm.runtime.jobs import Jobs
from mediastorm.shed.model_file import model_path, write_model
from support.homes import fresh_name
from support.jobs import Outputs
from support.pictures import encoded
from support.shedding import coin, model_of, vote
from support.topics import make_topics, set_limit

CODECS = ("gzip", "snappy", "lz4", "zstd")
SMALL = 16_384
DEEP = "[" * 1000 + "]" * 1000
ODD_VALUES = ("null", "true", "-1", "1e308", str(2**64 - 1), "NaN", '""', '"\\ud800"', '"\\u0000"', "{}", DEEP)
ODD_VALUES += (json.dumps("\x01" * 20_000),)
ODD_PAYLOADS = (None, b"", b"\0", b"{", b"null", b"\xff\xff\xff\xff", b"\xff\xfe{", b"[" * 100_000, DEEP.encode())
ODD_KEYS = (b"", b"\xff\xfe", b"k" * 2**19)


def test_an_unforeseen_error_is_the_messages_and_an_outage_is_not():
    with pytest.raises(InputError, match="RecursionError"), blaming_the_message:
        json.loads("[" * 100_000)
    with socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        store = HBaseStore(f"127.0.0.1:{nobody_listens.getsockname()[1]}", "table", 1)
        with pytest.raises(ServiceError), blaming_the_message:
            store.get(["key"])
    with pytest.raises(OSError, match="No space"), blaming_the_message, open("/dev/full", "wb", 0) as disk:
        disk.write(b"1")


def test_a_refusal_of_any_text_is_small_json_that_keeps_both_ends():
    message = encode_refusal(Refusal("here", "what\ud800" + "\x01" * 10**6 + "how", "\x01" * 512))
    assert len(message) <= 8192
    refusal = json.loads(message)
    assert (refusal["source"], refusal["id"]) == ("here", "\x01" * 512)
    assert (refusal["reason"][:10], refusal["reason"][-3:]) == ("what\\ud800", "how")


@pytest.fixture
def cluster(stack):
    """Each test drops its own name."""
    with Home(stack) as home:
        yield home


def send(settings, topic, messages, codec="zstd"):
    """Each message is a value, or a value and a key."""
    producer = Producer({"bootstrap.servers": settings.kafka, "compression.type": codec, "message.max.bytes": 10**9})
    errors = []
    for message in messages:
        value, key = message if isinstance(message, tuple) else (message, None)
        # Padded, because a batch that would not shrink is sent as it is.
        value = json.dumps(value) + " " * 500 if isinstance(value, dict) else value
        producer.produce(topic, value, key, 0, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None] * len(messages)


def poison(settings, name, kind, good, **others):
    """Make the topic as a user would, and fill it with variants of a good message and its `others` fields."""
    make_topics(settings.kafka, name, **{kind: 1_048_588})
    topic, fields = f"mediastorm.{name}.{kind}", {key: json.dumps(value) for key, value in good.items()}
    variants = [fields | {key: odd} for key in (*good, *others) for odd in ODD_VALUES]
    texts = ["{" + ",".join(f'"{key}":{value}' for key, value in one.items()) + "}" for one in variants]
    too_large = json.dumps(good).encode() + b" " * 50 * 2**20
    send(settings, topic, [too_large, *ODD_PAYLOADS, *texts, *((b"\xff\xd8\xff", key) for key in ODD_KEYS)])
    with contextlib.closing(KafkaProducer(bootstrap_servers=settings.kafka)) as producer:
        for time in (-1, -(2**40), 1):
            producer.send(topic, json.dumps(good).encode(), partition=0, timestamp_ms=time).get(60)


def send_in_every_codec(settings, name, kind, message):
    for codec in CODECS:
        send(settings, f"mediastorm.{name}.{kind}", [message(codec)], codec)


@contextlib.contextmanager
def unharmed(cluster, name, jobs, kinds):
    """The jobs' outputs. No job may fail while they are read."""

    def no_job_failed():
        assert [failure for id in ids for failure in Jobs(cluster.settings).flink.failures(id)] == []

    try:
        with ThreadPoolExecutor() as pool:
            ids = list(pool.map(lambda job: cluster.submit(job, name, 1 if len(jobs) > 1 else None)["id"], jobs))
        with Outputs(cluster.settings, name, kinds) as outputs:
            yield outputs.got, lambda condition, what: outputs.until(condition, what, no_job_failed)
        no_job_failed()
    finally:
        cluster.drop(name)


def values(messages, field):
    return {message.get(field) for message in messages}


def said(messages, *words):
    return any(all(word in json.dumps(message) for word in words) for message in messages)


def picture(seed):
    return base64.b64encode(encoded(np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8))).decode()


@pytest.mark.stack
def test_the_four_jobs_of_a_collection(cluster):
    settings, name, vector = cluster.settings, fresh_name(), [1] * 176
    poison(settings, name, "images", {"id": "a", "image": picture(0)}, tags=0, path=0, version=0, delete=0)
    poison(settings, name, "records", {"id": "b", "vector": vector}, tags=0, vectors=0, points=0, delete=0)
    poison(settings, name, "queries", {"query_id": "q", "vector": vector}, k=0, where=0, radius=0, image=0)
    make_topics(settings.kafka, name, results=SMALL, refused=SMALL, duplicates=SMALL, receipts=SMALL)
    collection = cluster.create(name, features="mpeg7")
    set_limit(settings.kafka, f"mediastorm.{name}.records", SMALL)
    send_in_every_codec(settings, name, "records", lambda codec: {"id": f"r-{codec}", "vector": vector})
    send_in_every_codec(settings, name, "images", lambda codec: {"id": f"i-{codec}", "image": picture(1)})
    # Together they are too much for `records`, and their ids for one verdict. The last is too much by itself.
    copies = [{"id": "\x01" * 500 + str(n), "image": picture(2), "tags": {"text": "x" * 4000}} for n in range(9)]
    large = {"id": "large", "image": picture(3), "tags": {"a": "x" * 16_300}}
    send(settings, f"mediastorm.{name}.images", [*copies, large])

    jobs, kinds = ("index", "extract", "search", "pivots"), ("results", "refused", "duplicates")
    with unharmed(cluster, name, jobs, kinds) as (got, until):
        photos = {f"i-{codec}" for codec in CODECS} | values(copies, "id")
        until(lambda: photos | {"large"} <= values(got["duplicates"], "id"), "the verdicts")
        until(lambda: said(got["refused"], '"large"', "max.message.bytes"), "the large photo's refusal")
        assert any(verdict["more"] for verdict in got["duplicates"] if verdict["id"] in photos)
        wanted = sorted(photos | {f"r-{codec}" for codec in CODECS})
        until(lambda: all(collection.get(wanted)), "every good record")
        for kind in ("images", "records"):
            assert said(got["refused"], f'{kind} partition 0 offset 0"', "limit")
        send_in_every_codec(settings, name, "queries", lambda codec: {"query_id": codec, "vector": vector, "k": 100})
        until(lambda: set(CODECS) <= values(got["results"], "query_id"), "the answers")
        assert all(answer["pages"] > 1 for answer in got["results"] if answer["query_id"] in CODECS)


@pytest.mark.stack
def test_the_filter_job(cluster, tmp_path):
    settings, name = cluster.settings, fresh_name()
    rows = (f"r{row},{'yes' if row % 2 else 'no'},{row % 2 * 9 + row / 100},{row % 7}\n" for row in range(100))
    (tmp_path / "items.csv").write_text("id,wanted,v0,v1\n" + "".join(rows))
    stages = 'features = "vector"\ndeadline = 600\n[stages.wanted]\ncolumn = "wanted"\nkeep = "yes"\ncapacity = 1e6\n'
    (tmp_path / "stages.toml").write_text(stages)
    filter.train(settings, name, tmp_path / "items.csv", tmp_path / "stages.toml")
    poison(settings, name, "records", {"id": "a", "vector": [0, 0]}, tags=0, vectors=0, delete=0)
    poison(settings, name, "control", {"stage": "wanted", "point": 0.1}, model=0)
    make_topics(settings.kafka, name, accepted=SMALL, decisions=SMALL, refused=SMALL, status=SMALL)
    send_in_every_codec(settings, name, "records", lambda codec: {"id": codec, "vector": [30, 3]})
    block = [{"id": f"b{row}", "vector": [30, 3]} for row in range(2000)]
    block[7] = {"id": "large", "vectors": [[30, 3]] * 3000}
    send(settings, f"mediastorm.{name}.records", [json.dumps(block)])
    send_in_every_codec(settings, name, "control", lambda codec: {"stage": codec, "point": 0.1})

    with unharmed(cluster, name, ["filter"], ("decisions", "refused")) as (got, until):
        wanted = {*CODECS, *values(block, "id")} - {"large"}
        until(lambda: wanted <= values(got["decisions"], "id"), "the decisions")
        until(lambda: all(said(got["refused"], "control", codec) for codec in CODECS), "the pins' refusals")
        until(lambda: said(got["refused"], '"large"', "max.message.bytes"), "the large record's refusal")
        assert {one["id"] for one in got["decisions"] if one["outcome"] == "accepted"} >= wanted
        assert "large" not in values(got["decisions"], "id")
        assert said(got["refused"], 'records partition 0 offset 0"', "limit")
        # Our own consumer reads the codecs too.
        pins = last_messages(settings, name, ["control"], 10_000)["control"]
        assert all(any(f'"{codec}"'.encode() in pin for pin in pins) for codec in CODECS)


@pytest.mark.stack
def test_the_shed_job(cluster):
    settings, name, sources = cluster.settings, fresh_name(), [f"{n:0250}" for n in range(80)]
    tasks = [vote(f"t{n}", **{source: 0.9}) for n, source in enumerate(sources)]
    write_model(model_of(map(coin, sources), tasks, budget=1), model_path(settings, name))
    poison(settings, name, "readings", {"time": 5, "source": sources[0], "value": 1}, values=0, image=0)
    poison(settings, name, "control", {"budget": 1, "from": 0})
    make_topics(settings.kafka, name, plan=SMALL, decisions=SMALL, refused=SMALL, steps=SMALL)
    send(settings, f"mediastorm.{name}.control", [{"budget": 1}])
    steps = {codec: 2_000_000 + step for step, codec in enumerate(CODECS)}
    everything = dict.fromkeys(sources, 1)
    send_in_every_codec(settings, name, "readings", lambda codec: {"time": steps[codec], "values": everything})

    with unharmed(cluster, name, ["shed"], ("steps", "refused")) as (got, until):
        until(lambda: set(steps.values()) <= values(got["steps"], "step"), "the steps")
        until(lambda: said(got["refused"], f"{name}.plan", "max.message.bytes"), "the refusal of a plan")
        assert said(got["refused"], 'readings, partition 0, offset 0"', "limit")


@pytest.mark.stack
def test_the_recognize_job(cluster, tmp_path):
    settings, name = cluster.settings, fresh_name()
    (tmp_path / "own.py").write_text("def tell(_, frame): return [{'text': 'x' * 10**6 * (frame.stream == 'large')}]")
    recognize.set_up(
        settings, name, Setup({"latency": 0, "stages": {"tell": {"run": "own.py:tell"}}}, tmp_path / "t.toml")
    )
    poison(settings, name, "frames", {"stream": "s", "image": picture(0)}, frame=0, time=0)
    make_topics(settings.kafka, name, events=SMALL, outcomes=SMALL, refused=SMALL)
    with unharmed(cluster, name, ["recognize"], ("events", "refused")) as (got, until):
        odd_acks = [*ODD_PAYLOADS, *(f'{{"done":{odd}}}' for odd in ODD_VALUES)]
        send(settings, f"mediastorm.{name}.acks", odd_acks)
        send(settings, f"mediastorm.{name}.frames", [{"stream": "large", "image": picture(0)}])
        until(lambda: said(got["refused"], '"large"', "max.message.bytes"), "the refusal of a frame")
        send_in_every_codec(settings, name, "frames", lambda codec: {"stream": codec, "image": picture(0)})
        until(lambda: set(CODECS) <= values(got["events"], "stream"), "the events")
        assert said(got["refused"], 'frames partition 0 offset 0"', "limit")
