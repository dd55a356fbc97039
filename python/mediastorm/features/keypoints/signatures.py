"""A point's 64 bits: the signs of some waves across its cells and directions. Stored points depend on these numbers.

A mirror only flips the sign of some waves, so one description serves for both ways round. The waves are those whose
signs best survived edits of the benchmark's tuning photos while repeating each other least, the most reliable first.
"""

import numpy as np

# fmt: off
_WAVES = np.array([
    25, 1, 5, 2, 13, 38, 32, 14, 16, 17, 6, 8, 46, 41, 22, 37,
    93, 7, 40, 42, 45, 48, 9, 66, 18, 23, 34, 15, 64, 47, 101, 69,
    125, 97, 43, 57, 35, 82, 70, 94, 10, 3, 0, 126, 39, 30, 86, 78,
    102, 54, 50, 53, 83, 49, 105, 67, 77, 98, 62, 81, 19, 79, 4, 121,
])
_MEDIANS = np.array([
    15, 174, 0, 150, 0, 1, 0, 0, -115, -132, 0, 3, -6, 0, 0, -2,
    0, 0, 0, 0, -43, 0, -19, -40, -62, 0, 0, 0, -86, -2, -1, 0,
    -2, 0, 0, 0, 0, 19, 0, 0, -2, 34, 740, 4, 1, 0, 0, 0,
    0, 0, 0, 2, 8, 0, 0, -13, 0, 0, 3, 25, -23, 0, 15, 0,
], np.float32) / 1000
# fmt: on

_ACROSS = np.cos(np.outer(np.arange(4), np.arange(0.5, 4)) * np.pi / 4)
_TURNS = np.outer(np.arange(5), np.arange(8)) * np.pi / 4
_AROUND = np.vstack([np.cos(_TURNS), np.sin(_TURNS[1:4])])
_BASIS = np.kron(np.kron(_ACROSS, _ACROSS), _AROUND)[_WAVES]
_AXES = (_BASIS.T / np.linalg.norm(_BASIS, axis=1)).astype(np.float32)

MIRROR = np.where((_WAVES // 32 % 2 == 1) ^ (_WAVES % 8 > 4), np.float32(-1), np.float32(1))


def signature_values(cells: np.ndarray) -> np.ndarray:
    """(n, 4, 4, 8) -> (n, 64), by way of Arandjelović and Zisserman's RootSIFT."""
    flat = cells.reshape(-1, 128)
    return np.sqrt(flat / (flat.sum(axis=1, keepdims=True) + np.float32(1e-6))) @ _AXES - _MEDIANS


def signatures(values: np.ndarray) -> np.ndarray:
    """The first value is the highest bit."""
    return np.packbits(values > 0, axis=1).view(">u8")[:, 0].astype(np.uint64)
