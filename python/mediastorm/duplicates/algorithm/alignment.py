"""Where one picture lies in another, for pictures with no keypoints to tell it.

A coarse search over turns, mirrorings and crops comes first, and Evangelidis and Psarakis's ECC refines that to an
affine map. Pictures are handled as squares, so that a stretched copy needs no case of its own.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import cv2
import numpy as np

from mediastorm.duplicates.algorithm.overlay import blurred, extent, to_pixels

_LEAST_COARSE, _LEAST_FITTED, _LEAST_IN_PLACE = 0.5, 0.6, 0.9
_GRID, _COARSE_SIDE = 12, 32
_BANDS = np.s_[: 8 * _GRID], np.s_[4 * _GRID :]  # the upper and the lower two thirds
_ITERATIONS = 10
_TRIES = 3

# (start, length) along one side, of the parts that a crop may have kept
_SPANS = np.array([(0.075 * at, 1 - 0.15 * cut) for cut in range(4) for at in range(2 * cut + 1)])


def _sampler() -> np.ndarray:
    """(spans * _GRID, _COARSE_SIDE): the share of each pixel in each cell of each span."""
    edges = (_SPANS[:, :1] + _SPANS[:, 1:] * np.linspace(0, 1, _GRID + 1)) * _COARSE_SIDE
    covered = np.clip(edges[:, :, None] - np.arange(_COARSE_SIDE), 0, 1)
    return np.diff(covered, axis=1).reshape(-1, _COARSE_SIDE).astype(np.float32)


_SAMPLER = _sampler()


def _oriented(picture: np.ndarray, orientation: int) -> np.ndarray:
    """Orientations 0 to 7 are all the turns and mirrorings."""
    picture = picture.T if orientation & 4 else picture
    return np.ascontiguousarray(picture[:: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1])


def _turn(orientation: int) -> np.ndarray:
    """The same as a map between unit squares."""
    across, down = orientation & 1, orientation >> 1 & 1
    flips = np.array([[1 - 2 * across, 0, across], [0, 1 - 2 * down, down], [0, 0, 1]], float)
    return flips[:, [1, 0, 2]] if orientation & 4 else flips


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    rows /= np.sqrt(np.einsum("nd,nd->n", rows, rows))[:, None] + np.float32(1e-6)
    return rows


class Miniature:
    """Of a grey picture, with what the coarse search needs."""

    def __init__(self, grey: np.ndarray) -> None:
        self.from_square = np.diag([*extent(grey), 1])
        small = cv2.resize(grey, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
        # Detail of even strength, so that neither a caption nor a change of brightness outweighs the rest.
        detail = small - blurred(small, 3)
        self.coarse = detail / np.sqrt(blurred(detail * detail, 3) + 25)
        whole = _SAMPLER[:_GRID] @ self.coarse @ _SAMPLER[:_GRID].T
        self.wholes = _unit_rows(np.array([_oriented(whole, orientation).ravel() for orientation in range(8)]))

    @cached_property
    def parts(self) -> np.ndarray:
        """A row for each pair of spans."""
        cells = (_SAMPLER @ self.coarse @ _SAMPLER.T).reshape(len(_SPANS), _GRID, len(_SPANS), _GRID)
        return _unit_rows(cells.transpose(0, 2, 1, 3).reshape(-1, _GRID * _GRID))


def likely_poses(reference: Miniature, query: Miniature) -> Iterator[np.ndarray]:
    """The likeliest first."""
    for between_squares in _in_place(reference, query), *_by_search(reference, query):
        if between_squares is not None:
            yield query.from_square @ between_squares @ np.linalg.inv(reference.from_square)


def _in_place(reference: Miniature, query: Miniature) -> np.ndarray | None:
    """Most edits move nothing. Those need no fit, which a bold caption on a plain picture would lead astray."""
    turned, own = reference.wholes, query.wholes[:1]
    match = np.max([_unit_rows(turned[:, kept].copy()) @ _unit_rows(own[:, kept].copy())[0] for kept in _BANDS], axis=0)
    return _turn(int(match.argmax())) if match.max() >= _LEAST_IN_PLACE else None


def _by_search(reference: Miniature, query: Miniature) -> Iterator[np.ndarray]:
    matches = np.concatenate([reference.wholes @ query.parts.T, query.wholes @ reference.parts.T])
    peaks = matches.max(axis=1)
    for row in np.argsort(-peaks, kind="stable")[:_TRIES].tolist():
        if peaks[row] < max(_LEAST_COARSE, peaks.max() - 0.1):
            return
        (top, height), (left, width) = _SPANS[list(divmod(int(matches[row].argmax()), len(_SPANS)))]
        part, whole = (reference, query) if row < 8 else (query, reference)
        guess = np.array([[width, 0, left], [0, height, top], [0, 0, 1]])
        if (place := _fitted(_oriented(part.coarse, row % 8), whole.coarse, guess)) is not None:
            yield place @ _turn(row) if row < 8 else np.linalg.inv(place @ _turn(row - 8))


def _fitted(part: np.ndarray, whole: np.ndarray, place: np.ndarray) -> np.ndarray | None:
    """A better place for one square in another."""
    pixels, stop = to_pixels(len(part)), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _ITERATIONS, 0.002)
    warp = (pixels @ place @ np.linalg.inv(pixels))[:2].astype(np.float32)
    fit: Callable[..., tuple[float, np.ndarray]] = cv2.findTransformECC  # its declared type allows no absent mask
    try:
        correlation, warp = fit(part, whole, warp, cv2.MOTION_AFFINE, stop, None, 3)
    except cv2.error as error:
        if error.code != cv2.Error.StsNoConv:
            raise
        return None
    return np.linalg.inv(pixels) @ np.vstack([warp, [0, 0, 1]]) @ pixels if correlation >= _LEAST_FITTED else None
