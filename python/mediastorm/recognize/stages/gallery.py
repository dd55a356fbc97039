"""One shard of a `--features sift` collection, held in memory as a gallery."""

import functools
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from mediastorm.errors import UsageError
from mediastorm.extract.attachments import thumbnail_in
from mediastorm.features.sift import DIMENSIONS
from mediastorm.index.storage.catalog import Catalog, check_name
from mediastorm.index.storage.lookup import get_attachments, live_records
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.images.decoder import decode
from mediastorm.io.stores import open_store
from mediastorm.recognize.algorithm.gallery import Gallery, photo_size
from mediastorm.records.block import column, points_or_blank
from mediastorm.records.hashing import shard_slots
from mediastorm.settings import Settings

_DESCRIBED = 4096


class GalleryShard:
    """`current` is replaced whole, so one thread may match against it while another refreshes."""

    current: tuple[Gallery, Callable[[int], dict[str, Any]]]  # and an object's name, size and thumbnail

    def __init__(self, settings: Settings, name: str, shard: int, shards: int) -> None:
        self._name, self._slots = check_name(name), shard_slots(shard, shards)
        self._memory = Memory(settings.search_memory_mb * 2**20)
        self._catalog = Catalog(open_store(settings))
        self._mirror: Mirror | None = None
        self._loaded: tuple[str, int] | None = None
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._catalog.store.close()

    def refresh(self) -> None:
        """By name each time, so that it follows an alias, and a collection that was created again."""
        stored = self._catalog.open(self._catalog.alias_target(self._name) or self._name)
        if (stored.spec.features or {}).get("name") != "sift":
            raise UsageError(
                f"{self._name} holds {stored.spec}, and a gallery needs SIFT points; "
                "run `mediastorm create NAME --features sift` and add the photos to that"
            )
        if not self._mirror or self._mirror.stored.uid != stored.uid:
            self._mirror = Mirror(stored, self._memory, self._slots)
        mirror = self._mirror
        mirror.stored.consistently(lambda _: self._load(mirror))

    def _load(self, mirror: Mirror) -> None:
        mirror.refresh()
        if self._loaded == (mirror.stored.uid, mirror.version):
            return
        parts = list(live_records(mirror))
        names = [name for part in parts for name in part.table.column("id").to_pylist()]
        counts = np.concatenate([np.empty(0, np.int64), *(column(part.table, "count") for part in parts)])
        vectors = np.concatenate([np.empty((0, DIMENSIONS), np.uint8), *(part.vectors for part in parts)])
        points = np.concatenate(
            [np.empty((0, 4), "f4"), *(points_or_blank(one.points, len(one.vectors)) for one in parts)]
        )
        placed = np.isfinite(points).all(axis=1) & (points[:, 2] > 0)  # a record sent as vectors may have no points
        owners = np.repeat(np.arange(len(names), dtype=np.int32), counts)[placed]
        vectors, points = vectors[placed], points[placed]
        attachments = get_attachments(mirror, names) if names else {}

        @functools.lru_cache(_DESCRIBED)
        def describe(owner: int) -> dict[str, Any]:
            own, jpeg = slice(*np.searchsorted(owners, [owner, owner + 1])), thumbnail_in(attachments[names[owner]])
            thumbnail = cv2.cvtColor(decode(jpeg).rgb, cv2.COLOR_RGB2GRAY) if jpeg else None
            size = photo_size(points[own], vectors[own], thumbnail)
            return {"name": names[owner], "size": size, "thumbnail": thumbnail}

        self.current = Gallery(owners, vectors, points, mirror.stored.codebook(mirror.manifest.codebook)), describe
        self._loaded = mirror.stored.uid, mirror.version
