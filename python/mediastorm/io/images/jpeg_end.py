"""Some cameras write their own trailer where a JPEG's end marker belongs."""

import re

_END = b"\xff\xd9"
_PROGRESSIVE_FRAME = re.compile(rb"\xff\xc2\0.\x08....([\x01\x03\x04])", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]")


def with_end_marker(jpeg: bytes) -> bytes | None:
    """None if whole scans are missing, which a decoder would not notice once the marker is there."""
    if frame := _PROGRESSIVE_FRAME.search(jpeg):
        finished = set()
        for scan in _SCAN.finditer(jpeg, frame.end()):
            header = jpeg[scan.end() : scan.end() + scan[0][-1] - 2]
            if len(header) == scan[0][-1] - 2 and not header[-1] & 0x0F:  # it brings the last bit
                finished |= {(own, at) for own in header[1:-3:2] for at in range(header[-3], header[-2] + 1)}
        if len(finished) < 64 * frame[1][0]:
            return None
    return jpeg + _END
