"""The stages that recognise objects (pMocha)."""

import logging
import threading
from typing import Any

import cv2
import numpy as np

from mediastorm.errors import MediastormError
from mediastorm.features.sift import sift_features
from mediastorm.recognize.algorithm.objects import Candidate, sightings
from mediastorm.recognize.pipeline.stage import Frame, Worker
from mediastorm.recognize.stages.gallery import GalleryShard
from mediastorm.toml_schema import Text, check_keys

Points = dict[str, np.ndarray]  # `vectors` (n, 128) and `points` (n, 4), in the frame's pixels

_MOST_POINTS = 4000  # in a frame, so that gravel or noise cannot take many times the usual time
_FOLLOW_SECONDS = 1


def grey(pixels: np.ndarray, frame: Frame) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels


def sift(pixels: np.ndarray, frame: Frame) -> Points:
    """Of a tile, only the points in its core: the rest are some neighbour's."""
    most = max(1, _MOST_POINTS * pixels.shape[0] * pixels.shape[1] // (frame.width * frame.height))
    vectors, points = sift_features(pixels if pixels.size else np.zeros((1, 1), np.uint8), most)
    if frame.tile:
        points[:, :2] += frame.tile.left, frame.tile.top
        own = frame.tile.owns(points[:, :2])
        vectors, points = vectors[own], points[own]
    return {"vectors": vectors, "points": points}


def join_points(parts: list[Points], frame: Frame) -> Points:
    return {key: np.concatenate([part[key] for part in parts]) for key in ("vectors", "points")}


class MatchGallery:
    """Each worker holds one shard of the gallery, and follows its changes."""

    def __init__(self, gallery: Text) -> None:
        check_keys("options", {"gallery": gallery}, MatchGallery.__init__)
        self._name, self._closed = gallery, threading.Event()

    def open(self, worker: Worker) -> None:
        self._shard = GalleryShard(worker.settings, self._name, worker.shard, worker.shards)
        self._follower = threading.Thread(target=self._follow, name=f"gallery {self._name}", daemon=True)
        self._follower.start()

    def close(self) -> None:
        self._closed.set()
        self._follower.join(5)
        self._shard.close()

    def __call__(self, found: Points, frame: Frame) -> list[dict[str, Any]]:
        gallery, describe = self._shard.current
        return [
            describe(one.owner) | {"weight": one.weight, "seen": one.seen, "known": one.known}
            for one in gallery.clusters(found["vectors"], found["points"])
        ]

    def _follow(self) -> None:
        while not self._closed.wait(_FOLLOW_SECONDS):
            try:
                self._shard.refresh()
            except MediastormError as error:
                logging.warning("the gallery %s stays as it was: %s", self._name, error)
                self._closed.wait(10)


def verify(parts: list[Any], frame: Frame) -> list[dict[str, Any]]:
    """From the grey frame, and then every shard's candidates, to events."""
    pixels, *shards = parts
    return [
        {"type": "object", "object": one.name, "score": round(one.score, 3), "outline": one.outline}
        for one in sightings([Candidate(**candidate) for shard in shards for candidate in shard], pixels)
    ]
