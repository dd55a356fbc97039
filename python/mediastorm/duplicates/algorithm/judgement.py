"""Whether an overlay shows one picture twice, or two pictures that only share a frame, a form or a panel."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from mediastorm.duplicates.algorithm.overlay import Overlay, blurred, extent, mapped
from mediastorm.duplicates.algorithm.verdict import Box

Cells = tuple[slice, slice]

# All limits here were set on the benchmark's tuning half, none of which it reports on.
LEAST_SCORE = 0.55
_LEAST_CELLS = 14
_NEARLY_ALL = 0.68  # of the overlap
_PAPER, _INK = 10, 22  # grey levels


class Match(NamedTuple):
    score: float
    in_query: Box
    in_reference: Box
    overlay: Overlay


def judge(overlay: Overlay | None) -> Match | None:
    if not overlay or overlay.agree.sum() < _LEAST_CELLS / 3:
        return None
    overlay = _tightened(overlay)
    evidence = _Evidence(overlay)
    if not evidence.shows_a_copy():
        return None
    region = 1000 * overlay.in_reference(*evidence.cells)
    shown = cv2.intersectConvexConvex(1000 * overlay.outline, region)[1][:, 0] / 1000
    boxes = _box(mapped(overlay.pose, shown), overlay.query), _box(shown, overlay.reference)
    return Match(evidence.score, *boxes, overlay)


def _tightened(overlay: Overlay) -> Overlay:
    """A pose from a few points is exact only near them."""
    for _ in range(3):
        count = overlay.agree.sum()
        if np.quantile(overlay.correlation[overlay.agree | overlay.differ], 0.3) > 0.9:
            break
        if (better := overlay.refined()) and better.agree.sum() >= count:
            overlay = better
        if overlay.agree.sum() < 1.1 * count:
            break
    return overlay


class _Evidence:
    """It is about `cells`: all if the two have about one frame, and else the rectangle in which they agree."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self._inside, agree = overlay, overlay.by_cell(overlay.inside), overlay.agree
        sizes = np.prod(extent(overlay.reference)), np.prod(extent(overlay.query)) / overlay.zoom**2
        self._has_same_frame = overlay.area > 0.7 * (sum(sizes) - overlay.area)
        self._of_smaller, self._of_larger = overlay.area / min(sizes), overlay.area / max(sizes)
        whole = np.s_[0 : len(agree), 0 : agree.shape[1]]
        self.cells = whole if self._has_same_frame else _best_rectangle(agree - 0.6 * overlay.differ + 0.01)
        self._count, self._unmatched = int(agree[self.cells].sum()), overlay.differ & overlay.detailed
        # An edit may add detail or cover some, so the picture that is explained better counts.
        self.score = self._count / max(1, self._count + min(int(one[self.cells].sum()) for one in self._unmatched))

    def shows_a_copy(self) -> bool:
        objections = self._is_another_view, self._is_a_shared_panel, self._has_another_region, self._has_other_ink
        return not self._is_scant() and not any(objection() for objection in objections)

    def _is_scant(self) -> bool:
        if self._count < _LEAST_CELLS or self.score < LEAST_SCORE or self._of_smaller < 0.4:
            return True
        # Two things of one make, such as road signs, agree in a few cells, and never closely.
        if self._count < 120 and self.score * self._share_of(self.cells) < 0.7 and self._closeness < 0.96:
            return True
        return (self._count < 50 and self._closeness < 0.9) or (self.score < 0.66 and self._closeness < 0.92)

    def _is_another_view(self) -> bool:
        """Of one thing. Only a photo of a screen or a print is slanted, and then it shows about all of that."""
        return self._overlay.distortion[1] > 0.03 and (self._of_smaller < 0.92 or self._of_larger < 0.12)

    def _is_a_shared_panel(self) -> bool:
        """Each has content of its own beside what they share. That must then be an exact crop of a photograph."""
        overlay, share, beside = self._overlay, self._share_of(self.cells), self._overlay.detailed.all(axis=0)
        beside[self.cells] = False
        if share >= _NEARLY_ALL or any(
            one.sum() - one[self.cells].sum() <= self._count / 10 for one in self._unmatched
        ):
            return False
        if beside.any() and np.median(overlay.correlation[beside]) > 0.25:  # the same content, under noise
            return False
        is_exact = max(overlay.distortion) < 0.015 and self._closeness > 0.91 and self.score > 0.7
        return not is_exact or share * self._of_smaller < 0.2 or bool(self._paper)

    def _has_another_region(self) -> bool:
        """A large one, in which each shows something else. A caption along an edge may be larger."""
        if not self._has_same_frame:
            return False
        agree, differ = self._overlay.agree, self._overlay.differ
        region = _best_rectangle(differ - 4.0 * agree + 0.3 * self._inside * ~agree * ~differ)
        spans = [(part.start <= 1) + (part.stop >= side - 1) for part, side in zip(region, agree.shape, strict=True)]
        own = min(one[region].sum() for one in self._unmatched) / max(1, agree[region].size)
        return self._share_of(region) > (0.31 if sum(spans) == 3 else 0.23 if own > 0.5 else 0.27) and own > 0.2

    def _has_other_ink(self) -> bool:
        return bool(self._paper) and _other_ink(self._overlay, self.cells, self._paper) > 0.025 * self._count

    def _share_of(self, cells: Cells) -> float:
        return float(self._inside[cells].sum() / self._inside.sum())

    @cached_property
    def _closeness(self) -> float:
        return float(np.median(self._overlay.correlation[self.cells][self._overlay.agree[self.cells]]))

    @cached_property
    def _paper(self) -> list[float]:
        return _paper_of(self._overlay, self.cells)


