"""Edge Histogram, Scalable Color and Color Layout, after ISO/IEC 15938-3. The integers are those of LIRE 1.0_b05.

Departures from LIRE, all for pictures too small or thin for it: a region without a block has edge codes of 0, and for
Color Layout each pixel of a side below 8 is repeated 8 times, as in the standard's reference software.
"""

import math
from dataclasses import dataclass

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features.mpeg7.pixels import compiled, gather
from mediastorm.features.mpeg7.tables import (
    COLOR_BITS,
    COLOR_OFFSETS,
    COLOR_ORDER,
    COLOR_THRESHOLDS,
    DCT,
    EDGE_LEVELS,
    ZIGZAG,
)

EDGE_CODES = 80
COLOR_COEFFICIENTS = 32
LAYOUT_CODES = (28, 18, 18)
DIMENSIONS = EDGE_CODES + COLOR_COEFFICIENTS + sum(LAYOUT_CODES)
DTYPE = "float16"  # It holds whole numbers up to 2048 exactly, and these run from -255 to 255.

_WANTED_BLOCKS = 1100
_WEAKEST_EDGE = 11
_HAAR_STRIDES = (1, 16, 64, 2, 32, 128, 4, 8)


def _steps(*runs: tuple[int, int]) -> np.ndarray:
    """A quantiser as a table from value to code. Each run is (how many codes, how many values each covers)."""
    widths = [width for codes, width in runs for _ in range(codes)]
    return np.repeat(np.arange(len(widths)), widths)


_LUMA_DC_CODES = _steps((8, 8), (8, 4), (32, 2), (8, 4), (8, 8))
_CHROMA_DC_CODES = _steps((1, 68), (7, 4), (8, 2), (32, 1), (8, 2), (7, 4), (1, 68))
DC_CODES = np.array([_LUMA_DC_CODES, _CHROMA_DC_CODES, _CHROMA_DC_CODES])


@dataclass(frozen=True)
class Descriptors:
    edge_histogram: np.ndarray  # (80,) codes 0..7: five edge types for each of 4 x 4 regions
    scalable_color: np.ndarray  # (256,) Haar coefficients -255..255, coarse to fine
    color_layout: np.ndarray  # (3, 64) codes of Y, Cb and Cr in zigzag order: DC 0..63, then AC 0..31

    def combined(self) -> np.ndarray:
        """(176,) float16: the edge codes, 32 colour coefficients, and 28 Y, 18 Cb and 18 Cr layout codes."""
        layout = (codes[:length] for codes, length in zip(self.color_layout, LAYOUT_CODES, strict=True))
        return np.concatenate([self.edge_histogram, self.scalable_color[:COLOR_COEFFICIENTS], *layout], dtype=DTYPE)

    def to_json(self) -> dict[str, object]:
        return {
            "edge_histogram": self.edge_histogram.tolist(),
            "scalable_color": self.scalable_color.tolist(),
            "color_layout": dict(zip(("y", "cb", "cr"), self.color_layout.tolist(), strict=True)),
        }


