"""The one pass over a picture's pixels, which gathers the sums that all three descriptors start from.

The loops over a row are written for the compiler to vectorise: no branch, and every value cast back to 32 bits,
since numba would widen it to 64. The tests compare them with the reference for all 2^24 colours.
"""

import numba
import numpy as np
from numpy import float32, int32, uint8, uint32

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")

# Neighbouring pixels often share a bin. Counting them apart keeps one increment from waiting for the last.
_LANES = 4


@compiled
def convert_row(rgb: np.ndarray, y: np.ndarray, cb: np.ndarray, cr: np.ndarray, bins: np.ndarray) -> None:
    """Fill Y, Cb, Cr and the HSV bin, each (cols,) uint8, from (3 * cols,) interleaved samples."""
    ties = int32(0)
    for x in range(len(y)):
        r, g, b = int32(rgb[3 * x]), int32(rgb[3 * x + 1]), int32(rgb[3 * x + 2])
        luma = int32(299 * r + 587 * g + 114 * b)
        ties = int32(ties + (luma == 128_000))
        y[x] = uint8(_quotient(uint32(219 * luma + 4_224_000) >> 11, 125))
        cb[x] = uint8(_quotient(uint32(987 * (1000 * b - luma) + 257_000_000) >> 7, 15_625))
        cr[x] = uint8(_quotient(uint32(4991 * (1000 * r - luma) + 1_028_000_000) >> 9, 15_625))
    for x in range(len(y)):
        bins[x] = _hsv_bin(float32(rgb[3 * x]), float32(rgb[3 * x + 1]), float32(rgb[3 * x + 2]))
    if ties:
        # These colours lie exactly on a step of Y, so the rounding of the reference's doubles decides.
        for x in range(len(y)):
            y[x] = uint8(219 * ((0.299 * rgb[3 * x] + 0.587 * rgb[3 * x + 1] + 0.114 * rgb[3 * x + 2]) / 256) + 16.5)


@numba.njit(inline="always")
def _quotient(dividend: int, divisor: int) -> int32:
    """dividend // divisor, for a dividend below 2^22 and a quotient below 256."""
    return int32((float32(int32(dividend)) + float32(0.5)) * float32(1 / divisor))


@numba.njit(inline="always")
def _hsv_bin(r: float32, g: float32, b: float32) -> uint8:
    # Whole numbers this small are exact in float32, and so is the whole part of their quotient.
    top = max(r, g, b)
    chroma = top - min(r, g, b)
    from_red = g - b + (float32(0) if g > b else float32(6) * chroma)
    from_green = float32(2) * chroma + b - r
    from_blue = float32(4) * chroma + r - g
    turn = from_red if top == r else (from_green if top == g else from_blue)
    hue = int32(float32(255) * turn / (float32(96) * max(chroma, float32(1))))
    saturation = int32(float32(255) * chroma / (float32(64) * max(top, float32(1))))
    return uint8((int32(top) & 192) + 16 * saturation + hue)


@compiled
def gather(rgb: np.ndarray, quarters: np.ndarray, half: int, counts: np.ndarray, cells: np.ndarray) -> None:
    """Add up (rows, 3 * cols) interleaved samples into arrays of zeros.

    `quarters` takes the sum of Y in each square of side `half` that it has room for, `counts` (256,) the pixels
    in each HSV bin, and `cells` (3, 8, 8) the sums of Y, Cb and Cr over an 8 x 8 grid.
    """
    rows, cols = rgb.shape[0], rgb.shape[1] // 3
    row = np.empty((4, cols), uint8)
    columns = np.zeros((4, cols), uint32)  # Y, Cb and Cr since the last row of cells; Y since the last of squares
    lanes = np.zeros((_LANES, 256), uint32)
    for at in range(rows):
        convert_row(rgb[at], row[0], row[1], row[2], row[3])
        _count(row[3], lanes)
        for channel in range(4):
            _add(row[channel % 3], columns[channel])
        if (at + 1) % half == 0 and at // half < quarters.shape[0]:
            for square in range(quarters.shape[1]):
                quarters[at // half, square] = _drain(columns[3], square * half, (square + 1) * half)
        band = 8 * at // rows
        if 8 * (at + 1) // rows != band:
            for channel in range(3):
                for cell in range(8):
                    start, stop = (cell * cols + 7) // 8, ((cell + 1) * cols + 7) // 8
                    cells[channel, band, cell] = _drain(columns[channel], start, stop)
    for lane in range(_LANES):
        for colour in range(256):
            counts[colour] += lanes[lane, colour]


@numba.njit(inline="always")
def _count(bins: np.ndarray, lanes: np.ndarray) -> None:
    whole = len(bins) // _LANES
    for group in range(whole):
        for lane in range(_LANES):
            lanes[lane, bins[uint32(_LANES * group + lane)]] += uint32(1)
    for x in range(whole * _LANES, len(bins)):
        lanes[0, bins[x]] += uint32(1)


@numba.njit(inline="always")
def _add(values: np.ndarray, sums: np.ndarray) -> None:
    for x in range(len(values)):
        sums[x] += values[x]


@numba.njit(inline="always")
def _drain(sums: np.ndarray, start: int, stop: int) -> int:
    total = 0
    for x in range(uint32(start), uint32(stop)):
        total += sums[x]
        sums[x] = 0
    return total