def _best_rectangle(gains: np.ndarray) -> Cells:
    """The one with the greatest sum."""
    sums = np.pad(gains.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    tops, bottoms = np.triu_indices(len(sums), 1)
    bands = sums[bottoms] - sums[tops]
    band, right = np.unravel_index((bands - np.minimum.accumulate(bands, axis=1)).argmax(), bands.shape)
    return slice(tops[band], bottoms[band]), slice(bands[band, : right + 1].argmin(), right)


def _paper_of(overlay: Overlay, cells: Cells) -> list[float]:
    """Each picture's background, if what they share is ink on it, as in a page, a chart or a drawing. Else nothing."""
    own, other = (picture[::2, ::2][overlay.inside[::2, ::2] > 0] for picture in overlay.pictures)
    level = np.convolve(np.bincount(own.astype(np.uint8), minlength=256), [1, 2, 3, 2, 1], "same").argmax()
    bare = overlay.by_cell((abs(overlay.pictures[0] - np.float32(level)) < _PAPER).astype(np.float32))
    if (bare[overlay.agree] > 0.12).mean() < 0.7 or bare[cells].mean() < 0.4:
        return []
    return [float(level), float(np.median(other[abs(own - np.float32(level)) < _PAPER / 2]))]


def _other_ink(overlay: Overlay, cells: Cells, paper: list[float]) -> int:
    """In how many cells each has ink that the other lacks. An edit only adds some, but for a caption along one edge."""
    gain = float(np.median(np.sqrt(overlay.powers[0] / (overlay.powers[1] + 0.01))[overlay.agree]))
    operation = cv2.MORPH_BLACKHAT if paper[0] > 100 else cv2.MORPH_TOPHAT
    inks, bare, window = [], [], np.ones((15, 15), np.uint8)
    for picture, level, scale in zip(overlay.pictures, paper, (1, gain), strict=True):
        # Against the paper nearby, since light may fall unevenly.
        ink = cv2.morphologyEx(picture.astype(np.uint8), operation, window)
        inks.append(ink * overlay.inside * np.float32(scale))
        bare.append(abs(picture - np.float32(level)) < 3 * _PAPER)
    amounts = [overlay.by_cell(ink) for ink in inks]
    reworded = overlay.differ & overlay.detailed.all(axis=0) & (np.maximum(*amounts) < 2 * np.minimum(*amounts))
    reworded &= overlay.by_cell((bare[0] & bare[1]).astype(np.float32)) > 0.3
    alone = [
        reworded | (overlay.by_cell(((own > _INK) & (other < 0.4 * own) & there).astype(np.float32)) > 0.008)
        for own, other, there in zip(inks, inks[::-1], bare[::-1], strict=True)
    ]
    alone = [(one & (overlay.correlation < 0.85))[cells] for one in alone]
    quarter = len(alone[0]) // 4
    return min(int(one[rows].sum()) for one in alone for rows in (np.s_[quarter:], np.s_[: len(one) - quarter]))


def _box(outline: np.ndarray, grey: np.ndarray) -> Box:
    shares = (outline / extent(grey)).clip(0, 1)
    left, top, right, bottom = (round(float(one), 2) for one in (*shares.min(axis=0), *shares.max(axis=0)))
    return left, top, right, bottom


def is_blank(grey: np.ndarray) -> bool:
    """Whether too little of it has any detail."""
    square = cv2.resize(grey, (128, 128), interpolation=cv2.INTER_AREA).astype(np.float32)
    return bool((np.abs(blurred(square, 1) - blurred(square, 2.5)) > 1.5).mean() < 0.03)
