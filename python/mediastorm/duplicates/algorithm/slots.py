"""A template with a small slot. In a pair that looks like a sticker, but not among many that all differ there."""

from collections.abc import Sequence

import cv2
import numpy as np

from mediastorm.duplicates.algorithm.judgement import Match
from mediastorm.duplicates.algorithm.overlay import extent

_SIDE = 64
_LEAST_SLOT = 0.04  # of the picture
_LEAST_FILLINGS = 3  # besides the query's


def on_one_template(matches: Sequence[Match]) -> set[int]:
    """The places of those among a query's matches that are other fillings of its slot."""
    flawed = {at: match for at, match in enumerate(matches) if _replaced(match).mean() >= _LEAST_SLOT}
    if len(flawed) < _LEAST_FILLINGS:
        return set()
    laid = {at: _over_the_query(match) for at, match in flawed.items()}
    slot = np.mean([differs for differs, _ in laid.values()], axis=0) > 0.7
    is_a_caption = slot.any(axis=0).mean() > 0.6 and not slot[_SIDE // 3 : -_SIDE // 3].any()
    if slot.mean() < _LEAST_SLOT or is_a_caption:
        return set()
    filled = {at: picture[slot] for at, (differs, picture) in laid.items() if differs[slot].mean() > 0.5}
    fillings: list[np.ndarray] = []
    for content in (one - one.mean() for one in filled.values()):
        content /= np.linalg.norm(content) + 1
        fillings += [content] * all(content @ known < 0.8 for known in fillings)
    return set(filled) if len(fillings) >= _LEAST_FILLINGS else set()


def _replaced(match: Match) -> np.ndarray:
    return match.overlay.differ & match.overlay.detailed.all(axis=0)


def _over_the_query(match: Match) -> tuple[np.ndarray, np.ndarray]:
    """Where the two differ, and the reference's picture, in a small square of the query's frame."""
    overlay = match.overlay
    warp = np.diag([*_SIDE / extent(overlay.query), 1]) @ overlay.pose @ overlay.from_pixels
    differs = cv2.resize(overlay.differ.astype(np.float32), overlay.size, interpolation=cv2.INTER_NEAREST)
    pictures = differs, cv2.blur(overlay.pictures[0], (5, 5))
    mask, picture = (cv2.warpPerspective(one, warp, (_SIDE, _SIDE)) for one in pictures)
    return mask > 0.5, picture