def describe(rgb: np.ndarray) -> Descriptors:
    """The three descriptors of a (rows, cols, 3) uint8 picture."""
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise UsageError(f"the picture is {rgb.dtype} of shape {rgb.shape}; give uint8 of shape (rows, cols, 3)")
    rows, cols = rgb.shape[:2]
    half = max(1, math.isqrt(rows * cols // _WANTED_BLOCKS) // 2)
    quarters, counts, cells = _sums(rgb, half)
    found = Descriptors(np.empty(EDGE_CODES, np.int16), np.empty(256, np.int16), np.empty((3, 64), np.int16))
    _edge_histogram(quarters, 2 * half, rows, cols, found.edge_histogram)
    _scalable_color(counts, rows * cols, found.scalable_color)
    if min(rows, cols) < 8:
        rgb = rgb.repeat(8 if rows < 8 else 1, axis=0).repeat(8 if cols < 8 else 1, axis=1)
        cells = _sums(rgb, half)[2]
    _color_layout(cells, rgb.shape[0], rgb.shape[1], found.color_layout)
    return found


def _sums(rgb: np.ndarray, half: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, cols = rgb.shape[:2]
    samples = np.ascontiguousarray(rgb).reshape(-1)
    samples.flags.writeable = False  # Of our view only. Otherwise numba compiles once for each kind of array.
    quarters = np.zeros((rows // half, cols // half), np.int64)
    counts, cells = np.zeros(256, np.int64), np.zeros((3, 8, 8), np.int64)
    gather(samples, cols, quarters, half, counts, cells)
    return quarters, counts, cells


@compiled
def _edge_histogram(quarters: np.ndarray, side: int, rows: int, cols: int, codes: np.ndarray) -> None:
    tally = np.zeros((16, 6), np.int64)  # The sixth type is "no edge".
    scale, root2 = 4 / (side * side), math.sqrt(2.0)
    for across in range(cols // side):
        region_column = 4 * across * side // cols
        for down in range(rows // side):
            # Rounding decides near-ties, so the order of this arithmetic is part of the descriptor.
            p, q = quarters[2 * down, 2 * across] * scale, quarters[2 * down, 2 * across + 1] * scale
            u, w = quarters[2 * down + 1, 2 * across] * scale, quarters[2 * down + 1, 2 * across + 1] * scale
            strengths = (
                abs(p - q + u - w),
                abs(p + q - u - w),
                abs(root2 * p - root2 * w),
                abs(root2 * q - root2 * u),
                2 * abs(p - q - u + w),
            )
            best, strongest = 0, strengths[0]
            for kind in range(1, 5):
                best += (kind - best) * (strengths[kind] > strongest)
                strongest = max(strongest, strengths[kind])
            best += (5 - best) * (strongest < _WEAKEST_EDGE)
            tally[4 * (4 * down * side // rows) + region_column, best] += 1
    for region in range(16):
        blocks = 0
        for kind in range(6):
            blocks += tally[region, kind]
        for kind in range(5):
            share, code = tally[region, kind] / max(blocks, 1), 0
            for level in range(7):
                code += share > (EDGE_LEVELS[kind, level] + EDGE_LEVELS[kind, level + 1]) / 2
            codes[5 * region + kind] = code


@compiled
def _scalable_color(counts: np.ndarray, pixels: int, coefficients: np.ndarray) -> None:
    values = np.zeros(256, np.int64)
    for colour in range(256):
        share = int(2047 * (counts[colour] / pixels) + 0.49999)
        for step in range(len(COLOR_THRESHOLDS)):
            values[colour] += COLOR_THRESHOLDS[step] <= share
    done = 0
    for stride in _HAAR_STRIDES:
        done |= stride
        for at in range(256):
            if at & done == 0:
                low, high = values[at], values[at + stride]
                values[at], values[at + stride] = low + high, high - low
    for at in range(256):
        largest = (1 << (COLOR_BITS[at] - 1)) - 1
        coefficients[at] = max(-largest, min(largest, values[COLOR_ORDER[at]] - COLOR_OFFSETS[at]))


@compiled
def _color_layout(cells: np.ndarray, rows: int, cols: int, codes: np.ndarray) -> None:
    across = np.empty((8, 8))
    for channel in range(3):
        for row in range(8):
            height = ((row + 1) * rows + 7) // 8 - (row * rows + 7) // 8
            for frequency in range(8):
                across[row, frequency] = 0
            for column in range(8):
                width = ((column + 1) * cols + 7) // 8 - (column * cols + 7) // 8
                mean = cells[channel, row, column] // (height * width)
                for frequency in range(8):
                    across[row, frequency] += mean * DCT[frequency, column]
        for at in range(64):
            total = 0.0
            for row in range(8):
                total += DCT[ZIGZAG[at] // 8, row] * across[row, ZIGZAG[at] % 8]
            value = math.floor(total + 0.499999)
            if at == 0:
                codes[channel, at] = DC_CODES[channel, value // 8]
            else:
                codes[channel, at] = ac_code(value // 2 if channel == 0 else value)


@compiled
def ac_code(value: int) -> int:
    size = abs(max(-256, min(255, value)))
    squeezed = min(size, 32 + size // 2, 64 + size // 4)
    return (128 + (squeezed if value > 0 else -squeezed)) // 8
