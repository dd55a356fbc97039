"""Lay one thumbnail over the other, and measure how much of their detail agrees.

A coarse search over turns, mirrorings and crops finds where one lies in the other. Evangelidis and Psarakis's ECC
refines that to an affine map. Pictures are handled as squares, so that a stretched copy needs no case of its own.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import cv2
import numpy as np

# These were set on the benchmark's tuning photos, none of which it reports on.
LEAST_SCORE = 0.72
_LEAST_COARSE = 0.5
_LEAST_FITTED = 0.6
_LEAST_IN_PLACE = 0.9
_SURE = 0.8  # without a fit
_LEAST_DETAIL = 0.03  # the share of a picture that has detail, below which it is blank
_FAINT, _CLEAR = 1.5, 3  # grey levels of detail: what compression alone can make, and what counts in full

_GRID, _COARSE_SIDE, _MIDDLE_SIDE, _SIDE = 12, 32, 64, 128
_BANDS = np.s_[: 8 * _GRID], np.s_[4 * _GRID :]  # the upper and the lower two thirds
_ITERATIONS = 10
_TRIES = 3
_LEAST_OVERLAP = 0.6
# All of the picture, or all but a quarter along one edge, where a caption may be.
_REGIONS = np.s_[:, :], np.s_[:96, :], np.s_[32:, :], np.s_[:, :96], np.s_[:, 32:]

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


def _blur(picture: np.ndarray, across: float, down: float = 0) -> np.ndarray:
    down = down or across
    return cv2.GaussianBlur(picture, (2 * round(2.5 * across) + 1, 2 * round(2.5 * down) + 1), across, sigmaY=down)


def _square(picture: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)


def _levelled(picture: np.ndarray, sigma: float) -> np.ndarray:
    """Detail of even strength, so that neither a caption nor a change of brightness outweighs the rest."""
    detail = picture - _blur(picture, sigma)
    return detail / np.sqrt(_blur(detail * detail, sigma) + 25)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    rows /= np.sqrt(np.einsum("nd,nd->n", rows, rows))[:, None] + np.float32(1e-6)
    return rows


class PreparedThumbnail:
    """A thumbnail, (rows, cols) uint8, with what comparisons need of it."""

    def __init__(self, grey: np.ndarray) -> None:
        self.shape = grey.shape
        self.grey = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
        self.coarse = _levelled(_square(self.grey, _COARSE_SIDE).astype(np.float32), 3)
        whole = _SAMPLER[:_GRID] @ self.coarse @ _SAMPLER[:_GRID].T
        self.wholes = _unit_rows(np.array([_oriented(whole, orientation).ravel() for orientation in range(8)]))

    @cached_property
    def is_blank(self) -> bool:
        grey = self.grey.astype(np.float32)
        return bool((np.abs(_blur(grey, 1) - _blur(grey, 2.5)) > _FAINT).mean() < _LEAST_DETAIL)

    def parts(self) -> np.ndarray:
        """A row for each pair of spans. Too big to keep for every picture."""
        cells = (_SAMPLER @ self.coarse @ _SAMPLER.T).reshape(len(_SPANS), _GRID, len(_SPANS), _GRID)
        return _unit_rows(cells.transpose(0, 2, 1, 3).reshape(-1, _GRID * _GRID))


class Comparison:
    """One picture against any number of others."""

    def __init__(self, prepared: PreparedThumbnail) -> None:
        self._prepared, self._parts = prepared, prepared.parts()

    def score(self, other: PreparedThumbnail) -> float:
        """From 0 to 1. A copy has at least LEAST_SCORE."""
        best = self._score_in_place(other)
        if best >= LEAST_SCORE:
            return 0.0 if other.is_blank else best
        for guess in self._guesses(other):
            if (best := max(best, _score(*guess))) >= LEAST_SCORE:
                return 0.0 if other.is_blank else best
        return best

    def _score_in_place(self, other: PreparedThumbnail) -> float:
        """Most edits move nothing. Those need no fit, which a bold caption on a plain picture would lead astray."""
        own, turned = self._prepared.wholes[0], other.wholes
        match = np.max(
            [_unit_rows(turned[:, kept].copy()) @ _unit_rows(own[None, kept].copy())[0] for kept in _BANDS], axis=0
        )
        if match[orientation := int(match.argmax())] < _LEAST_IN_PLACE:
            return 0.0
        greys = _oriented(other.grey, orientation).astype(np.float32), self._prepared.grey.astype(np.float32)
        pixels = np.minimum(other.shape[::-1] if orientation & 4 else other.shape, self._prepared.shape)
        score = _agreement(*greys, np.ones_like(greys[0]), pixels)
        return score if score >= _SURE else 0.0

    def _guesses(
        self, other: PreparedThumbnail
    ) -> Iterator[tuple[PreparedThumbnail, PreparedThumbnail, int, np.ndarray]]:
        """Which lies in which, how it is turned, and where: as a map between unit squares. The likeliest first."""
        matches = np.concatenate([other.wholes @ self._parts.T, self._prepared.wholes @ other.parts().T])
        peaks = matches.max(axis=1)
        for row in np.argsort(-peaks, kind="stable")[:_TRIES].tolist():
            if peaks[row] < max(_LEAST_COARSE, peaks.max() - 0.1):
                return
            (top, height), (left, width) = _SPANS[list(divmod(int(matches[row].argmax()), len(_SPANS)))]
            part, whole = (other, self._prepared) if row < 8 else (self._prepared, other)
            yield part, whole, row % 8, np.array([[width, 0, left], [0, height, top]])


def _in_pixels(place: np.ndarray, side: int, whole_side: int) -> np.ndarray:
    linear = place[:, :2] * whole_side / side
    return np.column_stack([linear, place[:, 2] * whole_side + (linear.sum(axis=1) - 1) / 2]).astype(np.float32)


def _fitted(
    part: np.ndarray, whole: np.ndarray, place: np.ndarray, mask: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """The correlation of two squares of one size after a better `place`, and that place."""
    side, stop = len(part), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _ITERATIONS, 0.002)
    fit: Callable[..., tuple[float, np.ndarray]] = cv2.findTransformECC  # its declared type allows no absent mask
    try:
        correlation, warp = fit(part, whole, _in_pixels(place, side, side), cv2.MOTION_AFFINE, stop, mask, 3)
    except cv2.error as error:
        if error.code != cv2.Error.StsNoConv:
            raise
        return 0, place
    return correlation, np.column_stack([warp[:, :2], (warp[:, 2] - (warp[:, :2].sum(axis=1) - 1) / 2) / side])


def _score(part: PreparedThumbnail, whole: PreparedThumbnail, orientation: int, place: np.ndarray) -> float:
    correlation, place = _fitted(_oriented(part.coarse, orientation), whole.coarse, place)
    if correlation < _LEAST_FITTED:
        return 0.0
    grey = _oriented(part.grey, orientation).astype(np.float32)
    # From here the one is laid over the other before it is filtered, so that both show detail of the same size.
    levelled = _levelled(_square(grey, _MIDDLE_SIDE), 2)
    for is_last in (False, True):
        laid = _levelled(_square(_laid(whole, place)[0], _MIDDLE_SIDE), 2)
        # The last fit leaves out where they differ, such as a caption, which would pull it aside.
        mask = (_correlation(levelled, laid)[0] > 0.5).astype(np.uint8) if is_last else None
        correlation, shift = _fitted(levelled, laid, np.eye(2, 3), mask)
        if correlation < _LEAST_FITTED:
            return 0.0
        place = place @ np.vstack([shift, [0, 0, 1]])
    own = part.shape[::-1] if orientation & 4 else part.shape
    return _agreement(grey, *_laid(whole, place), np.minimum(own, whole.shape * np.abs(place.diagonal()[::-1]) + 1e-6))


def _laid(whole: PreparedThumbnail, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That place of the picture as a square, and which of its pixels lie inside the picture."""
    grey, warp, size = whole.grey.astype(np.float32), _in_pixels(place, _SIDE, _SIDE), (_SIDE, _SIDE)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    laid = cv2.warpAffine(grey, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return laid, cv2.warpAffine(np.ones_like(grey), warp, size, flags=flags)


def _correlation(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Around each pixel: the correlation of two pictures of detail, and the power of the stronger."""
    window = (len(first) // 10 | 1,) * 2
    powers = np.maximum(cv2.blur(first * first, window), 0), np.maximum(cv2.blur(second * second, window), 0)
    return cv2.blur(first * second, window) / np.sqrt(powers[0] * powers[1] + 1e-4), np.maximum(*powers)


def _agreement(part: np.ndarray, laid: np.ndarray, inside: np.ndarray, pixels: np.ndarray) -> float:
    """Over the places where either has detail, the mean of a steep function of their correlation.

    `pixels` is how many rows and columns the poorer of the two really has. Finer detail would be only noise.
    """
    if inside.mean() < _LEAST_OVERLAP:
        return 0.0
    down, across = np.clip(_SIDE / pixels, 1, 4).tolist()
    first, second = (_blur(one, 0.8 * across, 0.8 * down) - _blur(one, 2 * across, 2 * down) for one in (part, laid))
    correlation, power = _correlation(first, second)
    weights = inside * np.clip(power / _CLEAR**2 - 0.5, 0, 1)
    agreed = weights * np.clip(correlation, 0, 1) ** 4
    regions = (region for region in _REGIONS if weights[region].sum() >= _LEAST_DETAIL * part.size)
    return max((float(agreed[region].sum() / weights[region].sum()) for region in regions), default=0.0)
