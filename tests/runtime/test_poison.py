"""Every job reads every codec, outlives every message, and keeps within its topics' limits."""

import base64
import contextlib
import json
import socket
import time

import numpy as np
import pytest
import skimage.data
from kafka import KafkaProducer

from mediastorm.errors import InputError, ServiceError
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.io.stores.hbase import HBaseStore
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.answers import Refusal
from mediastorm.runtime.control_topics import last_messages
from mediastorm.runtime.registry import JOBS
from support.drivers import picture
from support.pictures import encoded
from support.topics import configure, send_compressed

CODECS = ("gzip", "snappy", "lz4", "zstd")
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


def poison(address, topic, good, others):
    """Fill the topic with variants of a good message and of its `others` fields. Returns the largest one's offset."""
    fields = {key: json.dumps(value) for key, value in good.items()}
    variants = [fields | {key: odd} for key in (*good, *others) for odd in ODD_VALUES]
    texts = ["{" + ",".join(f'"{key}":{value}' for key, value in one.items()) + "}" for one in variants]
    too_large = json.dumps(good).encode() + b" " * 50 * 2**20
    configure(address, topic, "message.timestamp.type", "CreateTime")
    keyed = [(b"\xff\xd8\xff", key) for key in ODD_KEYS]
    offsets = send_compressed(address, topic, [too_large, *ODD_PAYLOADS, *texts, *keyed])
    with contextlib.closing(KafkaProducer(bootstrap_servers=address)) as producer:
        for stamp in (-1, -(2**40), 1):
            producer.send(topic, json.dumps(good).encode(), partition=0, timestamp_ms=stamp).get(60)
    return offsets[0]


def values(messages, field):
    return {message.get(field) for message in messages}


def said(messages, *words):
    return any(all(word in json.dumps(message) for word in words) for message in messages)


@pytest.fixture(scope="module")
def unharmed(fleet):
    """Waits for a condition on a job's outputs. No job may fail meanwhile, or by the end of these tests."""
    ids, began = {job: fleet.id(job) for job in fleet.drivers}, time.time()

    def no_job_failed():
        assert [(job, why) for job, id in ids.items() for when, why in fleet.flink.failures(id) if when > began] == []

    def wait(job, condition, what):
        fleet.until(job, condition, what, lambda: time.sleep(0.2) or no_job_failed())

    yield wait
    no_job_failed()


@pytest.fixture(scope="module")
def poisoned(fleet, unharmed):
    """By topic, the offset of a message that unpacks to more than the limit. Good items in every codec follow."""
    offsets = {}
    for driver in fleet.drivers.values():
        for kind, (good, others) in driver.specimens().items():
            topic = topic_name(driver.name, kind)
            offsets[topic] = poison(fleet.settings.kafka, topic, good, others)
        for codec in CODECS * driver.sends:
            driver.send([driver.own(codec)], codec)
    return offsets


@pytest.mark.stack
@pytest.mark.parametrize("job", JOBS)
def test_it_outlives_poison_on_every_topic_that_it_reads_and_reads_every_codec(fleet, unharmed, poisoned, job):
    driver = fleet[job]
    assert {topic_name(driver.name, kind) for kind in JOBS[job].controls} <= poisoned.keys()
    unharmed(job, lambda: set(map(driver.own, CODECS)) <= set(driver.answers()), "the answer in every codec")
    if driver.sends:
        place = () if job == "search" else (f'offset {poisoned[driver.topic]}"',)  # an answer names no offset
        unharmed(job, lambda: said(driver.refusals(), str(MAX_MESSAGE_BYTES), *place), "the largest one's refusal")


@pytest.mark.stack
def test_photos_verdicts_and_answers_keep_within_their_topics_limits(fleet, unharmed):
    extract, pivots, search, kafka = fleet["extract"], fleet["pivots"], fleet["search"], fleet.settings.kafka
    # Together they are too much for `records`, and their ids for one verdict. The last is too much by itself.
    copies = [{"id": "\x01" * 500 + str(n), "image": picture("copy"), "tags": {"text": "x" * 4000}} for n in range(9)]
    detailed = base64.b64encode(encoded(np.dstack([skimage.data.gravel()] * 3))).decode()  # 17 KB are kept of it
    large = {"id": "large", "image": detailed, "tags": {"a": "x" * 16_300}}
    send_compressed(kafka, extract.topic, [*copies, large])
    ids = values(copies, "id")
    unharmed("pivots", lambda: ids | {"large"} <= set(pivots.answers()), "the verdicts")
    unharmed("extract", lambda: said(extract.refusals(), '"large"', "max.message.bytes"), "the large photo's refusal")
    assert any(verdict["more"] for verdict in pivots.got["duplicates"] if verdict["id"] in ids)

    vector = extract.collection.get(copies[0]["id"])[0].vector.tolist()
    send_compressed(kafka, search.topic, [{"query_id": "paged", "vector": vector, "k": 9, "exact": True}])

    def hits():
        return {hit["id"] for page in search.got["results"] if page["query_id"] == "paged" for hit in page["hits"]}

    unharmed("search", lambda: hits() == ids, "every page")
    assert search.answers().count("paged") > 1


@pytest.mark.stack
def test_the_filter_cuts_its_outputs_and_reads_pins_in_every_codec(fleet, unharmed):
    driver, got, kafka = fleet["filter"], fleet["filter"].got, fleet.settings.kafka
    block = [{"id": f"b{row}", "vector": driver.WANTED} for row in range(1000)]
    block[7] = {"id": "large", "vectors": [driver.WANTED] * 3000}
    send_compressed(kafka, driver.topic, [json.dumps(block)])
    for codec in CODECS:
        send_compressed(kafka, topic_name(driver.name, "control"), [{"stage": codec, "point": 0.1}], codec)
    wanted = values(block, "id") - {"large"}
    unharmed("filter", lambda: wanted <= set(driver.answers()), "the decisions, also on what was shed")
    unharmed("filter", lambda: all(said(got["refused"], "control", codec) for codec in CODECS), "the pins' refusals")
    unharmed("filter", lambda: said(got["refused"], '"large"', "max.message.bytes"), "the large record's refusal")
    assert {one["id"] for one in got["decisions"] if one["outcome"] == "accepted"} >= wanted
    assert "large" not in values(got["decisions"], "id")
    # Our own consumer reads the codecs too.
    pins = last_messages(fleet.settings, driver.name, ["control"], 20)["control"]
    assert all(any(f'"{codec}"'.encode() in pin for pin in pins) for codec in CODECS)


@pytest.mark.stack
def test_a_plan_that_is_too_large_is_refused_and_its_step_is_decided(fleet, unharmed):
    driver = fleet["shed"]
    send_compressed(fleet.settings.kafka, topic_name(driver.name, "control"), [{"budget": 1}])
    driver.send(["everything"])
    unharmed("shed", lambda: "everything" in driver.answers(), "the step")
    unharmed("shed", lambda: said(driver.got["refused"], f"{driver.name}.plan", "max.message.bytes"), "the refusal")


@pytest.mark.stack
def test_a_frame_whose_event_is_too_large_is_refused(fleet, unharmed):
    driver = fleet["recognize"]
    driver.send(["large"])
    unharmed("recognize", lambda: said(driver.got["refused"], '"large"', "max.message.bytes"), "the refusal")
