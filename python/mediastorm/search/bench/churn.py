"""`bench churn`: recall while clusters come and go, after the streaming track of Simhadri and others,
"Results of the Big ANN: NeurIPS'23 competition".
"""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure, plot_file
from mediastorm.bench.peers import Peer, peer
from mediastorm.bench.turns import TRIALS
from mediastorm.features.distances import euclidean_form
from mediastorm.progress import Report
from mediastorm.search.bench.speed import batched

_CLUSTERS = 32
_ROUNDS = 5
_SAMPLE_EVERY = 8  # clusters
_QUERIES = 500


def measure(home: Home, data: Dataset, plots: Path | None, report: Report) -> Iterator[Figure]:
    """Embeddings are measured beside ScaNN."""
    with contextlib.ExitStack() as opened:
        asked = dataclasses.replace(data, queries=np.array(data.queries[:_QUERIES]))
        scann = opened.enter_context(peer("ScaNN", asked, report)) if data.metric == "cosine" else None
        yield from _churn(home, asked, scann, plots, report)


def _churn(home: Home, data: Dataset, scann: Peer | None, plots: Path | None, report: Report) -> Iterator[Figure]:
    """Each round inserts a share of every cluster, one cluster after another, then deletes 50-90% of each in turn."""
    from sklearn.cluster import MiniBatchKMeans

    random, vectors = np.random.default_rng(0), np.asarray(data.base)
    form = np.concatenate(
        [euclidean_form(data.metric, part).astype(np.float32) for part in np.array_split(vectors, 99)]
    )
    clusters = MiniBatchKMeans(_CLUSTERS, random_state=0, n_init=1).fit(form[::10]).predict(form)
    rounds = np.zeros(len(vectors), int)
    for cluster in range(_CLUSTERS):
        rows = np.flatnonzero(clusters == cluster)
        rounds[rows] = random.choice(_ROUNDS, len(rows), p=random.dirichlet([8] * _ROUNDS))
    collection = home.create("churn", vectors.shape[1], dtype=vectors.dtype.name, metric=data.metric)
    live, recalls, counts, theirs = np.zeros(len(vectors), bool), [], [], []
    for round in range(_ROUNDS):
        report(f"Round {round + 1} of {_ROUNDS}")
        for inserting in (True, False):
            for cluster in range(_CLUSTERS):
                rows = np.flatnonzero((clusters == cluster) & ((rounds == round) if inserting else live))
                if not inserting:
                    rows = random.choice(rows, int(len(rows) * random.uniform(0.5, 0.9)), replace=False)
                if len(rows):
                    _ = collection.add(vectors[rows], rows) if inserting else collection.delete(rows.tolist())
                    live[rows] = inserting
                if cluster % _SAMPLE_EVERY == _SAMPLE_EVERY - 1:
                    truth = Truth(data, _QUERIES, np.flatnonzero(live))
                    found = collection.search(truth.queries)
                    rows = found.ids.astype(int)
                    recalls.append(truth.recall(np.where(live[rows], rows, -1)))
                    counts.append(int(live.sum()))
                    if scann:
                        scann.hold(np.flatnonzero(live))
                        theirs.append(_recall_at_our_rate(collection, scann, truth))
    by_round = np.reshape(recalls, (_ROUNDS, -1)).mean(axis=1)
    mean = float(np.mean(recalls))
    yield Figure(f"mean recall@10 at defaults, over {len(recalls)} samples", mean, at_least=0.98 if scann else 0.95)
    if scann:
        yield Figure("ScaNN's, at the same queries a second", float(np.mean(theirs)), at_most=mean)
    yield Figure("the lowest of them", min(recalls))
    yield Figure("the last round's mean, less the first's", by_round[-1] - by_round[0], at_least=0)
    yield Figure(
        "live ids at the end, less those expected", collection.info()["count"] - counts[-1], at_least=0, at_most=0
    )
    if plots:
        _plot(recalls, counts, plots / ("churn-embeddings.png" if scann else "churn.png"))


def _recall_at_our_rate(collection: Collection, scann: Peer, truth: Truth) -> float:
    """If ScaNN is slower even with one list, that one counts."""
    ours, recalls = statistics.median(batched(collection, truth.queries, None)[1] for _ in range(TRIALS)), []
    for search in scann.searches().values():
        points = []
        for effort in (2**power for power in range(11)):
            found, rate = search(effort)
            points.append((-math.log(rate), truth.recall(found)))
            if rate < ours:
                break
        times, reached = np.array(sorted(points)).T
        recalls.append(float(np.interp(-math.log(ours), times, reached)))
    return max(recalls)


def _plot(recalls: list[float], counts: list[int], path: Path) -> None:
    with plot_file(path, 8, 4) as figure:
        upper, lower = figure.subplots(2, sharex=True)
        steps = np.arange(1, len(recalls) + 1) * _SAMPLE_EVERY
        upper.plot(steps, recalls, ".-")
        upper.set(ylabel="Recall@10", ylim=(min(0.9, *recalls), 1))
        lower.plot(steps, counts, ".-", color="grey")
        lower.set(ylabel="Live vectors", xlabel="Inserts and deletes of one cluster", ylim=(0, None))
