"""The `search` job: every shard answers each query from its mirror, and GATHER joins their answers."""

import dataclasses
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, ProcessFunction, RuntimeContext

from mediastorm.errors import InputError, MediastormError
from mediastorm.index.storage import rows
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.background import Background
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.limits import MAX_K, MAX_MESSAGE_BYTES, MAX_RADIUS_HITS
from mediastorm.records.hashing import shard_slots
from mediastorm.records.messages import Messages
from mediastorm.records.parsing.messages import is_arrow
from mediastorm.records.parsing.queries import ImageQuery, QueryBatch, QueryError, parse_json_queries, parse_queries
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.spec import Spec
from mediastorm.records.where import Census, parse_where
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_type
from mediastorm.runtime.flink.workers import Counters
from mediastorm.search.photo_search import options_for_vectors, photo_results
from mediastorm.search.results import Results
from mediastorm.search.searcher import Searcher
from mediastorm.search.text_search import with_vectors

_HITS_A_PART = 20_000
_BUNDLE_MS = 10
# Queries of one batch share their reads of the lists. Much smaller batches cost so much more each that a backlog grows.
_BATCH = BatchLimits(ms=40, rows=4096, size=4 * 2**20)

_Found = tuple[Results, Census | None]  # a shard's hits, and what its records hold in the tags of the filter


