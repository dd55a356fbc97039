"""The benchmarks of indexing, search and photos."""

import contextlib
import dataclasses
import enum
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import mediastorm
from mediastorm.cli.bench import Data, Plots, app, show
from mediastorm.cli.output import command, note, session
from mediastorm.errors import UsageError

if TYPE_CHECKING:
    from mediastorm.api.home import Home
    from mediastorm.bench.datasets import Dataset

Count = Annotated[int, typer.Option(min=10_000, help="Vectors to index.")]
Warm = Annotated[float, typer.Option(min=0, help="Seconds to run each job before it is timed.")]
Seconds = Annotated[float, typer.Option(min=1, help="How long vectors arrive.")]


class IngestPart(enum.StrEnum):
    json = "json"
    binary = "binary"
    blocks = "blocks"
    floats = "floats"
    dvc = "dvc"


class EmbeddingModel(enum.StrEnum):
    resnet = "resnet"
    minilm = "minilm"
    siglip = "siglip"


class EmbeddingsPart(enum.StrEnum):
    add = "add"
    search = "search"


class Key(enum.StrEnum):
    cells = "cells"
    dvc = "dvc"


class StormPart(enum.StrEnum):
    shapes = "shapes"
    even = "even"


class ScalePart(enum.StrEnum):
    cold = "cold"
    search = "search"
    fresh = "fresh"
    divided = "divided"
    peers = "peers"
    whole = "whole"


def _load(data: Path, count: int, model: EmbeddingModel | None = None) -> "Dataset":
    from mediastorm.bench.datasets import load

    return load(data, count, note, model and model.value)


def _cluster() -> contextlib.AbstractContextManager["Home"]:
    from mediastorm.bench.harness import cluster

    return cluster(session.settings, note)


@contextlib.contextmanager
def _scratch_home() -> Iterator["Home"]:
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder, mediastorm.open(folder) as home:
        yield home


