"""`bench pivots`: exact search through pivots against our own scan, on MPEG-7 and on SIFT."""

import random
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import mediastorm
from mediastorm.api import pivots
from mediastorm.api.collection import Collection
from mediastorm.bench.datasets import photo_folder
from mediastorm.bench.figures import Figure
from mediastorm.bench.photo_vectors import sift_of_folder, vectors_of_folder
from mediastorm.duplicates.bench.edits import cropped, edited
from mediastorm.duplicates.bench.suite import photos_in
from mediastorm.errors import MediastormError
from mediastorm.features import mpeg7
from mediastorm.index.pivots.simplex import Simplex
from mediastorm.index.pivots.triangle import Triangle
from mediastorm.io.images.decoder import decode
from mediastorm.progress import Report
from mediastorm.search.pivot_search import Bound, PivotSearch
from mediastorm.search.results import Results
from mediastorm.search.scan import SegmentSet

_CROPS = 14
_QUERIES = 200
_ALONE = 20  # queries that are also timed one at a time
_RANGE_K = 100
_ANY_ALPHA = 1e-9  # then every vector of a shuffled sample is taken, until there are enough


def measure(data: Path, count: int, report: Report) -> Iterator[Figure]:
    folder = photo_folder(data)
    report("Describing photos and their crops")
    base, unseen = vectors_of_folder("mpeg7crops1", _with_crops, folder, count, _QUERIES, report)
    copies, radius = _copies(folder, base)
    sift, sift_queries = sift_of_folder(folder, count, _QUERIES, report)
    yield Figure("MPEG-7: descriptors", len(base), at_least=100_000)
    yield Figure("MPEG-7: the radius that retrieves 95% of JPEG-30 and of half-size copies", radius)
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as scratch, mediastorm.open(scratch) as home:
        photos = home.create("photos", features="mpeg7")
        photos.add(np.asarray(base), engine="process")
        cases = {"MPEG-7 range": (copies, _RANGE_K, radius), "MPEG-7 10 nearest": (np.asarray(unseen), 10, None)}
        yield from _compare(photos, base, cases, [Triangle], report)
        for dtype in ("uint8", "float32"):
            vectors = home.create(dtype, sift.shape[1], dtype=dtype)
            vectors.add(sift.astype(dtype), engine="process")
            case = {f"SIFT as {dtype}, 10 nearest": (np.asarray(sift_queries), 10, None)}
            yield from _compare(vectors, sift, case, [Triangle, Simplex] if dtype == "uint8" else [], report)


def _compare(
    collection: Collection, base: np.ndarray, cases: dict, bounds: list[type[Bound]], report: Report
) -> Iterator[Figure]:
    report(f"Searching: {', '.join(cases)}")
    scans = {name: _timed(collection, *case) for name, case in cases.items()}
    pivots.build(collection)
    count = pivots.describe(collection)["pivots"]
    for name, (queries, k, radius) in cases.items():
        (expected, scan, scan_alone), (found, seconds, alone) = scans[name], _timed(collection, queries, k, radius)
        if not np.array_equal(found.distances, expected.distances):
            raise MediastormError(f"{name}: pivots and the scan gave different answers")
        if radius is not None:  # the bare kernel, with no hits to keep, is the fastest that a scan could be
            scan = min(scan, _seconds(lambda: mpeg7.all_distances(queries[:100], base)) / len(queries[:100]))  # noqa: B023
            yield Figure(f"{name}: hits", float(np.isfinite(found.distances).sum(axis=1).mean()), "a query")
        effort, has_targets = found.effort, radius is not None
        assert effort is not None
        yield Figure(f"{name}: queries that used the {count} pivots", float(effort[:, 0].mean()))
        yield Figure(
            f"{name}: share of distances computed",
            effort[:, 1].mean() / len(base),
            at_most=0.02 if has_targets else None,
        )
        yield Figure(f"{name}: scan", 1000 * scan, "ms a query")
        yield Figure(f"{name}: with pivots", 1000 * seconds, "ms a query")
        yield Figure(f"{name}: speed / the scan's", scan / seconds, at_least=5 if has_targets else None)
        yield Figure(f"{name}: speed / the scan's, one query at a time", scan_alone / alone)
    for choice in ("SSS", "random") if bounds else ():
        if choice == "random":
            pivots.build(collection, alpha=_ANY_ALPHA, max_pivots=count)
        for name, (queries, k, radius) in cases.items():
            for bound in bounds:
                share = _forced(collection, queries if radius else queries[:30], k, radius, bound) / len(base)
                yield Figure(f"{name}: share computed, {bound.__name__.lower()} bound, {choice} pivots", share)


def _timed(collection: Collection, queries: np.ndarray, k: int, radius: float | None) -> tuple[Results, float, float]:
    """The answers, and the seconds for a query in a batch and alone."""

    def search(some: np.ndarray) -> Results:
        return collection.search(some, k, exact=True, radius=radius)

    found = search(queries)
    alone = _seconds(lambda: [search(query) for query in queries[:_ALONE]]) / len(queries[:_ALONE])
    return found, _seconds(lambda: search(queries)) / len(queries), alone


def _seconds(work: Callable[[], object]) -> float:
    """Processor time on one core: the median of three."""
    times = []
    with threadpool_limits(1):
        for _ in range(3):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return statistics.median(times)


def _forced(collection: Collection, queries: np.ndarray, k: int, radius: float | None, bound: type[Bound]) -> float:
    """Distances for a query with this bound, even where a search would rather scan."""
    mirror = collection.handle.current().mirror
    mirror.refresh(with_vectors=True)
    rows = SegmentSet(collection.spec, mirror.segments.values(), mirror.memory)
    return float(PivotSearch(mirror).find(rows, queries.astype(np.float32), k, radius, only=bound).computed.mean())


def _describe(image: Image.Image) -> np.ndarray:
    return mpeg7.describe(np.asarray(image)).combined()


def _with_crops(path: Path) -> np.ndarray:
    content = path.read_bytes()
    image, chance = Image.fromarray(decode(content).rgb), random.Random(zlib.crc32(content))
    crops = (cropped(image, chance.uniform(0.1, 0.6), chance.random(), chance.random()) for _ in range(_CROPS))
    return np.array([_describe(one) for one in (image, *crops)])


def _copies(folder: Path, base: np.ndarray) -> tuple[np.ndarray, float]:
    """Copies of photos in `base`, and the radius that reaches 95% of the originals for each of the two edits."""
    photos, whole = photos_in(folder), {row.tobytes() for row in base[:: _CROPS + 1]}
    random.Random(1).shuffle(photos)
    copies, gaps = [], []
    for path in photos:
        image = Image.fromarray(decode(path.read_bytes()).rgb)
        if (original := _describe(image)).tobytes() in whole:
            files = (edited(image, edit) for edit in ("JPEG 30", "half size"))
            copies.append(np.array([mpeg7.describe(decode(file).rgb).combined() for file in files]))
            gaps.append(mpeg7.all_distances(original[None], copies[-1])[0])
        if len(copies) == _QUERIES:
            break
    return np.concatenate(copies), float(np.quantile(gaps, 0.95, axis=0, method="higher").max())