class ReadQueries(BatchFunction):
    """Emits (a name, queries). An Arrow message may unpack to much more than its size, so it goes on as it is."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def process(self, batch: Messages) -> Iterator[bytes]:
        arrow = np.array([bool(payload and is_arrow(payload)) for payload in batch.payloads])
        for row in np.flatnonzero(arrow).tolist():
            yield pickle.dumps((batch.place("", row), batch.payloads[row]))
        if not arrow.all():
            queries = with_vectors(self._spec, parse_json_queries(batch.payloads[~arrow].tolist(), self._spec))
            yield pickle.dumps((batch.place("", int(arrow.argmin())), queries))


class SearchShard(CollectionOperator, ProcessFunction):
    """Emits (part, this shard's answer to it). Every shard cuts a message into the same parts.

    A part's name begins with the number of shards.
    """

    store_timeout = 10

    def __init__(self, target: Target, is_sharded: bool) -> None:
        self._target, self._is_sharded = target, is_sharded
        self._sandbox: Any = None

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._shards = context.get_number_of_parallel_subtasks() if self._is_sharded else 1
        slots = shard_slots(context.get_index_of_this_subtask() % self._shards, self._shards)
        self._searcher, self._lock = Searcher(Mirror.of(self._stored, self._target.settings, slots)), threading.Lock()
        self.opened.callback(self._searcher.close)
        self.opened.callback(Background(f"the searcher of {self._target.name}", self._keep_warm, 1).stop)

    def _keep_warm(self) -> None:
        with self._lock:
            self._searcher.catch_up(renew=False)

    def process_element(self, value: bytes, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        name, queries = pickle.loads(value)  # only READ wrote it, and aligned checkpoints never store it
        if isinstance(queries, bytes):
            queries = with_vectors(self._target.spec, parse_queries(queries, self._target.spec))
        for number, answer in enumerate(self._answers(queries)):
            yield f"{self._shards}:{name}:{number}", answer

    def _answers(self, queries: list[QueryBatch | ImageQuery | QueryError]) -> Iterator[bytes]:
        for query in queries:
            if isinstance(query, QueryError):
                yield _failure([query.query_id], query.reason)
                continue
            options = query.options.capped()
            if isinstance(query, ImageQuery):
                yield from self._parts([query.query_id], 1, self._of_image(query.image, options), options, photo=True)
            elif options.width:
                size = _HITS_A_PART // options.width
                blocks = (query.vectors[start : start + size] for start in range(0, len(query.vectors), size))
                yield from self._parts(query.query_ids, size, self._of_blocks(blocks, options), options)
            else:
                yield from self._parts(query.query_ids, 1, self._of_each(query.vectors, options), options)

    def _parts(
        self, ids: list[str | int], size: int, found: Iterator[_Found], options: SearchOptions, photo: bool = False
    ) -> Iterator[bytes]:
        """`found` answers `size` queries at a time. Once it has failed, the rest fail with it."""
        header, reason = {"options": options, "photo": photo}, None
        for some in (ids[start : start + size] for start in range(0, len(ids), size)):
            try:
                with blaming_the_message:
                    part = _failure(some, reason) if reason else _frame(header | {"query_ids": some}, *next(found))
            except MediastormError as error:
                part = _failure(some, reason := str(error))
            yield part

    def _of_image(self, image: bytes, options: SearchOptions) -> Iterator[_Found]:
        yield from self._of_blocks([self._vectors_of(image)], options_for_vectors(self._target.spec, options))

    def _of_blocks(self, blocks: Iterable[np.ndarray], options: SearchOptions) -> Iterator[_Found]:
        for block in blocks:
            with self._lock:
                found = self._searcher.search(block, options), self._census(options)
            yield found

    def _of_each(self, queries: np.ndarray, options: SearchOptions) -> Iterator[_Found]:
        with self._lock:
            self._searcher.catch_up()
        stream = self._searcher.stream(queries, options)
        for _ in queries:
            with self._lock:
                found = next(stream), self._census(options)
            yield found

    def _census(self, options: SearchOptions) -> Census | None:
        return None if options.where is None else self._searcher.mirror.census(parse_where(options.where))

    def _vectors_of(self, image: bytes) -> np.ndarray:
        from mediastorm.features.sandbox import open_sandbox

        if not self._sandbox:
            self._sandbox = open_sandbox(dataclasses.replace(self._target.spec, thumbnails=False))
            self.opened.callback(self._sandbox.close)
        (features,) = self._sandbox.extract([image])
        if isinstance(features, InputError):
            raise InputError(f"its image is refused: {features}")
        return features.vectors.astype(np.float32)


def _failure(query_ids: Sequence[str | int | None], reason: str) -> bytes:
    return rows.frame({"query_ids": query_ids, "error": reason.encode(errors="backslashreplace").decode()}, [])


def _frame(header: dict[str, Any], found: Results, census: Census | None) -> bytes:
    tags = found.tags_json.ravel().tolist()
    if found.ids.shape[1] > MAX_K and sum(map(len, filter(None, tags))) > MAX_MESSAGE_BYTES:
        advice = "give a smaller radius or k"
        return _failure(header["query_ids"], f"its hits have over {MAX_MESSAGE_BYTES // 2**20} MiB of tags; {advice}")
    columns = {"shape": found.ids.shape, "ids": found.ids.ravel().tolist(), "tags": tags if any(tags) else None}
    arrays = [b"" if array is None else array.tobytes() for array in (found.distances, found.effort, found.more)]
    return rows.frame(header | columns | {"census": census}, arrays)


def _unframed(header: dict, arrays: list[memoryview]) -> Results:
    def objects(values: list) -> np.ndarray:
        return np.fromiter(values, object, len(values)).reshape(header["shape"])

    (distances, effort, more), ids = arrays, objects(header["ids"])
    return Results(
        ids,
        np.frombuffer(distances).reshape(ids.shape),
        objects(header["tags"]) if header["tags"] else np.empty_like(ids),
        np.frombuffer(effort, np.int64).reshape(-1, 2) if effort else None,
        np.frombuffer(more, bool) if more else None,
    )


class Gather(KeyedProcessFunction):
    """Needs no state: a message's parts all come before the checkpoint that follows it, so none waits across one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._waiting: dict[str, list[bytes]] = {}

    def open(self, context: RuntimeContext) -> None:
        self._count = Counters(context)
        self._limit = SizeLimit(self._target.settings, topic_name(self._target.name, "results"))

    def process_element(self, value: tuple[str, bytes], ctx: KeyedProcessFunction.Context) -> Iterator[bytes]:
        part, answer = value
        self._waiting.setdefault(part, []).append(answer)
        if len(self._waiting[part]) < int(part.partition(":")[0]):
            return
        answers = [rows.unframe(answer) for answer in self._waiting.pop(part)]
        query_ids, messages = answers[0][0]["query_ids"], []
        errors: list[tuple[Any, InputError]] = []
        try:
            with blaming_the_message:
                found = _joined(self._target.spec, answers)
                for query_id, hits, method in zip(query_ids, found.as_json(), found.methods(), strict=True):
                    try:
                        messages += _pages({"query_id": query_id, "hits": hits, **method}, self._limit)
                    except InputError as error:
                        errors.append((query_id, error))
        except InputError as error:
            messages, errors = [], [(query_id, error) for query_id in query_ids]
        self._count(read=len(query_ids), answered=len(query_ids) - len(errors), refused=len(errors))
        yield from messages
        yield from (encode_refusal({"query_id": query_id, "error": str(reason)}) for query_id, reason in errors)


def _joined(spec: Spec, answers: list[tuple[dict, list[memoryview]]]) -> Results:
    headers = [header for header, _ in answers]
    # One shard's failure fails the query: the others' hits would pass for a whole answer.
    if error := next((header["error"] for header in headers if "error" in header), None):
        raise InputError(error)
    options, photo = SearchOptions(**headers[0]["options"]), headers[0]["photo"]
    if options.where and (censuses := [header["census"] for header in headers if header["census"] is not None]):
        parse_where(options.where).check(*censuses)
    found = Results.joined([_unframed(*answer) for answer in answers], axis=1)
    found = found.nearest((options_for_vectors(spec, options) if photo else options).k or MAX_RADIUS_HITS)
    return photo_results(spec, found, options).costing(found) if photo else found


def _pages(answer: dict[str, Any], limit: SizeLimit) -> list[bytes]:
    """The answer's one message or, if the topic would not take that, its numbered pages."""
    if limit.admits(len(whole := orjson.dumps(answer))):
        return [whole]

    def encode(hits: np.ndarray, page: int = MAX_RADIUS_HITS, pages: int = MAX_RADIUS_HITS) -> bytes:
        return orjson.dumps(answer | {"hits": answer["hits"][hits[0] : hits[-1] + 1], "page": page, "pages": pages})

    stretches = list(limit.cut(np.arange(len(answer["hits"])), encode))  # with room for the longest page numbers
    if error := next((message for _, message in stretches if isinstance(message, InputError)), None):
        raise error
    return [encode(hits, page, len(stretches)) for page, (hits, _) in enumerate(stretches, 1)]


def wire_search(queries: DataStream, target: Target) -> DataStream:
    # The paper's window is a stretch of the one global list, so with `dvc` subtasks divide the queries instead.
    is_sharded = target.spec.key == "cells"
    return (
        (queries.broadcast() if is_sharded else queries.rebalance())
        .process(SearchShard(target, is_sharded), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("SEARCH")
        .uid("search")
        .key_by(lambda answer: answer[0], Types.STRING())
        .process(Gather(target), bytes_type())
        .name("GATHER")
        .uid("gather")
    )


def build(submission: Submission) -> None:
    target, env = Target.named(submission.settings, submission.name), submission.environment(_BUNDLE_MS)
    queries = submission.read_batches(env, "queries", ReadQueries(target.spec), "READ", _BATCH)
    submission.write({"results": wire_search(queries, target)})
    submission.start(env)
