"""`bench queries`: the `search` job with one JSON query a message, beside a batched search in process."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.feeds import Feeder
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Pipe, ResultsReader
from mediastorm.bench.turns import in_turns
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.progress import Report

_A_TURN = 40_000
_TARGET = 8000


def measure(home: Home, data: Dataset, seconds: float, warm: float, report: Report) -> Iterator[Figure]:
    truth, asked, settings = Truth(data), dataclasses.replace(data, base=data.queries), home.settings
    with contextlib.ExitStack() as opened:
        pipe = opened.enter_context(Pipe(home, data))
        report(f"Indexing {len(data.base):,} vectors")
        pipe.time(feeds.blocks(data))
        home.stop("index", pipe.name, force=True)
        home.submit("search", pipe.name)
        topic = topic_name(pipe.name, "queries")
        feeder = Feeder(settings, topic, opened.enter_context(Topics(settings)).describe(topic)[1])
        answers = opened.enter_context(ResultsReader(settings.kafka, topic_name(pipe.name, "results")))
        feed = feeds.json_records(asked, 0, _A_TURN, "query_id")
        pipe.collection.handle.current().searcher.tidy()

        def through_job() -> float:
            start = time.monotonic()
            feeder.send(feed)
            return feed.count / (answers.wait(feed.count)[-1][0] - start)

        def in_process() -> float:
            start = time.monotonic()
            return len(pipe.collection.search(data.queries)) / (time.monotonic() - start)

        rates = in_turns({"the job": through_job, "a batch in process": in_process}, warm, report)
        yield Figure("a batch in process, on one core", rates["a batch in process"], "queries a second")
        yield Figure("the job, one JSON query a message", rates["the job"], "queries a second", at_least=_TARGET)
        for rate in (_TARGET // 2, round(rates["the job"] / 2)):
            feed = feeds.json_records(asked, 0, int(rate * seconds), "query_id")
            due = feeder.send_at(feed, np.arange(feed.count) / rate).due
            got = {int((one := orjson.loads(text))["query_id"]): (when, one) for when, text in answers.wait(feed.count)}
            delays = 1000 * (np.array([got[number][0] for number in range(feed.count)]) - due)
            yield Figure(f"at {rate:,} a second, send to answer: p50", float(np.median(delays)), "ms")
            yield Figure(
                f"at {rate:,} a second, send to answer: p99", float(np.quantile(delays, 0.99)), "ms", at_most=300
            )
    found = [[int(hit["id"]) for hit in got[number][1]["hits"]] for number in range(len(truth.queries))]
    yield Figure("recall@10 of the job's answers", truth.recall(np.array(found)), at_least=0.9)
