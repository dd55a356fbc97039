"""Two grey pictures laid over each other by a pose, and where their detail agrees."""

from functools import cached_property

import cv2
import numpy as np

from mediastorm.duplicates.algorithm.poses import fitted

_CELLS, _LEAST_CELL = 320, 6  # how many the overlap is cut into, and the side of the smallest in pixels
_FAINT, _CLEAR = 1.2, 2.5  # grey levels of detail: what compression alone can make, and what cannot be lost to it
_MOST_ZOOM, _MOST_STRETCH = 6, 2.2
_LEAST_SIDE = 30


def blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (2 * round(2.5 * sigma) + 1,) * 2, sigma)


def mapped(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None].astype(float), pose)[0]


def corners(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)


def extent(grey: np.ndarray) -> np.ndarray:
    return np.array(grey.shape[::-1]) / max(grey.shape)


def to_pixels(scale: float, start: np.ndarray | tuple[float, float] = (0, 0)) -> np.ndarray:
    return np.array([[scale, 0, -start[0] * scale - 0.5], [0, scale, -start[1] * scale - 0.5], [0, 0, 1]])


def _levelled(detail: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(detail / cv2.sqrt(cv2.blur(detail * detail, (15, 15)) + 4) + 3.2, alpha=40)


class Overlay:
    """The part of the reference that the query's frame covers, at the resolution of the coarser of the two."""

    def __init__(self, reference: np.ndarray, query: np.ndarray, pose: np.ndarray, outline: np.ndarray) -> None:
        self.reference, self.query, self.pose, self.outline = reference, query, pose, outline
        self.area = cv2.contourArea(outline)
        self.zoom = (cv2.contourArea(mapped(pose, outline).astype(np.float32)) / self.area) ** 0.5
        scale = min(max(reference.shape), self.zoom * max(query.shape))
        start = np.floor(outline.min(axis=0) * scale) / scale
        self.cell = max(_LEAST_CELL, round((self.area / _CELLS) ** 0.5 * scale))
        self.grid = np.maximum((outline.max(axis=0) - start) * scale / self.cell, 1).round().astype(int).tolist()
        self.size = [count * self.cell for count in self.grid]
        self._scale, self.from_pixels = scale, np.linalg.inv(to_pixels(scale, start))

    @classmethod
    def of(cls, reference: np.ndarray, query: np.ndarray, pose: np.ndarray | None) -> "Overlay | None":
        """None if no edit gives such a pose, or it leaves too little to compare."""
        if pose is None or not np.isfinite(pose).all():
            return None
        frame = corners(0, 0, *extent(reference))
        depths = frame @ pose[2, :2] + pose[2, 2]
        if depths.min() <= 0 or depths.max() > 1.8 * depths.min():
            return None
        longer, shorter = np.linalg.svd(pose[:2, :2] / depths.mean(), compute_uv=False)
        if not 1 / _MOST_ZOOM < shorter <= longer < min(_MOST_ZOOM, _MOST_STRETCH * shorter):
            return None
        laid, own = cv2.convexHull(1000 * mapped(pose, frame).astype(np.float32)), 1000 * corners(0, 0, *extent(query))
        area, shared = cv2.intersectConvexConvex(laid, own)
        if area < 10_000 or shared is None:
            return None
        overlay = cls(reference, query, pose, mapped(np.linalg.inv(pose), shared[:, 0] / 1000).astype(np.float32))
        return overlay if min(overlay.size) >= _LEAST_SIDE else None

    @cached_property
    def pictures(self) -> tuple[np.ndarray, np.ndarray]:
        """The reference's and the query's."""
        own = self._laid(self.reference, np.eye(3), max(self.reference.shape) / self._scale)
        return own, self._laid(self.query, self.pose, self.zoom * max(self.query.shape) / self._scale)

    @cached_property
    def inside(self) -> np.ndarray:
        """1 for the pixels that both have, but for a rim that their borders reach."""
        mask, outline = np.zeros(self.size[::-1], np.uint8), mapped(np.linalg.inv(self.from_pixels), self.outline)
        cv2.fillConvexPoly(mask, outline.round().astype(np.int32), (1,))
        return cv2.erode(mask, np.ones((7, 7), np.uint8), borderValue=(0,)).astype(np.float32)

    @cached_property
    def details(self) -> list[list[np.ndarray]]:
        """Of each picture, across and down. Taken together, they would let any two pages agree by their lines alone."""
        return [[(one - cv2.blur(one, size)) * self.inside for size in ((7, 1), (1, 7))] for one in self.pictures]

    @cached_property
    def distortion(self) -> tuple[float, float]:
        """How far the pose is from a turn and a scale: by a stretch along the sides, and by a slant or perspective."""
        frame = corners(*self.outline.min(axis=0), *self.outline.max(axis=0))
        own, laid = (np.diff(one[[0, 1, 2, 3, 0]] @ [1, 1j]) for one in (frame, mapped(self.pose, frame)))
        scales = abs(laid / own)
        stretch = abs(np.log(scales[::2].sum() / scales[1::2].sum()))
        return float(stretch), float(abs(np.cos(np.angle(laid / np.roll(laid, 1)))).max())

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """The mean of each."""
        return cv2.resize(values, self.grid, interpolation=cv2.INTER_AREA)

    @cached_property
    def _moments(self) -> np.ndarray:
        """(3, 2, rows, columns): each picture's power and their product, across and down."""
        pairs = [zip(self.details[one], self.details[other], strict=True) for one, other in ((0, 0), (1, 1), (0, 1))]
        return np.array([[self.by_cell(first * second) for first, second in both] for both in pairs])

    @cached_property
    def powers(self) -> np.ndarray:
        return self._moments[:2].sum(axis=1)

    @cached_property
    def correlation(self) -> np.ndarray:
        """That of the direction which agrees less, if its detail is clear."""
        own, other, product = self._moments
        each = np.where(np.maximum(own, other) > _CLEAR**2, product / np.sqrt(own * other + 0.01), 1)
        return np.minimum(each.min(axis=0) + 0.1, product.sum(axis=0) / np.sqrt(self.powers.prod(axis=0) + 0.01))

    @cached_property
    def agree(self) -> np.ndarray:
        return (self.correlation > 0.75) & (self.powers.max(axis=0) > _FAINT**2)

    @cached_property
    def detailed(self) -> np.ndarray:
        return self.powers > _CLEAR**2

    @cached_property
    def differ(self) -> np.ndarray:
        return (self.correlation < 0.6) & self.detailed.any(axis=0)

    def in_reference(self, rows: slice, columns: slice) -> np.ndarray:
        """The corners of these cells."""
        box = corners(columns.start, rows.start, columns.stop, rows.stop) * self.cell
        return mapped(self.from_pixels, box - 0.5).astype(np.float32)

    def refined(self) -> "Overlay | None":
        """By following each detailed cell from one picture to the other, after Lucas and Kanade."""
        rows, columns = np.nonzero(self.detailed[0] & self.detailed[1] & (self.correlation > 0.1))
        if not len(rows):
            return None
        places = ((np.column_stack([columns, rows]) + 0.5) * self.cell)[:: 1 + len(rows) // 80]
        levelled = [_levelled(across + down) for across, down in self.details]
        window, stop = (self.cell | 1) + 4, (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            levelled[0],
            levelled[1],
            places.astype(np.float32),
            None,
            winSize=(window, window),
            maxLevel=1,
            criteria=stop,
        )
        if (kept := found.ravel() == 1).sum() < 8:
            return None
        own, asked = mapped(self.from_pixels, places[kept]), mapped(self.pose @ self.from_pixels, moved[kept])
        return Overlay.of(self.reference, self.query, fitted(own, asked, 0.6 * self.zoom / self._scale))

    def _laid(self, grey: np.ndarray, pose: np.ndarray, shrinking: float) -> np.ndarray:
        """It is blurred first, so that both show detail of the same size."""
        warp, flags = to_pixels(max(grey.shape)) @ pose @ self.from_pixels, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        source = blurred(grey.astype(np.float32), (1.2 * shrinking**2 - 0.4) ** 0.5)
        if (warp[2, :2] == 0).all():
            return cv2.warpAffine(
                source, warp[:2] / warp[2, 2], self.size, flags=flags, borderMode=cv2.BORDER_REPLICATE
            )
        return cv2.warpPerspective(source, warp, self.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