@command(app)
def ingest(
    data: Data,
    count: Count = 1_000_000,
    warm: Warm = 20,
    part: Annotated[list[IngestPart] | None, typer.Option(help="Only these.", show_default=False)] = None,
    earlier: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The mediastorm command of another release, to race on JSON.")
    ] = None,
) -> None:
    """From Kafka to searchable in HBase, beside the pass-through, LanceDB and Qdrant."""
    from mediastorm.index.bench import ingest

    parts, vectors = part or [one for one in IngestPart if one != "floats" or data.is_dir()], _load(data, count)
    with _cluster() as home:
        if IngestPart.json in parts:
            show(ingest.json_records(home, vectors.first(count // 4), earlier, warm, note))
        if IngestPart.binary in parts:
            show(ingest.binary_records(home, vectors, warm, note))
        if IngestPart.blocks in parts:
            show(ingest.blocks(home, vectors, warm, note))
        if IngestPart.floats in parts:
            floats = _load(data, count // 4, EmbeddingModel.resnet)
            show(ingest.json_records(home, floats.first(count // 20), earlier, warm, note))
            show(ingest.blocks(home, floats, warm, note))
        if IngestPart.dvc in parts:
            show(ingest.dvc_blocks(home, vectors, warm, note))


@command(app)
def faults(
    count: Annotated[int, typer.Option(min=1, help="Faults to cause.")] = 200,
    seed: Annotated[int, typer.Option(help="It picks the faults and the writes.")] = 0,
) -> None:
    """Kill, pause and rescale a stack of its own under mixed writes, and compare the result with a dictionary."""
    from mediastorm.bench.harness import cluster
    from mediastorm.index.bench import faults

    with _scratch_home() as scratch, cluster(scratch.settings, note) as home:
        show(figures := list(faults.measure(home, count, seed, note)))
    if not all(figure.met for figure in figures):
        raise typer.Exit(1)


@command(app)
def search(
    data: Data,
    count: Count = 1_000_000,
    graphs: Annotated[bool, typer.Option("--graphs", help="Add the HNSW peers, which are slow to build.")] = False,
    plots: Plots = Path(),
) -> None:
    """Queries a second against recall, beside Faiss and LanceDB, and in little memory."""
    from mediastorm.search.bench import speed

    vectors = _load(data, count)
    with _cluster() as home:
        show(speed.measure(home, vectors, graphs, plots, note))


@command(app)
def embeddings(
    data: Data,
    model: Annotated[
        EmbeddingModel, typer.Option(help="Whose embeddings to make, unless --data is a file.")
    ] = EmbeddingModel.resnet,
    count: Count = 1_000_000,
    ip: Annotated[bool, typer.Option("--ip", help="Rank by the inner product, not by cosine.")] = False,
    part: Annotated[list[EmbeddingsPart] | None, typer.Option(help="Only these.", show_default=False)] = None,
    peer: Annotated[list[str] | None, typer.Option(help="Search beside only these.", show_default=False)] = None,
    plots: Plots = Path(),
) -> None:
    """Add and search neural embeddings, beside Faiss, ScaNN, USearch, LanceDB and Qdrant."""
    from mediastorm.search.bench.embeddings import PEERS, adding, searching

    if unknown := set(peer or ()) - set(PEERS):
        raise UsageError(f"there is no peer {unknown.pop()!r}; choose among {', '.join(PEERS)}")
    vectors = dataclasses.replace(_load(data, count, model), metric="ip" if ip else "cosine")
    with _scratch_home() as home:
        if EmbeddingsPart.add in (part or EmbeddingsPart):
            show(adding(home, vectors, note))
        if EmbeddingsPart.search in (part or EmbeddingsPart):
            show(searching(home, vectors, peer or PEERS, plots, note))


@command(app)
def filters(
    data: Data,
    count: Annotated[int, typer.Option(min=100_000, help="Vectors to index.")] = 1_000_000,
    peers: Annotated[bool, typer.Option(help="Race Qdrant and LanceDB too, which are slow to build.")] = True,
) -> None:
    """Single queries on embeddings, with filters that pass 0.01%, 1% and 50% of them."""
    from mediastorm.search.bench import filters

    with _scratch_home() as home:
        show(filters.measure(home, _load(data, count, EmbeddingModel.resnet), peers, note))


@command(app)
def objects(
    data: Data,
    prefix: Annotated[str, typer.Option(metavar="URL", help="An empty folder in S3 that the settings allow.")],
    count: Annotated[int, typer.Option(min=1, help="Photos to use at most.")] = 3000,
) -> None:
    """Adding photos from the settings' s3_endpoint, with and without 50 ms of latency."""
    from mediastorm.bench.datasets import photo_folder
    from mediastorm.extract.bench import from_objects, speed

    photos = speed.read_photos(photo_folder(data), count)
    with _scratch_home() as home:
        show(from_objects.measure(home.settings, session.settings, prefix, photos, note))


@command(app)
def fresh(data: Data, count: Count = 1_000_000, seconds: Seconds = 45, warm: Warm = 20) -> None:
    """From a send until a search finds it, at half the top rate, with a quarter of the vectors preloaded."""
    from mediastorm.search.bench import fresh

    vectors = _load(data, count)
    with _cluster() as home:
        show(fresh.measure(home, vectors, seconds, warm, note))


@command(app)
def queries(data: Data, count: Count = 1_000_000, seconds: Seconds = 10, warm: Warm = 20) -> None:
    """The search job with one JSON query a message: its top rate, and its delay at half of that."""
    from mediastorm.search.bench import through_job

    vectors = _load(data, count)
    with _cluster() as home:
        show(through_job.measure(home, vectors, seconds, warm, note))


@command(app)
def trickle(data: Data, seconds: Seconds = 30, warm: Warm = 20) -> None:
    """The jobs' processor time at ten uploads a second, for vectors and for photos."""
    from mediastorm.bench import trickle
    from mediastorm.bench.datasets import photo_folder
    from mediastorm.extract.bench.speed import read_photos

    vectors, photos = _load(data, 100_000), read_photos(photo_folder(data), 2000)
    with _cluster() as home:
        show(trickle.measure(home, vectors, photos, seconds, warm, note))


@command(app)
def churn(
    data: Data,
    count: Count = 1_000_000,
    model: Annotated[EmbeddingModel | None, typer.Option(help="Its embeddings instead of SIFT, beside ScaNN.")] = None,
    plots: Plots = Path(),
) -> None:
    """Recall while the data is inserted and deleted cluster by cluster, on the embedded store."""
    from mediastorm.search.bench import churn

    with _scratch_home() as home:
        show(churn.measure(home, _load(data, count, model), plots, note))


@command(app)
def growth(data: Data, count: Count = 3_000_000, warm: Warm = 20) -> None:
    """Time, memory and stored bytes for a tenth of the vectors and for all."""
    from mediastorm.index.bench import ingest

    vectors = _load(data, count)
    with _cluster() as home:
        show(ingest.growth(home, vectors, warm, note))


@command(app)
def scale(
    data: Data,
    millions: Annotated[int, typer.Option(min=1, max=100, help="How many million vectors to stop at.")] = 100,
    part: Annotated[list[ScalePart] | None, typer.Option(help="Measure only these.", show_default=False)] = None,
) -> None:
    """Grow one collection to 100 million vectors, on this home's local stack. Run it again to resume."""
    from mediastorm.api.home import Home
    from mediastorm.bench.scale import suite
    from mediastorm.bench.scale.many_sift import load_many
    from mediastorm.stack.local import LocalStack

    vectors = load_many(data, suite.FULL_COUNT * 103 // 100, note)  # updates bring vectors too
    with Home(LocalStack(session.settings).up(note)) as home:
        show(suite.measure(home, vectors, millions * suite.MILLION, [one.value for one in part or ScalePart], note))


@command(app)
def storm(
    data: Data,
    count: Count = 3_000_000,
    seconds: Annotated[float, typer.Option(min=1, help="Of each shaped storm.")] = 10,
    even_seconds: Annotated[float, typer.Option(min=1, help="Of the even storm.")] = 60,
    part: Annotated[list[StormPart] | None, typer.Option(help="Only these.", show_default=False)] = None,
    key: Annotated[list[Key] | None, typer.Option(help="Only this one.", show_default=False)] = None,
    plots: Plots = Path(),
) -> None:
    """Storms of five shapes and a burst, one vector a message, beside an indexer in one process."""
    from mediastorm.index.bench import storm

    parts, keys, vectors = part or [*StormPart], [one.value for one in key or Key], _load(data, count)
    with _cluster() as home:
        if StormPart.shapes in parts:
            show(storm.shapes(home, vectors, seconds, keys, plots, note))
        if StormPart.even in parts:
            show(storm.even(home, vectors, even_seconds, keys, note))


@command(app)
def spread(data: Data, count: Count = 1_000_000, warm: Warm = 20) -> None:
    """One TaskManager against two, and the processor time of each service."""
    from mediastorm.index.bench import spread

    vectors = _load(data, count)
    with _cluster() as home:
        show(spread.measure(home, vectors, warm, note))


@command(app)
def extract(
    data: Data,
    count: Annotated[int, typer.Option(min=1, help="Photos to use at most.")] = 10_000,
    features: Annotated[str, typer.Option(help="With a model, the baseline is the bare model.")] = "mpeg7",
    warm: Warm = 20,
) -> None:
    """Photos a second: beside OpenCV's decoder on one core, and the job beside a plain loop."""
    from mediastorm.bench.datasets import photo_folder
    from mediastorm.extract.bench import speed

    photos = speed.read_photos(photo_folder(data), count)
    if features == "mpeg7":
        show(speed.on_one_core(photos[:1000]))
    with _cluster() as home:
        show(speed.through_the_job(home, photos, features, warm, note))


@command(app)
def retrieval(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Holds photos, and CSV files of file, class and split.")],
    features: Annotated[list[str] | None, typer.Option(help="Else mpeg7 and sift.", show_default=False)] = None,
) -> None:
    """What each kind of feature finds: the same class, a smaller copy, a crop."""
    from mediastorm.bench.datasets import photo_folder
    from mediastorm.extract.bench import retrieval

    with _scratch_home() as home:
        show(retrieval.measure(home, photo_folder(data), features or ["mpeg7", "sift"], note))
