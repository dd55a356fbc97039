"""What an edit does to an MPEG-7 descriptor, worked out from the descriptor alone."""

import numpy as np

from mediastorm.features import mpeg7
from mediastorm.features.mpeg7.descriptors import COLOR_COEFFICIENTS, EDGE_CODES, LAYOUT_CODES
from mediastorm.features.mpeg7.distance import edge_shares
from mediastorm.features.mpeg7.tables import EDGE_LEVELS, ZIGZAG

_LUMA_AT = EDGE_CODES + COLOR_COEFFICIENTS
_CHROMA_AT = _LUMA_AT + LAYOUT_CODES[0]
_MIDDLE_CODE = 15.5  # of a layout coefficient: 15 is just below zero, and 16 just above
_EDGE_STEPS = (EDGE_LEVELS[:, 1:] + EDGE_LEVELS[:, :-1]) / 2

_SHAPE_COLUMNS = np.r_[:EDGE_CODES, _LUMA_AT:_CHROMA_AT]
_SHAPE_STEP = 0.007
_CHROMA_AC = np.r_[_CHROMA_AT + 1 : _CHROMA_AT + LAYOUT_CODES[1], _CHROMA_AT + LAYOUT_CODES[1] + 1 : mpeg7.DIMENSIONS]
_MOST_CHROMA = 0.52


def orientations(descriptor: np.ndarray) -> np.ndarray:
    """(176,) -> (8, 176) float32: itself, then about those of the picture's other turns and mirrorings."""
    found = np.tile(descriptor.astype(np.float32), (8, 1))
    for orientation in range(1, 8):
        shares = edge_shares(descriptor[:EDGE_CODES]).reshape(5, 4, 4)
        if orientation & 4:
            shares = shares.transpose(0, 2, 1)[[1, 0, 2, 3, 4]]  # vertical and horizontal edges change places
        for bit, axis in ((1, 2), (2, 1)):
            if orientation & bit:
                shares = np.flip(shares, axis)[[0, 1, 3, 2, 4]]  # and here the two diagonals do
        found[orientation, :EDGE_CODES] = (shares.reshape(5, 16, 1) > _EDGE_STEPS[:, None]).sum(axis=2).T.ravel()
    layouts = np.append(descriptor[_LUMA_AT:].astype(np.float32), _MIDDLE_CODE + 0.5)[_LAYOUT_SOURCES]
    found[:, _LUMA_AT:] = np.where(_LAYOUT_NEGATED, 2 * _MIDDLE_CODE - layouts, layouts)
    return found


def _layout_moves() -> tuple[np.ndarray, np.ndarray]:
    """For each orientation and layout code: the code that it comes from (-1: one not kept), and if its sign flips."""
    rank = np.argsort(ZIGZAG)
    sources, negated = np.empty((8, sum(LAYOUT_CODES)), int), np.empty((8, sum(LAYOUT_CODES)), bool)
    for orientation in range(8):
        for start, length in zip(np.cumsum([0, *LAYOUT_CODES[:-1]]), LAYOUT_CODES, strict=True):
            down, across = np.divmod(ZIGZAG[:length], 8)
            source = rank[across * 8 + down] if orientation & 4 else np.arange(length)
            sources[orientation, start : start + length] = np.where(source < length, start + source, -1)
            flips = across * (orientation & 1) + down * (orientation >> 1 & 1)
            negated[orientation, start : start + length] = flips % 2
    return sources, negated


_LAYOUT_SOURCES, _LAYOUT_NEGATED = _layout_moves()


def is_colourless(descriptors: np.ndarray) -> np.ndarray:
    """(n, 176) -> (n,): whether the picture is grey, or has about one tint throughout."""
    return np.abs(descriptors[:, _CHROMA_AC].astype(np.float32) - _MIDDLE_CODE).mean(axis=1) <= _MOST_CHROMA


def shape_codes(descriptors: np.ndarray) -> np.ndarray:
    """(n, 176) -> (n, 108) uint8: the edges and the layout of light, which a grey copy keeps. Compare them by L2."""
    shapes = mpeg7.euclidean_form(descriptors).take(_SHAPE_COLUMNS, axis=1)
    return np.clip(np.rint(shapes / _SHAPE_STEP), 0, 255).astype(np.uint8)
