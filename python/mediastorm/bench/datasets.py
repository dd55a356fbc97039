"""The vectors that benchmarks run on, their messages, and their true neighbours."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mediastorm.bench.embeddings import embeddings
from mediastorm.bench.photo_vectors import sift_of_folder
from mediastorm.errors import InputError
from mediastorm.features.distances import euclidean_form, to_candidates
from mediastorm.io.files.source import open_source
from mediastorm.progress import Report
from mediastorm.records.arrays import from_rows, numbered_texts, table_bytes
from mediastorm.search.results import Results

_MESSAGE_BYTES = 4096 * 128  # of vectors
_HELD_OUT = 10_000


@dataclass(frozen=True)
class Dataset:
    """Row i of `base` has the id str(i). No query is in it."""

    name: str
    base: np.ndarray
    queries: np.ndarray
    metric: str
    other_queries: np.ndarray | None = None  # of another kind than the data

    @property
    def rows_a_message(self) -> int:
        return max(1, _MESSAGE_BYTES // self.base[0].nbytes)

    def first(self, count: int) -> "Dataset":
        return replace(self, base=self.base[:count])

    def messages(self, start: int = 0, stop: int | None = None) -> list[bytes]:
        """Arrow blocks. Rows past the end of `base` are its vectors again, under new ids."""
        stop, step, messages = len(self.base) if stop is None else stop, self.rows_a_message, []
        for first in range(start, stop, step):
            vectors = self.base.take(np.arange(first, min(first + step, stop)), axis=0, mode="wrap")
            columns = [numbered_texts("", first, len(vectors)), from_rows(np.asarray(vectors))]
            messages.append(table_bytes(pa.RecordBatch.from_arrays(columns, ["id", "vector"])).to_pybytes())
        return messages


def load(data: Path, count: int, report: Report, model: str | None = None) -> Dataset:
    """From a file of vectors, whose last rows become the queries, or as SIFT or a `model` makes them from a folder."""
    if data.is_file():
        with open_source(data) as source:
            vectors = np.concatenate(list(source.vectors()))
        held = min(_HELD_OUT, len(vectors) // 10)
        if not held:
            raise InputError(f"{data} has {len(vectors)} vectors; a benchmark needs thousands")
        return Dataset(data.name, vectors[:-held][:count], vectors[-held:], "cosine" if model else "l2")
    folder = photo_folder(data)
    if model:
        made = embeddings(model, folder, report)
        return Dataset(model, made["base"][:count], made["queries"], "cosine", made.get("other"))
    return Dataset("SIFT", *sift_of_folder(folder, count, _HELD_OUT, report), "l2")


def photo_folder(data: Path) -> Path:
    if not data.is_dir():
        raise InputError(f"there is no folder {data}; give --data a folder of photos")
    return data / "photos" if (data / "photos").is_dir() else data


class Truth:
    """The true tenth neighbour of the first queries, by a NumPy scan. Hits as near as that count, whatever ties."""

    def __init__(self, data: Dataset, queries: int = 1000, rows: np.ndarray | None = None) -> None:
        self._data, self.queries = data, np.asarray(data.queries[:queries])
        rows = np.arange(len(data.base)) if rows is None else rows
        left = -2 * euclidean_form(data.metric, self.queries).astype(np.float32)
        scores, nearest = np.full((len(left), 10), np.inf, np.float32), np.zeros((len(left), 10), np.int64)
        for some in (rows[start : start + 4096] for start in range(0, len(rows), 4096)):
            right = euclidean_form(data.metric, data.base[some]).astype(np.float32)
            latest = left @ right.T
            latest += (right * right).sum(axis=1) * (data.metric != "ip")
            for query in np.flatnonzero(latest.min(axis=1) < scores.max(axis=1)):
                better = np.flatnonzero(latest[query] < scores[query].max())
                joined = np.concatenate([scores[query], latest[query, better]])
                best = np.argpartition(joined, 9)[:10]
                scores[query], nearest[query] = joined[best], np.concatenate([nearest[query], some[better]])[best]
        self.nearest_distances = np.sort(np.where(scores < np.inf, self._distances(nearest), np.inf), axis=1)

    def recall(self, found: Results | np.ndarray) -> float:
        """Of results, or of row numbers with -1 for none. Distances are computed anew, not taken on trust."""
        if isinstance(found, Results):
            found = np.array([[-1 if id is None else int(id) for id in ids] for ids in found.ids[: len(self.queries)]])
        rows = np.sort(found[: len(self.queries), :10], axis=1)
        distinct = (rows >= 0) & (np.diff(rows, axis=1, prepend=-1) != 0)
        tenths = self.nearest_distances[: len(rows), 9:]
        return float((distinct & (self._distances(rows) <= tenths + 1e-9 * np.abs(tenths))).mean())

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        return to_candidates(
            self._data.metric, self.queries[: len(rows)], self._data.base.take(rows, axis=0, mode="wrap")
        )
