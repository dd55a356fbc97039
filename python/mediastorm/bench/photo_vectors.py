"""Benchmark vectors made from a folder of photos, once, and then kept in the user's cache."""

import hashlib
import multiprocessing
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from mediastorm.errors import InputError
from mediastorm.features import sift
from mediastorm.io.allocator import keep_freed_memory
from mediastorm.io.replacing import replacing
from mediastorm.progress import Report
from mediastorm.settings import user_cache

Describe = Callable[[Path], np.ndarray]

_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}
_HELD_OUT = 150
_SEED = 7


def vectors_of_folder(
    kind: str, describe: Describe, folder: Path, base_count: int, query_count: int, report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """(base, queries): the rows that `describe` gives for each photo, the photos taken in a seeded order.

    The queries come from photos that are in no base. A smaller count gives a prefix of a larger one, and there
    are fewer rows than asked if the photos run out. `kind` names the cache: change it when `describe` changes.
    """
    photos = photos_under(folder)
    cache = cache_folder(kind, folder, photos)
    random.Random(_SEED).shuffle(photos)
    held_out = min(_HELD_OUT, max(1, len(photos) // 10))

    queries = cache / "queries.npy"
    if not queries.exists():
        rows = np.concatenate(list(_described(describe, photos[:held_out])))
        save_rows(queries, np.random.default_rng(_SEED).permutation(rows))
    base = _cached_base(cache, base_count) or _make_base(cache, describe, photos[held_out:], base_count, report)
    return np.load(base, mmap_mode="r")[:base_count], np.load(queries, mmap_mode="r")[:query_count]


def photos_under(folder: Path) -> list[Path]:
    photos = sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    if len(photos) < 2:
        raise InputError(f"{folder} holds {len(photos)} photos; give a folder with two or more")
    return photos


def cache_folder(kind: str, folder: Path, photos: list[Path]) -> Path:
    listing = b"".join(b"%s\0%d\0" % (os.fsencode(path.relative_to(folder)), path.stat().st_size) for path in photos)
    cache = user_cache() / "bench" / f"{kind}-{hashlib.sha256(listing).hexdigest()[:16]}"
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def sift_of_folder(folder: Path, base_count: int, query_count: int, report: Report) -> tuple[np.ndarray, np.ndarray]:
    """Real SIFT vectors: (base, queries), each (n, 128) uint8, read-only and memory-mapped."""
    return vectors_of_folder("sift1", _sift_of_photo, folder, base_count, query_count, report)


def _sift_of_photo(path: Path) -> np.ndarray:
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    return np.empty((0, sift.DIMENSIONS), np.uint8) if grey is None else sift.sift_features(grey)[0]


def _cached_base(cache: Path, count: int) -> Path | None:
    whole, part = cache / "base-whole.npy", cache / "base-part.npy"
    if whole.exists():
        return whole
    return part if part.exists() and len(np.load(part, mmap_mode="r")) >= count else None


def _make_base(cache: Path, describe: Describe, photos: list[Path], count: int, report: Report) -> Path:
    parts, total = [], 0
    for rows in _described(describe, photos):
        parts.append(rows)
        total += len(rows)
        if total >= count:
            break
        if len(parts) % 500 == 0:
            report(f"{total:,} of {count:,} vectors, from {len(parts):,} photos")
    path = cache / ("base-whole.npy" if len(parts) == len(photos) else "base-part.npy")
    save_rows(path, np.concatenate(parts))
    return path


def _described(describe: Describe, photos: list[Path]) -> Iterator[np.ndarray]:
    with multiprocessing.get_context("spawn").Pool(initializer=_prepare_worker) as pool:
        yield from pool.imap(describe, photos, chunksize=8)


def _prepare_worker() -> None:
    cv2.setNumThreads(1)
    keep_freed_memory()


def save_rows(path: Path, rows: np.ndarray) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, rows)
