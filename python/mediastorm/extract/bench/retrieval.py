"""`bench retrieval`: how often each kind of feature finds the same class, and the source of a copy or a crop."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.errors import InputError
from mediastorm.io.files.named_columns import Sheet
from mediastorm.progress import Report

_QUERIES = 300
_COLUMNS = ("file", "class", "split")


def measure(home: Home, folder: Path, features: Sequence[str], report: Report) -> Iterator[Figure]:
    """Each CSV file in `folder` is a set with the columns file, class and split. `train` is indexed, `test` asks."""
    if not (sets := sorted(folder.glob("*.csv"))):
        raise InputError(f"{folder} has no CSV file of labels; give --data a folder with one")
    for labels in sets:
        sheet = Sheet(labels, _COLUMNS, None)
        rows = list(zip(*map(sheet.column, _COLUMNS), strict=True))
        indexed, asking = (
            {str((folder / file).resolve()): label for file, label, part in rows if part == split}
            for split in ("train", "test")
        )
        queries, sources = (
            random.Random(0).sample(sorted(some), min(_QUERIES, len(some))) for some in (asking, indexed)
        )
        for kind in features:
            report(f"Indexing {len(indexed):,} photos of {labels.stem} with {kind}")
            collection, label = home.create("retrieval", features=kind, thumbnails=False), f"{labels.stem}, {kind}"
            collection.add(list(indexed), engine="process")
            found = collection.search(queries).ids
            same = [[indexed.get(id) == asking[query] for id in ids] for query, ids in zip(queries, found, strict=True)]
            yield Figure(f"{label}: precision@10", float(np.mean(same)))
            yield Figure(f"{label}: a half-size copy finds its source", _sources_found(collection, sources, False))
            yield Figure(f"{label}: a turned quarter finds its source", _sources_found(collection, sources, True))
            if kind == "mpeg7":
                tenth = collection.search(queries, exact=True).distances[:, -1:]
                recall = float((collection.search(queries).distances <= tenth + 1e-9).mean())
                yield Figure(f"{label}: recall@10 against a scan", recall, at_least=0.95)
            home.drop("retrieval")


def _sources_found(collection: Collection, sources: Sequence[str], crop: bool) -> float:
    found = 0
    for source in sources:
        photo = np.asarray(cv2.imread(source))
        rows, cols = photo.shape[:2]
        if crop:
            photo = np.rot90(photo[rows // 4 : -rows // 4, cols // 4 : -cols // 4])
        else:
            photo = cv2.resize(photo, (cols // 2, rows // 2), interpolation=cv2.INTER_AREA)
        found += collection.search(cv2.imencode(".jpg", photo)[1].tobytes(), k=1).ids[0, 0] == source
    return found / len(sources)
