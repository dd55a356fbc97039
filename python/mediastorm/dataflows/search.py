"""The `search` job: every shard answers each query from its mirror, and GATHER joins their answers."""

import dataclasses
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, ProcessFunction, RuntimeContext

from mediastorm.adapters.kafka import Topics, topic_name
from mediastorm.adapters.stores import open_store
from mediastorm.dataflows.environment import Submission, run_job
from mediastorm.dataflows.kafka_io import bytes_type, read_topic, write_topic
from mediastorm.dataflows.workers import Background, Counters, Target
from mediastorm.errors import InputError, MediastormError
from mediastorm.index import rows
from mediastorm.index.catalog import Catalog
from mediastorm.index.feed import bind_topics
from mediastorm.index.memory import Memory
from mediastorm.index.mirror import Mirror
from mediastorm.index.photo_search import options_for_vectors, photo_results
from mediastorm.index.results import Results
from mediastorm.index.searcher import Searcher
from mediastorm.methods.hashing import shard_slots
from mediastorm.methods.options import SearchOptions
from mediastorm.methods.parsing.queries import ImageQuery, QueryError, parse_queries
from mediastorm.methods.spec import Spec

_HITS_A_PART = 20_000
_BUNDLE_MS = 10
_TIDY_ROWS = 4096
_STORE_TIMEOUT_SECONDS = 10


class SearchShard(ProcessFunction):
    """Emits (part, this shard's answer to it). Every shard cuts a message into the same parts."""

    def __init__(self, target: Target, shards: int) -> None:
        self._target, self._shards = target, shards
        self._guard: Any = None

    def open(self, context: RuntimeContext) -> None:
        self._stored = self._target.open(_STORE_TIMEOUT_SECONDS)
        slots = shard_slots(context.get_index_of_this_subtask() % self._shards, self._shards)
        memory = Memory(self._target.settings.search_memory_mb * 2**20)
        self._searcher, self._lock = Searcher(Mirror(self._stored, memory, slots)), threading.Lock()
        self._follower = Background(f"the searcher of {self._target.name}", self._catch_up, 1)

    def close(self) -> None:
        if hasattr(self, "_follower"):
            self._follower.stop()
            self._stored.store.close()
        if self._guard:
            self._guard.close()

    def _catch_up(self) -> bool:
        time.sleep(0.002)  # or a waiting query might never get the lock
        with self._lock:
            self._searcher.refresh()
            return self._searcher.tidy(_TIDY_ROWS)

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        payload, partition, offset, _ = value
        for number, answer in enumerate(self._answers(payload)):
            yield f"{partition}:{offset}:{number}", answer

    def _answers(self, payload: bytes | None) -> Iterator[bytes]:
        for query in parse_queries(payload, self._target.spec):
            if isinstance(query, QueryError):
                yield rows.frame({"query_ids": [query.query_id], "error": query.reason}, [])
            elif isinstance(query, ImageQuery):
                yield self._answer({"query_ids": [query.query_id], "photo": query.options}, query.image, query.options)
            else:
                size = _HITS_A_PART // query.options.k
                for some in (slice(start, start + size) for start in range(0, len(query.vectors), size)):
                    yield self._answer({"query_ids": query.query_ids[some]}, query.vectors[some], query.options)

    def _answer(self, header: dict[str, Any], queries: np.ndarray | bytes, options: SearchOptions) -> bytes:
        try:
            if isinstance(queries, bytes):
                queries, options = self._vectors_of(queries), options_for_vectors(self._target.spec, options)
            with self._lock:
                found = self._searcher.search(queries, options)
        except MediastormError as error:
            return rows.frame(header | {"error": str(error)}, [])
        tags = found.tags_json.ravel().tolist()
        columns = {"k": options.k, "ids": found.ids.ravel().tolist(), "tags": tags if any(tags) else None}
        return rows.frame(header | columns, [found.distances, *([] if found.effort is None else [found.effort])])

    def _vectors_of(self, image: bytes) -> np.ndarray:
        from mediastorm.index.extraction import open_guard

        self._guard = self._guard or open_guard(dataclasses.replace(self._target.spec, thumbnails=False))
        (features,) = self._guard.extract([image])
        if isinstance(features, InputError):
            raise InputError(f"its image is refused: {features}")
        return features.vectors.astype(np.float32)


