"""Runs in the peers' own environment, so this folder imports nothing of ours: `python peer_side PEER METRIC FOLDER`.

It answers each JSON line that it reads with one:
    ["build"]                  indexes FOLDER/base.npy, and prints the seconds and the names of its curves
    ["train", count, bytes]    the same for an index that gets its vectors later, by ["add"], from FOLDER/piece.npy
    ["hold"]                   has ScaNN insert and delete until it holds the rows in FOLDER/piece.npy
    ["search", curve, effort, singly]
                               searches FOLDER/queries.npy, writes FOLDER/found.npy, and prints the queries a second
    ["consume", ...]           prints that it is ready, indexes JSON records from Kafka, and prints when it had them
"""

import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import databases
import faiss_indexes
import libraries
import numpy as np
from curves import Curves, Given, Sink

PEERS: dict[str, tuple[str, Callable[[Given], Curves]]] = {
    "Faiss IVF,SQ8": ("faiss", faiss_indexes.scalar),
    "Faiss IVF,PQ(d/4)": ("faiss", partial(faiss_indexes.fast_scan, 4, (5, 10, 30))),
    "Faiss IVF,PQ(d/2)": ("faiss", partial(faiss_indexes.fast_scan, 2, (2, 5, 15))),
    "Faiss IVF": ("faiss", faiss_indexes.for_embeddings),
    "Faiss HNSW32": ("faiss", faiss_indexes.graph),
    "ScaNN": ("scann", libraries.scann),
    "USearch": ("usearch.index", libraries.usearch),
    "LanceDB": ("lancedb", databases.lance),
    "Qdrant Edge": ("qdrant_edge", databases.qdrant),
    "LanceDB with tags": ("lancedb", lambda given: databases.lance(given._replace(tagged=True))),
    "Qdrant Edge with tags": ("qdrant_edge", lambda given: databases.qdrant(given._replace(tagged=True))),
}
SINKS = {"LanceDB": databases.lance_sink, "Qdrant Edge": databases.qdrant_sink}

_SINGLE_QUERIES = 500


def say(answer: object) -> None:
    print(json.dumps(answer), file=ANSWERS, flush=True)


def consume(sink: Sink, address: str, topic: str, offsets: list[list[int]], count: int) -> list[float]:
    """The consumer that a user would write. It appends 0.2 s of records at a time, and indexes once, at the end."""
    import orjson
    from confluent_kafka import Consumer, TopicPartition

    options = {"group.id": "bench", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50}
    consumer, (store, index) = Consumer({"bootstrap.servers": address, **options}), sink
    consumer.assign([TopicPartition(topic, number, offset) for number, offset in offsets])
    consumer.consume(1, 1)  # which connects
    gc.disable()  # it would walk every batch of lists, again and again
    say("ready")
    while count:
        if messages := consumer.consume(min(count, 50_000), 0.2):
            store([orjson.loads(message.value() or b"") for message in messages])
            count -= len(messages)
    stored = time.monotonic()
    index()
    indexed = time.monotonic()
    gc.enable()
    consumer.close()
    return [stored, indexed]


def main(peer: str, metric: str, folder: Path) -> None:
    module, build = PEERS[peer]
    __import__(module)  # off the clock
    curves: Curves = {}
    changing = None
    for task, *arguments in map(json.loads, sys.stdin):
        base, queries = np.load(folder / "base.npy", mmap_mode="r"), np.load(folder / "queries.npy")
        if task in ("build", "train"):
            base = base.astype(np.float32, copy=False)
            base.max()  # which brings it into memory
        start = time.monotonic()
        if task == "build":
            curves = build(Given(np.asarray(base), metric, Path(tempfile.mkdtemp(dir=folder))))
            say([time.monotonic() - start, list(curves)])
        elif task == "train":
            index, curves = faiss_indexes.within(base, *arguments)
            say([time.monotonic() - start, list(curves)])
        elif task == "add":
            index.add(np.load(folder / "piece.npy").astype(np.float32))
            say(time.monotonic() - start)
        elif task == "hold":
            changing = changing or libraries.ChangingScann(Given(np.asarray(base), metric, folder))
            say(list(curves := changing.hold(np.load(folder / "piece.npy"))))
        elif task == "consume":
            say(consume(SINKS[peer](base.shape[1], metric, Path(tempfile.mkdtemp(dir=folder))), *arguments))
        else:
            (tuned, count), singly = curves[arguments[0]], arguments[2]
            search, asked = tuned(arguments[1]), queries[: min(count, _SINGLE_QUERIES) if singly else count]
            start = time.monotonic()
            found = [search(query)[0] for query in asked[:, None]] if singly else search(asked)
            rate = len(found) / (time.monotonic() - start)
            np.save(folder / "found.npy", [[*map(int, rows), *[-1] * (10 - len(rows))] for rows in found[:1000]])
            say(rate)


if __name__ == "__main__":
    ANSWERS = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Faiss prints its progress
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
