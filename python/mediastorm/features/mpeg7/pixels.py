"""The one pass over a picture's pixels, which gathers the sums that all three descriptors start from.

The inner loops are written for the compiler to vectorise: no branch, every value cast back to 32 bits since
numba would widen it to 64, and unsigned indexes, which it need not test for counting from the end.
The tests compare them with the reference for all 2^24 colours.
"""

import numba
import numpy as np
from numpy import float32, int32, uint8, uint32, uint64

from mediastorm.jit import cached_njit

compiled = cached_njit(nogil=True, error_model="numpy")

# Neighbouring pixels often share a bin. Counting them apart keeps one increment from waiting for the last.
_LANES = 8
# Pixels are converted a few rows at a time: enough to fill the vector loop, few enough to stay in the first cache.
_STRIP_PIXELS = 4096


@compiled
def convert(rgb: np.ndarray, y: np.ndarray, cb: np.ndarray, cr: np.ndarray, bins: np.ndarray) -> None:
    """Fill Y, Cb, Cr and the HSV bin, in uint8, for the first len(y) pixels of interleaved samples."""
    ties = False
    for x in range(len(y)):
        r, g, b = float32(rgb[3 * x]), float32(rgb[3 * x + 1]), float32(rgb[3 * x + 2])
        luma = float32(299) * r + float32(587) * g + float32(114) * b
        ties |= luma == float32(128_000)
        y[x] = _scaled(luma, 219, 4_224_000, 11, 125)
        cb[x] = _scaled(float32(1000) * b - luma, 987, 257_000_000, 7, 15_625)
        cr[x] = _scaled(float32(1000) * r - luma, 4991, 1_028_000_000, 9, 15_625)
        bins[x] = _hsv_bin(r, g, b)
    if ties:
        # These colours lie exactly on a step of Y, so the rounding of the reference's doubles decides.
        for x in range(len(y)):
            y[x] = uint8(219 * ((0.299 * rgb[3 * x] + 0.587 * rgb[3 * x + 1] + 0.114 * rgb[3 * x + 2]) / 256) + 16.5)


@numba.njit(inline="always")
def _scaled(whole: float32, factor: int, offset: int, shift: int, divisor: int) -> uint8:
    """(whole * factor + offset) // (divisor << shift). The shift makes the dividend small enough for float32."""
    dividend = int32(int32(int32(whole) * factor + offset) >> shift)
    return uint8(int32((float32(dividend) + float32(0.5)) * float32(1 / divisor)))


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
def gather(
    samples: np.ndarray, cols: int, quarters: np.ndarray, half: int, counts: np.ndarray, cells: np.ndarray
) -> None:
    """Add up (rows * cols * 3,) interleaved samples into arrays of zeros.

    `quarters` takes the sum of Y in each square of side `half` that it has room for, `counts` (256,) the pixels
    in each HSV bin, and `cells` (3, 8, 8) the sums of Y, Cb and Cr over an 8 x 8 grid.
    """
    rows = len(samples) // (3 * cols)
    strip_rows = _STRIP_PIXELS // cols + 1
    strip = np.empty((4, strip_rows * cols), uint8)
    columns = np.zeros((4, cols), uint32)  # Y, Cb and Cr since the last row of cells; Y since the last of squares
    lanes = np.zeros((_LANES, 256), uint32)
    for at in range(rows):
        first = at % strip_rows * cols
        if first == 0:
            pixels = min(strip_rows, rows - at) * cols
            convert(samples[3 * at * cols :], strip[0, :pixels], strip[1], strip[2], strip[3])
            _count(strip[3, :pixels], lanes)
        for channel in range(4):
            plane = channel % 3
            for x in range(cols):
                columns[channel, x] += strip[plane, uint64(first + x)]
        if (at + 1) % half == 0 and at // half < quarters.shape[0]:
            down = at // half
            for offset in range(half):
                for square in range(quarters.shape[1]):
                    quarters[down, square] += columns[3, uint64(square * half + offset)]
            for x in range(cols):
                columns[3, x] = 0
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
            lanes[lane, bins[uint64(_LANES * group + lane)]] += uint32(1)
    for x in range(whole * _LANES, len(bins)):
        lanes[0, bins[x]] += uint32(1)


@numba.njit(inline="always")
def _drain(sums: np.ndarray, start: int, stop: int) -> int:
    total = 0
    for x in range(uint32(start), uint32(stop)):
        total += sums[x]
        sums[x] = 0
    return total