class Gather(KeyedProcessFunction):
    """Needs no state: a message's parts all come before the checkpoint that follows it, so none waits across one."""

    def __init__(self, spec: Spec, shards: int) -> None:
        self._spec, self._shards = spec, shards
        self._waiting: dict[str, list[bytes]] = {}

    def open(self, context: RuntimeContext) -> None:
        self._count = Counters(context, "read", "answered", "refused")

    def process_element(self, value: tuple[str, bytes], ctx: KeyedProcessFunction.Context) -> Iterator[bytes]:
        part, answer = value
        self._waiting.setdefault(part, []).append(answer)
        if len(self._waiting[part]) == self._shards:
            answers = [rows.unframe(answer) for answer in self._waiting.pop(part)]
            queries, failed = len(answers[0][0]["query_ids"]), any("error" in header for header, _ in answers)
            self._count(read=queries, **{"refused" if failed else "answered": queries})
            yield from _results(self._spec, answers)


def _results(spec: Spec, answers: list[tuple[dict, list[memoryview]]]) -> Iterator[bytes]:
    query_ids = answers[0][0]["query_ids"]
    # One shard's failure fails the query: the others' hits would pass for a whole answer.
    if error := next((header["error"] for header, _ in answers if "error" in header), None):
        yield from (orjson.dumps({"query_id": query_id, "error": error}) for query_id in query_ids)
        return
    parts = []
    for header, (distances, *exact) in answers:
        ids, nearness = _objects(header["ids"], header["k"]), np.frombuffer(distances).reshape(-1, header["k"])
        tags = _objects(header["tags"], header["k"]) if header["tags"] else np.empty_like(ids)
        parts.append(Results(ids, nearness, tags, np.frombuffer(exact[0], np.int64).reshape(-1, 2) if exact else None))
    found = Results.joined(parts, axis=1).nearest(parts[0].ids.shape[1])
    if photo := answers[0][0].get("photo"):
        found = photo_results(spec, found, SearchOptions(**photo)).costing(found)
    for query_id, hits, method in zip(query_ids, found.as_json(), found.methods(), strict=True):
        yield orjson.dumps({"query_id": query_id, "hits": hits, **method})


def _objects(values: list, k: int) -> np.ndarray:
    return np.fromiter(values, object, len(values)).reshape(-1, k)


def wire_search(queries: DataStream, target: Target, parallelism: int) -> DataStream:
    # The paper's window is a stretch of the one global list, so with `dvc` subtasks divide the queries instead.
    shards = parallelism if target.spec.key == "cells" else 1
    return (
        (queries.broadcast() if shards > 1 else queries.rebalance())
        .process(SearchShard(target, shards), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("SEARCH")
        .uid("search")
        .key_by(lambda answer: answer[0], Types.STRING())
        .process(Gather(target.spec, shards), bytes_type())
        .name("GATHER")
        .uid("gather")
    )


def build(submission: Submission) -> None:
    settings, name = submission.settings, submission.name
    stored = Catalog(open_store(settings)).open(name)
    with Topics(settings) as topics:
        bind_topics(settings, stored, topics)
    env = submission.environment(_BUNDLE_MS)
    queries = read_topic(env, settings, topic_name(name, "queries"), f"mediastorm.{stored.uid}.search")
    results = wire_search(queries, Target.of(settings, stored), submission.parallelism)
    write_topic(results, settings, topic_name(name, "results"))
    submission.start(env, stored.uid)


def main() -> None:
    run_job("search", build)
